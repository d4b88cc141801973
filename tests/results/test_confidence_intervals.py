import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bench.intervals import TERRAINS, Population, compare_widths
from mjx_gauge.gauge.suite import FRICTIONS, Suite
from mjx_gauge.results.confidence_intervals import Estimate, add_intervals, compute_differences
from mjx_gauge.results.level_distribution import compute_level_distribution, estimate_level_distribution
from mjx_gauge.results.schema import CellResult, parse_results
from mjx_gauge.results.weighting import METRICS
from tests.synthetic import bisect_reference, make_results

# From bench/intervals.py, for the bundled policy.
POPULATION = Population(**np.load(Path(__file__).parent / "population.npz"))
LEVELS = np.arange(11)
RUN_COUNT = 200
QUALITY_LOSS = 0.05  # for each level: the mean of the policies in docs/measurements.md


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3.7, 18, 500, np.inf])
def test_the_interval_and_probability_follow_students_t(degrees_of_freedom):
    estimate = Estimate(0.3, 0.2, degrees_of_freedom)
    np.testing.assert_allclose(
        estimate.compute_interval(), stats.t.interval(0.95, degrees_of_freedom, 0.3, 0.2), atol=1e-6
    )
    assert estimate.compute_probability_positive() == pytest.approx(stats.t.cdf(1.5, degrees_of_freedom), abs=1e-6)


def estimate_distribution(paces, seed_count=5):
    statuses = {level: ["reached" if pace >= 1 else "fell" for pace in values] for level, values in paces.items()}
    return estimate_level_distribution(CellResult.model_construct(probes=statuses, probe_paces=paces), seed_count)


def compute_reference_success(paces, level):
    """SciPy's kernel density estimate at `level`, with Silverman's factor times the deviation pooled over levels."""
    roots = {key: np.sqrt(values) for key, values in paces.items()}
    variance = np.average([x.var(ddof=1) for x in roots.values()], weights=[len(x) - 1 for x in roots.values()])
    density = stats.gaussian_kde(
        roots[level], lambda kde: kde.silverman_factor() * variance**0.5 / roots[level].std(ddof=1)
    )
    return density.integrate_box_1d(1, np.inf)


def compute_level_variance(paces, seed_count=5):
    probabilities = estimate_distribution(paces, seed_count)
    return probabilities @ (LEVELS - probabilities @ LEVELS) ** 2


def test_the_distribution_is_that_of_simulated_searches():
    rng, run_count = np.random.default_rng(0), 4000
    success = np.array([1, 0.95, 0.8, 0.9, 0.8, 0.9, 0.6, 0.7, 0.8, 0.6])
    levels = [bisect_reference(lambda level: rng.random() < success[level - 1], 5)[0] for _ in range(run_count)]
    expected = np.bincount(levels, minlength=11) / run_count
    np.testing.assert_allclose(compute_level_distribution(success, 5), expected, atol=1.5 / run_count**0.5)


def test_a_level_passes_with_the_mass_of_its_kernel_density_estimate():
    paces = {"9": [3.0, 2.8, 3.3, 3.0], "10": [1.1, 0.8, 1.5, 1.3, 2.0]}
    passed = stats.binom.sf(3, 5, compute_reference_success(paces, "10"))
    np.testing.assert_allclose(estimate_distribution(paces), [0] * 9 + [1 - passed, passed], atol=1e-3)


def test_a_passed_level_is_pooled_with_passed_levels_above_it_that_seem_easier():
    paces = {"5": [4.0, 0.0, 4.1, 3.9, 4.0]} | {level: [4.0, 4.1, 3.9, 4.0] for level in ("8", "9", "10")}
    success = np.average([compute_reference_success(paces, level) for level in paces], weights=[5, 4, 4, 4])
    assert estimate_distribution(paces)[:5].sum() == pytest.approx(stats.binom.cdf(3, 5, success), abs=1e-3)


