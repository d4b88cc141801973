"""The flags for reading a robot's log."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from mjx_gauge.cli.flags import add_option
from mjx_gauge.cli.session import print_message
from mjx_gauge.errors import InputError
from mjx_gauge.formatting import escape_control_characters
from mjx_gauge.validation import validate_float

if TYPE_CHECKING:
    from mjx_gauge.logs.robot_log import RobotLog
    from mjx_gauge.world.robot import Robot


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    """Add the log's path, as an argument or as `--log`, and the flags that `read_log_from_args` reads."""
    group = parser.add_argument_group("log")
    path_group = group.add_mutually_exclusive_group(required=True)
    path_group.add_argument("log_argument", nargs="?", type=Path, metavar="LOG", help="MCAP, a ROS 2 bag, CSV or NPZ")
    path_group.add_argument("--log", type=Path, metavar="LOG", help="the same")
    add_option(group, "--robot", "go2", "NAME_OR_FILE", "built-in, a description or an MJCF")
    group.add_argument("--start", type=float, metavar="S", help="skip the log's first S seconds")
    group.add_argument("--end", type=float, metavar="S", help="stop S seconds after the log's first row")
    group.add_argument(
        "--joint-order", nargs="+", metavar="JOINT", help="of unnamed joints: unitree, model, or the joints' names"
    )
    group.add_argument(
        "--topics", nargs="+", default=(), metavar="ROLE=TOPIC", help="of a bag; roles: lowstate, lowcmd, cmd_vel, odom"
    )


def get_log_path(args: argparse.Namespace) -> Path:
    """Return the path of the log."""
    return args.log or args.log_argument


def read_log_from_args(args: argparse.Namespace, robot: "Robot", path: Path | None = None) -> "RobotLog":
    """Read a log, and print its notes.

    Args:
        args: The flags of `add_log_flags`.
        robot: The robot that it was recorded on.
        path: Another log than that of `args`. It is read whole, not from `--start` to `--end`.

    Returns:
        The log.
    """
    from mjx_gauge.logs.readers import read_log

    if malformed := [text for text in args.topics if "=" not in text]:
        raise InputError(f"--topics takes ROLE=TOPIC, as in odom=/utlidar/robot_odom, not {malformed[0]}.")
    start, end = (
        None if value is None else validate_float(value, flag, 0)
        for flag, value in (("--start", args.start), ("--end", args.end))
    )
    topics = dict(text.split("=", 1) for text in args.topics)
    log = read_log(path or get_log_path(args), robot, joint_order=args.joint_order, topics=topics)
    for note in log.notes:
        print_message(escape_control_characters(note))
    return log if path else log.select_interval(start, end)
