"""Time the Go2W's published policy on the kernel and on C MuJoCo, in one run. Exits with 1 on a miss.

MJX_GAUGE_SHARED=... python -m bench.wheels
"""

import sys

from bench.common import format_markdown_table, get_reference_directory
from bench.robots import load_published_policy
from mjx_gauge import Suite, evaluate
from mjx_gauge.cache import use_compilation_cache

MIN_SPEEDUP = 8


def main() -> None:
    use_compilation_cache()
    policy, params = load_published_policy(get_reference_directory() / "robots/go2w")
    results = [
        evaluate(params, policy, suite=Suite(frictions=0.6), engine=name).to_dict() for name in ("mjx", "mujoco")
    ]
    rows = [
        [r["engine"], r["timing"]["run_s"], r["timing"]["physics_steps"], r["scores"]["benchmark"]] for r in results
    ]
    print(format_markdown_table(["Engine", "Run [s]", "Physics steps", "Score"], rows))
    speedup = results[1]["timing"]["run_s"] / results[0]["timing"]["run_s"]
    print(f"\nThe kernel is {speedup:.1f} times as fast (required: {MIN_SPEEDUP}).")
    sys.exit(speedup < MIN_SPEEDUP)


if __name__ == "__main__":
    main()
