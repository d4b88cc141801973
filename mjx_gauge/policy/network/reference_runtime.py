"""Stepping a policy file outside JAX, as the reference for its conversion."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.graph import Graph, Weights
from mjx_gauge.policy.network.io_inference import IORoles

FLOAT32_TOLERANCE = 1e-4  # float32 sums in another order; relative to the largest action, where that is over 1
Forward = Callable[[list[np.ndarray]], Sequence[np.ndarray]]


class RuntimeFailureError(InputError):
    """The reference cannot run a file, as with a newer ONNX opset. The conversion may still be right."""


class SourceRuntime:
    """One robot's policy, with its recurrent state, in NumPy.

    Args:
        start: Returns the function from the network's inputs to its outputs, with its internal state reset.
        zeros: One array for each input, of its shape and type.
        roles: The roles of the inputs and outputs.
        name: What runs the file, for messages.
        tolerance: How far a correct conversion's actions may differ, as for FLOAT32_TOLERANCE.
    """

    def __init__(
        self,
        start: Callable[[], Forward],
        zeros: Sequence[np.ndarray],
        roles: IORoles,
        name: str = "mjx-gauge's NumPy interpreter of the file (not torch)",
        tolerance: float = FLOAT32_TOLERANCE,
    ) -> None:
        self.name, self.tolerance = name, tolerance
        self._start, self._zeros, self._roles = start, zeros, roles
        self.reset()

    def reset(self) -> None:
        """Begin an episode."""
        self._forward = self._start()
        self._inputs = [zeros.copy() for zeros in self._zeros]

    def step(self, obs: np.ndarray) -> np.ndarray:
        """obs (sum(input_widths),) -> action (action_width,)."""
        edges = np.cumsum([math.prod(self._zeros[i].shape) for i in self._roles.observations])
        for i, part in zip(self._roles.observations, np.split(np.asarray(obs), edges[:-1]), strict=True):
            self._set_input(i, part)
        outputs = self._forward(self._inputs)
        for i, output in self._roles.state:
            self._set_input(i, outputs[output])
        return np.array(outputs[self._roles.action], np.float32).ravel()

    def run_episode(self, observations: np.ndarray) -> np.ndarray:
        """Return (steps, action_width) the actions for `observations` (steps, sum(input_widths)), after a reset."""
        self.reset()
        return np.array([self.step(obs) for obs in observations], np.float32)

    def _set_input(self, i: int, array: np.ndarray) -> None:
        self._inputs[i] = np.array(array, self._zeros[i].dtype).reshape(self._zeros[i].shape)


def create_numpy_runtime(graph: Graph, weights: Weights) -> SourceRuntime:
    """Return a runtime that evaluates `graph` in NumPy, for a format that holds weights and no program."""

    def start() -> Forward:
        carry = tuple(weights[name] for name in graph.carry_names)

        def forward(inputs: list[np.ndarray]) -> list[np.ndarray]:
            nonlocal carry
            with np.errstate(all="ignore"):
                action, carry = graph.step(np, weights, inputs[0], carry)
            return [action]

        return forward

    return SourceRuntime(start, [np.zeros(sum(graph.input_widths), np.float32)], IORoles((0,), 0, ()))
