"""rl_sar's config.yaml, in each of its layouts.

From oldest to newest: one file with a section per robot; a section `ROBOT_FRAMEWORK`; a section `ROBOT/NAME` that has
its own control rate and controller names; and the same with `joint_mapping` and the robot's base.yaml.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.policy.deploy_configs import fields
from mjx_gauge.policy.deploy_configs.context import ConfigContext
from mjx_gauge.policy.deploy_configs.fields import require_keys, select_joints
from mjx_gauge.policy.observation_terms import collapse_uniform
from mjx_gauge.validation import (
    validate_bool,
    validate_choice,
    validate_float,
    validate_floats,
    validate_int,
    validate_list,
)
from mjx_gauge.world.robot import Robot, list_builtin_robots

# rl_sar's name: the term, and the key that holds its scale.
TERMS = {
    "lin_vel": ("base_lin_vel", "lin_vel_scale"),
    "ang_vel": ("base_ang_vel", "ang_vel_scale"),
    "ang_vel_body": ("base_ang_vel", "ang_vel_scale"),
    "ang_vel_world": ("base_ang_vel", "ang_vel_scale"),  # names the simulator's frame; the network gets the base's
    "gravity_vec": ("projected_gravity", None),
    "commands": ("command", "commands_scale"),
    "dof_pos": ("joint_pos_rel", "dof_pos_scale"),
    "dof_vel": ("joint_vel", "dof_vel_scale"),
    "actions": ("last_action", None),
}
_KNOWN_KEYS = (
    *("observations", "observations_history", "observations_history_priority", "use_history", "clip_obs"),
    *("action_scale", "action_scale_wheel", "clip_actions", "clip_actions_lower", "clip_actions_upper"),
)
_FORWARD_HISTORY_COMMENT = b"0 is the latest observation"


def matches_config(config: Mapping[str, Any]) -> bool:
    """Return whether `config` is one of rl_sar's."""
    sections = [section for section in config.values() if isinstance(section, Mapping)]
    if len(config) == len(sections) == 1:
        return not {"rl_kp", "observations", "num_of_dofs"}.isdisjoint(sections[0])
    return "extends" not in config and any("rl_kp" in section for section in (config, *sections))


def find_base(config_path: Path) -> Path | None:
    """Return the base.yaml that goes with a config.yaml."""
    directory = config_path.resolve().parent
    return next((path for path in (directory / "base.yaml", directory.parent / "base.yaml") if path.is_file()), None)


