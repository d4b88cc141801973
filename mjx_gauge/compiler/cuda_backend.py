"""Compile a Program to PTX, with a handler that launches it on XLA's stream through the CUDA driver API."""

import ctypes
import functools
import re
import sys
from typing import Any

from mjx_gauge.compiler import llvm, xla_ffi
from mjx_gauge.compiler.cuda_codegen import KERNEL_NAME, WARP_SIZE, CudaEmitter
from mjx_gauge.compiler.ir import Program
from mjx_gauge.compiler.xla_ffi import KernelUnavailableError, format_api_call, format_load

# The driver compiles this PTX for any newer GPU, and caches the result.
_TARGET = llvm.Target("nvptx64-nvidia-cuda", "sm_75", "+ptx70")
_LAUNCH_ERROR = "cuLaunchKernel failed for a compiled kernel"
_FAILING_LAUNCH = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1)


def describe_target() -> str:
    """Return what a compiled kernel depends on, besides the program and the library versions."""
    return repr(_TARGET)


def compile_program(program: Program) -> bytes:
    """Return PTX, whose first line gives the launch geometry."""
    ptx = llvm.compile_assembly(CudaEmitter(program).format_module(), _TARGET)
    return f"// envs per block: {WARP_SIZE // program.lane_count}\n{ptx}".encode()


def load_handler(code: bytes, operand_count: int, result_count: int) -> int:
    """Load a kernel with the CUDA driver.

    Args:
        code: From `compile_program`.
        operand_count, result_count: The numbers of its buffers.

    Returns:
        The address of its FFI handler.
    """
    driver = _load_driver()
    library, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    # Unlike a module, a library is not tied to a context, so one handle serves every device.
    _check_status(driver.cuLibraryLoadData(ctypes.byref(library), _retain(code), None, None, 0, None, None, 0))
    _check_status(driver.cuLibraryGetKernel(ctypes.byref(kernel), library, KERNEL_NAME.encode()))
    return link_launcher(code, operand_count, result_count, kernel.value or 0, driver.cuLaunchKernel)


def link_launcher(code: bytes, operand_count: int, result_count: int, kernel: int, launch_function: Any) -> int:
    """Link an FFI handler that launches a kernel.

    Args:
        code, operand_count, result_count: As for `load_handler`.
        kernel: The kernel's handle.
        launch_function: A `cuLaunchKernel`.

    Returns:
        The handler's address.
    """
    block_size = int(re.findall(rb"envs per block: (\d+)", code)[0])
    values = [*(f"ptr %data{index}" for index in range(operand_count + result_count)), "i64 %env_count"]
    parameters = "\n".join(
        f"%value{index} = alloca i64\nstore {value}, ptr %value{index}\n"
        f"%parameter{index} = getelementptr ptr, ptr %parameters, i64 {index}\n"
        f"store ptr %value{index}, ptr %parameter{index}"
        for index, value in enumerate(values)
    )
    error_code = xla_ffi.get_constant("Error_Code_INTERNAL")
    launch = f"""
%parameters = alloca [{len(values)} x ptr]
{parameters}
{format_api_call("stream_error", "Stream_Get", ctx="ptr %context")}
%has_stream = icmp eq ptr %stream_error, null
br i1 %has_stream, label %launch, label %return_stream_error
return_stream_error:
ret ptr %stream_error
launch:
{format_load("stream", "ptr", "%stream_error.args", "Stream_Get_Args.stream")}
%padded_count = add i64 %env_count, {block_size - 1}
%wide_block_count = udiv i64 %padded_count, {block_size}
%block_count = trunc i64 %wide_block_count to i32
%status = call i32 @launch_kernel(ptr inttoptr (i64 {kernel} to ptr), i32 %block_count, i32 1, i32 1,
    i32 {WARP_SIZE}, i32 1, i32 1, i32 0, ptr %stream, ptr %parameters, ptr null)
%is_launched = icmp eq i32 %status, 0
br i1 %is_launched, label %succeed, label %fail
succeed:
ret ptr null
fail:
{format_api_call("error", "Error_Create", message="ptr @message", errc=f"i32 {error_code}")}
ret ptr %error"""
    source = f"""
@message = private constant [{len(_LAUNCH_ERROR) + 1} x i8] c"{_LAUNCH_ERROR}\\00"
declare i32 @launch_kernel(ptr, i32, i32, i32, i32, i32, i32, i32, ptr, ptr, ptr)
{xla_ffi.format_handler(operand_count, result_count, launch, ["COMMAND_BUFFER_COMPATIBLE"])}"""
    launcher = llvm.compile_object(source, llvm.get_host_target())
    return llvm.link_object(launcher, "handler", {"launch_kernel": launch_function})


def link_placeholder(code: bytes, operand_count: int, result_count: int) -> int:
    """As `load_handler`, but the handler reports a launch error. It lets XLA compile for a GPU that is absent."""
    return link_launcher(code, operand_count, result_count, 0, _FAILING_LAUNCH)


@functools.cache
def _retain(code: bytes) -> bytes:
    """Keep `code` alive, since the driver loads a library lazily."""
    return code


@functools.cache
def _load_driver() -> Any:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        driver["cuLibraryLoadData"]
    except (OSError, AttributeError) as error:
        raise KernelUnavailableError(f"no driver for CUDA 12 or later: {error}") from error
    _check_status(driver.cuInit(0))
    return driver


def _check_status(status: int) -> None:
    if status:
        raise KernelUnavailableError(f"the CUDA driver returned error {status}")
