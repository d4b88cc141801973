"""Check the targets of `envelope` and `worst-case`. The exit status is 1 if one is missed.

    python -m bench.limits [--policy PATH --contract NAME] [--seeds 5] [--only time|search]

Each command must take less time than the whole benchmark, and the search must find milder failures than random
sampling does with the same number of episodes.
"""

import argparse
import statistics
import sys
import time
from typing import Any

import numpy as np

import mjx_gauge
from bench.common import describe_machine, format_markdown_table
from mjx_gauge.cache import use_compilation_cache
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.limits import measure_envelope, search_worst_case
from mjx_gauge.limits.batch_runner import run_episodes
from mjx_gauge.limits.disturbances import DisturbanceModel
from mjx_gauge.limits.optimizer import sample_points
from mjx_gauge.limits.options import DEFAULT_BUDGET, DEFAULT_LEVEL


def check_times(policy: mjx_gauge.Policy, params: Any, threads: int | None) -> bool:
    """Print the wall-clock time of each job, and return whether both take less than the benchmark."""
    jobs = {
        "stress": lambda: mjx_gauge.evaluate(params, policy, threads=threads).to_dict()["timing"],
        "envelope": lambda: measure_envelope(params, policy, threads=threads).timing,
        "worst-case": lambda: search_worst_case(params, policy, threads=threads).timing,
    }
    durations, rows = {}, []
    for name, run_job in jobs.items():
        start_time = time.perf_counter()
        timing = run_job()
        durations[name] = time.perf_counter() - start_time - timing["compile_s"]  # the first job compiles for all
        rows.append([name, f"{timing['physics_steps'] / 1e6:.1f}", f"{durations[name]:.1f}"])
    print(format_markdown_table(["Command", "Physics steps, millions", "Time without compiling [s]"], rows), flush=True)
    return max(durations["envelope"], durations["worst-case"]) < durations["stress"]


def sample_mildest_failure(policy: mjx_gauge.Policy, params: Any, seed: int, budget: int, threads: int | None) -> float:
    """Return the lowest severity that falls among `budget` random points, whose severity is uniform from 0 to 5."""
    suite = mjx_gauge.Suite(terrains="flat", frictions=1, seeds=seed, level=DEFAULT_LEVEL)
    runner = MultiPlanRunner.create(params, policy, suite, strikes=True, threads=threads)
    model = DisturbanceModel(policy.contract, suite)
    points = sample_points(model.space, budget, np.random.default_rng(seed))
    points = points.select(np.argsort(points.radii))
    # In ascending order, the first fall is the result, so the other points need not run.
    for indices in np.array_split(np.arange(budget), 10):
        batch = points.select(indices)
        for radius, outcome in zip(
            batch.radii, run_episodes(runner, list(map(model.make_episode, *batch))), strict=True
        ):
            if outcome.fall:
                return float(radius)
    return np.inf


def check_search(policy: mjx_gauge.Policy, params: Any, seed_count: int, budget: int, threads: int | None) -> bool:
    """Print the mildest failure of each method for each seed, and return whether the search's mean is lower."""
    severities = []
    for seed in range(seed_count):
        failures = search_worst_case(params, policy, seed=seed, budget=budget, threads=threads).failures
        searched = failures[0].severity if failures else np.inf
        severities.append((searched, sample_mildest_failure(policy, params, seed, budget, threads)))
    means = [statistics.fmean(column) for column in zip(*severities, strict=True)]
    rows = [[label, *(f"{value:.2f}" for value in row)] for label, row in [*enumerate(severities), ("mean", means)]]
    print(format_markdown_table(["Seed", "Search", "Random sampling"], rows), flush=True)
    return means[0] < means[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--policy", help="(default: the bundled policy)")
    parser.add_argument("--contract")
    parser.add_argument("--seeds", type=int, default=5, help="the number of searches (default: 5)")
    parser.add_argument("--budget", type=int, default=DEFAULT_BUDGET, help="of each method in the comparison")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", choices=("time", "search"))
    args = parser.parse_args()
    use_compilation_cache()
    policy, params = mjx_gauge.load_policy(args.policy, args.contract)
    print(describe_machine(), flush=True)
    results = {}
    if args.only != "search":
        results["time"] = check_times(policy, params, args.threads)
    if args.only != "time":
        results["search"] = check_search(policy, params, args.seeds, args.budget, args.threads)
    print(*(f"{name}: {'met' if is_met else 'MISSED'}" for name, is_met in results.items()), sep="\n")
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
