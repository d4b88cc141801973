"""Calling an ATen operation by name on mutable tensors. TorchScript and `torch.export` share it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.aten_arrays import ARRAY_OPERATORS, RANGE_OPERATORS
from mjx_gauge.policy.network.aten_complex import COMPLEX_OPERATORS, COMPLEX_VIEWS
from mjx_gauge.policy.network.aten_constants import CONSTANT_OPERATORS
from mjx_gauge.policy.network.aten_counting import COUNTING_OPERATORS
from mjx_gauge.policy.network.aten_layers import LAYER_OPERATORS
from mjx_gauge.policy.network.aten_linalg import LINALG_OPERATORS
from mjx_gauge.policy.network.aten_losses import LOSS_OPERATORS
from mjx_gauge.policy.network.aten_math import MATH_OPERATORS
from mjx_gauge.policy.network.aten_quantization import QUANTIZATION_OPERATORS, QuantizedTensor
from mjx_gauge.policy.network.aten_recurrent import RECURRENT_OPERATORS
from mjx_gauge.policy.network.aten_scalars import CONTAINER_OPERATORS, SCALAR_OPERATORS
from mjx_gauge.policy.network.aten_sorting import SORTING_OPERATORS
from mjx_gauge.policy.network.aten_spatial import SPATIAL_OPERATORS
from mjx_gauge.policy.network.aten_statistics import STATISTICS_OPERATORS
from mjx_gauge.policy.network.aten_views import RESHAPES, VIEWS
from mjx_gauge.policy.network.functions import SELU_ALPHA, SELU_SCALE
from mjx_gauge.policy.network.limits import charge_array
from mjx_gauge.policy.network.symbolic import SymbolicArray, apply_elementwise, get_static, make_constant
from mjx_gauge.policy.network.torch_tensor import (
    Tensor,
    UnknownValue,
    create_strided_view,
    create_tensor,
    iterate_leaves,
    list_tensors,
)

# torch's ScalarType codes. Floats that depend on the observation are computed in float32.
_DTYPE_CODES = {"f": 6, "i": 4, "b": 11, "c": 9}
_DTYPE_KINDS = {**dict.fromkeys((0, 1, 2, 3, 4), "i"), **dict.fromkeys((5, 6, 7, 15), "f"), 9: "c", 10: "c", 11: "b"}
_FLOAT64_CODE = 7
_NARROW_FLOATS = {5: np.float16, 15: ml_dtypes.bfloat16, 23: ml_dtypes.float8_e5m2, 24: ml_dtypes.float8_e4m3fn}
_FLOAT8_E4M3_MAX = 448.0  # the type has no infinity, so torch saturates
_NARROW_INTEGER_RANGES = {0: (0, 2**8), 1: (-(2**7), 2**8), 2: (-(2**15), 2**16)}  # (minimum, count of values)

_SELU_SATURATION = SELU_ALPHA * SELU_SCALE
_MAX_STRING_LENGTH = 1000
_IGNORED_KEYWORDS = {"layout", "device", "pin_memory", "memory_format", "requires_grad", "generator", "non_blocking"}
_NO_OP_PREFIXES = ("_assert", "sym_constrain_range", "warn", "set_grad_enabled", "manual_seed", "retain_grad")
_IN_PLACE_NAMES = {f"__i{name}__": f"__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")}
# These also take the axis 0 of a tensor of rank 0.
_RANK_ZERO_OPERATOR_NAMES = (
    "argsort cummax cummin cumprod gather index_add index_copy index_fill index_reduce index_select kthvalue "
    "logcumsumexp median mode msort nanmedian scatter scatter_add scatter_reduce sort topk"
)
_IDENTITY_NAMES = (
    "alias cpu cuda data detach lift_fresh positive real conj resolve_conj resolve_neg requires_grad pin_memory "
    "to_dense to_mkldnn lift"
)
_FUNCTIONS = CONSTANT_OPERATORS | COUNTING_OPERATORS | LINALG_OPERATORS | COMPLEX_OPERATORS | ARRAY_OPERATORS
_FUNCTIONS |= MATH_OPERATORS | LAYER_OPERATORS | SPATIAL_OPERATORS | RECURRENT_OPERATORS | LOSS_OPERATORS
_FUNCTIONS |= STATISTICS_OPERATORS | SORTING_OPERATORS | QUANTIZATION_OPERATORS


def _call_on_vector(function: Callable[..., Any], x: SymbolicArray, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, with a vector of one element in place of each array if `x` has rank 0."""
    if x.ndim:
        return function(x, *args, **kwargs)
    result = function(*(arg.reshape(-1) if isinstance(arg, SymbolicArray) else arg for arg in (x, *args)), **kwargs)
    return tuple(part.reshape() for part in result) if isinstance(result, tuple) else result.reshape()


