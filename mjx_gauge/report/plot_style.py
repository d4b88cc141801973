"""The shared style of Matplotlib figures. It uses neither pyplot nor global settings, so it is thread-safe."""

import io
import textwrap
import warnings
from pathlib import Path
from typing import Any

from mjx_gauge.errors import import_extra
from mjx_gauge.files import replace_atomically
from mjx_gauge.formatting import escape_control_characters

TEXT_COLOUR, MUTED_COLOUR = "#1d2733", "#dfe4ea"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a7a7a")  # colour-blind safe
MARKERS = "os^vDP"
WIDTH = 4.9  # [in] narrow, so that text is still legible on a phone


def create_figure(height: float, width: float = WIDTH) -> Any:
    """Create an empty figure.

    Args:
        height, width: [in].

    Returns:
        A Matplotlib figure with a constrained layout.
    """
    return import_extra("matplotlib.figure", "plot", "Plotting").Figure((width, height), layout="constrained")


def add_axes(figure: Any, *position: Any, **options: Any) -> Any:
    """Add styled axes.

    Args:
        figure: From `create_figure`.
        *position, **options: For `Figure.add_subplot`.

    Returns:
        The axes.
    """
    axes = figure.add_subplot(*position, **options)
    for side, spine in axes.spines.items():
        spine.set(visible=side in ("bottom", "polar"), color=MUTED_COLOUR)
    axes.tick_params(length=0, labelsize=9, labelcolor=TEXT_COLOUR)
    axes.grid(color=MUTED_COLOUR, linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def get_line_style(index: int) -> dict[str, Any]:
    """Return the keyword arguments of `Axes.plot` for the line with this `index`."""
    colour, marker = COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.5}


def add_legend(figure: Any, lines: dict[str, Any], max_columns: int = 4) -> None:
    """Add a legend below a figure.

    Args:
        figure: From `create_figure`.
        lines: Matplotlib artists, by label.
        max_columns: Long labels get fewer.
    """
    labels = [format_label(name) for name in lines]
    column_count = min(max_columns, max(1, 56 // (max(map(len, labels)) + 4)))
    style = {"frameon": False, "fontsize": 9, "columnspacing": 1.2, "handletextpad": 0.5}
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=column_count, **style)


def format_label(text: str, width: int = 24, max_lines: int = 3) -> str:
    """Wrap and escape a user's text, so that it is not parsed as mathtext.

    Args:
        text: Any text.
        width: Of a line [characters].
        max_lines: Longer text ends in an ellipsis.

    Returns:
        The label.
    """
    wrapped = textwrap.fill(escape_control_characters(text), width, max_lines=max_lines, placeholder="…")
    return wrapped.replace("$", r"\$")


def save_figure(figure: Any, path: Path) -> Path:
    """Write a figure atomically.

    Args:
        figure: A Matplotlib figure.
        path: Its suffix selects PNG or SVG.

    Returns:
        `path`.
    """
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_figure(figure, path.suffix[1:]))
    return path


def encode_figure(figure: Any, image_format: str) -> bytes:
    """Return the content of a file of `figure`. `image_format` is a suffix such as `png` or `svg`."""
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show the complete name
        figure.savefig(
            content, format=image_format, dpi=200, metadata={"Date": None} if image_format == "svg" else None
        )
    return content.getvalue()
