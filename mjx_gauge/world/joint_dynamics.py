"""The description keys that `calibrate` fits: the joints' friction, damping and armature, and the motors' response."""

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from mjx_gauge.validation import validate_floats

MAX_ROBOT_LATENCY = 0.1  # [s]
# The attribute of an MJCF joint that each key replaces.
JOINT_ATTRIBUTES = {"joint_friction": "frictionloss", "joint_damping": "damping", "armature": "armature"}


def apply_joint_dynamics(spec: mujoco.MjSpec, joints: Sequence[str], description: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the keys, and write those of JOINT_ATTRIBUTES into the model.

    Args:
        spec: The model, which is modified.
        joints: The names of its actuated joints, in the order of the description's lists.
        description: A robot description.

    Returns:
        The validated value of each of these keys that `description` has, with `motor_strength` and `latency`.
    """
    values: dict[str, Any] = {
        key: validate_floats(description[key], key, len(joints), low=0.01 if key == "motor_strength" else 0)
        for key in (*JOINT_ATTRIBUTES, "motor_strength")
        if key in description
    }
    for key in JOINT_ATTRIBUTES.keys() & values.keys():
        for name, value in zip(joints, values[key], strict=True):
            joint, attribute = spec.joint(name), JOINT_ATTRIBUTES[key]
            if isinstance(coefficients := getattr(joint, attribute), np.ndarray):  # a polynomial, linear term first
                coefficients[0] = value
            else:
                setattr(joint, attribute, value)
    return values | ({"latency": description["latency"]} if "latency" in description else {})
