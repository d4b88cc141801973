"""Dense, normalising, convolutional, recurrent and attention layers, written once in primitives for every reader."""

import itertools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network.indexing import pad, rearrange, split
from mjx_gauge.policy.network.symbolic import SymbolicArray, apply_primitive, as_symbolic, concatenate, stack, where


def matmul(a: SymbolicArray, b: SymbolicArray) -> SymbolicArray:
    """Multiply matrices, so that under `vmap` a product with a weight is a plain (num_envs, in) x (in, out).

    Args:
        a, b: As for `np.matmul`.

    Returns:
        The product.
    """
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if not (a.size and b.size):
        return as_symbolic(0).cast(a.kind).broadcast(shape)
    a, b = a.reshape(1, -1) if a.ndim == 1 else a, b.reshape(-1, 1) if b.ndim == 1 else b
    if a.is_constant and not b.is_constant:
        return matmul(b.swap_axes(), a.swap_axes()).swap_axes().reshape(*shape)
    if math.prod(b.shape[:-2]) == 1:
        rows = a.reshape(-1) if a.size == a.shape[-1] else a.reshape(-1, a.shape[-1])
        return apply_primitive("matmul", rows, b.reshape(*b.shape[-2:])).reshape(*shape)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.broadcast((*batch, *x.shape[-2:])).reshape(-1, *x.shape[-2:]) for x in (a, b))
    return apply_primitive("matmul", a, b).reshape(*shape)


def einsum(equation: str, operands: Sequence[SymbolicArray]) -> SymbolicArray:
    """As `np.einsum`, with one matrix product for each further operand."""
    input_spec, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:  # the output has the broadcast axes, then the letters that occur once
        output = "..." + "".join(letter for letter in sorted(string.ascii_letters) if equation.count(letter) == 1)
    terms = input_spec.split(",")
    # The axes of an ellipsis are labelled with digits, from the last one.
    ranks = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    terms = [term.replace("...", string.digits[:rank][::-1]) for term, rank in zip(terms, ranks, strict=True)]
    output = output.replace("...", string.digits[: max(ranks)][::-1])
    operands, terms = zip(*map(_extract_diagonals, operands, terms), strict=True)  # type: ignore[assignment]

    def group_axes(x: SymbolicArray, term: str, *groups: str) -> SymbolicArray:
        """Sum over the axes in no group, and merge each group's axes."""
        kept_labels = "".join(groups)
        if summed_axes := [i for i, letter in enumerate(term) if letter not in kept_labels]:
            x, term = f.reduce("sum", x, summed_axes), "".join(letter for letter in term if letter in kept_labels)
        x = x.broadcast([size[letter] for letter in term]).transpose(*map(term.index, kept_labels))
        return x.reshape(*(math.prod(size[letter] for letter in group) for group in groups))

    size = dict(sorted(p for x, t in zip(operands, terms, strict=True) for p in zip(t, x.shape, strict=True)))
    x, term = operands[0], terms[0]
    for i, (y, other) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        remaining_labels = output + "".join(terms[i:])
        batch = "".join(c for c in term if c in other and c in remaining_labels)
        inner = "".join(c for c in term if c in other and c not in remaining_labels)
        rows = "".join(c for c in term if c not in other and c in remaining_labels)
        columns = "".join(c for c in other if c not in term and c in remaining_labels)
        x = matmul(group_axes(x, term, batch, rows, inner), group_axes(y, other, batch, inner, columns))
        term = batch + rows + columns
        x = x.reshape(*(size[letter] for letter in term))
    return group_axes(x, term, *output)


def _extract_diagonals(x: SymbolicArray, term: str) -> tuple[SymbolicArray, str]:
    """Return an operand of `einsum` and its labels, with one axis for each label that `term` repeats."""
    labels = "".join(dict.fromkeys(term))
    if labels == term:
        return x, term
    return rearrange(lambda indices: np.einsum(indices, list(map(labels.index, term)), range(len(labels))), x), labels


def affine(x: SymbolicArray, scale: SymbolicArray | None, shift: SymbolicArray | None) -> SymbolicArray:
    """Return `x` times `scale` plus `shift`, each of which may be None."""
    x = x if scale is None else x * scale
    return x if shift is None else x + shift


def linear(x: SymbolicArray, weight: SymbolicArray, bias: SymbolicArray | None = None) -> SymbolicArray:
    """x (..., in), weight (out, in), bias (out,)."""
    return affine(matmul(x, weight.swap_axes()), None, bias)


