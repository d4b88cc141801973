"""The command limits of a deploy config, from an envelope."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError, make_unknown_name_error
from mjx_gauge.results.command_ranges import COMMAND_AXES, CommandRanges
from mjx_gauge.results.envelope_schema import CommandLimits
from mjx_gauge.results.io import ENVELOPE_FILE, decode_json
from mjx_gauge.results.provenance import compute_content_hashes, find_differences, get_content_hashes
from mjx_gauge.results.schema import StoredModel
from mjx_gauge.results.stored_episodes import StoredRun


class _StoredLimits(StoredModel):
    """The part of envelope.json that is used, so that a file with only `limits` can be written by hand."""

    protocol: str = "standard"
    limits: dict[str, CommandLimits]
    combined_limits: dict[str, CommandLimits] | None = None


def read_command_limits(
    path: Path, terrains: Sequence[str] | None, contract: Any, policy_sha256: str | None, protocol_version: int
) -> CommandRanges:
    """Read the limits for all axes at once from an envelope.

    Args:
        path: An envelope.json, or its directory.
        terrains: Those on which the limits have to hold. By default all that it has.
        contract: A Contract. An envelope of another one, or of another robot, is rejected.
        policy_sha256: An envelope of other weights is rejected, unless this is None.
        protocol_version: The latest of `standard`. An envelope of another one is rejected.

    Returns:
        The intersection of the limits of `terrains`.
    """
    path = path / ENVELOPE_FILE if path.is_dir() else path
    content = decode_json(path)  # not `read_json`, which requires the key `format`
    stored = _StoredLimits.parse(content, path)
    if stored.protocol == "robogauge":
        raise InputError(
            f"{path} was measured under protocol robogauge, which has no torque limits, so its command limits do not "
            "hold on a robot. Run `mjx-gauge envelope` under protocol standard, or omit --envelope."
        )
    if "policy" in content and (
        difference := _find_difference(StoredRun.parse(content, path), contract, policy_sha256, protocol_version)
    ):
        raise InputError(f"{path} was measured {difference}. Run `mjx-gauge envelope` again, or omit --envelope.")
    return intersect_limits(stored.combined_limits or stored.limits, terrains)


def intersect_limits(by_terrain: Mapping[str, Any], terrains: Sequence[str] | None = None) -> CommandRanges:
    """Intersect command limits.

    Args:
        by_terrain: [low, high] by axis, for each terrain or other condition.
        terrains: The keys to use. By default all.

    Returns:
        The limits that hold for each of them.
    """
    if not by_terrain:
        raise InputError("The envelope's limits name no terrain.")
    for name in terrains or ():
        if name not in by_terrain:
            raise make_unknown_name_error("terrain of the envelope", name, by_terrain)
    limits = {}
    for axis in COMMAND_AXES:
        lows, highs = zip(*(by_terrain[name][axis] for name in terrains or by_terrain), strict=True)
        limits[axis] = [max(lows), min(highs)]
        if not max(lows) <= 0 <= min(highs):  # the robot would move with the joystick at rest
            raise InputError(f"The envelope's limits of {axis} must include 0, and are {limits[axis]}.")
    return limits


def clip_to_training_ranges(limits: CommandRanges, ranges: CommandRanges) -> CommandRanges:
    """Intersect command limits with the training ranges.

    Args:
        limits, ranges: Either may lack an axis.

    Returns:
        The intersection, widened to include 0.
    """
    clipped = {}
    for axis in COMMAND_AXES:
        lows, highs = zip(*(bounds.get(axis, (-math.inf, math.inf)) for bounds in (limits, ranges)), strict=True)
        clipped[axis] = [min(max(lows), 0.0), max(min(highs), 0.0)]
    return clipped


def _find_difference(run: StoredRun, contract: Any, policy_sha256: str | None, protocol_version: int) -> str | None:
    if policy_sha256 and run.policy.sha256 not in (None, policy_sha256):
        return "with other weights: their SHA-256 differs"
    if differences := find_differences(get_content_hashes(run), compute_content_hashes(contract)):
        return f"with another {' and '.join(differences)}"
    if run.protocol_version != protocol_version:
        return f"under protocol {run.protocol_label}, and the latest version is {protocol_version}"
    return None
