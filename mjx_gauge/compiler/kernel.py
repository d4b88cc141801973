"""Build, check, cache and register the kernel of a function for one platform."""

import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from mjx_gauge.compiler import cpu_backend, cuda_backend, kernel_cache
from mjx_gauge.compiler.function import SAMPLE_ENV_COUNT, EnvFunction, compute_reference, find_device
from mjx_gauge.compiler.unroll import unroll_jaxpr
from mjx_gauge.compiler.xla_ffi import KernelUnavailableError, register_handler

BACKENDS: dict[str, Any] = {"cpu": cpu_backend, "cuda": cuda_backend}
_builds: dict["KernelEntry", concurrent.futures.Future] = {}  # a failed build is not repeated
_lock = threading.Lock()


class KernelEntry(NamedTuple):
    """What a process needs to register a kernel from the cache."""

    target: str  # the name of the XLA FFI target
    platform: str
    key: str  # in `kernel_cache`
    buffer_counts: tuple[int, int]  # of operands and of results


def get_ffi_target(function: EnvFunction, result_indices: tuple[int, ...], platform: str) -> str:
    """Return the name of the XLA FFI target that computes `result_indices` of `function`, building it if need be.

    Raises:
        UnsupportedOperationError: If the function cannot be compiled.
        KernelUnavailableError: If the kernel cannot run, or its results are wrong.
    """
    if platform not in BACKENDS:
        raise KernelUnavailableError(f"there is no code generator for the platform {platform!r}")
    description = BACKENDS[platform].describe_target()
    key = kernel_cache.compute_key(function.digest, function.shared_count, result_indices, description)
    buffer_counts = len(function.jaxpr.in_avals), len(result_indices)
    entry = KernelEntry(f"{function.name}_{key[:32]}", platform, key, buffer_counts)
    with _lock:
        if entry not in _builds:
            # New threads have none of the caller's tracing state, and the reference runs while LLVM compiles.
            with concurrent.futures.ThreadPoolExecutor(2) as pool:
                _builds[entry] = pool.submit(_build_target, function, result_indices, entry, pool.submit)
                concurrent.futures.wait([_builds[entry]])
    _builds[entry].result()
    return entry.target


def load_cached_kernel(entry: KernelEntry) -> bool:
    """Register a kernel without its function. Return False if it is not in the cache or cannot run."""
    with _lock:
        if entry not in _builds:
            if not (code := kernel_cache.read_entry("kernels", entry.key)):
                return False
            try:
                _register_kernel(entry, code)
            except KernelUnavailableError:  # `get_ffi_target` reports it
                return False
            _builds[entry] = concurrent.futures.Future()
            _builds[entry].set_result(None)
        return not _builds[entry].exception()


def list_kernels() -> list[KernelEntry]:
    """Return the kernels that this process has loaded, built or failed to build."""
    with _lock:
        return list(_builds)


def has_failed_build() -> bool:
    """Return whether any function of this process runs as plain JAX in place of its kernel."""
    return any(_builds[entry].exception() for entry in list_kernels())


def _register_kernel(entry: KernelEntry, code: bytes) -> None:
    backend = BACKENDS[entry.platform]
    load_handler = backend.load_handler if find_device(entry.platform) else backend.link_placeholder
    register_handler(entry.target, entry.platform, load_handler(code, *entry.buffer_counts))


def _build_target(function: EnvFunction, result_indices: tuple[int, ...], entry: KernelEntry, submit: Callable) -> None:
    if code := kernel_cache.read_entry("kernels", entry.key):
        return _register_kernel(entry, code)
    backend, device = BACKENDS[entry.platform], find_device(entry.platform)
    program = unroll_jaxpr(function.jaxpr, function.shared_count, result_indices)
    if device is None:  # the kernel cannot be checked, so it is not cached
        return _register_kernel(entry, backend.compile_program(program))

    reference = submit(compute_reference, function)
    code = backend.compile_program(program)
    _register_kernel(entry, code)
    avals = [function.jaxpr.out_avals[index] for index in result_indices]
    shapes = [jax.ShapeDtypeStruct((SAMPLE_ENV_COUNT, *aval.shape), aval.dtype) for aval in avals]
    operands = jax.device_put(reference.result().operands, device)
    try:
        results = jax.device_get(jax.ffi.ffi_call(entry.target, shapes)(*operands))
    except jax.errors.JaxRuntimeError as error:
        raise KernelUnavailableError(str(error)) from error
    reference.result().validate_results(results, result_indices)
    return kernel_cache.write_entry("kernels", entry.key, code)
