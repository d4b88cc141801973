"""The terms of an observation and the layout of their history. `observations` computes them."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from mjx_gauge.errors import InputError, prefix_errors, quote_value
from mjx_gauge.validation import (
    Constraint,
    validate_bool,
    validate_choice,
    validate_dataclass,
    validate_float,
    validate_floats,
    validate_int,
    validate_keys,
    validate_list,
)

MAX_WIDTH = 20_000  # of an observation, and of the frames kept to build it
MAX_FRAMES = 1000
MAX_INPUT_COUNT = 32
LAYOUTS = ("frame_major", "term_major", "value_major")
JOINT_TERMS = ("joint_pos", "joint_pos_rel", "joint_vel")  # those that follow a contract's observation_joints
FOOT_TERMS = ("foot_contact", "foot_force", "foot_position")  # those with the option `legs`
Bounds = tuple[tuple[float, ...], tuple[float, ...]]  # lows, highs


def parse_bounds(value: Any, name: str, count: int) -> Bounds | None:
    """Parse limits.

    Args:
        value: None, c for -c to c, or [low, high], where each is one number or `count` numbers.
        name: What messages call `value`.
        count: The number of elements.

    Returns:
        The lows and the highs, or None.
    """
    if value is None:
        return None
    if not isinstance(value, list | tuple):
        value = (-validate_float(value, name), value)
    if len(value) != 2:
        raise InputError(f"{name} should be one number, or [low, high].")
    low, high = (validate_floats(side, name, count) for side in value)
    if any(a >= b for a, b in zip(low, high, strict=True)):
        raise InputError(f"{name} is an empty interval: each low must be less than its high.")
    return low, high


def to_serializable(value: Any) -> Any:
    """Convert a validated value for YAML and JSON: a tuple to a list, and a dataclass to its fields that are set."""
    if isinstance(value, tuple):
        return list(map(to_serializable, value))
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return {key: to_serializable(item) for key, item in vars(value).items() if item is not None}
    return value


def collapse_uniform(values: tuple[float, ...]) -> float | list[float]:
    """Return a scalar if all `values` are equal, and otherwise a list."""
    return values[0] if len(set(values)) == 1 else list(values)


def format_bounds(bounds: Bounds) -> list[float | list[float]]:
    """Return `bounds` in the form that a contract file has."""
    return list(map(collapse_uniform, bounds))


@dataclasses.dataclass(frozen=True)
class History:
    """Which past values of a term the network receives, and in what order."""

    frames: Annotated[int, Constraint(validate_int, 1, MAX_FRAMES)] = 1
    # What varies slowest: the frame, the term, or each single value.
    layout: Annotated[str, Constraint(validate_choice, LAYOUTS)] = "frame_major"
    newest: Literal["first", "last"] = "last"
    # The value of the frames before the episode starts.
    fill: Annotated[str, Constraint(validate_choice, ("zeros", "first_frame"))] = "zeros"
    stride: Annotated[int, Constraint(validate_int, 1, MAX_FRAMES)] = 1  # control steps from one frame to the next
    lag: Annotated[int, Constraint(validate_int, 0, MAX_FRAMES)] = 0  # age of the newest frame [control steps]

    @property
    def max_age(self) -> int:
        """The age of the oldest frame [control steps], which is how many past frames have to be kept."""
        return self.lag + self.stride * (self.frames - 1)

    @property
    def ages(self) -> range:
        """The age of each frame [control steps], in the order of the observation."""
        return range(self.lag, self.max_age + 1, self.stride)[:: 1 if self.newest == "first" else -1]


HISTORY_KEYS = tuple(field.name for field in dataclasses.fields(History))


def _parse_point(value: Any, name: str) -> str | tuple[float, ...]:
    if isinstance(value, list | tuple):
        return validate_floats(value, name, 3)
    return validate_choice(value, "point", ("base", "imu"))


def _parse_waves(value: Any, name: str) -> tuple[str, ...]:
    return tuple(validate_choice(item, "wave", ("sin", "cos")) for item in validate_list(value, name, "sin, cos"))


def parse_distinct_names(value: Any, name: str) -> tuple[str, ...]:
    """Parse a list of joint or leg names. The contract checks them against its robot."""
    if not isinstance(value, list | tuple) or not value or not all(isinstance(item, str) for item in value):
        raise InputError(f"{name} should be a list of names, not {quote_value(value)}.")
    if len(set(value)) != len(value):
        raise InputError(f"{name} has {Counter(value).most_common(1)[0][0]} more than once.")
    return tuple(value)


def get_scan_shape(options: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the number of points along x and y of a height scan with these `options`."""
    interval_counts = [side / options["spacing"] for side in options["size"]]
    if any(not math.isclose(count, round(count), abs_tol=1e-6) for count in interval_counts):
        raise InputError("size should be an integer multiple of spacing.")
    return tuple(round(count) + 1 for count in interval_counts)


