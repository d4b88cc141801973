"""Control of a robot at the level of poses and joint targets, in Unitree's motor order."""

import concurrent.futures
import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.hardware.command_loop import Request, Status
from mjx_gauge.hardware.link import Link
from mjx_gauge.hardware.low_level import MotorCommand
from mjx_gauge.hardware.safety import Fault, Mode, RobotError
from mjx_gauge.logs.unitree_messages import LOW_STATE

POLL_INTERVAL = 0.02  # [s]


def is_interactive() -> bool:
    """Check whether a person can be asked for a confirmation.

    Returns:
        Whether standard input is a terminal.
    """
    return sys.stdin is not None and sys.stdin.isatty()


def require_confirmation(warning: str, is_confirmed: bool, option: str) -> None:
    """Raise InputError unless a person agrees that the robot may move.

    Args:
        warning: What will happen; it is shown at the terminal.
        is_confirmed: Whether the caller already has that agreement, so that nothing is asked.
        option: How a script confirms, such as `--yes`, for the error message.
    """
    if is_confirmed:
        return
    if not is_interactive():
        raise InputError(f"{warning} Confirm with {option}. Nothing was sent.")
    print(f"{warning}\nType yes to continue: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() != "yes":
        raise InputError("Not confirmed. Nothing was sent.")


class RobotConnection:
    """Owns `link`. As a context manager, it lies down at a normal exit, and goes to damping on an exception.

    Attributes:
        status: The latest reply of the command loop.
        state: The latest LowState record.
        states: (n,) the LowState records that came with `status`.
        listeners: Each is called after every reply.
    """

    def __init__(self, link: Link) -> None:
        self.link, self.is_closed = link, False
        self.listeners: list[Callable[[Status], None]] = []
        self._next_step_time = 0.0
        self._exchange(Request("wait", 0.0))

    def stand_up(self, pose: np.ndarray) -> None:
        """Move to `pose` (MOTOR_COUNT,) [rad] gradually, and return when the robot holds it, or after a fault."""
        self._exchange(Request("stand_up", self.status.time, MotorCommand(pose, 0.0, 0.0)))
        self._wait_while(Mode.STANDING_UP)
        self._next_step_time = self.status.time

    def send_target(self, command: MotorCommand, control_dt: float) -> None:
        """Apply `command` now, and return at the next control step, `control_dt` [s] after the previous one."""
        self._next_step_time += control_dt
        if self._next_step_time <= self.status.time:  # a late step is not made up for
            self._next_step_time = self.status.time + control_dt
        self._exchange(Request("target", self._next_step_time, command))

    def lie_down(self) -> None:
        """Lie down gradually, and return when the robot is in damping."""
        self._exchange(Request("lie_down", self.status.time))
        self._wait_while(Mode.LYING_DOWN)

    def damp(self) -> None:
        """Go to damping at once."""
        self._exchange(Request("damp", self.status.time))

    def wait(self, duration: float = POLL_INTERVAL) -> None:
        """Let `duration` [s] pass while the robot stands or lies."""
        end_time = self.status.time + duration
        while self.status.time < end_time - 1e-6:
            self._exchange(Request("wait", min(self.status.time + POLL_INTERVAL, end_time)))

    def run_while_waiting[T](self, function: Callable[[], T]) -> T:
        """Call a slow `function` in another thread, so that a standing robot does not miss its deadline."""
        executor = concurrent.futures.ThreadPoolExecutor(1)
        future = executor.submit(function)
        executor.shutdown(wait=False)  # an exception in this thread must not wait for it
        while not concurrent.futures.wait([future], POLL_INTERVAL).done:
            self.wait()
        return future.result()

    def require_no_fault(self) -> None:
        """Raise RobotError if the robot is in damping after a fault."""
        if fault := self.status.fault:
            advice = " Connect again to confirm again." if fault.is_permanent else ""
            raise RobotError(f"The robot is in damping: {describe_fault(fault)}.{advice}")

    def close(self, *, lie_down: bool = True) -> None:
        """End the connection, with the robot in damping."""
        try:
            if lie_down and not self.is_closed:
                self.lie_down()
        finally:
            self.is_closed = True
            self.link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: Any, *_: object) -> None:
        self.close(lie_down=exception_type is None)

    def _wait_while(self, mode: Mode) -> None:
        while self.status.mode == mode:
            self.wait()

    def _exchange(self, request: Request) -> None:
        try:
            self.status = self.link.exchange(request)
        except BaseException:
            self.close(lie_down=False)
            raise
        self.states = LOW_STATE.decode_all([cdr for _, cdr in self.status.states])
        if len(self.states):
            self.state = np.asarray(self.states[-1])
        for listener in self.listeners:
            listener(self.status)


def describe_fault(fault: Fault) -> str:
    """Return the cause of `fault`, as a clause for a message."""
    return {
        Fault.STALE_STATE: "no new state arrived within state_timeout",
        Fault.INVALID_STATE: "its state is not finite, or has no orientation",
        Fault.MISSED_DEADLINE: "the policy or the command loop missed its deadline",
        Fault.NON_FINITE_ACTION: "the action is not finite",
        Fault.TILT: "it is tilted beyond max_tilt",
        Fault.HOT_MOTOR: "a motor is hotter than max_temperature",
        Fault.LOW_BATTERY: "the battery is below min_battery",
        Fault.STOP_BUTTON: "the remote's stop button was pressed",
        Fault.REQUESTED: "damping was requested",
    }[fault]
