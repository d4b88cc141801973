"""The CUDA handler against XLA's C header, with a mock driver. The C compiler is the oracle for the struct layouts."""

import ctypes
import shutil
import subprocess

import jax
import pytest

from mjx_gauge.compiler import cuda_backend

CALLER = r"""
#include "xla/ffi/api/c_api.h"
static XLA_FFI_Error* get_stream(XLA_FFI_Stream_Get_Args* args) { args->stream = args->ctx; return 0; }
static XLA_FFI_Error* create_error(XLA_FFI_Error_Create_Args* args) { return (XLA_FFI_Error*)args->message; }
extern "C" void* call(XLA_FFI_Handler* handler, int64_t env_count) {
  XLA_FFI_Api api = {};
  api.XLA_FFI_Stream_Get = get_stream;
  api.XLA_FFI_Error_Create = create_error;
  XLA_FFI_Buffer buffers[3] = {};
  void* pointers[3];
  for (long k = 0; k < 3; k++) { buffers[k].data = (void*)(100 + k); pointers[k] = &buffers[k]; }
  buffers[2].dims = &env_count;
  XLA_FFI_CallFrame frame = {};
  frame.api = &api;
  frame.ctx = (decltype(frame.ctx))55;
  frame.args.args = pointers;
  frame.rets.rets = pointers + 2;
  return handler(&frame);
}
"""
LAUNCH_TYPE = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, *[ctypes.c_uint] * 7, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p
)


@pytest.mark.skipif(not shutil.which("c++"), reason="It needs a C++ compiler.")
def test_the_handler_passes_the_stream_the_grid_and_the_buffers(tmp_path):
    (tmp_path / "caller.cc").write_text(CALLER)
    argv = [
        "c++",
        "-shared",
        "-fPIC",
        "-fpermissive",
        "-w",
        f"-I{jax.ffi.include_dir()}",
        "caller.cc",
        "-o",
        "caller.so",
    ]
    subprocess.run(argv, cwd=tmp_path, check=True)
    call = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64)(
        ("call", ctypes.CDLL(tmp_path / "caller.so"))
    )
    launches = []

    @LAUNCH_TYPE
    def launch(*args):
        parameters = ctypes.cast(args[-2], ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)))
        launches.append((*args[:-2], [parameters[index][0] for index in range(4)]))
        return len(launches) - 1

    handler = cuda_backend.link_launcher(b"// envs per block: 8", 2, 1, 77, launch)
    assert call(handler, 17) is None
    assert launches == [(77, 3, 1, 1, 32, 1, 1, 0, 55, [100, 101, 102, 17])]
    assert b"cuLaunchKernel failed" in call(handler, 17)
