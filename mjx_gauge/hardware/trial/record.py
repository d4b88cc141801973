"""A trial's directory: trial.json, which is replaced atomically after every change, and the logs. Imports no JAX."""

import itertools
import shutil
import statistics
import threading
import time
from pathlib import Path
from typing import Any

from mjx_gauge.closable import Closable
from mjx_gauge.errors import InputError
from mjx_gauge.results.io import FORMAT, read_json, write_results
from mjx_gauge.results.trial_schema import TrialContent, TrialEpisode
from mjx_gauge.results.weighting import METRICS
from mjx_gauge.validation import validate_schema

TRIAL_FILE, REPORT_FILE = "trial.json", "trial.html"
SPOILED_DIRECTORY, RESET_DIRECTORY = "spoiled", "resets"
_EPISODE_LOGS = "episode-*.mcap"
# The keys of `setup` that a resumed trial must share with the stored one, besides the policy.
_IDENTITY_KEYS = ("contract", "robot_sha256", "area", "speed", "yaw_rate", "friction", "network")


def read_trial(directory: Path) -> TrialContent:
    """Return the validated content of trial.json in `directory`."""
    path = directory / TRIAL_FILE
    return validate_schema(read_json(path), str(path), TrialContent, allow_unknown_keys=True)


def read_finished_trial(directory: Path) -> TrialContent | None:
    """Check whether a trial has already run to its end.

    Args:
        directory: The trial's; it need not exist.

    Returns:
        The content of its trial.json, or None if that is absent or has another status than `finished`.
    """
    content = read_trial(directory) if (directory / TRIAL_FILE).exists() else None
    return content if content and content["status"] == "finished" else None


class TrialRecord(Closable):
    """Locks `directory`, and continues the trial in it if there is one. It writes nothing until `begin`.

    Args:
        directory: The trial's directory.
        setup: Describes the trial, as JSON; `episodes` is their number.
        overwrite: Whether `begin` deletes an earlier trial.

    Attributes:
        content: That of trial.json.
    """

    def __init__(self, directory: Path, setup: dict[str, Any], *, overwrite: bool = False) -> None:
        self.directory, self._overwrite, self._save_lock = directory, overwrite, threading.Lock()
        empty: Any = {"summary": {}, "predictions": {}, "episodes": [], "spoiled": [], "events": []}
        self.content: TrialContent = {"format": FORMAT, "status": "running", "message": "", "setup": setup} | empty
        import fcntl  # POSIX only, as is the link to a robot

        directory.mkdir(parents=True, exist_ok=True)
        self._lock_file = (directory / ".lock").open("w")
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.is_resumed = (directory / TRIAL_FILE).exists() and not overwrite
            if self.is_resumed:
                self._load_stored_trial(setup)
        except BaseException as error:
            self._lock_file.close()
            if isinstance(error, BlockingIOError):
                raise InputError(f"Another trial is running in {directory}.") from error
            raise

    @property
    def episode_count(self) -> int:
        """The number of episodes that have been counted."""
        return len(self.content["episodes"])

    def begin(self) -> None:
        """Mark the trial as running. The log of an episode that was interrupted is set aside."""
        if self._overwrite:
            for name in (TRIAL_FILE, REPORT_FILE):
                (self.directory / name).unlink(missing_ok=True)
            for path in self.directory.glob(_EPISODE_LOGS):
                path.unlink()
            for name in (SPOILED_DIRECTORY, RESET_DIRECTORY):
                shutil.rmtree(self.directory / name, ignore_errors=True)
        if self.is_resumed:
            kind = "intervention" if self.content["status"] == "needs_person" else "resume"
            self.add_event(kind, f"Resumed at episode {self.episode_count}.")
        if self.get_log_path().exists():
            self.add_spoiled_attempt("interrupted")
        self.set_status("running")

    def get_log_path(self) -> Path:
        """Return the path of the next episode's log."""
        return self.directory / f"episode-{self.episode_count:04}.mcap"

    def find_free_log_path(self, subdirectory: str) -> Path:
        """Return a new path in `subdirectory`, for a log that precedes the next episode."""
        stem = self.directory / subdirectory / self.get_log_path().stem
        return next(path for index in itertools.count() if not (path := Path(f"{stem}-{index}.mcap")).exists())

    def add_episode(self, entry: TrialEpisode) -> None:
        """Append `entry` with its index and its log's name, and save."""
        self.content["episodes"].append({"index": self.episode_count, "log": self.get_log_path().name, **entry})
        self.save()

    def add_spoiled_attempt(self, cause: str) -> None:
        """Set aside the next episode's log. The episode is run again."""
        path = self.find_free_log_path(SPOILED_DIRECTORY)
        path.parent.mkdir(exist_ok=True)
        self.get_log_path().rename(path)
        log = path.relative_to(self.directory).as_posix()
        self.content["spoiled"].append({"index": self.episode_count, "cause": cause, "log": log})
        self.save()

    def add_event(self, kind: str, text: str) -> None:
        """`kind` is rest, reset_failure, intervention or resume. The next `save` writes it."""
        self.content["events"].append({"time": time.time(), "episode": self.episode_count, "kind": kind, "text": text})

    def set_status(self, status: str, message: str = "") -> None:
        """`status` is running, finished, needs_person, stopped or interrupted."""
        self.content |= {"status": status, "message": message}
        self.save()

    def save(self) -> None:
        """Update the summary, and write trial.json atomically."""
        with self._save_lock:
            self.content["summary"] = summarize_trial(self.content)
            write_results(self.directory, dict(self.content), overwrite=True, name=TRIAL_FILE)

    def close(self) -> None:
        """Unlock the directory."""
        self._lock_file.close()

    def _load_stored_trial(self, setup: dict[str, Any]) -> None:
        stored, advice = read_trial(self.directory), "Choose another directory, or ask to overwrite it (--overwrite)."
        keys = (*_IDENTITY_KEYS, "policy_sha256" if setup["policy_sha256"] else "policy")
        if differences := [key for key in keys if stored["setup"].get(key) != setup[key]]:
            raise InputError(f"{self.directory} holds a trial with another {', '.join(differences)}. {advice}")
        if stored["status"] == "finished" and len(stored["episodes"]) >= setup["episodes"]:
            count = len(stored["episodes"])
            raise InputError(
                f"{self.directory} holds a finished trial; more than {count} --episodes extend it. {advice}"
            )
        self.content = stored | {"setup": setup}


def summarize_trial(content: TrialContent) -> dict[str, Any]:
    """Return the counts, and each metric's mean over the episodes beside its mean over their predictions."""
    episodes = content["episodes"]
    sides = {"measured": episodes, "predicted": [content["predictions"][episode["pattern"]] for episode in episodes]}

    def average_metric(entries: list[TrialEpisode], name: str) -> float | None:
        values = [metric["mean"] for entry in entries if (metric := entry["metrics"].get(name))]
        return statistics.fmean(values) if values else None

    def count_events(kind: str) -> int:
        return sum(event["kind"] == kind for event in content["events"])

    return {
        "episodes": len(episodes),
        "successes": {side: sum(entry["success"] for entry in entries) for side, entries in sides.items()},
        "falls": {side: sum(entry["status"] == "fell" for entry in entries) for side, entries in sides.items()},
        "metrics": {name: {side: average_metric(entries, name) for side, entries in sides.items()} for name in METRICS},
        "spoiled": len(content["spoiled"]),
        "rests": count_events("rest"),
        "reset_failures": count_events("reset_failure"),
        "interventions": count_events("intervention"),
    }
