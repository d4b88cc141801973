"""Runs episodes and aligns their recorded poses with the goal's clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.episode import Episode, Status, table
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.gauge.schedule import Plan
from mjx_gauge.replay.recorder import StepRecorder, compute_max_steps

MAX_POSES = 10_000_000


class Trajectories(NamedTuple):
    qpos: np.ndarray  # (episodes, steps + 1, nq) from the end of settling; the last valid pose repeats after the end
    step_count: np.ndarray  # (episodes,) the control steps completed after settling and before any fall
    has_fallen: np.ndarray  # (episodes,) bool; also true if it diverged


def count_control_steps(seconds: float, dt: float) -> int:
    """Return the number of control steps in a goal of `seconds`, with the rollout's rounding."""
    return math.ceil((seconds - 1e-4) / dt)


def run_trajectories(runner: MultiPlanRunner, episodes: Sequence[Episode], dt: float) -> Trajectories:
    """Run `episodes` on `runner`, whose control period is `dt` [s], and return their poses."""
    plan = Plan(table(episodes))
    recorder = StepRecorder(("clock", "qpos"), plan.rows, compute_max_steps(episodes, dt))
    if (pose_count := plan.rows * recorder.max_steps) > MAX_POSES:
        raise InputError(f"This run records {pose_count:,} poses, and the limit is {MAX_POSES:,}. Give fewer episodes.")
    state = jax.device_get(runner.run(plan, recorder).ledger)
    arrays, has_fallen = state.records.arrays, state.status != Status.FINISHED
    settling_steps, valid_steps = np.sum(arrays["clock"] < 0, axis=1), state.steps - has_fallen
    goal_steps = np.arange(count_control_steps(float(plan.episodes.goal.end.max()), dt) + 1)
    indices = np.clip(settling_steps[:, None] - 1 + goal_steps, 0, np.maximum(valid_steps - 1, 0)[:, None])
    qpos = arrays["qpos"][np.arange(plan.rows)[:, None], indices]
    return Trajectories(qpos, np.maximum(valid_steps - settling_steps, 0), has_fallen)
