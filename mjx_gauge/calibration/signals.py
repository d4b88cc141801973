"""Checks that a log has what the fit needs, and resamples its motor commands and base motion."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mjx_gauge.errors import InputError
from mjx_gauge.logs.robot_log import MotorCommands, RobotLog, find_known_rows
from mjx_gauge.physics.types import GRAVITY
from mjx_gauge.validation import validate_floats
from mjx_gauge.world.joint_dynamics import MAX_ROBOT_LATENCY
from mjx_gauge.world.robot import Robot

MAX_GAP = 0.1  # [s] between two states of one window
COMMAND_TIMEOUT = 0.25  # [s] after which it is unknown what drives the motors
_MAX_PD_RESIDUAL = 0.2  # relative RMS difference, below which a feedforward torque is the PD torque

type Gain = float | Sequence[float] | None


def prepare_log(log: RobotLog, robot: Robot, kp: Gain, kd: Gain, fixed_base: bool) -> RobotLog:
    """Complete a log, or raise InputError with the reason that it cannot be used.

    Args:
        log: As read.
        robot: The robot that it was recorded on.
        kp: For a log without gains: one value, one for each joint of a leg, or one for each joint [N m/rad].
        kd: Likewise [N m s/rad].
        fixed_base: Whether the base does not move. Otherwise the log needs the IMU.

    Returns:
        The rows that have every required channel, with `joint_vel` and every field of `motor_commands`.
    """
    log = log.reorder_joints(robot.joints)
    if log.joint_pos is None or log.motor_commands is None:
        absent = "joint positions" if log.joint_pos is None else "joint targets (LowCmd, or JOINT.target columns)"
        raise InputError(f"The log has no {absent}, which the fit needs.")
    required = ["joint_pos", *(() if fixed_base else ("quat", "ang_vel", "lin_acc"))]
    if absent_channels := [name for name in required if getattr(log, name) is None]:
        raise InputError(
            f"The log has no {' or '.join(absent_channels)}, so the motion of the base is unknown. "
            "If the base was held still with the feet in the air, give --fixed-base."
        )
    commands = _complete_commands(log.motor_commands, robot, {"kp": kp, "kd": kd})
    channels = {name: getattr(log, name) for name in (*required, "joint_vel", "torque", "quat")}
    is_known = {name: find_known_rows(name, values) for name, values in channels.items() if values is not None}
    rows = np.all([is_known[name] for name in required], axis=0)
    incomplete: dict[str, Any] = {name: None for name in is_known if not is_known[name][rows].all()}
    log = dataclasses.replace(log, **incomplete).select_rows(rows)
    if len(log.time) < 3 or not len(commands.time):
        raise InputError(f"The log has too few rows with finite {', '.join(required)} and joint targets.")
    if (period := np.median(np.diff(log.time))) > MAX_GAP / 2 + 1e-4:
        raise InputError(f"The log has {1 / period:.3g} states a second, and the fit needs {2 / MAX_GAP:g} or more.")
    joint_vel = np.gradient(np.asarray(log.joint_pos), log.time, axis=0) if log.joint_vel is None else log.joint_vel
    log = dataclasses.replace(log, joint_vel=joint_vel, motor_commands=commands)
    _validate_feedforward(log, commands)
    if not fixed_base:
        _validate_accelerometer(log)
    return log


def _validate_feedforward(log: RobotLog, commands: MotorCommands) -> None:
    """Reject a column such as `tau_cmd` that holds the output of the PD law, which would be applied twice."""
    rows = np.minimum(np.searchsorted(log.time, commands.time - 1e-6), len(log.time) - 1)
    is_inside = np.abs(log.time[rows] - commands.time) < MAX_GAP
    position, velocity = np.asarray(log.joint_pos)[rows], np.asarray(log.joint_vel)[rows]
    pd_torque = commands.kp * (commands.target - position) + commands.kd * (commands.target_velocity - velocity)
    residual = np.linalg.norm((commands.feedforward - pd_torque)[is_inside])
    if residual < _MAX_PD_RESIDUAL * np.linalg.norm(pd_torque[is_inside]):
        raise InputError(
            "The log's feedforward torque equals kp (target - q) - kd dq, so it is the whole commanded torque and not "
            "a term that is added to it. Remove those columns, or name them JOINT.torque."
        )


def _validate_accelerometer(log: RobotLog) -> None:
    """Over a whole log the base hardly accelerates, so the mean reading is gravity's."""
    upward = np.vecdot(compute_up_vectors(log), log.lin_acc).mean()
    if abs(upward - GRAVITY) > GRAVITY / 2:
        raise InputError(
            f"The log's lin_acc has a mean of {upward:z.2f} upwards, and {GRAVITY} m/s^2 is expected. It must be the "
            "accelerometer's reading in m/s^2, with gravity and with z up, and quat must be in w, x, y, z order."
        )


