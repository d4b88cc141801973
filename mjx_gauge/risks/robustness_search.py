"""The search for the highest severity level at or below which no episode of any seed has failed.

Passing is not monotonic in the severity, so bisection can step over failures. This search scans up from level 0
and refines below the first failure. For a margin it repeats that with the other checks' short scenarios, and then
confirms the result with all of them.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple

from mjx_gauge.formatting import format_significant
from mjx_gauge.results.command_ranges import CommandRanges
from mjx_gauge.results.findings import Measurement
from mjx_gauge.risks.robustness_limits import Probe, RobustnessLimit
from mjx_gauge.risks.scenarios import Scenario

SCAN_STRIDE = 5  # [levels]
BACKOFF_FACTOR = 0.85  # on the level, each time that a scenario fails
_SCAN_BATCH_SIZE = 8  # levels of one scan in a batch; the levels after a batch with a failure are not run
_BACKOFF_BATCH_SIZE = 4  # levels of one backoff in a batch; all but the first are speculative


class SearchResult(NamedTuple):
    level: int  # -1 if level 0 failed
    failure: Probe | None  # the failure at the lowest level; None if there was none
    nominal_failure: Probe | None = None  # of a margin: a scenario that fails undisturbed, and so was left out
    is_failure_outside_ranges: bool = False  # whether `failure` has a command outside the training ranges
    is_inside_ranges_only: bool = False  # whether scenarios outside them were left out, as one fails undisturbed


type _Coroutine[T] = Generator[list[Probe], None, T]  # yields the probes whose outcomes it needs to continue


def search_limits(
    limits: list[RobustnessLimit],
    seeds: Sequence[int],
    scenarios: list[Scenario],
    training_ranges: CommandRanges,
    run_probes: Callable[[list[Probe]], Iterable[bool]],
) -> list[SearchResult]:
    """Run the searches and the undisturbed scenarios concurrently, so that their probes share batches.

    Args:
        limits: The limits to search.
        seeds: A level is passed only if every seed passes.
        scenarios: Each is run undisturbed. Those on flat ground that pass must also pass at the result of a margin.
        training_ranges: If a scenario outside them fails undisturbed, the margins leave out such scenarios.
        run_probes: Runs a batch, and returns whether each probe passed. It gets no probe twice.

    Returns:
        The result of each limit.
    """
    search = _Search(sorted(seeds), scenarios, training_ranges)
    searches = [search.search_limit(limit) for limit in limits]
    nominal = search.find_failures(search.list_probes("", [0], [scenario.name for scenario in scenarios]))
    requests: dict[_Coroutine, list[Probe]] = {coroutine: [] for coroutine in [*searches, nominal]}
    results = {}
    while requests:
        # A batch takes as long as its longest episode, so requests for long ones wait until they can share a batch.
        ready = [key for key, probes in requests.items() if not any(x.scenario in search.long_names for x in probes)]
        ready = ready or list(requests)
        if batch := list(dict.fromkeys(x for key in ready for x in requests[key] if x not in search.outcomes)):
            search.outcomes.update(zip(batch, run_probes(batch), strict=True))
        for coroutine in ready:
            try:
                requests[coroutine] = next(coroutine)
            except StopIteration as stop:
                results[coroutine] = stop.value
                del requests[coroutine]
    return [results[coroutine] for coroutine in searches]


class _Search:
    """The coroutines of the searches. `outcomes` has whether each probe that has run passed."""

    def __init__(self, seeds: list[int], scenarios: list[Scenario], training_ranges: CommandRanges) -> None:
        self._seeds, self.outcomes = seeds, dict[Probe, bool]()
        self._flat_names = [scenario.name for scenario in scenarios if scenario.terrain_kind == "flat"]
        self.long_names = sorted(scenario.name for scenario in scenarios if scenario.kind == "long")
        self._short_names = [name for name in self._flat_names if name not in self.long_names]
        self._outside_names = {scenario.name for scenario in scenarios if scenario.is_outside(training_ranges)}

    def list_probes(self, limit: str, levels: Iterable[int], scenario_names: Sequence = (None,)) -> list[Probe]:
        """Return the probes of `limit`, by level, then seed, then scenario."""
        return [Probe(limit, *fields) for fields in itertools.product(levels, self._seeds, scenario_names)]

    def find_failures(self, probes: list[Probe], speculative_probes: Sequence[Probe] = ()) -> _Coroutine[list[Probe]]:
        """Return those of `probes` that fail. If any has yet to run, `speculative_probes` run in its batch."""
        if any(probe not in self.outcomes for probe in probes):
            yield [*probes, *speculative_probes]
        return [probe for probe in probes if not self.outcomes[probe]]

    def search_limit(self, limit: RobustnessLimit) -> _Coroutine[SearchResult]:
        """Return the result of `limit`."""
        max_level = len(limit.values) - 1
        failure = yield from self._scan_levels(limit.name, 0, max_level)
        level = failure.level - 1 if failure else max_level
        if not limit.is_margin:
            return SearchResult(level, failure)
        failures = yield from self.find_failures(self.list_probes("", [0], self._short_names))
        names = self._exclude_failed(self._short_names, failures)
        if level > 0 and (scenario_failure := (yield from self._scan_levels(limit.name, 1, level, names))):
            failure, level = scenario_failure, scenario_failure.level - 1
        while level > 0 and (failures := (yield from self._run_scenarios(limit.name, level))):
            while failures and level > 0:  # until the failed probes pass, the others need not run
                failure, (level, *lower_levels) = failures[0], _list_backoff_levels(level)
                failures = yield from self.find_failures(
                    [probe._replace(level=level) for probe in failures if level > 0],
                    [probe._replace(level=lower) for lower in lower_levels for probe in failures if lower > 0],
                )
        failures = yield from self.find_failures(self.list_probes("", [0], self._flat_names))
        inside = [probe for probe in failures if probe.scenario not in self._outside_names]
        nominal_failure = min(inside, key=lambda probe: self._flat_names.index(str(probe.scenario)), default=None)
        is_outside = failure is not None and failure.scenario in self._outside_names
        return SearchResult(level, failure, nominal_failure, is_outside, len(inside) < len(failures))

    def _scan_levels(
        self, limit: str, min_level: int, max_level: int, names: Sequence = (None,)
    ) -> _Coroutine[Probe | None]:
        """Return the first failure of the scenarios `names`, or by default of the limit's own goal."""
        coarse_levels = [level for level in range(min_level, max_level) if level % SCAN_STRIDE == 0]
        for levels in itertools.batched([*coarse_levels, max_level], _SCAN_BATCH_SIZE):
            if failures := (yield from self.find_failures(self.list_probes(limit, levels, names))):
                skipped_levels = range(max(failures[0].level - SCAN_STRIDE, 0) + 1, failures[0].level)
                failed_names = list(dict.fromkeys(probe.scenario for probe in failures))
                skipped_probes = self.list_probes(limit, skipped_levels, failed_names)
                return [*(yield from self.find_failures(skipped_probes)), *failures][0]
        return None

    def _run_scenarios(self, limit: str, level: int) -> _Coroutine[list[Probe]]:
        """Return the failures of the short scenarios at `level`, or if there are none, those of the long ones."""
        for names in ([None, *self._short_names], self.long_names):
            nominal_probes = self.list_probes("", [0], list(filter(None, names)))
            failures = yield from self.find_failures(nominal_probes + self.list_probes(limit, [level], names))
            included_names = self._exclude_failed(names, [probe for probe in failures if not probe.limit])
            if failures := [probe for probe in failures if probe.scenario in included_names]:
                return failures
        return []

    def _exclude_failed(self, names: Sequence, nominal_failures: list[Probe]) -> list:
        """Return `names` without the failed scenarios, and without any outside the training ranges if one of those is.

        The others outside the ranges are then close to failing too, and would reduce every margin to about 0.
        """
        excluded_names = {probe.scenario for probe in nominal_failures}
        if excluded_names & self._outside_names:
            excluded_names |= self._outside_names
        return [name for name in names if name not in excluded_names]


