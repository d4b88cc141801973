"""The params/env.yaml that Isaac Lab saves for a manager-based task."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.policy.deploy_configs import fields
from mjx_gauge.policy.deploy_configs import isaac_io_descriptors as descriptors
from mjx_gauge.policy.deploy_configs.context import ConfigContext
from mjx_gauge.policy.deploy_configs.fields import get_section, require_keys
from mjx_gauge.policy.deploy_configs.isaac_joints import get_simulator_order, match_joints, resolve_values
from mjx_gauge.policy.deploy_configs.isaac_observations import concatenate_groups, read_group, select_groups
from mjx_gauge.validation import validate_choice, validate_float
from mjx_gauge.world.robot import Robot, list_builtin_robots

RELATIVE_PATH = Path("params/env.yaml")  # in a run's log directory
_ACTION_KEYS = (
    *("class_type", "asset_name", "debug_vis", "joint_names", "preserve_order"),
    *("scale", "offset", "use_default_offset", "clip"),
)


def matches_config(config: Mapping[str, Any]) -> bool:
    """Return whether `config` is Isaac Lab's env.yaml."""
    return "sim" in config and isinstance(config.get("scene"), Mapping) and "entities" not in config["scene"]


def read_config(config: Mapping[str, Any], context: ConfigContext) -> dict[str, Any]:
    """Convert the config, with the run's agent.yaml and IO descriptors if they exist."""
    if not isinstance(config.get("observations"), Mapping) or not isinstance(config.get("actions"), Mapping):
        raise InputError(
            "It lists no `observations` and `actions` terms. A direct task has them only in its code. Write a contract."
        )
    asset = require_keys(config["scene"].get("robot"), "scene.robot", ["init_state", "actuators"])
    robot_name = context.select_robot(_identify_robot(asset))
    robot = context.load_robot(robot_name)
    sim_joints = _read_joint_order(config, robot, context)
    initial_pose = get_section(require_keys(asset["init_state"], "init_state"), "joint_pos")
    pose = dict(zip(sim_joints, resolve_values(initial_pose, sim_joints, "init_state.joint_pos", 0), strict=True))
    agent = descriptors.read_agent_config(context)
    actions = [_read_action(str(name), entry, pose, context) for name, entry in config["actions"].items() if entry]
    contract = fields.merge_actions(actions) | descriptors.read_action_clip(agent)
    joints = contract["joints"]

    def read_observations() -> dict[str, Any]:
        names = select_groups(config["observations"], agent)
        return concatenate_groups([read_group(name, config, sim_joints, context) for name in names], contract)

    actuated_pose = {joint: angle for joint, angle in pose.items() if joint not in robot.passive_joints}
    physics_dt = validate_float(require_keys(config["sim"], "sim").get("dt"), "sim.dt")
    commands = [command for command in get_section(config, "commands").values() if isinstance(command, Mapping)]
    return contract | {
        "robot": robot_name,
        "control_dt": physics_dt * validate_float(config.get("decimation"), "decimation"),
        "default_pose": [pose[joint] for joint in joints],
        **next(filter(None, map(fields.read_command_ranges, commands)), {}),
        **fields.read_gains_and_held_joints(
            context, joints, actuated_pose, lambda names: _read_gains(asset["actuators"], sim_joints, names)
        ),
        **context.defer_error(["observations"], read_observations),
    }


def _identify_robot(asset: Mapping[str, Any]) -> str | None:
    """Return the built-in robot whose name is a word in the asset's file name or in the name of its directory."""
    spawn = get_section(asset, "spawn")
    path = str(spawn.get("usd_path") or spawn.get("asset_path") or "")
    *directories, file_name = re.split(r"[/\\]", path.lower())
    directories = [name for name in directories if name not in ("usd", "urdf", "mjcf")]
    is_generic = file_name.partition(".")[0] in ("robot", "model", "instanceable")
    name = directories[-1] if is_generic and directories else file_name
    if re.search(r"go\d[_-]w(?![a-z])", name):  # the wheeled variant
        return None
    return next((word for word in re.findall(r"[a-z0-9]+", name) if word in list_builtin_robots()), None)


