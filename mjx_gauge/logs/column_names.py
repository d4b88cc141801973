"""What the name of a table's column, or of an NPZ file's array, means."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.logs import unitree_messages

# The spellings of each quantity. In a name, the order, case and separators of words do not matter.
_JOINT_QUANTITIES = {
    "joint_pos": "pos",
    "joint_vel": "vel",
    "torque": "torque, torque est, torque applied",
    "target": "target, target pos, cmd pos",
    "target_velocity": "target vel, cmd vel",
    "feedforward": "feedforward, feedforward torque, cmd torque, target torque",
    "kp": "kp, cmd kp",
    "kd": "kd, cmd kd",
}
_BASE_QUANTITIES = {
    "time": "time, time elapsed",
    "quat": "quat, orientation",
    "rpy": "rpy",
    "ang_vel": "ang vel, gyro",
    "lin_acc": "lin acc, acc",
    "lin_vel": "lin vel",
    "command": "cmd, cmd vel, cmd lin vel, cmd ang vel",
    "friction": "friction",
    "foot_normal": "foot normal",
    "foot_slide": "foot slide",
    "force": "force contact, force",
    "moment": "moment contact, moment",
}
_SYNONYMS = {
    word: canonical
    for canonical, words in {
        "time": "t timestamp stamp times timestamps",
        "pos": "q qpos position positions angle angles",
        "vel": "dq qd qvel velocity velocities",
        "torque": "tau torques effort efforts",
        "target": "targets des desired setpoint ref",
        "feedforward": "ff",
        "cmd": "command commands commanded lowcmd",
        "quat": "quaternion",
        "gyro": "gyroscope",
        "ang": "angular",
        "lin": "linear",
        "acc": "accel accelerometer acceleration",
        "x": "vx",
        "y": "vy",
        "z": "vz",
        "roll": "wx",
        "pitch": "wy",
        "yaw": "wz vyaw",
    }.items()
    for word in words.split()
}
_FILLER_WORDS = {"joint", "joints", "dof", "motor", "state", "lowstate", "measured", "actual", "base", "imu", "rate"}
_AXES = {"x": 0, "y": 1, "z": 2, "roll": 0, "pitch": 1, "yaw": 2}
_TIME_UNITS = {"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_ANGLE_UNITS = {"rad": 1, "deg": math.pi / 180, "degrees": math.pi / 180, "°": math.pi / 180}
_ANGULAR_CHANNELS = ("joint_pos", "joint_vel", "target", "target_velocity", "rpy", "ang_vel")
_SI_UNITS = {"", "-", "m/s", "m/s2", "m/s²", "n", "nm", "rad/s", "nm/rad", "nms/rad"}
_TEXT_IN_BRACKETS = re.compile(r"[\[(]([^\d\])][^\])]*)[\])]")


class Column(NamedTuple):
    channel: str  # of `RobotLog` or `MotorCommands`, or "rpy"
    element: str | int | None  # a joint's name, an index, or None for a whole array or a scalar
    unit: str


def is_per_joint(channel: str) -> bool:
    """Return whether `channel` has an element for each joint."""
    return channel in _JOINT_QUANTITIES


class ColumnParser:
    """Parses names for a robot whose joints are `joints`."""

    def __init__(self, joints: Sequence[str]) -> None:
        self._motor_joints = unitree_messages.list_motor_joints(joints)
        self._joint_words = sorted(((_split_words(joint), joint) for joint in joints), key=lambda pair: -len(pair[0]))
        self._element_words = [*(words for words, _ in self._joint_words), *([axis] for axis in (*_AXES, "w"))]
        self._joint_channels, self._base_channels = (
            {frozenset(spelling.split()): name for name in table for spelling in table[name].split(", ")}
            for table in (_JOINT_QUANTITIES, _BASE_QUANTITIES)
        )

    def parse(self, name: str) -> Column | None:
        """Return the meaning of a name such as `FL_hip_joint.position`, `dq_3` or `time [ms]`; None if it has none."""
        unit, words = "", _split_words(name)
        for match in _TEXT_IN_BRACKETS.finditer(name):
            if _split_words(match[1]) not in self._element_words:  # as in q[FL_hip] and gyro[x]
                unit, words = match[1], _split_words(name.replace(match[0], " "))
        if len(words) > 1 and words[-2] in _ANGLE_UNITS and words[-1] == "s":
            words.pop()
        if len(words) > 1 and words[-1] in (*_TIME_UNITS, *_ANGLE_UNITS, "nm"):
            unit = words.pop()
        for joint_words, joint in self._joint_words:
            for start in range(len(words)):
                if joint_words and words[start : start + len(joint_words)] == joint_words:
                    quantity = frozenset(words[:start] + words[start + len(joint_words) :])
                    return Column(channel, joint, unit) if (channel := self._joint_channels.get(quantity)) else None
        elements = [word for word in words if word.isdecimal() or word in _AXES or word == "w"]
        if len(elements) > 1:
            return None
        quantity, element = frozenset(words) - set(elements), elements[0] if elements else ""
        is_unitree_field = bool(re.search(r"(motor_(state|cmd)|imu_state)\W", name))
        if not quantity and name.lower().startswith(("roll", "pitch", "yaw")) and "rate" not in name.lower():
            return Column("rpy", _AXES[element], unit)
        # "cmd vel" is a base velocity, unless it is numbered like Unitree's motor_cmd[0].dq or names a joint.
        channel = self._base_channels.get(quantity)
        if channel is None or (quantity in self._joint_channels and re.search("joint|dof|motor", name.lower())):
            is_of_base = re.search("base|imu", name.lower()) or (element and not element.isdecimal())
            if is_of_base or not (channel := self._joint_channels.get(quantity)):
                return None
            if element and is_unitree_field:
                joints = self._motor_joints
                return Column(channel, joints[int(element)], unit) if int(element) < len(joints) else None
        if not element or element.isdecimal():
            if element and channel == "quat" and not is_unitree_field:
                raise InputError(f"{name} may be in wxyz or in xyzw order. Name the columns quat_w to quat_z")
            return Column(channel, int(element) if element else None, unit)
        if channel == "quat":
            return Column(channel, "wxyz".index(element), unit) if element in "wxyz" else None
        return Column(channel, _AXES[element], unit) if _is_axis(channel, quantity, element) else None


def _is_axis(channel: str, quantity: frozenset[str], axis: str) -> bool:
    """A commanded pitch, for one, is not the second element of the velocity command."""
    if channel == "command":
        return axis in ("x", "y") * ("ang" not in quantity) + ("z", "yaw") * ("lin" not in quantity)
    return axis in ("x", "y", "z") or (axis in _AXES and channel in ("rpy", "ang_vel", "moment"))


def get_unit_scale(column: Column) -> float:
    """Return the factor from the unit of `column` to seconds, radians and the other SI units."""
    unit = re.sub(r"[\s\[\]()^*·.]", "", column.unit.lower())
    if column.channel == "time" and unit in _TIME_UNITS:
        return _TIME_UNITS[unit]
    if column.channel in (*_ANGULAR_CHANNELS, "command") and unit.removesuffix("/s") in _ANGLE_UNITS:
        return _ANGLE_UNITS[unit.removesuffix("/s")]
    if unit not in _SI_UNITS:
        raise InputError(f"the unit {column.unit!r:.40} of {column.channel} is unknown. Use SI units or degrees")
    return 1


def _split_words(name: str) -> list[str]:
    words = re.findall(r"[^\W\d_]+|\d{1,9}", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())
    return [_SYNONYMS.get(word, word) for word in words if word not in _FILLER_WORDS]
