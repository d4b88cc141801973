"""The functional environment: a batch of robots that follow velocity commands, as pure `reset` and `step`."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.gauge.falls import detect_fall
from mjx_gauge.math import quat_to_mat, rotate_to_body
from mjx_gauge.physics.types import BODY_PARTS, DomainParams, Engine, PhysicsState
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.control import observe
from mjx_gauge.sim.control_step import StepInput, StepOutput, make_contract_engine, spawn_robot, step_envs
from mjx_gauge.sim.controller import DELAY_SUBSTEPS, ControllerState, make_controller_state
from mjx_gauge.sim.sensors import count_noise_channels, read_sensors
from mjx_gauge.sim.spawn import compute_spawn_position
from mjx_gauge.world.height_field import list_height_field_ids
from mjx_gauge.world.height_table import HeightFieldSet, bind_height_table
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TerrainParams, load_terrain

FALL_TILT = 1.3  # [rad] less than the benchmark's, since the rest of a fall is of no use to training


class Start(NamedTuple):
    """The initial conditions of an episode. Environments are the first axis of every array."""

    domain_params: DomainParams
    position: Any  # (num_envs, 3) of the base [m]; world frame
    heading: Any  # (num_envs,) [rad]
    command: Any  # (num_envs, 3) vx, vy [m/s], yaw rate [rad/s]; base frame
    height_fields: HeightFieldSet | None = None  # those of `domain_params`; None for all that this process has loaded

    @classmethod
    def concatenate(cls, starts: Sequence["Start"]) -> "Start":
        """Join the environments of several starts.

        Args:
            starts: They may be on different terrains.

        Returns:
            Their environments in order, with the union of their height fields.
        """
        arrays = [start._replace(height_fields=None) for start in starts]
        xp: Any = jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays)) else np
        ids = {field_id for start in starts for field_id in start.get_height_fields().ids}
        joined = jax.tree.map(lambda *values: xp.concatenate(values), *arrays)
        return joined._replace(height_fields=HeightFieldSet(tuple(sorted(ids))))

    def get_height_fields(self) -> HeightFieldSet:
        """Return the height fields that these environments may be on."""
        return self.height_fields or HeightFieldSet(tuple(sorted(list_height_field_ids())))

    @classmethod
    def on(
        cls,
        terrain: Any,
        count: int,
        *,
        level: int = 1,
        friction: Any = 1.0,
        payload: Any = 0.0,
        command: Any = (0.0, 0.0, 0.0),
        robot: Any = "go2",
    ) -> "Start":
        """Place robots at the spawn of the benchmark's level search.

        Args:
            terrain: A built-in name or the path of a terrain file.
            count: The number of environments.
            level: The terrain's level.
            friction: () or (count,) sliding friction.
            payload: () or (count,) added to the base's mass [kg].
            command: (3,) or (count, 3) vx, vy [m/s], yaw rate [rad/s]; base frame.
            robot: Gives the spawn height. For a robot of your own, pass `contract.robot`.

        Returns:
            The initial conditions of `count` environments.
        """
        terrain = load_terrain(terrain)
        terrain_level = terrain.course(level)

        def broadcast(value: Any, *shape: int) -> Any:
            xp = jnp if isinstance(value, jax.Array) else np
            return xp.broadcast_to(xp.asarray(value, np.float32), (count, *shape))

        domain_params = DomainParams(
            surface=TerrainParams(*map(broadcast, terrain_level.surface)),
            friction=broadcast(friction),
            payload=broadcast(payload),
            solref=broadcast(0, 2),
            strength=broadcast(1),
        )
        with jax.ensure_compile_time_eval():
            spawn = np.float32(terrain_level.search_spawn)
            position = np.array(
                compute_spawn_position(load_robot(robot), terrain_level.surface, spawn, terrain.spawn_yaw)
            )
        # Those of every level, so that a change of level does not recompile.
        height_fields = HeightFieldSet.from_terrains([terrain])
        return cls(
            domain_params, broadcast(position, 3), broadcast(terrain.spawn_yaw), broadcast(command, 3), height_fields
        )


class Loads(NamedTuple):
    """Means over the last control step of the fields of `SubstepOutputs` with these names."""

    torque: jax.Array  # (num_envs, nu)
    foot_normal: jax.Array  # (num_envs, foot_count)
    foot_slide: jax.Array  # (num_envs, foot_count)
    force: jax.Array  # (num_envs, 3)
    moment: jax.Array  # (num_envs, 3)
    strike: jax.Array  # (num_envs, len(BODY_PARTS))


class EnvState(NamedTuple):
    """Environments are the first axis of every array."""

    obs: jax.Array  # (num_envs, contract.observation_width)
    reward: jax.Array  # (num_envs,) for the last step, from 0 to 1
    done: jax.Array  # (num_envs,) bool: fallen or diverged
    steps: jax.Array  # (num_envs,) the number of control steps since the reset
    command: jax.Array  # (num_envs, 3) the one in `obs`
    physics: PhysicsState
    loads: Loads
    peak_joint_speed: jax.Array  # (num_envs, nu) over the substeps of the last control step [rad/s]
    domain_params: DomainParams
    controller: ControllerState
    key: jax.Array  # (num_envs,)
    height_fields: HeightFieldSet = HeightFieldSet()  # static: it has no arrays

    def get_surface(self) -> TerrainParams:
        """Return `domain_params.surface` with its height field, for `compute_ground_height`."""
        return bind_height_table(self.domain_params.surface, self.height_fields.get_device_table())


class _RandomDraws(NamedTuple):
    """The random inputs of one control step; zeros without noise."""

    delay: jax.Array  # () int32, of the action [substeps]
    sensor_noise: jax.Array  # for `read_sensors`


@dataclasses.dataclass(frozen=True)
class Locomotion:
    """Observations and actions follow the contract, exactly as in the benchmark. Hashable, so it can be static.

    Args:
        contract: A built-in name, a file, a mapping or a Contract.
        noise: Whether to add the protocol's sensor noise and action delay.
        engine: As for `evaluate`.
    """

    contract: Any = "go2"  # a Contract, once built
    noise: bool = True
    engine: str = "mjx"
    _engine: Engine = dataclasses.field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        contract = load_contract(self.contract)
        vars(self).update(contract=contract, _engine=make_contract_engine(self.engine, contract, strikes=True))

    def reset(self, keys: jax.Array, start: Start) -> EnvState:
        """Begin an episode in every environment.

        Args:
            keys: (num_envs,) from `jax.random.split`.
            start: The initial conditions.

        Returns:
            Robots at rest in the default pose, with their first observations.
        """
        return jax.vmap(self._reset_env)(keys, jax.tree.map(jnp.float32, start))

    def step(self, state: EnvState, action: jax.Array, command: jax.Array | None = None) -> EnvState:
        """Take one control step. It resets no environment: see `restart`.

        Args:
            state: The state before the step.
            action: (num_envs, action_width) in the contract's joint order.
            command: (num_envs, 3) for the next observation and the steps after it. By default it is unchanged.

        Returns:
            The state after the step.
        """
        chex.assert_shape(action, (len(state.obs), self.contract.action_width))
        key, draws = jax.vmap(self._draw_random_inputs)(state.key)
        args = state._replace(key=None), action, state.command if command is None else jnp.float32(command), draws  # type: ignore[arg-type]
        state = step_envs(
            self._engine,
            self.contract,
            self._pre_physics_step,
            self._post_physics_step,
            *args,
            name="env_step",
            height_table=state.height_fields.get_device_table(),
        )
        return state._replace(key=key)

    def _reset_env(self, key: jax.Array, start: Start) -> EnvState:
        zeros, robot = functools.partial(jnp.zeros, dtype=jnp.float32), self.contract.robot
        key, draws = self._draw_random_inputs(key)
        state = EnvState(
            obs=zeros(self.contract.observation_width),
            reward=zeros(()),
            done=jnp.bool_(False),
            steps=jnp.int32(0),
            command=start.command,
            physics=spawn_robot(self._engine, self.contract, start.position, start.heading),
            loads=Loads(*map(zeros, (robot.nu, robot.foot_count, robot.foot_count, 3, 3, len(BODY_PARTS)))),
            peak_joint_speed=zeros(robot.nu),
            domain_params=start.domain_params,
            controller=make_controller_state(self.contract),
            key=key,
            height_fields=start.get_height_fields(),
        )
        return self._observe(state, zeros(robot.foot_count), draws.sensor_noise)

    def _draw_random_inputs(self, key: jax.Array) -> tuple[jax.Array, _RandomDraws]:
        next_key, key = jax.random.split(key)
        shape = (1 + count_noise_channels(self.contract.robot),)
        draws = jax.random.uniform(key, shape, jnp.float32, -1, 1) * self.noise
        return next_key, _RandomDraws(jnp.int32(jnp.abs(draws[0]) * DELAY_SUBSTEPS), draws[1:])

    def _pre_physics_step(
        self, state: EnvState, action: jax.Array, next_command: jax.Array, draws: _RandomDraws
    ) -> StepInput:
        push = jnp.zeros((self.contract.substeps, 3), jnp.float32)
        return StepInput(
            state.controller, state.physics, state.domain_params, action, draws.delay, push, jnp.bool_(True)
        )

    def _post_physics_step(
        self, output: StepOutput, state: EnvState, action: jax.Array, next_command: jax.Array, draws: _RandomDraws
    ) -> EnvState:
        reward, done = compute_reward_and_done(output.physics, state.command)
        done |= detect_fall(self.contract, state.get_surface(), output.trace)
        state = state._replace(
            reward=reward,
            done=done,
            steps=state.steps + 1,
            command=next_command,
            physics=output.physics,
            loads=Loads(*(getattr(output.trace, name).mean(axis=0) for name in Loads._fields)),
            peak_joint_speed=jnp.abs(output.trace.qvel[:, 6:]).max(axis=0),
            controller=output.controller,
        )
        return self._observe(state, output.trace.foot_normal[-1], draws.sensor_noise)

    def _observe(self, state: EnvState, foot_force: jax.Array, noise: jax.Array) -> EnvState:
        time = jnp.float32(state.steps) * self.contract.control_dt
        sensors = read_sensors(state.physics, foot_force, state.get_surface(), time, state.command, noise)
        obs, policy_state = observe(self.contract, state.controller.policy_state, sensors)
        return state._replace(obs=obs, controller=state.controller._replace(policy_state=policy_state))


def restart(where: jax.Array, fresh: Any, state: Any) -> Any:
    """Select between two pytrees of one structure, for each environment.

    Args:
        where: (num_envs,) bool.
        fresh: The values for the environments where `where` is true, such as a result of `reset`.
        state: The values for the others.

    Returns:
        A pytree like `state`.
    """
    return jax.tree.map(functools.partial(jax.vmap(jnp.where), where), fresh, state)


def compute_reward_and_done(physics: PhysicsState, command: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return one robot's reward for following `command` (3,), and whether it has fallen or diverged."""
    qpos, qvel, xmat = physics.qpos, physics.qvel, quat_to_mat(physics.qpos[3:7])
    squared_error = (jnp.append(rotate_to_body(xmat, qvel[:3])[:2], qvel[5]) - command) ** 2
    reward = (2 * jnp.exp(-4 * squared_error[:2].sum()) + jnp.exp(-4 * squared_error[2])) / 3
    done = (xmat[2, 2] < math.cos(FALL_TILT)) | ~jnp.isfinite(jnp.concatenate([qpos, qvel])).all()
    return jnp.where(done, 0, reward), done
