"""An OpenGL context without a window."""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import mujoco

from mjx_gauge.errors import InputError

_backend_lock = threading.Lock()


def open_context(width: int, height: int) -> Any:
    """Return a `GLContext` of the backend in MUJOCO_GL; without one, on Linux, of EGL or else OSMesa."""
    with _backend_lock:
        return _select_backend()(width, height)


def require_opengl() -> None:
    """Raise InputError if no OpenGL backend works. Call it before a simulation whose output is rendered."""
    with _backend_lock:
        _select_backend()


@functools.cache
def _select_backend() -> Any:
    # MuJoCo chose its own backend on import, and its default needs a display.
    configured_name = os.environ.get("MUJOCO_GL")
    reasons = []
    for name in ("egl", "osmesa") if sys.platform == "linux" and not configured_name else (None,):
        loaded_modules = set(sys.modules)
        try:
            with _override_backend(name):
                return _validate_backend((importlib.import_module(f"mujoco.{name}") if name else mujoco).GLContext)
        except Exception as error:  # PyOpenGL reports a missing library with many types
            reasons.append(f"{name or configured_name or 'default'}: {' '.join(str(error).split())[:100]}")
            # PyOpenGL binds to one platform when it is imported, so the next attempt must import it again.
            for module in set(sys.modules) - loaded_modules:
                if module.partition(".")[0] == "OpenGL":
                    del sys.modules[module]
    raise InputError(
        "Rendering needs OpenGL, and none was found. On Debian or Ubuntu, run `apt-get install libosmesa6`, or "
        f"`apt-get install libegl1` if there is a GPU driver{', and unset MUJOCO_GL' if configured_name else ''}. "
        f"({'; '.join(reasons)})"
    )


def _validate_backend(context_class: Any) -> Any:
    """Create an MjrContext. MuJoCo loads the OpenGL functions for the first one, once per process."""
    model = mujoco.MjSpec().compile()
    model.vis.quality.shadowsize = 0
    context = context_class(1, 1)
    try:
        context.make_current()
        mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50).free()
    finally:
        context.free()
    return context_class


@contextlib.contextmanager
def _override_backend(name: str | None) -> Iterator[None]:
    """Select the backend that MuJoCo and PyOpenGL load, and restore the environment on exit."""
    previous = {key: os.environ.get(key) for key in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    if name:
        os.environ["MUJOCO_GL"] = name  # otherwise MuJoCo uses EGL's functions once a failed attempt has loaded them
    try:
        yield
    finally:
        for key, value in previous.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value
