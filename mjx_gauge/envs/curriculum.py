"""A terrain curriculum: each robot keeps one terrain and friction, and moves between levels as it passes or fails."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.envs.locomotion import EnvState, Locomotion, Start, restart
from mjx_gauge.gauge.episode import table
from mjx_gauge.gauge.goals import compute_target_command
from mjx_gauge.math import quat_to_mat, rotate_to_body
from mjx_gauge.physics.types import DomainParams
from mjx_gauge.world.height_table import HeightFieldSet, bind_height_table
from mjx_gauge.world.terrain import LEVELS, Terrain, TerrainParams, load_terrain
from mjx_gauge.world.terrain_height import compute_ground_height

EPISODE_DURATION = 8.0  # [s]
PHASE_DURATION = 2.5  # [s] of one random command
PASS_DISTANCE = 2.6  # [m] along the terrain's heading in one crossing; more than one period of any built-in terrain
CROSSING_FRACTION = 0.65  # the fraction of episodes that are crossings, on terrains with levels
HEIGHT_FACTORS = (0.1, 0.55)  # levels -1 and 0 are level 1 with its heights scaled by these
FIRST_LEVEL = 1 - len(HEIGHT_FACTORS)
_REVERSAL_FRACTION = 0.25  # of the episodes with random commands
_FENCE_CLEARANCE = 0.5  # [m] of a spawn


class CurriculumState(NamedTuple):
    """The current episode of each environment, which is the first axis."""

    level: jax.Array  # (num_envs,) int32, from FIRST_LEVEL
    is_traversing: jax.Array  # (num_envs,) bool: steered across the terrain; otherwise it gets random commands
    origin: jax.Array  # (num_envs, 3) [m]; world frame
    direction: jax.Array  # (num_envs, 3) of a crossing; horizontal, in the world frame
    speed: jax.Array  # (num_envs,) of a crossing [m/s]; negative for backwards
    settle_time: jax.Array  # (num_envs,) how long the command is zero at first [s]
    commands: jax.Array  # (num_envs, 3, 3) one for each phase


class Curriculum:
    """Resets the robots of `env` and commands them.

    Args:
        env: The environment.
        robots: The number of robots on each terrain, by the terrain's name.
    """

    def __init__(self, env: Locomotion, robots: Mapping[str, int]) -> None:
        self.env, terrains = env, [load_terrain(name) for name in robots]
        self.terrain = np.repeat(np.arange(len(terrains)), list(robots.values()))
        self._surfaces = table([_make_surface(t, level) for t in terrains for level in range(FIRST_LEVEL, LEVELS + 1)])
        properties = table([(t.has_levels, t.backward, t.max_yaw_rate, t.heading, _get_origin(t)) for t in terrains])
        self._has_levels, self._is_backward, self._max_yaw_rate, self._heading, self._origin = (
            values[self.terrain] for values in properties
        )
        self._forward = np.stack([np.cos(self._heading), np.sin(self._heading)], axis=1)
        self._height_fields = HeightFieldSet.from_terrains(terrains)
        self._friction = np.concatenate([np.linspace(0.2, 1.0, n, dtype=np.float32) for n in robots.values()])

    def reset(
        self, key: jax.Array, level: Any = FIRST_LEVEL, crossings: Any = CROSSING_FRACTION
    ) -> tuple[EnvState, CurriculumState]:
        """Begin an episode in every environment.

        Args:
            key: A random key.
            level: () or (num_envs,) from FIRST_LEVEL.
            crossings: The fraction of episodes that cross the terrain, on terrains with levels.

        Returns:
            The environments' state and the curriculum's.
        """
        num_envs, (key, robot_key) = len(self.terrain), jax.random.split(key)
        draws = iter(jax.random.uniform(key, (30, num_envs)))

        def draw_uniform(low: float, high: float) -> jax.Array:
            return low + (high - low) * next(draws)

        def draw_command(limit: np.ndarray | float) -> jax.Array:
            return jnp.clip(draw_uniform(-1.3, 1.3), -1, 1) * limit * (next(draws) < 0.55)

        level = jnp.full(num_envs, level, jnp.int32)
        surface_index = self.terrain * (LEVELS + len(HEIGHT_FACTORS)) + level - FIRST_LEVEL
        surface = jax.tree.map(lambda x: jnp.asarray(x)[surface_index], self._surfaces)
        is_traversing = self._has_levels & (next(draws) < crossings)
        ahead, left = draw_uniform(0.6, 2.6) + jnp.where(is_traversing, 0, 3.5), draw_uniform(-1.5, 1.5)
        (cos, sin), (x, y) = self._forward.T, self._origin.T
        x = jnp.clip(x + cos * ahead - sin * left, surface.x_min + _FENCE_CLEARANCE, surface.x_max - _FENCE_CLEARANCE)
        y = jnp.clip(y + sin * ahead + cos * left, surface.y_min + _FENCE_CLEARANCE, surface.y_max - _FENCE_CLEARANCE)
        ground = bind_height_table(surface, self._height_fields.get_device_table())
        footprint = itertools.product((-0.3, 0, 0.3), (-0.2, 0, 0.2) if self._height_fields.ids else (0,))
        ground_height = jnp.stack([compute_ground_height(ground, x + dx, y + dy) for dx, dy in footprint]).max(axis=0)
        position = jnp.stack([x, y, ground_height + draw_uniform(0.34, 0.45)], axis=1)
        bearing, heading_noise = 0.7 * draw_uniform(-1, 1) ** 3, draw_uniform(-1, 1)
        heading = jnp.where(
            is_traversing, bearing + 0.4 * heading_noise + np.pi * self._is_backward, np.pi * heading_noise**3
        )
        bearing, heading = bearing + self._heading, heading + self._heading
        commands = [[draw_command(1.0), draw_command(1.0), draw_command(self._max_yaw_rate)] for _ in range(3)]
        # A reversal is the hardest change of command, and independent draws seldom give one.
        diagonal = jnp.stack([jnp.sign(draw_uniform(-1, 1)), jnp.sign(draw_uniform(-1, 1)), jnp.zeros(num_envs)])
        is_reversing, reversal = next(draws) < _REVERSAL_FRACTION, jnp.stack([diagonal, -diagonal, diagonal])
        curriculum = CurriculumState(
            level=level,
            is_traversing=is_traversing,
            origin=position,
            direction=jnp.stack([jnp.cos(bearing), jnp.sin(bearing), 0 * bearing], axis=1),
            speed=draw_uniform(0.7, 1.0) * np.where(self._is_backward, -1, 1),
            settle_time=draw_uniform(0.2, 0.8),
            commands=jnp.moveaxis(jnp.where(is_reversing, reversal, jnp.array(commands)), -1, 0),
        )
        payload = jax.random.uniform(jax.random.fold_in(key, 1), (num_envs,), minval=-1, maxval=2)
        domain_params = DomainParams(
            surface, jnp.asarray(self._friction), payload, jnp.zeros((num_envs, 2)), jnp.ones(num_envs)
        )
        start = Start(domain_params, position, heading, jnp.zeros((num_envs, 3)), self._height_fields)
        return self.env.reset(jax.random.split(robot_key, num_envs), start), curriculum

    def compute_command(self, state: EnvState, curriculum: CurriculumState) -> jax.Array:
        """Steer the robots that cross their terrain, and give the others their random commands.

        Args:
            state, curriculum: The results of `reset` or `reset_done_envs`.

        Returns:
            (num_envs, 3) vx, vy [m/s], yaw rate [rad/s]; base frame.
        """

        def compute_env_command(time: jax.Array, quat: jax.Array, curriculum: CurriculumState) -> jax.Array:
            target_command, _ = compute_target_command(
                rotate_to_body(quat_to_mat(quat), 3 * curriculum.direction), curriculum.speed
            )
            phase_command = jnp.select(
                [time < PHASE_DURATION, time < 2 * PHASE_DURATION],
                list(curriculum.commands[:2]),
                curriculum.commands[2],
            )
            return jnp.where(time < 0, 0, jnp.where(curriculum.is_traversing, target_command, phase_command))

        time = state.steps * self.env.contract.control_dt - curriculum.settle_time
        return jax.vmap(compute_env_command)(time, state.physics.qpos[:, 3:7], curriculum)

    def reset_done_envs(
        self, key: jax.Array, state: EnvState, curriculum: CurriculumState, crossings: Any = CROSSING_FRACTION
    ) -> tuple[EnvState, CurriculumState, jax.Array]:
        """Reset the environments whose robot has fallen or timed out, at a level that depends on the outcome.

        Args:
            key: A random key.
            state: The environments' state after a step.
            curriculum: The curriculum's state.
            crossings: As for `reset`.

        Returns:
            The two updated states, and (num_envs,) whether each environment was reset.
        """
        has_ended = state.done | (state.steps * self.env.contract.control_dt >= EPISODE_DURATION)
        distance = jnp.sum((state.physics.qpos[:, :2] - curriculum.origin[:, :2]) * self._forward, axis=1)
        has_passed = ~state.done & (distance > PASS_DISTANCE)
        level = curriculum.level + jnp.where(has_passed, 1, -1) * curriculum.is_traversing
        key, level_key = jax.random.split(key)
        # After the highest level, a robot continues at a random upper level, so that those stay in the training data.
        random_level = jax.random.randint(level_key, level.shape, LEVELS // 2, LEVELS + 1)
        level = jnp.where(level > LEVELS, random_level, jnp.maximum(level, FIRST_LEVEL))
        state, curriculum = restart(has_ended, self.reset(key, level, crossings), (state, curriculum))
        return state, curriculum, has_ended


def _get_origin(terrain: Terrain) -> np.ndarray:
    """Return (2,) the point [m] from which spawns are drawn along the terrain's heading."""
    if not terrain.heading and not terrain.height_fields:
        return np.zeros(2)
    return terrain.levels[0].search_spawn[:2] - 0.6 * np.array([np.cos(terrain.heading), np.sin(terrain.heading)])


def _make_surface(terrain: Terrain, level: int) -> TerrainParams:
    surface, factor = terrain.course(max(level, 1)).surface, HEIGHT_FACTORS[level - FIRST_LEVEL] if level < 1 else 1
    heights = ("ramp_gradient", "wave_amplitude", "block_height", "block_rise", "field_scale")
    return surface._replace(**{name: factor * getattr(surface, name) for name in heights})
