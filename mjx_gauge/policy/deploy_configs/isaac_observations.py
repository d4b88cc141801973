"""Isaac Lab's observation groups and terms, as env.yaml and the IO descriptors give them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.policy.deploy_configs import fields
from mjx_gauge.policy.deploy_configs.context import ConfigContext
from mjx_gauge.policy.deploy_configs.fields import get_section, require_keys
from mjx_gauge.policy.deploy_configs.isaac_joints import match_joints
from mjx_gauge.policy.observation_terms import JOINT_TERMS
from mjx_gauge.validation import validate_choice, validate_float, validate_floats, validate_list

# Isaac Lab's function: the term.
FUNCTIONS = {
    **{name: name for name in ("base_lin_vel", "base_ang_vel", "projected_gravity", "last_action", *JOINT_TERMS)},
    "joint_vel_rel": "joint_vel",
    "generated_commands": "command",
    "height_scan": "height_scan",
    "imu_ang_vel": "base_ang_vel",
    "imu_projected_gravity": "projected_gravity",
    "imu_lin_acc": "base_lin_acc",
}
_GROUP_KEYS = (
    *("concatenate_terms", "concatenate_dim", "enable_corruption"),
    *("history_length", "flatten_history_dim", "history_order"),
)
_TERM_KEYS = (
    *("func", "params", "noise", "clip", "scale", "history_length", "flatten_history_dim"),
    *("delay_min_lag", "delay_max_lag", "delay_hold_prob"),
)
_TERM_PARAMS = {"command": ["command_name"], "last_action": ["action_name"], "height_scan": ["sensor_cfg", "offset"]}
_BASE_BODIES = ("base", "base_link", "trunk", "torso", "body")
_GRAVITY = 9.81  # [m/s^2]


def get_builtin_name(qualified_name: Any) -> str | None:
    """Return the name of one of Isaac Lab's own functions or classes. Another package's may compute anything."""
    match = re.fullmatch(r"(?:isaaclab|omni\.isaac\.(?:lab|orbit))\.[\w.]+[.:](\w+)", str(qualified_name))
    return match[1] if match else None


def get_term_name(function: Any, name: str) -> str:
    """Return the term for an observation function. `name` is the user's name for it."""
    if (term := FUNCTIONS.get(get_builtin_name(function) or "")) is None:
        raise InputError(
            f"The observation term {quote_value(name)} uses the unsupported function {function!s:.200}. "
            f"Supported are Isaac Lab's own {', '.join(FUNCTIONS)}."
        )
    return term


def select_groups(observations: Mapping[str, Any], agent: Mapping[str, Any]) -> list[str]:
    """Return the names of the groups that are concatenated into the actor's input, by agent.yaml's `obs_groups`."""
    roles = agent.get("obs_groups") or {}
    roles = roles if isinstance(roles, Mapping) else {}  # an unset field is dumped as an opaque object
    names = roles.get("student") or roles.get("actor") or roles.get("policy") or ["policy"]
    names = validate_list(names, "obs_groups in agent.yaml", "group names")
    return [validate_choice(name, "observation group", list(map(str, observations))) for name in names]


def concatenate_groups(groups: Sequence[list[dict[str, Any]]], contract: Mapping[str, Any]) -> dict[str, Any]:
    """Return the observation's keys for groups of terms that form one input. `contract` has the action's keys."""
    for terms in groups[1:]:
        if terms and terms[0]["history"]["layout"] == "frame_major":
            terms[0]["new_block"] = True
    return fields.factor_observations([term for terms in groups for term in terms], contract)


def read_group(
    name: str, config: Mapping[str, Any], sim_joints: list[str], context: ConfigContext
) -> list[dict[str, Any]]:
    """Convert one observation group of env.yaml.

    Args:
        name: The group's key under `observations`.
        config: The whole of env.yaml.
        sim_joints: The joints in the simulator's order.
        context: Receives the assumptions.

    Returns:
        The terms, with `joints` on each joint term.
    """
    group = require_keys(config["observations"][name], f"observations.{name}")
    entries = {key: value for key, value in group.items() if isinstance(value, Mapping) and "func" in value}
    fields.reject_settings(group, f"observations.{name}", [*entries, *_GROUP_KEYS])
    if group.get("concatenate_terms") is False:
        raise InputError(f"observations.{name} has the unsupported setting concatenate_terms: false.")
    if list(config) == sorted(config, key=str) and len(entries) > 2 and list(entries) == sorted(entries, key=str):
        raise InputError("Its keys are sorted alphabetically, so the order of the observation terms is lost.")
    terms = []
    for key, entry in entries.items():
        terms.append(_read_term(str(key), entry, config, context))
        if terms[-1]["term"] in JOINT_TERMS:
            asset = get_section(get_section(entry, "params"), "asset_cfg")
            terms[-1]["joints"] = _read_joint_order(str(key), asset, sim_joints)

    # A group's history_length overrides its terms', together with flatten_history_dim.
    histories = [entry if group.get("history_length") is None else group for entry in entries.values()]
    frame_major_key = None
    if any(history.get("history_length") and history.get("flatten_history_dim") is False for history in histories):
        frame_major_key = "flatten_history_dim false"
        if group.get("concatenate_dim", -1) not in (-1, 1):
            raise InputError(f"observations.{name} has an unflattened history and an unsupported concatenate_dim.")
    elif validate_choice(group.get("history_order", "term"), "history_order", ("term", "time")) == "time":
        frame_major_key = "history_order time" if group.get("history_length") else None
    fields.assign_histories(terms, [history.get("history_length") for history in histories], frame_major_key)
    return terms


