import dataclasses

import jax
import numpy as np
import pytest

from mjx_gauge import Suite
from mjx_gauge.gauge.episode import table
from mjx_gauge.gauge.episode_storage import restore_episode, serialize_episode
from mjx_gauge.limits.disturbances import DisturbanceModel
from mjx_gauge.limits.optimizer import sample_points
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.results.command_ranges import is_outside_ranges
from mjx_gauge.results.stored_episodes import StoredEpisode

SUITE = Suite(terrains="flat", frictions=0.8, payloads=1, seeds=0, level=1)


def test_severity_1_is_each_factors_reference_value():
    model = DisturbanceModel(load_contract("go2"), SUITE)
    row, mass = model.make_episode(np.ones(6), np.array([0.25, 0, 0, 0.25])), model.contract.robot.model.body_mass.sum()
    domain_params = row.domain_params
    assert (domain_params.friction, domain_params.payload, domain_params.strength) == pytest.approx(
        (0.24, 1 + mass / 5, 0.8)
    )
    assert row.latency == pytest.approx(0.02)
    np.testing.assert_allclose(row.push * np.ptp(row.push_window), [0, mass, 0], atol=1e-6)
    np.testing.assert_allclose(row.goal.command[:2], [[-1, 0, 0], [1, 0, 0]], atol=1e-6)


@pytest.mark.parametrize("ranges", [{"vx": [0.2, 2], "vy": [0, 0]}, {"vx": [-0.5, 1], "yaw_rate": [-1, 1]}])
def test_commands_stay_inside_the_training_ranges_and_severity_is_their_change(ranges):
    model = DisturbanceModel(dataclasses.replace(load_contract("go2"), command_ranges=ranges), SUITE)
    points = sample_points(model.space, 200, np.random.default_rng(0))
    commands = np.array([row.goal.command[:2] for row in map(model.make_episode, *points)])
    assert not is_outside_ranges(commands.reshape(-1, 3), ranges)
    changes = np.linalg.norm((commands[:, 1] - commands[:, 0]) * [1, 1, 0.5], axis=1)
    np.testing.assert_allclose(changes, 2 * points.severities[:, -1], atol=1e-5)
    assert changes.max() > 1.2


def test_a_stored_episode_has_the_same_bits():
    model = DisturbanceModel(load_contract("go2"), SUITE)
    rows = list(map(model.make_episode, *sample_points(model.space, 50, np.random.default_rng(0))))
    stored = [StoredEpisode.parse(serialize_episode(row, SUITE.terrains[0], 1, 3, 10, None), "") for row in rows]
    restored = [restore_episode(item, SUITE.terrains[0]) for item in stored]
    jax.tree.map(np.testing.assert_array_equal, table(rows), table(restored))
