"""The record of one control step that a recorder receives."""

from typing import NamedTuple

import jax

from mjx_gauge.physics.types import SubstepOutputs
from mjx_gauge.policy.policy import PolicyOutput


class Frame(NamedTuple):
    """One control step of one environment. The other fields are undefined where `live` is false."""

    live: jax.Array  # () bool
    step: jax.Array  # () its index in the episode
    clock: jax.Array  # () the time since the goal began, at the step's start [s]; negative while settling
    status: jax.Array  # () after the step
    command: jax.Array  # (3,) vx, vy [m/s], yaw rate [rad/s]; base frame
    lin_vel: jax.Array  # (3,) after the step [m/s]; base frame
    decision: PolicyOutput  # its observation is None if the recorder's `reads_details` is false
    trace: SubstepOutputs  # with substeps as the first axis; only the last if `reads_details` is false
    sample: jax.Array  # () the index of the metric sample taken in this step, or -1
    metrics: jax.Array  # (len(METRICS),) of that sample
    dropped: jax.Array  # () the sum of `trace.dropped` over all substeps
