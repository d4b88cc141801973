"""JAX's primitives that rearrange or index arrays. Static ones only move references to nodes."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from mjx_gauge.compiler.arithmetic import map_nodes, map_rows, select_arrays, select_node
from mjx_gauge.compiler.builder import Builder
from mjx_gauge.compiler.ir import BOOL, INT, Node, UnsupportedOperationError

MAX_UNROLLED_SIZE = 16_384  # elements of one array


@dataclasses.dataclass(frozen=True)
class Table:
    """An operand that all environments share. It stays in memory, and indexing it is a load."""

    buffer_index: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def load(self, builder: Builder, flat_index: Node, offset: int = 0, slice_size: int = 1) -> Node:
        """Return the element `flat_index + offset`, of a slice of `slice_size` elements if that is contiguous.

        In `builder`, a slice's loads share their address arithmetic.
        """
        return builder.intern("lookup", self.dtype, (flat_index,), (self.buffer_index, offset, slice_size))

    def unroll(self, builder: Builder) -> np.ndarray:
        """Return an array with a node of `builder` for each element."""
        validate_size(self.shape)
        indices = np.arange(math.prod(self.shape)).reshape(self.shape)
        return map_nodes(lambda index: self.load(builder, builder.make_const(INT, index)), indices)


def validate_size(shape: Sequence[int]) -> None:
    """Reject a `shape` of more than MAX_UNROLLED_SIZE elements."""
    if math.prod(shape) > MAX_UNROLLED_SIZE:
        raise UnsupportedOperationError(f"an array of shape {tuple(shape)} exceeds {MAX_UNROLLED_SIZE:,} elements")


def rearrange(name: str, args: list[np.ndarray], params: dict[str, Any], shape: tuple[int, ...]) -> Any:
    """Evaluate a primitive that only moves elements.

    Args:
        name: The primitive's name.
        args: Its operands, as arrays of nodes.
        params: Its equation's parameters.
        shape: Of its first result.

    Returns:
        Its results, or None for any other primitive.
    """
    match name:
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], args[0].shape, strict=True))
            return np.broadcast_to(args[0].reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)
        case "slice":
            strides = params["strides"] or [1] * len(shape)
            window: Any = (*map(slice, params["start_indices"], params["limit_indices"], strides), ...)
            return args[0][window]
        case "reshape":
            return args[0].transpose(params["dimensions"] or range(args[0].ndim)).reshape(shape)
        case "squeeze" | "copy" | "stop_gradient" | "reshard":
            return args[0].reshape(shape)
        case "transpose":
            return args[0].transpose(params["permutation"])
        case "rev":
            return np.flip(args[0], params["dimensions"])
        case "tile":
            return np.tile(args[0], params["reps"])
        case "stack":
            return np.stack(args, params["axis"])
        case "unstack":
            return list(np.moveaxis(args[0], params["axis"], 0))
        case "concatenate":
            return np.concatenate(args, params["dimension"])
        case "split":
            return np.split(args[0], np.cumsum(params["sizes"])[:-1], params["axis"])
        case "pad":
            padded = np.full(shape, args[1].item(), object)
            for index in np.ndindex(args[0].shape):
                target = [low + k * (gap + 1) for k, (low, _, gap) in zip(index, params["padding_config"], strict=True)]
                if all(0 <= k < size for k, size in zip(target, shape, strict=True)):
                    padded[tuple(target)] = args[0][index]
            return padded
    return None


def slice_dynamically(
    builder: Builder, operand: np.ndarray | Table, starts: Sequence[Node], sizes: Sequence[int]
) -> np.ndarray:
    """Evaluate `dynamic_slice`.

    Args:
        builder: Creates the nodes.
        operand: The array to slice.
        starts: One index for each axis. They are clamped, so that the slice is in bounds.
        sizes: The slice's shape.

    Returns:
        The slice's nodes.
    """
    starts = [
        _clamp(builder, start, total - size) for start, total, size in zip(starts, operand.shape, sizes, strict=True)
    ]
    if isinstance(operand, Table):
        table, first = operand, builder.make_const(INT, 0)
        for start, total in zip(starts, table.shape, strict=True):
            first = builder.apply("add", builder.apply("mul", first, builder.make_const(INT, total)), start)
        offsets = np.ravel_multi_index(tuple(np.indices(sizes)), table.shape)
        slice_size = offsets.size if math.prod(sizes[:-1]) == 1 else 1
        return map_nodes(lambda offset: table.load(builder, first, int(offset), slice_size), offsets)
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if start.scalar is not None:
            operand = operand.take(range(start.scalar, start.scalar + size), axis)
        else:
            windows = np.lib.stride_tricks.sliding_window_view(operand, operand.shape[axis] - size + 1, axis)
            operand = map_rows(functools.partial(select_node, builder, start), windows, -1)
    return operand


def update_slice(builder: Builder, operand: np.ndarray, update: np.ndarray, starts: Sequence[Node]) -> np.ndarray:
    """Return the nodes of `dynamic_update_slice(operand, update, starts)`, created in `builder`."""
    limits = np.subtract(operand.shape, update.shape, dtype=int).tolist()
    starts, result = [_clamp(builder, *pair) for pair in zip(starts, limits, strict=True)], operand.copy()
    for position in np.ndindex(*(limit + 1 for limit in limits)):
        matches = (builder.apply("eq", x, builder.make_const(INT, k)) for x, k in zip(starts, position, strict=True))
        is_start = functools.reduce(functools.partial(builder.apply, "and"), matches, builder.make_const(BOOL, True))
        window: Any = (*(slice(k, k + size) for k, size in zip(position, update.shape, strict=True)), ...)
        result[window] = select_arrays(builder, is_start, update, result[window])
    return result


def gather(builder: Builder, operand: np.ndarray | Table, indices: np.ndarray, params: dict[str, Any]) -> np.ndarray:
    """Evaluate `gather` of `operand` with `params` in `builder`, as one dynamic slice for each row of `indices`."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    dropped_axes = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    window_shape = [size for axis, size in enumerate(sizes) if axis not in dropped_axes]
    result = np.empty((*indices.shape[:-1], *window_shape), object)
    for position in np.ndindex(indices.shape[:-1]):
        starts = [builder.make_const(INT, 0)] * len(sizes)
        for axis, start in zip(numbers.start_index_map, indices[position], strict=True):
            starts[axis] = start
        for axis, source in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            starts[axis] = builder.make_const(INT, position[source])
        window = slice_dynamically(builder, operand, starts, sizes).reshape(window_shape)
        if params["mode"] == lax.GatherScatterMode.FILL_OR_DROP and window.size:
            fill = builder.make_const(window.flat[0].dtype, params["fill_value"])
            for start, total, size in zip(starts, operand.shape, sizes, strict=True):
                clamped = _clamp(builder, start, total - size)
                is_in_bounds = builder.apply("eq", builder.apply("bitcast", start, dtype=INT), clamped)
                window = select_arrays(builder, is_in_bounds, window, fill)
        result[(*position, ...)] = window
    return np.moveaxis(result, range(indices.ndim - 1, result.ndim), numbers.offset_dims)


def _clamp(builder: Builder, index: Node, maximum: int) -> Node:
    """Return `index` as an int32 from 0 to `maximum`."""
    if not maximum:
        return builder.make_const(INT, 0)
    index = builder.apply("min", index, builder.make_const(index.dtype, maximum))
    return builder.apply("max", builder.apply("bitcast", index, dtype=INT), builder.make_const(INT, 0))