def _complete_commands(commands: MotorCommands, robot: Robot, gains: dict[str, Gain]) -> MotorCommands:
    defaults: dict[str, Any] = {"target_velocity": 0, "feedforward": 0}
    for name, gain in gains.items():
        if gain is not None:
            values = np.ravel(gain).tolist()
            values = values * len(robot.legs) if len(values) * len(robot.legs) == robot.nu else values
            defaults[name] = validate_floats(values[0] if len(values) == 1 else values, f"--{name}", robot.nu, 0)
        elif getattr(commands, name) is None:
            raise InputError("The log does not hold the gains that its targets were tracked with. Give --kp and --kd.")
    fields = [
        np.broadcast_to(np.float32(defaults[name]), commands.target.shape) if values is None else values
        for name, values in zip(commands._fields[1:], commands[1:], strict=True)
    ]
    is_finite = np.all([np.isfinite(values).all(axis=1) for values in fields], axis=0)
    return MotorCommands._make(values[is_finite] for values in (commands.time, *fields))


def find_commanded_rows(log: RobotLog) -> np.ndarray:
    """Return (rows,) whether the log holds the motor command that acts in each row, at any latency."""
    assert log.motor_commands
    command_time = log.motor_commands.time
    time = log.time - np.array([[0], [MAX_ROBOT_LATENCY]])
    latest = np.searchsorted(command_time, time + 1e-6) - 1
    return np.all((latest >= 0) & (time - command_time[latest] <= COMMAND_TIMEOUT), axis=0)


def average_commands(log: RobotLog, edges: np.ndarray) -> np.ndarray:
    """Average the motor commands over intervals. The first command also holds before its time.

    Args:
        log: From `prepare_log`.
        edges: (intervals + 1,) increasing times [s].

    Returns:
        (intervals, 3, nu) the offset [N m], kp and kd, where torque = offset - kp q - kd dq.
    """
    commands: Any = log.motor_commands
    start, end = np.searchsorted(commands.time, edges[[0, -1]], side="right")
    time, target, kp, kd, target_velocity, feedforward = (field[max(start - 1, 0) : max(end, 1)] for field in commands)
    terms = np.stack([feedforward + kp * target + kd * target_velocity, kp, kd], axis=1)
    knots = np.concatenate([edges[:1], time[1:], edges[-1:]])
    integral = np.cumsum(terms * np.diff(knots)[:, None, None], axis=0)
    integral = interpolate_rows(edges, knots, np.concatenate([0 * integral[:1], integral]))
    return np.diff(integral, axis=0) / np.diff(edges)[:, None, None]


def compute_base_motion(log: RobotLog, robot: Robot, edges: np.ndarray, fixed_base: bool) -> np.ndarray:
    """Compute the motion of the base over intervals.

    Args:
        log: From `prepare_log`.
        robot: Gives the IMU's position.
        edges: (intervals + 1,) increasing times [s].
        fixed_base: If true, only the direction of gravity is taken from the log; it is -z without an orientation.

    Returns:
        (intervals, 9) the angular velocity at the start [rad/s], the angular acceleration [rad/s^2], and the
        acceleration of the base's origin minus gravity's [m/s^2]; base frame.
    """
    if fixed_base:
        return np.tile([*np.zeros(6), *compute_up_vectors(log).mean(axis=0) * GRAVITY], (len(edges) - 1, 1))
    ang_vel = interpolate_rows(edges, log.time, log.ang_vel)
    ang_acc, ang_vel = np.diff(ang_vel, axis=0) / np.diff(edges)[:, None], ang_vel[:-1]
    # A state holds the acceleration of the step that led to it.
    at_imu = interpolate_rows(edges[1:], log.time, log.lin_acc)
    lin_acc = at_imu - np.cross(ang_acc, robot.imu) - np.cross(ang_vel, np.cross(ang_vel, robot.imu))
    return np.concatenate([ang_vel, ang_acc, lin_acc], axis=1)


def compute_up_vectors(log: RobotLog) -> np.ndarray:
    """Return (rows, 3) the world's z axis in the base frame. Without an orientation in `log`, the base is level."""
    up = np.tile([0, 0, 1.0], (len(log.time), 1))
    return up if log.quat is None else Rotation.from_quat(log.quat, scalar_first=True).apply(up, inverse=True)


def interpolate_rows(query_times: np.ndarray, times: np.ndarray, values: Any) -> np.ndarray:
    """Interpolate `values` (len(times), ...) linearly at `query_times`. Outside `times`, hold the nearest row."""
    position = np.interp(query_times, times, np.arange(len(times)))
    lower = np.minimum(position.astype(int), len(times) - 2)
    fraction = (position - lower).reshape(-1, *[1] * (values.ndim - 1))
    return values[lower] + fraction * (values[lower + 1] - values[lower])
