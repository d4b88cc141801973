"""The functional environment with its state kept on the host, for the Gym-style classes."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from mjx_gauge.envs.locomotion import EnvState, Locomotion, Start, restart
from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import MAX_PAYLOAD
from mjx_gauge.math import quat_to_mat, rotate_to_body
from mjx_gauge.physics.registry import ENGINES
from mjx_gauge.validation import validate_bool, validate_choice, validate_float, validate_int
from mjx_gauge.world.material import FRICTION_RANGE
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import LEVELS, load_terrain

_JITTER = np.array([0.05, 0.05, 0.1], np.float32)  # half-widths of the spawn's x, y [m] and heading [rad]
_restart = jax.jit(restart)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimConfig:
    """The simulation settings of one `Go2Env`."""

    terrain: Any = "flat"  # a built-in name or the path of a terrain file
    level: int = 1  # from 1 to 10; flat ground has none
    friction: float = 1.0
    payload: float = 0.0  # added to the base's mass [kg]
    time_limit: float | None = None  # of an episode [s]
    noise: bool = False  # the protocol's sensor noise and action delay
    engine: str = "mjx"  # or "mujoco"

    def __post_init__(self) -> None:
        vars(self).update(
            terrain=load_terrain(self.terrain),
            level=validate_int(self.level, "level", 1, LEVELS),
            friction=validate_float(self.friction, "friction", *FRICTION_RANGE),
            payload=validate_float(self.payload, "payload [kg]", -MAX_PAYLOAD, MAX_PAYLOAD),
            time_limit=None if self.time_limit is None else validate_float(self.time_limit, "time_limit [s]", 0.001),
            noise=validate_bool(self.noise, "noise"),
            engine=validate_choice(self.engine, "engine", ENGINES),
        )


class Simulation:
    """A batch of environments that step together. Call `reset` before the first `step`.

    Args:
        env: The functional environment.
        configs: One for each environment.
    """

    def __init__(self, env: Locomotion, configs: Sequence[SimConfig]) -> None:
        self.env, self._start = env, Start.concatenate([_make_start(env.contract.robot, config) for config in configs])
        time_limits = np.array([config.time_limit or np.inf for config in configs])
        self._max_steps = np.ceil(time_limits / env.contract.control_dt - 1e-6)
        self.commands = np.zeros((len(configs), 3), np.float32)
        self.rngs: list[Any] = [None] * len(configs)  # each environment's owner sets its NumPy generator
        self.state: Any = None

    def reset(self, env_indices: Iterable[int]) -> np.ndarray:
        """Reset the environments `env_indices`, each from its own generator, and return their observations."""
        num_envs, indices = len(self.commands), list(env_indices)
        keys, jitter = np.zeros((num_envs, 2), np.uint32), np.zeros((num_envs, 3), np.float32)
        for index in indices:
            keys[index] = self.rngs[index].integers(2**32, size=2)
            jitter[index] = self.rngs[index].uniform(-_JITTER, _JITTER)
        start = self._start._replace(
            position=self._start.position + jitter * np.array([1, 1, 0], np.float32),
            heading=self._start.heading + jitter[:, 2],
            command=self.commands.copy(),
        )
        initial = _reset_all(self.env, keys, start)
        self.state = _restart(self._make_mask(indices), initial, initial if self.state is None else self.state)
        return np.asarray(self.state.obs)[indices]

    def step(
        self, env_indices: Iterable[int], actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        """Step some of the environments. The others do not change.

        Args:
            env_indices: The environments to step.
            actions: (len(env_indices), nu) in the contract's joint order.

        Returns:
            Their observations, rewards, done flags and info dicts.
        """
        indices, padded = list(env_indices), np.zeros((len(self.commands), actions.shape[1]), np.float32)
        padded[indices] = actions
        self.state, outputs = _step_masked(self.env, self.state, self._make_mask(indices), padded, self.commands.copy())
        outputs = {name: np.asarray(values)[indices] for name, values in outputs.items()}
        is_truncated = ~outputs["fell"] & (outputs["step"] >= self._max_steps[indices])
        columns = {
            "step": outputs["step"].tolist(),
            "fell": outputs["fell"].tolist(),
            "truncated": is_truncated.tolist(),
            "position": outputs["position"],
            "velocity": outputs["velocity"],
        }
        infos = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        return outputs["obs"], outputs["reward"], outputs["fell"] | is_truncated, infos

    def _make_mask(self, indices: list[int]) -> np.ndarray:
        mask = np.zeros(len(self.commands), bool)
        mask[indices] = True
        return mask


def validate_actions(actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `actions` as float32. They must be finite and have `shape`."""
    try:
        actions = np.asarray(actions, np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"The action should be an array of numbers of shape {shape}.") from error
    if actions.shape != shape:
        raise InputError(f"The action should have shape {shape}, not {actions.shape}.")
    if not np.isfinite(actions).all():
        raise InputError("The action contains NaN or infinity.")
    return actions


@functools.lru_cache(maxsize=64)
def _make_start(robot: Robot, config: SimConfig) -> Start:
    """Return the initial conditions of one environment."""
    return Start.on(
        config.terrain, 1, level=config.level, friction=config.friction, payload=config.payload, robot=robot
    )


@jax.jit(static_argnums=0)
def _reset_all(env: Locomotion, keys: jax.Array, start: Start) -> EnvState:
    return env.reset(jax.random.wrap_key_data(keys, impl="threefry2x32"), start)


@jax.jit(static_argnums=0)
def _step_masked(
    env: Locomotion, state: EnvState, mask: jax.Array, actions: jax.Array, commands: jax.Array
) -> tuple[EnvState, dict[str, jax.Array]]:
    state = restart(mask, env.step(state._replace(command=commands), actions), state)
    qpos, qvel = state.physics.qpos, state.physics.qvel
    return state, {
        # An environment that has diverged is done, but a trainer still passes its last observation to a critic.
        "obs": jax.numpy.nan_to_num(state.obs, posinf=0, neginf=0),
        "reward": state.reward,
        "fell": state.done,
        "step": state.steps,
        "position": qpos[:, :3],
        "velocity": jax.vmap(rotate_to_body)(jax.vmap(quat_to_mat)(qpos[:, 3:7]), qvel[:, :3]),
    }
