"""Converts Unitree's LowState and LowCmd messages to a log."""

from typing import Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.logs.robot_log import MotorCommands, RobotLog
from mjx_gauge.logs.unitree_messages import IDLE_POSITION, IDLE_VELOCITY, JOINTS, LEGS

_MAX_CLOCK_DRIFT = 0.01  # of the robot's tick against the recorder's clock, as a fraction
_MAX_ARRIVAL_JITTER = 0.05  # [s] at the 99th percentile


def convert_messages(
    state_times: np.ndarray,
    states: np.ndarray,
    command_times: np.ndarray | None = None,
    commands: np.ndarray | None = None,
    *,
    joints: tuple[str, ...] = JOINTS,
) -> RobotLog:
    """Make a log with a row for each state.

    Args:
        state_times: (states,) when each was recorded [s]; not decreasing.
        states: (states,) of `LOW_STATE.dtype`; at least one.
        command_times: (commands,) on the same clock; not decreasing.
        commands: (commands,) of `LOW_CMD.dtype`.
        joints: The joint of each motor, from `list_motor_joints`.

    Returns:
        The log. A channel that is zero throughout was not filled by the publisher, and is None.
    """
    _validate_motor_count(states["motor_state"], joints)
    time = _remove_jitter(np.asarray(state_times, np.float64), states["tick"])
    motors, imu = states["motor_state"][:, : len(joints)], states["imu_state"]
    channels: dict[str, Any] = {"joint_pos": motors["q"], "joint_vel": motors["dq"], "torque": motors["tau_est"]}
    channels |= {"quat": imu["quaternion"], "ang_vel": imu["gyroscope"], "lin_acc": imu["accelerometer"]}
    motor_commands = None
    if commands is not None and len(commands):
        motor_commands = _convert_commands(np.asarray(command_times), commands["motor_cmd"][:, : len(joints)])
    log = RobotLog(
        joints=joints,
        time=time,
        motor_commands=motor_commands,
        **{name: values for name, values in channels.items() if values.any()},
    )
    return log.select_rows(np.append(np.diff(time) > 0, True))


def _validate_motor_count(motors: np.ndarray, joints: tuple[str, ...]) -> None:
    """Reject a log whose wheel motors, in `motors` (states, 20), do not match the robot's `joints`."""
    wheels = motors[:, len(JOINTS) : len(JOINTS) + len(LEGS)]
    has_wheels = any(np.nan_to_num(wheels[field]).any() for field in ("q", "dq", "tau_est"))
    if has_wheels and joints == JOINTS:
        raise InputError("Motors 12 to 15 move, as a Go2W's wheels do. Give the robot's model with --robot.")
    if not has_wheels and joints != JOINTS:
        raise InputError(f"Motors 12 to 15 are always zero, but the robot has the wheel {joints[-1]}. Check --robot.")


def _convert_commands(time: np.ndarray, motors: np.ndarray) -> MotorCommands:
    is_enabled = motors["mode"] != 0
    has_position = is_enabled & (motors["q"] != np.float32(IDLE_POSITION))
    has_velocity = is_enabled & (motors["dq"] != np.float32(IDLE_VELOCITY))
    return MotorCommands(
        time=time.astype(np.float64),
        target=np.where(has_position, motors["q"], 0),
        kp=np.where(has_position, motors["kp"], 0),
        kd=np.where(has_velocity, motors["kd"], 0),
        target_velocity=np.where(has_velocity, motors["dq"], 0),
        feedforward=np.where(is_enabled, motors["tau"], 0),
    )


def _remove_jitter(arrival_times: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Return the robot's millisecond `ticks` on the recorder's clock, or `arrival_times` if the two do not agree."""
    steps = np.diff(ticks.astype(np.uint32)).astype(np.int32)  # modulo 2^32
    if not steps.any() or steps.min() < 0:
        return arrival_times
    elapsed = np.append(0, np.cumsum(steps, dtype=np.int64)) / 1000
    rate = np.polyfit(elapsed, arrival_times - arrival_times[0], 1)[0]
    offsets = arrival_times - rate * elapsed
    offset = np.median(offsets)
    if abs(rate - 1) > _MAX_CLOCK_DRIFT or np.percentile(np.abs(offsets - offset), 99) > _MAX_ARRIVAL_JITTER:
        return arrival_times
    return offset + rate * elapsed
