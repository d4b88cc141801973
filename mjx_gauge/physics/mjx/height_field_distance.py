"""Distances from spheres and capsules to the triangles of a height field.

One lookup of an upper bound rejects a collider that is clear of the surface. Otherwise a loop visits the cells under
it. These are `while` loops and never `cond`s, since `vmap` of a `cond` would copy the table for each environment.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.physics.mjx.terrain_distance import ABSENT_DISTANCE, Feature
from mjx_gauge.world.height_table import HeightGrid

_SEGMENT_COUNT = 3  # of a capsule, in the broad phase
_MAX_CORNER_COSINE = 0.99  # faces whose normals are closer than this give one contact
_FACE_TOLERANCE = 1e-4  # [cells] by which a projection may lie outside its triangle
_EDGE_PENALTY = 1e-10  # [m^2] so that a tie goes to a face: an edge's normal is ill-conditioned near the surface
_ABSENT = Feature(ABSENT_DISTANCE, (np.float32(0), np.float32(0), np.float32(1)))


class _CellRange(NamedTuple):
    """Inclusive int32 indices. It is empty if `last_row` is less than `first_row`."""

    first_row: jax.Array
    first_column: jax.Array
    last_row: jax.Array
    last_column: jax.Array


class _Offset(NamedTuple):
    """From a point of the surface to a sphere's centre [m]; world axes."""

    dist_squared: Any  # [m^2]
    x: Any
    y: Any
    z: Any


_NO_OFFSET = _Offset(ABSENT_DISTANCE**2, np.float32(0), np.float32(0), ABSENT_DISTANCE)


class _Cell(NamedTuple):
    """A sphere's centre and a cell's other corners, relative to the cell's first corner."""

    u: jax.Array  # the centre along x [cells]
    v: jax.Array  # along y [cells]
    z: jax.Array  # [m]
    x_rise: jax.Array  # the height of corner (1, 0) [m]
    y_rise: jax.Array  # of (0, 1)
    diagonal_rise: jax.Array  # of (1, 1)


class CapsuleSearch(NamedTuple):
    """Where a capsule may touch a height field."""

    fraction: Any  # from the start to the end, beside the sample nearest to the axis: a convex edge may touch there
    side_clearance: Any  # [m] 0 if the surface may be within the search radius at `fraction`, or else ABSENT_DISTANCE
    start_clearance: Any  # [m] as from `compute_clearance`, or ABSENT_DISTANCE if the whole capsule is clear
    end_clearance: Any


def compute_clearance(grid: HeightGrid, x: jax.Array, y: jax.Array, z: jax.Array, max_dist: jax.Array) -> jax.Array:
    """Return a lower bound [m] on the height of a point above the surface within `max_dist` [m] of it, or 0."""
    return jnp.maximum(z - grid.load_upper_bound(x, y, max_dist), 0)


def find_field_features(
    grid: HeightGrid, x: jax.Array, y: jax.Array, z: jax.Array, max_dist: jax.Array, clearance: jax.Array | None = None
) -> tuple[Feature, Feature]:
    """Find the features of a height field that spheres may touch. The arrays are scalars, or all (spheres,).

    Args:
        grid: The height field.
        x: Of the sphere's centre [m]; world frame.
        y: Likewise.
        z: Likewise.
        max_dist: The search radius [m], such as the sphere's radius plus the margin. If negative, nothing is found.
        clearance: As from `compute_clearance`, if that is known.

    Returns:
        The nearest face, edge or vertex, and the nearest face with another normal, which the sphere touches in a
        corner. A `dist` is from the centre, and is exact if it is less than `max_dist`.
    """
    clearance = compute_clearance(grid, x, y, z, max_dist) if clearance is None else clearance
    is_near, search = grid.is_present & (clearance < max_dist), functools.partial(_search_sphere_cells, grid)
    return _map_where(search, (_ABSENT, _ABSENT), is_near, (x, y, z), max_dist, clearance)


