"""ATen's elementwise operations, activations and reductions. Each takes its operation's arguments in order."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import indexing
from mjx_gauge.policy.network.aten_constants import fold_elementwise
from mjx_gauge.policy.network.symbolic import SymbolicArray, apply_primitive, as_symbolic, concatenate, where

_FLOAT_MAX = float(np.finfo(np.float32).max)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> SymbolicArray:
    if rounding_mode == "floor":
        return f.binary("floor_divide")(a, b)
    quotient = f.binary("divide")(a, b)
    return _restore_integer_type(f.unary("trunc")(quotient), a, b) if rounding_mode else quotient


def _restore_integer_type(result: SymbolicArray, *operands: Any) -> SymbolicArray:
    return result if any(as_symbolic(x).kind in "fc" for x in operands) else f.unary("rint")(result).cast("i")


def _raise_to_power(base: Any, exponent: Any) -> SymbolicArray:
    if all(x.is_constant and x.kind in "ib" for x in map(as_symbolic, (base, exponent))):  # float32 would round
        return fold_elementwise(lambda a, b: np.where((b < 0) & (abs(a) != 1), 0, np.power(a, abs(b))))(base, exponent)
    result = f.power(base, exponent)
    return result.promote("f") if isinstance(exponent, float) else _restore_integer_type(result, base, exponent)


def _round(op: str, x: SymbolicArray, decimals: int = 0) -> SymbolicArray:
    return f.apply_scale(f.unary(op)(f.apply_scale(x, 10.0**decimals)), 10.0**-decimals) if x.kind == "f" else x


def _apply_bitwise(op: str, *operands: Any) -> SymbolicArray:
    if all(as_symbolic(operand).kind == "b" for operand in operands):
        return MATH_OPERATORS[f"logical_{op}"](*operands)
    return fold_elementwise(getattr(np, f"bitwise_{op}"))(*operands)


def _replace_nan(
    x: SymbolicArray, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> SymbolicArray:
    if x.kind == "c":
        raise NotImplementedError("on complex numbers")
    if x.kind != "f":
        return x
    bounds = where(x > 0, _FLOAT_MAX if posinf is None else posinf, -_FLOAT_MAX if neginf is None else neginf)
    return where(f.is_nan(x), nan or 0.0, where(f.is_inf(x), bounds, x))


def _compare_close(
    a: SymbolicArray, b: SymbolicArray, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> SymbolicArray:
    difference = f.absolute(a.promote("f") - b)
    is_close = (difference <= atol + rtol * f.absolute(b.promote("f"))) & (difference < math.inf) | f.equal(a, b)
    return is_close | f.is_nan(a) & f.is_nan(b) if equal_nan else is_close


def _compute_logit(x: SymbolicArray, eps: float | None = None) -> SymbolicArray:
    x = x if eps is None else where(x < eps, eps, f.minimum(x, 1 - eps))
    return f.log(x / (1 - x))


def _compute_hypot(a: SymbolicArray, b: SymbolicArray) -> SymbolicArray:
    scale = f.clip(f.maximum(f.absolute(a), f.absolute(b)), 1e-18, 1e37)  # so that the squares stay in range
    return scale * f.sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale))


def _compute_cross_product(a: SymbolicArray, b: SymbolicArray, dim: int | None = -1) -> SymbolicArray:
    axis = a.shape.index(3) if dim is None else dim
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"a cross product needs axes of 3, got {a.shape[axis]} and {b.shape[axis]}")
    (ax, ay, az), (bx, by, bz) = (indexing.split(vector, [1, 1, 1], axis) for vector in (a, b))
    return concatenate([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis)


def _apply_glu(x: SymbolicArray, dim: int = -1) -> SymbolicArray:
    if x.shape[dim] % 2:
        raise ValueError(f"glu needs an axis of even length, got {x.shape[dim]}")
    values, gates = indexing.split(x, [x.shape[dim] // 2] * 2, dim)
    return values * f.sigmoid(gates)


def _apply_threshold(x: SymbolicArray, threshold: float, fill: float) -> SymbolicArray:
    return where(x <= as_symbolic(threshold).cast(x.kind), fill, x).cast(x.kind)


def _apply_prelu(x: SymbolicArray, weight: SymbolicArray) -> SymbolicArray:
    return f.leaky_relu(x, weight.reshape() if weight.size == 1 else weight.reshape(x.shape[1], *(1,) * (x.ndim - 2)))


def _reduce(op: str, x: SymbolicArray, dim: f.Axes = None, keepdim: bool = False) -> SymbolicArray:
    return f.reduce(op, x, dim, keepdim)


def _find_extreme_index(op: str, x: SymbolicArray, dim: int | None = None, keepdim: bool = False) -> SymbolicArray:
    if dim is None or not x.ndim:
        return apply_primitive(op, x.reshape(-1), axis=0).reshape(*(1,) * (x.ndim if keepdim else 0))
    return apply_primitive(op, x, axis=dim, keepdims=bool(keepdim))


def _find_extreme(op: str, x: SymbolicArray, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, SymbolicArray):
        return f.binary(f"{op}imum")(x, dim)
    extreme = f.reduce(op, x, dim, keepdim).cast(x.kind)
    return extreme if dim is None else (extreme, _find_extreme_index(f"arg{op}", x, dim, keepdim))


def _compute_moments(
    x: SymbolicArray, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = None
) -> tuple[SymbolicArray, SymbolicArray]:
    """Return the variance and the mean. One overload has `unbiased` as its second argument."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    variance = f.variance(x, dim, keepdim, int(unbiased) if correction is None else correction)
    return variance, f.reduce("mean", x, dim, keepdim)


