"""Calls from a compiled program to Python, through an FFI target that is named by the function's value.

The callback of `jax.pure_callback` is created by tracing. This one can be registered from `program_cache` instead.
"""

import contextlib
import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mjx_gauge.cache import is_program_cache_enabled
from mjx_gauge.compiler import xla_ffi
from mjx_gauge.compiler.value_hash import UnhashableValueError, hash_value

type HostFunction = Callable[..., Sequence[np.ndarray]]

_DTYPES = {"PRED": np.bool_, "S32": np.int32, "U32": np.uint32, "F32": np.float32}
_Handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)  # takes a struct, and returns an error or null
_functions: dict[str, HostFunction] = {}  # by FFI target
_handlers: list[Any] = []  # XLA may call them until the process exits
_lock = threading.Lock()


def call_on_host(
    function: HostFunction, shapes: Sequence[jax.ShapeDtypeStruct], *operands: Any, vmap_method: str
) -> Sequence[jax.Array]:
    """Like `jax.pure_callback`, but the calling program can be stored in `program_cache`.

    Args:
        function: From NumPy or JAX arrays to a sequence of NumPy arrays. For the program to be stored, it must be a
            function of this package or a `functools.partial` of one.
        shapes: Those of its results.
        operands: Arrays of float32, int32, uint32 or bool.
        vmap_method: As for `jax.pure_callback`.

    Returns:
        The results.
    """
    if is_program_cache_enabled() and jax.default_backend() == "cpu":
        with contextlib.suppress(UnhashableValueError, xla_ffi.KernelUnavailableError):
            return jax.ffi.ffi_call(register_host_function(function), shapes, vmap_method=vmap_method)(*operands)
    return jax.pure_callback(function, shapes, *operands, vmap_method=vmap_method)


def register_host_function(function: HostFunction) -> str:
    """Register an FFI target that calls `function`, and return its name, which is the same in every process."""
    target = f"host_call_{hash_value(function)[:32]}"
    with _lock:
        if target not in _functions:
            _handlers.append(_Handler(_FrameHandler(function)))
            xla_ffi.register_handler(target, "cpu", ctypes.cast(_handlers[-1], ctypes.c_void_p).value)
            _functions[target] = function
    return target


def get_host_functions() -> dict[str, HostFunction]:
    """Return the functions that this process has registered, by their FFI targets."""
    with _lock:
        return dict(_functions)


class _FrameHandler:
    """Takes the address of an `XLA_FFI_CallFrame`. It reads the header up front, so that a failure is raised early."""

    def __init__(self, function: HostFunction) -> None:
        self._function = function
        self._dtypes = {xla_ffi.get_constant(f"DataType_{name}"): np.dtype(dtype) for name, dtype in _DTYPES.items()}
        self._version = xla_ffi.get_constant("API_MAJOR"), xla_ffi.get_constant("API_MINOR")
        self._metadata_type = xla_ffi.get_constant("Extension_Metadata")
        self._error_code = xla_ffi.get_constant("Error_Code_INTERNAL")
        names = "CallFrame", "Buffer", "Metadata_Extension", "Metadata", "Api", "Error_Create_Args"
        self._structs = {name: xla_ffi.get_struct_type(name) for name in names}

    def __call__(self, address: int) -> int | None:
        frame = self._structs["CallFrame"].from_address(address)
        try:
            if not self._answer_metadata_query(frame):
                results = self._function(*(view.copy() for view in self._view_buffers(frame.args, frame.args.args)))
                for view, result in zip(self._view_buffers(frame.rets, frame.rets.rets), results, strict=True):
                    if (result.shape, result.dtype) != (view.shape, view.dtype):
                        raise TypeError(f"expected {view.dtype}{view.shape}, got {result.dtype}{result.shape}")
                    view[...] = result
        except BaseException as error:  # ctypes would print it, and the program would continue with unwritten results
            return self._create_error(frame, f"{type(error).__name__}: {error}")
        return None

    def _answer_metadata_query(self, frame: Any) -> bool:
        if not frame.extension_start:
            return False
        extension = self._structs["Metadata_Extension"].from_address(frame.extension_start)
        if is_query := extension.extension_base.type == self._metadata_type:
            metadata = self._structs["Metadata"].from_address(extension.metadata)
            metadata.api_version.major_version, metadata.api_version.minor_version = self._version
            metadata.traits = 0
        return is_query

    def _view_buffers(self, buffer_list: Any, pointers: int) -> list[np.ndarray]:
        views = []
        for address in (ctypes.c_void_p * buffer_list.size).from_address(pointers):
            buffer = self._structs["Buffer"].from_address(address)
            shape = tuple((ctypes.c_int64 * buffer.rank).from_address(buffer.dims or 0))
            dtype = self._dtypes[buffer.dtype]
            memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(buffer.data or 0)
            views.append(np.frombuffer(memory, dtype).reshape(shape))
        return views

    def _create_error(self, frame: Any, message: str) -> int:
        struct_type = self._structs["Error_Create_Args"]
        text = ctypes.create_string_buffer(message.encode(errors="replace"))
        args = struct_type(ctypes.sizeof(struct_type), message=ctypes.addressof(text), errc=self._error_code)
        return _Handler(self._structs["Api"].from_address(frame.api).XLA_FFI_Error_Create)(ctypes.addressof(args))
