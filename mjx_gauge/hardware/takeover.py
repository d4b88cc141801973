"""Taking control of a robot: finding it, and releasing its built-in controller. No LowCmd is sent here."""

import json
import time
from collections.abc import Callable
from typing import Any

from mjx_gauge.hardware import topics
from mjx_gauge.hardware.dds import Participant
from mjx_gauge.hardware.low_level import get_motor_values
from mjx_gauge.hardware.network import Network
from mjx_gauge.hardware.safety import RobotError, is_stop_pressed
from mjx_gauge.logs.unitree_messages import LOW_STATE

_LYING_CALF_ANGLE = -2.3  # [rad] the mean is below it when the robot lies; it stands at about -1.5
_QUIET_DURATION = 0.2  # [s] without a LowCmd from another program
_RESEND_INTERVAL = 0.5  # [s] a request or its response is lost if it precedes the other side's discovery
_SERVICE_DISCOVERY_TIMEOUT = 2.0  # [s] on loopback, after the first LowState


class Takeover:
    """Each step raises RobotError after `timeout` [s]. `check_cancelled` is polled, and cancels by raising.

    Attributes:
        was_stop_pressed: Whether any LowState so far had the remote's stop button.
    """

    def __init__(
        self, participant: Participant, network: Network, timeout: float, check_cancelled: Callable[[], None]
    ) -> None:
        self._participant, self._network = participant, network
        self._timeout, self._check_cancelled = timeout, check_cancelled
        self.state_reader = participant.create_reader(topics.STATE_TOPIC)
        self.was_stop_pressed, self._new_states = False, list[bytes]()
        self._endpoints = {
            service: (
                participant.create_writer(service.request_topic),
                participant.create_reader(service.response_topic),
            )
            for service in (topics.MOTION_SWITCHER, topics.SPORT)
        }

    def poll_states(self) -> None:
        """Take the LowStates that have arrived, and update `was_stop_pressed`. Every wait calls it."""
        self._new_states = self.state_reader.take()
        self.was_stop_pressed |= any(is_stop_pressed(LOW_STATE.decode(cdr)) for cdr in self._new_states)

    def find_robot(self) -> bool:
        """Wait for LowStates, and return whether their `tick` advances."""
        states: list[bytes] = []

        def has_states() -> bool:
            states.extend(self._new_states)
            return len(states) >= 10

        self._wait_until(has_states, f"No robot publishes {topics.STATE_TOPIC.name} on {self._network}")
        return len(set(LOW_STATE.decode_all(states)["tick"].tolist())) > 1

    def release_built_in_controller(self) -> None:
        """Have the built-in controller lie down, since the robot would drop when it is released, and release it."""
        if self._network.is_loopback and not self._discover_motion_switcher():
            return  # a simulator without one, such as unitree_mujoco
        if not self._get_mode():
            return
        self._call(topics.SPORT, topics.STAND_DOWN)
        self._wait_until(self._is_lying, "The built-in controller did not lie down. Do that with the remote")

        def request_release() -> bool:
            self._call(topics.MOTION_SWITCHER, topics.RELEASE_MODE)
            return not self._get_mode()

        self._wait_until(request_release, "The built-in controller is still active", interval=_RESEND_INTERVAL)

    def require_exclusive_control(self) -> None:
        """Wait until no other program sends LowCmds."""
        reader, last_command_time = self._participant.create_reader(topics.COMMAND_TOPIC, 1), time.monotonic()

        def is_quiet() -> bool:
            nonlocal last_command_time
            if reader.take():
                last_command_time = time.monotonic()
            return time.monotonic() - last_command_time > _QUIET_DURATION

        self._wait_until(is_quiet, f"Another program sends {topics.COMMAND_TOPIC.name} on {self._network}")
        reader.close()

    def require_single_robot(self) -> None:
        """Every robot on the domain would receive the commands."""
        problem = f"More than one robot or emulator publishes {topics.STATE_TOPIC.name} on {self._network}"
        self._wait_until(lambda: self.state_reader.count_writers() <= 1, problem)

    def _discover_motion_switcher(self) -> bool:
        writer, _ = self._endpoints[topics.MOTION_SWITCHER]
        deadline = time.monotonic() + _SERVICE_DISCOVERY_TIMEOUT
        while not writer.count_readers() and time.monotonic() < deadline:
            self.poll_states()
            time.sleep(0.01)
        return writer.count_readers() > 0

    def _is_lying(self) -> bool:
        states = self._new_states
        return bool(states) and get_motor_values(LOW_STATE.decode(states[-1]), "q")[2::3].mean() < _LYING_CALF_ANGLE

    def _get_mode(self) -> str:
        """Return the name of the active built-in controller, which is empty once it is released."""
        response = self._call(topics.MOTION_SWITCHER, topics.CHECK_MODE)
        try:
            if response.status == 0:
                return json.loads(response.data)["name"]
        except (ValueError, LookupError, TypeError):
            pass
        raise RobotError(f"The motion switcher answered with status {response.status} and {response.data!r:.200}.")

    def _call(self, service: topics.Service, api_id: int) -> topics.RpcResponse:
        writer, reader = self._endpoints[service]
        request, send_time = topics.RpcRequest(time.monotonic_ns(), api_id), -_RESEND_INTERVAL

        def take_response() -> topics.RpcResponse | None:
            nonlocal send_time
            if time.monotonic() - send_time > _RESEND_INTERVAL and writer.count_readers():
                writer.write(request)
                send_time = time.monotonic()
            return next((reply for reply in reader.take() if reply.request_id == request.request_id), None)

        return self._wait_until(take_response, f"The robot's {service.name} service does not answer")

    def _wait_until(self, condition: Callable[[], Any], problem: str, interval: float = 0.01) -> Any:
        deadline = time.monotonic() + self._timeout
        while True:
            self._check_cancelled()
            self.poll_states()
            if value := condition():
                return value
            if time.monotonic() > deadline:
                raise RobotError(f"{problem} (waited {self._timeout:g} s).")
            time.sleep(interval)
