"""The mjx engine: a control step's physics steps, and the change between MuJoCo's coordinates and the legs'."""

import dataclasses
import functools
import hashlib
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.cache import hash_source
from mjx_gauge.compiler import LANE_COUNT, break_unless, fuse, get_lane_value, map_lanes
from mjx_gauge.math import quat_to_mat, rotate_to_body
from mjx_gauge.physics.actuator import ActuatorParams, compute_torque
from mjx_gauge.physics.mjx import forward
from mjx_gauge.physics.mjx.io import put_model
from mjx_gauge.physics.mjx.types import Data, Model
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


@dataclasses.dataclass(frozen=True)
class MjxEngine:
    robot: Robot
    actuators: ActuatorParams
    model: Model = dataclasses.field(init=False, compare=False, repr=False)

    runs_on_host: ClassVar[bool] = False
    skips_idle_envs: ClassVar[bool] = False
    batches_on_cpu: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", put_model(self.robot))

    def make_warmstart(self) -> jax.Array:
        """Return (6, 3) zeros: the force between legs 0-1, 1-2, 2-3, 3-0, 0-2 and 1-3 [N]; world frame."""
        return jnp.zeros((6, 3), jnp.float32)

    def step(self, state: PhysicsState, domain_params: DomainParams, control: ControlInput) -> StepResult:
        """As `Engine.step`, in one kernel."""
        return fuse(self.step_env, name="physics", adjust_samples=self.adjust_samples)(state, domain_params, control)

    def step_env(self, state: PhysicsState, domain_params: DomainParams, control: ControlInput) -> StepResult:
        """As `step`, for one environment. If it is not live, the state is unchanged and the trace is zero."""
        substep_count, joint_count = len(control.powered), self.model.joint_count
        if state.warmstart is None:
            state = state._replace(warmstart=self.make_warmstart())
        pair_force = jnp.stack([state.warmstart[:4], jnp.pad(state.warmstart[4:], [(0, 2), (0, 0)])], axis=1)
        joints = [x.reshape(LANE_COUNT, -1) for x in (state.qpos[7:], state.qvel[6:], state.qacc[6:])]
        targets = control.target.reshape(substep_count, LANE_COUNT, -1).swapaxes(0, 1)
        base = state.qpos[:7], state.qvel[:6], state.qacc[:6]
        final_shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((6 + joint_count,), (2, 3))]
        (qacc, pair_force), leg_trace = map_lanes(
            self._step_leg,
            (*joints, pair_force, targets),
            (base, domain_params, control._replace(target=None)),  # type: ignore[arg-type]
            result_shapes=(final_shapes, get_output_shapes((substep_count,), joint_count, ())),
            cache_key=self._cache_key,
        )
        trace = SubstepOutputs(
            qpos=_merge_legs(leg_trace.qpos, 7),
            qvel=_merge_legs(leg_trace.qvel, 6),
            torque=_merge_legs(leg_trace.torque, 0),
            foot_normal=leg_trace.foot_normal.T,
            foot_slide=leg_trace.foot_slide.T,
            **{name: getattr(leg_trace, name)[0] for name in ("force", "moment", "strike", "dropped")},
        )
        warmstart = jnp.concatenate([pair_force[:, 0], pair_force[:2, 1]])
        stepped = PhysicsState(trace.qpos[-1], trace.qvel[-1], _merge_legs(qacc, 6), warmstart)
        idle = state, jax.tree.map(jnp.zeros_like, trace)
        return jax.tree.map(functools.partial(jnp.where, control.live), (stepped, trace), idle)

    def adjust_samples(self, *args: Any) -> tuple:
        """Replace every PhysicsState and DomainParams in random `args` with a robot landing on a plane or a ramp."""

        def adjust(node: Any) -> Any:
            if isinstance(node, PhysicsState):
                base = [0, 0, 0, 1, 0, 0, 0]
                qpos = np.array([*base, *self.robot.standing_pose]) + np.pad(node.qpos[:, 7:] / 10, [(0, 0), (7, 0)])
                qpos[:, 2] = self.robot.standing_height * (0.95 + node.qpos[:, 2] / 10)
                return node._replace(qpos=qpos, warmstart=jax.tree.map(np.zeros_like, node.warmstart))
            if isinstance(node, DomainParams):
                surface = TerrainParams(ramp_gradient=node.surface.ramp_gradient / 20)
                return node._replace(surface=surface, solref=0 * node.solref)
            return node

        return jax.tree.map(adjust, args, is_leaf=lambda node: isinstance(node, PhysicsState | DomainParams))

    @functools.cached_property
    def _cache_key(self) -> str:
        constants = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves((self.model, self.actuators))]
        source_digest = hash_source("physics/**/*.py", "world/*.py", "math.py")
        return hashlib.sha256(repr((source_digest, constants)).encode()).hexdigest()

    def _step_leg(self, leg_inputs: tuple, shared_inputs: tuple) -> tuple[tuple, SubstepOutputs]:
        """Return the last `qacc` and `pair_force`, and the trace, with the base's coordinates before this leg's."""
        joint_qpos, joint_qvel, joint_qacc, pair_force, targets = leg_inputs
        (base_qpos, base_qvel, base_qacc), domain_params, control = shared_inputs
        leg = jax.tree.map(get_lane_value, self.model.leg)
        inertia = leg.inertia + self.model.payload_inertia * domain_params.payload
        model = self.model._replace(leg=leg._replace(inertia=inertia))
        actuators = self.actuators.map_values(lambda x: get_lane_value(np.float32(x).reshape(LANE_COUNT, -1)))

        def step(data: Data, inputs: tuple) -> tuple[Data, SubstepOutputs]:
            target, is_powered, push = inputs
            is_live = break_unless(control.live)
            torque = compute_torque(jnp, actuators, target, data.joint_qpos, data.qvel[6:])
            torque = jnp.where(is_powered, torque * domain_params.strength, 0)
            data, loads = forward.step(model, domain_params, data, torque, push, is_live)
            qpos = jnp.concatenate([data.base_pos, data.quat, data.joint_qpos])
            return data, SubstepOutputs(qpos, _to_mujoco(data.quat, data.qvel), torque, **loads)

        quat = base_qpos[3:]
        qvel, qacc = _from_mujoco(quat, base_qvel, joint_qvel), _from_mujoco(quat, base_qacc, joint_qacc)
        data = Data(base_qpos[:3], quat, joint_qpos, qvel, qacc, qacc, pair_force)
        data, trace = jax.lax.scan(step, data, (targets, control.powered, control.push))
        return (_to_mujoco(data.quat, data.qacc), data.pair_force), trace


def _merge_legs(x: jax.Array, base_size: int) -> jax.Array:
    """Convert (4 legs, ..., base_size + joints) to (..., base_size + nu)."""
    return jnp.concatenate([x[0, ..., :base_size], *x[..., base_size:]], axis=-1)


def _from_mujoco(quat: jax.Array, base: jax.Array, joints: jax.Array) -> jax.Array:
    """Convert MuJoCo's velocity or acceleration of a free joint (6,) to a spatial vector, and append `joints`."""
    return jnp.concatenate([quat_to_mat(quat) @ base[3:], base[:3], joints])


def _to_mujoco(quat: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.concatenate([x[3:6], rotate_to_body(quat_to_mat(quat), x[:3]), x[6:]])
