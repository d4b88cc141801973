"""The average pose error between two motions, after dynamic time warping."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import make_interp_spline

from mjx_gauge.amp.clip import Clip
from mjx_gauge.amp.retargeting import retarget_clip
from mjx_gauge.world.robot import load_robot

POSE_DT = 0.02  # [s] both motions are compared at this rate, so that neither's own rate matters


def pose_error(motion: Clip, reference: Clip, robot: Any = "go2") -> float:
    """Compute the average pose error between two clips, aligned from end to end.

    Args:
        motion: The clip to compare.
        reference: The clip to compare with.
        robot: The robot that both are played on, as for `load_robot`.

    Returns:
        The mean distance between corresponding joints and feet [m].
    """
    robot = load_robot(robot)
    poses = (
        resample_poses(retarget_clip(clip, robot).kinematics.relative_pose, clip.frame_duration)
        for clip in (motion, reference)
    )
    return float(compute_dtw_error(*poses))


def resample_poses(poses: np.ndarray, dt: float, repeat_count: int = 1) -> np.ndarray:
    """Resample poses to a period of about POSE_DT.

    Args:
        poses: (frames, ...)
        dt: The period of `poses` [s].
        repeat_count: The number of cycles of a loop, whose last frame equals its first.

    Returns:
        (resampled frames, ...) float32.
    """
    poses = np.concatenate([*[poses[:-1]] * repeat_count, poses[-1:]])
    last = len(poses) - 1
    sample_indices = np.linspace(0, last, math.ceil(last * dt / POSE_DT - 1e-6) + 1)
    return make_interp_spline(np.arange(last + 1), poses, k=1)(sample_indices).astype(np.float32)


@functools.partial(jax.jit, static_argnames="open_ended")
def compute_dtw_error(motion: jax.Array, reference: jax.Array, *, open_ended: bool = False) -> jax.Array:
    """Align two motions by dynamic time warping.

    Args:
        motion: (frames, points, 3) [m]
        reference: (reference frames, points, 3) [m]
        open_ended: Whether to align the whole reference with the best subsequence of `motion`.

    Returns:
        The mean distance between points [m], along the alignment with the lowest summed distance.
    """
    frame_count = len(reference)
    # Cells on one antidiagonal of the table do not depend on each other. Entry i of one pairs reference frame i.
    reference_points = jnp.moveaxis(reference, 0, -1)
    padded_motion = jnp.pad(
        jnp.moveaxis(motion[::-1], 0, -1), [(0, 0), (0, 0), (frame_count - 1,) * 2], constant_values=jnp.inf
    )

    def compute_antidiagonal(carry: tuple, index: jax.Array) -> tuple[tuple, jax.Array]:
        second_last, previous = carry  # each (2, frames): the best path's summed cost, and its length
        difference = (
            jax.lax.dynamic_slice_in_dim(padded_motion, len(motion) + frame_count - 2 - index, frame_count, axis=2)
            - reference_points
        )
        cost = sum(jnp.sqrt(difference[:, 0] ** 2 + difference[:, 1] ** 2 + difference[:, 2] ** 2)) / len(difference)
        start = jnp.stack([jnp.where((index == 0) | open_ended, 0, jnp.inf), 0])[:, None]
        best = jnp.hstack([start, second_last[:, :-1]])
        for candidate in (jnp.hstack([start, previous[:, :-1]]), previous):
            best = jnp.where(candidate[0] < best[0], candidate, best)
        current = best + jnp.stack([cost, jnp.ones(frame_count)])
        return (previous, current), current[:, -1]

    initial = jnp.full((2, frame_count), jnp.inf, jnp.float32)
    _, last_cells = jax.lax.scan(compute_antidiagonal, (initial, initial), jnp.arange(len(motion) + frame_count - 1))
    total, length = last_cells.T
    end = jnp.argmin(total) if open_ended else -1
    return total[end] / length[end]
