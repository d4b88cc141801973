"""A result directory as one self-contained HTML page."""

import functools
import shlex
from pathlib import Path
from typing import Any

from mjx_gauge.files import write_text
from mjx_gauge.replay.episodes import find_episode, select_worst_episodes
from mjx_gauge.report import diagnostics, labels, limit_tables, tables
from mjx_gauge.report.entries import read_entries
from mjx_gauge.report.envelope_plot import plot_envelope
from mjx_gauge.report.falls import list_falls
from mjx_gauge.report.figures import CaptionedFigure, plot_result, plot_series
from mjx_gauge.report.leaderboard import build_leaderboards
from mjx_gauge.report.reproduce import build_reproduction_command, format_contract
from mjx_gauge.report.result_directory import ResultDirectory
from mjx_gauge.report.templating import render_template
from mjx_gauge.report.verdict import build_verdict
from mjx_gauge.results.command_ranges import format_ranges, get_training_ranges
from mjx_gauge.results.confidence_intervals import add_intervals
from mjx_gauge.results.findings_schema import StoredFindings
from mjx_gauge.results.io import FALL_STATUSES, REPORT_FILE
from mjx_gauge.results.schema import Results, group_by_terrain


class Report(ResultDirectory):
    """The stored files of a result directory, with their verdict and figures.

    Args:
        directory: Holds at least one of `result_directory.INPUT_FILES`.
        baseline: An earlier result to compare with.
        experiment, step: The name of the training run and the checkpoint's step, in place of the stored ones.
    """

    def __init__(
        self,
        directory: str | Path,
        baseline: Path | None = None,
        *,
        experiment: str | None = None,
        step: int | None = None,
    ) -> None:
        super().__init__(Path(directory))
        is_named = experiment is not None or step is not None
        self.run_label = labels.format_run_label(experiment, step) if is_named else labels.get_run_label(self.subject)
        self.verdict = build_verdict(self)
        self.leaderboards = build_leaderboards(read_entries([baseline, self.path])) if baseline else []

    @functools.cached_property
    def figures(self) -> dict[str, CaptionedFigure]:
        """By name. Unlike the verdict, they need the `plot` extra."""
        figures = plot_result(self.results) if self.results else {}
        if self.series:
            figures["checkpoints"] = plot_series(self.series)
        if self.envelope:
            caption = "Each outline joins the limits at one friction. The shaded box holds for all axes at once."
            figures["envelope"] = CaptionedFigure("Commands that it follows", caption, plot_envelope(self.envelope))
        return figures

    def render_html(self) -> str:
        """Render the report.

        Returns:
            A self-contained HTML page.
        """
        subject = self.subject
        policy_count = len(subject.measured_policies) if isinstance(subject, StoredFindings) else 1
        messages = [diagnostics.get_baseline_diagnostic(self.leaderboards)] if self.leaderboards else []
        if self.results:
            messages += diagnostics.list_result_diagnostics(self.results)
        for title, findings in self.findings.items():
            messages += diagnostics.list_findings_diagnostics(title, findings, self.provenance[title])
        context = {
            "name": f"{policy_count} policies" if policy_count > 1 else labels.get_policy_label(subject.policy.path),
            "diagnostics": sorted(messages, key=lambda diagnostic: diagnostic.severity == "note"),
            "series_rows": self.series and tables.build_series_rows(self.series),
            "replay_command": shlex.join(["mjx-gauge", "replay", str(self.path), "--episode"]),
            "limit_tables": limit_tables,
            "figures": self.figures,
        }
        results_context = self._build_results_context(self.results) if self.results else {}
        return render_template("report.html", vars(self) | context | results_context)

    def write(self, output_directory: Path | None = None) -> Path:
        """Write report.html atomically.

        Args:
            output_directory: By default the result directory.

        Returns:
            The path of the page.
        """
        path = (output_directory or self.path) / REPORT_FILE
        write_text(path, self.render_html())
        return path

    def _build_results_context(self, results: Results) -> dict[str, Any]:
        return {
            "intervals": add_intervals(results).intervals,
            "terrains": group_by_terrain(results.cells),
            "worst_episodes": select_worst_episodes(results) or [find_episode(results)],
            "fall_statuses": FALL_STATUSES,
            "training_ranges": format_ranges(get_training_ranges(results.contract)),
            "outside_falls": {fall.record.name: fall.cell.terrain for fall in list_falls(results) if fall.is_outside},
            "reproduction": build_reproduction_command(results),
            "contract": format_contract(results),
            "csv_name": labels.format_download_name(self.run_label, "cells.csv"),
            "csv": tables.format_cells_csv(results),
        }


def write_report(folder: str | Path, *, experiment: str | None = None, step: int | None = None) -> Path:
    """Write report.html.

    Args:
        folder: A result directory.
        experiment, step: As for `Report`.

    Returns:
        The path of the page, which is in that directory.
    """
    return Report(folder, experiment=experiment, step=step).write()
