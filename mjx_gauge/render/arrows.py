"""Arrows over the robot for the commanded and the actual velocity."""

import itertools
from typing import Any

import mujoco
import numpy as np

from mjx_gauge.render.scene import RenderScene

COMMANDED = (0.1, 0.8, 0.3, 1.0)  # RGBA
ACTUAL = (1.0, 0.5, 0.05, 1.0)
_MIN_SPEED = 0.08  # [m/s] or [rad/s]; anything slower is not drawn


def draw_arrows(scene: mujoco.MjvScene, robot: RenderScene, command: Any, velocity: Any, yaw_rate: float = 0.0) -> None:
    """Add a straight arrow for each planar velocity, and a curved one for each yaw rate.

    Args:
        scene: Receives the arrows' geoms.
        robot: After `set_pose`. Its `size` is the arrow length for 1 m/s.
        command: (3,) vx, vy [m/s], yaw rate [rad/s]; base frame. Or None.
        velocity: vx and vy first [m/s]; base frame. Or None.
        yaw_rate: The actual one [rad/s].
    """
    base, size = robot.data.body(robot.model.jnt_bodyid[0]), robot.size

    def draw_path(points: np.ndarray, height: float, colour: tuple) -> None:
        points = base.xpos + size * points @ base.xmat.reshape(3, 3)[:, :2].T + [0, 0, robot.arrow_height + height]
        for start, end in itertools.pairwise(points):
            _add_connector(scene, mujoco.mjtGeom.mjGEOM_CAPSULE, 0.018 * size, start, end, colour)
        direction = (points[-1] - points[-2]) / np.linalg.norm(points[-1] - points[-2])
        # MuJoCo draws an arrow at half the length of its connector.
        tail, tip = points[-1] - 0.1 * size * direction, points[-1] + 0.4 * size * direction
        _add_connector(scene, mujoco.mjtGeom.mjGEOM_ARROW, 0.018 * size, tail, tip, colour)

    for planar_velocity, rate, height, colour in (
        (command, 0.0 if command is None else command[2], 0.12 * size, COMMANDED),
        (velocity, yaw_rate, 0.0, ACTUAL),
    ):
        if planar_velocity is not None and np.hypot(planar_velocity[0], planar_velocity[1]) > _MIN_SPEED:
            draw_path(np.array([[0, 0], np.clip(planar_velocity[:2], -3, 3)]), height, colour)
        if abs(rate) > 5 * _MIN_SPEED:  # a gait's yaw oscillation stays below this
            angles = np.linspace(0, np.clip(rate, -5, 5), 9)
            draw_path(0.35 * np.column_stack([np.cos(angles), np.sin(angles)]), height, colour)


def _add_connector(scene: mujoco.MjvScene, geom_type: Any, width: float, start: Any, end: Any, colour: tuple) -> None:
    geom = scene.geoms[scene.ngeom]
    mujoco.mjv_initGeom(geom, geom_type, np.zeros(3), np.zeros(3), np.zeros(9), np.array(colour, np.float32))
    mujoco.mjv_connector(geom, geom_type, width, start, end)
    geom.category, geom.emission = mujoco.mjtCatBit.mjCAT_DECOR, 0.4  # decor casts no shadow
    scene.ngeom += 1
