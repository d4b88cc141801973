"""The table of a comparison: a column for each result, with its falls, risks and limits beside its scores."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mjx_gauge.formatting import escape_control_characters, format_interval
from mjx_gauge.report import limit_tables
from mjx_gauge.report.entries import LeaderboardEntry
from mjx_gauge.report.falls import Fall, count_outside_falls, list_falls
from mjx_gauge.report.result_directory import ResultDirectory
from mjx_gauge.report.verdict import Verdict, build_verdict
from mjx_gauge.results.command_ranges import COMMAND_AXES, get_training_ranges
from mjx_gauge.results.findings import format_measurement
from mjx_gauge.results.schema import Results
from mjx_gauge.results.stored_episodes import StoredRun


class TableCell(NamedTuple):
    text: str
    style: str = ""  # CSS classes
    note: str = ""


class EntryDetails(NamedTuple):
    """What the directory of a leaderboard entry holds besides its scores."""

    results: Results
    directory: ResultDirectory
    verdict: Verdict
    falls: list[Fall]

    @property
    def outside_count(self) -> int | None:
        """The number of `falls` outside the training ranges; None if the contract has none."""
        return count_outside_falls(self.falls) if get_training_ranges(self.results.contract) else None


type Rows = dict[str, list[TableCell]]  # by label
_NOT_MEASURED = TableCell("not measured", "muted")


def read_details(entry: LeaderboardEntry) -> EntryDetails | None:
    """Return the details of `entry`, or None for RoboGauge's file, which has none."""
    if not (entry.results and entry.path):
        return None
    directory = ResultDirectory(entry.path, entry.results)
    return EntryDetails(entry.results, directory, build_verdict(directory), list_falls(entry.results))


def select_comparable_runs[T: StoredRun](runs: Sequence[T | None]) -> list[T | TableCell]:
    """Replace each of `runs` that is missing, or has other settings than the first, with a cell that says so."""

    def get_settings(run: StoredRun) -> dict[str, Any]:
        options = {key: len(value) if key == "seeds" else value for key, value in run.options.items() if key != "seed"}
        options = {key: sorted(value) if isinstance(value, list) else value for key, value in options.items()}
        return {"protocol": run.protocol_label, "terrain files": run.terrain_files} | options

    reference, selected = next((get_settings(run) for run in runs if run), {}), list[T | TableCell]()
    for run in runs:
        settings = get_settings(run) if run else reference
        if differences := [key for key in settings | reference if settings.get(key) != reference.get(key)]:
            selected.append(TableCell("not comparable", "muted", f"other {', '.join(differences)}"))
        else:
            selected.append(run or _NOT_MEASURED)
    return selected


def build_sections(entries: list[LeaderboardEntry], details: list[EntryDetails | None]) -> dict[str, Rows]:
    """Return the rows of each section, by title. `details` has an item for each of `entries`."""
    risks, envelopes, worst_cases = (
        select_comparable_runs([item and getattr(item.directory, name) for item in details])
        for name in ("matching_risks", "matching_envelope", "matching_worst_case")
    )
    items = [item or _NOT_MEASURED for item in details]
    sections = {
        "": {
            "policy": [TableCell(entry.policy) for entry in entries],
            "verdict": _build_row(items, _make_verdict_cell),
        },
        "Scores": _build_score_rows(entries),
        "Falls": _build_fall_rows(items),
        "Joystick limits, for all axes at once": _build_envelope_rows(envelopes),
        "Worst case": {"mildest fall's severity": _build_row(worst_cases, _make_worst_case_cell)},
        "Hardware risks": _build_risk_rows(risks),
    }
    return {title: rows for title, rows in sections.items() if rows}


def _build_row(items: Sequence[Any], make_cell: Callable[..., TableCell], *args: Any) -> list[TableCell]:
    return [item if isinstance(item, TableCell) else make_cell(item, *args) for item in items]


