"""The primitive operations of the graph form.

Each takes the array module first, so one definition serves NumPy, which folds constants and finds shapes while a file
is read, and `jax.numpy`, which runs the policy. Names and attributes are part of the converted directory's format.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_UNARY = (
    "abs arccos arcsin arctan ceil cos cosh exp expm1 floor isinf isnan log log1p logical_not negative rint sign sin "
    "arcsinh arctanh sinh sqrt tan tanh trunc"
)
_BINARY = (
    "add arctan2 divide equal floor_divide fmod greater greater_equal less less_equal logaddexp logical_and "
    "logical_or logical_xor maximum minimum mod multiply not_equal power subtract"
)
_OTHER = "argmax argmin broadcast_to cumsum matmul max min prod sum take_along_axis where"
_CALL_COST = 10  # [microseconds]


def _create_passthrough(name: str) -> Callable[..., Any]:
    return lambda xp, *inputs, **attributes: getattr(xp, name)(*inputs, **attributes)


def _erf(xp: Any, x: Any) -> Any:
    if xp is np:
        return np.vectorize(math.erf, otypes=[np.float32])(x)
    import jax  # deferred, so that an invalid file is rejected before JAX loads

    return jax.lax.erf(x)


OPS: dict[str, Callable[..., Any]] = {
    **{name: _create_passthrough(name) for name in f"{_UNARY} {_BINARY} {_OTHER}".split()},
    "argsort": lambda xp, x, axis: xp.argsort(x, axis=axis, stable=True),
    "cast": lambda xp, x, dtype: x.astype(dtype),
    "concatenate": lambda xp, *parts, axis: xp.concatenate(parts, axis=axis),
    "erf": _erf,
    "literal": lambda xp, values, shape, dtype: np.array(values, dtype).reshape(shape),
    "reshape": lambda xp, x, shape: x.reshape(shape),
    "slice": lambda xp, x, bounds: x[tuple(slice(*bound) for bound in bounds)],
    "take": lambda xp, x, indices, axis: xp.take(x, indices, axis=axis, mode="clip"),
    "transpose": lambda xp, x, axes: x.transpose(axes),
}


def estimate_cost(
    op: str, shapes: Sequence[tuple[int, ...]], attributes: Mapping[str, Any]
) -> tuple[tuple[int, ...], int]:
    """Estimate what an operation costs in NumPy.

    Args:
        op: A key of OPS.
        shapes: Of its operands.
        attributes: Its static arguments.

    Returns:
        An upper bound on the result's shape, and the time [microseconds].
    """
    shape, read_count = shapes[0] if shapes else (), sum(map(math.prod, shapes))
    if op == "slice":
        return tuple(len(range(*bound)) for bound in attributes["bounds"]), _CALL_COST
    if op in ("transpose", "broadcast_to"):
        return tuple(map(int, attributes.get("shape", shape))), _CALL_COST
    if op == "matmul":
        shape = (*shape[:-1], shapes[1][-1])
        read_count += math.prod(shape) * shapes[0][-1] // 4
    elif op == "concatenate":
        shape = (read_count,)
    elif op == "take":
        axis = attributes["axis"] % len(shape)
        shape = (*shape[:axis], *shapes[1], *shape[axis + 1 :])
    elif op == "take_along_axis":
        shape = tuple(map(max, *shapes))
    elif len(shapes) > 1 and len(set(shapes)) > 1:
        shape = np.broadcast_shapes(*shapes)
    elements_per_microsecond = {"argsort": 4, "erf": 4, "reshape": 1024}.get(op, 64)
    return shape, _CALL_COST + read_count // 1024 + math.prod(shape) // elements_per_microsecond
