"""The envelope: the largest commands that a policy tracks without falling, by terrain and friction."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mjx_gauge.gauge.episode import Episode, episode
from mjx_gauge.gauge.episode_storage import serialize_terrain_files
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.gauge.host_loop import Progress
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.gauge.suite import DEFAULT_BATCH, Cell, Suite
from mjx_gauge.limits import options
from mjx_gauge.limits.batch_runner import COMMAND_WEIGHTS, Outcome, get_fence_clearance, run_episodes
from mjx_gauge.limits.command_scan import CommandResult, CommandScan
from mjx_gauge.policy.policy import Policy
from mjx_gauge.results.command_limits import intersect_limits
from mjx_gauge.results.command_ranges import COMMAND_AXES, format_command, get_command_bounds
from mjx_gauge.results.envelope_schema import Envelope
from mjx_gauge.results.io import FORMAT
from mjx_gauge.results.stored_episodes import format_episode_name

COMMAND_INCREMENTS = (0.1, 0.1, 0.2)  # vx, vy [m/s], yaw rate [rad/s]
MAX_INCREMENT_COUNT = 60
MIN_INCREMENT_COUNT = 10  # reaches the benchmark's commands
BOX_SCALES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.2, 1.4, 1.7, 2, 2.5, 3)
MAX_RELATIVE_ERROR = 0.5
HOLD_TIME, MIN_HOLD_TIME, STOP_TIME = 3.0, 1.5, 1.5  # [s]
# Signs of (vx, vy, yaw rate): vx with vy, vx with the yaw rate, and all three.
_COMBINED_DIRECTIONS = [signs for signs in itertools.product((1, -1), (1, 0, -1), (1, 0, -1)) if any(signs[1:])]
_MIN_COMMANDS_PER_ROUND = 3


@dataclasses.dataclass(kw_only=True)
class _CellScan(CommandScan):
    cell: Cell
    direction: tuple[int, ...]  # the sign of each component
    command_count: int  # including those that the scan omits because of the fence


def measure_envelope(
    params: Any,
    policy: Policy,
    *,
    terrains: Any = ("flat",),
    frictions: Any = options.DEFAULT_FRICTIONS,
    level: int = options.DEFAULT_LEVEL,
    payload: float = 0.0,
    seeds: Any = (0, 1, 2),
    protocol: str = "standard",
    tolerance: float = options.DEFAULT_TOLERANCE,
    engine: str = "mjx",
    batch: int = DEFAULT_BATCH,
    threads: int | None = None,
    devices: Sequence[Any] | None = None,
    progress: Progress | None = None,
) -> Envelope:
    """Find the largest commands that a policy tracks without falling.

    Args:
        params: The policy's weights.
        policy: The policy.
        terrains, frictions, seeds, protocol: As for `Suite`. A fall in any seed excludes a command.
        level: Of the terrains that have levels.
        payload: Added to the base's mass [kg].
        tolerance: The largest error of the mean velocity on any axis [m/s], with 2 rad/s counting as 1 m/s.
        engine, batch, threads, devices, progress: As for `evaluate`.

    Returns:
        The limits for one axis at a time and for all at once, and the episodes that bound them.
    """
    suite = options.validate_envelope_options(terrains, frictions, level, payload, seeds, protocol, tolerance)
    runner = MultiPlanRunner.create(
        params, policy, suite, strikes=True, engine=engine, batch=batch, threads=threads, devices=devices
    )
    reference_bounds = np.array(get_command_bounds(policy.contract.training_ranges))
    scanner = _Scanner(runner, suite, float(tolerance), progress or (lambda fraction: None), reference_bounds)
    axis_scans = [scanner.make_axis_scans(cell) for cell in suite.cells]
    scanner.run_scans(list(itertools.chain(*axis_scans)), 0.0)
    combined_scans = [scanner.make_combined_scans(scans) for scans in axis_scans]
    scanner.run_scans(list(itertools.chain(*combined_scans)), 0.5)
    scanner.progress(1.0)

    cells = list(map(scanner.serialize_cell, axis_scans, combined_scans))
    names = [terrain.name for terrain in suite.terrains]
    limits = {
        key: {
            name: intersect_limits({cell["friction"]: cell[key] for cell in cells if cell["terrain"] == name})
            for name in names
        }
        for key in ("limits", "combined_limits")
    }
    stored_options = {"terrains": names, "frictions": list(suite.frictions), "level": suite.level}
    stored_options |= {"payload": suite.payloads[0], "seeds": list(suite.seeds), "tolerance": scanner.tolerance}
    content = {"format": FORMAT, **limits, "cells": cells, "options": stored_options, **runner.get_metadata()}
    content |= {"episodes": scanner.stored_episodes, "terrain_files": serialize_terrain_files(suite.terrains)}
    return Envelope.parse(content, "The envelope")


@dataclasses.dataclass
class _Scanner:
    runner: MultiPlanRunner
    suite: Suite
    tolerance: float
    progress: Progress
    reference_bounds: np.ndarray  # (3, 2) from `get_command_bounds`
    stored_episodes: dict[str, Any] = dataclasses.field(default_factory=dict)

    def make_axis_scans(self, cell: Cell) -> list[_CellScan]:
        """Return a scan for each axis and sign, the negative one first."""
        scans = []
        for axis, sign in itertools.product(range(3), (-1, 1)):
            direction, increment = sign * np.eye(3, dtype=int)[axis], COMMAND_INCREMENTS[axis]
            commands = np.outer(np.arange(1, MAX_INCREMENT_COUNT + 1), direction * increment)
            trained_count = math.ceil(sign * self.reference_bounds[axis, int(sign > 0)] / increment - 1e-6)
            scans.append(self._make_scan(cell, commands, max(MIN_INCREMENT_COUNT, trained_count)))
        return scans

    def make_combined_scans(self, axis_scans: list[_CellScan]) -> list[_CellScan]:
        """Return scans along the edges and corners of the growing boxes of `_list_boxes`."""
        boxes, scans = self._list_boxes(axis_scans), dict[tuple, _CellScan]()
        for signs in np.array(_COMBINED_DIRECTIONS):
            commands = np.where(signs > 0, boxes[..., 1], boxes[..., 0]) * np.abs(signs)
            commands = commands[: len(np.unique(commands, axis=0))]  # the rest repeat the last
            if np.count_nonzero(commands[-1]) > 1:
                scan = self._make_scan(axis_scans[0].cell, commands, BOX_SCALES.index(1) + 1)
                scans.setdefault(scan.direction, scan)
        return list(scans.values())

    def run_scans(self, scans: list[_CellScan], start_fraction: float) -> None:
        """Run `scans` until all are done. The progress advances by a half from `start_fraction`."""
        rig, seeds = self.runner.rig, self.suite.seeds
        env_count = min(rig.batch, rig.env_block_size * rig.threads) if rig.on_cpu else rig.batch
        while open_scans := [scan for scan in scans if not scan.is_done]:
            fraction = start_fraction + (1 - len(open_scans) / len(scans)) / 2
            self.runner.progress = lambda _, fraction=fraction: self.progress(fraction)  # type: ignore[misc]
            command_count = max(_MIN_COMMANDS_PER_ROUND, env_count // (len(open_scans) * len(seeds)))
            tests = [(scan, command) for scan in open_scans for command in scan.get_next_commands(command_count)]
            episodes = [self._make_episode(scan.cell, command, seed) for scan, command in tests for seed in seeds]
            outcomes_by_test = itertools.batched(run_episodes(self.runner, episodes), len(seeds))
            for (scan, command), outcomes in zip(tests, outcomes_by_test, strict=True):
                scan.add_result(self._classify_command(command, outcomes))

    def serialize_cell(self, axis_scans: list[_CellScan], combined_scans: list[_CellScan]) -> dict[str, Any]:
        """Return an `EnvelopeCell`, and add the episodes that it names to `stored_episodes`."""
        cell, boxes = axis_scans[0].cell, [np.zeros((3, 2)), *self._list_boxes(axis_scans)]
        counts = (scan.tracked_count for scan in combined_scans if scan.tracked_count < scan.command_count)
        return {
            "terrain": cell.terrain.name,
            "level": self.suite.level if cell.terrain.has_levels else None,
            "friction": cell.friction,
            "limits": dict(zip(COMMAND_AXES, _round_values(_get_bounds(axis_scans)), strict=True)),
            "combined_limits": dict(zip(COMMAND_AXES, _round_values(boxes[min(counts, default=-1)]), strict=True)),
            "directions": [self._serialize_direction(scan) for scan in [*axis_scans, *combined_scans]],
        }

    def _list_boxes(self, axis_scans: list[_CellScan]) -> np.ndarray:
        """(len(BOX_SCALES), 3, 2) multiples of the training ranges, clipped to the limits of `axis_scans`."""
        bounds = _get_bounds(axis_scans)
        return np.round(np.clip(np.multiply.outer(BOX_SCALES, self.reference_bounds), bounds[:, :1], bounds[:, 1:]), 2)

    def _compute_hold_time(self, cell: Cell, command: np.ndarray) -> float:
        """[s] HOLD_TIME, unless the robot would reach the fence earlier."""
        if not (speed := math.hypot(*command[:2])):
            return HOLD_TIME
        return min(HOLD_TIME, get_fence_clearance(cell.terrain, self.suite.level, command) / speed)

    def _make_scan(self, cell: Cell, commands: np.ndarray, required_count: int) -> _CellScan:
        hold_times = np.array([self._compute_hold_time(cell, command) for command in commands])
        is_within_fence = np.logical_and.accumulate(hold_times >= MIN_HOLD_TIME - 1e-6)
        direction, tested = tuple(np.sign(commands[-1])), np.array(_round_values(commands))[is_within_fence]
        return _CellScan(tested, required_count, cell=cell, direction=direction, command_count=len(commands))

    def _make_episode(self, cell: Cell, command: np.ndarray, seed: int) -> Episode:
        goal = sequence(Phase(self._compute_hold_time(cell, command), tuple(command)), Phase(STOP_TIME))
        identity = ("envelope", cell.terrain.name, cell.friction, seed, *command.tolist())
        return episode(identity, goal, cell.terrain, self.suite.level, friction=cell.friction, payload=cell.payload)

    def _classify_command(self, command: np.ndarray, outcomes: tuple[Outcome, ...]) -> CommandResult:
        velocities = np.array([outcome.velocity for outcome in outcomes], float)
        errors = (velocities - command) * COMMAND_WEIGHTS
        worst_index = max(range(len(outcomes)), key=lambda k: (bool(outcomes[k].fall), np.linalg.norm(errors[k])))
        mean_error = errors.mean(axis=0)
        relative_error = np.linalg.norm(mean_error) / np.linalg.norm(command * COMMAND_WEIGHTS)
        return CommandResult(
            is_tracked=np.abs(mean_error).max() <= self.tolerance and relative_error <= MAX_RELATIVE_ERROR,
            has_fall=bool(outcomes[worst_index].fall),
            velocity=velocities.mean(axis=0),
            worst_seed=self.suite.seeds[worst_index],
            worst_outcome=outcomes[worst_index],
        )

    def _serialize_direction(self, scan: _CellScan) -> dict[str, Any]:
        next_index = scan.tracked_count
        cause = "range" if next_index == len(scan.results) else "tracking"
        if cause == "tracking" and scan.results[next_index].has_fall:
            cause = "fall"
        return {
            "direction": _round_values(scan.direction),
            "command": _round_values(scan.limit),
            "velocity": _round_values(scan.results[next_index - 1].velocity) if next_index else None,
            "cause": cause,
            "untracked": self._store_failure(scan, next_index) if cause == "tracking" else None,
            "fall": self._store_failure(scan, len(scan.results) - 1) if scan.has_fall else None,
        }

    def _store_failure(self, scan: _CellScan, index: int) -> dict[str, Any]:
        cell, command, result = scan.cell, scan.commands[index], scan.results[index]
        seed, outcome = result.worst_seed, result.worst_outcome
        components = (value and f"{axis}{value:g}" for axis, value in zip(("vx", "vy", "yaw"), command, strict=True))
        name = format_episode_name(
            "envelope", cell.terrain.name, f"seed{seed}", f"friction{cell.friction:g}", *components
        )
        failure = f"moved at {format_command(outcome.velocity)}"
        self.stored_episodes[name] = outcome.serialize(cell.terrain, self.suite.level, failure)
        return {"command": command.tolist(), "episode": name}


def _get_bounds(axis_scans: list[_CellScan]) -> np.ndarray:
    """(3, 2) the low and high limit of each axis."""
    return np.array([scan.limit.sum() for scan in axis_scans]).reshape(3, 2)


def _round_values(values: Any) -> list[Any]:
    return (np.round(np.asarray(values, float), 2) + 0.0).tolist()  # adding 0 turns -0 into 0
