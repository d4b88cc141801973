"""Signed distances from points, such as spheres' centres, to the analytic features of a terrain.

The functions are element-wise in the world coordinates `x`, `y` and `z` [m]. `height_field_distance.py` has the
queries of a height field.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.world.terrain import TerrainParams
from mjx_gauge.world.terrain_height import compute_wave_gradient, compute_wave_height

ABSENT_DISTANCE = np.float32(1e3)  # [m] to a feature that is not there


class Feature(NamedTuple):
    """A face, an edge or a vertex of the terrain, relative to a point."""

    dist: Any  # [m]; negative inside the terrain
    normal: tuple  # x, y and z, out of the terrain; world axes


def get_floor(surface: TerrainParams, x: jax.Array, y: jax.Array, z: jax.Array) -> Feature:
    """Return the nearest of the level ground, the ramp and the wave of `surface` to the point `x`, `y`, `z` [m]."""
    floor = get_nearer(get_tread(surface, x, z), get_ramp(surface, x, z))
    return jax.lax.cond(
        surface.wave_amplitude > 0, lambda: get_nearer(floor, get_wave(surface, x, y, z)), lambda: floor
    )


def get_side(surface: TerrainParams, x: jax.Array, y: jax.Array, z: jax.Array) -> Feature:
    """Return the nearest block or wall of `surface` to the point `x`, `y`, `z` [m]."""
    return get_nearer(get_block(surface, x, z), get_wall(surface, x, y))


def find_nearest_block(surface: TerrainParams, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return x of the near face and z of the top of the block that has the nearest edge."""
    to_middle = jnp.where(surface.block_length < surface.block_pitch, surface.block_length / 2, 0)
    index = jnp.floor((x - (surface.block_start + to_middle)) / surface.block_pitch + 0.5)
    index = jnp.maximum(jnp.minimum(index, surface.block_count - 1), 0)
    return surface.block_start + index * surface.block_pitch, surface.block_height + index * surface.block_rise


def get_tread(surface: TerrainParams, x: jax.Array, z: jax.Array) -> Feature:
    """Return the level ground at the foot of the block of `surface` nearest to `x`, `z`: on stairs, the tread below."""
    return Feature(z - (find_nearest_block(surface, x)[1] - surface.block_height), (0.0, 0.0, 1.0))


def get_ramp(surface: TerrainParams, x: jax.Array, z: jax.Array) -> Feature:
    """Return the ramp of `surface`, from the point `x`, `z` [m]."""
    normal_z = jax.lax.rsqrt(1 + surface.ramp_gradient**2)
    dist = (z - surface.ramp_gradient * (x - surface.ramp_start)) * normal_z
    return Feature(dist, (-surface.ramp_gradient * normal_z, 0.0, normal_z))


def get_wave(surface: TerrainParams, x: jax.Array, y: jax.Array, z: jax.Array) -> Feature:
    """Return the tangent plane of `surface` below `x`, `y`, `z`: its radius of curvature is many times a foot's."""
    slope_x, slope_y = compute_wave_gradient(surface, x, y)
    normal_z = jax.lax.rsqrt(1 + slope_x**2 + slope_y**2)
    return Feature(
        (z - compute_wave_height(surface, x, y)) * normal_z, (-slope_x * normal_z, -slope_y * normal_z, normal_z)
    )


def get_block(surface: TerrainParams, x: jax.Array, z: jax.Array) -> Feature:
    """Return the nearest face or edge of the blocks of `surface` to the point `x`, `z` [m]."""
    left, top = find_nearest_block(surface, x)
    before, beyond = left - x, x - (left + surface.block_length)
    beside, above, facing = jnp.maximum(before, beyond), z - top, jnp.where(before > beyond, -1.0, 1.0)
    to_edge = jnp.sqrt(beside**2 + above**2 + 1e-20)
    edge = Feature(to_edge, (facing * beside / to_edge, 0.0, above / to_edge))
    face = select_feature(beside > above, Feature(beside, (facing, 0.0, 0.0)), Feature(above, (0.0, 0.0, 1.0)))
    return select_feature(jnp.minimum(beside, above) > 0, edge, face._replace(dist=jnp.maximum(beside, above)))


def get_wall(surface: TerrainParams, x: jax.Array, y: jax.Array) -> Feature:
    """Return the nearest wall of the fence of `surface` to the point `x`, `y` [m]."""
    ends = get_nearer(Feature(x - surface.x_min, (1.0, 0.0, 0.0)), Feature(surface.x_max - x, (-1.0, 0.0, 0.0)))
    sides = get_nearer(Feature(y - surface.y_min, (0.0, 1.0, 0.0)), Feature(surface.y_max - y, (0.0, -1.0, 0.0)))
    return get_nearer(ends, sides)


def get_nearer(a: Feature, b: Feature) -> Feature:
    """Return whichever of `a` and `b` has the smaller distance."""
    return select_feature(a.dist <= b.dist, a, b)._replace(dist=jnp.minimum(a.dist, b.dist))


def select_feature(condition: jax.Array, a: Feature, b: Feature) -> Feature:
    """Return `a` where `condition` holds, and `b` elsewhere."""
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), a, b)
