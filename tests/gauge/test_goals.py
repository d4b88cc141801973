import math

import jax
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.episode import episode
from mjx_gauge.gauge.goals import Phase, compute_command, compute_target_command, make_protocol_goals, sequence
from mjx_gauge.world.terrain import load_terrain


def compute_commands(goal, steps):
    clock = np.float32(np.arange(steps)) * np.float32(0.02)
    return np.asarray(jax.vmap(lambda t: compute_command(goal, t, np.zeros(3), np.eye(3))[0])(clock))


@pytest.mark.parametrize(("terrain", "yaw"), [("flat", 2), ("wave", 1.5)])
def test_max_velocity(terrain, yaw):
    goals = make_protocol_goals("max_velocity", load_terrain(terrain), 1)
    expected = [(-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -yaw), (0, 0, yaw)]
    for goal, command in zip(goals, expected, strict=True):
        assert goal.end[-1] == 7
        np.testing.assert_array_equal(compute_commands(goal, 350), [command] * 250 + [(0, 0, 0)] * 100)


def test_diagonal_velocity():
    goals = make_protocol_goals("diagonal_velocity", load_terrain("flat"), None)
    expected = [(-1, -1), (-1, 1), (-1, 0), (1, -1), (1, 1), (1, 0), (0, -1), (0, 1)]
    for goal, (vx, vy) in zip(goals, expected, strict=True):
        assert goal.end[-1] == 6
        np.testing.assert_array_equal(compute_commands(goal, 300), [(vx, vy, 0)] * 150 + [(-vx, -vy, 0)] * 150)


@pytest.mark.parametrize("speed", [0.8, -0.8])
def test_steering_over_the_full_circle(speed):
    offsets = np.random.default_rng(0).normal(size=(300, 3)) * np.repeat([0.1, 2], 150)[:, None]
    actual, arrived = jax.vmap(compute_target_command, (0, None))(offsets, speed)
    for (x, y, _), command, has_arrived in zip(offsets, np.asarray(actual), np.asarray(arrived), strict=True):
        bearing = math.atan2(y, x)
        vy = np.clip(y, -1, 1) if abs(bearing) >= math.pi / 4 else 0
        forward = speed * (abs(bearing) < math.pi / 4), vy, np.clip(2 * bearing, -1.5, 1.5)
        backward = (
            speed * (abs(bearing) > 3 * math.pi / 4),
            vy,
            -np.sign(bearing) * min(2 * (math.pi - abs(bearing)), 1.5),
        )
        np.testing.assert_allclose(command, forward if speed > 0 else backward, atol=1e-5)
        assert has_arrived == (math.hypot(x, y) < 0.1)


def test_inputs_beyond_the_rollouts_capacity_are_rejected():
    with pytest.raises(InputError, match="1 to 4 phases, not 5"):
        sequence(*[Phase(1)] * 5)
    with pytest.raises(InputError, match=r"latency \[s\] should be from 0 to 0.1, not 0.2"):
        episode((), sequence(Phase(1)), load_terrain("flat"), latency=0.2)
