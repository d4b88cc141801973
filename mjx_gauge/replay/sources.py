"""Finds an episode of a result directory by name, in whichever file names it. Imports JAX only to simulate one."""

from pathlib import Path

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.replay.episodes import (
    EpisodeRecord,
    find_episode,
    list_episodes,
    make_unknown_episode_error,
    select_worst_episodes,
)
from mjx_gauge.replay.recording import Recording, load_stored_recording
from mjx_gauge.results.io import ENVELOPE_FILE, RESULTS_FILE, WORST_CASE_FILE, read_json
from mjx_gauge.results.schema import Results, load_results
from mjx_gauge.results.stored_episodes import StoredRun
from mjx_gauge.world.terrain import BUILTIN_TERRAINS, Terrain, TerrainParams

EPISODE_FILES = (WORST_CASE_FILE, ENVELOPE_FILE, "risks.json")  # those with `episodes`


class ScoredEpisodeSource:
    """An episode of results.json.

    Args:
        directory: The result directory.
        results: The content of its results.json.
        record: The episode.
    """

    def __init__(self, directory: Path, results: Results, record: EpisodeRecord) -> None:
        self.directory, self.results, self.record = directory, results, record
        self.name, self.outcome, self.quality = record.name, record.status, record.quality
        self.robot: str = results.contract["robot"]

    def get_surface(self) -> TerrainParams:
        """Look up the ground to draw.

        Returns:
            The episode's terrain, at its level.
        """
        terrain = Suite.from_dict(self.results.suite.to_dict()).cells[self.record.cell_index].terrain
        return terrain.course(self.record.level).surface

    def load_recording(self) -> Recording | None:
        """Load the episode's steps from the result directory.

        Returns:
            The recording, or None if none is stored for this result.
        """
        return load_stored_recording(self.directory, self.results, self.record)

    def simulate(self, policy_path: str | Path | None, *, signals: bool) -> Recording:
        """Run the episode again.

        Args:
            policy_path: A file or a URL in place of the stored path, or None.
            signals: Whether to record observations, actions, targets, torques and foot forces too.

        Returns:
            The recording, with any `difference` from the scored run.
        """
        from mjx_gauge.replay.rerun import load_result_policy, rerun_episodes

        policy, params = load_result_policy(self.results, policy_path)
        return next(rerun_episodes(self.results, [self.record], policy, params, signals=signals))


class StoredEpisodeSource:
    """The episode `name` of `run`, which is one of EPISODE_FILES. It has the interface of `ScoredEpisodeSource`."""

    def __init__(self, run: StoredRun, name: str) -> None:
        self.run, self.episode = run, run.episodes[name]
        self.name, self.outcome, self.quality = name, self.episode.failure or self.episode.status, None
        self.robot: str = (run.contract or {})["robot"]

    def get_terrain(self) -> Terrain:
        """Return the built-in terrain that the episode names, or the one that its file describes."""
        name = self.episode.terrain
        entry = next((entry for entry in self.run.terrain_files if entry.get("name") == name), name)
        if entry is name and name not in BUILTIN_TERRAINS:
            raise InputError(f"Episode {self.name} is on terrain {name!r}, which its file does not describe.")
        return Suite.from_dict({"terrains": [entry]}).terrains[0]

    def get_surface(self) -> TerrainParams:
        """Return the episode's terrain, at its level."""
        return self.get_terrain().course(self.episode.level).surface

    def load_recording(self) -> None:
        """Return None: these files have no stored recordings."""
        return None

    def simulate(self, policy_path: str | Path | None, *, signals: bool) -> Recording:
        """As `ScoredEpisodeSource.simulate`."""
        from mjx_gauge.replay.rerun import load_result_policy, rerun_stored_episode

        terrain, (policy, params) = self.get_terrain(), load_result_policy(self.run, policy_path)
        return rerun_stored_episode(self.run, self.name, terrain, policy, params, signals=signals)


type EpisodeSource = ScoredEpisodeSource | StoredEpisodeSource


def get_result_directory(path: Path) -> Path:
    """Locate a result's subdirectories.

    Args:
        path: A result directory, or a file in one.

    Returns:
        That directory.
    """
    return path if path.is_dir() else path.parent


def list_sources(path: Path) -> list[EpisodeSource]:
    """List the episodes that can be replayed.

    Args:
        path: A result directory, or one of its JSON files.

    Returns:
        Those of results.json, worst first, then those of EPISODE_FILES.
    """
    candidates = [path / name for name in EPISODE_FILES if (path / name).exists()] if path.is_dir() else [path]
    runs = [StoredRun.parse(read_json(file), file) for file in candidates if file.name in EPISODE_FILES]
    sources: list[EpisodeSource] = [StoredEpisodeSource(run, name) for run in runs for name in run.episodes]
    if runs and not (path / RESULTS_FILE).exists():
        return sources
    results, directory = load_results(path), get_result_directory(path)
    records = list_episodes(results)
    records = select_worst_episodes(results, len(records)) + [item for item in records if item.quality is None]
    return [*(ScoredEpisodeSource(directory, results, item) for item in records), *sources]


def find_source(path: Path, name: str | None = None) -> EpisodeSource:
    """Look up an episode, or raise InputError with the nearest name.

    Args:
        path: A result directory, or one of its JSON files.
        name: As in `list_sources`, or None for the worst episode.

    Returns:
        The episode, with the file that names it.
    """
    if not (sources := list_sources(path)):
        raise InputError(f"{path} names no episodes. If it was written by version 0.1.0, run its command again.")
    if name is None:
        first = sources[0]
        name = find_episode(first.results).name if isinstance(first, ScoredEpisodeSource) else first.name
    by_name = {source.name: source for source in sources}
    if name not in by_name:
        raise make_unknown_episode_error(name, by_name)
    return by_name[name]
