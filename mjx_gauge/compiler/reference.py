"""Interpret the jaxpr of one environment in NumPy, for the check of a new kernel.

XLA would take longer to compile that jaxpr than LLVM takes for the kernel. The interpreter uses none of the compiler's
rewrites or code generation, and has the semantics of `vmap`: `break_unless` has no effect, and NaN propagates.
Every array has an extra last axis over environments or, within `map_lanes`, over environments and then lanes.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from mjx_gauge.compiler.primitives import CALL_PARAMS, LANE_COUNT, get_scan_carry_bounds, trace_lane_function
from mjx_gauge.compiler.reference_rules import Rule, broadcast_batches, make_rule, select_cases

_COLLECTIVES: dict[str, Any] = {"psum": np.sum, "pmin": np.min, "pmax": np.max}


def interpret_jaxpr(jaxpr: Any, shared_count: int, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Evaluate a closed jaxpr for a batch of environments.

    Args:
        jaxpr: A function of one environment that `unroll_jaxpr` accepts.
        shared_count: How many of its first inputs all environments share.
        operands: The shared inputs, then the others with environments on the first axis.

    Returns:
        The results, with environments on the first axis.
    """
    shared, rows = operands[:shared_count], operands[shared_count:]
    args = [*map(_add_batch_axis, shared), *(np.moveaxis(x, 0, -1) for x in rows)]
    with np.errstate(all="ignore"):
        results = _Interpreter(env_count := len(rows[0])).evaluate(jaxpr, *args)
    return [np.moveaxis(x, -1, 0) for x in broadcast_batches(results, env_count)]


def _add_batch_axis(value: Any, dtype: Any = None) -> np.ndarray:
    return np.asarray(value, dtype)[..., None]


class _Interpreter:
    def __init__(self, env_count: int) -> None:
        self._env_count = env_count
        self._programs: dict[Any, tuple] = {}  # by jaxpr, since a loop evaluates its body many times

    def evaluate(self, closed_jaxpr: Any, *args: np.ndarray) -> list[np.ndarray]:
        if closed_jaxpr not in self._programs:
            self._programs[closed_jaxpr] = self._prepare_program(closed_jaxpr)
        constants, statements, result_keys = self._programs[closed_jaxpr]
        values = constants | dict(zip(map(id, closed_jaxpr.jaxpr.invars), args, strict=True))
        for rule, operand_keys, keys in statements:
            result = rule(*map(values.__getitem__, operand_keys))
            if isinstance(keys, int):
                values[keys] = result
            else:
                values.update(zip(keys, result, strict=True))
        return [values[key] for key in result_keys]

    def _prepare_program(self, closed_jaxpr: Any) -> tuple[dict[int, np.ndarray], list[tuple], list[int]]:
        """Return the constants, a (rule, operands, results) for each equation, and the results. Atoms are ids."""
        jaxpr = closed_jaxpr.jaxpr
        atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
        pairs: list[tuple[Any, Any]] = [
            *zip(jaxpr.constvars, closed_jaxpr.consts, strict=True),
            *((atom, atom.val) for atom in atoms if isinstance(atom, Literal)),
        ]
        statements = []
        for equation in jaxpr.eqns:
            keys = list(map(id, equation.outvars)) if equation.primitive.multiple_results else id(equation.outvars[0])
            statements.append((self._make_rule(equation), list(map(id, equation.invars)), keys))
        constants = {id(atom): _add_batch_axis(value, atom.aval.dtype) for atom, value in pairs}
        return constants, statements, list(map(id, jaxpr.outvars))

    def _make_rule(self, equation: Any) -> Rule:
        name, params = equation.primitive.name, equation.params
        match name:
            case _ if name in CALL_PARAMS:
                return functools.partial(self.evaluate, params[CALL_PARAMS[name]])
            case "cond":
                return functools.partial(self._evaluate_cond, params["branches"])
            case "while":
                return functools.partial(self._evaluate_while, params)
            case "scan":
                return functools.partial(self._evaluate_scan, params, *get_scan_carry_bounds(equation))
            case "map_lanes":
                return functools.partial(self._evaluate_lanes, params["function"])
            case "axis_index":
                return lambda: np.tile(np.arange(LANE_COUNT, dtype=np.int32), self._env_count)
            case "ppermute":
                sources = {target: source for source, target in params["perm"]}
                lanes = [sources[lane] for lane in range(LANE_COUNT)]
                return lambda x: self._merge_lanes(self._split_lanes(x)[..., lanes])
            case _ if name in _COLLECTIVES:
                reduce = _COLLECTIVES[name]
                return lambda x: reduce(self._split_lanes(x), axis=-1).astype(x.dtype).repeat(LANE_COUNT, axis=-1)
        return make_rule(equation)

    def _evaluate_cond(self, branches: Sequence[Any], index: np.ndarray, *args: np.ndarray) -> list[np.ndarray]:
        taken, position = np.unique(np.clip(index, 0, len(branches) - 1), return_inverse=True)
        results = [self.evaluate(branches[branch_index], *args) for branch_index in taken]
        return [select_cases(position, *cases) for cases in zip(*results, strict=True)]

    def _evaluate_while(self, params: dict[str, Any], *args: np.ndarray) -> list[np.ndarray]:
        body_start = params["cond_nconsts"]
        carry_start = body_start + params["body_nconsts"]
        carry = list(args[carry_start:])
        while (is_running := self.evaluate(params["cond_jaxpr"], *args[:body_start], *carry)[0]).any():
            results = self.evaluate(params["body_jaxpr"], *args[body_start:carry_start], *carry)
            carry = [np.where(is_running, new, old) for new, old in zip(results, carry, strict=True)]
        return carry

    def _evaluate_scan(
        self, params: dict[str, Any], carry_start: int, carry_end: int, *args: np.ndarray
    ) -> list[np.ndarray]:
        carry, inputs, rows = list(args[carry_start:carry_end]), args[carry_end:], []
        direction, is_fixed_point = -1 if params["reverse"] else 1, False
        for index in range(params["length"])[::direction]:
            if not is_fixed_point:  # otherwise this step has the arguments of the last, as in a converged solver
                results = self.evaluate(params["jaxpr"], *args[:carry_start], *carry, *(x[index] for x in inputs))
                is_fixed_point = not inputs and all(map(np.array_equal, carry, results))
                carry = results[: len(carry)]
            rows.append(results[len(carry) :])
        return [*carry, *(np.stack(broadcast_batches(column)) for column in zip(*rows[::direction], strict=True))]

    def _evaluate_lanes(self, function: Any, *args: np.ndarray) -> list[np.ndarray]:
        mapped = broadcast_batches(args[: function.mapped_count], self._env_count)
        results = self.evaluate(
            trace_lane_function(function),
            *(self._merge_lanes(np.moveaxis(x, 0, -1)) for x in mapped),
            *(x if x.shape[-1] == 1 else x.repeat(LANE_COUNT, axis=-1) for x in args[function.mapped_count :]),
        )
        return [np.moveaxis(self._split_lanes(x), -1, 0) for x in results]

    def _split_lanes(self, x: np.ndarray) -> np.ndarray:
        (x,) = broadcast_batches([x], self._env_count * LANE_COUNT)
        return x.reshape(*x.shape[:-1], self._env_count, LANE_COUNT)

    def _merge_lanes(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(*x.shape[:-2], self._env_count * LANE_COUNT)
