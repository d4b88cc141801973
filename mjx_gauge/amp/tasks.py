"""The heading and location tasks: their episodes, and their rewards as pure functions."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.compiler import jit_with_cache
from mjx_gauge.gauge.episode import Episode, episode
from mjx_gauge.gauge.goals import MAX_PHASES, Goal, Phase, get_phase_index, sequence
from mjx_gauge.world.terrain import load_terrain

DURATION = 20.0  # [s]
SPEED = 1.0  # [m/s]
_HEADING_TARGET_DISTANCE = 1e5  # [m] so large that the direction to the target is constant
_TARGET_RANGE = 10.0  # [m]
_TARGET_DURATION_RANGE = (5.0, 10.0)  # [s]


def make_task_episode(task: str, seed: int, episode_number: int) -> Episode:
    """Return an episode of `task`. Its targets depend only on `seed` and `episode_number`."""
    rng = np.random.default_rng([seed, episode_number, task == "heading"])
    bearings = np.exp(1j * rng.uniform(0, math.tau, MAX_PHASES))
    if task == "heading":
        targets, ends = _HEADING_TARGET_DISTANCE * bearings[:1], np.array([DURATION])
    else:
        targets = np.cumsum(rng.uniform(0, _TARGET_RANGE, MAX_PHASES) * bearings)
        ends = np.minimum(np.cumsum(rng.uniform(*_TARGET_DURATION_RANGE, MAX_PHASES).round(1)), DURATION)
    durations = np.diff(ends, prepend=0)
    phases = (
        Phase(duration, target=(target.real, target.imag, 0), speed=SPEED)
        for duration, target in zip(durations, targets, strict=True)
    )
    return episode(("amp", task, seed, episode_number), sequence(*phases), load_terrain("flat"))


def compute_heading_reward(distance: jax.Array, speed: jax.Array) -> jax.Array:
    """`speed` is the centre of mass's, towards the target [m/s], and `distance` the root's from it [m]."""
    return jnp.exp(-0.25 * (SPEED - speed) ** 2)


def compute_location_reward(distance: jax.Array, speed: jax.Array) -> jax.Array:
    """Return the location task's reward. `distance` and `speed` are as for `compute_heading_reward`."""
    return 0.7 * jnp.exp(-0.5 * distance**2) + 0.3 * jnp.exp(-(jnp.maximum(SPEED - speed, 0) ** 2))


REWARDS = {"heading": compute_heading_reward, "location": compute_location_reward}


@functools.partial(jit_with_cache, static_count=2)
def compute_task_returns(
    task: str, dt: float, goals: Goal, root_position: jax.Array, com: jax.Array, step_count: jax.Array
) -> jax.Array:
    """Compute the normalised return of a batch of episodes.

    Args:
        task: A key of REWARDS.
        dt: The control period [s].
        goals: (episodes, ...)
        root_position: (episodes, steps + 1, 2) [m]; world frame.
        com: Likewise, of the centre of mass.
        step_count: (episodes,) the steps completed before any fall.

    Returns:
        (episodes,) the mean reward over all steps, with 0 after a fall.
    """
    step = jnp.arange(root_position.shape[1] - 1)
    phase = get_phase_index(goals.end[:, None], step * dt)
    to_target = jnp.take_along_axis(goals.target[..., :2], phase[..., None], axis=1) - root_position[:, 1:]
    distance = jnp.linalg.norm(to_target, axis=-1)
    speed = jnp.sum(to_target * jnp.diff(com, axis=1), axis=-1) / (jnp.maximum(distance, 1e-9) * dt)
    return jnp.where(step < step_count[:, None], REWARDS[task](distance, speed), 0).mean(axis=1)
