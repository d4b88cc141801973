"""The server's directory: a SQLite table of jobs, and a directory of files for each."""

import contextlib
import enum
import json
import os
import shutil
import sqlite3
import threading
import time
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.files import format_yaml, read_yaml, write_text
from mjx_gauge.policy.contract_migration import migrate_stored_contract
from mjx_gauge.policy.contract_resolver import CONTRACT_FILE
from mjx_gauge.serve.job_results import RESULT_DIRECTORY, rebase_results, summarize_results
from mjx_gauge.serve.settings import RequestError

SCHEMA_VERSION = 2  # the table is that of version 1; see `_migrate_from_version_1`
DATABASE = "jobs.sqlite"
DUPLICATE_WINDOW = 600  # [s] a client that got no answer submits again well within this
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    task_id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL,
    experiment_name TEXT NOT NULL,
    step INTEGER NOT NULL,
    task_name TEXT NOT NULL,
    model_path TEXT NOT NULL,  -- as submitted
    setup TEXT NOT NULL,  -- JSON: the suite and the engine
    inputs TEXT,  -- JSON: the policy and the contract in the job's directory
    fingerprint TEXT,  -- equal for duplicates; no path enters it
    attempts INTEGER NOT NULL DEFAULT 0,
    submitted REAL NOT NULL,  -- Unix time
    started REAL,
    ended REAL,
    preflight TEXT,  -- JSON
    summary TEXT,  -- JSON: the scores and the worst episodes
    error TEXT,
    error_msg TEXT
);
CREATE INDEX by_status ON jobs (status, number);
CREATE INDEX by_fingerprint ON jobs (fingerprint);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
_JSON_COLUMNS = ("setup", "inputs", "preflight", "summary")
_IS_OPEN = "status IN ('pending', 'processing')"

Job = dict[str, Any]  # a row, with its JSON columns decoded


class Status(enum.StrEnum):
    PENDING = "pending"
    PROCESSING = "processing"
    FINISHED = "finished"
    ERROR = "error"
    CANCELLED = "cancelled"


