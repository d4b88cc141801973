"""Reading a results.json or RoboGauge's YAML file as a leaderboard entry."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from mjx_gauge.errors import InputError
from mjx_gauge.files import read_yaml
from mjx_gauge.formatting import escape_control_characters
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.report.labels import get_policy_label, get_run_label
from mjx_gauge.results.confidence_intervals import add_intervals
from mjx_gauge.results.io import RESULTS_FILE, SERIES_FILE
from mjx_gauge.results.schema import (
    CellKey,
    Results,
    StoredModel,
    StoredSuite,
    format_protocol,
    load_results,
    with_keys,
)
from mjx_gauge.results.weighting import COLUMNS, COMPONENTS
from mjx_gauge.world.terrain import remove_file_path

ROBOGAUGE_FILE = "stress_benchmark_results.yaml"
MAX_ENTRIES = 100
_ROBOGAUGE_CELL_KEY = re.compile(
    r"(?P<terrain>.+)_(?P<level>None|\d+)_baseMass(?P<payload>-?\d+(?:\.\d+)?)"
    r"_friction(?P<friction>\d+(?:\.\d+)?)(?:_(?P<material>.+))?"
)


@dataclasses.dataclass(frozen=True)
class LeaderboardEntry:
    name: str
    policy: str
    scores: dict[str, float]
    columns: dict[str, float | None]
    settings: dict[str, Any]  # that two entries must share for their scores to be comparable
    results: Results | None = None  # None for RoboGauge's file, which has no per-seed values
    intervals: dict[str, list[float] | None] = dataclasses.field(default_factory=dict)  # of `scores`
    path: Path | None = None  # the directory of `results`, or their file if it has another name than results.json


class _RoboGaugeSummary(StoredModel):
    scores: dict[str, float | None]
    summary: dict[str, Annotated[dict[str, Any], with_keys("mean@50")]]


def read_entries(paths: Sequence[Path], names: Sequence[str] | None = None) -> list[LeaderboardEntry]:
    """Read the results to compare.

    Args:
        paths: Each is a results.json, RoboGauge's YAML file, or a directory that holds either.
        names: A distinct label for each path. By default, the experiment and step, or else part of the path.

    Returns:
        An entry for each path, in order.
    """
    if len(paths) > MAX_ENTRIES:
        raise InputError(f"These are {len(paths)} results, and the limit for a comparison is {MAX_ENTRIES}.")
    if names and (len(names) != len(paths) or len(set(names)) != len(names)):
        raise InputError(f"Give {len(paths)} different names, one for each result.")
    files, entries = [_resolve_file(path) for path in paths], []
    for name, file in zip(names or _derive_names(files), files, strict=True):
        read_entry = _read_robogauge_entry if file.suffix.lower() in (".yaml", ".yml") else _read_results_entry
        entries.append(read_entry(escape_control_characters(name), file))
    if names:
        return entries
    labels = [get_run_label(entry.results) if entry.results else "" for entry in entries]
    counts = Counter(label or entry.name for label, entry in zip(labels, entries, strict=True))
    return [
        dataclasses.replace(entry, name=label if counts[label] == 1 else f"{label} ({entry.name})") if label else entry
        for label, entry in zip(labels, entries, strict=True)
    ]


def _resolve_file(path: Path) -> Path:
    if path.is_dir() and not (path / RESULTS_FILE).exists():
        if (path / SERIES_FILE).exists():
            raise InputError(f"{path} holds a series of checkpoints. Name the directories in it to compare.")
        if (path / ROBOGAUGE_FILE).exists():
            return path / ROBOGAUGE_FILE
    return path / RESULTS_FILE if path.is_dir() else path


def _derive_names(files: list[Path]) -> list[str]:
    """The shortest trailing part of each path that is unique. A repeated path is numbered."""
    files = [file.resolve() for file in files]
    stems = [file.parent if file.name in (RESULTS_FILE, ROBOGAUGE_FILE) else file.with_suffix("") for file in files]
    names, counts = [], Counter[str]()
    for stem in stems:
        depth = 1
        while any(other != stem and other.parts[-depth:] == stem.parts[-depth:] for other in stems):
            depth += 1
        counts[name := str(Path(*stem.parts[-depth:]))] += 1
        names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return names


def _read_results_entry(name: str, file: Path) -> LeaderboardEntry:
    results = load_results(file)
    cell_keys, has_search = [cell.key for cell in results.cells], any(cell.probes for cell in results.cells)
    settings = _get_settings(results.protocol_label, COMPONENTS, cell_keys, results.suite, has_search)
    policy, intervals = get_policy_label(results.policy.path), add_intervals(results).intervals.scores
    path = file.parent if file.name == RESULTS_FILE else file
    return LeaderboardEntry(name, policy, results.scores, results.columns, settings, results, intervals, path)


def _read_robogauge_entry(name: str, file: Path) -> LeaderboardEntry:
    content = read_yaml(file)
    matches = [match for key in content if (match := _ROBOGAUGE_CELL_KEY.fullmatch(str(key)))]
    if not matches:
        example = "wave_7_baseMass0_friction0.6"
        raise InputError(f"{file} is not RoboGauge's {ROBOGAUGE_FILE}: it has no key like {example}.")
    cell_keys = [
        CellKey(match["terrain"], float(match["friction"]), float(match["payload"]), match["material"] or "")
        for match in matches
    ]
    stored = _RoboGaugeSummary.parse({str(key): value for key, value in content.items()}, file)
    scores = {}
    for key in dict.fromkeys([*(cell_key.terrain for cell_key in cell_keys), "benchmark"]):
        if (score := stored.scores.get(key)) is None:
            raise InputError(f"{file}: scores lacks {key}.")
        scores[key] = score
    try:
        means = {metric: float(statistics["mean@50"].split()[0]) for metric, statistics in stored.summary.items()}
    except (AttributeError, ValueError, IndexError) as error:
        raise InputError(f"{file}: a summary is not of the form 0.6908 ± 0.2311.") from error
    columns: dict[str, float | None] = {
        column: fmean(means[metric] for metric in metrics) if means.keys() >= set(metrics) else None
        for column, metrics in COLUMNS.items()
    }
    levels = [int(match["level"]) for match in matches if match["level"] != "None"]
    columns["level"] = fmean(levels) if levels else None
    # The file has no settings, so RoboGauge's defaults are assumed. Only a reply of `serve` has a `protocol`.
    protocol = format_protocol(str(content.get("protocol", "robogauge")), content.get("protocol_version", 1))
    suite = StoredSuite(**Suite().to_dict())
    policy = get_policy_label(str(content["model_path"]) if content.get("model_path") else None)
    return LeaderboardEntry(
        name, policy, scores, columns, _get_settings(protocol, means, cell_keys, suite, bool(levels))
    )


def _get_settings(
    protocol: str, metrics: Iterable[str], cell_keys: list[CellKey], suite: StoredSuite, has_search: bool
) -> dict[str, Any]:
    return {
        "protocol": protocol,
        "metrics": frozenset(metrics),
        "terrains": frozenset(key.terrain for key in cell_keys),
        "frictions": frozenset(key.friction for key in cell_keys),
        "payloads": frozenset(key.payload for key in cell_keys),
        "materials": frozenset(key.material for key in cell_keys if key.material),
        "material constants": suite.material_constants,
        "cells": len(cell_keys),
        "terrain files": {
            terrain["name"]: remove_file_path(terrain) for terrain in suite.terrains if isinstance(terrain, dict)
        },
        "level": suite.level,
        "goals": frozenset(suite.goals),
        "spawn": suite.spawn,
        "time limit": suite.time_limit,
        # Four passes in five is a stricter criterion than one in one. More quality seeds only reduce the variance.
        "search seeds": len(suite.search_seeds) if has_search else None,
    }
