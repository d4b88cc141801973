"""ATen's sorts and selections. Equal constants come in torch's order; a graph sorts stably, which a load verifies."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.policy.network import indexing, tie_order
from mjx_gauge.policy.network.limits import charge_work
from mjx_gauge.policy.network.symbolic import SymbolicArray, make_constant, make_unsupported

_MAX_TIED_ELEMENTS = 2**17  # ties are ordered in Python
_MIN_RADIX_SORT_LENGTH = 2**15  # from which torch sorts a vector of integers stably

_FindIndices = Callable[[list[int]], list[int]]


def _select_in_rows(find_indices: _FindIndices, x: SymbolicArray, dim: int, descending: bool = False) -> tuple:
    """Return the values and the indices that `find_indices` selects from each row's sort keys. NaN is the largest."""
    charge_work(x.size // 4 + 10 * x.size // x.shape[dim])
    keys = np.unique(x.get_constant(), return_inverse=True)[1] * (-1 if descending else 1)
    indices = make_constant(np.apply_along_axis(lambda row: find_indices(row.tolist()), dim, keys))
    return indexing.gather(x, indices, dim), indices


def _order_ties(
    find_indices: _FindIndices, x: SymbolicArray, k: int, dim: int, descending: bool, is_sorted: bool = True
) -> tuple:
    """Return the first `k` values and indices in sorted order, by `find_indices` wherever that can differ."""
    if not 0 <= k <= x.shape[dim]:
        raise ValueError(f"k is {k}, but the axis has {x.shape[dim]} elements")
    values, indices = indexing.top_k(x.promote("i"), k, dim, descending)
    ordered = np.sort(np.moveaxis(x.sample, dim, -1))
    if not (x.is_constant and values.size) or (is_sorted and (ordered[..., 1:] > ordered[..., :-1]).all()):
        return values.cast(x.kind), indices
    if x.size > _MAX_TIED_ELEMENTS:
        return values.cast(x.kind), make_unsupported(
            f"the order of ties among over {_MAX_TIED_ELEMENTS} values", indices.sample
        )
    return _select_in_rows(find_indices, x, dim, descending)


def _sort(x: SymbolicArray, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple:
    if stable or (x.kind == "i" and x.shape == (x.size,) and x.size >= _MIN_RADIX_SORT_LENGTH and not descending):
        return indexing.top_k(x, x.shape[dim], dim, descending)
    return _order_ties(tie_order.sort_indices, x, x.shape[dim], dim, descending)


def _select_top_k(x: SymbolicArray, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> tuple:
    return _order_ties(lambda keys: tie_order.select_smallest(keys, k, is_sorted), x, k, dim, largest, is_sorted)


def _take_last(parts: tuple, dim: int, keepdim: bool) -> tuple:
    return tuple(indexing.index_along_axis(part, dim, slice(-1, None) if keepdim else -1) for part in parts)


def _select_kth_value(x: SymbolicArray, k: int, dim: int = -1, keepdim: bool = False) -> tuple:
    return _take_last(_order_ties(lambda keys: [tie_order.quickselect(keys, k - 1)], x, k, dim, False), dim, keepdim)


def _find_mode_indices(keys: list[int]) -> list[int]:
    """Return the index of the smallest of the most frequent keys that is sorted last."""
    mode = min(statistics.multimode(keys))
    return [index for index in tie_order.sort_indices(keys) if keys[index] == mode][-1:]


SORTING_OPERATORS: dict[str, Callable[..., Any]] = {
    "sort": _sort,
    "msort": lambda x: _sort(x, 0)[0],
    "argsort": lambda *args, **kwargs: _sort(*args, **kwargs)[1],
    "topk": _select_top_k,
    "kthvalue": _select_kth_value,
    "mode": lambda x, dim=-1, keepdim=False: _take_last(_select_in_rows(_find_mode_indices, x, dim), dim, keepdim),
}
