"""The terminal summary of a result."""

from typing import Any

from mjx_gauge.formatting import align_columns, format_interval
from mjx_gauge.report.diagnostics import list_range_diagnostics, list_stuck_diagnostics, list_warnings
from mjx_gauge.report.labels import get_surface_axis, get_surface_label, group_by_row_label
from mjx_gauge.results.schema import CellResult, Results, group_by_terrain, parse_results
from mjx_gauge.results.weighting import COLUMNS, QUALITY


def format_summary(results: Results | dict[str, Any]) -> str:
    """Return the scores, levels, published columns and warnings of `results`, the content of results.json."""
    results = parse_results(results)
    has_search = results.suite.level is None and any(cell.level is not None for cell in results.cells)
    rows = [
        ["", "value", "95 % interval"],
        ["benchmark", f"{results.scores['benchmark']:.3f}", format_interval(results.intervals.scores["benchmark"])],
    ]
    for name, value in results.columns.items():
        if value is not None:
            rows.append([name, f"{value:.3f}", format_interval(results.intervals.columns[name])])
    diagnostics = list_range_diagnostics(results) + list_stuck_diagnostics(results.cells) + list_warnings(results)
    sections = [
        f"Protocol {results.protocol_label}, engine {results.engine}, contract {results.contract_name}",
        _format_level_table(results) if has_search else _format_cell_table(results.cells),
        align_columns(rows),
        *(f"{diagnostic.summary} {diagnostic.text}" for diagnostic in diagnostics),
    ]
    return "\n\n".join(sections)


def _get_count_names(cells: list[CellResult]) -> list[str]:
    return ["falls", "stuck"] if any(cell.stuck for cell in cells) else ["falls"]


def _format_level_table(results: Results) -> str:
    """With payloads, a terrain has several rows of levels, so its score goes in a second table."""
    count_names = _get_count_names(results.cells)
    score_rows = [["terrain", "score", "95 % interval", *count_names]]
    for name, cells in group_by_terrain(results.cells).items():
        interval = format_interval(results.intervals.scores[name])
        counts = (str(sum(getattr(cell, count_name) for cell in cells)) for count_name in count_names)
        score_rows.append([name, f"{results.scores[name]:.3f}", interval, *counts])
    grid = group_by_row_label(results.cells)
    level_rows = [[f"level at {get_surface_axis(results.cells)}", *map(get_surface_label, next(iter(grid.values())))]]
    for label, cells in grid.items():
        level_rows.append([label, *("-" if cell.level is None else str(cell.level) for cell in cells)])
    if any(cell.payload for cell in results.cells):
        return f"{align_columns(level_rows)}\n\n{align_columns(score_rows)}"
    body = ([*scores, "", *levels[1:]] for scores, levels in zip(score_rows[1:], level_rows[1:], strict=True))
    return align_columns([score_rows[0] + level_rows[0], *body])


def _format_cell_table(cells: list[CellResult]) -> str:
    metrics = (*COLUMNS["tracking"], QUALITY)
    count_names = _get_count_names(cells)
    header = ["terrain", "level", get_surface_axis(cells), "payload", "score", *count_names]
    header += ["success"] * (cells[0].success is not None)
    rows = [[*header, *(f"mean {metric}" for metric in metrics)]]
    for cell in cells:
        labels = [cell.terrain, str(cell.level or "-"), get_surface_label(cell), f"{cell.payload:g}"]
        values = [cell.success, *(cell.metrics[metric]["mean"] for metric in metrics if cell.metrics)]
        texts = (f"{value:.3f}" for value in values if value is not None)
        rows.append([*labels, f"{cell.score:.3f}", *(str(getattr(cell, name)) for name in count_names), *texts])
    return align_columns(rows)
