"""Whether two contracts give the same observations and joint targets, however their keys express them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.observation_terms import JOINT_TERMS, Bounds, Term

_RELATIVE_TOLERANCE = 1e-9  # float64 rounding, from moving a clip across a scale
_UNLIMITED = 1e30  # readers store an infinite bound as the largest float32


def get_input_bounds(contract: Contract, term: Term) -> np.ndarray:
    """Return (2, term.width) the lows and highs of `term` before its scale. `last_action` includes `action_clip`."""
    bounds = _expand_bounds(term.clip, term.width)
    if term.name == "last_action":
        bounds = np.clip(_expand_bounds(contract.action_clip, term.width), *bounds)
    return bounds


def get_output_bounds(contract: Contract, term: Term) -> np.ndarray:
    """Return (2, term.width) the lows and highs of `term` after its scale and `observation_clip`."""
    bounds = _scale_bounds(get_input_bounds(contract, term), term.scale)
    return np.clip(bounds, *_expand_bounds(contract.observation_clip, term.width))


def get_target_bounds(contract: Contract) -> np.ndarray:
    """Return (2, action_width) the lows and highs of the joint targets, from `action_clip` and `target_clip`."""
    action_bounds = _expand_bounds(contract.action_clip, contract.action_width)
    bounds = _scale_bounds(action_bounds, contract.action_scale) + contract.zero_action_target
    return np.clip(bounds, *_expand_bounds(contract.target_clip, contract.action_width))


def find_difference(expected: Contract, actual: Contract) -> str | None:
    """Describe the first difference in behaviour, or return None. Settings of the network's file are ignored."""
    pairs: Any = itertools.zip_longest(_list_properties(expected), _list_properties(actual), fillvalue=("an end", None))
    for (expected_name, expected_value), (actual_name, actual_value) in pairs:
        if expected_name != actual_name:
            return f"{actual_name} in place of {expected_name}"
        if isinstance(expected_value, np.ndarray):
            if not np.allclose(actual_value, expected_value, rtol=_RELATIVE_TOLERANCE, atol=1e-12):
                return f"{actual_name} {np.asarray(actual_value).tolist()} in place of {expected_value.tolist()}"
        elif actual_value != expected_value:
            return f"{actual_name} {actual_value} in place of {expected_value}"
    return None


def _list_properties(contract: Contract) -> Iterator[tuple[str, Any]]:
    for name in ("joints", "control_dt", "action_filter", "velocity_joints", "held_joints"):
        yield name, getattr(contract, name)
    for name in ("robot_pose", "robot_kp", "robot_kd", "action_scale", "zero_action_target"):
        yield name, np.array(getattr(contract, name))
    yield "the target's bounds", get_target_bounds(contract)
    for group in contract.observation_groups:
        history = group.history
        is_value_major = history.layout == "value_major" and history.frames > 1
        for age, term in itertools.product(history.ages, group.terms):
            name = f"{term.name} from {age + term.delay} steps ago, in input {term.input}"
            fill = history.fill if age + term.delay else None
            yield f"{name}, with", {"fill": fill, "value_major": is_value_major, **_normalize_options(contract, term)}
            yield f"{name}, with the scale", np.array(term.scale)
            yield f"{name}, with the bounds", get_output_bounds(contract, term)


def _normalize_options(contract: Contract, term: Term) -> dict[str, Any]:
    options = dict(term.options)
    if term.name in JOINT_TERMS:
        options["joints"] = contract.get_term_joints(term)
    if not contract.velocity_joints:
        options.pop("zero_velocity_joints", None)
    if options.get("frequency"):
        options |= {"frequency": None, "period": 1 / options["frequency"]}
    return options


def _expand_bounds(bounds: Bounds | None, width: int) -> np.ndarray:
    expanded = np.broadcast_to(np.array(bounds or [[-np.inf], [np.inf]]), (2, width))
    return np.where(np.abs(expanded) > _UNLIMITED, np.copysign(np.inf, expanded), expanded)


def _scale_bounds(bounds: np.ndarray, scale: Any) -> np.ndarray:
    return np.sort(np.where(np.equal(scale, 0), 0, bounds) * scale, axis=0)
