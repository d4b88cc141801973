"""95 % confidence intervals for the scores of a result, and for the difference between two results.

An interval is for the mean score over many runs of the same suite with different seeds. Cells are independent, so
their variances add. Each cell has two sources of variance: the level search and the quality episodes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from mjx_gauge.results.level_distribution import MIN_SEARCH_SEEDS, estimate_level_distribution
from mjx_gauge.results.schema import CellResult, Intervals, Results, group_by_terrain
from mjx_gauge.results.weighting import COLUMNS, QUALITY, weight_by_level
from mjx_gauge.world.terrain import LEVELS

CONFIDENCE = 0.95
_LEVELS = np.arange(LEVELS + 1)
# Typical values of published policies. The first offsets about a tenth of what a level adds to a score.
_QUALITY_LOSS_PER_LEVEL = 0.04
_QUALITY_AT_FIRST_LEVEL = 0.25  # if every cell is at level 0, and so has no quality episodes


class Estimate(NamedTuple):
    """A mean whose error follows Student's t-distribution."""

    value: float
    standard_error: float  # NaN if there are too few samples
    degrees_of_freedom: float

    def compute_interval(self, low: float = -math.inf, high: float = math.inf) -> list[float] | None:
        """Return the confidence interval clipped to [`low`, `high`], or None without a standard error."""
        if math.isnan(self.standard_error):
            return None
        half_width = self.standard_error * float(stdtrit(self.degrees_of_freedom, (1 + CONFIDENCE) / 2))
        return [round(max(self.value - half_width, low), 6), round(min(self.value + half_width, high), 6)]

    def compute_probability_positive(self) -> float | None:
        """Return the probability that the true value is positive under a flat prior, or None without an error."""
        if math.isnan(self.standard_error):
            return None
        return float(stdtr(self.degrees_of_freedom, self.value / max(self.standard_error, 1e-12)))


class _Component(NamedTuple):
    """One independent source of a score's variance."""

    variance: float  # NaN if there are too few seeds
    degrees_of_freedom: float


class _SearchModel:
    """The variance that the level searches of one result cause."""

    def __init__(self, results: Results) -> None:
        seed_count, unknown = len(results.suite.search_seeds), np.full(LEVELS + 1, np.nan)
        measured_cells = [cell for cell in results.cells if cell.seed_metrics]
        self.lowest_qualities = {
            metrics: min(
                (_get_samples(cell, metrics).mean() for cell in measured_cells), default=_QUALITY_AT_FIRST_LEVEL
            )
            for metrics in [(QUALITY,), *COLUMNS.values()]
        }
        self.distributions = {
            cell.key: estimate_level_distribution(cell, seed_count) if seed_count >= MIN_SEARCH_SEEDS else unknown
            for cell in results.cells
            if cell.probes
        }

    def compute_component(self, cell: CellResult, value_by_level: np.ndarray) -> _Component:
        """Return the variance of `value_by_level` (LEVELS + 1,) at the level that the search of `cell` finds."""
        if not cell.probes:
            return _Component(0, math.inf)
        probabilities = self.distributions[cell.key]
        variance = float(probabilities @ (value_by_level - probabilities @ value_by_level) ** 2)
        return _Component(variance, max(sum(len(statuses) - 1 for statuses in cell.probes.values()), 1))

    def compute_score_components(self, cells: list[CellResult], metrics: Sequence[str]) -> list[_Component]:
        """Return a component for each of `cells`, of the mean of `metrics` weighted by level."""
        qualities = {cell.key: _get_samples(cell, metrics).mean() for cell in cells if cell.seed_metrics}
        lowest, components = self.lowest_qualities[tuple(metrics)], []
        for terrain_cells in group_by_terrain(cells).values():
            # For a cell at level 0. A terrain on which every cell is at level 0 is the policy's worst.
            default = np.mean([qualities[cell.key] for cell in terrain_cells if cell.seed_metrics] or [lowest])
            for cell in terrain_cells:
                quality = qualities.get(cell.key, default) - _QUALITY_LOSS_PER_LEVEL * (_LEVELS - (cell.level or 1))
                components.append(self.compute_component(cell, weight_by_level(quality.clip(0, 1), _LEVELS)))
        return components


