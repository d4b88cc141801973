"""`fuse`: a `vmap` over environments that runs as one kernel, and works under `jit`, `scan` and further `vmap`s."""

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive, Var, jaxpr_as_fun
from jax.interpreters import batching, mlir, partial_eval

from mjx_gauge.compiler.function import SAMPLE_ENV_COUNT, EnvFunction, make_random_array
from mjx_gauge.compiler.ir import UnsupportedOperationError
from mjx_gauge.compiler.kernel import get_ffi_target
from mjx_gauge.compiler.kernel_cache import hash_jaxpr
from mjx_gauge.compiler.primitives import map_lanes_p
from mjx_gauge.compiler.xla_ffi import KernelUnavailableError
from mjx_gauge.numerics import use_default_numerics

MAX_INLINED_SIZE = 256  # elements of a closed-over array that is compiled in; a larger one is read from memory

kernel_p = Primitive("fused_kernel")
kernel_p.multiple_results = True


class KernelFallbackWarning(RuntimeWarning):
    """A function runs as plain JAX, much more slowly, because its kernel cannot be used."""


def fuse(function: Callable, *, name: str, adjust_samples: Callable[..., tuple] | None = None) -> Callable:
    """Return the equivalent of `jax.vmap(function)`, compiled to one CPU or CUDA kernel.

    Results that the calling program does not use are not computed. A function that the compiler does not support, or
    a kernel that cannot run, is evaluated as plain JAX instead.

    Args:
        function: A function of one environment, from pytrees of 32-bit or boolean arrays to the same. Arrays that it
            closes over, traced or not, are shared by all environments.
        name: An identifier for profiles and messages.
        adjust_samples: A new kernel is checked against a NumPy interpreter on random arguments. This function receives
            them, with environments on the first axis, and returns them with any invalid values replaced.

    Returns:
        A function of the same pytrees, with environments on the first axis of every array.
    """

    @use_default_numerics()
    def call(*args: Any) -> Any:
        operands, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, args))
        shapes = [jax.ShapeDtypeStruct(operand.shape[1:], operand.dtype) for operand in operands]
        jaxpr, shared, result_structure = _trace(
            lambda *leaves: function(*jax.tree.unflatten(structure, leaves)), shapes
        )
        tables = [None if isinstance(value, jax.core.Tracer) else value for value in shared]

        def make_samples() -> list[np.ndarray]:
            rng = np.random.default_rng(0)
            rows = [make_random_array(rng, (SAMPLE_ENV_COUNT, *shape.shape), shape.dtype) for shape in shapes]
            adjusted = jax.tree.leaves(adjust_samples(*jax.tree.unflatten(structure, rows))) if adjust_samples else rows
            pairs = zip(tables, jaxpr.in_avals, strict=False)
            return [
                *(make_random_array(rng, aval.shape, aval.dtype) if table is None else table for table, aval in pairs),
                *(np.broadcast_to(new, old.shape).astype(old.dtype) for new, old in zip(adjusted, rows, strict=True)),
            ]

        unchanged = dict(zip(jaxpr.jaxpr.invars[len(shared) :], operands, strict=True))
        results = [unchanged.get(atom) if isinstance(atom, Var) else None for atom in jaxpr.jaxpr.outvars]
        result_indices = tuple(index for index, result in enumerate(results) if result is None)
        env_function = EnvFunction(name, hash_jaxpr(jaxpr), len(shared), jaxpr, make_samples)
        computed = iter(kernel_p.bind(*shared, *operands, function=env_function, result_indices=result_indices))
        return jax.tree.unflatten(
            result_structure, [next(computed) if result is None else result for result in results]
        )

    return call


def _trace(function: Callable, shapes: Sequence[Any]) -> tuple[Any, list, Any]:
    """Return a jaxpr, the shared arrays that are its first inputs, and the structure of its result.

    The shared arrays are the traced or large ones that `function` closes over.
    """
    # Without the caller's mesh, so that the function under `shard_map` has the same jaxpr and kernel.
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        closed, result = jax.make_jaxpr(function, return_shape=True)(*shapes)
    shared = {
        index: const
        for index, const in enumerate(closed.consts)
        if isinstance(const, jax.core.Tracer) or np.size(const) > MAX_INLINED_SIZE
    }
    if shared:

        def call_with_shared(values: dict, *leaves: Any) -> list:
            consts = [values.get(index, const) for index, const in enumerate(closed.consts)]
            return jax.core.eval_jaxpr(closed.jaxpr, consts, *leaves)

        closed = jax.make_jaxpr(call_with_shared)(shared, *shapes)
    return closed, list(shared.values()), jax.tree.structure(result)


