"""The metadata that mjlab writes into an ONNX file: comma-separated lists in the model's joint order."""

from collections.abc import Mapping
from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.files import format_yaml
from mjx_gauge.policy.deploy_configs import fields
from mjx_gauge.policy.deploy_configs.context import ConfigContext, Unresolved
from mjx_gauge.policy.deploy_configs.unitree import CLOCK_IDLE_BELOW
from mjx_gauge.validation import validate_choice
from mjx_gauge.world.robot import list_builtin_robots, load_robot

_REQUIRED = (
    "joint_names",
    "observation_names",
    "default_joint_pos",
    "joint_stiffness",
    "joint_damping",
    "action_scale",
)
_TERM_LISTS = tuple(f"observation_terms_{key}" for key in ("scale", "clip", "history_length", "flatten_history_dim"))
_TERMS: dict[str, dict[str, Any]] = {
    "base_lin_vel": {"term": "base_lin_vel", "at": "imu"},  # a velocimeter on the IMU site
    **{name: {"term": name} for name in ("base_ang_vel", "projected_gravity")},
    **{name: {"term": "command"} for name in ("command", "velocity_commands", "keyboard_velocity_commands")},
    **{name: {"term": "joint_pos_rel"} for name in ("joint_pos", "joint_pos_rel")},
    **{name: {"term": "joint_vel"} for name in ("joint_vel", "joint_vel_rel")},
    **{name: {"term": "last_action"} for name in ("actions", "last_action")},
    "phase": {"term": "gait_clock", "period": None, "idle_below": CLOCK_IDLE_BELOW},
    "height_scan": {"term": "height_scan", **dict.fromkeys(("size", "spacing", "offset", "fastest"), "?")},
}
_MISSING_OPTIONS = {"phase": "the period of `phase`", "height_scan": "the grid of `height_scan`"}


def read_metadata(metadata: Mapping[str, str], context: ConfigContext) -> dict[str, Any]:
    """Convert the metadata. If a term lacks its options, the error includes a contract to complete."""
    fields.require_keys(metadata, "It", _REQUIRED)
    if foreign := {"action_joint_names", "observation_joint_names", "action_offset"} & set(metadata):
        raise InputError(f"It has {', '.join(sorted(foreign))}, which mjlab does not write. Write a contract.")
    joints, names = metadata["joint_names"].split(","), metadata["observation_names"].split(",")
    robot = next((name for name in list_builtin_robots() if load_robot(name).joints == tuple(joints)), None)
    pose, kp, kd, action_scale = (_parse_floats(key, metadata[key], ",") for key in _REQUIRED[2:])
    contract = {
        "robot": context.select_robot(robot, f"the robot is {robot}, whose model has this joint order"),
        "joints": joints,
        "control_dt": 0.02,
        "default_pose": pose,
        **context.defer_error(["kp", "kd"], lambda: fields.validate_gains(kp, kd)),
        "action_scale": action_scale,
        **context.defer_error(["observations"], lambda: _read_observations(metadata, names)),
    }
    context.assumptions.append("the control rate (control_dt) is 0.02 s, as in mjlab's velocity task")
    if "observation_terms_scale" not in metadata:
        context.assumptions.append("observations are unscaled and have no history")
    missing = [description for name, description in _MISSING_OPTIONS.items() if name in names]
    if missing and not isinstance(contract["observations"], Unresolved):
        draft = {key: None if isinstance(value, Unresolved) else value for key, value in contract.items()}
        draft["robot"] = getattr(draft["robot"], "source", draft["robot"])
        contract["observations"] = Unresolved(
            f"It lacks {' and '.join(missing)}. Put the run's deploy.yaml beside the policy, or complete this and "
            f"save it there as contract.yaml. It assumes that {'; '.join(context.assumptions)}.\n"
            + format_yaml(draft).rstrip()
        )
    return contract


def _read_observations(metadata: Mapping[str, str], names: list[str]) -> dict[str, Any]:
    def parse_term_list(key: str, default: str) -> list:
        entries = metadata[key].split(",") if key in metadata else [default] * len(names)
        if len(entries) != len(names):
            raise InputError(f"{key} should have one entry for each of the {len(names)} terms.")
        return [_parse_floats(key, entry, ";") for entry in entries]

    scales, clips, lengths, is_flattened = map(parse_term_list, _TERM_LISTS, ("1", "-inf;inf", "1", "1"))
    terms = [
        _TERMS[validate_choice(name, "observation term", _TERMS)]
        | fields.read_clip_and_scale({"scale": scale, "clip": clip}, name)
        for name, scale, clip in zip(names, scales, clips, strict=True)
    ]
    # Unflattened terms are concatenated along their last axis, which makes whole frames.
    has_frames = any(length and not flattened for length, flattened in zip(lengths, is_flattened, strict=True))
    fields.assign_histories(terms, lengths, "flatten_history_dim false" if has_frames else None)
    return fields.factor_history(terms)


def _parse_floats(key: str, text: str, separator: str) -> Any:
    try:
        values = [float({"True": "1", "False": "0"}.get(item, item)) for item in text.split(separator)]
    except ValueError:
        raise InputError(f"{key} should hold numbers, not {quote_value(text)}.") from None
    return values[0] if len(values) == 1 else values
