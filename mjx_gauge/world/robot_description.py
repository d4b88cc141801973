"""A robot's files: the schema of its description, and the MJCF with its includes and assets."""

import hashlib
import io
import json
import os
from pathlib import Path
from typing import Annotated, Any, Required, TypedDict

from mjx_gauge.errors import InputError
from mjx_gauge.files import read_yaml
from mjx_gauge.validation import Constraint, validate_float, validate_floats, validate_schema
from mjx_gauge.world.joint_dynamics import MAX_ROBOT_LATENCY
from mjx_gauge.world.mjcf_files import ModelFiles

MJCF_SUFFIXES = (".xml", ".mjcf")
SPAWN_HEIGHT_RANGE = (0.01, 3.0)  # [m]

_Text = Annotated[str, Constraint(lambda value, name: str(value))]  # YAML reads a name such as 2025 as a number


class RobotDescription(TypedDict, total=False):
    """The content of a description file. The model supplies the default for a key that is absent."""

    model: Required[_Text]
    name: _Text
    spawn_height: Annotated[float, Constraint(validate_float, *SPAWN_HEIGHT_RANGE)]
    standing_pose: Any  # per-joint values are validated with the model, which gives their number
    torque_limits: Any
    joint_ranges: dict[str, Annotated[tuple[float, ...], Constraint(validate_floats, 2)]]
    feet: list[str] | None
    imu: Annotated[tuple[float, ...], Constraint(validate_floats, 3)]
    motors: Any  # validated by `MotorRatings.parse`
    latency: Annotated[float, Constraint(validate_float, 0, MAX_ROBOT_LATENCY)]
    # Validated by `apply_joint_dynamics`.
    joint_friction: Any
    joint_damping: Any
    armature: Any
    motor_strength: Any


def is_mjcf(path: Path) -> bool:
    """Distinguish a model from a description.

    Args:
        path: It need not exist.

    Returns:
        Whether its suffix is that of an MJCF file.
    """
    return path.suffix.lower() in MJCF_SUFFIXES


def read_description(path: Path) -> RobotDescription:
    """Read and validate a robot description.

    Args:
        path: A description file, or an MJCF file, which is equivalent to a description with only the key `model`.

    Returns:
        The description, in which `name` is always present.
    """
    if path.suffix.lower() == ".urdf":
        raise InputError(f"{path} is a URDF file. Convert it to MJCF, and give the base a free joint.")
    content: dict[str, Any] = {"model": path.name} if is_mjcf(path) else read_yaml(path)
    description = validate_schema(content, str(path), RobotDescription)
    generic_stems = ("robot", "scene") if is_mjcf(path) else ("robot",)
    description.setdefault("name", path.parent.name if path.stem in generic_stems else path.stem)
    return description


def hash_model_files(model_path: Path) -> str:
    """Return the SHA-256 of an MJCF file and of every file that it includes or uses as an asset."""
    model_path, digests = Path(os.path.abspath(model_path)), {}
    files = ModelFiles(model_path)
    try:
        for path in filter(os.path.isfile, files.paths):  # compiling reports a missing file
            content = files.get_relocatable_content(path)  # so that a copy has the same hash
            with io.BytesIO(content) if content else path.open("rb") as file:
                name = "" if path == model_path else Path(os.path.relpath(path, model_path.parent)).as_posix()
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise make_model_error(model_path, error) from error
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def make_model_error(model_path: Path, cause: Exception) -> InputError:
    """Return the error for an MJCF file that MuJoCo rejects, with its message on one line."""
    return InputError(f"MuJoCo cannot load {model_path}: {' '.join(str(cause).split())}")