def _make_verdict_cell(item: EntryDetails) -> TableCell:
    verdict = item.verdict
    return TableCell(verdict.headline, f"headline {verdict.severity}", "".join(f.title for f in verdict.findings[:1]))


def _build_score_rows(entries: list[LeaderboardEntry]) -> Rows:
    rows = {}
    for name in dict.fromkeys(["benchmark", *entries[0].scores]):
        best_score = max(entry.scores[name] for entry in entries)
        rows[escape_control_characters(name)] = [
            TableCell(
                f"{entry.scores[name]:.3f}",
                "best" if entry.scores[name] == best_score else "",
                format_interval(entry.intervals[name]) if name == "benchmark" and entry.intervals.get(name) else "",
            )
            for entry in entries
        ]
    if entries[0].columns["level"] is not None:
        rows["mean level reached"] = [TableCell(f"{entry.columns['level']:.1f}") for entry in entries]
    return rows


def _build_fall_rows(items: Sequence[EntryDetails | TableCell]) -> Rows:
    def make_cell(item: EntryDetails, is_flat: bool) -> TableCell:
        count = sum(cell.episode_count for cell in item.results.cells if (cell.level is None) == is_flat)
        falls = [fall for fall in item.falls if (fall.cell.level is None) == is_flat]
        has_note = falls and item.outside_count is not None
        note = f"{count_outside_falls(falls)} outside the training ranges" if has_note else ""
        return TableCell(f"{len(falls):,} of {count:,}" if count else "-", "", note)

    rows = {
        "on flat ground": _build_row(items, make_cell, True),
        "on other terrains": _build_row(items, make_cell, False),
    }
    return {label: cells for label, cells in rows.items() if any(cell.text != "-" for cell in cells)}


def _build_envelope_rows(envelopes: Sequence[Any]) -> Rows:
    def make_cell(envelope: Any, terrain: str, axis: str) -> TableCell:
        combined, single = envelope.combined_limits[terrain][axis], envelope.limits[terrain][axis]
        return TableCell(format_interval(combined, "g"), "", f"alone: {format_interval(single, 'g')}")

    terrains = next((list(item.limits) for item in envelopes if not isinstance(item, TableCell)), [])
    rows = {
        f"{escape_control_characters(terrain)}, {header}": _build_row(envelopes, make_cell, terrain, axis)
        for terrain in terrains
        for axis, header in zip(COMMAND_AXES, limit_tables.AXIS_HEADERS, strict=True)
    }
    return rows or {"envelope": list(envelopes)}


def _make_worst_case_cell(worst_case: Any) -> TableCell:
    if not worst_case.failures:
        return TableCell("no fall")
    return TableCell(
        f"{worst_case.failures[0].severity:.2f}", "", limit_tables.describe_failure(worst_case.failures[0])
    )


def _build_risk_rows(runs: Sequence[Any]) -> Rows:
    """The count of flagged checks, then that of each group in which any result has one."""

    def make_cell(risks: Any, group: str | None) -> TableCell:
        checks = [row for row in risks.figures if row.verdict and group in (None, row.group)]
        flagged = [row for row in checks if row.verdict == "risk"]
        if group is None:
            return TableCell(f"{len(flagged)} of {len(checks)}")
        examples = [f"{row.name}: {format_measurement(row)[0].replace('+-', '±')}" for row in flagged[:2]]
        note = "; ".join(example.removesuffix(": -") for example in examples) + "; …" * (len(flagged) > 2)
        return TableCell(f"{len(flagged)} flagged" if flagged else "ok", f"tag {'risk' if flagged else 'ok'}", note)

    measured = [run for run in runs if not isinstance(run, TableCell)]
    flagged_groups = {row.group for run in measured for row in run.figures if row.verdict == "risk"}
    groups = dict.fromkeys(row.group for run in measured for row in run.figures if row.group in flagged_groups)
    return {group or "checks flagged": _build_row(runs, make_cell, group) for group in [None, *groups]}
