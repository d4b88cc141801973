"""The falls of a result, separated by whether the policy was trained for their commands."""

import itertools
from statistics import median
from typing import Any, NamedTuple

from mjx_gauge.gauge.suite import TARGET_GOAL
from mjx_gauge.gauge.velocity_goals import list_velocity_phases
from mjx_gauge.replay.episodes import EpisodeRecord, list_episodes
from mjx_gauge.results.command_ranges import get_training_ranges, is_outside_ranges
from mjx_gauge.results.schema import CellResult, Results
from mjx_gauge.world.terrain import DEFAULT_MAX_YAW_RATE, DEFAULT_SPEED, Terrain, load_terrain


class Fall(NamedTuple):
    record: EpisodeRecord
    cell: CellResult
    is_outside: bool  # a command before the fall exceeded the contract's training ranges


def list_falls(results: Results) -> list[Fall]:
    """Return the quality episodes of `results` that fell, by cell. Without training ranges, none is outside."""
    records = [record for record in list_episodes(results) if record.steps is not None]
    if not (ranges := get_training_ranges(results.contract)):
        return [Fall(record, results.cells[record.cell_index], False) for record in records if record.status == "fell"]
    terrains = {terrain.name: terrain for terrain in map(_load_terrain_commands, results.suite.terrains)}
    control_dt, falls = results.contract["control_dt"], []
    for index, group in itertools.groupby(records, lambda record: record.cell_index):
        cell, cell_records = results.cells[index], list(group)
        terrain = terrains[cell.terrain]
        # A result stores only the length of an episode. Those that ran to their end show how long settling takes.
        settling_times = [
            (record.steps or 0) * control_dt - sum(duration for duration, _ in _list_phases(record, terrain))
            for record in cell_records
            if record.status in ("finished", "stuck") and record.goal != TARGET_GOAL
        ]
        for record in (record for record in cell_records if record.status == "fell"):
            goal_time = (record.steps or 0) * control_dt - median(settling_times or [0])
            durations, commands = zip(*_list_phases(record, terrain), strict=True)
            started_count = sum(start < goal_time for start in itertools.accumulate(durations[:-1], initial=0))
            falls.append(Fall(record, cell, is_outside_ranges(commands[:started_count], ranges)))
    return falls


def count_outside_falls(falls: list[Fall]) -> int:
    """Return how many of `falls` are outside the training ranges."""
    return sum(fall.is_outside for fall in falls)


def _load_terrain_commands(entry: Any) -> Terrain:
    """Return a flat terrain with the commands of a stored `entry`, so that a report needs no height field's file."""
    if isinstance(entry, str):
        return load_terrain(entry)
    defaults = {"like": "flat", "speed": DEFAULT_SPEED, "max_yaw_rate": DEFAULT_MAX_YAW_RATE}
    commands = {key: entry[key] for key in ("speed", "max_yaw_rate", "backward", "time_limit") if key in entry}
    return Terrain.from_description(entry["name"], defaults | commands)


def _list_phases(record: EpisodeRecord, terrain: Terrain) -> list:
    if record.goal == TARGET_GOAL:  # its vy and yaw rate depend on the path
        return [(terrain.time_limit, (-terrain.speed if terrain.backward else terrain.speed, 0, 0))]
    return list_velocity_phases(record.goal, terrain.max_yaw_rate)[record.episode_number]
