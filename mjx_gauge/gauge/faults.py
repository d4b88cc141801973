"""The kinds of contract fault that the diagnostic episodes can reveal, and their descriptions. Imports no JAX."""

import itertools
import math
from typing import NamedTuple

COMMAND_TERM, GRAVITY_TERM, GYRO_TERM = "command", "projected_gravity", "base_ang_vel"
AXES = {COMMAND_TERM: ("vx", "vy", "yaw rate"), GRAVITY_TERM: ("x", "y", "z"), GYRO_TERM: ("x", "y", "z")}
AXIS_PAIRS = tuple(itertools.combinations(range(3), 2))
_SIGNAL_NAMES = {COMMAND_TERM: "command", GRAVITY_TERM: "gravity", GYRO_TERM: "gyro"}
_FLIP_EVIDENCE = {
    COMMAND_TERM: "the robot does not move in the commanded direction",
    GRAVITY_TERM: "the policy does not oppose a tilt",
    GYRO_TERM: "the policy does not damp a rotation about that axis",
}


class Fault(NamedTuple):
    """One finding about an observation term."""

    term: str  # a key of AXES
    kind: str  # flipped, zeroed, mis-scaled, swapped or world frame
    axes: tuple[int, ...]  # indices into the term


AXIS_FAULTS = (
    *(Fault(term, kind, (axis,)) for term in AXES for kind in ("flipped", "zeroed", "mis-scaled") for axis in range(3)),
    *(Fault(term, "swapped", pair) for term in AXES for pair in AXIS_PAIRS),
    Fault(GYRO_TERM, "world frame", (0, 1)),
)


def get_axis_names(fault: Fault) -> list[str]:
    """Such as `["vx", "vy"]`."""
    return [AXES[fault.term][axis] for axis in fault.axes]


def get_label(fault: Fault) -> str:
    """Name a fault in a few words.

    Args:
        fault: One of AXIS_FAULTS.

    Returns:
        Such as `command vy flipped`.
    """
    if fault.kind == "world frame":
        return "gyro in the world frame"
    return f"{_SIGNAL_NAMES[fault.term]} {' and '.join(get_axis_names(fault))} {fault.kind}"


def describe_fault(fault: Fault, scale: list[float] | None, tracking_gain: float, yaw_gain_ratio: float) -> str:
    """Describe a fault and its evidence in one sentence.

    Args:
        fault: One of AXIS_FAULTS.
        scale: The term's scale in the contract, or None if the contract has no term of that name.
        tracking_gain: For a command axis, the measured velocity over the commanded one; NaN if it was not measured.
        yaw_gain_ratio: The policy's reaction to the measured yaw rate over that to the commanded one, or NaN.

    Returns:
        The fault's label, the evidence and the contract's scale.
    """
    is_measured = fault.term == COMMAND_TERM and not math.isnan(tracking_gain)
    speed = f"the robot moves at {tracking_gain:.2f} times the command"
    match fault.kind:
        case "flipped":
            evidence = f"its sign is wrong, as {speed if is_measured else _FLIP_EVIDENCE[fault.term]}"
            if fault == Fault(GRAVITY_TERM, "flipped", (2,)):
                evidence = "its sign is wrong, as it disagrees with that of x and y"
        case "zeroed":
            evidence = "it is zero in the observation, so the policy cannot react to it"
        case "swapped":
            evidence = "an input on one of these axes makes the policy act on the other"
        case "world frame":
            evidence = "the policy damps roll and pitch at heading 0 and amplifies them at 180 degrees"
        case _ if fault.term == GRAVITY_TERM:
            evidence = "it should be a unit vector"
        case _ if fault.term == GYRO_TERM:
            evidence = "the gyro's three axes should share one scale"
        case _:
            evidence = speed if is_measured else "it does not fit the other axes"
            if fault.axes == (2,) and not math.isnan(yaw_gain_ratio):
                evidence += (
                    f", and the policy reacts {yaw_gain_ratio:.2f} times as much to the measured yaw rate as to the "
                    f"commanded one. A mis-scaled gyro ({GYRO_TERM}) has the same effect"
                )
    scale_text = f" The scale of {fault.term} is [{', '.join(f'{value:g}' for value in scale)}]." if scale else ""
    return f"{get_label(fault)}: {evidence}.{scale_text}"
