"""Tables that the terminal and the HTML page share, and the CSV export."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from mjx_gauge.formatting import format_interval
from mjx_gauge.report.falls import list_falls
from mjx_gauge.report.labels import get_policy_label
from mjx_gauge.results.command_ranges import get_training_ranges
from mjx_gauge.results.schema import CellResult, Results
from mjx_gauge.results.series import Series
from mjx_gauge.results.weighting import COMPONENTS, METRICS, STATISTICS

_CSV_FIELDS = ("terrain", "material", "friction", "payload", "level", "score", "falls", "stuck", "diverged", "success")


def compute_metric_means(cells: Sequence[CellResult]) -> dict[str, float]:
    """Return each metric's `mean@50`, averaged over those of `cells` that have metrics. Empty if none has."""
    measured = [cell.metrics for cell in cells if cell.metrics]
    return {metric: fmean(metrics[metric]["mean@50"] for metrics in measured) for metric in COMPONENTS if measured}


def build_series_rows(series: Series) -> list[list[str]]:
    """Tabulate the scores of a series.

    Args:
        series: The content of checkpoints.json.

    Returns:
        A header row, then a row for each checkpoint.
    """
    terrains = [name for name in series.checkpoints[0].scores if name != "benchmark"]
    rows = [["checkpoint", "step", "benchmark", "95 % interval", *terrains]]
    for entry in series.checkpoints:
        step = "-" if entry.step is None else str(entry.step)
        benchmark = [f"{entry.scores['benchmark']:.3f}", format_interval(entry.intervals["benchmark"])]
        rows.append([entry.name, step, *benchmark, *(f"{entry.scores[name]:.3f}" for name in terrains)])
    return rows


def format_cells_csv(results: Results) -> str:
    """Format every metric and statistic as CSV.

    Args:
        results: The result.

    Returns:
        A header row, then a row for each cell. Missing values are empty.
    """
    fields = [field for field in _CSV_FIELDS if field in results.cells[0].model_fields_set]
    outside_counts = Counter(fall.record.cell_index for fall in list_falls(results) if fall.is_outside)
    policy_label, has_ranges = get_policy_label(results.policy.path), bool(get_training_ranges(results.contract))
    rows = []
    for index, cell in enumerate(results.cells):
        row: dict[str, Any] = {"policy": policy_label, "protocol": results.protocol}
        row |= {field: getattr(cell, field) for field in fields}
        for metric, statistic in itertools.product(METRICS, STATISTICS):
            row[f"{metric} {statistic}"] = cell.metrics and cell.metrics[metric][statistic]
        if has_ranges:
            row["falls_outside_ranges"] = outside_counts[index]
        rows.append(row | {"protocol_version": results.protocol_version})
    text = io.StringIO()
    # All text is quoted, so that a semicolon in a name does not start a new field where that is the separator.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([rows[0].keys(), *(map(_escape_formula, row.values()) for row in rows)])
    return text.getvalue()


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
