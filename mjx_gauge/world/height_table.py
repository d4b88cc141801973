"""The height fields of a run as one float32 array that all environments share, and lookups in it.

| Section | Content |
|---|---|
| identifiers | MAX_FIELDS of them, sorted, and padded with a larger number |
| headers | _HEADER_SIZE numbers for each identifier |
| for each field | the pairs of samples (i, j) and (i + 1, j), then _BOUND_LEVELS grids of upper bounds |

The pairs put the four corners of a cell side by side, so that one load fetches them.

At stride s, the upper bound (i, j) is the maximum of the samples from (s i, s j) to (s (i + 3), s (j + 3)). It covers
any square of side 2 s that starts in its first s cells, so a broad-phase test is a single lookup.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.world.height_field import HeightField, get_height_field, list_height_field_ids
from mjx_gauge.world.terrain import Terrain, TerrainParams

MAX_FIELDS = 256  # in one run; a power of two
MIN_TABLE_SIZE = 2**23  # a table is padded to a power of two from this, so that other content shares its kernel
MAX_TABLE_SIZE = 2**28
_HEADER_SIZE = 8
_BOUND_LEVELS = 6
_MAX_STRIDE = 2 ** (_BOUND_LEVELS - 1)
_ALIGNMENT = 1024  # of a field's offset, whose quotient is then exact in float32
_INTEGER_BIAS = np.float32(1.5 * 2**23)  # a float32 near this has a spacing of 1
_NO_ID = 2.0**25
_UNBOUNDED = np.float32(1e6)  # [m]


class HeightGrid(NamedTuple):
    """One environment's height field. All arrays but `table` are scalars. Grid coordinates count cells."""

    table: jax.Array  # (table size,) shared by all environments
    is_present: jax.Array  # bool; if false, the other fields are finite and mean nothing
    scale: jax.Array  # [m] for a sample of 1
    offset: jax.Array  # int32, of the first sample in `table`
    row_count: jax.Array  # int32, the number of samples along x
    column_count: jax.Array  # int32, along y
    padded_row_count: jax.Array  # int32, a multiple of _MAX_STRIDE
    x_start: jax.Array  # [m]; world frame
    y_start: jax.Array
    x_spacing: jax.Array  # [m]
    y_spacing: jax.Array

    def to_grid_coordinates(self, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Convert a position to grid coordinates.

        Args:
            x, y: [m]; world frame.

        Returns:
            u and v [cells], from the first sample.
        """
        return (x - self.x_start) / self.x_spacing, (y - self.y_start) / self.y_spacing

    def contains(self, u: jax.Array, v: jax.Array) -> jax.Array:
        """Test a position against the grid's boundary.

        Args:
            u, v: Grid coordinates.

        Returns:
            Whether it is on or inside the boundary.
        """
        return (jnp.minimum(u, v) >= 0) & (u <= self.row_count - 1) & (v <= self.column_count - 1)

    def find_cell(self, u: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Find the cell at a position, or the nearest one.

        Args:
            u, v: Grid coordinates.

        Returns:
            Its int32 row and column.
        """
        row, column = _floor_to_int(u), _floor_to_int(v)
        return jnp.clip(row, 0, self.row_count - 2), jnp.clip(column, 0, self.column_count - 2)

    def _get_sample_index(self, row: jax.Array, column: jax.Array) -> jax.Array:
        return self.offset + 2 * (row * self.column_count + column)

    def load_height(self, row: jax.Array, column: jax.Array) -> jax.Array:
        """Return the height [m] of the samples at the int32 indices `row` and `column`."""
        return self.scale * _load(self.table, self._get_sample_index(row, column))

    def load_cell_heights(self, row: jax.Array, column: jax.Array) -> list[jax.Array]:
        """Load the corners of one cell.

        Args:
            row, column: () int32.

        Returns:
            The heights [m] of the corners (0, 0), (1, 0), (0, 1) and (1, 1).
        """
        first = self._get_sample_index(row, column)
        return list(self.scale * jax.lax.dynamic_slice_in_dim(self.table, first, 4, allow_negative_indices=False))

    def load_upper_bound(self, x: jax.Array, y: jax.Array, half_width: jax.Array) -> jax.Array:
        """Bound the surface over squares, with one lookup for each.

        Args:
            x, y: Their centres [m]; world frame.
            half_width: [m].

        Returns:
            A height [m] that the surface does not exceed there.
        """
        half_cells = jnp.maximum(half_width / jnp.minimum(self.x_spacing, self.y_spacing), 1)
        bits = jax.lax.bitcast_convert_type(jnp.minimum(half_cells, _MAX_STRIDE), jnp.int32)
        level = jax.lax.shift_right_logical(bits + 0x007FFFFF, 23) - 127  # the base-2 logarithm, rounded up
        cell = self.find_cell(*self.to_grid_coordinates(x - half_width, y - half_width))
        row, column, skipped_rows = (
            jax.lax.shift_right_logical(*jnp.broadcast_arrays(index, level))
            for index in (*cell, 2 * self.padded_row_count)
        )
        index = self.offset + (4 * self.padded_row_count - skipped_rows + row) * self.column_count + column
        return jnp.where(half_cells > _MAX_STRIDE, _UNBOUNDED, self.scale * _load(self.table, index))

    def compute_height(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """Return the surface's height [m] at the world coordinates `x` and `y` [m], or at the nearest boundary."""
        u, v = self.to_grid_coordinates(*jnp.broadcast_arrays(x, y))
        row, column = self.find_cell(u, v)
        u, v = jnp.clip(u - row, 0, 1), jnp.clip(v - column, 0, 1)
        first, last = self.load_height(row, column), self.load_height(row + 1, column + 1)
        middle = self.load_height(row + (u >= v), column + (u < v))
        height = first + jnp.maximum(u, v) * (middle - first) + jnp.minimum(u, v) * (last - middle)
        return jnp.where(self.is_present, height, 0)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class HeightFieldSet:
    """The height fields that a batch of environments may use. As a pytree it has no leaves."""

    ids: tuple[int, ...] = ()  # sorted

    @classmethod
    def from_surfaces(cls, *surfaces: TerrainParams) -> "HeightFieldSet":
        """Collect the height fields of surfaces.

        Args:
            surfaces: One or a batch in each. A traced `field_id` may be any that this process has loaded.

        Returns:
            The smallest set that is certain to hold them.
        """
        ids = set[int]()
        for surface in surfaces:
            is_traced = isinstance(surface.field_id, jax.core.Tracer)
            ids.update(list_height_field_ids() if is_traced else map(int, np.unique(surface.field_id)))
        return cls(tuple(sorted(ids - {0})))

    @classmethod
    def from_terrains(cls, terrains: Iterable[Terrain]) -> "HeightFieldSet":
        """Collect the height fields of terrains.

        Args:
            terrains: Those of a run.

        Returns:
            The set for all their levels.
        """
        return cls(tuple(sorted({field.id for terrain in terrains for field in terrain.height_fields})))

    def get_table(self) -> np.ndarray | None:
        """Get the table on the host.

        Returns:
            (table size,) float32, cached and read-only; None for an empty set.
        """
        return _build_table(self.ids) if self.ids else None

    def get_device_table(self) -> jax.Array | None:
        """Get the table on the default device.

        Returns:
            `get_table` as a cached JAX array, so that a program that closes over it twice holds it once.
        """
        return _put_table(self.ids) if self.ids else None


_BoundParams = collections.namedtuple("_BoundParams", [*TerrainParams._fields, "grid"])  # type: ignore[misc]


def bind_height_table(surface: TerrainParams, table: Any) -> TerrainParams:
    """Attach a table to a surface, within a function of one environment.

    Args:
        surface: Its `field_id` is 0 or is in the table.
        table: A JAX array with the content of `HeightFieldSet.get_table`.

    Returns:
        `surface` with a `HeightGrid` as its `grid`. If `table` is None, `surface` itself, and code for height fields
        is not compiled.
    """
    if table is None:
        return surface
    field_id = jnp.float32(surface.field_id)
    index = jnp.zeros_like(field_id, jnp.int32)
    for bit in reversed(range(MAX_FIELDS.bit_length() - 1)):  # binary search
        index += jnp.where(_load(table, index + 2**bit) <= field_id, 2**bit, 0)
    block, rows, columns, padded_rows, *geometry = (
        _load(table, MAX_FIELDS + _HEADER_SIZE * index + k) for k in range(_HEADER_SIZE)
    )
    is_present = field_id > 0
    # A field that is absent from the table must not be replaced by another.
    scale = jnp.where(is_present & (_load(table, index) != field_id), jnp.nan, surface.field_scale)
    sizes = jnp.int32(block) * _ALIGNMENT, jnp.int32(rows), jnp.int32(columns), jnp.int32(padded_rows)
    grid = HeightGrid(table, is_present, scale, *sizes, *geometry)
    return cast(TerrainParams, _BoundParams._make([*surface, grid]))


def _floor_to_int(value: jax.Array) -> jax.Array:
    """Return the int32 floor of `value`, if below 2**22 in magnitude. It needs fewer instructions than a conversion."""
    bits = jax.lax.bitcast_convert_type(jnp.floor(jnp.float32(value)) + _INTEGER_BIAS, jnp.int32)
    return bits - _INTEGER_BIAS.view(np.int32)


def _load(table: jax.Array, index: jax.Array) -> jax.Array:
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


@functools.lru_cache(maxsize=4)
def _put_table(ids: tuple[int, ...]) -> jax.Array:
    with jax.ensure_compile_time_eval():
        return jnp.asarray(_build_table(ids))


@functools.lru_cache(maxsize=4)
def _build_table(ids: tuple[int, ...]) -> np.ndarray:
    if len(ids) > MAX_FIELDS:
        raise InputError(f"This run has {len(ids)} height fields, and the limit is {MAX_FIELDS}. Give fewer terrains.")
    fields = [get_height_field(field_id) for field_id in ids]
    sizes = [MAX_FIELDS * (1 + _HEADER_SIZE), *(4 * _pad_row_count(x) * x.values.shape[1] for x in fields)]
    offsets = np.cumsum([_ALIGNMENT * math.ceil(size / _ALIGNMENT) for size in sizes]).tolist()
    if offsets[-1] > MAX_TABLE_SIZE:
        raise InputError(
            f"The height fields of this run need {4e-6 * offsets[-1]:,.0f} MB, and the limit is "
            f"{4e-6 * MAX_TABLE_SIZE:,.0f} MB. Give fewer terrains."
        )
    table = np.zeros(max(MIN_TABLE_SIZE, 1 << (offsets[-1] - 1).bit_length()), np.float32)
    table[:MAX_FIELDS] = [*ids, *[_NO_ID] * (MAX_FIELDS - len(ids))]
    headers = table[MAX_FIELDS : sizes[0]].reshape(MAX_FIELDS, _HEADER_SIZE)
    for field, header, offset, size in zip(fields, headers, offsets, sizes[1:], strict=False):
        geometry = _pad_row_count(field), field.x[0], field.y[0], *field.spacing
        header[:] = offset // _ALIGNMENT, *field.values.shape, *geometry
        _write_field(table[offset : offset + size].reshape(-1, field.values.shape[1]), field)
    table.flags.writeable = False
    return table


def _pad_row_count(field: HeightField) -> int:
    return _MAX_STRIDE * math.ceil(len(field.values) / _MAX_STRIDE)


def _write_field(rows: np.ndarray, field: HeightField) -> None:
    """Write the samples and the upper bounds of `field` into `rows` (4 padded row count, y samples)."""
    bounds = field.values
    pairs = rows[: 2 * len(bounds)].reshape(*bounds.shape, 2)
    pairs[..., 0], pairs[:-1, :, 1] = bounds, bounds[1:]
    for level in range(_BOUND_LEVELS):
        step, shifts = (2, (0, 3)) if level else (1, range(4))
        for axis in (0, 1):
            indices = np.arange(0, bounds.shape[axis], step)
            bounds = np.max([bounds.take(indices + shift, axis, mode="clip") for shift in shifts], axis=0)
        first_row = round(_pad_row_count(field) * (4 - 2 / 2**level))
        rows[first_row : first_row + len(bounds), : bounds.shape[1]] = bounds
