"""The schema of a terrain file. Validation expands every length to one value per level."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NotRequired, Required, TypedDict

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.validation import Constraint, validate_bool, validate_choice, validate_float, validate_int, validate_keys
from mjx_gauge.world.height_field import MIN_SPACING

LEVELS = 10
FIELD_SHAPES = ("heightfield", "rough", "stones")
SHAPES = ("ramp", "wave", "steps", "blocks", *FIELD_SHAPES)
MAX_FENCE = 100.0  # [m] from the origin
MAX_BLOCKS = 200
MAX_TIME_LIMIT = 120.0  # [s]
MIN_EDGE_SPACING = 0.15  # [m] a collider is tested against its nearest edge only
MIN_GAP = 0.05  # [m] about the diameter of a foot
MIN_FIELD_SIZE = 1.0  # [m] along x and y

PerLevel = tuple[float, ...]  # (LEVELS,)


def _validate_positive(value: Any, name: str, high: float = float("inf")) -> float:
    if validate_float(value, name) <= 0:
        raise InputError(f"{name} should be positive, not {value:g}.")
    return validate_float(value, name, 0, high)


def _parse_levels(value: Any, name: str, validate_value: Callable[..., float], *args: Any) -> PerLevel:
    """Expand a number, a list with one per level, or `{start, per_level}`, and validate each level's value."""
    if isinstance(value, dict):
        validate_keys(value, name, ["per_level"], ["start"])
        start, slope = (validate_float(value.get(key, 0), f"{name}.{key}") for key in ("start", "per_level"))
        value = [start + level * slope for level in range(1, LEVELS + 1)]
    if not isinstance(value, list):
        return (float(validate_value(value, name, *args)),) * LEVELS
    if len(value) != LEVELS:
        raise InputError(f"{name} lists {len(value)} values; give one for each of the {LEVELS} levels.")
    return tuple(float(validate_value(item, f"{name} at level {level}", *args)) for level, item in enumerate(value, 1))


def _parse_vector(value: Any, name: str, length: int, *bounds: float) -> tuple[PerLevel, ...]:
    if not isinstance(value, list) or len(value) != length:
        raise InputError(f"{name} should be a list of {length} values, not {quote_value(value)}.")
    return tuple(_parse_levels(item, f"{name}[{i}]", validate_float, *bounds) for i, item in enumerate(value))


def _parse_point(value: Any, name: str) -> tuple[PerLevel, ...]:
    """A point on a height field may omit z."""
    return _parse_vector(value, name, 2 if isinstance(value, list) and len(value) == 2 else 3)


def _parse_extent(value: Any, name: str) -> tuple[float, float]:
    if not isinstance(value, list) or len(value) != 2:
        raise InputError(f"{name} should be a list of 2 values, not {quote_value(value)}.")
    start, stop = (validate_float(item, f"{name}[{i}]", -MAX_FENCE, MAX_FENCE) for i, item in enumerate(value))
    if stop - start < MIN_FIELD_SIZE:
        raise InputError(f"{name} should increase by at least {MIN_FIELD_SIZE:g} m, not from {start:g} to {stop:g}.")
    return start, stop


_Coordinate = Annotated[PerLevel, Constraint(_parse_levels, validate_float)]
_Positive = Annotated[PerLevel, Constraint(_parse_levels, _validate_positive)]
_Spacing = Annotated[PerLevel, Constraint(_parse_levels, validate_float, MIN_EDGE_SPACING)]
_Count = Annotated[PerLevel, Constraint(_parse_levels, validate_int, 1, MAX_BLOCKS)]
_Point = Annotated[tuple[PerLevel, ...], Constraint(_parse_point)]
_Gap = Annotated[PerLevel, Constraint(_parse_levels, validate_float, MIN_GAP)]
_StoneLength = Annotated[PerLevel, Constraint(_parse_levels, validate_float, MIN_GAP, MAX_FENCE)]
_NonNegative = Annotated[PerLevel, Constraint(_parse_levels, validate_float, 0)]
_Extent = Annotated[tuple[float, float], Constraint(_parse_extent)]
_Seed = Annotated[int, Constraint(validate_int, 0, 2**32 - 1)]
_Interval = Annotated[tuple[PerLevel, ...], Constraint(_parse_vector, 2, -MAX_FENCE, MAX_FENCE)]


class _Ramp(TypedDict):
    from_x: _Coordinate
    gradient: _Positive


class _Wave(TypedDict):
    amplitude: _Positive
    length_x: _Positive
    length_y: _Positive


class _Steps(TypedDict):
    from_x: _Coordinate
    run: _Spacing
    rise: _Positive
    count: _Count


class _Blocks(TypedDict):
    from_x: _Coordinate
    length: _Spacing
    gap: _Gap
    height: _Positive
    count: _Count


class _HeightField(TypedDict, total=False):
    file: Required[str]
    x: _Extent
    y: _Extent
    height: _NonNegative
    resolution: Annotated[float, Constraint(validate_float, MIN_SPACING, MIN_FIELD_SIZE)]  # [m]
    scale: Annotated[float, Constraint(_validate_positive)]  # [m] per unit of a mesh
    up: Annotated[str, Constraint(validate_choice, ("y", "z"))]  # the vertical axis of a mesh
    sha256: str  # of `file`


class _Rough(TypedDict):
    x: _Extent
    y: _Extent
    height: _NonNegative
    length: _Spacing
    seed: NotRequired[_Seed]


class _Stones(TypedDict):
    x: _Extent
    y: _Extent
    from_x: _Coordinate
    size: _StoneLength
    gap: _StoneLength
    depth: _Positive
    variation: NotRequired[_NonNegative]
    seed: NotRequired[_Seed]


class _Fence(TypedDict):
    x: _Interval
    y: _Interval


class TerrainDescription(TypedDict, total=False):
    """The content of a terrain file. Lengths are in metres in the world frame.

    The first five keys are required, unless the shape is one of FIELD_SHAPES.
    """

    search_spawn: _Point
    quality_spawn: _Point
    target: _Point
    speed: Annotated[float, Constraint(_validate_positive)]  # [m/s]
    time_limit: Annotated[float, Constraint(_validate_positive, MAX_TIME_LIMIT)]  # [s]
    ramp: _Ramp
    wave: _Wave
    steps: _Steps
    blocks: _Blocks
    heightfield: _HeightField
    rough: _Rough
    stones: _Stones
    fence: _Fence
    heading: Annotated[float, Constraint(validate_float, -math.tau, math.tau)]  # [rad] of travel, from x towards y
    backward: Annotated[bool, Constraint(validate_bool)]
    max_yaw_rate: Annotated[float, Constraint(_validate_positive)]  # [rad/s]
    like: str  # the built-in terrain that supplies the absent keys
