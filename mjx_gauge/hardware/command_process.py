"""The process that sends LowCmds at 500 Hz. It does not import JAX, and outlives the policy's process to send damping.

Run as `python -m mjx_gauge.hardware.command_process FD`, where FD is a socket to the policy's process. That sends a
ProcessSettings, and then Requests. Each Request is answered with a Status, or with a RobotError that ends the process.
"""

import contextlib
import gc
import os
import queue
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.hardware.command_loop import CommandLoop
from mjx_gauge.hardware.dds import Participant, Reader, Writer
from mjx_gauge.hardware.low_level import COMMAND_PERIOD, make_command_message
from mjx_gauge.hardware.network import Network
from mjx_gauge.hardware.safety import DAMPING, Fault, Mode, MotorLimits, RobotError, SafetyController, SafetyLimits
from mjx_gauge.hardware.takeover import Takeover
from mjx_gauge.hardware.topics import COMMAND_TOPIC
from mjx_gauge.logs.unitree_messages import LOW_CMD

FINAL_DAMPING_DURATION = 1.0  # [s]
_REAL_TIME_PRIORITY = 10


class ProcessSettings(NamedTuple):
    network: Network
    limits: SafetyLimits
    motor_limits: MotorLimits
    connect_timeout: float  # [s]


def send_damping(writer: Writer) -> None:
    """Command damping for FINAL_DAMPING_DURATION."""
    cdr, end_time = LOW_CMD.encode(make_command_message(DAMPING)), time.monotonic() + FINAL_DAMPING_DURATION
    while time.monotonic() < end_time:
        writer.write(cdr)
        time.sleep(COMMAND_PERIOD)


class _Client:
    """The link to the policy's process. No method blocks if that process is paused."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._parent_pid, self._is_signalled = connection, os.getppid(), False
        self._replies: queue.SimpleQueue = queue.SimpleQueue()
        self._requests: queue.SimpleQueue = queue.SimpleQueue()
        self._is_closed = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_is_signalled", True))
        threading.Thread(target=self._exchange_messages, daemon=True).start()

    def require_connected(self) -> None:
        # A forked child of the policy's process would keep the socket open after that process has died.
        if self._is_closed or self._is_signalled or os.getppid() != self._parent_pid:
            raise EOFError

    def take_request(self) -> Any:
        return None if self._requests.empty() else self._requests.get()

    def send_reply(self, reply: Any) -> None:
        self._replies.put(reply)

    def _exchange_messages(self) -> None:
        def send_replies() -> None:
            with contextlib.suppress(OSError):
                while True:
                    self._connection.send(self._replies.get())

        threading.Thread(target=send_replies, daemon=True).start()
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    self._requests.put(self._connection.recv())
        finally:
            self._is_closed = True


def _run_loop(loop: CommandLoop, client: _Client, reader: Reader, writer: Writer) -> None:
    gc.collect()
    gc.freeze()
    next_time = time.monotonic()
    while True:
        client.require_connected()
        now = time.monotonic()
        if cdr := loop.run_cycle(now, reader.take(), client.take_request()):
            writer.write(cdr)
        if status := loop.pop_status(now):
            client.send_reply(status)
        next_time = max(next_time + COMMAND_PERIOD, time.monotonic())  # a late cycle is not made up for
        time.sleep(max(0.0, next_time - time.monotonic()))


def _serve_client(client: _Client, settings: ProcessSettings) -> None:
    with Participant(settings.network) as participant:
        takeover = Takeover(participant, settings.network, settings.connect_timeout, client.require_connected)
        has_tick = takeover.find_robot()
        takeover.require_single_robot()
        takeover.release_built_in_controller()
        writer = participant.create_writer(COMMAND_TOPIC)
        takeover.require_exclusive_control()
        takeover.require_single_robot()
        controller = SafetyController(settings.limits, settings.motor_limits)
        loop = CommandLoop(controller, has_tick=has_tick, follows_tick=has_tick and settings.network.is_loopback)
        takeover.poll_states()  # the loop must not take old states for new ones
        if takeover.was_stop_pressed:
            controller.damp(Fault.STOP_BUTTON)
        try:
            _run_loop(loop, client, takeover.state_reader, writer)
        finally:
            if controller.mode != Mode.IDLE:
                send_damping(writer)


def main(descriptor: int) -> None:
    """Run the command loop for the parent process, whose connection is the file `descriptor`."""
    connection = Connection(descriptor)
    sys.setswitchinterval(1e-4)  # [s] the longest that the loop waits for the threads of _Client
    with contextlib.suppress(AttributeError, OSError):  # it needs Linux, and root or an rtprio limit
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_REAL_TIME_PRIORITY))
    with contextlib.suppress(EOFError, ConnectionError):
        settings = connection.recv()
        try:
            _serve_client(_Client(connection), settings)
        except (OSError, InputError) as error:
            connection.send(RobotError(str(error)))


if __name__ == "__main__":
    main(int(sys.argv[1]))