_FUNCTIONS |= {name: functools.partial(_call_on_vector, _FUNCTIONS[name]) for name in _RANK_ZERO_OPERATOR_NAMES.split()}


class ExecutionError(InputError):
    """The network fails as it would in torch, as on an input of the wrong shape."""


def call_operator(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Apply an operation.

    Args:
        name: Its name without namespace or overload, such as "add_".
        args: Tensors, numbers, strings and containers of them.
        kwargs: Its keyword-only arguments.

    Returns:
        Its result, or an `UnknownValue` if it has no conversion: that is an error only if the action depends on it.
    """
    if name.startswith(_NO_OP_PREFIXES):
        return None
    reason = f"aten::{name:.100}"
    try:
        if name in CONTAINER_OPERATORS and not (args and isinstance(args[0], UnknownValue)):
            return CONTAINER_OPERATORS[name](*args)
        leaves = [leaf for _, leaf in iterate_leaves([*args, *kwargs.values()])]
        if unknowns := [leaf for leaf in leaves if isinstance(leaf, UnknownValue)]:
            reason = unknowns[0].reason
        elif name in SCALAR_OPERATORS and not any(isinstance(argument, Tensor) for argument in args):
            return SCALAR_OPERATORS[name](*args)
        elif name in COMPLEX_VIEWS and args[0].value.kind == "c":
            return args[0].create_view(COMPLEX_VIEWS[name])
        elif operator := _find_tensor_operator(name.removeprefix("special_").removeprefix("_no_grad_")):
            result = operator(*args, **{key: kwargs[key] for key in kwargs.keys() - _IGNORED_KEYWORDS - {"out"}})
            if any(isinstance(leaf, Tensor) and leaf.storage.depends_on_input for leaf in leaves):
                for tensor in list_tensors([result, kwargs.get("out")]):
                    tensor.storage.depends_on_input = True
            return result if kwargs.get("out") is None else _write_result(kwargs["out"], result.value)
    except InputError:
        raise
    except (NotImplementedError, TypeError, AttributeError) as error:  # the last two mean another overload
        reason += f" ({error!s:.200})"
    except (ValueError, LookupError, ArithmeticError) as error:
        raise ExecutionError(f"{reason}: {error!s:.200}") from error
    return _record_unknown_effects(name, args, kwargs, reason)


def _record_unknown_effects(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> UnknownValue:
    """Return the result of an operation that has no conversion. Each tensor that it may write to is invalidated."""
    first = args[0] if args else None
    # Only a tensor can record that its contents are unknown.
    if isinstance(first, list | dict) and (name in CONTAINER_OPERATORS or name in ("remove", "add_", "mul_", "sort")):
        raise create_unsupported_error(reason)
    first = first.base if isinstance(first, UnknownValue) else first
    for tensor in list_tensors([first if _is_in_place(name) else None, kwargs.get("out")]):
        tensor.invalidate(reason)
    may_alias = name in VIEWS or name in _TENSOR_OPERATORS or _is_in_place(name)
    if (may_alias and isinstance(first, QuantizedTensor)) or isinstance(kwargs.get("out"), QuantizedTensor):
        raise create_unsupported_error(f"{reason} on a quantized tensor")
    return UnknownValue(reason, first if may_alias and isinstance(first, Tensor) else None)


def create_unsupported_error(reason: str) -> InputError:
    """Return the error for an operation that cannot be converted, for `reason`."""
    return InputError(f"The network uses an operation that cannot be converted: {reason}.")


def convert_to_scalar(tensor: Tensor, kind: str | None = None) -> Any:
    """Return a one-element tensor as a Python number, or as a tensor of rank 0 if it changes from step to step."""
    if tensor.value.size != 1:
        raise ExecutionError(f"a tensor of shape {list(tensor.value.shape)} cannot be converted to a scalar")
    value = tensor.value.reshape().cast(kind or tensor.value.kind)
    return value.get_static() if value.is_constant else create_tensor(value)


def _is_in_place(name: str) -> bool:
    return name in _IN_PLACE_NAMES or (name.endswith("_") and not name.endswith("__"))


def _find_tensor_operator(name: str) -> Callable[..., Any] | None:
    if name in _TENSOR_OPERATORS:
        return _TENSOR_OPERATORS[name]
    if not _is_in_place(name):
        if name in VIEWS:
            return functools.partial(_call_view, name)
        function = _FUNCTIONS.get(name) or VIEWS.get(name.removesuffix("_copy"))
        return function and functools.partial(_call_function, function)
    base_name = _IN_PLACE_NAMES.get(name, name[:-1])
    if base_name in _IDENTITY_NAMES.split() or base_name in ("dropout", "feature_dropout"):
        return _TENSOR_OPERATORS[base_name]
    if base_name in VIEWS:
        return functools.partial(_call_view_in_place, base_name)
    function = _FUNCTIONS.get(name) or _FUNCTIONS.get(base_name)
    return function and functools.partial(_call_in_place, function)


class _ListOperand(list):
    """A list that cannot be repeated: one given in place of a number would take any amount of memory."""

    __mul__ = __rmul__ = None  # type: ignore[assignment]


class _StringOperand(str):
    """As `_ListOperand`."""

    __mul__ = __rmul__ = None  # type: ignore[assignment]


def _read_values(tree: Any) -> Any:
    """Operands with each tensor replaced by its contents."""
    if isinstance(tree, list | tuple):
        return _ListOperand(map(_read_values, tree))
    if isinstance(tree, str):
        return _StringOperand(tree[:_MAX_STRING_LENGTH])
    return tree.value if isinstance(tree, Tensor) else tree


def _create_tensors(tree: Any, dtype: int | None) -> Any:
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(_create_tensors(child, dtype) for child in tree)
    return create_tensor(_cast(tree, dtype)) if isinstance(tree, SymbolicArray) else tree


def _get_dtype_code(value: SymbolicArray) -> int:
    return _FLOAT64_CODE if value.sample.dtype == np.float64 else _DTYPE_CODES[value.kind]


def _cast(value: SymbolicArray, dtype: int | None) -> SymbolicArray:
    if dtype is None:
        return value
    if dtype not in _DTYPE_KINDS:
        raise NotImplementedError(f"with the dtype code {dtype}")
    result = value.cast(_DTYPE_KINDS[dtype])
    if result.kind == "f" and value.is_constant and _FLOAT64_CODE in (dtype, _get_dtype_code(value)):
        charge_array(value.shape)
        return SymbolicArray("weight", value.sample.real.astype(np.float64 if dtype == _FLOAT64_CODE else np.float32))
    if dtype in _NARROW_INTEGER_RANGES and value.kind != "b":
        minimum, count = _NARROW_INTEGER_RANGES[dtype]
        return apply_elementwise("mod", result - minimum, count) + minimum
    return result


def _call_function(function: Callable[..., Any], *args: Any, dtype: int | None = None, **kwargs: Any) -> Any:
    operands = _read_values(args)
    if operands and isinstance(operands[0], SymbolicArray):  # as in `x.sum(dtype=...)` and `torch.full_like`
        operands[0] = _cast(operands[0], dtype)
    if dtype is not None and _DTYPE_KINDS.get(dtype) == "i" and function in RANGE_OPERATORS.values():
        kwargs["convert"] = lambda bound: math.trunc(get_static(bound))
    result = function(*operands, **{key: _read_values(value) for key, value in kwargs.items()})
    return _create_tensors(result, dtype)


def _call_in_place(function: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _write_result(tensor, _call_function(function, tensor, *args, **kwargs).value)


def _write_result(tensor: Tensor, value: SymbolicArray) -> Tensor:
    if not tensor.value.size and value.size:  # torch resizes an empty `out`
        raise NotImplementedError("with an output that must be resized")
    is_float = value.kind == tensor.value.kind == "f"
    tensor.write(_cast(value, _get_dtype_code(tensor.value)) if is_float else value)
    return tensor


def _call_view(name: str, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if isinstance(tensor, list):  # `atleast_1d` and its relatives
        return [_call_view(name, item) for item in tensor]
    operands, options = _read_values(args), {key: _read_values(value) for key, value in kwargs.items()}

    def transform(value: SymbolicArray, index: int | None = None) -> Any:
        result = VIEWS[name](value, *operands, **options)
        return result if index is None else result[index]

    result = transform(tensor.value)
    if isinstance(result, list):
        return [tensor.create_view(functools.partial(transform, index=i), part) for i, part in enumerate(result)]
    if name in RESHAPES and tensor.view is not None and not _can_alias(tensor, result.shape):
        return create_tensor(result)
    return tensor.create_view(transform, result)


def _can_alias(tensor: Tensor, shape: Sequence[int] | None) -> bool:
    """Return whether torch reshapes `tensor` to `shape`, or makes it contiguous if that is None, without a copy."""
    try:
        indices = tensor.compute_indices()
    except NotImplementedError:
        return True  # a write through the view is still rejected
    return indices.flags.c_contiguous if shape is None else np.may_share_memory(indices, indices.reshape(shape))


def _call_view_in_place(name: str, tensor: Tensor, *args: Any) -> Tensor:
    tensor.view = _call_view(name, tensor, *args).view
    return tensor


def _convert_tensor(tensor: Tensor, *args: Any, dtype: int | None = None, copy: bool = False) -> Tensor:
    """`aten::to`. Its overloads take a device, a dtype or another tensor, then non_blocking and copy."""
    flags = [argument for argument in args if isinstance(argument, bool)]
    for argument in args[:2]:
        if isinstance(argument, Tensor):
            dtype = _get_dtype_code(argument.value)
        elif dtype is None and isinstance(argument, int) and not isinstance(argument, bool):
            dtype = argument
    if dtype in (None, _get_dtype_code(tensor.value)) and not (copy or any(flags[1:])):
        return tensor
    if dtype in _NARROW_FLOATS and tensor.value.is_constant and not tensor.storage.depends_on_input:
        charge_array(tensor.value.shape)
        with np.errstate(over="ignore"):
            limit = _FLOAT8_E4M3_MAX if _NARROW_FLOATS[dtype] is ml_dtypes.float8_e4m3fn else np.inf
            return create_tensor(make_constant(tensor.value.sample.clip(-limit, limit).astype(_NARROW_FLOATS[dtype])))
    return create_tensor(_cast(tensor.value, dtype))


def _view_strided(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None) -> Tensor:
    offset = _get_storage_offset(tensor) if offset is None else offset
    return create_strided_view(tensor.storage, shape, strides, offset)


def _get_size(tensor: Tensor, dim: int | None = None) -> list[int] | int:
    return list(tensor.value.shape) if dim is None else tensor.value.shape[dim]


def _get_strides(tensor: Tensor, dim: int | None = None) -> list[int] | int:
    indices = tensor.compute_indices()
    strides = [stride // indices.itemsize for stride in indices.strides]
    return strides if dim is None else strides[dim]


def _get_storage_offset(tensor: Tensor) -> int:
    return int(tensor.compute_indices().flat[0])


def _apply_dropout(saturation: float, tensor: Tensor, probability: float, train: bool) -> Tensor:
    """Return the mean over all masks. Alpha dropout drops values to -`saturation`, and restores the variance."""
    if not train or (probability < 1 and not saturation):
        return tensor
    return create_tensor(tensor.value * math.sqrt((1 - probability) / (saturation**2 * probability + 1)))


def _compare_all(name: str, *args: Any) -> Any:
    return convert_to_scalar(call_operator("all", [call_operator(name, args, {})], {}))


_TENSOR_OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_IDENTITY_NAMES.split(), lambda x, *_: Tensor(x.storage, x.view)),
    **dict.fromkeys(("dropout", "feature_dropout"), functools.partial(_apply_dropout, 0.0)),
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), functools.partial(_apply_dropout, _SELU_SATURATION)),
    "contiguous": lambda x: x if x.view is None or _can_alias(x, None) else create_tensor(x.value),
    **dict.fromkeys(("to", "type_as"), _convert_tensor),
    **{
        f"_cast_{name}": lambda x, non_blocking=False, dtype=dtype: _convert_tensor(x, dtype)
        for dtype, name in enumerate(("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double"))
    },
    "as_strided": _view_strided,
    "stride": _get_strides,
    "storage_offset": _get_storage_offset,
    **dict.fromkeys(("shape", "size", "sym_size"), _get_size),
    "dim": lambda x: x.value.ndim,
    **dict.fromkeys(("numel", "sym_numel"), lambda x: x.value.size),
    "dtype": lambda x: _get_dtype_code(x.value),
    "layout": lambda x: 0,
    "grad": lambda x: None,
    "is_floating_point": lambda x: x.value.kind == "f",
    "is_complex": lambda x: x.value.kind == "c",
    "is_contiguous": lambda x: _can_alias(x, None),
    "is_quantized": lambda x: isinstance(x, QuantizedTensor),
    "is_cpu": lambda x: True,
    "get_device": lambda x: -1,
    "is_same_size": lambda a, b: a.value.shape == b.value.shape,
    **dict.fromkeys(
        ("is_cuda", "is_nested", "is_sparse", "is_mkldnn", "is_meta", "requires_grad"),
        lambda x: False,
    ),
    **dict.fromkeys(("requires_grad_", "detach_"), lambda x, *_: x),
    **dict.fromkeys(("item", "_local_scalar_dense"), convert_to_scalar),
    "is_nonzero": lambda x: convert_to_scalar(x, "b"),
    "tolist": lambda x: x.value.get_static(),
    "equal": lambda a, b: a.value.shape == b.value.shape and _compare_all("eq", a, b),
    "allclose": functools.partial(_compare_all, "isclose"),
}
