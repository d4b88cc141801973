"""The deploy.yaml of unitree_rl_lab and unitree_rl_mjlab."""

from collections.abc import Mapping
from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.policy.deploy_configs import fields
from mjx_gauge.policy.deploy_configs.context import ROBOT_ADVICE, ConfigContext
from mjx_gauge.policy.deploy_configs.fields import get_section, require_keys
from mjx_gauge.policy.observation_terms import JOINT_TERMS, collapse_uniform
from mjx_gauge.validation import validate_bool, validate_choice, validate_floats, validate_int
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.topology import JOINTS_PER_LEG, MAX_JOINT_COUNT

CLOCK_IDLE_BELOW = 0.1  # the command norm under which unitree_rl_mjlab zeroes its clock
_SDK_LEGS = ("FR", "FL", "RR", "RL")
_REQUIRED = ("joint_ids_map", "step_dt", "stiffness", "damping", "default_joint_pos", "actions", "observations")
_ACTION_CLASSES = ("JointPositionAction", "JointVelocityAction")
_ACTION_KEYS = (
    *("scale", "offset", "clip", "joint_ids", "joint_names", "actuator_names"),
    *("class_type", "asset_name", "debug_vis", "preserve_order", "use_default_offset"),
)
_TERM_KEYS = ("params", "clip", "scale", "history_length", "func", "noise", "flatten_history_dim")
_TERM_PARAMS = ("asset_cfg", "command_name", "action_name", "period", "idle_below")
_TERMS = {
    **{name: name for name in ("base_lin_vel", "base_ang_vel", "projected_gravity", "last_action", *JOINT_TERMS)},
    **dict.fromkeys(("command", "velocity_commands", "keyboard_velocity_commands"), "command"),
    "joint_vel_rel": "joint_vel",
    "actions": "last_action",
    "gait_phase": "gait_clock",
}


def matches_config(config: Mapping[str, Any]) -> bool:
    """Return whether `config` is Unitree's deploy.yaml."""
    return "joint_ids_map" in config or "step_dt" in config


