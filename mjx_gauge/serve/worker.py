"""A process that runs functions for the server, isolating it from their crashes and hangs."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from mjx_gauge.cache import enable_program_cache
from mjx_gauge.errors import InputError

_CANCEL_TIMEOUT = 5.0  # [s] to react to a cancellation; ending the process instead costs the next job a compile
StatusCallback = Callable[..., None]  # takes an update as keyword arguments; raises CancelledError after a cancel


class CallError(Exception):
    """The function raised an exception or stalled."""

    def __init__(self, summary: str, detail: str | None = None) -> None:
        super().__init__(summary, detail)  # the arguments from which pickle rebuilds it
        self.summary, self.detail = summary, detail or summary


class CrashError(Exception):
    """The process died."""


class CancelledError(BaseException):
    """Not an Exception, so that `except Exception` handlers do not catch it."""


class _StatusUpdate(dict):
    """A message that precedes a call's outcome, which is its return value or its exception."""


class Worker:
    """Starts its process on demand and reuses it, with its compiled programs. For one thread at a time."""

    def __init__(self, stall_timeout: float) -> None:
        self._stall_timeout = stall_timeout
        self._process: Any = None
        self.pid: int | None = None

    def call(
        self,
        function: Callable[..., Any],
        *args: Any,
        on_update: Callable[[dict[str, Any]], None] = lambda update: None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> Any:
        """Run `function(*args, report_status)` in the process.

        Args:
            function: A picklable function.
            args: Its arguments.
            on_update: Is called with each status update.
            is_cancelled: Is polled; true cancels the call.

        Returns:
            The function's return value. Otherwise CallError, CrashError or CancelledError is raised.
        """
        if not (self._process and self._process.is_alive()):
            self._start()
        try:
            self._send((function, args))
            outcome = self._wait_for_outcome(on_update, is_cancelled)
        except BaseException:
            self.stop()
            raise
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def stop(self) -> None:
        """Kill the process, if there is one."""
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process = self.pid = None

    def _start(self) -> None:
        self.stop()
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        process = context.Process(target=_run_worker_loop, args=(child_pipe,), daemon=True)
        with child_pipe:
            process.start()
        self._process, self.pid = process, process.pid

    def _send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # the next read finds that the process has died
            self._pipe.send(message)

    def _wait_for_outcome(self, on_update: Callable[[dict[str, Any]], None], is_cancelled: Callable[[], bool]) -> Any:
        last_update_time, cancel_deadline = time.monotonic(), None
        while True:
            if cancel_deadline is None and is_cancelled():
                cancel_deadline = time.monotonic() + _CANCEL_TIMEOUT
                self._send(None)
            if self._pipe.poll(0.2):
                try:
                    message = self._pipe.recv()
                except (EOFError, OSError):
                    self._process.join(_CANCEL_TIMEOUT)
                    raise CrashError(_describe_exit_code(self._process.exitcode)) from None
                if not isinstance(message, _StatusUpdate):
                    return message
                last_update_time = time.monotonic()
                on_update(message)
            if cancel_deadline and time.monotonic() > cancel_deadline:
                raise CancelledError
            if time.monotonic() - last_update_time > self._stall_timeout:
                raise CallError(f"There was no progress for {self._stall_timeout:g} s (--stall-timeout).")


def _describe_exit_code(code: int | None) -> str:
    if code is None or code >= 0:
        return f"the worker process exited with status {code}"
    hint = ", as when memory runs out" if -code == signal.SIGKILL else ""
    return f"the worker process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"


def _run_worker_loop(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process of the terminal; the server decides
    faulthandler.enable()
    enable_program_cache()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    last_update: dict[str, Any] = {}

    def report_status(**update: Any) -> None:
        nonlocal last_update
        if pipe.poll():
            raise CancelledError
        if update != last_update:  # only a change resets the stall timeout
            pipe.send(_StatusUpdate(last_update := update))

    with contextlib.suppress(EOFError, OSError):
        while True:
            if (request := pipe.recv()) is None:  # a cancel, for a call that has ended
                continue
            function, args = request
            try:
                outcome = function(*args, report_status)
            except CancelledError:
                outcome = CancelledError()
            except InputError as error:
                outcome = CallError(str(error))
            except Exception as error:
                outcome = CallError(f"{type(error).__name__}: {error}"[:2000], traceback.format_exc()[-20_000:])
            pipe.send(outcome)


def _exit_with_parent() -> None:
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(1)
