"""The meaning of the fields of a Go2's LowState and LowCmd. Per-motor arrays are in Unitree's order: FR, FL, RR, RL."""

import math
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.logs.unitree_messages import IDLE_POSITION, IDLE_VELOCITY, JOINTS, LOW_CMD

MOTOR_COUNT = len(JOINTS)
COMMAND_PERIOD = 0.002  # [s]
LYING_POSE = np.array([0, 1.36, -2.65] * 2 + [-0.2, 1.36, -2.65, 0.2, 1.36, -2.65])  # [rad] as in Unitree's example
POSE_KP, POSE_KD = 60.0, 5.0  # with which that example stands up [N m/rad], [N m s/rad]
# The bits of the little-endian uint16 at byte 2 of `wireless_remote`.
BUTTONS = ("R1", "L1", "start", "select", "R2", "L2", "F1", "F2", "A", "B", "X", "Y", "up", "right", "down", "left")
CONTACT_THRESHOLD = 25  # of `foot_force`, whose unit is not calibrated and whose zero has an offset


class MotorCommand(NamedTuple):
    """Each value is () or (MOTOR_COUNT,). Torque = feedforward + kp (target - position) - kd velocity."""

    target: Any  # [rad]
    kp: Any  # [N m/rad]
    kd: Any  # [N m s/rad]
    feedforward: Any = 0.0  # [N m]


def make_command_message(command: MotorCommand) -> np.ndarray:
    """Return the LowCmd record of `command`, with its CRC."""
    message = LOW_CMD.make_message()
    message["head"], message["level_flag"] = (0xFE, 0xEF), 0xFF
    motors = message["motor_cmd"]
    motors["mode"] = 1
    motors["q"][MOTOR_COUNT:], motors["dq"][MOTOR_COUNT:] = IDLE_POSITION, IDLE_VELOCITY
    for field, values in zip(("q", "kp", "kd", "tau"), command, strict=True):
        motors[field][:MOTOR_COUNT] = values
    message["crc"] = LOW_CMD.compute_crc(message)
    return message


def get_motor_values(state: np.ndarray, field: str) -> np.ndarray:
    """Return (..., MOTOR_COUNT) one field of `motor_state`, such as "q", of LowState records (...)."""
    return state["motor_state"][field][..., :MOTOR_COUNT]


def get_temperatures(state: np.ndarray) -> np.ndarray:
    """Return (MOTOR_COUNT,) [°C]. The field is a byte: values from 128 to 215 are hot, and the rest are signed."""
    return (get_motor_values(state, "temperature").astype(int) + 40) % 256 - 40


def get_battery_level(state: np.ndarray) -> int | None:
    """Return the state of charge [%], or None from a simulator that leaves the battery's fields at zero."""
    level = int(state["bms_state"]["soc"])
    return level if level or state["power_v"] else None


def list_pressed_buttons(state: np.ndarray) -> list[str]:
    """Return the names of the remote's buttons that are held."""
    bits = int.from_bytes(state["wireless_remote"][2:4].tobytes(), "little")
    return [name for index, name in enumerate(BUTTONS) if bits >> index & 1] if bits else []


def compute_tilt(state: np.ndarray) -> float:
    """Return the angle [rad] between the base's z axis and the vertical. NaN unless the quaternion has a norm of 1."""
    w, x, y, z = state["imu_state"]["quaternion"].tolist()
    squared_norm = w * w + x * x + y * y + z * z
    return 2 * math.atan2(math.hypot(x, y), math.hypot(w, z)) if 0.8 < squared_norm < 1.2 else math.nan
