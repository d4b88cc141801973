"""One job of bench.speed, in a process of its own, so that start-up, compile time and peak memory are its alone."""

import json
import os
import resource
import sys
import time

from bench.common import convert_peak_memory


def main() -> None:
    """The JSON argument has policy, contract, cores, launch_time and runs, each with Suite and evaluate options."""
    job = json.loads(sys.argv[1])
    if job["cores"]:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job["cores"]])

    import jax

    import mjx_gauge
    from mjx_gauge.cache import use_compilation_cache
    from mjx_gauge.cli.session import load_named_policy

    use_compilation_cache()
    policy, params = load_named_policy(job["policy"], job["contract"])
    for run in job["runs"]:
        reports: list[float] = []
        start_time = time.time()
        result = mjx_gauge.evaluate(
            params,
            policy,
            suite=mjx_gauge.Suite(**run["suite"]),
            **run["options"],
            progress=lambda fraction, reports=reports: reports.append(time.time()),
        )
        timing = {key: float(value) for key, value in jax.block_until_ready(result).timing.items()}
        measurements = {
            "start_s": reports[0] - job["launch_time"],
            "compile_s": timing["compile_s"],
            "other_s": time.time() - start_time - timing["compile_s"] - timing["run_s"],
            "run_s": timing["run_s"],
            "call_s": time.time() - start_time,
            "physics_steps": timing["physics_steps"],
            "occupancy": timing["physics_steps"] / timing["env_steps"],
            "peak_mb": convert_peak_memory(resource.getrusage(resource.RUSAGE_SELF)),
            "benchmark": float(result.benchmark),
            "diverged": result.to_floats()["diverged"],
        }
        print(json.dumps(measurements), flush=True)


if __name__ == "__main__":
    main()
