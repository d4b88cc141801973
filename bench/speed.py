"""Measure speed and memory in one run, and check the targets, which are ratios within it. Exits with 1 on a miss.

    MJX_GAUGE_SHARED=... python -m bench.speed [--parts whole physics jobs] [--network CTS]

It writes speed.json and speed.md to --out. Run it on a quiet machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench import leaderboard
from bench.common import Target, describe_machine, format_markdown_table, format_targets
from mjx_gauge import Suite
from mjx_gauge.files import write_text
from mjx_gauge.policy.load import save_policy

NETWORKS = {
    "MLP": "leggedgym_go2_mlp",
    "CTS": "robogauge_cts",
    "experts": "robogauge_moe",
    "LSTM": "rslrl3_go2_lstm_ckpt",
}
BASE = {"frictions": [0.6]}
LARGE_SUITE, LARGE_BATCH = {"seeds": list(range(100))}, 32_768
JOBS = {  # by rising peak memory, since they share a process
    "one cell": {"terrains": ["stairs_fd"], "frictions": [0.6]},
    "one friction": BASE,
    "one terrain": {"terrains": ["obstacle"]},
    "one friction, five payloads": BASE | {"payloads": [-1, 0, 1, 2, 3]},
    "one friction, ten times the seeds": BASE | {"seeds": list(range(30)), "search_seeds": list(range(50))},
}


def run_module(module: str, *arguments: str, cache: Path) -> list[dict]:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    process = subprocess.run(
        [sys.executable, "-m", module, *arguments], env=environment, stdout=subprocess.PIPE, check=True
    )
    return [json.loads(line) for line in process.stdout.splitlines() if line.startswith(b"{")]


def run_jobs(
    policy: Path | None, suites: list[dict], cache: Path, cores: int | None = None, **options: Any
) -> list[dict]:
    runs = [{"suite": suite, "options": options} for suite in suites]
    request = {
        "policy": policy and str(policy),
        "contract": None,
        "cores": cores,
        "launch_time": time.time(),
        "runs": runs,
    }
    return run_module("bench.job", json.dumps(request), cache=cache)


def get_converted_policy(name: str, out: Path) -> Path:
    """Return a published policy as a directory that holds its contract too."""
    directory = out.parent / "converted" / name
    if not directory.exists():
        save_policy(directory, *leaderboard.load_reference_policy(name))
    return directory


def time_full_benchmark(policy: Path | None, cache: Path, is_on_cpu: bool) -> dict[str, dict]:
    """`cache` starts empty. The default `policy` is the bundled one."""
    cold, warm, _, quick = run_jobs(policy, [{}, {}, *[Suite.quick().to_dict()] * 2], cache)
    runs = {"mjx, cold": cold, "mjx, second call": warm, "mjx, quick suite, second call": quick}
    runs["mjx, warm cache"] = run_jobs(policy, [{}], cache)[0]
    if is_on_cpu:
        runs["mjx, one core"] = run_jobs(policy, [{}], cache, cores=1)[0]
    else:
        runs["mjx, large batch"] = run_jobs(policy, [LARGE_SUITE] * 2, cache, batch=LARGE_BATCH)[1]
    return runs | {"mujoco": run_jobs(policy, [{}], cache, engine="mujoco")[0]}


def list_targets(measurements: dict[str, Any]) -> list[Target]:
    rows = []
    if runs := measurements.get("whole"):
        cold, warm = runs["mjx, cold"], runs["mjx, second call"]
        rows += [
            ("Whole benchmark against the mujoco engine", runs["mujoco"]["run_s"] / warm["run_s"], "at least", 14),
            ("Cold build and compile, scoring included [s]", cold["compile_s"] + cold["other_s"], "at most", 20),
            ("Start-up with a warm cache [s]", runs["mjx, warm cache"]["start_s"], "at most", 10),
        ]
        if large := runs.get("mjx, large batch"):
            rows += [
                ("Whole benchmark, second call [s]", warm["call_s"], "at most", 2),
                ("Million physics steps a second", large["physics_steps"] / large["run_s"] / 1e6, "at least", 50),
            ]
        else:
            scaling = 2 * runs["mjx, one core"]["run_s"] / warm["run_s"] / measurements["machine"]["cores"]
            quick_fraction = runs["mjx, quick suite, second call"]["call_s"] / warm["call_s"]
            rows += [
                ("All cores against one, per two cores", scaling, "at least", 1.7),
                ("Environments doing live work", warm["occupancy"], "at least", 0.9),
                ("Peak memory [GB]", cold["peak_mb"] / 1000, "at most", 1.5),
                ("Quick suite over the whole", quick_fraction, "at most", 1 / 8),
            ]
    if physics := measurements.get("physics", {}).get("us_per_step"):
        overhead = sum(timings["mujoco engine"] for timings in physics.values()) / sum(
            timings["C MuJoCo"] for timings in physics.values()
        )
        rows.append(("The mujoco engine's step over bare C MuJoCo's", overhead, "at most", 1.3))
        if "mjx.step" in (stairs := physics["stairs_fd"]):
            min_speedup = 15 if measurements["machine"]["device"] == "cpu" else 2
            rows.append(
                ("Stairs against stock mjx.step", stairs["mjx.step"] / stairs["mjx engine"], "at least", min_speedup)
            )
    for name, runs in measurements.get("jobs", {}).items():
        base, large = runs["one friction"], runs["one friction, ten times the seeds"]
        rows.append((f"Ten times the seeds, {name}: time", large["run_s"] / base["run_s"], "at most", 11))
        rows.append((f"Ten times the seeds, {name}: memory", large["peak_mb"] / base["peak_mb"], "at most", 2))
    return [Target(*row) for row in rows]


def format_tables(measurements: dict[str, Any]) -> str:
    parts = [format_targets(measurements["machine"], list_targets(measurements))]
    if physics := measurements.get("physics"):
        methods = list(dict.fromkeys(method for timings in physics["us_per_step"].values() for method in timings))
        rows = [
            [terrain_name, *(f"{1e3 / timings[method]:.1f}" if method in timings else "" for method in methods)]
            for terrain_name, timings in physics["us_per_step"].items()
        ]
        parts.append(format_markdown_table(["Thousand steps a second, one core or GPU", *methods], rows))
    runs = measurements.get("whole", {}) | {
        f"{name}: {size}": run
        for name, by_size in measurements.get("jobs", {}).items()
        for size, run in by_size.items()
    }
    rows = [
        [
            name,
            f"{run['compile_s']:.1f}",
            f"{run['run_s']:.1f}",
            f"{run['physics_steps'] / 1e6:.2f}",
            f"{run['occupancy']:.0%}",
            f"{run['peak_mb']:.0f}",
        ]
        for name, run in runs.items()
    ]
    parts.append(
        format_markdown_table(["Job", "Compile [s]", "Run [s]", "Million steps", "Live envs", "Peak [MB]"], rows)
    )
    return "\n\n".join(parts) + "\n"


def main() -> None:
    from bench.physics import TERRAIN_NAMES  # which imports MJX; a child process inherits this one's peak memory

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=("physics", "whole", "jobs"), default=("physics", "whole", "jobs")
    )
    parser.add_argument(
        "--stock",
        nargs="*",
        choices=TERRAIN_NAMES,
        default=TERRAIN_NAMES,
        help="terrains for mjx.step and Warp, which are slow to compile",
    )
    parser.add_argument("--network", choices=NETWORKS, help="for the whole benchmark, instead of the bundled policy")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS), help="for the jobs")
    parser.add_argument("--out", type=Path, default=Path("results/speed"))
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # this process and its jobs share the GPU
    measurements: dict[str, Any] = {"machine": describe_machine()}
    with tempfile.TemporaryDirectory() as directory:
        cache = Path(directory)
        try:
            if "whole" in args.parts:
                policy = args.network and get_converted_policy(NETWORKS[args.network], args.out)
                measurements["whole"] = time_full_benchmark(policy, cache, measurements["machine"]["device"] == "cpu")
            if "physics" in args.parts:
                (measurements["physics"],) = run_module("bench.physics", *args.stock, cache=cache)
            for name in args.networks if "jobs" in args.parts else ():
                runs = run_jobs(get_converted_policy(NETWORKS[name], args.out), list(JOBS.values()), cache)
                measurements.setdefault("jobs", {})[name] = dict(zip(JOBS, runs, strict=True))
        finally:
            write_text(args.out / "speed.json", json.dumps(measurements, indent=1))
            write_text(args.out / "speed.md", format_tables(measurements))
    print(format_tables(measurements))
    sys.exit(not all(target.is_met for target in list_targets(measurements)))


if __name__ == "__main__":
    main()
