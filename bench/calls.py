"""Time the documented Python calls, twice each in one process. `bench.interfaces --parts calls` runs this."""

import functools
import json
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import mjx_gauge
from mjx_gauge import amp
from mjx_gauge.check.gait import preflight
from mjx_gauge.envs import Go2Env, Locomotion, Start, make_vec_env
from mjx_gauge.limits import measure_envelope, search_worst_case
from mjx_gauge.report.page import write_report
from mjx_gauge.risks import assess

ENV_COUNT, STEP_COUNT = 256, 100


def list_calls() -> dict[str, Callable[[], object]]:
    """Return each call by its label. They write to the working directory."""
    policy, params = mjx_gauge.load_policy()
    evaluate = functools.partial(mjx_gauge.evaluate, policy=policy, suite=mjx_gauge.Suite.quick())
    jitted_evaluate = jax.jit(lambda params: evaluate(params).benchmark)
    get_result = functools.cache(lambda: evaluate(params))
    locomotion, start = Locomotion("go2"), Start.on("wave", ENV_COUNT, level=2)
    actions = np.random.default_rng(0).uniform(-1, 1, (STEP_COUNT, ENV_COUNT, policy.contract.action_width))

    def save_report() -> Path:
        return write_report(get_result().save("saved", overwrite=True).parent)

    def step_env(env: object, env_actions: np.ndarray) -> list:
        return [env.reset(), *map(env.step, env_actions)]

    @jax.jit
    def scan_locomotion(key: jax.Array) -> jax.Array:
        state = locomotion.reset(jax.random.split(key, ENV_COUNT), start)
        return jax.lax.scan(lambda state, action: (locomotion.step(state, action), None), state, actions)[0].obs

    return {
        "load_policy": mjx_gauge.load_policy,
        "evaluate, quick suite": lambda: evaluate(params),
        "evaluate under jit, quick suite": lambda: jitted_evaluate(params),
        "Result.save and write_report": save_report,
        "preflight": lambda: preflight(policy, params),
        "assess, stops of one seed": lambda: assess(params, policy, checks=["stops"], seeds=[0]),
        "measure_envelope, one friction and seed": lambda: measure_envelope(params, policy, frictions=[0.8], seeds=[0]),
        "search_worst_case, 100 episodes": lambda: search_worst_case(params, policy, budget=100),
        "amp.score, one seed": lambda: amp.score(params, policy, seeds=[0]),
        f"Go2Env, {STEP_COUNT} steps": lambda: step_env(Go2Env(seed=0), actions[:, 0]),
        f"VecEnv of {ENV_COUNT}, {STEP_COUNT} steps": lambda: step_env(make_vec_env(num_envs=ENV_COUNT), actions),
        f"Locomotion of {ENV_COUNT}, {STEP_COUNT} steps": lambda: scan_locomotion(jax.random.key(0)),
    }


def main() -> None:
    for label, call in list_calls().items():
        for _ in range(2):
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            jax.block_until_ready(call())
            print(
                json.dumps([label, time.perf_counter() - start_time, time.process_time() - start_cpu_time]), flush=True
            )


if __name__ == "__main__":
    main()
