"""Runs an EmulatedRobot in real time on DDS, and logs what a program does with it."""

import math
import queue
import time
from collections.abc import Callable

from mjx_gauge.errors import InputError
from mjx_gauge.hardware import topics
from mjx_gauge.hardware.dds import Participant
from mjx_gauge.hardware.emulated_robot import EmulatedRobot
from mjx_gauge.hardware.injected_faults import InjectedFault
from mjx_gauge.hardware.network import ROBOT_DOMAIN, Network
from mjx_gauge.hardware.recorder import Recorder
from mjx_gauge.logs.mcap_writer import LOW_CMD_TOPIC, LOW_STATE_TOPIC
from mjx_gauge.world.model_settings import PHYSICS_DT

SIGNAL_INTERVAL = 5  # steps between two records of the ground truth, and between two polls for RPCs
_MAX_LAG = 0.01  # [s] a machine that falls further behind runs slower than real time
_IDLE_RECORDING = 1.0  # [s] for which the log continues after the start or the last command
_WARNINGS = {
    "bad_crc": "A LowCmd has a wrong CRC. Such commands are ignored.",
    "invalid": "A LowCmd has a head other than FE EF, or a value that is not finite. Such commands are ignored.",
    "takeovers": "A LowCmd arrived before the built-in controller was released. On a robot, the two would conflict.",
}


def validate_emulator_network(network: Network) -> None:
    """Reject a network on which the emulator's state could be taken for that of a robot.

    Args:
        network: It may have ROBOT_DOMAIN only on loopback.
    """
    if network.domain == ROBOT_DOMAIN and not network.is_loopback:
        raise InputError(f"Real robots use DDS domain {ROBOT_DOMAIN}. On {network.interface}, choose another --domain.")


class Emulator:
    """Serves `robot` on `participant`.

    Args:
        robot: `run` steps it.
        participant: Gets a Go2's topics and services.

    Attributes:
        new_faults: Any thread may put a fault here. Its start counts from then.
        is_stopping: Set it to end `run`.
    """

    def __init__(self, robot: EmulatedRobot, participant: Participant) -> None:
        self.robot, self.is_stopping = robot, False
        self.new_faults: queue.SimpleQueue[InjectedFault] = queue.SimpleQueue()
        self._commands = participant.create_reader(topics.COMMAND_TOPIC)
        self._services = {
            service: (
                participant.create_reader(service.request_topic),
                participant.create_writer(service.response_topic),
            )
            for service in (topics.MOTION_SWITCHER, topics.SPORT)
        }
        self._states = participant.create_writer(topics.STATE_TOPIC)
        self._last_command_time = 0.0

    def run(self, recorder: Recorder, warn: Callable[[str], None], duration: float = math.inf) -> float:
        """Step the robot in real time.

        Args:
            recorder: Receives the messages.
            warn: Is called with the text of each warning.
            duration: The simulated time [s] after which it stops, unless it was stopped before.

        Returns:
            The ratio of simulated to real time.
        """
        robot, warnings = self.robot, dict(_WARNINGS)
        start_time = next_time = time.monotonic()
        while not self.is_stopping and robot.time < duration - 1e-9:
            next_time = max(next_time + PHYSICS_DT, time.monotonic() - _MAX_LAG)
            time.sleep(max(0.0, next_time - time.monotonic()))
            while not self.new_faults.empty():
                robot.faults.add(self.new_faults.get(), robot.time)
            if robot.step_count % SIGNAL_INTERVAL == 0:
                self._answer_requests()
            for cdr in robot.step(self._commands.take()):
                self._states.write(cdr)
            self._record_step(recorder)
            for name in [name for name in warnings if getattr(robot.counts, name)]:
                warn(warnings.pop(name))
        return robot.time / (time.monotonic() - start_time)

    def _answer_requests(self) -> None:
        for service, (reader, writer) in self._services.items():
            for request in reader.take():
                if response := self.robot.handle_request(service, request):
                    writer.write(response)

    def _record_step(self, recorder: Recorder) -> None:
        robot = self.robot
        for cdr in robot.last_commands:
            self._last_command_time = robot.time
            recorder.record_message(LOW_CMD_TOPIC, robot.time - PHYSICS_DT, cdr)
        if robot.time - self._last_command_time <= _IDLE_RECORDING:
            recorder.record_message(LOW_STATE_TOPIC, robot.time, robot.last_state)
            if robot.step_count % SIGNAL_INTERVAL == 1:
                recorder.record_signals(robot.time, **robot.body.read_ground_truth())
