"""A headless camera that follows the robot."""

import sys
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from mjx_gauge.closable import Closable
from mjx_gauge.render.arrows import draw_arrows
from mjx_gauge.render.context import open_context
from mjx_gauge.render.scene import RenderScene
from mjx_gauge.validation import validate_int
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams

MIN_SIDE, MAX_SIDE = 16, 4096  # [pixels]
_MAX_ARROW_GEOMS = 32


class Camera(Closable):
    """Renders one robot on one surface. Use it from one thread, and close it, or use it in a `with` block.

    Args:
        robot: Gives the geoms, and the scale of the view.
        surface: The terrain at one level, as in `terrain.course(level).surface`.
        width, height: From MIN_SIDE to MAX_SIDE [pixels].
    """

    def __init__(self, robot: Robot, surface: TerrainParams, width: int = 640, height: int = 480) -> None:
        self._context: Any = None
        width = validate_int(width, "width", MIN_SIDE, MAX_SIDE)
        height = validate_int(height, "height", MIN_SIDE, MAX_SIDE)
        self._render_scene = RenderScene(robot, TerrainParams(*map(float, surface)))
        model = self._render_scene.model
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        self._view, self._options = mujoco.MjvCamera(), mujoco.MjvOption()
        self._render_scene.aim_camera(self._view)
        self._mjv_scene = mujoco.MjvScene(model, maxgeom=model.ngeom + model.nsite + _MAX_ARROW_GEOMS)
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        context = open_context(width, height)
        context.make_current()
        self._mjr_context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._mjr_context)
        self._context = context

    def shot(self, qpos: Any, command: Any = None, velocity: Any = None, yaw_rate: float = 0.0) -> np.ndarray:
        """Render one state.

        Args:
            qpos: (nq,) position [m] and wxyz quaternion in the world frame; joint angles [rad].
            command: (3,) vx, vy [m/s], yaw rate [rad/s]; base frame. Drawn in green.
            velocity: (3,) the base's linear velocity [m/s]; base frame. Its vx and vy are drawn in orange.
            yaw_rate: The base's [rad/s]. Drawn in orange.

        Returns:
            (height, width, 3) uint8 RGB.
        """
        if self._context is None:
            raise ValueError("This camera is closed.")
        render_scene, categories = self._render_scene, mujoco.mjtCatBit.mjCAT_ALL
        render_scene.set_pose(np.asarray(qpos), self._view)
        mujoco.mjv_updateScene(
            render_scene.model, render_scene.data, self._options, None, self._view, categories, self._mjv_scene
        )
        draw_arrows(self._mjv_scene, render_scene, command, velocity, yaw_rate)
        image = self.make_blank_image()
        self._context.make_current()
        mujoco.mjr_render(self._viewport, self._mjv_scene, self._mjr_context)
        mujoco.mjr_readPixels(image, None, self._viewport, self._mjr_context)
        return image[::-1].copy()

    def make_blank_image(self) -> np.ndarray:
        """Create a frame for a state that cannot be rendered.

        Returns:
            (height, width, 3) uint8 zeros.
        """
        return np.zeros((self._viewport.height, self._viewport.width, 3), np.uint8)

    def close(self) -> None:
        """Free the OpenGL context. It is idempotent."""
        if self._context is not None:
            self._context.make_current()  # or the buffers of whichever camera is current would be freed
            self._mjr_context.free()
            self._context.free()
            self._context = None

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At interpreter exit the display is already closed, and the module's globals, `sys` included, may be None.
        if not is_finalizing():
            self.close()
