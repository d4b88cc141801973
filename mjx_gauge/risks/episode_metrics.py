"""Reduces the recorded statistics to metrics for each episode."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mjx_gauge.compiler import jit_with_cache
from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.goals import Goal
from mjx_gauge.risks.recorder import PATH_DT, PATH_LENGTH, EpisodeStatistics, has_survived
from mjx_gauge.risks.scenarios import MEASUREMENT_PHASE, STANDING_PHASE
from mjx_gauge.risks.thermal_model import compute_time_to_overheat

_SETTLED_DISTANCE = 0.05  # [m] from the final position. Speed is unsuitable: sensor noise sways a standing robot.


class EpisodeMetrics(NamedTuple):
    """Each is (episodes, ...), and NaN if it could not be measured. Each scenario kind uses only some of them."""

    has_fallen: Any  # 1 or 0
    rms_torque: Any  # (nu,) [N m]
    time_to_overheat: Any  # (nu,) [s]
    saturated_fraction: Any  # (nu,) of the time
    joint_speed: Any  # (nu,) peak [rad/s]
    limit_hits: Any  # (nu,) count
    strikes: Any  # (len(BODY_PARTS),) count
    strike_force: Any  # (len(BODY_PARTS),) peak [N]
    tracking_ratio: Any  # fraction of the commanded velocity, in the measurement phase
    standing_height: Any  # [m]
    crouch: Any  # of the measurement phase's mean height below the standing height [m]
    max_crouch: Any  # of its minimum height below the standing height [m]
    height_deviation: Any  # in the measurement phase [m]
    height_range: Any  # in the measurement phase [m]
    stopping_distance: Any  # [m]
    settling_time: Any  # [s]
    jitter: Any  # RMS joint speed while standing [rad/s]
    reached: Any  # 1 or 0
    time_to_target: Any  # [s]
    position_error: Any  # [m]


@jit_with_cache
def compute_episode_metrics(
    goal: Goal, status: jax.Array, statistics: EpisodeStatistics, continuous_torque: Any, time_constant: Any
) -> EpisodeMetrics:
    """Compute the metrics of a batch of episodes.

    Args:
        goal: (episodes, ...) each episode's goal.
        status: (episodes,) each episode's final Status.
        statistics: (episodes, ...) from StatisticsRecorder.
        continuous_torque: (nu,) [N m]
        time_constant: (nu,) the thermal time constant [s].

    Returns:
        The metrics of each episode.
    """
    sums, maxima, survived = statistics.sums, statistics.maxima, has_survived(status, statistics)
    nu = sums.torque_squared.shape[-1]
    total = jax.tree.map(lambda x: x.sum(axis=1), sums)
    mean = jax.tree.map(lambda x: (x.T / sums.time.T).T, sums)
    measured_sums, measured_maxima = jax.tree.map(lambda x: x[:, MEASUREMENT_PHASE], (sums, maxima))

    def mask_values(is_valid: jax.Array, values: jax.Array) -> jax.Array:
        return jnp.where(is_valid, values.T, jnp.nan).T

    has_started, reached = total.time > 0, status == Status.REACHED
    rms_torque = mask_values(survived, jnp.sqrt(total.torque_squared / total.time[:, None]))
    standing_height, height = mask_values(survived, mean.height[:, [STANDING_PHASE, MEASUREMENT_PHASE]]).T
    time_since_stop = jnp.arange(1, PATH_LENGTH + 1) * PATH_DT - goal.end[:, MEASUREMENT_PHASE, None]
    is_stopping = time_since_stop > -PATH_DT / 2
    stop_position = statistics.path[jnp.arange(len(status)), is_stopping.argmax(axis=1)]
    distance_from_stop, distance_from_end = (
        jnp.linalg.norm(statistics.path - point[:, None], axis=-1) for point in (stop_position, statistics.position)
    )
    is_unsettled = is_stopping & (distance_from_end > _SETTLED_DISTANCE)
    return EpisodeMetrics(
        has_fallen=jnp.float32(~survived),
        rms_torque=rms_torque,
        time_to_overheat=compute_time_to_overheat(rms_torque, continuous_torque, time_constant),
        saturated_fraction=total.saturated_time / total.time[:, None],
        joint_speed=mask_values(has_started, maxima.joint_speed.max(axis=1)),
        limit_hits=mask_values(has_started, total.contact_count[:, :nu]),
        strikes=mask_values(has_started, total.contact_count[:, nu:]),
        strike_force=mask_values(has_started, maxima.strike.max(axis=1)),
        tracking_ratio=measured_sums.velocity_along_command / measured_sums.command_squared,
        standing_height=standing_height,
        crouch=standing_height - height,
        max_crouch=standing_height + measured_maxima.negated_height,
        height_deviation=jnp.sqrt(jnp.maximum(mean.height_squared[:, MEASUREMENT_PHASE] - height**2, 0)),
        height_range=mask_values(survived, measured_maxima.height + measured_maxima.negated_height),
        stopping_distance=mask_values(survived, jnp.where(is_stopping, distance_from_stop, 0).max(axis=1)),
        settling_time=mask_values(survived, jnp.where(is_unsettled, time_since_stop + PATH_DT, 0).max(axis=1)),
        jitter=mask_values(survived, jnp.sqrt(mean.joint_speed_squared[:, STANDING_PHASE])),
        reached=jnp.float32(reached),
        time_to_target=mask_values(reached, total.time),
        position_error=mask_values(has_started, jnp.linalg.norm(statistics.position - goal.target[:, 0, :2], axis=1)),
    )
