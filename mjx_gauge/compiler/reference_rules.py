"""NumPy rules for JAX's array primitives, for `reference.py`. Every array has an extra last axis, the batch.

The batch axis has size 1 where all environments share the value. A primitive without a rule is evaluated by XLA.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

Rule = Callable[..., Any]  # from operands to the result, or to a list of results

_ELEMENTWISE: dict[str, Rule] = {
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "sqrt", "square", "sign")},
    **{name: getattr(np, name) for name in ("sin", "cos", "exp", "log", "atan2", "add")},
    **{"sub": np.subtract, "mul": np.multiply, "neg": np.negative, "min": np.minimum, "max": np.maximum},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **dict.fromkeys(("copy", "stop_gradient", "break_unless"), np.asarray),
    "is_finite": np.isfinite,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_REDUCTIONS: dict[str, np.ufunc] = {
    **{"reduce_sum": np.add, "reduce_prod": np.multiply, "reduce_min": np.minimum, "reduce_max": np.maximum},
    **{"reduce_and": np.bitwise_and, "reduce_or": np.bitwise_or},
}


def make_rule(equation: Any) -> Rule:
    """Return the function that evaluates `equation`, which has no nested jaxpr and no collective."""
    name, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    operands = [atom.aval for atom in equation.invars]
    match name:
        case _ if name in _ELEMENTWISE:
            return _ELEMENTWISE[name]
        case _ if name in _REDUCTIONS:
            return functools.partial(_REDUCTIONS[name].reduce, axis=params["axes"], dtype=result.dtype)
        case "argmin" | "argmax":
            return lambda x: getattr(x, name)(*params["axes"]).astype(result.dtype)
        case "div" if result.dtype.kind == "f":
            return np.divide
        case "integer_pow" if result.dtype.kind == "f":
            return lambda x: x ** params["y"]
        case "rem" if result.dtype.kind == "f":
            return np.fmod
        case "threefry2x32":
            return _hash_threefry
        case "convert_element_type" if operands[0].dtype.kind == "f" and result.dtype.kind in "iu":
            limits = np.iinfo(result.dtype)
            return lambda x: np.nan_to_num(x.astype(np.float64)).clip(limits.min, limits.max).astype(result.dtype)
        case "convert_element_type":
            return lambda x: x.astype(result.dtype)
        case "bitcast_convert_type":
            return lambda x: x.view(result.dtype)
        case "select_n":
            return select_cases
        case "dot_general":
            return _make_contraction(operands[0].ndim, operands[1].ndim, params["dimension_numbers"])
        case "iota":
            return lambda: np.indices(result.shape, result.dtype)[params["dimension"]][..., None]
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], operands[0].shape, strict=True))
            aligned_shape = [sizes.get(axis, 1) for axis in range(result.ndim)]
            return lambda x: np.full((*result.shape, x.shape[-1]), x.reshape(*aligned_shape, x.shape[-1]))
        case "squeeze" | "reshape" if params.get("dimensions") is None or name == "squeeze":
            return lambda x: x.reshape(*result.shape, x.shape[-1])
        case "slice":
            strides = params["strides"] or [1] * result.ndim
            window = tuple(map(slice, params["start_indices"], params["limit_indices"], strides))
            return lambda x: x[window]
        case "dynamic_slice":
            return functools.partial(_slice_dynamically, params["slice_sizes"])
        case "transpose":
            return lambda x: x.transpose(*params["permutation"], -1)
        case "rev":
            return lambda x: np.flip(x, params["dimensions"])
        case "stack":
            return lambda *arrays: np.stack(broadcast_batches(arrays), params["axis"])
        case "concatenate":
            return lambda *arrays: np.concatenate(broadcast_batches(arrays), params["dimension"])
        case "unstack":
            return lambda x: list(np.moveaxis(x, params["axis"], 0))
        case "split":
            return lambda x: np.split(x, np.cumsum(params["sizes"])[:-1], params["axis"])
        case "pad" if all(min(low, high) >= 0 and not interior for low, high, interior in params["padding_config"]):
            lows = [low for low, _, _ in params["padding_config"]]
            return functools.partial(_pad_edges, result.shape, lows)
    return functools.partial(_evaluate_with_xla, equation.primitive, tuple(params.items()))


def broadcast_batches(arrays: Sequence[np.ndarray], size: int | None = None) -> list[np.ndarray]:
    """Return `arrays` with batch axes of `size`, by default the largest of theirs."""
    size = size or max(x.shape[-1] for x in arrays)
    return [x if x.shape[-1] == size else x.repeat(size, axis=-1) for x in arrays]


def select_cases(index: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    """Return `cases[index]`, element by element."""
    selected = cases[0]
    for case_index, case in enumerate(cases[1:], start=1):
        selected = np.where(index if index.dtype == bool else index >= case_index, case, selected)
    return selected


def _hash_threefry(first_key: Any, second_key: Any, first: Any, second: Any) -> list[np.ndarray]:
    """Threefry-2x32 with 20 rounds. XLA takes a second to compile it."""
    keys = first_key, second_key, first_key ^ second_key ^ np.uint32(0x1BD11BDA)
    first, second = first + keys[0], second + keys[1]
    for injection in range(1, 6):
        for distance in (13, 15, 26, 6) if injection % 2 else (17, 29, 16, 24):
            first = first + second
            second = first ^ (second << distance | second >> 32 - distance)
        first, second = first + keys[injection % 3], second + keys[(injection + 1) % 3] + injection
    return [first, second]


def _make_contraction(left_rank: int, right_rank: int, dimension_numbers: Any) -> Rule:
    (left_contracted, right_contracted), (left_batched, right_batched) = dimension_numbers
    paired = dict(zip((*right_contracted, *right_batched), (*left_contracted, *left_batched), strict=True))
    right_labels = [paired.get(axis, left_rank + axis) for axis in range(right_rank)]
    free_labels = [label for label in (*range(left_rank), *right_labels) if label not in paired.values()]
    labels: Any = [*range(left_rank), ...], [*right_labels, ...], [*left_batched, *free_labels, ...]
    return lambda left, right: np.einsum(left, labels[0], right, *labels[1:])


def _slice_dynamically(sizes: Sequence[int], x: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    for axis, (size, start) in enumerate(zip(sizes, starts, strict=True)):
        if size < x.shape[axis]:
            offsets = np.arange(size).reshape([size if other == axis else 1 for other in range(x.ndim)])
            x = np.take_along_axis(x, offsets + np.clip(start, 0, x.shape[axis] - size), axis)
    return x


def _pad_edges(shape: Sequence[int], lows: Sequence[int], x: np.ndarray, fill: np.ndarray) -> np.ndarray:
    padded = np.full((*shape, max(x.shape[-1], len(fill))), fill)
    padded[tuple(slice(low, low + size) for low, size in zip(lows, x.shape, strict=False))] = x
    return padded


def _evaluate_with_xla(primitive: Any, params: tuple, *arrays: np.ndarray) -> Any:
    in_axes = tuple(None if x.shape[-1] == 1 else -1 for x in arrays)
    operands = [x if axis else x[..., 0] for x, axis in zip(arrays, in_axes, strict=True)]
    return jax.device_get(_jit_primitive(primitive, params, in_axes)(*operands))


@functools.lru_cache(maxsize=256)
def _jit_primitive(primitive: Any, params: tuple, in_axes: tuple) -> Callable:
    bind = functools.partial(primitive.bind, **dict(params))
    return jax.jit(jax.vmap(bind, in_axes, out_axes=-1, axis_size=None if any(in_axes) else 1))
