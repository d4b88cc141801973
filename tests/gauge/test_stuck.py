import types

import jax
import numpy as np
import pytest

from mjx_gauge.gauge.episode import Status, episode
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.gauge.stuck import ProgressRecords, mark_stuck_episodes, record_progress
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.limits.batch_runner import run_episodes
from mjx_gauge.risks.probe_runner import ProbeRunner, serialize_result
from mjx_gauge.world.terrain import load_terrain

CONTROL_DT, CHUNK_STEPS = 0.02, 20
FORWARD, BACKWARD, TURN, STILL = (1, 0, 0), (-1, 0, 0), (0, 0, 1.5), (0, 0, 0)


@jax.jit
def record_chunk(records, command, velocity, is_live):
    trace = types.SimpleNamespace(qvel=jax.numpy.pad(velocity[:, None, None, 2:], [(0, 0)] * 3 + [(5, 0)]))
    frames = Frame(*[None] * len(Frame._fields))._replace(
        live=is_live[:, None], command=command[:, None], lin_vel=velocity[:, None], trace=trace
    )
    return record_progress(records, np.int32([0]), frames, CONTROL_DT)


def classify_episode(phases, status=Status.FINISHED):
    """`phases` holds (duration [s], command, actual vx, vy and yaw rate)."""
    steps = np.float32([[*pair] for duration, *pair in phases for _ in range(round(duration / CONTROL_DT))])
    padded = np.pad(steps, [(0, -len(steps) % CHUNK_STEPS), (0, 0), (0, 0)], constant_values=np.nan)
    records = ProgressRecords(*np.zeros((2, 1), np.float32))
    for chunk in padded.reshape(-1, CHUNK_STEPS, 2, 3):
        records = record_chunk(records, chunk[:, 0], chunk[:, 1], np.isfinite(chunk[:, 0, 0]))
    return mark_stuck_episodes(np.int32([status]), records).item()


@pytest.mark.parametrize(
    "phases",
    [
        [(5, FORWARD, STILL), (2.1, STILL, STILL)],
        [(2, FORWARD, FORWARD), (3, FORWARD, STILL)],
        [(5, TURN, STILL)],
        *([(2, FORWARD, FORWARD), (duration, FORWARD, (0.05, 0, 0))] for duration in (4, 5, 6, 7)),  # it creeps
        [(5, FORWARD, (0, 0.5, 1))],  # it slides along an obstacle
        [(2, FORWARD, FORWARD), *[(0.8, FORWARD, (-0.6, 0, 0)), (0.8, FORWARD, (0.6, 0, 0))] * 4],  # it slips back
    ],
)
def test_no_progress_until_the_end_is_stuck(phases):
    assert classify_episode(phases) == Status.STUCK


@pytest.mark.parametrize(
    "phases",
    [
        [(20, STILL, STILL)],
        [(4, FORWARD, FORWARD), (0.8, FORWARD, BACKWARD)],
        [(20, FORWARD, (0.2, 0, 0))],
        [(5, TURN, (0, 0, 0.5))],
        [(3, FORWARD, STILL), (3, BACKWARD, BACKWARD)],
        [(3, FORWARD, BACKWARD), (3, BACKWARD, BACKWARD)],
        [(4, FORWARD, FORWARD), (1.5, FORWARD, STILL)],
    ],
)
def test_slow_standing_or_recovered_robot_has_finished(phases):
    assert classify_episode(phases) == Status.FINISHED


@pytest.mark.parametrize("status", [Status.REACHED, Status.FELL, Status.DIVERGED, Status.CANCELLED])
def test_other_statuses_are_kept(status):
    assert classify_episode([(5, FORWARD, STILL)], status) == status


def test_stored_episode_of_a_motionless_policy_is_stuck(bundled):
    """`envelope`, `worst-case` and `risks` store their episodes through these two runners."""
    policy, params = bundled
    runner = MultiPlanRunner.create(jax.tree.map(np.zeros_like, params), policy, Suite(), strikes=True)
    flat = load_terrain("flat")
    episodes = [episode(("stuck",), sequence(Phase(3, command)), flat) for command in (FORWARD, STILL)]
    outcomes = run_episodes(runner, episodes)
    assert [outcome.serialize(flat, None)["status"] for outcome in outcomes] == ["stuck", "finished"]
    probe_runner = ProbeRunner(runner, episodes.__getitem__)
    probe_runner.run_probes([0, 1])
    stored = [serialize_result(probe_runner.get_result(index), flat, None) for index in (0, 1)]
    assert [entry["status"] for entry in stored] == ["stuck", "finished"]
