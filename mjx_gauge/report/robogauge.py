"""Converting a result to the layout of RoboGauge's stress_benchmark_results.yaml."""

from statistics import fmean, pstdev
from typing import Any

from mjx_gauge.results.io import FALL_STATUSES
from mjx_gauge.results.schema import CellResult, Results, group_by_terrain, parse_results
from mjx_gauge.results.weighting import COMPONENTS, QUALITY, STATISTICS


def to_robogauge(results: Results | dict[str, Any]) -> dict[str, Any]:
    """Convert a result for RoboGauge's trainers and log tools.

    Args:
        results: The content of results.json.

    Returns:
        Plain data, for JSON or YAML.
    """
    results = parse_results(results)

    def summarize_cells(metric: str, statistic: str) -> str:
        values = [cell.get_weighted_metric(metric, statistic) for cell in results.cells]
        return _format_mean(fmean(values), pstdev(values))

    def compute_robust_score(cells: list[CellResult]) -> dict[str, float] | None:
        if not any(cell.metrics for cell in cells):
            return None
        return {name: fmean(cell.get_weighted_metric(QUALITY, name) for cell in cells) for name in STATISTICS}

    terrains = group_by_terrain(results.cells)
    return {
        "model_path": results.policy.path,
        "summary": {
            metric: {name: summarize_cells(metric, name) for name in STATISTICS} for metric in sorted(COMPONENTS)
        },
        "robust_score": {terrain: compute_robust_score(cells) for terrain, cells in terrains.items()},
        "benchmark_score": results.scores["benchmark"],
        "scores": dict(results.scores),
        **{_format_cell_key(cell): _convert_cell(cell, results.suite.seeds) for cell in results.cells},
    }


def _format_cell_key(cell: CellResult) -> str:
    key = f"{cell.terrain}_{cell.level}_baseMass{cell.payload:g}_friction{cell.friction}"
    return f"{key}_{cell.material}" if cell.material else key  # two materials may share a friction


def _convert_cell(cell: CellResult, seeds: list[int]) -> dict[str, Any] | None:
    if not (cell.metrics and cell.spreads and cell.episodes):
        return None
    means, spreads, statuses = cell.metrics, cell.spreads, cell.episodes.status

    def summarize_metric(metric: str, *, weighted: bool = False) -> dict[str, str]:
        weight = cell.weight_by_level if weighted else float
        return {
            name: _format_mean(weight(means[metric][name]), weight(spreads[metric][name]) - weight(0))
            for name in STATISTICS
        }

    episodes_per_seed = len(statuses) // len(seeds)
    return {
        "success": {
            f"Seed_{seed}_BaseMass_{cell.payload:g}_Friction_{cell.friction}": FALL_STATUSES.isdisjoint(
                statuses[index * episodes_per_seed : (index + 1) * episodes_per_seed]
            )
            for index, seed in enumerate(seeds)
        },
        "terrain_name": cell.terrain,
        "terrain_level": cell.level or 0,
        "summary": {
            QUALITY: summarize_metric(QUALITY),
            "terrain_quality_score": summarize_metric(QUALITY, weighted=True),
            **{metric: summarize_metric(metric) for metric in sorted(COMPONENTS)},
        },
        "terrain_weighted_summary": {metric: summarize_metric(metric, weighted=True) for metric in sorted(COMPONENTS)},
    }


def _format_mean(mean: float, spread: float) -> str:
    return f"{mean:.4f} ± {spread:.4f}"
