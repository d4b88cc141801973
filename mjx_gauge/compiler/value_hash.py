"""A digest of a function's static arguments that is the same in every process."""

import dataclasses
import enum
import functools
import hashlib
import inspect
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import jax
import numpy as np

_VERSIONED_PACKAGES = ("mjx_gauge", "flax", "builtins")  # whose code the rest of a cache key identifies
_SCALAR_TYPES = (str, bytes, int, float, type(None), slice, range, type(...), PurePath, np.generic)  # with exact reprs


class UnhashableValueError(Exception):
    """The value holds a closure, other packages' code or an unknown type, so a digest could not cover its behaviour."""


def hash_value(value: Any) -> str:
    """Return a digest that differs whenever two values compare unequal, or raise UnhashableValueError."""
    return hashlib.sha256(repr(list(_describe_value(value, []))).encode()).hexdigest()


def list_dataclass_instances(value: Any) -> list:
    """Return the dataclass instances that `hash_value(value)` covers, in an order that its digest determines."""
    instances: list = []
    list(_describe_value(value, instances))
    return instances


def _describe_value(value: Any, instances: list) -> Iterator[str]:
    if isinstance(value, (*_SCALAR_TYPES, np.dtype, enum.Enum, jax.tree_util.PyTreeDef)):
        yield f"{type(value).__name__} {value!r}"
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"array {value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, jax.ShapeDtypeStruct):
        yield f"shape {value.dtype} {value.shape} {value.weak_type}"
    elif isinstance(value, jax.sharding.Mesh):
        yield f"mesh {value.axis_names} {value.device_ids.tolist()}"
    elif inspect.isclass(value) or inspect.isfunction(value):
        if value.__module__.partition(".")[0] not in _VERSIONED_PACKAGES or "<" in value.__qualname__:
            raise UnhashableValueError(value.__qualname__)
        yield f"{value.__module__}.{value.__qualname__}"
    else:
        parts = _list_parts(value)
        if dataclasses.is_dataclass(value):
            instances.append(value)
        yield f"{len(parts)} parts"
        for part in parts:
            yield from _describe_value(part, instances)


def _list_parts(value: Any) -> list:
    if isinstance(value, functools.partial):
        return ["partial", value.func, value.args, value.keywords]
    if isinstance(value, tuple | list):
        return [type(value), *value]
    if isinstance(value, dict):
        return [type(value), *value.items()]
    if hasattr(value, "equality_key"):
        return [type(value), value.equality_key]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value) if field.compare)]
    raise UnhashableValueError(type(value).__qualname__)
