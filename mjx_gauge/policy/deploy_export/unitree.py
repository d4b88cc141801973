"""The deploy.yaml of unitree_rl_lab and unitree_rl_mjlab.

Their C++ code indexes `scale` without broadcasting, reads `clip` and `joint_ids` even if they are null, and ignores an
action's `joint_ids`. So every list is complete, every key is present, and `joint_ids_map` has the network's order.
"""

from typing import Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.deploy_configs.unitree import CLOCK_IDLE_BELOW
from mjx_gauge.policy.deploy_export.common import CommandLimits, format_command_limits, get_sdk_joints
from mjx_gauge.policy.deploy_export.equivalence import get_input_bounds, get_output_bounds, get_target_bounds
from mjx_gauge.policy.observation_terms import JOINT_TERMS, Term

# The terms that the deploy code registers, with its names.
_TERM_NAMES = {
    **{name: name for name in ("base_ang_vel", "projected_gravity", "joint_pos", "joint_pos_rel", "last_action")},
    "joint_vel": "joint_vel_rel",
    "command": "velocity_commands",
    "gait_clock": "gait_phase",
}


def build_config(contract: Contract, limits: CommandLimits, *, is_mjlab: bool) -> dict[str, Any]:
    """Convert a contract, or raise InputError with the reason why the format cannot express it.

    Args:
        contract: The contract.
        limits: The deploy code clamps the joystick's command to these.
        is_mjlab: Whether it is for unitree_rl_mjlab, whose clock stops at a zero command.

    Returns:
        The content of deploy.yaml.
    """
    if contract.velocity_joints:
        raise InputError("its Go2 program sends position targets only, and the contract has velocity_joints")
    sdk_joints, target_bounds = get_sdk_joints(contract), get_target_bounds(contract)
    return {
        "joint_ids_map": [sdk_joints.index(joint) for joint in contract.joints],
        "step_dt": contract.control_dt,
        "stiffness": [contract.kp[contract.joints.index(joint)] for joint in sdk_joints],
        "damping": [contract.kd[contract.joints.index(joint)] for joint in sdk_joints],
        "default_joint_pos": list(contract.default_pose),
        "commands": {"base_velocity": {"ranges": format_command_limits(limits)}},
        "actions": {
            "JointPositionAction": {
                "clip": target_bounds.T.tolist() if np.isfinite(target_bounds).any() else None,
                "scale": list(contract.action_scale),
                "offset": list(contract.zero_action_target),
                "joint_ids": None,
            }
        },
        "observations": _build_observations(contract, is_mjlab),
    }


def _build_observations(contract: Contract, is_mjlab: bool) -> dict[str, Any]:
    input_names = _get_input_names(contract)
    flags = {"use_gym_history": _is_frame_major(contract), "scale_first": contract.observation_clip is not None}
    flags = {name: True for name, is_set in flags.items() if is_set}
    groups: dict[str, dict[str, Any]] = {name: dict(flags) for name in input_names}
    for term in contract.observations:
        if term.name not in _TERM_NAMES:
            raise InputError(f"it has no observation term {term.name}; its terms are {', '.join(_TERM_NAMES)}")
        if (name := _TERM_NAMES[term.name]) in (group := groups[input_names[term.input]]):
            raise InputError(f"an input can have each term once, and the contract has {term.name} twice")
        group[name] = {
            "params": _build_params(contract, term, is_mjlab),
            "clip": _build_clip(contract, term),
            "scale": list(term.scale),
            "history_length": _get_history_length(contract, term),
        }
    # Without groups, which the oldest deploy code lacks, the first entry has to be a term.
    return groups["obs"] if input_names == ["obs"] and not flags else groups


def _get_input_names(contract: Contract) -> list[str]:
    names: Any = contract.network and contract.network.observations
    if names and all(isinstance(name, str) for name in names):
        return list(names)
    if len(contract.input_widths) > 1:
        raise InputError(
            "it matches inputs by name, so the contract has to name them in `network: {observations: ...}`"
        )
    return ["obs"]


def _is_frame_major(contract: Contract) -> bool:
    interleaves = any(group.history.frames > 1 and len(group.terms) > 1 for group in contract.observation_groups)
    if interleaves and len(contract.observation_groups) > len(contract.input_widths):
        raise InputError("its frame_major history covers all the terms of an input, and the contract's does not")
    return interleaves


def _get_history_length(contract: Contract, term: Term) -> int:
    history = contract.get_history(term)
    required = {"newest": "last", "fill": "first_frame", "stride": 1} if history.frames > 1 else {}
    for key, value in (required | {"lag": 0}).items():
        if getattr(history, key) != value:
            raise InputError(f"its history has {key}: {value}, and that of {term.name} has {getattr(history, key)}")
    return history.frames


def _build_clip(contract: Contract, term: Term) -> list[float] | None:
    bounds = (get_output_bounds if contract.observation_clip else get_input_bounds)(contract, term)
    if (bounds != bounds[:, :1]).any():
        raise InputError(f"it has one clip for a whole term, and the values of {term.name} have different bounds")
    return bounds[:, 0].tolist() if np.isfinite(bounds).any() else None


def _build_params(contract: Contract, term: Term, is_mjlab: bool) -> dict[str, Any]:
    if term.name == "command":
        return {"command_name": "base_velocity"}
    if term.name in JOINT_TERMS and (joints := contract.get_term_joints(term)) != contract.joints:
        if unactuated := [joint for joint in joints if joint not in contract.joints]:
            raise InputError(f"it observes only motors, and {term.name} has {unactuated[0]}")
        return {"asset_cfg": {"joint_ids": [contract.joints.index(joint) for joint in joints]}}
    if term.name != "gait_clock":
        return {}
    options, idle_below = dict(term.options), CLOCK_IDLE_BELOW if is_mjlab else 0
    required = {"offsets": (0,), "waves": ("sin", "cos"), "idle_below": idle_below, "idle_value": 0}
    for key, value in required.items():
        if options[key] != value:
            raise InputError(f"its clock has {key}: {value}, and the contract's gait_clock has {options[key]}")
    # The deploy code ignores `idle_below`. It tells the reader which program the file is for.
    return {"period": options["period"] or 1 / options["frequency"], "idle_below": idle_below}
