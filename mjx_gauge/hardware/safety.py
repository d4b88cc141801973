"""The state machine that decides every motor command. It does no I/O, and the caller passes it the time."""

import dataclasses
import enum
import math
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.hardware.low_level import (
    LYING_POSE,
    POSE_KD,
    POSE_KP,
    MotorCommand,
    compute_tilt,
    get_battery_level,
    get_motor_values,
    get_temperatures,
    list_pressed_buttons,
)
from mjx_gauge.validation import validate_float

DAMPING = MotorCommand(target=0.0, kp=0.0, kd=3.0)
STOP_BUTTONS = ("B", "select")  # L2+B is the built-in controller's damping, and Unitree's RL examples stop on select
MAX_KP, MAX_KD = 200.0, 10.0
_CROUCH_SPEED = 1.5  # [rad/s] the mean speed of the joint that is furthest from the lying pose
_HOLD_RAMP_DURATION = 0.5  # [s] from the policy's last command to the standing pose


class RobotError(OSError):
    """The robot cannot be reached or cannot do what was asked. The commands exit with status 1."""


class Mode(enum.StrEnum):
    IDLE = "idle"  # nothing has been sent
    STANDING_UP = "standing_up"
    STANDING = "standing"
    ACTIVE = "active"  # following the policy's targets
    LYING_DOWN = "lying_down"
    DAMPING = "damping"  # lying at rest, or after a fault


class Fault(enum.StrEnum):
    """Why the robot went to damping."""

    STALE_STATE = "stale_state"
    INVALID_STATE = "invalid_state"
    MISSED_DEADLINE = "missed_deadline"
    NON_FINITE_ACTION = "non_finite_action"
    TILT = "tilt"
    HOT_MOTOR = "hot_motor"
    LOW_BATTERY = "low_battery"
    STOP_BUTTON = "stop_button"
    REQUESTED = "requested"

    @property
    def is_permanent(self) -> bool:
        """Whether the robot stands up again only after a new confirmation."""
        return self is Fault.STOP_BUTTON


def is_stop_pressed(state: np.ndarray) -> bool:
    """Return whether one of STOP_BUTTONS is held in a LowState record."""
    return any(button in STOP_BUTTONS for button in list_pressed_buttons(state))


def _make_limit(default: float, low: float, high: float, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high), "description": description})


@dataclasses.dataclass(frozen=True, kw_only=True)
class SafetyLimits:
    """The thresholds at which the robot goes to damping, and the limits on its commands."""

    state_timeout: float = _make_limit(0.1, 0.01, 600, "age of the latest LowState [s]")
    action_timeout: float = _make_limit(0.1, 0.01, 600, "time that the policy may take to answer an observation [s]")
    hold_timeout: float = _make_limit(1.0, 0.01, 600, "the same while the robot stands up, stands or lies down [s]")
    max_tilt: float = _make_limit(1.0, 0.05, 1.5, "angle between the base's z axis and the vertical [rad]")
    max_temperature: float = _make_limit(75.0, 30, 100, "temperature of any motor [°C]")
    min_battery: float = _make_limit(10.0, 0, 90, "state of charge [%]")
    torque_fraction: float = _make_limit(0.9, 0.05, 1, "limit on each torque, as a fraction of the motor's peak")
    ramp_duration: float = _make_limit(1.5, 0.3, 10, "time from the lying pose to the standing pose, and back [s]")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            vars(self)[field.name] = validate_float(getattr(self, field.name), field.name, *field.metadata["range"])


class MotorLimits(NamedTuple):
    """Each value is (MOTOR_COUNT,)."""

    low: np.ndarray  # [rad]
    high: np.ndarray  # [rad]
    torque: np.ndarray  # [N m]


class _Ramp(NamedTuple):
    end: MotorCommand
    duration: float  # [s]


