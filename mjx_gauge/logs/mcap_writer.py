"""Writes a log as MCAP with the `ros2` profile, which `read_log`, `ros2 bag` and Foxglove open."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.closable import Closable
from mjx_gauge.errors import import_extra
from mjx_gauge.logs.unitree_messages import LOW_CMD, LOW_STATE

LOW_STATE_TOPIC, LOW_CMD_TOPIC = "/lowstate", "/lowcmd"
# Its JSON messages hold channels of `RobotLog` that LowState lacks, by name, such as {"lin_vel": [0.5, 0, 0]}.
SIGNALS_TOPIC = "/mjx_gauge/signals"
_CDR_TYPES = {LOW_STATE_TOPIC: LOW_STATE, LOW_CMD_TOPIC: LOW_CMD}
_CHUNK_SIZE = 256 * 1024  # [bytes] a killed process loses at most this much: a quarter of a second at 500 Hz


class McapWriter(Closable):
    """Writes messages in the order of the calls. Not thread-safe.

    Args:
        path: The file to create; it must not exist.
    """

    def __init__(self, path: Path) -> None:
        writer_module = import_extra("mcap.writer", "logs", "Writing a log")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("xb")
        self._writer = writer_module.Writer(self._file, chunk_size=_CHUNK_SIZE)
        self._writer.start(profile="ros2")
        self._channel_ids: dict[str, int] = {}

    def write_message(self, topic: str, time_ns: int, content: Any) -> None:
        """Add a message.

        Args:
            topic: LOW_STATE_TOPIC or LOW_CMD_TOPIC, which hold CDR; or any other, which holds JSON.
            time_ns: Since the Unix epoch [ns].
            content: CDR with its encapsulation header; or, for JSON, a mapping whose values may be NumPy arrays.
        """
        if message_type := _CDR_TYPES.get(topic):
            self._write(topic, "cdr", (message_type.name, "ros2msg", message_type.definition), time_ns, content)
        else:
            text = json.dumps(content, default=lambda value: np.asarray(value).tolist(), separators=(",", ":"))
            self._write(topic, "json", (topic.strip("/"), "jsonschema", '{"type": "object"}'), time_ns, text.encode())

    def close(self) -> None:
        """Write the index and close the file. `read_log` also reads a file that was never closed."""
        if not self._file.closed:
            with self._file:
                self._writer.finish()

    def _write(self, topic: str, encoding: str, schema: tuple[str, str, str], time_ns: int, data: bytes) -> None:
        if topic not in self._channel_ids:
            name, schema_encoding, definition = schema
            schema_id = self._writer.register_schema(name, schema_encoding, definition.encode())
            self._channel_ids[topic] = self._writer.register_channel(topic, encoding, schema_id)
        self._writer.add_message(self._channel_ids[topic], time_ns, data, time_ns)
