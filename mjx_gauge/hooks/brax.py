"""The callback for Brax's PPO."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from mjx_gauge.evaluation import evaluate
from mjx_gauge.gauge.result import Result
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.policy import Policy


class BraxCallback:
    """Pass as `policy_params_fn` to Brax's PPO. It evaluates the deterministic policy, and compiles once.

    Args:
        contract: What the policy observes and how its actions drive the robot.
        suite: By default `Suite.quick()`.
        on_result: Is called with the training step and the result, such as a TensorBoardLogger.
        observation_key: The policy's entry, if the environment's observation is a dict.
        **options: For `evaluate`.

    Attributes:
        results: By training step.
    """

    def __init__(
        self,
        contract: Any,
        *,
        suite: Suite | None = None,
        on_result: Callable[[int, Result], None] | None = None,
        observation_key: str = "state",
        **options: Any,
    ) -> None:
        self._contract, self._suite = load_contract(contract), suite or Suite.quick()
        self._on_result, self._observation_key, self._options = on_result, observation_key, options
        self.results: dict[int, Result] = {}

    def __call__(self, step: int, make_policy: Callable, params: Any) -> None:
        """Evaluate `params` of training step `step`, with the policy from Brax's `make_policy`."""
        normaliser, weights = params[:2]
        mean = normaliser["mean"] if isinstance(normaliser, dict) else normaliser.mean
        apply = _BraxPolicy(make_policy, None if hasattr(mean, "shape") else self._observation_key)
        result = evaluate((normaliser, weights), Policy(apply, self._contract), suite=self._suite, **self._options)
        self.results[step] = result
        if self._on_result:
            self._on_result(step, result)


@dataclasses.dataclass(frozen=True)
class _BraxPolicy:
    """Equal for one `make_policy`, unlike a closure, so that later calls find the compiled program."""

    make_policy: Callable
    key: str | None

    def __call__(self, params: Any, observation: jax.Array) -> jax.Array:
        policy = self.make_policy(params, deterministic=True)
        return policy(observation if self.key is None else {self.key: observation}, jax.random.PRNGKey(0))[0]
