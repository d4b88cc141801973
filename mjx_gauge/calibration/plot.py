"""Plots measured against simulated motion."""

from typing import Any

import numpy as np

from mjx_gauge.calibration.calibrate import Calibration
from mjx_gauge.report.plot_style import COLOURS, TEXT_COLOUR, add_axes, add_legend, create_figure, format_label

_MAX_DURATIONS = {True: 8.0, False: 2.0}  # [s] by `fixed_base`; more would hide the detail
_STYLES: dict[str, dict[str, Any]] = {
    "measured": {"color": TEXT_COLOUR, "linewidth": 1.8},
    "before": {"color": COLOURS[1], "linewidth": 1.0},
    "after": {"color": COLOURS[4], "linewidth": 1.0},
}


def plot_calibration(calibration: Calibration) -> Any:
    """Plot each joint's measured and simulated position, and below it the simulation's error.

    Args:
        calibration: Only the first seconds of its test data are shown.

    Returns:
        A Matplotlib figure with two rows of axes for each leg.
    """
    robot, (log, windows, errors, _) = calibration.layout.robot, calibration.test
    leg_count, joint_count = len(robot.legs), windows.joint_pos.shape[1]
    # The held-out intervals are joined, on a time axis that leaves out the fitted ones.
    rows = np.unique(windows.sample_row[windows.sample_row >= 0])
    clock = np.full(len(log.time), np.nan)
    clock[rows] = np.append(0, np.cumsum(np.minimum(np.diff(log.time[rows]), 0.1)))
    clock[clock > _MAX_DURATIONS[calibration.fixed_base]] = np.nan

    figure, lines = create_figure(2.5 * leg_count + 0.6, 3.8 * joint_count), {}
    grid = figure.add_gridspec(2 * leg_count, joint_count, height_ratios=[1.6, 1] * leg_count)
    for leg, joint in np.ndindex(leg_count, joint_count):

        def join_windows(values: np.ndarray, leg: int = leg) -> np.ndarray:
            """Join the samples of the leg's windows, with NaN between windows."""
            pairs = zip(values[windows.leg == leg], windows.sample_row[windows.leg == leg] >= 0, strict=True)
            return np.concatenate([[], *(np.r_[window[has_sample], np.nan] for window, has_sample in pairs)])

        time, measured = join_windows(clock[windows.sample_row]), join_windows(windows.measured[..., joint])
        measured[np.isnan(time)] = np.nan
        position_axes = add_axes(figure, grid[2 * leg, joint])
        error_axes = add_axes(figure, grid[2 * leg + 1, joint], sharex=position_axes)
        position_axes.set_title(format_label(robot.joints[leg * joint_count + joint], 40), fontsize=10)
        position_axes.tick_params(labelbottom=False)
        (lines["measured"],) = position_axes.plot(time, measured, **_STYLES["measured"])
        for name, error in zip(("before", "after"), map(join_windows, errors[..., joint]), strict=True):
            (lines[f"simulated {name}"],) = position_axes.plot(time, measured + error, **_STYLES[name])
            error_axes.plot(time, error + 0 * measured, **_STYLES[name])
        if joint == 0:
            position_axes.set_ylabel("position [rad]", fontsize=9)
            error_axes.set_ylabel("error [rad]", fontsize=9)
        if leg == leg_count - 1:
            error_axes.set_xlabel("time in the data that were not fitted [s]", fontsize=9)
    add_legend(figure, lines)
    return figure
