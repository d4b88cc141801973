"""The contract key `command_ranges`: the velocity commands that a policy was trained with."""

from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.validation import validate_floats, validate_keys

COMMAND_AXES = ("vx", "vy", "yaw_rate")
RangesByAxis = tuple[tuple[str, tuple[float, ...]], ...]  # (axis, (low, high)) pairs [m/s] or [rad/s]


def parse_command_ranges(value: Any) -> RangesByAxis | None:
    """Validate `value`, which is a mapping as in a contract file, pairs or None. Return None if it has no axis."""
    if value is None:
        return None
    ranges = dict(value) if isinstance(value, tuple) else value
    validate_keys(ranges, "command_ranges", (), COMMAND_AXES)
    pairs = tuple((x, _parse_range(ranges[x], f"command_ranges.{x}")) for x in COMMAND_AXES if x in ranges)
    return pairs or None


def _parse_range(value: Any, name: str) -> tuple[float, ...]:
    limits = validate_floats(value, name, None)
    if len(limits) != 2 or limits[0] > limits[1]:
        raise InputError(f"{name} should be [low, high], not {quote_value(value)}.")
    return limits
