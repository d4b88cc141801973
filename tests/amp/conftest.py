import numpy as np
import pytest

from mjx_gauge.amp.retargeting import poses_to_clip
from mjx_gauge.world.robot import load_robot


@pytest.fixture(scope="session")
def make_trot():
    """Makes a 61-column clip of a scripted trot at 0.6 m/s along an arc."""

    def make(robot="go2"):
        robot, time = load_robot(robot), np.arange(102) * 0.02
        offsets = np.pi * np.array([leg in ("FL", "RR") for leg in robot.legs])
        angles = [0, 0.9, -1.7] + np.sin(4 * np.pi * time[:, None] + offsets)[..., None] * [0.05, 0.3, 0.4]
        yaw, zero = 0.5 * time, 0 * time
        root = [1.2 * np.sin(yaw), 1.2 * (1 - np.cos(yaw)), zero + 0.3, np.cos(yaw / 2), zero, zero, np.sin(yaw / 2)]
        return poses_to_clip(robot, np.c_[np.transpose(root), angles.reshape(-1, 12)], 0.02, None)

    return make
