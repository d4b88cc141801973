"""How a robot description maps to a Go2's motors."""

import functools

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.hardware.low_level import LYING_POSE, MOTOR_COUNT
from mjx_gauge.hardware.safety import MotorLimits
from mjx_gauge.logs.unitree_messages import LEGS
from mjx_gauge.world.kinematics import compute_foot_positions
from mjx_gauge.world.robot import Robot, load_robot

_FOOT_TOLERANCE = 0.005  # [m] a Go1's feet are 16 mm from a Go2's


def get_leg_indices(robot: Robot) -> np.ndarray:
    """Return (4,) the index into `robot.legs` of each of Unitree's legs."""
    return np.array([robot.legs.index(leg) for leg in LEGS])


def get_joint_indices(robot: Robot) -> np.ndarray:
    """Return (MOTOR_COUNT,) the index into `robot.joints` of each motor."""
    return np.arange(MOTOR_COUNT).reshape(len(LEGS), -1)[get_leg_indices(robot)].ravel()


def require_go2(robot: Robot) -> None:
    """Reject a robot whose joints would not mean the same as a Go2's. Masses and motors may differ."""

    def locate_feet(model: Robot) -> np.ndarray:
        poses = np.stack([LYING_POSE, np.tile([0.3, 0.5, -1.2], len(LEGS))])[:, np.argsort(get_joint_indices(model))]
        return compute_foot_positions(model, poses)[:, get_leg_indices(model)]

    if (
        robot.nu != MOTOR_COUNT
        or sorted(robot.legs) != sorted(LEGS)
        or np.abs(locate_feet(robot) - locate_feet(load_robot("go2"))).max() > _FOOT_TOLERANCE
    ):
        raise InputError(f"Only a Go2 can be driven or emulated, and the robot {robot.name} has other legs.")


@functools.cache
def load_motor_limits() -> MotorLimits:
    """Return the limits of the built-in Go2. A user's description does not change what the hardware withstands."""
    robot = load_robot("go2")
    indices = get_joint_indices(robot)
    low, high = robot.apply_joint_ranges().model.jnt_range[1:][indices].T
    return MotorLimits(low, high, np.array(robot.torque_limits)[indices])
