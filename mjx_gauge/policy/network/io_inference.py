"""Which of a network's inputs are observations, which output is the action, and which pairs are recurrent state."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.graph import Graph, Weights
from mjx_gauge.policy.network.graph_builder import State, build_graph, create_state, find_dependencies
from mjx_gauge.policy.network.io import NetworkIO, Port, ReadOptions
from mjx_gauge.policy.network.symbolic import SymbolicArray

_ACTION_NAMES = {"action", "actions", "continuous_actions", "deterministic_continuous_actions", "action_mean"}
_STATE_WORDS = {"h", "c", "hx", "cx", "hn", "cn", "hid", "hidden", "cell", "carry", "memory", "rnn", "lstm", "gru"}
_DIRECTION_WORDS = {"in", "out", "input", "output", "prev", "next", "new", "old"}


class NamedValue(NamedTuple):
    name: str
    value: SymbolicArray


class IORoles(NamedTuple):
    """Indices into a network's inputs and outputs."""

    observations: tuple[int, ...]
    action: int
    state: tuple[tuple[int, int], ...]


@dataclasses.dataclass(frozen=True)
class Program:
    """A network as its file defines it, before its inputs and outputs have roles."""

    inputs: Sequence[NamedValue]
    outputs: Sequence[NamedValue]
    internal: Sequence[State] = ()  # recurrent state that is stored inside the network

    def list_states(self, pairs: Sequence[tuple[int, int]]) -> list[State]:
        """Return the internal states, and one for each (input index, output index) of `pairs`."""
        endpoints = [(self.inputs[i].value, self.outputs[j].value) for i, j in pairs]
        return [*self.internal, *(create_state(*pair) for pair in endpoints)]

    def build_graph(self, roles: IORoles) -> tuple[Graph, Weights]:
        """Return the graph and the weights that compute the action, with the ports in `roles`."""
        observations = [self.inputs[i].value for i in roles.observations]
        return build_graph(observations, self.outputs[roles.action].value, self.list_states(roles.state))

    def make_role_error(self, problem: str) -> InputError:
        """Return an error that states `problem` and lists the inputs and outputs."""
        inputs, outputs = (
            "".join(f"\n  {i}: {name} {list(value.shape)}" for i, (name, value) in enumerate(ports))
            for ports in (self.inputs, self.outputs)
        )
        return InputError(
            f"{problem}\nInputs:{inputs}\nOutputs:{outputs}\nIn the contract, give their roles by name or position: "
            "`network: {observations: [...], action: N, state: [[IN, OUT]]}`."
        )


def _split_words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def is_state_name(name: str) -> bool:
    """Return whether a word of `name` denotes recurrent state."""
    return not _STATE_WORDS.isdisjoint(_split_words(name))


def is_vector(shape: Sequence[int]) -> bool:
    """Return whether at most one axis of `shape` is longer than 1."""
    return sum(size != 1 for size in shape) <= 1


def find_port_index(port: Port, names: Sequence[str]) -> int | None:
    """Return the index in `names` of `port`, a name or an index, or None if it is absent."""
    if isinstance(port, str):
        return names.index(port) if port in names else None
    return port if 0 <= port < len(names) else None


def infer_io_roles(program: Program, options: ReadOptions) -> IORoles:
    """Return the roles that `options.io` gives, and infer the others. An ambiguous role raises InputError."""
    io = options.io or NetworkIO()
    inputs, outputs = program.inputs, program.outputs

    def require_port_index(port: Port, ports: Sequence[NamedValue]) -> int:
        index = find_port_index(port, [name for name, _ in ports])
        if index is None:
            raise program.make_role_error(f"The network has no {'input' if ports is inputs else 'output'} {port!r}.")
        return index

    observations = [require_port_index(port, inputs) for port in io.observations or ()]
    action = None if io.action is None else require_port_index(io.action, outputs)
    if io.state is None:
        state = _pair_state(program, observations, action)
    else:
        state = [(require_port_index(pair[0], inputs), require_port_index(pair[1], outputs)) for pair in io.state]
    for state_input, state_output in state:
        if inputs[state_input].value.size != outputs[state_output].value.size:
            raise program.make_role_error(
                f"Output {state_output} cannot be fed back to input {state_input}: their sizes differ."
            )
    assigned_inputs = [*observations, *(state_input for state_input, _ in state)]
    if len(set(assigned_inputs)) < len(assigned_inputs):
        raise program.make_role_error("An input is given two roles.")
    free_outputs = [i for i in range(len(outputs)) if i != action and i not in dict(state).values()]
    if action is None:
        action = _choose_action(program, free_outputs, options.action_width)
        free_outputs.remove(action)
    if not is_vector(outputs[action].value.shape):
        raise InputError(
            f"The network's action has shape {list(outputs[action].value.shape)}. Export it for one robot, with a "
            "batch of 1 or of any size."
        )

    dependencies = set(find_dependencies(outputs[action].value, program.list_states(state))[0])
    free_inputs = [i for i, port in enumerate(inputs) if i not in assigned_inputs and port.value in dependencies]
    for i in free_inputs:
        name, value = inputs[i]
        has_matching_output = io.state is None and any(outputs[j].value.shape == value.shape for j in free_outputs)
        if observations or value.kind != "f" or (len(free_inputs) > 1 and (has_matching_output or is_state_name(name))):
            raise program.make_role_error(f"Cannot tell what the network's input {i} ({name}) is for.")
    # A network that ignores its observation still has a width.
    observations = observations or free_inputs or [i for i in range(len(inputs)) if i not in assigned_inputs][:1]
    if not observations:
        raise program.make_role_error("The network has no input for the observation.")
    return IORoles(tuple(observations), action, tuple(state))


def _pair_state(program: Program, observations: Sequence[int], action: int | None) -> list[tuple[int, int]]:
    """Pair `h_in` with `h_out` and the like, then inputs named as state with the outputs of their shape, in order."""

    def get_stem(name: str) -> list[str]:
        return [word for word in _split_words(name) if word not in _DIRECTION_WORDS]

    inputs = {i: port for i, port in enumerate(program.inputs) if i not in observations}
    outputs = {i: port for i, port in enumerate(program.outputs) if i != action and port.name not in _ACTION_NAMES}
    pairs = []
    for i, (name, value) in list(inputs.items()):
        matches = [
            j for j, port in outputs.items() if get_stem(port.name) == get_stem(name) and port.value.size == value.size
        ]
        if len(matches) == 1 and len(program.inputs) > 1 and any(map(str.isalpha, get_stem(name))):
            pairs.append((i, matches[0]))
            del inputs[i], outputs[matches[0]]
    state_shapes = {i: port.value.shape for i, port in inputs.items() if is_state_name(port.name)}
    for shape in set(state_shapes.values()):
        state_input = [i for i in state_shapes if state_shapes[i] == shape]
        state_output = [j for j, port in outputs.items() if port.value.shape == shape]
        if len(state_input) == len(state_output):
            pairs += zip(state_input, state_output, strict=True)
    return sorted(pairs)


def _choose_action(program: Program, free_outputs: Sequence[int], action_width: int | None) -> int:
    named_as_action = [i for i in free_outputs if program.outputs[i].name in _ACTION_NAMES]
    action_sized = [i for i in free_outputs if program.outputs[i].value.size == action_width]
    for candidates in (free_outputs, named_as_action, action_sized):
        if len(candidates) == 1:
            return candidates[0]
    raise program.make_role_error("Cannot tell which of the network's outputs is the action.")
