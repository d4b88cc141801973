"""Time the commands from launch to exit and the Python calls, cold and warm, and check their targets.

    MJX_GAUGE_SHARED=... python -m bench.interfaces [--parts one-cell remote ...]

It writes interfaces.json and interfaces.md to --out. It exits with 1 on a miss. Run it on a quiet machine. The parts
share one cache, which starts empty, so a first run is cold only in what no earlier one has compiled.
"""

import argparse
import compileall
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mjx_gauge
from bench import calibration, leaderboard, speed
from bench.common import (
    Target,
    convert_peak_memory,
    describe_machine,
    find_contract_file,
    format_markdown_table,
    format_targets,
    get_reference_directory,
)
from mjx_gauge.files import write_text
from tests.hardware.emulator_process import reserve_network
from tests.remote.policy_host import host_policy
from tests.serve.server_process import Server

MAX_WARM_SECONDS = 3.0
SIZE_FACTOR = 10  # between the usual job and the large one
CHECKPOINT_COUNT = 50
ONE_CELL = "--frictions", "1"
SHORT_CELL = *ONE_CELL, "--seeds", "0", "--goals", "max_velocity"


class Run(NamedTuple):
    wall_s: float
    cpu_s: float | None = None  # like the next two, None where it is not measured
    peak_mb: float | None = None
    lowered_count: int | None = None  # programs that JAX lowered, whether or not its cache then had them compiled


class CommandTimer:
    """Runs commands with one cache, in one working directory, and keeps their measurements by label."""

    def __init__(self, directory: Path, cache: Path) -> None:
        self.directory, self.runs = directory, dict[str, list[Run]]()
        self.environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": str(cache),
            "JAX_LOG_COMPILES": "1",
            "PYTHONPATH": str(Path(mjx_gauge.__file__).parents[1]),
        }

    def time_command(self, label: str, *arguments: object, warm_count: int = 1, out: str = "out{}") -> Run:
        """Run `mjx-gauge ARGUMENTS --out OUT` once and then `warm_count` times, and return the fastest run.

        In `out`, a unique suffix replaces the braces. Without `out` the flag is omitted.
        """
        runs = self.runs.setdefault(label, [])
        for index in range(1 + warm_count):
            out_flags = ["--out", out.format(f"_{len(self.runs)}_{index}")] if out else []
            runs.append(self._run_process([*map(str, arguments), *out_flags]))
            print(f"{label}: {runs[-1].wall_s:.1f} s", file=sys.stderr, flush=True)
        return min(runs[1:] or runs)

    def _run_process(self, arguments: list[str]) -> Run:
        start_time, command = time.perf_counter(), [sys.executable, "-m", "mjx_gauge", *arguments]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=self.directory, env=self.environment, text=True, **streams) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        wall_time = time.perf_counter() - start_time
        if status:
            raise RuntimeError(f"`mjx-gauge {' '.join(arguments)}` failed:\n{output[-3000:]}")
        lowered_count = output.count("Finished jaxpr to MLIR module conversion")
        return Run(wall_time, usage.ru_utime + usage.ru_stime, convert_peak_memory(usage), lowered_count)


def time_one_cell(timer: CommandTimer) -> list[Target]:
    run = timer.time_command("run, one cell", "run", *ONE_CELL, warm_count=3)
    return [Target("Warm one-cell run, launch to exit [s]", run.wall_s, "at most", MAX_WARM_SECONDS)]


def time_remote_policy(timer: CommandTimer) -> list[Target]:
    """The template server, whose policy stands still."""
    with host_policy() as url:
        return _time_without_recompile(timer, "remote policy", "--policy", url, "--contract", "go2", *ONE_CELL)


def time_mujoco_engine(timer: CommandTimer) -> list[Target]:
    return _time_without_recompile(timer, "mujoco engine", "--engine", "mujoco", *SHORT_CELL)


def time_network(name: str, timer: CommandTimer) -> list[Target]:
    return _time_without_recompile(timer, name, *_get_policy_flags(name), *ONE_CELL)


def time_humanoid(timer: CommandTimer) -> list[Target]:
    directory = get_reference_directory() / "robots" / "g1"
    flags = "--policy", directory / "policy.onnx", "--robot", directory / "g1.xml"
    return _time_without_recompile(timer, "humanoid", *flags, *SHORT_CELL)


def time_height_field(timer: CommandTimer) -> list[Target]:
    return _time_without_recompile(timer, "height field", "--terrain", "rough", "--level", 5, *ONE_CELL)


