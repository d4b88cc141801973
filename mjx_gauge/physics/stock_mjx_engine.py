"""The stock_mjx engine: `mujoco.mjx.step`, for any robot. On a GPU it runs through MuJoCo Warp if that is installed."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.physics.actuator import ActuatorParams, compute_torque
from mjx_gauge.physics.mjx.collision import MIN_SIDE_PROTRUSION, find_points_nearest_edge
from mjx_gauge.physics.mjx.height_field_distance import find_field_features, search_capsules
from mjx_gauge.physics.mjx.terrain_distance import (
    ABSENT_DISTANCE,
    Feature,
    get_block,
    get_floor,
    get_nearer,
    get_side,
    select_feature,
)
from mjx_gauge.physics.stock_mjx_model import EDGE_RADIUS, FACE_RADIUS, StockModel, build_stock_model, import_mjx
from mjx_gauge.physics.types import BODY_PARTS, ControlInput, DomainParams, PhysicsState, StepResult, SubstepOutputs
from mjx_gauge.world.model_settings import CONTACT_MARGIN
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams

_MAX_DIST = 10.0  # [m] at which the mocap sphere of an absent feature is put


class Candidates(NamedTuple):
    """The first axis is that of `StockModel`'s candidates; world frame."""

    mocap_pos: jax.Array  # (candidates, 3) [m]
    pos: jax.Array  # (candidates, 3) midway between the surfaces [m]
    normal: jax.Array  # (candidates, 3) out of the terrain
    dist: jax.Array  # (candidates,) negative when penetrating [m]


def select_implementation() -> str:
    """Return the `impl` of MJX: `warp` on a GPU if NVIDIA Warp is installed, and otherwise `jax`."""
    return "warp" if jax.default_backend() == "gpu" and import_mjx().warp.WARP_INSTALLED else "jax"


@dataclasses.dataclass(frozen=True)
class StockMjxEngine:
    robot: Robot
    actuators: ActuatorParams
    implementation: str = dataclasses.field(default_factory=select_implementation)
    scene: StockModel = dataclasses.field(init=False, compare=False, repr=False)

    runs_on_host: ClassVar[bool] = False
    skips_idle_envs: ClassVar[bool] = False
    batches_on_cpu: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "scene", build_stock_model(self.robot))

    def make_warmstart(self) -> None:
        """MJX needs only `PhysicsState.qacc`."""

    def step(self, state: PhysicsState, domain_params: DomainParams, control: ControlInput) -> StepResult:
        """As `Engine.step`."""
        return jax.vmap(self.step_env)(state, domain_params, control)

    def step_env(self, state: PhysicsState, domain_params: DomainParams, control: ControlInput) -> StepResult:
        """As `step`, for one environment."""
        # Warp allocates its contacts for the whole batch, whose size only a batching rule knows.
        step_envs = jax.custom_batching.custom_vmap(functools.partial(self._step_env, 1))

        @step_envs.def_vmap
        def step_batch(num_envs: int, is_batched: Any, *args: Any) -> tuple:
            in_axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(is_batched))
            results = jax.vmap(functools.partial(self._step_env, num_envs), in_axes)(*args)
            return results, jax.tree.map(lambda _: True, results)

        if self.implementation == "warp":
            return step_envs(state, domain_params, control)
        return self._step_env(1, state, domain_params, control)

    def _step_env(
        self, num_envs: int, state: PhysicsState, domain_params: DomainParams, control: ControlInput
    ) -> StepResult:
        mjx = import_mjx()
        model, template = self._put_model(num_envs)
        model, actuators = self._apply_domain_params(model, domain_params), self.actuators.map_values(jnp.asarray)

        def step_physics(state: PhysicsState, inputs: tuple) -> tuple[PhysicsState, SubstepOutputs]:
            target, is_powered, push = inputs
            torque = compute_torque(jnp, actuators, target, state.qpos[7:], state.qvel[6:])
            torque = jnp.where(is_powered, domain_params.strength * torque, 0)
            data = template.replace(qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.qacc)
            point_pos = mjx.kinematics(model, data).geom_xpos[self.scene.point_geoms]
            candidates = find_terrain_candidates(self.scene, domain_params.surface, point_pos)
            qfrc_applied = jnp.concatenate([push, jnp.zeros(3), torque])
            data = mjx.step(model, data.replace(mocap_pos=candidates.mocap_pos, qfrc_applied=qfrc_applied))
            contacts = _reduce_contacts(self.scene, self.robot.foot_count, data.sensordata, candidates)
            outputs = SubstepOutputs(qpos=data.qpos, qvel=data.qvel, torque=torque, **contacts)
            return state._replace(qpos=data.qpos, qvel=data.qvel, qacc=data.qacc), outputs

        with jax.default_matmul_precision("highest"):
            return jax.lax.scan(step_physics, state, (control.target, control.powered, control.push))

    def _put_model(self, num_envs: int) -> tuple[Any, Any]:
        """Return the `mjx.Model` and an `mjx.Data`, as constants."""
        mjx = import_mjx()
        model, slot_count = self.scene.model, self.scene.contact_slot_count
        sizes = {"naconmax": 2 * slot_count * num_envs, "njmax": 8 * slot_count + 2 * model.nv + 6 * model.neq}
        with jax.ensure_compile_time_eval():
            data = mjx.make_data(model, impl=self.implementation, **sizes if self.implementation == "warp" else {})
            return mjx.put_model(model, impl=self.implementation), data

    def _apply_domain_params(self, model: Any, domain_params: DomainParams) -> Any:
        base, solref = self.scene.model.body(self.robot.base).id, domain_params.solref
        foot_geoms = np.flatnonzero(self.scene.model.geom_priority)
        return model.replace(
            body_mass=model.body_mass.at[base].add(domain_params.payload),
            body_subtreemass=model.body_subtreemass.at[np.array([0, base])].add(domain_params.payload),
            geom_friction=model.geom_friction.at[foot_geoms, 0].set(domain_params.friction),
            pair_friction=model.pair_friction.at[:, :2].set(domain_params.friction),
            pair_solref=jnp.where(solref[0] > 0, solref, model.pair_solref),
        )


