"""The commands of the protocol's two velocity goals. Imports no JAX, so that reports can look them up."""

import itertools

from mjx_gauge.world.terrain import Point

MAX_SPEED = 1.0  # [m/s] of vx and of vy


def list_velocity_phases(name: str, max_yaw_rate: float) -> list[list[tuple[float, Point]]]:
    """Return the phases of each episode of a goal.

    Args:
        name: `max_velocity` or `diagonal_velocity`.
        max_yaw_rate: The terrain's [rad/s].

    Returns:
        For each episode, in the protocol's order, the duration [s] and the command of each phase.
    """
    if name == "max_velocity":
        limits = [(MAX_SPEED, 0.0, 0.0), (0.0, MAX_SPEED, 0.0), (0.0, 0.0, max_yaw_rate)]
        commands = [(sign * vx, sign * vy, sign * yaw_rate) for vx, vy, yaw_rate in limits for sign in (-1, 1)]
        return [[(5, command), (2, (0, 0, 0))] for command in commands]
    pairs = [pair for pair in itertools.product((-MAX_SPEED, MAX_SPEED, 0.0), repeat=2) if any(pair)]
    return [[(3, (vx, vy, 0)), (3, (-vx, -vy, 0))] for vx, vy in pairs]
