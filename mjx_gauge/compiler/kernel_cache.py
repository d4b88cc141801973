"""Compiled kernels and programs on disk. A missing, damaged or read-only cache costs only time."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import jaxlib
import llvmlite
import numpy as np
from jax.extend.core import Literal

from mjx_gauge.cache import get_cache_directory, hash_source
from mjx_gauge.files import read_cache_entry, write_cache_entry

MAX_ENTRIES = 256


def compute_key(*parts: object) -> str:
    """Return the key of a kernel that depends on the `repr` of `parts`, on this compiler and on library versions."""
    versions = hash_source("compiler/*.py"), jax.__version__, jaxlib.__version__, llvmlite.__version__
    return hashlib.sha256(repr((versions, parts)).encode()).hexdigest()


def hash_jaxpr(jaxpr: Any) -> str:
    """Return a digest of a closed jaxpr's equations and constants that is the same in every process."""
    return hashlib.sha256("\n".join(_describe_jaxpr(jaxpr)).encode()).hexdigest()


def read_entry(subdirectory: str, key: str) -> bytes | None:
    """Return the entry `key` in `subdirectory` of the cache, or None if it is absent or damaged."""
    with contextlib.suppress(RuntimeError):  # there is no home directory
        return read_cache_entry(get_cache_directory() / subdirectory / key)
    return None


def write_entry(subdirectory: str, key: str, code: bytes) -> None:
    """Store `code` as `key` in `subdirectory` atomically, and evict the oldest entries beyond MAX_ENTRIES."""
    with contextlib.suppress(RuntimeError):  # there is no home directory
        write_cache_entry(get_cache_directory() / subdirectory / key, code, MAX_ENTRIES)


def _describe_jaxpr(closed_jaxpr: Any) -> Iterator[str]:
    """A jaxpr's own text abbreviates constants, and can hold memory addresses."""
    jaxpr, indices = getattr(closed_jaxpr, "jaxpr", closed_jaxpr), dict[Any, int]()

    def describe(atom: Any) -> str:
        if isinstance(atom, Literal):
            return f"{atom.aval} {np.asarray(atom.val).tobytes().hex()}"
        return str(indices[atom]) if atom in indices else f"{atom.aval} {indices.setdefault(atom, len(indices))}"

    yield from map(describe, [*jaxpr.constvars, *jaxpr.invars])
    yield from (np.asarray(const).tobytes().hex() for const in getattr(closed_jaxpr, "consts", ()))
    for equation in jaxpr.eqns:
        yield " ".join([equation.primitive.name, *map(describe, [*equation.invars, *equation.outvars])])
        for name, param in sorted(equation.params.items()):
            for value in param if isinstance(param, tuple) else [param]:
                if hasattr(value, "eqns"):
                    yield from (f"{name} {{", *_describe_jaxpr(value), "}")
                elif not callable(value) and not name.endswith("_fun"):  # derivative rules do not affect a kernel
                    yield f"{name} {value!r}"
    yield from map(describe, jaxpr.outvars)
