"""Takes jobs from the store, oldest first, and has the worker evaluate them."""

import logging
import shutil
import time
from typing import Any, override

from mjx_gauge.errors import InputError
from mjx_gauge.serve import tasks
from mjx_gauge.serve.job_queue import JobQueue
from mjx_gauge.serve.job_results import copy_results, summarize_results
from mjx_gauge.serve.settings import RequestError
from mjx_gauge.serve.store import Job, Status
from mjx_gauge.serve.worker import CallError, CancelledError, CrashError

MAX_ATTEMPTS = 3  # of a job during which the worker or the server crashes
_TRIAL_POLL_INTERVAL = 1.0  # [s]
_PUBLIC_COLUMNS = ["task_id", "number", "status", "experiment_name", "step", "task_name", "model_path", "attempts"]
_PUBLIC_COLUMNS += ["submitted", "started", "ended", "preflight", "error"]
_log = logging.getLogger(__name__)


class JobSupervisor(JobQueue):
    """The queue of evaluations. A job that a trial preempts starts again after it, with no attempt counted."""

    _job_noun, _queued_message = "job", "Queued under protocol {protocol}"

    @override
    def notify(self, job: Job) -> None:
        if job.get("status") == Status.ERROR:
            _log.warning("%s failed: %r", _format_label(job), job["error"])
        super().notify(job)

    def describe_job(self, job: Job) -> dict[str, Any]:
        """Return the fields of `job` that clients may read, with its progress and summary."""
        suite, engine, running = job["setup"]["suite"], job["setup"]["engine"], self.running
        setup = {"protocol": suite["protocol"], "protocol_version": suite.get("protocol_version", 1), "engine": engine}
        progress = running if running.get("task_id") == job["task_id"] and job["status"] == Status.PROCESSING else {}
        return {name: job[name] for name in _PUBLIC_COLUMNS} | setup | progress | (job["summary"] or {})

    def _serve_queue(self) -> None:
        while not self._closing.is_set():
            self._wake_event.clear()
            try:
                with self._cpu_lock.acquire_shared() as is_acquired:
                    if is_acquired and (job := self.store.get_next_open()):
                        self._run_attempt(job)
                        continue
                if not self._closing.is_set():
                    self._wake_event.wait(None if is_acquired else _TRIAL_POLL_INTERVAL)
            except Exception:  # such as a full disk
                _log.exception("The queue failed, and retries in 5 s.")
                self._closing.wait(5)
        self.worker.stop()

    def _run_attempt(self, job: Job) -> None:
        store, attempt = self.store, job["attempts"] + 1
        if job["attempts"] >= MAX_ATTEMPTS:
            cause = job["error_msg"] or "the server stopped while running it"
            return self._fail_job(job, f"The job failed after {MAX_ATTEMPTS} attempts. In the last, {cause}.")
        self.running = {"task_id": job["task_id"], "stage": "starting", "progress": 0.0}
        try:
            if store.update(job, status=Status.PROCESSING, attempts=attempt, started=time.time(), error_msg=None):
                summary = self._evaluate(job)
                if store.update(job, status=Status.FINISHED, summary=summary):
                    _log.info("%s: benchmark %.3f", _format_label(job), summary["scores"]["benchmark"])
                    for fault in summary["contract_faults"]:
                        _log.warning("%s: contract suspect: %r", _format_label(job), fault["message"])
        except CancelledError:
            store.update(job, status=Status.PENDING, attempts=job["attempts"])
        except CrashError as crash:
            _log.warning("%s: %s", _format_label(job), crash)
            store.update(job, error_msg=str(crash))
        except CallError as failure:
            self._fail_job(job, failure.summary, failure.detail)
        except (RequestError, OSError) as error:
            self._fail_job(job, str(error))
        finally:
            self.running = {}

    def _evaluate(self, job: Job) -> dict[str, Any]:
        store = self.store
        shutil.rmtree(store.get_result_directory(job), ignore_errors=True)  # of an interrupted attempt
        if summary := self._reuse_duplicate(job):
            return summary

        def is_cancelled() -> bool:
            is_processing = (store.get(job["task_id"]) or {}).get("status") == Status.PROCESSING
            return not is_processing or self._closing.is_set() or self._cpu_lock.is_reserved

        options = {"batch": self.settings.batch, "threads": self.settings.threads}
        return self._call_worker(tasks.evaluate_job, job, options, is_cancelled=is_cancelled)

    def _reuse_duplicate(self, job: Job) -> dict[str, Any] | None:
        """Copy the result of an earlier job with the same content, and return its summary."""
        store = self.store
        if not (original := store.find_finished_duplicate(job)):
            return None
        try:
            results = copy_results(store.get_job_directory(original), store.get_job_directory(job), job["inputs"])
        except (InputError, OSError):  # its files were deleted or damaged, so this job is evaluated
            shutil.rmtree(store.get_result_directory(job), ignore_errors=True)
            return None
        names = [f"Contract {name}:" for name in (original["summary"].get("contract_name"), results.contract_name)]
        store.update(
            job, preflight=[check | {"text": check["text"].replace(*names)} for check in original["preflight"]]
        )
        return summarize_results(results)

    def _fail_job(self, job: Job, cause: str, detail: str | None = None) -> None:
        if self.store.update(job, status=Status.ERROR, error=cause, error_msg=detail or cause):
            _log.warning("%s failed: %r", _format_label(job), cause)


def _format_label(job: Job) -> str:
    return f"{job['experiment_name']!r}, step {job['step']}"
