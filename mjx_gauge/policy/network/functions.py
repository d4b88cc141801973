"""Activations, reductions and other array functions, written once in primitives for every reader."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network.symbolic import (
    SymbolicArray,
    apply_elementwise,
    apply_primitive,
    as_symbolic,
    normalize_axis,
    where,
)

Axes = Sequence[int] | int | None

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def unary(op: str) -> Callable[[SymbolicArray], SymbolicArray]:
    """Return the function that applies the primitive `op` to one array, as floats unless `op` keeps the type."""
    keeps_kind = op in ("abs", "negative", "sign", "logical_not")
    return lambda x: apply_primitive(op, x if keeps_kind else x.promote("f"))


def binary(op: str) -> Callable[[Any, Any], SymbolicArray]:
    """Return the function that applies the primitive `op` to two operands, with broadcasting."""
    return lambda a, b: apply_elementwise(op, a, b)


exp, log, sqrt, tanh, absolute = (unary(op) for op in ("exp", "log", "sqrt", "tanh", "abs"))
is_nan, is_inf, logical_not = (unary(op) for op in ("isnan", "isinf", "logical_not"))
maximum, minimum, equal, not_equal = (binary(op) for op in ("maximum", "minimum", "equal", "not_equal"))


def clip(x: SymbolicArray, low: Any = None, high: Any = None) -> SymbolicArray:
    """Clamp `x` from `low` to `high`. None is no bound."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def power(x: Any, exponent: Any) -> SymbolicArray:
    """Return `x` to the power `exponent`."""
    if not isinstance(exponent, SymbolicArray) and exponent in (1, 2):
        return x * x if exponent == 2 else x
    return apply_elementwise("power", as_symbolic(x).promote("f"), exponent)


def reduce(op: str, x: SymbolicArray, axes: Axes = None, keepdims: bool = False) -> SymbolicArray:
    """Reduce an array.

    Args:
        op: sum, prod, max, min or mean.
        x: The array.
        axes: None for all.
        keepdims: Whether the reduced axes stay, with length 1.

    Returns:
        The reduced array.
    """
    axes = [axes] if isinstance(axes, int) else axes or range(x.ndim)
    axes = tuple(sorted(normalize_axis(axis, x.ndim) for axis in axes)) if x.ndim else ()
    if op == "mean":
        return reduce("sum", x, axes, keepdims) / math.prod(x.shape[axis] for axis in axes)
    return apply_primitive(op, x.promote("i"), axis=axes, keepdims=bool(keepdims))


def conjugate(x: SymbolicArray) -> SymbolicArray:
    """Return the complex conjugate of `x`, which is `x` itself if it is real."""
    return as_symbolic(x.get_constant().conj()) if x.kind == "c" else x


def _square_magnitude(x: SymbolicArray) -> SymbolicArray:
    return (x * conjugate(x)).cast("f") if x.kind == "c" else x * x


