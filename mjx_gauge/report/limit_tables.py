"""The tables and sentences of envelope.json and worst_case.json, which the terminal and the HTML pages share."""

from typing import NamedTuple

import numpy as np

from mjx_gauge.formatting import escape_control_characters, format_interval, format_significant
from mjx_gauge.results.command_ranges import (
    AXIS_UNITS,
    COMMAND_AXES,
    format_command,
    format_ranges,
    get_training_ranges,
    is_outside_ranges,
)
from mjx_gauge.results.envelope_schema import Envelope, EnvelopeCell, FailedCommand
from mjx_gauge.results.worst_case_schema import FACTOR_UNITS, Failure, WorstCase

AXIS_HEADERS = [f"{axis.replace('_', ' ')} [{AXIS_UNITS[axis]}]" for axis in COMMAND_AXES]
ENVELOPE_LEGEND = (
    "Limits are for one axis at a time, or for all at once. "
    "!: the next larger command causes a fall. +: no larger one was run. Otherwise tracking is lost first."
)
SEVERITY_LEGEND = (
    "Severity 1 is one of: friction times 0.3, a payload of a fifth of the robot's mass, 20 ms of latency, 20 % of the "
    "torque lost, a push of 1 m/s times its mass, a command that changes by 2 m/s. Factors add as a Euclidean norm."
)
_CAUSE_MARKS = {"fall": "!", "range": "+", "tracking": ""}
_MIN_LISTED_FRACTION = 0.02


class EnvelopeFall(NamedTuple):
    """The smallest command with a fall in one direction."""

    cell: EnvelopeCell
    failure: FailedCommand
    is_outside: bool  # of the training ranges


def format_terrain(terrain: str, level: int | None) -> str:
    """Return a label such as `flat` or `wave level 3`."""
    return escape_control_characters(terrain) + (f" level {level}" if level else "")


def format_joystick_limits(envelope: Envelope) -> dict[str, str]:
    """Format the limits for all axes at once and every friction.

    Args:
        envelope: The measured limits.

    Returns:
        Their text, by the terrain's label.
    """
    levels = {cell.terrain: cell.level for cell in envelope.cells}
    return {
        format_terrain(terrain, level): format_ranges(box) if any(map(any, box.values())) else "none is tracked safely"
        for terrain, level in levels.items()
        for box in [envelope.combined_limits[terrain]]
    }


def build_envelope_rows(envelope: Envelope) -> list[list[str]]:
    """Tabulate the limits, with the marks that ENVELOPE_LEGEND explains.

    Args:
        envelope: The measured limits.

    Returns:
        A header row, then two rows for each cell: for one axis at a time, and for all at once.
    """
    rows = [["terrain", "friction", "axes", *AXIS_HEADERS]]
    for terrain in envelope.limits:
        single_rows, combined_rows = [], []
        for cell in (cell for cell in envelope.cells if cell.terrain == terrain):
            marks = {tuple(limit.direction): _CAUSE_MARKS[limit.cause] for limit in cell.directions}
            ranges = [
                f"{low:g}{marks.get(tuple(-unit), '')} to {high:g}{marks.get(tuple(unit), '')}"
                for (low, high), unit in zip(map(cell.limits.__getitem__, COMMAND_AXES), np.eye(3), strict=True)
            ]
            labels = [format_terrain(terrain, cell.level), f"{cell.friction:g}"]
            single_rows.append([*labels, "one", *ranges])
            combined_rows.append(
                [*labels, "all", *(format_interval(cell.combined_limits[axis], "g") for axis in COMMAND_AXES)]
            )
        rows += single_rows + combined_rows
    return rows