def find_terrain_candidates(scene: StockModel, surface: TerrainParams, point_pos: jax.Array) -> Candidates:
    """Find the feature of `surface` for each candidate, at `point_pos` (points, 3) [m] of `scene.point_geoms`."""
    starts, radius = scene.capsule_starts, scene.model.geom_size[scene.point_geoms, 0].astype(np.float32)

    def find_point_features(position: jax.Array, radius: jax.Array) -> tuple[Feature, Feature]:
        floor, side = get_floor(surface, *position), get_side(surface, *position)
        if surface.grid is None:
            return floor, side
        x, y, z = position
        first, second = find_field_features(surface.grid, x, y, z, radius + CONTACT_MARGIN)
        return get_nearer(floor, first), get_nearer(side, second)

    def find_edge(start: jax.Array, end: jax.Array, radius: jax.Array, end_dist: jax.Array) -> tuple:
        (position,), (is_between_ends,) = find_points_nearest_edge(surface, jnp.zeros(3), start[None], end[None])
        edge = get_block(surface, position[0], position[2])
        is_present = is_between_ends & (surface.block_count > 0)
        if surface.grid is not None:
            capsule = search_capsules(surface.grid, start, end, radius + CONTACT_MARGIN)
            is_field, field_position = surface.grid.is_present, start + capsule.fraction * (end - start)
            x, y, z = field_position
            field, _ = find_field_features(surface.grid, x, y, z, radius + CONTACT_MARGIN, capsule.side_clearance)
            edge, position = select_feature(is_field, field, edge), jnp.where(is_field, field_position, position)
            is_present = jnp.where(is_field, field.dist < end_dist - MIN_SIDE_PROTRUSION, is_present)
        return edge._replace(dist=jnp.where(is_present, edge.dist, ABSENT_DISTANCE)), position

    floor, side = jax.vmap(find_point_features)(point_pos, radius)
    end_dist = jnp.minimum(floor.dist[starts], floor.dist[starts + 1])
    edge, edge_pos = jax.vmap(find_edge)(point_pos[starts], point_pos[starts + 1], radius[starts], end_dist)
    features = jax.tree.map(lambda *values: jnp.concatenate(values), floor, side, edge)
    centre, radius = jnp.concatenate([point_pos, point_pos, edge_pos]), np.concatenate([radius, radius, radius[starts]])
    mocap_radius = np.repeat(np.float32([FACE_RADIUS, EDGE_RADIUS]), [2 * len(point_pos), len(starts)])
    # The lower bound keeps the robot's geom on the outer side of the mocap sphere's centre.
    dist = jnp.clip(features.dist, -0.9 * mocap_radius, _MAX_DIST)
    normal = jnp.where(dist[:, None] < _MAX_DIST, jnp.stack(features.normal, axis=-1), np.float32([0, 0, 1]))
    mocap_pos, pos = (centre - normal * offset[:, None] for offset in (dist + mocap_radius, (dist + radius) / 2))
    return Candidates(mocap_pos, pos, normal, dist - radius)


def _reduce_contacts(
    scene: StockModel, foot_count: int, sensordata: jax.Array, candidates: Candidates
) -> dict[str, jax.Array]:
    """Return the contact fields of `SubstepOutputs`, from each candidate's force and torque about its mocap body."""
    force, torque = jnp.split(sensordata.reshape(-1, 6), 2, axis=1)
    normal_force = jnp.sum(force * candidates.normal, axis=1)
    slide_force = jnp.linalg.norm(force - normal_force[:, None] * candidates.normal, axis=1)
    is_touching = candidates.dist < CONTACT_MARGIN
    contact_count = jnp.sum(is_touching, dtype=jnp.int32)
    mean_point = jnp.where(is_touching[:, None], candidates.pos, 0).sum(axis=0) / jnp.maximum(contact_count, 1)
    is_on_foot = scene.feet == np.arange(foot_count)[:, None]
    is_on_part = scene.parts == np.arange(len(BODY_PARTS))[:, None]
    return {
        "foot_normal": jnp.where(is_on_foot, normal_force, 0).sum(axis=1),
        "foot_slide": jnp.where(is_on_foot, slide_force, 0).sum(axis=1),
        "force": force.sum(axis=0),
        "moment": jnp.sum(torque + jnp.cross(candidates.mocap_pos - mean_point, force), axis=0),
        "strike": jnp.where(is_on_part, normal_force, 0).max(axis=1),
        "dropped": jnp.maximum(contact_count - scene.contact_slot_count, 0),
    }
