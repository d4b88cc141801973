"""From the samples of quality episodes to each cell's score, by pure reductions."""

import functools
import itertools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.compiler import jit_with_cache
from mjx_gauge.gauge.bisection import Bisection
from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.pace import compute_pace
from mjx_gauge.gauge.planner import get_search_indices
from mjx_gauge.gauge.schedule import PlanLayout
from mjx_gauge.gauge.scheduler import SchedulerState
from mjx_gauge.gauge.suite import GOALS, Suite
from mjx_gauge.gauge.suite_recorder import SAMPLE_PERIOD, Samples
from mjx_gauge.results.weighting import NO_LEVEL, STATISTICS, weight_by_level


class CellScores(NamedTuple):
    """The first axis is the suite's cells. Episodes are in the order of `list_quality_episodes`."""

    score: jax.Array  # (cells,)
    level: jax.Array  # (cells,) int32; NO_LEVEL on a terrain without levels
    seed_metrics: jax.Array  # (cells, seeds, len(METRICS), len(STATISTICS)) not weighted by level; 0 at level 0
    episode_status: jax.Array  # (cells, episodes) a Status; WAITING if it was not run, CANCELLED if a fall dropped it
    episode_quality: jax.Array  # (cells, episodes) mean `quality_score`, with the protocol's penalty
    episode_steps: jax.Array  # (cells, episodes) control steps
    search_status: jax.Array  # (cells, LEVELS, search seeds) of the episodes that decided the level; WAITING elsewhere
    search_pace: jax.Array  # the same shape; see `results/level_distribution.py`. 0 elsewhere
    dropped: jax.Array  # (cells,) contacts beyond the engine's capacity, over the quality episodes' substeps


class GoalScores(NamedTuple):
    """Of one seed's episodes of one goal."""

    statistics: jax.Array  # (len(METRICS), len(STATISTICS)) of the pooled samples
    status: jax.Array  # (episodes,) a Status
    quality: jax.Array  # (episodes,) mean `quality_score`


def compute_statistics(values: jax.Array, is_valid: jax.Array) -> jax.Array:
    """Reduce samples to their mean, and to the means of the worst quarter and half.

    Args:
        values: (samples, metrics) from 0 to 1.
        is_valid: (samples,) bool: those to include.

    Returns:
        (metrics, len(STATISTICS)); 0 if no sample is valid.
    """
    # Values in [0, 1] order as their bits do, and XLA sorts integers several times faster.
    bits = jax.lax.bitcast_convert_type(jnp.where(is_valid, jnp.abs(values.T), 2), jnp.int32)
    sorted_values = jax.lax.bitcast_convert_type(jnp.sort(bits, axis=1, stable=False), jnp.float32)
    counts = jnp.maximum(is_valid.sum() // np.array(list(STATISTICS.values()), np.int32), 1)
    is_included = jnp.arange(len(is_valid))[:, None] < jnp.minimum(counts, is_valid.sum())
    return jnp.sum(jnp.where(is_included, sorted_values[..., None], 0), axis=1) / counts


def score_goal(penalises_falls: bool, samples: Samples, status: jax.Array, duration: jax.Array) -> GoalScores:
    """Score one seed's episodes of one goal.

    Args:
        penalises_falls: As in `Protocol`.
        samples: Of those episodes.
        status: (episodes,) how each ended.
        duration: (episodes,) of each goal [s].

    Returns:
        The scores, with the protocol's penalty for a fall.
    """
    has_fallen, count = status >= Status.FELL, samples.sample_count
    if penalises_falls:  # the records hold zeros after the last sample
        count += has_fallen * jnp.maximum(jnp.int32(jnp.round(duration / SAMPLE_PERIOD)) - samples.goal_sample_count, 0)
    else:
        is_after_fall = jnp.cumsum(has_fallen) - has_fallen > 0
        count = jnp.where(is_after_fall, 0, count)
        status = jnp.where(is_after_fall, jnp.int32(Status.CANCELLED), status)
    is_valid = jnp.arange(samples.values.shape[1]) < count[:, None]
    quality = jnp.sum(jnp.where(is_valid, samples.values[..., -1], 0), axis=1) / jnp.maximum(count, 1)
    return GoalScores(compute_statistics(samples.values.reshape(is_valid.size, -1), is_valid.ravel()), status, quality)


@functools.partial(jit_with_cache, static_count=2)
def compute_cell_scores(
    suite: Suite, layout: PlanLayout, duration: jax.Array, state: SchedulerState, bisection: Bisection
) -> CellScores:
    """Reduce the records of a finished rollout to each cell's scores.

    Args:
        suite: The suite that was run.
        layout: Of its plan.
        duration: (rows,) of each episode's goal [s].
        state: The final state, with the records of a `SuiteRecorder`.
        bisection: The results of the level searches.

    Returns:
        The scores, in the order of `suite.cells`.
    """
    chex.assert_equal_shape([duration, state.status])
    cell_count, bounds = len(suite.cells), np.cumsum([0, *(GOALS[goal] for goal in suite.goals)])

    def score_seed(episodes: tuple) -> tuple:
        goals = [jax.tree.map(lambda x, a=a, b=b: x[a:b], episodes) for a, b in itertools.pairwise(bounds)]
        pooled, status, quality = zip(*(score_goal(suite.rules.penalises_falls, *goal) for goal in goals), strict=True)
        return sum(pooled) / len(pooled), jnp.concatenate(status), jnp.concatenate(quality)

    episodes = state.records.samples, state.status[layout.quality], duration[layout.quality]
    by_seed = jax.tree.map(lambda x: x.reshape(-1, bounds[-1], *x.shape[1:]), episodes)
    pooled, status, quality = jax.lax.map(score_seed, by_seed)
    seed_metrics = pooled.reshape(cell_count, len(suite.seeds), *pooled.shape[1:])

    search = get_search_indices(suite)
    fixed_level = np.array(
        [(suite.level or 0) if cell.terrain.has_levels else NO_LEVEL for cell in suite.cells], np.int32
    )
    level = jnp.where(search >= 0, jnp.append(bisection.low, 0)[search], fixed_level)
    reported = state.reported_status
    status = jnp.where(status == Status.FINISHED, reported[layout.quality].reshape(status.shape), status)

    def select_required(values: jax.Array) -> jax.Array:
        by_search = jnp.where(bisection.is_required, values.reshape(bisection.is_required.shape), 0)
        return jnp.pad(by_search, [(0, 1), (0, 0), (0, 0)])[search]

    return CellScores(
        score=weight_by_level(seed_metrics[:, :, -1, -1].mean(axis=1), level),
        level=level,
        seed_metrics=seed_metrics,
        episode_status=status.reshape(cell_count, -1),
        episode_quality=quality.reshape(cell_count, -1),
        episode_steps=state.steps[layout.quality].reshape(cell_count, -1),
        search_status=select_required(reported[layout.search]),
        search_pace=select_required(compute_pace(state.status[layout.search], state.records.pace)),
        dropped=state.dropped[layout.quality].reshape(cell_count, -1).sum(axis=1),
    )
