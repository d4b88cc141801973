"""The IO descriptors that Isaac Lab exports with `--export_io_descriptors`. They list joints by name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.policy.deploy_configs import fields
from mjx_gauge.policy.deploy_configs.context import ConfigContext
from mjx_gauge.policy.deploy_configs.fields import get_section, require_keys, validate_joint_names
from mjx_gauge.policy.deploy_configs.isaac_observations import (
    concatenate_groups,
    get_builtin_name,
    get_term_name,
    select_groups,
)
from mjx_gauge.policy.observation_terms import JOINT_TERMS, TERM_KINDS
from mjx_gauge.validation import validate_floats, validate_list
from mjx_gauge.world.robot import list_builtin_robots, load_robot

RELATIVE_PATH = Path("io_descriptors/IO_descriptors.yaml")  # in a run's log directory
_JOINT_LIMIT_TOLERANCE = 0.15  # [rad]; each built-in robot has a limit that is over 0.8 from the other's


def matches_config(config: Mapping[str, Any]) -> bool:
    """Return whether `config` holds Isaac Lab's IO descriptors."""
    return "articulations" in config and "actions" in config


def read_agent_config(context: ConfigContext) -> Mapping[str, Any]:
    """Read the run's agent.yaml, which selects the observation groups and clips the action.

    Args:
        context: Has the path of env.yaml or of the descriptors.

    Returns:
        The file's content, which is empty if there is no such file.
    """
    directory = context.path.parent
    candidates = directory / "agent.yaml", Path(os.path.normpath(directory / "../params/agent.yaml"))
    return context.read_companion(*candidates) or {}


def read_action_clip(agent: Mapping[str, Any]) -> dict[str, Any]:
    """Return the key `action_clip` for rsl_rl's `clip_actions`."""
    return {} if agent.get("clip_actions") in (None, np.inf) else {"action_clip": agent["clip_actions"]}


def is_velocity_action(class_name: Any, name: str) -> bool:
    """Return whether the action term `name` drives velocities or positions. Any other class is rejected."""
    if get_builtin_name(class_name) not in ("JointPositionAction", "JointVelocityAction"):
        raise InputError(
            f"The action {quote_value(name)} is the unsupported class {class_name!s:.200}. "
            "Supported are Isaac Lab's own JointPositionAction and JointVelocityAction."
        )
    return get_builtin_name(class_name) == "JointVelocityAction"


