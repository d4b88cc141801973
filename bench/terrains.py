"""Check the targets of the terrains outside the default benchmark: `python -m bench.terrains`.

- A physics step on a height field costs at most MAX_COST_RATIO times one on the analytic stairs.
- On each terrain, the levels that the two engines find differ by at most MAX_LEVEL_DIFFERENCE on average.
"""

import argparse
import functools
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mjx_gauge
from bench.common import format_markdown_table
from bench.leaderboard import POLICIES, load_reference_policy
from bench.physics import record_control_steps
from mjx_gauge.compiler import fuse
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.world.height_table import HeightFieldSet, bind_height_table
from mjx_gauge.world.terrain import BUILTIN_TERRAINS, TERRAINS, load_terrain
from mjx_gauge.world.terrain_height import compute_ground_height

MAX_COST_RATIO = 2.0
MAX_LEVEL_DIFFERENCE = 1.0
BASELINE = "stairs_fd"
NEW_TERRAINS = [name for name in BUILTIN_TERRAINS if name not in TERRAINS]
_REPEAT_COUNT = 7


def write_scanned_stairs(directory: Path) -> str:
    """Write stairs with the run of BASELINE as a height field of the finest spacing, and return the terrain's path."""
    surface = load_terrain(BASELINE).course(1).surface
    x, y = np.meshgrid(np.linspace(0, 10, 501), np.linspace(-5, 5, 501), indexing="ij")
    np.save(directory / "stairs.npy", compute_ground_height(surface, x, y) / surface.block_rise)
    rises = load_terrain(BASELINE).description["steps"]["rise"]
    path = directory / "scanned_stairs.yaml"
    path.write_text(
        f"heightfield: {{file: stairs.npy, x: [0, 10], y: [-5, 5], height: {rises}}}\n"
        "search_spawn: [1.15, 0]\nquality_spawn: [4.85, 0]\ntarget: [4.5, 0]\ntime_limit: 30\n"
    )
    return str(path)


def measure_step_costs(terrains: list[str]) -> dict[str, float]:
    """Return the microseconds per physics step of the bundled policy's recorded motion at level 5 of each terrain.

    On a CPU this is processor time, summed over threads. A terrain without a height field runs on the kernel that has
    no code for one.
    """
    policy, params = mjx_gauge.load_policy()
    rig = Rig(policy, mjx_gauge.Suite().rules)
    engine: Any = rig.stepper.engine

    @jax.jit
    def step(table: jax.Array | None, *args: Any) -> Any:
        def step_env(state: Any, domain_params: Any, control: Any) -> Any:
            surface = bind_height_table(domain_params.surface, table)
            return engine.step_env(state, domain_params._replace(surface=surface), control)[0]

        return fuse(step_env, name="physics", adjust_samples=engine.adjust_samples)(*args)

    workloads = {}
    for terrain in map(load_terrain, terrains):
        table = HeightFieldSet.from_terrains([terrain]).get_device_table()
        workloads[terrain.name] = (
            functools.partial(step, table),
            jax.device_put(record_control_steps(rig, params, terrain)),
        )
    clock, costs = time.process_time if rig.on_cpu else time.perf_counter, dict.fromkeys(workloads, np.inf)
    for _ in range(_REPEAT_COUNT):  # interleaved, so that a change of the machine's load affects all terrains
        for name, (step_terrain, calls) in workloads.items():
            start_time = clock()
            jax.block_until_ready([step_terrain(*call) for call in calls])
            costs[name] = min(costs[name], 1e6 * (clock() - start_time) / len(calls) / calls[0].control.powered.size)
    return costs


def find_levels(policy_name: str, engine: str, terrains: list[str], frictions: list[float]) -> dict[str, np.ndarray]:
    """Return the level at each friction, by terrain."""
    policy, params = mjx_gauge.load_policy() if policy_name == "bundled" else load_reference_policy(policy_name)
    suite = mjx_gauge.Suite(terrains=terrains, frictions=frictions, seeds=[0], goals=["max_velocity"])
    levels = mjx_gauge.evaluate(params, policy, suite=suite, engine=engine).levels
    return {name: np.ravel(values) for name, values in levels.items()}


def check_speed(terrains: list[str]) -> bool:
    """Print the cost of a step on each of `terrains`, and return whether all meet the target."""
    costs = measure_step_costs([BASELINE, *terrains])
    rows = [[name, f"{cost:.2f}", f"{cost / costs[BASELINE]:.2f}"] for name, cost in costs.items()]
    print(format_markdown_table(["Terrain", "µs a step", f"Relative to {BASELINE}"], rows), end="\n\n", flush=True)
    return max(costs.values()) <= MAX_COST_RATIO * costs[BASELINE]


def check_agreement(terrains: list[str], policy_names: list[str], frictions: list[float]) -> bool:
    """Print the levels that each engine finds, and return whether every terrain meets the target."""
    rows, differences = [], dict[str, list[float]]()
    for policy_name in policy_names:
        levels, reference = (find_levels(policy_name, engine, terrains, frictions) for engine in ("mjx", "mujoco"))
        for name in levels:
            differences.setdefault(name, []).extend(np.abs(levels[name] - reference[name]))
            rows.append([name, policy_name, *(" ".join(map(str, row[name])) for row in (levels, reference))])
    print(format_markdown_table(["Terrain", "Policy", "mjx", "mujoco"], sorted(rows)), end="\n\n")
    rows = [[name, f"{np.mean(values):.2f}"] for name, values in differences.items()]
    print(format_markdown_table(["Terrain", "Mean absolute difference [levels]"], rows))
    return all(np.mean(values) <= MAX_LEVEL_DIFFERENCE for values in differences.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["speed", "agreement"])
    parser.add_argument("--terrains", nargs="+", help="by default the new built-in terrains and scanned stairs")
    parser.add_argument("--policies", nargs="+", choices=["bundled", *POLICIES], default=["bundled", "robogauge_cts"])
    parser.add_argument("--frictions", nargs="+", type=float, default=[0.4, 0.7, 1.0])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        terrains, has_passed = args.terrains or [*NEW_TERRAINS, write_scanned_stairs(Path(directory))], True
        if args.only != "agreement":
            has_passed &= check_speed(terrains)
        if args.only != "speed":
            has_passed &= check_agreement(terrains, args.policies, args.frictions)
    sys.exit(0 if has_passed else "A target was missed.")


if __name__ == "__main__":
    main()
