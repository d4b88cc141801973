"""Unitree's LowState and LowCmd messages as NumPy records, with their CDR encoding and CRC. Needs only NumPy."""

import dataclasses
import functools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError

PACKAGE = "unitree_go"
# Of motors 0 to 11, and of the entries of `foot_force`.
LEGS = ("FR", "FL", "RR", "RL")
JOINTS = tuple(f"{leg}_{link}_joint" for leg in LEGS for link in ("hip", "thigh", "calf"))
# A motor command with one of these values has no position or no velocity term.
IDLE_POSITION = 2.146e9
IDLE_VELOCITY = 16000.0

_HEADER = "head:uint8:2 level_flag:uint8 frame_reserve:uint8 sn:uint32:2 version:uint32:2 bandwidth:uint16"
# name:type[:length] of each field. Temperatures are int8 in the ROS 2 package and uint8 in the SDK's IDL.
_FIELDS = {
    "LowState": f"""{_HEADER} imu_state:IMUState motor_state:MotorState:20 bms_state:BmsState foot_force:int16:4
        foot_force_est:int16:4 tick:uint32 wireless_remote:uint8:40 bit_flag:uint8 adc_reel:float32
        temperature_ntc1:int8 temperature_ntc2:int8 power_v:float32 power_a:float32 fan_frequency:uint16:4
        reserve:uint32 crc:uint32""",
    "IMUState": "quaternion:float32:4 gyroscope:float32:3 accelerometer:float32:3 rpy:float32:3 temperature:int8",
    "MotorState": """mode:uint8 q:float32 dq:float32 ddq:float32 tau_est:float32 q_raw:float32 dq_raw:float32
        ddq_raw:float32 temperature:int8 lost:uint32 reserve:uint32:2""",
    "BmsState": """version_high:uint8 version_low:uint8 status:uint8 soc:uint8 current:int32 cycle:uint16 bq_ntc:int8:2
        mcu_ntc:int8:2 cell_vol:uint16:15""",
    "LowCmd": f"""{_HEADER} motor_cmd:MotorCmd:20 bms_cmd:BmsCmd wireless_remote:uint8:40 led:uint8:12 fan:uint8:2
        gpio:uint8 reserve:uint32 crc:uint32""",
    "MotorCmd": "mode:uint8 q:float32 dq:float32 tau:float32 kp:float32 kd:float32 reserve:uint32:3",
    "BmsCmd": "off:uint8 reserve:uint8:3",
}
CDR_HEADER = b"\x00\x01\x00\x00"  # the encapsulation header of little-endian CDR; its last two bytes are options
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def list_motor_joints(joints: Sequence[str]) -> tuple[str, ...]:
    """Return the joint of each motor of a robot with `joints`: JOINTS, then each leg's wheel, as on a Go2W."""
    wheels = [joint for leg in LEGS for joint in joints if joint.startswith(f"{leg}_") and joint not in JOINTS]
    return (*JOINTS, *wheels) if [wheel.partition("_")[0] for wheel in wheels] == list(LEGS) else JOINTS


def list_fields(struct: str) -> list[tuple[str, str, int | None]]:
    """Return the name, the type and the array length of each field of `struct`, such as "MotorCmd"."""
    fields = (field.split(":") for field in _FIELDS[struct].split())
    return [(name, kind, int(length[0]) if length else None) for name, kind, *length in fields]


