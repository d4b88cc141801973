"""What the queue of evaluations and the queue of trials share."""

import abc
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mjx_gauge.serve.cpu_lock import CpuLock
from mjx_gauge.serve.settings import RequestError, Settings
from mjx_gauge.serve.store import Job, Status, Store
from mjx_gauge.serve.submission import Submission, store_submission
from mjx_gauge.serve.worker import Worker


class JobQueue(abc.ABC):
    """A store of jobs, and a thread that passes them to a worker, oldest first.

    Attributes:
        running: The current job's `task_id` and `stage`, with its other status updates. Empty between jobs.
    """

    _job_noun: str  # what a message calls a job
    _queued_message: str  # is formatted with `protocol`

    def __init__(self, settings: Settings, store: Store, worker: Worker, cpu_lock: CpuLock) -> None:
        self.settings, self.store, self.worker, self._cpu_lock = settings, store, worker, cpu_lock
        self.running: dict[str, Any] = {}
        self._wake_event, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve_queue, daemon=True)

    def start(self) -> None:
        """Start the thread that runs the queued jobs."""
        self._thread.start()

    def close(self) -> None:
        """Wait for the thread. The current job goes back in the queue, with no attempt counted against it."""
        self._closing.set()
        self._wake_event.set()
        self._thread.join()

    def submit(self, submission: Submission, directory: Path | None = None) -> dict[str, str]:
        """Queue `submission`, whose uploaded files are in `directory`, and return the reply's body."""
        job = store_submission(submission, self.settings, self.store, directory)
        self.notify(job)
        queued = self._queued_message.format(protocol=self.settings.suite["protocol"])
        return {"task_id": job["task_id"], "message": job.get("error", queued)}

    def notify(self, job: Job) -> None:
        """Wake the thread for `job`, which has just been stored or restored."""
        self._wake_event.set()

    def cancel(self, job: Job) -> None:
        """Cancel `job`, or raise a 409 error if it has ended."""
        cause = f"The {self._job_noun} was cancelled."
        if not self.store.update(job, status=Status.CANCELLED, error=cause, error_msg=cause):
            raise RequestError(409, f"This {self._job_noun} has already ended.")

    @abc.abstractmethod
    def _serve_queue(self) -> None:
        """Run jobs until `_closing` is set."""

    def _call_worker(self, task: Callable, job: Job, *args: Any, is_cancelled: Callable[[], bool]) -> Any:
        """Return `task(job, job_directory, *args, report_status)` from the worker, and record its status updates."""
        if not job["inputs"]["policy"]:
            self.settings.validate_policy_url(job["model_path"])  # an earlier server may have allowed more

        def on_update(update: dict[str, Any]) -> None:
            if "preflight" in update:
                self.store.update(job, preflight=update["preflight"])
            else:
                self.running = self.running | update

        directory = self.store.get_job_directory(job)
        return self.worker.call(task, job, directory, *args, on_update=on_update, is_cancelled=is_cancelled)
