"""Converts an `Episode` to the JSON form of `StoredEpisode`, and back without loss."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.episode import Episode, Status, episode, get_status_name
from mjx_gauge.gauge.goals import MAX_PHASES, Phase, sequence
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.world.terrain import Terrain

if TYPE_CHECKING:
    from mjx_gauge.results.stored_episodes import StoredEpisode


def serialize_episode(
    row: Episode, terrain: Terrain, level: int | None, status: int, steps: int, position: Any, failure: str = ""
) -> dict[str, Any]:
    """Describe an episode that has run.

    Args:
        row: The episode.
        terrain, level: Those that it was created with.
        status: Its final Status.
        steps: Its number of control steps.
        position: (2,) of the base after its last step [m]; world frame. None if it is unknown.
        failure: Why it counts as failed, if `status` does not show it.

    Returns:
        The content of a `StoredEpisode`.
    """
    goal, domain_params = row.goal, row.domain_params
    phases = [
        {"end": _to_json(goal.end[index]), "command": _to_json(goal.command[index])}
        | ({"target": _to_json(goal.target[index]), "speed": _to_json(speed)} if speed else {})
        for index, speed in enumerate(goal.speed)
        if index == 0 or goal.end[index] > goal.end[index - 1]
    ]
    return {
        "terrain": terrain.name,
        "level": level if terrain.has_levels else None,
        "key": row.key.tolist(),
        "phases": phases,
        "ends_on_arrival": bool(goal.ends_on_arrival),
        **{name: _to_json(getattr(domain_params, name)) for name in ("friction", "payload", "solref", "strength")},
        **{name: _to_json(getattr(row, name)) for name in ("spawn", "latency", "push", "push_window")},
        "status": get_status_name(status),
        "steps": int(steps),
        "position": None if position is None or status == Status.DIVERGED else _to_json(position),
        "failure": failure,
    }


def serialize_terrain_files(terrains: Iterable[Terrain]) -> list[dict[str, Any]]:
    """Describe custom terrains, so that their episodes can be replayed.

    Args:
        terrains: The built-in ones among them are omitted.

    Returns:
        The content of `StoredRun.terrain_files`.
    """
    entries = Suite(terrains=list(terrains), frictions=1, level=1).to_dict()["terrains"]
    return [entry for entry in entries if isinstance(entry, dict)]


def restore_episode(stored: "StoredEpisode", terrain: Terrain) -> Episode:
    """Invert `serialize_episode`.

    Args:
        stored: An entry of a file's `episodes`.
        terrain: The one that `stored` names.

    Returns:
        An episode with the stored random key, which repeats the stored run.
    """
    if len(stored.phases) > MAX_PHASES:
        raise InputError(f"The stored episode has {len(stored.phases)} phases, and the limit is {MAX_PHASES}.")
    goal = sequence(
        *(Phase(0, tuple(phase.command), tuple(phase.target), phase.speed) for phase in stored.phases),  # type: ignore[arg-type]
        ends_on_arrival=stored.ends_on_arrival,
    )
    end_times = np.pad(np.float32([phase.end for phase in stored.phases]), (0, MAX_PHASES - len(stored.phases)), "edge")
    names = {"friction", "payload", "solref", "strength", "latency", "push", "push_window"}
    row = episode((), goal._replace(end=end_times), terrain, stored.level, **stored.model_dump(include=names))
    return row._replace(key=np.array(stored.key, np.uint32), spawn=np.array(stored.spawn))


def _to_json(values: Any) -> Any:
    """Return the shortest decimals that round to the float32 `values`."""
    return np.asarray(values, np.float32).astype(str).astype(float).tolist()
