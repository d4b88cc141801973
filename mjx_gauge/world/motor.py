"""A robot's motors: the torque-speed curve that the physics applies, and the ratings that risk checks use."""

from typing import Any, NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.validation import validate_floats, validate_keys
from mjx_gauge.world.sourced_value import SourcedValue, parse_sourced_value

_MIN_RATING = 0.001


class TorqueSpeedCurve(NamedTuple):
    """The torque available at a joint: constant up to `corner_speed`, then falling linearly. Each field is (nu,)."""

    driving_torque: Any  # [N m] in the direction of motion
    braking_torque: Any  # [N m] against it, and at rest
    corner_speed: Any  # [rad/s]
    no_load_speed: Any  # [rad/s] at which the torque reaches zero


def _parse_curve(value: Any, name: str, joint_count: int, low: float) -> TorqueSpeedCurve:
    validate_keys(value, name, ["driving_torque", "no_load_speed"], ["braking_torque", "corner_speed"])
    value = {"braking_torque": value["driving_torque"], "corner_speed": 0} | value
    lowest = dict.fromkeys(value, low) | {"corner_speed": 0}
    curve = TorqueSpeedCurve(
        **{key: validate_floats(value[key], f"{name}.{key}", joint_count, lowest[key]) for key in value}
    )
    for corner_speed, no_load_speed in zip(curve.corner_speed, curve.no_load_speed, strict=True):
        if corner_speed >= no_load_speed:
            raise InputError(f"{name}: corner_speed {corner_speed:g} should be below no_load_speed {no_load_speed:g}.")
    return curve


class MotorRatings(NamedTuple):
    """Each value is (nu,), at the joint and in the robot's joint order."""

    continuous_torque: SourcedValue  # [N m] whose steady-state temperature is the motor's limit
    thermal_time_constant: SourcedValue  # [s]
    speed_limit: SourcedValue | None = None  # [rad/s]
    torque_speed_curve: SourcedValue | None = None  # of a TorqueSpeedCurve; without one, speed does not limit torque

    @classmethod
    def parse(cls, description: Any, torque_limits: tuple[float, ...]) -> "MotorRatings":
        """Validate the key `motors`. An absent `continuous_torque` is derived from `torque_limits` (nu,) [N m]."""
        validate_keys(description, "motors", (), cls._fields)
        torque = SourcedValue(tuple(limit / 3 for limit in torque_limits), "a third of the peak", assumed=True)
        duration = SourcedValue((300.0,) * len(torque_limits), "a guess for a small motor without a fan", assumed=True)
        ratings = {"continuous_torque": torque, "thermal_time_constant": duration}
        for key, entry in description.items():
            parse_value = _parse_curve if key == "torque_speed_curve" else validate_floats
            ratings[key] = parse_sourced_value(entry, f"motors: {key}", parse_value, len(torque_limits), _MIN_RATING)
        return cls(**ratings)
