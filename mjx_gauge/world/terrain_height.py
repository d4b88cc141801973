"""The terrain's height, as element-wise functions of arrays that broadcast against `TerrainParams`."""

import jax
import jax.numpy as jnp

from mjx_gauge.world.height_table import HeightFieldSet, bind_height_table
from mjx_gauge.world.terrain import TerrainParams


def compute_wave_height(terrain: TerrainParams, x: jax.Array, y: jax.Array) -> jax.Array:
    """Evaluate a terrain's wave.

    Args:
        terrain: The surface.
        x, y: [m]; world frame.

    Returns:
        The wave's height [m]; 0 for a terrain without one.
    """
    return terrain.wave_amplitude * (2 + jnp.sin(terrain.wave_number_x * x) + jnp.cos(terrain.wave_number_y * y))


def compute_wave_gradient(terrain: TerrainParams, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Differentiate a terrain's wave.

    Args:
        terrain: The surface.
        x, y: [m]; world frame.

    Returns:
        dz/dx and dz/dy.
    """
    slope_x = terrain.wave_amplitude * terrain.wave_number_x * jnp.cos(terrain.wave_number_x * x)
    slope_y = -terrain.wave_amplitude * terrain.wave_number_y * jnp.sin(terrain.wave_number_y * y)
    return slope_x, slope_y


def compute_ground_height(terrain: TerrainParams, x: jax.Array, y: jax.Array) -> jax.Array:
    """Evaluate the ground of a terrain, excluding walls.

    Args:
        terrain: If it is traced and may have a height field, it must come from `bind_height_table`.
        x, y: [m]; world frame.

    Returns:
        The height [m].
    """
    if terrain.grid is None and not isinstance(terrain.field_id, jax.core.Tracer):
        terrain = bind_height_table(terrain, HeightFieldSet.from_surfaces(terrain).get_device_table())
    block_offset = x - terrain.block_start
    block_index = jnp.minimum(jnp.floor(block_offset / terrain.block_pitch), terrain.block_count - 1)
    on_block = (block_index >= 0) & (block_offset - block_index * terrain.block_pitch <= terrain.block_length)
    top = jnp.where(on_block, terrain.block_height + block_index * terrain.block_rise, 0.0)
    if terrain.grid is not None:
        top += terrain.grid.compute_height(x, y)
    return top + terrain.ramp_gradient * jnp.maximum(x - terrain.ramp_start, 0) + compute_wave_height(terrain, x, y)