def layer_norm(
    x: SymbolicArray, axes: Sequence[int], scale: SymbolicArray | None, shift: SymbolicArray | None, eps: float
) -> SymbolicArray:
    """Normalise an array to zero mean and unit variance.

    Args:
        x: The array.
        axes: The axes of the statistics.
        scale, shift: Applied afterwards, unless None.
        eps: Added to the variance.

    Returns:
        An array like `x`.
    """
    return affine(rms_norm(x - f.reduce("mean", x, axes, keepdims=True), axes, scale, eps), None, shift)


def rms_norm(x: SymbolicArray, axes: Sequence[int], scale: SymbolicArray | None, eps: float) -> SymbolicArray:
    """As `layer_norm`, without subtracting the mean."""
    return affine(x / f.sqrt(f.reduce("mean", x * x, axes, keepdims=True) + eps), scale, None)


def _reshape_per_channel(x: SymbolicArray, vector: Any) -> Any:
    return None if vector is None else vector.reshape(-1, *(1,) * (x.ndim - 2))


def batch_norm(x: SymbolicArray, statistics: Sequence[Any], eps: float) -> SymbolicArray:
    """Normalise an array with stored statistics.

    Args:
        x: (batch, channels, ...).
        statistics: The scale, the shift, the mean and the variance, (channels,) each. The first two may be None.
        eps: Added to the variance.

    Returns:
        An array like `x`.
    """
    scale, shift, mean, variance = statistics
    gain = affine(1 / f.sqrt(variance + eps), scale, None)
    return affine(x - _reshape_per_channel(x, mean), _reshape_per_channel(x, gain), _reshape_per_channel(x, shift))


def group_norm(
    x: SymbolicArray, groups: int, scale: SymbolicArray | None, shift: SymbolicArray | None, eps: float
) -> SymbolicArray:
    """As `layer_norm`, over each of `groups` groups of the channels of `x` (batch, channels, ...)."""
    normalized = layer_norm(x.reshape(x.shape[0], groups, -1), [-1], None, None, eps).reshape(*x.shape)
    return affine(normalized, _reshape_per_channel(x, scale), _reshape_per_channel(x, shift))


class Window(NamedTuple):
    """How a kernel slides over the last axes of an array. Each field has one item for each of those axes."""

    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[tuple[int, int]]  # before and after
    dilation: Sequence[int]


def extract_windows(x: SymbolicArray, window: Window, fill: float = 0.0) -> list[SymbolicArray]:
    """Return the input of each tap of `window`, (..., *output size), from `x` padded with `fill`."""
    kernel, stride, padding, dilation = window
    x = pad(x, [(0, 0)] * (x.ndim - len(kernel)) + list(padding), fill)
    taps = [
        [slice(tap * tap_spacing, size - (width - 1 - tap) * tap_spacing, step) for tap in range(width)]
        for size, width, step, tap_spacing in zip(x.shape[-len(kernel) :], kernel, stride, dilation, strict=True)
    ]
    return [x[(..., *key)] for key in itertools.product(*taps)]


def convolution(x: SymbolicArray, weight: SymbolicArray, bias: Any, window: Window, groups: int) -> SymbolicArray:
    """Convolve as matrix products, since XLA's CPU convolution is slow.

    Args:
        x: (batch, in, *size).
        weight: (out, in / groups, *kernel).
        bias: (out,) or None.
        window: Has the kernel size of `weight`.
        groups: The number of independent groups of channels.

    Returns:
        (batch, out, *output size).
    """
    taps = extract_windows(x, window)
    batch, _, *size = taps[0].shape
    # (groups, batch * positions, taps * in / groups) x (groups, taps * in / groups, out / groups)
    patches = concatenate([tap.reshape(batch, groups, weight.shape[1], -1).transpose(1, 0, 3, 2) for tap in taps], -1)
    kernels = weight.reshape(groups, -1, weight.shape[1], len(taps)).transpose(0, 3, 2, 1)
    y = matmul(patches.reshape(groups, -1, patches.shape[-1]), kernels.reshape(groups, patches.shape[-1], -1))
    y = y.reshape(groups, batch, math.prod(size), -1).transpose(1, 0, 3, 2).reshape(batch, -1, *size)
    return affine(y, None, _reshape_per_channel(y, bias))


def pool(op: str, x: SymbolicArray, window: Window) -> SymbolicArray:
    """Return (..., *output size) the result of `op`, "max" or "mean", on each `window` of `x`. A mean pads with 0."""
    return f.reduce(op, stack(extract_windows(x, window, -math.inf if op == "max" else 0.0), 0), 0)


