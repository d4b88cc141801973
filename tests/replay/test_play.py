import os
import sys

import jax
import numpy as np
import pytest

from mjx_gauge.gauge.suite import PROTOCOLS
from mjx_gauge.replay.teleop import DOWN, ENTER, LEFT, SPACE, UP, KeyboardTeleop
from mjx_gauge.world.terrain import load_terrain


def run_teleop(teleop, keys, seconds):
    for key in keys:
        teleop.press_key(key)
    qpos, velocity, yaw_rate = zip(*(teleop.step() for _ in range(round(seconds / teleop.control_dt))), strict=True)
    half = len(qpos) // 2
    return qpos[-1], np.mean(velocity[half:], axis=0), np.mean(yaw_rate[half:])


def test_keys_drive_the_robot(bundled):
    teleop = KeyboardTeleop(*bundled, PROTOCOLS["standard"], load_terrain("flat"), None)
    run_teleop(teleop, [], 1.5)
    qpos, velocity, _ = run_teleop(teleop, [UP] * 4 + [DOWN], 3)
    assert qpos[0] > 1
    assert velocity[0] == pytest.approx(0.75, abs=0.3)
    assert run_teleop(teleop, [LEFT, LEFT], 2)[2] > 0.4
    assert np.linalg.norm(run_teleop(teleop, [SPACE], 2)[1]) < 0.2
    np.testing.assert_allclose(run_teleop(teleop, [UP, ENTER], teleop.control_dt)[0][:3], [0, 0, 0.445], atol=0.02)
    assert not teleop.command.any()
    assert teleop.falls == 0


def test_teleop_restarts_when_the_episode_ends(bundled):
    nan_params = jax.tree.map(lambda x: x * np.nan, bundled[1])  # a good policy may recover from any push
    teleop = KeyboardTeleop(bundled[0], nan_params, PROTOCOLS["standard"], load_terrain("flat"), None)
    teleop.press_key(UP)
    qpos, velocity, yaw_rate = teleop.step()
    assert teleop.falls == 1 and not teleop.command.any()
    np.testing.assert_allclose(qpos[:3], [0, 0, 0.445], atol=0.02)
    assert not velocity.any() and yaw_rate == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_a_missing_display_is_reported(command):
    process = command("play", env={key: value for key, value in os.environ.items() if "DISPLAY" not in key})
    assert process.returncode == 2
    assert "cannot open a window" in process.stderr
