"""Indexing, padding and scattering. Fixed patterns become slices where they can, because XLA's CPU gather is slow."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network.limits import charge_array, charge_work
from mjx_gauge.policy.network.symbolic import (
    SymbolicArray,
    apply_elementwise,
    apply_primitive,
    as_symbolic,
    concatenate,
    create_full,
    make_constant,
    normalize_axis,
    where,
)

MAX_SLICES = 32  # above this count, one gather compiles and runs faster


def index_along_axis(x: SymbolicArray, axis: int, key: int | slice) -> SymbolicArray:
    """Return `x` indexed by `key` along `axis`."""
    return x[(slice(None),) * normalize_axis(axis, x.ndim) + (key,)]


def split(x: SymbolicArray, sizes: Sequence[int], axis: int = -1) -> list[SymbolicArray]:
    """Split `x` along `axis` into parts of `sizes`."""
    edges = [0, *itertools.accumulate(sizes)]
    return [index_along_axis(x, axis, slice(start, stop)) for start, stop in itertools.pairwise(edges)]


def pair_neighbours(x: SymbolicArray, axis: int) -> tuple[SymbolicArray, SymbolicArray]:
    """Return `x` without its first element along `axis`, and `x` without its last."""
    return index_along_axis(x, axis, slice(1, None)), index_along_axis(x, axis, slice(-1))


def create_flat_indices(shape: Sequence[int]) -> SymbolicArray:
    """Return an array of `shape` whose elements are their own flat indices."""
    charge_array(shape)
    return make_constant(np.arange(math.prod(shape)).reshape(shape))


def take(x: SymbolicArray, indices: SymbolicArray, axis: int) -> SymbolicArray:
    """As `np.take`."""
    axis = normalize_axis(axis, x.ndim)
    indices = normalize_indices(indices, x.shape[axis])
    if indices.is_constant and indices.size and not x.is_constant:
        flat = indices.sample.ravel()
        breaks = np.flatnonzero(np.diff(flat) != 1) + 1
        if len(breaks) < MAX_SLICES:
            runs = np.split(flat, breaks)
            parts = [index_along_axis(x, axis, slice(int(run[0]), int(run[-1]) + 1)) for run in runs]
            return concatenate(parts, axis).reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return apply_primitive("take", x, indices, axis=axis)


def normalize_indices(indices: SymbolicArray, size: int) -> SymbolicArray:
    """Return `indices` with `size` added to the negative ones."""
    if indices.is_constant and ((indices.sample < -size) | (indices.sample >= size)).any():
        raise IndexError(f"an index is outside an axis of {size}")
    return where(indices < 0, indices + size, indices)


def index(x: SymbolicArray, indices: Sequence[SymbolicArray], axis: int) -> SymbolicArray:
    """Index `x` as NumPy does by the integer arrays `indices`, on adjacent axes from `axis` on."""
    flat = as_symbolic(0)
    for i, part in enumerate(indices, axis):
        flat = flat * x.shape[i] + normalize_indices(part, x.shape[i])
    return take(x.reshape(*x.shape[:axis], -1, *x.shape[axis + len(indices) :]), flat, axis)


def tile(x: SymbolicArray, repeats: Sequence[int]) -> SymbolicArray:
    """As `np.tile`, with a count for every axis."""
    pairs = list(zip(repeats, (1,) * (len(repeats) - x.ndim) + x.shape, strict=True))
    expanded = x.reshape(*(n for _, size in pairs for n in (1, size))).broadcast([n for pair in pairs for n in pair])
    return expanded.reshape(*map(math.prod, pairs))


def rearrange(copy_elements: Callable[..., Any], *sources: SymbolicArray) -> SymbolicArray:
    """Convert a NumPy function that only copies elements, by applying it to their flat indices."""
    edges = [0, *itertools.accumulate(source.size for source in sources)]
    charge_array(edges[-1:])
    charge_work(edges[-1] // 64)
    positions = [np.arange(x.size).reshape(x.shape) + start for x, start in zip(sources, edges, strict=False)]
    return take(concatenate([source.reshape(-1) for source in sources], 0), make_constant(copy_elements(*positions)), 0)


def compute_strided_indices(shape: Sequence[int], strides: Sequence[int], offset: int) -> np.ndarray:
    """Return the flat index of each element of a view of `shape` with `strides` and `offset`."""
    charge_array([len(shape), *shape])
    return np.tensordot(np.array(strides, int), np.indices(tuple(shape)), 1) + offset


def as_strided(storage: SymbolicArray, shape: Sequence[int], strides: Sequence[int], offset: int) -> SymbolicArray:
    """Return the view of `shape` that starts `offset` elements into `storage` and steps by `strides`."""
    axes = sorted((i for i in range(len(shape)) if shape[i] > 1 and strides[i]), key=lambda i: -strides[i])
    steps = [storage.size, *(strides[i] for i in axes), 1]
    if all(outer % inner == 0 for outer, inner in itertools.pairwise(steps)):
        grid = [outer // inner for outer, inner in itertools.pairwise(steps)]
        starts, sizes = map(int, np.unravel_index(offset, grid)), [*(shape[i] for i in axes), 1]
        slices = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        if all(axis_slice.stop <= size for axis_slice, size in zip(slices, grid, strict=True)):
            view = storage.reshape(*grid)[tuple(slices)].transpose(*np.argsort(axes).tolist(), len(axes))
            return view.reshape(*(size if i in axes else 1 for i, size in enumerate(shape))).broadcast(shape)
    return take(storage.reshape(-1), make_constant(compute_strided_indices(shape, strides, offset)), 0)


def assign(x: SymbolicArray, key: Any, update: SymbolicArray) -> SymbolicArray:
    """Return `x` after `x[key] = update`, for a fixed key."""

    def copy_elements(destination: np.ndarray, source_indices: np.ndarray) -> np.ndarray:
        destination[key] = source_indices
        return destination

    return rearrange(copy_elements, x, update.cast(x.kind))


def pad(x: SymbolicArray, widths: Sequence[tuple[int, int]], fill: Any = 0.0) -> SymbolicArray:
    """Add `widths`, (before, after) elements of `fill`, to each axis of `x`. A negative width crops."""
    for axis, (before, after) in enumerate(widths):
        x = index_along_axis(x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        shapes = [(*x.shape[:axis], max(width, 0), *x.shape[axis + 1 :]) for width in (before, after)]
        left, right = (create_full(shape, fill, x.kind) for shape in shapes)
        x = concatenate([left, x, right], axis)
    return x


def split_padding(widths: Sequence[Sequence[int]]) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Return the positive part of `widths`, which pads, and the negative part, which crops."""
    return [(max(a, 0), max(b, 0)) for a, b in widths], [(min(a, 0), min(b, 0)) for a, b in widths]


