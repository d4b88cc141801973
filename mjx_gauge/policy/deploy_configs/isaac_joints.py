"""Isaac Lab's joint order, and its selection of joints by regular expression."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.topology import list_joint_chains

MAX_PATTERN_COUNT = 64
MAX_PATTERN_LENGTH = 400
# These bound the backtracking of a match. Real patterns have one or two wildcards and one group.
_MAX_OPERATOR_COUNTS = {"*+{": 4, "?": 4, "(": 4, "|": 16}


def get_simulator_order(robot: Robot, is_newton: bool) -> list[str]:
    """Order the joints as Isaac Lab's simulator does, with branches sorted by name.

    Args:
        robot: The robot.
        is_newton: Whether the order is Newton's, depth first, or PhysX's, breadth first.

    Returns:
        The joint names.
    """
    paths = sorted([robot.joints[index] for index in chain] for chain in list_joint_chains(robot.model))
    return [path[-1] for path in (paths if is_newton else sorted(paths, key=len))]


def match_joints(patterns: Any, joints: Sequence[str], name: str, preserve_order: bool = False) -> list[str]:
    """Select joints by regular expressions.

    Args:
        patterns: One expression or a list. Each matches whole names.
        joints: The names to select from.
        name: What messages call `patterns`.
        preserve_order: Whether to order the result by pattern instead of as in `joints`.

    Returns:
        The matching joints.
    """
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(patterns, list) or not 0 < len(patterns) <= MAX_PATTERN_COUNT:
        raise InputError(f"{name} should list 1 to {MAX_PATTERN_COUNT} joint patterns, not {quote_value(patterns)}.")
    matched: list[str] = []
    for pattern in patterns:
        matches = list(filter(_compile_pattern(pattern, name).fullmatch, joints))
        if not matches:
            raise InputError(f"{name}: {quote_value(pattern)} matches none of the joints {', '.join(joints)}.")
        if duplicates := [joint for joint in matches if joint in matched]:
            raise InputError(f"{name}: more than one pattern matches {duplicates[0]}.")
        matched += matches
    return matched if preserve_order else [joint for joint in joints if joint in matched]


def resolve_values(value: Any, joints: Sequence[str], name: str, default: Any) -> list:
    """Expand a setting to one value per joint.

    Args:
        value: A scalar, or a mapping from patterns to values.
        joints: The joints' names.
        name: What messages call `value`.
        default: For a joint that no pattern matches.

    Returns:
        The values, in the order of `joints`.
    """
    if not isinstance(value, Mapping):
        return [value] * len(joints)
    if value:
        match_joints(list(value), joints, name)
    by_joint = {joint: item for pattern, item in value.items() for joint in match_joints(pattern, joints, name)}
    return [by_joint.get(joint, default) for joint in joints]


def _compile_pattern(pattern: Any, name: str) -> re.Pattern[str]:
    if not isinstance(pattern, str):
        raise InputError(f"{name}: {quote_value(pattern)} should be a regular expression.")
    has_many_operators = any(
        sum(map(pattern.count, symbols)) > limit for symbols, limit in _MAX_OPERATOR_COUNTS.items()
    )
    if len(pattern) > MAX_PATTERN_LENGTH or has_many_operators or re.search(r"\)\s*[*+{]|\(\?[a-z]*x", pattern):
        raise InputError(f"{name}: the pattern {quote_value(pattern)} is too complex. List the joint names instead.")
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise InputError(f"{name}: {quote_value(pattern)} is not a regular expression: {error}.") from error
