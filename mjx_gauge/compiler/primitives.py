"""JAX primitives that tell the compiler how to lay out and shorten a function. Each also runs as plain JAX."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

from mjx_gauge.numerics import use_default_numerics

LANE_COUNT = 4
LANE_AXIS = "lane"
# For each of JAX's call primitives, the parameter that holds the called jaxpr.
CALL_PARAMS = {"jit": "jaxpr"} | dict.fromkeys(("closed_call", "eval_jaxpr", "custom_jvp_call"), "call_jaxpr")

map_lanes_p = Primitive("map_lanes")
map_lanes_p.multiple_results = True
break_unless_p = Primitive("break_unless")


@dataclasses.dataclass(frozen=True)
class LaneFunction:
    """The parameter of `map_lanes_p`. Its `repr` is part of a kernel's cache key."""

    cache_key: str
    mapped_count: int  # the first operands have a lane axis
    operand_shapes: tuple[jax.ShapeDtypeStruct, ...]  # in one lane
    result_shapes: tuple[jax.ShapeDtypeStruct, ...]  # in one lane
    call: Callable[..., list] = dataclasses.field(compare=False, repr=False)  # flat operands to flat results


def map_lanes(function: Callable, mapped: Any, shared: Any, *, result_shapes: Any, cache_key: str) -> Any:
    """Evaluate `function(mapped, shared)` in each of LANE_COUNT lanes, like `vmap` with `axis_name=LANE_AXIS`.

    In a kernel the lanes are adjacent SIMD lanes or CUDA threads; `psum`, `pmin`, `pmax` and `ppermute` are shuffles.
    `function` is compiled under the assumption that its values are finite: `0 * x` is 0, `minimum` and `maximum` may
    drop a NaN, and division multiplies by a reciprocal, which is approximate on a GPU, like the square root.

    Args:
        function: Must not close over traced values. It is traced only when a kernel is built.
        mapped: A pytree of arrays whose first axis is the lane.
        shared: A pytree of arrays that every lane receives whole.
        result_shapes: A pytree with the shape and dtype of each result of one lane.
        cache_key: Identifies `function`, with all the constants that it closes over, across processes.

    Returns:
        The results, with the lane as a new first axis.
    """
    operands, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, (mapped, shared)))
    results, result_structure = jax.tree.flatten(result_shapes)
    mapped_count = len(jax.tree.leaves(mapped))

    def call(*leaves: jax.Array) -> list:
        return jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

    operand_shapes = _get_shapes(operands[:mapped_count], first_axis=1) + _get_shapes(operands[mapped_count:])
    lane_function = LaneFunction(cache_key, mapped_count, operand_shapes, _get_shapes(results), call)
    return jax.tree.unflatten(result_structure, map_lanes_p.bind(*operands, function=lane_function))


def get_lane_value(table: Any) -> jax.Array:
    """Within `map_lanes`, select this lane's constants.

    Args:
        table: (LANE_COUNT, ...) a row for each lane.

    Returns:
        (...) this lane's row.
    """
    return jax.lax.dynamic_index_in_dim(
        jnp.asarray(table), jax.lax.axis_index(LANE_AXIS), keepdims=False, allow_negative_indices=False
    )


def break_unless(predicate: jax.Array, *, min_steps: int = 0) -> jax.Array:
    """In the body of a `scan`, let a kernel leave the loop when `predicate` is false across a vector or warp.

    Whether it leaves depends on neighbouring environments. So once `predicate` is false, it must stay false, the body
    must return its carry unchanged, and the per-step outputs are unspecified.

    Args:
        predicate: A boolean scalar.
        min_steps: The first steps of a forward scan that always run. A kernel computes them ahead of the loop, with
            their inputs and outputs in registers, which is faster when the loop usually ends there.

    Returns:
        `predicate`.
    """
    return break_unless_p.bind(predicate, min_steps=min_steps)


@functools.lru_cache(maxsize=8)
def trace_lane_function(function: LaneFunction) -> Any:
    """Return the jaxpr of one lane."""
    with use_default_numerics(), jax.default_matmul_precision("highest"):
        jaxpr = jax.make_jaxpr(function.call, axis_env=[(LANE_AXIS, LANE_COUNT)])(*function.operand_shapes)
    if (actual := _get_shapes(jaxpr.out_avals)) != function.result_shapes:
        raise TypeError(f"The function of map_lanes returns {actual}, but result_shapes is {function.result_shapes}.")
    return jaxpr


def get_scan_carry_bounds(equation: Any) -> tuple[int, int]:
    """Return the start and end of the carry in the operands of a `scan`, between its constants and stacked inputs."""

    def count_unstacked(atoms: Sequence[Any], body_avals: Sequence[Any]) -> int:
        return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(atoms, body_avals, strict=True))

    carry_end = count_unstacked(equation.invars, equation.params["jaxpr"].in_avals)
    return carry_end - count_unstacked(equation.outvars, equation.params["jaxpr"].out_avals), carry_end


def _get_shapes(arrays: Sequence[Any], first_axis: int = 0) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(x.shape[first_axis:], x.dtype) for x in arrays)


def _get_result_avals(*_: Any, function: LaneFunction) -> list:
    return [jax.core.ShapedArray((LANE_COUNT, *shape.shape), shape.dtype) for shape in function.result_shapes]


def _vmap_lanes(*operands: jax.Array, function: LaneFunction) -> list:
    in_axes = tuple(0 if index < function.mapped_count else None for index in range(len(operands)))
    call = jaxpr_as_fun(trace_lane_function(function))
    with use_default_numerics():
        return jax.vmap(call, in_axes, axis_name=LANE_AXIS, axis_size=LANE_COUNT)(*operands)


def _batch_map_lanes(operands: Sequence, batch_axes: Sequence, *, function: LaneFunction) -> tuple[list, list]:
    results = jax.vmap(functools.partial(_vmap_lanes, function=function), tuple(batch_axes))(*operands)
    return results, [0] * len(results)


map_lanes_p.def_impl(_vmap_lanes)
map_lanes_p.def_abstract_eval(_get_result_avals)
batching.primitive_batchers[map_lanes_p] = _batch_map_lanes
mlir.register_lowering(map_lanes_p, mlir.lower_fun(_vmap_lanes, multiple_results=True))

break_unless_p.def_impl(lambda predicate, min_steps: predicate)
break_unless_p.def_abstract_eval(lambda predicate, min_steps: predicate)
batching.defvectorized(break_unless_p)
mlir.register_lowering(break_unless_p, lambda _, predicate, min_steps: [predicate])
