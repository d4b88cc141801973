"""Thresholds of measurements, and the verdict against one."""

import math
from typing import Any, NamedTuple

from mjx_gauge.formatting import format_significant, round_significant
from mjx_gauge.results.findings import MAX_DIGITS

BOUND_DIGITS = 4


class Threshold(NamedTuple):
    sign: int  # 1 for an upper bound, -1 for a lower bound
    bound: float | None  # None for a measurement that has no verdict

    def get_verdict(self, worst_value: float, unit: str) -> dict[str, Any]:
        """Return the `threshold`, `verdict` and `worst_value` of a Measurement. A `worst_value` of NaN is a risk."""
        if self.bound is None:
            return {}
        text = f"{'at most' if self.sign > 0 else 'at least'} {format_significant(self.bound, BOUND_DIGITS)} {unit}"
        return {
            "threshold": text.rstrip(),
            "verdict": "ok" if self._is_within_bound(worst_value, MAX_DIGITS) else "risk",
            "worst_value": self.round_value(worst_value) if math.isfinite(worst_value) else None,
        }

    def round_value(self, value: float) -> float:
        """Round `value` to the fewest digits, from three, that leave it on its own side of the printed bound."""
        is_within = self._is_within_bound(value, MAX_DIGITS)
        digit_count = next(n for n in range(3, MAX_DIGITS + 1) if self._is_within_bound(value, n) == is_within)
        return round_significant(value, digit_count)

    def _is_within_bound(self, value: float, digit_count: int) -> bool:
        if self.bound is None:
            return True
        return self.sign * round_significant(value, digit_count) <= self.sign * round_significant(
            self.bound, BOUND_DIGITS
        )


def make_upper_threshold(bound: float | None) -> Threshold:
    """Return the threshold `at most bound`, or one without a verdict if `bound` is None."""
    return Threshold(1, bound)


def make_lower_threshold(bound: float | None) -> Threshold:
    """Return the threshold `at least bound`, or one without a verdict if `bound` is None."""
    return Threshold(-1, bound)
