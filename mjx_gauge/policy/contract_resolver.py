"""Finding a contract: by name, in a file of any known kind, or beside a policy."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mjx_gauge.errors import InputError, make_unknown_name_error, quote_value
from mjx_gauge.files import DATA_DIRECTORY, read_yaml
from mjx_gauge.policy import deploy_configs
from mjx_gauge.policy.contract_migration import migrate_converted_contract
from mjx_gauge.policy.deploy_configs import isaac_env, isaac_io_descriptors, rl_sar
from mjx_gauge.policy.deploy_configs.context import ConfigContext, Unresolved
from mjx_gauge.policy.network.read import read_onnx_metadata
from mjx_gauge.policy.robot_files import PathValidator
from mjx_gauge.world.robot import list_builtin_robots

CONTRACT_FILE = "contract.yaml"
PER_JOINT = ("default_pose", "kp", "kd", "action_scale", "action_offset")
MAX_EXTENDS = 8
_BUILTIN_DIRECTORY = DATA_DIRECTORY / "policies" / "contracts"
# Names of files and directories that do not identify a policy.
_GENERIC_NAMES = ("contract", "config", "deploy", "policy", "env", "params", "io_descriptors")


class ContractSource(NamedTuple):
    content: dict[str, Any]  # the mapping of a contract file, not yet validated
    name: str
    origin: str


class ContractSelection(NamedTuple):
    """The flags `--contract` and `--robot` as one argument."""

    contract: str | None  # None for the one beside the policy
    robot: str


def list_builtin_contracts() -> list[str]:
    """List the contracts that ship with the package.

    Returns:
        Their names, sorted.
    """
    return sorted(path.stem for path in _BUILTIN_DIRECTORY.glob("*.yaml"))


def read_source(
    contract: Any, directory: Path, *, robot: Any = None, validate_path: PathValidator | None = None
) -> ContractSource:
    """Read a contract with all that it extends.

    Args:
        contract: A built-in name, a path or a mapping.
        directory: The base of relative paths in `contract` and `robot`.
        robot: The robot that replaces the contract's.
        validate_path: Called with each of the user's files before it is opened.

    Returns:
        The merged mapping, in which a robot's path is absolute.
    """
    robot = _resolve_robot(robot, directory)
    content, name, origin = _read_recursively(contract, directory, robot, validate_path, 0)
    if robot is not None:
        content, origin = content | {"robot": robot}, f"{origin}, with robot {getattr(robot, 'name', robot)}"
    for value in content.values():
        if isinstance(value, Unresolved):
            raise InputError(value.message)
    return ContractSource(content, name, origin)


def find_contract(policy: Path) -> Path | None:
    """Find the contract beside a policy.

    Args:
        policy: The policy's file or directory.

    Returns:
        The first contract file or deploy config, or None if there is none.
    """
    parent = policy.absolute().parent if policy.name in ("", "..") else policy.parent
    directories = [policy, parent] if policy.is_dir() else [parent]
    parents = [Path(os.path.normpath(directory / "..")) for directory in directories]
    for directory, parent_directory in zip(directories, parents, strict=True):
        for path in (directory / CONTRACT_FILE, directory / "deploy.yaml", directory / "params/deploy.yaml"):
            if path.is_file():
                return path
        if _is_rl_sar(directory / "config.yaml"):
            return directory / "config.yaml"
        if (parent_directory / "params/deploy.yaml").is_file():
            return parent_directory / "params/deploy.yaml"
    if policy.suffix.lower() == ".onnx" and "observation_names" in read_onnx_metadata(policy):
        return policy
    for relative_path in (isaac_env.RELATIVE_PATH, isaac_io_descriptors.RELATIVE_PATH):
        for directory, parent_directory in zip(directories, parents, strict=True):
            for path in (directory / relative_path.name, directory / relative_path, parent_directory / relative_path):
                if _is_isaac_lab(path):
                    return path
    return None


def _is_rl_sar(path: Path) -> bool:
    try:
        return path.is_file() and rl_sar.matches_config(read_yaml(path))
    except InputError:
        # Many tools write a config.yaml. One that cannot be read is an error only where rl_sar would keep it.
        if rl_sar.find_base(path):
            raise
        return False


def _is_isaac_lab(path: Path) -> bool:
    """mjlab and Conda also write an env.yaml. One that cannot be parsed is selected, so that its error is shown."""
    if not path.is_file():
        return False
    try:
        content = read_yaml(path)
    except InputError:
        return True
    return isaac_env.matches_config(content) or isaac_io_descriptors.matches_config(content)


def _read_recursively(
    contract: Any, directory: Path, robot: Any, validate_path: PathValidator | None, depth: int
) -> ContractSource:
    """`robot` is that of the outermost contract that names one. A deploy config takes its joint names from it."""
    source, directory = _read_single(contract, directory, robot, validate_path)
    content = dict(source.content)
    if "robot" in content:
        content["robot"] = _resolve_robot(content["robot"], directory)
    if "extends" not in content:
        return source._replace(content=content)
    if depth >= MAX_EXTENDS:
        raise InputError(f"{source.origin}: `extends` is circular, or nested more than {MAX_EXTENDS} deep.")
    robot = robot or content.get("robot")
    parent = _read_recursively(content.pop("extends"), directory, robot, validate_path, depth + 1)
    if content.get("joints", parent.content.get("joints")) != parent.content.get("joints"):
        lists = {key: parent.content.get(key) for key in PER_JOINT}
        for key in ("action_clip", "target_clip"):
            if isinstance(sides := parent.content.get(key), list):
                lists[key] = next((side for side in sides if isinstance(side, list)), None)
        if stale_keys := [key for key, value in lists.items() if isinstance(value, list) and key not in content]:
            raise InputError(
                f"{source.origin} changes joints, so it has to give {', '.join(stale_keys)} in that order too."
            )
    is_builtin = parent.name in list_builtin_contracts() and directory == _BUILTIN_DIRECTORY
    origin = source.origin if is_builtin else f"{source.origin}, which extends {parent.name} from {parent.origin}"
    return ContractSource(parent.content | content, source.name, origin)


def _read_single(
    contract: Any, directory: Path, robot: Any, validate_path: PathValidator | None
) -> tuple[ContractSource, Path]:
    """Read a contract without what it extends. Also return the base of its relative paths."""
    if isinstance(contract, Mapping):
        return ContractSource(dict(contract), "custom", "Python"), directory
    if not isinstance(contract, str | os.PathLike) or "\0" in str(contract):
        raise InputError(f"A contract should be a built-in name or the path of a file, not {quote_value(contract)}.")
    if contract in list_builtin_contracts():
        content = read_yaml(_BUILTIN_DIRECTORY / f"{contract}.yaml")
        return ContractSource(content, str(contract), "the built-in contracts"), _BUILTIN_DIRECTORY
    path = directory / os.path.expanduser(contract)
    if not os.path.lexists(path) and str(contract) == path.stem:
        raise make_unknown_name_error("contract", contract, list_builtin_contracts())
    path = path / CONTRACT_FILE if os.path.isdir(path) else path
    if validate_path:
        validate_path(path)
    context = ConfigContext(path, robot, validate_path)
    if path.suffix.lower() == ".onnx":
        content, origin = deploy_configs.convert_metadata(read_onnx_metadata(path), context)
    else:
        content, origin = deploy_configs.convert_config(read_yaml(path), context)
    if path.resolve().name == CONTRACT_FILE:
        content = migrate_converted_contract(content, path.resolve().parent, validate_path)
    names = [path.stem, *(parent.name for parent in path.resolve().parents)]
    name = next((name for name in names if name.lower() not in _GENERIC_NAMES), "") or path.stem
    return ContractSource(content, name, origin), path.parent


def _resolve_robot(robot: Any, directory: Path) -> Any:
    """Make a robot's path absolute. A name is returned unchanged."""
    if isinstance(robot, str | os.PathLike) and robot not in list_builtin_robots():
        if "\0" in str(robot):
            raise InputError(f"robot should be a built-in name or the path of a file, not {quote_value(robot)}.")
        path = directory / os.path.expanduser(robot)
        if os.path.exists(path) or robot != path.stem:
            return str(path.absolute())
    return robot
