"""ATen's searches, histograms and reductions by index. They are evaluated only on weights and other constants."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.policy.network.aten_constants import fold_constants
from mjx_gauge.policy.network.limits import charge_array, charge_work

_REDUCTIONS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}
_SEGMENT_REDUCTIONS: dict[str, tuple[Callable[..., Any], float]] = {
    **{"sum": (np.sum, 0), "mean": (np.sum, 0), "prod": (np.prod, 1)},
    **{"max": (np.max, -np.inf), "min": (np.min, np.inf)},
}


def _scatter_reduce(
    x: np.ndarray, dim: int, index: np.ndarray, source: Any, reduce: str | None, include_self: bool = True
) -> np.ndarray:
    key = tuple(index if axis == dim % x.ndim else i for axis, i in enumerate(np.indices(index.shape, sparse=True)))
    source = source[tuple(map(slice, index.shape))] if np.ndim(source) else source
    result, counts = x.copy(), np.full(x.shape, int(include_self))
    if reduce is None or not include_self:  # any one of the values is neutral for a maximum or a minimum
        result[key] = {"sum": 0, "mean": 0, "prod": 1}.get(str(reduce), source)
    if reduce is not None:
        _REDUCTIONS[reduce].at(result, key, source)
    if reduce != "mean":
        return result
    np.add.at(counts, key, 1)
    return result / counts.clip(1) if x.dtype.kind == "f" else result // counts.clip(1)


def _reduce_segments(
    x: np.ndarray, reduce: str, lengths: Any = None, offsets: Any = None, axis: int = 0, initial: Any = None, **_: Any
) -> np.ndarray:
    """`lengths`, or else `offsets`, is (*x.shape[:axis], segments). A mean's `initial` is added to its sum."""
    edges = offsets if lengths is None else np.cumulative_sum(lengths, axis=-1, include_initial=True)
    charge_array([x.size, edges.shape[-1]])
    edges, positions = edges.reshape(*edges.shape, *(1,) * (x.ndim - edges.ndim + 1)), np.indices(x.shape)[axis]
    starts, stops = np.delete(edges, -1, axis), np.delete(edges, 0, axis)
    is_member = (starts <= np.expand_dims(positions, axis)) & (np.expand_dims(positions, axis) < stops)
    values = np.broadcast_to(np.expand_dims(x, axis), is_member.shape)
    reduction, neutral = _SEGMENT_REDUCTIONS[reduce]
    result = reduction(values, axis + 1, initial=neutral if initial is None else initial, where=is_member)
    return result / is_member.sum(axis + 1).clip(initial is not None) if reduce == "mean" else result


def _pool_embeddings(table: np.ndarray, indices: np.ndarray, offsets: np.ndarray, *options: Any) -> np.ndarray:
    _, mode, _, weights, has_last_offset, padding_index = options + (0, 0, 0, None, 0, None)[len(options) :]
    (index_count,), (_, width) = indices.shape, table.shape
    charge_array([index_count + len(offsets), width])
    is_used = indices != (-1 if padding_index is None else padding_index % len(table))
    rows = (table[indices] * (1 if weights is None else weights.reshape(index_count, 1)))[is_used]
    bags = np.searchsorted(offsets, np.flatnonzero(is_used), "right")[:, None] - 1
    zeros, reduction = np.zeros((len(offsets), width)), ("sum", "mean", "amax")[mode]
    pooled = _scatter_reduce(zeros, 0, np.broadcast_to(bags, rows.shape), rows, reduction, include_self=False)
    return pooled[: len(offsets) - has_last_offset]


def _find_consecutive_unique(x: np.ndarray, _: bool = False, __: bool = False, dim: int | None = None) -> tuple:
    items = x.ravel() if dim is None else np.moveaxis(x, dim, 0)
    is_first = np.append(True, (items[1:] != items[:-1]).any(axis=tuple(range(1, items.ndim))))
    inverse = np.cumsum(is_first) - 1
    return np.compress(is_first, x, dim), inverse.reshape(x.shape if dim is None else -1), np.bincount(inverse)


