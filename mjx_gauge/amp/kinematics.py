"""The positions of a robot's joints, feet and centre of mass relative to its root."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from mjx_gauge.compiler import jit_with_cache
from mjx_gauge.math import quat_to_mat
from mjx_gauge.world.kinematics import compute_kinematics
from mjx_gauge.world.robot import Robot


class BodyKinematics(NamedTuple):
    points: np.ndarray  # (frames, nu + foot_count, 3) the joints, then the feet [m]; base frame
    com: np.ndarray  # (frames, 3) the centre of mass relative to the root [m]; world axes
    foot_positions: np.ndarray  # (frames, foot_count, 3) [m]; base frame
    xmat: np.ndarray  # (frames, 3, 3) the root's rotation

    @property
    def heading(self) -> np.ndarray:
        """(frames,) [rad] the twist about the vertical axis, which is also defined at a pitch of 90 degrees."""
        return np.arctan2(self.xmat[:, 1, 0] - self.xmat[:, 0, 1], self.xmat[:, 0, 0] + self.xmat[:, 1, 1])

    @property
    def relative_pose(self) -> np.ndarray:
        """(frames, nu + foot_count, 3) [m] `points` rotated by the root's roll and pitch, but not by its heading."""
        tilt = Rotation.from_rotvec(np.outer(-self.heading, [0, 0, 1])).as_matrix() @ self.xmat
        return self.points @ tilt.mT


def compute_body_kinematics(robot: Robot, qpos: np.ndarray) -> BodyKinematics:
    """Return the kinematics of `robot` for `qpos` (frames, nq). A diverged state gives NaN."""
    local = compute_kinematics(robot, np.asarray(qpos[:, 7:], np.float64))
    quat = qpos[:, 3:7] / np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    xmat = np.moveaxis(np.asarray(jit_with_cache(quat_to_mat)(quat.T), np.float64), -1, 0)
    points = np.concatenate([local.joint_anchors, local.foot_positions], axis=1)
    return BodyKinematics(points, np.einsum("fij,fj->fi", xmat, local.com), local.foot_positions, xmat)