def gather(x: SymbolicArray, indices: SymbolicArray, axis: int) -> SymbolicArray:
    """As `torch.gather`."""
    axis = normalize_axis(axis, x.ndim)
    x = x[tuple(slice(None if i == axis else size) for i, size in enumerate(indices.shape))]
    return apply_primitive("take_along_axis", x, normalize_indices(indices, x.shape[axis]), axis=axis)


def scatter(x: SymbolicArray, indices: SymbolicArray, updates: Any, axis: int, add: bool = False) -> SymbolicArray:
    """As `torch.scatter`: one masked update for each index along the axis, such as each of the top k experts."""
    axis = normalize_axis(axis, x.ndim)
    if math.prod(indices.shape) * x.shape[axis] != x.size * indices.shape[axis]:
        raise NotImplementedError("the indices cover only part of the array")
    updates = as_symbolic(updates).cast(x.kind)
    updates = updates[tuple(map(slice, indices.shape))] if updates.ndim else updates.broadcast(indices.shape)
    axis_indices = np.arange(x.shape[axis]).reshape([-1 if i == axis else 1 for i in range(x.ndim)])
    indices = normalize_indices(indices, x.shape[axis])
    for i in range(indices.shape[axis]):
        target_index, update = (index_along_axis(array, axis, slice(i, i + 1)) for array in (indices, updates))
        x = where(apply_elementwise("equal", target_index, axis_indices), x + update if add else update, x)
    return x


def top_k(x: SymbolicArray, k: int, axis: int, largest: bool = True) -> tuple[SymbolicArray, SymbolicArray]:
    """Return the `k` `largest`, or else smallest, values of `x` along `axis`, and their indices."""
    indices = index_along_axis(apply_primitive("argsort", -x if largest else x, axis=axis), axis, slice(k))
    return gather(x, indices, axis), indices