def variance(x: SymbolicArray, axes: Axes = None, keepdims: bool = False, correction: float = 0) -> SymbolicArray:
    """Return the variance of `x` over `axes`, with `correction` fewer degrees of freedom than elements."""
    total = reduce("sum", _square_magnitude(x - reduce("mean", x, axes, keepdims=True)), axes, keepdims)
    return total / max(x.size // (total.size or 1) - correction, 0)


def norm(x: SymbolicArray, order: float = 2, axes: Axes = None, keepdims: bool = False) -> SymbolicArray:
    """Return the vector norm of `order` of `x` over `axes`."""
    if order == 2:
        return sqrt(reduce("sum", _square_magnitude(x), axes, keepdims))
    if math.isinf(order):
        return reduce("max" if order > 0 else "min", absolute(x), axes, keepdims)
    return power(reduce("sum", power(absolute(x), order), axes, keepdims), 1 / order)


def softmax(x: SymbolicArray, axis: int = -1) -> SymbolicArray:
    """Return the softmax of `x` along `axis`."""
    weights = exp(x - reduce("max", x, axis, keepdims=True))
    return weights / reduce("sum", weights, axis, keepdims=True)


def safe_softmax(x: SymbolicArray, axis: int = -1) -> SymbolicArray:
    """Return the softmax of `x` along `axis`, with zeros in place of NaN where every score is -inf."""
    return where(equal(reduce("max", x, axis, keepdims=True), -math.inf), 0.0, softmax(x, axis))


def log_sum_exp(x: SymbolicArray, axes: Axes = None, keepdims: bool = False) -> SymbolicArray:
    """Return log(sum(exp(`x`))) over `axes`, without overflow."""
    largest = reduce("max", x.cast("f"), axes, keepdims=True)
    largest = where(is_inf(largest), 0.0, largest)
    total = log(reduce("sum", exp(x - largest), axes, keepdims))
    return total + largest.reshape(*total.shape)


def log_softmax(x: SymbolicArray, axis: int = -1) -> SymbolicArray:
    """Return the logarithm of the softmax of `x` along `axis`."""
    return x - log_sum_exp(x, axis, keepdims=True)


def triangle(x: SymbolicArray, diagonal: int, upper: bool) -> SymbolicArray:
    """Zero the elements of `x` below `diagonal` if `upper`, and otherwise those above it."""
    if x.ndim < 2:
        raise ValueError(f"a triangle needs an array of rank 2 or more, got rank {x.ndim}")
    ones = np.ones(x.shape[-2:], bool)
    return where(as_symbolic((np.triu if upper else np.tril)(ones, diagonal)), x, as_symbolic(0).cast(x.kind))


def sigmoid(x: SymbolicArray) -> SymbolicArray:
    """Return the logistic function of `x`."""
    return 1 / (1 + exp(-x))


def relu(x: SymbolicArray) -> SymbolicArray:
    """Return max(`x`, 0)."""
    return maximum(x, 0)


def leaky_relu(x: SymbolicArray, slope: Any = 0.01) -> SymbolicArray:
    """Apply a leaky ReLU.

    Args:
        x: The array.
        slope: The factor on negative values.

    Returns:
        An array like `x`.
    """
    return where(x > 0, x, x * slope)


def elu(x: SymbolicArray, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> SymbolicArray:
    """Apply an exponential linear unit.

    Args:
        x: The array.
        alpha, input_scale: A negative value becomes `alpha` (exp(`input_scale` `x`) - 1).
        scale: The factor on all results.

    Returns:
        An array like `x`.
    """
    # exp - 1 is within 1e-7 of expm1, which costs XLA several times as much.
    return apply_scale(where(x > 0, x, apply_scale(exp(apply_scale(minimum(x, 0), input_scale)) - 1, alpha)), scale)


def selu(x: SymbolicArray) -> SymbolicArray:
    """Return the self-normalising ELU of `x`."""
    return elu(x, SELU_ALPHA, SELU_SCALE)


def celu(x: SymbolicArray, alpha: float = 1.0) -> SymbolicArray:
    """Return the ELU of `x` that is continuously differentiable for any `alpha`."""
    return elu(x, alpha, input_scale=1 / alpha)


def gelu(x: SymbolicArray, approximate: str = "none") -> SymbolicArray:
    """Return the GELU of `x`: exact, unless `approximate` is "tanh"."""
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + apply_primitive("erf", x * math.sqrt(0.5)))


def softplus(x: SymbolicArray, beta: float = 1.0) -> SymbolicArray:
    """Return log(1 + exp(`beta` `x`)) / `beta`."""
    return apply_scale(apply_elementwise("logaddexp", apply_scale(x, beta), 0), 1 / beta)


def softsign(x: SymbolicArray) -> SymbolicArray:
    """Return `x` / (1 + abs(`x`))."""
    return x / (1 + absolute(x))


def silu(x: SymbolicArray) -> SymbolicArray:
    """Return `x` times its sigmoid."""
    return x * sigmoid(x)


def mish(x: SymbolicArray) -> SymbolicArray:
    """Return `x` times the tanh of its softplus."""
    return x * tanh(softplus(x))


def hard_sigmoid(x: SymbolicArray, slope: float = 1 / 6, offset: float = 0.5) -> SymbolicArray:
    """Return `slope` `x` + `offset`, clamped from 0 to 1."""
    return clip(x * slope + offset, 0, 1)


def hard_swish(x: SymbolicArray) -> SymbolicArray:
    """Return `x` times its hard sigmoid."""
    return x * hard_sigmoid(x)


def apply_scale(x: Any, factor: float) -> Any:
    """Return `x` times `factor`, without a node if that is 1."""
    return x if factor == 1 else x * factor


# By the names that torch, rsl_rl and Flax have in common.
ACTIVATIONS: dict[str, Callable[..., SymbolicArray]] = {
    **{function.__name__: function for function in (celu, elu, gelu, leaky_relu, mish, relu, selu, sigmoid, silu)},
    **{"softplus": softplus, "swish": silu, "tanh": tanh},
}
