"""Simulates batches of probes as one job, and keeps the result of each."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_gauge.gauge.episode import Episode
from mjx_gauge.gauge.episode_storage import serialize_episode
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.gauge.schedule import make_padded_plan
from mjx_gauge.risks.recorder import EpisodeStatistics, StatisticsRecorder, has_survived
from mjx_gauge.risks.robustness_limits import Probe
from mjx_gauge.world.terrain import Terrain

_PLAN_SIZE_MULTIPLE = 512  # the scheduler compiles once for each plan size


class ProbeResult(NamedTuple):
    """The result of one probe, or of a batch with probes on the first axis."""

    episode: Episode
    status: Any  # a Status
    reported_status: Any  # as `SchedulerState.reported_status`
    steps: Any  # control steps
    statistics: EpisodeStatistics
    has_survived: Any  # bool
    has_tracked: Any  # bool: it survived and followed its commands


class ProbeRunner:
    """Runs probes on `runner`, as the episodes that `make_episode` returns for them."""

    def __init__(self, runner: MultiPlanRunner, make_episode: Callable[[Probe], Episode]) -> None:
        engine = runner.rig.stepper.engine
        self._runner, self._make_episode = runner, make_episode
        self._recorder = StatisticsRecorder(engine.robot, engine.actuators)
        self._plan_size = 0  # it never shrinks, so that later batches compile nothing
        self.rows: dict[Probe, tuple[ProbeResult, int]] = {}  # for each probe that has run: its batch and its index

    def run_probes(self, probes: list[Probe]) -> ProbeResult:
        """Run `probes`, the longest first, and return their results in the order given."""
        episodes = list(map(self._make_episode, probes))
        self._plan_size = max(self._plan_size, len(probes) + -len(probes) % _PLAN_SIZE_MULTIPLE)
        order = np.argsort([-episode.goal.end[-1] for episode in episodes], kind="stable")
        plan = make_padded_plan([episodes[index] for index in order], self._plan_size)
        state = jax.device_get(self._runner.run(plan, self._recorder).ledger)
        survived, tracked = (check(state.status, state.records) for check in (has_survived, self._recorder.passed))
        columns = plan.episodes, state.status, state.reported_status, state.steps, state.records, survived, tracked
        results = ProbeResult._make(_select_rows(jax.device_get(columns), np.argsort(order)))
        self.rows |= {probe: (results, index) for index, probe in enumerate(probes)}
        return results

    def get_result(self, probe: Probe) -> ProbeResult:
        """Return the result of `probe`, which must have run."""
        return _select_rows(*self.rows[probe])


def serialize_result(result: ProbeResult, terrain: Terrain, level: int | None) -> dict[str, Any]:
    """Return the `StoredEpisode` of one probe's `result`, which ran on `terrain` at `level`."""
    position = result.statistics.position if result.statistics.sums.time.any() else None  # not while settling
    failure = "" if result.has_survived else "a fall or a trunk strike"
    return serialize_episode(result.episode, terrain, level, result.reported_status, result.steps, position, failure)


def _select_rows(tree: Any, index: Any) -> Any:
    return jax.tree.map(operator.itemgetter(index), tree)
