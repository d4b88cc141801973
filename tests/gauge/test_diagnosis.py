import dataclasses
import json

import chex
import jax
import numpy as np
import pytest

from bench import leaderboard
from bench.contract_faults import FAULTS, is_named, run_with_fault
from mjx_gauge import Policy, Suite, evaluate
from mjx_gauge.check.gait import preflight
from mjx_gauge.check.io_permutation import permute_policy_io
from mjx_gauge.check.search import run_diagnostic_episodes, try_alternatives
from mjx_gauge.cli import table
from mjx_gauge.gauge.diagnosis import describe_diagnosis, find_faults, get_contract_properties
from mjx_gauge.gauge.diagnostic_episodes import COMMANDS, DIAGNOSTIC_EPISODE_COUNT, Motion
from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.feedback import Feedback, compute_stance

TINY = Suite(terrains="flat", frictions=0.8, seeds=0, goals="max_velocity")


def replace_scales(contract, **scales):
    terms = [dataclasses.replace(term, scale=scales.get(term.name, term.scale)) for term in contract.observations]
    return dataclasses.replace(contract, observations=terms)


def find_faults_in_numpy_and_xla(*args):
    with np.errstate(all="ignore"):
        diagnosis = find_faults(*args)
    chex.assert_trees_all_close(diagnosis, jax.jit(find_faults)(*args), rtol=1e-4, atol=1e-6)
    return diagnosis


def list_axis_labels(faults):
    return [fault["message"].partition(":")[0] for fault in faults if fault["term"]]


@pytest.mark.parametrize("name", [name for name in FAULTS if name != "yaw rate times 0.5"])
def test_a_fault_that_the_contract_does_not_show_is_named(bundled, name):
    fault, label = FAULTS[name]
    gait = run_with_fault(*bundled, **fault)
    assert not gait.passed
    assert is_named(gait, label), gait.summary


@pytest.mark.parametrize(
    ("scales", "expected"),
    [
        ({}, []),
        ({"command": [1, -1, 1]}, ["command vy flipped"]),
        ({"command": [-1, 1, 1]}, ["command vx flipped"]),
        ({"command": [1, 0.5, 1]}, ["command vy mis-scaled"]),
        ({"command": [1, 1, 0.5]}, ["command yaw rate mis-scaled"]),
        ({"command": [1, 0, 0]}, ["command vy zeroed", "command yaw rate zeroed"]),
        ({"projected_gravity": [1, 1, -1]}, ["gravity z flipped"]),
        ({"projected_gravity": -1}, ["gravity x flipped", "gravity y flipped", "gravity z flipped"]),
        ({"projected_gravity": [1, 0, 1]}, ["gravity y zeroed"]),
        ({"projected_gravity": [0.5, 1, 1]}, ["gravity x mis-scaled"]),
        ({"base_ang_vel": [1, 1, 0]}, ["gyro z zeroed"]),
        ({"base_ang_vel": [1, 0.25, 1]}, ["gyro y mis-scaled"]),
    ],
)
def test_a_wrong_scale_is_named_and_nothing_else(bundled, scales, expected):
    gait = run_diagnostic_episodes(*bundled, replace_scales(bundled[0].contract, **scales), "standard")
    assert list_axis_labels(gait.faults) == expected
    assert gait.passed == (not expected)


def test_scales_that_the_network_was_trained_with_pass(bundled):
    policy, params = bundled
    signs = [1, -1, -1]  # an IMU with y to the right and z down
    unusual = replace_scales(policy.contract, command=[2, -2, -0.25], projected_gravity=signs, base_ang_vel=signs)
    # The bundled policy's behaviour under that contract: as if its network had been trained with those scales.
    assert preflight(*permute_policy_io(policy, params, policy.contract), contract=unusual).faults == []


def test_the_search_repairs_a_sign_and_a_scale_together(bundled):
    policy, params = bundled
    wrong = replace_scales(policy.contract, command=[2, 2, 0.25], base_ang_vel=[1, -1, 1])
    best = try_alternatives(Policy(policy.apply, wrong, carry=policy.carry), params)[0]
    assert best.alternative.contract == policy.contract


@pytest.mark.parametrize("name", ["leggedgym_go2_mlp", "facet_go2_gru_onnx"])  # the slowest to turn; one without a gyro
def test_a_published_policy_passes(shared, name):
    pytest.importorskip("onnx")
    assert run_with_fault(*leaderboard.load_reference_policy(name)).faults == []


