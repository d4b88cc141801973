"""ATen's recurrent layers and cells, unrolled over time. Each takes its operation's arguments in order."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from mjx_gauge.policy.network.aten_layers import validate_shape
from mjx_gauge.policy.network.layers import RecurrentCell
from mjx_gauge.policy.network.symbolic import SymbolicArray, concatenate, stack

_MODES = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _validate_state(cell: RecurrentCell, x: SymbolicArray, state: Sequence[SymbolicArray]) -> None:
    for part in state:
        validate_shape("batch size", part.shape[:-1], x.shape[-2:-1])
    if cell.mode == "lstm":
        validate_shape("cell size", state[1].shape[-1:], [cell.input_weight.shape[0] // 4])


def _apply_cell(mode: str, x: SymbolicArray, state: Any, *parameters: Any) -> Any:
    validate_shape("rank", [x.ndim], [2])
    cell, state = RecurrentCell(mode, *parameters), state if mode == "lstm" else [state]
    _validate_state(cell, x, state)
    return tuple(cell.step(x, state)) if mode == "lstm" else cell.step(x, state)[0]


def _apply_recurrent_layers(
    mode: str,
    x: SymbolicArray,
    initial_state: Any,
    parameters: Sequence[Any],
    has_biases: bool,
    layer_count: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[SymbolicArray, ...]:
    """Return the output of every time step, then the final state. A state is (layers * directions, batch, hidden)."""
    if not isinstance(has_biases, bool):
        raise NotImplementedError("on a packed sequence")
    states = initial_state if mode == "lstm" else [initial_state]
    direction_count = 2 if is_bidirectional else 1
    cell_count = int(layer_count) * direction_count
    validate_shape("rank", [x.ndim], [3])
    for part in states:
        validate_shape("rank and layer count", [part.ndim, part.shape[0]], [3, cell_count])
    x, final_states = x.swap_axes(0, 1) if is_batch_first else x, list[list[SymbolicArray]]()
    cell_parameters = itertools.batched(parameters, len(parameters) // cell_count)
    for _ in range(layer_count):
        outputs = []
        for is_reversed in (False, True)[:direction_count]:
            input_weight, weight, *others = next(cell_parameters)
            cell = RecurrentCell(mode, input_weight, weight, *(others if has_biases else (None, None, *others)))
            _validate_state(cell, x, state := [part[len(final_states)] for part in states])
            output, state = cell.unroll(x, state, is_reversed)
            outputs.append(output)
            final_states.append(state)
        x = concatenate(outputs, -1)
    return x.swap_axes(0, 1) if is_batch_first else x, *(stack(parts, 0) for parts in zip(*final_states, strict=True))


RECURRENT_OPERATORS: dict[str, Callable[..., Any]] = {
    **{mode: functools.partial(_apply_recurrent_layers, mode) for mode in _MODES},
    **{f"{mode}_cell": functools.partial(_apply_cell, mode) for mode in _MODES},
}