def _list_backoff_levels(level: int) -> list[int]:
    return [level := int(BACKOFF_FACTOR * level) for _ in range(_BACKOFF_BATCH_SIZE)]


def make_limit_measurement(limit: RobustnessLimit, seed_count: int, result: SearchResult) -> Measurement:
    """Convert the result of a search to a measurement.

    Args:
        limit: The limit that was searched.
        seed_count: The number of seeds, which all have the result's value.
        result: From `search_limits`.

    Returns:
        A measurement that names the failure at the lowest level. If that is level 0, it is a risk without a value.
    """
    value, failure = limit.values[result.level] if result.level >= 0 else math.nan, result.failure
    if failure and failure.level == 0:
        worst = f"fails undisturbed: {_format_probe(failure)}"
    elif result.nominal_failure:
        failure = result.nominal_failure
        others = f"the other episodes pass {_format_value(limit, result.level)}"
        value, worst = math.nan, f"fails undisturbed: {_format_probe(failure)}; {others}"
    elif failure:
        worst = f"fails at {_format_value(limit, failure.level)}: {_format_probe(failure)}"
        worst += ", outside the training ranges" * result.is_failure_outside_ranges
    else:
        worst = "passes the whole range"
    if result.is_inside_ranges_only and not math.isnan(value):
        worst += "; omits commands outside the training ranges, where one fails undisturbed"
    verdict = limit.threshold.get_verdict(value, limit.unit)
    measurement = Measurement.from_values(
        limit.group, limit.name, limit.unit, [value], worst=worst, episode=failure and failure.episode_name, **verdict
    )
    return dataclasses.replace(measurement, values=measurement.values * seed_count)


def _format_value(limit: RobustnessLimit, level: int) -> str:
    return f"{format_significant(limit.values[level])} {limit.unit}".rstrip()


def _format_probe(probe: Probe) -> str:
    return ", ".join(filter(None, [probe.scenario, f"seed {probe.seed}"]))
