"""The queue of trials on the server's robot. It runs only between a confirmation and the next stop or failure."""

import contextlib
import logging
import os
import signal
import threading
import time
from typing import override

from mjx_gauge.hardware.planar_pose import ORIGIN
from mjx_gauge.hardware.trial.setup import TrialSetup
from mjx_gauge.serve.cpu_lock import CpuLock
from mjx_gauge.serve.job_queue import JobQueue
from mjx_gauge.serve.settings import RequestError, Settings
from mjx_gauge.serve.store import Job, Status, Store
from mjx_gauge.serve.trial_task import run_trial_job
from mjx_gauge.serve.worker import CallError, CancelledError, CrashError, Worker

_log = logging.getLogger(__name__)


class TrialQueue(JobQueue):
    """A trial that ends early stays first in the queue, and resumes after the next confirmation.

    Attributes:
        pause_reason: Why a confirmation is needed; empty while trials may run.
    """

    _job_noun, _queued_message = "trial", "Queued for the robot"

    def __init__(self, settings: Settings, setup: TrialSetup, worker: Worker, cpu_lock: CpuLock) -> None:
        super().__init__(settings, Store(settings.directory / "trials", settings.max_queue), worker, cpu_lock)
        self.setup, self._lock = setup, threading.Lock()
        self.pause_reason = "" if settings.is_robot_confirmed else "The server has just started."
        self._pose = ORIGIN  # where the last trial left the robot, relative to the area's center

    @override
    def close(self) -> None:
        self.stop_robot("The server is shutting down.")
        super().close()

    def confirm(self) -> None:
        """Record that the robot is at the center of its area and may move."""
        with self._lock:
            if self.pause_reason and self.running:
                raise RequestError(409, "The last trial is still stopping. Try again in a moment.")
            if self.pause_reason:
                self.pause_reason, self._pose = "", ORIGIN
        self._wake_event.set()

    def stop_robot(self, reason: str) -> None:
        """Put the robot in damping if a trial is running, and pause the queue."""
        with self._lock:
            self.pause_reason = self.pause_reason or reason
            if pid := self.worker.pid:  # a cancellation is noticed only at the worker's next poll
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)

    @override
    def cancel(self, job: Job) -> None:
        super().cancel(job)
        if self.running.get("task_id") == job["task_id"]:
            self.stop_robot("The running trial was cancelled.")

    def _serve_queue(self) -> None:
        while not self._closing.is_set():
            self._wake_event.clear()
            try:
                with self._lock:
                    job = None if self.pause_reason else self.store.get_next_open()
                    self.running = {"task_id": job["task_id"], "stage": "starting"} if job else {}
                if job:
                    with self._cpu_lock.acquire_exclusive():
                        self._run_trial(job)
                elif not self._closing.is_set():
                    self._wake_event.wait()
            except Exception as error:  # such as a full disk
                _log.exception("The trial queue failed.")
                self.stop_robot(f"The trial queue failed: {error}")

    def _run_trial(self, job: Job) -> None:
        store, reason = self.store, ""
        if self.pause_reason:  # the stop button was pressed while a background task was stopping
            return
        if not store.update(job, status=Status.PROCESSING, started=job["started"] or time.time()):
            return
        try:
            content, self._pose = self._call_worker(
                run_trial_job, job, self.setup, self._pose, is_cancelled=lambda: bool(self.pause_reason)
            )
            reason = "" if content["status"] == Status.FINISHED else content["message"]
            store.update(job, status=Status.PENDING if reason else Status.FINISHED, summary=content["summary"])
        except (CallError, CrashError, CancelledError, RequestError) as error:
            cause = error.args[0] if error.args else "The trial was stopped."
            has_connected = self.running["stage"] not in ("starting", "predicting")
            if isinstance(error, CallError | RequestError) and not has_connected:  # the policy was rejected
                store.update(job, status=Status.ERROR, error=cause)
            else:
                reason = f"The trial ended early: {cause}"
                store.update(job, status=Status.PENDING)
        finally:
            with self._lock:
                self.worker.stop()
                self.pause_reason = self.pause_reason or reason
        if reason:
            _log.warning("The robot waits for a confirmation: %r", self.pause_reason)
