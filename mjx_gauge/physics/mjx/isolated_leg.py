"""One leg on a base whose motion is prescribed, for fitting its joints' parameters.

The step is MuJoCo's, from this engine's stages, so that a fitted value means the same in every engine. It has no
contacts and no joint limits.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_gauge.physics.actuator import ActuatorParams, limit_torque
from mjx_gauge.physics.mjx.constraint import JointEfc, make_joint_efc
from mjx_gauge.physics.mjx.io import put_model
from mjx_gauge.physics.mjx.smooth import compute_smooth_dynamics
from mjx_gauge.physics.mjx.types import Data
from mjx_gauge.physics.types import GRAVITY
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.robot import Robot

_SWEEP_COUNT = 3  # of projected Gauss-Seidel, from the last step's forces


class LegState(NamedTuple):
    joint_pos: jax.Array  # (joints,) [rad]
    joint_vel: jax.Array  # (joints,) [rad/s]
    efc_force: jax.Array  # (joints,) of friction [N m]


class LegParameters(NamedTuple):
    """One environment's. The per-joint fields are (joints,)."""

    leg: jax.Array  # () int32
    friction: jax.Array
    damping: jax.Array
    armature: jax.Array
    strength: jax.Array
    invweight: jax.Array  # MuJoCo's `dof_invweight0`, which depends on the armature
    delay_fraction: jax.Array  # () of a step, beyond the whole steps of the latency


class IsolatedLeg:
    """Steps any one leg of a robot.

    Args:
        robot: InputError is raised if this engine cannot represent it.
    """

    def __init__(self, robot: Robot) -> None:
        self.robot, self._model = robot, put_model(robot)
        self._actuators = ActuatorParams.from_robot(robot, [0] * robot.nu, [0] * robot.nu)
        data = mujoco.MjData(robot.model)
        mujoco.mj_forward(robot.model, data)
        self._mass_matrix = np.zeros((robot.nv, robot.nv))  # at qpos0
        mujoco.mj_fullM(robot.model, data, self._mass_matrix)

    def compute_invweight(self, armature: np.ndarray) -> np.ndarray:
        """Compute `LegParameters.invweight`.

        Args:
            armature: (candidates, nu) in place of the robot's [kg m^2].

        Returns:
            (candidates, nu) the joints' diagonal of the inverse mass matrix at qpos0.
        """
        added_armature = np.pad(armature - self.robot.model.dof_armature[6:], [(0, 0), (6, 0)])
        inverses = np.linalg.inv(self._mass_matrix + added_armature[:, None] * np.eye(self.robot.nv))
        return np.diagonal(inverses, axis1=1, axis2=2)[:, 6:]

    def step_chunk(
        self,
        state: LegState,
        parameters: LegParameters,
        commands: jax.Array,
        base_motion: jax.Array,
        sample_step: jax.Array,
    ) -> tuple[LegState, jax.Array]:
        """Take several physics steps of one environment.

        Args:
            state: Before the first step.
            parameters: Which leg it is, and its joints' values.
            commands: (steps + 1, 3, joints) the offset [N m], kp and kd of torque = offset - kp q - kd dq, from one
                step before the first.
            base_motion: (steps, 9) the angular velocity [rad/s], the angular acceleration [rad/s^2], and the
                acceleration minus gravity's [m/s^2]; base frame.
            sample_step: () a time from 0 to `steps` [steps].

        Returns:
            The state after the last step, and the joint positions (joints,) [rad] interpolated at `sample_step`.
        """

        def select_leg(values: Any) -> jax.Array:
            values = np.asarray(values, np.float32)
            selected = jnp.select([parameters.leg == leg for leg in range(len(values))], list(values))
            return jnp.where((values == values[0]).all(axis=0), values[0], selected)  # common zeros stay constant

        leg, leg_count = self._model.leg, len(self.robot.legs)
        leg = leg._replace(
            **{name: select_leg(getattr(leg, name)) for name in ("placement", "qpos0", "inertia", "joint_range")},
            armature=np.zeros_like(leg.armature[0]),
            frictionloss=parameters.friction,
            dof_invweight=parameters.invweight,
        )
        actuators = self._actuators.map_values(lambda values: select_leg(np.reshape(values, (leg_count, -1))))
        actuators = actuators._replace(strength=parameters.strength)
        step = functools.partial(_step_leg, self._model._replace(leg=leg), actuators, parameters)
        commands = commands[1:] + parameters.delay_fraction * (commands[:-1] - commands[1:])
        next_state, positions = jax.lax.scan(step, state, (commands, base_motion))
        weights = jnp.maximum(1 - jnp.abs(np.arange(len(positions) + 1, dtype=np.float32) - sample_step), 0)
        return next_state, jnp.sum(weights[:, None] * jnp.concatenate([state.joint_pos[None], positions]), axis=0)

    def adjust_samples(self, state: LegState, parameters: LegParameters, *others: Any) -> tuple:
        """Make the random samples of `compiler.fuse` valid.

        Args:
            state, parameters, others: A batch of arguments of `step_chunk`.

        Returns:
            Those arguments, near the standing pose and with positive parameters.
        """
        legs = np.arange(len(parameters.leg)) % len(self.robot.legs)
        pose = np.reshape(self.robot.standing_pose, (len(self.robot.legs), -1))[legs]
        parameters = LegParameters._make([legs, *(np.abs(values) + 0.01 for values in parameters[1:])])
        return state._replace(joint_pos=pose + state.joint_pos), parameters, *others