def test_a_passed_level_is_not_pooled_with_harder_or_failed_levels():
    paces = {"5": [4.0, 0.0, 4.1, 3.9, 4.0], "6": [1.1, 1.0, 0.9, 1.1, 1.0], "7": [9.0] * 3 + [0.99] * 2, "8": [0, 0]}
    expected = stats.binom.cdf(3, 5, compute_reference_success(paces, "5"))
    assert estimate_distribution(paces)[:5].sum() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("paces", "level"), [({"5": [2.0] * 4, "6": [0.0] * 2}, 5), ({"1": [0.5]}, 0)])
def test_paces_without_any_spread_give_a_certain_level(paces, level):
    np.testing.assert_allclose(estimate_distribution(paces), np.equal(LEVELS, level), atol=1e-9)


def test_the_same_statuses_give_a_larger_variance_if_their_margins_are_small():
    clear = compute_level_variance({"5": [2.5, 2.6, 2.4, 2.5], "6": [0.2, 0.25]})
    marginal = compute_level_variance({"5": [1.1, 1.5, 1.0, 1.3], "6": [0.9, 0.7]})
    assert clear < 1e-9
    assert marginal > 0.1


def test_a_marginal_level_falls_back_by_one_if_the_paces_drop_steeply():
    paces = {"2": [3.0, 3.1, 2.9, 3.0], "3": [2.4, 2.5, 2.3, 2.4], "5": [1.1, 0.9, 1.2, 1.05, 1.15], "6": [0.2, 0.2]}
    passed = stats.binom.sf(3, 5, compute_reference_success(paces, "5"))
    np.testing.assert_allclose(estimate_distribution(paces)[4:6], [1 - passed, passed], atol=2e-3)


def test_one_fall_far_below_the_limit_does_not_make_the_lowest_levels_fail():
    paces = {"5": [2.0, 0.1, 2.1, 1.9, 2.0]} | {level: [2.0, 2.1, 1.9, 2.0] for level in ("8", "9", "10")}
    assert estimate_distribution(paces)[0] < 0.01


def test_a_cell_at_level_0_is_given_the_quality_of_its_terrains_other_cells():
    results = parse_results(make_results(terrains="stairs_fd", frictions=[0.6, 1.0]))
    failed = {"level": 0, "seed_metrics": None, "probes": {"1": ["reached", "fell", "fell"], "2": ["fell"] * 2}}
    failed["probe_paces"] = {"1": [1.3, 0.9, 0.95], "2": [0.1, 0.1]}

    def compute_standard_error(quality):
        passed = {"probes": {}, "seed_metrics": dict.fromkeys(METRICS, [quality] * 3)}
        cells = [cell.model_copy(update=update) for cell, update in zip(results.cells, (failed, passed), strict=True)]
        changed = results.model_copy(update={"cells": cells})
        return compute_differences(changed, changed)["benchmark"].standard_error

    # The score of level 1 is proportional to the quality.
    assert compute_standard_error(0.6) == pytest.approx(6 * compute_standard_error(0.1))


def test_thousands_of_search_seeds_make_the_level_deterministic():
    passed, failed = np.random.default_rng(0).normal([[1.3], [0.8]], 0.15, (2, 4000)) ** 2
    assert compute_level_variance({"5": passed, "6": failed}, 5000) == pytest.approx(0, abs=0.05)


def test_one_flat_cell_gets_the_textbook_interval():
    results = make_results(terrains="flat", frictions=0.6)
    seeds = results["cells"][0]["seed_metrics"]["quality_score"]
    expected = stats.ttest_1samp(seeds, 0).confidence_interval()
    np.testing.assert_allclose(results["intervals"]["scores"]["flat"], expected, atol=1e-5)
    assert results["intervals"]["columns"]["level"] is None


