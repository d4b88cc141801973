"""JAX's element-wise primitives, reductions and contractions on NumPy arrays of IR nodes, with XLA's semantics."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from mjx_gauge.compiler.builder import Builder
from mjx_gauge.compiler.ir import BOOL, FLOAT, INT, UINT, Node, UnsupportedOperationError

_DIRECT = ("abs", "neg", "floor", "and", "or", "xor", "eq", "ne", "lt", "le")
REDUCTIONS = {"sum": "add", "prod": "mul", "min": "min", "max": "max", "and": "and", "or": "or"}


def map_nodes(function: Callable[..., Node], *arrays: Any) -> np.ndarray:
    """Apply `function` to each element of the broadcast `arrays`."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def map_rows(function: Callable[[list[Node]], Node], array: np.ndarray, axis: int) -> np.ndarray:
    """Replace each row of `array` along `axis` by the node that `function` returns for it."""
    rows = np.moveaxis(array, axis, -1)
    return np.array([*map(function, rows.reshape(-1, rows.shape[-1]).tolist())], object).reshape(rows.shape[:-1])


def select_arrays(builder: Builder, predicate: Node, on_true: Any, on_false: Any) -> np.ndarray:
    """Return `where(predicate, on_true, on_false)` for arrays of nodes, created in `builder`."""
    return map_nodes(functools.partial(builder.apply, "select", predicate), on_true, on_false)


def get_scalar_rule(builder: Builder, name: str, params: dict[str, Any]) -> Callable[..., Node] | None:
    """Look up how an element-wise primitive applies to scalar nodes.

    Args:
        builder: Creates the nodes.
        name: The primitive's name.
        params: Its equation's parameters.

    Returns:
        A function of nodes, or None if the primitive is not element-wise.
    """
    apply = builder.apply
    match name:
        case _ if name in _DIRECT:
            return functools.partial(apply, name)
        case "add" | "mul":
            return lambda x, y: apply(name if x.dtype != BOOL else {"add": "or", "mul": "and"}[name], x, y)
        case "sub":
            return lambda x, y: apply("add", x, apply("neg", y))
        case "gt" | "ge":
            return lambda x, y: apply({"gt": "lt", "ge": "le"}[name], y, x)
        case "not":
            return lambda x: apply("xor", x, builder.make_const(x.dtype, ~np.zeros((), x.dtype)))
        case "min" | "max":
            return functools.partial(_apply_extremum, builder, name)
        case "div" | "rem":
            return functools.partial(_divide, builder, name)
        case "ceil":
            return lambda x: apply("neg", apply("floor", apply("neg", x)))
        case "round":
            is_to_even = params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
            return functools.partial(apply, "roundeven" if is_to_even else "round")
        case "sqrt":
            return functools.partial(apply, "fast_sqrt" if builder.assumes_finite else "sqrt")
        case "rsqrt" if builder.assumes_finite:
            return functools.partial(apply, "rsqrt")
        case "rsqrt":
            return lambda x: apply("fdiv", builder.make_const(FLOAT, 1), apply("sqrt", x))
        case "integer_pow":
            return functools.partial(_raise_to_integer, builder, params["y"])
        case "shift_left" | "shift_right_logical" | "shift_right_arithmetic":
            return functools.partial(_shift, builder, name)
        case "convert_element_type" | "bitcast_convert_type":
            return functools.partial(apply, name.partition("_")[0], dtype=np.dtype(params["new_dtype"]))
        case "select_n":
            return lambda index, *cases: select_node(builder, index, cases)
    return None


def select_node(builder: Builder, index: Node, cases: Sequence[Node]) -> Node:
    """Return `cases[index]` for an index in range, as a binary tree of selections on its bits in `builder`."""
    if index.dtype == BOOL:
        return builder.apply("select", index, cases[-1], cases[0])
    bit = 1
    while len(cases) > 1:
        masked = builder.apply("and", index, builder.make_const(index.dtype, bit))
        is_clear = builder.apply("eq", masked, builder.make_const(index.dtype, 0))
        pairs = (cases[start : start + 2] for start in range(0, len(cases), 2))
        cases, bit = [builder.apply("select", is_clear, pair[0], pair[-1]) for pair in pairs], 2 * bit
    return cases[0]


