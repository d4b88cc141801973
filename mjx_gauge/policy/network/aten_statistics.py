"""ATen's quantiles, covariances, finite differences and matrix norms. Each takes its arguments in order."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import indexing, layers
from mjx_gauge.policy.network.aten_linalg import LINALG_OPERATORS
from mjx_gauge.policy.network.aten_math import MATH_OPERATORS
from mjx_gauge.policy.network.symbolic import SymbolicArray, as_symbolic, concatenate, normalize_axis, stack, where

_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "rint"}


def _get_reduced_shape(x: SymbolicArray, axes: Sequence[int], keepdim: bool) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]


def _count_numbers(x: SymbolicArray, dim: f.Axes, keepdim: bool) -> SymbolicArray:
    return f.reduce("sum", f.logical_not(f.is_nan(x)), dim, keepdim)


def _sum_numbers(x: SymbolicArray, dim: f.Axes = None, keepdim: bool = False) -> SymbolicArray:
    return f.reduce("sum", where(f.is_nan(x), 0, x), dim, keepdim)


def _compute_quantile(
    ignores_nan: bool,
    x: SymbolicArray,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> SymbolicArray:
    q, axis = as_symbolic(q).cast("f"), 0 if dim is None else normalize_axis(dim, x.ndim)
    shape = _get_reduced_shape(x, range(x.ndim) if dim is None else [axis], keepdim)
    x = x.reshape(-1) if dim is None or not x.ndim else x
    x = x.transpose(*(index for index in range(x.ndim) if index != axis), axis)
    ordered, count = indexing.top_k(x, x.shape[-1], -1, largest=False)[0], _count_numbers(x, -1, True)  # NaN is last
    rank = f.maximum(count - 1, 0) * q.reshape(-1)

    def select(rounding: str) -> SymbolicArray:
        return indexing.gather(ordered, f.unary(rounding)(rank).cast("i"), -1)

    if interpolation in _ROUNDINGS:
        result = select(_ROUNDINGS[interpolation])
    else:
        fraction = {"linear": rank - f.unary("floor")(rank), "midpoint": 0.5}[interpolation]
        result = MATH_OPERATORS["lerp"](select("floor"), select("ceil"), fraction)
    result = result if ignores_nan else where(count < x.shape[-1], np.nan, result)
    return result.transpose(-1, *range(result.ndim - 1)).reshape(*q.shape, *shape)


def _subtract_neighbours(x: SymbolicArray, axis: int) -> SymbolicArray:
    return f.binary("subtract")(*indexing.pair_neighbours(x, axis))


def _compute_gradient(x: SymbolicArray, spacing: Any = None, dim: Any = None, edge_order: int = 1) -> list:
    """Differentiate the parabola through each element and its neighbours. A tensor in `spacing` holds coordinates."""
    axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    spacings = spacing if isinstance(spacing, list) else [1 if spacing is None else spacing] * len(axes)

    def differentiate(axis: int, spacing: Any) -> SymbolicArray:
        axis = normalize_axis(axis, x.ndim) - x.ndim
        if x.shape[axis] <= edge_order or edge_order not in (1, 2):
            raise ValueError(f"a gradient of edge_order {edge_order} cannot be taken over {x.shape[axis]} elements")

        def cut(values: SymbolicArray, start: int | None, stop: int | None) -> SymbolicArray:
            return indexing.index_along_axis(values, axis, slice(start, stop))

        if isinstance(spacing, SymbolicArray):
            spacing = _subtract_neighbours(spacing.reshape(-1, *(1,) * (-axis - 1)), axis)
        widths = as_symbolic(spacing).promote("f").broadcast((x.shape[axis] - 1, *(1,) * (-axis - 1)))
        slopes = _subtract_neighbours(x, axis) / widths
        first, last = cut(slopes, None, 1), cut(slopes, -1, None)
        if x.shape[axis] == 2:
            return concatenate([first, last], axis)
        curvature = _subtract_neighbours(slopes, axis) / (cut(widths, 1, None) + cut(widths, None, -1))
        if edge_order == 2:
            first -= cut(curvature, None, 1) * cut(widths, None, 1)
            last += cut(curvature, -1, None) * cut(widths, -1, None)
        return concatenate([first, cut(slopes, None, -1) + curvature * cut(widths, None, -1), last], axis)

    return [differentiate(*pair) for pair in zip(axes, spacings, strict=True)]


def _integrate(
    is_cumulative: bool, y: SymbolicArray, x: SymbolicArray | None = None, dx: float = 1.0, dim: int = -1
) -> SymbolicArray:
    """Apply the trapezoidal rule to `y` along `dim`, at the coordinates `x` or spaced by `dx`."""
    axis = normalize_axis(dim, y.ndim) - y.ndim
    if x is not None and x.ndim == 1:
        x = x.reshape(-1, *(1,) * (-axis - 1))
    widths = dx if x is None else _subtract_neighbours(x, axis)
    areas = f.binary("add")(*indexing.pair_neighbours(y, axis)) * widths / 2
    return MATH_OPERATORS["cumsum" if is_cumulative else "sum"](areas, axis)


def _compute_covariance(x: SymbolicArray, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Any:
    x = (x if x.ndim == 2 else x.reshape(1, -1)).promote("f")
    frequency, analytic = (as_symbolic(1 if w is None else w).broadcast(x.shape[1:]) for w in (fweights, aweights))
    weights = (frequency * analytic).cast("f")
    total = f.reduce("sum", weights)
    centred = x - f.reduce("sum", x * weights, 1, keepdims=True) / total
    divisor = f.maximum(total - correction * f.reduce("sum", weights * analytic) / total, 0)
    covariance = layers.matmul(centred * weights, f.conjugate(centred).swap_axes()) / divisor
    return covariance.reshape() if covariance.size == 1 else covariance


def _compute_correlation(x: SymbolicArray) -> SymbolicArray:
    covariance, deviation = _compute_covariance(x), f.sqrt(f.variance(x, -1, correction=1))
    correlation = (covariance / deviation / deviation.unsqueeze(-1)).reshape(*covariance.shape)
    return correlation if x.kind == "c" else f.clip(correlation, -1, 1)


def _compute_linalg_norm(x: SymbolicArray, order: Any = None, dim: f.Axes = None, keepdim: bool = False) -> Any:
    axes = [normalize_axis(axis, x.ndim) for axis in (range(x.ndim) if dim is None else np.ravel(dim).tolist())]
    if len(axes) < 2 or order in (None, "fro"):
        return MATH_OPERATORS["norm"](x, None if order == "fro" else order, dim, keepdim)
    if order in ("nuc", 2, -2):
        matrices = x.transpose(*(axis for axis in range(x.ndim) if axis not in axes), *axes)
        reduction = {"nuc": "sum", 2: "max", -2: "min"}[order]
        norm = f.reduce(reduction, LINALG_OPERATORS["linalg_svdvals"](matrices), -1)
    else:
        summed_axis, other_axis = axes if abs(order) == 1 else axes[::-1]
        norm = f.reduce("max" if order > 0 else "min", f.norm(x, 1, summed_axis, keepdims=True), other_axis)
    return norm.reshape(*_get_reduced_shape(x, axes, keepdim))


def _find_median(ignores_nan: bool, x: SymbolicArray, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the lower median, with its index if `dim` is given."""
    if dim is None:
        return _find_median(ignores_nan, x.reshape(-1), 0)[0]
    values, indices = indexing.top_k(x, x.shape[dim], dim, largest=False)  # NaN is last
    count = _count_numbers(x, dim, True)
    middle = f.binary("floor_divide")(f.maximum(count - 1, 0), 2)
    middle = middle if ignores_nan else where(count < x.shape[dim], count, middle)
    parts = (indexing.gather(part, middle, dim) for part in (values, indices))
    return tuple(part if keepdim else indexing.index_along_axis(part, dim, 0) for part in parts)


