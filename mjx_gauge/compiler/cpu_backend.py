"""Compile a Program for the host's CPU, with a handler that spreads large batches over XLA's thread pool."""

import ctypes
import sys

from mjx_gauge.compiler import llvm, xla_ffi
from mjx_gauge.compiler.cpu_codegen import CpuEmitter
from mjx_gauge.compiler.ir import Program
from mjx_gauge.compiler.xla_ffi import format_api_call, format_load, format_store

MIN_ENVS_PER_THREAD = 64  # below this, waking a thread costs more than it saves
_MIN_ENVS_PER_CLAIM = 8  # fewer would make threads write to the same cache lines


def describe_target() -> str:
    """Return what a compiled kernel depends on, besides the program and the library versions."""
    return repr(llvm.get_host_target())


def get_vector_width(target: llvm.Target) -> int:
    """Return the float32 lanes of a vector register: 16 for AVX-512, 8 for AVX2, and 4 for NEON and SSE."""
    features = target.features.split(",")
    return 16 if "+avx512f" in features else 8 if "+avx2" in features else 4


def compile_program(program: Program, target: llvm.Target | None = None) -> bytes:
    """Return an object file that defines `handler`. The default `target` is the host."""
    target = target or llvm.get_host_target()
    emitter = CpuEmitter(program, get_vector_width(target))
    return llvm.compile_object(emitter.format_module() + _format_launcher(program, emitter.block_size), target)


def load_handler(code: bytes, operand_count: int, result_count: int) -> int:
    """Link a kernel into this process.

    Args:
        code: From `compile_program`.
        operand_count, result_count: Unused; the CUDA backend's function needs them.

    Returns:
        The address of its FFI handler.
    """
    c_library = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    return llvm.link_object(code, "handler", {name: c_library[name] for name in ("malloc", "free")})


def _format_launcher(program: Program, block_size: int) -> str:
    """Threads claim environments from a shared counter. The last thread to finish completes XLA's future."""
    buffer_count, claim_size = len(program.buffers), max(block_size, _MIN_ENVS_PER_CLAIM)
    fields = ("next_env", "task_count", "env_count", "api", "future", "buffers")
    addresses = "\n".join(f"%job.{field} = getelementptr i64, ptr %job, i64 {k}" for k, field in enumerate(fields))
    stores = "\n".join(
        f"%slot{index} = getelementptr ptr, ptr %job.buffers, i64 {index}\nstore ptr %data{index}, ptr %slot{index}"
        for index in range(buffer_count)
    )
    launch = f"""
%job = call ptr @malloc(i64 {8 * (len(fields) + buffer_count)})
{addresses}
store i64 0, ptr %job.next_env
store i64 1, ptr %job.task_count
store i64 %env_count, ptr %job.env_count
store ptr %api, ptr %job.api
store ptr null, ptr %job.future
{stores}
%max_tasks = udiv i64 %env_count, {MIN_ENVS_PER_THREAD}
%is_large = icmp ugt i64 %max_tasks, 1
br i1 %is_large, label %count_threads, label %run
count_threads:
%thread_count.address = alloca i64
store i64 1, ptr %thread_count.address
{format_api_call("counted", "ThreadPool_NumThreads", ctx="ptr %context", num_threads="ptr %thread_count.address")}
%has_pool = icmp eq ptr %counted, null
br i1 %has_pool, label %create_future, label %discard_error
discard_error:
{format_api_call("destroyed", "Error_Destroy", error="ptr %counted")}
br label %run
create_future:
%thread_count = load i64, ptr %thread_count.address
%is_limited = icmp ult i64 %thread_count, %max_tasks
%task_count = select i1 %is_limited, i64 %thread_count, i64 %max_tasks
store i64 %task_count, ptr %job.task_count
{format_api_call("created", "Future_Create")}
{format_load("future", "ptr", "%created.args", "Future_Create_Args.future")}
store ptr %future, ptr %job.future
{format_store("returned", "ptr %future", "%frame", "CallFrame.future")}
br label %check_tasks
check_tasks:
%started = phi i64 [1, %create_future], [%next_started, %schedule]
%needs_task = icmp ult i64 %started, %task_count
br i1 %needs_task, label %schedule, label %run
schedule:
{format_api_call("scheduled", "ThreadPool_Schedule", ctx="ptr %context", task="ptr @run_task", data="ptr %job")}
%next_started = add i64 %started, 1
br label %check_tasks
run:
call void @run_task(ptr %job)
ret ptr null"""
    return f"""
declare ptr @malloc(i64)
declare void @free(ptr)
define internal void @run_task(ptr %job) noinline nounwind {{
entry:
{addresses}
%env_count = load i64, ptr %job.env_count
br label %claim
claim:
%claimed = atomicrmw add ptr %job.next_env, i64 {claim_size} monotonic
%claim_end = add i64 %claimed, {claim_size}
br label %check
check:
%env = phi i64 [%claimed, %claim], [%next_env, %compute]
%has_env = icmp ult i64 %env, %env_count
br i1 %has_env, label %compute, label %finish
compute:
call void @run_block(ptr %job.buffers, i64 %env, i64 %env_count)
%next_env = add i64 %env, {block_size}
%is_claimed = icmp ult i64 %next_env, %claim_end
br i1 %is_claimed, label %check, label %claim
finish:
%running = atomicrmw sub ptr %job.task_count, i64 1 acq_rel
%is_last = icmp eq i64 %running, 1
br i1 %is_last, label %release, label %exit
release:
%api = load ptr, ptr %job.api
%future = load ptr, ptr %job.future
call void @free(ptr %job)
%has_future = icmp ne ptr %future, null
br i1 %has_future, label %complete, label %exit
complete:
{format_api_call("completed", "Future_SetAvailable", future="ptr %future")}
br label %exit
exit:
ret void
}}
{xla_ffi.format_handler(program.operand_count, buffer_count - program.operand_count, launch)}"""