def test_differences_are_paired_by_seed_whatever_their_order():
    before = make_results(0, terrains="flat", frictions=0.6)
    after = make_results(1, terrains="flat", frictions=0.6, seeds=[2, 1, 0])
    a, b = (results["cells"][0]["seed_metrics"]["quality_score"] for results in (after, before))
    paired = stats.ttest_rel(a[::-1], b).confidence_interval()
    np.testing.assert_allclose(
        compute_differences(parse_results(after), parse_results(before))["flat"].compute_interval(), paired, atol=1e-5
    )
    after["suite"]["seeds"] = [7, 8, 9]
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    np.testing.assert_allclose(
        compute_differences(parse_results(after), parse_results(before))["flat"].compute_interval(), welch, atol=1e-5
    )


@pytest.mark.parametrize(("ramp", "seeds"), [(1.5, 5), (6.0, 5), (3.0, 10)])
def test_intervals_cover_the_mean_of_repeated_runs_with_bounded_width(ramp, seeds):
    suite = {"terrains": "stairs_fd", "frictions": FRICTIONS, "search_seeds": range(seeds)}
    runs = [make_results(k, ramp=ramp, quality_loss=QUALITY_LOSS, **suite) for k in range(800)]
    min_coverage = 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(runs))  # three standard errors
    for kind, name in [("scores", "benchmark"), ("columns", "level"), ("columns", "safety")]:
        values = np.array([run[kind][name] for run in runs])
        low, high = np.array([run["intervals"][kind][name] for run in runs]).T
        assert np.mean((low <= values.mean()) & (values.mean() <= high)) >= min_coverage
        assert np.mean(high - low) / 2 == pytest.approx(1.96 * values.std(), rel=0.2)


def test_the_width_is_within_a_fifth_of_that_which_measured_episodes_imply():
    actual, expected, _ = compare_widths(POPULATION, Suite(terrains=TERRAINS), 200)
    np.testing.assert_allclose(actual, expected, rtol=0.2)


def test_a_result_without_paces_has_intervals_of_the_right_width():
    runs = [make_results(k, terrains="stairs_fd", frictions=FRICTIONS) for k in range(RUN_COUNT)]
    for cell in (cell for run in runs for cell in run["cells"]):
        del cell["probe_paces"]
    low, high = np.transpose([add_intervals(parse_results(run)).intervals.scores["benchmark"] for run in runs])
    assert np.mean(high - low) / 2 == pytest.approx(
        1.96 * np.std([run["scores"]["benchmark"] for run in runs]), rel=0.2
    )


def test_false_positives_are_rare_and_a_real_difference_is_detected():
    runs = [parse_results(make_results(k, frictions=FRICTIONS)) for k in range(41)]
    intervals = [compute_differences(a, b)["benchmark"].compute_interval() for a, b in itertools.pairwise(runs)]
    assert sum(low > 0 or high < 0 for low, high in intervals) <= 6  # of 40; more has a probability of 0.3 %
    better = parse_results(make_results(99, skill=2, frictions=FRICTIONS))
    assert compute_differences(better, runs[0])["benchmark"].compute_interval()[0] > 0


def test_a_fixed_level_has_a_zero_width_interval():
    assert make_results(level=4)["intervals"]["columns"]["level"] == [4, 4]


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        ({}, {"flat", "stairs_fd", "benchmark", "level"}),
        ({"seeds": [0]}, {"level"}),
        ({"search_seeds": range(4)}, {"flat"}),
        ({"seeds": [0], "search_seeds": [0]}, set()),
    ],
)
def test_an_interval_needs_enough_of_each_kind_of_seed_that_it_depends_on(seeds, expected):
    results = parse_results(make_results(**seeds))
    intervals = results.intervals.scores | {"level": results.intervals.columns["level"]}
    assert {name for name, interval in intervals.items() if interval} == expected
    for name, difference in compute_differences(results, results).items():
        assert (difference.compute_probability_positive() is not None) == (name in expected)
