"""Runs the scenarios and the robustness searches, and compares the results with thresholds."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mjx_gauge.gauge.episode import Episode, Status
from mjx_gauge.gauge.host_loop import Progress
from mjx_gauge.gauge.metrics import SizeRatios
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.gauge.suite import DEFAULT_BATCH, Suite
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.policy import Policy
from mjx_gauge.results.findings import Findings, Measurement
from mjx_gauge.risks import CHECKS, STAIRS_LEVEL
from mjx_gauge.risks.aggregation import SCENARIO_CHECKS, ScenarioAggregator, measure_check
from mjx_gauge.risks.episode_metrics import compute_episode_metrics
from mjx_gauge.risks.options import validate_risk_options
from mjx_gauge.risks.probe_runner import ProbeResult, ProbeRunner, serialize_result
from mjx_gauge.risks.robustness_limits import Probe, list_robustness_limits, make_probe_episode
from mjx_gauge.risks.robustness_search import make_limit_measurement, search_limits
from mjx_gauge.risks.scenarios import Scenario, get_nominal_options, list_scenarios
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import load_terrain

_BATCH_PROGRESS = 0.15  # the fraction of the remaining progress that a batch takes, since their number is unknown
# The motors' ratings that each check uses, with their units.
_MOTOR_RATINGS = {"heat": {"continuous_torque": "N m", "thermal_time_constant": "s"}, "loads": {"speed_limit": "rad/s"}}


def assess(
    params: Any,
    policy: Policy,
    *,
    checks: Sequence[str] = CHECKS,
    seeds: Sequence[int] = (0, 1, 2),
    protocol: str = "standard",
    level: int = STAIRS_LEVEL,
    friction: float = 1.0,
    payload: float = 0.0,
    engine: str = "mjx",
    batch: int = DEFAULT_BATCH,
    threads: int | None = None,
    devices: Sequence[Any] | None = None,
    progress: Progress | None = None,
) -> Findings:
    """Measure a policy's hardware risks.

    Args:
        params: The policy's weights.
        policy: The policy.
        checks: Which of CHECKS to run. A check's measurements do not depend on the other checks.
        seeds: Each has its own episodes. A push or a margin is one that all of them pass.
        protocol: `standard` or `robogauge`.
        level: The level of the stairs.
        friction, payload: The nominal conditions, from which the margins start. The payload is in kg.
        engine, batch, threads, devices, progress: As for `evaluate`.

    Returns:
        The measurements with their verdicts, and the assumptions behind them.
    """
    checks, suite = validate_risk_options(checks, seeds, protocol, level, friction, payload)
    runner = MultiPlanRunner.create(
        params, policy, suite, strikes=True, engine=engine, batch=batch, threads=threads, devices=devices
    )
    robot, seeds = policy.contract.robot, suite.seeds
    scenarios, ranges = list_scenarios(checks, suite.level), policy.contract.training_ranges
    limits = list_robustness_limits(checks, suite, robot.mass, ranges)
    limits_by_name = {limit.name: limit for limit in limits}
    scenarios_by_name: dict[str | None, Scenario] = {scenario.name: scenario for scenario in scenarios}

    def make_episode(probe: Probe) -> Episode:
        return make_probe_episode(limits_by_name.get(probe.limit), probe, suite, scenarios_by_name.get(probe.scenario))

    probe_runner = ProbeRunner(runner, make_episode)
    report_progress, done_fraction = progress or (lambda fraction: None), 0.0

    def run_batch(probes: list[Probe]) -> list[bool]:
        nonlocal done_fraction
        start, span = done_fraction, (1 - done_fraction) * (_BATCH_PROGRESS if limits else 1)
        runner.progress, done_fraction = lambda fraction: report_progress(start + span * fraction), start + span
        results = probe_runner.run_probes(probes)
        requires_tracking = [not probe.scenario and limits_by_name[probe.limit].is_margin for probe in probes]
        return np.where(requires_tracking, results.has_tracked, results.has_survived).tolist()

    search_results = search_limits(limits, seeds, scenarios, ranges, run_batch)
    report_progress(1.0)
    nominal = [probe_runner.get_result(Probe("", 0, seed, scenario.name)) for seed in seeds for scenario in scenarios]
    measurements = list(_measure_scenarios(checks, suite, policy.contract, scenarios, nominal))
    for limit, result in zip(limits, search_results, strict=True):
        measurements.append(make_limit_measurement(limit, len(seeds), result))

    probes, episodes = {probe.episode_name: probe for probe in probe_runner.rows}, {}
    for measurement in sorted(measurements, key=lambda item: item.verdict != "risk"):
        if probe := probes.get(str(measurement.episode)):
            terrain = scenarios_by_name[probe.scenario].terrain if probe.scenario else load_terrain("flat")
            episodes[probe.episode_name] = serialize_result(probe_runner.get_result(probe), terrain, suite.level)
    notes = _generate_notes(checks, suite, robot, sum(result.status == Status.DIVERGED for result in nominal))
    options = {"checks": list(checks), "seeds": list(seeds), "level": suite.level} | get_nominal_options(suite)
    setup = runner.get_metadata() | {"options": options, "episodes": episodes}
    return Findings("risks", tuple(measurements), tuple(notes), setup)


def _measure_scenarios(
    checks: tuple[str, ...], suite: Suite, contract: Contract, scenarios: list[Scenario], results: list[ProbeResult]
) -> Iterator[Measurement]:
    """`results` are those of the undisturbed `scenarios`, by seed and then scenario."""
    if SCENARIO_CHECKS.keys().isdisjoint(checks):
        return
    robot, batch = contract.robot, jax.tree.map(lambda *rows: np.stack(rows), *results)
    ratings = robot.motors.continuous_torque, robot.motors.thermal_time_constant
    metrics = compute_episode_metrics(
        batch.episode.goal, batch.status, batch.statistics, *(np.float32(rating.value) for rating in ratings)
    )
    metrics = jax.tree.map(lambda x: np.float64(x).reshape(len(suite.seeds), len(scenarios), *x.shape[1:]), metrics)
    length_ratio = SizeRatios.from_robot(robot).length if suite.rules.adapts_to_robot else 1.0
    aggregator = ScenarioAggregator(scenarios, suite.seeds, length_ratio, contract.training_ranges)
    for check in filter(SCENARIO_CHECKS.__contains__, checks):
        yield from measure_check(check, aggregator, metrics, robot)


def _generate_notes(checks: tuple[str, ...], suite: Suite, robot: Robot, diverged_count: int) -> Iterator[str]:
    yield (
        "A value with a threshold is the worst of all seeds. A mean is over each seed's worst episode, +- their "
        "standard deviation. Thresholds are rules of thumb, not a maker's limits."
    )
    rise = suite.terrains[0].course(suite.level).surface.block_rise
    yield f"Friction {suite.frictions[0]:g}, payload {suite.payloads[0]:g} kg, stairs of {100 * rise:.0f} cm."
    for key, unit in (item for check in checks for item in _MOTOR_RATINGS.get(check, {}).items()):
        if rating := getattr(robot.motors, key):
            values = ", ".join(f"{value:.4g}" for value in dict.fromkeys(rating.value))
            basis = f"is an ASSUMPTION: {rating.basis}" if rating.assumed else f"comes from {rating.basis}"
            yield f"The motors' {key} ({values} {unit}) {basis}."
        else:
            yield f"The robot's description gives its motors no {key}, so joint speed has no verdict."
    if diverged_count:
        yield f"{diverged_count} episodes diverged: the action or the state stopped being finite. They count as falls."
