"""Compares the converted network with a reference outside JAX, and with a log from a robot or another simulator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_gauge.check.log import Log
from mjx_gauge.policy.composition import open_source_runtime
from mjx_gauge.policy.network.reference_runtime import RuntimeFailureError
from mjx_gauge.policy.policy import Policy

MAX_LOG_MSE = 1e-4  # a hundredth of a unit of action, which allows for a log's rounding and half-precision weights


class ConversionComparison(NamedTuple):
    max_error: float  # of an action; relative to the step's largest, where that is over 1
    tolerance: float  # for the file's narrowest float type
    step_count: int
    reference_name: str

    @property
    def passed(self) -> bool:
        return self.max_error <= self.tolerance


def compute_actions(policy: Policy, params: Any, observations: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Run the network over a sequence of observations.

    Args:
        policy: The policy.
        params: Its weights.
        observations: (steps, width)
        starts: (steps,) bool; true resets the recurrent state before that step.

    Returns:
        (steps, action_width) actions.
    """

    def scan_steps(params: Any, inputs: tuple) -> jax.Array:
        initial_carry = policy.initial_state(params).carry

        def step(carry: Any, step_input: tuple) -> tuple:
            observation, is_start = step_input
            carry = jax.tree.map(
                lambda initial, current: jax.numpy.where(is_start, initial, current), initial_carry, carry
            )
            return policy.infer(params, observation, carry)[::-1]

        return jax.lax.scan(step, initial_carry, inputs)[1]

    return np.asarray(jax.jit(scan_steps)(params, (np.float32(observations), starts)))


def compute_conversion_error(
    policy: Policy, params: Any, episodes: Sequence[np.ndarray]
) -> ConversionComparison | None:
    """Compare the converted network with an ONNX runtime, or for a torch file with this package's NumPy interpreter.

    Args:
        policy: The policy, loaded from a file.
        params: Its weights.
        episodes: (steps, width) observations each. The recurrent state is reset between them.

    Returns:
        The largest difference, or None if no reference can run the file.
    """
    observations = np.concatenate(episodes)
    starts = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
    try:
        runtime = policy.path and policy.network and open_source_runtime(policy.path, policy.contract)
        if not runtime:
            return None
        expected = np.concatenate([runtime.run_episode(episode) for episode in episodes if len(episode)])
    except RuntimeFailureError:  # loading the policy has warned of it
        return None
    actual = compute_actions(policy, params, observations, starts)
    with np.errstate(invalid="ignore"):
        error = np.abs(actual - expected) / np.maximum(np.abs(expected).max(axis=1, keepdims=True), 1)
    both_diverge = ~np.isfinite(actual).all(axis=1) & ~np.isfinite(expected).all(axis=1)
    max_error = float(np.nan_to_num(error[~both_diverge], nan=np.inf).max(initial=0))
    return ConversionComparison(max_error, runtime.tolerance, len(starts), runtime.name)


def compute_log_error(policy: Policy, params: Any, log: Log) -> float:
    """Compare a policy's actions with a log's. Both get `action_clip`, since a log may have it.

    Args:
        policy: The policy to run on the log's observations.
        params: Its weights.
        log: The recorded observations and actions.

    Returns:
        The mean squared error.
    """
    low, high = policy.contract.action_clip or (-np.inf, np.inf)
    actual = compute_actions(policy, params, log.observations, log.starts)
    return float(np.mean((np.clip(actual, low, high) - np.clip(log.actions, low, high)) ** 2))
