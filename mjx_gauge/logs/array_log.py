"""Reads a log from a text table or an NPZ file."""

import array
import datetime
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.logs.column_names import Column, ColumnParser, get_unit_scale, is_per_joint
from mjx_gauge.logs.robot_log import BASE_CHANNELS, MotorCommands, RobotLog
from mjx_gauge.replay.recording import read_arrays
from mjx_gauge.text_table import parse_number, read_table

_MAX_TIME_STEP = 0.5  # [s] for the median; a larger one is a clock in other units
_JOINT_NAME_KEYS = ("joint_names", "joints", "dof_names")


def read_csv(path: Path, joints: Sequence[str], joint_order: Sequence[str] | None) -> RobotLog:
    """Read a table with a header. The arguments are those of `read_log`."""
    read_table(path, table := _Table(joints))
    if not table.values:
        raise InputError(f"{path} holds no table with a header and a column for each of {len(joints)} joints.")
    values = np.frombuffer(table.values).reshape(-1, len(table.columns))
    return _assemble_log(path, zip(table.columns.values(), values.T, strict=True), joints, joint_order, table.ignored)


def read_npz(path: Path, joints: Sequence[str], joint_order: Sequence[str] | None) -> RobotLog:
    """Read arrays that have a row for each state. The arguments are those of `read_log`."""
    arrays, parser = read_arrays(path), ColumnParser(joints)
    if key := next((key for key in _JOINT_NAME_KEYS if key in arrays and arrays[key].dtype.kind in "SU"), None):
        joint_order = arrays.pop(key).astype(str).ravel().tolist()
    if "qpos" in arrays and arrays["qpos"].shape[1:] == (7 + len(joints),):  # MuJoCo's coordinates
        joint_order, qpos = joint_order or joints, arrays.pop("qpos")
        arrays = {"quat": qpos[:, 3:7], "joint_pos": qpos[:, 7:]} | arrays
        if "qvel" in arrays and arrays["qvel"].shape[1:] == (6 + len(joints),):
            qvel = arrays.pop("qvel")
            arrays = {"ang_vel": qvel[:, 3:6], "joint_vel": qvel[:, 6:]} | arrays
    columns, ignored = [], []
    for name, values in arrays.items():
        if not (column := parser.parse(name)):
            ignored.append(name)
        elif values.dtype.kind not in "fiu":
            raise InputError(f"{path}: {name} should be numbers, not {values.dtype}.")
        else:
            columns.append((column, values[:, 0] if values.shape[1:2] == (1,) else values))  # a batch of one robot
    return _assemble_log(path, columns, joints, joint_order, ignored)


class _Table:
    """A `TableConsumer` of a robot's signals. An empty cell is a value that was not recorded."""

    def __init__(self, joints: Sequence[str]) -> None:
        self.min_width = len(joints) + 1
        self.columns: dict[int, Column] = {}
        self.ignored: list[str] = []
        self.values = array.array("d")
        self._parser = ColumnParser(joints)

    def set_header(self, cells: list[str]) -> int | None:
        names = {index: cell for index, cell in enumerate(cells) if cell}
        if 2 * sum(parse_number(name) is not None for name in names.values()) > len(names):
            return None
        self.columns = {index: column for index, name in names.items() if (column := self._parser.parse(name))}
        self.ignored = [name for index, name in names.items() if index not in self.columns]
        if not self.columns:
            raise InputError(f"the header names no known column, such as time. It has: {', '.join(cells):.200}")
        return max(names) + 1

    def set_headerless(self, width: int) -> None:
        raise InputError("the table has no header. Add a row of column names, such as time, FL_hip_joint.position")

    def set_units(self, cells: list[str]) -> None:
        for index, column in self.columns.items():
            self.columns[index] = column._replace(unit=column.unit or "".join(cells[index : index + 1]))

    def add_row(self, cells: list[str]) -> None:
        for index, column in self.columns.items():
            value = parse_number(cells[index]) if cells[index] else math.nan
            if value is None and column.channel == "time":
                value = _parse_date(cells[index])
            if value is None or math.isinf(value) or (column.channel == "time" and math.isnan(value)):
                raise InputError(f"{cells[index]!r:.40} in column {index + 1} is not a finite number")
            self.values.append(value)


def _parse_date(text: str) -> float | None:
    try:
        date = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp()


