"""Parsers for the fields that several config formats share."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.policy.deploy_configs.context import ConfigContext, Unresolved
from mjx_gauge.policy.observation_terms import JOINT_TERMS, MAX_FRAMES, collapse_uniform, parse_distinct_names
from mjx_gauge.validation import FLOAT32_MAX, validate_floats, validate_int, validate_list

COMMAND_KEYS = {"vx": "lin_vel_x", "vy": "lin_vel_y", "yaw_rate": "ang_vel_z"}
# Forks add top-level keys freely. These words mark the keys that change an observation or an action.
_CONTRACT_WORDS = re.compile(r"action|obs|histor|filter|smooth|delay|offset", re.IGNORECASE)


def require_keys(config: Any, name: str, keys: Sequence[str] = ()) -> Mapping[str, Any]:
    """Return `config`, called `name`, if it is a mapping in which none of `keys` is absent or null."""
    if not isinstance(config, Mapping):
        raise InputError(f"{name} should be a mapping, not {quote_value(config)}.")
    if missing := [key for key in dict.fromkeys(keys) if config.get(key) is None]:
        raise InputError(f"{name} lacks {', '.join(missing)}.")
    return config


def get_section(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return the mapping under `key`, which is empty if the key is absent or null."""
    return require_keys(config.get(key) or {}, key)


def reject_settings(config: Mapping[str, Any], name: str, known_keys: Collection[str]) -> None:
    """Reject a key of `config`, called `name`, that is outside `known_keys` and not null, false, zero or empty."""
    for key, value in config.items():
        if key not in known_keys and value:
            raise InputError(f"{name} has the unsupported setting {quote_value(key)}: {quote_value(value)}.")


def reject_top_level_settings(config: Mapping[str, Any], known_keys: Collection[str]) -> None:
    """Like `reject_settings`, but only for keys whose names refer to observations or actions, other than counts."""
    keys = [key for key in config if _CONTRACT_WORDS.search(str(key)) and not str(key).startswith("num_")]
    reject_settings({key: config[key] for key in keys}, "It", known_keys)


def select_joints(values: Any, indices: Any, name: str) -> list:
    """Return the per-joint `values` at `indices`, which must be distinct. Errors call those `name`."""
    if not all(isinstance(items, list | tuple) and items for items in (values, indices)):
        raise InputError(f"{name} should be a list of indices into a list of joints.")
    indices = [validate_int(index, name, 0, len(values) - 1) for index in indices]
    if len(set(indices)) != len(indices):
        raise InputError(f"{name} should have each of 0 to {len(values) - 1} once at most.")
    return [values[index] for index in indices]


def select_joint_ids(joints: list[str], joint_ids: Any, name: str) -> list[str]:
    """Like `select_joints`, where `joint_ids` may also be a slice, or null or empty for all `joints`."""
    indices = list(range(len(joints)))
    bound = r"\s*(None|-?[0-9]{1,9})\s*"
    if isinstance(joint_ids, str) and (match := re.fullmatch(rf"slice\({bound},{bound},{bound}\)", joint_ids)):
        start, stop, step = (None if text == "None" else int(text) for text in match.groups())
        return select_joints(joints, indices[start : stop : step or None], name)
    return select_joints(joints, joint_ids or indices, name)


def parse_clip(pair: Any, name: str) -> list[float]:
    """Parse a [low, high] pair. An infinite bound becomes the largest finite one, which a contract can store."""
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise InputError(f"{name} should be [low, high], not {quote_value(pair)}.")
    finite = [math.copysign(FLOAT32_MAX, bound) if bound in (-math.inf, math.inf) else bound for bound in pair]
    return list(validate_floats(finite, name, 2))


def parse_joint_clips(pairs: Any, name: str, count: int) -> list[list[float]]:
    """Parse `count` [low, high] `pairs`, called `name`, and return the lows and the highs."""
    if not isinstance(pairs, list) or len(pairs) != count:
        raise InputError(f"{name} should be {count} pairs.")
    return [list(side) for side in zip(*(parse_clip(pair, name) for pair in pairs), strict=True)]


