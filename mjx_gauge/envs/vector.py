"""A batch of environments behind one Gym-style interface."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mjx_gauge.envs.base import BaseEnv, Box
from mjx_gauge.envs.go2 import MAX_SEED, Go2Env
from mjx_gauge.envs.simulation import validate_actions
from mjx_gauge.errors import InputError
from mjx_gauge.validation import validate_int

MAX_ENVS = 65_536


class VecEnv:
    """`num_envs` environments from `env_fn`, each reset as soon as it is done.

    Go2Envs take one batched step (`batched`), whatever their terrains, frictions and payloads. Others step in order.
    The spaces have one environment's shape, but `sample` returns a row for each.

    Args:
        env_fn: Creates a new environment at each call.
        num_envs: From 1 to MAX_ENVS.
    """

    def __init__(self, env_fn: Callable[[], BaseEnv], num_envs: int) -> None:
        self.num_envs = validate_int(num_envs, "num_envs", 1, MAX_ENVS)
        if not callable(env_fn):
            raise InputError("VecEnv takes a function that makes an environment, as in VecEnv(Go2Env, 8).")
        self.envs: list[Any] = [env_fn() for _ in range(self.num_envs)]
        if len(set(map(id, self.envs))) < self.num_envs:
            raise InputError("env_fn should make a new environment at each call.")
        first = self.envs[0]
        self.observation_space, self.action_space = (
            Box(space.low, space.high, space.shape, space.dtype, rows=self.num_envs)
            for space in (first.observation_space, first.action_space)
        )
        seed = first.initial_seed if isinstance(first, Go2Env) else None
        if seed is not None and all(isinstance(env, Go2Env) and env.initial_seed == seed for env in self.envs):
            self._seed_envs(seed)  # otherwise they would all run the same episode
        self._simulation = Go2Env.share_simulation(self.envs)
        self.batched = self._simulation is not None

    def set_commands(self, vx: Any = 0.0, vy: Any = 0.0, yaw_rate: Any = 0.0) -> None:
        """Set the velocity commands, in the base frame. They persist across resets.

        Args:
            vx, vy: () or (num_envs,) forwards and to the left [m/s].
            yaw_rate: () or (num_envs,) anticlockwise [rad/s].
        """
        try:
            columns = [np.broadcast_to(value, self.num_envs).tolist() for value in (vx, vy, yaw_rate)]
        except ValueError as error:
            raise InputError(f"Each command should be one number or {self.num_envs} of them.") from error
        for env, *command in zip(self.envs, *columns, strict=True):
            env.set_commands(*command)

    def reset(self, seed: int | None = None) -> np.ndarray:
        """Begin an episode in every environment.

        Args:
            seed: If given, environment i is first seeded with seed + i.

        Returns:
            (num_envs, ...) the first observations.
        """
        if seed is not None:
            if not all(hasattr(env, "seed") for env in self.envs):
                raise InputError("These environments have no seed method.")
            self._seed_envs(seed)
        return self._reset_envs(range(self.num_envs))

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Step every environment, and reset those that are done.

        Args:
            actions: One row for each environment.

        Returns:
            The observations, rewards, done flags and info dicts. Where an environment is done, its observation is the
            first of the next episode, and its info has `final_observation`.
        """
        if self._simulation is not None:
            actions = validate_actions(actions, (self.num_envs, self._simulation.env.contract.robot.nu))
            if self._simulation.state is None:
                self.reset()
            obs, rewards, dones, infos = self._simulation.step(range(self.num_envs), actions)
        else:
            if np.shape(actions)[:1] != (self.num_envs,):
                raise InputError(f"The actions should have {self.num_envs} rows, not shape {np.shape(actions)}.")
            *columns, info_tuple = zip(*(env.step(x) for env, x in zip(self.envs, actions, strict=True)), strict=True)
            (obs, rewards, dones), infos = map(np.array, columns), list(info_tuple)
        if done_indices := np.flatnonzero(dones).tolist():
            for index in done_indices:
                infos[index] = {**infos[index], "final_observation": obs[index].copy()}
            obs[done_indices] = self._reset_envs(done_indices)
        return obs, rewards, dones, infos

    def close(self) -> None:
        """Close every environment."""
        for env in self.envs:
            env.close()

    def _reset_envs(self, indices: Iterable[int]) -> np.ndarray:
        if self._simulation is not None:
            return self._simulation.reset(indices)
        return np.array([self.envs[index].reset() for index in indices])

    def _seed_envs(self, seed: int) -> None:
        seed = validate_int(seed, "seed", 0, MAX_SEED - self.num_envs)
        for index, env in enumerate(self.envs):
            env.seed(seed + index)


def make_vec_env(env_class: Callable[..., BaseEnv] = Go2Env, num_envs: int = 1, **kwargs: Any) -> Any:
    """Create one or several environments.

    Args:
        env_class: The class of each environment.
        num_envs: The number of environments.
        kwargs: For `env_class`.

    Returns:
        The environment itself if `num_envs` is 1, and a VecEnv otherwise.
    """
    return env_class(**kwargs) if num_envs == 1 else VecEnv(functools.partial(env_class, **kwargs), num_envs)
