"""Unitree's DDS topics, and the C layout of their samples."""

import ctypes
from typing import Any, NamedTuple

from mjx_gauge.logs.unitree_messages import CDR_HEADER, LOW_CMD, LOW_STATE, MessageType

CHECK_MODE, SELECT_MODE, RELEASE_MODE = 1001, 1002, 1003  # API ids of the motion switcher
STAND_UP, STAND_DOWN = 1004, 1005  # API ids of the sport service


class Topic(NamedTuple):
    name: str
    type_name: str
    sample_type: Any  # a ctypes.Structure with `from_message` and `to_message`


class RpcRequest(NamedTuple):
    request_id: int
    api_id: int


class RpcResponse(NamedTuple):
    request_id: int
    api_id: int
    status: int = 0  # 0 for success
    data: str = ""  # JSON


class OctetSequence(ctypes.Structure):
    """`dds_sequence_t`."""

    _fields_ = (
        ("maximum", ctypes.c_uint32),
        ("length", ctypes.c_uint32),
        ("buffer", ctypes.c_void_p),
        ("release", ctypes.c_bool),
    )


# The IDL nests the headers' fields in final structs, which CDR does not delimit.
class _RequestSample(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("request_id", "api_id", "lease_id")),
        ("priority", ctypes.c_int32),
        ("noreply", ctypes.c_uint8),
        ("parameter", ctypes.c_char_p),
        ("binary", OctetSequence),
    )

    @classmethod
    def from_message(cls, request: RpcRequest) -> ctypes.Structure:
        return cls(request.request_id, request.api_id, parameter=b"{}")  # JSON; no request here has a parameter

    def to_message(self) -> RpcRequest:
        return RpcRequest(self.request_id, self.api_id)


class _ResponseSample(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("request_id", "api_id")),
        ("status", ctypes.c_int32),
        ("data", ctypes.c_char_p),
        ("binary", OctetSequence),
    )

    @classmethod
    def from_message(cls, response: RpcResponse) -> ctypes.Structure:
        return cls(*response[:3], response.data.encode())

    def to_message(self) -> RpcResponse:
        return RpcResponse(self.request_id, self.api_id, self.status, self.data.decode(errors="replace"))


def _make_cdr_topic(name: str, message_type: MessageType) -> Topic:
    """Return a topic whose messages are CDR bytes. A fixed-size message passes through DDS as an array of octets."""
    size = len(message_type.encode(message_type.make_message())) - len(CDR_HEADER)

    class Sample(ctypes.Structure):
        _fields_ = (("payload", ctypes.c_uint8 * size),)

        @classmethod
        def from_message(cls, cdr: bytes) -> ctypes.Structure:
            return cls.from_buffer_copy(cdr, len(CDR_HEADER))

        def to_message(self) -> bytes:
            return CDR_HEADER + bytes(self)

    return Topic(name, f"unitree_go::msg::dds_::{message_type.struct}_", Sample)


class Service(NamedTuple):
    """An RPC service of the robot."""

    name: str

    @property
    def request_topic(self) -> Topic:
        return Topic(f"rt/api/{self.name}/request", "unitree_api::msg::dds_::Request_", _RequestSample)

    @property
    def response_topic(self) -> Topic:
        return Topic(f"rt/api/{self.name}/response", "unitree_api::msg::dds_::Response_", _ResponseSample)


STATE_TOPIC = _make_cdr_topic("rt/lowstate", LOW_STATE)
COMMAND_TOPIC = _make_cdr_topic("rt/lowcmd", LOW_CMD)
MOTION_SWITCHER, SPORT = Service("motion_switcher"), Service("sport")
