"""A robot's torque limits: which joints are passive, and whether the limits are plausible for its size."""

from collections.abc import Sequence

import mujoco
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.world import topology

# Of the strongest leg joint, in units of weight times leg length. Published robots have 0.4 to 0.7.
PLAUSIBLE_TORQUE_RANGE = (0.05, 1.25)


def read_torque_limits(model: mujoco.MjModel) -> tuple[tuple[float, ...], tuple[str, ...]]:
    """Read the limits of a model whose description gives none.

    Args:
        model: The compiled model, with its actuators.

    Returns:
        (nu,) the limits [N m], and the names of the passive joints, which have neither an actuator nor a limit. Such a
        joint never gets a torque; its entry is the smallest limit, so that every entry is a valid divisor.
    """
    limits = np.array([topology.get_torque_limit(model, joint) for joint in range(1, model.njnt)])
    unlimited = np.flatnonzero(np.isinf(limits)).tolist()
    actuated = topology.list_actuated_joints(model)
    if missing := [index for index in unlimited if index in actuated or len(unlimited) == len(limits)]:
        raise InputError(
            f"The model sets no torque limit for {model.joint(missing[0] + 1).name}. "
            "Give torque_limits in a robot description."
        )
    limits[unlimited] = limits.min()
    return tuple(limits.tolist()), tuple(model.joint(index + 1).name for index in unlimited)


def describe_implausible_limits(
    joints: Sequence[str], limits: Sequence[float], mass: float, length: float
) -> tuple[str, ...]:
    """Compare torque limits with a robot's size.

    Args:
        joints: (nu,) the joints' names.
        limits: (nu,) their limits [N m].
        mass: The robot's [kg].
        length: Its legs' [m].

    Returns:
        A warning if the limits are outside PLAUSIBLE_TORQUE_RANGE, or nothing.
    """
    low, high = np.multiply(PLAUSIBLE_TORQUE_RANGE, mass * 9.81 * length)
    if low <= max(limits) <= high:
        return ()
    joint, limit = max(zip(joints, limits, strict=True), key=lambda pair: pair[1])
    count = sum(value > high for value in limits)
    subject = f"of {limit:g} N m at {joint}" + (f", like those of {count - 1} more joints," if count > 1 else "")
    return (
        f"The torque limit {subject} is implausible for a robot of {mass:.3g} kg with legs of {length:.2g} m, whose "
        f"strongest joint would have {low:.0f} to {high:.0f} N m. If it is a placeholder, give the motors' "
        "torque_limits in a robot description.",
    )
