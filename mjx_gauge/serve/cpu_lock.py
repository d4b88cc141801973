"""Keeps evaluations and rendering off the CPU while a trial runs, since they could make it miss its deadlines."""

import contextlib
import threading
from collections.abc import Iterator


class CpuLock:
    """A readers-writer lock whose readers are preempted.

    Attributes:
        is_reserved: Whether a trial holds the lock or waits for it. Background tasks poll it, and then stop.
    """

    def __init__(self) -> None:
        self.is_reserved, self._background_task_count = False, 0
        self._condition = threading.Condition()

    @contextlib.contextmanager
    def acquire_shared(self) -> Iterator[bool]:
        """Hold the lock for a background task, without blocking. Yields False if the task may not start."""
        with self._condition:
            is_acquired = not self.is_reserved
            self._background_task_count += is_acquired
        try:
            yield is_acquired
        finally:
            with self._condition:
                self._background_task_count -= is_acquired
                self._condition.notify_all()

    @contextlib.contextmanager
    def acquire_exclusive(self) -> Iterator[None]:
        """Hold the lock for a trial, after every background task has stopped."""
        with self._condition:
            self.is_reserved = True
            self._condition.wait_for(lambda: not self._background_task_count)
        try:
            yield
        finally:
            self.is_reserved = False
