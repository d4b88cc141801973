"""The robot in MuJoCo's interactive viewer."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import mujoco
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.render.arrows import draw_arrows
from mjx_gauge.render.scene import RenderScene


def require_display() -> None:
    """Raise InputError if no window can open. MuJoCo's viewer would exit the process instead."""
    advice = "Run it on a desktop with OpenGL (Debian: libgl1), or make a video with `mjx-gauge run --save-video`."
    try:
        import glfw
    except ImportError as error:
        raise InputError(f"The viewer cannot load GLFW: {error} {advice}") from error
    if sys.platform == "darwin":  # only mjpython's own thread may open a window there
        return
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        window = None
        if glfw.init():
            glfw.window_hint(glfw.VISIBLE, False)
            if window := glfw.create_window(16, 16, "", None, None):
                glfw.destroy_window(window)
            glfw.terminate()
    if not window:
        reason = f" ({caught_warnings[0].message})" if caught_warnings else ""
        raise InputError(f"The viewer cannot open a window{reason}. {advice}")


class Window:
    def __init__(self, scene: RenderScene, viewer: Any) -> None:
        self._scene, self._viewer = scene, viewer
        with viewer.lock():
            scene.aim_camera(viewer.cam)

    @property
    def is_open(self) -> bool:
        return self._viewer.is_running()

    def show(self, qpos: np.ndarray, command: Any, velocity: Any, yaw_rate: float, legend: dict[str, str]) -> None:
        """Show one state. The arguments are those of `Camera.shot`; `legend` is drawn as two columns of text."""
        viewer = self._viewer
        with viewer.lock():
            self._scene.set_pose(qpos, viewer.cam)
            viewer.user_scn.ngeom = 0
            draw_arrows(viewer.user_scn, self._scene, command, velocity, yaw_rate)
        viewer.set_texts((None, mujoco.mjtGridPos.mjGRID_BOTTOMLEFT, "\n".join(legend), "\n".join(legend.values())))
        viewer.sync()


@contextlib.contextmanager
def open_window(scene: RenderScene, on_key: Callable[[int], None]) -> Iterator[Window]:
    """Open MuJoCo's passive viewer.

    Args:
        scene: What it shows.
        on_key: Is called with GLFW's code of each key pressed, on the viewer's thread.

    Yields:
        The window, which is closed on exit.
    """
    from mujoco.viewer import launch_passive

    existing_threads = set(threading.enumerate())
    try:
        viewer = launch_passive(scene.model, scene.data, key_callback=on_key, show_left_ui=False, show_right_ui=False)
    except RuntimeError as error:  # on macOS, it asks for mjpython
        raise InputError(f"{error}. Run `mjpython -m mjx_gauge play`.") from error
    viewer_threads = set(threading.enumerate()) - existing_threads
    try:
        yield Window(scene, viewer)
    finally:
        viewer.close()
        for thread in viewer_threads:  # otherwise interpreter exit terminates GLFW while the thread uses it
            thread.join(timeout=5)
