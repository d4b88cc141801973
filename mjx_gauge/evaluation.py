"""`evaluate`, which runs the benchmark from Python or inside a traced program."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.diagnosis import diagnose_contract
from mjx_gauge.gauge.host_loop import Progress
from mjx_gauge.gauge.planner import make_plan
from mjx_gauge.gauge.result import Result, RunMetadata
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.rollout import RolloutResult
from mjx_gauge.gauge.scores import compute_cell_scores
from mjx_gauge.gauge.suite import DEFAULT_BATCH, Suite
from mjx_gauge.gauge.suite_recorder import SuiteRecorder
from mjx_gauge.numerics import use_default_numerics
from mjx_gauge.policy.load import load_policy
from mjx_gauge.policy.policy import Policy


@use_default_numerics()
def evaluate(
    params: Any,
    policy: Policy | None = None,
    *,
    suite: Suite | None = None,
    engine: str = "mjx",
    batch: int = DEFAULT_BATCH,
    threads: int | None = None,
    devices: Sequence[Any] | None = None,
    progress: Progress | None = None,
) -> Result:
    """Run the benchmark, level search included. New weights never recompile.

    An eager call uses every core or local device. Under `jit`, `scan`, `cond` and `vmap` it becomes part of the
    caller's program, and ignores `threads`, `devices` and `progress`.

    Args:
        params: The policy's weights, any pytree of arrays.
        policy: By default the bundled policy's network and contract.
        suite: By default the whole benchmark.
        engine: `mjx` for the fastest engine that takes the robot, `mujoco` for C MuJoCo, or `stock_mjx`.
        batch: The maximum number of episodes that run at once. It never changes what is evaluated.
        threads: On a CPU; by default one per core.
        devices: By default this host's. Every host passes `jax.devices()` to divide the work between hosts.
        progress: Is called with the fraction done, from 0 to 1, a few times a second. It may raise to stop the run.

    Returns:
        The scores, as a pytree.
    """
    policy, suite = policy or _load_bundled_policy(), suite or Suite()
    if not isinstance(policy, Policy) or not isinstance(suite, Suite):
        raise InputError("Call evaluate(params, policy, suite=suite) with a Policy and a Suite.")
    rig = Rig(policy, suite.rules, engine=engine, batch=batch, threads=threads, devices=devices)
    policy.contract.robot.validate_payloads(suite.payloads)
    policy.validate(params)
    is_tracing = _is_tracing(params)
    provenance = (None, None) if is_tracing else policy.get_provenance(params)
    metadata = RunMetadata(suite, policy.contract, rig.engine, rig.batch, rig.device_description, *provenance)
    if is_tracing:
        # Equal contracts may differ in name and source, so a cached program's metadata is not this call's.
        return _jit_evaluation(policy, metadata)(params).replace(setup=metadata)
    plan = make_plan(suite)
    rollout = rig.run(params, plan, SuiteRecorder.for_plan(plan, policy.contract.control_dt), progress)
    # Through the host, since a trainer's weights may be committed to other devices than the rollout's result.
    return _make_result(metadata, policy, jax.device_get(params), rollout)


@functools.cache
def _load_bundled_policy() -> Policy:
    with jax.ensure_compile_time_eval():
        return load_policy()[0]


def _is_tracing(params: Any) -> bool:
    """Under `jit` even concrete weights must not run now, since the call may be inside a branch or a loop."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in [*jax.tree.leaves(params), jax.device_put(np.int32(0))])


@functools.lru_cache(maxsize=16)
def _jit_evaluation(policy: Policy, metadata: RunMetadata) -> Any:
    rig = Rig(policy, metadata.suite.rules, engine=metadata.engine, batch=metadata.batch)
    plan = make_plan(metadata.suite)

    def run_plan(params: Any) -> Result:
        recorder = SuiteRecorder.for_plan(plan, policy.contract.control_dt)
        return _make_result(metadata, policy, params, rig.trace(params, plan, recorder))

    # Under vmap an accelerator runs checkpoints in parallel. A CPU, which one checkpoint saturates, runs them in order.
    return jax.jit(jax.custom_batching.sequential_vmap(run_plan) if rig.on_cpu else run_plan)


def _make_result(metadata: RunMetadata, policy: Policy, params: Any, rollout: RolloutResult) -> Result:
    plan, state, substep_count = make_plan(metadata.suite), rollout.ledger, metadata.contract.substeps
    cells = compute_cell_scores(metadata.suite, plan.layout, plan.episodes.goal.end[:, -1], state, rollout.bisection)
    status, step_count = jax.device_get((state.status, state.steps))  # an eager call then compiles nothing here
    indices, trajectory = plan.layout.diagnostic, state.records.diagnostic_episodes
    diagnosis = diagnose_contract(policy, params, trajectory, status[indices], step_count[indices])
    timing = {
        "compile_s": rollout.timing.compile_s,
        "run_s": rollout.timing.run_s,
        "physics_steps": step_count.sum() * float(substep_count),
        "env_steps": rollout.timing.env_steps * substep_count,
    }
    to_float32 = np.float32 if isinstance(step_count, np.ndarray) else jnp.float32
    return Result(cells, diagnosis, jax.device_put(jax.tree.map(to_float32, timing)), metadata)
