"""A batched evolution strategy that finds the failing point nearest the origin. It is independent of the robot.

The outcome is binary and noisy, so there is no gradient to estimate. Instead, each generation mutates the mildest
failures so far and scales them to just inside the best one's radius, so that nearly any failure is an improvement.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

GENERATION_COUNT = 10
_PARENT_COUNT, _NICHE_PARENT_COUNT = 8, 2  # overall, and for each dominant factor
_MAX_RANDOM_RADIUS = 5.0
_MUTATION_SCALES = (0.03, 0.5)  # log-uniform; relative to the parent's radius, or to a nuisance variable's period
_RADIUS_REDUCTIONS = (0.01, 0.3)  # log-uniform; relative to the mildest failure's radius


class Points(NamedTuple):
    severities: np.ndarray  # (count, factors) from 0, which is nominal
    nuisances: np.ndarray  # (count, variables) free choices such as directions, with a period of 1

    @property
    def radii(self) -> np.ndarray:
        return np.linalg.norm(self.severities, axis=1)

    def select(self, index: np.ndarray | list[int]) -> "Points":
        """Return the points at `index`."""
        return Points(self.severities[index], self.nuisances[index])


class SearchSpace(NamedTuple):
    factor_count: int
    nuisance_count: int
    project: Callable[[Points], Points]  # reduces the severities to those that can be applied


def sample_points(space: SearchSpace, count: int, rng: np.random.Generator) -> Points:
    """Draw `count` points of `space` from `rng`, uniform in direction and radius, which favours mild ones."""
    directions = np.abs(rng.normal(size=(count, space.factor_count)))
    severities = _scale_rows(directions, rng.uniform(0, _MAX_RANDOM_RADIUS, count))
    return space.project(Points(severities, rng.random((count, space.nuisance_count))))


def find_mildest_failures(
    space: SearchSpace, evaluate: Callable[[Points], np.ndarray], budget: int, rng: np.random.Generator
) -> tuple[Points, np.ndarray]:
    """Search for failures of small radius.

    Args:
        space: The dimensions and constraints.
        evaluate: Returns (count,) bool, true where a point fails. It is called once for each generation.
        budget: The number of points to evaluate, over GENERATION_COUNT generations.
        rng: The source of all random draws.

    Returns:
        All points in the order of evaluation, and the indices of those that failed, by ascending radius.
    """
    points = Points(np.empty((0, space.factor_count)), np.empty((0, space.nuisance_count)))
    has_failed, failure_indices = np.empty(0, bool), np.empty(0, int)
    for generation in range(GENERATION_COUNT):
        count = (budget + generation) // GENERATION_COUNT
        if len(failure_indices):
            candidates = space.project(_mutate_failures(points.select(failure_indices), count, rng))
        else:
            candidates = _sample_initial_points(space, count, rng)
        has_failed = np.append(has_failed, evaluate(candidates))
        points = Points._make(map(np.concatenate, zip(points, candidates, strict=True)))
        failure_indices = np.flatnonzero(has_failed)[np.argsort(points.radii[has_failed], kind="stable")]
        if len(failure_indices) and not points.radii[failure_indices[0]]:
            break
    return points, failure_indices


def select_by_dominant_factor(failures: Points, count: int) -> list[int]:
    """Return the ascending indices of the first `count` of `failures` for each factor that is the largest in any."""
    dominant_factors = failures.severities.argmax(axis=1)
    niches = (np.flatnonzero(dominant_factors == factor)[:count] for factor in np.unique(dominant_factors))
    return sorted(int(index) for niche in niches for index in niche)


def _sample_initial_points(space: SearchSpace, count: int, rng: np.random.Generator) -> Points:
    """The origin, then each factor alone at increasing severities for half of `count`, then random points."""
    severities, nuisances = sample_points(space, count, rng)
    radii = np.geomspace(_MAX_RANDOM_RADIUS, 0.5, max(count // (2 * space.factor_count), 1))
    fixed = np.vstack([np.zeros(space.factor_count), np.kron(radii[:, None], np.eye(space.factor_count))])[:count]
    severities[: len(fixed)] = fixed
    return space.project(Points(severities, nuisances))


def _mutate_failures(failures: Points, count: int, rng: np.random.Generator) -> Points:
    """`failures` are by ascending radius."""
    best_indices = range(min(_PARENT_COUNT, len(failures.radii)))
    parents = failures.select(
        rng.choice([*best_indices, *select_by_dominant_factor(failures, _NICHE_PARENT_COUNT)], count)
    )
    scales = _sample_log_uniform(_MUTATION_SCALES, count, rng)[:, None]
    directions = parents.severities / parents.radii[:, None]
    # Clipping at zero removes the factors that contribute nothing.
    directions = np.maximum(directions + scales * rng.normal(size=directions.shape), 0)
    nuisances = parents.nuisances + scales / 2 * rng.normal(size=parents.nuisances.shape)
    radii = failures.radii[0] * (1 - _sample_log_uniform(_RADIUS_REDUCTIONS, count, rng))
    return Points(_scale_rows(directions, radii), nuisances % 1)


def _sample_log_uniform(bounds: tuple[float, float], count: int, rng: np.random.Generator) -> np.ndarray:
    return bounds[0] * (bounds[1] / bounds[0]) ** rng.random(count)


def _scale_rows(vectors: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return vectors * (norms / np.maximum(np.linalg.norm(vectors, axis=1), 1e-12))[:, None]
