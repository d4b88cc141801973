"""The stored files of a result directory, and whether they describe the same policy."""

from pathlib import Path

from mjx_gauge.errors import InputError
from mjx_gauge.report.diagnostics import Diagnostic, Subject, get_provenance_diagnostic
from mjx_gauge.results.envelope_schema import Envelope
from mjx_gauge.results.findings_schema import StoredFindings
from mjx_gauge.results.io import ENVELOPE_FILE, FINDINGS_FILES, RESULTS_FILE, SERIES_FILE, WORST_CASE_FILE
from mjx_gauge.results.schema import Results, load_results
from mjx_gauge.results.series import Series
from mjx_gauge.results.worst_case_schema import WorstCase

INPUT_FILES = (RESULTS_FILE, SERIES_FILE, *FINDINGS_FILES, ENVELOPE_FILE, WORST_CASE_FILE)
RISKS_TITLE, ENVELOPE_TITLE, WORST_CASE_TITLE = FINDINGS_FILES["risks.json"], "Envelope", "Worst case"


class ResultDirectory:
    """Reads and validates every file of INPUT_FILES that a directory holds.

    Args:
        path: The directory.
        results: Its results.json, if that has been read already.

    Attributes:
        subject: The first of those files. The others are matched with it by content.
        provenance: The `get_provenance_diagnostic` of each file besides results.json and checkpoints.json, by title.
        matching_risks, matching_envelope, matching_worst_case: The file, unless it is known to be of other weights,
            or of another contract, robot or protocol.
    """

    def __init__(self, path: Path, results: Results | None = None) -> None:
        names = {name for name in INPUT_FILES if (path / name).exists()}
        if not names and not results:
            problem = f"holds none of {', '.join(INPUT_FILES)}" if path.is_dir() else "is not a directory"
            raise InputError(f"{path} {problem}.")
        self.path = path
        self.results = results or (load_results(path) if RESULTS_FILE in names else None)
        self.series = Series.read(path / SERIES_FILE) if SERIES_FILE in names else None
        self.findings = {
            title: StoredFindings.read(path / name) for name, title in FINDINGS_FILES.items() if name in names
        }
        self.envelope = Envelope.read(path / ENVELOPE_FILE) if ENVELOPE_FILE in names else None
        self.worst_case = WorstCase.read(path / WORST_CASE_FILE) if WORST_CASE_FILE in names else None
        titled = {**self.findings, ENVELOPE_TITLE: self.envelope, WORST_CASE_TITLE: self.worst_case}
        runs = {title: run for title, run in titled.items() if run}
        self.subject: Subject = self.results or self.series or next(iter(runs.values()))
        self.provenance: dict[str, Diagnostic | None] = {
            title: None if run is self.subject else get_provenance_diagnostic(run, self.subject)
            for title, run in runs.items()
        }
        matching = {title for title, item in self.provenance.items() if not (item and item.severity == "risk")}
        self.matching_risks = self.findings[RISKS_TITLE] if RISKS_TITLE in matching else None
        self.matching_envelope = self.envelope if ENVELOPE_TITLE in matching else None
        self.matching_worst_case = self.worst_case if WORST_CASE_TITLE in matching else None
