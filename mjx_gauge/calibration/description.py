"""Writes the robot description of a calibration."""

import os
from pathlib import Path

import numpy as np

from mjx_gauge.calibration.parameters import KINDS, Parameters
from mjx_gauge.calibration.summary import round_value
from mjx_gauge.files import DATA_DIRECTORY, format_yaml, read_yaml, write_text
from mjx_gauge.policy.contract_export import ROBOT_DIRECTORY, copy_robot
from mjx_gauge.policy.robot_files import list_robot_files
from mjx_gauge.world.robot import Robot, list_builtin_robots
from mjx_gauge.world.robot_description import is_mjcf

DESCRIPTION_FILE = "robot.yaml"
_NAME_SUFFIX = "_calibrated"


def write_description(directory: Path, robot: Robot, parameters: Parameters) -> Path:
    """Write a description of `robot` with `parameters`, and a copy of its model, so that `directory` can be moved.

    Args:
        directory: The output directory. Files from an earlier call are replaced.
        robot: The robot that was fitted.
        parameters: The fitted values.

    Returns:
        The description's path.
    """
    is_builtin = robot.source in list_builtin_robots()
    source = DATA_DIRECTORY / "resources" / robot.source if is_builtin else Path(robot.source)
    files = list_robot_files(source, lambda path: None)
    is_inside = files.model_path.is_relative_to(directory.resolve())  # as when an earlier result is fitted again
    path = files.path if is_inside else copy_robot(source, directory.resolve() / ROBOT_DIRECTORY, lambda path: None)
    content = {"model": path.name} if is_mjcf(path) else read_yaml(path)
    if not (is_mjcf(path) or is_inside):
        path.unlink()  # the copied description lacks the fitted values
    model = Path(os.path.relpath(path.parent / str(content["model"]), directory.resolve())).as_posix()
    content = {key: value for key, value in content.items() if key not in KINDS}
    content |= {"model": model, "name": robot.name.removesuffix(_NAME_SUFFIX) + _NAME_SUFFIX}
    text = format_yaml(content) + "# Fitted by `mjx-gauge calibrate`. Lists follow the model's joint order.\n"
    for key, values in parameters._asdict().items():
        numbers = ", ".join(np.format_float_positional(round_value(value), trim="0") for value in np.ravel(values))
        unit = f"  # [{KINDS[key].unit}]" if KINDS[key].unit else ""
        text += f"{key}: {f'[{numbers}]' if np.ndim(values) else numbers}{unit}\n"
    write_text(directory / DESCRIPTION_FILE, text)
    return directory / DESCRIPTION_FILE
