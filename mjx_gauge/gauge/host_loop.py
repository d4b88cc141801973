"""Run the rollout from the host, one chunk at a time, which allows progress, Ctrl-C and a thread for each core."""

import collections
import concurrent.futures
import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mjx_gauge.compiler import cache_on_disk
from mjx_gauge.gauge import rollout
from mjx_gauge.gauge.rollout import BatchLayout, RolloutResult, Timing
from mjx_gauge.gauge.schedule import Plan, Recorder
from mjx_gauge.gauge.scheduler import Scheduler, SchedulerProgress, WorkerLimits
from mjx_gauge.gauge.stepper import Stepper

Progress = Callable[[float], None]  # receives the fraction done, from 0 (compiled) to 1; may raise to stop the run
# The host reads the scheduler's progress this many chunks late, so that an accelerator always has work queued.
_ACCELERATOR_LAG = 2
_REPLICATED, _BY_ENV, _BY_STEP_AND_ENV = PartitionSpec(), PartitionSpec("envs"), PartitionSpec(None, "envs")


class _SchedulerPrograms(NamedTuple):
    """The small compiled programs, which depend on the plan's size."""

    make_state: Any
    record_and_schedule: Any
    get_bisection: Any


def run_on_host(
    stepper: Stepper,
    params: Any,
    plan: Plan,
    recorder: Recorder,
    layout: BatchLayout,
    devices: Sequence[Any],
    progress: Progress | None = None,
) -> RolloutResult:
    """Run a whole plan.

    Args:
        stepper: The policy, engine and protocol.
        params: The policy's weights.
        plan: The episodes to run.
        recorder: Selects what to keep of them.
        layout: The number of workers and environments.
        devices: The environments are sharded over these. If they span hosts, every host makes this call.
        progress: Is called a few times a second.

    Returns:
        The result, on every host.
    """
    start_time = time.perf_counter()
    mesh = Mesh(np.array(devices), ("envs",))
    scheduler = Scheduler(recorder, layout.speculative, stepper.policy.contract.control_dt)

    def put_sharded(tree: Any, spec: PartitionSpec) -> Any:
        return jax.device_put(tree, NamedSharding(mesh, spec))

    def make_zeros(shapes: Any, spec: PartitionSpec) -> Any:
        return put_sharded(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), spec)

    # Through the host, since a trainer's weights may be committed to other devices.
    params, plan, height_table = put_sharded(
        jax.device_get((params, plan, rollout.get_height_table(plan))), _REPLICATED
    )
    signature = _get_signature((params, rollout.get_assignment_shapes(plan, layout.num_envs), height_table))
    step_chunk, env_shapes, frame_shapes = _compile_rollout_chunk(
        stepper, rollout.reads_details(recorder), mesh, signature
    )
    programs = _compile_scheduler(scheduler, mesh, _get_signature((plan, frame_shapes)))
    compiled_time = time.perf_counter()

    state, state_lock, stop_event = programs.make_state(plan), threading.Condition(), threading.Event()
    chunk_count, remaining_time = 0, np.inf
    lag = 0 if devices[0].platform == "cpu" else _ACCELERATOR_LAG

    def run_worker(worker_index: int) -> None:
        nonlocal state, chunk_count, remaining_time
        env_states = make_zeros(env_shapes, _BY_ENV)
        frames = idle_frames = make_zeros(frame_shapes, _BY_STEP_AND_ENV)
        episode_index = idle_index = put_sharded(np.full(layout.num_envs, plan.rows, np.int32), _BY_ENV)
        limits = WorkerLimits(np.int32(layout.get_capacity(worker_index)), np.int32(layout.worker_count))
        limits, unread_progress = put_sharded(limits, _REPLICATED), collections.deque[SchedulerProgress]()
        while not stop_event.is_set():
            with state_lock:
                state, assignments, latest = programs.record_and_schedule(plan, state, episode_index, frames, limits)
                unread_progress.append(latest)
                if len(unread_progress) > lag:
                    oldest = SchedulerProgress._make(x.addressable_data(0).item() for x in unread_progress.popleft())
                    remaining_time = float(oldest.remaining_time)
                    if not oldest.open_count:
                        return state_lock.notify_all()
                    if not oldest.active_env_count:  # other workers have all the open episodes
                        frames, episode_index = idle_frames, idle_index
                        state_lock.wait(timeout=0.1)
                        continue
                    chunk_count += 1
                    state_lock.notify()
            env_states, frames = step_chunk(params, env_states, assignments, height_table)
            episode_index = assignments.episode_index
            if not lag:
                frames.live.block_until_ready()  # outside the lock, so that the other workers continue

    with concurrent.futures.ThreadPoolExecutor(layout.worker_count) as pool:
        try:
            report_progress, fraction = progress or (lambda fraction: None), 0.0
            report_progress(fraction)
            pending = {pool.submit(run_worker, index) for index in range(layout.worker_count)}
            while pending:
                done, pending = concurrent.futures.wait(pending, 0.25, concurrent.futures.FIRST_EXCEPTION)
                for future in done:
                    future.result()
                simulated_time = chunk_count * layout.max_active_envs / layout.worker_count * rollout.SCHEDULING_PERIOD
                fraction = max(fraction, simulated_time / (simulated_time + remaining_time + 1e-9))
                report_progress(fraction if pending else 1.0)
        finally:
            stop_event.set()
    state, bisection = jax.tree.map(lambda x: x.addressable_data(0), (state, programs.get_bisection(plan, state)))
    env_steps = float(chunk_count * rollout.count_chunk_steps(stepper) * layout.num_envs)
    timing = Timing(compiled_time - start_time, time.perf_counter() - compiled_time, env_steps)
    return RolloutResult(state, bisection, timing)


