"""Simulated sensor readings of one robot, with the protocol's noise."""

import functools

import jax
import numpy as np

from mjx_gauge.math import quat_to_mat, rotate_to_body
from mjx_gauge.physics.types import GRAVITY, PhysicsState
from mjx_gauge.policy.sensors import Sensors
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams
from mjx_gauge.world.terrain_height import compute_ground_height

# Half-widths of the uniform noise on the base's linear [m/s] and angular [rad/s] velocity, and on joint positions [rad]
# and velocities [rad/s].
_NOISE_AMPLITUDES = np.array([0.05, 0.8, 0.01, 3.0], np.float32)


def count_noise_channels(robot: Robot) -> int:
    """Count the sensor readings that have noise.

    Args:
        robot: Each of its joints has two, and the base has six.

    Returns:
        The length of the `noise` argument of `read_sensors`.
    """
    return 6 + 2 * robot.nu


def read_sensors(
    state: PhysicsState,
    foot_force: jax.Array,
    surface: TerrainParams,
    time: jax.Array,
    command: jax.Array,
    noise: jax.Array,
) -> Sensors:
    """Compute one robot's sensor readings.

    Args:
        state: Its physical state.
        foot_force: (foot_count,) normal forces in the last substep [N].
        surface: The terrain under it.
        time: () since the episode began [s].
        command: (3,) vx, vy [m/s], yaw rate [rad/s]; base frame.
        noise: (count_noise_channels(robot),) in units of each amplitude; uniform in [-1, 1] under the protocol.

    Returns:
        The readings, with the noise added.
    """
    xmat, joint_pos, joint_vel = quat_to_mat(state.qpos[3:7]), state.qpos[7:], state.qvel[6:]
    widths = [3, 3, len(joint_pos), len(joint_vel)]
    lin_vel_noise, ang_vel_noise, joint_pos_noise, joint_vel_noise = jax.lax.split(
        noise * np.repeat(_NOISE_AMPLITUDES, widths), widths
    )
    return Sensors(
        time=time,
        command=command,
        base_pos=state.qpos[:3],
        base_rotation=xmat,
        base_lin_vel=rotate_to_body(xmat, state.qvel[:3]) + lin_vel_noise,
        base_ang_vel=state.qvel[3:6] + ang_vel_noise,
        base_lin_acc=rotate_to_body(xmat, state.qacc[:3]) + GRAVITY * xmat[2],
        base_ang_acc=state.qacc[3:6],
        projected_gravity=-xmat[2],
        joint_pos=joint_pos + joint_pos_noise,
        joint_vel=joint_vel + joint_vel_noise,
        foot_force=foot_force,
        ground_height=functools.partial(compute_ground_height, surface),
    )
