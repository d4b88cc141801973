"""The figures of one result, and of a series of checkpoints."""

from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.report.labels import METRIC_LABELS, get_surface_axis, get_surface_label, group_by_row_label
from mjx_gauge.report.plot_style import (
    COLOURS,
    MUTED_COLOUR,
    TEXT_COLOUR,
    add_axes,
    add_legend,
    create_figure,
    format_label,
    get_line_style,
)
from mjx_gauge.report.tables import compute_metric_means
from mjx_gauge.results.schema import CellResult, Results, group_by_terrain
from mjx_gauge.results.series import Series
from mjx_gauge.results.weighting import COMPONENTS
from mjx_gauge.world.terrain import LEVELS

_MAX_LABELLED_COLUMNS, _MAX_LABELLED_ROWS = 12, 40  # a larger heatmap has a colour bar instead of numbers
_MAX_CURVES = 20


class CaptionedFigure(NamedTuple):
    title: str
    caption: str
    figure: Any  # a Matplotlib figure


def plot_result(results: Results) -> dict[str, CaptionedFigure]:
    """Return the figures for which `results` has data, by file stem."""
    cells, axis, figures = results.cells, get_surface_axis(results.cells), {}
    if results.suite.level is None and (searched_cells := [cell for cell in cells if cell.level is not None]):
        caption = f"The hardest of {LEVELS} levels, by bisection, on which 80 % of the seeds reach the target."
        figure = _plot_heatmap(searched_cells, lambda cell: cell.level, "YlGnBu", LEVELS)
        figures["levels"] = CaptionedFigure("Level reached", caption, figure)
        caption = "A curve that climbs is limited by grip. One that flattens is limited by the terrain."
        figure = _plot_curves(searched_cells, "level", LEVELS)
        figures["curves"] = CaptionedFigure(f"Level against {axis}", caption, figure)
    else:
        caption = "From 0 to 1; higher is better."
        figures["curves"] = CaptionedFigure(f"Score against {axis}", caption, _plot_curves(cells, "score", 1))
    if any(cell.metrics for cell in cells):
        caption = "In each cell's quality episodes, at the level reached. Grey cells passed no level, so ran none."
        max_falls = max(5, *(cell.falls for cell in cells))
        figure = _plot_heatmap(cells, lambda cell: cell.falls if cell.metrics else None, "OrRd", max_falls)
        figures["falls"] = CaptionedFigure("Falls", caption, figure)
        caption = "The mean of each metric's worse half of the samples (mean@50). Further out is better."
        figures["radar"] = CaptionedFigure("Metrics", caption, _plot_radar(cells))
    return figures


def plot_series(series: Series) -> CaptionedFigure:
    """Return the scores of `series` against the step. Checkpoints without a step are omitted, unless none has one."""
    numbered_entries = [entry for entry in series.checkpoints if entry.step is not None]
    entries = numbered_entries or series.checkpoints
    steps = [entry.step if numbered_entries else index for index, entry in enumerate(entries)]
    figure = create_figure(4, 6)
    axes = add_axes(figure, xlabel="step" if numbered_entries else "", ylabel="score")
    lines = {}
    for index, terrain in enumerate([name for name in entries[0].scores if name != "benchmark"][:_MAX_CURVES]):
        style = get_line_style(index) | {"linewidth": 0.8}
        (lines[terrain],) = axes.plot(steps, [entry.scores[terrain] for entry in entries], **style)
    scores = [entry.scores["benchmark"] for entry in entries]
    (lines["benchmark"],) = axes.plot(steps, scores, "o-", color=TEXT_COLOUR, lw=2.2)
    low, high = np.array([entry.intervals["benchmark"] or [np.nan] * 2 for entry in entries]).T
    axes.fill_between(steps, low, high, color=TEXT_COLOUR, alpha=0.15, linewidth=0)
    axes.set_ylim(bottom=0)
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=6)
    if not numbered_entries:
        axes.set_xticks(steps, [format_label(entry.name) for entry in entries], rotation=30, ha="right")
    add_legend(figure, lines)
    caption = "There are too few seeds for intervals." if np.isnan(low).all() else "The band is the 95 % interval."
    return CaptionedFigure("Score against step", caption, figure)


