"""From the diagnostic episodes to the faults of a contract, for `check` and for `evaluate`, which may be traced.

Three kinds of evidence are combined: how the base moved, the policy's feedback gains, and the contract's own scales.
A negative scale is no fault in itself, since a policy may have been trained with it; it only needs confirmation.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_gauge.compiler import jit_with_cache
from mjx_gauge.gauge.diagnostic_episodes import COMMANDS, IS_REVERSED, Motion, Trajectory, measure_motion
from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.falls import MIN_STABLE_FOOT_COUNT
from mjx_gauge.gauge.faults import (
    AXES,
    AXIS_FAULTS,
    AXIS_PAIRS,
    COMMAND_TERM,
    GRAVITY_TERM,
    GYRO_TERM,
    Fault,
    describe_fault,
    get_axis_names,
)
from mjx_gauge.gauge.feedback import COMMAND, GYRO, MIN_UPRIGHT_COSINE, TILT, Feedback, compute_stance, measure_feedback
from mjx_gauge.policy.command_ranges import COMMAND_AXES
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.policy import Policy

# A tracking gain is the measured velocity over the commanded one. Policies fall short in another simulator, most of
# all in yaw, and seldom overshoot. The usual wrong scales are off by a factor of 2 or 4. Published policies have
# at least 0.75 in vx, and one that tracks perfectly has 0.5 under a halved scale, so vx's limit lies between the two.
MIN_TRACKING_GAIN, MAX_TRACKING_GAIN = np.array([0.6, 0.5, 0.3], np.float32), 1.3
WEAK_TRACKING_GAIN = 0.5
NEGLIGIBLE_GAIN = 0.2
# A policy that tracks a yaw rate reacts to its error, so about as much to the measured rate as to the commanded one.
# The second limit holds if it also turns at under half of the command.
MAX_YAW_GAIN_RATIO, MAX_SLOW_YAW_GAIN_RATIO = 1 / 0.3, 1.5
# Coherence is a mean feedback gain over the RMS of its norm: 1 for one constant direction, near 0 for an unused input.
MIN_COHERENCE = 0.25
MAX_DRIFT_SPEED, MAX_DRIFT_YAW_RATE = 0.3, 0.5  # [m/s] and [rad/s], along axes whose command is zero
MIN_HEIGHT = 0.5  # of the default pose's
VERDICTS = ("ok", "diverged", "fell", "tips over", "lies down", "stands still", "drifts")
_SCALE_TOLERANCE = 0.02  # relative; allows for a scale that was rounded, such as 9.8
_ROUNDING_GAIN = 1e-4  # [rad per unit of input] above float32 rounding in a finite difference, far below any real gain
_COMMANDS = np.array(list(COMMANDS.values()), np.float32)

Flags = dict[Fault, jax.Array]


class ContractProperties(NamedTuple):
    """What the diagnosis needs of a contract, as arrays, so that other values cause no compilation."""

    scales: dict[str, Any]  # (3,) for each term in AXES; NaN if the contract has no such term
    is_trained: Any  # (episodes,) False if the contract's command ranges exclude the episode's direction
    standing_height: Any  # () [m]
    is_biped: Any = False  # () bool


class Diagnosis(NamedTuple):
    """The outcome of the diagnostic episodes."""

    axis_faults: jax.Array  # (len(AXIS_FAULTS),) bool
    verdicts: jax.Array  # (episodes,) int32 indices into VERDICTS
    velocity: jax.Array  # (episodes, 3) mean vx, vy [m/s], yaw rate [rad/s]; base frame
    tracking_gain: jax.Array  # (3,) of each command axis; 0 where not `is_tracking_measured`
    is_tracking_measured: jax.Array  # (3,) bool
    yaw_gain_ratio: jax.Array  # () the feedback gain of gyro z over that of the yaw rate command; 0 if unknown

    @property
    def is_suspect(self) -> jax.Array:
        return self.axis_faults.any(axis=-1) | self.verdicts.any(axis=-1)


class _GainSummary(NamedTuple):
    """The feedback gains of some episodes, for each input of `Feedback`."""

    mean: jax.Array  # (8, 3) [rad per unit of input]
    coherence: jax.Array  # (8, 3)
    is_insensitive: jax.Array  # (8,) bool: the policy ignores the input


def get_contract_properties(contract: Contract) -> ContractProperties:
    """Extract the arrays of `contract`. If a term appears several times, each axis has its largest scale."""
    scales = {}
    for name in AXES:
        rows = np.array([term.scale for term in contract.observations if term.name == name] or [[np.nan] * 3], "f")
        scales[name] = rows[np.abs(rows).argmax(axis=0), range(3)]
    ranges = contract.training_ranges
    low, high = np.transpose([ranges.get(axis, (-1, 1)) for axis in COMMAND_AXES])
    is_trained = ~((_COMMANDS < 0) & (low >= 0) | (_COMMANDS > 0) & (high <= 0)).any(axis=1)
    is_biped = np.bool_(contract.robot.foot_count < MIN_STABLE_FOOT_COUNT)
    return ContractProperties(scales, is_trained, np.float32(compute_stance(contract).height), is_biped)


def diagnose_contract(
    policy: Policy, params: Any, trajectory: Trajectory, status: Any, step_count: Any, contract: Contract | None = None
) -> Diagnosis:
    """Find the contract faults that the diagnostic episodes reveal. Traceable.

    Args:
        policy: The policy that ran the diagnostic episodes.
        params: Its weights.
        trajectory: The recorded steps.
        status: (episodes,) how each episode ended.
        step_count: (episodes,) the control steps that each took.
        contract: The contract under test, if `policy` emulates another than its own.

    Returns:
        The faults and the measurements behind them.
    """
    properties = get_contract_properties(contract or policy.contract)
    motion, feedback = _jit_measurement(policy)(params, trajectory, status, step_count)
    if isinstance(motion.velocity, jax.core.Tracer):
        return jax.jit(find_faults)(motion, feedback, properties)
    # XLA takes seconds to compile these hundreds of operations on tiny arrays. As in XLA, NaN is no cause to warn.
    with np.errstate(all="ignore"):
        return jax.device_put(find_faults(jax.device_get(motion), jax.device_get(feedback), properties))


@functools.lru_cache(maxsize=16)
def _jit_measurement(policy: Policy) -> Callable[..., tuple[Motion, Feedback]]:
    return jit_with_cache(functools.partial(_measure_episodes, policy))


def _measure_episodes(
    policy: Policy, params: Any, trajectory: Trajectory, status: Any, step_count: Any
) -> tuple[Motion, Feedback]:
    return measure_motion(trajectory, status), measure_feedback(policy, params, trajectory, step_count)


def find_faults(motion: Motion, feedback: Feedback, properties: ContractProperties) -> Diagnosis:
    """Apply the thresholds to the measurements, with `xp`: NumPy or jax.numpy, whichever their arrays belong to.

    Args:
        motion: How the base moved in each episode.
        feedback: The policy's feedback gains.
        properties: From `get_contract_properties`.

    Returns:
        The faults, and the measurements behind them.
    """
    xp: Any = motion.velocity.__array_namespace__()
    failures = [
        motion.status == Status.DIVERGED,
        motion.status != Status.FINISHED,
        motion.min_upright_cosine < MIN_UPRIGHT_COSINE,
        motion.height < MIN_HEIGHT * properties.standing_height,
    ]
    has_failed = xp.any(xp.stack(failures), axis=0) & properties.is_trained
    tracking, is_measured = _compute_tracking(xp, motion.velocity, properties.is_trained, has_failed)
    is_still = is_measured[0] & (xp.abs(tracking) < NEGLIGIBLE_GAIN).all()
    drift = xp.where(_COMMANDS == 0, motion.velocity, 0)
    is_drifting = (xp.hypot(drift[:, 0], drift[:, 1]) > MAX_DRIFT_SPEED) | (xp.abs(drift[:, 2]) > MAX_DRIFT_YAW_RATE)
    is_failure = xp.stack([*failures, is_still & _COMMANDS.any(axis=1), is_drifting]) & properties.is_trained
    verdicts = xp.where(is_failure.any(axis=0), xp.argmax(is_failure, axis=0) + 1, 0)

    # The gains of a policy that does not walk say nothing of its contract. Two feet do not fix the base, so a biped's
    # are less certain, and count only if it fails an episode, as it does without a correct gyro and gravity.
    is_ignored = is_still | (properties.is_biped & ~verdicts.any())
    feedback = jax.tree.map(lambda x: xp.where(is_ignored, 0, x), feedback)
    flags = _find_sensor_faults(xp, feedback, properties, verdicts.any())
    # A wrong gyro or gravity disturbs tracking too, and is then the cause to name. No command disturbs standing.
    has_sensor_fault = xp.any(xp.stack(list(flags.values())))
    is_reliable = is_measured & ~is_still & ~has_sensor_fault & (verdicts[0] == 0)
    ratio = xp.where(has_sensor_fault, 0, _compute_yaw_gain_ratio(xp, feedback))
    flags |= _find_command_faults(xp, tracking, is_measured, is_reliable, ratio, feedback, properties.scales)
    axis_faults = xp.stack([flags.get(fault, False) for fault in AXIS_FAULTS])
    gain, ratio = xp.diagonal(tracking).astype(np.float32), ratio.astype(np.float32)
    return Diagnosis(axis_faults, verdicts.astype(np.int32), motion.velocity, gain, is_measured, ratio)


def _compute_tracking(
    xp: Any, velocity: jax.Array, is_trained: jax.Array, has_failed: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """(3, 3) the change in velocity per unit of each command axis, and (3,) whether that row was measured."""
    amplitude = _COMMANDS[1:].reshape(3, 2, 3)[range(3), :, range(3)]  # (axes, directions)
    # Over both directions the baseline cancels.
    baseline = xp.stack([velocity[0], *[velocity[1] * (_COMMANDS[-1, 0] / _COMMANDS[1, 0])] * 2])
    gains = (velocity[1:].reshape(3, 2, 3) - baseline[:, None]) / amplitude[..., None]
    is_used = is_trained[1:].reshape(3, 2)
    # A scale acts on both directions. A policy that follows only one of vx's was not trained for the other.
    max_gain = xp.abs(gains[0]).max(axis=1)
    is_ignored = (max_gain < NEGLIGIBLE_GAIN) & (max_gain[::-1] > WEAK_TRACKING_GAIN)
    is_used = xp.concatenate([is_used[:1] & ~is_ignored, is_used[1:]])
    is_measured = is_used.any(axis=1) & ~has_failed[1:].reshape(3, 2).any(axis=1)
    total = xp.where((is_used & is_measured[:, None])[..., None], gains, 0).sum(axis=1)
    tracking = total / xp.maximum(is_used.sum(axis=1), 1)[:, None]
    # An enlarged command can leave the trained range backwards, where the speed then saturates.
    is_forward = (_COMMANDS[:, 0] > 0) & ~has_failed
    forward_speed = velocity[:, 0] - velocity[0, 0]  # a drift under the zero command is not due to the scale
    forward_gain = xp.sum(is_forward * forward_speed) / xp.maximum(xp.sum(is_forward * _COMMANDS[:, 0]), 1e-6)
    is_saturated = is_measured[0] & (forward_gain > xp.maximum(tracking[0, 0], MAX_TRACKING_GAIN))
    return xp.where(is_saturated & np.diag([True, False, False]), forward_gain, tracking), is_measured


def _summarize_gains(xp: Any, feedback: Feedback, episodes: Any = slice(None)) -> _GainSummary:
    gain_sum, square_sum, step_count = (x[episodes].sum(axis=0) for x in feedback)
    mean, rms = gain_sum / xp.maximum(step_count, 1)[:, None], xp.sqrt(square_sum / xp.maximum(step_count, 1))
    is_sensitive = rms > _ROUNDING_GAIN
    coherence = xp.where(is_sensitive[:, None], mean / xp.maximum(rms, _ROUNDING_GAIN)[:, None], 0)
    return _GainSummary(mean, coherence, (step_count > 0) & ~is_sensitive)


def _compute_yaw_gain_ratio(xp: Any, feedback: Feedback) -> jax.Array:
    mean, coherence, _ = _summarize_gains(xp, feedback)
    is_known = (coherence[GYRO][2, 2] < -MIN_COHERENCE) & (coherence[COMMAND][2, 2] > MIN_COHERENCE)
    return xp.where(is_known, -mean[GYRO][2, 2] / xp.where(is_known, mean[COMMAND][2, 2], 1), 0)


def _find_sensor_faults(
    xp: Any, feedback: Feedback, properties: ContractProperties, has_failed_episode: jax.Array
) -> Flags:
    mean, coherence, is_insensitive = _summarize_gains(xp, feedback)
    forwards, backwards = (
        xp.trace(_summarize_gains(xp, feedback, x).coherence[:2, :2]) / 2 for x in (~IS_REVERSED, IS_REVERSED)
    )
    is_world_frame = (forwards < -MIN_COHERENCE) & (backwards > MIN_COHERENCE)
    gyro_scale, gravity_scale = properties.scales[GYRO_TERM], properties.scales[GRAVITY_TERM]
    flags = {Fault(GYRO_TERM, "world frame", (0, 1)): is_world_frame}
    standing = _summarize_gains(xp, feedback, slice(1))

    # A tilt in roll shows in gravity's y, and one in pitch in its x. Without a gyro, a policy balances on the change
    # in gravity, and its reaction to a constant tilt may have either sign.
    tilt, has_gyro = coherence[TILT][::-1, :2][:, ::-1], ~is_insensitive[GYRO].all()
    flags |= _find_feedback_faults(xp, GRAVITY_TERM, tilt, is_insensitive[TILT][::-1], gravity_scale, has_gyro)
    # Swinging legs lower the coherence. A tilt gain has no unit, so its size is evidence too, if standing confirms it.
    is_amplified = xp.diagonal(xp.minimum(mean, standing.mean)[TILT])[::-1] > NEGLIGIBLE_GAIN
    is_amplified &= has_gyro & xp.logical_not(properties.is_biped) & (gravity_scale[:2] != 0)
    for axis in (0, 1):
        is_flipped = is_amplified[axis] & ~flags[Fault(GRAVITY_TERM, "swapped", (0, 1))]
        flags[Fault(GRAVITY_TERM, "flipped", (axis,))] |= is_flipped
    # Negative scales describe one other frame, so they hold together or not at all. Gravity's z hardly varies, so it
    # has no feedback gain, and only x or y can confirm them.
    is_negative = gravity_scale < 0
    is_refuted = xp.stack([is_negative[k] & flags[Fault(GRAVITY_TERM, "flipped", (k,))] for k in (0, 1)]).any()
    is_unconfirmed = is_negative & (is_refuted | ~is_negative[:2].any())
    for fault, is_flipped in _flag_axes(GRAVITY_TERM, "flipped", is_unconfirmed).items():
        flags[fault] = flags.get(fault, False) | is_flipped
    flags[Fault(GRAVITY_TERM, "zeroed", (2,))] = gravity_scale[2] == 0

    # Standing shows a weak gain more clearly, and counts if walking confirms its sign with half the usual coherence.
    # A policy that seems to be upside down is outside its training, so its gains say nothing of the gyro.
    walking = _summarize_gains(xp, feedback, slice(1, None)).coherence
    is_confirmed = xp.sign(standing.coherence) * walking > MIN_COHERENCE / 2
    gyro = xp.where(is_confirmed & (xp.abs(coherence) <= MIN_COHERENCE), standing.coherence, coherence)[GYRO]
    is_valid = ~is_world_frame & ~flags[Fault(GRAVITY_TERM, "flipped", (2,))]
    flags |= _find_feedback_faults(xp, GYRO_TERM, gyro, is_insensitive[GYRO], gyro_scale, is_valid)

    # A vector has one unit for all its axes. That of gravity is g, or m/s^2 if no episode has failed.
    gyro_size, gravity_size = xp.abs(gyro_scale), xp.abs(gravity_scale)
    gyro_unit = xp.nanmedian(xp.where(gyro_size > 0, gyro_size, xp.where((gyro_size > 0).any(), xp.nan, 0)))
    gravity_unit = xp.where(xp.isclose(gravity_size, 9.81, rtol=_SCALE_TOLERANCE).all() & ~has_failed_episode, 9.81, 1)
    for term, size, unit in ((GYRO_TERM, gyro_size, gyro_unit), (GRAVITY_TERM, gravity_size, gravity_unit)):
        flags |= _flag_axes(term, "mis-scaled", (size > 0) & ~xp.isclose(size, unit, rtol=_SCALE_TOLERANCE))
    return flags


def _find_feedback_faults(
    xp: Any, term: str, coherence: jax.Array, is_insensitive: jax.Array, scale: jax.Array, is_valid: jax.Array
) -> Flags:
    """`coherence` is (axes, axes), from each input axis to the rotation that each axis measures."""
    direct, axis_count = xp.diagonal(coherence), len(coherence)
    is_valid &= scale[:axis_count] != 0  # a tilt still shows in gravity's z
    is_crossed = is_valid[:, None] & (xp.abs(coherence) > xp.maximum(xp.abs(direct), MIN_COHERENCE)[:, None])
    # Both axes must act on another one. In a cycle of three, that is not the same pair both ways.
    is_swapped = is_crossed & is_crossed.any(axis=1)
    is_swapped |= is_swapped.T
    is_unconfirmed = (scale[:axis_count] < 0) & ~(is_valid & (direct < -MIN_COHERENCE))
    is_flipped = (is_valid & (direct > MIN_COHERENCE) & ~is_swapped.any(axis=1)) | is_unconfirmed
    return (
        _flag_axes(term, "flipped", is_flipped)
        | _flag_axes(term, "zeroed", (scale[:axis_count] == 0) | (is_insensitive & ~is_insensitive.all()))
        | {Fault(term, "swapped", pair): is_swapped[pair] for pair in AXIS_PAIRS if max(pair) < axis_count}
    )


def _find_command_faults(
    xp: Any,
    tracking: jax.Array,
    is_measured: jax.Array,
    is_reliable: jax.Array,
    yaw_gain_ratio: jax.Array,
    feedback: Feedback,
    scales: dict[str, Any],
) -> Flags:
    """`is_reliable` (3,) is whether an axis' tracking can be attributed to its command."""
    gain, scale = xp.diagonal(tracking), scales[COMMAND_TERM]
    is_zeroed = (scale == 0) | (is_reliable & _summarize_gains(xp, feedback).is_insensitive[COMMAND])
    is_swapped = is_reliable[:, None] & (xp.abs(tracking) > 2 * xp.maximum(xp.abs(gain), NEGLIGIBLE_GAIN)[:, None])
    is_swapped |= is_swapped.T
    is_direct = is_reliable & ~is_zeroed & ~is_swapped.any(axis=1)
    is_flipped = (is_direct & (gain < -NEGLIGIBLE_GAIN)) | ((scale < 0) & is_measured & (gain < 0))

    is_slow, is_fast = xp.abs(gain) < MIN_TRACKING_GAIN, xp.abs(gain) > MAX_TRACKING_GAIN
    # Weak sideways tracking under vx's own scale is the policy's. Under another scale, vy is compared with vx: a
    # quadruped tracks it no better, and more than half as well.
    is_vx_wrong, (vx_gain, vy_gain, yaw_gain) = is_slow[0] | is_fast[0], xp.abs(gain)
    relative_scale = xp.abs(scale[1] / scale[0])
    is_vy_scale_equal = ~(xp.abs(relative_scale - 1) > _SCALE_TOLERANCE)
    is_vy_inconsistent = xp.where(relative_scale > 1, vy_gain > vx_gain, vy_gain < MIN_TRACKING_GAIN[1] * vx_gain)
    is_vy_wrong = is_fast[1] | xp.where(
        is_vy_scale_equal, is_vx_wrong & (is_fast[0] | is_slow[1]), is_vy_inconsistent & ~is_vx_wrong
    )
    is_unbalanced = (yaw_gain_ratio > 0) & (xp.abs(xp.log(yaw_gain_ratio)) > np.log(MAX_YAW_GAIN_RATIO))
    # Training code gives the yaw rate command the scale of vx or that of the gyro. Under any other scale, neither
    # weak tracking nor an overshoot is attributed to the policy, so narrower limits apply.
    yaw_scale, usual_scales = xp.abs(scale[2]), xp.abs(xp.stack([scale[0], scales[GYRO_TERM][2]]))
    is_unusual = xp.isfinite(yaw_scale) & ~xp.isclose(yaw_scale, usual_scales, rtol=_SCALE_TOLERANCE).any()
    is_overdamped = yaw_gain_ratio > MAX_SLOW_YAW_GAIN_RATIO
    is_underdamped = (yaw_gain_ratio > 0) & (yaw_gain_ratio < 1 / MAX_SLOW_YAW_GAIN_RATIO)
    is_reduced = is_unusual & ~(yaw_scale > usual_scales).any()
    is_yaw_slow = is_slow[2] | ((yaw_gain < WEAK_TRACKING_GAIN) & (is_overdamped | is_reduced))
    is_yaw_fast = is_fast[2] | ((yaw_gain > 1) & is_underdamped & is_unusual)
    is_mis_scaled = is_direct & xp.stack([is_vx_wrong, is_vy_wrong, is_yaw_slow | is_yaw_fast])
    is_mis_scaled |= is_unbalanced & ~is_swapped[2].any() & (np.arange(3) == 2)
    return (
        _flag_axes(COMMAND_TERM, "flipped", is_flipped)
        | _flag_axes(COMMAND_TERM, "zeroed", is_zeroed)
        | _flag_axes(COMMAND_TERM, "mis-scaled", is_mis_scaled)
        | {Fault(COMMAND_TERM, "swapped", pair): is_swapped[pair] for pair in AXIS_PAIRS}
    )