def search_capsules(grid: HeightGrid, start: jax.Array, end: jax.Array, max_dist: jax.Array) -> CapsuleSearch:
    """Find which parts of capsules may touch a height field.

    Args:
        grid: The height field.
        start: (3,) or (capsules, 3) one end of the axis [m]; world frame.
        end: The other end.
        max_dist: () or (capsules,) the search radius [m], as for `find_field_features`.

    Returns:
        Arrays with the shape of `max_dist`.
    """

    def find_low_segments(start: jax.Array, span: jax.Array, max_dist: jax.Array, count: int) -> jax.Array:
        """Return (..., count) whether the bounding box of each of `count` segments reaches below the upper bound."""
        fractions = (np.arange(count, dtype=np.float32) + 0.5) / count
        half_extent = jnp.abs(span) / (2 * count) + jnp.expand_dims(max_dist, -1)
        x, y, z = jnp.moveaxis(start[..., None] + span[..., None] * fractions, -2, 0)
        return z - half_extent[..., 2:] < grid.load_upper_bound(x, y, half_extent[..., :2].max(axis=-1, keepdims=True))

    def search(is_near: jax.Array, start: jax.Array, span: jax.Array, max_dist: jax.Array) -> CapsuleSearch:
        is_low = is_near & find_low_segments(start, span, max_dist, _SEGMENT_COUNT)
        limits = np.linspace(0, 1, _SEGMENT_COUNT + 1, dtype=np.float32)
        first, last = jnp.where(is_low, limits[:-1], 1).min(), jnp.where(is_low, limits[1:], 0).max()
        search_samples = functools.partial(_search_capsule_samples, grid)
        fraction = _map_where(search_samples, np.float32(0), first < last, start, span, max_dist, (first, last))
        x, y, z = jnp.stack([start, start + span], axis=1)
        side_clearance = jnp.where(fraction > 0, 0, ABSENT_DISTANCE)
        return CapsuleSearch(fraction, side_clearance, *compute_clearance(grid, x, y, z, max_dist))

    is_near = grid.is_present & (max_dist > 0) & find_low_segments(start, end - start, max_dist, 1)[..., 0]
    clear = CapsuleSearch(np.float32(0), ABSENT_DISTANCE, ABSENT_DISTANCE, ABSENT_DISTANCE)
    return _map_where(search, clear, is_near, start, end - start, max_dist)


def _map_where(function: Callable, default: Any, mask: jax.Array, *args: Any) -> Any:
    """Return `function(mask, *args)` where `mask` holds and `default` elsewhere, for a scalar or along one axis."""

    def call(row: tuple) -> Any:
        return jax.lax.while_loop(lambda state: state[0], lambda _: (False, function(*row)), (row[0], default))[1]

    return jax.lax.map(call, (mask, *args)) if jnp.ndim(mask) else call((mask, *args))