def read_config(config: Mapping[str, Any], context: ConfigContext) -> dict[str, Any]:
    """Convert the config. Its gains are in the SDK's joint order, and its other lists in the simulator's."""
    require_keys(config, "It", _REQUIRED)
    fields.reject_top_level_settings(config, _REQUIRED)
    require_keys(config["actions"], "actions", _ACTION_CLASSES[:1])
    fields.reject_settings(config["actions"], "actions", _ACTION_CLASSES)

    # Only Unitree's directory layout, deploy/robots/NAME/, names the robot.
    names = [path.name for path in context.path.resolve().parents if path.parent.parts[-2:] == ("deploy", "robots")]
    robot_name = context.select_robot(names[0]) if names else context.select_robot("go2", "the robot is go2")
    robot = context.load_robot(robot_name)
    sdk_indices = _read_sdk_indices(config["joint_ids_map"], robot)
    sdk_joints = _list_sdk_joints(robot, context)
    used_indices = sorted(sdk_indices)  # a variant of a robot leaves gaps at the motors that it lacks
    sim_joints = [sdk_joints[used_indices.index(index)] for index in sdk_indices]
    default_angles = validate_floats(config["default_joint_pos"], "default_joint_pos", len(sim_joints))
    pose = dict(zip(sim_joints, default_angles, strict=True))

    def read_sdk_list(key: str, joints: list[str]) -> list[float]:
        values = validate_floats(config[key], key, None)
        if len(values) > used_indices[-1] >= len(used_indices):
            values = tuple(values[index] for index in used_indices)
        values = validate_floats(values[0] if len(values) == 1 else values, key, len(sdk_joints))
        return [values[sdk_joints.index(joint)] for joint in joints]

    contract = fields.merge_actions([_read_action(key, x, pose) for key, x in config["actions"].items() if x])
    joints = contract["joints"]
    contract |= {"robot": robot_name, "control_dt": config["step_dt"], "default_pose": [pose[x] for x in joints]}
    contract |= fields.read_gains_and_held_joints(
        context, joints, pose, lambda names: (read_sdk_list("stiffness", names), read_sdk_list("damping", names))
    )
    contract |= fields.read_command_ranges(get_section(get_section(config, "commands"), "base_velocity"))
    # MuJoCo lists the joints leg by leg, and PhysX lists the four hips first.
    is_mjlab = len({index // JOINTS_PER_LEG for index in sdk_indices[:2]}) == 1
    return contract | context.defer_error(
        ["observations"], lambda: _read_observations(config["observations"], sim_joints, contract, is_mjlab, context)
    )


def _read_sdk_indices(joint_ids_map: Any, robot: Robot) -> list[int]:
    """Return the SDK's index of each of the simulator's joints."""
    count = len(robot.actuator_joints)
    if not isinstance(joint_ids_map, list) or len(joint_ids_map) != count:
        actual = len(joint_ids_map) if isinstance(joint_ids_map, list) else quote_value(joint_ids_map)
        raise InputError(f"joint_ids_map should list the {count} joints of {robot.name}, not {actual}. {ROBOT_ADVICE}")
    max_index = count - 1 if robot.has_quadruped_layout else MAX_JOINT_COUNT
    indices = [validate_int(index, "joint_ids_map", 0, max_index) for index in joint_ids_map]
    if len(set(indices)) != count:
        raise InputError("joint_ids_map should have each index once.")
    return indices


def _list_sdk_joints(robot: Robot, context: ConfigContext) -> list[str]:
    """Return the joints in the order of Unitree's SDK, which the config does not state."""
    if joints := list_quadruped_sdk_joints(robot):
        return joints
    context.assumptions.append("the SDK's joint order is that of the model's actuators, or without any its joints")
    return list(robot.actuator_joints)


def list_quadruped_sdk_joints(robot: Robot) -> list[str] | None:
    """Return the actuated joints in the order of Unitree's SDK, or None unless the legs have Unitree's names."""
    legs = dict(zip(robot.legs, robot.leg_joints, strict=True))
    if set(legs) != set(_SDK_LEGS):
        return None
    leg_joints = [robot.joints[index] for leg in _SDK_LEGS for index in legs[leg]]
    ordered = dict.fromkeys([*sorted(leg_joints, key=robot.wheels.__contains__), *robot.actuator_joints])
    return [joint for joint in ordered if joint in robot.actuator_joints]


def _read_action(name: str, action: Any, pose: Mapping[str, float]) -> dict[str, Any]:
    """Return an action term for `fields.merge_actions`. `pose` has the simulator's joint order."""
    require_keys(action, name, ["scale", "offset"])
    fields.reject_settings(action, name, _ACTION_KEYS)
    sim_joints, is_velocity = list(pose), name == "JointVelocityAction"
    joints = fields.select_joint_ids(sim_joints, action.get("joint_ids"), "the action's joint_ids")
    term = fields.parse_action(action, joints, is_velocity=is_velocity)
    offset = list(term["offset"])
    if joints != sim_joints and not is_velocity and any(offset) and offset != [pose[x] for x in joints]:
        raise InputError(
            "The action's offset is not default_joint_pos in the order of its joint_ids. Training follows "
            "those and Unitree's deploy code ignores them, so the action's order is unclear. Write a contract."
        )
    return term


def _read_observations(
    section: Any, sim_joints: list[str], contract: Mapping[str, Any], is_mjlab: bool, context: ConfigContext
) -> dict[str, Any]:
    """`observations` holds terms, or one group of terms for each input of the network."""
    groups = {key: value for key, value in require_keys(section, "observations").items() if isinstance(value, Mapping)}
    if not groups or any({"params", "scale", "history_length"} & set(group) for group in groups.values()):
        groups = {"obs": section}
    else:
        fields.reject_settings(section, "observations", [*groups, "use_gym_history"])
    # The deploy code has one flag for all groups, which keeps the last value that it reads.
    use_gym_history = False
    for group in (section, *groups.values()):
        use_gym_history = validate_bool(group.get("use_gym_history", use_gym_history), "use_gym_history")

    terms = []
    for input_index, group in enumerate(groups.values()):
        group_terms, lengths, scale_first = [], [], False
        for name, entry in group.items():
            if name == "scale_first":  # for the terms after it in this group
                scale_first = validate_bool(entry, "scale_first")
            elif name != "use_gym_history":
                term: dict[str, Any] = _read_term(name, entry, is_mjlab, context) | {"input": input_index}
                if term["term"] in JOINT_TERMS:
                    joint_ids = get_section(get_section(entry, "params"), "asset_cfg").get("joint_ids")
                    term["joints"] = fields.select_joint_ids(sim_joints, joint_ids, f"{name}: joint_ids")
                if scale_first and "clip" in term and "scale" in term:
                    term["clip"] = _move_clip_before_scale(term["clip"], term["scale"], name)
                group_terms.append(term)
                lengths.append(entry.get("history_length"))
        fields.assign_histories(group_terms, lengths, "use_gym_history" if use_gym_history else None)
        terms += group_terms
    network = {"network": {"observations": list(groups)}} if len(groups) > 1 else {}
    return fields.factor_observations(terms, contract) | network


def _read_term(name: Any, entry: Any, is_mjlab: bool, context: ConfigContext) -> dict[str, Any]:
    term: dict[str, Any] = {"term": _TERMS[validate_choice(name, "observation term", _TERMS)]}
    fields.reject_settings(require_keys(entry, name), name, _TERM_KEYS)
    params = get_section(entry, "params")
    fields.reject_settings(params, name, _TERM_PARAMS)
    if term["term"] == "base_lin_vel" and is_mjlab:
        term["at"] = "imu"
        context.assumptions.append("base_lin_vel is measured at the IMU, as in mjlab")
    if term["term"] == "gait_clock":
        term["period"] = require_keys(params, name, ["period"])["period"]
        if "idle_below" in params:  # written by `export`
            term["idle_below"] = params["idle_below"]
        elif is_mjlab or "command_name" in params:
            term["idle_below"] = CLOCK_IDLE_BELOW
            context.assumptions.append(
                f"the clock is zero for commands under {CLOCK_IDLE_BELOW}, as in unitree_rl_mjlab"
            )
        else:
            context.assumptions.append("the clock also runs for a zero command, as in unitree_rl_lab")
    return term | fields.read_clip_and_scale(entry, name)


def _move_clip_before_scale(clip: list[float], scale: Any, name: str) -> list[float | list[float]]:
    """Return the lows and highs that, applied before `scale`, equal `clip` applied after it."""
    low, high = clip
    if not low < high:
        raise InputError(f"The clip of {name} should have its low under its high, not {quote_value(clip)}.")
    factors = validate_floats(scale, f"the scale of {name}", None)
    if 0 in factors and not low <= 0 <= high:
        raise InputError(f"{name} is scaled to zero and then clipped to another value.")
    sides = zip(*(sorted([low / (factor or 1), high / (factor or 1)]) for factor in factors), strict=True)
    return [collapse_uniform(side) for side in sides]
