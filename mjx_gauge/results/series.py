"""The results of a training run's checkpoints: the schema of checkpoints.json, and resuming from its directory."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic

from mjx_gauge.errors import InputError
from mjx_gauge.formatting import escape_control_characters
from mjx_gauge.results.io import RESULTS_FILE, SERIES_FILE, write_results
from mjx_gauge.results.provenance import Setup, find_differences, find_run_differences, get_run_setup
from mjx_gauge.results.schema import (
    Interval,
    NonEmpty,
    PolicyInfo,
    Results,
    StoredModel,
    format_protocol,
    load_results,
    require_keys,
    with_keys,
)


class SeriesEntry(StoredModel):
    """A summary of one checkpoint's result."""

    name: str
    step: int | None  # the training step
    scores: dict[str, float]
    columns: dict[str, float | None] = pydantic.Field(default_factory=dict)
    contract_suspect: bool = False
    intervals: Annotated[dict[str, Interval | None], with_keys("benchmark")]  # of `scores`


class Series(StoredModel):
    """The content of checkpoints.json."""

    format: Literal[1]
    policy: PolicyInfo  # the directory of the checkpoints
    protocol: str
    protocol_version: int = 1  # absent from earlier files
    request: str  # a hash of the command's arguments
    setup: Setup | None = None  # absent from earlier files
    checkpoints: NonEmpty[SeriesEntry]

    @property
    def protocol_label(self) -> str:
        return format_protocol(self.protocol, self.protocol_version)

    @pydantic.model_validator(mode="after")
    def _validate_scores(self) -> Self:
        names = dict.fromkeys(["benchmark", *(name for entry in self.checkpoints for name in entry.scores)])
        for index, entry in enumerate(self.checkpoints):
            require_keys(entry.scores, names, f"checkpoints[{index}].scores")
        return self


@dataclasses.dataclass
class SeriesStore:
    """An output directory with checkpoints.json and a result directory for each checkpoint."""

    directory: Path
    checkpoint_directory: Path  # absolute
    protocol: str
    protocol_version: int
    request: str
    setup: Setup  # that every result must have
    overwrite: bool  # replace stored results that differ, instead of raising InputError
    entries: dict[str, SeriesEntry] = dataclasses.field(default_factory=dict)  # by file name
    deleted_entries: list[SeriesEntry] = dataclasses.field(default_factory=list)  # of checkpoints that no longer exist

    def restore_result(self, name: str, step: int | None, compute_policy_sha256: Callable[[], str]) -> None:
        """Add a checkpoint's stored result to `entries`, if it has one with the same weights and setup.

        Args:
            name: The checkpoint's file name.
            step: Its training step.
            compute_policy_sha256: Hashes its weights. It is called only if there is a stored result.
        """
        directory = self.directory / name
        if not (directory / RESULTS_FILE).exists():
            return
        try:
            results = load_results(directory)
            if differences := find_run_differences(results, compute_policy_sha256(), self.setup):
                raise InputError(f"{directory} holds a result that differs in its {' and '.join(differences)}.")
            self.entries[name] = _summarize_results(name, step, results)
        except InputError as error:
            if not self.overwrite:
                advice = "Choose another --out, or give --overwrite to replace what differs."
                raise InputError(f"{error} {advice}") from error

    def restore_deleted_entries(self, existing_names: Collection[str]) -> None:
        """Keep the stored entries of checkpoints that the trainer has deleted.

        Call it after `restore_result`: a reused result shows that the stored series is of the same training run.

        Args:
            existing_names: The file names of the checkpoints that exist.
        """
        if not (self.directory / SERIES_FILE).exists():
            return
        stored, names = Series.read(self.directory / SERIES_FILE), set(map(escape_control_characters, existing_names))
        is_same_run = bool(self.entries) or stored.policy.path == str(self.checkpoint_directory)
        for entry in (entry for entry in stored.checkpoints if entry.name not in names):
            differences = find_differences(self.setup, stored.setup or _load_setup(self.directory / entry.name))
            if is_same_run and not differences:
                self.deleted_entries.append(entry)
            elif not self.overwrite:
                problem = f"differs in its {' and '.join(differences)}" if is_same_run else "is of other checkpoints"
                raise InputError(
                    f"{self.directory} holds a result for {entry.name} that {problem}. "
                    "Choose another --out, or give --overwrite to drop it from the curve."
                )

    def add_result(self, name: str, step: int | None, results: Results) -> Path:
        """Write a checkpoint's result, and update checkpoints.json.

        Args:
            name: The checkpoint's.
            step: Its training step, if known.
            results: The content of its results.json.

        Returns:
            The result's directory.
        """
        write_results(self.directory / name, results.to_dict(), overwrite=self.overwrite)
        self.entries[name] = _summarize_results(name, step, results)
        self.save()
        return self.directory / name

    def save(self) -> Series:
        """Write checkpoints.json atomically.

        Returns:
            Its content.
        """
        entries = [*self.deleted_entries, *self.entries.values()]
        series = Series(
            format=1,
            policy=PolicyInfo(path=str(self.checkpoint_directory), sha256=None),
            protocol=self.protocol,
            protocol_version=self.protocol_version,
            request=self.request,
            setup=self.setup,
            checkpoints=sorted(entries, key=lambda entry: (entry.step is None, entry.step, entry.name)),
        )
        write_results(self.directory, series.to_dict(), overwrite=True, name=SERIES_FILE)
        return series


def _load_setup(directory: Path) -> Setup:
    """For a checkpoints.json without `setup`. Empty if the checkpoint's result has been deleted too."""
    return get_run_setup(load_results(directory)) if (directory / RESULTS_FILE).exists() else {}


def _summarize_results(name: str, step: int | None, results: Results) -> SeriesEntry:
    summary = results.model_dump(include={"scores", "columns", "contract_suspect"})
    summary |= {"name": escape_control_characters(name), "step": step, "intervals": results.intervals.scores}
    return SeriesEntry.parse(summary, f"The result of {name}")
