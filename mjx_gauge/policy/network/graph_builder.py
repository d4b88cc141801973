"""From symbolic arrays to a graph and its weights, keeping only what the action depends on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.graph import Graph, Node, Weights
from mjx_gauge.policy.network.limits import charge_work
from mjx_gauge.policy.network.symbolic import DTYPES, SymbolicArray

MAX_NODES = 20_000
MAX_LITERAL_ELEMENTS = 2**22  # indices and masks, which graph.json holds as text


class State(NamedTuple):
    """Recurrent state. `before` is a placeholder whose sample is the value at the start of an episode."""

    before: SymbolicArray
    after: SymbolicArray


def create_state(before: SymbolicArray, after: SymbolicArray) -> State:
    """Return the state whose next value is `after`, in the shape and the dtype of `before`."""
    return State(before, after.reshape(*before.shape).cast(before.kind))


def list_ancestors(results: Iterable[SymbolicArray]) -> list[SymbolicArray]:
    """Return `results` and all the values that they are computed from, in topological order."""
    visited: dict[SymbolicArray, None] = {}
    pending = list(results)[::-1]
    while pending:
        if unvisited_inputs := [value for value in pending[-1].inputs if value not in visited]:
            pending += unvisited_inputs[::-1]
        else:
            visited[pending.pop()] = None
    return list(visited)


def find_dependencies(action: SymbolicArray, states: Sequence[State]) -> tuple[list[SymbolicArray], list[State]]:
    """Return the values and states that the action depends on, on this step or a later one."""
    live_states: list[State] = []
    while True:
        values = list_ancestors([action, *(state.after for state in live_states)])
        charge_work(len(values) + len(states))
        dependencies = set(values)
        used_states = [state for state in states if state.before in dependencies]
        if len(used_states) == len(live_states):
            break
        live_states = used_states
    if reasons := {dict(value.attributes)["reason"] for value in values if value.op == "unsupported"}:
        raise InputError(f"The network uses an operation that cannot be converted: {'; '.join(sorted(reasons))}.")
    return values, live_states


def build_graph(
    observations: Sequence[SymbolicArray], action: SymbolicArray, states: Sequence[State] = ()
) -> tuple[Graph, Weights]:
    """Build the graph that computes `action`.

    Args:
        observations: The placeholders of the observation inputs, in order.
        action: The network's output.
        states: The recurrent state. Entries that cannot affect `action` are dropped.

    Returns:
        The graph and its float32 weights.
    """
    action_width = action.size
    action = action.cast("f").reshape(-1)
    values, states = find_dependencies(action, states)
    if len(values) > MAX_NODES:
        raise InputError(f"The network has {len(values)} operations; the limit is {MAX_NODES}.")
    if (literal_size := sum(value.size for value in values if value.op == "literal")) > MAX_LITERAL_ELEMENTS:
        raise InputError(f"The network has {literal_size} constant indices; the limit is {MAX_LITERAL_ELEMENTS}.")
    weights = [value for value in values if value.op == "weight"]
    graph_inputs = [*observations, *(state.before for state in states), *weights]
    value_index = {value: i for i, value in enumerate(graph_inputs)}
    nodes: list[Node] = []

    def add_node(op: str, inputs: Iterable[int], attributes: Iterable[tuple]) -> int:
        nodes.append(Node(op, tuple(inputs), tuple(attributes)))
        return len(graph_inputs) + len(nodes) - 1

    # Observations arrive flat, and the carry is float32 like every other parameter.
    for value in observations:
        value_index[value] = add_node("reshape", [value_index[value]], [("shape", value.shape)])
    for before, _ in states:
        if before.kind != "f":
            value_index[before] = add_node("cast", [value_index[before]], [("dtype", DTYPES[before.kind])])
    for value in values:
        if value.op == "literal":
            value_index[value] = add_node("literal", [], _get_literal_attributes(value))
        elif value not in value_index:
            value_index[value] = add_node(value.op, (value_index[source] for source in value.inputs), value.attributes)
    next_carry = tuple(
        value_index[after] if after.kind == "f" else add_node("cast", [value_index[after]], [("dtype", "float32")])
        for _, after in states
    )
    graph = Graph(
        input_widths=tuple(value.size for value in observations),
        action_width=action_width,
        carry_shapes=tuple(state.before.shape for state in states),
        weight_shapes=tuple(value.shape for value in weights),
        nodes=tuple(nodes),
        action=value_index[action],
        next_carry=next_carry,
    )
    arrays = (np.array(value.sample, np.float32, order="C") for value in graph_inputs[len(observations) :])
    return graph, dict(zip(graph.parameter_shapes, arrays, strict=True))


def _get_literal_attributes(value: SymbolicArray) -> list[tuple]:
    sample = value.sample.clip(-(2**31), 2**31 - 1) if value.kind == "i" else value.sample
    return [("dtype", DTYPES[value.kind]), ("shape", value.shape), ("values", tuple(sample.ravel().tolist()))]