def _assemble_log(
    path: Path,
    columns: Iterable[tuple[Column, np.ndarray]],
    joints: Sequence[str],
    joint_order: Sequence[str] | None,
    ignored: list[str],
) -> RobotLog:
    hint = f" Not recognised: {', '.join(ignored):.300}." if ignored else ""
    try:
        elements: dict[str, dict[Any, np.ndarray]] = {}
        for column, values in columns:
            if column.element in elements.setdefault(column.channel, {}):
                raise InputError(
                    f"it has {column.channel}{'' if column.element is None else f' {column.element}'} twice"
                )
            elements[column.channel][column.element] = values.astype(np.float64) * get_unit_scale(column)
        if None not in elements.get("time", {}):
            raise InputError("it has no column named time")
        time = _validate_time(elements.pop("time")[None])
        channels = {name: _stack_elements(name, elements[name], len(time), joints, joint_order) for name in elements}
        if not channels:
            raise InputError(f"it has no signal of the robot, such as {joints[0]}.position")
    except InputError as error:
        raise InputError(f"{path}: {error}.{hint}") from error
    if (rpy := channels.pop("rpy", None)) is not None:
        channels.setdefault("quat", _convert_rpy(rpy))
    commands: dict[str, Any] = {name: channels.pop(name) for name in MotorCommands._fields if name in channels}
    commands = {name: values for name, values in commands.items() if not np.isnan(values).all()}
    has_command = np.all([np.isfinite(values).all(axis=1) for values in commands.values()], axis=0)
    if "target" in commands and has_command.any():
        rows = {name: values[has_command] for name, values in commands.items()}
        channels["motor_commands"] = MotorCommands(time[has_command], **rows)
    log = RobotLog(joints=tuple(joints), time=time, notes=(hint.strip(),) if hint else (), **channels)
    return log.select_rows(np.append(np.diff(time) > 0, True))


def _validate_time(time: np.ndarray) -> np.ndarray:
    if time.ndim != 1 or not len(time) or not np.isfinite(time).all():
        raise InputError(f"time should be a finite number for each row, and has shape {time.shape}")
    steps = np.diff(time)
    if (steps < 0).any():
        row = np.argmax(steps < 0)
        raise InputError(f"time falls from {time[row]:.15g} to {time[row + 1]:.15g} in row {row + 2} of the data")
    if len(steps) and np.count_nonzero(steps) < len(steps) / 2:
        raise InputError("most rows repeat the time of the row before. Save the time with more decimals")
    if len(steps) and (step := np.median(steps[steps > 0])) > _MAX_TIME_STEP:
        raise InputError(
            f"time advances by {step:g} s a row. If it is not in seconds, name it time_ms, time_us or time_ns"
        )
    return time - time[0]


def _stack_elements(
    channel: str, elements: dict[Any, np.ndarray], row_count: int, joints: Sequence[str], order: Sequence[str] | None
) -> Any:
    """Return a channel with a row for each state, and joints in the order of `joints`."""
    per_joint = is_per_joint(channel)
    shape: tuple = (len(order or joints),) if per_joint else BASE_CHANNELS.get(channel, (3,))
    if None in elements and len(elements) == 1:
        values = elements[None]
        if channel in ("kp", "kd", "friction") and values.shape in ((), shape):  # constant in time
            values = np.broadcast_to(values, (row_count, *values.shape))
        if channel in ("kp", "kd") and values.shape == (row_count,):  # equal for all joints
            return np.repeat(values[:, None], len(joints), axis=1).astype(np.float32)
    else:
        is_named = any(isinstance(element, str) for element in elements)
        width = shape[0] if shape and shape[0] else len(elements)
        first = int(0 not in elements and width in elements)
        expected = joints if is_named else range(first, first + width)
        if absent := [element for element in expected if element not in elements]:
            raise InputError(f"it has {channel}, but not for {'' if is_named else 'element '}{absent[0]}")
        if len(elements) > len(expected):
            raise InputError(f"it has {len(elements)} columns of {channel}, and {len(expected)} are expected")
        if any(elements[element].shape != (row_count,) for element in expected):
            raise InputError(f"each element of {channel} should have shape ({row_count},), like time")
        empty = [element for element in expected if np.isnan(elements[element]).all()]
        if 0 < len(empty) < len(expected):
            raise InputError(f"it has {channel}, but no value for {'' if is_named else 'element '}{empty[0]}")
        values, order = np.stack([elements[key] for key in expected], axis=1), joints if is_named else order
    expected_shape = (row_count, *(size or values.shape[-1] for size in shape)) if values.ndim else None
    if values.shape != expected_shape:
        raise InputError(f"{channel} has shape {values.shape}, and {(row_count, *shape)} is expected")
    if not per_joint:
        return values.astype(np.float32)
    if order is None:
        raise InputError(
            f"{channel} does not name its joints. Give --joint-order: unitree (FR, FL, RR, RL), model or the names"
        )
    if absent := [joint for joint in joints if joint not in order]:
        raise InputError(f"the joint order lacks the robot's joint {absent[0]}")
    return values[:, [list(order).index(joint) for joint in joints]].astype(np.float32)


def _convert_rpy(rpy: np.ndarray) -> np.ndarray:
    """Convert (rows, 3) roll, pitch and yaw about fixed axes to wxyz quaternions."""
    from scipy.spatial.transform import Rotation

    quat = Rotation.from_euler("xyz", np.nan_to_num(rpy)).as_quat(scalar_first=True)
    return np.where(np.isfinite(rpy).all(axis=1, keepdims=True), quat, np.nan).astype(np.float32)