_REQUIRED = object()
_validate_positive = functools.partial(validate_float, low=1e-4)
_validate_non_negative = functools.partial(validate_float, low=0)
_parse_float_list = functools.partial(validate_floats, count=None)


class _Option(NamedTuple):
    default: Any
    validate: Callable[[Any, str], Any]


class _TermKind(NamedTuple):
    width: int | Callable[[Mapping[str, Any]], int] | None  # None if it depends on the contract
    options: Mapping[str, _Option] = {}


_CLOCK_OPTIONS = {
    "period": _Option(None, _validate_positive),
    "frequency": _Option(None, _validate_positive),
    "idle_below": _Option(0.0, _validate_non_negative),
    "idle_value": _Option(0.0, validate_float),
}
_JOINT_OPTIONS = {"joints": _Option(None, parse_distinct_names)}
_ANGLE_OPTIONS = _JOINT_OPTIONS | {"zero_velocity_joints": _Option(True, validate_bool)}
_FOOT_OPTIONS = {"legs": _Option(None, parse_distinct_names)}
TERM_KINDS = {
    "base_lin_vel": _TermKind(3, {"at": _Option("base", _parse_point)}),
    "base_ang_vel": _TermKind(3),
    "base_lin_acc": _TermKind(3, {"at": _Option("imu", _parse_point)}),
    "projected_gravity": _TermKind(3),
    "base_roll_pitch": _TermKind(2),
    "base_height": _TermKind(1),
    "command": _TermKind(3),
    "joint_pos": _TermKind(None, _ANGLE_OPTIONS),
    "joint_pos_rel": _TermKind(None, _ANGLE_OPTIONS),
    "joint_vel": _TermKind(None, _JOINT_OPTIONS),
    "last_action": _TermKind(None, {"filtered": _Option(False, validate_bool)}),
    "foot_contact": _TermKind(None, _FOOT_OPTIONS | {"threshold": _Option(1.0, _validate_non_negative)}),
    "foot_force": _TermKind(None, _FOOT_OPTIONS),
    "foot_position": _TermKind(None, _FOOT_OPTIONS),
    "gait_clock": _TermKind(
        lambda options: len(options["offsets"]) * len(options["waves"]),
        _CLOCK_OPTIONS
        | {"offsets": _Option((0.0,), _parse_float_list), "waves": _Option(("sin", "cos"), _parse_waves)},
    ),
    "leg_phase": _TermKind(
        lambda options: len(options["offsets"]), _CLOCK_OPTIONS | {"offsets": _Option(_REQUIRED, _parse_float_list)}
    ),
    "constant": _TermKind(lambda options: len(options["value"]), {"value": _Option(_REQUIRED, _parse_float_list)}),
    "height_scan": _TermKind(
        lambda options: math.prod(get_scan_shape(options)),
        {
            "fastest": _Option(_REQUIRED, functools.partial(validate_choice, choices=("x", "y"))),
            "size": _Option((1.6, 1.0), functools.partial(validate_floats, count=2, low=0)),
            "spacing": _Option(0.1, _validate_positive),
            "offset": _Option(0.5, validate_float),
            "heading": _Option("euler", functools.partial(validate_choice, choices=("euler", "twist"))),
        },
    ),
}
_FUNCTION_KIND = _TermKind(
    lambda options: options["width"], {"width": _Option(_REQUIRED, lambda x, name: validate_int(x, name, 1, MAX_WIDTH))}
)
_COMMON_KEYS = ("scale", "clip", "input", "history", "delay", "new_block")


def _get_kind(term: Any) -> _TermKind:
    if isinstance(term, str) and term.startswith("python:"):
        raise InputError(f"{term} refers to a function, which a file cannot store. Pass the function from Python.")
    return _FUNCTION_KIND if callable(term) else TERM_KINDS[validate_choice(term, "term", TERM_KINDS)]