def _compute_pair_distances(x: SymbolicArray, order: float = 2) -> SymbolicArray:
    rows = itertools.combinations(range(x.shape[0]), 2)
    return stack([MATH_OPERATORS["norm"](x[i] - x[j], order) for i, j in rows], 0)


STATISTICS_OPERATORS: dict[str, Callable[..., Any]] = {
    "quantile": functools.partial(_compute_quantile, False),
    "nanquantile": functools.partial(_compute_quantile, True),
    "median": functools.partial(_find_median, False),
    "nanmedian": functools.partial(_find_median, True),
    "nansum": _sum_numbers,
    "nanmean": lambda x, dim=None, keepdim=False: _sum_numbers(x, dim, keepdim) / _count_numbers(x, dim, keepdim),
    "cov": _compute_covariance,
    "corrcoef": _compute_correlation,
    "pdist": _compute_pair_distances,
    "gradient": _compute_gradient,
    **dict.fromkeys(("trapezoid", "trapz"), functools.partial(_integrate, False)),
    "cumulative_trapezoid": functools.partial(_integrate, True),
    "linalg_norm": _compute_linalg_norm,
    "linalg_matrix_norm": lambda x, order="fro", dim=(-2, -1), *keepdim: _compute_linalg_norm(x, order, dim, *keepdim),
    "nuclear_norm": lambda x, dim=(0, 1), keepdim=False: _compute_linalg_norm(
        x, "nuc", *(((0, 1), dim) if isinstance(dim, bool) else (dim, keepdim))
    ),
}
