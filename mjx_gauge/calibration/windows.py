"""Cuts a log into windows: intervals of one leg's motion that are simulated from their measured first state."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.calibration.signals import average_commands, compute_base_motion
from mjx_gauge.logs.robot_log import RobotLog
from mjx_gauge.world.joint_dynamics import MAX_ROBOT_LATENCY
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.robot import Robot

CHUNK_STEPS = 5  # physics steps of one kernel call; simulation and log are compared at most once in each
HISTORY_STEPS = round(MAX_ROBOT_LATENCY / PHYSICS_DT) + 1  # of commands before a window's start
MIN_WINDOW_DURATION = 0.05  # [s]
_CHUNK_DURATION = CHUNK_STEPS * PHYSICS_DT


class Span(NamedTuple):
    """Where a window is in a log."""

    leg: int
    first_row: int
    last_row: int


class Windows(NamedTuple):
    """Windows padded to one length. `joints` are those of one leg, and `steps` is `chunks` x CHUNK_STEPS."""

    leg: Any  # (windows,) int32
    joint_pos: Any  # (windows, joints) at the start [rad]
    joint_vel: Any  # (windows, joints) at the start [rad/s]
    commands: Any  # (windows, HISTORY_STEPS + steps, 3, joints) as from `average_commands`
    base_motion: Any  # (windows, steps, 9) as from `compute_base_motion`
    sample_step: Any  # (windows, chunks) the time of the chunk's sample, in steps from the chunk's start
    sample_row: Any  # (windows, chunks) int32: its row in the log; -1 if the chunk has none
    measured: Any  # (windows, chunks, joints) its joint positions [rad]


def list_spans(time: np.ndarray, is_usable: np.ndarray, is_break: np.ndarray, max_duration: float) -> list[Span]:
    """Split each leg's runs of usable rows evenly into spans.

    Args:
        time: (rows,) [s].
        is_usable: (rows, legs).
        is_break: (rows,) whether no span may include both this row and the one before it.
        max_duration: Of a span [s].

    Returns:
        The spans of at least MIN_WINDOW_DURATION, leg by leg.
    """
    spans = []
    for leg, mask in enumerate(is_usable.T):
        continues = np.append(False, mask[:-1] & mask[1:]) & ~is_break
        firsts, lasts = np.flatnonzero(mask & ~continues), np.flatnonzero(mask & ~np.append(continues[1:], False))
        for first, last in zip(firsts, lasts, strict=True):
            if (duration := time[last] - time[first]) >= MIN_WINDOW_DURATION:
                edges = np.linspace(time[first], time[last], math.ceil(duration / max_duration - 1e-6) + 1)
                rows = np.searchsorted(time, edges - 1e-9).tolist()
                spans += [Span(leg, start, end) for start, end in itertools.pairwise(rows) if end > start]
    return spans


def select_most_active(log: RobotLog, robot: Robot, spans: list[Span], max_duration: float) -> list[Span]:
    """Select the spans with the most motion.

    Args:
        log: From `prepare_log`.
        robot: The robot that it was recorded on.
        spans: The spans to select from.
        max_duration: Of the selection [s], divided equally between the legs.

    Returns:
        The selected spans, in their order.
    """
    positions = get_leg_columns(log.joint_pos, robot)
    motion = np.array([positions[first : last + 1, leg].std(axis=0).sum() for leg, first, last in spans])
    remaining, selected = [max_duration / len(robot.legs)] * len(robot.legs), []
    for index in np.argsort(-motion, kind="stable"):
        leg, first, last = spans[index]
        if remaining[leg] > 1e-6:
            remaining[leg] -= log.time[last] - log.time[first]
            selected.append(index)
    return [spans[index] for index in sorted(selected)]


def get_leg_columns(values: Any, robot: Robot) -> np.ndarray:
    """Reshape (..., nu) to (..., legs, joints)."""
    return values.reshape(*values.shape[:-1], len(robot.legs), -1)


def make_windows(log: RobotLog, robot: Robot, spans: list[Span], fixed_base: bool) -> Windows:
    """Resample a log to the physics steps of its spans.

    Args:
        log: From `prepare_log`.
        robot: The robot that it was recorded on.
        spans: At least one.
        fixed_base: Whether to take the base as still.

    Returns:
        A window for each span.
    """
    time, positions = log.time, get_leg_columns(log.joint_pos, robot)
    chunk_count = math.ceil(max(time[last] - time[first] for _, first, last in spans) / _CHUNK_DURATION - 1e-3)
    velocities = get_leg_columns(log.joint_vel, robot)
    windows = []
    for leg, first, last in spans:
        edges = time[first] + np.arange(-HISTORY_STEPS, chunk_count * CHUNK_STEPS + 1) * PHYSICS_DT
        rows = np.arange(first + 1, last + 1)
        steps = (time[rows] - time[first]) / PHYSICS_DT
        chunks = np.clip(np.ceil(steps / CHUNK_STEPS - 1e-3).astype(int) - 1, 0, chunk_count - 1)
        is_sampled = np.append(np.diff(chunks) > 0, True)  # the last row in each chunk
        sample_step, sample_row = np.zeros(chunk_count), np.full(chunk_count, -1)
        sample_row[chunks[is_sampled]] = rows[is_sampled]
        sample_step[chunks[is_sampled]] = np.minimum(steps - chunks * CHUNK_STEPS, CHUNK_STEPS)[is_sampled]
        span = log.select_rows(slice(first, last + 1))
        windows.append(
            Windows(
                leg=leg,
                joint_pos=positions[first, leg],
                joint_vel=velocities[first, leg],
                commands=get_leg_columns(average_commands(log, edges), robot)[:, :, leg],
                base_motion=compute_base_motion(span, robot, edges[HISTORY_STEPS:], fixed_base),
                sample_step=sample_step,
                sample_row=sample_row,
                measured=positions[np.maximum(sample_row, first), leg],
            )
        )
    fields = map(np.array, zip(*windows, strict=True))
    return Windows._make(field.astype(np.int32 if field.dtype.kind == "i" else np.float32) for field in fields)
