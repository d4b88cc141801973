"""Grouping results by their settings, and ranking each group."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from mjx_gauge.formatting import format_interval
from mjx_gauge.report.entries import LeaderboardEntry
from mjx_gauge.results.confidence_intervals import compute_differences, get_score_groups, is_paired
from mjx_gauge.results.provenance import find_differences, get_content_hashes
from mjx_gauge.results.schema import Results
from mjx_gauge.results.weighting import COLUMNS


class Difference(NamedTuple):
    """An entry's score minus the baseline's. The field names are keys of compare.json."""

    value: float
    interval: list[float] | None = None
    improvement: float | None = None  # the probability that the difference, averaged over all seeds, is positive
    cells_higher: int | None = None
    cells_lower: int | None = None

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "-"
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "within noise"


class BaselineComparison(NamedTuple):
    entry: LeaderboardEntry
    baseline: LeaderboardEntry
    differences: dict[str, Difference]  # by score name
    method: str

    def build_rows(self) -> list[list[str]]:
        """Return a header row, then a row for each score."""
        rows = [["score", "difference", "95 % interval", "P(improvement)", "cells higher", "lower", "verdict"]]
        for name, difference in self.differences.items():
            row = [name, f"{difference.value:+.3f}", format_interval(difference.interval, "+.3f")]
            counts = (_format_optional(difference.cells_higher), _format_optional(difference.cells_lower))
            rows.append([*row, _format_probability(difference.improvement), *counts, difference.verdict])
        return rows if self.entry.results and self.baseline.results else [row[:2] for row in rows]

    def to_dict(self) -> dict[str, Any]:
        """Return an item of `differences` in compare.json."""
        scores = {name: difference._asdict() for name, difference in self.differences.items()}
        return {"name": self.entry.name, "baseline": self.baseline.name, "method": self.method, "scores": scores}


class Leaderboard(NamedTuple):
    """Entries with equal settings."""

    ranked: list[LeaderboardEntry]  # best first
    comparisons: list[BaselineComparison]  # each against the entry that was given first
    reasons: list[str]  # how the settings differ from those of the first leaderboard

    @property
    def title(self) -> str:
        settings = self.ranked[0].settings
        return f"Protocol {settings['protocol']}, {len(settings['metrics'])} metrics, {settings['cells']} cells"

    def build_rows(self) -> list[list[str]]:
        """Return a header row, then a row for each entry."""
        columns = [*COLUMNS, "level"]
        rows = [["result", "policy", "benchmark", "95 % interval", *columns]]
        for rank, entry in enumerate(self.ranked, 1):
            name = f"{rank}. {entry.name}" if self.comparisons else entry.name
            benchmark = [f"{entry.scores['benchmark']:.3f}", format_interval(entry.intervals.get("benchmark"))]
            values = (_format_optional(entry.columns[column], ".3f") for column in columns)
            rows.append([name, entry.policy, *benchmark, *values])
        return rows

    def to_dict(self) -> dict[str, Any]:
        """Return an item of `boards` in compare.json."""
        keys = ("name", "policy", "scores", "intervals", "columns")
        return {
            "apart_because": self.reasons,
            "ranking": [{key: getattr(entry, key) for key in keys} for entry in self.ranked],
            "differences": [comparison.to_dict() for comparison in self.comparisons],
        }


def build_leaderboards(entries: list[LeaderboardEntry]) -> list[Leaderboard]:
    """Return a leaderboard for each distinct `settings` among `entries`, in order of first occurrence."""
    groups: list[list[LeaderboardEntry]] = []
    for entry in entries:
        if group := next((group for group in groups if group[0].settings == entry.settings), None):
            group.append(entry)
        else:
            groups.append([entry])
    return [
        Leaderboard(
            ranked=sorted(group, key=lambda entry: -entry.scores["benchmark"]),
            comparisons=[_compare_with_baseline(entry, group[0]) for entry in group[1:]],
            reasons=_describe_setting_differences(group[0].settings, entries[0].settings),
        )
        for group in groups
    ]


def _compare_with_baseline(entry: LeaderboardEntry, baseline: LeaderboardEntry) -> BaselineComparison:
    if entry.results is None or baseline.results is None:
        differences = {
            name: Difference(round(entry.scores[name] - score, 6)) for name, score in baseline.scores.items()
        }
        method = "unpaired and without intervals: RoboGauge keeps no single seeds"
        return BaselineComparison(entry, baseline, differences, method)
    baseline_scores = {cell.key: cell.score for cell in baseline.results.cells}
    groups, differences = get_score_groups(entry.results.cells), {}
    for name, estimate in compute_differences(entry.results, baseline.results).items():
        differences[name] = Difference(
            value=round(estimate.value, 6),
            interval=estimate.compute_interval(),
            improvement=estimate.compute_probability_positive(),
            cells_higher=sum(cell.score > baseline_scores[cell.key] for cell in groups[name]),
            cells_lower=sum(cell.score < baseline_scores[cell.key] for cell in groups[name]),
        )
    return BaselineComparison(entry, baseline, differences, _describe_method(entry.results, baseline.results))


def _describe_method(results: Results, baseline: Results) -> str:
    clauses = ["paired by cell and seed" if is_paired(results, baseline) else "paired by cell alone"]
    if results.engine != baseline.engine:
        clauses.append(f"engine {results.engine} against {baseline.engine}")
    hashes, baseline_hashes = get_content_hashes(results), get_content_hashes(baseline)
    differences = find_differences(hashes, baseline_hashes)
    if "robot" in differences:
        source, baseline_source = results.contract["robot"], baseline.contract["robot"]
        verb = "was" if hashes["robot"] and baseline_hashes["robot"] else "may have been"
        change = f"{verb} edited between the runs" if source == baseline_source else f"against {baseline_source}"
        clauses.append(f"robot {source} {change}")
    # Different weights usually have different contracts, so that case is not reported.
    if "contract" in differences and results.policy.sha256 == baseline.policy.sha256 is not None:
        clauses.append("the same weights under another contract")
    return "; ".join(clauses)


def _describe_setting_differences(settings: dict[str, Any], reference: dict[str, Any]) -> list[str]:
    def join_values(values: Iterable[Any]) -> str:
        return ", ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in sorted(values))

    reasons = []
    for key, actual in settings.items():
        if actual == (expected := reference[key]):
            continue
        if isinstance(actual, frozenset):
            changes = {"lacks": expected - actual, "adds": actual - expected}
            change = " and ".join(f"{verb} {join_values(values)}" for verb, values in changes.items() if values)
            summary = f"other {key}" if len(actual) == len(expected) else f"{len(actual)} {key}, not {len(expected)}"
            reasons.append(f"{summary}: it {change}")
        elif isinstance(actual, dict):
            names = (name for name in actual | expected if actual.get(name) != expected.get(name))
            reasons.append(f"other {key}: {join_values(names)}")
        elif key != "cells" or not reasons:
            reasons.append(f"{key} {actual or 'none'}, not {expected or 'none'}")
    return reasons


def _format_optional(value: float | None, format_spec: str = "") -> str:
    return "-" if value is None else format(value, format_spec)


def _format_probability(probability: float | None) -> str:
    if probability is None:
        return "-"
    return "> 99 %" if probability > 0.99 else "< 1 %" if probability < 0.01 else f"{100 * probability:.0f} %"
