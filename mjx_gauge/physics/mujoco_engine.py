"""The reference engine: C MuJoCo with the robot's full geometry and self-collision."""

import contextlib
import dataclasses
import functools
import itertools
import queue
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch

from mjx_gauge.compiler import call_on_host
from mjx_gauge.physics.actuator import ActuatorParams, compute_torque
from mjx_gauge.physics.mujoco_model import InstrumentedModel, build_instrumented_model, parse_sensordata
from mjx_gauge.physics.packing import pack_tree, unpack_tree
from mjx_gauge.physics.types import (
    ControlInput,
    DomainParams,
    PhysicsState,
    StepResult,
    SubstepOutputs,
    get_output_shapes,
)
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams

_SURFACE_CACHE_SIZE = 64  # one for each level of each built-in terrain


@dataclasses.dataclass(frozen=True)
class MujocoEngine:
    """Each call steps its environments on the calling thread; the rollout calls it from one thread per core."""

    robot: Robot
    actuators: ActuatorParams
    strikes: bool = False  # whether to fill `SubstepOutputs.strike`, which takes a sensor per geom

    runs_on_host: ClassVar[bool] = True
    skips_idle_envs: ClassVar[bool] = True
    batches_on_cpu: ClassVar[bool] = True

    def make_warmstart(self) -> None:
        """C MuJoCo needs only `PhysicsState.qacc`."""

    def step(self, state: PhysicsState, domain_params: DomainParams, control: ControlInput) -> StepResult:
        """As `Engine.step`."""
        # A callback costs more for each array that it passes than one `mj_step` does, so it passes one each way.
        inputs = state, domain_params, control
        input_shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs)
        trace_shapes = get_output_shapes(control.powered.shape, self.robot.nu, (self.robot.foot_count,))
        output_shapes = input_shapes[0], trace_shapes
        shape = jax.eval_shape(functools.partial(pack_tree, jnp), output_shapes)
        step_packed = functools.partial(_step_packed, self, input_shapes)
        (packed,) = call_on_host(step_packed, [shape], pack_tree(jnp, inputs), vmap_method="sequential")
        return unpack_tree(packed, output_shapes)

    def step_on_host(self, state: PhysicsState, domain_params: DomainParams, control: ControlInput) -> StepResult:
        """As `step`, for NumPy arrays."""
        robot, (num_envs, substep_count) = self.robot, control.powered.shape
        has_diverged = ~(np.abs(control.target) < self._max_target).all(axis=(1, 2))
        envs_by_surface: dict[tuple[float, ...], list[int]] = {}
        surfaces = np.column_stack(domain_params.surface).tolist()
        for env_index in np.flatnonzero(control.live & ~has_diverged).tolist():
            envs_by_surface.setdefault(tuple(surfaces[env_index]), []).append(env_index)

        # The loop below runs at every substep, so its arrays are in an order that makes each surface a slice.
        order = np.array([*itertools.chain(*envs_by_surface.values())], int)
        target, gain, push = (
            np.ascontiguousarray(values[order].swapaxes(0, 1), float)
            for values in (control.target, (control.powered * domain_params.strength[:, None])[..., None], control.push)
        )
        params = np.column_stack([domain_params.friction, domain_params.payload, domain_params.solref])[order]
        flat = _get_model(self, TerrainParams())  # every surface has the same sensors
        nq, nv, actuators = robot.nq, robot.nv, _tile_actuators(self.actuators, len(order))
        coordinates = np.empty((substep_count + 1, len(order), nq + nv))  # qpos and qvel, from the initial state
        coordinates[0], qacc = np.hstack([state.qpos, state.qvel])[order], np.array(state.qacc)
        qfrc = np.zeros((substep_count, len(order), nv))
        qfrc[..., :3] = push
        sensordata = np.empty((substep_count, len(order), flat.model.nsensordata), np.float32)
        with _acquire_batch_cache() as get_batch:
            groups, start = [], 0
            for surface, env_indices in envs_by_surface.items():
                batch, rows = get_batch(self, surface, num_envs), slice(start, start + len(env_indices))
                start = rows.stop
                batch.load_state(coordinates[0, rows], qacc[env_indices], params[rows])
                groups.append((batch, rows))
            for index in range(substep_count):
                joint_pos, joint_vel = coordinates[index, :, 7:nq].copy(), coordinates[index, :, nq + 6 :].copy()
                torque = compute_torque(np, actuators, target[index], joint_pos, joint_vel)
                np.multiply(gain[index], torque, out=qfrc[index, :, 6:], where=gain[index] != 0)
                for batch, rows in groups:
                    coordinates[index + 1, rows], sensordata[index, rows] = batch.step(qfrc[index, rows])
            for batch, rows in groups:
                qacc[order[rows]], has_diverged[order[rows]] = batch.pop_results()

        def to_trace(values: np.ndarray) -> Any:
            trace = np.zeros((num_envs, substep_count, values.shape[2]), np.float32)
            with np.errstate(over="ignore"):
                trace[order] = values.swapaxes(0, 1)
            return trace

        contacts = parse_sensordata(sensordata, robot, flat.strike_parts)
        trace = SubstepOutputs(
            qpos=to_trace(coordinates[1:, :, :nq]),
            qvel=to_trace(coordinates[1:, :, nq:]),
            torque=to_trace(qfrc[..., 6:]),
            dropped=np.zeros((num_envs, substep_count), np.int32),  # type: ignore[arg-type]
            **{name: to_trace(values) for name, values in contacts.items()},
        )
        trace.qpos[has_diverged] = np.nan  # which is how the rollout detects divergence
        return state._replace(qpos=trace.qpos[:, -1], qvel=trace.qvel[:, -1], qacc=qacc), trace  # type: ignore[arg-type]

    @functools.cached_property
    def _max_target(self) -> np.ndarray:
        """(nu,) For a force beyond mjMAXVAL, MuJoCo would print a warning and write a log file."""
        actuators = self.actuators.map_values()
        return np.where(actuators.limit < np.inf, np.inf, mujoco.mjMAXVAL / (1 + actuators.kp + actuators.kd))