def _flag_axes(term: str, kind: str, is_faulty: jax.Array) -> Flags:
    return {Fault(term, kind, (axis,)): flag for axis, flag in enumerate(is_faulty)}


def list_axis_faults(diagnosis: Diagnosis) -> list[Fault]:
    """Decode `Diagnosis.axis_faults`.

    Args:
        diagnosis: Of one policy, on the host.

    Returns:
        The detected members of AXIS_FAULTS, in its order.
    """
    return [fault for fault, is_detected in zip(AXIS_FAULTS, diagnosis.axis_faults, strict=True) if is_detected]


def describe_diagnosis(diagnosis: Diagnosis, contract: Contract) -> list[dict[str, Any]]:
    """The `contract_faults` of results.json.

    Args:
        diagnosis: One diagnosis, on the host.
        contract: The contract that it is about.

    Returns:
        A `term`, `kind`, `axes` and `message` for each axis fault, and then for each verdict other than `ok`.
    """
    scales = get_contract_properties(contract).scales
    entries: list[dict[str, Any]] = []
    gains = np.where(diagnosis.is_tracking_measured, diagnosis.tracking_gain, np.nan)
    for fault in list_axis_faults(diagnosis):
        scale = None if np.isnan(scales[fault.term]).any() else scales[fault.term].tolist()
        message = describe_fault(fault, scale, gains[fault.axes[0]], float(diagnosis.yaw_gain_ratio) or np.nan)
        entries.append({"term": fault.term, "kind": fault.kind, "axes": get_axis_names(fault), "message": message})
    for index, verdict in enumerate(VERDICTS[1:], 1):
        if names := [name for name, actual in zip(COMMANDS, diagnosis.verdicts, strict=True) if actual == index]:
            message = f"The robot {verdict} on flat ground (episodes: {', '.join(names)})."
            entries.append({"term": None, "kind": verdict, "axes": [], "message": message})
    return entries
