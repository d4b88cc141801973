"""The sensor values from which one robot's observation is computed."""

from collections.abc import Callable
from typing import NamedTuple

import jax


class Sensors(NamedTuple):
    """One robot's readings, with the protocol's noise added. Joints and feet are in the robot's own order."""

    time: jax.Array  # () since the episode began [s]
    command: jax.Array  # (3,) vx, vy [m/s], yaw rate [rad/s]; base frame
    base_pos: jax.Array  # (3,) [m]; world frame
    base_rotation: jax.Array  # (3, 3) takes base-frame vectors to the world frame
    base_lin_vel: jax.Array  # (3,) of the base's origin [m/s]; base frame
    base_ang_vel: jax.Array  # (3,) [rad/s]; base frame
    base_lin_acc: jax.Array  # (3,) an accelerometer at the base's origin, +g upwards at rest [m/s^2]; base frame
    base_ang_acc: jax.Array  # (3,) [rad/s^2]; base frame
    projected_gravity: jax.Array  # (3,) unit vector, (0, 0, -1) when upright; base frame
    joint_pos: jax.Array  # (nu,) [rad]
    joint_vel: jax.Array  # (nu,) [rad/s]
    foot_force: jax.Array  # (foot_count,) normal force on each foot [N]
    ground_height: Callable[[jax.Array, jax.Array], jax.Array]  # world x, y of any one shape -> terrain z [m]
    live: jax.Array | bool = True  # () false in an idle env, whose action is not used
