"""ATen's operations that create, copy, join and index arrays. Each takes its operation's arguments in order."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import indexing
from mjx_gauge.policy.network.aten_counting import COUNTING_OPERATORS
from mjx_gauge.policy.network.aten_views import VIEWS
from mjx_gauge.policy.network.limits import charge_array, charge_work
from mjx_gauge.policy.network.symbolic import (
    SymbolicArray,
    as_symbolic,
    concatenate,
    create_full,
    get_static,
    make_constant,
    normalize_axis,
    stack,
    where,
)


def _fill_like(x: SymbolicArray, fill: Any) -> SymbolicArray:
    return create_full(x.shape, fill, x.kind)


def _create_fill_operators(name: str, fill: float) -> dict[str, Callable[..., SymbolicArray]]:
    return {
        name: lambda size: create_full(size, fill),
        f"{name}_like": lambda x: _fill_like(x, fill),
        f"new_{name}": lambda x, size: create_full(size, fill, x.kind),
    }


def _create_range(*bounds: Any, convert: Callable = get_static) -> SymbolicArray:
    numbers = list(map(get_static, bounds))
    start, end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    count = math.ceil((end - start) / step)
    charge_array([count])
    indices = np.arange(count, dtype=float if isinstance(end, float) else int)
    return make_constant(convert(start) + convert(step) * indices)


def _create_closed_range(start: Any, end: Any, step: Any = 1, convert: Callable = get_static) -> SymbolicArray:
    start, end, step = map(convert, (start, end, step))
    return _create_range(int((end - start) / step + 1)) * step + float(start)


def _create_linspace(start: Any, end: Any, steps: int = 100, convert: Callable = get_static) -> SymbolicArray:
    charge_array([steps])
    return make_constant(np.linspace(convert(start), convert(end), steps))


def _create_logspace(
    start: Any, end: Any, steps: int, base: float = 10, convert: Callable = get_static
) -> SymbolicArray:
    return f.power(float(base), _create_linspace(start, end, steps, convert))


# torch converts their bounds to the result's dtype first, as `convert` does.
RANGE_OPERATORS: dict[str, Callable[..., SymbolicArray]] = {
    "arange": _create_range,
    "range": _create_closed_range,
    "linspace": _create_linspace,
    "logspace": _create_logspace,
}


def _create_identity(row_count: int, column_count: int | None = None) -> SymbolicArray:
    shape = row_count, row_count if column_count is None else column_count
    charge_array(shape)
    return make_constant(np.eye(*shape, dtype=np.float32))


def _create_from_data(data: Any) -> SymbolicArray:
    if isinstance(data, list) and not all(isinstance(number, int | float) for number in data):
        return stack([_create_from_data(part) for part in data], 0)
    if isinstance(data, str | None):
        raise TypeError("expected numbers")
    return data if isinstance(data, SymbolicArray) else make_constant(data)


def _compute_normal_mean(mean: Any, std: Any = 1.0, size: Sequence[int] | None = None) -> SymbolicArray:
    shape = np.broadcast_shapes(as_symbolic(mean).shape, as_symbolic(std).shape)
    return as_symbolic(mean).cast("f").broadcast(shape if size is None else size)


def _broadcast_all(arrays: Sequence[SymbolicArray]) -> list[SymbolicArray]:
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return [x.broadcast(shape) for x in arrays]


def _create_meshgrid(vectors: Sequence[SymbolicArray], indexing: str = "ij") -> list[SymbolicArray]:
    axes = range(len(vectors))
    grids = _broadcast_all([x.reshape(*(-1 if j == i else 1 for j in axes)) for i, x in enumerate(vectors)])
    return [grid.swap_axes(0, 1) for grid in grids] if indexing == "xy" and len(grids) > 1 else grids


def _repeat_interleave(
    x: SymbolicArray, repeats: int | SymbolicArray, dim: int | None = None, output_size: Any = None
) -> SymbolicArray:
    x, axis = (x.reshape(-1), 0) if dim is None else (x, dim)
    counts = np.broadcast_to(get_static(repeats), x.shape[axis])
    charge_array([int(counts.sum(dtype=float))])
    return indexing.take(x, make_constant(np.repeat(np.arange(x.shape[axis]), counts)), axis)


def _repeat(x: SymbolicArray, repeats: Sequence[int]) -> SymbolicArray:
    if len(repeats) < x.ndim:
        raise ValueError(f"{len(repeats)} repeat counts are too few for {x.ndim} axes")
    return indexing.tile(x, repeats)


def _pad(x: SymbolicArray, pad: Sequence[int], mode: str = "constant", value: Any = None) -> SymbolicArray:
    if len(pad) > 2 * x.ndim:
        raise ValueError(f"{len(pad)} padding widths are too many for {x.ndim} axes")
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if mode == "constant":
        return indexing.pad(x, widths, 0 if value is None else value)
    growth, cropping = indexing.split_padding(widths)
    x = indexing.pad(x, cropping) if mode == "circular" else x  # the other modes crop last
    numpy_mode: Any = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
    charge_array([size + sum(pair) for size, pair in zip(x.shape, growth, strict=True)])
    padded = indexing.rearrange(lambda indices: np.pad(indices, growth, numpy_mode), x)
    return padded if mode == "circular" else indexing.pad(padded, cropping)


def _create_key(x: SymbolicArray, indices: Sequence[SymbolicArray | None]) -> tuple:
    """Return the NumPy key for constant `indices`. The size of what it selects from `x` is charged to the limits."""
    key = tuple(slice(None) if index is None else index.get_constant() for index in indices)
    shapes, other_sizes, axis = [], [], 0
    for part in key:
        if isinstance(part, slice):
            other_sizes.append(x.shape[axis])
        else:
            shapes.append((int(part.sum()),) if part.dtype == bool else part.shape)
        axis += part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1
    charge_array([*np.broadcast_shapes(*shapes), *other_sizes, *x.shape[axis:]])
    return key


def _index(x: SymbolicArray, indices: Sequence[SymbolicArray | None]) -> SymbolicArray:
    used = {axis: index for axis, index in enumerate(indices) if index is not None}
    if all(index.is_constant for index in used.values()):
        key = _create_key(x, indices)
        return indexing.rearrange(lambda positions: positions[key], x)
    first, last = min(used), max(used)
    if len(used) != last - first + 1 or any(index.kind == "b" for index in used.values()):
        raise NotImplementedError("with a mask or separated indices that depend on the observation")
    return indexing.index(x, list(used.values()), first)


def _index_put(
    x: SymbolicArray, indices: Sequence[Any], update: SymbolicArray, accumulate: bool = False, _: bool = False
) -> SymbolicArray:
    if accumulate:
        return _put(x, _index(indexing.create_flat_indices(x.shape), indices), update, accumulate)
    *leading, mask = indices
    if update.size == 1 and all(index is None for index in leading) and mask is not None and mask.kind == "b":
        if mask.shape != x.shape[len(leading) : len(leading) + mask.ndim]:
            raise IndexError(f"a mask of shape {list(mask.shape)} does not match the shape {list(x.shape)}")
        trailing_shape = (1,) * (x.ndim - len(leading) - mask.ndim)
        return where(mask.reshape(*mask.shape, *trailing_shape), update.reshape().cast(x.kind), x)
    return indexing.assign(x, _create_key(x, indices), update)


def _put(x: SymbolicArray, index: SymbolicArray, source: SymbolicArray, accumulate: bool = False) -> SymbolicArray:
    """Write or add `source` at flat indices."""
    source = source.reshape(-1) if source.size == index.size else source.broadcast(index.shape).reshape(-1)
    return _scatter(x.reshape(-1), 0, index.reshape(-1), source, "sum" if accumulate else None).reshape(*x.shape)


def _scatter(
    x: SymbolicArray, dim: int, index: SymbolicArray, updates: Any, reduce: str | None = None, include_self: bool = True
) -> SymbolicArray:
    reduce = {"add": "sum", "multiply": "prod"}.get(str(reduce), reduce)
    updates = as_symbolic(updates).cast(x.kind)
    if all(operand.is_constant for operand in (x, index, updates)) and index.ndim == x.ndim > 0:
        return COUNTING_OPERATORS["scatter_reduce"](x, dim, index, updates, reduce, include_self)
    if reduce not in (None, "sum") or not include_self:
        raise NotImplementedError(f"with reduce={reduce} and include_self={include_self}")
    return indexing.scatter(x, index, updates, dim, add=reduce == "sum")


def _scatter_along(
    x: SymbolicArray, dim: int, index: SymbolicArray, updates: Any, *args: Any, **options: Any
) -> SymbolicArray:
    """As `_scatter`, for a vector of indices that applies to all other axes."""
    axis = normalize_axis(dim, x.ndim)
    shape = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    index = index.reshape(-1, *(1,) * (x.ndim - axis - 1)).broadcast(shape)
    return _scatter(x, axis, index, as_symbolic(updates).broadcast(shape), *args, **options)


def _scatter_masked(x: SymbolicArray, mask: SymbolicArray, source: SymbolicArray) -> SymbolicArray:
    x, mask = _broadcast_all([x, mask])
    return indexing.assign(x, mask.get_constant(), source.reshape(-1)[: int(mask.get_constant().sum())])


def _scatter_view(name: str, x: SymbolicArray, source: SymbolicArray, *args: Any) -> SymbolicArray:
    """Return `x` after `source` is written to the view that the operation `name` gives."""
    indices = VIEWS[name](indexing.create_flat_indices(x.shape), *args).get_constant()
    return indexing.assign(x.reshape(-1), indices, source).reshape(*x.shape)


def _take_along_axis(x: SymbolicArray, indices: SymbolicArray, dim: int | None = None) -> SymbolicArray:
    if dim is None:
        return indexing.take(x.reshape(-1), indices.reshape(-1), 0)
    axis = normalize_axis(dim, x.ndim)
    shape = [size if i == axis else max(size, x.shape[i]) for i, size in enumerate(indices.shape)]
    x = x.broadcast([x.shape[i] if i == axis else size for i, size in enumerate(shape)])
    return indexing.gather(x, indices.broadcast(shape), axis)


def _encode_one_hot(x: SymbolicArray, class_count: int = -1) -> SymbolicArray:
    class_count = int(x.get_constant().max()) + 1 if class_count < 0 else class_count
    return f.equal(x.unsqueeze(-1), _create_range(class_count)).cast("i")


def _embed_diagonal(x: SymbolicArray, offset: int = 0, dim1: int = -2, dim2: int = -1) -> SymbolicArray:
    size = x.shape[-1] + abs(offset)
    zeros = create_full((*x.shape[:-1], size, size), 0, x.kind)
    return VIEWS["movedim"](_scatter_view("diagonal", zeros, x, offset, -2, -1), [-2, -1], [dim1, dim2])


def _fill_diagonal(x: SymbolicArray, fill: Any, wrap: bool = False) -> SymbolicArray:
    np.fill_diagonal(is_diagonal := np.zeros(x.shape, bool), True, wrap)
    return where(as_symbolic(is_diagonal), fill, x)


def _compute_differences(
    x: SymbolicArray, n: int = 1, dim: int = -1, before: Any = None, after: Any = None
) -> SymbolicArray:
    x = concatenate([part for part in (before, x, after) if part is not None], dim) if n else x
    for _ in range(min(n, x.shape[dim])):
        x = f.binary("not_equal" if x.kind == "b" else "subtract")(*indexing.pair_neighbours(x, dim))
    return x


def _select_masked(x: SymbolicArray, mask: SymbolicArray) -> SymbolicArray:
    x, mask = _broadcast_all([x, mask])
    return _index(x, [mask])


def _compute_cartesian_product(vectors: Sequence[SymbolicArray]) -> SymbolicArray:
    return stack([grid.reshape(-1) for grid in _create_meshgrid(vectors)], 1) if len(vectors) > 1 else vectors[0]


def _list_combinations(x: SymbolicArray, count: int = 2, with_replacement: bool = False) -> SymbolicArray:
    charge_array([count])
    charge_array([x.size] * count)  # as torch, which masks the Cartesian product
    charge_work(x.size**count)
    combine = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return indexing.take(x, make_constant(np.array([*combine(range(x.size), count)], int).reshape(-1, count)), 0)


def _pad_sequences(
    sequences: Sequence[SymbolicArray], batch_first: bool = False, value: float = 0.0, side: str = "right"
) -> SymbolicArray:
    gaps = [max(x.shape[0] for x in sequences) - sequence.shape[0] for sequence in sequences]
    widths = [(0, gap) if side == "right" else (gap, 0) for gap in gaps]
    padded = [indexing.pad(x, [pair], value) for x, pair in zip(sequences, widths, strict=True)]
    return stack(padded, 0 if batch_first else 1)


def _create_block_diagonal(blocks: Sequence[SymbolicArray]) -> SymbolicArray:
    blocks = [VIEWS["atleast_2d"](block) for block in blocks]
    edges = [0, *itertools.accumulate(block.shape[1] for block in blocks)]
    widths = [(start, edges[-1] - stop) for start, stop in itertools.pairwise(edges)]
    return concatenate([indexing.pad(x, [(0, 0), pair]) for x, pair in zip(blocks, widths, strict=True)], 0)


def _shuffle_channels(x: SymbolicArray, groups: int) -> SymbolicArray:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, -1).swap_axes(1, 2).reshape(*x.shape)


def _find_triangle_indices(name: str, row_count: int, column_count: int, offset: int = 0) -> SymbolicArray:
    charge_array([2, row_count, column_count])
    return make_constant(getattr(np, name)(row_count, offset, column_count))


def _find_nonzero(x: SymbolicArray, size: int | None = None, fill_value: int = -1) -> SymbolicArray:
    charge_array((x.size, x.ndim))
    indices = make_constant(np.argwhere(x.get_constant()))
    return indices if size is None else indexing.pad(indices, [(0, size - indices.shape[0])], fill_value)


def _shuffle_pixels(x: SymbolicArray, factor: int) -> SymbolicArray:
    *batch, channels, height, width = x.shape
    blocks = x.reshape(-1, channels // factor**2, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(*batch, channels // factor**2, height * factor, width * factor)


def _unshuffle_pixels(x: SymbolicArray, factor: int) -> SymbolicArray:
    *batch, channels, height, width = x.shape
    blocks = x.reshape(-1, channels, height // factor, factor, width // factor, factor).transpose(0, 1, 3, 5, 2, 4)
    return blocks.reshape(*batch, channels * factor**2, height // factor, width // factor)


def _create_rearrangement(function: Callable[..., np.ndarray]) -> Callable[..., SymbolicArray]:
    return lambda x, *args: indexing.rearrange(lambda indices: function(indices, *args), x)


def _create_join(function: Callable[..., np.ndarray]) -> Callable[..., SymbolicArray]:
    return lambda parts: indexing.rearrange(lambda *indices: function(indices), *parts)


ARRAY_OPERATORS: dict[str, Callable[..., Any]] = {
    # Creation. Each random draw is replaced by its mean.
    **_create_fill_operators("zeros", 0.0),
    **_create_fill_operators("empty", 0.0),
    **_create_fill_operators("ones", 1.0),
    **_create_fill_operators("randn", 0.0),
    **_create_fill_operators("rand", 0.5),
    **dict.fromkeys(("empty_strided", "empty_permuted"), lambda size, _: create_full(size, 0.0)),
    "new_empty_strided": lambda x, size, _: create_full(size, 0, x.kind),
    "full": create_full,
    "new_full": lambda x, size, fill: create_full(size, fill, x.kind),
    **dict.fromkeys(("full_like", "fill"), _fill_like),
    "zero": lambda x: _fill_like(x, 0),
    "scalar_tensor": lambda number: as_symbolic(number).promote("f"),
    **dict.fromkeys(("tensor", "as_tensor", "NumToTensor"), _create_from_data),
    **RANGE_OPERATORS,
    "_dim_arange": lambda x, dim: _create_range(x.shape[dim]),
    "eye": _create_identity,
    "normal": _compute_normal_mean,
    **dict.fromkeys(("normal_", "normal_functional"), lambda x, mean=0.0, std=1.0: _fill_like(x, mean)),
    "uniform": lambda x, low=0.0, high=1.0: _fill_like(x, (low + high) / 2),
    "bernoulli_": lambda x, probability=0.5: as_symbolic(probability).broadcast(x.shape),
    # Copies
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy", "alias_copy", "detach_copy"), lambda x: x),
    "copy": lambda x, source, non_blocking=False: as_symbolic(source).cast(x.kind).broadcast(x.shape),
    "_shape_as_tensor": lambda x: make_constant(x.shape),
    **dict.fromkeys(("cat", "concat", "concatenate"), lambda parts, dim=0: concatenate(parts, dim)),
    "stack": lambda parts, dim=0: stack(parts, dim),
    **{name: _create_join(getattr(np, name)) for name in ("hstack", "vstack", "dstack", "column_stack")},
    "row_stack": _create_join(np.vstack),
    "broadcast_tensors": _broadcast_all,
    "meshgrid": _create_meshgrid,
    "cartesian_prod": _compute_cartesian_product,
    "combinations": _list_combinations,
    "pad_sequence": _pad_sequences,
    "block_diag": _create_block_diagonal,
    "flatten_dense_tensors": lambda parts: concatenate([part.reshape(-1) for part in parts], 0),
    **{f"fft_{name}": _create_rearrangement(getattr(np.fft, name)) for name in ("fftshift", "ifftshift")},
    **dict.fromkeys(("channel_shuffle", "native_channel_shuffle"), _shuffle_channels),
    **{name: functools.partial(_find_triangle_indices, name) for name in ("tril_indices", "triu_indices")},
    **{name: _create_rearrangement(getattr(np, name)) for name in ("flip", "fliplr", "flipud", "rot90")},
    "roll": _create_rearrangement(lambda indices, shifts, dims=(): np.roll(indices, shifts, tuple(dims) or None)),
    "repeat": _repeat,
    "tile": lambda x, repeats: indexing.tile(x, [*(1,) * (x.ndim - len(repeats)), *repeats]),
    "repeat_interleave": _repeat_interleave,
    "pad": _pad,
    "_pad_circular": functools.partial(_pad, mode="circular"),
    "constant_pad_nd": lambda x, pad, value=0: _pad(x, pad, value=value),
    **{f"reflection_pad{rank}d": functools.partial(_pad, mode="reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": functools.partial(_pad, mode="replicate") for rank in (1, 2, 3)},
    "pixel_shuffle": _shuffle_pixels,
    "pixel_unshuffle": _unshuffle_pixels,
    "tril": lambda x, diagonal=0: f.triangle(x, diagonal, upper=False),
    "triu": lambda x, diagonal=0: f.triangle(x, diagonal, upper=True),
    "diag": lambda x, offset=0: _embed_diagonal(x, offset) if x.ndim == 1 else VIEWS["diagonal"](x, offset),
    "diag_embed": _embed_diagonal,
    "diagflat": lambda x, offset=0: _embed_diagonal(x.reshape(-1), offset),
    "fill_diagonal": _fill_diagonal,
    "diff": _compute_differences,
    # Indexing
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), _index_put),
    "index_select": lambda x, dim, index: indexing.take(x, index.reshape(-1), dim),
    "index_add": lambda x, dim, index, source, alpha=1: _scatter_along(
        x, dim, index, f.apply_scale(source, alpha), "add"
    ),
    **dict.fromkeys(("index_copy", "index_fill", "index_reduce"), _scatter_along),
    "take": lambda x, index: indexing.take(x.reshape(-1), index, 0),
    "take_along_dim": _take_along_axis,
    "embedding": lambda table, index, *_: indexing.take(table, index, 0),
    "gather": lambda x, dim, index, sparse_grad=False: indexing.gather(x, index, dim),
    **dict.fromkeys(("scatter", "scatter_reduce"), _scatter),
    "put": _put,
    "masked_scatter": _scatter_masked,
    "as_strided_copy": lambda x, shape, strides, offset=0: indexing.as_strided(x, shape, strides, offset or 0),
    "as_strided_scatter": lambda x, source, shape, strides, offset=0: _put(
        x, make_constant(indexing.compute_strided_indices(shape, strides, offset or 0)), source
    ),
    "scatter_add": functools.partial(_scatter, reduce="add"),
    **{f"{name}_scatter": functools.partial(_scatter_view, name) for name in ("slice", "select", "diagonal")},
    "masked_select": _select_masked,
    **dict.fromkeys(("nonzero", "nonzero_static", "argwhere"), _find_nonzero),
    "nonzero_numpy": lambda x: VIEWS["unbind"](_find_nonzero(x), 1),
    "one_hot": _encode_one_hot,
}
