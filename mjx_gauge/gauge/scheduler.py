"""The assignment of a plan's episodes to environments.

Every search advances as soon as its own episodes end, and other episodes fill the idle environments.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mjx_gauge.gauge.bisection import Bisection, bisect_levels
from mjx_gauge.gauge.episode import Episode, Status
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.schedule import Plan, Recorder
from mjx_gauge.gauge.stuck import ProgressRecords, mark_stuck_episodes, record_progress
from mjx_gauge.results.weighting import count_required_passes
from mjx_gauge.world.terrain import LEVELS

# Episodes with a lower value start first. A speculative one adds its level's `Bisection.lookahead`.
_REQUIRED_PRIORITY, _CRITICAL_PATH_PRIORITY, _QUALITY_PRIORITY, _SPECULATIVE_PRIORITY = range(4)


class SchedulerState(NamedTuple):
    """The progress of every episode of a plan."""

    status: jax.Array  # (rows,) int32, a Status
    steps: jax.Array  # (rows,) the number of control steps taken
    dropped: jax.Array  # (rows,) the number of contacts beyond the engine's capacity, over all substeps
    progress: ProgressRecords
    records: Any  # the recorder's

    @classmethod
    def create(cls, episode_count: int, records: Any) -> "SchedulerState":
        """Return the state of `episode_count` episodes that have not started, with the recorder's blank `records`."""
        status, steps, dropped = jnp.zeros((3, episode_count), jnp.int32)
        return cls(status, steps, dropped, ProgressRecords(*jnp.zeros((2, episode_count), jnp.float32)), records)

    @property
    def reported_status(self) -> jax.Array:
        """(rows,) `status` as results name it, with STUCK in place of FINISHED for an episode without progress."""
        return mark_stuck_episodes(self.status, self.progress)


class WorkerLimits(NamedTuple):
    """What bounds the number of episodes that one worker takes."""

    max_active_envs: Any  # () int32, of this worker
    worker_count: Any  # () int32; the open episodes are divided evenly between the workers


class EnvAssignments(NamedTuple):
    """What each environment of one worker runs in the next chunk."""

    episode_index: jax.Array  # (num_envs,) int32; `plan.rows` for an idle environment
    needs_reset: jax.Array  # (num_envs,) bool: the episode starts in this chunk
    is_idle: jax.Array  # (num_envs,) bool
    episodes: Episode


class SchedulerProgress(NamedTuple):
    open_count: jax.Array  # () episodes that are runnable and have not ended; 0 when the plan is done
    active_env_count: jax.Array  # () in these assignments
    remaining_time: jax.Array  # () an estimate of the simulated time of all unfinished episodes [s]


