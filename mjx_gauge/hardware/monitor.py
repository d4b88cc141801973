"""Reads a robot's latest state for a live view. It has no writer, so it cannot move the robot."""

import math
import threading
from typing import Any

from mjx_gauge.hardware.dds import Participant
from mjx_gauge.hardware.low_level import compute_tilt, get_battery_level, get_motor_values, get_temperatures
from mjx_gauge.hardware.network import Network
from mjx_gauge.hardware.topics import STATE_TOPIC
from mjx_gauge.logs.unitree_messages import JOINTS, LOW_STATE

_SAMPLE_INTERVAL = 0.1  # [s]
_MAX_MISSED_SAMPLES = 10


class StateMonitor:
    """Samples a robot's state in a thread. `state` is JSON, or None after a second without a LowState.

    Args:
        network: Leads to the robot.
    """

    def __init__(self, network: Network) -> None:
        self.state: dict[str, Any] | None = None
        self._participant, self._closing = Participant(network), threading.Event()
        self._thread = threading.Thread(target=self._sample_states, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the thread, and leave the DDS domain."""
        self._closing.set()
        self._thread.join()
        self._participant.close()

    def _sample_states(self) -> None:
        reader, missed_count = self._participant.create_reader(STATE_TOPIC, 1), 0
        while not self._closing.wait(_SAMPLE_INTERVAL):
            if states := reader.take():
                self.state, missed_count = describe_state(LOW_STATE.decode(states[0])), 0
            elif (missed_count := missed_count + 1) >= _MAX_MISSED_SAMPLES:
                self.state = None


def describe_state(state: Any) -> dict[str, Any]:
    """Return the JSON of a LowState record."""

    def to_json(value: float) -> float | None:
        return round(float(value), 3) if math.isfinite(value) else None

    columns = JOINTS, get_motor_values(state, "q"), get_motor_values(state, "tau_est"), get_temperatures(state)
    return {
        "tilt": to_json(compute_tilt(state)),
        "battery": get_battery_level(state),
        "motors": [
            {"joint": joint, "position": to_json(position), "torque": to_json(torque), "temperature": int(temperature)}
            for joint, position, torque, temperature in zip(*columns, strict=True)
        ],
    }