def read_config(content: Mapping[str, Any], context: ConfigContext) -> dict[str, Any]:
    """Convert the config, whose lists are in the network's joint order."""
    if context.path.name == "base.yaml":
        raise InputError("It is rl_sar's file for the robot. Give the policy's config.yaml, which finds it.")
    title, config = _select_section(content, context)
    robot_name = title.split("/")[0].removesuffix("_isaacgym").removesuffix("_isaacsim")
    fields.reject_top_level_settings(config, _KNOWN_KEYS)
    require_keys(config, "It", ["default_dof_pos", "rl_kp", "rl_kd", "action_scale"])
    base = _read_base(config, robot_name, context)
    robot = context.select_robot(robot_name)
    joints = _read_joints(config, base, context.load_robot(robot), context)
    count = len(joints)

    # A config with `rows` lists its joints leg by leg, and rl_sar transposes the lists for Isaac Sim's order.
    order = list(range(count))
    if config.get("framework") == "isaacsim" and "rows" in config:
        row_count = validate_int(config["rows"], "rows", 1, count)
        order.sort(key=lambda index: index % (count // row_count))
    joints = select_joints(joints, order, "joint_controller_names")

    def read_list(key: str) -> list[float]:
        return select_joints(validate_floats(config[key], key, count), order, key)

    def read_control_dt() -> dict[str, float]:
        timing = require_keys({**base, **config}, "It", ["dt", "decimation"])
        return {"control_dt": validate_float(timing["dt"], "dt") * validate_float(timing["decimation"], "decimation")}

    scales = _reduce_hip_scale(read_list("action_scale"), config)
    contract = {
        "joints": joints,
        "robot": robot,
        "default_pose": read_list("default_dof_pos"),
        "observation_clip": None if config.get("clip_obs") == math.inf else config.get("clip_obs"),
        "action_clip": config.get("clip_actions"),
        **context.defer_error(["observations"], lambda: _read_observations(config, title, context)),
        **context.defer_error(["history"], lambda: _read_history(config, title, context)),
        **context.defer_error(["control_dt"], read_control_dt),
        **context.defer_error(["kp", "kd"], lambda: fields.validate_gains(read_list("rl_kp"), read_list("rl_kd"))),
    }
    if wheel_indices := {**base, **config}.get("wheel_indices"):
        contract["velocity_joints"] = select_joints(joints, wheel_indices, "wheel_indices")
        if "action_scale_wheel" in config and not isinstance(config["action_scale"], list):
            wheel_scale = validate_float(config["action_scale_wheel"], "action_scale_wheel")
            for joint in contract["velocity_joints"]:
                scales[joints.index(joint)] = wheel_scale
    contract["action_scale"] = collapse_uniform(tuple(scales))  # a scalar stays valid if `extends` reorders the joints
    if isinstance(ranges := config.get("command_ranges"), Mapping):  # written by `export`
        contract |= fields.read_command_ranges({"ranges": ranges})
    if config.get("clip_actions_lower") and config.get("clip_actions_upper"):
        contract["action_clip"] = [read_list("clip_actions_lower"), read_list("clip_actions_upper")]
    return contract


def _select_section(content: Mapping[str, Any], context: ConfigContext) -> tuple[str, Mapping[str, Any]]:
    sections = {str(title): section for title, section in content.items() if isinstance(section, Mapping)}
    if "rl_kp" in content:
        raise InputError(
            "It is an rl_sar config without its section key, which gives the robot and rl_sar's version. Indent it "
            "under the key that it had, such as `go2_isaacgym:` or `go2/NAME:`."
        )
    titles = list(sections)
    if len(titles) > 1:
        robots = list_builtin_robots() if context.robot is None else [context.robot]
        titles = [title for title in titles if title in robots]
    if len(titles) != 1:
        raise InputError(
            f"It is an older rl_sar config with one section per robot: {quote_value(list(sections))}. Select a "
            "built-in robot's section with --robot, or copy one section to its own file."
        )
    return titles[0], sections[titles[0]]


def _read_base(config: Mapping[str, Any], robot_name: str, context: ConfigContext) -> Mapping[str, Any]:
    """Return the robot's section of base.yaml, or nothing for a config that does not depend on it."""
    has_joint_names = "joint_controller_names" in config and "joint_mapping" not in config
    if has_joint_names and "dt" in config:
        return {}
    if (content := context.read_companion(find_base(context.path))) is not None:
        return require_keys(require_keys(content, "base.yaml", [robot_name])[robot_name], "base.yaml")
    if not has_joint_names:
        raise InputError(
            "It lacks the control rate and the joint names. They are in rl_sar's base.yaml: put that beside it, or "
            "in the parent directory."
        )
    return {}


def _read_joints(config: Mapping[str, Any], base: Mapping[str, Any], robot: Robot, context: ConfigContext) -> list[str]:
    """Return the robot's joint names in the order of the config's lists."""
    if config.get("state_mapping") != config.get("command_mapping"):
        raise InputError("state_mapping differs from command_mapping. Write a contract with observation_joints.")
    if "joint_controller_names" in config and "joint_mapping" not in config:
        return read_joint_names({"joint_controller_names": config["joint_controller_names"]}, robot, context)
    mapping_key = "command_mapping" if "command_mapping" in config else "joint_mapping"
    names = read_joint_names(base, robot, context)
    return select_joints(names, require_keys(config, "It", [mapping_key])[mapping_key], mapping_key)


def read_joint_names(base: Mapping[str, Any], robot: Robot, context: ConfigContext | None = None) -> list[str]:
    """Return the joints of `robot` in the motor order of `base`, a section of base.yaml. `context` gets assumptions."""
    has_only_controllers = "joint_controller_names" in base and not base.get("joint_names")
    key = "joint_controller_names" if has_only_controllers else "joint_names"
    names = fields.validate_joint_names(require_keys(base, "base.yaml", [key])[key], key)
    return _match_actuators([name.replace("_controller", "_joint") for name in names], robot, context)


def _match_actuators(names: list[str], robot: Robot, context: ConfigContext | None) -> list[str]:
    """Replace the `names` that `robot` lacks by index, as rl_sar's MuJoCo simulator addresses the actuators."""
    unknown = [name for name in names if name not in robot.joints]
    if not unknown or len(names) != len(robot.actuator_joints):
        return names  # the contract reports an unknown name
    pairs = list(zip(names, robot.actuator_joints, strict=True))
    if conflicts := [(name, joint) for name, joint in pairs if name in robot.joints and name != joint]:
        raise InputError(
            f"{robot.name} has no joint {unknown[0]}, and its joints cannot be matched by index: its actuator for "
            f"{conflicts[0][1]} is at the index of {conflicts[0][0]}. Use the model's joint names in the config."
        )
    renamed = ", ".join(f"{name} is {joint}" for name, joint in pairs if name != joint)
    if context:
        context.assumptions.append(f"the joints are in the order of the model's actuators, so {renamed}")
    return list(robot.actuator_joints)


def _reduce_hip_scale(scales: list[float], config: Mapping[str, Any]) -> list[float]:
    if indices := config.get("hip_scale_reduction_indices"):
        factor = validate_float(config.get("hip_scale_reduction"), "hip_scale_reduction")
        for index in validate_floats(indices, "hip_scale_reduction_indices", None):
            scales[validate_int(index, "hip_scale_reduction_indices", 0, len(scales) - 1)] *= factor
    return scales


def _read_observations(config: Mapping[str, Any], title: str, context: ConfigContext) -> dict[str, Any]:
    if "observations" not in config:
        raise InputError("It is an older rl_sar config, whose observation terms and history are in rl_sar's code.")
    names = validate_list(config["observations"], "observations", "names")
    terms = [TERMS[validate_choice(name, "observation term", TERMS)] for name in names]
    require_keys(config, "It", [key for _, key in terms if key])
    velocity_scales = [config.get(key) for key in ("lin_vel_scale", "lin_vel_scale", "ang_vel_scale")]
    if "/" not in title and None not in velocity_scales and config.get("commands_scale") != velocity_scales:
        context.assumptions.append("training used commands_scale, which this version of rl_sar ignores")
    return {"observations": [{"term": term, "scale": config[key] if key else 1} for term, key in terms]}


def _read_history(config: Mapping[str, Any], title: str, context: ConfigContext) -> dict[str, Any]:
    if config.get("observations_history"):
        ages = list(validate_floats(config["observations_history"], "observations_history", None, low=0))
        if len(ages) > 1 and _is_history_reversed(config, title, context):
            ages.reverse()
    elif validate_bool(config.get("use_history", False), "use_history"):
        ages = [5, 4, 3, 2, 1, 0]
        context.assumptions.append("use_history means 6 frames, oldest first, as in rl_sar's code")
    else:
        return {}
    key = "observations_history_priority"
    priority = validate_choice(config.get(key, "time"), key, ("time", "term"))
    stride = ages[1] - ages[0] if len(ages) > 1 else 1
    if not stride or ages != [ages[0] + stride * index for index in range(len(ages))]:
        raise InputError("The frames in observations_history should be evenly spaced.")
    layout, newest = "frame_major" if priority == "time" else "term_major", "first" if stride > 0 else "last"
    return {
        "history": {"frames": len(ages), "layout": layout, "newest": newest, "stride": abs(stride), "lag": min(ages)}
    }


def _is_history_reversed(config: Mapping[str, Any], title: str, context: ConfigContext) -> bool:
    """Return whether the config is for a version of rl_sar that iterates over `observations_history` backwards."""
    if "observations_history_priority" in config or "joint_mapping" in config:
        return False
    if "/" not in title:
        return True
    # The direction changed while sections were named ROBOT/NAME and still had hip_scale_reduction. The only trace
    # in the file is the comment that was added with the change.
    if "hip_scale_reduction" in config and _FORWARD_HISTORY_COMMENT not in context.path.read_bytes():
        raise InputError(
            "Versions of rl_sar with this layout read observations_history in opposite directions, so the order of "
            "the frames is ambiguous."
        )
    return False