def list_envelope_falls(envelope: Envelope) -> list[EnvelopeFall]:
    """List the first fall of each direction.

    Args:
        envelope: The measured limits.

    Returns:
        Those inside the training ranges first, then those on flat ground, then by command size.
    """
    ranges = get_training_ranges(envelope.contract)
    falls = [
        EnvelopeFall(cell, limit.fall, is_outside_ranges([limit.fall.command], ranges))
        for cell in envelope.cells
        for limit in cell.directions
        if limit.fall
    ]

    def get_sort_key(fall: EnvelopeFall) -> tuple:
        command_size = float(np.abs(fall.failure.command).sum())
        return fall.is_outside, fall.cell.level is not None, command_size, -fall.cell.friction

    return sorted(falls, key=get_sort_key)


def describe_envelope_fall(fall: EnvelopeFall) -> str:
    """Describe the command and the cell of a fall.

    Args:
        fall: From `list_envelope_falls`.

    Returns:
        Text such as `vx +2.1 m/s on flat at friction 0.4`.
    """
    terrain = format_terrain(fall.cell.terrain, fall.cell.level)
    return f"{format_command(fall.failure.command)} on {terrain} at friction {fall.cell.friction:g}"


def summarize_envelope_falls(envelope: Envelope) -> str:
    """Count the directions that end in a fall.

    Args:
        envelope: The measured limits.

    Returns:
        A sentence, with the counts inside and outside any training ranges.
    """
    falls, direction_count = list_envelope_falls(envelope), sum(len(cell.directions) for cell in envelope.cells)
    if not falls:
        return f"None of {direction_count} directions ends in a fall."
    text = f"{len(falls)} of {direction_count} directions end in a fall"
    outside_count = sum(fall.is_outside for fall in falls)
    if not get_training_ranges(envelope.contract):
        return f"{text}."
    return f"{text}: {len(falls) - outside_count} inside the training ranges and {outside_count} outside."


def format_factor(name: str, failure: Failure) -> str:
    """Return the value of the factor `name` in `failure`, with its unit."""
    return f"{format_significant(failure.factors[name].value)} {FACTOR_UNITS[name]}".rstrip()


def describe_failure(failure: Failure) -> str:
    """Return the factors of `failure` by descending share, as in `latency 24 ms (70 %), push 9 N s (30 %)`."""
    factors = sorted(FACTOR_UNITS, key=lambda name: -failure.factors[name].share)
    parts = [
        f"{name} {format_factor(name, failure)} ({100 * failure.factors[name].share:.0f}\N{NO-BREAK SPACE}%)"
        for name in factors
        if failure.factors[name].share >= _MIN_LISTED_FRACTION
    ]
    return ", ".join(parts) or "no disturbance"


def format_fall_count(failure: Failure, fall_rate: float | None) -> str:
    """Return `fall_rate`, which was measured over the repeats of `failure`, as in `5 of 16`."""
    return "-" if fall_rate is None else f"{round(fall_rate * failure.repeat_count)} of {failure.repeat_count}"


def summarize_failure(worst_case: WorstCase, failure: Failure) -> str:
    """Summarize a failure.

    Args:
        worst_case: The result of the search.
        failure: One of its `failures`.

    Returns:
        Its severity, how it ended and how often it recurs.
    """
    episode = worst_case.episodes[failure.episode]
    location = f"{escape_control_characters(episode.failure)} on {format_terrain(episode.terrain, episode.level)}"
    recurrence = format_fall_count(failure, failure.fall_rate)
    return f"Severity {failure.severity:.2f}: {location}. With other noise it falls in {recurrence} repeats."


def build_failure_rows(failure: Failure) -> list[list[str]]:
    """Tabulate the factors of a failure.

    Args:
        failure: One of `WorstCase.failures`.

    Returns:
        A header row, then a row for each factor that is not nominal, by descending share.
    """
    rows = [["factor", "value", "severity", "share", "falls without it"]]
    for name in sorted(FACTOR_UNITS, key=lambda name: -failure.factors[name].share):
        if (factor := failure.factors[name]).severity:
            values = [format_factor(name, failure), f"{factor.severity:.2f}", f"{100 * factor.share:.0f} %"]
            rows.append([name, *values, format_fall_count(failure, factor.fall_rate_without)])
    return rows
