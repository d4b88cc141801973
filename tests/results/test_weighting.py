from fractions import Fraction

import numpy as np

from mjx_gauge.results.weighting import NO_LEVEL, count_required_passes, weight_by_level


def test_weight_by_level_matches_the_published_formula():
    np.testing.assert_allclose(weight_by_level(0.5, np.array([NO_LEVEL, 0, 1, 10])), [0.5, 0, 0.095, 0.905])


def test_required_passes_are_the_fewest_that_reach_80_percent():
    for seed_count in range(1, 200):
        pass_count = count_required_passes(seed_count)
        assert Fraction(pass_count - 1, seed_count) < Fraction(4, 5) <= Fraction(pass_count, seed_count)
