"""ONNX's operators in terms of the shared functions and layers.

Each takes the node's inputs in order and its attributes by name, so an attribute that is not handled is an error.
Arguments that moved from an attribute to an input between opsets have one parameter that takes either.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import indexing, layers, onnx_layers
from mjx_gauge.policy.network.symbolic import (
    SymbolicArray,
    apply_primitive,
    concatenate,
    create_full,
    get_static,
    make_constant,
    where,
)


def _get_integer(argument: Any) -> int:
    """Return an attribute, or the one element of a constant input."""
    return int(np.ravel(get_static(argument))[0])


def _divide(a: SymbolicArray, b: SymbolicArray) -> SymbolicArray:
    return (a / b).cast("i") if a.kind == b.kind == "i" else a / b


def _reshape(x: SymbolicArray, shape: SymbolicArray, allowzero: int = 0) -> SymbolicArray:
    return x.reshape(*(x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape.get_static())))


def _squeeze(x: SymbolicArray, axes: Any = None) -> SymbolicArray:
    return x.reshape(*x.sample.squeeze(None if axes is None else tuple(get_static(axes))).shape)


def _slice(x: SymbolicArray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> SymbolicArray:
    starts, ends, axes, steps = map(get_static, (starts, ends, axes, steps))
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if step > 0:
            x = indexing.index_along_axis(x, axis, slice(start, end, step))
        else:  # ONNX clamps a start before the axis to 0, where Python gives nothing
            x = indexing.take(x, make_constant(np.arange(x.shape[axis])[max(start, -x.shape[axis]) : end : step]), axis)
    return x


def _split(x: SymbolicArray, split: Any = None, *, num_outputs: int, axis: int = 0) -> list[SymbolicArray]:
    return indexing.split(x, get_static(split) or [math.ceil(x.shape[axis] / num_outputs)] * num_outputs, axis)


def _pad(x: SymbolicArray, pads: Any, value: Any = None, axes: Any = None, mode: Any = "constant") -> SymbolicArray:
    pads = get_static(pads)
    widths = [[0, 0]] * x.ndim
    for i, axis in enumerate(get_static(axes) or range(x.ndim)):
        widths[axis] = pads[i :: len(pads) // 2]
    if mode == "constant":
        # Pad, then crop: a negative width may be larger than the axis.
        growth, cropping = indexing.split_padding(widths)
        return indexing.pad(indexing.pad(x, growth, 0 if value is None else value), cropping)
    return indexing.rearrange(lambda positions: np.pad(positions, widths, mode), x)


def _gather_nd(x: SymbolicArray, indices: SymbolicArray, batch_dims: int = 0) -> SymbolicArray:
    if batch_dims:
        raise NotImplementedError("with batch_dims")
    return indexing.index(x, [indices[..., i] for i in range(indices.shape[-1])], 0)


def _scatter_nd(
    x: SymbolicArray, indices: SymbolicArray, updates: SymbolicArray, reduction: str = "none"
) -> SymbolicArray:
    if reduction != "none":
        raise NotImplementedError(f"with the reduction {reduction}")
    return indexing.assign(x, tuple(np.moveaxis(np.array(indices.get_static()), -1, 0)), updates)


def _scatter(
    x: SymbolicArray, indices: SymbolicArray, updates: SymbolicArray, axis: int = 0, reduction: str = "none"
) -> SymbolicArray:
    if reduction not in ("none", "add"):
        raise NotImplementedError(f"with the reduction {reduction}")
    return indexing.scatter(x, indices, updates, axis, add=reduction == "add")


def _one_hot(indices: SymbolicArray, depth: SymbolicArray, values: SymbolicArray, axis: int = -1) -> SymbolicArray:
    count, indices = _get_integer(depth), indices.unsqueeze(-1)
    hot = f.equal(indices.cast("i"), np.arange(count)) | f.equal(indices, np.arange(-count, 0))
    order = list(range(hot.ndim - 1))
    order.insert(axis % hot.ndim, -1)
    return where(hot, values[1], values[0]).transpose(*order)


def _create_reduction(reduce: Callable[[SymbolicArray, Any, bool], SymbolicArray]) -> Callable[..., SymbolicArray]:
    def convert(x: SymbolicArray, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> SymbolicArray:
        if noop_with_empty_axes and not get_static(axes):
            return reduce(x.reshape(*x.shape, 1), -1, False)
        return reduce(x, get_static(axes), bool(keepdims)).cast(x.kind)

    return convert


def _find_extreme_index(
    op: str, x: SymbolicArray, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> SymbolicArray:
    if select_last_index:
        raise NotImplementedError("with select_last_index")
    return apply_primitive(op, x, axis=axis, keepdims=bool(keepdims))


def _cumsum(x: SymbolicArray, axis: SymbolicArray, exclusive: int = 0, reverse: int = 0) -> SymbolicArray:
    along = _get_integer(axis)
    total = apply_primitive("cumsum", x, axis=along)
    total = f.reduce("sum", x, along, keepdims=True) - total + x if reverse else total
    return total - x if exclusive else total


def _gemm(
    a: SymbolicArray,
    b: SymbolicArray,
    c: SymbolicArray | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> SymbolicArray:
    product = f.apply_scale(layers.matmul(a.swap_axes() if transA else a, b.swap_axes() if transB else b), alpha)
    return product if c is None else product + f.apply_scale(c, beta)


def _log_softmax(x: SymbolicArray, axis: int = -1) -> SymbolicArray:
    """Uses log1p, since ONNX requires relative precision for log probabilities near 0."""
    shifted = x - f.reduce("max", x, axis, keepdims=True)
    is_max = f.equal(shifted, 0)
    tie_count = f.reduce("sum", is_max, axis, keepdims=True) - 1
    remainder = f.reduce("sum", where(is_max, 0, f.exp(shifted)), axis, keepdims=True) + tie_count
    return shifted - apply_primitive("log1p", remainder)


def _apply_to_flattened_axes(softmax: Callable[[SymbolicArray, int], SymbolicArray]) -> Callable[..., SymbolicArray]:
    return lambda x, axis=1: softmax(x.reshape(math.prod(x.shape[:axis]), -1), -1).reshape(*x.shape)


_SAME_UNARY = "Abs Ceil Cos Cosh Erf Exp Floor IsNaN Log Sign Sin Sinh Sqrt Tan Tanh"
_REDUCTIONS = ("max", "mean", "min", "prod", "sum")
_UNARY = {
    **{name: name.lower() for name in _SAME_UNARY.split()},
    **{"Acos": "arccos", "Asin": "arcsin", "Atan": "arctan", "Asinh": "arcsinh", "Atanh": "arctanh"},
    **{"Neg": "negative", "Not": "logical_not", "Round": "rint"},
}
_BINARY = {
    **{"Add": "add", "Sub": "subtract", "Mul": "multiply", "And": "logical_and", "Or": "logical_or"},
    **{"Xor": "logical_xor", "Equal": "equal", "Greater": "greater", "Less": "less"},
    **{"GreaterOrEqual": "greater_equal", "LessOrEqual": "less_equal"},
}

# Until opset 13 these acted on everything from `axis` on.
BEFORE_OPSET_13: dict[str, Callable[..., Any]] = {
    "Softmax": _apply_to_flattened_axes(f.softmax),
    "LogSoftmax": _apply_to_flattened_axes(_log_softmax),
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: f.unary(op) for name, op in _UNARY.items()},
    **{name: f.binary(op) for name, op in _BINARY.items()},
    "Div": _divide,
    "Mod": lambda a, b, fmod=0: f.binary("fmod" if fmod else "mod")(a, b),
    "Pow": lambda x, y: f.power(x, y.sample.item() if y.is_constant and y.ndim == 0 else y).cast(x.kind),
    "Reciprocal": lambda x: 1 / x,
    "Max": lambda *parts: functools.reduce(f.maximum, parts),
    "Min": lambda *parts: functools.reduce(f.minimum, parts),
    "Sum": lambda *parts: functools.reduce(f.binary("add"), parts),
    "Mean": lambda *parts: functools.reduce(f.binary("add"), parts) / len(parts),
    "Clip": lambda x, min=None, max=None: f.clip(x, min, max),
    "Where": where,
    "IsInf": lambda x, detect_negative=1, detect_positive=1: (
        f.is_inf(x) & where(x > 0, detect_positive, detect_negative)
    ),
    # Activations
    "Celu": f.celu,
    "Elu": f.elu,
    "Gelu": f.gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: f.hard_sigmoid(x, alpha, beta),
    "HardSwish": f.hard_swish,
    "LeakyRelu": lambda x, alpha=0.01: f.leaky_relu(x, alpha),
    "LogSoftmax": _log_softmax,
    "Mish": f.mish,
    "PRelu": f.leaky_relu,
    "Relu": f.relu,
    "Selu": lambda x, alpha=f.SELU_ALPHA, gamma=f.SELU_SCALE: f.elu(x, alpha, gamma),
    "Sigmoid": f.sigmoid,
    "Softmax": f.softmax,
    "Softplus": f.softplus,
    "Softsign": f.softsign,
    "Swish": lambda x, alpha=1.0: x * f.sigmoid(f.apply_scale(x, alpha)),
    "ThresholdedRelu": lambda x, alpha=1.0: where(x > alpha, x, 0),
    # Reductions
    **{f"Reduce{op.title()}": _create_reduction(functools.partial(f.reduce, op)) for op in _REDUCTIONS},
    "ReduceL1": _create_reduction(lambda x, axes, keepdims: f.norm(x, 1, axes, keepdims)),
    "ReduceL2": _create_reduction(lambda x, axes, keepdims: f.norm(x, 2, axes, keepdims)),
    "ReduceSumSquare": _create_reduction(lambda x, axes, keepdims: f.reduce("sum", x * x, axes, keepdims)),
    "ReduceLogSumExp": _create_reduction(f.log_sum_exp),
    "ArgMax": functools.partial(_find_extreme_index, "argmax"),
    "ArgMin": functools.partial(_find_extreme_index, "argmin"),
    "CumSum": _cumsum,
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: indexing.top_k(x, _get_integer(k), axis, largest),
    # Constants and shapes
    "Constant": lambda **attribute: make_constant(*attribute.values()),
    "ConstantOfShape": lambda shape, value=0.0: create_full(shape.get_static(), value),
    "Range": lambda start, limit, delta: make_constant(np.arange(*map(get_static, (start, limit, delta)))),
    "Shape": lambda x, start=0, end=None: make_constant(np.array(x.shape[start:end], int)),
    "Size": lambda x: make_constant(x.size),
    # `onnx_graph` converts each result to its output type.
    "Cast": lambda x, to, saturate=1, round_mode="up": x,
    "CastLike": lambda x, like, saturate=1, round_mode="up": x.cast(like.kind),
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Squeeze": _squeeze,
    "Unsqueeze": lambda x, axes: x.reshape(*np.expand_dims(x.sample, get_static(axes)).shape),
    "Transpose": lambda x, perm=None: x.transpose(*(perm or reversed(range(x.ndim)))),
    "Expand": lambda x, shape: x.broadcast(np.broadcast_shapes(x.shape, shape.get_static())),
    # Copies
    "Concat": lambda *parts, axis: concatenate(parts, axis),
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    "Tile": lambda x, repeats: indexing.tile(x, repeats.get_static()),
    "Trilu": lambda x, k=0, upper=1: f.triangle(x, _get_integer(k), upper),
    "Gather": lambda x, indices, axis=0: indexing.take(x, indices, axis),
    "GatherElements": lambda x, indices, axis=0: indexing.gather(x, indices, axis),
    "GatherND": _gather_nd,
    "NonZero": lambda x: make_constant(np.array(np.nonzero(x.get_static()))),
    "OneHot": _one_hot,
    "ScatterElements": _scatter,
    "ScatterND": _scatter_nd,
    # Noise, at its mean
    "Dropout": lambda x, ratio=None, training=None, seed=0: (x, create_full(x.shape, True)),
    "RandomNormal": lambda shape, mean=0.0, **_: create_full(shape, mean),
    "RandomNormalLike": lambda x, mean=0.0, **_: create_full(x.shape, mean),
    "RandomUniform": lambda shape, low=0.0, high=1.0, **_: create_full(shape, (low + high) / 2),
    "RandomUniformLike": lambda x, low=0.0, high=1.0, **_: create_full(x.shape, (low + high) / 2),
    # Layers
    "Gemm": _gemm,
    "MatMul": layers.matmul,
    "Einsum": lambda *operands, equation: layers.einsum(equation, operands),
    **onnx_layers.OPERATORS,
}
