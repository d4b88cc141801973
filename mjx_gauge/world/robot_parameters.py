"""A robot's parameters: each from its description, or else from its MJCF."""

from typing import Any

import mujoco
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.validation import validate_choice, validate_floats
from mjx_gauge.world import topology
from mjx_gauge.world.geometry import make_upright_data
from mjx_gauge.world.robot_description import RobotDescription
from mjx_gauge.world.torque_limits import read_torque_limits


def validate_joint_ranges(ranges: dict[str, tuple[float, ...]], joints: tuple[str, ...]) -> tuple:
    """Return a description's `ranges` [rad] as `Robot.joint_ranges`, in the order of `joints`."""
    for name, (low, high) in ranges.items():
        validate_choice(name, "joint", joints)
        if low >= high:
            raise InputError(f"joint_ranges.{name} should be a lower and a higher angle, not {low:g} and {high:g}.")
    return tuple((name, *ranges[name]) for name in joints if name in ranges)


def resolve_parameters(model: mujoco.MjModel, description: RobotDescription) -> dict[str, Any]:
    """Return the fields of `Robot` that come from the description or else the model. `sha256` depends on the order."""
    joints = [model.joint(joint).name for joint in range(1, model.njnt)]
    imu = np.zeros(3)
    if (site := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "imu")) >= 0:
        imu = make_upright_data(model).site_xpos[site].round(9) + 0.0
    if "torque_limits" in description:
        limits = validate_floats(description["torque_limits"], "torque_limits", len(joints), 0.001)
        passive_joints: tuple[str, ...] = ()
    else:
        limits, passive_joints = read_torque_limits(model)
    ordered = dict.fromkeys([*(joints[index] for index in topology.list_actuated_joints(model)), *joints])
    pose = description.get("standing_pose")
    return {
        "torque_limits": limits,
        "spawn_height": description.get("spawn_height"),
        "standing_pose": _get_key_pose(model) if pose is None else validate_floats(pose, "standing_pose", len(joints)),
        "imu": description.get("imu", tuple(imu.tolist())),
        "actuator_joints": tuple(joint for joint in ordered if joint not in passive_joints),
    }


def _get_key_pose(model: mujoco.MjModel) -> tuple[float, ...]:
    """Return the pose of the keyframe `home`, or else the first. It is empty if a joint is at or beyond a limit that it
    is not at in `qpos0`, as in a folded pose."""
    if not model.nkey:
        return ()
    pose = model.key_qpos[max(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home"), 0), 7:]
    low, high = model.jnt_range[1:].T
    is_folded = model.jnt_limited[1:] & ((pose <= low) | (pose >= high)) & (pose != model.qpos0[7:])
    return () if is_folded.any() else tuple(pose.tolist())


def get_rest_pose(model: mujoco.MjModel) -> tuple[float, ...]:
    """Return the pose within the joint ranges that is nearest to `qpos0`."""
    pose = model.qpos0[7:]
    return tuple(np.where(model.jnt_limited[1:], np.clip(pose, *model.jnt_range[1:].T), pose).tolist())
