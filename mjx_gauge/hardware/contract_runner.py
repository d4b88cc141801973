"""Runs a contract, and a policy, on a Go2's LowState, with the benchmark's own observation and action code."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.hardware.go2_model import get_joint_indices, get_leg_indices, require_go2
from mjx_gauge.hardware.low_level import CONTACT_THRESHOLD, MotorCommand, get_motor_values
from mjx_gauge.hardware.safety import MAX_KD, MAX_KP
from mjx_gauge.logs.unitree_messages import LOW_STATE
from mjx_gauge.math import quat_to_mat
from mjx_gauge.numerics import use_default_numerics
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.control import PolicyState, actuate, initial_memory, observe
from mjx_gauge.policy.observation_terms import Term
from mjx_gauge.policy.observations import compute_term
from mjx_gauge.policy.policy import Policy
from mjx_gauge.policy.sensors import Sensors

MAX_CONTROL_DT = 0.1  # [s]
_MISSING_SENSORS = {
    "base_pos": "the base's position",
    "base_lin_vel": "the base's linear velocity",
    "ground_height": "the height of the terrain",
    "foot_force": "foot forces in newtons",
}


class _CheckedSensors:
    """Raises InputError when `term` of `contract` reads a sensor that a Go2 lacks."""

    def __init__(self, sensors: Sensors, term: Term, contract: Contract) -> None:
        self._sensors, self._term_name, self._contract_name = sensors, term.name, contract.name

    def __getattr__(self, name: str) -> Any:
        if name in _MISSING_SENSORS and (self._term_name, name) != ("foot_contact", "foot_force"):
            raise InputError(
                f"The observation term {self._term_name} of contract {self._contract_name} needs "
                f"{_MISSING_SENSORS[name]}, which a Go2 does not measure. Nothing was sent to the robot."
            )
        return getattr(self._sensors, name)


class ContractRunner:
    """The state of one episode of a contract. It is validated and compiled at construction, and runs on the CPU.

    Args:
        policy: A policy, or only a contract if the caller computes the actions.
        params: The policy's parameters.

    Attributes:
        pose: (MOTOR_COUNT,) the default pose [rad], in Unitree's order.
    """

    def __init__(self, policy: Policy | Contract, params: Any = None) -> None:
        self.policy = policy if isinstance(policy, Policy) else None
        self.contract = contract = policy.contract if isinstance(policy, Policy) else policy
        _validate_contract(contract)
        self._joint_indices, self._device = get_joint_indices(contract.robot), jax.devices("cpu")[0]
        self.pose = contract.robot_pose[self._joint_indices]
        self._gains = contract.robot_kp[self._joint_indices], contract.robot_kd[self._joint_indices]
        with use_default_numerics(), jax.default_device(self._device):
            if self.policy:
                self.policy.validate(params)
            state = self.policy.initial_state(params) if self.policy else initial_memory(contract)
        self._params, self._initial_state = jax.device_put((params, state), self._device)
        level_state = LOW_STATE.make_message()
        level_state["imu_state"]["quaternion"][0] = 1
        self.reset()
        for _ in range(2):  # the types of the state can differ between the first step and the others
            observation = self.observe(level_state, np.zeros(3))
            self.actuate(self.infer(observation) if self.policy else np.zeros(len(contract.joints)))
        self.reset()

    def reset(self) -> None:
        """Begin an episode."""
        self._state, self.step_count = self._initial_state, 0
        self._previous_ang_vel: np.ndarray | None = None

    def observe(self, state: np.ndarray, command: Any) -> np.ndarray:
        """Compute the observation, and advance its history. Call it once a step.

        Args:
            state: A LowState record.
            command: (3,) vx, vy [m/s], yaw rate [rad/s]; base frame.

        Returns:
            (observation_width,) the network's input.
        """
        ang_vel, control_dt = state["imu_state"]["gyroscope"].copy(), self.contract.control_dt
        ang_acc = (ang_vel - (ang_vel if self._previous_ang_vel is None else self._previous_ang_vel)) / control_dt
        self._previous_ang_vel = ang_vel
        readings = _extract_readings(state, self.step_count * control_dt, command, ang_acc)
        with use_default_numerics():
            observation, self._state = _observe_readings(self.contract, self._state, readings)
        return np.asarray(observation)

    def infer(self, observation: np.ndarray) -> np.ndarray:
        """Run the network, and advance its recurrent state.

        Args:
            observation: (observation_width,) from `observe`.

        Returns:
            (action_width,) in the order of the contract's joints.
        """
        if self.policy is None:
            raise InputError("There is no policy to run, only a contract.")
        with use_default_numerics(), jax.default_device(self._device):
            action, carry = _infer_action(self.policy, self._params, observation, self._state.carry)
        self._state = self._state._replace(carry=carry)
        return np.asarray(action)

    def actuate(self, action: np.ndarray) -> MotorCommand:
        """Convert an action to joint targets, and end the step.

        Args:
            action: (action_width,) in the order of the contract's joints.

        Returns:
            The targets and the contract's gains, in Unitree's order.
        """
        with use_default_numerics():
            target, self._state = _actuate(self.contract, self._state, np.asarray(action, np.float32))
        self.step_count += 1
        return MotorCommand(np.asarray(target, float)[self._joint_indices], *self._gains)


def _validate_contract(contract: Contract) -> None:
    require_go2(contract.robot)
    if contract.velocity_joints or contract.robot.passive_joints:
        raise InputError(
            "On a Go2, every joint needs a position target: velocity_joints and passive joints are rejected."
        )
    if contract.control_dt > MAX_CONTROL_DT:
        raise InputError(f"On a robot, control_dt may be at most {MAX_CONTROL_DT} s, not {contract.control_dt:g}.")
    if contract.robot_kp.max() > MAX_KP or contract.robot_kd.max() > MAX_KD:
        raise InputError(
            f"On a robot, kp may be at most {MAX_KP:g} and kd at most {MAX_KD:g}. The contract has "
            f"{contract.robot_kp.max():g} and {contract.robot_kd.max():g}."
        )

    def trace_terms(readings: dict[str, jax.Array]) -> None:
        sensors, memory = _make_sensors(contract, readings), initial_memory(contract)
        for term in contract.observations:
            compute_term(term, contract, _CheckedSensors(sensors, term, contract), memory.action, memory.filtered)  # type: ignore[arg-type]

    jax.eval_shape(trace_terms, _extract_readings(LOW_STATE.make_message(), 0.0, np.zeros(3), np.zeros(3)))


def _extract_readings(state: np.ndarray, time: float, command: Any, ang_acc: np.ndarray) -> dict[str, np.ndarray]:
    """Return the float32 input of `_make_sensors`: the fields of the LowState `state`, and the values that it lacks."""
    imu = state["imu_state"]
    readings = {
        "time": time,
        "command": command,
        "quat": imu["quaternion"],
        "ang_vel": imu["gyroscope"],
        "ang_acc": ang_acc,
        "lin_acc": imu["accelerometer"],
        "joint_pos": get_motor_values(state, "q"),
        "joint_vel": get_motor_values(state, "dq"),
        "foot_force": state["foot_force"],
    }
    return {name: np.array(values, np.float32) for name, values in readings.items()}


def _make_sensors(contract: Contract, readings: dict[str, jax.Array]) -> Sensors:
    """`readings` are in Unitree's order. The fields that a Go2 lacks are None, and `_validate_contract` guards them."""
    robot = contract.robot
    missing: dict[str, Any] = dict.fromkeys(_MISSING_SENSORS.keys() - {"foot_force"})
    motor_indices, foot_force = np.argsort(get_joint_indices(robot)), readings["foot_force"]
    xmat = quat_to_mat(readings["quat"] / jnp.linalg.norm(readings["quat"]))
    ang_vel, ang_acc, offset = readings["ang_vel"], readings["ang_acc"], np.array(robot.imu, np.float32)
    return Sensors(
        time=readings["time"],
        command=readings["command"],
        base_rotation=xmat,
        base_ang_vel=ang_vel,
        base_lin_acc=readings["lin_acc"] - jnp.cross(ang_acc, offset) - jnp.cross(ang_vel, jnp.cross(ang_vel, offset)),
        base_ang_acc=ang_acc,
        projected_gravity=-xmat[2],
        joint_pos=readings["joint_pos"][motor_indices],
        joint_vel=readings["joint_vel"][motor_indices],
        foot_force=jnp.where(foot_force > CONTACT_THRESHOLD, foot_force, 0)[np.argsort(get_leg_indices(robot))],
        **missing,
    )


@jax.jit(static_argnums=0)
def _observe_readings(contract: Contract, state: PolicyState, readings: dict) -> tuple[jax.Array, PolicyState]:
    return observe(contract, state, _make_sensors(contract, readings))


@jax.jit(static_argnums=0)
def _infer_action(policy: Policy, params: Any, observation: jax.Array, carry: Any) -> tuple[jax.Array, Any]:
    return policy.infer(params, observation, carry)


_actuate = jax.jit(actuate, static_argnums=0)