def get_articulation(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the robot's entry under `articulations`."""
    articulations = get_section(config, "articulations")
    name = next(iter(articulations)) if len(articulations) == 1 else "robot"
    return require_keys(articulations.get(name), "articulations.robot", ["joint_names"])


def read_config(config: Mapping[str, Any], context: ConfigContext) -> dict[str, Any]:
    """Convert the descriptors."""
    articulation, agent = get_articulation(config), read_agent_config(context)
    sim_joints = validate_joint_names(articulation["joint_names"], "The articulation's joint_names")
    contract = _read_actions(config["actions"])
    if unknown_joints := [joint for joint in contract["joints"] if joint not in sim_joints]:
        raise InputError(f"The action's joint {quote_value(unknown_joints[0])} is not in the articulation.")

    def read_list(key: str, joints: list[str]) -> list[float]:
        values = validate_floats(require_keys(articulation, "The articulation", [key])[key], key, len(sim_joints))
        return [values[sim_joints.index(joint)] for joint in joints]

    def read_gains(joints: list[str]) -> tuple[list, list]:
        return read_list("default_joint_stiffness", joints), read_list("default_joint_damping", joints)

    pose = dict(zip(sim_joints, read_list("default_joint_pos", sim_joints), strict=True))
    robot = _identify_robot(sim_joints, articulation.get("default_joint_pos_limits"))
    return contract | {
        "robot": context.select_robot(robot, f"the robot is {robot}"),
        "control_dt": require_keys(config.get("scene"), "scene", ["dt"])["dt"],
        "default_pose": [pose[joint] for joint in contract["joints"]],
        **read_action_clip(agent),
        **fields.read_gains_and_held_joints(context, contract["joints"], pose, read_gains),
        **context.defer_error(["observations"], lambda: _read_observations(config, agent, sim_joints, contract)),
    }


def _read_actions(entries: Any) -> dict[str, Any]:
    actions = []
    for entry in validate_list(entries, "actions", "descriptors"):
        class_name = require_keys(entry, "An action", ["full_path"])["full_path"]
        is_velocity = is_velocity_action(class_name, str(entry.get("name")))
        require_keys(entry, "An action", ["joint_names", "scale", "offset"])
        joints = validate_list(entry["joint_names"], "An action's joint_names", "names", allow_empty=True)
        if entry.get("shape") not in (None, [len(joints)]):
            raise InputError(f"An action has shape {quote_value(entry['shape'])} for {len(joints)} joints.")
        scale = entry["scale"]
        if isinstance(scale, list) and scale and isinstance(scale[0], list):  # one row per training env
            scale = scale[0]
        settings = {"scale": scale, "offset": entry["offset"], "clip": entry.get("clip") or None}
        actions.append(fields.parse_action(settings, joints, is_velocity=is_velocity))
    return fields.merge_actions(actions)


def _identify_robot(joints: list[str], limits: Any) -> str | None:
    """Of the built-in robots with these joint names, return the one with these limits, or else the Go2."""
    candidates = [robot for robot in map(load_robot, list_builtin_robots()) if set(robot.joints) == set(joints)]
    if limits is not None:
        limits = np.transpose(fields.parse_joint_clips(limits, "default_joint_pos_limits", len(joints)))
        for robot in candidates:
            if np.abs(limits - [robot.model.joint(joint).range for joint in joints]).max() < _JOINT_LIMIT_TOLERANCE:
                return robot.source
    return "go2" if candidates else None


def _read_observations(
    config: Mapping[str, Any], agent: Mapping[str, Any], sim_joints: list[str], contract: Mapping[str, Any]
) -> dict[str, Any]:
    observations, groups = get_section(config, "observations"), []
    for group_name in select_groups(observations, agent):
        entries = validate_list(observations[group_name], f"observations.{group_name}", "descriptors", allow_empty=True)
        terms = [_read_term(entry, sim_joints, contract["joints"]) for entry in entries]
        overloads = [get_section(entry, "overloads") for entry in entries]
        has_frames = any(item.get("history_length") and item.get("flatten_history_dim") is False for item in overloads)
        lengths = [item.get("history_length") for item in overloads]
        fields.assign_histories(terms, lengths, "flatten_history_dim false" if has_frames else None)
        groups.append(terms)
    return concatenate_groups(groups, contract)


def _read_term(entry: Any, sim_joints: list[str], action_joints: list[str]) -> dict[str, Any]:
    name = str(require_keys(entry, "An observation", ["full_path"]).get("name"))
    overloads = get_section(entry, "overloads")
    term = get_term_name(entry["full_path"], name)
    if term == "height_scan" or str(get_builtin_name(entry["full_path"])).startswith("imu_"):
        raise InputError(f"The descriptor of {name} lacks its sensor's settings, which the run's env.yaml has.")
    fields.reject_settings(overloads, name, ["clip", "scale", "history_length", "flatten_history_dim"])
    fields.reject_settings({"modifiers": get_section(entry, "extras").get("modifiers")}, name, ())
    if any(validate_floats(entry.get("joint_vel_offsets") or 0, f"{name}: joint_vel_offsets", None)):
        raise InputError(f"{name} has joint_vel_offsets that are not zero.")
    options = fields.read_clip_and_scale(overloads, name)
    if term in JOINT_TERMS:
        options["joints"] = validate_joint_names(entry.get("joint_names", sim_joints), f"{name}: joint_names")
    width = TERM_KINDS[term].width or len(options.get("joints", action_joints))  # `last_action` has neither
    if entry.get("shape") not in (None, [width]):
        raise InputError(f"{name} has shape {quote_value(entry['shape'])}, but {term} has {width} values.")
    return {"term": term, **options}