def _compute_std_and_mean(*args: Any, **kwargs: Any) -> tuple[SymbolicArray, SymbolicArray]:
    variance, mean = _compute_moments(*args, **kwargs)
    return f.sqrt(variance), mean


def _compute_vector_norm(
    x: SymbolicArray, order: float | None = 2, dim: f.Axes = None, keepdim: bool = False
) -> SymbolicArray:
    if order == 0:
        return f.reduce("sum", x.cast("b"), dim, keepdim).cast("f")
    return f.norm(x, 2 if order is None else order, dim, keepdim)


def _compute_cosine_similarity(a: SymbolicArray, b: SymbolicArray, dim: int = 1, eps: float = 1e-8) -> SymbolicArray:
    shape = np.broadcast_shapes(a.shape, b.shape)
    a, b = (x / f.maximum(f.norm(x.broadcast(shape), 2, dim, keepdims=True), eps) for x in (a, b))
    return f.reduce("sum", a * b, dim)


def _compute_distances(a: SymbolicArray, b: SymbolicArray, order: float = 2, compute_mode: Any = None) -> SymbolicArray:
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"cdist needs equal widths, got {a.shape[-1]} and {b.shape[-1]}")
    return _compute_vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1)


def _compute_cumulative_product(x: SymbolicArray, dim: int, dtype: Any = None) -> SymbolicArray:
    products = [indexing.index_along_axis(x, dim, slice(1))]
    for index in range(1, x.shape[dim]):
        products.append(products[-1] * indexing.index_along_axis(x, dim, slice(index, index + 1)))
    return concatenate(products, dim)


def _sum_to_size(x: SymbolicArray, shape: list[int]) -> SymbolicArray:
    padded_shape = [*(1,) * (x.ndim - len(shape)), *shape]
    axes = [axis for axis, size in enumerate(padded_shape) if size == 1]
    return (f.reduce("sum", x, axes) if axes else x).reshape(*shape)


def _bucketize(x: SymbolicArray, edges: SymbolicArray, out_int32: bool = False, right: bool = False) -> SymbolicArray:
    return f.reduce("sum", x.unsqueeze(-1) >= edges if right else x.unsqueeze(-1) > edges, -1)


