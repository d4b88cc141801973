import jax
import numpy as np

from mjx_gauge.gauge.planner import make_plan
from mjx_gauge.gauge.suite import Suite


def test_the_quick_suite_has_the_whole_suites_episodes_and_time_limits():
    quick, whole = make_plan(Suite.quick()), make_plan(Suite(frictions=0.7))
    rows = {key.tobytes(): index for index, key in enumerate(whole.episodes.key)}
    searches = jax.tree.map(lambda x: x[quick.layout.search], quick.episodes)
    indices = [rows[key.tobytes()] for key in searches.key]
    jax.tree.map(np.testing.assert_array_equal, searches, jax.tree.map(lambda x: x[indices], whole.episodes))


def test_the_order_of_search_seeds_does_not_matter():
    assert Suite(search_seeds=[4, 0, 2]) == Suite(search_seeds=[0, 2, 4])