class Store:
    """For one server at a time, and any number of its threads. A change is on disk when its method returns."""

    def __init__(self, directory: Path, max_queue: int) -> None:
        self.root, self._max_queue, self._lock = directory.absolute(), max_queue, threading.RLock()
        self.staging_directory = self.root / ".incoming"  # on the jobs' file system, and emptied at each start
        try:
            self._open()
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
                raise InputError(f"Another server is using {directory}. Give this one its own with --out.") from error
            raise InputError(f"Cannot keep jobs in {directory / DATABASE}: {error}.") from error

    def _open(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The system releases this lock however the process ends.
        self._lock_connection = sqlite3.connect(self.root / "server.lock", timeout=1, isolation_level=None)
        self._lock_connection.execute("BEGIN EXCLUSIVE")
        with contextlib.suppress(FileExistsError):  # an existing --out may be readable by other users
            (self.root / DATABASE).touch(mode=0o600, exist_ok=False)
        self._database = sqlite3.connect(self.root / DATABASE, isolation_level=None, check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        version = self._database.execute("PRAGMA user_version").fetchone()[0]
        if version > SCHEMA_VERSION:
            raise InputError(
                f"{self.root / DATABASE} has schema version {version}, and this version reads {SCHEMA_VERSION}. "
                "Upgrade mjx-gauge."
            )
        self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        if not version:
            self._database.executescript(_SCHEMA)
        shutil.rmtree(self.staging_directory, ignore_errors=True)
        for directory in (self.staging_directory, self.root / "jobs"):
            directory.mkdir(mode=0o700, exist_ok=True)
        if version == 1:
            self._migrate_from_version_1()

    def _migrate_from_version_1(self) -> None:
        """Migrate the contracts, point each duplicate's result at its own files, and add hashes to the summaries."""
        for job in self.list_jobs(None, None, limit=-1):
            with contextlib.suppress(InputError):  # the worker reports a missing or damaged contract
                content = read_yaml(path := self.get_job_directory(job) / CONTRACT_FILE)
                if (migrated := migrate_stored_contract(content)) != content:
                    # A new submission of the same text has another meaning, so it is not a duplicate.
                    self._execute("UPDATE jobs SET fingerprint = NULL WHERE task_id = ?", job["task_id"])
                    write_text(path, format_yaml(migrated))
        for job in self.list_jobs(None, Status.FINISHED, limit=-1):
            with contextlib.suppress(InputError, LookupError):  # a missing or damaged result is left as it is
                summary = summarize_results(rebase_results(self.get_job_directory(job), job["inputs"]))
                self._execute("UPDATE jobs SET summary = ? WHERE task_id = ?", json.dumps(summary), job["task_id"])
        self._execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def close(self) -> None:
        """Close the database, and release the directory's lock."""
        self._database.close()
        self._lock_connection.close()

    def get_job_directory(self, job: Job) -> Path:
        """Return the directory of the inputs and the result of `job`."""
        return self.root / "jobs" / job["task_id"]

    def get_result_directory(self, job: Job) -> Path:
        """Return the result directory of `job`."""
        return self.get_job_directory(job) / RESULT_DIRECTORY

    def check_queue_capacity(self) -> None:
        """Raise a 429 error if the queue is full."""
        if self.count_by_status()[Status.PENDING] >= self._max_queue:
            raise RequestError(429, f"The queue is full, with {self._max_queue} jobs waiting (--max-queue).")

    def add(self, job: Job, files: Path | None = None) -> None:
        """Insert `job`. `files`, a directory under `staging_directory`, becomes the job's directory."""
        for path in [*files.rglob("*"), files] if files else []:
            _fsync(path)
        job = {"status": Status.PENDING, "submitted": time.time()} | job
        with self._lock:
            self.check_queue_capacity()
            if files:
                _fsync(files.rename(self.get_job_directory(job)).parent)
            self._execute(
                f"INSERT INTO jobs ({', '.join(job)}) VALUES ({', '.join('?' * len(job))})", *_encode_columns(job)
            )

    def get(self, task_id: str) -> Job | None:
        """Return the job `task_id`, or None."""
        return self._select_first("task_id = ?", task_id)

    def get_next_open(self) -> Job | None:
        """Return the oldest job that has not ended. It is `processing` if an attempt was interrupted."""
        return self._select_first(_IS_OPEN)

    def find_finished_duplicate(self, job: Job) -> Job | None:
        """Return a recent finished job with the same fingerprint, as after a client's timeout and retry."""
        condition = "fingerprint = ? AND status = 'finished' AND submitted > ?"
        return self._select_first(condition, job["fingerprint"], job["submitted"] - DUPLICATE_WINDOW)

    def update(self, job: Job, **changes: Any) -> bool:
        """Change a job unless it has ended, and return whether it was changed."""
        if changes.get("status") in (Status.FINISHED, Status.ERROR, Status.CANCELLED):
            changes["ended"] = time.time()
        statement = f"UPDATE jobs SET {', '.join(f'{name} = ?' for name in changes)} WHERE task_id = ? AND {_IS_OPEN}"
        with self._lock:
            return self._database.execute(statement, (*_encode_columns(changes), job["task_id"])).rowcount == 1

    def restore(self, job: Job) -> bool:
        """Return a cancelled job to its position in the queue, and return whether it was cancelled."""
        with self._lock:
            self.check_queue_capacity()
            statement = (
                "UPDATE jobs SET status = 'pending', attempts = 0, started = NULL, ended = NULL, error = NULL, "
                "error_msg = NULL WHERE task_id = ? AND status = 'cancelled'"
            )
            return self._database.execute(statement, (job["task_id"],)).rowcount == 1

    def delete(self, job: Job) -> None:
        """Delete `job` and its files."""
        self._execute("DELETE FROM jobs WHERE task_id = ?", job["task_id"])
        shutil.rmtree(self.get_job_directory(job), ignore_errors=True)

    def list_jobs(self, experiment_name: str | None, status: Status | None, limit: int, offset: int = 0) -> list[Job]:
        """List the open jobs in queue order, then the ended ones from the most recent.

        Args:
            experiment_name, status: Filters. None disables one.
            limit: The maximum number of jobs.
            offset: The number to skip.

        Returns:
            The jobs.
        """
        return self._execute(
            "SELECT * FROM jobs WHERE experiment_name = coalesce(?, experiment_name) AND status = coalesce(?, status) "
            f"ORDER BY NOT {_IS_OPEN}, iif({_IS_OPEN}, number, -number) LIMIT ? OFFSET ?",
            *(experiment_name, status, limit, offset),
        )

    def count_by_status(self) -> dict[str, int]:
        """Return the number of jobs in each status."""
        rows = self._execute("SELECT status, count(*) AS jobs FROM jobs GROUP BY status")
        return dict.fromkeys(Status, 0) | {row["status"]: row["jobs"] for row in rows}

    def get_results_revision(self) -> str:
        """Return a value that changes whenever a job finishes or a finished job is deleted."""
        (row,) = self._execute("SELECT count(*) AS count, total(number) AS sum FROM jobs WHERE status = 'finished'")
        return f"{row['count']}-{row['sum']:.0f}"

    def _select_first(self, condition: str, *values: Any) -> Job | None:
        return next(iter(self._execute(f"SELECT * FROM jobs WHERE {condition} ORDER BY number LIMIT 1", *values)), None)

    def _execute(self, statement: str, *values: Any) -> list[Job]:
        with self._lock:
            rows = [dict(row) for row in self._database.execute(statement, values)]
        return [row | {name: json.loads(row[name]) for name in _JSON_COLUMNS if row.get(name)} for row in rows]


def _encode_columns(columns: Job) -> list[Any]:
    def encode(name: str, value: Any) -> Any:
        if name in _JSON_COLUMNS and value is not None:
            return json.dumps(value)
        # A file name in an error message need not be valid Unicode.
        return value.encode(errors="replace").decode() if isinstance(value, str) else value

    return [encode(name, value) for name, value in columns.items()]


def _fsync(path: Path) -> None:
    if os.name == "posix":  # elsewhere a directory cannot be opened, nor a read-only descriptor synced
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
