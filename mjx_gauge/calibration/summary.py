"""A calibration as JSON and as text."""

from typing import Any

import numpy as np

from mjx_gauge.calibration.calibrate import Calibration, Evaluation
from mjx_gauge.calibration.parameters import KINDS, Parameters
from mjx_gauge.formatting import align_columns, format_significant, round_significant

_MIN_CORRELATION = 0.6  # of two parameters' errors, above which they are reported as confounded


def summarize_calibration(calibration: Calibration) -> dict[str, Any]:
    """Describe a fit, and which of its parameters the log determines.

    Args:
        calibration: From `calibrate`.

    Returns:
        The content of calibration.json, without `format` and `setup`. docs/logs.md describes it.
    """
    layout, (values, ranges, correlation) = calibration.layout, calibration.fit
    nominal = layout.pack(Parameters.from_robot(layout.robot))
    resolution = np.maximum(layout.get_setting("resolution"), layout.get_setting("relative_resolution") * values)
    is_determined = np.abs(ranges - values[:, None]).max(axis=1) <= resolution
    names = [f"{field} of {group}" if group else field for field, group in layout.labels]
    coupling = np.abs(correlation) * (1 - np.eye(len(values)))
    parameters = [
        {
            "name": field,
            "joints": group or None,
            "unit": KINDS[field].unit,
            "before": round_value(nominal[index]),
            "after": round_value(values[index]),
            "range": [round_value(bound) for bound in ranges[index]],
            "determined": bool(is_determined[index]),
            "confounded_with": names[coupling[index].argmax()] if coupling[index].max() > _MIN_CORRELATION else None,
        }
        for index, (field, group) in enumerate(layout.labels)
    ]
    return {
        "rms_error": _get_errors(calibration.test),
        "rms_error_on_fitted_data": _get_errors(calibration.training),
        "undetermined": [name for name, determined in zip(names, is_determined, strict=True) if not determined],
        "parameters": parameters,
        "leg_seconds": {"fitted": round(calibration.training.duration, 3), "test": round(calibration.test.duration, 3)},
    }


def format_summary(summary: dict[str, Any]) -> str:
    """Format a fit for the terminal.

    Args:
        summary: From `summarize_calibration`.

    Returns:
        A table of the parameters, then the errors and any advice.
    """
    rows, notes = [["parameter", "joints", "unit", "before", "after", "fits as well"]], [""]
    for parameter in summary["parameters"]:
        before, after, low, high = map(
            format_significant, (parameter["before"], parameter["after"], *parameter["range"])
        )
        rows.append(
            [parameter["name"], parameter["joints"] or "", parameter["unit"], before, after, f"{low} to {high}"]
        )
        partner = f"; confounded with {parameter['confounded_with']}" if parameter["confounded_with"] else ""
        is_changed = not parameter["range"][0] <= parameter["before"] <= parameter["range"][1]
        note = "undetermined, but not the value before" if is_changed else "undetermined"
        notes.append("" if parameter["determined"] else note + partner)
    lines = [align_columns(rows, left_column_count=3, notes=notes), ""]
    for key, label in (("rms_error", "data that were not fitted"), ("rms_error_on_fitted_data", "the fitted data")):
        before, after = (format_significant(summary[key][name]) for name in ("before", "after"))
        lines.append(f"RMS error on {label}: {before} rad before, {after} after.")
    if summary["rms_error"]["after"] > summary["rms_error"]["before"] + 1e-4:
        lines.append("The fit is worse than the robot as given on the test data, so do not use it.")
    if summary["undetermined"]:
        lines.append(
            f"The log cannot determine {len(summary['undetermined'])} of {len(rows) - 1} parameters one by one. "
            "Faster and more varied motion separates them."
        )
    return "\n".join(lines)


def round_value(value: float) -> float:
    """Round to four significant digits, and a fit's residue at the bound 0 to 0."""
    return round(round_significant(value, 4), 6)


def _get_errors(evaluation: Evaluation) -> dict[str, float]:
    return dict(zip(("before", "after"), evaluation.compute_rms().tolist(), strict=True))
