"""Sentences about the notable parts of a result."""

from collections import Counter
from typing import Literal, NamedTuple

from mjx_gauge.formatting import escape_control_characters, format_interval
from mjx_gauge.report import labels
from mjx_gauge.report.falls import count_outside_falls, list_falls
from mjx_gauge.report.leaderboard import Leaderboard
from mjx_gauge.report.tables import compute_metric_means
from mjx_gauge.results.command_ranges import format_ranges, get_training_ranges
from mjx_gauge.results.findings_schema import StoredFindings
from mjx_gauge.results.level_distribution import MIN_SEARCH_SEEDS
from mjx_gauge.results.provenance import find_differences, get_content_hashes
from mjx_gauge.results.schema import CellResult, Results, group_by_terrain
from mjx_gauge.results.series import Series
from mjx_gauge.results.stored_episodes import MeasuredPolicy, StoredRun
from mjx_gauge.world.model_settings import PHYSICS_DT

_MAX_LISTED_NAMES = 4
_MAX_DROPPED_CONTACT_RATE = 0.02  # per physics step of a cell; below it, more slots changed no score by over 0.002

type Subject = Results | Series | StoredRun  # the file that a report is about


class Diagnostic(NamedTuple):
    severity: Literal["ok", "risk", "note"]
    summary: str
    text: str


class _ContentComparison(NamedTuple):
    """Each holds any of `contract` and `robot`."""

    different: list[str]
    unknown: list[str]


def list_warnings(results: Results) -> list[Diagnostic]:
    """List the diagnostics that qualify every score.

    Args:
        results: The result.

    Returns:
        Those on divergence, the contract, dropped contacts and the number of seeds.
    """
    warnings = []
    if diverged_count := sum(cell.diverged for cell in results.cells):
        text = "The action or the state stopped being finite. They score as falls."
        warnings.append(Diagnostic("risk", f"{diverged_count} episodes diverged.", text))
    if results.contract_suspect:
        causes = [escape_control_characters(fault.message) for fault in results.contract_faults]
        text = " ".join(causes) or "the policy cannot follow a command on high-friction flat ground."
        advice = "A wrong joint order, history or scale looks like this. Run `mjx-gauge check`."
        warnings.append(Diagnostic("risk", "contract suspect:", f"{text} {advice}"))
    warnings += list_dropped_contact_diagnostics(results)
    missing_seeds = ["2 --seeds"] * (len(results.suite.seeds) == 1)
    if len(results.suite.search_seeds) < MIN_SEARCH_SEEDS and any(cell.probes for cell in results.cells):
        missing_seeds.append(f"{MIN_SEARCH_SEEDS} --search-seeds")
    if missing_seeds:
        text = f"Give at least {' and '.join(missing_seeds)} to measure how much the scores vary."
        warnings.append(Diagnostic("note", "Too few seeds for intervals.", text))
    return warnings


def list_dropped_contact_diagnostics(results: Results) -> list[Diagnostic]:
    """Return one diagnostic if a cell of `results` often had more contacts than its engine has slots for."""
    control_dt = results.contract.get("control_dt")

    def compute_rate(cell: CellResult) -> float:
        if not (cell.episodes and isinstance(control_dt, float) and control_dt > 0):
            return 0.0
        return cell.dropped_contacts * PHYSICS_DT / (max(sum(cell.episodes.steps), 1) * control_dt)

    if not (cells := [cell for cell in results.cells if compute_rate(cell) > _MAX_DROPPED_CONTACT_RATE]):
        return []
    worst_cell = max(cells, key=compute_rate)
    location = escape_control_characters(labels.get_cell_label(worst_cell))
    summary = f"The {results.engine} engine dropped contacts in {len(cells)} of {len(results.cells)} cells:"
    text = f"up to {compute_rate(worst_cell):.2f} per physics step ({location}). Confirm them with --engine mujoco."
    return [Diagnostic("risk", summary, text)]


def list_range_diagnostics(results: Results) -> list[Diagnostic]:
    """Count the falls outside the training ranges.

    Args:
        results: The result.

    Returns:
        One diagnostic, or none without falls or ranges.
    """
    if not (ranges := get_training_ranges(results.contract)) or not (falls := list_falls(results)):
        return []
    flat_falls = [fall for fall in falls if fall.cell.level is None]
    text = f"({format_ranges(ranges)})."
    if 0 < len(flat_falls) < len(falls):
        text += f" On flat ground: {count_outside_falls(flat_falls)} of {len(flat_falls)}."
    summary = f"{count_outside_falls(falls):,} of {len(falls):,} falls came after a command outside the training ranges"
    return [Diagnostic("note", summary, text)]


