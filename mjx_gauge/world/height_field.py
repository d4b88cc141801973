"""A height field, and the registry that resolves `TerrainParams.field_id`. Imports no JAX.

An episode holds only the identifier. It derives from the content, so that it is the same in every process.
"""

import dataclasses
import hashlib
import math
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError

MIN_SPACING = 0.02  # [m] between samples: a collider is tested against every cell under it
MAX_SAMPLES = 2048**2
_MAX_ID = 2**24 - 1  # exact in float32

type Interval = tuple[float, float]

_registry: dict[int, "HeightField"] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class HeightField:
    """A triangulated grid. Each cell is split along its diagonal from (i, j) to (i + 1, j + 1), as in MuJoCo."""

    id: int  # from 1 to _MAX_ID
    values: np.ndarray = dataclasses.field(repr=False)  # (x samples, y samples) float32, non-negative
    x: Interval  # [m] of the first and the last sample; world frame
    y: Interval

    @property
    def spacing(self) -> tuple[float, float]:
        """The distance [m] between samples along x and y."""
        return get_spacing(self.values.shape, self.x, self.y)

    def get_window(self, x: Interval, y: Interval) -> np.ndarray:
        """Return the samples of the cells that overlap a rectangle [m]."""
        slices = []
        for (low, high), (origin, _), spacing in zip((x, y), (self.x, self.y), self.spacing, strict=True):
            start = max(math.floor((low - origin) / spacing), 0)
            slices.append(slice(start, math.ceil((high - origin) / spacing) + 1))
        return self.values[tuple(slices)]

    def __reduce__(self) -> tuple:
        return register_height_field, (self.values, self.x, self.y)


def register_height_field(values: np.ndarray, x: Interval, y: Interval) -> HeightField:
    """Return the height field with this content, which stays in memory until the process ends.

    Args:
        values: (x samples, y samples) finite and non-negative.
        x: Of the first and the last sample [m].
        y: Likewise.
    """
    values, x, y = np.array(values, np.float32, order="C"), (float(x[0]), float(x[1])), (float(y[0]), float(y[1]))
    values.flags.writeable = False
    digest = hashlib.sha256(repr((values.shape, x, y)).encode() + values.tobytes()).digest()
    field_id = int.from_bytes(digest) % _MAX_ID + 1
    while True:  # linear probing, in case of a hash collision; `setdefault` is atomic, so threads need no lock
        field = _registry.setdefault(field_id, HeightField(field_id, values, x, y))
        if (field.x, field.y) == (x, y) and np.array_equal(field.values, values):
            return field
        field_id = field_id % _MAX_ID + 1


def get_height_field(field_id: Any) -> HeightField:
    """Look up a height field that this process has loaded.

    Args:
        field_id: A number, as in `TerrainParams.field_id`.

    Returns:
        The registered instance.
    """
    if int(field_id) not in _registry:
        raise InputError(f"No height field with field_id {int(field_id)} is loaded. Load its terrain first.")
    return _registry[int(field_id)]


def list_height_field_ids() -> list[int]:
    """List the height fields that this process has loaded.

    Returns:
        Their identifiers, in the order of loading.
    """
    return list(_registry)


def get_spacing(shape: tuple[int, ...], x: Interval, y: Interval) -> tuple[float, float]:
    """Return the distance [m] between the samples of a grid of `shape` that spans `x` and `y`."""
    return (x[1] - x[0]) / (shape[0] - 1), (y[1] - y[0]) / (shape[1] - 1)


def count_samples(interval: Interval, spacing: float) -> int:
    """Return the largest number of samples that span `interval` at least `spacing` apart, or 2 if that is larger."""
    return max(math.floor((interval[1] - interval[0]) / spacing + 1e-6), 1) + 1


def compute_min_spacing(x: Interval, y: Interval) -> float:
    """Return the smallest spacing [m] at which a grid that spans `x` and `y` is within the limits."""
    return max(MIN_SPACING, 1.02 * math.sqrt((x[1] - x[0]) * (y[1] - y[0]) / MAX_SAMPLES))


def validate_sample_count(shape: tuple[int, ...], location: str, remedy: str) -> None:
    """Reject a `shape` of more than MAX_SAMPLES samples, with a message from `location` to `remedy`."""
    if math.prod(shape) > MAX_SAMPLES:
        raise InputError(
            f"{location} needs {shape[0]:,} × {shape[1]:,} samples, and the limit is {MAX_SAMPLES:,}. {remedy}"
        )


def resample_grid(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate `values` bilinearly at a grid of `shape` that has the same corners."""
    for axis, count in enumerate(shape):
        if count != (size := values.shape[axis]):
            position = np.linspace(0, size - 1, count)
            index = np.minimum(position.astype(int), size - 2)
            low, high = values.take(index, axis), values.take(index + 1, axis)
            values = low + (high - low) * np.expand_dims(position - index, 1 - axis)
    return values
