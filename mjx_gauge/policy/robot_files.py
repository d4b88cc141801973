"""Listing the files that make up a user's robot, without compiling it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.world.mjcf_files import ModelFiles
from mjx_gauge.world.robot_description import read_description

PathValidator = Callable[[Path], None]  # raises InputError for a path that may not be read


class RobotFiles(NamedTuple):
    path: Path  # the description, or the MJCF of a robot that has none
    model_path: Path
    dependencies: ModelFiles  # the model, its includes and its assets


def list_robot_files(path: Path, validate_path: PathValidator) -> RobotFiles:
    """List the files of a robot without compiling it.

    Args:
        path: A description, its directory, or an MJCF file.
        validate_path: Called with each file.

    Returns:
        The absolute paths.
    """

    def require_file(file: Path) -> Path:
        validate_path(file)
        if not os.path.isfile(file):
            raise InputError(f"The robot needs {file}, which does not exist or is not a file.")
        return file

    path = require_file(path / "robot.yaml" if os.path.isdir(path) else path).resolve()
    model_path = require_file(Path(os.path.abspath(path.parent / read_description(path)["model"])))
    return RobotFiles(path, model_path, ModelFiles(model_path, require_file))
