"""The Flax module that runs a converted policy."""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from mjx_gauge.policy.network.graph import Graph

Params = dict[str, Any]
Carry = tuple[jax.Array, ...]


class Network(nn.Module):
    """A policy network for one robot: `network.apply(params, obs, carry) -> (action, carry)`.

    Networks with equal graphs are equal and hash alike, so as static arguments they share one compiled program.
    """

    graph: Graph

    @property
    def input_widths(self) -> tuple[int, ...]:
        return self.graph.input_widths

    @property
    def action_width(self) -> int:
        return self.graph.action_width

    @nn.nowrap
    def initial_carry(self, params: Params) -> Carry:
        """Return the recurrent state at the start of an episode.

        Args:
            params: The network's parameters.

        Returns:
            The state, which is empty if the network has none.
        """
        return tuple(jnp.asarray(params["params"][name]) for name in self.graph.carry_names)

    @nn.compact
    def __call__(self, obs: jax.Array, carry: Carry) -> tuple[jax.Array, Carry]:
        """Take one step.

        Args:
            obs: (sum(input_widths),) the observation inputs, concatenated.
            carry: The recurrent state.

        Returns:
            The action (action_width,) and the next carry.
        """
        chex.assert_shape(obs, (sum(self.input_widths),))
        chex.assert_equal(tuple(part.shape for part in carry), self.graph.carry_shapes)
        weights = {
            name: self.param(name, nn.initializers.zeros, shape) for name, shape in self.graph.parameter_shapes.items()
        }
        # A GPU would otherwise multiply in TF32, which changes scores.
        with jax.default_matmul_precision("highest"):
            return self.graph.step(jnp, weights, jnp.asarray(obs, jnp.float32), carry)
