"""The verdict that opens a report: the three findings that matter most."""

import shlex
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from mjx_gauge.formatting import escape_control_characters
from mjx_gauge.report import verdict_findings
from mjx_gauge.report.diagnostics import list_dropped_contact_diagnostics
from mjx_gauge.report.limit_tables import format_joystick_limits
from mjx_gauge.report.result_directory import ResultDirectory
from mjx_gauge.report.verdict_findings import Finding
from mjx_gauge.results.io import RESULTS_FILE
from mjx_gauge.results.schema import Results
from mjx_gauge.world.terrain import TERRAINS

FINDING_COUNT = 3
_MAIN_CHECKS = ("heat", "loads", "pushes", "margins")  # without them, risks.json is incomplete


class Verdict(NamedTuple):
    findings: list[Finding]  # by descending priority, each of another topic
    directory: Path  # that holds their episodes
    joystick_limits: dict[str, str]  # by terrain
    missing_commands: list[str]  # those whose results the directory lacks
    limitations: list[str]  # of the simulation that was run, each as a sentence
    subject: str = ""  # the checkpoint, in a series

    @property
    def severity(self) -> str:
        return self.findings[0].severity if self.findings else "minor"

    @property
    def headline(self) -> str:
        if self.severity != "minor":
            return "Not ready for hardware" if self.severity == "critical" else "Usable only within limits"
        is_complete = not (self.missing_commands or self.limitations)
        return "No serious finding" if is_complete else "Incomplete: nothing serious so far"

    def get_replay_command(self, finding: Finding) -> str:
        """Return the command that renders the episode of `finding`."""
        return shlex.join(["mjx-gauge", "replay", str(self.directory), "--episode", finding.episode or ""])

    def to_dict(self) -> dict[str, Any]:
        """Return the `verdict` of an entry of compare.json."""
        keys = ("severity", "title", "evidence", "episode", "change")
        findings = [{key: getattr(item, key) for key in keys} for item in self.findings]
        gaps = {"not_measured": self.missing_commands, "limitations": self.limitations}
        return {"headline": self.headline, "findings": findings, **gaps}

    def __str__(self) -> str:
        lines = [f"Verdict{f' on {self.subject}' if self.subject else ''}: {self.headline}"]
        lines += [f"Joystick limits on {terrain}: {text}" for terrain, text in self.joystick_limits.items()]
        for number, finding in enumerate(self.findings, 1):
            lines.append(f"{number}. {finding.title} ({finding.severity})")
            for text in (finding.evidence, f"Training change: {finding.change}"):
                lines.append(textwrap.fill(text, 120, initial_indent="   ", subsequent_indent="   "))
            if finding.episode:
                lines.append(f"   {escape_control_characters(self.get_replay_command(finding))}")
        if self.missing_commands:
            lines.append(f"Not measured: {', '.join(self.missing_commands)}. Run each with this directory as --out.")
        return "\n".join([*lines, *self.limitations])


def build_verdict(directory: ResultDirectory) -> Verdict:
    """Return the verdict on the files of `directory`. That of a series is on its highest-scoring checkpoint."""
    if directory.series and not directory.results:
        for entry in sorted(directory.series.checkpoints, key=lambda entry: -entry.scores["benchmark"]):
            path = directory.path / entry.name
            if path.parent == directory.path and (path / RESULTS_FILE).exists():
                return build_verdict(ResultDirectory(path))._replace(subject=entry.name)
    sources: dict[str, tuple[Any, Any]] = {
        "stress": (directory.results, verdict_findings.list_result_findings),
        "risks": (directory.matching_risks, verdict_findings.list_risk_findings),
        "envelope": (directory.matching_envelope, verdict_findings.list_envelope_findings),
        "worst-case": (directory.matching_worst_case, verdict_findings.list_worst_case_findings),
    }
    candidates = [
        finding for content, list_findings in sources.values() if content for finding in list_findings(content)
    ]
    by_topic = dict[str, Finding]()
    for finding in sorted(candidates, key=lambda finding: -finding.priority):
        by_topic.setdefault(finding.topic, finding)
    missing_commands = {command for command, (content, _) in sources.items() if not content}
    if directory.matching_risks and any(
        name not in directory.matching_risks.options.get("checks", ()) for name in _MAIN_CHECKS
    ):
        missing_commands.add("risks")
    return Verdict(
        findings=list(by_topic.values())[:FINDING_COUNT],
        directory=directory.path,
        joystick_limits=format_joystick_limits(directory.matching_envelope) if directory.matching_envelope else {},
        missing_commands=[command for command in sources if command in missing_commands],
        limitations=_list_limitations(directory.results) if directory.results else [],
    )


def _list_limitations(results: Results) -> list[str]:
    robot, limitations = results.robot, []
    if results.protocol == "robogauge" or results.protocol_version == 1:
        limitations.append(f"Protocol {results.protocol_label} does not limit the motors as the hardware does.")
    elif robot and robot.has_torque_speed_curve is False:
        limitations.append(
            "The robot's description has no motors.torque_speed_curve, so its motors had no speed limit."
        )
    if missing_terrains := [name for name in TERRAINS if name not in results.scores]:
        limitations.append(f"Not scored on {', '.join(missing_terrains)}.")
    limitations += [f"{item.summary} {item.text}" for item in list_dropped_contact_diagnostics(results)]
    return [*limitations, *map(escape_control_characters, (robot and robot.warnings) or ())]