_SAME_UNARY = (
    "abs arccos arcsin arcsinh arctan arctanh cos cosh erf exp expm1 isinf isnan log log1p logical_not negative sign "
    "sin sinh sqrt tan tanh"
)
_SAME_BINARY = (
    "arctan2 floor_divide fmod greater greater_equal less less_equal logaddexp logical_and logical_or logical_xor "
    "maximum minimum multiply not_equal"
)

MATH_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: f.unary(name) for name in _SAME_UNARY.split()},
    **{name: f.binary(name) for name in _SAME_BINARY.split()},
    **{name: functools.partial(_round, name) for name in ("ceil", "floor", "trunc")},
    **{f"bitwise_{name}": functools.partial(_apply_bitwise, name) for name in ("and", "or", "xor", "not")},
    "round": functools.partial(_round, "rint"),
    "frac": lambda x: x - f.unary("trunc")(x),
    "eq": f.equal,
    "remainder": f.binary("mod"),
    "add": lambda a, b, alpha=1: f.binary("add")(a, f.apply_scale(b, alpha)),
    "sub": lambda a, b, alpha=1: f.binary("subtract")(a, f.apply_scale(b, alpha)),
    "rsub": lambda a, b, alpha=1: b - f.apply_scale(a, alpha),
    "div": _divide,
    "pow": _raise_to_power,
    "float_power": lambda base, exponent: f.power(base, exponent).promote("f"),
    "fmax": lambda a, b: where((a > b) | f.is_nan(b), a, b),
    "fmin": lambda a, b: where((a < b) | f.is_nan(b), a, b),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / f.sqrt(x),
    "hypot": _compute_hypot,
    "addcmul": lambda x, a, b, value=1: x + f.apply_scale(a * b, value),
    "addcdiv": lambda x, a, b, value=1: x + f.apply_scale(a / b, value),
    "exp2": lambda x: f.power(2.0, x),
    "ldexp": lambda x, exponent: x * f.power(2.0, exponent),
    "log2": lambda x: f.log(x) / math.log(2),
    "log10": lambda x: f.log(x) / math.log(10),
    "logit": _compute_logit,
    "xlogy": lambda x, y: where(as_symbolic(x).cast("b"), x * f.log(as_symbolic(y)), 0.0),
    "acosh": lambda x: f.log(x + f.sqrt(x - 1) * f.sqrt(x + 1)),
    "erfc": lambda x: 1 - f.unary("erf")(x),
    "ndtr": lambda x: 0.5 * (1 + f.unary("erf")(x * math.sqrt(0.5))),
    "sinc": lambda x: where(x.cast("b"), f.unary("sin")(math.pi * x) / (math.pi * x), 1.0),
    "deg2rad": lambda x: x * math.radians(1),
    "rad2deg": lambda x: x * math.degrees(1),
    "heaviside": lambda x, at_zero: where(x.cast("b"), (x > 0).cast(x.kind), at_zero),
    "isfinite": lambda x: f.absolute(x.promote("f")) < math.inf,
    "isreal": lambda x: f.equal(x, f.conjugate(x)) | f.is_nan(x.cast("f")),
    "isposinf": lambda x: f.equal(x, math.inf),
    "isneginf": lambda x: f.equal(x, -math.inf),
    "isclose": _compare_close,
    "cross": lambda a, b, dim=None: _compute_cross_product(a, b, dim),
    "linalg_cross": _compute_cross_product,
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "clamp": lambda x, min=None, max=None: f.clip(x, min, max),
    "nan_to_num": _replace_nan,
    "where": where,
    "masked_fill": lambda x, mask, fill: where(mask, as_symbolic(fill).cast(x.kind), x),
    # Activations
    **f.ACTIVATIONS,  # softplus is replaced below
    "relu6": lambda x: f.clip(x, 0, 6),
    "rrelu": lambda x, lower=1 / 8, upper=1 / 3, *_: f.leaky_relu(x, (lower + upper) / 2),
    "prelu": _apply_prelu,
    "_prelu_kernel": f.leaky_relu,
    "_add_relu": lambda a, b, alpha=1: f.relu(a + f.apply_scale(b, alpha)),
    "hardtanh": lambda x, low=-1, high=1: f.clip(x, low, high).cast(x.kind),
    "hardsigmoid": f.hard_sigmoid,
    "hardswish": f.hard_swish,
    "hardshrink": lambda x, bound=0.5: where(f.absolute(x) <= bound, 0.0, x),
    "softshrink": lambda x, bound=0.5: x - f.clip(x, -bound, bound),
    "softplus": lambda x, beta=1, threshold=20: where(x * beta > threshold, x, f.softplus(x, beta)),
    "log_sigmoid": lambda x: -f.softplus(-x),
    "threshold": _apply_threshold,
    "glu": _apply_glu,
    **dict.fromkeys(("softmax", "_softmax"), lambda x, dim, _=None: f.softmax(x.cast("f"), dim)),
    **dict.fromkeys(("log_softmax", "_log_softmax"), lambda x, dim, _=None: f.log_softmax(x.cast("f"), dim)),
    "_safe_softmax": lambda x, dim, _=None: f.safe_softmax(x, dim),
    # Reductions
    **{name: functools.partial(_reduce, name) for name in ("sum", "mean", "prod")},
    **{f"a{name}": functools.partial(_reduce, name) for name in ("max", "min")},
    **{name: functools.partial(_find_extreme, name) for name in ("max", "min")},
    **{name: functools.partial(_find_extreme_index, name) for name in ("argmax", "argmin")},
    "aminmax": lambda x, dim=None, keepdim=False: tuple(f.reduce(op, x, dim, keepdim) for op in ("min", "max")),
    "any": lambda x, dim=None, keepdim=False: f.reduce("sum", x.cast("b"), dim, keepdim).cast("b"),
    "all": lambda x, dim=None, keepdim=False: f.reduce("prod", x.cast("b"), dim, keepdim).cast("b"),
    "count_nonzero": lambda x, dim=None: f.reduce("sum", x.cast("b"), dim),
    "logsumexp": lambda x, dim, keepdim=False: f.log_sum_exp(x, dim, keepdim),
    "var": lambda *args, **kwargs: _compute_moments(*args, **kwargs)[0],
    "std": lambda *args, **kwargs: _compute_std_and_mean(*args, **kwargs)[0],
    "var_mean": _compute_moments,
    "std_mean": _compute_std_and_mean,
    **dict.fromkeys(("norm", "linalg_vector_norm"), _compute_vector_norm),
    "frobenius_norm": lambda x, dim=None, keepdim=False: f.norm(x, 2, dim, keepdim),
    "cosine_similarity": _compute_cosine_similarity,
    "dist": lambda a, b, p=2: _compute_vector_norm(a - b, p),
    "pairwise_distance": lambda a, b, p=2, eps=1e-6, keepdim=False: _compute_vector_norm(a - b + eps, p, -1, keepdim),
    **dict.fromkeys(("cdist", "_cdist_forward", "_euclidean_dist"), _compute_distances),
    "cumsum": lambda x, dim: apply_primitive("cumsum", x.promote("i"), axis=dim),
    "cumprod": _compute_cumulative_product,
    "bucketize": _bucketize,
    "sum_to_size": _sum_to_size,
}

_ALIASES = {
    **{"acos": "arccos", "asin": "arcsin", "atan": "arctan", "asinh": "arcsinh", "atanh": "arctanh"},
    **{"arccosh": "acosh", "atan2": "arctan2", "absolute": "abs", "neg": "negative", "sgn": "sign", "fix": "trunc"},
    **{"ne": "not_equal", "gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal"},
    **{"mul": "multiply", "subtract": "sub", "divide": "div", "true_divide": "div", "floordiv": "floor_divide"},
    **{"clip": "clamp", "clamp_min": "maximum", "clamp_max": "minimum", "expit": "sigmoid", "_is_all_true": "all"},
    **{f"__{name}__": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "__not__": "logical_not",
}
MATH_OPERATORS |= {alias: MATH_OPERATORS[name] for alias, name in _ALIASES.items()}
