"""Readers and writers on the C API of the Cyclone DDS library that the `cyclonedds` package ships.

The package's own topics announce XTypes type hashes, and those of Unitree's types differ between Cyclone's versions
(`uint8` is an octet in 0.10 and not in 11), so peers of one version or the other would not match. Topics made through
the C API announce none, and match by type name, as those of ROS 2 do. Its serializer is also too slow for 500 Hz.
"""

import ctypes
import functools
import sys
from typing import Any

from mjx_gauge.closable import Closable
from mjx_gauge.errors import InputError, import_extra
from mjx_gauge.hardware.network import Network
from mjx_gauge.hardware.topics import OctetSequence, Topic

HISTORY_DEPTH = 500  # of a reader: one second of LowState
# From dds_opcodes.h: the serializer's instruction for a member is ADR | type << 16 | element type << 8.
_OP_ADR, _OP_RTS, _ARRAY, _OCTET = 1 << 24, 0, 8, 1
_TYPE_CODES = {ctypes.c_uint8: _OCTET, ctypes.c_int32: 3, ctypes.c_int64: 4, ctypes.c_char_p: 5, OctetSequence: 7}
_KEEP_LAST, _XCDR1 = 0, 0


class _TopicDescriptor(ctypes.Structure):
    """`dds_topic_descriptor_t`, which Cyclone's IDL compiler would generate."""

    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("size", "align", "flagset", "nkeys")),
        ("typename", ctypes.c_char_p),
        ("keys", ctypes.c_void_p),
        ("nops", ctypes.c_uint32),
        ("ops", ctypes.POINTER(ctypes.c_uint32)),
        ("meta", ctypes.c_char_p),
        ("optional_members", ctypes.c_uint8 * 128),  # zeros; each is read only if `flagset` has its flag
    )


def require_dds() -> None:
    """Raise InputError unless the DDS library can be used."""
    if sys.platform == "win32":
        raise InputError("Connecting to a robot needs Linux or macOS.")
    import_extra("cyclonedds", "hardware", "Connecting to a robot")


class Participant(Closable):
    """A DDS participant. Closing it deletes its readers and writers.

    Args:
        network: No other interface or domain is used.
    """

    def __init__(self, network: Network) -> None:
        require_dds()
        try:
            _create_domain(network)
            self._handle = _call("dds_create_participant", network.domain, None, None)
        except OSError as error:
            raise InputError(f"Cannot use {network}: {error}") from error

    def create_reader(self, topic: Topic, depth: int = HISTORY_DEPTH) -> "Reader":
        """Return a best-effort reader, which matches any writer, and keeps the latest `depth` messages."""
        return Reader(self._create_endpoint("dds_create_reader", topic, depth), topic, depth)

    def create_writer(self, topic: Topic) -> "Writer":
        """Return a reliable writer, which matches any reader. It keeps one message, so `write` never blocks."""
        return Writer(self._create_endpoint("dds_create_writer", topic, 1), topic)

    def close(self) -> None:
        """Delete the participant, with its readers and writers."""
        _call("dds_delete", self._handle)

    def _create_endpoint(self, function: str, topic: Topic, depth: int) -> int:
        library, descriptor = _load_library(), ctypes.byref(_make_descriptor(topic))
        topic_handle = _call("dds_create_topic", self._handle, descriptor, topic.name.encode(), None, None)
        qos = ctypes.c_void_p(library.dds_create_qos())
        library.dds_qset_history(qos, _KEEP_LAST, depth)
        library.dds_qset_data_representation(qos, 1, (ctypes.c_int16 * 1)(_XCDR1))
        try:
            return _call(function, self._handle, topic_handle, qos, None)
        finally:
            library.dds_delete_qos(qos)


class Reader:
    def __init__(self, handle: int, topic: Topic, depth: int) -> None:
        from cyclonedds.internal import dds_c_t

        self._handle, self._sample_type = handle, topic.sample_type
        self._pointers, self._infos = (ctypes.c_void_p * depth)(), (dds_c_t.sample_info * depth)()

    def take(self) -> list[Any]:
        """Remove and return the received messages, oldest first. It does not block."""
        pointers, depth = self._pointers, len(self._pointers)
        pointers[0] = None  # asks for a loan of Cyclone's buffers
        count = _call("dds_take", self._handle, pointers, self._infos, ctypes.c_size_t(depth), depth)
        messages = [
            self._sample_type.from_address(pointers[index]).to_message()
            for index in range(count)
            if self._infos[index].valid_data
        ]
        if count:
            _call("dds_return_loan", self._handle, pointers, count)
        return messages

    def count_writers(self) -> int:
        """Return the number of matched writers."""
        return _call("dds_get_matched_publications", self._handle, None, ctypes.c_size_t(0))

    def close(self) -> None:
        """Delete the reader."""
        _call("dds_delete", self._handle)


class Writer:
    def __init__(self, handle: int, topic: Topic) -> None:
        self._handle, self._sample_type = handle, topic.sample_type

    def write(self, message: Any) -> None:
        """Publish `message`."""
        _call("dds_write", self._handle, ctypes.byref(self._sample_type.from_message(message)))

    def count_readers(self) -> int:
        """Return the number of matched readers."""
        return _call("dds_get_matched_subscriptions", self._handle, None, ctypes.c_size_t(0))


@functools.cache
def _load_library() -> ctypes.CDLL:
    from cyclonedds.internal import load_cyclonedds

    library = load_cyclonedds()  # a new object, without the package's argument types
    library.dds_create_qos.restype, library.dds_strretcode.restype = ctypes.c_void_p, ctypes.c_char_p
    return library


def _call(function: str, *args: Any) -> int:
    """Call a function whose result is a handle, a count or a negative error code."""
    library = _load_library()
    if (result := getattr(library, function)(*args)) < 0:
        raise OSError(f"{function} failed: {library.dds_strretcode(result).decode()}.")
    return result


@functools.cache
def _create_domain(network: Network) -> None:
    """The domain is never deleted. Without it, a participant would create one on an interface of Cyclone's choice."""
    _call("dds_create_domain", network.domain, network.format_dds_config().encode())


@functools.cache
def _make_descriptor(topic: Topic) -> _TopicDescriptor:
    layout, ops = topic.sample_type, []
    for name, kind in layout._fields_:
        offset = getattr(layout, name).offset
        if issubclass(kind, ctypes.Array):
            ops += [_OP_ADR | _ARRAY << 16 | _OCTET << 8, offset, ctypes.sizeof(kind)]
        else:
            ops += [_OP_ADR | _TYPE_CODES[kind] << 16 | (_OCTET << 8 if kind is OctetSequence else 0), offset]
    ops.append(_OP_RTS)
    return _TopicDescriptor(
        size=ctypes.sizeof(layout),
        align=ctypes.alignment(layout),
        typename=topic.type_name.encode(),
        nops=len(layout._fields_) + 1,
        ops=(ctypes.c_uint32 * len(ops))(*ops),
        meta=b"",
    )
