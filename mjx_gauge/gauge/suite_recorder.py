"""What a benchmark run keeps of its episodes: metric samples and the diagnostic episodes' steps."""

import dataclasses
from typing import NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.gauge.diagnostic_episodes import Trajectory, TrajectoryRecorder
from mjx_gauge.gauge.episode import count_max_steps
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.pace import PaceRecords, init_pace_records, record_pace
from mjx_gauge.gauge.schedule import Plan, Recorder
from mjx_gauge.gauge.stepper import SAMPLE_SUBSTEPS
from mjx_gauge.results.weighting import METRICS
from mjx_gauge.world.model_settings import PHYSICS_DT

SAMPLE_PERIOD = SAMPLE_SUBSTEPS * PHYSICS_DT  # [s]


class Samples(NamedTuple):
    """The metric samples of a plan's quality episodes."""

    values: jax.Array  # (episodes, capacity, len(METRICS))
    sample_count: jax.Array  # (episodes,) the number of samples
    goal_sample_count: jax.Array  # (episodes,) the number that were taken after settling


@dataclasses.dataclass(frozen=True)
class SampleRecorder(Recorder):
    """Records the `Samples` of the quality section of a plan."""

    capacity: int  # the maximum number of samples of one episode
    reads_details = False

    @classmethod
    def for_plan(cls, plan: Plan) -> "SampleRecorder":
        """Size a recorder.

        Args:
            plan: Its search episodes are not sampled.

        Returns:
            A recorder with the capacity for the longest other episode.
        """
        return cls(count_max_steps(float(np.max(plan.episodes.goal.end[plan.search_episode_count :])), SAMPLE_PERIOD))

    @override
    def blank(self, plan: Plan, frame: Frame) -> Samples:
        counts = jnp.zeros(len(plan.episodes.key[plan.layout.quality]), jnp.int32)
        return Samples(jnp.zeros((len(counts), self.capacity, len(METRICS)), jnp.float32), counts, counts)

    @override
    def record(self, plan: Plan, records: Samples, rows: jax.Array, frames: Frame) -> Samples:
        index = rows - plan.layout.quality.start
        index = jnp.where((index >= 0) & (frames.sample >= 0), index, plan.rows)
        return Samples(
            records.values.at[index, frames.sample].set(frames.metrics, mode="drop"),
            records.sample_count.at[index].add(1, mode="drop"),
            records.goal_sample_count.at[index].add(jnp.int32(frames.clock >= 0), mode="drop"),
        )


class SuiteRecords(NamedTuple):
    samples: Samples
    diagnostic_episodes: Trajectory
    pace: PaceRecords


@dataclasses.dataclass(frozen=True)
class SuiteRecorder(Recorder):
    """A `Recorder` for a plan from `make_plan`: metric samples, diagnostic steps and the search's pace."""

    samples: SampleRecorder
    diagnostic_episodes: TrajectoryRecorder
    reads_details = False

    @classmethod
    def for_plan(cls, plan: Plan, control_dt: float) -> "SuiteRecorder":
        """Size a recorder.

        Args:
            plan: From `make_plan`.
            control_dt: The contract's control period [s].

        Returns:
            A recorder with the capacity for every quality and diagnostic episode.
        """
        return cls(SampleRecorder.for_plan(plan), TrajectoryRecorder(control_dt))

    @override
    def blank(self, plan: Plan, frame: Frame) -> SuiteRecords:
        return SuiteRecords(
            self.samples.blank(plan, frame), self.diagnostic_episodes.blank(frame), init_pace_records(plan)
        )

    @override
    def record(self, plan: Plan, records: SuiteRecords, rows: jax.Array, frames: Frame) -> SuiteRecords:
        return SuiteRecords(
            self.samples.record(plan, records.samples, rows, frames),
            self.diagnostic_episodes.record(plan, records.diagnostic_episodes, rows, frames),
            record_pace(plan, records.pace, rows, frames),
        )