def _evaluate_with_jax(*operands: Any, function: EnvFunction, result_indices: tuple[int, ...]) -> list:
    in_axes = tuple(None if index < function.shared_count else 0 for index in range(len(operands)))
    with use_default_numerics():
        results = jax.vmap(jaxpr_as_fun(function.jaxpr), in_axes)(*operands)
    return [results[index] for index in result_indices]


def _get_result_avals(*avals: Any, function: EnvFunction, result_indices: tuple[int, ...]) -> list:
    rows = [function.jaxpr.out_avals[index] for index in result_indices]
    return [avals[-1].update(shape=(avals[-1].shape[0], *row.shape), dtype=row.dtype, weak_type=False) for row in rows]


def _lower(context: Any, *operands: Any, function: EnvFunction, result_indices: tuple[int, ...]) -> Any:
    platforms = context.platforms or context.module_context.platforms
    is_empty = not any(aval.size for aval in context.avals_out)
    # An exported program may run in another process, where no kernel is registered.
    if not is_empty and not context.module_context.lowering_parameters.for_export:
        try:
            return jax.ffi.ffi_lowering(get_ffi_target(function, result_indices, platforms[0]))(context, *operands)
        except (KernelUnavailableError, UnsupportedOperationError) as error:
            # Without `map_lanes`, XLA's own code for an unsupported function is only a little slower than a kernel.
            has_lanes = any(equation.primitive is map_lanes_p for equation in function.jaxpr.eqns)
            if has_lanes or isinstance(error, KernelUnavailableError):
                message = (
                    f"The {function.name} kernel cannot be used ({error}). It runs as plain JAX, which is much slower."
                )
                warnings.warn(message, KernelFallbackWarning, stacklevel=1)
    lower_with_jax = mlir.lower_fun(_evaluate_with_jax, multiple_results=True)
    return lower_with_jax(context, *operands, function=function, result_indices=result_indices)


def _batch(operands: Sequence, batch_axes: Sequence, *, function: EnvFunction, **params: Any) -> tuple[list, list]:
    """Fold the new axis into the environments, so that one launch covers both."""
    bind = functools.partial(kernel_p.bind, function=function, **params)
    size = next(x.shape[axis] for x, axis in zip(operands, batch_axes, strict=True) if axis is not None)
    shared_count = function.shared_count
    stacked = [batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, batch_axes, strict=True)]
    if any(axis is not None for axis in batch_axes[:shared_count]):
        results = jax.lax.map(lambda row: bind(*row), stacked)
    else:
        merged = bind(*operands[:shared_count], *(jax.lax.collapse(x, 0, 2) for x in stacked[shared_count:]))
        results = [x.reshape(*stacked[-1].shape[:2], *x.shape[1:]) for x in merged]
    return results, [0] * len(results)


def _remove_unused_results(is_used: list[bool], *arguments: Any) -> tuple[list[bool], Any]:
    equation = arguments[-1]
    if not any(is_used):
        return [False] * len(equation.invars), None
    result_indices = tuple(itertools.compress(equation.params["result_indices"], is_used))
    return [True] * len(equation.invars), equation.replace(
        outvars=list(itertools.compress(equation.outvars, is_used)),
        params={**equation.params, "result_indices": result_indices},
    )


@functools.lru_cache(maxsize=64)
def _jit_kernel(**params: Any) -> Callable:
    return jax.jit(functools.partial(kernel_p.bind, **params))


def _run_eagerly(*operands: Any, **params: Any) -> list:
    with jax.disable_jit(False):
        return _jit_kernel(**params)(*operands)


kernel_p.def_impl(_run_eagerly)
kernel_p.def_abstract_eval(_get_result_avals)
mlir.register_lowering(kernel_p, _lower)
batching.primitive_batchers[kernel_p] = _batch
partial_eval.dce_rules[kernel_p] = _remove_unused_results
