"""Simulates a batch of candidate parameters over windows, with one leg on a prescribed base in each environment.

Windows avoid contacts and joint limits, since an impact makes the error discontinuous in the parameters.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.calibration.parameters import Parameters
from mjx_gauge.calibration.windows import CHUNK_STEPS, HISTORY_STEPS, Windows, get_leg_columns
from mjx_gauge.compiler import fuse
from mjx_gauge.errors import InputError
from mjx_gauge.physics.mjx.isolated_leg import IsolatedLeg, LegParameters, LegState
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.robot import Robot


class LegSimulator:
    """Raises InputError for a robot whose legs the mjx engine cannot represent."""

    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        try:
            self._leg = IsolatedLeg(robot)
        except InputError as error:
            reason = str(error).removesuffix(" Use --engine mujoco.")
            raise InputError(f"The fit runs on the mjx engine's model of a leg. {reason}") from error
        self._compiled_batch = jax.jit(self._simulate_batch, static_argnames="sums_errors")

    def compute_errors(self, candidates: Parameters, windows: Windows) -> np.ndarray:
        """Return (candidates, windows, chunks, joints) simulated minus measured positions [rad]; 0 without a sample."""
        return self._simulate(candidates, windows, sums_errors=False)

    def compute_costs(self, candidates: Parameters, windows: Windows) -> np.ndarray:
        """Return (candidates, windows) the sums of the squares of `compute_errors`, without storing those."""
        return self._simulate(candidates, windows, sums_errors=True)

    def _simulate(self, candidates: Parameters, windows: Windows, sums_errors: bool) -> np.ndarray:
        invweight = self._leg.compute_invweight(candidates.armature)
        delay = np.clip(candidates.latency / PHYSICS_DT, 0, HISTORY_STEPS - 1)
        joint_values = (get_leg_columns(values, self.robot)[:, windows.leg] for values in (*candidates[:-1], invweight))
        legs, fractions = np.broadcast_arrays(windows.leg, (delay % 1).astype(np.float32)[:, None])
        parameters = LegParameters._make([legs, *(values.astype(np.float32) for values in joint_values), fractions])
        return np.asarray(self._compiled_batch(parameters, delay.astype(np.int32), windows, sums_errors))

    def _simulate_batch(
        self, parameters: LegParameters, delay: jax.Array, windows: Windows, sums_errors: bool
    ) -> jax.Array:
        """`parameters` is (candidates, windows, ...), and `delay` (candidates,) in whole steps."""
        shape, chunk_count = parameters.leg.shape, windows.sample_step.shape[1]
        step_envs = fuse(self._leg.step_chunk, name="calibration", adjust_samples=self._leg.adjust_samples)

        def to_envs(values: jax.Array) -> jax.Array:
            return jnp.broadcast_to(values, (shape[0], *values.shape)).reshape(-1, *values.shape[1:])

        parameters = jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:]), parameters)

        def step_chunk(carry: tuple, chunk: jax.Array) -> tuple:
            state, cost = carry
            start = chunk * CHUNK_STEPS
            slice_commands = functools.partial(jax.lax.dynamic_slice_in_dim, slice_size=CHUNK_STEPS + 1, axis=1)
            commands = jax.vmap(slice_commands, (None, 0))(windows.commands, HISTORY_STEPS + start - delay - 1)
            base_motion = to_envs(jax.lax.dynamic_slice_in_dim(windows.base_motion, start, CHUNK_STEPS, axis=1))
            inputs = commands.reshape(-1, *commands.shape[2:]), base_motion, to_envs(windows.sample_step[:, chunk])
            state, sample = step_envs(state, parameters, *inputs)
            error = sample.reshape(*shape, -1) - windows.measured[:, chunk]
            error = jnp.where(windows.sample_row[:, chunk, None] >= 0, error, 0)
            return (state, cost + jnp.sum(error**2, axis=-1)), None if sums_errors else error

        joint_pos = to_envs(windows.joint_pos)
        state = LegState(joint_pos, to_envs(windows.joint_vel), jnp.zeros_like(joint_pos))
        errors: Any
        (_, cost), errors = jax.lax.scan(step_chunk, (state, jnp.zeros(shape)), jnp.arange(chunk_count))
        return cost if sums_errors else jnp.moveaxis(errors, 0, 2)
