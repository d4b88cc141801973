"""Bisection for the highest level passed, as a pure function of the episodes that have ended so far.

Episodes may end in any order, and extra ones may be run speculatively. The result is always sequential bisection's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.results.weighting import count_required_passes


class Bisection(NamedTuple):
    """The state of each search. Levels count from 1, and a result of 0 means that none was passed."""

    low: jax.Array  # (searches,) the bracket so far; the result when `low == high`
    high: jax.Array  # (searches,)
    is_possible: jax.Array  # (searches, levels, seeds) bool: sequential bisection, with seeds in order, may run it
    is_required: jax.Array  # (searches, levels, seeds) bool: sequential bisection runs it
    lookahead: jax.Array  # (searches, levels) the number of undecided levels that are tested before this one


def bisect_levels(passed: jax.Array, failed: jax.Array) -> Bisection:
    """Advance every search as far as the known outcomes allow.

    Args:
        passed: (searches, levels, seeds) bool, for any number of levels.
        failed: The same shape. An episode that has not ended is in neither.

    Returns:
        Each search's bracket, and which of its episodes are needed.
    """
    _, level_count, seed_count = passed.shape
    required_passes = count_required_passes(seed_count)
    required_failures = seed_count - required_passes + 1
    # 1 for a passed level, -1 for a failed one, and 0 while it is undecided.
    verdict = (passed.sum(-1) >= required_passes).astype(jnp.int32) - (failed.sum(-1) >= required_failures)

    ancestor_index, required_verdict = _build_decision_tree(level_count)
    agreement = verdict[:, ancestor_index] * required_verdict  # (searches, levels, depth)
    is_reachable, lookahead = (agreement >= 0).all(-1), jnp.sum((required_verdict != 0) & (agreement == 0), -1)
    is_on_path = is_reachable & (lookahead == 0)
    level = np.arange(1, level_count + 1, dtype=np.int32)
    low = jnp.max(jnp.where(is_on_path & (verdict > 0), level, 0), -1)
    high = jnp.min(jnp.where(is_on_path & (verdict < 0), level - 1, level_count), -1)

    passes, failures, pending = (jnp.cumsum(x, -1, jnp.int32) - x for x in (passed, failed, ~passed & ~failed))
    is_possible = is_reachable[..., None] & (passes < required_passes) & (failures < required_failures)
    is_required = (
        is_on_path[..., None] & (passes + pending < required_passes) & (failures + pending < required_failures)
    )
    return Bisection(low, high, is_possible, is_required, lookahead)


def _build_decision_tree(level_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two (levels, depth) arrays: the index of each level that is tested before a level, and the verdict
    that leads from there to it. Unused entries have the verdict 0.
    """
    ancestor_index, required_verdict = np.zeros((2, level_count, level_count.bit_length()), np.int32)
    brackets = [(0, level_count, 0)]
    while brackets:
        low, high, depth = brackets.pop()
        if low < high:
            middle = (low + high + 1) // 2
            ancestor_index[low:high, depth] = middle - 1
            required_verdict[low : middle - 1, depth], required_verdict[middle:high, depth] = -1, 1
            brackets += [(low, middle - 1, depth + 1), (middle, high, depth + 1)]
    return ancestor_index, required_verdict