def validate_gains(kp: Any, kd: Any) -> dict[str, Any]:
    """Return the keys `kp` and `kd`, unless they are what an exporter writes when it does not know the gains."""
    count = max(len(gains) if isinstance(gains, list | tuple) else 1 for gains in (kp, kd)) or 1
    stiffness, damping = validate_floats(kp, "kp", count), validate_floats(kd, "kd", count)
    placeholders = [pair for pair in zip(stiffness, damping, strict=True) if pair in ((0, 0), (1, 0))]
    if placeholders or not any(stiffness):
        joint_kp, joint_kd = placeholders[0] if placeholders else (0, damping[0])
        raise InputError(
            f"The gains are placeholders: stiffness (kp) {abs(joint_kp):g} with damping (kd) {abs(joint_kd):g}. "
            "Exporters write these when the PD law runs outside the simulator's own actuators."
        )
    return {"kp": collapse_uniform(stiffness), "kd": collapse_uniform(damping)}


def read_command_ranges(command: Mapping[str, Any]) -> dict[str, Any]:
    """Return the key `command_ranges` for an Isaac Lab velocity command, or nothing if it has no ranges."""
    # With a curriculum, `ranges` is the initial range and `limit_ranges` the final one.
    ranges = get_section(command, "limit_ranges") or get_section(command, "ranges")
    limits = {
        axis: sorted(parse_clip(ranges[key], f"the command range {key}"))
        for axis, key in COMMAND_KEYS.items()
        if ranges.get(key) is not None
    }
    return {"command_ranges": limits} if limits else {}


