"""The privileged observation for a critic, and a reward for trotting."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mjx_gauge.envs.locomotion import EnvState
from mjx_gauge.gauge.metrics import MetricScales, Sample, compute_metrics
from mjx_gauge.math import quat_to_mat, rotate_to_body
from mjx_gauge.policy.contract import Contract
from mjx_gauge.world.kinematics import compute_foot_positions
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain_height import compute_ground_height

TROT_FREQUENCY = 2.0  # [Hz] of the trot
MIN_COMMAND_NORM = 0.1  # a smaller command means stand still
# The x and y offsets [m] of a horizontal grid that follows the base's position and heading.
HEIGHT_SCAN_GRID = np.meshgrid(
    np.linspace(-0.6, 0.6, 13, dtype="f"), np.linspace(-0.2, 0.2, 3, dtype="f"), indexing="ij"
)
_SWING_HEIGHT = 0.09  # [m] of a foot in mid-swing, over the ground that it is heading for
_MAX_FREE_SPEED_FRACTION = 0.7  # of a joint's speed limit; more has a cost
_BASE_HEIGHT = 0.33  # [m] of the base over the ground


class PrivilegedObservation(NamedTuple):
    """One robot without noise. Feet and joints are in the robot's order."""

    lin_vel: jax.Array  # (3,) [m/s]; base frame
    friction: jax.Array  # (1,)
    foot_height: jax.Array  # (foot_count,) of each sole over the ground [m]
    foot_step: jax.Array  # (foot_count,) how far the ground rises just ahead of each foot, as commanded [m]
    contact: jax.Array  # (foot_count,) 0 or 1
    swing: jax.Array  # (foot_count,) a sine wave, positive while a foot should be airborne; 0 when standing
    swing_rate: jax.Array  # (foot_count,) the same, a quarter of a cycle later
    ang_vel: jax.Array  # (3,) [rad/s]; base frame
    gravity: jax.Array  # (3,) unit vector; base frame
    command: jax.Array  # (3,)
    joint_pos: jax.Array  # (nu,) from the default pose [rad]
    joint_vel: jax.Array  # (nu,) [rad/s]
    action: jax.Array  # (nu,) the last one
    scan: jax.Array  # the base's height over each point of HEIGHT_SCAN_GRID [m]


def _compute_world_foot_positions(robot: Robot, qpos: jax.Array) -> jax.Array:
    """Return (foot_count, 3) the centre of each foot [m]; world frame."""
    feet = compute_foot_positions(robot, qpos[7:])
    return qpos[:3] + jax.vmap(rotate_to_body, (None, 0))(quat_to_mat(qpos[3:7]).T, feet)


def truth(contract: Contract, state: EnvState) -> PrivilegedObservation:
    """Compute one robot's privileged observation. Use `jax.vmap` for a batch.

    Args:
        contract: The environment's contract.
        state: One environment's state.

    Returns:
        Its noise-free state, the gait's phase and a height scan.
    """
    robot, qpos, qvel = contract.robot, state.physics.qpos, state.physics.qvel
    xmat, get_height = quat_to_mat(qpos[3:7]), functools.partial(compute_ground_height, state.get_surface())
    cos, sin = xmat[:2, 0] / jnp.maximum(jnp.linalg.norm(xmat[:2, 0]), 1e-6)

    def get_offset_height(x: jax.Array, y: jax.Array, ahead: ArrayLike, left: ArrayLike) -> jax.Array:
        return get_height(x + cos * ahead - sin * left, y + sin * ahead + cos * left)

    x, y, z = _compute_world_foot_positions(robot, qpos).T
    ground_height = get_height(x, y)
    phase_sign = np.array([1 if leg in ("FL", "RR") else -1 for leg in robot.legs], np.float32)
    phase = 2 * np.pi * TROT_FREQUENCY * contract.control_dt * state.steps
    is_moving = jnp.linalg.norm(state.command) >= MIN_COMMAND_NORM
    return PrivilegedObservation(
        lin_vel=rotate_to_body(xmat, qvel[:3]),
        friction=state.domain_params.friction[None],
        foot_height=z - ground_height - np.array([robot.model.geom(foot).size[0] for foot in robot.feet], np.float32),
        foot_step=jnp.maximum(get_offset_height(x, y, *(0.15 * state.command[:2])) - ground_height, 0),
        contact=jnp.float32(state.loads.foot_normal > 5),
        swing=is_moving * phase_sign * jnp.sin(phase),
        swing_rate=is_moving * phase_sign * jnp.cos(phase),
        ang_vel=qvel[3:6],
        gravity=-xmat[2],
        command=state.command,
        joint_pos=qpos[7:] - np.float32(contract.robot_pose),
        joint_vel=qvel[6:],
        action=state.controller.policy_state.action,
        scan=qpos[2] - get_offset_height(qpos[0], qpos[1], *(axis.ravel() for axis in HEIGHT_SCAN_GRID)),
    )


