"""The figure of one or more envelopes: two cross-sections of the command space for each terrain."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mjx_gauge.report.limit_tables import AXIS_HEADERS, format_terrain
from mjx_gauge.report.plot_style import COLOURS, TEXT_COLOUR, add_axes, add_legend, create_figure, format_label
from mjx_gauge.results.command_ranges import COMMAND_AXES, CommandRanges, get_training_ranges
from mjx_gauge.results.envelope_schema import Envelope, EnvelopeCell

_MAX_TERRAINS = 8
_FALL_STYLE = {"marker": "x", "linestyle": "", "markersize": 5, "markeredgewidth": 1.3}
_TRAINING_STYLE = {"color": "#7a7a7a", "linestyle": "--", "linewidth": 1.1}


def plot_envelope(envelope: Envelope) -> Any:
    """Return a Matplotlib figure of `envelope`, with an outline for each friction."""
    terrains = list(envelope.limits)[:_MAX_TERRAINS]
    figure, handles = _create_figure(len(terrains)), dict[str, Any]()
    frictions = sorted({cell.friction for cell in envelope.cells})
    for row, terrain in enumerate(terrains):
        cells = {cell.friction: cell for cell in envelope.cells if cell.terrain == terrain}
        outlines = {f"friction {friction:g}": cells[friction] for friction in frictions if friction in cells}
        title = format_terrain(terrain, next(iter(cells.values())).level)
        boxes = {"joystick limits": envelope.combined_limits[terrain]}
        boxes["training ranges"] = dict(get_training_ranges(envelope.contract))  # type: ignore[arg-type]
        handles |= _plot_row(figure, (len(terrains), row), title, outlines, boxes)
    add_legend(figure, handles, 3)
    return figure


def plot_envelope_cells(cells: Mapping[str, EnvelopeCell]) -> Any:
    """Return a Matplotlib figure with an outline for each of `cells`, by label. They share terrain and friction."""
    figure, cell = _create_figure(1), next(iter(cells.values()))
    title = f"{format_terrain(cell.terrain, cell.level)}, friction {cell.friction:g}"
    add_legend(figure, _plot_row(figure, (1, 0), title, cells, {}), 3)
    return figure


def _create_figure(row_count: int) -> Any:
    return create_figure(0.7 + 2.9 * row_count, 5.6)


def _plot_row(
    figure: Any,
    position: tuple[int, int],
    title: str,
    outlines: Mapping[str, EnvelopeCell],
    boxes: Mapping[str, CommandRanges],
) -> dict[str, Any]:
    """Plot vx upwards against vy and against the yaw rate. `position` is the row count and the row's index."""
    (row_count, row), handles, first_axes = position, {}, None
    for column, axis in enumerate((1, 2)):
        axes = add_axes(figure, row_count, 2, 2 * row + column + 1, sharey=first_axes, xlabel=AXIS_HEADERS[axis])
        for index, (label, cell) in enumerate(outlines.items()):
            colour = COLOURS[index % len(COLOURS)]
            style = {"color": colour, "linestyle": ("-", "-.", ":")[index // len(COLOURS) % 3], "linewidth": 1.5}
            limits = [limit for limit in cell.directions if not limit.direction[3 - axis]]
            limits.sort(key=lambda limit, axis=axis: np.arctan2(limit.direction[0], limit.direction[axis]))  # type: ignore[misc]
            points = np.array([limit.command for limit in [*limits, *limits[:1]]]).reshape(-1, 3)
            (handles[label],) = axes.plot(points[:, axis], points[:, 0], **style)
            falls = np.array([limit.fall.command for limit in limits if limit.fall]).reshape(-1, 3)
            axes.plot(falls[:, axis], falls[:, 0], color=colour, **_FALL_STYLE)
        (handles["first fall"],) = axes.plot([], [], color=TEXT_COLOUR, **_FALL_STYLE)
        for label, box in boxes.items():
            if box.keys() >= {"vx", COMMAND_AXES[axis]}:
                x, y = np.array(box[COMMAND_AXES[axis]])[[0, 1, 1, 0, 0]], np.array(box["vx"])[[0, 0, 1, 1, 0]]
                if label == "training ranges":
                    (handles[label],) = axes.plot(x, y, **_TRAINING_STYLE)
                else:
                    (handles[label],) = axes.fill(x, y, color=TEXT_COLOUR, alpha=0.13, linewidth=0)
        axes.invert_xaxis()  # positive vy and yaw rate are to the robot's left
        if first_axes is None:
            first_axes = axes
            axes.set_ylabel(AXIS_HEADERS[0])
            axes.set_title(format_label(title, 40, 1), loc="left", fontsize=10, fontweight="bold", color=TEXT_COLOUR)
    return handles
