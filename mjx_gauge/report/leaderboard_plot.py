"""The figure of `mjx-gauge compare`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.report.leaderboard import BaselineComparison, Leaderboard
from mjx_gauge.report.plot_style import COLOURS, TEXT_COLOUR, add_axes, create_figure, format_label, get_line_style

_MAX_COMPARISONS = 7


class _Panel(NamedTuple):
    plot: Callable[[Any, Any], None]  # takes the axes and `data`
    data: Any
    height: float  # [in]


def plot_leaderboards(leaderboards: list[Leaderboard]) -> Any:
    """Plot each leaderboard's ranking above its differences by terrain.

    Args:
        leaderboards: From `build_leaderboards`.

    Returns:
        A Matplotlib figure.
    """
    panels = []
    for leaderboard in leaderboards:
        panels.append(_Panel(_plot_ranking, leaderboard, 1 + 0.4 * len(leaderboard.ranked)))
        ranked = sorted(leaderboard.comparisons, key=lambda comparison: -comparison.entry.scores["benchmark"])
        if comparisons := ranked[:_MAX_COMPARISONS]:
            height = 1.4 + len(comparisons[0].differences) * (0.16 + 0.09 * len(comparisons))
            panels.append(_Panel(_plot_differences, comparisons, height))
    figure = create_figure(sum(panel.height for panel in panels), 8)
    grid = figure.add_gridspec(len(panels), height_ratios=[panel.height - 1 for panel in panels], hspace=0.05)
    for index, panel in enumerate(panels):
        panel.plot(add_axes(figure, grid[index]), panel.data)
    return figure


def _plot_ranking(axes: Any, leaderboard: Leaderboard) -> None:
    axes.set(xlim=(0, 1), xlabel="benchmark score")
    scores = [entry.scores["benchmark"] for entry in leaderboard.ranked]
    intervals = [entry.intervals.get("benchmark") for entry in leaderboard.ranked]
    style = {"color": COLOURS[-1] if leaderboard.reasons else COLOURS[0], "ecolor": TEXT_COLOUR, "capsize": 3}
    bars = axes.barh(range(len(scores)), scores, 0.6, xerr=_compute_error_bars(scores, intervals), **style)
    for bar, score, interval in zip(bars, scores, intervals, strict=True):
        axes.text(max(interval or [score]) + 0.015, bar.get_center()[1], f"{score:.3f}", va="center", fontsize=9)
    title = ("Not comparable with the above\n" if leaderboard.reasons else "") + leaderboard.title
    _label_panel(axes, title, [entry.name for entry in leaderboard.ranked])


def _plot_differences(axes: Any, comparisons: list[BaselineComparison]) -> None:
    axes.set(xlabel="difference in score, with its 95 % interval")
    axes.locator_params("x", nbins=6)
    names, lines = list(comparisons[0].differences), {}
    for index, comparison in enumerate(comparisons):
        values = [comparison.differences[name].value for name in names]
        errors = _compute_error_bars(values, [comparison.differences[name].interval for name in names])
        positions = np.arange(len(names)) + 0.7 * ((index + 0.5) / len(comparisons) - 0.5)
        lines[comparison.entry.name] = axes.errorbar(values, positions, xerr=errors, ls="", **get_line_style(index))
    axes.axvline(0, color=TEXT_COLOUR, linewidth=0.8)
    _label_panel(axes, f"Against {format_label(comparisons[0].baseline.name)}", names)
    axes.legend(
        lines.values(), map(format_label, lines), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
    )


def _compute_error_bars(values: Sequence[float], intervals: Sequence[list[float] | None]) -> np.ndarray:
    """(2, values) the distance from each value to the bounds of its interval."""
    return np.abs(np.array([interval or [np.nan] * 2 for interval in intervals]).T - values)


def _label_panel(axes: Any, title: str, row_names: list[str]) -> None:
    axes.set_yticks(range(len(row_names)), map(format_label, row_names))
    axes.set_ylim(len(row_names) - 0.5, -0.5)
    axes.grid(False, axis="y")
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold", color=TEXT_COLOUR)
