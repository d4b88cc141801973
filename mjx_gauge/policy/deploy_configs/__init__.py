"""Other projects' training and deploy configs, converted to the mapping of a contract file."""

from collections.abc import Callable, Mapping
from typing import Any

from mjx_gauge.errors import InputError, prefix_errors
from mjx_gauge.policy.deploy_configs import fields, isaac_env, isaac_io_descriptors, mjlab, rl_sar, unitree
from mjx_gauge.policy.deploy_configs.context import ConfigContext, Unresolved

_READERS = {
    "Unitree deploy config": unitree,
    "Isaac Lab config": isaac_env,
    "Isaac Lab IO descriptors": isaac_io_descriptors,
    "rl_sar": rl_sar,
}


def convert_config(config: dict[str, Any], context: ConfigContext) -> tuple[dict[str, Any], str]:
    """Convert a YAML file's content to a contract's mapping.

    Args:
        config: The content of `context.path`.
        context: The file's path, and the robot if the user has named one.

    Returns:
        The mapping, and a description of its origin with all assumptions. A value that the config cannot give is
        `Unresolved`. A contract file is returned unchanged.
    """
    for kind, reader in _READERS.items():
        if reader.matches_config(config):
            return _run_reader(reader.read_config, kind, config, context)
    if "kps" in config or "default_angles" in config:
        raise InputError(
            f"{context.path} is a legged_gym deploy config. It lacks the observation terms and the joint names, which "
            "only its script knows. Write a contract file, or use a built-in contract."
        )
    if isinstance(config.get("scene"), Mapping) and "entities" in config["scene"]:
        raise InputError(f"{context.path} is mjlab's env.yaml. Give the run's deploy.yaml or its exported ONNX file.")
    return config, str(context.path)


def convert_metadata(metadata: Mapping[str, str], context: ConfigContext) -> tuple[dict[str, Any], str]:
    """Like `convert_config`, for the metadata that mjlab writes into an ONNX file."""
    return _run_reader(mjlab.read_metadata, "mjlab metadata", metadata, context)


def _run_reader(
    reader: Callable[[Any, ConfigContext], dict[str, Any]], kind: str, config: Any, context: ConfigContext
) -> tuple[dict[str, Any], str]:
    prefix = f"{context.path} ({kind})"
    with prefix_errors(prefix):
        content = reader(config, context)
        fields.validate_velocity_gains(content)
    for key, value in content.items():
        if isinstance(value, Unresolved):
            content[key] = Unresolved(f"{prefix}: {value.message}")
    paths = " with ".join(map(str, [context.path, *context.companion_paths]))
    assumptions = "; ".join(dict.fromkeys(context.assumptions))
    return content, f"{paths} ({kind}{'; assuming that ' if assumptions else ''}{assumptions})"
