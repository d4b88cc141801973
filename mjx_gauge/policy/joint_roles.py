"""The role of each joint in a contract: driven by position or by velocity, or held at one pose."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.observation_terms import collapse_uniform, parse_distinct_names
from mjx_gauge.validation import FLOAT32_MAX, validate_choice, validate_floats, validate_keys, validate_list
from mjx_gauge.world.robot import Robot

_UNLIMITED = (-FLOAT32_MAX, FLOAT32_MAX)


@dataclasses.dataclass(frozen=True)
class HeldJoints:
    """The joints that a PD law keeps at one pose, whatever the action is. The other fields have one value for each."""

    joints: tuple[str, ...]
    pose: tuple[float, ...]  # [rad]
    kp: tuple[float, ...]  # [N m/rad]
    kd: tuple[float, ...]  # [N m s/rad]

    @classmethod
    def parse(cls, value: Any, robot: Robot) -> "HeldJoints | None":
        """Validate `value`, which is a mapping as in a contract file, an instance or None, against `robot`."""
        if value is None:
            return None
        value = vars(value) if isinstance(value, cls) else value
        validate_keys(value, "held_joints", ["joints", "pose", "kp", "kd"])
        joints = parse_joints(value["joints"], "held_joints.joints", robot)
        gains = (validate_floats(value[key], f"held_joints.{key}", len(joints), 0) for key in ("kp", "kd"))
        return cls(joints, validate_floats(value["pose"], "held_joints.pose", len(joints)), *gains)

    def to_dict(self) -> dict[str, Any]:
        """Return the mapping in a contract file."""
        return {"joints": list(self.joints)} | {key: collapse_uniform(vars(self)[key]) for key in ("pose", "kp", "kd")}


def parse_joints(names: Any, key: str, robot: Robot) -> tuple[str, ...]:
    """Validate `names`, the value of `key`, as a list of distinct joints of `robot`."""
    names = validate_list(names, key, "the robot's joint names in the network's order")
    return parse_distinct_names([validate_choice(name, f"{robot.name} joint", robot.joints) for name in names], key)


def parse_velocity_joints(names: Any, joints: Collection[str], robot: Robot) -> tuple[str, ...] | None:
    """Validate `names` as some of the driven `joints`. Return them in the robot's order, or None if there are none."""
    if names in (None, [], ()):
        return None
    velocity_joints = parse_joints(names, "velocity_joints", robot)
    if undriven := [joint for joint in velocity_joints if joint not in joints]:
        raise InputError(f"velocity_joints has {undriven[0]}, which is not in joints.")
    return tuple(sorted(velocity_joints, key=robot.joints.index))


def validate_joint_roles(joints: Sequence[str], held: HeldJoints | None, robot: Robot) -> None:
    """Raise InputError unless each actuated joint of `robot`, and no other, is either in `joints` or `held`."""
    powered = (*joints, *(held.joints if held else ()))
    if repeated := [joint for joint in joints if powered.count(joint) > 1]:
        raise InputError(f"{repeated[0]} is in both joints and held_joints.")
    if passive := [joint for joint in powered if joint in robot.passive_joints]:
        raise InputError(
            f"The model sets no torque limit for {passive[0]}, which has no actuator. "
            "Give torque_limits in a robot description."
        )
    if missing := [joint for joint in robot.joints if joint not in (*powered, *robot.passive_joints)]:
        raise InputError(
            f"joints lacks {', '.join(missing)}. A joint that the action does not drive belongs in held_joints."
        )


def get_target_ranges(joints: Sequence[str], velocity_joints: Collection[str], robot: Robot) -> list[list[float]]:
    """Return the lows and highs [rad] of `joints` on `robot`. `velocity_joints` and unlimited joints have none."""
    model_joints = map(robot.model.joint, joints)
    ranges = {joint.name: joint.range for joint in model_joints if joint.limited[0]}
    ranges |= {name: (low, high) for name, low, high in robot.joint_ranges}
    ranges |= dict.fromkeys(velocity_joints, _UNLIMITED)
    return np.transpose([ranges.get(joint, _UNLIMITED) for joint in joints]).tolist()
