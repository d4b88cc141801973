"""The entry point of the calibration."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mjx_gauge.calibration.contact_estimation import estimate_contacts, find_joints_at_limits
from mjx_gauge.calibration.fitting import Fit, refine_fit, search_candidates
from mjx_gauge.calibration.leg_simulation import LegSimulator
from mjx_gauge.calibration.parameters import Layout, Parameters
from mjx_gauge.calibration.signals import MAX_GAP, Gain, find_commanded_rows, prepare_log
from mjx_gauge.calibration.windows import Span, Windows, get_leg_columns, list_spans, make_windows, select_most_active
from mjx_gauge.errors import InputError, prefix_errors
from mjx_gauge.logs.robot_log import RobotLog
from mjx_gauge.numerics import use_default_numerics
from mjx_gauge.validation import validate_choice, validate_int
from mjx_gauge.world.robot import Robot

DEFAULT_CANDIDATE_COUNT = 2048
LEG_MODES = ("auto", "shared", "separate")
MAX_CANDIDATE_COUNT = 16384
# Durations of windows, summed over the legs [s].
MAX_FIT_DURATION = 240.0
_SEARCH_DURATION = 16.0
_MIN_DURATION = 1.0
_FIXED_BASE_WINDOW = 2.0  # [s]
_MOVING_BASE_WINDOW = 0.25  # [s]
_MIN_MOTION = 0.02  # [rad] the largest range of a joint within one window
_MIN_GAIN = 0.2  # the fraction of the fitted data's RMS error that separate legs must remove
_NEGLIGIBLE_ERROR = 2e-4  # [rad]
_TEST_INTERVAL = 3  # without a test log, every third block of _FIXED_BASE_WINDOW is held out


class Evaluation(NamedTuple):
    """The errors of the robot as given, and then of the fitted one, on some windows."""

    log: RobotLog
    windows: Windows
    errors: np.ndarray  # (2, windows, chunks, joints of a leg) [rad]; 0 where there is no sample
    duration: float  # of the windows, summed over the legs [s]

    def compute_rms(self, axis: tuple[int, ...] = (1, 2, 3)) -> np.ndarray:
        """Return the RMS error [rad] over `axis` of `errors`."""
        has_sample = np.broadcast_to(self.windows.sample_row[..., None] >= 0, self.errors.shape)
        return np.sqrt(np.sum(self.errors.astype(np.float64) ** 2, axis=axis) / has_sample.sum(axis=axis))


@dataclasses.dataclass(frozen=True)
class Calibration:
    layout: Layout
    fit: Fit
    training: Evaluation
    test: Evaluation  # on data that were not fitted
    fixed_base: bool

    @property
    def parameters(self) -> Parameters:
        """The fitted values."""
        return self.layout.unpack(self.fit.values)


@use_default_numerics()
def calibrate(
    log: RobotLog,
    robot: Robot,
    *,
    test_log: RobotLog | None = None,
    kp: Gain = None,
    kd: Gain = None,
    fixed_base: bool = False,
    legs: str = "auto",
    candidate_count: int = DEFAULT_CANDIDATE_COUNT,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Calibration:
    """Fit the joints' friction, damping and armature, the motors' strength and the latency to a log.

    Args:
        log: Joint positions and targets, and the IMU unless `fixed_base`.
        robot: The robot that it was recorded on. Its masses are assumed to be correct.
        test_log: The log to report the error on. By default a third of `log` is held out for that.
        kp: For a log without gains: one value, one for each joint of a leg, or one for each joint [N m/rad].
        kd: Likewise [N m s/rad].
        fixed_base: Whether the base was held still with the feet in the air. Otherwise swing phases are fitted.
        legs: Whether the legs' values are "shared" or "separate". "auto" separates them if that fits much better.
        candidate_count: The size of the random search's batch.
        progress: Is called with the fraction done.

    Returns:
        The fit and its errors.
    """
    candidate_count = validate_int(candidate_count, "--candidates", 1, MAX_CANDIDATE_COUNT)
    validate_choice(legs, "value of legs", LEG_MODES)
    simulator, nominal = LegSimulator(robot), Parameters.from_robot(robot)
    log = prepare_log(log, robot, kp, kd, fixed_base)
    spans = _find_spans(log, robot, fixed_base)
    if test_log is None:
        test_log, (spans, test_spans) = log, _hold_out_spans(log, spans)
    else:
        with prefix_errors("--test-log"):
            test_log = prepare_log(test_log, robot, kp, kd, fixed_base)
            test_spans = _find_spans(test_log, robot, fixed_base)
    spans = select_most_active(log, robot, spans, MAX_FIT_DURATION)
    test_spans = select_most_active(test_log, robot, test_spans, MAX_FIT_DURATION)

    def evaluate_parameters(parameters: Parameters, log: RobotLog, spans: list[Span], windows: Windows) -> Evaluation:
        errors = simulator.compute_errors(
            Parameters._make(map(np.stack, zip(nominal, parameters, strict=True))), windows
        )
        if not (np.abs(errors) < 10).all():
            raise InputError("The simulation of the log diverges. Check its gains, its units and --robot.")
        return Evaluation(log, windows, errors, _sum_durations(log, spans))

    def fit_layout(layout: Layout, start: Parameters, prior: Parameters) -> tuple[Fit, Evaluation]:
        def report_progress(fraction: float) -> None:
            progress((1 + layout.per_joint + fraction) / 3)

        fit = refine_fit(simulator, layout, windows, start, prior, not fixed_base, report_progress)
        return fit, evaluate_parameters(layout.unpack(fit.values), log, spans, windows)

    progress(0)
    layout, windows = Layout(robot, per_joint=False), make_windows(log, robot, spans, fixed_base)
    search_windows = make_windows(log, robot, select_most_active(log, robot, spans, _SEARCH_DURATION), fixed_base)
    start = search_candidates(simulator, layout, search_windows, candidate_count)
    fit, training = fit_layout(layout, start, nominal)
    shared, shared_error = layout.unpack(fit.values), training.compute_rms()[1]
    if legs == "separate" or (legs == "auto" and shared_error > _NEGLIGIBLE_ERROR):
        separate_layout = Layout(robot, per_joint=True)
        separate_fit, separate_training = fit_layout(separate_layout, shared, shared)
        if legs == "separate" or separate_training.compute_rms()[1] < (1 - _MIN_GAIN) * shared_error:
            layout, fit, training = separate_layout, separate_fit, separate_training
    test_windows = make_windows(test_log, robot, test_spans, fixed_base)
    test = evaluate_parameters(layout.unpack(fit.values), test_log, test_spans, test_windows)
    progress(1)
    return Calibration(layout, fit, training, test, fixed_base)


def _find_spans(log: RobotLog, robot: Robot, fixed_base: bool) -> list[Span]:
    """Return the spans in which a leg is in the air under known commands. Raise InputError if there are too few."""
    is_commanded = find_commanded_rows(log)
    if not is_commanded.any():
        raise InputError("The log's motor commands and states do not overlap in time.")
    contacts = estimate_contacts(log, robot, fixed_base)
    if fixed_base and contacts.is_suspended[is_commanded].mean() < 0.5:
        raise InputError(
            "The joint torques show that the feet carry the robot in most of the log. Leave out --fixed-base, or "
            "select the part in the air with --start and --end. If it was in the air, check the gains, the joint "
            "order, and that the description's joint_ranges are where the joints stop."
        )
    is_airborne = contacts.is_suspended[:, None] if fixed_base else contacts.is_airborne
    is_at_limit = find_joints_at_limits(log, robot)
    is_usable = is_commanded[:, None] & is_airborne & ~get_leg_columns(is_at_limit, robot).any(axis=-1)
    is_break = np.diff(log.time, prepend=log.time[0]) > MAX_GAP
    # So that a short log has windows to hold out.
    max_duration = min(_FIXED_BASE_WINDOW if fixed_base else _MOVING_BASE_WINDOW, _get_block_duration(log))
    spans = list_spans(log.time, is_usable, is_break, max_duration)
    if (duration := _sum_durations(log, spans)) < _MIN_DURATION:
        advice = (
            "On the ground, an unknown contact force hides a joint's own torques. Record the robot while it walks, or "
            "while it hangs and moves its legs."
        )
        if stopped := list(itertools.compress(robot.joints, is_at_limit[is_commanded].mean(axis=0) > 0.5)):
            advice = (
                f"These joints are on their stops in most of the log: {', '.join(stopped)}. A stop's unknown force "
                "hides a joint's own torques. Record the robot with targets inside the joints' ranges."
            )
        raise InputError(
            f"The log has {duration:.2f} s of legs in the air, under motor commands and off their joint limits, and "
            f"the fit needs {_MIN_DURATION:g} s. {advice}"
        )
    positions = get_leg_columns(log.joint_pos, robot)
    if max(np.ptp(positions[first : last + 1, leg], axis=0).max() for leg, first, last in spans) < _MIN_MOTION:
        raise InputError(f"No joint in the log moves by {_MIN_MOTION:g} rad, so it determines no parameter.")
    return spans


def _get_block_duration(log: RobotLog) -> float:
    recorded_duration = np.minimum(np.diff(log.time), MAX_GAP).sum()
    return min(_FIXED_BASE_WINDOW, recorded_duration / (2 * _TEST_INTERVAL))


def _hold_out_spans(log: RobotLog, spans: list[Span]) -> tuple[list[Span], list[Span]]:
    """Return the spans to fit and those to test on. Legs that move at the same time are on the same side."""
    midpoints = np.array([(log.time[first] + log.time[last]) / 2 for _, first, last in spans])
    blocks = np.unique((midpoints - log.time[0]) // _get_block_duration(log), return_inverse=True)[1]
    if not blocks.any():
        raise InputError("The usable part of the log is too short to hold any of it out. Give --test-log.")
    is_test = blocks % _TEST_INTERVAL == 1
    return list(itertools.compress(spans, ~is_test)), list(itertools.compress(spans, is_test))


def _sum_durations(log: RobotLog, spans: list[Span]) -> float:
    return float(sum(log.time[last] - log.time[first] for _, first, last in spans))
