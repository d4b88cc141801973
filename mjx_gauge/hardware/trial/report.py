"""A trial's measurements beside the simulation's predictions, as text and as one HTML page."""

import datetime
from pathlib import Path
from typing import Any

from mjx_gauge.errors import import_extra
from mjx_gauge.files import write_text
from mjx_gauge.formatting import align_columns
from mjx_gauge.hardware.trial.record import REPORT_FILE
from mjx_gauge.results.trial_schema import TrialContent, TrialEpisode

_NOT_MEASURED = "needs contact forces, which a Go2 does not measure"
_NOTES = {
    "lin_vel_err": "both velocities are estimated by leg odometry",
    "zmp_margin": _NOT_MEASURED,
    "friction_margin": _NOT_MEASURED,
    "quality_score": "needs every metric",
}


def list_comparison_rows(content: TrialContent) -> list[list[str]]:
    """Return the name, the measured value, the predicted value, their difference and a remark, for each measurement."""
    summary, rows = content["summary"], []
    for name in ("successes", "falls"):
        measured, predicted = summary[name]["measured"], summary[name]["predicted"]
        rows.append([name, str(measured), str(predicted), f"{measured - predicted:+}", f"of {summary['episodes']}"])
    for name, sides in summary["metrics"].items():
        measured, predicted = sides["measured"], sides["predicted"]
        difference = "-" if measured is None or predicted is None else f"{measured - predicted:+.3f}"
        rows.append([name, _format_value(measured), _format_value(predicted), difference, _NOTES.get(name, "")])
    return rows


def format_trial(content: TrialContent) -> str:
    """Format a trial for the terminal.

    Args:
        content: That of trial.json.

    Returns:
        A table of the measured and predicted values, then the counts of repeats, rests and interventions.
    """
    rows = [["", "measured", "predicted", "difference", ""], *list_comparison_rows(content)]
    table = align_columns([row[:-1] for row in rows], notes=[row[-1] for row in rows])
    return f"{table}\n\n{_format_counts(content['summary'])}"


def write_trial_report(directory: Path, content: TrialContent) -> None:
    """Write the page of `content`, that of trial.json. It has no scripts, and loads nothing."""
    jinja2 = import_extra("jinja2", "hardware", "A trial's report")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True, trim_blocks=True
    )
    environment.filters["value"] = _format_value
    environment.filters["time"] = lambda seconds: f"{datetime.datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
    episodes = content["episodes"]
    predictions = [content["predictions"][episode["pattern"]] for episode in episodes]
    page = environment.get_template(REPORT_FILE).render(
        trial=content,
        rows=list_comparison_rows(content),
        counts=_format_counts(content["summary"]),
        metric_names=[name for name, sides in content["summary"]["metrics"].items() if sides["measured"] is not None],
        efforts=list(zip(_sum_efforts(episodes), _sum_efforts(predictions), strict=True)),
    )
    write_text(directory / REPORT_FILE, page)


def _sum_efforts(entries: list[TrialEpisode]) -> list[float]:
    """Return the percentage of the samples in each bin."""
    counts = [sum(column) for column in zip(*(entry["effort_histogram"] for entry in entries), strict=True)]
    return [100 * count / max(1, sum(counts)) for count in counts]


def _format_counts(summary: dict[str, Any]) -> str:
    return (
        f"Repeated episodes: {summary['spoiled']}. Rests: {summary['rests']}. "
        f"Failed resets: {summary['reset_failures']}. Interventions by a person: {summary['interventions']}."
    )


def _format_value(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
