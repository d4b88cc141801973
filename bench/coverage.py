"""Measure the 95 % intervals' width, and how often they contain the mean of repeated runs that share no seed.

    python bench/coverage.py OUT [--policy PATH --contract NAME] [--runs 8] [--frictions 0.2 0.6 1.0]

A run in OUT is reused if it has the same weights, contract, robot, suite and version of mjx-gauge.
"""

import argparse
import itertools
import random
from pathlib import Path
from statistics import fmean

import numpy as np

from mjx_gauge import evaluate
from mjx_gauge.cli import flags, session
from mjx_gauge.formatting import align_columns
from mjx_gauge.gauge.suite import FRICTIONS, Suite
from mjx_gauge.results.confidence_intervals import add_intervals, compute_differences, get_score_groups
from mjx_gauge.results.provenance import compute_run_setup, load_reusable_results
from mjx_gauge.results.schema import CellResult, Results, load_results
from mjx_gauge.results.weighting import COLUMNS, QUALITY


def repeat_runs(args: argparse.Namespace) -> list[Results]:
    """Return `args.runs` results of one suite with disjoint seeds."""
    policy, params = session.load_policy_from_args(args)
    options, runs = Suite(frictions=args.frictions).to_dict(), []
    for index in range(args.runs):
        seeds = {name: np.add(options[name], index * len(options[name])) for name in ("seeds", "search_seeds")}
        suite, directory = Suite.from_dict(options | seeds), args.out / str(index)
        results = load_reusable_results(directory, policy.sha256, compute_run_setup(policy.contract, suite, "mjx"))
        runs.append(results or load_results(evaluate(params, policy, suite=suite).save(directory, overwrite=True)))
    return runs


def compute_cell_values(cells: list[CellResult]) -> dict[tuple[str, str], list[float]]:
    """Return the values that each (`scores` or `columns`, name) averages, one for each of its `cells`."""

    def list_values(group: list[CellResult], metrics: tuple[str, ...]) -> list[float]:
        return [
            cell.weight_by_level(np.mean([cell.seed_metrics[metric] for metric in metrics])) if cell.seed_metrics else 0
            for cell in group
        ]

    values = {("scores", name): list_values(group, (QUALITY,)) for name, group in get_score_groups(cells).items()}
    values |= {("columns", name): list_values(cells, metrics) for name, metrics in COLUMNS.items()}
    return values | {("columns", "level"): [cell.level for cell in cells if cell.level is not None]}


def replace_cells(results: Results, cells: list[CellResult]) -> Results:
    """Return `results` with these `cells`, and with the scores, columns and intervals that follow from them."""
    update: dict = {"cells": cells, "scores": {}, "columns": {}}
    for (field, name), values in compute_cell_values(cells).items():
        update[field][name] = fmean(values)
    return add_intervals(results.model_copy(update=update))


def format_coverage(runs: list[Results], mix_count: int) -> str:
    """Return a table of the coverage of `runs`, and of mixes that take each independent cell from a random run."""
    rng, cell_samples = random.Random(0), list(zip(*(run.cells for run in runs), strict=True))
    mixes = [replace_cells(runs[0], list(map(rng.choice, cell_samples))) for _ in range(mix_count)]
    run_count, samples = len(runs), [*map(add_intervals, runs), *mixes]
    correction = np.sqrt(run_count / (run_count - 1))  # the sample mean is nearer to each run than the true mean is
    rows = [["measurement", "mean", "sd", "half-width", "over 1.96 sd", "runs covered", "mixes covered"]]
    cell_values = [compute_cell_values(run.cells) for run in runs]
    for field in ("scores", "columns"):
        for name in getattr(runs[0], field):
            values = np.array([getattr(sample, field)[name] for sample in samples])
            low, high = np.array([getattr(sample.intervals, field)[name] for sample in samples]).T
            # The sum of the independent cells' variances is far more precise than the variance of a few runs.
            variances = np.var([by_name[field, name] for by_name in cell_values], axis=0, ddof=1)
            mean, deviation = values[:run_count].mean(), np.sqrt(variances.sum()) / len(variances)
            half_width = np.mean(high - low) / 2
            true_mean = values + correction * (mean - values)
            covered = (low - 1e-6 <= true_mean) & (true_mean <= high + 1e-6)
            statistics = (f"{value:.4f}" for value in (mean, deviation, half_width))
            coverage = f"{covered[:run_count].sum()}/{run_count}", f"{covered[run_count:].mean():.1%}"
            rows.append([name, *statistics, f"{half_width / (1.96 * deviation):.2f}" if deviation else "-", *coverage])
    return align_columns(rows)


def format_false_positives(runs: list[Results]) -> str:
    """Count the differences between `runs` of one policy whose interval excludes 0."""
    estimates = (item for pair in itertools.combinations(runs, 2) for item in compute_differences(*pair).values())
    flagged = [low > 0 or high < 0 for low, high in (estimate.compute_interval() for estimate in estimates)]
    return f"{sum(flagged)} of {len(flagged)} differences between two runs are called real ({fmean(flagged):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    flags.add_policy_flags(parser)
    parser.add_argument("--runs", type=flags.parse_positive_int, default=8)
    parser.add_argument("--mixes", type=flags.parse_positive_int, default=400)
    parser.add_argument("--frictions", type=float, nargs="+", default=FRICTIONS)
    args = parser.parse_args()
    runs = repeat_runs(args)
    print(format_coverage(runs, args.mixes), format_false_positives(runs), sep="\n")


if __name__ == "__main__":
    main()
