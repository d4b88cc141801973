"""Reads a robot's log in any format."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.logs.array_log import read_csv, read_npz
from mjx_gauge.logs.bag_files import BAG_SUFFIXES
from mjx_gauge.logs.bag_log import TOPIC_ROLES, read_bag
from mjx_gauge.logs.robot_log import RobotLog
from mjx_gauge.logs.unitree_messages import list_motor_joints
from mjx_gauge.validation import validate_choice
from mjx_gauge.world.robot import Robot, load_robot

_RANGE_MARGIN = 1.0  # [rad] beyond a joint's range, for its median position


def read_log(
    path: str | Path,
    robot: str | Robot = "go2",
    *,
    joint_order: str | Sequence[str] | None = None,
    topics: Mapping[str, str] | None = None,
) -> RobotLog:
    """Read a log.

    Args:
        path: An .mcap, .db3 or .npz file, a ROS 2 bag's directory or its metadata.yaml, or a text table.
        robot: The robot that it was recorded on.
        joint_order: Of columns and arrays that do not name their joints: "unitree", "model" or the joints' names.
        topics: For a bag, the topic of any of the roles lowstate, lowcmd, cmd_vel and odom.

    Returns:
        At least one row, with the joints in the robot's order.
    """
    path, robot = Path(path).expanduser(), load_robot(robot)
    path = path.parent if path.name == "metadata.yaml" else path
    if not path.exists():
        raise InputError(f"The log {path} does not exist.")
    if path.suffix.lower() == ".bag":
        raise InputError(f"{path} is a ROS 1 bag. Convert it with rosbags-convert.")
    if path.is_dir() or path.suffix.lower() in BAG_SUFFIXES:
        topic_names = {validate_choice(role, "role", TOPIC_ROLES): name for role, name in (topics or {}).items()}
        log = read_bag(path, topic_names, list_motor_joints(robot.joints))
    else:
        read = read_npz if path.suffix.lower() == ".npz" else read_csv
        log = read(path, robot.joints, _resolve_joint_order(joint_order, robot))
    log = log.reorder_joints(robot.joints)
    _validate_positions(path, log, robot)
    return log


def _resolve_joint_order(order: str | Sequence[str] | None, robot: Robot) -> Sequence[str] | None:
    names = [order] if isinstance(order, str) else order
    if names is None:
        return None
    if len(names) == 1:
        orders = {"unitree": list_motor_joints(robot.joints), "model": robot.joints}
        return orders[validate_choice(names[0], "joint order", orders)]
    return [validate_choice(name, "joint", robot.joints) for name in names]


def _validate_positions(path: Path, log: RobotLog, robot: Robot) -> None:
    """Reject positions in degrees, or those of another robot."""
    model = robot.apply_joint_ranges().model
    for joint, positions in zip(robot.joints, () if log.joint_pos is None else log.joint_pos.T, strict=False):
        (low, high), known = model.joint(joint).range, positions[np.isfinite(positions)]
        median = np.median(known) if len(known) and model.joint(joint).limited else low
        if not low - _RANGE_MARGIN <= median <= high + _RANGE_MARGIN:
            raise InputError(
                f"{path}: the median position of {joint} is {median:.3g}, and the {robot.name}'s range is {low:.3g} to "
                f"{high:.3g} rad. Check --robot and the joint order. For degrees, add [deg] to the columns' names."
            )