def time_checkpoints(timer: CommandTimer) -> list[Target]:
    """The bundled policy, with slightly different weights in each checkpoint."""
    import jax

    from mjx_gauge.policy.load import save_policy

    policy, params = mjx_gauge.load_policy()
    params, runs = jax.device_get(params), []
    for count, warm_count in ((CHECKPOINT_COUNT // SIZE_FACTOR, 1), (CHECKPOINT_COUNT, 0)):
        directory = timer.directory / f"{count}_checkpoints"
        for step in range(count):
            weights = jax.tree.map(lambda x, step=step: x * (1 + 1e-4 * step), params)
            save_policy(directory / f"model_{step}", policy, weights)
        flags = "--policy", directory, "--terrains", "flat", *ONE_CELL, "--seeds", 0
        runs.append(timer.time_command(f"stress, {count} checkpoints", "stress", *flags, warm_count=warm_count))
    return _list_scaling_targets("checkpoints", *runs)


def time_seeds(timer: CommandTimer) -> list[Target]:
    runs = []
    for label in ("one friction", "one friction, ten times the seeds"):
        axes = speed.JOBS[label].items()
        flags = [word for name, values in axes for word in (f"--{name.replace('_', '-')}", *values)]
        runs.append(timer.time_command(f"stress, {label}", "stress", *flags))
    return _list_scaling_targets("seeds", *runs)


def time_other_commands(timer: CommandTimer) -> list[Target]:
    """All but `play` and `trial`, which run in real time, and `serve`."""
    log = get_reference_directory() / calibration.LOG
    timer.time_command("--help", "--help", out="")
    runs = {"check": timer.time_command("check", "check", out="")}
    runs["level"] = timer.time_command("level", "level", "--terrain", "stairs_fd", "--overwrite", out="level")
    timer.time_command("report", "report", "level")
    timer.time_command("compare", "compare", "level", "level", "--names", "first", "second")
    timer.time_command("replay, a video", "replay", "level", out="video{}.mp4")
    timer.time_command("replay, signals", "replay", "level", "--npz", "signals.npz", "--overwrite", out="")
    timer.time_command("convert", "convert", *_get_policy_flags("experts"))
    for command in ("risks", "envelope", "worst-case", "amp"):
        runs[command] = timer.time_command(command, command, "--overwrite", out="limits")
    timer.time_command("export", "export", "--envelope", "limits")
    timer.time_command("score-log", "score-log", log)
    timer.time_command("calibrate", "calibrate", log, "--fixed-base", "--kp", 20, "--kd", 1.5)
    with reserve_network() as network:
        timer.time_command("emulate, 1 s", "emulate", "--duration", 1, "--domain", network.domain)
    return [
        Target(f"Programs that a warm {name} recompiles", x.lowered_count, "at most", 0) for name, x in runs.items()
    ]


def time_server(timer: CommandTimer) -> list[Target]:
    """Two starts of a server, with two jobs of one cell each."""
    for index in range(2):
        start_time = time.perf_counter()
        with Server(timer.directory / f"server{index}", env=timer.environment) as server:
            for label in ("serve, from launch to a result", "serve, a further job"):
                assert server.wait_for_result(server.submit())["status"] == "finished"
                timer.runs.setdefault(label, []).append(Run(time.perf_counter() - start_time))
                start_time = time.perf_counter()
    return []


def time_python_calls(timer: CommandTimer) -> list[Target]:
    """A call's first run is its first in a process, with the kernels that earlier parts have built."""
    output = subprocess.check_output(
        [sys.executable, "-m", "bench.calls"], cwd=timer.directory, env=timer.environment | {"JAX_LOG_COMPILES": "0"}
    )
    for label, wall_time, cpu_time in map(json.loads, output.splitlines()):
        timer.runs.setdefault(label, []).append(Run(wall_time, cpu_time))
    return []


def _get_policy_flags(network: str) -> list[object]:
    path = get_reference_directory() / leaderboard.POLICIES[speed.NETWORKS[network]]
    return ["--policy", path, *(["--contract", contract] if (contract := find_contract_file(path)) else [])]


def _time_without_recompile(timer: CommandTimer, name: str, *flags: object) -> list[Target]:
    run = timer.time_command(f"run, {name}", "run", *flags)
    return [Target(f"Programs that a warm run recompiles, {name}", run.lowered_count, "at most", 0)]


def _list_scaling_targets(name: str, usual: Run, large: Run) -> list[Target]:
    return [
        Target(f"Ten times the {name}: time", large.wall_s / usual.wall_s, "at most", SIZE_FACTOR),
        Target(f"Ten times the {name}: peak memory", large.peak_mb / usual.peak_mb, "at most", 2),
    ]


PARTS: dict[str, Callable[[CommandTimer], list[Target]]] = {
    "one-cell": time_one_cell,
    "remote": time_remote_policy,
    "mujoco": time_mujoco_engine,
    **{name: functools.partial(time_network, name) for name in ("MLP", "experts", "LSTM")},
    "humanoid": time_humanoid,
    "height-field": time_height_field,
    "checkpoints": time_checkpoints,
    "seeds": time_seeds,
    "commands": time_other_commands,
    "server": time_server,
    "calls": time_python_calls,
}


def format_runs(runs: dict[str, list[Run]]) -> str:
    """Return a Markdown table of each command's first run and its fastest later one."""
    rows = []
    for label, (first, *others) in ((label, values) for label, values in runs.items() if values):
        warm = min(others, default=first)
        times = [warm.wall_s, warm.cpu_s] if others else [None, None]
        values = zip([first.wall_s, *times, warm.peak_mb, warm.lowered_count], [1, 1, 1, 0, 0], strict=True)
        rows.append([label, *("" if value is None else f"{value:.{digits}f}" for value, digits in values)])
    return format_markdown_table(["Command", "First [s]", "Warm [s]", "Warm CPU [s]", "Peak [MB]", "Recompiled"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--cache", type=Path, metavar="DIR", help="use this cache instead of an empty one")
    parser.add_argument("--out", type=Path, default=Path("results/interfaces"))
    args = parser.parse_args()
    compileall.compile_dir(Path(mjx_gauge.__file__).parent, quiet=1)  # as pip does when it installs a wheel
    targets: list[Target] = []
    with tempfile.TemporaryDirectory() as directory:
        timer = CommandTimer(Path(directory), (args.cache or Path(directory, "cache")).resolve())
        try:
            for name in args.parts:
                targets += PARTS[name](timer)
        finally:
            machine = describe_machine()
            text = f"{format_targets(machine, targets)}\n\n{format_runs(timer.runs)}\n"
            runs = {label: [run._asdict() for run in values] for label, values in timer.runs.items()}
            write_text(args.out / "interfaces.json", json.dumps({"machine": machine, "runs": runs}, indent=1))
            write_text(args.out / "interfaces.md", text)
    print(text)
    sys.exit(not all(target.is_met for target in targets))


if __name__ == "__main__":
    main()