@dataclasses.dataclass(frozen=True)
class Scheduler:
    """Pure functions of a plan and a `SchedulerState`."""

    recorder: Recorder
    speculative: bool  # whether to run search episodes that bisection may turn out not to need
    control_dt: float  # [s]

    def get_bisection(self, plan: Plan, state: SchedulerState) -> Bisection:
        """Return the state of each search of `plan`, from the episodes that have ended in `state`."""
        has_ended, has_passed = state.status >= Status.FINISHED, self.recorder.passed(state.status, state.records)
        outcomes = (has_ended & has_passed, has_ended & ~has_passed)
        return bisect_levels(*(x[plan.layout.search].reshape(plan.search_shape) for x in outcomes))

    def record_chunk(
        self, plan: Plan, state: SchedulerState, episode_index: jax.Array, frames: Frame
    ) -> SchedulerState:
        """Record one chunk of control steps.

        Args:
            plan: The plan that is running.
            state: The state before the chunk.
            episode_index: (num_envs,) the episode that each environment ran; `plan.rows` for an idle one.
            frames: With the leading axes (steps, num_envs).

        Returns:
            The state after the chunk.
        """
        rows = jnp.where(frames.live, episode_index, plan.rows)
        return SchedulerState(
            status=state.status.at[episode_index].set(frames.status[-1], mode="drop"),
            steps=state.steps.at[episode_index].add(frames.live.sum(0, jnp.int32), mode="drop"),
            dropped=state.dropped.at[episode_index].add((frames.dropped * frames.live).sum(0), mode="drop"),
            progress=record_progress(state.progress, episode_index, frames, self.control_dt),
            records=self.recorder.record(plan, state.records, rows, frames),
        )

    def assign_episodes(
        self, plan: Plan, state: SchedulerState, episode_index: jax.Array, limits: WorkerLimits
    ) -> tuple[SchedulerState, EnvAssignments, SchedulerProgress]:
        """Cancel one worker's episodes that are no longer needed, and assign waiting ones to its idle environments.

        Args:
            plan: The plan that is running.
            state: The state after `record_chunk`.
            episode_index: (num_envs,) the episode that each environment ran; `plan.rows` for an idle one.
            limits: This worker's.

        Returns:
            The updated state, the assignments for the next chunk, and the progress of the whole plan.
        """
        bisection = self.get_bisection(plan, state)
        total_env_count = limits.max_active_envs * limits.worker_count
        is_runnable, priority, remaining_time = self._compute_priorities(plan, state, bisection, total_env_count)
        is_running = (state.status == Status.RUNNING).at[episode_index].get(mode="fill", fill_value=False)
        continues = is_running & is_runnable.at[episode_index].get(mode="fill", fill_value=False)
        cancelled_index = jnp.where(is_running & ~continues, episode_index, plan.rows)
        status = state.status.at[cancelled_index].set(Status.CANCELLED, mode="drop")

        # Episodes of equal priority start in table order, which keeps equal terrains together.
        sort_key = jnp.float32(priority * plan.rows + jnp.arange(plan.rows))
        is_waiting = is_runnable & (status == Status.WAITING)
        _, queue = jax.lax.top_k(jnp.where(is_waiting, -sort_key, -jnp.inf), min(len(episode_index), plan.rows))
        open_count = jnp.sum(is_runnable & (status <= Status.RUNNING))
        free_count = jnp.minimum(limits.max_active_envs, -(-open_count // limits.worker_count)) - continues.sum()
        queue_index = jnp.cumsum(~continues) - 1
        needs_reset = ~continues & (queue_index < jnp.minimum(free_count, is_waiting.sum()))
        episode_index = jnp.where(continues, episode_index, plan.rows)
        episode_index = jnp.where(needs_reset, queue.at[queue_index].get(mode="clip"), episode_index)
        is_active = needs_reset | continues
        return (
            state._replace(status=status.at[episode_index].set(Status.RUNNING, mode="drop")),
            EnvAssignments(episode_index, needs_reset, ~is_active, _gather_episodes(plan, bisection, episode_index)),
            SchedulerProgress(open_count, is_active.sum(), remaining_time),
        )

    def _compute_priorities(
        self, plan: Plan, state: SchedulerState, bisection: Bisection, total_env_count: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return (rows,) whether each episode is runnable, (rows,) its priority, and the remaining time [s]."""
        searches, others = plan.layout.search, slice(plan.layout.search.stop, None)
        failed_all_levels = jnp.zeros(plan.rows - plan.search_episode_count, bool)
        is_ready = ~failed_all_levels
        if plan.level_terrains is not None:
            search = plan.level_terrains.search[others]
            failed_all_levels = (search >= 0) & (bisection.high[search] == 0)
            is_ready = (search < 0) | ((bisection.low == bisection.high)[search] & ~failed_all_levels)

        if plan.unpadded_rows is not None:
            is_ready &= jnp.arange(plan.search_episode_count, plan.rows) < plan.unpadded_rows

        duration = plan.episodes.goal.end[:, -1]
        # Of each search, if every level that remains to be tested took one whole time limit.
        serial_time = jnp.log2(bisection.high - bisection.low + 1.0) * duration[searches][:: LEVELS * plan.seeds]
        # An episode that passes ends in about a third of its time limit, and a level that fails needs fewer seeds.
        search_time = serial_time.sum() * count_required_passes(plan.seeds) / 2
        is_done = failed_all_levels | (state.status[others] >= Status.FINISHED)
        remaining_time = search_time + jnp.where(is_done, 0, duration[others] + 1).sum()

        is_runnable, priority = bisection.is_required, jnp.full(plan.search_shape, _REQUIRED_PRIORITY, jnp.int32)
        if self.speculative:
            is_runnable, lookahead = bisection.is_possible, bisection.lookahead[..., None]
            # A search that would outlast all other work starts all seeds of its current level together.
            is_critical = (2 * serial_time > remaining_time / total_env_count)[:, None, None] & (lookahead == 0)
            speculative_priority = jnp.where(is_critical, _CRITICAL_PATH_PRIORITY, _SPECULATIVE_PRIORITY + lookahead)
            priority = jnp.where(bisection.is_required, priority, speculative_priority)
        priority = jnp.concatenate([priority.ravel(), jnp.full(len(is_ready), _QUALITY_PRIORITY, jnp.int32)])
        return jnp.concatenate([is_runnable.ravel(), is_ready]), priority, remaining_time


def _gather_episodes(plan: Plan, bisection: Bisection, episode_index: jax.Array) -> Episode:
    """Return the episodes at `episode_index`. One that waited for a search gets the terrain of the level found."""
    episodes = jax.tree.map(lambda x: x.at[episode_index].get(mode="clip"), plan.episodes)
    if plan.level_terrains is None:
        return episodes
    search = plan.level_terrains.search.at[episode_index].get(mode="clip")

    def select_level(default: jax.Array, by_level: jax.Array) -> jax.Array:
        has_search = jnp.expand_dims(search >= 0, range(1, default.ndim))
        return jnp.where(has_search, by_level[search, bisection.low[search] - 1], default)

    surface = jax.tree.map(select_level, episodes.domain_params.surface, plan.level_terrains.surface)
    domain_params = episodes.domain_params._replace(surface=surface)
    return episodes._replace(domain_params=domain_params, spawn=select_level(episodes.spawn, plan.level_terrains.spawn))
