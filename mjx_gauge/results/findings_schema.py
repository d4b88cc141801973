"""The typed schema of what a report reads from risks.json and amp.json."""

from typing import Literal

from pydantic import Field

from mjx_gauge.results.schema import NonEmpty, StoredModel
from mjx_gauge.results.stored_episodes import MeasuredPolicy, StoredRun


class StoredMeasurement(StoredModel):
    """See `findings.Measurement`."""

    group: str
    name: str
    unit: str | None
    value: float | None
    spread: float | None
    threshold: str | None
    verdict: Literal["ok", "risk"] | None
    worst: str | None
    worst_value: float | None = None  # absent from earlier files
    episode: str | None = None  # likewise


class StoredFindings(StoredRun):
    """The inherited fields describe the first policy."""

    policies: list[MeasuredPolicy] = Field(default_factory=list)  # stored only in amp.json
    notes: list[str]
    figures: NonEmpty[StoredMeasurement]

    @property
    def measured_policies(self) -> list[MeasuredPolicy]:
        return self.policies or [self]