@dataclasses.dataclass(frozen=True)
class MessageType:
    """A message is a NumPy record in the layout of the SDK's C struct: `message["motor_state"]["q"]` is (20,)."""

    struct: str

    @property
    def name(self) -> str:
        """The ROS 2 type name."""
        return f"{PACKAGE}/msg/{self.struct}"

    @functools.cached_property
    def dtype(self) -> np.dtype:
        """The record type: little-endian, with C alignment."""
        fields = [
            (name, MessageType(kind).dtype if kind in _FIELDS else np.dtype(kind).newbyteorder("<"), length or ())
            for name, kind, length in list_fields(self.struct)
        ]
        return np.dtype(fields, align=True)

    @functools.cached_property
    def definition(self) -> str:
        """The `ros2msg` schema: the definition of the message, then of each type in it."""

        def format_struct(struct: str) -> str:
            fields = list_fields(struct)
            return "".join(f"{kind}{f'[{length}]' if length else ''} {name}\n" for name, kind, length in fields)

        nested = [kind for _, kind, _ in list_fields(self.struct) if kind in _FIELDS]
        sections = [f"{'=' * 80}\nMSG: {PACKAGE}/{kind}\n{format_struct(kind)}" for kind in nested]
        return format_struct(self.struct) + "".join(sections)

    def make_message(self) -> np.ndarray:
        """Create a message to fill in.

        Returns:
            () a record of `dtype`, all zeros.
        """
        return np.zeros((), self.dtype)

    def encode(self, message: np.ndarray) -> bytes:
        """Serialise a message.

        Args:
            message: () a record of `dtype`.

        Returns:
            Little-endian CDR, after CDR_HEADER.
        """
        struct_indices, cdr_indices = self._byte_indices
        payload = np.zeros(cdr_indices[-1] + 1, np.uint8)
        payload[cdr_indices] = np.frombuffer(message.tobytes(), np.uint8)[struct_indices]
        return CDR_HEADER + payload.tobytes()

    def decode(self, data: bytes) -> np.ndarray:
        """Invert `encode`.

        Args:
            data: CDR with its encapsulation header.

        Returns:
            () a record of `dtype`.
        """
        return self.decode_all([data]).reshape(())

    def decode_all(self, payloads: Sequence[bytes]) -> np.ndarray:
        """Deserialise many messages at once.

        Args:
            payloads: Each is little-endian CDR of this type with its encapsulation header, or InputError is raised.

        Returns:
            (len(payloads),) records of `dtype`.
        """
        struct_indices, cdr_indices = self._byte_indices
        size = len(CDR_HEADER) + cdr_indices[-1] + 1
        for data in payloads:
            if not size <= len(data) < size + 8 or data[:2] != CDR_HEADER[:2]:  # a writer may pad the end
                raise InputError(
                    f"A {self.name} has {len(data)} bytes and the encapsulation {bytes(data[:2]).hex()}. "
                    f"Expected {size} bytes of little-endian CDR (0001)."
                )
        rows = np.frombuffer(b"".join(data[:size] for data in payloads), np.uint8).reshape(-1, size)
        structs = np.zeros((len(rows), self.dtype.itemsize), np.uint8)
        structs[:, struct_indices] = rows[:, len(CDR_HEADER) + cdr_indices]
        return structs.view(self.dtype)[:, 0]

    def compute_crc(self, message: np.ndarray) -> int:
        """Compute the checksum that a Go2 requires.

        Args:
            message: () a record of `dtype`.

        Returns:
            The value for `message["crc"]`: CRC-32/MPEG-2 of the struct's other words, with zero padding.
        """
        struct_indices, _ = self._byte_indices
        struct = np.zeros(self.dtype.itemsize, np.uint8)
        struct[struct_indices] = np.frombuffer(message.tobytes(), np.uint8)[struct_indices]
        # zlib has the same polynomial, with reflected input and output and a final XOR.
        reflected = zlib.crc32(struct.view("<u4")[:-1].byteswap().tobytes().translate(_REVERSED_BITS)) ^ 0xFFFFFFFF
        return int.from_bytes(reflected.to_bytes(4, "little").translate(_REVERSED_BITS), "big")

    @functools.cached_property
    def _byte_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The offset of each data byte in the C struct and in CDR, which aligns primitives but not structs."""
        struct_indices: list[int] = []
        cdr_indices: list[int] = []
        for offset, size in _iterate_primitives(self.dtype, 0):
            start = -(-(cdr_indices[-1] + 1) // size) * size if cdr_indices else 0
            struct_indices += range(offset, offset + size)
            cdr_indices += range(start, start + size)
        return np.array(struct_indices), np.array(cdr_indices)


def _iterate_primitives(dtype: Any, offset: int) -> Iterator[tuple[int, int]]:
    """Yield the offset and the size of every scalar in `dtype`, which starts at `offset`."""
    if dtype.subdtype:
        for index in range(dtype.shape[0]):
            yield from _iterate_primitives(dtype.base, offset + index * dtype.base.itemsize)
    elif dtype.fields:
        for field_dtype, field_offset in dtype.fields.values():
            yield from _iterate_primitives(field_dtype, offset + field_offset)
    else:
        yield offset, dtype.itemsize


LOW_STATE = MessageType("LowState")
LOW_CMD = MessageType("LowCmd")
