"""Goals: the sequence of commands that an episode gives once the robot has settled."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import TARGET_GOAL
from mjx_gauge.gauge.velocity_goals import MAX_SPEED, list_velocity_phases
from mjx_gauge.world.terrain import Point, Terrain

MAX_PHASES = 4
ARRIVAL_RADIUS = 0.1  # [m]
_STEERING_YAW_RATE = 1.5  # [rad/s]


class Goal(NamedTuple):
    """Phases one after another, each a fixed command or steering to a target."""

    end: Any  # (MAX_PHASES,) when each phase ends, from the goal's start [s]; the last is the goal's duration
    command: Any  # (MAX_PHASES, 3) vx, vy [m/s], yaw rate [rad/s]; base frame
    target: Any  # (MAX_PHASES, 3) [m]; world frame
    speed: Any  # (MAX_PHASES,) of steering [m/s], negative for backwards; 0 for the fixed command
    ends_on_arrival: Any  # () bool


class Phase(NamedTuple):
    """A fixed `command`, or steering to `target` if `speed` is not 0. Units are as in `Goal`."""

    duration: float  # [s]
    command: Point = (0.0, 0.0, 0.0)
    target: Point = (0.0, 0.0, 0.0)
    speed: float = 0.0


def sequence(*phases: Phase, ends_on_arrival: bool = False) -> Goal:
    """Create a goal.

    Args:
        phases: Up to MAX_PHASES, in order.
        ends_on_arrival: Whether the episode ends when the robot reaches a phase's target.

    Returns:
        The goal, padded to MAX_PHASES.
    """
    if not 1 <= len(phases) <= MAX_PHASES:
        raise InputError(f"A goal has 1 to {MAX_PHASES} phases, not {len(phases)}.")
    padded = [*phases, *[phases[-1]._replace(duration=0.0)] * (MAX_PHASES - len(phases))]
    duration, *other_fields = (np.array(column, np.float32) for column in zip(*padded, strict=True))
    return Goal(np.cumsum(duration), *other_fields, ends_on_arrival=np.bool_(ends_on_arrival))  # type: ignore[misc]


def make_protocol_goals(name: str, terrain: Terrain, level: int | None, time_limit: float | None = None) -> list[Goal]:
    """Create the episodes' goals for one of the protocol's three goal names.

    Args:
        name: A key of `suite.GOALS`.
        terrain: Gives the maximum yaw rate, the target and the speed.
        level: The terrain's level; None for a terrain without levels.
        time_limit: An upper bound on the terrain's time to reach the target [s].

    Returns:
        One goal for each episode, in the protocol's order.
    """
    if name != TARGET_GOAL:
        episodes = list_velocity_phases(name, terrain.max_yaw_rate)
        return [sequence(*itertools.starmap(Phase, phases)) for phases in episodes]
    speed = -terrain.speed if terrain.backward else terrain.speed
    duration = min(terrain.time_limit, time_limit or terrain.time_limit)
    return [sequence(Phase(duration, target=terrain.course(level).target, speed=speed), ends_on_arrival=True)]


def get_phase_index(end: jax.Array, goal_time: jax.Array) -> jax.Array:
    """Find the phase of a goal that is active.

    Args:
        end: (..., MAX_PHASES) as in `Goal` [s].
        goal_time: (...) since the goal began [s].

    Returns:
        (...) the index; 0 before the goal, and the last after its end.
    """
    return jnp.sum(goal_time[..., None] >= end[..., :-1] - 1e-4, axis=-1)  # the margin absorbs float32 rounding


def compute_command(
    goal: Goal, goal_time: jax.Array, position: jax.Array, xmat: jax.Array, max_distance: float = np.inf
) -> tuple[jax.Array, jax.Array]:
    """Compute one robot's command.

    Args:
        goal: Its goal.
        goal_time: () since the goal began [s].
        position: (3,) of the base [m]; world frame.
        xmat: (3, 3) the base's orientation.
        max_distance: The horizontal distance from the target beyond which the robot has not arrived [m].

    Returns:
        The command (3,), and whether the phase's target is within ARRIVAL_RADIUS of the base's z axis.
    """
    phase = get_phase_index(goal.end, goal_time)
    command, target, speed = (
        jnp.select([phase == k for k in range(MAX_PHASES)], list(field))
        for field in (goal.command, goal.target, goal.speed)
    )
    offset = target - position
    target_command, has_arrived = compute_target_command(jnp.sum(xmat * offset[:, None], axis=0), speed)
    has_arrived &= (speed != 0) & (jnp.sum(offset[:2] ** 2) < max_distance**2)
    return jnp.where(speed == 0, command, target_command), has_arrived


def compute_target_command(to_target: jax.Array, speed: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Steer towards a target.

    Args:
        to_target: (3,) the target's position [m]; base frame.
        speed: () [m/s]; negative for backwards.

    Returns:
        The command (3,), and whether the target is within ARRIVAL_RADIUS.
    """
    bearing = jnp.arctan2(to_target[1], to_target[0])
    vy = jnp.where(jnp.abs(bearing) >= jnp.pi / 4, jnp.clip(to_target[1], -MAX_SPEED, MAX_SPEED), 0)
    heading_error = jnp.where(speed > 0, bearing, -jnp.sign(bearing) * (jnp.pi - jnp.abs(bearing)))
    is_aligned = jnp.where(speed > 0, jnp.abs(bearing) < jnp.pi / 4, jnp.abs(bearing) > 3 * jnp.pi / 4)
    yaw_rate = jnp.clip(2 * heading_error, -_STEERING_YAW_RATE, _STEERING_YAW_RATE)
    has_arrived = jnp.hypot(to_target[0], to_target[1]) < ARRIVAL_RADIUS
    return jnp.stack([jnp.where(is_aligned, speed, 0), vy, yaw_rate]), has_arrived
