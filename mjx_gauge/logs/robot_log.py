"""A robot's log in memory, whatever file it came from."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.errors import InputError

JOINT_CHANNELS = ("joint_pos", "joint_vel", "torque")
# The other channels of a log, and the shape of a row of each. None is the number of feet.
BASE_CHANNELS: dict[str, tuple[int | None, ...]] = {
    "quat": (4,),
    "ang_vel": (3,),
    "lin_acc": (3,),
    "lin_vel": (3,),
    "command": (3,),
    "friction": (),
    "foot_normal": (None,),
    "foot_slide": (None,),
    "force": (3,),
    "moment": (3,),
}


class MotorCommands(NamedTuple):
    """torque = feedforward + kp (target - q) + kd (target_velocity - dq), from each `time` until the next."""

    time: np.ndarray  # (commands,) [s], on the log's clock; not decreasing
    target: np.ndarray  # (commands, joints) [rad]
    kp: np.ndarray | None = None  # (commands, joints) [N m/rad]
    kd: np.ndarray | None = None  # (commands, joints) [N m s/rad]
    target_velocity: np.ndarray | None = None  # (commands, joints) [rad/s]
    feedforward: np.ndarray | None = None  # (commands, joints) [N m]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RobotLog:
    """A row for each state of the robot. A channel is None if the log lacks it, and NaN in the rows that lack it."""

    joints: tuple[str, ...]  # the names of the columns of the per-joint channels
    time: np.ndarray  # (rows,) [s]; increasing
    joint_pos: np.ndarray | None = None  # (rows, joints) [rad]
    joint_vel: np.ndarray | None = None  # (rows, joints) [rad/s]
    torque: np.ndarray | None = None  # (rows, joints) [N m]
    quat: np.ndarray | None = None  # (rows, 4) the base's orientation, as w, x, y, z; the world's z is up
    ang_vel: np.ndarray | None = None  # (rows, 3) [rad/s]; base frame
    lin_acc: np.ndarray | None = None  # (rows, 3) the accelerometer, +9.81 upwards at rest [m/s^2]; base frame
    lin_vel: np.ndarray | None = None  # (rows, 3) [m/s]; base frame
    command: np.ndarray | None = None  # (rows, 3) vx, vy [m/s], yaw rate [rad/s]; base frame
    friction: np.ndarray | None = None  # (rows,) the ground's coefficient
    foot_normal: np.ndarray | None = None  # (rows, feet) normal force [N]; the feet in any order
    foot_slide: np.ndarray | None = None  # (rows, feet) tangential force [N]; in the order of `foot_normal`
    force: np.ndarray | None = None  # (rows, 3) net contact force [N]; world frame
    moment: np.ndarray | None = None  # (rows, 3) net contact moment about the mean contact point [N m]; world frame
    motor_commands: MotorCommands | None = None
    notes: tuple[str, ...] = ()  # what the user should know about how the file was read

    def select_rows(self, rows: Any) -> "RobotLog":
        """Select states by index.

        Args:
            rows: A slice, a mask (rows,) or increasing indices.

        Returns:
            A log of those rows, with every motor command.
        """
        channels = {name: getattr(self, name) for name in ("time", *JOINT_CHANNELS, *BASE_CHANNELS)}
        selected = {name: values[rows] for name, values in channels.items() if values is not None}
        return dataclasses.replace(self, **selected)

    def select_interval(self, start: float | None = None, end: float | None = None) -> "RobotLog":
        """Select states by time, or raise InputError if there are none.

        Args:
            start, end: Inclusive bounds since the first row [s]; by default the log's.

        Returns:
            A log of those rows, with every motor command.
        """
        elapsed = self.time - self.time[0]
        rows = (elapsed >= (start or 0) - 1e-9) & (elapsed <= (np.inf if end is None else end) + 1e-9)
        if not rows.any():
            interval = f"{start or 0:g} s to {'its end' if end is None else f'{end:g} s'}"
            raise InputError(f"The log lasts {elapsed[-1]:g} s, and has no row from {interval}.")
        return self.select_rows(rows)

    def reorder_joints(self, joints: Sequence[str]) -> "RobotLog":
        """Select and order the columns of the per-joint channels and of the motor commands.

        Args:
            joints: Names that the log has, such as `Robot.joints`.

        Returns:
            A log whose `joints` are those.
        """
        if missing := [joint for joint in joints if joint not in self.joints]:
            raise InputError(f"The log lacks the robot's joint {missing[0]}. It has: {', '.join(self.joints)}.")
        columns = [self.joints.index(joint) for joint in joints]

        def reorder(values: Any) -> Any:
            return None if values is None else values[:, columns]

        commands = self.motor_commands and MotorCommands(
            self.motor_commands.time, *map(reorder, self.motor_commands[1:])
        )
        channels = {name: reorder(getattr(self, name)) for name in JOINT_CHANNELS}
        return dataclasses.replace(self, joints=tuple(joints), motor_commands=commands, **channels)


def find_known_rows(channel: str, values: np.ndarray) -> np.ndarray:
    """Find the rows in which a channel was measured.

    Args:
        channel: One of JOINT_CHANNELS or BASE_CHANNELS.
        values: (rows, ...) its values.

    Returns:
        (rows,) whether the row is finite. A `quat` also needs a norm of 1, since it is all zeros without an IMU.
    """
    if channel == "quat":
        return np.abs(np.linalg.norm(values, axis=1) - 1) < 0.1
    return np.isfinite(values).all(axis=tuple(range(1, values.ndim)))


def hold_values(times: np.ndarray, values: np.ndarray, query_times: np.ndarray, timeout: float = np.inf) -> np.ndarray:
    """Resample a signal with a zero-order hold.

    Args:
        times: (samples,) not decreasing [s].
        values: (samples, ...) the signal.
        query_times: (rows,) [s].
        timeout: How long a sample stays valid [s].

    Returns:
        (rows, ...) the latest sample at each of `query_times`; NaN where none is valid.
    """
    indices = np.searchsorted(times, query_times, side="right") - 1
    held = np.asarray(values, np.float32)[indices]
    held[(indices < 0) | (query_times - times[indices] > timeout)] = np.nan
    return held