def list_stuck_diagnostics(cells: list[CellResult]) -> list[Diagnostic]:
    """Count the quality and search episodes that were stuck.

    Args:
        cells: Of one result.

    Returns:
        One diagnostic, or none if no episode was.
    """
    quality_count = sum(cell.stuck for cell in cells)
    search_counts = [sum(statuses.count("stuck") for statuses in cell.probes.values()) for cell in cells]
    terrains = dict.fromkeys(
        cell.terrain for cell, count in zip(cells, search_counts, strict=True) if cell.stuck + count
    )
    if not terrains:
        return []
    counts = {"quality": quality_count, "search": sum(search_counts)}
    episodes = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    summary = f"Stuck in {episodes} episode{'s' * (sum(counts.values()) > 1)}."
    names = escape_control_characters(_join_names(list(terrains)))
    return [Diagnostic("note", summary, f"The robot made no progress along its command, on {names}")]


def list_result_diagnostics(results: Results) -> list[Diagnostic]:
    """Return the warnings of `results`, then its falls, failed cells and weakest terrain and metric."""
    cells = results.cells
    diagnostics = [*list_warnings(results), *_list_fall_diagnostics(cells), *list_range_diagnostics(results)]
    diagnostics += list_stuck_diagnostics(cells)
    if failed_cells := [cell for cell in cells if cell.level == 0]:
        preposition = "on" if labels.get_surface_axis(cells) == "material" else "at friction"
        names = [
            f"{label} {preposition} {', '.join(map(labels.get_surface_label, row))}"
            for label, row in labels.group_by_row_label(failed_cells).items()
        ]
        summary = f"Passes no level in {len(failed_cells)} of {len(cells)} cells:"
        diagnostics.append(Diagnostic("risk", summary, _join_names(names)))
    if len(terrains := group_by_terrain(cells)) > 1:
        terrain = min(terrains, key=results.scores.__getitem__)
        diagnostics.append(Diagnostic("note", "Weakest terrain:", f"{terrain}, at {results.scores[terrain]:.3f}."))
    if means := compute_metric_means(cells):
        metric = min(means, key=means.__getitem__)
        text = f"{labels.METRIC_LABELS[metric]}, at {means[metric]:.2f} (mean@50)."
        diagnostics.append(Diagnostic("note", "Weakest metric:", text))
    if results.protocol == "robogauge":
        text = "It sets no limit on motor torque and no penalty on falls. Before hardware, run the standard protocol."
        diagnostics.append(Diagnostic("note", "RoboGauge's protocol.", text))
    return diagnostics


def get_baseline_diagnostic(leaderboards: list[Leaderboard]) -> Diagnostic:
    """Return the verdict of `leaderboards`, which are built from a baseline and one result."""
    first, *others = leaderboards
    if others:
        summary = f"Not comparable with {first.ranked[0].name}. This result has"
        return Diagnostic("note", summary, f"{'; '.join(others[0].reasons)}.")
    (comparison,) = first.comparisons
    difference, name = comparison.differences["benchmark"], comparison.baseline.name
    interval = f" ({format_interval(difference.interval, '+.3f')})" if difference.interval else ""
    text = f"{difference.value:+.3f}{interval} in the benchmark score."
    return {
        "better": Diagnostic("ok", f"Better than {name}:", text),
        "worse": Diagnostic("risk", f"Worse than {name}:", text),
        "within noise": Diagnostic("note", f"Within noise of {name}:", text),
    }.get(difference.verdict, Diagnostic("note", f"Against {name}:", text))