def reduce_axes(builder: Builder, name: str, operand: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Combine an array's elements in index order.

    Args:
        builder: Creates the nodes.
        name: A binary primitive.
        operand: An array of nodes.
        axes: The axes to reduce.

    Returns:
        The nodes, without `axes`.
    """
    if not operand.size:
        raise UnsupportedOperationError("reduction of an empty array")
    rule = get_scalar_rule(builder, name, {})
    assert rule is not None
    terms = np.moveaxis(operand, axes, range(len(axes)))
    terms = terms.reshape(-1, *terms.shape[len(axes) :])
    return np.asarray(functools.reduce(functools.partial(map_nodes, rule), terms), object)


def find_extremum_index(builder: Builder, name: str, operand: np.ndarray, axis: int) -> np.ndarray:
    """Evaluate `argmin` or `argmax`.

    Args:
        builder: Creates the nodes.
        name: Which of the two.
        operand: An array of nodes.
        axis: The axis to reduce.

    Returns:
        The index of the first NaN, or else of the first extremum.
    """
    apply = builder.apply

    def find_index(row: list[Node]) -> Node:
        best, best_index = row[0], builder.make_const(INT, 0)
        for index, value in enumerate(row[1:], start=1):
            is_better = apply("lt", value, best) if name == "argmin" else apply("lt", best, value)
            if best.dtype == FLOAT:
                is_better = apply("or", is_better, apply("and", apply("ne", value, value), apply("eq", best, best)))
            best = apply("select", is_better, value, best)
            best_index = apply("select", is_better, builder.make_const(INT, index), best_index)
        return best_index

    return map_rows(find_index, operand, axis)


def contract(builder: Builder, left: np.ndarray, right: np.ndarray, dimension_numbers: Any) -> np.ndarray:
    """Return the nodes of `dot_general(left, right, dimension_numbers)`, created in `builder`."""

    def arrange(operand: np.ndarray, contracted: Sequence[int], batched: Sequence[int]) -> tuple[np.ndarray, list[int]]:
        """Return the operand as (contracted, batch, free), and the shape of its free axes."""
        free = [axis for axis in range(operand.ndim) if axis not in (*contracted, *batched)]
        sizes = [math.prod(operand.shape[axis] for axis in axes) for axes in (contracted, batched, free)]
        return operand.transpose(*contracted, *batched, *free).reshape(sizes), [operand.shape[axis] for axis in free]

    contracted, batched = dimension_numbers
    batch_shape = [left.shape[axis] for axis in batched[0]]
    (left, left_shape), (right, right_shape) = map(arrange, (left, right), contracted, batched)
    products = map_nodes(functools.partial(builder.apply, "mul"), left[..., None], right[..., None, :])
    return reduce_axes(builder, "add", products, [0]).reshape([*batch_shape, *left_shape, *right_shape])


def _apply_extremum(builder: Builder, name: str, x: Node, y: Node) -> Node:
    if x.dtype == BOOL:
        return builder.apply("and" if name == "min" else "or", x, y)
    if x.dtype != FLOAT or builder.assumes_finite:
        return builder.apply(name, x, y)
    is_first = builder.apply("lt", x, y) if name == "min" else builder.apply("lt", y, x)
    return builder.apply("select", builder.apply("or", is_first, builder.apply("ne", x, x)), x, y)


def _divide(builder: Builder, name: str, x: Node, y: Node) -> Node:
    apply = builder.apply
    if x.dtype != FLOAT:
        # LLVM leaves division by 0 and INT_MIN / -1 undefined. XLA defines both.
        zero, one, all_bits = (builder.make_const(x.dtype, np.array(value).astype(x.dtype)) for value in (0, 1, -1))
        is_zero, is_minus_one = apply("eq", y, zero), apply("and", apply("eq", y, all_bits), apply("lt", y, zero))
        result = apply(name, x, apply("select", apply("or", is_zero, is_minus_one), one, y))
        if name == "div":
            return apply("select", is_zero, all_bits, apply("select", is_minus_one, apply("neg", x), result))
        return apply("select", is_zero, x, result)
    if name == "div":
        return apply("mul", x, apply("reciprocal", y)) if builder.assumes_finite else apply("fdiv", x, y)
    if y.scalar is None or abs(math.frexp(y.scalar)[0]) != 0.5:
        raise UnsupportedOperationError("float remainder by a divisor that is not a constant power of two")
    return apply("add", x, apply("neg", apply("mul", apply("trunc", apply("fdiv", x, y)), y)))


def _raise_to_integer(builder: Builder, exponent: int, x: Node) -> Node:
    result = one = builder.make_const(x.dtype, 1)
    for bit in f"{abs(exponent):b}":
        result = builder.apply("mul", result, result)
        result = builder.apply("mul", result, x) if bit == "1" else result
    return result if exponent >= 0 else _divide(builder, "div", one, result)


def _shift(builder: Builder, name: str, x: Node, count: Node) -> Node:
    """LLVM leaves a shift by 32 or more undefined. In XLA it shifts every bit out."""
    apply = builder.apply
    is_in_range = apply("lt", apply("bitcast", count, dtype=UINT), builder.make_const(UINT, 32))
    count = apply("select", is_in_range, count, builder.make_const(count.dtype, 31))
    if name == "shift_right_arithmetic":
        return apply("ashr", x, count)
    shifted = apply("shl" if name == "shift_left" else "lshr", x, count)
    return apply("select", is_in_range, shifted, builder.make_const(x.dtype, 0))