def _get_signature(tree: Any) -> tuple:
    """Return the structure, shapes and dtypes of `tree`, as a cache key."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)


def _add_sharding(shapes: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)


@functools.lru_cache(maxsize=16)
@cache_on_disk
def _compile_rollout_chunk(stepper: Stepper, has_details: bool, mesh: Mesh, signature: tuple) -> tuple[Any, Any, Any]:
    """Return the compiled `rollout_chunk`, and the shapes of its states and frames."""
    params, assignments, height_table = jax.tree.unflatten(*signature)
    step: Any = functools.partial(rollout.rollout_chunk, stepper, has_details)
    in_specs, out_specs = (_REPLICATED, _BY_ENV, _BY_ENV, _REPLICATED), (_BY_ENV, _BY_STEP_AND_ENV)
    if mesh.size > 1:
        step = jax.shard_map(step, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
    jitted = jax.jit(step, out_shardings=tuple(NamedSharding(mesh, spec) for spec in out_specs), donate_argnums=1)
    args = params, rollout.get_env_shapes(stepper, params, assignments), assignments, height_table
    lowered = jitted.lower(*(_add_sharding(arg, mesh, spec) for arg, spec in zip(args, in_specs, strict=True)))
    env_shapes, frame_shapes = lowered.out_info
    # XLA's default level, since a lower one in XLA_FLAGS would halve the speed. Beside C MuJoCo it makes no difference.
    options = {} if stepper.engine.runs_on_host else {"xla_backend_optimization_level": 3}
    return lowered.compile(options), env_shapes, frame_shapes


@functools.lru_cache(maxsize=64)
@cache_on_disk
def _compile_scheduler(scheduler: Scheduler, mesh: Mesh, signature: tuple) -> _SchedulerPrograms:
    plan, frames = jax.tree.unflatten(*signature)
    replicated, by_env = NamedSharding(mesh, _REPLICATED), NamedSharding(mesh, _BY_ENV)
    plan, frames = _add_sharding(plan, mesh, _REPLICATED), _add_sharding(frames, mesh, _BY_STEP_AND_ENV)
    make_state = jax.jit(
        lambda plan: rollout.make_scheduler_state(scheduler.recorder, plan, frames), out_shardings=replicated
    ).lower(plan)
    state = _add_sharding(make_state.out_info, mesh, _REPLICATED)
    episode_index = jax.ShapeDtypeStruct(frames.live.shape[1:], np.int32, sharding=by_env)
    count = jax.ShapeDtypeStruct((), np.int32, sharding=replicated)
    record_and_schedule = jax.jit(
        functools.partial(rollout.record_and_schedule, scheduler),
        out_shardings=(replicated, by_env, replicated),
        donate_argnums=1,
    ).lower(plan, state, episode_index, frames, WorkerLimits(count, count))
    get_bisection = jax.jit(scheduler.get_bisection).lower(plan, state)
    return _SchedulerPrograms(make_state.compile(), record_and_schedule.compile(), get_bisection.compile())