def get_provenance_diagnostic(findings: StoredRun, subject: Subject) -> Diagnostic | None:
    """Describe what a file beside results.json measured.

    Args:
        findings: The content of that file.
        subject: The content of the file that the report is about.

    Returns:
        None if it is known to have measured the subject alone. The severity is `risk` if the weights, the contract,
        the robot or the protocol are known to differ.
    """
    entries, expected_sha256 = findings.measured_policies, subject.policy.sha256
    digests = [entry.policy.sha256 for entry in entries]
    names = _join_names([labels.get_policy_label(entry.policy.path) for entry in entries])
    comparisons = {
        index: _compare_content(entries[index], subject)
        for index, digest in enumerate(digests)
        if not (digest and expected_sha256) or digest == expected_sha256
    }
    if not comparisons:
        return Diagnostic("risk", "Measured on other weights,", f"whose SHA-256 differs: {names}")
    index = min(comparisons, key=lambda index: (len(comparisons[index].different), digests[index] != expected_sha256))
    if different := comparisons[index].different:
        text = "Its content differs from this report's, so these values do not apply to it."
        return Diagnostic("risk", f"Measured under another {' and another '.join(different)}.", text)
    if _has_other_protocol(findings, subject):
        text = (
            f"not {subject.protocol_label}, so these values do not apply to this report. Run both under one protocol."
        )
        return Diagnostic("risk", f"Measured under protocol {findings.protocol_label},", text)
    if not expected_sha256 or not digests[index]:
        text = f"as a SHA-256 to match them by is missing: {names}"
        return Diagnostic("note", "Perhaps measured on other weights,", text)
    if comparisons[index].unknown:
        return Diagnostic("note", "Perhaps measured on another robot,", "as a SHA-256 to match it by is missing.")
    text = f"Policy {index + 1} has the weights of this report."
    return Diagnostic("note", f"Measured on {len(entries)} policies.", text) if len(entries) > 1 else None


def list_findings_diagnostics(title: str, findings: StoredFindings, provenance: Diagnostic | None) -> list[Diagnostic]:
    """Summarize the verdicts of risks.json or amp.json.

    Args:
        title: The title of the file's section.
        findings: Its content.
        provenance: Its `get_provenance_diagnostic`. A directory may be reused, so checks count as passed only if
            this is None.

    Returns:
        At most one diagnostic.
    """
    if provenance and provenance.severity == "risk":
        return [Diagnostic("note", f"{title}:", "not counted, since the weights, contract, robot or protocol differ.")]
    checks = [measurement for measurement in findings.figures if measurement.verdict]
    if risk_counts := Counter(check.group for check in checks if check.verdict == "risk"):
        groups = _join_names([f"{group} ({count})" for group, count in risk_counts.most_common()])
        return [Diagnostic("risk", f"{title}: {risk_counts.total()} of {len(checks)} checks flagged.", groups)]
    return [Diagnostic("ok", f"{title}:", f"all {len(checks)} checks pass.")] if checks and not provenance else []


def _has_other_protocol(findings: StoredRun, subject: Subject) -> bool:
    """A file under `standard` belongs beside a `robogauge` score too, since only `standard` models the hardware."""
    is_known = all("protocol" in stored.model_fields_set for stored in (findings, subject))
    return is_known and subject.protocol != "robogauge" and findings.protocol_label != subject.protocol_label


def _compare_content(entry: MeasuredPolicy, subject: Subject) -> _ContentComparison:
    expected = subject.setup if isinstance(subject, Series) else get_content_hashes(subject)
    if not expected:
        return _ContentComparison([], [])
    actual = get_content_hashes(entry)
    unknown = [key for key in actual if not (actual[key] and expected.get(key))]
    return _ContentComparison([key for key in find_differences(actual, expected) if key not in unknown], unknown)


def _list_fall_diagnostics(cells: list[CellResult]) -> list[Diagnostic]:
    if not (episode_count := sum(cell.episode_count for cell in cells)):
        return []
    if not (fall_count := sum(cell.falls for cell in cells)):
        return [Diagnostic("ok", "No falls", f"in {episode_count:,} quality episodes.")]
    percentage = f"{100 * fall_count / episode_count:.1f}\N{NO-BREAK SPACE}%"
    worst_cell = max(cells, key=lambda cell: cell.falls)
    text = f"The worst cell has {worst_cell.falls} ({labels.get_cell_label(worst_cell)})."
    if 0 < len(flat_cells := [cell for cell in cells if cell.level is None]) < len(cells):
        text += f" On flat ground: {sum(cell.falls for cell in flat_cells) or 'none'}."
    return [Diagnostic("risk", f"Falls in {fall_count:,} of {episode_count:,} quality episodes ({percentage}).", text)]


def _join_names(names: list[str]) -> str:
    remainder = f"; and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return f"{'; '.join(names[:_MAX_LISTED_NAMES])}{remainder}."
