"""The velocity commands that a policy was trained with, as a stored contract gives them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mjx_gauge.policy.command_ranges import COMMAND_AXES

AXIS_UNITS = {"vx": "m/s", "vy": "m/s", "yaw_rate": "rad/s"}
_DEFAULT_BOUNDS = (1.0, 1.0, 1.5)  # the commands that the benchmark gives on every built-in terrain
_ROUNDING_TOLERANCE = 1e-4  # commands are float32

type CommandRanges = Mapping[str, Sequence[float]]  # [low, high] by axis; an absent axis is unbounded


def get_training_ranges(contract: Mapping[str, Any] | None) -> CommandRanges:
    """Get the commands that a policy was trained with.

    Args:
        contract: As a result stores it.

    Returns:
        Its `command_ranges`; empty if it has none.
    """
    return (contract or {}).get("command_ranges") or {}


def get_command_bounds(ranges: CommandRanges) -> list[tuple[float, float]]:
    """Get finite bounds for every axis.

    Args:
        ranges: The training ranges.

    Returns:
        (low, high) for each axis: `ranges` widened to include zero, or the benchmark's where it has none.
    """
    bounds = (ranges.get(axis, (-bound, bound)) for axis, bound in zip(COMMAND_AXES, _DEFAULT_BOUNDS, strict=True))
    return [(float(min(low, 0)), float(max(high, 0))) for low, high in bounds]


def is_outside_ranges(commands: Iterable[Sequence[float]], ranges: CommandRanges) -> bool:
    """Test commands against the training ranges. Zero is always inside.

    Args:
        commands: Each is vx, vy [m/s] and the yaw rate [rad/s].
        ranges: The training ranges.

    Returns:
        Whether any component of any command exceeds its range.
    """
    return any(
        not min(ranges[axis][0], 0) - _ROUNDING_TOLERANCE <= value <= max(ranges[axis][1], 0) + _ROUNDING_TOLERANCE
        for command in commands
        for axis, value in zip(COMMAND_AXES, command, strict=True)
        if axis in ranges
    )


def format_ranges(ranges: CommandRanges) -> str:
    """Format command ranges with their units.

    Args:
        ranges: [low, high] by axis.

    Returns:
        Text such as `vx -1 to 2 m/s, yaw rate -1 to 1 rad/s`.
    """
    return ", ".join(
        f"{axis.replace('_', ' ')} {ranges[axis][0]:g} to {ranges[axis][1]:g} {AXIS_UNITS[axis]}"
        for axis in COMMAND_AXES
        if axis in ranges
    )


def format_command(command: Sequence[float]) -> str:
    """Format the nonzero components of a command.

    Args:
        command: vx, vy [m/s] and the yaw rate [rad/s].

    Returns:
        Text such as `vx +1.2 m/s, yaw rate -0.4 rad/s`.
    """
    parts = [
        f"{axis.replace('_', ' ')} {round(value, 2):+g} {AXIS_UNITS[axis]}"
        for axis, value in zip(COMMAND_AXES, command, strict=True)
        if round(value, 2)
    ]
    return ", ".join(parts) or "a zero command"