def add_intervals(results: Results) -> Results:
    """Compute the `intervals` of a result from its other fields.

    Args:
        results: Any `intervals` that it has are ignored.

    Returns:
        A copy of it, with the interval of each score and column.
    """
    search_model = _SearchModel(results)

    def compute_interval(value: float, cells: list[CellResult], metrics: Sequence[str]) -> list[float] | None:
        components = search_model.compute_score_components(cells, metrics)
        components += [_compute_sample_component(cell.weight_by_level(_get_samples(cell, metrics))) for cell in cells]
        return _estimate_mean(value, components, len(cells)).compute_interval(0, 1)

    scores = {
        name: compute_interval(results.scores[name], cells, [QUALITY])
        for name, cells in get_score_groups(results.cells).items()
    }
    means = {name: value for name, value in results.columns.items() if value is not None}
    columns = {name: compute_interval(means[name], results.cells, metrics) for name, metrics in COLUMNS.items()}
    levels = [search_model.compute_component(cell, _LEVELS) for cell in results.cells if cell.level is not None]
    columns["level"] = (
        _estimate_mean(means["level"], levels, len(levels)).compute_interval(0, LEVELS) if levels else None
    )
    return results.model_copy(update={"intervals": Intervals(confidence=CONFIDENCE, scores=scores, columns=columns)})


def compute_differences(results: Results, baseline: Results) -> dict[str, Estimate]:
    """Estimate the difference between two results.

    Args:
        results: The minuend.
        baseline: The subtrahend, which must have the same cells. Samples are paired by seed if `is_paired`.

    Returns:
        The difference in each terrain's score and in `benchmark`.
    """
    seed_order, baseline_seed_order = np.argsort(results.suite.seeds), np.argsort(baseline.suite.seeds)
    baseline_cells = {cell.key: cell for cell in baseline.cells}
    search_model, baseline_search_model = _SearchModel(results), _SearchModel(baseline)
    has_same_seeds = is_paired(results, baseline)

    def estimate_difference(name: str, cells: list[CellResult]) -> Estimate:
        others = [baseline_cells[cell.key] for cell in cells]
        # Two searches stop at different levels and seeds, so they cannot be paired and their variances add.
        components = search_model.compute_score_components(cells, [QUALITY])
        components += baseline_search_model.compute_score_components(others, [QUALITY])
        for pair in zip(cells, others, strict=True):
            first, second = (cell.weight_by_level(_get_samples(cell, [QUALITY])) for cell in pair)
            if has_same_seeds and first.size and second.size:
                components.append(_compute_sample_component(first[seed_order] - second[baseline_seed_order]))
            else:
                components += map(_compute_sample_component, (first, second))
        return _estimate_mean(results.scores[name] - baseline.scores[name], components, len(cells))

    return {name: estimate_difference(name, cells) for name, cells in get_score_groups(results.cells).items()}


def is_paired(results: Results, baseline: Results) -> bool:
    """Decide whether the quality samples of two results can be paired by seed.

    Args:
        results, baseline: The two results.

    Returns:
        Whether both have the same two or more quality seeds.
    """
    return len(results.suite.seeds) > 1 and set(results.suite.seeds) == set(baseline.suite.seeds)


def get_score_groups(cells: list[CellResult]) -> dict[str, list[CellResult]]:
    """Group cells as the scores do.

    Args:
        cells: Of one result.

    Returns:
        The cells that each entry of `scores` averages.
    """
    return group_by_terrain(cells) | {"benchmark": cells}


def _get_samples(cell: CellResult, metrics: Sequence[str]) -> np.ndarray:
    """Return (seeds,) the mean of `metrics`, not weighted by level; empty at level 0."""
    return np.mean([cell.seed_metrics[name] for name in metrics], axis=0) if cell.seed_metrics else np.zeros(0)


def _compute_sample_component(samples: np.ndarray) -> _Component:
    """Return the variance of the mean of `samples`."""
    if len(samples) < 2:
        return _Component(math.nan if len(samples) else 0, math.inf)
    return _Component(samples.var(ddof=1) / len(samples), len(samples) - 1)


def _estimate_mean(value: float, components: list[_Component], cell_count: int) -> Estimate:
    """`value` is a mean over cells. The Welch-Satterthwaite equation gives the degrees of freedom."""
    variances, degrees_of_freedom = np.transpose(components)
    variance, denominator = float(variances.sum()), float(np.sum(variances**2 / degrees_of_freedom))
    return Estimate(value, math.sqrt(variance) / cell_count, variance**2 / denominator if denominator else math.inf)
