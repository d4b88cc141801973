"""The faults that the emulator injects, written as KIND[=VALUE][@START[+DURATION]]."""

import math
import re
from typing import Any, NamedTuple

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.hardware.low_level import BUTTONS
from mjx_gauge.validation import validate_choice, validate_float


class _Kind(NamedTuple):
    default: Any
    low: float
    high: float
    duration: float = math.inf  # by default [s]


KINDS = {
    "drop": _Kind(1.0, 0, 1),  # the probability that a packet is lost, in each direction
    "delay": _Kind(0.02, 0, 10),  # of each packet, in each direction [s]
    "hot-motor": _Kind(90.0, 0, 127),  # the least temperature of the front right thigh motor [°C]
    "low-battery": _Kind(5.0, 0, 100),  # the highest state of charge [%]
    "push": _Kind(100.0, -5000, 5000, 0.2),  # on the base, along the world's y axis [N]
    "button": _Kind("B", 0, 0, 0.2),  # held on the remote
    "upright": _Kind(0.0, 0, 0, 0.0),  # a person lays the robot on its belly at the spawn point
}
_NUMBER = r"\d+\.?\d*|\.\d+"


class InjectedFault(NamedTuple):
    kind: str
    value: Any
    start: float | None  # after the first valid command [s]; None for at once
    duration: float  # [s]

    @classmethod
    def parse(cls, text: str) -> "InjectedFault":
        """Parse a value of `--fault`.

        Args:
            text: Such as `drop=0.1`, `push=200@5` or `hot-motor=85@10+30`.

        Returns:
            The fault, with its kind's default for an omitted value or duration.
        """
        match = re.fullmatch(rf"([\w-]+)(?:=([^@]+))?(?:@({_NUMBER})(?:\+({_NUMBER}))?)?", text.strip())
        if not match:
            raise InputError(f"A fault is KIND[=VALUE][@START[+DURATION]], as in push=200@5, not {quote_value(text)}.")
        name = validate_choice(match[1].replace("_", "-"), "fault", KINDS)
        kind, value = KINDS[name], match[2] or KINDS[name].default
        if name == "button":
            value = validate_choice(value, "button", BUTTONS)
        else:
            try:
                value = float(value)
            except ValueError as error:
                raise InputError(f"The fault {name} takes a number, not {quote_value(value)}.") from error
            validate_float(value, f"The value of the fault {name}", kind.low, kind.high)
        return cls(name, value, float(match[3]) if match[3] else None, float(match[4] or kind.duration))


class FaultSchedule:
    """A fault that starts replaces an active one of the same kind, so `drop=0` ends a `drop`."""

    def __init__(self) -> None:
        self._pending: list[tuple[float | None, InjectedFault]] = []  # with the time that its start counts from
        self._active: dict[str, tuple[Any, float]] = {}  # the value and the end time of each kind

    def add(self, fault: InjectedFault, origin: float | None = None) -> None:
        """Schedule `fault`. With an `origin` [s], its start counts from then instead of from the first command."""
        self._pending.append((origin, fault))

    def advance(self, time: float, first_command_time: float | None) -> dict[str, Any]:
        """Return the value of each kind that is active at `time` [s]. A fault is active at least once."""
        self._active = {kind: entry for kind, entry in self._active.items() if entry[1] > time + 1e-9}
        for entry in list(self._pending):
            origin, fault = entry
            origin = first_command_time if origin is None else origin
            if fault.start is None or (origin is not None and time + 1e-9 >= origin + fault.start):
                self._active[fault.kind] = fault.value, time + fault.duration
                self._pending.remove(entry)
        return {kind: value for kind, (value, _) in self._active.items()}
