"""The distribution of a level search's result over seeds, from the episodes of one search.

It is a smoothed bootstrap, computed exactly. Two to five outcomes at a level are too few to resample, so each episode
counts by its margin. Its pace is the fraction of the route that it covered, over the fraction of the time limit that it
used, and it passes if that is at least 1. A level's success probability is the mass above 1 of a Gaussian kernel
density estimate of its paces. The bandwidth comes from the spread pooled over the tested levels, since that of one
level is too noisy. An untested level's paces are interpolated from those of the tested ones.
"""

import numpy as np
from scipy.special import bdtrc, ndtr

from mjx_gauge.results.schema import CellResult
from mjx_gauge.results.weighting import count_required_passes
from mjx_gauge.world.terrain import LEVELS

# With fewer search seeds, a level ends at its first failure, and the interval would be up to 50 % too narrow.
MIN_SEARCH_SEEDS = 5
_MIN_MARGIN = 0.0005  # a stored pace is rounded to three decimals, so it may be exactly 1
_MIN_DEVIATION = _MIN_MARGIN / 10  # keeps the bandwidth positive if each level's paces are equal
_UNKNOWN_PASSED_PACE = 4.0  # in results without paces, a pass is as far from the threshold as a failure at pace 0


def estimate_level_distribution(cell: CellResult, seed_count: int) -> np.ndarray:
    """Estimate the distribution of the level that a repeat of a cell's search would find.

    Args:
        cell: A cell with `probes`.
        seed_count: The number of search seeds.

    Returns:
        (LEVELS + 1,) the probability of each level from 0.
    """
    margins = {int(level): _compute_margins(cell, level) for level in sorted(cell.probes, key=int)}
    tested, levels = np.array(list(margins)), np.arange(1, LEVELS + 1)
    deviation = _compute_pooled_deviation(list(margins.values()))
    means = np.array([values.mean() for values in margins.values()])
    slope = min(np.polyfit(tested, means, 1)[0], 0) if len(tested) > 1 else 0  # a higher level is never easier
    mean_by_level = np.interp(levels, tested, means) + slope * (levels - levels.clip(tested[0], tested[-1]))
    probabilities = ndtr(mean_by_level / deviation)
    probabilities[tested - 1] = _estimate_success(list(margins.values()), deviation, count_required_passes(seed_count))
    # Below the tested levels it rises at least linearly, to 1 at level 0.
    floor = np.interp(levels, [0, tested[0]], [1, probabilities[tested[0] - 1]], right=0)
    return compute_level_distribution(np.maximum(probabilities, floor), seed_count)


def compute_level_distribution(success_probability: np.ndarray, seed_count: int) -> np.ndarray:
    """Compute the exact distribution of the level that a bisection finds.

    Args:
        success_probability: (LEVELS,) that an episode reaches its target, for the levels from 1.
        seed_count: The number of search seeds.

    Returns:
        (LEVELS + 1,) the probability of each level from 0.
    """
    pass_probability = bdtrc(count_required_passes(seed_count) - 1, seed_count, success_probability)

    def bisect(low: int, high: int) -> np.ndarray:
        if low == high:
            return np.ones(1)
        level = (low + high + 1) // 2
        probability = pass_probability[level - 1]
        return np.append((1 - probability) * bisect(low, level - 1), probability * bisect(level, high))

    return bisect(0, LEVELS)


def _compute_margins(cell: CellResult, level: str) -> np.ndarray:
    """Return (episodes,) values that are positive for a pass, and are less skewed than the paces."""
    has_passed = np.equal(cell.probes[level], "reached")
    paces = np.array(cell.probe_paces.get(level, has_passed * _UNKNOWN_PASSED_PACE))
    return np.where(has_passed, 1, -1) * np.maximum(np.abs(np.sqrt(paces) - 1), _MIN_MARGIN)


def _compute_pooled_deviation(margins: list[np.ndarray]) -> float:
    """Return the standard deviation of the `margins` of all tested levels, each about its own level's mean."""
    sum_of_squares = sum(len(values) * values.var() for values in margins)
    degrees_of_freedom = max(sum(len(values) - 1 for values in margins), 1)
    return max(np.sqrt(sum_of_squares / degrees_of_freedom), _MIN_DEVIATION)


def _estimate_success(margins: list[np.ndarray], deviation: float, required_passes: int) -> np.ndarray:
    """Return (tested levels,) the success probabilities, given each level's `margins` in ascending order of level."""
    counts = np.array([len(values) for values in margins])
    bandwidths = 1.06 * counts**-0.2 * deviation  # Silverman's rule
    success = np.array([ndtr(values / bandwidth).mean() for values, bandwidth in zip(margins, bandwidths, strict=True)])
    # One rare failure below the level found would suggest that the search often loses several levels. So a passed level
    # is pooled with as many of the next passed levels as give it the highest probability.
    passed = np.flatnonzero([np.sum(values > 0) >= required_passes for values in margins])
    for start, index in enumerate(passed):
        pooled = passed[start:]
        success[index] = np.max(np.cumsum(counts[pooled] * success[pooled]) / np.cumsum(counts[pooled]))
    return success
