"""An episode as data, and how it can end."""

import enum
import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_gauge.gauge.goals import Goal
from mjx_gauge.physics.types import DomainParams
from mjx_gauge.validation import validate_float
from mjx_gauge.world.terrain import Terrain

MAX_LATENCY = 0.1  # [s]
SETTLE_LIMIT = 3.0  # [s]


class Status(enum.IntEnum):
    """The state of an episode. In a rollout, from FINISHED on it has ended, and from FELL on it has failed."""

    WAITING = 0
    RUNNING = 1
    CANCELLED = 2  # its outcome could no longer affect the result
    FINISHED = 3  # lasted to the end of its goal
    REACHED = 4
    FELL = 5
    DIVERGED = 6
    STUCK = 7  # only in results: FINISHED without progress, as `stuck.py` defines it


def get_status_name(status: Any) -> str:
    """Name a status as stored files do.

    Args:
        status: A Status, or its integer value.

    Returns:
        Such as `fell`.
    """
    return Status(status).name.lower()


def count_max_steps(goal_duration: float, period: float) -> int:
    """Bound the length of an episode.

    Args:
        goal_duration: [s] without settling.
        period: Of the steps or samples that are counted [s].

    Returns:
        The maximum number of those, including settling.
    """
    return math.ceil((SETTLE_LIMIT + goal_duration) / period) + 2  # settling and the goal each end on a control step


class Episode(NamedTuple):
    """The inputs of an episode, besides the policy. In a table, episodes are the first axis of every field."""

    key: Any  # (2,) uint32, from its identity
    domain_params: DomainParams
    spawn: Any  # (3,) [m]; world frame, without the robot's spawn height
    heading: Any  # () at the spawn [rad]
    goal: Goal
    max_yaw_rate: Any  # () the scale of `ang_vel_err` [rad/s]
    latency: Any  # () on top of the protocol's random delay, up to MAX_LATENCY [s]
    push: Any  # (3,) force on the base [N]; world frame
    push_window: Any  # (2,) start and end, from the goal's start [s]


def episode(
    identity: tuple,
    goal: Goal,
    terrain: Terrain,
    level: int | None = None,
    *,
    friction: float = 1.0,
    payload: float = 0.0,
    at_search_spawn: bool = False,
    solref: Sequence[float] = (0.0, 0.0),
    strength: float = 1.0,
    latency: float = 0.0,
    push: Sequence[float] = (0.0, 0.0, 0.0),
    push_window: Sequence[float] = (0.0, 0.0),
) -> Episode:
    """Create one row of a plan.

    Args:
        identity: A tuple of strings and Python numbers. It alone determines the episode's random draws.
        goal: The commands.
        terrain: The terrain.
        level: Its level; None for a terrain without levels.
        friction: The sliding friction of contacts with the terrain.
        payload: Added to the base's mass [kg].
        at_search_spawn: Whether to start at the level search's spawn instead of the quality episodes'.
        solref: The time constant [s] and damping ratio of terrain contacts; zeros keep the robot's.
        strength: A factor on the actuators' torque.
        latency: Added to the protocol's random action delay, up to MAX_LATENCY [s].
        push: A force on the base [N]; world frame.
        push_window: The start and end of the push, from the goal's start [s].

    Returns:
        The episode, for `table`.
    """
    validate_float(round(float(latency), 6), "latency [s]", 0, MAX_LATENCY)  # the action queue holds no more
    terrain_level = terrain.course(level)
    return Episode(
        key=np.frombuffer(hashlib.blake2b(repr(identity).encode(), digest_size=8).digest(), "<u4"),
        domain_params=DomainParams(terrain_level.surface, friction, payload, np.array(solref), strength),  # type: ignore[arg-type]
        spawn=np.array(terrain_level.search_spawn if at_search_spawn else terrain_level.quality_spawn),
        heading=terrain.spawn_yaw,
        goal=goal,
        max_yaw_rate=terrain.max_yaw_rate,
        latency=latency,
        push=np.array(push),
        push_window=np.array(push_window),
    )


def table(rows: Sequence[Any]) -> Any:
    """Stack episodes, or other pytrees, for a `Plan`.

    Args:
        rows: At least one, all of one structure.

    Returns:
        That structure, of NumPy arrays whose first axis is `rows`. Signed integers and floats become float32.
    """

    def stack_column(*values: Any) -> np.ndarray:
        stacked = np.array(values)
        return stacked if stacked.dtype.kind in "bu" else stacked.astype(np.float32)

    return jax.tree.map(stack_column, *rows)
