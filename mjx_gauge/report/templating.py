"""Renders the Jinja templates of the HTML pages, with autoescaping."""

import base64
import shlex
from pathlib import Path
from typing import Any

import mjx_gauge
from mjx_gauge.errors import import_extra
from mjx_gauge.formatting import format_interval
from mjx_gauge.report import labels, plot_style
from mjx_gauge.results.findings import format_measurement

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def render_template(name: str, context: dict[str, Any]) -> str:
    """Return the template `name`, rendered with the variables of `context` and `version`."""
    jinja = import_extra("jinja2", "plot", "A report")
    environment = jinja.Environment(
        loader=jinja.FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell_label": labels.get_cell_label,
        "format_interval": format_interval,
        "format_measurement": format_measurement,
        "format_number": _format_number,
        "shell_quote": shlex.quote,
        "svg_url": lambda figure: _to_data_url("image/svg+xml", plot_style.encode_figure(figure, "svg")),
        "download_url": lambda text: _to_data_url("application/octet-stream", text.encode()),
    }
    html = environment.get_template(name).render(context, version=mjx_gauge.__version__)
    return html.encode(errors="backslashreplace").decode()  # a path may hold bytes that are not text


def _to_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _format_number(value: float | list[float] | None) -> str:
    """A number with three significant digits, or the distinct values of a list."""
    if isinstance(value, list):
        return " / ".join(f"{item:g}" for item in dict.fromkeys(value))
    return "–" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