def _plot_heatmap(
    cells: list[CellResult], get_value: Callable[[CellResult], float | None], colormap: str, max_value: float
) -> Any:
    rows = group_by_row_label(cells)
    values = np.array([list(map(get_value, row)) for row in rows.values()], float)  # None becomes NaN
    row_count, column_count = values.shape
    figure = create_figure(min(max(1.3 + 0.3 * row_count, 3.4 * (row_count > 4)), 13))
    axes = add_axes(figure, xlabel=get_surface_axis(cells), facecolor=MUTED_COLOUR)
    is_labelled = column_count <= _MAX_LABELLED_COLUMNS and row_count <= _MAX_LABELLED_ROWS
    mesh = axes.pcolormesh(
        values, cmap=colormap, vmin=0, vmax=max_value, edgecolors="white", linewidth=1.5 * is_labelled
    )
    _set_surface_ticks(axes, next(iter(rows.values())), 0.5)
    stride = -(-row_count // _MAX_LABELLED_ROWS)
    axes.set_yticks(np.arange(0.5, row_count, stride), [format_label(name, max_lines=2) for name in rows][::stride])
    axes.invert_yaxis()
    axes.grid(False)
    if not is_labelled:
        figure.colorbar(mesh).outline.set_visible(False)
        return figure
    for (row, column), value in np.ndenumerate(values):
        style = {"color": "white" if value > 0.55 * max_value else TEXT_COLOUR, "fontsize": 10, "in_layout": False}
        axes.text(column + 0.5, row + 0.5, "–" if np.isnan(value) else f"{value:g}", ha="center", va="center", **style)
    return figure


def _plot_curves(cells: list[CellResult], field: str, max_value: float) -> Any:
    """One line for each terrain: the mean of `field` over its payloads."""
    figure, axis = create_figure(3.4), get_surface_axis(cells)
    axes = add_axes(figure, xlabel=axis, ylabel=field, ylim=(-0.03 * max_value, 1.03 * max_value))
    first_row = sorted(next(iter(group_by_row_label(cells).values())), key=lambda cell: cell.friction)
    positions = range(len(first_row)) if axis == "material" else [cell.friction for cell in first_row]
    lines = {}
    for index, (terrain, terrain_cells) in enumerate(list(group_by_terrain(cells).items())[:_MAX_CURVES]):
        values: dict[str, list[float]] = {get_surface_label(cell): [] for cell in first_row}
        for cell in terrain_cells:
            values[get_surface_label(cell)].append(getattr(cell, field))
        (lines[terrain],) = axes.plot(positions, list(map(fmean, values.values())), **get_line_style(index))
    if axis == "material":
        _set_surface_ticks(axes, first_row, 0)
    add_legend(figure, lines, 3)
    return figure


def _set_surface_ticks(axes: Any, row: list[CellResult], offset: float) -> None:
    stride = -(-len(row) // _MAX_LABELLED_COLUMNS)
    style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if get_surface_axis(row) == "material" else {}
    labels = [format_label(get_surface_label(cell), 14, 2) for cell in row[::stride]]
    axes.set_xticks(np.arange(offset, len(row), stride), labels, **style)


def _plot_radar(cells: list[CellResult]) -> Any:
    figure = create_figure(3.6)
    axes = add_axes(figure, projection="polar", theta_offset=np.pi / 2, theta_direction=-1, ylim=(0, 1))
    angles = np.linspace(0, 2 * np.pi, len(COMPONENTS) + 1)
    groups = {
        "flat": [cell for cell in cells if cell.level is None],
        "other terrains": [cell for cell in cells if cell.level],
    }
    means = {name: list(compute_metric_means(group).values()) for name, group in groups.items() if group}
    if len(groups["flat"]) < len(cells):
        means["level-weighted"] = [fmean(cell.get_weighted_metric(metric) for cell in cells) for metric in COMPONENTS]
    lines = {}
    for index, (name, values) in enumerate(means.items()):
        (lines[name],) = axes.plot(angles, [*values, values[0]], **get_line_style(index))
        axes.fill(angles[:-1], values, color=COLOURS[index], alpha=0.07)
    axes.set_xticks(angles[:-1], list(METRIC_LABELS.values()))
    for angle, text in zip(angles[:-1], axes.get_xticklabels(), strict=True):
        text.set_ha(("center", "left", "right")[int(np.sign(np.sin(angle).round(6)))])
    axes.tick_params(axis="x", pad=2)
    axes.set_rgrids([0.25, 0.5, 0.75, 1], ["", "0.5", "", "1"], angle=22.5, fontsize=8)
    add_legend(figure, lines)
    return figure
