"""The raw messages of an MCAP file or a ROS 2 bag."""

import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from mjx_gauge.errors import InputError, import_extra

MAX_MESSAGE_BYTES = 2_000_000_000  # of the topics that are read, unpacked: half an hour at 500 Hz
BAG_SUFFIXES = (".mcap", ".db3")


class Topic(NamedTuple):
    name: str
    message_type: str  # such as unitree_go/msg/LowState; "json" for any JSON message


type Messages = list[tuple[int, bytes]]  # the time [ns] and the payload of each, in order of time
type TopicFilter = Callable[[Topic], bool]


def read_topics(path: Path, is_selected: TopicFilter) -> tuple[dict[Topic, Messages], list[str]]:
    """Read some topics of a recording.

    Args:
        path: An MCAP file, a bag's directory or its sqlite3 file.
        is_selected: Whether to keep the messages of a topic.

    Returns:
        Every topic, with no messages if it is not selected; and notes for the user.
    """
    topics: dict[Topic, Messages] = {}
    notes: list[str] = []

    def add_topic(topic: Topic) -> bool:
        topics.setdefault(topic, [])
        return is_selected(topic)

    # A recorder that was killed leaves no metadata.yaml and no MCAP index.
    has_metadata = (path / "metadata.yaml").is_file()
    files = [path] if has_metadata or not path.is_dir() else [f for s in BAG_SUFFIXES for f in path.glob(f"*{s}")]
    if not files or (len(files) > 1 and not all(file.stem.rpartition("_")[0] == path.name for file in files)):
        names = ", ".join(sorted(file.name for file in files)) or f"no {' or '.join(BAG_SUFFIXES)} file"
        raise InputError(f"{path} is not a ROS 2 bag, since it has no metadata.yaml. Name one log. It holds {names}.")
    byte_count = 0
    for file in files:
        is_mcap = file.suffix.lower() == ".mcap" and not has_metadata
        for topic, time, data in _iterate_mcap(file, add_topic, notes) if is_mcap else _iterate_bag(file, add_topic):
            topics[topic].append((time, data))
            if (byte_count := byte_count + len(data)) > MAX_MESSAGE_BYTES:
                limit = MAX_MESSAGE_BYTES // 10**9
                raise InputError(f"{path} holds more than {limit} GB of the robot's messages, the limit. Split it.")
    for messages in topics.values():
        messages.sort(key=lambda message: message[0])
    return topics, notes


def _iterate_mcap(path: Path, add_topic: TopicFilter, notes: list[str]) -> Iterator[tuple[Topic, int, bytes]]:
    """Unlike rosbags, the mcap package reads files of any profile, and those that end early."""
    reader, exceptions = (import_extra(f"mcap.{name}", "logs", "Reading MCAP") for name in ("reader", "exceptions"))
    topics: dict[int, Topic | None] = {}
    with path.open("rb") as file:
        try:
            messages = reader.NonSeekingReader(file, validate_crcs=True).iter_messages(log_time_order=False)
            for schema, channel, message in messages:
                if channel.id not in topics:
                    is_cdr = channel.message_encoding == "cdr" and schema
                    topic = Topic(channel.topic, schema.name if is_cdr else channel.message_encoding)
                    topics[channel.id] = topic if add_topic(topic) else None
                if selected_topic := topics[channel.id]:
                    yield selected_topic, message.log_time, message.data
        except Exception as error:  # the decompressors and the parser raise many types
            is_truncated = isinstance(error, exceptions.EndOfFile | struct.error) and not file.read(1)
            if not (is_truncated and topics):
                cause = "it ends before its first message" if is_truncated else error
                raise InputError(f"Cannot read {path} as MCAP: {cause}.") from error
            notes.append(f"{path.name} was not closed, so its last messages may be missing.")


def _iterate_bag(path: Path, add_topic: TopicFilter) -> Iterator[tuple[Topic, int, bytes]]:
    rosbag2 = import_extra("rosbags.rosbag2", "logs", "Reading a ROS 2 bag")
    try:
        with rosbag2.Reader(path) as reader:
            if connections := [item for item in reader.connections if add_topic(Topic(item.topic, item.msgtype))]:
                for connection, time, data in reader.messages(connections):
                    yield Topic(connection.topic, connection.msgtype), time, bytes(data)
    except Exception as error:  # as above, and sqlite's
        raise InputError(f"Cannot read {path} as a ROS 2 bag: {str(error).rstrip('.')}.") from error