class _SurfaceBatch:
    """A MuJoCo batch of up to `capacity` simulations on one surface. `load_state` sets how many of them run."""

    def __init__(self, engine: MujocoEngine, surface: tuple[float, ...], capacity: int) -> None:
        self.model = _get_model(engine, TerrainParams(*surface)).model
        self.batch = Batch(self.model, capacity, nthread=1)
        self.base_id = self.model.body(engine.robot.base).id
        self.applied_params = b""

    def load_state(self, coordinates: np.ndarray, qacc: np.ndarray, params: np.ndarray) -> None:
        """Set each simulation's `qpos` and `qvel`, its warm start, and its friction, payload and solref (2)."""
        if params.tobytes() != self.applied_params:
            self._apply_params(params)
        self.coordinates[:], self.qacc_warmstart[:] = coordinates, qacc

    def step(self, qfrc_applied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take one `mj_step`, and return views of the new coordinates and of `sensordata`."""
        self.qfrc_applied[:] = qfrc_applied
        self.batch.step(self.is_running)  # MuJoCo validates a mask faster than indices
        return self.coordinates, self.sensordata

    def pop_results(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each simulation's `qacc`, and whether it has diverged, for which MuJoCo sets a warning."""
        has_diverged = self.warning.any(axis=1)
        self.warning[:] = 0
        return self.qacc_warmstart, has_diverged

    def _apply_params(self, params: np.ndarray) -> None:
        batch, model, count, solref = self.batch, self.model, len(params), params[:, None, 2:]
        batch.expand("geom_friction")[:count, :, 0] = params[:, :1]
        batch.expand("body_mass")[:count, self.base_id] = model.body_mass[self.base_id] + params[:, 1]
        batch.expand("geom_solref")[:count] = np.where(solref[..., :1] > 0, solref, model.geom_solref)
        self.applied_params, self.is_running = params.tobytes(), np.arange(batch.nsim) < count
        self.coordinates = batch.state[:count, 1 : 1 + model.nq + model.nv]  # `mj_getState` has them after the time
        self.qacc_warmstart, self.qfrc_applied, self.sensordata = (
            batch.bind(name)[:count] for name in ("qacc_warmstart", "qfrc_applied", "sensordata")
        )
        self.warning = batch.warning[:count].reshape(count, -1, copy=False)


@functools.lru_cache(maxsize=128)
def _tile_actuators(actuators: ActuatorParams, env_count: int) -> ActuatorParams:
    """Return the values as (env_count, nu) arrays, since NumPy is slow to broadcast short rows."""
    return actuators.map_values(lambda values: np.tile(values, (env_count, 1)))


@functools.lru_cache(_SURFACE_CACHE_SIZE)
def _get_model(engine: MujocoEngine, surface: TerrainParams) -> InstrumentedModel:
    return build_instrumented_model(engine.robot, surface, engine.strikes)


# A Batch serves one thread at a time, so each call takes a cache of them. XLA's threads keep no thread-local state.
_batch_cache_pool: queue.SimpleQueue = queue.SimpleQueue()


@contextlib.contextmanager
def _acquire_batch_cache() -> Iterator[Callable[[MujocoEngine, tuple, int], _SurfaceBatch]]:
    try:
        cache = _batch_cache_pool.get_nowait()
    except queue.Empty:
        cache = functools.lru_cache(_SURFACE_CACHE_SIZE)(_SurfaceBatch)
    try:
        yield cache
    finally:
        _batch_cache_pool.put(cache)


def _step_packed(engine: MujocoEngine, input_shapes: Any, packed: Any) -> list[np.ndarray]:
    return [pack_tree(np, engine.step_on_host(*unpack_tree(np.asarray(packed), input_shapes)))]