def _search_sphere_cells(
    grid: HeightGrid, is_near: jax.Array, centre: tuple, max_dist: jax.Array, clearance: jax.Array
) -> tuple[Feature, Feature]:
    """The narrow phase of `find_field_features`, over a square that bounds the sphere below the upper bound."""
    x, y, z = centre
    half_width = jnp.sqrt(jnp.maximum(max_dist**2 - clearance**2, 1e-12))
    cells = _find_cells(grid, (x - half_width, y - half_width), (x + half_width, y + half_width), is_near)
    u, v = grid.to_grid_coordinates(x, y)

    def load_cell(row: jax.Array, column: jax.Array) -> _Cell:
        first, *others = grid.load_cell_heights(row, column)
        return _Cell(u - row, v - column, z - first, *(height - first for height in others))

    def visit_cell(carry: tuple, row: jax.Array, column: jax.Array) -> tuple:
        (nearest, face_sum), cell = carry, load_cell(row, column)
        edge, faces = functools.reduce(_select_nearer, _list_edge_offsets(grid, cell)), _list_face_offsets(grid, cell)
        face_sum += sum(jnp.where(face.dist_squared < max_dist**2, face.dist_squared, 0) for face in faces)
        return _select_nearer(nearest, functools.reduce(_select_nearer, faces, edge)), face_sum

    nearest, face_sum = _fold_cells(visit_cell, (_NO_OFFSET, np.float32(0)), cells)
    # The surface has no overhang, so the nearest point is above the centre only if that is inside the terrain.
    first = _to_feature(nearest, is_inside=(nearest.z < 0) & grid.contains(u, v))

    def visit_other_faces(nearest: _Offset, row: jax.Array, column: jax.Array) -> _Offset:
        for face in _list_face_offsets(grid, load_cell(row, column)):
            along_first = face.x * first.normal[0] + face.y * first.normal[1] + face.z * first.normal[2]
            forms_corner = (face.z > 0) & (along_first < _MAX_CORNER_COSINE * jnp.sqrt(face.dist_squared))
            nearest = _select_nearer(nearest, face, forms_corner)
        return nearest

    def find_second(has_other_face: jax.Array) -> Feature:
        other_cells = cells._replace(last_row=jnp.where(has_other_face, cells.last_row, -1))
        return _to_feature(_fold_cells(visit_other_faces, _NO_OFFSET, other_cells), is_inside=np.False_)

    # The sum exceeds the nearest feature's term only if another face is within `max_dist`, which is rare.
    return first, _map_where(find_second, _ABSENT, face_sum > nearest.dist_squared)


def _search_capsule_samples(
    grid: HeightGrid, is_near: jax.Array, start: jax.Array, span: jax.Array, max_dist: jax.Array, limits: tuple
) -> jax.Array:
    """The narrow phase of `search_capsules`, under the axis between the two fractions `limits`."""
    # A point of an edge is at most half a cell's diagonal from a sample.
    radius = jnp.sqrt(max_dist**2 + (grid.x_spacing**2 + grid.y_spacing**2) / 4)
    ends = [start[:2] + limit * span[:2] for limit in limits]
    samples = _find_samples(grid, jnp.minimum(*ends) - radius, jnp.maximum(*ends) + radius, is_near)
    u, v = grid.to_grid_coordinates(start[0], start[1])
    gradient = span / (span @ span + 1e-12)  # of the fraction

    def visit_corners(nearest: tuple, row: jax.Array, column: jax.Array) -> tuple:
        row, column = jnp.minimum(row, grid.row_count - 2), jnp.minimum(column, grid.column_count - 2)
        for (j, i), height in zip(np.ndindex(2, 2), grid.load_cell_heights(row, column), strict=True):
            offset = jnp.stack([(row - u + i) * grid.x_spacing, (column - v + j) * grid.y_spacing, height - start[2]])
            fraction = offset @ gradient
            dist_squared = offset @ offset - fraction * (offset @ span)
            is_nearer = (dist_squared < nearest[0]) & (fraction > 0) & (fraction < 1)
            nearest = jnp.where(is_nearer, dist_squared, nearest[0]), jnp.where(is_nearer, fraction, nearest[1])
        return nearest

    initial: tuple = radius**2, np.float32(0)
    return _fold_cells(visit_corners, initial, samples, stride=2)[1]


def _find_samples(grid: HeightGrid, low: jax.Array, high: jax.Array, is_near: jax.Array) -> _CellRange:
    """Return the samples in the rectangle from `low` to `high` (2,) [m], or no samples unless `is_near`."""
    last_index = jnp.stack([grid.row_count, grid.column_count]) - 1
    first = jnp.clip(jnp.int32(jnp.ceil(jnp.stack(grid.to_grid_coordinates(*low)))), 0, last_index)
    last = jnp.clip(jnp.int32(jnp.stack(grid.to_grid_coordinates(*high))), 0, last_index)
    return _CellRange(first[0], first[1], jnp.where(is_near, last[0], -1), last[1])


