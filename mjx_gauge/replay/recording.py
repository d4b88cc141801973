"""An episode's steps as an NPZ file. Imports no JAX."""

import dataclasses
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError, reject_unreadable
from mjx_gauge.files import replace_atomically
from mjx_gauge.replay.episodes import EpisodeRecord
from mjx_gauge.results.provenance import hash_json
from mjx_gauge.results.schema import Results, parse_results

FORMAT = 1
# Subdirectories of a result.
KEPT_DIRECTORY = "kept"  # the states of the worst episodes
RECORDINGS_DIRECTORY = "episodes"  # from `run --record`
VIDEOS_DIRECTORY = "videos"
MAX_BYTES = 2_000_000_000  # unpacked
_BENCHMARK_EPISODE_PATTERN = "*-friction*-seed*"


@dataclasses.dataclass(frozen=True)
class Recording:
    name: str
    status: str  # the final status of this run
    difference: str  # how this run differs from the scored run; empty if it does not
    origin: str  # from `hash_result_origin`
    arrays: dict[str, np.ndarray]  # (steps, ...) each; docs/reports.md lists them

    def save(self, path: Path) -> None:
        """Write an NPZ file at `path` atomically."""
        content: dict[str, Any] = {key: getattr(self, key) for key in _TEXT_FIELDS} | self.arrays
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, format=FORMAT, **content)


_TEXT_FIELDS = ("name", "status", "difference", "origin")


def hash_result_origin(results: Results, record: EpisodeRecord) -> str:
    """Identify a scored run, so that a recording left by an overwritten result is not taken for it.

    Args:
        results: Gives the weights, contract, robot, suite, engine and device.
        record: One of its episodes.

    Returns:
        A hexadecimal SHA-256, for `Recording.origin`.
    """
    setup = [results.engine, results.contract, results.suite.to_dict(), results.device]
    entries = [*setup, results.policy.sha256, record.name, record.status, record.quality, record.steps]
    if results.robot and results.robot.sha256:  # earlier results have none
        entries.append(results.robot.sha256)
    return hash_json(entries)


def load_stored_recording(
    directory: Path, results: Results | dict[str, Any], record: EpisodeRecord
) -> Recording | None:
    """Load an episode's recording from a result directory.

    Args:
        directory: The result directory.
        results: The content of its results.json.
        record: The episode.

    Returns:
        The recording, or None if none is stored or it belongs to another result.
    """
    for path in (
        directory / subdirectory / f"{record.name}.npz" for subdirectory in (RECORDINGS_DIRECTORY, KEPT_DIRECTORY)
    ):
        if path.is_file():
            arrays = read_arrays(path)
            if str(version := arrays.pop("format", None)) != str(FORMAT):
                raise InputError(f"{path} has format {version}, and this version reads {FORMAT}. Upgrade mjx-gauge.")
            fields = {key: str(arrays.pop(key, "")) for key in _TEXT_FIELDS}
            if fields["origin"] == hash_result_origin(parse_results(results), record):
                return Recording(**fields, arrays=arrays)
    return None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read an NPZ file. Nothing is unpickled.

    Args:
        path: Of at most MAX_BYTES when unpacked.

    Returns:
        Its arrays by name.
    """
    with reject_unreadable(path):
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
            if size <= MAX_BYTES:
                with np.load(path, allow_pickle=False) as content:
                    return {name: array for name, array in content.items() if isinstance(array, np.ndarray)}
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
            raise InputError(f"{path} is not an NPZ file of plain arrays: {error}.") from error
    raise InputError(f"{path} unpacks to more than {MAX_BYTES // 10**9} GB, the limit.")


def delete_named_videos(directory: Path, command: str) -> None:
    """Delete the videos of the episodes that an overwritten run named.

    Args:
        directory: The result directory.
        command: The one that ran, such as `risks`. The episodes' names start with it.
    """
    for path in (directory / VIDEOS_DIRECTORY).glob(f"{command}-*.mp4"):
        if not path.match(_BENCHMARK_EPISODE_PATTERN):  # a terrain may have the command's name
            path.unlink()


def delete_recordings(directory: Path, *subdirectories: str) -> None:
    """Delete the recordings and videos of an overwritten results.json.

    Args:
        directory: The result directory.
        subdirectories: Any of KEPT_DIRECTORY, RECORDINGS_DIRECTORY and VIDEOS_DIRECTORY.
    """
    for subdirectory in subdirectories:
        suffix = "mp4" if subdirectory == VIDEOS_DIRECTORY else "npz"
        for path in (directory / subdirectory).glob(f"{_BENCHMARK_EPISODE_PATTERN}.{suffix}"):
            path.unlink()
