"""Several results as one self-contained HTML page."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mjx_gauge.files import write_text
from mjx_gauge.report.comparison_table import TableCell, build_sections, read_details, select_comparable_runs
from mjx_gauge.report.entries import read_entries
from mjx_gauge.report.envelope_plot import plot_envelope_cells
from mjx_gauge.report.figures import CaptionedFigure
from mjx_gauge.report.leaderboard import Leaderboard, build_leaderboards
from mjx_gauge.report.plot_style import COLOURS
from mjx_gauge.report.templating import render_template
from mjx_gauge.results.confidence_intervals import compute_differences
from mjx_gauge.results.io import FORMAT

COMPARISON_PAGE = "compare.html"


class DetailedLeaderboard:
    """A leaderboard, with the other files in each entry's directory."""

    def __init__(self, leaderboard: Leaderboard) -> None:
        self.leaderboard = leaderboard
        self.details = [read_details(entry) for entry in leaderboard.ranked]
        named = zip(leaderboard.ranked, self.details, strict=True)
        self.verdicts = {entry.name: item.verdict for entry, item in named if item}
        self.sections = build_sections(leaderboard.ranked, self.details)

    @property
    def recommendation(self) -> list[str]:
        """Sentences on which entry to choose."""
        best, *others = self.leaderboard.ranked
        if not others:
            return []
        sentences = [f"{best.name} has the highest score."]
        if best.results and others[0].results:
            interval = compute_differences(best.results, others[0].results)["benchmark"].compute_interval()
            if interval is None:
                sentences = [f"{best.name} has the highest score, but too few seeds to tell whether that is noise."]
            elif interval[0] <= 0:
                sentences = [f"{best.name} has the highest score, but is within noise of {others[0].name}."]
        if (verdict := self.verdicts.get(best.name)) is None:
            return sentences
        if verdict.severity == "critical":
            # An entry with fewer measurements could only appear to be safer.
            candidates = [
                name
                for name, other in self.verdicts.items()
                if other.severity != "critical" and set(other.missing_commands) <= set(verdict.missing_commands)
            ]
            title = verdict.findings[0].title
            sentences.append(f"It is not ready for hardware: {title[0].lower()}{title[1:]}.")
            sentences.append(
                f"The best without a critical finding is {candidates[0]}."
                if candidates
                else "No other result passes the same measurements."
            )
        elif verdict.missing_commands:
            sentences.append(f"It has no critical finding so far. Not measured: {', '.join(verdict.missing_commands)}.")
        else:
            sentences.append("It has no critical finding. Keep its commands within the joystick limits below.")
        return sentences

    @functools.cached_property
    def envelope_figure(self) -> CaptionedFigure | None:
        """The best entries' envelopes on the first terrain, at the highest friction."""
        envelopes = select_comparable_runs([item and item.directory.matching_envelope for item in self.details])
        named = zip((entry.name for entry in self.leaderboard.ranked), envelopes, strict=True)
        if not (measured := [(name, item) for name, item in named if not isinstance(item, TableCell)][: len(COLOURS)]):
            return None
        terrain = measured[0][1].cells[0].terrain
        cells = {
            name: max((cell for cell in item.cells if cell.terrain == terrain), key=lambda cell: cell.friction)
            for name, item in measured
        }
        caption = "The largest commands that each policy tracks without falling."
        return CaptionedFigure("Envelopes", caption, plot_envelope_cells(cells))

    def build_summary_rows(self) -> list[list[str]]:
        """Return a header row, then the falls, flagged risks and verdict of each entry that has them."""
        rows = [["result", "verdict", "falls", "outside training ranges", "risks flagged"]]
        risk_cells = self.sections["Hardware risks"]["checks flagged"]
        for entry, item, risks in zip(self.leaderboard.ranked, self.details, risk_cells, strict=True):
            if item:
                outside_count = "-" if item.outside_count is None else str(item.outside_count)
                rows.append([entry.name, item.verdict.headline, str(len(item.falls)), outside_count, risks.text])
        return rows

    def to_dict(self) -> dict[str, Any]:
        """Return an item of `boards` in compare.json."""
        content = self.leaderboard.to_dict()
        for stored, item in zip(content["ranking"], self.details, strict=True):
            if item:
                envelope = item.directory.matching_envelope
                stored |= {"falls": len(item.falls), "falls_outside_ranges": item.outside_count}
                stored |= {"joystick_limits": envelope and envelope.combined_limits, "verdict": item.verdict.to_dict()}
        return content


class Comparison:
    """Results grouped into leaderboards.

    Args:
        paths: Each is a results.json, RoboGauge's YAML file, or a directory that holds either.
        names: A distinct label for each path. By default, the experiment and step, or else part of the path.
    """

    def __init__(self, paths: Sequence[str | Path], names: Sequence[str] | None = None) -> None:
        self.entries = read_entries(list(map(Path, paths)), names)
        self.boards = [DetailedLeaderboard(leaderboard) for leaderboard in build_leaderboards(self.entries)]

    def to_dict(self) -> dict[str, Any]:
        """Serialize the leaderboards.

        Returns:
            The content of compare.json.
        """
        return {"format": FORMAT, "boards": [board.to_dict() for board in self.boards]}

    def render_html(self) -> str:
        """Render the comparison.

        Returns:
            A self-contained HTML page.
        """
        return render_template("compare.html", {"boards": self.boards, "entry_count": len(self.entries)})

    def write(self, output_directory: str | Path) -> Path:
        """Write compare.html atomically.

        Args:
            output_directory: Created if it does not exist.

        Returns:
            The path of the page.
        """
        path = Path(output_directory) / COMPARISON_PAGE
        write_text(path, self.render_html())
        return path