def _read_term(
    name: str, entry: Mapping[str, Any], config: Mapping[str, Any], context: ConfigContext
) -> dict[str, Any]:
    params, scene = get_section(entry, "params"), config["scene"]
    fields.reject_settings(entry, name, _TERM_KEYS)
    if str(entry["func"]).endswith(":gait_phase") and list(params) == ["period"]:
        term = {"term": "gait_clock", "period": params["period"]}
        context.assumptions.append("gait_phase is the sine and cosine of the phase, as in unitree_rl_lab")
    else:
        term = {"term": get_term_name(entry["func"], name)}
        fields.reject_settings(params, name, _TERM_PARAMS.get(term["term"], ["asset_cfg"]))
    function = get_builtin_name(entry["func"]) or ""
    asset_name = str(get_section(params, "asset_cfg").get("name", "imu" if function.startswith("imu_") else "robot"))
    if function.startswith("imu_"):
        term |= _read_imu_options(name, function, get_section(scene, asset_name))
    elif asset_name != "robot":
        raise InputError(f"{name} observes the asset {quote_value(asset_name)}, not the robot.")
    if function == "height_scan":
        sensor = get_section(scene, str(get_section(params, "sensor_cfg").get("name")))
        term |= _read_scan_options(name, sensor) | {"offset": params.get("offset", 0.5)}
    if function == "generated_commands":
        command = get_section(get_section(config, "commands"), str(params.get("command_name")))
        if command and "lin_vel_x" not in get_section(command, "ranges"):
            raise InputError(f"{name} observes {quote_value(params['command_name'])}, which is not a velocity command.")
    if function == "last_action" and params.get("action_name") and sum(map(bool, config["actions"].values())) > 1:
        raise InputError(f"{name} observes only the action {quote_value(params['action_name'])}.")
    if function == "joint_vel_rel" and any(get_section(scene["robot"]["init_state"], "joint_vel").values()):
        raise InputError(f"{name} is relative to init_state.joint_vel, which is not zero.")
    if delay := entry.get("delay_min_lag"):
        term["delay"] = delay
    if entry.get("delay_max_lag", delay) != delay:
        context.assumptions.append("a randomized observation delay is at its minimum")
    return term | fields.read_clip_and_scale(entry, name)


def _read_joint_order(name: str, asset: Mapping[str, Any], sim_joints: list[str]) -> list[str]:
    if asset.get("joint_names") is None:
        return fields.select_joint_ids(sim_joints, asset.get("joint_ids"), f"{name}: joint_ids")
    return match_joints(asset["joint_names"], sim_joints, name, bool(asset.get("preserve_order")))


def _read_sensor_offset(name: str, sensor: Mapping[str, Any]) -> tuple[float, ...]:
    """Return the position [m] in the base frame of a sensor that is fixed to the base with the base's orientation."""
    body = str(require_keys(sensor, f"The sensor of {name}", ["prim_path"])["prim_path"]).rpartition("/")[2]
    if body.lower() not in _BASE_BODIES:
        raise InputError(f"The sensor of {name} is attached to {quote_value(body)}, not to the base.")
    offset = get_section(sensor, "offset")
    # Isaac Lab 3 orders a quaternion as x, y, z, w, and earlier versions as w, x, y, z. Its default is the identity.
    if offset.get("rot") not in (None, [1, 0, 0, 0], [0, 0, 0, 1]):
        raise InputError(f"The sensor of {name} has the unsupported offset.rot {quote_value(offset['rot'])}.")
    return validate_floats(offset.get("pos", 0), f"the offset.pos of {name}", 3)


def _read_imu_options(name: str, function: str, sensor: Mapping[str, Any]) -> dict[str, Any]:
    position = _read_sensor_offset(name, sensor)
    if function != "imu_lin_acc":
        return {}
    if sensor.get("gravity_bias") not in (None, [0, 0, _GRAVITY]):
        raise InputError(
            f"The sensor of {name} has the unsupported gravity_bias {quote_value(sensor['gravity_bias'])}."
        )
    return {"at": list(position)}


def _read_scan_options(name: str, sensor: Mapping[str, Any]) -> dict[str, Any]:
    if any(_read_sensor_offset(name, sensor)[:2]):
        raise InputError(f"The sensor of {name} has an offset.pos that moves the grid away from the base.")
    is_yaw_only = sensor.get("attach_yaw_only")  # the older key, which takes precedence
    if not (sensor.get("ray_alignment") == "yaw" if is_yaw_only is None else is_yaw_only):
        raise InputError(f"The sensor of {name} has a ray_alignment other than yaw.")
    pattern = get_section(sensor, "pattern_cfg")
    if get_builtin_name(pattern.get("func")) != "grid_pattern" or pattern.get("direction") not in (None, [0, 0, -1]):
        raise InputError(f"The sensor of {name} has a pattern_cfg other than a downward grid_pattern.")
    return {
        "size": list(validate_floats(pattern.get("size"), "pattern_cfg.size", 2)),
        "spacing": validate_float(pattern.get("resolution"), "pattern_cfg.resolution"),
        "fastest": validate_choice(pattern.get("ordering", "xy"), "pattern_cfg.ordering", ("xy", "yx"))[0],
    }