def _step_leg(
    model: Any, actuators: ActuatorParams, parameters: LegParameters, state: LegState, inputs: tuple
) -> tuple[LegState, jax.Array]:
    """Advance by PHYSICS_DT in the base's frame, where the base is at rest apart from its rotation."""
    (offset, kp, kd), base_motion = inputs
    joint_pos, joint_vel, efc_force = state
    qvel = jnp.concatenate([base_motion[:3], jnp.zeros(3), joint_vel])
    fields: dict[str, Any] = {"quat": jnp.array([1.0, 0, 0, 0]), "joint_qpos": joint_pos, "qvel": qvel}
    data = Data._make(map(fields.get, Data._fields))
    smooth = compute_smooth_dynamics(model.leg, data)
    base_acc = base_motion[3:] - np.float32([0, 0, 0, 0, 0, GRAVITY])  # `qfrc_bias` has the world's gravity
    torque = limit_torque(jnp, actuators, offset - kp * joint_pos - kd * joint_vel, joint_vel)
    force = torque - parameters.damping * joint_vel - smooth.qfrc_bias[6:] - smooth.mass_matrix[6:, :6] @ base_acc

    eye = np.eye(len(joint_pos), dtype=np.float32)
    mass_matrix = smooth.mass_matrix[6:, 6:] + eye * parameters.armature
    efc_force = _solve_friction(make_joint_efc(model, data), _invert(mass_matrix), force, efc_force)
    # The Euler step is implicit in the joints' damping.
    qacc = _invert(mass_matrix + eye * (PHYSICS_DT * parameters.damping)) @ (force + efc_force)
    joint_vel = joint_vel + PHYSICS_DT * qacc
    joint_pos = joint_pos + PHYSICS_DT * joint_vel
    return LegState(joint_pos, joint_vel, efc_force), joint_pos


def _solve_friction(efc: JointEfc, inverse_mass: jax.Array, force: jax.Array, estimate: jax.Array) -> jax.Array:
    """Return (joints,) the torques of MuJoCo's soft friction constraints, from an `estimate` of them."""
    qacc, torques = inverse_mass @ (force + estimate), list(estimate)
    for _, joint in np.ndindex(_SWEEP_COUNT, len(force)):
        previous, response, weight = torques[joint], inverse_mass[joint], efc.friction_D[joint]
        gain = weight / (1 + weight * response[joint])
        torque = gain * (efc.friction_aref[joint] - qacc[joint] + response[joint] * previous)
        torques[joint] = jnp.clip(torque, -efc.frictionloss[joint], efc.frictionloss[joint])
        qacc += response * (torques[joint] - previous)
    return jnp.stack(torques)


def _invert(matrix: jax.Array) -> jax.Array:
    """Invert a small positive definite matrix by Gauss-Jordan elimination, which the kernel compiler unrolls."""
    eye = np.eye(len(matrix), dtype=np.float32)
    rows = jnp.concatenate([matrix, eye], axis=1)
    for index in range(len(matrix)):
        pivot_row = rows[index] * (1 / rows[index, index])
        rows = jnp.where(eye[index, :, None] > 0, pivot_row, rows - rows[:, index, None] * pivot_row)
    return rows[:, len(matrix) :]
