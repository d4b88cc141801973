import numpy as np
import pytest

from mjx_gauge.limits.optimizer import SearchSpace, find_mildest_failures, sample_points, select_by_dominant_factor

SPACE = SearchSpace(factor_count=6, nuisance_count=2, project=lambda points: points)
NORMAL = np.array([0.6, 0, 0.8, 0, 0, 0])


def fails_beyond_plane(points):
    """The nearest failure is 1.2 NORMAL, where the first nuisance variable is 0.3."""
    return points.severities @ NORMAL * np.cos(np.pi * (points.nuisances[:, 0] - 0.3)) ** 2 > 1.2


@pytest.mark.parametrize("seed", range(5))
def test_it_finds_a_nearer_point_of_a_half_space_than_random_sampling(seed):
    points, indices = find_mildest_failures(SPACE, fails_beyond_plane, 2560, np.random.default_rng(seed))
    assert len(points.radii) == 2560
    assert 1.2 < points.radii[indices[0]] < 1.2 * 1.02
    np.testing.assert_allclose(points.severities[indices[0]], 1.2 * NORMAL, atol=0.2)
    samples = sample_points(SPACE, 2560, np.random.default_rng(seed))
    assert samples.radii[fails_beyond_plane(samples)].min() > points.radii[indices[0]]


def test_it_keeps_a_failure_for_each_dominant_factor():
    def evaluate(points):
        return (points.severities[:, 1] > 2) | (points.severities[:, 4] > 1.5)

    points, indices = find_mildest_failures(SPACE, evaluate, 1001, np.random.default_rng(0))
    best = points.select(indices[select_by_dominant_factor(points.select(indices), 1)])
    assert len(points.radii) == 1001
    assert best.severities.argmax(axis=1)[:2].tolist() == [4, 1]
    assert best.radii[0] == pytest.approx(1.5, abs=0.03)


@pytest.mark.parametrize(("has_failed", "point_count", "failure_count"), [(True, 10, 10), (False, 100, 0)])
def test_it_ends_if_everything_or_nothing_fails(has_failed, point_count, failure_count):
    points, indices = find_mildest_failures(
        SPACE, lambda points: np.full(len(points.radii), has_failed), 100, np.random.default_rng(0)
    )
    assert (len(points.radii), len(indices)) == (point_count, failure_count)
