"""Stores the states of the worst episodes with a result, so that they can be rendered without the policy."""

from pathlib import Path
from typing import Any

from mjx_gauge.policy.policy import Policy
from mjx_gauge.replay.episodes import select_worst_episodes
from mjx_gauge.replay.recording import KEPT_DIRECTORY, Recording, delete_recordings
from mjx_gauge.replay.rerun import rerun_episodes
from mjx_gauge.results.io import FALL_STATUSES
from mjx_gauge.results.schema import Results, parse_results

WORST_EPISODE_COUNT = 8
MAX_KEPT_EPISODES = 32


def keep_worst(
    folder: str | Path, results: Results | dict[str, Any], policy: Policy, params: Any, **engine_options: Any
) -> list[Recording]:
    """Rerun the worst episodes and the other falls, and store their states, replacing any stored before.

    Args:
        folder: The result directory.
        results: The content of its results.json.
        policy: The policy that was evaluated.
        params: Its weights.
        engine_options: Those that `evaluate` had, so that its compiled program is reused.

    Returns:
        The stored recordings, worst first. One that differs from its record has a `difference`.
    """
    results = parse_results(results)
    ranked = select_worst_episodes(results, MAX_KEPT_EPISODES)
    records = ranked[:WORST_EPISODE_COUNT] + [
        record for record in ranked[WORST_EPISODE_COUNT:] if record.status in FALL_STATUSES
    ]
    recordings = list(rerun_episodes(results, records, policy, params, signals=False, **engine_options))
    delete_recordings(Path(folder), KEPT_DIRECTORY)
    for recording in recordings:
        recording.save(Path(folder) / KEPT_DIRECTORY / f"{recording.name}.npz")
    return recordings
