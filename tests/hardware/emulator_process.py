"""`mjx-gauge emulate` as a process, on the loopback interface and a free domain other than 0."""

import contextlib
import json
import socket
import subprocess
import sys

from mjx_gauge.hardware import SafetyLimits, topics
from mjx_gauge.hardware.command_process import ProcessSettings
from mjx_gauge.hardware.dds import Participant
from mjx_gauge.hardware.go2_model import load_motor_limits
from mjx_gauge.hardware.network import resolve_network
from mjx_gauge.logs.unitree_messages import LOW_CMD, LOW_STATE
from tests.processes import wait_until

TIMEOUT = 180  # [s] for anything that takes a moment on a quiet machine
# No timeout expires unless a test shortens it.
RELAXED_LIMITS = {"state_timeout": TIMEOUT, "action_timeout": TIMEOUT, "hold_timeout": TIMEOUT, "ramp_duration": 0.4}
RELAXED_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in RELAXED_LIMITS.items()]
RELAXED_FLAGS.append(f"--connect-timeout={TIMEOUT}")


def make_settings(network, connect_timeout=TIMEOUT, **limits):
    return ProcessSettings(network, SafetyLimits(**RELAXED_LIMITS | limits), load_motor_limits(), connect_timeout)


@contextlib.contextmanager
def reserve_network():
    """Yield a loopback network whose domain no other test uses. The domain's last RTPS port is the lock."""
    for domain in range(20, 100):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as lock:
            try:
                lock.bind(("127.0.0.1", 7400 + 250 * domain + 249))
            except OSError:
                continue
            yield resolve_network("127.0.0.1", domain=domain)
            return
    raise AssertionError("no free domain")


class EmulatorProcess:
    """It also subscribes to both topics, to observe the wire."""

    def __init__(self, directory, *flags):
        self.directory, self._flags, self._stack = directory, flags, contextlib.ExitStack()
        self._last_command = None

    def __enter__(self):
        self.network = network = self._stack.enter_context(reserve_network())
        self.network_flags = ["--interface", network.interface, "--domain", str(network.domain)]
        argv = [
            sys.executable,
            "-m",
            "mjx_gauge",
            "emulate",
            *self.network_flags,
            "--out",
            self.directory,
            *self._flags,
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = self._stack.enter_context(subprocess.Popen([*argv, "--faults-from-stdin"], text=True, **pipes))
        self._stack.callback(self.process.kill)
        assert "Emulating" in (line := self.process.stderr.readline()), line + self.process.stderr.read()
        self.participant = self._stack.enter_context(Participant(network))
        self._states = self.participant.create_reader(topics.STATE_TOPIC, 1)
        self._commands = self.participant.create_reader(topics.COMMAND_TOPIC, 20_000)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def inject(self, *faults):
        print(*faults, sep="\n", file=self.process.stdin, flush=True)

    def read_state(self):
        """Return a state that was published after the call."""
        self._states.take()
        return LOW_STATE.decode(wait_until(self._states.take)[0])

    def take_commands(self):
        """Return (n, 12) the motor commands sent since the last call."""
        commands = LOW_CMD.decode_all(self._commands.take())["motor_cmd"][:, :12]
        self._last_command = commands[-1] if len(commands) else self._last_command
        return commands

    def wait_for_command(self, is_powered):
        """Wait until the latest command, which the motors keep, has stiffness or is pure damping."""

        def has_arrived():
            assert self.process.poll() is None, self.process.stderr.read()
            self.take_commands()
            if (command := self._last_command) is None:
                return False
            is_damping = not command["kp"].any() and not command["tau"].any() and (command["kd"] > 0).all()
            return is_damping != is_powered

        wait_until(has_arrived)

    def finish(self):
        """End it as a user would. Return its summary, its output and its messages."""
        self.process.terminate()
        output, messages = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0, messages
        return json.loads((self.directory / "emulate.json").read_text()), output, messages
