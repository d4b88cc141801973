"""Runs episodes and records every control step."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.compiler import jit_with_cache
from mjx_gauge.gauge.episode import Episode, count_max_steps, get_status_name
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.schedule import Plan, Recorder, make_padded_plan
from mjx_gauge.gauge.scores import score_goal
from mjx_gauge.gauge.suite_recorder import SampleRecorder, Samples

STATE_NAMES = ("clock", "command", "qpos", "qvel", "lin_vel")
SIGNAL_NAMES = ("observation", "action", "target", "torque", "foot_force")


class EpisodeTrajectory(NamedTuple):
    """One run of an episode."""

    status: str  # as the rollout ended it
    reported_status: str  # as results name it: `stuck` in place of `finished` if it made no progress
    quality: float
    arrays: dict[str, np.ndarray]  # (steps, ...) each; see `_extract_arrays`


class StepRecords(NamedTuple):
    arrays: dict[str, Any]  # (episode_count, max_steps, ...) each; zero after an episode's end
    samples: Samples | None


def _extract_arrays(frames: Frame, names: Sequence[str]) -> dict[str, jax.Array]:
    trace = frames.trace
    arrays = {
        "clock": frames.clock,  # the goal's, at the step's start [s]; negative while settling
        "command": frames.command,  # (3,) vx, vy [m/s], yaw rate [rad/s]; base frame
        "qpos": trace.qpos[..., -1, :],  # (nq,) after the step
        "qvel": trace.qvel[..., -1, :],  # (nv,)
        "lin_vel": frames.lin_vel,  # (3,) [m/s]; base frame
        "torque": trace.torque[..., -1, :],  # (nu,) [N m]
        "foot_force": trace.foot_normal[..., -1, :],  # (foot_count,) [N]
        **frames.decision._asdict(),
    }
    return {name: arrays[name] for name in names}


@dataclasses.dataclass(frozen=True)
class StepRecorder(Recorder):
    """Records named arrays at every control step of a plan's first `episode_count` episodes."""

    names: tuple[str, ...]  # from STATE_NAMES and SIGNAL_NAMES
    episode_count: int
    max_steps: int
    samples: SampleRecorder | None = None  # also records the metric samples, which give the quality

    @property
    def reads_details(self) -> bool:
        return any(name in SIGNAL_NAMES for name in self.names)

    @override
    def blank(self, plan: Plan, frame: Frame) -> StepRecords:
        shapes = jax.eval_shape(lambda frame: _extract_arrays(frame, self.names), frame)
        arrays = {
            name: jnp.zeros((self.episode_count, self.max_steps, *x.shape), x.dtype) for name, x in shapes.items()
        }
        return StepRecords(arrays, self.samples.blank(plan, frame) if self.samples else None)

    @override
    def record(self, plan: Plan, records: Any, rows: jax.Array, frames: Frame) -> StepRecords:
        values = _extract_arrays(frames, self.names)
        arrays = {name: x.at[rows, frames.step].set(values[name], mode="drop") for name, x in records.arrays.items()}
        return StepRecords(arrays, self.samples.record(plan, records.samples, rows, frames) if self.samples else None)


def compute_max_steps(episodes: Sequence[Episode], control_dt: float) -> int:
    """Bound the length of several episodes.

    Args:
        episodes: At least one.
        control_dt: The control period [s].

    Returns:
        The maximum number of control steps of the longest, including settling.
    """
    return count_max_steps(max(float(episode.goal.end[-1]) for episode in episodes), control_dt)


def record_episodes(
    rig: Rig,
    params: Any,
    episodes: Sequence[Episode],
    *,
    signals: bool,
    episode_count: int = 0,
) -> list[EpisodeTrajectory]:
    """Run episodes and record their trajectories.

    Args:
        rig: The policy on its engine.
        params: The policy's weights.
        episodes: The episodes to run.
        signals: Whether to record SIGNAL_NAMES as well as STATE_NAMES.
        episode_count: The plan is padded to this size.

    Returns:
        A trajectory for each of `episodes`.
    """
    plan = make_padded_plan(episodes, episode_count)
    recorder = StepRecorder(
        names=STATE_NAMES + SIGNAL_NAMES * signals,
        # A power of two, so that plans of similar size share a compiled scheduler.
        episode_count=min(plan.rows, max(16, 1 << (len(episodes) - 1).bit_length())),
        max_steps=compute_max_steps(episodes, rig.contract.control_dt),
        samples=SampleRecorder.for_plan(plan),
    )
    state = rig.run(params, plan, recorder).ledger
    penalises_falls, durations = rig.stepper.protocol.penalises_falls, plan.episodes.goal.end[:, -1]
    quality = np.asarray(_compute_quality(penalises_falls, state.records.samples, state.status, durations))
    state = jax.device_get(state)
    status, reported_status = state.status, state.reported_status
    return [
        EpisodeTrajectory(
            status=get_status_name(status[index]),
            reported_status=get_status_name(reported_status[index]),
            quality=float(quality[index]),
            arrays={name: values[index, : state.steps[index]] for name, values in state.records.arrays.items()},
        )
        for index in range(len(episodes))
    ]


@functools.partial(jit_with_cache, static_count=1)
def _compute_quality(penalises_falls: bool, *arguments: Any) -> jax.Array:
    """Return (episodes,). Each episode is scored as a separate goal, so that a fall cancels no other episode."""
    goals = jax.tree.map(lambda x: x[:, None], arguments)
    return jax.vmap(lambda *goal: score_goal(penalises_falls, *goal).quality[0])(*goals)
