"""A policy's feedback gains: how its joint targets react to an offset in the gyro, the tilt or the command.

The policy is run again over the first recorded states of the diagnostic episodes, without physics, once for each
offset. The change in its joint targets is expressed as the rotation that it would give the base if all feet were fixed.
A policy that balances opposes a rotation about each axis, whatever its observation looks like.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.spatial.transform import Rotation

from mjx_gauge.gauge.diagnostic_episodes import COMMANDS, DIAGNOSTIC_EPISODE_COUNT, Trajectory
from mjx_gauge.physics.types import GRAVITY
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.policy import Policy
from mjx_gauge.policy.sensors import Sensors
from mjx_gauge.world.geometry import make_upright_data

# The inputs, in the order of a gain's first axis: gyro x, y, z; roll, pitch; commanded vx, vy, yaw rate.
GYRO, TILT, COMMAND = slice(0, 3), slice(3, 5), slice(5, 8)
# [rad/s], [rad], [m/s] and [rad/s]: each is within the range of the diagnostic episodes.
_OFFSETS = np.array([0.3, 0.3, 0.3, 0.08, 0.08, 0.08, 0.08, 0.2], np.float32)
_WARMUP_STEP_COUNT, _STEP_COUNT = 20, 100  # without the offsets, so that the history fills; and in all
# [rad/s] A robot with a wrong gyro spins or shakes so fast that its policy saturates, and then has no gain to measure.
_MAX_ANG_VEL = max(yaw_rate for _, _, yaw_rate in COMMANDS.values())
MIN_UPRIGHT_COSINE = float(np.cos(np.radians(35)))


class Feedback(NamedTuple):
    """Sums over each episode's upright steps, of gains in base rotation [rad] per unit of input."""

    gain_sum: jax.Array  # (episodes, 8, 3) for each input: roll and pitch about the ground under the base, and yaw
    square_sum: jax.Array  # (episodes, 8) of the gain's norm
    step_count: jax.Array  # (episodes, 8)


class Stance(NamedTuple):
    """The robot with its feet fixed, in a contract's default pose."""

    height: float  # of the base above the feet [m]
    rotation_jacobian: np.ndarray  # (3, nu) from joint angles, in the robot's order, to the rotations of `Feedback`


def compute_stance(contract: Contract) -> Stance:
    """Return the stance of the robot of `contract` in its default pose."""
    model, feet = contract.robot.model, contract.robot.feet
    data = make_upright_data(model, contract.robot_pose)
    foot_jacobians = np.zeros((len(feet), 3, model.nv))
    for jacobian, foot in zip(foot_jacobians, feet, strict=True):
        mujoco.mj_jacGeom(model, data, jacobian, None, model.geom(foot).id)
    by_base, by_joints = np.split(foot_jacobians.reshape(-1, model.nv), [6], axis=1)
    x, y, _, roll, pitch, yaw = -np.linalg.pinv(by_base) @ by_joints
    height = max(-float(np.mean([data.geom(foot).xpos[2] for foot in feet])), 0.01)
    # A robot topples about its feet, so moving the base over them counts as much as tilting it.
    return Stance(height, np.array([roll - y / height, pitch + x / height, yaw], np.float32))


def measure_feedback(policy: Policy, params: Any, trajectory: Trajectory, step_count: jax.Array) -> Feedback:
    """Measure the gains by finite differences. Traceable.

    Args:
        policy: The policy that ran the diagnostic episodes.
        params: Its weights.
        trajectory: The recorded steps.
        step_count: (episodes,) the control steps that each episode took.

    Returns:
        Sums over the steps before each episode's first tilt beyond MIN_UPRIGHT_COSINE.
    """
    contract, jacobian = policy.contract, compute_stance(policy.contract).rotation_jacobian
    trajectory = jax.tree.map(lambda x: x[:, :_STEP_COUNT], trajectory)
    steps = jnp.arange(trajectory.clock.shape[1])
    is_valid = (trajectory.upright_cosine > MIN_UPRIGHT_COSINE) & (steps < step_count[:, None] - 1)
    is_valid = jnp.cumsum(~is_valid, axis=1) == 0
    offsets = jnp.asarray(np.vstack([np.zeros_like(_OFFSETS), np.diag(_OFFSETS)]))

    # A zero command stays zero: many policies switch between standing and walking on it.
    is_command = np.arange(len(_OFFSETS)) >= COMMAND.start
    is_active = (steps >= _WARMUP_STEP_COUNT)[:, None] & (~is_command | trajectory.command.any(axis=-1, keepdims=True))

    def step_policy(state: Any, offset: jax.Array, inputs: tuple, step: jax.Array) -> tuple:
        recorded, live, is_active = inputs
        sensors = _make_sensors(recorded, offset * is_active, (step + 1) * contract.control_dt)._replace(live=live)
        # The recorded action, since the recorded joints did not follow the actions of this run.
        action = jnp.clip(recorded.action, *np.float32(contract.action_clip or (-np.inf, np.inf)))
        output, state = policy.act(params, state._replace(action=action), sensors)
        return state, output.target

    step_policies = jax.vmap(jax.vmap(step_policy, (0, 0, None, None)), (0, None, 0, None))
    batch_shape = (DIAGNOSTIC_EPISODE_COUNT, len(offsets))
    initial_state = jax.tree.map(lambda x: jnp.broadcast_to(x, batch_shape + x.shape), policy.initial_state(params))
    by_step = jax.tree.map(lambda x: x.swapaxes(0, 1), (trajectory, is_valid, is_active))
    targets: jax.Array = jax.lax.scan(
        lambda state, x: step_policies(state, offsets, *x), initial_state, (by_step, steps)
    )[1]
    change = (targets[:, :, 1:] - targets[:, :, :1]) / _OFFSETS[:, None]  # (steps, episodes, inputs, nu)
    gains = jnp.sum(change[..., None, :] * jacobian, axis=-1)
    is_measured = (is_valid[..., None] & is_active).swapaxes(0, 1) & jnp.isfinite(gains).all(axis=-1)
    gains = jnp.where(is_measured[..., None], gains, 0)
    return Feedback(gains.sum(axis=0), jnp.sum(gains**2, axis=(0, 3)), is_measured.sum(axis=0))


def _make_sensors(recorded: Trajectory, offset: jax.Array, time: jax.Array) -> Sensors:
    """The noise-free readings after one recorded step, plus `offset` (8,)."""
    tilt = Rotation.from_rotvec(jnp.append(offset[TILT], 0))
    rotation = (Rotation.from_quat(jnp.roll(recorded.qpos[3:7], -1)) * tilt).as_matrix()
    return Sensors(
        time=time,
        command=recorded.command + offset[COMMAND],
        base_pos=recorded.qpos[:3],
        base_rotation=rotation,
        base_lin_vel=recorded.lin_vel,
        base_ang_vel=jnp.clip(recorded.qvel[3:6], -_MAX_ANG_VEL, _MAX_ANG_VEL) + offset[GYRO],
        base_lin_acc=GRAVITY * rotation[2],
        base_ang_acc=jnp.zeros(3),
        projected_gravity=-rotation[2],
        joint_pos=recorded.qpos[7:],
        joint_vel=recorded.qvel[6:],
        foot_force=recorded.foot_force,
        ground_height=lambda x, y: jnp.zeros_like(x),
    )
