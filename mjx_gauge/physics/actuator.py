"""The joints' PD law and the motors' torque limits, for every engine. It works on NumPy and on JAX arrays."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_gauge.world.motor import TorqueSpeedCurve
from mjx_gauge.world.robot import Robot


class ActuatorParams(NamedTuple):
    """Each leaf is (nu,) in the robot's order: a tuple, so that an engine is hashable, or an array."""

    kp: Any  # [N m/rad]
    kd: Any  # [N m s/rad]
    limit: Any  # [N m]; inf for none
    curve: TorqueSpeedCurve | None = None  # applies as well as `limit`
    is_velocity: Any = None  # bool: the joint's target is a velocity; None if no joint's is
    strength: Any = None  # factor on the limited torque; None for 1

    @classmethod
    def from_robot(
        cls,
        robot: Robot,
        kp: Iterable[float],
        kd: Iterable[float],
        *,
        is_velocity: Iterable[bool] = (),
        limits_torque: bool = True,
        models_hardware: bool = True,
    ) -> "ActuatorParams":
        """Combine a contract's gains with a robot's motors.

        Args:
            robot, kp, kd, is_velocity, limits_torque, models_hardware: As for `make_engine`.

        Returns:
            The parameters as tuples, with None for each feature that has no effect.
        """
        curve, is_velocity = robot.motors.torque_speed_curve, tuple(map(bool, is_velocity))
        return cls(
            kp=tuple(map(float, kp)),
            kd=tuple(map(float, kd)),
            limit=robot.torque_limits if limits_torque else (math.inf,) * robot.nu,
            curve=curve.value if curve and limits_torque and models_hardware else None,
            is_velocity=is_velocity if any(is_velocity) else None,
            strength=None if set(robot.motor_strength) == {1} else robot.motor_strength,
        )

    def map_values(self, function: Any = np.array) -> "ActuatorParams":
        """Convert each (nu,) value.

        Args:
            function: The conversion. The default gives the arrays that `compute_torque` takes.

        Returns:
            Parameters with the same features present.
        """
        return jax.tree.map(function, self, is_leaf=lambda node: type(node) is tuple)


def compute_torque(xp: Any, actuators: ActuatorParams, target: Any, joint_pos: Any, joint_vel: Any) -> Any:
    """Apply the PD law and the motors' limits.

    Args:
        xp: `numpy` or `jax.numpy`.
        actuators: With arrays as its values; see `map_values`.
        target: (..., nu) [rad], or [rad/s] where `actuators.is_velocity`.
        joint_pos: (..., nu) [rad].
        joint_vel: (..., nu) [rad/s].

    Returns:
        (..., nu) [N m]. NaN in an input gives NaN.
    """
    drive = actuators.kp * (target - joint_pos)
    if actuators.is_velocity is not None:
        drive = xp.where(actuators.is_velocity, actuators.kd * target, drive)
    return limit_torque(xp, actuators, drive - actuators.kd * joint_vel, joint_vel)


def limit_torque(xp: Any, actuators: ActuatorParams, torque: Any, joint_vel: Any) -> Any:
    """Apply the motors' limits and strength to a commanded torque.

    Args:
        xp: `np` or `jnp`.
        actuators: The motors.
        torque: (..., nu) commanded [N m].
        joint_vel: (..., nu) [rad/s].

    Returns:
        (..., nu) the output torque [N m].
    """
    limit = compute_torque_limit(xp, actuators, torque, joint_vel)
    torque = xp.where(xp.abs(torque) > limit, xp.copysign(limit, torque), torque)  # a compiled clip may drop NaN
    return torque if actuators.strength is None else torque * actuators.strength


def compute_torque_limit(xp: Any, actuators: ActuatorParams, torque: Any, joint_vel: Any) -> Any:
    """Evaluate the torque limit and the torque-speed curve.

    Args:
        xp, actuators, torque, joint_vel: As for `limit_torque`.

    Returns:
        The largest magnitude [N m] of a torque with the sign of `torque`; it broadcasts to (..., nu).
    """
    curve = actuators.curve
    if curve is None:
        return actuators.limit
    peak = xp.where(torque * joint_vel > 0, curve.driving_torque, curve.braking_torque)
    fraction = (curve.no_load_speed - xp.abs(joint_vel)) / (curve.no_load_speed - curve.corner_speed)
    return xp.minimum(peak * xp.minimum(xp.maximum(fraction, 0), 1), actuators.limit)
