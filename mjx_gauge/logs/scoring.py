"""The benchmark's metrics of a log. A metric is missing unless the log has every channel that it reads."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.falls import get_fall_tilt
from mjx_gauge.gauge.metrics import MetricScales, Sample, compute_metrics
from mjx_gauge.gauge.scores import compute_statistics
from mjx_gauge.gauge.suite_recorder import SAMPLE_PERIOD
from mjx_gauge.logs.robot_log import BASE_CHANNELS, JOINT_CHANNELS, RobotLog, find_known_rows
from mjx_gauge.math import quat_to_mat
from mjx_gauge.numerics import use_default_numerics
from mjx_gauge.results.weighting import METRICS, QUALITY, STATISTICS
from mjx_gauge.world.robot import Robot

DEFAULT_MAX_YAW_RATE = 2.0  # [rad/s], as on the flat terrain
# The channels of `RobotLog` that each metric reads.
REQUIRED_CHANNELS = {
    "lin_vel_err": ("command", "lin_vel"),
    "ang_vel_err": ("command", "ang_vel"),
    "dof_limits": ("joint_pos",),
    "dof_power": ("joint_vel", "torque"),
    "orientation_stability": ("quat",),
    "torque_smoothness": ("torque",),
    "zmp_margin": ("force", "moment"),
    "friction_margin": ("friction", "foot_normal", "foot_slide"),
}
_PERIOD_TOLERANCE = 0.0105  # [s] on SAMPLE_PERIOD; every log of 50 Hz or more meets it


@dataclasses.dataclass(frozen=True)
class LogScores:
    """`dataclasses.asdict` of it is JSON."""

    metrics: dict[str, dict[str, float] | None]  # each of METRICS: a value for each of STATISTICS, or None
    missing: dict[str, str]  # the reason for each None
    coverage: dict[str, float]  # the fraction of the rows that each metric was computed from
    duration: float  # [s]
    falls: int | None  # how often the tilt passed `get_fall_tilt`; None without the base's orientation


@use_default_numerics()
def score_log(
    log: RobotLog, robot: Robot, *, pose: Sequence[float] | None = None, max_yaw_rate: float = DEFAULT_MAX_YAW_RATE
) -> LogScores:
    """Compute each metric over the rows that have its channels. A row in which the robot has fallen counts as 0.

    The benchmark samples every SAMPLE_PERIOD from a random phase. Sampling every row covers all phases.

    Args:
        log: The log, with the robot's joints in any order.
        robot: The robot that it was recorded on.
        pose: (nu,) the default pose [rad], which scales `zmp_margin`; by default the robot's standing pose.
        max_yaw_rate: The scale of `ang_vel_err` [rad/s].

    Returns:
        The scores.
    """
    channels = _fill_channels(log.reorder_joints(robot.joints), robot)
    is_known = {name: find_known_rows(name, values) for name, values in channels.items()}
    is_valid = {name: np.all([is_known[key] for key in keys], axis=0) for name, keys in REQUIRED_CHANNELS.items()}
    previous_rows, has_previous = _find_previous_rows(log.time)
    is_valid["torque_smoothness"] &= has_previous & is_known["torque"][previous_rows]
    is_valid[QUALITY] = np.all(list(is_valid.values()), axis=0)

    scales = MetricScales.from_robot(robot, robot.standing_pose if pose is None else pose)
    channels["previous_torque"] = channels["torque"][previous_rows]
    masks = np.stack([is_valid[name] for name in METRICS])
    statistics, has_fallen = jax.jit(functools.partial(_score_rows, scales, max_yaw_rate, get_fall_tilt(robot)))(
        channels, masks
    )
    has_fallen = np.asarray(has_fallen)[is_known["quat"]]
    return LogScores(
        metrics={
            name: dict(zip(STATISTICS, values.tolist(), strict=True)) if is_valid[name].any() else None
            for name, values in zip(METRICS, np.asarray(statistics), strict=True)
        },
        missing={name: _explain_missing(name, is_known) for name in METRICS if not is_valid[name].any()},
        coverage={name: float(is_valid[name].mean()) for name in METRICS},
        duration=float(log.time[-1] - log.time[0]),
        falls=int(np.sum(np.diff(has_fallen.astype(int), prepend=0) > 0)) if len(has_fallen) else None,
    )


def _fill_channels(log: RobotLog, robot: Robot) -> dict[str, np.ndarray]:
    """Return every channel as float32, with NaN for one that the log lacks."""
    shapes = {name: [size or robot.foot_count for size in shape] for name, shape in BASE_CHANNELS.items()}
    shapes |= {name: [robot.nu] for name in JOINT_CHANNELS}
    for name in ("foot_normal", "foot_slide"):
        if (values := getattr(log, name)) is not None and values.shape[1] != robot.foot_count:
            raise InputError(
                f"The log's {name} has {values.shape[1]} feet, and the {robot.name} has {robot.foot_count}."
            )
    return {
        name: np.full((len(log.time), *shape), np.nan if values is None else values, np.float32)
        for name, shape in shapes.items()
        for values in [getattr(log, name)]
    }


def _find_previous_rows(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the row nearest to SAMPLE_PERIOD before each row, and whether it is within tolerance."""
    rows = np.searchsorted((time[:-1] + time[1:]) / 2, time - SAMPLE_PERIOD)
    is_inside = time - SAMPLE_PERIOD > time[0] - 1e-4
    return rows, is_inside & (np.abs(time - time[rows] - SAMPLE_PERIOD) <= _PERIOD_TOLERANCE)


def _score_rows(
    scales: MetricScales, max_yaw_rate: float, fall_tilt: float, channels: dict[str, jax.Array], is_valid: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return (len(METRICS), len(STATISTICS)), and whether the robot has fallen in each row."""

    def score_row(row: dict[str, Any]) -> tuple[jax.Array, jax.Array]:
        gravity = -quat_to_mat(row["quat"] / jnp.linalg.norm(row["quat"]))[2]
        row = row | {"gravity": gravity, "max_yaw_rate": max_yaw_rate}
        has_fallen = -gravity[2] < math.cos(fall_tilt)
        metrics = compute_metrics(Sample(*(row[field] for field in Sample._fields)), scales)
        return jnp.where(has_fallen, 0, metrics), has_fallen

    values, has_fallen = jax.vmap(score_row)(channels)
    return jax.vmap(compute_statistics)(values.T[..., None], is_valid)[:, 0], has_fallen


def _explain_missing(metric: str, is_known: dict[str, np.ndarray]) -> str:
    if metric == QUALITY:
        return "it combines all eight metrics"
    if absent := [name for name in REQUIRED_CHANNELS[metric] if not is_known[name].any()]:
        return f"the log has no {' or '.join(absent)}"
    if metric == "torque_smoothness":
        return f"the log has no two torques {SAMPLE_PERIOD:g} s apart"
    return f"no row has all of {', '.join(REQUIRED_CHANNELS[metric])}"
