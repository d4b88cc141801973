"""Compiled XLA programs on disk, by their static arguments. Unlike JAX's own cache, a hit needs no tracing.

It is used only after `cache.enable_program_cache`, and on one CPU device. A miss of any kind costs only time.
"""

import contextlib
import functools
import importlib.metadata
import io
import os
import pickle
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.experimental import serialize_executable

from mjx_gauge import cache
from mjx_gauge.compiler import cpu_backend, host_call, kernel, kernel_cache
from mjx_gauge.compiler.value_hash import UnhashableValueError, hash_value, list_dataclass_instances

_compile_lock = threading.RLock()


def cache_on_disk[F: Callable](compile_programs: F) -> F:
    """Keep the compiled programs that a function returns in the cache directory.

    Args:
        compile_programs: From static arguments to a pytree of `jax.stages.Compiled` and `jax.ShapeDtypeStruct`.
            Arguments that compare equal must give the same programs, as for `jax.jit`.

    Returns:
        A function that first looks in the cache. Shapes that it reads from there have no sharding.
    """

    @functools.wraps(compile_programs)
    def load_or_compile(*args: Any) -> Any:
        if not (key := _is_enabled() and _compute_key(compile_programs, args)):
            return compile_programs(*args)
        if (programs := _read_programs(key, args)) is None:
            with _disable_jax_cache():
                programs = compile_programs(*args)
            _write_programs(key, args, programs)
        return programs

    return load_or_compile  # type: ignore[return-value]


def jit_with_cache(function: Callable, static_count: int = 0) -> Callable:
    """Compile a function as `jax.jit` does, without tracing it again in later processes.

    Args:
        function: Takes positional arguments only.
        static_count: The number of its leading arguments that are static.

    Returns:
        A function whose eager calls use the cache directory. Under a trace it is plain `jax.jit`.
    """
    jitted = jax.jit(function, static_argnums=range(static_count))

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        static_args, arrays = args[:static_count], args[static_count:]
        if not _is_enabled() or any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays)):
            return jitted(*args)
        return _compile_function(function, static_args, *_get_signature(arrays))(*arrays)

    return call


def cache_validation[F: Callable](validate: F) -> F:
    """Remember in the cache directory which checks have passed.

    Args:
        validate: Checks one static argument and the shapes of a pytree, and raises if they are invalid.

    Returns:
        A function that skips the check if it has passed with equal arguments.
    """

    @functools.wraps(validate)
    def call(static_arg: Any, tree: Any) -> None:
        key = _is_enabled() and _compute_key(validate, (static_arg, _get_signature(tree)))
        if not (key and kernel_cache.read_entry("validations", key)):
            validate(static_arg, tree)
            if key:
                kernel_cache.write_entry("validations", key, b"passed")

    return call  # type: ignore[return-value]


def _get_signature(tree: Any) -> tuple:
    leaves, structure = jax.tree.flatten(tree)
    avals = map(jax.typeof, leaves)
    return structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in avals)


@functools.lru_cache(maxsize=64)
@cache_on_disk
def _compile_function(function: Callable, static_args: tuple, structure: Any, shapes: Sequence[Any]) -> Any:
    jitted = jax.jit(function, static_argnums=range(len(static_args)))
    return jitted.lower(*static_args, *jax.tree.unflatten(structure, shapes)).compile()


def _is_enabled() -> bool:
    if not cache.is_program_cache_enabled() or kernel.has_failed_build():
        return False
    return jax.default_backend() == "cpu" and jax.device_count() == 1


@contextlib.contextmanager
def _disable_jax_cache() -> Iterator[None]:
    """XLA serialises a CPU executable without its machine code if it was itself loaded from a cache."""
    with _compile_lock:  # the setting is global
        was_enabled = jax.config.values["jax_enable_compilation_cache"]
        jax.config.update("jax_enable_compilation_cache", False)
        try:
            yield
        finally:
            jax.config.update("jax_enable_compilation_cache", was_enabled)


def _compute_key(function: Callable, args: tuple) -> str | None:
    try:
        digest = hash_value((function, args))
    except UnhashableValueError:
        return None
    options = sorted(item for item in jax.config.values.items() if not re.search("_cache|_log", item[0]))
    settings = options, os.environ.get("XLA_FLAGS"), cpu_backend.describe_target()
    return kernel_cache.compute_key(digest, settings, _get_versions())


@functools.cache
def _get_versions() -> tuple[str, ...]:
    """Identify the code, besides JAX, that runs while a program is traced."""
    return cache.hash_source("**/*.py"), *map(importlib.metadata.version, ("flax", "mujoco", "numpy", "scipy"))


def _read_programs(key: str, args: tuple) -> Any:
    """Return None if the entry, or a kernel that it calls, is not in the cache."""
    if not (content := kernel_cache.read_entry("programs", key)):
        return None
    file = io.BytesIO(content)
    if not all(map(kernel.load_cached_kernel, pickle.load(file))):
        return None
    for function in _load_host_functions(file, args):
        host_call.register_host_function(function)
    return pickle.load(file)


def _write_programs(key: str, args: tuple, programs: Any) -> None:
    texts = [leaf.as_text() for leaf in jax.tree.leaves(programs) if isinstance(leaf, jax.stages.Compiled)]
    text = "".join(filter(None, texts))
    # A `jax.pure_callback` exists only in this process, and a stored fallback would lose its warning.
    if not all(texts) or "_python_cpu_callback" in text or kernel.has_failed_build():
        return
    with contextlib.suppress(ValueError, TypeError, pickle.PicklingError), io.BytesIO() as file:  # not serialisable
        pickle.dump([entry for entry in kernel.list_kernels() if entry.target in text], file)
        functions = [function for target, function in host_call.get_host_functions().items() if target in text]
        _dump_host_functions(functions, file, args)
        _ProgramPickler(file).dump(programs)
        kernel_cache.write_entry("programs", key, file.getvalue())


class _ProgramPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, jax.stages.Compiled):
            return serialize_executable.deserialize_and_load, serialize_executable.serialize(value)
        if isinstance(value, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct, (value.shape, value.dtype)
        return NotImplemented


def _dump_host_functions(functions: list, file: io.BytesIO, args: tuple) -> None:
    """Store a part of the static `args`, such as an engine with its model, as an index into them."""
    instances = list_dataclass_instances(args)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            for index, instance in enumerate(instances):
                if type(instance) is type(value) and hash_value(instance) == hash_value(value):
                    return index
            return None

    Pickler(file).dump(functions)


def _load_host_functions(file: io.BytesIO, args: tuple) -> list:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return list_dataclass_instances(args)[index]

    return Unpickler(file).load()
