"""Reports, comparisons and videos, rendered on first request in processes separate from the queue's worker."""

import asyncio
import collections
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi.concurrency import run_in_threadpool

from mjx_gauge.results.io import REPORT_FILE
from mjx_gauge.serve import labels, tasks
from mjx_gauge.serve.cpu_lock import CpuLock
from mjx_gauge.serve.settings import RequestError
from mjx_gauge.serve.store import Job, Store
from mjx_gauge.serve.worker import CallError, CancelledError, CrashError, Worker

MAX_CACHED_COMPARISONS = 20


class ArtifactRenderer:
    """Renders one artifact of each kind at a time. Comparisons are cached in the staging directory of `store`."""

    def __init__(self, create_worker: Callable[[], Worker], store: Store, cpu_lock: CpuLock) -> None:
        self._create_worker, self._store, self._cpu_lock = create_worker, store, cpu_lock
        self._reported_directories: set[Path] = set()
        self._comparison_paths: dict[tuple[str, ...], Path] = {}  # by task ids, least recently used first
        self._locks: dict[Callable, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def get_report(self, job: Job) -> Path:
        """Return the path of the report of `job`, rendering it once for each server start."""
        directory, experiment = self._store.get_result_directory(job), labels.get_experiment_label(job)
        if directory not in self._reported_directories:  # another version may have written the existing file
            self._reported_directories.add(directory)
            (directory / REPORT_FILE).unlink(missing_ok=True)
        return await self._get_or_create(directory / REPORT_FILE, tasks.make_report, directory, experiment, job["step"])

    async def get_comparison(self, jobs: list[Job]) -> Path:
        """Return the path of the page that compares `jobs`, rendering it if it is not cached."""
        paths, key = self._comparison_paths, tuple(job["task_id"] for job in jobs)
        paths[key] = path = paths.pop(key, self._store.staging_directory / f"{uuid.uuid4()}.html")
        if len(paths) > MAX_CACHED_COMPARISONS:
            paths.pop(next(iter(paths))).unlink(missing_ok=True)
        directories, names = list(map(self._store.get_result_directory, jobs)), labels.format_unique_job_labels(jobs)
        return await self._get_or_create(path, tasks.make_comparison, directories, names, path)

    def discard_comparisons(self, task_id: str) -> None:
        """Delete the cached comparisons that include the job `task_id`."""
        for key, path in self._comparison_paths.copy().items():
            if task_id in key:
                path.unlink(missing_ok=True)

    async def get_video(self, job: Job, episode: str, index: int) -> Path:
        """Return the path of video `index` of `job`, which shows `episode`, rendering it if it is missing."""
        path = self._store.get_result_directory(job) / f"video-{index}.mp4"
        return await self._get_or_create(path, tasks.make_video, path.parent, episode, path)

    async def _get_or_create(self, path: Path, task: Callable, *args: Any) -> Path:
        if not path.exists():
            async with self._locks[task]:
                if not path.exists():
                    await run_in_threadpool(self._run_task, task, *args)
        return path

    def _run_task(self, task: Callable, *args: Any) -> None:
        worker = self._create_worker()
        with self._cpu_lock.acquire_shared() as is_acquired:
            try:
                if not is_acquired:
                    raise CancelledError
                worker.call(task, *args, is_cancelled=lambda: self._cpu_lock.is_reserved)
            except CancelledError:
                raise RequestError(503, "Nothing is rendered while a trial runs. Try again after it.") from None
            except (CallError, CrashError) as error:
                raise RequestError(500, f"Rendering failed: {error.args[0]}") from error
            finally:
                worker.stop()