def read_clip_and_scale(entry: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return a term's keys `clip` and `scale`, without those that have no effect."""
    keys = {} if entry.get("scale") is None else {"scale": entry["scale"]}
    if entry.get("clip") not in (None, [], [-math.inf, math.inf]):
        keys["clip"] = parse_clip(entry["clip"], f"the clip of {name}")
    return keys


def assign_histories(terms: Sequence[dict[str, Any]], lengths: Sequence[Any], frame_major_key: str | None) -> None:
    """Set the `history` of one group's terms.

    Args:
        terms: The group's terms, which are modified.
        lengths: Each term's `history_length`, where null and 0 mean one frame.
        frame_major_key: The setting that makes the group frame-major, or None if it is term-major.
    """
    frame_counts = [validate_int(length or 1, "history_length", 1, MAX_FRAMES) for length in lengths]
    if frame_major_key and len(set(frame_counts)) > 1:
        raise InputError(f"{frame_major_key} needs one history_length in a group, not {sorted(set(frame_counts))}.")
    for term, frame_count in zip(terms, frame_counts, strict=True):
        term["history"] = {"frames": frame_count, "layout": "frame_major" if frame_major_key else "term_major"}


def factor_history(terms: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the keys `observations` and `history`, leaving on each term only how its own history differs."""
    histories = [term.pop("history") for term in terms]
    shared = next((history for history in histories if history["frames"] != 1), None)
    if shared is None and not any(term.get("delay") for term in terms):
        return {"observations": terms}
    shared = shared or histories[0]
    for term, history in zip(terms, histories, strict=True):
        if differences := {key: value for key, value in history.items() if value != shared[key]}:
            term["history"] = differences
    return {"observations": terms, "history": shared | {"newest": "last", "fill": "first_frame"}}


def factor_observations(terms: list[dict[str, Any]], contract: Mapping[str, Any]) -> dict[str, Any]:
    """Like `factor_history`, and add `observation_joints` if all joint terms share an order that is not the action's.

    Args:
        terms: The terms, in which each joint term has `joints`. They are modified.
        contract: The keys from `merge_actions`.

    Returns:
        The keys. Terms keep their `joints` only if these differ.
    """
    keys = factor_history(terms)
    joint_terms = [term for term in terms if term["term"] in JOINT_TERMS]
    for term in joint_terms:
        if term["term"] != "joint_vel" and set(term["joints"]) & set(contract.get("velocity_joints", ())):
            term["zero_velocity_joints"] = False
    if len({tuple(term["joints"]) for term in joint_terms}) != 1:
        return keys
    order, *_ = [term.pop("joints") for term in joint_terms]
    return keys if order == contract["joints"] else keys | {"observation_joints": order}


def validate_joint_names(names: Any, name: str) -> list[str]:
    """Return `names` if it is a list of distinct names."""
    return list(parse_distinct_names(list(map(str, validate_list(names, name, "joint names"))), name))


def parse_action(entry: Mapping[str, Any], joints: list[str], *, is_velocity: bool) -> dict[str, Any]:
    """Return an action term for `merge_actions`, from an `entry` whose lists follow `joints`."""
    scale, offset = (validate_floats(entry[key], key, len(joints)) for key in ("scale", "offset"))
    clip = [None] * len(joints) if entry.get("clip") is None else entry["clip"]
    if not isinstance(clip, list) or len(clip) != len(joints):
        raise InputError(f"The action's clip should be {len(joints)} pairs.")
    return {"is_velocity": is_velocity, "joints": joints, "scale": scale, "offset": offset, "clip": clip}


def merge_actions(actions: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Concatenate action terms into contract keys. Each has `is_velocity`, `joints`, `scale`, `offset` and `clip`."""
    joints, scale, offset, clips = (
        [item for action in actions for item in action[key]] for key in ("joints", "scale", "offset", "clip")
    )
    joints = validate_joint_names(joints, "The actions' joint_names")
    contract: dict[str, Any] = {"joints": joints, "action_scale": scale, "action_offset": offset}
    if any(clip is not None for clip in clips):  # of the target, after scale and offset
        pairs = [[-math.inf, math.inf] if clip is None else clip for clip in clips]
        contract["target_clip"] = parse_joint_clips(pairs, "the action's clip", len(joints))
    velocity_joints = [str(joint) for action in actions if action["is_velocity"] for joint in action["joints"]]
    return contract | ({"velocity_joints": velocity_joints} if velocity_joints else {})


def read_gains_and_held_joints(
    context: ConfigContext,
    driven_joints: Sequence[str],
    pose: Mapping[str, Any],
    read_gains: Callable[[list[str]], tuple[list, list]],
) -> dict[str, Any]:
    """Return the keys `kp` and `kd`, and `held_joints` for the joints that no action drives.

    Args:
        context: Defers an error in the gains.
        driven_joints: The action's joints.
        pose: The default angle [rad] of every actuated joint.
        read_gains: Returns the stiffness and the damping of the joints that it is given.
    """
    keys = context.defer_error(["kp", "kd"], lambda: validate_gains(*read_gains(list(driven_joints))))
    held = [joint for joint in pose if joint not in driven_joints]

    def read_held_joints() -> dict[str, Any]:
        kp, kd = read_gains(held)
        context.assumptions.append("the joints without an action are held at their default angles")
        return {"held_joints": {"joints": held, "pose": [pose[joint] for joint in held], "kp": kp, "kd": kd}}

    return keys | (context.defer_error(["held_joints"], read_held_joints) if held else {})


def validate_velocity_gains(contract: Mapping[str, Any]) -> None:
    """Reject a stiffness on a velocity-driven joint, which the config's simulator applies and a contract does not."""
    if contract.get("velocity_joints") and not isinstance(contract["kp"], Unresolved):
        gains = validate_floats(contract["kp"], "kp", len(contract["joints"]))
        for joint, kp in zip(contract["joints"], gains, strict=True):
            if kp and joint in contract["velocity_joints"]:
                raise InputError(f"{joint} is driven by velocity, so its stiffness should be 0, not {kp:g}.")
