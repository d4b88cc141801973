"""Validation of arguments and file contents. Every failure is an `InputError` that names the key and the value.

A single value goes through a `validate_*(value, name, ...)` function. A mapping goes through `validate_schema`, where
the schema is a `TypedDict` or a dataclass, and `Constraint` attaches the same functions to its fields:

    class Fence(TypedDict):
        height: Annotated[float, Constraint(validate_float, low=0)]

pydantic is imported on first use, so a module that `--help` imports can declare schemas.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Real
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Required, TypedDict, Union, get_args, get_origin, get_type_hints

import numpy as np

from mjx_gauge.errors import InputError, make_unknown_name_error, quote_value

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import CoreSchema, ErrorDetails

FLOAT32_MAX = float(np.finfo(np.float32).max)
_UNKNOWN_KEY_ERRORS = ("extra_forbidden", "unexpected_keyword_argument", "invalid_key")
_MAPPING_ERRORS = ("dict_type", "dataclass_type", "model_type")
_TYPE_DESCRIPTIONS = {"list_type": "a list", "tuple_type": "a list", "string_type": "a string"}


def validate_float(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    """Validate a number.

    Args:
        value: Any real number but a bool. It must be finite in float32.
        name: What messages call `value`.
        low, high: Inclusive bounds.

    Returns:
        The number as a float.
    """
    if not _is_finite_number(value):
        raise InputError(f"{name} should be a finite number, not {_describe_value(value)}.")
    if not low <= float(value) <= high:
        bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} should be {bounds}, not {value}.")
    return float(value)


def validate_int(value: Any, name: str, low: int, high: int) -> int:
    """Validate an integer.

    Args:
        value: Any integral number but a bool, such as 3 or 3.0.
        name: What messages call `value`.
        low, high: Inclusive bounds.

    Returns:
        The number as an int.
    """
    if not _is_finite_number(value) or value != int(value) or not low <= int(value) <= high:
        raise InputError(f"{name} should be an integer from {low:,} to {high:,}, not {_describe_value(value)}.")
    return int(value)


def validate_floats(value: Any, name: str, count: int | None, low: float = -math.inf) -> tuple[float, ...]:
    """Validate a list of numbers.

    Args:
        value: A list, a tuple, an array, or a scalar to repeat.
        name: What messages call `value`.
        count: The required length; None allows any but 0.
        low: The lower bound of each number.

    Returns:
        The numbers.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return (validate_float(value, name, low),) * (count or 1)
    if len(value) != (count or max(len(value), 1)):
        raise InputError(f"{name} should be one number or a list of {count or 'numbers'}, but it has {len(value)}.")
    return tuple(validate_float(item, name, low) for item in value)


