"""Measurements in physical units: what `risks` and `amp` return, and write as risks.json and amp.json."""

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import make_unknown_name_error
from mjx_gauge.formatting import align_columns, format_significant, round_significant
from mjx_gauge.results.io import FORMAT, write_results

MAX_DIGITS = 6  # significant digits of a stored value; later ones are float32 rounding error


@dataclasses.dataclass(frozen=True)
class Measurement:
    """An entry of `figures` in risks.json or amp.json."""

    group: str
    name: str
    unit: str
    value: float | None  # the mean of `values`
    spread: float | None  # their sample standard deviation
    values: tuple[float | None, ...]  # one for each seed, or each policy; None where it is not finite
    threshold: str | None = None
    verdict: str | None = None  # "ok" or "risk"
    worst: str | None = None  # the worst episode, and its value
    worst_value: float | None = None  # what the verdict is on, with enough digits to compare with the threshold
    episode: str | None = None  # the name of the worst episode, for `mjx-gauge replay`

    @classmethod
    def from_values(cls, group: str, name: str, unit: str, values: Iterable[float], **fields: Any) -> "Measurement":
        """Create a measurement from the mean and the spread of the finite values.

        Args:
            group, name, unit: The fields with these names.
            values: One for each seed or policy.
            fields: The fields from `threshold` on.

        Returns:
            The measurement.
        """
        array = np.array(list(values), np.float64)
        finite = array[np.isfinite(array)]
        mean, spread = finite.mean() if finite.size else math.nan, finite.std(ddof=1) if finite.size > 1 else math.nan
        return cls(group, name, unit, _to_json(mean), _to_json(spread), tuple(map(_to_json, array)), **fields)


@dataclasses.dataclass(frozen=True)
class Findings:
    """Measurements by group and name, as in `findings["Pushes", "from the left"]`."""

    kind: str  # "risks" or "amp"
    figures: tuple[Measurement, ...]
    notes: tuple[str, ...]  # assumptions, and how to interpret the measurements
    setup: dict[str, Any]  # everything that is needed to reproduce the run

    def __getitem__(self, key: tuple[str, str]) -> Measurement:
        measurements = {(measurement.group, measurement.name): measurement for measurement in self.figures}
        if key not in measurements:
            raise KeyError(str(make_unknown_name_error("measurement", str(key), map(str, measurements))))
        return measurements[key]

    def to_dict(self) -> dict[str, Any]:
        """Serialize the findings.

        Returns:
            The content of risks.json or amp.json.
        """
        measurements = [vars(measurement) | {"values": list(measurement.values)} for measurement in self.figures]
        return {"format": FORMAT, **self.setup, "notes": list(self.notes), "figures": measurements}

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write risks.json or amp.json atomically.

        Args:
            folder: The output directory.
            overwrite: Whether to replace an existing file instead of raising InputError.

        Returns:
            The path of the file.
        """
        return write_results(Path(folder), self.to_dict(), overwrite=overwrite, name=f"{self.kind}.json")

    def __str__(self) -> str:
        table = align_columns([["", *_format_row(measurement)] for measurement in self.figures], left_column_count=None)
        lines, group = [], None
        for measurement, line in zip(self.figures, table.split("\n"), strict=False):
            if measurement.group != group:
                lines += ["", group := measurement.group]
            lines.append(line)
        return "\n".join([*lines[1:], "", *self.notes])


def format_measurement(measurement: Any) -> tuple[str, str]:
    """Format a measurement, so that the number beside a threshold is the one that the verdict is on.

    Args:
        measurement: A Measurement or a StoredMeasurement.

    Returns:
        The value with its unit, and the text on the worst episode, which ends with the mean if that is not the value.
    """
    unit, worst = measurement.unit or "", measurement.worst or ""
    spread = f" +- {format_significant(measurement.spread, 2)}" if measurement.spread else ""
    mean = "-" if measurement.value is None else f"{format_significant(measurement.value)}{spread} {unit}".rstrip()
    if measurement.worst_value is None:
        return mean, worst
    value = format_significant(measurement.worst_value, MAX_DIGITS)
    details = [worst.removeprefix(f"{value}: "), f"mean {mean}" if spread else ""]
    return f"{value} {unit}".rstrip(), "; ".join(filter(None, details))


def _format_row(measurement: Measurement) -> list[str]:
    value, details = format_measurement(measurement)
    verdict = "RISK" if measurement.verdict == "risk" else measurement.verdict
    if measurement.verdict == "risk" and measurement.episode:
        details += f" [{measurement.episode}]"
    return [measurement.name, value, measurement.threshold or "", verdict or "", details]


def _to_json(value: float) -> float | None:
    return round_significant(value, MAX_DIGITS) if math.isfinite(value) else None
