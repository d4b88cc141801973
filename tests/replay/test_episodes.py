import shlex

import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import Suite, list_quality_episodes
from mjx_gauge.replay.episodes import find_episode, list_episodes, select_worst_episodes
from tests import synthetic

TEMPLATE = synthetic.make_results(terrains="flat")
SUITE = Suite(seeds=[4, 2], search_seeds=[7, 3, 5])


def make_cell(status=(), **changes):
    count = len(list_quality_episodes(SUITE))
    status = [*status, *["finished"] * (count - len(status))]
    episodes = {"status": status, "quality": [1 - k / 100 for k in range(count)], "steps": [350] * count}
    defaults = {"terrain": "wave", "friction": 0.3, "level": 2, "episodes": episodes, "probes": {}}
    return TEMPLATE["cells"][0] | defaults | changes


def make_results(*cells):
    scores = {cell["terrain"]: 0.0 for cell in cells} | {"benchmark": 0.0}
    columns = TEMPLATE["columns"] | {"level": 2.0}
    return TEMPLATE | {"suite": SUITE.to_dict(), "cells": list(cells), "scores": scores, "columns": columns}


def test_records_are_in_plan_order():
    assert [
        (record.seed, record.goal, record.episode_number) for record in list_episodes(make_results(make_cell()))
    ] == list_quality_episodes(SUITE)


def test_falls_rank_first_and_cancelled_episodes_are_excluded():
    worst = select_worst_episodes(make_results(make_cell(["fell", "cancelled", "diverged"])), 100)
    assert [(record.status, record.quality) for record in worst[:3]] == [
        ("diverged", 0.98),
        ("fell", 1),
        ("finished", 0.73),
    ]
    assert len(worst) == len(list_quality_episodes(SUITE)) - 1
    assert worst[1].name == "wave-level2-friction0.3-seed4-max_velocity0"


def test_with_no_level_passed_the_worst_is_the_searchs_easiest_failure():
    failed = make_results(
        make_cell(level=0, episodes=None, probes={"5": ["fell", "fell"], "1": ["reached", "fell", "finished"]})
    )
    assert select_worst_episodes(failed) == []
    assert find_episode(failed).name == "wave-level1-friction0.3-seed5-search"


def test_names_are_distinct_and_safe_in_a_shell_and_as_files():
    terrains = ["a b", "a_b", "a%20b", "../up", "-x", "$(id)", "<script>"]
    cells = [make_cell(terrain=name) for name in terrains] + [
        make_cell(),
        make_cell(material="ice"),
        make_cell(payload=-1.0),
    ]
    names = [record.name for record in list_episodes(make_results(*cells))]
    assert len(set(names)) == len(names)
    assert all(shlex.quote(name) == name and "/" not in name and name[0] not in ".-" for name in names)


def test_an_unknown_episode_suggests_the_closest_name():
    with pytest.raises(InputError, match=r"Did you mean wave-level2-friction0\.3-seed4-max_velocity5"):
        find_episode(make_results(make_cell()), "wave-level2-friction0.3-seed4-max_velocity_5")
