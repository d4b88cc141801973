"""A trained multilayer perceptron as a policy that `save_policy` can write."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions, layers
from mjx_gauge.policy.network.graph_builder import build_graph
from mjx_gauge.policy.network.module import Network
from mjx_gauge.policy.network.symbolic import make_constant, make_placeholder
from mjx_gauge.policy.policy import Policy


def mlp_policy(contract: Any, dense: Sequence[tuple[Any, Any]]) -> tuple[Policy, Any]:
    """Convert the weights of a multilayer perceptron with ELU activations.

    Args:
        contract: A built-in name, a file, a mapping or a Contract.
        dense: Each layer's kernel (inputs, outputs) and bias (outputs,).

    Returns:
        The policy and its params.
    """
    x = obs = make_placeholder(np.zeros(len(dense[0][0])))
    for index, (kernel, bias) in enumerate(dense):
        x = layers.matmul(functions.elu(x) if index else x, make_constant(np.asarray(kernel)))
        x = x + make_constant(np.asarray(bias))
    graph, weights = build_graph([obs], x)
    network = Network(graph)
    return Policy(network.apply, contract, carry=network.initial_carry, network=network), {"params": weights}