def validate_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Validate a name. An error suggests the nearest choice.

    Args:
        value: Must be a string in `choices`.
        name: What kind of thing it names, such as `engine`.
        choices: The valid names.

    Returns:
        `value`, unchanged.
    """
    if not isinstance(value, str) or value not in choices:
        raise make_unknown_name_error(name, value, choices)
    return value


def validate_bool(value: Any, name: str) -> bool:
    """Validate a flag.

    Args:
        value: Must be True or False; 0, 1 and text are rejected.
        name: What messages call `value`.

    Returns:
        `value`, unchanged.
    """
    if not isinstance(value, bool):
        raise InputError(f"{name} should be true or false, not {quote_value(value)}.")
    return value


def validate_list(value: Any, name: str, items: str, *, allow_empty: bool = False) -> list:
    """Validate a list, but not its items.

    Args:
        value: A list or a tuple.
        name: What messages call `value`.
        items: What messages call its items, such as `joint names`.
        allow_empty: Whether it may have no items.

    Returns:
        The items.
    """
    if not isinstance(value, list | tuple) or not (value or allow_empty):
        raise InputError(f"{name} should be a list of {items}, not {quote_value(value)}.")
    return list(value)


def validate_unique_items[T](values: Any, name: str, parse_item: Callable[[Any], T], max_count: int) -> tuple[T, ...]:
    """Validate a non-empty collection without duplicates, such as one axis of a grid.

    Args:
        values: An iterable or an array. A string or a scalar counts as one item.
        name: The name of the argument, for messages.
        parse_item: Validates and converts one item. Results that have a `name` attribute are compared by it.
        max_count: The maximum number of items.

    Returns:
        The converted items.
    """
    values = values.tolist() if hasattr(values, "tolist") else values
    values = [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
    items = tuple(map(parse_item, itertools.islice(values, max_count + 1)))
    if not items:
        raise InputError(f"{name} is empty.")
    if len(items) > max_count:
        raise InputError(f"{name} has too many values: the limit is {max_count:,}.")
    labels = set()
    for item in items:
        if (label := getattr(item, "name", item)) in labels:
            raise InputError(f"{name} lists {label} twice.")
        labels.add(label)
    return items


class Constraint:
    """`Annotated` metadata that validates and converts a field of a schema.

    Args:
        validator: Is called as `validator(value, name, *args, **kwargs)`, where `name` is the field's path.
        args, kwargs: Such as the bounds of `validate_float`.
    """

    def __init__(self, validator: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.validate = lambda value, name: validator(value, name, *args, **kwargs)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> "CoreSchema":
        from pydantic_core import PydanticCustomError, core_schema

        def validate_field(value: Any) -> Any:
            try:
                return self.validate(value, "value")
            except InputError as error:  # the field's path is not known until the error reaches `validate_schema`
                raise PydanticCustomError("constraint", "invalid value", {"constraint": self}) from error

        return core_schema.no_info_plain_validator_function(validate_field)


def validate_schema[T](value: Any, name: str, schema: type[T], *, allow_unknown_keys: bool = False) -> T:
    """Validate nested data with pydantic.

    Args:
        value: The data, such as the content of a file.
        name: What messages call `value`, such as the file's path. A nested key is appended: `name: cells[2].level`.
        schema: A `TypedDict`, a dataclass, or any other type that pydantic supports.
        allow_unknown_keys: Whether keys that `schema` does not declare are dropped instead of rejected. A pydantic
            model's own configuration takes precedence.

    Returns:
        An instance of `schema` with the converted values.
    """
    import pydantic

    extra: Any = None if hasattr(schema, "model_config") else "ignore" if allow_unknown_keys else "forbid"
    try:
        return _get_adapter(schema).validate_python(value, extra=extra)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        raise InputError(_format_errors(error.errors(include_url=False), name, schema)) from None


def validate_dataclass[T](value: Any, name: str, schema: type[T]) -> T:
    """Like `validate_schema`, but also validate the fields of an instance, which pydantic would trust.

    Args:
        value: Any mapping, or an instance of `schema`.
        name: What messages call `value`.
        schema: A dataclass.

    Returns:
        A new instance with the converted values.
    """
    fields = vars(value) if isinstance(value, schema) else value
    return validate_schema(dict(fields) if isinstance(fields, Mapping) else fields, name, schema)


def validate_keys(value: Any, name: str, required: Collection[str], optional: Collection[str] = ()) -> None:
    """Reject a mapping with an unknown or a missing key, where the keys are known only at run time.

    Args:
        value: The mapping.
        name: What messages call `value`.
        required: The keys that it must have.
        optional: The other keys that it may have.
    """
    validate_schema(value, name, _make_key_schema(tuple(required), tuple(optional)))


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and -FLOAT32_MAX <= value <= FLOAT32_MAX  # type: ignore[operator]


def _describe_value(value: Any) -> str:
    return f"the text {quote_value(value)}" if isinstance(value, str) else quote_value(value)


@functools.cache
def _get_adapter(schema: Any) -> "TypeAdapter":
    import pydantic

    return pydantic.TypeAdapter(schema)


@functools.cache
def _make_key_schema(required: tuple[str, ...], optional: tuple[str, ...]) -> type:
    fields = dict.fromkeys(required, Required[Any]) | {key: Any for key in optional if key not in required}
    return TypedDict("Keys", fields, total=False)  # type: ignore[operator]


def _format_errors(errors: "Sequence[ErrorDetails]", name: str, schema: Any) -> str:
    """Describe one error. An unknown key goes first, since a misspelt key is also reported as missing."""
    error = next((error for error in errors if error["type"] in _UNKNOWN_KEY_ERRORS), errors[0])
    error_type, value = error["type"], error["input"]
    path = tuple(part for part in error["loc"] if part != "[key]")  # pydantic's marker of an error in a dict's key
    location, parent = _format_location(name, path), _format_location(name, path[:-1])
    if error_type in _UNKNOWN_KEY_ERRORS:
        return f"{parent}: {make_unknown_name_error('key', path[-1], _list_keys(schema, path[:-1]))}"
    if error_type == "missing":
        keys = [other["loc"][-1] for other in errors if other["type"] == "missing" and other["loc"][:-1] == path[:-1]]
        return f"{parent} lacks {', '.join(map(str, keys))}."
    if error_type == "constraint":
        try:
            error["ctx"]["constraint"].validate(value, _format_location("", path))
        except InputError as named_error:
            return f"{name}: {named_error}" if name else str(named_error)
    if error_type == "value_error":
        return f"{location}: {error['ctx']['error']}"
    if error_type == "too_short":
        return f"{location} has {len(value)} items, and needs at least {error['ctx']['min_length']}."
    if error_type in _MAPPING_ERRORS:
        key_list = ", ".join(_list_keys(schema, path))
        expected = f"a mapping with the keys {key_list}" if key_list else "a mapping"
    elif error_type in _TYPE_DESCRIPTIONS:
        expected = _TYPE_DESCRIPTIONS[error_type]
    elif (expected := error["msg"].removeprefix("Input should be ")) == error["msg"]:
        return f"{location}: {error['msg']}."
    return f"{location} should be {expected}, not {_describe_value(value)}."


def _format_location(name: str, path: Sequence[str | int]) -> str:
    key_path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    return ": ".join(filter(None, (name, key_path)))


def _list_keys(schema: Any, path: Sequence[str | int]) -> list[str]:
    """Return the keys that `schema` declares for the mapping at `path`."""
    arguments = [argument for argument in get_args(schema) if argument not in (NoneType, ...)]
    if get_origin(schema) in (Union, UnionType):
        return _list_keys(arguments[0], path)
    if arguments:  # a list, tuple or dict, whose last type argument is that of its items
        return _list_keys(arguments[-1], path[1:]) if path else []
    if hasattr(schema, "model_fields"):
        fields = {key: field.annotation for key, field in schema.model_fields.items()}
    else:
        fields = get_type_hints(schema) if isinstance(schema, type) else {}
    return _list_keys(fields.get(str(path[0])), path[1:]) if path else list(fields)
