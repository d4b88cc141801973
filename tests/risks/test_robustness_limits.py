import jax
import numpy as np
import pytest

from mjx_gauge.gauge.episode import table
from mjx_gauge.risks.options import validate_risk_options
from mjx_gauge.risks.robustness_limits import Probe, list_robustness_limits, make_probe_episode
from mjx_gauge.risks.scenarios import list_scenarios

CHECKS, SUITE = validate_risk_options(["pushes", "margins"], [0], "standard", 3, friction=0.8, payload=1)
LIMITS = {limit.name: limit for limit in list_robustness_limits(CHECKS, SUITE, 10, {})}


def make_episodes(name):
    """Return the episodes of one search at 0.1, 0.2, ..., 1 of its range."""
    levels = np.arange(1, 11) * (len(LIMITS[name].values) - 1) // 10
    return table([make_probe_episode(LIMITS[name], Probe(name, level, 0), SUITE, None) for level in levels])


@pytest.mark.parametrize(("name", "direction"), [("from the front", [-1, 0, 0]), ("from the left", [0, -1, 0])])
def test_a_push_has_the_impulse_that_is_reported(name, direction):
    episodes = make_episodes(name)
    np.testing.assert_allclose(
        episodes.push * np.diff(episodes.push_window), np.outer(np.arange(6, 61, 6), direction), atol=1e-3
    )


def test_each_margin_varies_one_condition_from_the_nominal():
    np.testing.assert_allclose(make_episodes("most added latency").latency, np.arange(1, 11) / 100)
    np.testing.assert_allclose(make_episodes("most added payload").domain_params.payload, np.arange(3, 22, 2))
    np.testing.assert_allclose(
        make_episodes("most motor weakening").domain_params.strength, np.arange(9, -1, -1) / 10, atol=1e-7
    )
    np.testing.assert_allclose(make_episodes("least friction").domain_params.friction[[4, 9]], [0.08, 0.008])
    np.testing.assert_allclose(make_episodes("most added latency").domain_params.friction, 0.8)


def test_levels_share_their_random_key():
    assert len(np.unique(make_episodes("most added payload").key, axis=0)) == 1


@pytest.mark.parametrize("group", ["Pushes", "Margins"])
def test_the_limits_of_a_group_agree_without_a_disturbance(group):
    limits = [limit for limit in LIMITS.values() if limit.group == group]
    episodes = table([make_probe_episode(limit, Probe(limit.name, 0, 0), SUITE, None) for limit in limits])
    assert not episodes.push.any()
    for values in jax.tree.leaves(episodes._replace(push_window=None)):
        np.testing.assert_array_equal(values, np.broadcast_to(values[0], values.shape))


def test_the_commands_are_clipped_to_the_training_ranges():
    push, *_, margin = list_robustness_limits(CHECKS, SUITE, 10, {"vx": (-0.25, 0.375), "vy": (-0.125, 0.125)})
    np.testing.assert_array_equal(push.goal.command[0], [0.375, 0, 0])
    np.testing.assert_array_equal(margin.goal.command[:3], [[0.375, 0, 0], [0.375, 0.125, 1], [-0.25, 0, 0]])


def test_a_margin_runs_the_episodes_of_every_check_on_flat_ground():
    limit, (checks, suite) = (
        LIMITS["most added payload"],
        validate_risk_options(["heat", "loads"], [0], "standard", 3, 0.8, 8.4),
    )
    scenarios = [scenario for scenario in list_scenarios(checks, 3) if scenario.terrain_kind == "flat"]
    expected = [make_probe_episode(None, Probe("", 0, 5, s.name), suite, s) for s in scenarios]
    episodes = [
        make_probe_episode(limit, Probe(limit.name, 37, 5, s.name), SUITE, s) for s in list_scenarios(CHECKS, 3)
    ]
    assert limit.values[37] == 7.4
    jax.tree.map(np.testing.assert_array_equal, table(episodes), table(expected))
