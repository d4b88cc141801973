"""Capsules that approximate a convex shape, by its support function: its extent in each direction."""

import itertools

import mujoco
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.world.geometry import compute_local_support

_DIRECTION_COUNT = 256
# An RMS error above either bound is met with more capsules.
_MAX_RELATIVE_ERROR = 0.1  # as a fraction of the mean extent
_MAX_ERROR = 0.008  # [m]
_MAX_PROTRUSION = 0.001  # [m]
_MAX_RADIUS_FRACTION = 0.95  # of the largest sphere that fits, so that a capsule has room for its length
_PROJECTION_COUNT = 300
_ITERATION_COUNT = 30


def _make_fibonacci_sphere(count: int) -> np.ndarray:
    z, angle = 1 - (2 * np.arange(count) + 1) / count, np.pi * (3 - 5**0.5) * np.arange(count)
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z])


DIRECTIONS = _make_fibonacci_sphere(_DIRECTION_COUNT)  # (n, 3)


def compute_support(model: mujoco.MjModel, geom: int, directions: np.ndarray) -> np.ndarray:
    """Return (n,) the extent [m] of `geom` of `model` along the unit `directions` (n, 3), in the geom's frame."""
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SDF:
        body = model.body(model.geom_bodyid[geom]).name
        raise InputError(f"The compiled kernel cannot collide the sdf of body {body!r}. Use --engine mujoco.")
    return np.sum(compute_local_support(model, geom, directions) * directions, axis=1)


def fit_capsules_to_support(support: np.ndarray, min_radius: float) -> list[tuple[np.ndarray, float]]:
    """Fit one, two or four capsules, the fewest whose union's convex hull matches the shape.

    Args:
        support: (len(DIRECTIONS),) the shape's extent [m], in a frame along its principal axes.
        min_radius: Of a capsule [m].

    Returns:
        The ends (2, 3) and the radius of each capsule [m].
    """
    nearest_to_axes = np.argmax(DIRECTIONS, axis=0), np.argmin(DIRECTIONS, axis=0)
    half_widths = (support[nearest_to_axes[0]] + support[nearest_to_axes[1]]) / 2
    thin, wide, long = np.eye(3)[np.argsort(half_widths)]
    for offsets in ([0 * wide], [wide, -wide], [wide + thin, wide - thin, thin - wide, -wide - thin]):
        corners = np.array([offset + end for offset, end in itertools.product(offsets, (-long, long))])
        # The capsules must fit side by side. Otherwise the fit imitates a box by large ones that bulge out of it.
        max_radius = min(half_widths.min() / 2, min_radius) if len(offsets) == 4 else half_widths.min()
        ends, radius, error = _fit_ends(support, corners, min(min_radius, max_radius), max_radius)
        if error <= min(_MAX_RELATIVE_ERROR * support.mean(), _MAX_ERROR):
            break
    return [(pair, radius) for pair in ends.reshape(-1, 2, 3)]


def _fit_ends(
    support: np.ndarray, ends: np.ndarray, min_radius: float, max_radius: float
) -> tuple[np.ndarray, float, float]:
    """Alternate between assigning each direction to its outermost end, and linear least squares for ends and radius.

    `ends` (n, 3) gives only the first assignment. Returns the fitted ends, their radius and the RMS error [m].
    """
    for _ in range(_ITERATION_COUNT):
        is_outermost = np.argmax(DIRECTIONS @ ends.T, axis=1)[:, None] == np.arange(len(ends))
        matrix = (is_outermost[..., None] * DIRECTIONS[:, None]).reshape(len(DIRECTIONS), -1)
        solution = np.linalg.lstsq(np.column_stack([matrix, np.ones(len(matrix))]), support)[0]
        radius = np.clip(solution[-1], min_radius, max_radius)
        ends = np.linalg.lstsq(matrix, support - radius)[0].reshape(-1, 3)
    ends, radius = _pull_inside(support, ends, radius)
    residual = (DIRECTIONS @ ends.T).max(axis=1) + radius - support
    return ends, float(radius), float(np.sqrt(np.mean(residual**2)))


def _pull_inside(support: np.ndarray, ends: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
    """Move `ends` inwards until none protrudes. A shin that did would touch the ground before its foot."""
    limit = support + _MAX_PROTRUSION
    radius = min(radius, _MAX_RADIUS_FRACTION * (limit - DIRECTIONS @ ends.mean(axis=0)).min())
    for _ in range(_PROJECTION_COUNT):
        excess = ends @ DIRECTIONS.T + radius - limit
        ends = ends - np.maximum(excess.max(axis=1, keepdims=True), 0) * DIRECTIONS[excess.argmax(axis=1)]
    return ends, radius
