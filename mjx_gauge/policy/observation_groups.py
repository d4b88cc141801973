"""Grouping observation terms whose frames are stacked together. In a contract file, a group is called a block."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mjx_gauge.policy.observation_terms import HISTORY_KEYS, History, Term
from mjx_gauge.validation import validate_dataclass, validate_keys

# A wrong value does not change the width and would go undetected, so a file has no default for these keys.
HISTORY_ORDER_KEYS = ("layout", "newest")


class ObservationGroup(NamedTuple):
    """Adjacent terms whose frames are stacked together."""

    terms: tuple[Term, ...]
    history: History
    width: int  # of one frame

    @property
    def past_frame_count(self) -> int:
        """The number of past frames that have to be kept."""
        return self.history.max_age + max(term.delay for term in self.terms)

    def list_elements(self) -> list[tuple[int, int, int]]:
        """Return (index in `terms`, index within that term, age [control steps]) for each value, in order."""
        values = [(i, j, term.delay) for i, term in enumerate(self.terms) for j in range(term.width)]
        if self.history.layout == "value_major":
            return [(i, j, age + delay) for i, j, delay in values for age in self.history.ages]
        return [(i, j, age + delay) for age in self.history.ages for i, j, delay in values]


def parse_history(value: Any) -> History:
    """Validate a contract's `history`: a mapping, a History or None."""
    if value is None:
        return History()
    if isinstance(value, Mapping):
        required = ["frames"] if value.get("frames") == 1 else ["frames", *HISTORY_ORDER_KEYS]
        validate_keys(value, "history", required, HISTORY_KEYS)
    return validate_dataclass(value, "history", History)


def get_term_history(term: Term, shared: History) -> History:
    """Return the contract's history with the term's overrides."""
    return dataclasses.replace(shared, **dict(term.history))


def group_terms(terms: Sequence[Term], shared: History) -> tuple[ObservationGroup, ...]:
    """Group adjacent terms with the same input and history. A `term_major` history has one group per term."""
    groups: list[ObservationGroup] = []
    for term in terms:
        history = get_term_history(term, shared)
        is_separate = term.new_block or (history.layout == "term_major" and history.frames > 1)
        if groups and not is_separate and (groups[-1].terms[0].input, groups[-1].history) == (term.input, history):
            groups[-1] = ObservationGroup((*groups[-1].terms, term), history, groups[-1].width + term.width)
        else:
            groups.append(ObservationGroup((term,), history, term.width))
    return tuple(groups)


def convert_lags_to_delays(terms: Sequence[Term], shared: History) -> tuple[Term, ...]:
    """In a run whose lagged terms all repeat other terms, express each one's excess `lag` as its `delay`."""
    converted: list[Term] = []
    for run in _split_frame_runs(terms, shared):
        lags = [get_term_history(term, shared).lag for term in run]
        min_lag = min(lags)
        newest_terms = [(term.term, term.options) for term, lag in zip(run, lags, strict=True) if lag == min_lag]
        has_only_repeats = all((term.term, term.options) in newest_terms for term in run)
        for term, lag in zip(run, lags, strict=True):
            if has_only_repeats and lag > min_lag:
                history = {key: value for key, value in term.history if key != "lag"}
                history |= {} if min_lag == shared.lag else {"lag": min_lag}
                term = dataclasses.replace(term, history=history, delay=term.delay + lag - min_lag)
            converted.append(term)
    return tuple(converted)


def separate_lags(terms: Sequence[Term], shared: History) -> tuple[Term, ...]:
    """Set `new_block` at each change of `lag` that `convert_lags_to_delays` would otherwise remove."""
    removed = _find_boundaries(terms, shared) - _find_boundaries(convert_lags_to_delays(terms, shared), shared)
    return tuple(dataclasses.replace(term, new_block=True) if i in removed else term for i, term in enumerate(terms))


def _find_boundaries(terms: Sequence[Term], shared: History) -> set[int]:
    """Return the index in `terms` after the end of each group."""
    return set(itertools.accumulate(len(group.terms) for group in group_terms(terms, shared)))


def _split_frame_runs(terms: Sequence[Term], shared: History) -> list[list[Term]]:
    """Split `terms` into runs whose frames interleave: `frame_major` histories that are equal except for `lag`."""
    runs: list[list[Term]] = []
    previous_key = None
    for term in terms:
        history = dataclasses.replace(get_term_history(term, shared), lag=0)
        is_interleaved = history.layout == "frame_major" and history.frames > 1
        if is_interleaved and not term.new_block and (term.input, history) == previous_key:
            runs[-1].append(term)
        else:
            runs.append([term])
        previous_key = term.input, history
    return runs
