"""Unroll the jaxpr of one environment into IR. An array becomes a NumPy array of scalar nodes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from mjx_gauge.compiler import arithmetic, control_flow, indexing
from mjx_gauge.compiler.arithmetic import map_nodes
from mjx_gauge.compiler.builder import LANES, Builder
from mjx_gauge.compiler.elementary import EXPANSIONS
from mjx_gauge.compiler.indexing import Table
from mjx_gauge.compiler.ir import DTYPES, INT, Buffer, Location, Node, Program, Region, UnsupportedOperationError
from mjx_gauge.compiler.primitives import (
    CALL_PARAMS,
    LANE_AXIS,
    LANE_COUNT,
    LaneFunction,
    break_unless_p,
    get_scan_carry_bounds,
    trace_lane_function,
)
from mjx_gauge.compiler.schedule import schedule_program
from mjx_gauge.numerics import use_default_numerics

# Of the per-environment operands that are read and the results. A CPU kernel copies them to the stack.
MAX_ROW_ELEMENTS = 8192


def unroll_jaxpr(jaxpr: Any, shared_count: int, result_indices: Sequence[int]) -> Program:
    """Return the kernel that computes some results of `jaxpr` for every environment.

    Args:
        jaxpr: A closed jaxpr for one environment.
        shared_count: How many of its first inputs all environments share.
        result_indices: The results to compute.

    Raises:
        UnsupportedOperationError: If `jaxpr` cannot be compiled.
    """
    unroller = _Unroller()
    builder, operand_count = unroller.builder, len(jaxpr.in_avals)
    result_atoms = [jaxpr.jaxpr.outvars[index] for index in result_indices]
    used_ids = {id(atom) for atoms in (result_atoms, *(eqn.invars for eqn in jaxpr.eqns)) for atom in atoms}
    buffers = tuple(
        Buffer(_get_dtype(atom.aval), atom.aval.size if id(atom) in used_ids else 0, index < shared_count)
        for index, atom in enumerate([*jaxpr.jaxpr.invars, *result_atoms])
    )
    if (element_count := sum(buffer.size for buffer in buffers[shared_count:])) > MAX_ROW_ELEMENTS:
        raise UnsupportedOperationError(f"{element_count:,} values per environment exceed {MAX_ROW_ELEMENTS:,}")

    def make_operand(index: int, aval: Any) -> np.ndarray | Table:
        if index < shared_count or not buffers[index].size:  # an operand that nothing reads is not unrolled
            return Table(index, aval.shape, aval.dtype)
        offsets = np.arange(aval.size).reshape(aval.shape)
        return map_nodes(lambda k: builder.intern("input", aval.dtype, (), Location(index, (k,) * LANE_COUNT)), offsets)

    with use_default_numerics():
        results = unroller.evaluate(jaxpr, [make_operand(*pair) for pair in enumerate(jaxpr.in_avals)])
    outputs = [
        output
        for buffer_index, index in enumerate(result_indices, start=operand_count)
        for output in _create_outputs(builder, buffer_index, unroller.to_array(results[index]))
    ]
    schedule_program(outputs)
    return Program(builder.root, buffers, operand_count, unroller.lane_count)


def _create_outputs(builder: Builder, buffer_index: int, result: np.ndarray) -> list[Node]:
    """Return the stores of one result. Where it has every lane of a value, one store writes them all."""
    values, offsets_by_source = dict(enumerate(result.flat)), dict[Node, dict[int, int]]()
    for offset, node in values.items():
        if node.op == "lane":
            offsets_by_source.setdefault(node.args[0], {})[node.attribute] = offset
    stores = [
        (source, tuple(offsets[lane] for lane in LANES))
        for source, offsets in offsets_by_source.items()
        if len(offsets) == LANE_COUNT
    ]
    stored = {offset for _, offsets in stores for offset in offsets}
    stores += [(node, (offset,) * LANE_COUNT) for offset, node in values.items() if offset not in stored]
    return [builder.create("output", node.dtype, (node,), Location(buffer_index, offsets)) for node, offsets in stores]


def _get_dtype(aval: Any) -> np.dtype:
    if not any(aval.dtype == dtype for dtype in DTYPES):
        raise UnsupportedOperationError(f"dtype {aval.dtype}")
    return np.dtype(aval.dtype)


@functools.cache
def _trace_expansion(name: str, dtypes: tuple[np.dtype, ...]) -> Any:
    return jax.make_jaxpr(EXPANSIONS[name])(*(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes))


class _Unroller:
    def __init__(self) -> None:
        self.builder = Builder()
        self.lane_count = 1
        self._scan_region: Region | None = None  # the loop that `break_unless` may leave

    def to_array(self, value: np.ndarray | Table) -> np.ndarray:
        return value.unroll(self.builder) if isinstance(value, Table) else value

    def make_const_array(self, value: Any, aval: Any) -> np.ndarray:
        indexing.validate_size(aval.shape)
        dtype = _get_dtype(aval)
        return map_nodes(functools.partial(self.builder.make_const, dtype), np.asarray(value).astype(dtype))

    def evaluate(self, closed_jaxpr: Any, args: Sequence[Any]) -> list[Any]:
        jaxpr = closed_jaxpr.jaxpr
        values = dict(zip(jaxpr.invars, args, strict=True))
        for variable, const in zip(jaxpr.constvars, closed_jaxpr.consts, strict=True):
            values[variable] = self.make_const_array(const, variable.aval)

        def read(atom: Any) -> Any:
            return self.make_const_array(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            for variable in equation.outvars:
                _get_dtype(variable.aval)
                indexing.validate_size(variable.aval.shape)
            results = self._evaluate_equation(equation, [read(atom) for atom in equation.invars])
            results = results if equation.primitive.multiple_results else [results]
            values.update(zip(equation.outvars, (np.asarray(x, object) for x in results), strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _call(self, jaxpr: Any, *args: Any) -> list[np.ndarray]:
        return [self.to_array(result) for result in self.evaluate(jaxpr, args)]

    def _evaluate_equation(self, equation: Any, args: list[Any]) -> Any:
        """Evaluate the primitives that take a Table as it is, and pass on the others."""
        name, params, builder = equation.primitive.name, equation.params, self.builder
        match name:
            case _ if name in CALL_PARAMS:
                return self._call(params[CALL_PARAMS[name]], *args)
            case "map_lanes":
                return self._map_lanes(equation, args)
            case "cond":
                branches = [functools.partial(self._call, branch, *args[1:]) for branch in params["branches"]]
                return control_flow.build_switch(builder, self.to_array(args[0]).item(), branches)
            case "while":
                body_start = params["cond_nconsts"]
                carry_start = body_start + params["body_nconsts"]
                return control_flow.build_while(
                    builder,
                    [self.to_array(arg) for arg in args[carry_start:]],
                    lambda carry: self._call(params["cond_jaxpr"], *args[:body_start], *carry)[0].item(),
                    lambda carry: self._call(params["body_jaxpr"], *args[body_start:carry_start], *carry),
                )
            case "scan" if params["length"]:
                return self._scan(equation, args)
            case "dynamic_slice":
                starts = [self.to_array(arg).item() for arg in args[1:]]
                return indexing.slice_dynamically(builder, args[0], starts, params["slice_sizes"])
            case "gather":
                return indexing.gather(builder, args[0], self.to_array(args[1]), params)
        return self._evaluate_array_equation(equation, [self.to_array(arg) for arg in args])

    def _evaluate_array_equation(self, equation: Any, args: list[np.ndarray]) -> Any:
        name, params, builder = equation.primitive.name, equation.params, self.builder
        if not equation.outvars:
            raise UnsupportedOperationError(f"primitive {name!r}")
        aval = equation.outvars[0].aval
        if rule := arithmetic.get_scalar_rule(builder, name, params):
            return map_nodes(rule, *args)
        if (rearranged := indexing.rearrange(name, args, params, aval.shape)) is not None:
            return rearranged
        match name:
            case _ if name in EXPANSIONS:
                return self._expand(equation, args)
            case _ if name.startswith("reduce_") and (operation := arithmetic.REDUCTIONS.get(name[len("reduce_") :])):
                return arithmetic.reduce_axes(builder, operation, args[0], params["axes"])
            case "argmin" | "argmax" if aval.dtype == INT:
                return arithmetic.find_extremum_index(builder, name, args[0], *params["axes"])
            case "dot_general" if all(atom.aval.dtype == aval.dtype for atom in equation.invars):
                return arithmetic.contract(builder, args[0], args[1], params["dimension_numbers"])
            case "dynamic_update_slice":
                return indexing.update_slice(builder, args[0], args[1], [arg.item() for arg in args[2:]])
            case "iota":
                return self.make_const_array(np.indices(aval.shape)[params["dimension"]], aval)
            case "break_unless":
                if builder.region is self._scan_region:
                    control_flow.add_break(builder, arithmetic.reduce_axes(builder, "or", args[0].ravel(), [0]).item())
                return args[0]
            case "axis_index" if params["axis_name"] == LANE_AXIS:
                return builder.make_const(INT, LANES)
            case "ppermute" if params["axis_name"] == (LANE_AXIS,) and len(params["perm"]) == LANE_COUNT:
                sources = tuple(source for source, _ in sorted(params["perm"], key=lambda pair: pair[1]))
                return map_nodes(lambda node: builder.shuffle(node, sources), args[0])
            case "psum" | "pmin" | "pmax" if params["axes"] == (LANE_AXIS,) and not params["axis_index_groups"]:
                return map_nodes(functools.partial(self._reduce_lanes, {"psum": "add"}.get(name, name[1:])), args[0])
        raise UnsupportedOperationError(f"primitive {name!r}")

    def _expand(self, equation: Any, args: list[np.ndarray]) -> Any:
        """Evaluate the scalar jaxpr that stands for a primitive. Its equations broadcast over the whole arrays."""
        jaxpr = _trace_expansion(equation.primitive.name, tuple(np.dtype(atom.aval.dtype) for atom in equation.invars))
        results = [np.broadcast_to(result, equation.outvars[0].aval.shape) for result in self._call(jaxpr, *args)]
        return results if equation.primitive.multiple_results else results[0]

    def _reduce_lanes(self, op: str, node: Node) -> Node:
        """Reduce by a butterfly. It is not contracted to FMA, so every lane gets the same bits."""
        for distance in (1, 2):
            other = self.builder.shuffle(node, tuple(lane ^ distance for lane in LANES))
            node = self.builder.intern(op, node.dtype, (node, other))
        return node

    def _scan(self, equation: Any, args: list[Any]) -> list[np.ndarray]:
        body, (carry_start, carry_end) = equation.params["jaxpr"], get_scan_carry_bounds(equation)
        carry, inputs = (list(map(self.to_array, part)) for part in (args[carry_start:carry_end], args[carry_end:]))
        length, is_reversed = equation.params["length"], equation.params["reverse"]

        def run_step(carry: list, row: list, region: Region | None = None) -> list[np.ndarray]:
            outer_region, self._scan_region = self._scan_region, region
            results = self._call(body, *args[:carry_start], *carry, *row)
            self._scan_region = outer_region
            return results

        min_steps = max((eqn.params["min_steps"] for eqn in body.eqns if eqn.primitive is break_unless_p), default=0)
        peeled_count, outputs = 0 if is_reversed else min(min_steps, length - 1), []
        for index in range(peeled_count):
            results = run_step(carry, [x[index, ...] for x in inputs])
            carry = results[: len(carry)]
            outputs.append([y[None] for y in results[len(carry) :]])
        inputs = [x[peeled_count:] for x in inputs]
        results = control_flow.build_scan(self.builder, carry, inputs, run_step, length - peeled_count, is_reversed)
        return [*results[: len(carry)], *map(np.concatenate, zip(*outputs, results[len(carry) :], strict=True))]

    def _map_lanes(self, equation: Any, args: list[Any]) -> list[np.ndarray]:
        builder = self.builder
        function: LaneFunction = equation.params["function"]
        if builder.assumes_finite:
            raise UnsupportedOperationError("nested map_lanes")
        mapped, shared = args[: function.mapped_count], args[function.mapped_count :]
        operands = [
            *(map_nodes(builder.pack_lanes, *self.to_array(arg)) for arg in mapped),
            *(arg if isinstance(arg, Table) else map_nodes(builder.share_with_lanes, arg) for arg in shared),
        ]
        self.lane_count, builder.assumes_finite = LANE_COUNT, True
        results = self._call(trace_lane_function(function), *operands)
        builder.assumes_finite = False
        return [map_nodes(builder.extract_lane, x, np.reshape(LANES, (-1, *[1] * x.ndim))) for x in results]
