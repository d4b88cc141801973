"""The operations of TorchScript and `torch.export` on numbers, strings, lists and dictionaries."""

import functools
import math
import operator
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.policy.network.inert_pickle import is_simple_key
from mjx_gauge.policy.network.limits import LimitError, charge_work
from mjx_gauge.policy.network.torch_tensor import Tensor, iterate_leaves

CPU_DEVICE = "cpu"  # every device that a file names


def validate_key(key: Any) -> Any:
    """Return `key`, which must be a number or a short string."""
    if not is_simple_key(key):
        raise TypeError("a dictionary key must be a number or a short string")
    return key


def format_value(value: Any) -> str:
    """Return `value` as text of bounded length."""
    if isinstance(value, list | tuple):
        return reprlib.repr([item if isinstance(item, int | float) else ... for item in value[:8]])
    return str(value)[:1000] if isinstance(value, str | int | float | None) else type(value).__name__


def _format_string(template: str, *values: Any) -> str:
    first, *parts = format_value(template).split("{}", len(values))
    return first + "".join(format_value(value) + part for value, part in zip(values, parts, strict=False))


def _charge_size(*operands: Any) -> None:
    """Count the time to copy or compare `operands`, which may repeat one nested list exponentially often."""
    for _, leaf in iterate_leaves(operands):
        if isinstance(leaf, str):
            charge_work(len(leaf) // 16)


def _call_sized(function: Callable[..., Any], *operands: Any) -> Any:
    """Call `function`, charged for the size of `operands` and held to torch's 64-bit integers."""
    _charge_size(*operands)
    result = function(*operands)
    if isinstance(result, int) and not -(2**63) <= result < 2**63:
        raise LimitError("An integer in the network's code exceeds 64 bits.")
    return result


def _call_numeric(function: Callable[..., Any], *operands: Any) -> Any:
    if not all(isinstance(operand, int | float) for operand in operands):
        raise TypeError("expected numbers")
    return _call_sized(function, *operands)


def _multiply(a: Any, b: Any) -> Any:
    for sequence, count in ((a, b), (b, a)):
        if isinstance(sequence, list | tuple | str) and isinstance(count, int):
            charge_work(len(sequence) * count)
    return a * b


def _divide(a: float, b: float) -> float:
    return a / b if b else math.copysign(math.inf, b) * a


def _set_item(container: list | dict, key: Any, value: Any) -> list | dict:
    container[validate_key(key)] = value
    return container


def _call_string_method(name: str, text: str, *args: Any) -> Any:
    """A search may compare each pair of characters."""
    charge_work(len(text) * sum(len(arg) for arg in args if isinstance(arg, str)) // 1000)
    return getattr(str, name)(text, *args)


def _call_method(name: str, container: list | dict, *args: Any) -> Any:
    if not isinstance(container, list | dict):
        raise TypeError(f"expected a list or a dictionary, got {type(container).__name__}")
    if name in ("extend", "update"):
        charge_work(len(args[0]))
        args = (dict(args[0].items()) if name == "update" else args[0],)
    elif isinstance(container, dict) and args:
        validate_key(args[0])
    charge_work(0 if name == "append" else len(container) // 16)
    result = getattr(container, name)(*args)
    if name in ("keys", "values", "items"):
        charge_work(len(container))
        return list(result)
    return container if name == "append" else result


def _contains(container: Any, item: Any) -> bool:
    if isinstance(container, dict):
        return validate_key(item) in container
    _charge_size(container, item)
    if isinstance(item, Tensor):
        raise NotImplementedError("on tensors")
    return item in container


def _count_items(container: Any) -> int:
    return container.value.shape[0] if isinstance(container, Tensor) else len(container)


def _compare_sequences(a: Any, b: Any) -> bool:
    if any(isinstance(leaf, Tensor) for _, leaf in iterate_leaves((a, b))):
        raise NotImplementedError("on lists of tensors")
    return a == b


_MATH_FUNCTIONS = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh degrees erf erfc exp expm1 fabs floor fmod "
    "gamma isfinite isinf isnan lgamma log log10 log1p log2 modf radians sin sinh sqrt tan tanh trunc"
)
_CONTAINER_METHODS = "append clear extend get insert items keys pop reverse setdefault update values"
_STRING_METHODS = "endswith find isalpha isdigit lower lstrip rfind rsplit rstrip split startswith strip upper"
_NUMERIC_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _MATH_FUNCTIONS.split()},
    **{name: getattr(operator, name) for name in ("sub", "neg", "pos", "floordiv", "abs", "and_", "or_")},
    **{f"__{name}__": getattr(operator, f"__{name}__") for name in ("and", "or", "xor", "rshift")},
    **dict.fromkeys(("remainder", "mod"), operator.mod),
    **dict.fromkeys(("div", "truediv"), _divide),
    **dict.fromkeys(("__not__", "sym_not"), operator.not_),
    "__lshift__": lambda a, b: a << min(b, 64),
    "pow": math.pow,
    "round": lambda x: float(round(x)),
    "divmod": divmod,
    "sym_float": float,
    "sym_int": int,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": lambda index, start, step: start + index * step,
}
_SEQUENCE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "lt", "le", "gt", "ge")},
    **dict.fromkeys(("min", "sym_min"), min),
    **dict.fromkeys(("max", "sym_max"), max),
    **{name: functools.partial(_call_string_method, name) for name in _STRING_METHODS.split()},
    **{"any": any, "all": all, "list": list, "sorted": sorted},
    "sum": lambda numbers: sum(numbers),
    "add_": operator.iadd,
    "remove": lambda sequence, item: sequence.remove(item),
    "list_with_default": lambda sizes, defaults: list(sizes),
    "mul": _multiply,
    "eq": _compare_sequences,
    "ne": lambda a, b: not _compare_sequences(a, b),
    "slice": lambda sequence, start=None, end=None, step=1: sequence[start:end:step],
    "index": lambda sequence, item: sequence.index(item),
    "count": lambda sequence, item: sequence.count(item),
    "sort": lambda sequence, reverse=False: sequence.sort(reverse=reverse),
}

# These apply where no argument is a tensor.
SCALAR_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_call_numeric, function) for name, function in _NUMERIC_FUNCTIONS.items()},
    **{name: functools.partial(_call_sized, function) for name, function in _SEQUENCE_FUNCTIONS.items()},
    **dict.fromkeys(("broadcast_shapes", "_infer_size"), lambda a, b: list(np.broadcast_shapes(a, b))),
    "copy": functools.partial(_call_method, "copy"),
    "dict": lambda pairs=(): {validate_key(key): value for key, value in _call_sized(list, pairs)},
    "type": lambda device: CPU_DEVICE,
    **dict.fromkeys(("is_grad_enabled", "_get_tracing_state", "_is_tracing"), lambda: False),
    **dict.fromkeys(("is_autocast_enabled", "is_autocast_cpu_enabled", "has_torch_function"), lambda *_: False),
    "is_scripting": lambda: True,
}

# These store, return or ignore their arguments, of whatever type.
CONTAINER_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_call_method, name) for name in _CONTAINER_METHODS.split()},
    "_set_item": _set_item,
    "Delete": functools.partial(_call_method, "pop"),
    "__contains__": _contains,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "len": _count_items,
    "format": _format_string,
    "device": lambda *_: CPU_DEVICE,
    **dict.fromkeys(("_unwrap_optional", "unchecked_unwrap_optional", "wait"), lambda value: value),
}
