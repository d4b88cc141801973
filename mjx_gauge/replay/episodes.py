"""The episodes that a result scored, by name. Imports no JAX."""

import dataclasses
import difflib
from collections.abc import Iterable, Iterator
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import TARGET_GOAL, list_quality_episodes
from mjx_gauge.results.io import FALL_STATUSES
from mjx_gauge.results.schema import CellResult, Results, StoredSuite, parse_results
from mjx_gauge.results.stored_episodes import format_episode_name


@dataclasses.dataclass(frozen=True)
class EpisodeRecord:
    """A result's entry for one episode. A search episode has no `quality` or `steps`."""

    name: str  # for `mjx-gauge replay DIR --episode NAME`; safe as a file name and in a shell
    cell_index: int
    level: int | None
    seed: int
    goal: str
    episode_number: int  # within the goal, from 0
    status: str
    quality: float | None = None
    steps: int | None = None  # control steps


def list_episodes(results: Results | dict[str, Any]) -> list[EpisodeRecord]:
    """List the episodes that a result scored.

    Args:
        results: The content of results.json.

    Returns:
        By cell: first its quality episodes, without the cancelled ones, then its search episodes.
    """
    results = parse_results(results)
    try:
        cells = enumerate(results.cells)
        return [record for index, cell in cells for record in _list_cell_episodes(results.suite, index, cell)]
    except (KeyError, ValueError) as error:  # an unknown goal, or episode lists of another length
        raise InputError(f"This result's episodes do not match its suite ({type(error).__name__}: {error}).") from error


def select_worst_episodes(results: Results | dict[str, Any], count: int = 8) -> list[EpisodeRecord]:
    """Rank the quality episodes.

    Args:
        results: The content of results.json.
        count: The maximum number to return.

    Returns:
        The falls first, and otherwise by ascending quality.
    """
    scored = (record for record in list_episodes(results) if record.quality is not None)
    return sorted(scored, key=lambda record: (record.status not in FALL_STATUSES, record.quality))[:count]


def find_episode(results: Results | dict[str, Any], name: str | None = None) -> EpisodeRecord:
    """Look up an episode, or raise InputError with the nearest name.

    Args:
        results: The content of results.json.
        name: An `EpisodeRecord.name`, or None for the worst episode.

    Returns:
        The episode's record.
    """
    records = {record.name: record for record in list_episodes(results)}
    if name is None and records:
        # If no level was passed, there are only search episodes.
        worst = select_worst_episodes(results, 1) or records.values()
        return min(worst, key=lambda record: (record.status == "reached", record.level))
    if name not in records:
        raise make_unknown_episode_error(name, records)
    return records[name]


def make_unknown_episode_error(name: str | None, known: Iterable[str]) -> InputError:
    """Return the error for an episode `name` that is not in `known`, with the nearest one as a suggestion."""
    hint = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(str(name), known, n=1))
    return InputError(f"This result has no episode {name!r}.{hint} `mjx-gauge replay DIR --list` names them all.")


def _list_cell_episodes(suite: StoredSuite, index: int, cell: CellResult) -> Iterator[EpisodeRecord]:
    if episodes := cell.episodes:
        for (seed, goal, number), status, quality, steps in zip(
            list_quality_episodes(suite), episodes.status, episodes.quality, episodes.steps, strict=True
        ):
            if status != "cancelled":  # dropped from the score by an earlier fall
                name = _format_name(cell, cell.level, seed, f"{goal}{number}")
                yield EpisodeRecord(name, index, cell.level, seed, goal, number, status, quality, steps)
    for level, statuses in cell.probes.items():
        # Seeds are tried in order until the verdict is certain.
        for seed, status in zip(suite.search_seeds, statuses, strict=False):
            yield EpisodeRecord(
                _format_name(cell, level, seed, "search"), index, int(level), seed, TARGET_GOAL, 0, status
            )


def _format_name(cell: CellResult, level: Any, seed: int, task: str) -> str:
    parts: list[Any] = [
        cell.terrain,
        level and f"level{level}",
        cell.material,
        f"friction{cell.friction:g}",
        cell.payload and f"payload{cell.payload:g}",
        f"seed{seed}",
        task,
    ]
    return format_episode_name(*parts)
