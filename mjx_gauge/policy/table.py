"""A contract as a human-readable table."""

from typing import TYPE_CHECKING, Any

from mjx_gauge.formatting import align_columns
from mjx_gauge.policy.network_spec import CHECKPOINT_SETTINGS
from mjx_gauge.policy.observation_terms import History

if TYPE_CHECKING:
    from mjx_gauge.policy.contract import Contract


def format_contract_table(contract: "Contract") -> str:
    """Return the text of `Contract.table`."""
    robot, content = contract.robot, contract.to_dict()
    lines = [
        f"Contract {contract.name}, from {contract.source}",
        f"Robot {robot.name}, controlled every {contract.control_dt:g} s ({1 / contract.control_dt:.4g} Hz)",
        "",
    ]
    observation_joints = contract.observation_joints or contract.joints
    joints: list[list[Any]] = [["joint", "action", "observed", "default", "kp", "kd", "scale", "torque limit"]]
    for i, joint in enumerate(contract.joints):
        parameters = [values[i] for values in (contract.default_pose, contract.kp, contract.kd, contract.action_scale)]
        observed = observation_joints.index(joint) if joint in observation_joints else "-"
        joints.append([joint, i, observed, *parameters, robot.torque_limits[robot.joints.index(joint)]])
    lines += [_format_columns(joints), ""]

    terms: list[list[Any]] = [["slots", "term", "scale", "history", "options"]]
    start = 0
    for group in contract.observation_groups:
        frames, index = group.history.frames, start
        for term in group.terms:
            options = term.to_dict()
            name, scale = options.pop("term"), options.pop("scale", 1)
            options.pop("history", None)
            width = term.width * (1 if group.history.layout == "frame_major" else frames)
            repeat = f" (+{group.width} a frame)" if frames > 1 and group.history.layout == "frame_major" else ""
            terms.append([f"{index}:{index + width}{repeat}", name, scale, _format_history(group.history), options])
            index += width
        start += group.width * frames
    lines += [_format_columns(terms), "", f"Observation width: {' + '.join(map(str, contract.input_widths))}"]
    keys = ["observation_clip", "action_clip", "action_filter", "action_offset", "target_clip", "command_ranges"]
    keys += ["velocity_joints", "held_joints", *CHECKPOINT_SETTINGS, "network", "encoders", "policy_inputs"]
    return "\n".join(lines + [f"{key}: {_format_value(content[key])}" for key in keys if key in content])


def _format_history(history: History) -> str:
    if not history.max_age:
        return "none"
    stride = f", stride {history.stride}" if history.stride > 1 else ""
    lag = f", lag {history.lag}" if history.lag else ""
    return f"{history.frames} frames, {history.layout}, newest {history.newest}, fill {history.fill}{stride}{lag}"


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list):
        items = (f"{{{_format_value(item)}}}" if isinstance(item, dict) else _format_value(item) for item in value)
        return f"[{', '.join(items)}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _format_columns(rows: list[list[Any]]) -> str:
    return align_columns([list(map(_format_value, row)) for row in rows], left_column_count=None)
