"""Between episodes: resting hot motors, standing up, and walking back to the center of the area."""

import math
from collections.abc import Callable

import numpy as np

from mjx_gauge.hardware.connection import describe_fault
from mjx_gauge.hardware.low_level import get_battery_level, get_temperatures
from mjx_gauge.hardware.odometry import MIN_WALKING_HEIGHT, rotate_vector
from mjx_gauge.hardware.safety import SafetyLimits
from mjx_gauge.hardware.session import ControlSession
from mjx_gauge.hardware.trial.plan import EDGE_MARGIN, START_HEADING, START_RADIUS, TrialPlan

REST_MARGIN, RESUME_MARGIN = 15, 25  # [°C] below max_temperature, at which a rest begins and ends
BATTERY_MARGIN = 5  # [%] above min_battery that an episode needs
MAX_REST_DURATION = 1800.0  # [s]
RECOVERY_TIMEOUT = 5.0  # [s] for a fault's cause to pass
RETURN_TIMEOUT = 15.0  # [s]
_RETURN_MARGIN = 0.7 * EDGE_MARGIN  # [m] the return segment may start beyond an episode's bounds
_MIN_RETURN_SPEED = 0.3  # [m/s] or [rad/s]; many policies stand still under a smaller command
_STOP_DURATION = 0.5  # [s]


class ResetError(Exception):
    """One attempt at a reset failed. The message completes "The reset failed: "."""


def rest_hot_motors(session: ControlSession, limits: SafetyLimits, report: Callable[[str], None]) -> None:
    """If a motor is near its temperature limit, lie down until all have cooled.

    Args:
        session: Drives the robot.
        limits: Gives the maximum temperature.
        report: Is called with a message when the rest begins.
    """
    connection = session.connection
    if (temperature := get_temperatures(connection.state).max()) < limits.max_temperature - REST_MARGIN:
        return
    resume_temperature = limits.max_temperature - RESUME_MARGIN
    connection.lie_down()
    report(f"A motor is at {temperature} °C. Resting until all are at {resume_temperature:g} °C or less.")
    deadline = connection.status.time + MAX_REST_DURATION
    while get_temperatures(connection.state).max() > resume_temperature:
        if connection.status.time > deadline:
            raise ResetError(f"the motors did not cool in {MAX_REST_DURATION / 60:g} minutes")
        connection.wait(0.1)


def stand_up(session: ControlSession, limits: SafetyLimits) -> None:
    """Wait for a fault's cause to pass, and stand. Raise ResetError if the robot cannot.

    Args:
        session: Drives the robot.
        limits: Gives the minimum charge of the battery.
    """
    connection, odometry = session.connection, session.odometry
    deadline = connection.status.time + RECOVERY_TIMEOUT
    while condition := connection.status.condition:
        if connection.status.time > deadline:
            raise ResetError(describe_fault(condition))
        connection.wait()
    level = get_battery_level(connection.state)
    if level is not None and level < limits.min_battery + BATTERY_MARGIN:
        raise ResetError(f"the battery is at {level} %")
    session.reset()
    _require_no_fault(session)
    if not odometry.has_contact or odometry.height < MIN_WALKING_HEIGHT:
        raise ResetError("the foot sensors and the legs show that the robot does not stand on its feet")


def is_at_start(session: ControlSession, scale: float = 1.0) -> bool:
    """Return whether the robot is within `scale` times the tolerances of the area's center and of the first heading."""
    odometry = session.odometry
    heading_error = abs(math.remainder(odometry.heading, math.tau))
    return math.hypot(*odometry.position) < scale * START_RADIUS and heading_error < scale * START_HEADING


def return_to_start(session: ControlSession, plan: TrialPlan) -> None:
    """Steer the policy to the center of the area, and hold the default pose there."""
    connection, odometry = session.connection, session.odometry
    deadline, stop_time = connection.status.time + RETURN_TIMEOUT, math.inf
    while (now := connection.status.time) < stop_time:
        if not plan.contains(odometry.position, _RETURN_MARGIN):
            raise ResetError("the robot is at the edge of the area")
        if now > deadline:
            raise ResetError(f"the policy did not return to the center in {RETURN_TIMEOUT:g} s")
        if is_at_start(session, 0.5):
            stop_time = min(stop_time, now + _STOP_DURATION)
        session.step(_compute_return_command(session, plan) if stop_time == math.inf else np.zeros(3))
        _require_no_fault(session)
        if connection.status.time >= stop_time and not is_at_start(session):
            stop_time = math.inf
    session.reset()
    _require_no_fault(session)


def _compute_return_command(session: ControlSession, plan: TrialPlan) -> np.ndarray:
    def limit_speed(error: np.ndarray, tolerance: float, max_speed: float) -> np.ndarray:
        if (distance := float(np.linalg.norm(error))) < tolerance:
            return np.zeros_like(error)
        return error / distance * min(max(2 * distance, _MIN_RETURN_SPEED), max_speed)

    odometry = session.odometry
    linear = limit_speed(rotate_vector(-odometry.position, -odometry.heading), 0.3 * START_RADIUS, plan.speed)
    yaw_rate = limit_speed(np.array([-math.remainder(odometry.heading, math.tau)]), 0.3 * START_HEADING, plan.yaw_rate)
    return np.concatenate([linear, yaw_rate])


def _require_no_fault(session: ControlSession) -> None:
    if fault := session.connection.status.fault:
        raise ResetError(describe_fault(fault))