def trot_reward(contract: Contract, before: EnvState, after: EnvState, care: ArrayLike = 0.0) -> jax.Array:
    """Compute the reward of one robot's control step. Use `jax.vmap` for a batch.

    Args:
        contract: The environment's contract.
        before: One environment's state before the step.
        after: Its state after the step.
        care: From 0 to 1: more weight on the benchmark's quality, the joints' speed limits and not falling.

    Returns:
        () the reward. Without `care`, costs scale it down but never below 0, so that falling is never an advantage.
    """
    loads, command = after.loads, before.command
    actual = truth(contract, after._replace(command=command))
    is_moving, speed = jnp.linalg.norm(command) >= MIN_COMMAND_NORM, jnp.linalg.norm(command[:2])
    # Unlike the tracking reward, this still has a gradient when the robot is stuck far below its commanded speed.
    progress = jnp.where(speed > 0.2, jnp.clip(actual.lin_vel[:2] @ command[:2] / speed**2, -0.3, 1), 1)
    velocity_error = jnp.linalg.norm(actual.lin_vel[:2] - command[:2])
    sample = Sample(
        command=command,
        max_yaw_rate=jnp.float32(1.5),
        lin_vel=actual.lin_vel,
        ang_vel=actual.ang_vel,
        gravity=actual.gravity,
        joint_pos=after.physics.qpos[7:],
        joint_vel=actual.joint_vel,
        torque=loads.torque,
        previous_torque=before.loads.torque,
        friction=actual.friction[0],
        foot_normal=loads.foot_normal,
        foot_slide=loads.foot_slide,
        force=loads.force,
        moment=loads.moment,
    )
    quality = compute_metrics(sample, MetricScales.from_robot(contract.robot, contract.robot_pose))[-1]

    feet = [_compute_world_foot_positions(contract.robot, state.physics.qpos) for state in (before, after)]
    foot_speed = jnp.linalg.norm(feet[1] - feet[0], axis=1) / contract.control_dt
    target_height = jnp.maximum(actual.swing, 0) * (_SWING_HEIGHT + actual.foot_step)
    overspeed = _compute_overspeed(contract.robot, after.peak_joint_speed)
    costs = [
        3.0 * jnp.sum(jnp.maximum(target_height - jnp.maximum(actual.foot_height, 0), 0)),
        0.2
        * jnp.sum(jnp.where(actual.contact, jnp.maximum(actual.swing, 0), jnp.maximum(-actual.swing, 0) + ~is_moving)),
        0.06 * jnp.sum(actual.contact * jnp.minimum(foot_speed, 2)),
        5.0 * (actual.scan.reshape(HEIGHT_SCAN_GRID[0].shape)[3:-3].mean() - _BASE_HEIGHT) ** 2,
        0.3 * actual.lin_vel[2] ** 2,
        (0.025 + 0.02 * care) * jnp.sum(actual.ang_vel[:2] ** 2),
        1.5 * actual.gravity[1] ** 2,
        0.3 * jnp.sum(actual.joint_pos[contract.robot.hip_indices] ** 2),
        jnp.where(is_moving, 0.015, 0.08) * jnp.sum(actual.joint_pos**2),
        0.004 * jnp.sum((actual.action - before.controller.policy_state.action) ** 2),
        0.004 * care * jnp.sqrt(jnp.mean((loads.torque * actual.joint_vel) ** 2)),
        2.0 * overspeed,
        0.2 * care * velocity_error,
        5e-5 * jnp.sum(loads.torque**2),
        2e-3 * care * ~is_moving * jnp.sum(loads.torque[contract.robot.hip_indices] ** 2),
        jnp.float32(loads.strike > 1) @ np.array([0.3, 0.3, 0.15, 0.05], np.float32),
    ]
    reward = (0.3 + 1.5 * after.reward + progress + (0.5 + 1.5 * care) * quality) * jnp.exp(-sum(costs))
    return jnp.where(after.done, -200 * care, reward - 200.0 * care * overspeed**2)


def _compute_overspeed(robot: Robot, joint_speed: jax.Array) -> jax.Array:
    """Return () by what fraction of its speed limit the fastest joint exceeds _MAX_FREE_SPEED_FRACTION."""
    if not robot.motors.speed_limit:
        return jnp.float32(0)
    return jnp.maximum(jnp.max(joint_speed / np.float32(robot.motors.speed_limit.value)) - _MAX_FREE_SPEED_FRACTION, 0)