class SafetyController:
    """Turns requests and LowStates into motor commands.

    Timeouts use `now`, a monotonic clock [s]. Ramps use `robot_time` [s], which differs only for a slow simulator.
    After a fault, the controller commands damping until `stand_up` is called and no fault condition holds.
    """

    def __init__(self, limits: SafetyLimits, motor_limits: MotorLimits) -> None:
        self.limits, self._motor_limits = limits, motor_limits
        self.mode = Mode.IDLE
        self.fault: Fault | None = None
        self._state: Any = None
        self._state_time = self._contact_time = -math.inf
        self._check_time = math.inf
        self._state_fault: Fault | None = None
        self._setpoint = DAMPING  # with ramps pending, where the first one starts
        self._ramps: list[_Ramp] = []
        self._ramp_start_time = 0.0

    def observe_state(self, now: float, state: np.ndarray) -> None:
        """Take a new LowState record."""
        self._state, self._state_time, self._state_fault = state, now, self._find_state_fault(state)
        if self._state_fault and (self._is_powered or self._state_fault.is_permanent):
            self.damp(self._state_fault)

    def get_condition(self, now: float) -> Fault | None:
        """Return the fault that the robot's state gives now, whether or not the robot is powered."""
        return Fault.STALE_STATE if now - self._state_time > self.limits.state_timeout else self._state_fault

    def keep_alive(self, now: float) -> None:
        """Restart the timeout on the policy's process."""
        self._contact_time = now

    def stand_up(self, now: float, robot_time: float, pose: np.ndarray) -> None:
        """Move gradually to a pose and hold it. This clears a fault that is not permanent.

        Args:
            now: The host's clock [s].
            robot_time: The robot's clock [s].
            pose: (MOTOR_COUNT,) [rad].
        """
        if self.fault and self.fault.is_permanent:
            return
        self.fault = None
        if fault := self.get_condition(now) or (None if np.isfinite(pose).all() else Fault.NON_FINITE_ACTION):
            return self.damp(fault)
        ramps = [_Ramp(MotorCommand(pose, POSE_KP, POSE_KD), self.limits.ramp_duration)]
        if self.mode in (Mode.ACTIVE, Mode.STANDING):
            ramps = [ramps[0]._replace(duration=_HOLD_RAMP_DURATION)]
        else:  # the feet go under the body first
            position = get_motor_values(self._state, "q").astype(float)
            duration = max(0.1, np.abs(position - LYING_POSE).max() / _CROUCH_SPEED)
            ramps.insert(0, _Ramp(MotorCommand(LYING_POSE, POSE_KP, POSE_KD), duration))
            self._setpoint, self._ramps = MotorCommand(position, POSE_KP, POSE_KD), []
        self._start_ramps(Mode.STANDING_UP, robot_time, ramps)
        self.keep_alive(now)

    def set_target(self, command: MotorCommand) -> None:
        """Follow the policy's `command`. It is ignored unless the robot has stood up."""
        if self.mode not in (Mode.STANDING, Mode.ACTIVE):
            return
        if not all(np.isfinite(values).all() for values in command):
            return self.damp(Fault.NON_FINITE_ACTION)
        gains = np.clip(command.kp, 0, MAX_KP), np.clip(command.kd, 0, MAX_KD)
        self.mode, self._setpoint = Mode.ACTIVE, MotorCommand(self._clip_target(command.target), *gains)

    def lie_down(self, robot_time: float) -> None:
        """Move gradually to the lying pose, and then command damping."""
        if self._is_powered and self.mode != Mode.LYING_DOWN:
            ramp = _Ramp(MotorCommand(LYING_POSE, POSE_KP, POSE_KD), self.limits.ramp_duration)
            self._start_ramps(Mode.LYING_DOWN, robot_time, [ramp])

    def damp(self, fault: Fault) -> None:
        """Command damping at once. The first fault is kept, unless `fault` is permanent."""
        if self.fault is None or fault.is_permanent:
            self.fault = fault
        self.mode, self._ramps = Mode.DAMPING, []

    def check_timeouts(self, now: float) -> None:
        """Call it in every cycle, before passing on the new states and requests. A late cycle is a fault too."""
        timeout = self.limits.action_timeout if self.mode == Mode.ACTIVE else self.limits.hold_timeout
        has_stalled, self._check_time = now - self._check_time > self.limits.state_timeout, now
        if self._is_powered and (has_stalled or now - self._contact_time > timeout):
            self.damp(Fault.MISSED_DEADLINE)
        elif self._is_powered and now - self._state_time > self.limits.state_timeout:
            self.damp(Fault.STALE_STATE)

    def compute_command(self, robot_time: float) -> MotorCommand | None:
        """Return the command to send now, or None if nothing may be sent."""
        setpoint = self._advance_ramps(robot_time)
        if not self._is_powered:
            return None if self.mode == Mode.IDLE else DAMPING
        target, kp, kd = self._clip_target(setpoint.target), setpoint.kp, setpoint.kd
        # The motors run the PD law themselves, so the feedforward term cancels the torque in excess of the limit.
        torque = kp * (target - get_motor_values(self._state, "q")) - kd * get_motor_values(self._state, "dq")
        limit = self.limits.torque_fraction * self._motor_limits.torque
        return MotorCommand(target, kp, kd, np.clip(torque, -limit, limit) - torque)

    @property
    def _is_powered(self) -> bool:
        return self.mode not in (Mode.IDLE, Mode.DAMPING)

    def _clip_target(self, target: np.ndarray) -> np.ndarray:
        return np.clip(target, self._motor_limits.low, self._motor_limits.high)

    def _start_ramps(self, mode: Mode, robot_time: float, ramps: list[_Ramp]) -> None:
        self._setpoint = self._advance_ramps(robot_time)
        self.mode, self._ramps, self._ramp_start_time = mode, ramps, robot_time

    def _advance_ramps(self, robot_time: float) -> MotorCommand:
        while self._ramps:
            end, duration = self._ramps[0]
            if (fraction := (robot_time - self._ramp_start_time) / duration) < 1:
                weight = (1 - math.cos(math.pi * fraction)) / 2
                return MotorCommand(*(a + weight * (b - a) for a, b in zip(self._setpoint, end, strict=True)))
            self._setpoint, self._ramps, self._ramp_start_time = end, self._ramps[1:], self._ramp_start_time + duration
            if not self._ramps:
                self.mode = Mode.STANDING if self.mode == Mode.STANDING_UP else Mode.DAMPING
        return self._setpoint

    def _find_state_fault(self, state: np.ndarray) -> Fault | None:
        if is_stop_pressed(state):
            return Fault.STOP_BUTTON
        tilt, imu, battery_level = compute_tilt(state), state["imu_state"], get_battery_level(state)
        values = [get_motor_values(state, "q"), get_motor_values(state, "dq"), imu["gyroscope"], imu["accelerometer"]]
        if math.isnan(tilt) or not np.isfinite(np.concatenate(values)).all():
            return Fault.INVALID_STATE
        if tilt > self.limits.max_tilt:
            return Fault.TILT
        if get_temperatures(state).max() > self.limits.max_temperature:
            return Fault.HOT_MOTOR
        if battery_level is not None and battery_level < self.limits.min_battery:
            return Fault.LOW_BATTERY
        return None
