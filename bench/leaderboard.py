"""Score the published Go2 and Go1 policies on both engines, and check that `Suite.quick()` ranks them alike.

    MJX_GAUGE_SHARED=... python -m bench.leaderboard

A result under --out is reused if it has the same weights, contract, robot, suite, engine and version of mjx-gauge.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

import mjx_gauge
from bench.common import CTS_POLICY, find_contract_file, format_markdown_table, get_reference_directory
from mjx_gauge.cache import use_compilation_cache
from mjx_gauge.results.provenance import compute_run_setup, load_reusable_results
from mjx_gauge.results.schema import Results, load_results, parse_results
from mjx_gauge.results.weighting import COLUMNS
from mjx_gauge.world.terrain import TERRAINS

ENGINE_TOLERANCE = 0.02
MIN_SPEARMAN = 0.9
POLICIES = {
    "robogauge_cts": CTS_POLICY,
    "robogauge_moe": "policies/robogauge/go2_moe_cts_8experts_2cmd_100k.pt",
    "rlsar_go2_himloco": "policies/rlsar_go2_himloco/himloco.pt",
    "unitree_rl_lab_go2_onnx": "policies/unitree_rl_lab_go2_onnx/policy.onnx",
    "leggedgym_go2_mlp": "policies/leggedgym_go2_mlp/policy_1.pt",
    "leggedgym_go2_48": "policies/leggedgym_go2_48/motion.pt",
    "mjlab_go2_onnx": "policies/mjlab_go2_onnx/policy.onnx",
    "rslrl3_go2_lstm_ckpt": "policies/rslrl3_go2_lstm_ckpt/model_24600.pt",
    "dls_go2_rslrl2_ckpt": "policies/dls_go2_rslrl2_ckpt/policy.onnx",
    "facet_go2_gru_onnx": "policies/facet_go2_gru_onnx/robust.onnx",
    "playground_go1_onnx": "policies/playground_go1_onnx/go1_policy.onnx",
}
# The means of lin_vel_err and ang_vel_err on flat ground at friction 0.8, from an independent C MuJoCo implementation.
TRACKING = {
    "leggedgym_go2_mlp": (0.78, 0.69),
    "rlsar_go2_himloco": (0.74, 0.51),
    "unitree_rl_lab_go2_onnx": (0.71, 0.65),
}
TRACKING_TOLERANCE = 0.03


class RunConfig(NamedTuple):
    engine: str
    suite: mjx_gauge.Suite


RUNS = {
    "mjx": RunConfig("mjx", mjx_gauge.Suite()),
    "quick": RunConfig("mjx", mjx_gauge.Suite.quick()),
    "quick_seed1": RunConfig("mjx", mjx_gauge.Suite.quick(seeds=1, search_seeds=1)),
    "mujoco": RunConfig("mujoco", mjx_gauge.Suite()),
}


def load_reference_policy(name: str) -> tuple[mjx_gauge.Policy, Any]:
    """Load `POLICIES[name]`, with its contract in bench/contracts or else the one beside it."""
    path = get_reference_directory() / POLICIES[name]
    return mjx_gauge.load_policy(path, find_contract_file(path))


def load_or_evaluate(name: str, run: str, output_directory: Path) -> Results:
    """Return the result of the policy `name` in `RUNS[run]`, from `output_directory` if a matching one is stored."""
    policy, params = load_reference_policy(name)
    engine, suite, directory = RUNS[run].engine, RUNS[run].suite, output_directory / name / run
    results = load_reusable_results(directory, policy.sha256, compute_run_setup(policy.contract, suite, engine))
    if results is None:
        result = mjx_gauge.evaluate(params, policy, suite=suite, engine=engine)
        results = load_results(result.save(directory, overwrite=True))
    print(f"{name} {run}: {results.scores['benchmark']:.3f}", file=sys.stderr, flush=True)
    return results


def get_tracking_metrics(results: Results | dict[str, Any]) -> tuple[float, ...]:
    """Return the values of `results` that TRACKING holds references for."""
    (cell,) = (cell for cell in parse_results(results).cells if (cell.terrain, cell.friction) == ("flat", 0.8))
    return tuple(cell.metrics[metric]["mean"] for metric in COLUMNS["tracking"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--out", type=Path, default=Path("results/leaderboard"))
    args = parser.parse_args()
    use_compilation_cache()
    results = {name: {run: load_or_evaluate(name, run, args.out) for run in args.runs} for name in args.policies}
    scores = {run: np.array([by_run[run].scores["benchmark"] for by_run in results.values()]) for run in args.runs}

    rows = []
    for index in np.argsort(-scores[args.runs[0]]):
        first = results[args.policies[index]][args.runs[0]]
        name = f"`{args.policies[index]}`" + " (contract suspect)" * first.contract_suspect
        values = [*(scores[run][index] for run in args.runs), *(first.scores[terrain] for terrain in TERRAINS)]
        rows.append([name, *(f"{value:.3f}" for value in values)])
    print(format_markdown_table(["Policy", *args.runs, *TERRAINS], rows))
    failed = False
    if {"mjx", "mujoco"} <= scores.keys():
        difference = np.abs(scores["mjx"] - scores["mujoco"]).max()
        print(f"\nLargest difference between the engines: {difference:.3f} (allowed: {ENGINE_TOLERANCE})")
        failed |= difference > ENGINE_TOLERANCE
    for run in (run for run in scores if run.startswith("quick") and "mjx" in scores):
        correlation = spearmanr(scores["mjx"], scores[run]).statistic
        gaps, quick_gaps = (np.subtract.outer(values, values) for values in (scores["mjx"], scores[run]))
        swapped_gaps = gaps[(gaps > 0) & (quick_gaps <= 0)].round(3).tolist()
        print(f"Spearman correlation of {run} with the whole suite: {correlation:.3f} (required: {MIN_SPEARMAN})")
        print(f"Differences in the whole suite's score of the pairs that it swaps: {swapped_gaps}")
        failed |= correlation < MIN_SPEARMAN
    if "mjx" in scores and (names := [name for name in TRACKING if name in results]):
        difference = max(
            np.abs(np.subtract(get_tracking_metrics(results[name]["mjx"]), TRACKING[name])).max() for name in names
        )
        print(
            f"Largest difference from the independent tracking values: {difference:.3f} (allowed: {TRACKING_TOLERANCE})"
        )
        failed |= difference > TRACKING_TOLERANCE
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