def test_evaluate_reports_the_cause_and_sets_the_flag_under_jit(bundled):
    policy, params = bundled
    wrong, params = permute_policy_io(policy, params, replace_scales(policy.contract, base_ang_vel=[-1, 1, 1]))
    results = json.loads(json.dumps(evaluate(params, wrong, suite=TINY, engine="mujoco").to_dict(), allow_nan=False))
    (fault,) = results["contract_faults"]
    assert (fault["term"], fault["kind"], fault["axes"]) == ("base_ang_vel", "flipped", ["x"])
    assert results["contract_suspect"]
    assert "contract suspect: gyro x flipped" in table.format_summary(results)

    is_suspect = jax.jit(lambda params: evaluate(params, wrong, suite=TINY, engine="mujoco").contract_suspect)
    assert is_suspect(params)
    assert not is_suspect(permute_policy_io(*bundled, policy.contract)[1])


@pytest.mark.parametrize(
    ("ranges", "backward_status", "expected"),
    [(None, Status.FINISHED, False), (None, Status.FELL, True), ({"vx": [0, 1]}, Status.FELL, False)],
)
def test_directions_that_a_policy_never_learned_are_not_attributed_to_the_contract(
    bundled, ranges, backward_status, expected
):
    velocity = np.float32(list(COMMANDS.values())) * np.float32([0.9, 0, 0.7])
    velocity[2] = 0  # it ignores vy and a negative vx
    status = np.where(np.arange(DIAGNOSTIC_EPISODE_COUNT) == 2, backward_status, Status.FINISHED)
    motion = Motion(status, velocity, np.full(DIAGNOSTIC_EPISODE_COUNT, 0.3), np.ones(DIAGNOSTIC_EPISODE_COUNT))
    no_feedback = Feedback(np.zeros((DIAGNOSTIC_EPISODE_COUNT, 8, 3)), *np.zeros((2, DIAGNOSTIC_EPISODE_COUNT, 8)))
    properties = get_contract_properties(dataclasses.replace(bundled[0].contract, command_ranges=ranges))
    assert find_faults_in_numpy_and_xla(motion, no_feedback, properties).is_suspect == expected


@pytest.mark.parametrize(
    ("command_scale", "gyro_scale", "yaw_gain", "expected"),
    [
        ([1, 1, 1], 0.2, 0.4, []),
        ([2, 2, 0.25], 0.25, 0.4, []),
        ([1, 1, 0.5], 1, 0.7, []),
        ([1, 1, 0.5], 1, 0.4, ["command yaw rate mis-scaled"]),
        ([2, 2, 0.125], 0.25, 0.4, ["command yaw rate mis-scaled"]),
    ],
)
def test_weak_yaw_tracking_is_a_fault_under_a_scale_below_those_of_vx_and_the_gyro(
    bundled, command_scale, gyro_scale, yaw_gain, expected
):
    velocity = np.float32(list(COMMANDS.values())) * np.float32([0.9, 0.8, yaw_gain])
    ones = np.ones(DIAGNOSTIC_EPISODE_COUNT)
    motion = Motion(np.full(DIAGNOSTIC_EPISODE_COUNT, Status.FINISHED), velocity, 0.3 * ones, ones)
    no_feedback = Feedback(np.zeros((DIAGNOSTIC_EPISODE_COUNT, 8, 3)), *np.zeros((2, DIAGNOSTIC_EPISODE_COUNT, 8)))
    contract = replace_scales(bundled[0].contract, command=command_scale, base_ang_vel=gyro_scale)
    diagnosis = find_faults_in_numpy_and_xla(motion, no_feedback, get_contract_properties(contract))
    assert list_axis_labels(describe_diagnosis(diagnosis, contract)) == expected


def list_synthetic_faults(contract, *, yaw_gain=0.7, gains=(), rms=1.0, has_gyro=True):
    """The axis faults of a policy that walks well, with `gains` by (input, axis) overriding its feedback."""
    count = DIAGNOSTIC_EPISODE_COUNT
    velocity = np.float32(list(COMMANDS.values())) * np.float32([0.9, 0.8, yaw_gain])
    motion = Motion(np.full(count, Status.FINISHED), velocity, np.full(count, 0.3), np.ones(count))
    mean = np.vstack([-np.eye(3) * has_gyro, -np.eye(3)[:2], np.eye(3)])
    for index, gain in dict(gains).items():
        mean[index] = gain
    square = np.sum(mean**2, axis=1) * np.array([1, 1, 1, 1, rms**2, 1, 1, 1])
    feedback = Feedback(np.tile(mean, (count, 1, 1)), np.tile(square, (count, 1)), np.ones((count, 8)))
    diagnosis = find_faults_in_numpy_and_xla(motion, feedback, get_contract_properties(contract))
    return list_axis_labels(describe_diagnosis(diagnosis, contract))


