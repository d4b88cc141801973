"""The scheduler, driven with synthetic outcomes, against a sequential Python bisection."""

import functools

import jax
import numpy as np
import pytest

from mjx_gauge.gauge.bisection import bisect_levels
from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.planner import make_plan
from mjx_gauge.gauge.rollout import BatchLayout
from mjx_gauge.gauge.scheduler import Scheduler, SchedulerState, WorkerLimits
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.gauge.suite_recorder import SampleRecorder


def bisect_sequentially(reached):
    """Return the level, and which (level, seed) episodes are needed, with seeds run in order."""
    low, high, used = 0, len(reached), np.zeros(reached.shape, bool)
    while low < high:
        middle, seeds = (low + high + 1) // 2, reached.shape[1]
        for k in range(1, seeds + 1):
            used[middle - 1, k - 1], passes = True, reached[middle - 1, :k].sum()
            if passes / seeds >= 0.8 or (passes + seeds - k) / seeds < 0.8:
                break
        low, high = (middle, high) if reached[middle - 1].mean() >= 0.8 else (low, middle - 1)
    return low, used


def test_every_pattern_of_passed_levels():
    reached = (np.arange(1024)[:, None] >> np.arange(10) & 1).astype(bool)[..., None]
    bisection = jax.jit(bisect_levels)(reached, ~reached)
    assert bisection.low.tolist() == bisection.high.tolist() == [bisect_sequentially(values)[0] for values in reached]


@pytest.mark.parametrize("level_count", [1, 2, 16, 110])
def test_any_number_of_levels(level_count):
    reached = np.random.default_rng(level_count).random((200, level_count, 3)) < 0.8
    bisection = jax.jit(bisect_levels)(reached, ~reached)
    levels, is_used = zip(*map(bisect_sequentially, reached), strict=True)
    assert bisection.low.tolist() == bisection.high.tolist() == list(levels)
    np.testing.assert_array_equal(bisection.is_required, is_used)


@pytest.mark.parametrize(
    ("seeds", "num_envs", "speculative"),
    [(5, 7, False), (5, 24, True), (5, 1024, True), (3, 64, True), (15, 200, True)],
)
def test_any_completion_order_gives_the_result_of_sequential_bisection(seeds, num_envs, speculative):
    suite = Suite(terrains=["flat", "wave"], frictions=np.linspace(0.1, 1, 10), seeds=0, search_seeds=range(seeds))
    plan, rng = make_plan(suite), np.random.default_rng(num_envs)
    reached = rng.random((10, 10, seeds)) < rng.choice([0.3, 0.8, 0.95], (10, 10, 1))
    reached[0] = False
    outcome = np.pad(
        np.where(reached.ravel(), Status.REACHED, Status.FELL),
        (0, plan.rows - plan.search_episode_count),
        constant_values=3,
    )
    scheduler = Scheduler(SampleRecorder(1), speculative, 0.02)
    assign = jax.jit(functools.partial(scheduler.assign_episodes, jax.device_put(plan)))

    state, episode_index = SchedulerState.create(plan.rows, None), np.full(num_envs, plan.rows, np.int32)
    start_counts, amplitude = np.zeros(plan.rows, int), np.zeros(plan.rows)
    while True:
        state, assignments, progress = jax.device_get(assign(state, episode_index, WorkerLimits(num_envs, 1)))
        if not progress.open_count:
            break
        episode_index, status = assignments.episode_index, state.status.copy()
        np.add.at(start_counts, episode_index[assignments.needs_reset], 1)
        amplitude[episode_index[assignments.needs_reset]] = assignments.episodes.domain_params.surface.wave_amplitude[
            assignments.needs_reset
        ]
        ended_indices = episode_index[~assignments.is_idle & (rng.random(num_envs) < 0.4)]
        status[ended_indices] = outcome[ended_indices]
        state = state._replace(status=status)

    levels, used = (np.array(values) for values in zip(*map(bisect_sequentially, reached), strict=True))
    bisection = jax.jit(scheduler.get_bisection)(plan, state)
    np.testing.assert_array_equal(bisection.low, levels)
    np.testing.assert_array_equal(bisection.is_required, used)
    assert start_counts.max() == 1
    if not speculative:
        np.testing.assert_array_equal(start_counts[plan.layout.search], used.ravel())
    # Quality episodes ran once, at the level found, and not at level 0.
    at_level = np.repeat([*[0] * 10, *levels], 14)
    np.testing.assert_array_equal(start_counts[plan.layout.quality], np.repeat([*[1] * 10, *(levels > 0)], 14))
    np.testing.assert_allclose(amplitude[plan.layout.quality], 0.02 * at_level, rtol=1e-6)


@pytest.mark.parametrize(
    ("num_envs", "levels", "seeds"), [(4096, range(1, 11), 5), (1024, [2, 5, 8], 5), (640, [5], 5), (64, [5], 2)]
)
def test_speculation_fills_the_idle_envs(num_envs, levels, seeds):
    plan = jax.device_put(make_plan(Suite()))
    state, episode_index = SchedulerState.create(plan.rows, None), np.full(num_envs, plan.rows, np.int32)
    status = jax.jit(Scheduler(SampleRecorder(1), True, 0.02).assign_episodes)(
        plan, state, episode_index, WorkerLimits(num_envs, 1)
    )[0].status
    started = np.reshape(status[plan.layout.search] == Status.RUNNING, (54, 10, 5)).any(axis=0)
    assert (np.flatnonzero(started.any(axis=1)) + 1).tolist() == list(levels)
    assert started[4].sum() == seeds


@pytest.mark.parametrize("batch", [1, 5, 64, 65, 100, 4096])
@pytest.mark.parametrize("on_cpu", [True, False])
def test_active_envs_never_exceed_the_batch(batch, on_cpu):
    layout = BatchLayout.for_plan(make_plan(Suite()), batch, on_cpu=on_cpu, threads=8, devices=1, speculative=True)
    capacities = [layout.get_capacity(worker) for worker in range(layout.worker_count)]
    assert sum(capacities) == min(batch, layout.worker_count * layout.num_envs)
    assert 1 <= min(capacities) <= max(capacities) <= layout.num_envs