def _accumulate_extreme(function: np.ufunc, x: np.ndarray, dim: int) -> tuple:
    extremes = function.accumulate(x, axis=dim)
    indices = np.arange(x.shape[dim]).reshape(-1, *(1,) * (x.ndim - 1 - dim % x.ndim))
    return extremes, np.maximum.accumulate(np.where((x == extremes) | np.isnan(x), indices, 0), axis=dim)


def _hash_elements(x: np.ndarray, dim: Any = (), keepdim: bool = False, mode: int = 0) -> np.ndarray:
    bits = x.view(np.int64) if x.dtype.kind == "f" else x.astype(np.int64)
    if ((hashes := np.bitwise_xor.reduce(bits, tuple(dim) or None, keepdims=keepdim)) < 0).any():
        raise NotImplementedError("with a result of 2**63 or more")
    return hashes


def _count_occurrences(x: np.ndarray, weights: Any = None, minlength: int = 0) -> np.ndarray:
    charge_array([max(int(x.max(initial=0)) + 1, minlength)])
    return np.bincount(x, weights, minlength)


def _compute_histogram(
    x: np.ndarray, bins: Any = 100, range: Any = None, weight: Any = None, density: bool = False
) -> tuple:
    """`x` is (..., dimensions). `bins` has a count or the edges for each dimension, and `range` a low and a high."""
    bins = [bins] * x.shape[-1] if isinstance(bins, int) else list(bins)
    charge_array([(count if isinstance(count, int) else len(count)) + 2 for count in bins])
    bounds, weight = np.reshape(range, (-1, 2)) if range else None, weight if weight is None else weight.ravel()
    return np.histogramdd(x.reshape(-1, x.shape[-1]), bins, bounds, density, weight)


def _compute_flat_histogram(x: np.ndarray, bins: Any = 100, **options: Any) -> tuple:
    counts, (edges,) = _compute_histogram(x[..., None], [bins], **options)
    return counts, edges


def _count_in_bins(x: np.ndarray, bins: int = 100, low: float = 0, high: float = 0) -> np.ndarray:
    """`histc` finds a value's bin by arithmetic in float32, and not by comparing it with the edges."""
    x, low, high = map(np.float32, (x, low, high) if low != high else (x, x.min(), x.max()))
    low, high = (low, high) if low != high else (low - 1, high + 1)
    indices = (x[(x >= low) & (x <= high)] - low) * bins / (high - low)
    return _count_occurrences(indices.astype(int).clip(max=bins - 1), minlength=bins).astype(float)


def _search_sorted(
    sequence: np.ndarray, values: Any, *, right: bool = False, side: Any = None, sorter: Any = None, **_: Any
) -> Any:
    sequence = sequence if sorter is None else np.take_along_axis(sequence, sorter.reshape(sequence.shape), -1)
    search = functools.partial(np.searchsorted, side="right" if right or side == "right" else "left")
    if sequence.ndim == 1:
        return search(sequence, values)
    charge_work(10 * values[..., 0].size)
    return np.vectorize(search, signature="(n),(k)->(k)")(sequence, values.reshape(*sequence.shape[:-1], -1))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "scatter_reduce": _scatter_reduce,
    "segment_reduce": _reduce_segments,
    "hash_tensor": _hash_elements,
    "_unique": lambda x, *_: np.unique(x, return_inverse=True),
    "embedding_bag": lambda *args: (_pool_embeddings(*args), None, None, None),  # the others serve the backward pass
    "_unique2": lambda x, *_: np.unique(x, return_inverse=True, return_counts=True),
    "unique_dim": lambda x, dim, *_: np.unique(x, return_inverse=True, return_counts=True, axis=dim),
    "unique_consecutive": _find_consecutive_unique,
    "cummax": functools.partial(_accumulate_extreme, np.maximum),
    "cummin": functools.partial(_accumulate_extreme, np.minimum),
    "bincount": _count_occurrences,
    "histogramdd": _compute_histogram,
    "histogram": _compute_flat_histogram,
    "histc": _count_in_bins,
    "searchsorted": _search_sorted,
    "isin": lambda x, others, assume_unique=False, invert=False: np.isin(x, others, invert=invert),
}

COUNTING_OPERATORS = {name: fold_constants(function) for name, function in _FUNCTIONS.items()}
