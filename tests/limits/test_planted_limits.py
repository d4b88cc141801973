"""Both searches on the bundled policy with planted faults, so that the right answers are known."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from mjx_gauge import Policy
from mjx_gauge.limits import measure_envelope, search_worst_case
from mjx_gauge.replay.rerun import rerun_stored_episode
from mjx_gauge.report.limit_tables import build_envelope_rows, summarize_envelope_falls
from mjx_gauge.world.terrain import load_terrain

TRAINING_RANGES = {"vx": [-1, 1], "vy": [-0.5, 0.5], "yaw_rate": [-1, 1]}


@pytest.fixture(scope="module")
def faulty_policy(bundled):
    """Its params are the network's and the fault's threshold on vx, so that all tests share one compiled program."""
    policy, carry = bundled[0], bundled[0].initial_state(bundled[1]).carry
    command_term = policy.contract.observations[0]
    assert command_term.term == "command"

    def apply(params, observation):
        network_params, max_vx = params
        vx, vy, yaw_rate = observation[:3] / jnp.array(command_term.scale)
        action, _ = policy.infer(network_params, observation.at[1].multiply(vy > -0.55), carry)
        has_collapsed = (vx > max_vx) | (jnp.abs(vx + 0.8) < 0.01) | (jnp.abs(yaw_rate) > 1.7)
        return jnp.where(has_collapsed, jnp.tile(jnp.array([0.0, 4.0, -6.0]), 4), action)  # folds the legs

    return Policy(apply, dataclasses.replace(policy.contract, command_ranges=TRAINING_RANGES))


@pytest.fixture(scope="module")
def params(bundled):
    return bundled[1], np.float32(0.65)


@pytest.fixture(scope="module")
def envelope(faulty_policy, params):
    return measure_envelope(params, faulty_policy, frictions=1, seeds=0)


def test_the_envelope_has_the_planted_limits(envelope):
    limits, directions = envelope.limits["flat"], {tuple(item.direction): item for item in envelope.cells[0].directions}
    assert limits["vx"] == [-0.7, 0.6]  # -0.8 is the only backward command that falls
    assert limits["yaw_rate"] == [-1.6, 1.6]
    assert (directions[1, 0, 0].cause, directions[1, 0, 0].fall.command) == ("fall", [0.7, 0, 0])
    assert directions[1, 0, 0].velocity[0] == pytest.approx(0.6, abs=0.3)
    assert -0.5 <= limits["vy"][0] <= 0
    assert (directions[0, -1, 0].cause, directions[0, -1, 0].fall) == ("tracking", None)
    assert build_envelope_rows(envelope)[1][3] == "-0.7! to 0.6!"
    assert summarize_envelope_falls(envelope).endswith("and 2 outside.")
    for axis, (low, high) in envelope.combined_limits["flat"].items():
        assert limits[axis][0] <= low <= 0 <= high <= limits[axis][1]


def test_a_named_fall_is_repeated_exactly_and_another_run_is_marked(envelope, faulty_policy, params):
    def rerun(params):
        name = "envelope-flat-seed0-friction1-vx0.7"
        return rerun_stored_episode(envelope, name, load_terrain("flat"), faulty_policy, params, signals=False)

    recording = rerun(params)
    assert not recording.difference
    assert recording.arrays["qpos"][recording.arrays["clock"] > 0, 2].min() < 0.15
    assert "not the run that was measured" in rerun((params[0], np.float32(5))).difference


def test_the_search_finds_the_planted_command(faulty_policy, params):
    # A reversal of (-0.15, 0.15) m/s is a change of 0.3 m/s, which has severity 0.15.
    worst_case = search_worst_case((params[0], np.float32(0.15)), faulty_policy, budget=400)
    failure = worst_case.failures[0]
    assert 0.15 <= failure.severity < 0.25
    assert failure.main_cause == "command change"
    assert (failure.fall_rate, failure.factors["command change"].fall_rate_without) == (1, 0)
    assert sum(factor.share for factor in failure.factors.values()) == pytest.approx(1, abs=1e-3)
    assert max(vx for vx, _, _ in worst_case.episodes[failure.episode].commands) > 0.15


def test_a_policy_that_cannot_stand_has_no_envelope_and_severity_0(faulty_policy, params):
    collapsed = params[0], np.float32(-9)
    envelope = measure_envelope(collapsed, faulty_policy, frictions=1, seeds=0)
    assert envelope.limits == envelope.combined_limits == {"flat": {axis: [0, 0] for axis in TRAINING_RANGES}}
    (failure,) = search_worst_case(collapsed, faulty_policy, budget=100).failures
    assert failure.severity == 0
