"""The worst-case search: the mildest combination of disturbances that makes a policy fall."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mjx_gauge.gauge.episode_storage import serialize_terrain_files
from mjx_gauge.gauge.host_loop import Progress
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.gauge.suite import DEFAULT_BATCH
from mjx_gauge.limits import options
from mjx_gauge.limits.batch_runner import Outcome, run_episodes
from mjx_gauge.limits.disturbances import DisturbanceModel
from mjx_gauge.limits.optimizer import Points, find_mildest_failures, select_by_dominant_factor
from mjx_gauge.policy.policy import Policy
from mjx_gauge.results.io import FORMAT
from mjx_gauge.results.worst_case_schema import WorstCase

MAX_FAILURE_COUNT = 3
REPEAT_COUNT = 16


def search_worst_case(
    params: Any,
    policy: Policy,
    *,
    terrain: Any = "flat",
    friction: float = 1.0,
    level: int = options.DEFAULT_LEVEL,
    payload: float = 0.0,
    seed: int = 0,
    protocol: str = "standard",
    budget: int = options.DEFAULT_BUDGET,
    engine: str = "mjx",
    batch: int = DEFAULT_BATCH,
    threads: int | None = None,
    devices: Sequence[Any] | None = None,
    progress: Progress | None = None,
) -> WorstCase:
    """Search for the mildest combination of friction, payload, latency, motor weakness, push and command change.

    Args:
        params: The policy's weights.
        policy: The policy.
        terrain: A built-in name, or the path of a terrain file.
        friction, payload: The nominal conditions, which have severity 0. The payload is in kg.
        level: Of the terrain, if it has levels.
        seed: Of the search and of its episodes' noise.
        protocol: `standard` or `robogauge`.
        budget: The number of episodes of the search. Repeating its failures takes up to 336 more.
        engine, batch, threads, devices, progress: As for `evaluate`.

    Returns:
        The mildest failure for each of up to three dominant factors, with each factor's share.
    """
    suite = options.validate_worst_case_options(terrain, friction, level, payload, seed, protocol, budget)
    runner = MultiPlanRunner.create(
        params, policy, suite, strikes=True, engine=engine, batch=batch, threads=threads, devices=devices
    )
    model, outcomes = DisturbanceModel(policy.contract, suite), list[Outcome]()
    report_progress = progress or (lambda fraction: None)
    runner.progress = lambda _: report_progress(0.9 * len(outcomes) / budget)

    def evaluate_points(points: Points) -> np.ndarray:
        generation = run_episodes(runner, list(map(model.make_episode, *points)))
        outcomes.extend(generation)
        return np.array([bool(outcome.fall) for outcome in generation])

    points, indices = find_mildest_failures(model.space, evaluate_points, budget, np.random.default_rng(suite.seeds))
    indices = indices[select_by_dominant_factor(points.select(indices), 1)[:MAX_FAILURE_COUNT]]
    if len(indices) and not points.radii[indices[0]]:  # it falls undisturbed, so no factor matters
        indices = indices[:1]
    terrain, failures, episodes = suite.terrains[0], [], {}
    for number, index in enumerate(indices, 1):
        name = f"worst-case-{number}"
        analysis = _analyze_failure(runner, model, points.severities[index], points.nuisances[index])
        failures.append({"episode": name, **analysis})
        episodes[name] = outcomes[index].serialize(terrain, suite.level)
    report_progress(1.0)
    stored_level = suite.level if terrain.has_levels else None
    stored_options = {"terrain": terrain.name, "level": stored_level, "budget": int(budget)}
    stored_options |= {"friction": suite.frictions[0], "payload": suite.payloads[0], "seed": suite.seeds[0]}
    content = {"format": FORMAT, "failures": failures, "options": stored_options, **runner.get_metadata()}
    content |= {"episodes": episodes, "terrain_files": serialize_terrain_files(suite.terrains)}
    return WorstCase.parse(content, "The worst case")


def _analyze_failure(
    runner: MultiPlanRunner, model: DisturbanceModel, severities: np.ndarray, nuisances: np.ndarray
) -> dict[str, Any]:
    """Repeat a failure with other noise, as it is and without each factor. Return a `Failure` without `episode`."""
    active_indices = np.flatnonzero(severities)
    variants = [severities, *(severities * (np.arange(len(severities)) != index) for index in active_indices)]
    episodes = [model.make_episode(row, nuisances, 1 + repeat) for row in variants for repeat in range(REPEAT_COUNT)]
    has_fallen = [bool(outcome.fall) for outcome in run_episodes(runner, episodes)]
    fall_rate, *ablated_rates = np.reshape(has_fallen, (-1, REPEAT_COUNT)).mean(axis=1).tolist()
    rates_by_index, squared_norm = dict(zip(active_indices, ablated_rates, strict=True)), float(severities @ severities)
    factors = {
        name: {
            "value": round(value, 4),
            "severity": round(severity, 4),
            "share": round(severity**2 / (squared_norm or 1), 4),
            "fall_rate_without": rates_by_index.get(index),
        }
        for index, ((name, value), severity) in enumerate(
            zip(model.compute_values(severities).items(), severities.tolist(), strict=True)
        )
    }
    return {
        "severity": round(squared_norm**0.5, 4),
        "fall_rate": fall_rate,
        "repeat_count": REPEAT_COUNT,
        "factors": factors,
    }
