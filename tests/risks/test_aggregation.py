import numpy as np
import pytest

from mjx_gauge.results.findings import format_measurement
from mjx_gauge.risks.aggregation import ScenarioAggregator
from mjx_gauge.risks.scenarios import list_scenarios
from mjx_gauge.risks.thresholds import make_lower_threshold, make_upper_threshold

AGGREGATOR = ScenarioAggregator(list_scenarios(("heat", "stops"), 3), (5, 7)).select_kind("Stairs", ["stop"], "stairs")


def pad_scenarios(values):
    """Prepend values for the unselected scenarios to `values`, which is (seeds, stairs up and down)."""
    return np.hstack([np.full((2, len(AGGREGATOR.scenarios) - 2), 99), values])


def test_the_value_is_over_seeds_and_the_verdict_on_the_worst_episode():
    measurement = AGGREGATOR.compute_worst(
        "distance", "m", pad_scenarios([[0.2, 0.1], [np.nan, 0.6]]), make_upper_threshold(0.5)
    )
    assert (measurement.value, measurement.spread) == pytest.approx((0.4, 0.08**0.5), abs=1e-6)
    assert (measurement.threshold, measurement.verdict) == ("at most 0.5 m", "risk")
    assert measurement.worst == "0.6: run down the stairs, seed 7"


@pytest.mark.parametrize(
    ("values", "verdict"), [([[np.nan] * 2] * 2, "risk"), ([[np.inf] * 2] * 2, "ok"), ([[np.inf, np.nan]] * 2, "risk")]
)
def test_worst_distinguishes_inf_from_nan(values, verdict):
    measurement = AGGREGATOR.compute_worst("time", "min", pad_scenarios(values), make_lower_threshold(30))
    assert (measurement.value, measurement.verdict) == (None, verdict)


def test_a_fraction_names_a_failed_episode():
    measurement = AGGREGATOR.compute_fraction("success", pad_scenarios([[1, 1], [0, 1]]), make_lower_threshold(100))
    assert (measurement.values, measurement.verdict, measurement.worst) == (
        (100, 50),
        "risk",
        "run up the stairs, seed 7",
    )


@pytest.mark.parametrize(
    ("values", "bound", "expected"),
    [
        ([0.5003, 0.5003], 0.5, ("0.5003 m", "at most 0.5 m", "risk")),
        ([1.4, 1.6], 1.5, ("1.6 m", "at most 1.5 m", "risk")),  # the mean equals the bound
        ([np.float32(15) * np.float32(0.1) + 1e-7] * 2, 1.5, ("1.5 m", "at most 1.5 m", "ok")),
        ([149.23, 149.23], 149.24, ("149.23 m", "at most 149.2 m", "risk")),
        ([149.7, 149.7], 149.8, ("149.7 m", "at most 149.8 m", "ok")),
    ],
)
def test_the_printed_value_and_threshold_imply_the_verdict(values, bound, expected):
    values = pad_scenarios([[value, 0] for value in values])
    measurement = AGGREGATOR.compute_worst("distance", "m", values, make_upper_threshold(bound))
    assert (format_measurement(measurement)[0], measurement.threshold, measurement.verdict) == expected


def test_a_rate_names_a_fall_inside_the_training_ranges_and_counts_the_others():
    scenarios = list_scenarios(("stops",), 3)
    aggregator = ScenarioAggregator(scenarios, (0,), training_ranges={"vx": (-0.5, 1)}).select_kind("Flat", ["stop"])
    has_fallen = np.array([[scenario.name in ("backward run", "run to the left") for scenario in scenarios]])
    measurement = aggregator.compute_fraction("falls", has_fallen, make_upper_threshold(0))
    assert measurement.worst == "run to the left, seed 0; 1 of 2 outside the training ranges"
    assert measurement.episode == "risks-run_to_the_left-seed0"
