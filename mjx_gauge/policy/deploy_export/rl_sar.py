"""rl_sar's config.yaml and base.yaml, in the layout that has `joint_mapping`.

Its C++ code reads every key that is written here, and broadcasts only the scales of velocities and joint positions.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.command_ranges import COMMAND_AXES
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.deploy_configs.rl_sar import TERMS, read_joint_names
from mjx_gauge.policy.deploy_export.common import CommandLimits, format_command_limits, get_sdk_joints
from mjx_gauge.policy.observation_terms import JOINT_TERMS, History
from mjx_gauge.validation import validate_floats

_MOTOR_PERIOD = 0.005  # [s] of rl_sar's loop that sends the targets
_FIXED_GAINS = {"fixed_kp": 80.0, "fixed_kd": 3.0}  # for standing up and lying down; those of rl_sar's Go2
_UNUSED_NAMES = ("lin_vel", "ang_vel_body", "ang_vel_world")  # a real robot never sets the first; the rest are aliases
# rl_sar's name for each term, and the key of its scale.
_TERMS = {term: (name, key) for name, (term, key) in TERMS.items() if name not in _UNUSED_NAMES}


def build_base(contract: Contract) -> dict[str, Any]:
    """Return the robot's section of a new base.yaml, for a robot with Unitree's motor order."""
    joints = get_sdk_joints(contract, ". Export into rl_sar's policy/ROBOT/NAME, below the robot's base.yaml")
    decimation = max(1, round(contract.control_dt / _MOTOR_PERIOD))
    return {
        "dt": round(contract.control_dt / decimation, 12),
        "decimation": decimation,
        **{key: [gain] * len(joints) for key, gain in _FIXED_GAINS.items()},
        **_build_joint_keys(contract, joints),
        "joint_names": joints,
        "joint_controller_names": [joint.replace("_joint", "_controller") for joint in joints],
        "joint_mapping": list(range(len(joints))),
    }


def build_config(contract: Contract, limits: CommandLimits, base: Mapping[str, Any], model_name: str) -> dict[str, Any]:
    """Convert a contract, or raise InputError with the reason why the format cannot express it.

    Args:
        contract: The contract.
        limits: Stored as `command_ranges`, which rl_sar does not enforce.
        base: The robot's section of base.yaml, which gives the motor order and the gains for standing up.
        model_name: The name of the network's file.

    Returns:
        The policy's section of config.yaml.
    """
    if contract.action_offset or contract.target_clip:
        raise InputError("it has no action_offset or target_clip; it clips only the raw action")
    if len(contract.input_widths) > 1:
        raise InputError("it gives the network one input, and the contract has several")
    low, high = (side[0] for side in contract.observation_clip or ((-math.inf,), (math.inf,)))
    if low != -high:
        raise InputError(f"its clip_obs is symmetric, and observation_clip is [{low:g}, {high:g}]")
    motors = read_joint_names(base, contract.robot)
    if sorted(motors) != sorted(contract.joints):
        raise InputError("the joints of base.yaml are not the contract's")
    mapping = [motors.index(joint) for joint in contract.joints]
    robot_indices = [contract.robot.joints.index(joint) for joint in contract.joints]
    action_low, action_high = contract.action_clip or ((), ())
    fixed_gains = {key: validate_floats(base.get(key), f"{key} of base.yaml", len(motors)) for key in _FIXED_GAINS}
    return {
        "model_name": model_name,
        "num_observations": sum(term.width for term in contract.observations),
        **_build_observation_keys(contract),
        **_build_history_keys(contract),
        "clip_obs": high,
        "clip_actions_lower": list(action_low),
        "clip_actions_upper": list(action_high),
        "action_scale": list(contract.action_scale),
        "rl_kp": contract.robot_kp[robot_indices].tolist(),  # 0 for a wheel
        "rl_kd": list(contract.kd),
        **{key: [gains[index] for index in mapping] for key, gains in fixed_gains.items()},
        **_build_joint_keys(contract, list(contract.joints)),
        "joint_mapping": mapping,
        "command_ranges": format_command_limits(limits),
    }


def compute_joystick_gains(limits: CommandLimits) -> dict[str, float]:
    """Compute the factors that keep a stick's range of -1 to 1 within the command limits.

    Args:
        limits: The command limits.

    Returns:
        The largest factor, up to 1, for each axis.
    """
    return {axis: float(min(1, *map(abs, limits[axis]))) for axis in COMMAND_AXES}


def list_one_sided_axes(limits: CommandLimits) -> list[str]:
    """List the axes that no factor fits to a stick's range.

    Args:
        limits: The command limits.

    Returns:
        The axes that allow commands in one direction only.
    """
    return [axis for axis in COMMAND_AXES if any(limits[axis]) and not all(limits[axis])]


def scale_commands(
    contract: Contract, limits: CommandLimits, gains: Mapping[str, float]
) -> tuple[Contract, CommandLimits]:
    """Multiply the command by a factor before the network observes it.

    Args:
        contract, limits: For the unscaled command.
        gains: The factor for each axis.

    Returns:
        `contract` and `limits` for the scaled command.
    """
    factors = [gains[axis] for axis in COMMAND_AXES]
    terms = tuple(
        dataclasses.replace(term, scale=np.multiply(term.scale, factors).round(12)) if term.name == "command" else term
        for term in contract.observations
    )
    scaled_limits = {axis: [round(x / (gains[axis] or 1), 6) for x in limits[axis]] for axis in COMMAND_AXES}
    return dataclasses.replace(contract, observations=terms), scaled_limits


def _build_joint_keys(contract: Contract, joints: list[str]) -> dict[str, Any]:
    indices = [contract.robot.joints.index(joint) for joint in joints]
    return {
        "num_of_dofs": len(joints),
        "wheel_indices": [index for index, joint in enumerate(joints) if joint in (contract.velocity_joints or ())],
        "torque_limits": [float(contract.robot.torque_limits[index]) for index in indices],
        "default_dof_pos": contract.robot_pose[indices].tolist(),
    }


def _build_observation_keys(contract: Contract) -> dict[str, Any]:
    scales: dict[str, Any] = dict.fromkeys(("lin_vel_scale", "ang_vel_scale", "dof_pos_scale", "dof_vel_scale"), 1.0)
    scales["commands_scale"] = [1.0] * 3
    for term in contract.observations:
        if term.name not in _TERMS:
            raise InputError(f"it has no observation term {term.name} on a robot; its terms are {', '.join(_TERMS)}")
        if term.clip:
            raise InputError(f"it has one observation_clip, after scaling, and {term.name} has a clip of its own")
        if term.name in JOINT_TERMS and contract.get_term_joints(term) != contract.joints:
            raise InputError(f"it has one joint order, and that of {term.name} is not the action's")
        key = _TERMS[term.name][1]
        if key is None and set(term.scale) != {1}:
            raise InputError(f"it cannot scale {term.name}")
        if key != "commands_scale" and len(set(term.scale)) > 1:
            raise InputError(f"it has one scale for all the values of {term.name}")
        if key:
            scales[key] = list(term.scale) if key == "commands_scale" else term.scale[0]
    return {"observations": [_TERMS[term.name][0] for term in contract.observations], **scales}


def _build_history_keys(contract: Contract) -> dict[str, Any]:
    histories = {
        history if history.max_age else History() for history in map(contract.get_history, contract.observations)
    }
    if len(histories) > 1:
        raise InputError("it has one history for all terms, and the contract's terms have several")
    (history,) = histories
    if history.fill != "zeros":
        raise InputError(f"its history has fill: zeros, and the contract's has {history.fill}")
    return {
        "observations_history": list(history.ages) if history.max_age else [],
        "observations_history_priority": "term" if history.layout == "term_major" else "time",
    }
