"""Writing a contract with a copy of the user's robot, so that its directory depends on no file outside it."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mjx_gauge.files import format_yaml, read_yaml
from mjx_gauge.policy.contract_resolver import CONTRACT_FILE
from mjx_gauge.policy.robot_files import PathValidator, list_robot_files

ROBOT_DIRECTORY = "robot"


def write_contract(
    directory: Path, content: Mapping[str, Any], validate_path: PathValidator = lambda path: None
) -> None:
    """Write a contract file, and copy the robot if the contract names it by an absolute path.

    Args:
        directory: The output directory, which must exist.
        content: The mapping of the contract file.
        validate_path: Called with each of the robot's files before it is copied.
    """
    if isinstance(robot := content.get("robot"), str) and os.path.isabs(robot):
        robot_path = copy_robot(Path(robot), directory / ROBOT_DIRECTORY, validate_path)
        content = {**content, "robot": robot_path.relative_to(directory).as_posix()}
    _write_yaml(directory / CONTRACT_FILE, content)


def copy_robot(path: Path, directory: Path, validate_path: PathValidator) -> Path:
    """Copy a robot's files with their relative layout.

    Args:
        path: A description, its directory, or an MJCF file.
        directory: The destination.
        validate_path: Called with each file before it is read.

    Returns:
        The copy of the description, or of the MJCF if there is none.
    """
    files = list_robot_files(path, validate_path)
    parent, dependencies = files.path.parent, files.dependencies
    # The copy keeps `parent`, whose name can be the robot's.
    root = os.path.commonpath([parent.parent, *dependencies.paths, *dependencies.directories])
    destinations = {file: directory / file.relative_to(root) for file in (files.path, *dependencies.paths)}
    for file, destination in destinations.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        if content := dependencies.get_relocatable_content(file):
            destination.write_bytes(content)
        else:
            shutil.copyfile(file, destination)
    if files.path != files.model_path:
        model = Path(os.path.relpath(files.model_path, parent)).as_posix()
        _write_yaml(destinations[files.path], read_yaml(files.path) | {"model": model})
    return destinations[files.path]


def _write_yaml(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(format_yaml(content), "utf-8")
