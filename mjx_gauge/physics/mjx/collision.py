"""Contacts between a leg's capsules and the terrain: MuJoCo's `mj_collision`.

A capsule can touch with either end or, on a block's edge, in between, so every candidate is a sphere. Each end is
tested against two features, which lets it sit in a corner: the floor below it, and the nearest block or wall. On a
height field they are the nearest feature, and a second face or a wall.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.compiler import break_unless
from mjx_gauge.physics.mjx.height_field_distance import compute_clearance, find_field_features, search_capsules
from mjx_gauge.physics.mjx.math import get_row, transform_points
from mjx_gauge.physics.mjx.terrain_distance import (
    ABSENT_DISTANCE,
    Feature,
    find_nearest_block,
    get_block,
    get_floor,
    get_nearer,
    get_ramp,
    get_side,
    get_tread,
    get_wall,
    get_wave,
    select_feature,
)
from mjx_gauge.physics.mjx.types import FOOT, MAX_CONTACTS_PER_LEG, Model
from mjx_gauge.world.height_table import HeightGrid
from mjx_gauge.world.model_settings import CONTACT_MARGIN
from mjx_gauge.world.terrain import TerrainParams

MIN_SIDE_PROTRUSION = 1e-4  # [m] by which a capsule's side must be deeper in a height field than its ends
_MAX_DEPTH = 0.25  # [m] deeper contacts rank as equal
_NO_CONTACT = np.uint32(2**31)


class Candidates(NamedTuple):
    """In order: each point against the floor, each point against the sides, and each capsule against an edge."""

    sphere_pos: jax.Array  # (points + capsules, 3) [m]; world axes, from the base's origin
    dist: jax.Array  # (candidates,) negative when penetrating [m]
    has_body_contact: jax.Array  # () bool: whether anything but the foot touches
    contact_count: jax.Array  # () int32
    field: Feature | None = None  # of (candidates,) arrays: the height field's, if the surface has a grid


class Contact(NamedTuple):
    """The values of an empty slot are finite, and mean nothing."""

    is_active: jax.Array  # () bool
    part: jax.Array  # () int32: a link, or FOOT
    invweight: jax.Array  # () [1/kg]
    dist: jax.Array  # () negative when penetrating [m]
    normal: jax.Array  # (3,) out of the terrain; world axes
    pos: jax.Array  # (3,) midway between the surfaces [m]; world axes, from the base's origin


def find_candidates(model: Model, surface: TerrainParams, base_pos: jax.Array, pose: jax.Array) -> Candidates:
    """Test every sphere against the features that the terrain has.

    Args:
        model: With this leg's constants.
        surface: The terrain.
        base_pos: (3,) [m], in the world frame.
        pose: Of this leg's links, from `compute_link_poses`.

    Returns:
        Each sphere's distances, and the number of contacts.
    """
    point_pos = transform_points(pose[np.array(model.point_links)], model.leg.point_pos)
    x, y, z = (point_pos + base_pos).T
    to_floor = jnp.minimum(z, get_ramp(surface, x, z).dist)
    to_floor = jax.lax.cond(
        surface.wave_amplitude > 0, lambda: jnp.minimum(to_floor, get_wave(surface, x, y, z).dist), lambda: to_floor
    )
    to_side = get_wall(surface, x, y).dist
    starts, ends = (point_pos[np.array(model.capsule_starts, int) + side] for side in (0, 1))

    def collide_with_blocks() -> tuple[jax.Array, ...]:
        edge_pos, is_between_ends = find_points_nearest_edge(surface, base_pos, starts, ends)
        edge_x, _, edge_z = (edge_pos + base_pos).T
        return (
            jnp.minimum(to_floor, get_tread(surface, x, z).dist),
            jnp.minimum(to_side, get_block(surface, x, z).dist),
            jnp.where(is_between_ends, get_block(surface, edge_x, edge_z).dist, ABSENT_DISTANCE),
            edge_pos,
        )

    without_blocks = to_floor, to_side, np.full(len(starts), ABSENT_DISTANCE), starts
    *distances, edge_pos = jax.lax.cond(surface.block_count > 0, collide_with_blocks, lambda: without_blocks)
    dist, field = jnp.concatenate(distances), None
    if surface.grid is not None:
        field, side_pos = _collide_with_field(model, surface.grid, base_pos, point_pos)
        dist, edge_pos = jnp.minimum(dist, field.dist), jnp.where(surface.grid.is_present, side_pos, edge_pos)
    dist -= model.leg.point_radius[_get_candidate_points(model)]
    foot_candidates = _get_foot_candidates(model)
    body_candidates = np.delete(np.arange(len(dist)), foot_candidates)
    has_body_contact = dist[body_candidates].min(initial=ABSENT_DISTANCE) < CONTACT_MARGIN

    def count_contacts(dist: jax.Array) -> jax.Array:
        return jnp.sum(dist < CONTACT_MARGIN, dtype=jnp.int32)

    count = jax.lax.cond(has_body_contact, lambda: count_contacts(dist), lambda: count_contacts(dist[foot_candidates]))
    return Candidates(jnp.concatenate([point_pos, edge_pos]), dist, has_body_contact, count, field)


def select_next_contact(
    model: Model, surface: TerrainParams, base_pos: jax.Array, candidates: Candidates, min_rank: jax.Array
) -> tuple[jax.Array, Contact]:
    """Select the deepest contact that has not been selected.

    Args:
        model: With this leg's constants.
        surface: The terrain.
        base_pos: (3,) [m], in the world frame.
        candidates: From `find_candidates`.
        min_rank: () 0 for the first contact, and then the previous call's result.

    Returns:
        The next `min_rank`, and the contact.
    """
    point_count, index_mask = len(model.point_links), np.uint32((1 << len(candidates.dist).bit_length()) - 1)
    points = _get_candidate_points(model)[point_count:]
    parts = np.array([FOOT, *model.point_links[1:]], np.int32)
    spheres = candidates.sphere_pos, model.leg.point_radius[points], model.leg.point_invweight[points], parts[points]

    def find_next_rank(indices: np.ndarray) -> jax.Array:
        # Positive floats order as their bits do, so one integer minimum finds both the deepest and its index.
        dist = candidates.dist[indices]
        depth_bits = jax.lax.bitcast_convert_type(jnp.maximum(dist + _MAX_DEPTH, 0), jnp.uint32)
        ranks = jnp.where(dist < CONTACT_MARGIN, depth_bits & ~index_mask | indices.astype(np.uint32), _NO_CONTACT)
        return jnp.min(jnp.append(ranks, _NO_CONTACT) - min_rank) + min_rank  # lower ranks wrap around

    def select_any_sphere() -> tuple:
        rank = find_next_rank(np.arange(len(candidates.dist)))
        index = (rank & index_mask).astype(jnp.int32)
        sphere_index = jnp.where(index < point_count, index, index - point_count)
        return rank, get_row(candidates.field, index), *get_row(spheres, sphere_index)

    foot_rank = find_next_rank(_get_foot_candidates(model))
    foot_field = jax.tree.map(lambda x: jnp.where(foot_rank & index_mask == 0, x[0], x[point_count]), candidates.field)
    foot = foot_rank, foot_field, *(values[0] for values in spheres)
    selected = jax.lax.cond(candidates.has_body_contact, select_any_sphere, lambda: foot)
    rank, field, centre, radius, invweight, part = selected
    is_active, is_floor = rank != _NO_CONTACT, rank & index_mask < point_count

    x, y, z = centre + base_pos
    feature = select_feature(is_floor, get_floor(surface, x, y, z), get_side(surface, x, y, z))
    feature = feature if field is None else get_nearer(feature, field)
    normal = jnp.stack(feature.normal)
    pos = centre - normal * ((feature.dist + radius) / 2)
    return jnp.where(is_active, rank + 1, rank), Contact(is_active, part, invweight, feature.dist - radius, normal, pos)


def scan_contacts(function: Callable, carry: Any, contact_count: jax.Array, *inputs: Any) -> tuple[Any, Any]:
    """Run `lax.scan` over a leg's MAX_CONTACTS_PER_LEG contact slots. Empty slots may be skipped.

    Args:
        function: Called as `function(carry, *row)`, and returns the carry and an output. For an empty slot it must not
            change what the caller reads from the carry.
        carry: The first carry.
        contact_count: () the number of slots in use.
        inputs: Pytrees with a row for each slot.

    Returns:
        The last carry, and the stacked outputs, which are unspecified for an empty slot.
    """

    def step(carry: Any, row: tuple) -> tuple[Any, Any]:
        break_unless(row[0] < contact_count, min_steps=1)
        return function(carry, *row[1:])

    return jax.lax.scan(step, carry, (np.arange(MAX_CONTACTS_PER_LEG, dtype=np.int32), *inputs))


def _get_candidate_points(model: Model) -> np.ndarray:
    """Return, for each candidate, the point whose radius and weight it has."""
    points = range(len(model.point_links))
    return np.array([*points, *points, *model.capsule_starts])


def _get_foot_candidates(model: Model) -> np.ndarray:
    return np.array([0, len(model.point_links)])


def _collide_with_field(
    model: Model, grid: HeightGrid, base_pos: jax.Array, point_pos: jax.Array
) -> tuple[Feature, jax.Array]:
    """Return the height field's feature for each candidate, and each capsule's point (capsules, 3) nearest to it."""
    starts, point_count = np.array(model.capsule_starts, int), len(point_pos)
    max_dist, world_pos = model.leg.point_radius + CONTACT_MARGIN, point_pos + base_pos
    capsules = search_capsules(grid, world_pos[starts], world_pos[starts + 1], max_dist[starts])
    side_pos = point_pos[starts] + capsules.fraction[:, None] * (point_pos[starts + 1] - point_pos[starts])
    x, y, z = jnp.concatenate([world_pos, side_pos + base_pos]).T
    max_dist = jnp.append(max_dist, max_dist[starts])
    clearance = [*compute_clearance(grid, x, y, z, max_dist)[:point_count], *capsules.side_clearance]
    for index, start in enumerate(starts):  # the compiler then drops the lookups for these points
        clearance[start : start + 2] = capsules.start_clearance[index], capsules.end_clearance[index]
    first, second = find_field_features(grid, x, y, z, max_dist, jnp.stack(clearance))
    side_dist = first.dist[point_count:]
    protrudes = side_dist < jnp.minimum(first.dist[starts], first.dist[starts + 1]) - MIN_SIDE_PROTRUSION
    first = first._replace(dist=jnp.append(first.dist[:point_count], jnp.where(protrudes, side_dist, ABSENT_DISTANCE)))
    return jax.tree.map(
        lambda a, b: jnp.concatenate([a[:point_count], b[:point_count], a[point_count:]]), first, second
    ), side_pos


def find_points_nearest_edge(
    surface: TerrainParams, base_pos: jax.Array, starts: jax.Array, ends: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Find each capsule's point nearest to a block's edge.

    Args:
        surface: The terrain.
        base_pos: (3,) [m], in the world frame.
        starts, ends: (capsules, 3) from `base_pos` [m], along the world's axes.

    Returns:
        The points (capsules, 3), and whether each lies between its capsule's ends.
    """
    span = ends - starts
    (start_x, _, start_z), (span_x, _, span_z) = (starts + base_pos).T, span.T
    middle = start_x + span_x / 2
    left, top = find_nearest_block(surface, middle)
    edge = jnp.where(middle - left < surface.block_length / 2, left, left + surface.block_length)
    # A capsule parallel to the edge touches it with its ends.
    fraction = ((edge - start_x) * span_x + (top - start_z) * span_z) / (span_x**2 + span_z**2 + 1e-12)
    return starts + jnp.clip(fraction, 0, 1)[:, None] * span, (fraction > 0) & (fraction < 1)
