import numpy as np
import pytest

from mjx_gauge.risks.options import validate_risk_options
from mjx_gauge.risks.robustness_limits import Probe, list_robustness_limits
from mjx_gauge.risks.robustness_search import SearchResult, make_limit_measurement, search_limits
from mjx_gauge.risks.scenarios import list_scenarios

CHECKS, SUITE = validate_risk_options(["pushes", "margins"], [0], "standard", 3, friction=1, payload=0)
LIMITS = {limit.name: limit for limit in list_robustness_limits(CHECKS, SUITE, 10, {})}
PAYLOAD, PUSH, SCENARIOS = LIMITS["most added payload"], LIMITS["from the left"], list_scenarios(CHECKS, 3)
RANGES = {"vy": (-0.4, 0.4)}


def run_search(passes, limit=PAYLOAD, seeds=(0, 1, 2), ranges=()):
    """Return the result for the predicate `passes`, and the outcome of every probe that ran."""
    outcomes = {}

    def run_probes(probes):
        assert outcomes.keys().isdisjoint(probes) and len(set(probes)) == len(probes)
        outcomes.update({probe: passes(probe) for probe in probes})
        return [outcomes[probe] for probe in probes]

    return search_limits([limit], seeds, SCENARIOS, dict(ranges), run_probes)[0], outcomes


@pytest.mark.parametrize("limit", [PAYLOAD, PUSH], ids=lambda limit: limit.name)
def test_a_monotonic_limit_is_found_exactly(limit):
    for expected in range(-1, len(limit.values)):
        assert run_search(lambda probe, expected=expected: probe.level <= expected, limit)[0].level == expected


def test_passes_above_a_failure_do_not_count():
    result, _ = run_search(lambda probe: probe.seed != 1 or not 18 <= probe.level <= 24)
    assert result == SearchResult(17, Probe(PAYLOAD.name, 18, 1))


def test_a_margin_is_below_the_failure_of_another_check():
    result, _ = run_search(lambda probe: probe.level < (40 if probe.scenario == "standing" else 90))
    assert 0.85 * 40 - 1 <= result.level < 40 and result.failure.scenario == "standing"


@pytest.mark.parametrize("start", [1, 3, 12, 15, 26])
def test_a_margin_is_below_a_band_in_which_only_another_check_fails(start):
    def passes(probe):
        return probe.level < 35 and not (probe.scenario == "backward run" and start <= probe.level < start + 5)

    assert run_search(passes)[0] == SearchResult(start - 1, Probe(PAYLOAD.name, start, 0, "backward run"))


def test_a_failure_outside_the_training_ranges_limits_a_margin_and_is_labelled():
    result, _ = run_search(
        lambda probe: probe.level < (8 if probe.scenario == "run to the left" else 30), ranges=RANGES
    )
    measurement = make_limit_measurement(PAYLOAD, 3, result)
    assert measurement.value == 1.4
    assert measurement.worst == "fails at 1.6 kg: run to the left, seed 0, outside the training ranges"


def test_commands_outside_the_training_ranges_are_omitted_if_one_fails_undisturbed():
    failure_levels = {"run to the left": 0, "run to the right": 1, "forward run": 21}
    result, _ = run_search(lambda probe: probe.level < failure_levels.get(probe.scenario, 30), ranges=RANGES)
    measurement = make_limit_measurement(PAYLOAD, 3, result)
    assert (measurement.value, measurement.verdict) == (4, "ok")
    assert measurement.worst.startswith("fails at 4.2 kg: forward run, seed 0; omits commands outside")


@pytest.mark.parametrize("seed", range(20))
def test_with_random_failures_every_scenario_passes_at_the_result_and_none_failed_below(seed):
    def passes(probe):
        rng = np.random.default_rng([seed, probe.level, probe.seed, *(probe.scenario or "").encode()])
        return probe.level < rng.normal(50, 8)

    result, outcomes = run_search(passes)
    assert result.level > 10 and all(passed for probe, passed in outcomes.items() if probe.level <= result.level)
    assert sum(probe.level == result.level for probe in outcomes) == 3 * (len(SCENARIOS) + 1)
    assert run_search(passes, seeds=(2, 0, 1))[0] == result


def test_a_scenario_that_fails_undisturbed_is_named_and_does_not_lower_the_level():
    result, _ = run_search(lambda probe: probe.level < 50 and (probe.scenario != "standing" or probe.seed == 0))
    assert result == SearchResult(49, Probe(PAYLOAD.name, 50, 0), Probe("", 0, 1, "standing"))


def test_long_scenarios_share_one_batch_and_a_scan_stops_after_its_first_failure():
    batches = []

    def run_probes(probes):
        batches.append(probes)
        return [probe.level < (10 if probe.scenario == "forward run" else 30) for probe in probes]

    search_limits(list(LIMITS.values()), [0], SCENARIOS, {}, run_probes)
    assert [any(probe.scenario == "standing" for probe in batch) for batch in batches].count(True) == 1
    assert max(probe.level for batch in batches for probe in batch) == 35


def test_all_seeds_share_the_value():
    measurement = make_limit_measurement(PAYLOAD, 2, SearchResult(10, Probe(PAYLOAD.name, 11, 4, "standing")))
    assert (measurement.value, measurement.values, measurement.spread) == (2, (2, 2), None)
    assert (measurement.threshold, measurement.verdict) == ("at least 2 kg", "ok")
    assert measurement.worst == "fails at 2.2 kg: standing, seed 4"
    assert make_limit_measurement(PAYLOAD, 2, SearchResult(100, None)).worst == "passes the whole range"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (SearchResult(-1, Probe(PAYLOAD.name, 0, 1)), "seed 1"),
        (SearchResult(100, None, Probe("", 0, 1, "standing")), "standing, seed 1; the other episodes pass 20 kg"),
    ],
)
def test_a_policy_that_fails_undisturbed_has_no_margin(result, expected):
    measurement = make_limit_measurement(PAYLOAD, 2, result)
    assert (measurement.value, measurement.verdict) == (None, "risk")
    assert measurement.worst == f"fails undisturbed: {expected}"
