"""Building a deploy config's files, and verifying them by reading them back."""

import tempfile
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.files import format_yaml, read_yaml
from mjx_gauge.policy.contract import Contract, load_contract
from mjx_gauge.policy.deploy_configs.fields import require_keys
from mjx_gauge.policy.deploy_export import FORMATS, rl_sar, unitree
from mjx_gauge.policy.deploy_export.common import CommandLimits, reject_common_features
from mjx_gauge.policy.deploy_export.equivalence import find_difference
from mjx_gauge.validation import validate_choice

BASE_FILE = "base.yaml"


def build_deploy_files(
    contract: Contract, format_name: str, limits: CommandLimits, directory: Path, model_name: str = "policy.pt"
) -> dict[str, str]:
    """Convert a contract to a deploy config that reads back as an equivalent contract. Nothing is written.

    Args:
        contract: The contract.
        format_name: One of FORMATS.
        limits: The command limits.
        directory: Where the files will be. rl_sar's config has its name, and follows a base.yaml in its parent.
        model_name: The name of the network's file, for rl_sar.

    Returns:
        The text of each file by its name, the config first.

    Raises:
        InputError: With the reason, if the format cannot express `contract`.
    """
    validate_choice(format_name, "format", FORMATS)
    companions: dict[str, Any] = {}
    try:
        reject_common_features(contract)
        if format_name == "rl_sar":
            contents, companions = _build_rl_sar_files(contract, limits, directory.resolve(), model_name)
        else:
            is_mjlab = format_name == "unitree_rl_mjlab"
            contents = {"deploy.yaml": unitree.build_config(contract, limits, is_mjlab=is_mjlab)}
        _verify_files(contract, limits, contents | companions)
    except InputError as error:
        raise InputError(f"{format_name} cannot express this contract: {str(error).removesuffix('.')}.") from error
    return {name: format_yaml(content) for name, content in contents.items()}


def _build_rl_sar_files(
    contract: Contract, limits: CommandLimits, directory: Path, model_name: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the content of the files to write, and of an existing base.yaml."""
    base_path = directory.parent / BASE_FILE
    if has_base := base_path.is_file():
        robot_name = directory.parent.name  # rl_sar finds a section by its path
        base = require_keys(require_keys(read_yaml(base_path), str(base_path), [robot_name])[robot_name], BASE_FILE)
    else:
        robot_name, base = contract.robot.name, rl_sar.build_base(contract)
    config = {
        "config.yaml": {f"{robot_name}/{directory.name}": rl_sar.build_config(contract, limits, base, model_name)}
    }
    base_file = {BASE_FILE: {robot_name: base}}
    return (config, base_file) if has_base else (config | base_file, {})


def _verify_files(contract: Contract, limits: CommandLimits, contents: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name, content in contents.items():
            Path(directory, name).write_text(format_yaml(content), "utf-8")
        restored = load_contract(Path(directory, next(iter(contents))), robot=contract.robot)
    if difference := find_difference(contract, restored):
        raise InputError(f"its config would read back with {difference}")
    if restored.training_ranges != {axis: tuple(pair) for axis, pair in limits.items()}:
        raise InputError(f"its config would read back with the command limits {restored.command_ranges}")
