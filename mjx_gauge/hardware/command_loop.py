"""One cycle of the 500 Hz loop, without I/O: requests and LowStates in, a LowCmd and a status out."""

import collections
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from mjx_gauge.hardware.low_level import MotorCommand, make_command_message
from mjx_gauge.hardware.safety import Fault, Mode, SafetyController
from mjx_gauge.logs.unitree_messages import LOW_CMD, LOW_STATE

MAX_BACKLOG = 5000  # messages of each kind that are kept for the next status: 10 s


class Request(NamedTuple):
    """From the policy's process, which then waits for one Status."""

    kind: Literal["wait", "stand_up", "target", "lie_down", "damp"]
    reply_time: float  # the robot time at which to reply [s]
    command: MotorCommand | None = None  # for "target"; for "stand_up", its target is the pose


class Status(NamedTuple):
    time: float  # the robot time [s]
    mode: Mode
    fault: Fault | None  # why the robot went to damping
    condition: Fault | None  # what would prevent standing up now
    states: list[tuple[float, bytes]]  # the robot time and the CDR of each LowState since the last status
    commands: list[tuple[float, bytes]]  # the same for each LowCmd sent
    periods: list[float]  # between the cycles since the last status [s]


class CommandLoop:
    """Runs a SafetyController.

    Args:
        controller: Decides the commands.
        has_tick: Whether LowState's `tick` advances. A state that repeats it is then not new.
        follows_tick: Whether the robot time is `tick`, in milliseconds, instead of the wall clock. A simulator that
            falls behind real time then slows the policy down with it.
    """

    def __init__(self, controller: SafetyController, *, has_tick: bool, follows_tick: bool) -> None:
        self.controller, self._has_tick, self._follows_tick = controller, has_tick, follows_tick
        self.time = 0.0
        self._tick: int | None = None
        self._last_cycle_time: float | None = None
        self._request: Request | None = None
        self._states, self._commands, self._periods = (collections.deque[Any](maxlen=MAX_BACKLOG) for _ in range(3))

    def run_cycle(self, now: float, states: Sequence[bytes], request: Request | None = None) -> bytes | None:
        """Run one cycle.

        Args:
            now: A monotonic clock [s].
            states: The CDR of each LowState that has arrived since the last cycle.
            request: A new request, if one has arrived.

        Returns:
            The CDR of the LowCmd to send, or None if nothing may be sent.
        """
        controller = self.controller
        period = 0.0 if self._last_cycle_time is None else now - self._last_cycle_time
        self._last_cycle_time = now
        self._periods.append(period)
        controller.check_timeouts(now)
        self._observe_states(now, period, states)
        if request:
            self._request = request
            self._apply_request(now, request)
        # A policy that waits for its observation is not late. While it is in control, only a new target counts.
        if self._request and (self._request.kind == "target" or controller.mode != Mode.ACTIVE):
            controller.keep_alive(now)
        if (command := controller.compute_command(self.time)) is None:
            return None
        self._commands.append((self.time, cdr := LOW_CMD.encode(make_command_message(command))))
        return cdr

    def pop_status(self, now: float) -> Status | None:
        """Return the reply to the pending request, once it is due and a state has been received."""
        if not self._request or self._tick is None or self.time < self._request.reply_time - 1e-6:
            return None
        controller, backlogs = self.controller, (self._states, self._commands, self._periods)
        status = Status(
            self.time, controller.mode, controller.fault, controller.get_condition(now), *map(list, backlogs)
        )
        self._request = None
        for backlog in backlogs:
            backlog.clear()
        return status

    def _observe_states(self, now: float, period: float, states: Sequence[bytes]) -> None:
        uses_tick = self._follows_tick and self.controller.get_condition(now) != Fault.STALE_STATE
        start_time = self.time
        for index, (cdr, state) in enumerate(zip(states, LOW_STATE.decode_all(states), strict=True), 1):
            tick, previous_tick = int(state["tick"]), self._tick
            if self._has_tick and tick == previous_tick:
                continue
            if uses_tick and previous_tick is not None:
                self.time += min((tick - previous_tick) % 2**32 / 1000, 1.0)
            else:
                self.time = start_time + period * index / len(states)
            self._tick = tick
            self._states.append((self.time, cdr))
            self.controller.observe_state(now, np.asarray(state))
        if not uses_tick:
            self.time = start_time + period

    def _apply_request(self, now: float, request: Request) -> None:
        match request.kind, request.command:
            case "stand_up", MotorCommand(target=pose):
                self.controller.stand_up(now, self.time, pose)
            case "target", MotorCommand() as command:
                self.controller.set_target(command)
            case "lie_down", _:
                self.controller.lie_down(self.time)
            case "damp", _:
                self.controller.damp(Fault.REQUESTED)
