"""The intermediate representation of every policy format: a list of primitive operations, without the weights."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from mjx_gauge.policy.network.ops import OPS

Shape = tuple[int, ...]
Weights = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Node:
    """One operation. `inputs` are indices of earlier values; `attributes` are (name, value) pairs."""

    op: str
    inputs: tuple[int, ...]
    attributes: tuple[tuple[str, Any], ...]


@dataclasses.dataclass(frozen=True)
class Graph:
    """One control step of one robot. It holds no weights, so checkpoints of one architecture are equal.

    Values are numbered: the flat observation inputs, then the carry, then the weights, then each node's result.
    """

    input_widths: tuple[int, ...]
    action_width: int
    carry_shapes: tuple[Shape, ...]
    weight_shapes: tuple[Shape, ...]
    nodes: tuple[Node, ...]
    action: int
    next_carry: tuple[int, ...]

    @property
    def carry_names(self) -> list[str]:
        """The parameters that hold the carry at the start of an episode."""
        return [f"initial_carry_{i}" for i in range(len(self.carry_shapes))]

    @property
    def weight_names(self) -> list[str]:
        return [f"weight_{i:03}" for i in range(len(self.weight_shapes))]

    @property
    def parameter_shapes(self) -> dict[str, Shape]:
        return dict(zip(self.carry_names + self.weight_names, self.carry_shapes + self.weight_shapes, strict=True))

    def step(self, xp: ModuleType, weights: Mapping[str, Any], obs: Any, carry: Sequence[Any]) -> tuple[Any, tuple]:
        """Evaluate the graph once.

        Args:
            xp: `np` or `jnp`.
            weights: By name.
            obs: (sum(input_widths),).
            carry: The recurrent state.

        Returns:
            The action (action_width,) and the next carry.
        """
        edges = [0, *itertools.accumulate(self.input_widths)]
        values = [obs[start:stop] for start, stop in itertools.pairwise(edges)]
        values += [*carry, *(weights[name] for name in self.weight_names)]
        for node in self.nodes:
            values.append(OPS[node.op](xp, *(values[i] for i in node.inputs), **dict(node.attributes)))
        return xp.asarray(values[self.action]), tuple(xp.asarray(values[i]) for i in self.next_carry)
