"""Reads a log from an MCAP file or a ROS 2 bag of Unitree's messages."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError, import_extra, prefix_errors
from mjx_gauge.logs.bag_files import Messages, Topic, read_topics
from mjx_gauge.logs.mcap_writer import SIGNALS_TOPIC
from mjx_gauge.logs.robot_log import BASE_CHANNELS, RobotLog, hold_values
from mjx_gauge.logs.unitree_log import convert_messages
from mjx_gauge.logs.unitree_messages import LOW_CMD, LOW_STATE, MessageType

_TWIST_TYPES = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
# For each role, the last part of its topic's usual name, and its message types.
TOPIC_ROLES = {
    "lowstate": (LOW_STATE.name,),
    "lowcmd": (LOW_CMD.name,),
    "cmd_vel": _TWIST_TYPES,
    "odom": ("nav_msgs/msg/Odometry", *_TWIST_TYPES),
}
_MEASUREMENT_TIMEOUT = 0.2  # [s] after which a measurement from another topic is unknown; a command has none


def read_bag(path: Path, topic_names: Mapping[str, str], joints: tuple[str, ...]) -> RobotLog:
    """Read a recording.

    Args:
        path: An MCAP file, a bag's directory or its sqlite3 file.
        topic_names: The topic for any of TOPIC_ROLES whose name is not the usual one.
        joints: The joint of each motor.

    Returns:
        The log, with time from the first state's arrival.
    """
    message_types = {name for names in TOPIC_ROLES.values() for name in names}
    signals_topic = Topic(SIGNALS_TOPIC, "json")
    topics, notes = read_topics(path, lambda topic: topic.message_type in message_types or topic == signals_topic)
    with prefix_errors(path):
        selected = {role: _select_topic(topics, role, topic_names.get(role)) for role in TOPIC_ROLES}
        if not (state_topic := selected["lowstate"]):
            raise InputError(f"It has no {LOW_STATE.name} messages. {_list_topics(topics)}")
        origin, _ = topics[state_topic][0]

        def get_times(topic: Topic) -> np.ndarray:
            return np.array([(time - origin) / 1e9 for time, _ in topics[topic]])

        def decode(topic: Topic | None, message_type: MessageType) -> tuple:
            return (get_times(topic), message_type.decode_all([data for _, data in topics[topic]])) if topic else ()

        log = convert_messages(*decode(state_topic, LOW_STATE), *decode(selected["lowcmd"], LOW_CMD), joints=joints)
        signals = {}
        if topic := selected["cmd_vel"]:
            signals["command"] = get_times(topic), _decode_twists(topic, topics[topic])[:, [0, 1, 5]]
        if topic := selected["odom"]:
            signals["lin_vel"] = get_times(topic), _decode_twists(topic, topics[topic])[:, :3]
        if topics.get(signals_topic):
            signals |= _decode_signals(get_times(signals_topic), topics[signals_topic])
    channels: dict[str, Any] = {
        name: hold_values(times, values, log.time + 1e-6, np.inf if name == "command" else _MEASUREMENT_TIMEOUT)
        for name, (times, values) in signals.items()
    }
    notes.append(f"Topics read: {', '.join(topic.name for topic in selected.values() if topic)}.")
    return dataclasses.replace(log, notes=tuple(notes), **channels)


def _select_topic(topics: dict[Topic, Messages], role: str, name: str | None) -> Topic | None:
    candidates = [topic for topic in topics if topic.message_type in TOPIC_ROLES[role] and topics[topic]]
    if name is not None:
        if named := [topic for topic in candidates if topic.name.strip("/") == name.strip("/")]:
            return named[0]
        raise InputError(f"It has no topic {name} of type {' or '.join(TOPIC_ROLES[role])}. {_list_topics(topics)}")
    usual = [topic for topic in candidates if topic.name.rpartition("/")[2] == role]
    # A velocity of another name may mean anything. A Go2 repeats /lowstate at a lower rate as /lf/lowstate.
    candidates = usual or (candidates if role.startswith("low") else [])
    candidates = [topic for topic in candidates if not topic.name.endswith(f"/lf/{role}")] or candidates
    if len(candidates) > 1:
        names = " and ".join(topic.name for topic in candidates)
        raise InputError(f"It has both {names}. Choose one, as in --topics {role}={candidates[0].name}")
    return candidates[0] if candidates else None


def _list_topics(topics: dict[Topic, Messages]) -> str:
    return f"Its topics: {', '.join(f'{name} ({message_type})' for name, message_type in topics) or 'none':.1000}."


def _decode_twists(topic: Topic, messages: Messages) -> np.ndarray:
    """Return (messages, 6): the linear, then the angular velocity."""
    typesys = import_extra("rosbags.typesys", "logs", "A ROS 2 message")
    typestore, rows = typesys.get_typestore(typesys.Stores.ROS2_JAZZY), []  # these types are equal in all distributions
    for _, data in messages:
        try:
            twist = typestore.deserialize_cdr(data, topic.message_type)
        except Exception as error:  # rosbags raises several types for a short payload
            raise InputError(f"A message on {topic.name} is not a {topic.message_type}: {error}") from error
        while hasattr(twist, "twist"):
            twist = twist.twist
        rows.append([getattr(vector, axis) for vector in (twist.linear, twist.angular) for axis in "xyz"])
    return np.array(rows)


def _decode_signals(times: np.ndarray, messages: Messages) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the times and the values of each channel that any message has."""
    try:
        contents = [json.loads(data) for _, data in messages]
        signals = {}
        for name, shape in BASE_CHANNELS.items():
            if rows := [index for index, content in enumerate(contents) if name in content]:
                values = np.array([contents[index][name] for index in rows], np.float32)
                signals[name] = times[rows], values.reshape(len(rows), *(size or -1 for size in shape))
        return signals
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"A message on {SIGNALS_TOPIC} is not a JSON object of arrays: {error}.") from error