def _find_cells(grid: HeightGrid, low: tuple, high: tuple, is_near: jax.Array) -> _CellRange:
    """Return the cells that overlap the rectangle from `low` to `high` [m], or no cells unless `is_near`."""
    first_row, first_column = grid.find_cell(*grid.to_grid_coordinates(*low))
    last_row, last_column = grid.find_cell(*grid.to_grid_coordinates(*high))
    return _CellRange(first_row, first_column, jnp.where(is_near, last_row, -1), last_column)


def _fold_cells[T](
    function: Callable[[T, jax.Array, jax.Array], T], initial: T, cells: _CellRange, stride: int = 1
) -> T:
    """Return the last `carry` of `carry = function(carry, row, column)` over `cells`, with `stride` on both axes."""

    def step(state: tuple) -> tuple:
        carry, row, column = state
        is_row_end = column + stride > cells.last_column
        next_column = jnp.where(is_row_end, cells.first_column, column + stride)
        return function(carry, row, column), row + stride * is_row_end, next_column

    state = initial, cells.first_row, cells.first_column
    return jax.lax.while_loop(lambda state: state[1] <= cells.last_row, step, state)[0]


def _list_edge_offsets(grid: HeightGrid, cell: _Cell) -> list[_Offset]:
    """Return the offsets from the three edges that start at the first corner of `cell`."""
    dx, dy = grid.x_spacing, grid.y_spacing
    x, y, z, offsets = cell.u * dx, cell.v * dy, cell.z, []
    for span_x, span_y, span_z in ((dx, 0.0, cell.x_rise), (0.0, dy, cell.y_rise), (dx, dy, cell.diagonal_rise)):
        fraction = jnp.clip((x * span_x + y * span_y + z * span_z) / (span_x**2 + span_y**2 + span_z**2), 0, 1)
        offset = x - fraction * span_x, y - fraction * span_y, z - fraction * span_z
        offsets.append(_Offset(_EDGE_PENALTY + offset[0] ** 2 + offset[1] ** 2 + offset[2] ** 2, *offset))
    return offsets


def _list_face_offsets(grid: HeightGrid, cell: _Cell) -> list[_Offset]:
    """Return the offsets from the two triangles of `cell`. One is absent unless the centre projects onto it."""
    dx, dy, offsets = grid.x_spacing, grid.y_spacing, []
    lower = cell.x_rise, cell.diagonal_rise - cell.x_rise, True
    upper = cell.diagonal_rise - cell.y_rise, cell.y_rise, False
    for u_rise, v_rise, is_lower in (lower, upper):
        slope_x, slope_y = u_rise / dx, v_rise / dy
        height = cell.z - u_rise * cell.u - v_rise * cell.v
        z = height / (1 + slope_x**2 + slope_y**2) + 1e-15  # never zero, so that the offset gives the normal
        x, y = -slope_x * z, -slope_y * z
        u, v = cell.u - x / dx, cell.v - y / dy
        major, minor = (u, v) if is_lower else (v, u)
        has_projection = jnp.minimum(jnp.minimum(minor, 1 - major), major - minor) >= -_FACE_TOLERANCE
        offsets.append(_Offset(jnp.where(has_projection, height * z, _NO_OFFSET.dist_squared), x, y, z))
    return offsets


def _select_nearer(nearest: _Offset, candidate: _Offset, is_eligible: Any = True) -> _Offset:
    is_nearer = is_eligible & (candidate.dist_squared < nearest.dist_squared)
    return jax.tree.map(functools.partial(jnp.where, is_nearer), candidate, nearest)


def _to_feature(offset: _Offset, is_inside: Any) -> Feature:
    dist = jnp.where(is_inside, -1, 1) * jnp.sqrt(offset.x**2 + offset.y**2 + offset.z**2 + 1e-37)
    return Feature(dist, (offset.x / dist, offset.y / dist, offset.z / dist))
