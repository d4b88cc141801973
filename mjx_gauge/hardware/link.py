"""The policy's end of the link to the command process."""

import contextlib
import gc
import os
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Protocol

from mjx_gauge.hardware import command_process
from mjx_gauge.hardware.command_loop import Request, Status
from mjx_gauge.hardware.dds import Participant, require_dds
from mjx_gauge.hardware.safety import Mode, RobotError
from mjx_gauge.hardware.topics import COMMAND_TOPIC

_STALL_TIMEOUT = 1.0  # [s] beyond the limits' own timeouts, after which the command process counts as hung
_TAKEOVER_STEPS = 10  # an upper bound on the number of waits in a takeover


class Link(Protocol):
    """Leads to a CommandLoop."""

    def exchange(self, request: Request) -> Status:
        """Send `request`, and wait for its reply."""
        ...

    def close(self) -> None:
        """End the loop, with the robot in damping. It may be called more than once."""
        ...


class ProcessLink:
    """Starts a command process, which takes control of the robot. Create it only after a confirmation."""

    def __init__(self, settings: command_process.ProcessSettings) -> None:
        require_dds()
        self._settings, self._has_sent_commands = settings, False
        self._timeout = _TAKEOVER_STEPS * settings.connect_timeout
        parent_socket, child_socket = socket.socketpair()
        # Not multiprocessing, which would import the user's main module, and with it JAX. In its own session, the
        # process gets neither Ctrl-C nor Ctrl-Z, nor a signal for the process group.
        with child_socket:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", command_process.__name__, str(child_socket.fileno())],
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OMP_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_socket.fileno()],
                start_new_session=True,
            )
        self._socket, self._connection = parent_socket, Connection(os.dup(parent_socket.fileno()))
        self._connection.send(settings)
        # A full garbage collection of a process that has imported JAX can outlast the policy's deadline.
        self._has_frozen_objects = gc.get_freeze_count() == 0
        gc.freeze()

    def exchange(self, request: Request) -> Status:
        """Send `request` to the command process, and wait for its status."""
        if self._connection.closed:
            raise RobotError("The connection to the robot is closed.")
        self._has_sent_commands |= request.kind == "stand_up"
        try:
            reply = self._send_and_receive(request)
            if isinstance(reply, RobotError):
                raise reply
        except BaseException:  # after Ctrl-C, the stream may end inside a message
            self.close()
            raise
        self._has_sent_commands |= reply.mode != Mode.IDLE
        self._timeout = _STALL_TIMEOUT + self._settings.limits.state_timeout
        return reply

    def close(self) -> None:
        """End the command process. It is idempotent."""
        if self._connection.closed:
            return
        if self._has_frozen_objects:
            gc.unfreeze()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # unlike close, it also acts on the copies in forked children
        self._socket.close()
        self._connection.close()
        try:
            self.process.wait(command_process.FINAL_DAMPING_DURATION + _STALL_TIMEOUT + 5)
        except subprocess.TimeoutExpired:
            self.process.kill()
        if self.process.wait() != 0 and self._has_sent_commands:
            self._send_damping()

    def _send_and_receive(self, request: Request) -> Status | RobotError:
        with contextlib.suppress(OSError):  # the process may have left an error to read
            self._connection.send(request)
        with contextlib.suppress(EOFError, OSError):
            if self._connection.poll(self._timeout):
                return self._connection.recv()
            self.process.kill()
            return RobotError(f"The command process did not answer within {self._timeout:g} s.")
        return RobotError("The command process has ended.")

    def _send_damping(self) -> None:
        """The robot may hold the last command of a process that was killed."""
        with Participant(self._settings.network) as participant:
            command_process.send_damping(participant.create_writer(COMMAND_TOPIC))
