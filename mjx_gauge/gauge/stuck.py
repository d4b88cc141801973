"""Detect episodes that end with the robot making no progress. This changes no score and ends no episode.

Progress is the base's motion along the command. An episode's deficit grows with the commanded distance, and shrinks by
its progress over MIN_PROGRESS_RATIO, down to zero. It is stuck if it finishes with a deficit of STUCK_DISTANCE or more,
which has lasted for as long a commanded distance: a short slide backwards is not enough.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.lane import Frame

STUCK_DISTANCE = 2.0  # [m]
MIN_PROGRESS_RATIO = 0.15  # of the commanded distance; less, such as sliding along a wall, adds to the deficit
MAX_DEFICIT = 8.0  # [m] so that about a metre of progress clears any
TURNING_RADIUS = 0.4  # [m] converts a yaw rate to a speed


class ProgressRecords(NamedTuple):
    deficit: jax.Array  # (rows,) [m]
    commanded: jax.Array  # (rows,) since the deficit was last zero [m]


def record_progress(
    records: ProgressRecords, episode_index: jax.Array, frames: Frame, control_dt: float
) -> ProgressRecords:
    """Add one chunk of control steps. The deficit is clipped after each chunk, and an episode starts with a chunk.

    Args:
        records: Before the chunk.
        episode_index: (num_envs,) the episode that each environment ran; out of range for an idle one.
        frames: With the leading axes (steps, num_envs).
        control_dt: The duration of one step [s].

    Returns:
        The records after the chunk.
    """
    weights = np.array([1, 1, TURNING_RADIUS], np.float32)
    command = weights * frames.command
    velocity = weights * jnp.concatenate([frames.lin_vel[..., :2], frames.trace.qvel[..., -1, 5:6]], axis=-1)
    speed = jnp.linalg.norm(command, axis=-1)
    rate = speed - jnp.sum(command * velocity, axis=-1) / jnp.maximum(speed, 1e-6) / MIN_PROGRESS_RATIO
    deficit, commanded = (
        total.at[episode_index].add(control_dt * jnp.where(frames.live, change, 0).sum(axis=0), mode="drop")
        for total, change in zip(records, (rate, speed), strict=True)
    )
    return ProgressRecords(jnp.clip(deficit, 0, MAX_DEFICIT), jnp.where(deficit > 0, commanded, 0))


def mark_stuck_episodes(status: jax.Array, records: ProgressRecords) -> jax.Array:
    """Return `status` with STUCK in place of FINISHED where `records`, of the same shape, show no progress."""
    is_stuck = (status == Status.FINISHED) & (records.deficit >= STUCK_DISTANCE) & (records.commanded >= STUCK_DISTANCE)
    return status + is_stuck * np.int32(Status.STUCK - Status.FINISHED)  # NumPy arrays stay on the host
