"""The fitted parameters, and their layout as a vector."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.world.joint_dynamics import MAX_ROBOT_LATENCY
from mjx_gauge.world.robot import Robot


class Parameters(NamedTuple):
    """The fields are keys of a robot description. Candidates add a first axis."""

    joint_friction: Any  # (nu,) [N m]
    joint_damping: Any  # (nu,) [N m s/rad]
    armature: Any  # (nu,) [kg m^2]
    motor_strength: Any  # (nu,)
    latency: Any  # () [s]

    @classmethod
    def from_robot(cls, robot: Robot) -> "Parameters":
        """Return the values that `robot` has."""
        model = robot.model
        joint_values = model.dof_frictionloss[6:], model.dof_damping[6:], model.dof_armature[6:], robot.motor_strength
        return cls._make(map(np.array, (*joint_values, robot.latency)))


class Kind(NamedTuple):
    """How one field of `Parameters` is fitted."""

    unit: str
    low: float
    high: float
    scale: float  # a large but plausible change, for motors of REFERENCE_TORQUE
    resolution: float  # an uncertainty up to this, or up to `relative_resolution` of the value, counts as determined
    relative_resolution: float
    scales_with_torque: bool


REFERENCE_TORQUE = 30.0  # [N m] the mean torque limit for which the values in KINDS hold
KINDS = {
    "joint_friction": Kind("N m", 0, 10, 1, 0.1, 0.5, True),
    "joint_damping": Kind("N m s/rad", 0, 10, 1, 0.1, 0.5, True),
    "armature": Kind("kg m^2", 0, 1, 0.04, 0.005, 0.5, True),
    "motor_strength": Kind("", 0.1, 3, 0.2, 0.15, 0, False),
    "latency": Kind("s", 0, MAX_ROBOT_LATENCY, 0.03, 0.004, 0, False),
}


@dataclasses.dataclass(frozen=True)
class Layout:
    """A vector holds each per-joint field for every group of joints, and then the latency."""

    robot: Robot
    per_joint: bool  # if false, a group is the corresponding joint of every leg

    @property
    def group_count(self) -> int:
        return self.robot.nu if self.per_joint else self.robot.joints_per_leg

    @property
    def labels(self) -> list[tuple[str, str]]:
        """The field and the group of each element. A group's name is the common suffix of its joints' names."""
        groups = []
        for index in range(self.group_count):
            joints = self.robot.joints[index :: self.group_count]
            suffixes = (joints[0][start:] for start in range(len(joints[0]) + 1))
            groups.append(next(text for text in suffixes if all(j.endswith(text) for j in joints)).strip("_-. "))
        if len(set(groups) - {""}) < len(groups):
            groups = [f"joint {index + 1} of each leg" for index in range(self.group_count)]
        return [(field, group) for field in Parameters._fields[:-1] for group in groups] + [("latency", "")]

    def get_setting(self, name: str) -> np.ndarray:
        """Return the numeric field `name` of `Kind`, for each element and the robot's size of motor."""
        ratio = np.mean(self.robot.torque_limits) / REFERENCE_TORQUE
        kinds = [KINDS[field] for field, _ in self.labels]
        is_relative = name == "relative_resolution"
        return np.array([getattr(k, name) * (ratio if k.scales_with_torque and not is_relative else 1) for k in kinds])

    def pack(self, parameters: Parameters) -> np.ndarray:
        """Return the vector of the means over each group."""
        means = [values.reshape(-1, self.group_count).mean(axis=0) for values in parameters[:-1]]
        return np.concatenate([*means, [parameters.latency]])

    def unpack(self, vectors: np.ndarray) -> Parameters:
        """Convert (..., elements) to parameters with the same leading axes."""
        fields = np.split(vectors[..., :-1], len(Parameters._fields) - 1, axis=-1)
        repeats = self.robot.nu // self.group_count
        return Parameters._make([*(np.tile(values, repeats) for values in fields), vectors[..., -1]])
