"""ONNX's convolution, pooling, normalising, recurrent and attention operators; `onnx_ops` has the conventions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import layers
from mjx_gauge.policy.network.indexing import split
from mjx_gauge.policy.network.symbolic import SymbolicArray, as_symbolic, stack

Sizes = Sequence[int] | None

_RECURRENT = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


def _resolve_window(
    x: SymbolicArray,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> layers.Window:
    rank = len(kernel_shape)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if auto_pad.startswith("SAME"):
        for i, (size, width, step, gap) in enumerate(zip(x.shape[2:], kernel_shape, strides, dilations, strict=True)):
            total = max((math.ceil(size / step) - 1) * step + (width - 1) * gap + 1 - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            padding[i] = (before, total - before)
    return layers.Window(kernel_shape, strides, padding, dilations)


def _apply_convolution(x: SymbolicArray, weight: SymbolicArray, bias: Any = None, group: int = 1, **window: Any) -> Any:
    window["kernel_shape"] = weight.shape[2:]
    return layers.convolution(x, weight, bias, _resolve_window(x, **window), group)


def _apply_pool(
    op: str, x: SymbolicArray, ceil_mode: int = 0, count_include_pad: int = 0, storage_order: int = 0, **window: Any
) -> SymbolicArray:
    if ceil_mode:
        raise NotImplementedError("with ceil_mode")
    pool = functools.partial(layers.pool, op, window=_resolve_window(x, **window))
    return pool(x) if op == "max" or count_include_pad else pool(x) / pool(as_symbolic(np.ones(x.shape)))


def _apply_batch_norm(
    x: SymbolicArray,
    *statistics: SymbolicArray,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> SymbolicArray:
    if training_mode or not spatial:
        raise NotImplementedError("in training mode")
    return layers.batch_norm(x, statistics, epsilon)


def _apply_recurrent(
    kind: str,
    x: SymbolicArray,
    weights: SymbolicArray,
    recurrent_weights: SymbolicArray,
    biases: SymbolicArray | None = None,
    lengths: SymbolicArray | None = None,
    *initial: SymbolicArray | None,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    linear_before_reset: int = 0,
    activations: Sequence[str] = (),
    input_forget: int = 0,
) -> list[SymbolicArray]:
    """Return all outputs (time, directions, batch, hidden), then each final state (directions, batch, hidden)."""
    count = 2 if kind == "LSTM" else 1
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if activations and [name.lower() for name in activations] != _RECURRENT[kind] * len(backwards):
        raise NotImplementedError(f"with the activations {', '.join(activations)}")
    if layout or input_forget or any(peephole is not None for peephole in initial[count:]):
        raise NotImplementedError("with layout, input_forget or peepholes")
    if lengths is not None and set(lengths.get_static()) != {x.shape[0]}:
        raise NotImplementedError("with padded sequences")
    zeros = as_symbolic(np.zeros((len(backwards), x.shape[1], recurrent_weights.shape[-1])))
    starts = [zeros if start is None else start for start in (*initial, None, None)[:count]]
    biases = as_symbolic(np.zeros((len(backwards), 2 * weights.shape[1]))) if biases is None else biases
    mode, order = {"LSTM": ("lstm", "iofg"), "GRU": ("gru", "zrn"), "RNN": ("rnn_tanh", None)}[kind]
    results = []
    for d, backward in enumerate(backwards):
        input_bias, bias = split(biases[d], [weights.shape[1]] * 2)
        parameters = weights[d], recurrent_weights[d], input_bias, bias
        cell = layers.RecurrentCell(mode, *parameters, order=order, reset_after_linear=bool(linear_before_reset))
        results.append(cell.unroll(x, [start[d] for start in starts], backward))
    sequences, final_states = zip(*results, strict=True)
    return [stack(sequences, 1), *(stack(states, 0) for states in zip(*final_states, strict=True))]


def _apply_attention(
    query: SymbolicArray,
    key: SymbolicArray,
    value: SymbolicArray,
    mask: SymbolicArray | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
) -> SymbolicArray:
    if softcap or q_num_heads != kv_num_heads:
        raise NotImplementedError("with softcap or grouped queries")
    if mask is not None and mask.shape[-1] != key.shape[-2]:
        raise NotImplementedError("with a mask shorter than the keys")
    if query.ndim == 3:  # (batch, tokens, heads * features)
        return layers.multi_head_attention(query, key, value, q_num_heads, mask, causal=bool(is_causal), scale=scale)
    return layers.attention(query, key, value, mask, bool(is_causal), scale)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv": _apply_convolution,
    "MaxPool": functools.partial(_apply_pool, "max"),
    "AveragePool": functools.partial(_apply_pool, "mean"),
    "GlobalMaxPool": lambda x: f.reduce("max", x, range(2, x.ndim), keepdims=True),
    "GlobalAveragePool": lambda x: f.reduce("mean", x, range(2, x.ndim), keepdims=True),
    "BatchNormalization": _apply_batch_norm,
    "GroupNormalization": lambda x, scale, shift, num_groups, epsilon=1e-5, stash_type=1: layers.group_norm(
        x, num_groups, scale, shift, epsilon
    ),
    "InstanceNormalization": lambda x, scale, shift, epsilon=1e-5: layers.group_norm(
        x, x.shape[1], scale, shift, epsilon
    ),
    "LayerNormalization": lambda x, scale, shift=None, axis=-1, epsilon=1e-5, stash_type=1: layers.layer_norm(
        x, range(axis % x.ndim, x.ndim), scale, shift, epsilon
    ),
    "RMSNormalization": lambda x, scale, axis=-1, epsilon=1e-5, stash_type=1: layers.rms_norm(
        x, range(axis % x.ndim, x.ndim), scale, epsilon
    ),
    "LpNormalization": lambda x, axis=-1, p=2: x / f.maximum(f.norm(x, p, axis, keepdims=True), 1e-30),
    "Attention": _apply_attention,
    **{kind: functools.partial(_apply_recurrent, kind) for kind in _RECURRENT},
}
