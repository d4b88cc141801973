"""The state of reading one config: its robot, the other files read, the assumptions made, and deferred errors."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError, make_unknown_name_error
from mjx_gauge.files import read_yaml
from mjx_gauge.policy.robot_files import PathValidator, list_robot_files
from mjx_gauge.world.robot import Robot, list_builtin_robots, read_robot

ROBOT_ADVICE = "Name the robot with --robot, or with `robot` in a contract that `extends` this file."


@dataclasses.dataclass(frozen=True)
class Unresolved:
    """A contract value that a config cannot give. It is an error unless a contract that extends the config sets it."""

    message: str


@dataclasses.dataclass
class ConfigContext:
    path: Path
    robot: Any = None  # the user's choice, which replaces the config's
    validate_path: PathValidator | None = None
    assumptions: list[str] = dataclasses.field(default_factory=list)
    companion_paths: list[Path] = dataclasses.field(default_factory=list)

    def read_companion(self, *candidates: Path | None) -> dict[str, Any] | None:
        """Read the first of `candidates` that exists, and record it as a source of the contract."""
        for path in candidates:
            if path and path.is_file():
                if self.validate_path:
                    self.validate_path(path)
                self.companion_paths.append(path)
                return read_yaml(path)
        return None

    def select_robot(self, name: str | None, assumption: str | None = None) -> Any:
        """Return the contract's `robot`: the user's choice, or else the built-in robot that the config implies."""
        if self.robot is not None:
            return self.robot
        if name is None:
            raise InputError(f"It does not identify a built-in robot. {ROBOT_ADVICE}")
        if name not in list_builtin_robots():
            raise InputError(f"{make_unknown_name_error('robot', name, list_builtin_robots())} {ROBOT_ADVICE}")
        if assumption:
            self.assumptions.append(assumption)
        return name

    def load_robot(self, robot: Any) -> Robot:
        """Load the result of `select_robot`, for a config that does not list the joint names."""
        if self.validate_path and isinstance(robot, str) and os.path.isabs(robot):
            list_robot_files(Path(robot), self.validate_path)
        return read_robot(robot)

    def defer_error(self, keys: Sequence[str], read_values: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return `read_values()`. If that raises, return `keys` as unresolved, with the contract that supplies them."""
        try:
            return read_values()
        except InputError as error:
            lines = " and ".join(f"`{key}: ...`" for key in keys)
            extra = ", and with `history` and `observation_joints` if they apply" if "observations" in keys else ""
            advice = f"Write a contract.yaml with `extends: {self.path.absolute()}`, and {lines} as in training{extra}."
            return dict.fromkeys(keys, Unresolved(f"{error} {advice}"))