def _read_joint_order(config: Mapping[str, Any], robot: Robot, context: ConfigContext) -> list[str]:
    """Return the simulator's joint order, which env.yaml does not usually state."""
    ordering = config["scene"]["robot"].get("joint_ordering")
    if not isinstance(ordering, list):
        path = Path(os.path.normpath(context.path.parent / ".." / descriptors.RELATIVE_PATH))
        if exported := context.read_companion(path):
            ordering = descriptors.get_articulation(exported)["joint_names"]
    if isinstance(ordering, list):
        names = fields.validate_joint_names(ordering, "The articulation's joint order")
        return [validate_choice(name, f"{robot.name} joint", robot.joints) for name in names]
    if ordering is None:
        sim = require_keys(config["sim"], "sim")
        physics_class = str(get_section(sim, "physics").get("class_type"))
        is_newton = bool(sim.get("newton_cfg")) or "newton" in physics_class.lower()
    else:
        is_newton = validate_choice(ordering, "joint_ordering", ("physx", "mjwarp")) == "mjwarp"
    order = "Newton's order, leg by leg" if is_newton else "PhysX's order: hips, thighs, calves"
    if not robot.has_quadruped_layout:
        order = f"{'depth' if is_newton else 'breadth'}-first order, with branches sorted by name"
    context.assumptions.append(f"the simulator's joints are in {order}")
    return get_simulator_order(robot, is_newton)


def _read_action(name: str, entry: Any, pose: Mapping[str, Any], context: ConfigContext) -> dict[str, Any]:
    is_velocity = descriptors.is_velocity_action(require_keys(entry, f"actions.{name}").get("class_type"), name)
    neutral_keys = ["chunk_length"] if entry.get("chunk_length") == 1 else []
    fields.reject_settings(entry, f"actions.{name}", [*_ACTION_KEYS, *neutral_keys])
    sim_joints, preserve_order = list(pose), bool(entry.get("preserve_order"))
    joints = match_joints(entry.get("joint_names"), sim_joints, f"actions.{name}", preserve_order)
    if len(joints) == len(sim_joints) and joints != sim_joints:
        context.assumptions.append("the action follows preserve_order, which Isaac Lab 1 ignores for all joints")

    def resolve_setting(key: str, default: Any) -> list:
        return resolve_values(entry.get(key, default), joints, f"actions.{name}.{key}", default)

    if entry.get("use_default_offset", True):
        offset = [0 if is_velocity else pose[joint] for joint in joints]
    else:
        offset = resolve_setting("offset", 0)
    return {
        "is_velocity": is_velocity,
        "joints": joints,
        "scale": resolve_setting("scale", 1),
        "offset": offset,
        "clip": resolve_setting("clip", None),
    }


def _read_gains(actuators: Any, sim_joints: list[str], joints: list[str]) -> tuple[list, list]:
    gains: dict[str, dict[str, Any]] = {"stiffness": {}, "damping": {}}
    for name, actuator in require_keys(actuators, "actuators").items():
        if actuator is None:
            continue
        where = f"The actuator {quote_value(name)}"
        if "ActuatorNet" in str(require_keys(actuator, where).get("class_type")) or actuator.get("network_file"):
            raise InputError(f"{where} is an actuator network, which has no PD gains.")
        matched = match_joints(actuator.get("joint_names_expr"), sim_joints, where)
        for key, by_joint in gains.items():
            if actuator.get(key) is None:
                raise InputError(f"{where} takes its {key} from the USD file, so the gains are unknown.")
            if duplicates := [joint for joint in matched if joint in by_joint]:
                raise InputError(f"More than one actuator sets the gains of {duplicates[0]}.")
            by_joint.update(zip(matched, resolve_values(actuator[key], matched, f"{where} {key}", 0), strict=True))
    if missing := [joint for joint in joints if joint not in gains["stiffness"]]:
        raise InputError(f"No actuator sets the gains of {missing[0]}.")
    return [gains["stiffness"][joint] for joint in joints], [gains["damping"][joint] for joint in joints]