class RecurrentCell(NamedTuple):
    """One layer and direction of a recurrent network. Its state is [hidden], or [hidden, cell] for an LSTM.

    Attributes:
        mode: "lstm", "gru", "rnn_tanh" or "rnn_relu".
        input_weight, input_bias: Project the input to (..., gates * hidden).
        weight, bias: Project the hidden state likewise.
        output_weight: Projects the next hidden state of an LSTM.
        order: That of the gates, if it is not torch's "ifgo" or "rzn".
        reset_after_linear: Whether a GRU's reset gate follows `weight`, as in torch.
    """

    mode: str
    input_weight: SymbolicArray
    weight: SymbolicArray
    input_bias: SymbolicArray | None = None
    bias: SymbolicArray | None = None
    output_weight: SymbolicArray | None = None
    order: str | None = None
    reset_after_linear: bool = True

    def step(self, x: SymbolicArray, state: list[SymbolicArray]) -> list[SymbolicArray]:
        """Return the `state` after the input `x` (..., in)."""
        return self._update_state(linear(x, self.input_weight, self.input_bias), state)

    def unroll(self, x: SymbolicArray, state: list[SymbolicArray], is_reversed: bool) -> tuple[SymbolicArray, list]:
        """Return (time, batch, hidden) the outputs for `x` (time, batch, in), and the final `state`."""
        projected, outputs = linear(x, self.input_weight, self.input_bias), []
        for time in sorted(range(x.shape[0]), reverse=is_reversed):
            state = self._update_state(projected[time], state)
            outputs.append(state[0])
        return stack(outputs[::-1] if is_reversed else outputs, 0), state

    def _update_state(self, projected: SymbolicArray, state: list[SymbolicArray]) -> list[SymbolicArray]:
        hidden, recurrent = state[0], linear(state[0], self.weight, self.bias)
        if self.mode == "lstm":
            gate = dict(zip(self.order or "ifgo", split(projected + recurrent, [state[1].shape[-1]] * 4), strict=True))
            cell = f.sigmoid(gate["f"]) * state[1] + f.sigmoid(gate["i"]) * f.tanh(gate["g"])
            hidden = f.sigmoid(gate["o"]) * f.tanh(cell)
            return [linear(hidden, self.output_weight) if self.output_weight else hidden, cell]
        if self.mode != "gru":
            return [(f.tanh if self.mode == "rnn_tanh" else f.relu)(projected + recurrent)]
        sizes = [hidden.shape[-1]] * 3
        x, h = (dict(zip(self.order or "rzn", split(y, sizes), strict=True)) for y in (projected, recurrent))
        reset, update = f.sigmoid(x["r"] + h["r"]), f.sigmoid(x["z"] + h["z"])
        if self.reset_after_linear:
            gated = reset * h["n"]
        else:
            gated = linear(reset * hidden, split(self.weight, sizes, 0)[2], self.bias and split(self.bias, sizes)[2])
        candidate = f.tanh(x["n"] + gated)
        return [candidate + update * (hidden - candidate)]


def attention(
    query: SymbolicArray,
    key: SymbolicArray,
    value: SymbolicArray,
    mask: SymbolicArray | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> SymbolicArray:
    """Compute scaled dot-product attention.

    Args:
        query, key, value: (..., tokens, features).
        mask: If boolean, true where attention is allowed. A float one is added to the scores.
        causal: Whether a token attends only to itself and earlier ones.
        scale: On the scores. By default the inverse root of the number of features.

    Returns:
        (..., query tokens, value features), which is zero for a query that may attend to no key.
    """
    scores = matmul(query, key.swap_axes()) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        scores = where(as_symbolic(np.tri(*scores.shape[-2:], dtype=bool)), scores, -math.inf)
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.kind == "b" else scores + mask
    return matmul(f.softmax(scores) if mask is None else f.safe_softmax(scores), value)


def multi_head_attention(
    query: SymbolicArray,
    key: SymbolicArray,
    value: SymbolicArray,
    head_count: int,
    mask: SymbolicArray | None = None,
    **options: Any,
) -> SymbolicArray:
    """As `attention` with `head_count` heads, for projected arrays of (batch, tokens, heads * features)."""
    query, key, value = (x.reshape(*x.shape[:2], head_count, -1).swap_axes(1, 2) for x in (query, key, value))
    attended = attention(query, key, value, mask, **options).swap_axes(1, 2)
    return attended.reshape(*attended.shape[:2], -1)
