"""The candidate findings of a verdict, from each stored file."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from mjx_gauge.formatting import escape_control_characters
from mjx_gauge.replay.episodes import EpisodeRecord, find_episode, list_episodes
from mjx_gauge.report import labels, limit_tables
from mjx_gauge.report.advice import (
    CRITICAL_PRIORITY,
    FACTOR_TOPICS,
    METRIC_TOPICS,
    RISK_TOPICS,
    SERIOUS_PRIORITY,
    TOPICS,
)
from mjx_gauge.report.falls import Fall, list_falls
from mjx_gauge.report.tables import compute_metric_means
from mjx_gauge.results.command_ranges import (
    COMMAND_AXES,
    format_command,
    format_ranges,
    get_command_bounds,
    get_training_ranges,
    is_outside_ranges,
)
from mjx_gauge.results.envelope_schema import Envelope, EnvelopeCell
from mjx_gauge.results.findings import format_measurement
from mjx_gauge.results.findings_schema import StoredFindings
from mjx_gauge.results.schema import CellResult, Results, group_by_terrain
from mjx_gauge.results.stored_episodes import StoredEpisode
from mjx_gauge.results.worst_case_schema import FACTOR_UNITS, WorstCase
from mjx_gauge.world.terrain import LEVELS

MIN_ORDINARY_FRICTION = 0.4  # below that of any dry floor
_MINOR_PRIORITY = 30
_SEVERITY_OF_ALL_FACTORS = len(FACTOR_UNITS) ** 0.5  # each at its reference value


class Finding(NamedTuple):
    topic: str  # a key of TOPICS
    evidence: str
    episode: str | None  # for `mjx-gauge replay`; None only if the file stores no episodes
    priority: float

    @property
    def severity(self) -> str:
        """`critical`, `serious` or `minor`."""
        if self.priority >= CRITICAL_PRIORITY:
            return "critical"
        return "serious" if self.priority >= SERIOUS_PRIORITY else "minor"

    @property
    def title(self) -> str:
        return TOPICS[self.topic].title

    @property
    def change(self) -> str:
        return TOPICS[self.topic].change


def _make_finding(topic: str, evidence: str, episode: str | None, priority: float | None = None) -> Finding:
    priority = TOPICS[topic].priority if priority is None else priority
    return Finding(topic, escape_control_characters(evidence.replace("\N{NO-BREAK SPACE}", " ")), episode, priority)


def _get_fall_topic(location: CellResult | EnvelopeCell | StoredEpisode, is_outside: bool = False) -> str:
    if is_outside or location.level is not None:
        return "outside ranges" if is_outside else "terrain falls"
    return "flat falls" if location.friction >= MIN_ORDINARY_FRICTION else "low friction"


def list_result_findings(results: Results) -> Iterator[Finding]:
    """Yield the findings of `results`: its contract, falls, weakest terrain and metrics."""
    records = list_episodes(results)
    if results.contract_suspect:
        evidence = " ".join(fault.message for fault in results.contract_faults[:2])
        flat_records = [record for record in records if record.level is None] or [find_episode(results)]
        worst = min(flat_records, key=lambda record: (record.status != "fell", record.quality))
        yield _make_finding("contract", evidence or "It cannot follow a command on flat ground.", worst.name)
    if diverged := [record for record in records if record.status == "diverged"]:
        yield _make_finding("divergence", f"{len(diverged):,} episodes ended this way.", diverged[0].name)
    falls_by_topic = dict[str, list[Fall]]()
    for fall in list_falls(results):
        falls_by_topic.setdefault(_get_fall_topic(fall.cell, fall.is_outside), []).append(fall)
    for topic, falls in falls_by_topic.items():
        yield _describe_falls(results, topic, falls)
    if stuck := [record for record in records if record.status == "stuck" and record.quality is not None]:
        example = max(stuck, key=lambda record: (not record.level, results.cells[record.cell_index].friction))
        location = labels.get_cell_label(results.cells[example.cell_index])
        evidence = f"{len(stuck):,} episodes ended without progress along their command, such as one on {location}."
        yield _make_finding("stuck", evidence, example.name, TOPICS["stuck"].priority - (example.level or -10))
    yield from _list_level_findings(results, records)
    yield from _list_metric_findings(results, records)


def _list_metric_findings(results: Results, records: list[EpisodeRecord]) -> Iterator[Finding]:
    metrics_by_cell = {index: cell.metrics for index, cell in enumerate(results.cells) if cell.metrics}
    for metric, mean in compute_metric_means(results.cells).items():
        by_cell = {index: metrics[metric]["mean@50"] for index, metrics in metrics_by_cell.items()}
        index = min(by_cell, key=by_cell.__getitem__)
        candidates = [record for record in records if record.cell_index == index and record.quality is not None]
        record = min(candidates, key=lambda record: (record.status == "fell", record.quality))
        evidence = (
            f"The metric for {labels.METRIC_LABELS[metric]} is {mean:.2f} of 1 (mean@50), and lowest at "
            f"{by_cell[index]:.2f} on {labels.get_cell_label(results.cells[index])}."
        )
        yield _make_finding(METRIC_TOPICS.get(metric, metric), evidence, record.name, _MINOR_PRIORITY * (1 - mean))


def _describe_falls(results: Results, topic: str, falls: list[Fall]) -> Finding:
    counts, ranges = Counter(fall.cell.terrain for fall in falls), get_training_ranges(results.contract)
    (terrain, count), *_ = counts.most_common()
    # The fall at the highest friction is the one that is most likely to happen on a real floor.
    example = max((fall for fall in falls if fall.cell.terrain == terrain), key=lambda fall: fall.cell.friction)
    episode_count = sum(cell.episode_count for cell in results.cells if cell.terrain == terrain)
    evidence = (
        f"{count:,} of {episode_count:,} episodes on {terrain} fell, at frictions up to {example.cell.friction:g}"
    )
    if levels := [fall.cell.level for fall in falls if fall.cell.terrain == terrain and fall.cell.level]:
        evidence += f" and level {min(levels)}" + " or higher" * (max(levels) > min(levels))
    evidence += f". So did {len(falls) - count:,} on other terrains." if len(counts) > 1 else "."
    if topic == "outside ranges":
        evidence += f" Their commands exceed the training ranges ({format_ranges(ranges)})."
    elif ranges:
        evidence += " Their commands are inside the training ranges."
    priority: float = TOPICS[topic].priority
    if topic == "terrain falls":  # from that of a level that is not passed, to just below critical
        priority = min(TOPICS["levels"].priority + 200 * count / episode_count, CRITICAL_PRIORITY - 1)
    priority -= min(levels, default=0)  # a good climber is scored on terrain that it will rarely meet
    return _make_finding(topic, evidence, example.record.name, priority)


def _list_level_findings(results: Results, records: list[EpisodeRecord]) -> Iterator[Finding]:
    for terrain, cells in group_by_terrain(cell for cell in results.cells if cell.probes).items():
        cell = max(cells, key=lambda cell: (cell.friction, -abs(cell.payload)))
        unpassed = (row for row in records if row.level and row.level > (cell.level or 0))  # only search episodes
        if failures := [row for row in unpassed if row.status != "reached" and results.cells[row.cell_index] is cell]:
            failed_count = sum(other.level == 0 for other in cells)
            evidence = f"It passes level {cell.level} of {LEVELS} on {labels.get_cell_label(cell)}"
            evidence += f", and no level in {failed_count} of {len(cells)} cells of {terrain}." if failed_count else "."
            priority = TOPICS["levels"].priority + 2 * (LEVELS / 2 - (cell.level or 0)) - results.scores[terrain]
            yield _make_finding("levels", evidence, min(failures, key=lambda record: record.level or 0).name, priority)


def list_risk_findings(risks: StoredFindings) -> Iterator[Finding]:
    """Yield a finding for each topic with a flagged measurement in `risks`."""
    rows_by_topic = dict[str, list]()
    for row in (row for row in risks.figures if row.verdict == "risk"):
        topic = next((topic for key, topic in RISK_TOPICS.items() if key in f"{row.group}: {row.name}"), None)
        if episode := risks.episodes.get(row.episode or ""):
            if row.group in ("Pushes", "Margins") and row.value is None:  # it fails without the disturbance
                topic = "flat falls" if episode.failure else "tracking"
            if topic in ("flat falls", "terrain falls"):
                topic = _get_fall_topic(episode, risks.is_outside_ranges(row.episode))
        if topic and (row.value is not None or row.episode):
            rows_by_topic.setdefault(topic, []).append(row)
    for topic, rows in rows_by_topic.items():
        row = min(rows, key=lambda row: (row.value is None, row.value if topic == "push" else 0))
        value, details = format_measurement(row)
        evidence = f"{row.group}, {row.name}: " + (
            f"{value}, and should be {row.threshold}" if value != "-" else "fails"
        )
        evidence += f" ({details.replace('+-', '±')})." if details else "."
        evidence += f" It is one of {len(rows)} related checks that are flagged." if len(rows) > 1 else ""
        yield _make_finding(topic, evidence, row.episode)


def list_envelope_findings(envelope: Envelope) -> Iterator[Finding]:
    """Yield the first fall of each topic in `envelope`, and the directions in which it tracks too little."""
    ranges = get_training_ranges(envelope.contract)
    expected = dict(zip(COMMAND_AXES, get_command_bounds(ranges), strict=True))
    for fall in limit_tables.list_envelope_falls(envelope):
        topic = _get_fall_topic(fall.cell, fall.is_outside)
        evidence = f"It falls at {limit_tables.describe_envelope_fall(fall)}"
        priority: float = TOPICS[topic].priority
        if is_outside_ranges([fall.failure.command], expected):  # every policy has such a limit
            topic, priority = "outside ranges" if fall.is_outside else "fast commands", _MINOR_PRIORITY + 10
        if fall.is_outside:
            evidence += f", outside the training ranges ({format_ranges(ranges)})"
        elif ranges:
            evidence += ", inside the training ranges"
        yield _make_finding(topic, f"{evidence}.", fall.failure.episode, priority)
    for cell, (index, axis) in itertools.product(envelope.cells, enumerate(COMMAND_AXES)):
        for limit in cell.directions:
            bound = expected[axis][limit.direction[index] > 0] * limit.direction[index]
            if limit.untracked and not limit.is_combined and 0 < abs(limit.untracked.command[index]) <= bound:
                location = f"{limit_tables.format_terrain(cell.terrain, cell.level)} at friction {cell.friction:g}"
                failure = envelope.episodes[limit.untracked.episode].failure
                evidence = f"Commanded {format_command(limit.untracked.command)} on {location}, it {failure}."
                shortfall = 1 - abs(limit.command[index]) / bound
                priority = TOPICS["tracking"].priority - 10 * (cell.level is not None) + 10 * (shortfall - 0.5)
                if shortfall == 1 and limit.direction[0] > 0 and _get_fall_topic(cell) == "flat falls":
                    priority = CRITICAL_PRIORITY  # it cannot walk forwards
                yield _make_finding("tracking", evidence, limit.untracked.episode, priority + cell.friction)


def list_worst_case_findings(worst_case: WorstCase) -> Iterator[Finding]:
    """Yield a finding for each failure of `worst_case`, under its main cause."""
    for failure in worst_case.failures:
        episode = worst_case.episodes[failure.episode]
        evidence = f"It falls with {limit_tables.describe_failure(failure)}. "
        evidence += limit_tables.summarize_failure(worst_case, failure)
        topic = FACTOR_TOPICS.get(failure.main_cause, failure.main_cause)
        # Serious up to the severity of all factors together; critical only if it is mild and recurs.
        priority = SERIOUS_PRIORITY + 10 * (_SEVERITY_OF_ALL_FACTORS - failure.severity)
        if failure.severity <= 1 and failure.fall_rate >= 0.5:
            priority = CRITICAL_PRIORITY + 1 - failure.severity
        if not failure.severity:
            topic = _get_fall_topic(episode)
        yield _make_finding(topic, evidence, failure.episode, priority)
