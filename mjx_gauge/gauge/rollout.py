"""The compiled rollout, which steps a batch of episodes in chunks, and its loop for use inside a traced program."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mjx_gauge.gauge.bisection import Bisection
from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.schedule import Plan, Recorder
from mjx_gauge.gauge.scheduler import EnvAssignments, Scheduler, SchedulerProgress, SchedulerState, WorkerLimits
from mjx_gauge.gauge.stepper import EpisodeState, Stepper
from mjx_gauge.gauge.suite import DEFAULT_BATCH
from mjx_gauge.physics.packing import pack_tree, unpack_tree
from mjx_gauge.world.height_table import HeightFieldSet

ENV_BLOCK_SIZE = 64  # environments that one CPU core steps together: enough for efficient matrix products
SCHEDULING_PERIOD = 0.4  # [s] of simulated time per chunk; after an episode, an environment idles for half on average


class Timing(NamedTuple):
    compile_s: Any
    run_s: Any
    env_steps: Any  # control steps, including those of idle environments


class RolloutResult(NamedTuple):
    ledger: SchedulerState  # after the last chunk
    bisection: Bisection
    timing: Timing


class _LoopState(NamedTuple):
    chunk_count: jax.Array
    env_states: EpisodeState
    scheduler_state: SchedulerState
    assignments: EnvAssignments
    progress: SchedulerProgress


@dataclasses.dataclass(frozen=True)
class BatchLayout:
    """The number of environments, and their division between workers."""

    worker_count: int  # threads, each with its own environments
    num_envs: int  # of each worker, over all its devices
    max_active_envs: int  # over all workers; less than worker_count x num_envs if `batch` is
    speculative: bool  # whether idle environments run search episodes that may not be needed

    @classmethod
    def for_plan(
        cls,
        plan: Plan,
        batch: int,
        *,
        on_cpu: bool,
        threads: int,
        devices: int,
        speculative: bool,
        block_size: int = ENV_BLOCK_SIZE,
    ) -> "BatchLayout":
        """Choose the layout for a plan.

        Args:
            plan: The episodes to run.
            batch: The maximum number of active environments.
            on_cpu: Whether the devices are CPUs.
            threads: The maximum number of workers on one CPU device.
            devices: The number of devices.
            speculative: Whether an idle environment costs as much time as an active one.
            block_size: The environments that one core steps together.

        Returns:
            A layout whose `num_envs` is a multiple of `block_size` x `devices`.
        """
        worker_count, num_envs = 1, block_size * devices
        if not on_cpu:
            # Up to the default batch, every plan gets the same `num_envs`, and so shares one compiled program.
            num_envs *= math.ceil(min(batch, max(plan.rows, DEFAULT_BATCH)) / num_envs)
        elif devices == 1:
            # Idle environments run the network too, so a further worker needs half a block of episodes.
            episode_count = min(batch, plan.rows if plan.unpadded_rows is None else int(plan.unpadded_rows))
            worker_count = min(threads, math.ceil(episode_count / (block_size / 2 if speculative else 1)))
        return cls(worker_count, num_envs, min(batch, worker_count * num_envs), speculative)

    def get_capacity(self, worker_index: int) -> int:
        """Return the maximum number of active environments of one worker."""
        return (self.max_active_envs + worker_index) // self.worker_count


def count_chunk_steps(stepper: Stepper) -> int:
    """Return the number of control steps in one chunk."""
    return max(1, round(SCHEDULING_PERIOD / stepper.policy.contract.control_dt))


def reads_details(recorder: Recorder) -> bool:
    """Return whether `recorder` reads the observation, or any substep of the trace but the last. By default it does."""
    return getattr(recorder, "reads_details", True)


def get_height_table(plan: Plan) -> Any:
    """Return the table of the height fields that `plan` uses at any level, or None if it uses none."""
    by_level = [] if plan.level_terrains is None else [plan.level_terrains.surface]
    return HeightFieldSet.from_surfaces(plan.episodes.domain_params.surface, *by_level).get_table()


def rollout_chunk(
    stepper: Stepper,
    has_details: bool,
    params: Any,
    states: EpisodeState,
    assignments: EnvAssignments,
    height_table: Any = None,
) -> tuple[EpisodeState, Frame]:
    """Reset the environments that have a new episode, and take one chunk of control steps.

    This is the large compiled program. It does not depend on the plan.

    Args:
        stepper: The policy, engine and protocol.
        has_details: As for `Stepper.step`.
        params: The policy's weights.
        states: (num_envs,) before the chunk.
        assignments: (num_envs,) from the scheduler.
        height_table: From `get_height_table`. Only its size affects the program.

    Returns:
        The states after the chunk, and its (steps, num_envs) frames.
    """

    def apply_assignment(state: EpisodeState, assignment: EnvAssignments) -> EpisodeState:
        initial_state = stepper.reset(params, assignment.episodes, height_table)
        state = jax.tree.map(functools.partial(jnp.where, assignment.needs_reset), initial_state, state)
        return state._replace(status=jnp.where(assignment.is_idle, jnp.int32(Status.WAITING), state.status))

    def step_and_pack(states: EpisodeState, _: None) -> tuple[EpisodeState, jax.Array]:
        states, frames = step(states)
        # One array, since a scan launches a kernel for each array that it stacks. Its integers are all below 2^24.
        return states, jax.vmap(functools.partial(pack_tree, jnp))(frames)

    step = jax.jit(
        functools.partial(
            stepper.step, params, assignments.episodes, has_details=has_details, height_table=height_table
        )
    )
    states = jax.vmap(apply_assignment)(states, assignments)
    frame_shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), step.eval_shape(states)[1])
    # A kernel cannot write over its operands. With two steps an iteration, XLA alternates buffers and copies none.
    unroll = 1 if stepper.engine.runs_on_host else 2  # beside a callback the copies cost less than compiling twice
    states, packed = jax.lax.scan(step_and_pack, states, length=count_chunk_steps(stepper), unroll=unroll)
    return states, unpack_tree(packed, frame_shapes)


def record_and_schedule(
    scheduler: Scheduler,
    plan: Plan,
    state: SchedulerState,
    episode_index: jax.Array,
    frames: Frame,
    limits: WorkerLimits,
) -> tuple[SchedulerState, EnvAssignments, SchedulerProgress]:
    """Call `scheduler.record_chunk` and then `scheduler.assign_episodes`, with their arguments and results."""
    state = scheduler.record_chunk(plan, state, episode_index, frames)
    return scheduler.assign_episodes(plan, state, episode_index, limits)


def get_assignment_shapes(plan: Plan, num_envs: int) -> EnvAssignments:
    """Return the shapes and dtypes of the assignments of `plan` to `num_envs` environments."""
    episodes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((num_envs, *x.shape[1:]), x.dtype), plan.episodes)
    index, mask = (jax.ShapeDtypeStruct((num_envs,), dtype) for dtype in (jnp.int32, bool))
    return EnvAssignments(index, mask, mask, episodes)  # type: ignore[arg-type]


def get_env_shapes(stepper: Stepper, params: Any, assignments: EnvAssignments) -> EpisodeState:
    """Return the shapes and dtypes of the states of `stepper`, with `params`, for the environments of `assignments`."""
    return jax.eval_shape(jax.vmap(stepper.reset, (None, 0)), params, assignments.episodes)


def make_scheduler_state(recorder: Recorder, plan: Plan, frames: Frame) -> SchedulerState:
    """Return the state before any episode of `plan` has run, for `recorder` and a chunk of the shapes of `frames`."""
    frame = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[2:], x.dtype), frames)
    return SchedulerState.create(plan.rows, recorder.blank(plan, frame))


def run_traced(stepper: Stepper, params: Any, plan: Plan, recorder: Recorder, layout: BatchLayout) -> RolloutResult:
    """Run a whole plan as one `while_loop`, inside the program that is being traced.

    Args:
        stepper: The policy, engine and protocol.
        params: The policy's weights.
        plan: The episodes to run.
        recorder: Selects what to keep of them.
        layout: With one worker.

    Returns:
        The result, whose times are 0.
    """
    scheduler = Scheduler(recorder, layout.speculative, stepper.policy.contract.control_dt)
    limits = WorkerLimits(layout.max_active_envs, worker_count=1)
    plan, height_table = jax.tree.map(jnp.asarray, (plan, get_height_table(plan)))
    # Jitted, so that `eval_shape` and the loop share one trace.
    step_chunk = jax.jit(functools.partial(rollout_chunk, stepper, reads_details(recorder)))
    assignment_shapes = get_assignment_shapes(plan, layout.num_envs)
    env_shapes = get_env_shapes(stepper, params, assignment_shapes)
    _, frame_shapes = step_chunk.eval_shape(params, env_shapes, assignment_shapes, height_table)

    def run_chunk(loop: _LoopState) -> _LoopState:
        states, frames = step_chunk(params, loop.env_states, loop.assignments, height_table)
        episode_index = loop.assignments.episode_index
        scheduled = record_and_schedule(scheduler, plan, loop.scheduler_state, episode_index, frames, limits)
        return _LoopState(loop.chunk_count + 1, states, *scheduled)

    idle_index = jnp.full(layout.num_envs, plan.rows, jnp.int32)
    scheduled = scheduler.assign_episodes(plan, make_scheduler_state(recorder, plan, frame_shapes), idle_index, limits)
    loop = _LoopState(jnp.float32(0), jax.tree.map(jnp.zeros_like, env_shapes), *scheduled)
    loop = jax.lax.while_loop(lambda loop: loop.progress.open_count > 0, run_chunk, loop)
    timing = Timing(jnp.float32(0), jnp.float32(0), loop.chunk_count * (count_chunk_steps(stepper) * layout.num_envs))
    return RolloutResult(loop.scheduler_state, scheduler.get_bisection(plan, loop.scheduler_state), timing)
