"""The position at which a robot starts on a terrain."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.world.geometry import compute_support_points, list_colliders, make_upright_data
from mjx_gauge.world.robot import SPAWN_CLEARANCE, Robot
from mjx_gauge.world.terrain import TerrainParams
from mjx_gauge.world.terrain_height import compute_ground_height

# The corners of a sole, and the front, back and sides of a round shape.
_DIRECTIONS = np.array([[x, y, z] for x in (-1.0, 1.0) for y in (-0.5, 0.5) for z in (-20, -1, -0.2)])


def compute_spawn_position(robot: Robot, surface: TerrainParams, spawn: Any, heading: Any) -> jax.Array:
    """Place the base over a terrain's spawn point. Traceable.

    Args:
        robot: The robot, as its contract has it.
        surface: The terrain.
        spawn: (3,) the spawn point [m]; world frame.
        heading: () the yaw angle [rad].

    Returns:
        (3,) [m]; world frame. A `spawn_height` from the robot's description is added to `spawn`. Without one, the
        robot is SPAWN_CLEARANCE above its first contact with the terrain.
    """
    if not robot.spawn_pose:
        return spawn + np.array([0, 0, robot.spawn_height], np.float32)
    x, y, z = _list_lower_points(robot).T
    cos, sin = jnp.cos(heading), jnp.sin(heading)
    ground = compute_ground_height(surface, spawn[0] + cos * x - sin * y, spawn[1] + sin * x + cos * y)
    return jnp.stack([spawn[0], spawn[1], jnp.max(ground - z) + SPAWN_CLEARANCE], dtype=jnp.float32)


@functools.lru_cache(maxsize=32)
def _list_lower_points(robot: Robot) -> np.ndarray:
    """Return (points, 3) the colliders' extreme points in the lower half of the stance [m]; base frame."""
    model, data = robot.model, make_upright_data(robot.model, robot.spawn_pose)
    points = compute_support_points(model, data, list_colliders(model), _DIRECTIONS).reshape(-1, 3)
    max_height = points[:, 2].min() + robot.leg_length / 2
    return np.unique(points[points[:, 2] <= max_height].round(4), axis=0).astype(np.float32)