@pytest.mark.parametrize(("pitch_gain", "expected"), [(0.3, ["gravity x flipped"]), (0.02, []), (-0.3, [])])
def test_a_large_amplification_of_tilt_is_a_fault_at_low_coherence(bundled, pitch_gain, expected):
    assert list_synthetic_faults(bundled[0].contract, gains={(4, 1): pitch_gain}, rms=8) == expected


@pytest.mark.parametrize(("yaw_scale", "expected"), [(0.5, ["command yaw rate mis-scaled"]), (0.25, []), (2, [])])
def test_a_small_yaw_overshoot_is_a_fault_only_under_an_unusual_scale(bundled, yaw_scale, expected):
    contract = replace_scales(bundled[0].contract, command=[2, 2, yaw_scale], base_ang_vel=0.25)
    assert list_synthetic_faults(contract, yaw_gain=1.1, gains={(7, 2): 2}) == expected


def test_scales_of_a_policy_without_a_gyro_are_judged(bundled):
    contract = bundled[0].contract
    contract = dataclasses.replace(
        contract, observations=[x for x in contract.observations if x.name != "base_ang_vel"]
    )
    assert list_synthetic_faults(contract, yaw_gain=0.45, has_gyro=False) == []
    halved, negated = (
        replace_scales(contract, command=[1, 1, 0.5]),
        replace_scales(contract, projected_gravity=[-1, 1, 1]),
    )
    assert list_synthetic_faults(halved, yaw_gain=0.45, has_gyro=False) == ["command yaw rate mis-scaled"]
    assert list_synthetic_faults(negated, has_gyro=False) == ["gravity x flipped"]


def test_a_forward_drift_is_not_taken_for_a_wrong_command_scale(bundled):
    count = DIAGNOSTIC_EPISODE_COUNT
    velocity = np.float32(list(COMMANDS.values())) + np.float32([0.22, 0, 0])
    motion = Motion(np.full(count, Status.FINISHED), velocity, np.full(count, 0.3), np.ones(count))
    no_feedback = Feedback(np.zeros((count, 8, 3)), *np.zeros((2, count, 8)))
    diagnosis = find_faults_in_numpy_and_xla(motion, no_feedback, get_contract_properties(bundled[0].contract))
    assert not diagnosis.is_suspect and diagnosis.tracking_gain == pytest.approx([1, 1, 1])


def test_numpy_and_xla_find_the_same_faults_in_random_measurements(bundled):
    rng, count, detected_faults = np.random.default_rng(0), DIAGNOSTIC_EPISODE_COUNT, []
    for _ in range(200):
        velocity = np.array(list(COMMANDS.values())) @ (np.eye(3) + rng.normal(size=(3, 3)) * rng.choice([0.05, 1]))
        motion = Motion(rng.choice([Status.FINISHED] * 30 + [Status.FELL], count), velocity, *np.ones((2, count)))
        gain = np.vstack([-np.eye(3), -np.eye(3)[:2], np.eye(3)]) + rng.normal(size=(8, 3)) * rng.choice([0, 1])
        feedback = Feedback(np.tile(gain, (count, 1, 1)), np.tile(np.sum(gain**2, 1), (count, 1)), np.ones((count, 8)))
        properties = get_contract_properties(bundled[0].contract)
        scales = {
            term: rng.choice([1] * 20 + [-1, 0, 0.5], 3) * rng.choice([1] * 9 + [np.nan]) for term in properties.scales
        }
        detected_faults.append(
            find_faults_in_numpy_and_xla(motion, feedback, properties._replace(scales=scales)).axis_faults
        )
    assert np.any(detected_faults, axis=0).mean() > 0.8


def test_the_stance_jacobian_against_a_closed_form(bundled):
    stance = compute_stance(dataclasses.replace(bundled[0].contract, default_pose=[0, 0.8, -1.6] * 4))
    assert stance.height == pytest.approx(2 * 0.213 * np.cos(0.8), abs=3e-3)
    # With the feet under the thigh joints, turning every thigh moves the base forwards by its height, untilted.
    np.testing.assert_allclose(stance.rotation_jacobian @ np.tile([0, 1, 0], 4), [0, 1, 0], atol=0.03)


def test_negated_gravity_is_named_on_every_axis_if_the_feedback_refutes_one(bundled):
    contract = replace_scales(bundled[0].contract, projected_gravity=-1)
    assert list_synthetic_faults(contract, gains={(3, 0): 1}) == [f"gravity {axis} flipped" for axis in "xyz"]
