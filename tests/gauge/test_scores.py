import numpy as np
import pytest

from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.scores import score_goal
from mjx_gauge.gauge.suite_recorder import Samples
from mjx_gauge.results.weighting import NO_LEVEL, weight_by_level


def compute_reference_statistics(samples):
    ordered = np.sort(samples, axis=0)
    return np.stack(
        [ordered[: max(1, int(len(samples) * fraction))].mean(axis=0) for fraction in (1, 0.25, 0.5)], axis=1
    )


def make_samples(counts, goal_sample_count):
    values = np.random.default_rng(0).random((len(counts), 102, 9), np.float32)
    values[np.arange(102) >= np.array(counts)[:, None]] = 0
    return Samples(values, np.array(counts), np.array(goal_sample_count)), [
        v[:n] for v, n in zip(values, counts, strict=True)
    ]


@pytest.mark.parametrize("counts", [[75, 81, 100], [1, 0, 2], [1, 0, 0]])
def test_samples_are_pooled_over_a_goals_episodes(counts):
    samples, valid_values = make_samples(counts, counts)
    pooled, _, _ = score_goal(True, samples, np.full(3, Status.FINISHED), np.full(3, 7.0))
    np.testing.assert_allclose(pooled, compute_reference_statistics(np.concatenate(valid_values)), rtol=1e-5)


@pytest.mark.parametrize("failure", [Status.FELL, Status.DIVERGED])
def test_the_fall_penalty_of_each_protocol(failure):
    samples, valid_values = make_samples(counts=[80, 30, 4, 78], goal_sample_count=[70, 22, 0, 70])
    status, duration = np.array([Status.FINISHED, failure, failure, Status.FINISHED]), np.full(4, 7.0)

    pooled, scored_status, quality = score_goal(True, samples, status, duration)
    np.testing.assert_allclose(
        pooled, compute_reference_statistics(np.concatenate([*valid_values, np.zeros((48 + 70, 9))])), atol=1e-6
    )
    np.testing.assert_array_equal(scored_status, status)
    assert quality[1] == pytest.approx(valid_values[1][:, -1].sum() / 78)

    pooled, scored_status, _ = score_goal(False, samples, status, duration)
    np.testing.assert_allclose(pooled, compute_reference_statistics(np.concatenate(valid_values[:2])), rtol=1e-5)
    assert scored_status.tolist() == [Status.FINISHED, failure, Status.CANCELLED, Status.CANCELLED]


def test_level_weighting_matches_the_protocols_formula():
    np.testing.assert_allclose(weight_by_level(0.5, np.array([NO_LEVEL, 0, 1, 10])), [0.5, 0, 0.095, 0.905])
