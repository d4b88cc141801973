"""Motion clips in the JSON format of motion_imitation and AMP_for_hardware. Imports no JAX."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from mjx_gauge.amp.options import validate_command
from mjx_gauge.errors import InputError
from mjx_gauge.files import read_bytes, reject_overwrite, write_text
from mjx_gauge.validation import validate_choice, validate_float, validate_schema

FORMAT = 1  # of the keys that a recorded clip adds
LEG_ORDER = ("FR", "FL", "RR", "RL")
MAX_BYTES = 100_000_000
MAX_SECONDS = 120.0
COLUMN_COUNTS = (19, 61)  # the format fixes them, and so the columns below
POSITION, XYZW, ANGLES, FEET = slice(0, 3), slice(3, 7), slice(7, 19), slice(19, 31)
_LOOP_MODES = ("wrap", "clamp")


class _RequiredKeys(TypedDict):
    Frames: Any
    FrameDuration: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Clip:
    """A motion. The columns are the root's position [m] and xyzw quaternion, and 12 joint angles [rad].

    The optional columns are in the root's frame: feet, linear and angular velocity, joint and foot velocities.
    """

    frames: np.ndarray  # (frames, 19 or 61)
    frame_duration: float  # [s]
    loops: bool = False
    leg_order: tuple[str, ...] = LEG_ORDER
    robot: str | None = None  # the robot that it was recorded on, if known
    command: tuple[float, ...] | None = None  # of the recording: vx, vy [m/s], yaw rate [rad/s]
    name: str = "the clip"
    sha256: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "frames", _validate_frames(self.frames))
        object.__setattr__(self, "leg_order", _parse_leg_order(self.leg_order))
        validate_float(self.frame_duration, "FrameDuration", 1e-4, 1)
        if self.duration > MAX_SECONDS:
            raise InputError(f"The clip lasts {self.duration:.0f} s, and the limit is {MAX_SECONDS:g} s.")

    @property
    def duration(self) -> float:
        return (len(self.frames) - 1) * self.frame_duration

    def split_by_leg(self, columns: slice, legs: Sequence[str]) -> np.ndarray:
        """Return the ANGLES or FEET columns as (frames, legs, 3), in the order of `legs`."""
        return self.frames[:, columns].reshape(len(self.frames), len(LEG_ORDER), -1)[
            :, [self.leg_order.index(leg) for leg in legs]
        ]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the clip atomically, with a line for each frame.

        Args:
            path: The JSON file.
            overwrite: Whether to replace an existing file instead of raising InputError.
        """
        if not overwrite:
            reject_overwrite(Path(path))
        header = {
            "LoopMode": "Wrap" if self.loops else "Clamp",
            "FrameDuration": self.frame_duration,
            "EnableCycleOffsetPosition": True,
            "EnableCycleOffsetRotation": True,
            "MotionWeight": 1,
            "MjxGaugeFormat": FORMAT,
            "LegOrder": self.leg_order,
            "Robot": self.robot,
            "Command": self.command,
        }
        lines = "".join(f'"{key}": {json.dumps(value)},\n' for key, value in header.items() if value is not None)
        frames = ",\n".join(f"  {json.dumps(frame)}" for frame in self.frames.round(6).tolist())
        write_text(Path(path), f'{{\n{lines}"Frames": [\n{frames}\n]\n}}\n')


def read_clip(path: str | os.PathLike[str], leg_order: str | Sequence[str] | None = None) -> Clip:
    """Read and validate a clip.

    Args:
        path: A JSON file.
        leg_order: The order of its legs. By default the order that it records, or else FR, FL, RR, RL.

    Returns:
        The clip, with its path and SHA-256.
    """
    path = Path(path).expanduser()
    raw = read_bytes(path, MAX_BYTES, "a clip")
    try:
        return Clip(**_parse_fields(json.loads(raw), leg_order), name=str(path), sha256=hashlib.sha256(raw).hexdigest())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _parse_fields(content: Any, leg_order: Any) -> dict[str, Any]:
    validate_schema(content, "The clip", _RequiredKeys, allow_unknown_keys=True)
    if content.get("MjxGaugeFormat", FORMAT) != FORMAT:
        raise InputError(f"It has format {content['MjxGaugeFormat']!r}, and this version reads {FORMAT}.")
    orders = [_parse_leg_order(order) for order in (leg_order, content.get("LegOrder")) if order is not None] or [
        LEG_ORDER
    ]
    if orders[0] != orders[-1]:
        raise InputError(f"It records the leg order {' '.join(orders[-1])}, not {' '.join(orders[0])}.")
    loop_mode = validate_choice(str(content.get("LoopMode") or "clamp").strip().lower(), "LoopMode", _LOOP_MODES)
    return {
        "frames": content["Frames"],
        "frame_duration": content["FrameDuration"],
        "loops": loop_mode == "wrap",
        "leg_order": orders[0],
        "robot": str(content["Robot"]) if content.get("Robot") else None,
        "command": None if content.get("Command") is None else validate_command(content["Command"], "Command"),
    }


def _parse_leg_order(order: Any) -> tuple[str, ...]:
    text = " ".join(map(str, order)) if isinstance(order, list | tuple) else str(order)
    legs = tuple(re.findall(r"\w+", text.upper()))
    if sorted(legs) != sorted(LEG_ORDER):
        raise InputError(f"A leg order must name each of FR, FL, RR and RL once, got {order!r}.")
    return legs


def _validate_frames(content: Any) -> np.ndarray:
    try:
        frames = np.array(content, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError("Frames should be rows of numbers, all of one length.") from error
    if frames.ndim != 2 or len(frames) < 2:
        raise InputError("Frames should be at least two rows of numbers.")
    if frames.shape[1] not in COLUMN_COUNTS:
        raise InputError(f"A quadruped's frame has 19 or 61 columns, but these have {frames.shape[1]}.")
    if (is_invalid := ~(np.abs(frames) < 1e9).all(axis=1)).any():
        raise InputError(f"Frame {is_invalid.argmax()} holds a value that is not a finite number.")
    if (is_invalid := np.abs(np.linalg.norm(frames[:, XYZW], axis=1) - 1) > 0.1).any():
        raise InputError(f"Columns 4 to 7 of frame {is_invalid.argmax()} are not a unit quaternion.")
    return frames
