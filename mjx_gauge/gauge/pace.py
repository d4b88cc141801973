"""The pace of search episodes, which shows by how much each passed or failed. Only the intervals use it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.goals import ARRIVAL_RADIUS
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.schedule import Plan


class PaceRecords(NamedTuple):
    covered: jax.Array  # (search episodes,) the fraction of the route, at the closest approach to the target
    elapsed: jax.Array  # (search episodes,) the fraction of the time limit


def init_pace_records(plan: Plan) -> PaceRecords:
    """Return the records of `plan` before any step."""
    return PaceRecords(*jnp.zeros((2, plan.search_episode_count), jnp.float32))


def record_pace(plan: Plan, records: PaceRecords, rows: jax.Array, frames: Frame) -> PaceRecords:
    """Add one chunk to `records`. The other arguments are as for `Recorder.record`."""
    target, spawn, time_limit = (
        values.at[rows[0]].get(mode="clip")
        for values in (plan.episodes.goal.target[:, 0], plan.episodes.spawn, plan.episodes.goal.end[:, -1])
    )
    route, remaining = (
        jnp.linalg.norm(position[..., :2] - target[:, :2], axis=-1) - ARRIVAL_RADIUS
        for position in (spawn, frames.trace.qpos[..., -1, :])
    )
    is_valid = frames.live & (frames.status != Status.DIVERGED)
    fractions = 1 - remaining / jnp.maximum(route, ARRIVAL_RADIUS), frames.clock / time_limit
    return PaceRecords(
        *(
            maximum.at[rows[0]].max(jnp.where(is_valid, fraction, 0).max(axis=0), mode="drop")
            for maximum, fraction in zip(records, fractions, strict=True)
        )
    )


def compute_pace(status: jax.Array, records: PaceRecords) -> jax.Array:
    """Return each search episode's pace, given its `status`. A failed episode counts as having used all its time."""
    return jnp.where(status == Status.REACHED, 1 / jnp.maximum(records.elapsed, 0.01), jnp.minimum(records.covered, 1))