@dataclasses.dataclass(frozen=True)
class Term:
    """One part of an observation: a sensor value that is clipped and then scaled."""

    term: str | Callable[..., Any]  # a name in TERM_KINDS, or a function from Sensors to a vector of options["width"]
    scale: Any = 1.0  # stored as one float for each value
    clip: Any = None  # stored as Bounds
    input: int = 0  # which of the network's observation inputs it goes to
    history: Any = ()  # where its history differs from the contract's; a mapping, stored as pairs
    options: Any = ()  # those of its kind; a mapping, stored as pairs, with the defaults filled in
    delay: int = 0  # the age of its value within a frame [control steps]
    new_block: bool = False  # whether its frames are stacked separately from those of the terms before it
    robot_width: int | None = dataclasses.field(default=None, repr=False)  # see `bind_width`

    def __post_init__(self) -> None:
        kind, set_field = _get_kind(self.term), functools.partial(object.__setattr__, self)
        with prefix_errors(f"Term {self.name}"):
            overrides = {key: value for key, value in dict(self.options).items() if value is not None}
            required = [key for key, option in kind.options.items() if option.default is _REQUIRED]
            validate_keys(overrides, "it", required, kind.options)
            options = {
                key: option.validate(overrides[key], key) if key in overrides else option.default
                for key, option in kind.options.items()
            }
            if "period" in options and (options["period"] is None) == (options["frequency"] is None):
                raise InputError("give either its period [s] or its frequency [Hz].")
            set_field("options", tuple(options.items()))
            width = validate_int(self.width, "its width", 1, MAX_WIDTH)
            history = dict(self.history) if isinstance(self.history, tuple) else self.history
            validate_keys(history, "its history", (), HISTORY_KEYS)
            validated_history = validate_dataclass(history, "history", History)
            set_field("history", tuple((key, getattr(validated_history, key)) for key in sorted(history)))
            set_field("scale", validate_floats(self.scale, "scale", width))
            set_field("clip", parse_bounds(self.clip, "clip", width))
            set_field("input", validate_int(self.input, "input", 0, MAX_INPUT_COUNT - 1))
            set_field("delay", validate_int(self.delay, "delay", 0, MAX_FRAMES))
            validate_bool(self.new_block, "new_block")

    @classmethod
    def parse(cls, entry: Any) -> "Term":
        """Parse an entry of `observations`.

        Args:
            entry: A Term, a name, or a mapping as in a contract file.

        Returns:
            The term.
        """
        if isinstance(entry, Term):
            return entry
        if not isinstance(entry, Mapping):
            return cls(entry)
        if "term" not in entry:
            raise InputError(f"An observation with the keys {quote_value(list(entry))} lacks `term`.")
        options = _get_kind(entry["term"]).options
        validate_keys(entry, f"Term {entry['term']}", ["term"], [*_COMMON_KEYS, *options])
        common = {key: entry[key] for key in ("term", *_COMMON_KEYS) if key in entry}
        return cls(**common, options={key: value for key, value in entry.items() if key not in common})

    @property
    def name(self) -> str:
        if isinstance(self.term, str):
            return self.term
        return f"python:{getattr(self.term, '__name__', type(self.term).__name__)}"

    @property
    def width(self) -> int:
        """The number of values in one frame."""
        width = _get_kind(self.term).width
        if width is None:  # outside a contract, only its own lists show it
            lists = [self.scale, *(self.clip if isinstance(self.clip, list | tuple) else ())]
            return self.robot_width or max(len(x) if isinstance(x, list | tuple) else np.size(x) for x in lists) or 1
        return width(dict(self.options)) if callable(width) else width

    def bind_width(self, width: int) -> "Term":
        """Return a joint, action or foot term with the `width` that it has in a contract."""
        if width == self.robot_width:
            return self
        scale, clip = self.scale, self.clip
        if self.robot_width or self.width == 1:  # a list that the user gave has to have `width` values
            scale, clip = collapse_uniform(scale), clip and format_bounds(clip)
        return dataclasses.replace(self, robot_width=width, scale=scale, clip=clip)

    def to_dict(self) -> dict[str, Any]:
        """Serialise the term.

        Returns:
            Its entry in a contract file, without the keys that have their default value.
        """
        options = _get_kind(self.term).options
        entry = {"term": self.name} | {
            key: to_serializable(value) for key, value in self.options if value != options[key].default
        }
        if self.clip:
            entry["clip"] = format_bounds(self.clip)
        if set(self.scale) != {1}:
            entry["scale"] = collapse_uniform(self.scale)
        if self.history:
            entry["history"] = dict(self.history)
        return entry | {key: value for key in ("input", "delay", "new_block") if (value := getattr(self, key))}
