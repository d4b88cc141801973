"""ATen's view operations, which select or rearrange elements. Each takes its operation's arguments in order."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network import indexing
from mjx_gauge.policy.network.limits import charge_array, charge_work
from mjx_gauge.policy.network.symbolic import SymbolicArray, get_static, make_constant, normalize_axis


def _slice_axis(
    x: SymbolicArray, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> SymbolicArray:
    if step <= 0:
        raise ValueError(f"the step of a slice must be positive, got {step}")
    return indexing.index_along_axis(x, dim, slice(start, end, step))


def _select_index(x: SymbolicArray, dim: int, index: int | SymbolicArray) -> SymbolicArray:
    if isinstance(index, SymbolicArray):
        return indexing.take(x, index.reshape(), dim)
    return indexing.index_along_axis(x, dim, operator.index(index))


def _narrow_axis(x: SymbolicArray, dim: int, start: int | SymbolicArray, length: int) -> SymbolicArray:
    first = get_static(start)
    first += x.shape[dim] if first < 0 else 0
    if not 0 <= first <= first + length <= x.shape[dim]:
        raise ValueError(f"start {first} and length {length} exceed an axis of {x.shape[dim]}")
    return _slice_axis(x, dim, first, first + length)


def _squeeze_axes(x: SymbolicArray, dim: int | Sequence[int] | None = None) -> SymbolicArray:
    dims = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = {normalize_axis(axis, x.ndim) for axis in dims}
    return x.reshape(*(size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes))


def _flatten_axes(x: SymbolicArray, start_dim: int = 0, end_dim: int = -1) -> SymbolicArray:
    start, stop = normalize_axis(start_dim, x.ndim), normalize_axis(end_dim, x.ndim) + 1
    if start >= stop:
        raise ValueError(f"start_dim {start_dim} is after end_dim {end_dim}")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


def _unflatten_axis(x: SymbolicArray, dim: int, sizes: Sequence[int], names: None = None) -> SymbolicArray:
    axis = normalize_axis(dim, x.ndim)
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _reshape(x: SymbolicArray, shape: Sequence[int]) -> SymbolicArray:
    if isinstance(shape, int):
        raise NotImplementedError("to another dtype")
    return x.reshape(*shape)


def _permute_axes(x: SymbolicArray, dims: Sequence[int]) -> SymbolicArray:
    axes = [normalize_axis(dim, x.ndim) for dim in dims]
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"dims is not a permutation of {x.ndim} axes")
    return x.transpose(*axes)


def _move_axes(x: SymbolicArray, source: Any, destination: Any) -> SymbolicArray:
    # Axis i of the probe has length i + 1, so its shape after the move gives the permutation.
    probe = np.broadcast_to(False, range(1, x.ndim + 1))
    return x.transpose(*(size - 1 for size in np.moveaxis(probe, source, destination).shape))


def _expand(x: SymbolicArray, size: Sequence[int], implicit: bool = False) -> SymbolicArray:
    return x.broadcast([x.shape[axis] if length == -1 else length for axis, length in enumerate(size, -len(size))])


def _split_by_size(x: SymbolicArray, size: int | Sequence[int], dim: int = 0) -> list[SymbolicArray]:
    length = x.shape[dim]
    if isinstance(size, int):
        charge_work(length // size)
        size = [min(size, length - start) for start in range(0, length, size)]
    if sum(size) != length or min(size, default=0) < 0:
        raise ValueError(f"the split sizes sum to {sum(size)}, but the axis has {length} elements")
    return indexing.split(x, size, dim)


def _split_at(x: SymbolicArray, sections: int | Sequence[int] | SymbolicArray, dim: int = 0) -> list[SymbolicArray]:
    indices = get_static(sections)
    if isinstance(indices, int):
        charge_work(indices)
        size, remainder = divmod(x.shape[dim], indices)
        indices = [index * size + min(index, remainder) for index in range(1, indices)]
    return [_slice_axis(x, dim, start, end) for start, end in itertools.pairwise([0, *indices, None])]


def _unfold_windows(x: SymbolicArray, dim: int, size: int, step: int) -> SymbolicArray:
    axis = normalize_axis(dim, x.ndim)
    if not 0 < size <= x.shape[axis] or step <= 0:
        raise ValueError(f"a window of size {size} and step {step} does not fit an axis of {x.shape[axis]}")
    starts = np.arange(0, x.shape[axis] - size + 1, step)
    charge_array((len(starts), size))
    return _move_axes(indexing.take(x, make_constant(starts[:, None] + np.arange(size)), axis), axis + 1, -1)


def _extract_diagonal(x: SymbolicArray, offset: int = 0, dim1: int = 0, dim2: int = 1) -> SymbolicArray:
    return indexing.rearrange(lambda indices: np.diagonal(indices, offset, dim1, dim2), x)


def _create_rank_view(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[SymbolicArray], SymbolicArray]:
    return lambda x: x.reshape(*function(x.sample).shape)


# These copy instead where no strides describe the result.
RESHAPES: dict[str, Callable[..., SymbolicArray]] = {
    "reshape": _reshape,
    "reshape_as": lambda x, other: x.reshape(*other.shape),
    "flatten": _flatten_axes,
    "ravel": lambda x: x.reshape(-1),
}

VIEWS: dict[str, Callable[..., Any]] = {
    **RESHAPES,
    **dict.fromkeys(("view", "_unsafe_view"), _reshape),
    "view_as": RESHAPES["reshape_as"],
    "unflatten": _unflatten_axis,
    "squeeze": _squeeze_axes,
    "unsqueeze": SymbolicArray.unsqueeze,
    **{f"atleast_{rank}d": _create_rank_view(getattr(np, f"atleast_{rank}d")) for rank in (1, 2, 3)},
    "permute": _permute_axes,
    **dict.fromkeys(("transpose", "swapaxes", "swapdims"), lambda x, a, b: x.swap_axes(a, b) if x.ndim else x),
    **dict.fromkeys(("t", "numpy_T", "matrix_H"), lambda x: x.transpose(*reversed(range(x.ndim)))),
    **dict.fromkeys(("mT", "mH", "adjoint"), lambda x: x.swap_axes()),
    **dict.fromkeys(("movedim", "moveaxis"), _move_axes),
    **dict.fromkeys(("expand", "broadcast_to"), _expand),
    "expand_as": lambda x, other: x.broadcast(other.shape),
    "slice": _slice_axis,
    "select": _select_index,
    "narrow": _narrow_axis,
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"), _split_by_size),
    **dict.fromkeys(
        ("chunk", "unsafe_chunk"), lambda x, count, dim=0: _split_by_size(x, -(-x.shape[dim] // count), dim)
    ),
    "tensor_split": _split_at,
    "hsplit": lambda x, sections: _split_at(x, sections, min(1, x.ndim - 1)),
    "vsplit": lambda x, sections: _split_at(x, sections, 0),
    "dsplit": lambda x, sections: _split_at(x, sections, 2),
    "unbind": lambda x, dim=0: [indexing.index_along_axis(x, dim, index) for index in range(x.shape[dim])],
    "unfold": _unfold_windows,
    "diagonal": _extract_diagonal,
    "linalg_diagonal": lambda x, offset=0, dim1=-2, dim2=-1: _extract_diagonal(x, offset, dim1, dim2),
}
