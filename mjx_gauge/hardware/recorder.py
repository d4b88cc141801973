"""Writes an MCAP log from a thread of its own, so that a slow disk does not delay a control loop."""

import queue
import threading
import time
from pathlib import Path
from typing import Any

from mjx_gauge.closable import Closable
from mjx_gauge.logs.mcap_writer import SIGNALS_TOPIC, McapWriter

POLICY_TOPIC = "/mjx_gauge/policy"  # JSON: the observation and the action of each control step


class Recorder(Closable):
    """Records messages with times on the robot's clock. A failed write raises in the next call.

    Args:
        path: The MCAP file to create.
        start_time: What the robot's clock reads now [s].
    """

    def __init__(self, path: Path, start_time: float = 0.0) -> None:
        self._writer, self._epoch_ns = McapWriter(path), time.time_ns() - round(start_time * 1e9)
        self._queue: queue.SimpleQueue = queue.SimpleQueue()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._write_entries, daemon=True)
        self._thread.start()

    def record_message(self, topic: str, robot_time: float, content: Any) -> None:
        """Queue a message of `robot_time` [s]. `topic` and `content` are as for `McapWriter.write_message`."""
        if self._error:
            raise self._error
        self._queue.put((topic, self._epoch_ns + round(robot_time * 1e9), content))

    def record_signals(self, robot_time: float, **channels: Any) -> None:
        """Queue signals that LowState lacks, for SIGNALS_TOPIC.

        Args:
            robot_time: When they apply [s].
            channels: One row of any channels of `RobotLog`, such as `command`.
        """
        self.record_message(SIGNALS_TOPIC, robot_time, channels)

    def close(self) -> None:
        """Write what is queued, and close the file."""
        self._queue.put(None)
        self._thread.join()
        self._writer.close()
        if self._error:
            raise self._error

    def _write_entries(self) -> None:
        try:
            for entry in iter(self._queue.get, None):
                self._writer.write_message(*entry)
        except Exception as error:  # such as a full disk; the recording thread raises it
            self._error = error
