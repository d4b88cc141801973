"""Symbolic arrays, from which the readers build a graph with NumPy-like expressions."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network.graph import Shape
from mjx_gauge.policy.network.limits import MAX_ELEMENTS, charge_array, charge_work
from mjx_gauge.policy.network.ops import OPS, estimate_cost

# By NumPy's kind, in order of promotion. Only constants are complex.
DTYPES = {"b": "bool", "i": "int32", "f": "float32", "c": "complex64"}
_SAMPLE_DTYPES = {"b": bool, "i": np.int64, "u": np.int64, "c": np.complex64}


def _create_operator(op: str, swap: bool = False) -> Callable[[SymbolicArray, Any], SymbolicArray]:
    return lambda a, b: apply_elementwise(op, b, a) if swap else apply_elementwise(op, a, b)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SymbolicArray:
    """An array in a network. `sample` is its value on a trial run, which gives its shape and type.

    `op` is a primitive, or "input", "weight" (from the file), "literal" (part of the architecture) or "unsupported".
    """

    op: str
    sample: np.ndarray
    inputs: tuple[SymbolicArray, ...] = ()
    attributes: tuple[tuple[str, Any], ...] = ()

    __array_ufunc__ = None  # so that `array * value` calls `__rmul__`

    @property
    def shape(self) -> Shape:
        return self.sample.shape

    @property
    def ndim(self) -> int:
        return self.sample.ndim

    @property
    def size(self) -> int:
        return self.sample.size

    @property
    def kind(self) -> str:
        return self.sample.dtype.kind

    @property
    def is_constant(self) -> bool:
        return self.op in ("weight", "literal")

    @property
    def reshape_source(self) -> SymbolicArray:
        """The array that this is a reshape of, or itself."""
        return self.inputs[0] if self.op == "reshape" else self

    def get_static(self) -> Any:
        """Return the value as Python numbers, for static arguments such as shapes and axes."""
        charge_work(math.prod(size or 1 for size in self.shape))
        return self.get_constant().tolist()

    def get_constant(self) -> np.ndarray:
        """Return the value, which must not depend on the observation."""
        if not self.is_constant:
            raise NotImplementedError("an argument that must be constant depends on the observation")
        return self.sample

    def cast(self, kind: str) -> SymbolicArray:
        """Return this array with the dtype of `kind`, a key of DTYPES."""
        source = make_constant(self.get_constant().real) if self.kind == "c" and kind in "if" else self
        return source if kind == source.kind else apply_primitive("cast", source, dtype=DTYPES[kind])

    def promote(self, kind: str) -> SymbolicArray:
        """Return this array with the dtype of `kind`, unless its own comes later in DTYPES."""
        return _promote_types([self], kind)[0]

    def reshape(self, *shape: int) -> SymbolicArray:
        """Return this array with `shape`, in which one size may be -1."""
        shape = np.broadcast_to(False, self.shape).reshape(shape).shape if shape != self.shape else shape
        source = self.reshape_source
        return source if shape == source.shape else apply_primitive("reshape", source, shape=shape)

    def unsqueeze(self, axis: int) -> SymbolicArray:
        """Return this array with a new `axis` of length 1."""
        return self.reshape(*np.expand_dims(self.sample, axis).shape)

    def transpose(self, *axes: int) -> SymbolicArray:
        """Return this array with its `axes` permuted."""
        axes = tuple(axis % self.ndim for axis in axes)
        if self.op != "weight" or axes == tuple(range(self.ndim)):
            return self._compute_transpose(axes)
        if axes not in self._transposes:
            self._transposes[axes] = self._compute_transpose(axes)
        return self._transposes[axes]

    @functools.cached_property
    def _transposes(self) -> dict[tuple[int, ...], SymbolicArray]:
        """A weight that several steps or layers use is transposed, and so stored, once."""
        return {}

    def _compute_transpose(self, axes: tuple[int, ...]) -> SymbolicArray:
        nontrivial_axes = [axis for axis in axes if self.shape[axis] > 1]
        if nontrivial_axes == sorted(nontrivial_axes):
            return self.reshape(*(self.shape[axis] for axis in axes))
        return apply_primitive("transpose", self, axes=axes)

    def swap_axes(self, first: int = -2, second: int = -1) -> SymbolicArray:
        """Return this array with the axes `first` and `second` exchanged."""
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    def broadcast(self, shape: Sequence[int]) -> SymbolicArray:
        """Return this array broadcast to `shape`, of at most MAX_ELEMENTS elements."""
        if math.prod(map(int, shape)) > MAX_ELEMENTS:
            raise NotImplementedError(f"an array of shape {tuple(shape)} exceeds the limit of {MAX_ELEMENTS} numbers")
        return self if tuple(shape) == self.shape else apply_primitive("broadcast_to", self, shape=tuple(shape))

    def __getitem__(self, key: Any) -> SymbolicArray:
        """Index with integers, forward slices and an ellipsis."""
        shape = self.sample[key].shape
        parts = list(key) if isinstance(key, tuple) else [key]
        ellipsis_index = parts.index(...) if ... in parts else len(parts)
        parts[ellipsis_index : ellipsis_index + 1] = [slice(None)] * (self.ndim - len(parts) + parts.count(...))
        bounds = tuple(
            part.indices(size) if isinstance(part, slice) else (part % size, part % size + 1, 1)
            for part, size in zip(parts, self.shape, strict=True)
        )
        selects_all = math.prod(shape) == self.size
        return (self if selects_all else apply_primitive("slice", self, bounds=bounds)).reshape(*shape)

    def __neg__(self) -> SymbolicArray:
        return apply_primitive("negative", self)

    __add__, __radd__ = _create_operator("add"), _create_operator("add", swap=True)
    __sub__, __rsub__ = _create_operator("subtract"), _create_operator("subtract", swap=True)
    __mul__, __rmul__ = _create_operator("multiply"), _create_operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _create_operator("divide"), _create_operator("divide", swap=True)
    __gt__, __lt__ = _create_operator("greater"), _create_operator("less")
    __ge__, __le__ = _create_operator("greater_equal"), _create_operator("less_equal")
    __and__, __or__ = _create_operator("logical_and"), _create_operator("logical_or")


def _canonicalize_dtype(array: Any) -> np.ndarray:
    """Floats as float32; integers as int64, since ONNX ends its slices at 2**63 - 1."""
    array = np.asarray(array)
    with np.errstate(over="ignore"):
        return array.astype(_SAMPLE_DTYPES.get(array.dtype.kind, np.float32), copy=False)


def normalize_axis(axis: int, rank: int) -> int:
    """Return `axis` as a non-negative index. An array of rank 0 has the axes 0 and -1, as in torch."""
    if not -max(rank, 1) <= axis < max(rank, 1):
        raise IndexError(f"axis {axis} is out of range for an array of rank {rank}")
    return axis % max(rank, 1)


def make_placeholder(sample: Any) -> SymbolicArray:
    """Create an input of the graph.

    Args:
        sample: Its value on the trial run.

    Returns:
        An array with the shape and the dtype of `sample`.
    """
    return SymbolicArray("input", _canonicalize_dtype(sample))


def make_constant(array: Any) -> SymbolicArray:
    """Wrap an array from the file.

    Args:
        array: Its value.

    Returns:
        A parameter if it holds floats. Indices and masks become part of the graph.
    """
    array = _canonicalize_dtype(array)
    return SymbolicArray("weight" if array.dtype.kind == "f" else "literal", array)


def as_symbolic(operand: Any) -> SymbolicArray:
    """Return `operand`, as a literal unless it is symbolic."""
    return operand if isinstance(operand, SymbolicArray) else SymbolicArray("literal", _canonicalize_dtype(operand))


def get_static(argument: Any) -> Any:
    """Return `argument`, as Python numbers if it is a constant array."""
    return argument.get_static() if isinstance(argument, SymbolicArray) else argument


def create_full(shape: Sequence[int], fill: Any, kind: str | None = None) -> SymbolicArray:
    """Return an array of `shape` whose elements all equal `fill`, with the dtype of `kind` or else of `fill`."""
    fill = as_symbolic(fill)
    return fill.reshape().cast(kind or fill.kind).broadcast(shape)


def make_unsupported(reason: str, sample: Any) -> SymbolicArray:
    """Represent the result of an operation that has no conversion. It is an error only if the action depends on it."""
    return SymbolicArray("unsupported", _canonicalize_dtype(sample), attributes=(("reason", reason),))


def apply_primitive(op: str, *inputs: SymbolicArray, **attributes: Any) -> SymbolicArray:
    """Apply the primitive `op`. An operation on constants, such as transposing a weight, is folded."""
    shape, step_count = estimate_cost(op, [value.shape for value in inputs], attributes)
    charge_array(shape)
    charge_work(step_count)
    with np.errstate(all="ignore"):
        result = np.asarray(OPS[op](np, *(value.sample for value in inputs), **attributes))
    if not all(value.is_constant for value in inputs):
        if any(array.dtype.kind == "c" for array in (result, *(value.sample for value in inputs))):
            raise NotImplementedError("on complex numbers that depend on the observation")
        return SymbolicArray(op, _canonicalize_dtype(result), inputs, tuple(sorted(attributes.items())))
    if result.dtype == np.float64 and any(value.sample.dtype == np.float64 for value in inputs):
        return SymbolicArray("weight", result)  # the file's code has cast a constant to double precision
    is_literal = result.size == 1 and all(value.op == "literal" for value in inputs)
    return as_symbolic(result) if is_literal else make_constant(result)


def _promote_types(operands: Sequence[Any], min_kind: str = "b") -> list[SymbolicArray]:
    values = [as_symbolic(operand) for operand in operands]
    kind = max([min_kind, *(value.kind for value in values)], key=list(DTYPES).index)
    return [value.cast(kind) for value in values]


def _align_ranks(values: Sequence[SymbolicArray]) -> list[SymbolicArray]:
    """Give arrays one rank, so that the graph also runs where JAX's implicit rank promotion is switched off."""
    rank = max(value.ndim for value in values)
    return [value.reshape(*(1,) * (rank - value.ndim), *value.shape) if value.ndim else value for value in values]


def apply_elementwise(op: str, *operands: Any) -> SymbolicArray:
    """Apply the primitive `op` to `operands`, with type promotion and broadcasting."""
    return apply_primitive(op, *_align_ranks(_promote_types(operands, "f" if op == "divide" else "b")))


def where(condition: SymbolicArray, if_true: Any, if_false: Any) -> SymbolicArray:
    """Return `if_true` where `condition` holds, and `if_false` elsewhere."""
    return apply_primitive("where", *_align_ranks([condition.cast("b"), *_promote_types([if_true, if_false])]))


def concatenate(parts: Sequence[SymbolicArray], axis: int) -> SymbolicArray:
    """Join `parts` along their `axis`, with type promotion."""
    parts = _promote_types([part for part in parts if part.size] or parts[:1])
    if len(parts) == 1:
        return parts[0]
    return apply_primitive("concatenate", *parts, axis=normalize_axis(axis, parts[0].ndim))


def stack(parts: Sequence[SymbolicArray], axis: int) -> SymbolicArray:
    """Join `parts` along a new `axis`."""
    return concatenate([part.unsqueeze(axis) for part in parts], axis)
