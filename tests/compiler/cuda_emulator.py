"""Run the CUDA form of a kernel on the CPU: the same LLVM IR, with a greenlet for each thread of a warp."""

import ctypes
import math
import re

import greenlet
import jax
import numpy as np
from jax.extend.core import Literal

from mjx_gauge.compiler import LANE_COUNT, llvm
from mjx_gauge.compiler.cuda_codegen import KERNEL_NAME, WARP_SIZE, CudaEmitter
from mjx_gauge.compiler.fusion import kernel_p
from mjx_gauge.compiler.unroll import unroll_jaxpr

I32, F32, I1 = ctypes.c_int32, ctypes.c_float, ctypes.c_uint8


def exchange(value):
    """Wait for the whole warp, and return every thread's value."""
    return greenlet.getcurrent().parent.switch(value)


def make_shuffle(mode):
    def shuffle(_mask, value, source, _segments):
        thread = greenlet.getcurrent().thread_index
        return exchange(value)[thread ^ source if mode == "bfly" else thread - thread % LANE_COUNT + source]

    return shuffle


INTRINSICS = {
    "read.ptx.sreg.tid.x": ctypes.CFUNCTYPE(I32)(lambda: greenlet.getcurrent().thread_index),
    "read.ptx.sreg.ctaid.x": ctypes.CFUNCTYPE(I32)(lambda: greenlet.getcurrent().block_index),
    "vote.any.sync": ctypes.CFUNCTYPE(I1, I32, I1)(lambda _, flag: any(exchange(flag & 1))),
    "sqrt.approx.ftz.f": ctypes.CFUNCTYPE(F32, F32)(lambda x: np.sqrt(np.float32(x))),
    "rsqrt.approx.ftz.f": ctypes.CFUNCTYPE(F32, F32)(lambda x: 1 / np.sqrt(np.float32(x))),
    "rcp.approx.ftz.f": ctypes.CFUNCTYPE(F32, F32)(lambda x: 1 / np.float32(x)),
    **{
        f"shfl.sync.{mode}.{name}": ctypes.CFUNCTYPE(scalar, I32, scalar, I32, I32)(make_shuffle(mode))
        for mode in ("bfly", "idx")
        for name, scalar in (("f32", F32), ("i32", I32))
    },
}


def launch(program, buffers, env_count):
    source = CudaEmitter(program).format_module().replace("@llvm.nvvm.", "@emulated.")
    source = re.sub(r' addrspace\(1\)|ptx_kernel |"nvvm.maxntid"="\d+"', "", source)
    imports = {f"emulated.{name}": function for name, function in INTRINSICS.items()}
    address = llvm.link_object(llvm.compile_object(source, llvm.get_host_target()), KERNEL_NAME, imports)
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(buffers), ctypes.c_int64)(address)
    for block_index in range(math.ceil(env_count * program.lane_count / WARP_SIZE)):
        threads = [
            greenlet.greenlet(lambda: kernel(*(x.ctypes.data for x in buffers), env_count)) for _ in range(WARP_SIZE)
        ]
        for thread_index, thread in enumerate(threads):
            thread.thread_index, thread.block_index = thread_index, block_index
        values = [thread.switch() for thread in threads]
        while not any(thread.dead for thread in threads):
            values = [thread.switch(values) for thread in threads]
        assert all(thread.dead for thread in threads), "The threads of a warp diverged."


def find_kernel(fused_function, *args):
    """Return the jaxpr of a call, its one kernel equation, that kernel's program, and the result's structure."""
    jaxpr, result = jax.make_jaxpr(fused_function, return_shape=True)(*args)
    (equation,) = (equation for equation in jaxpr.eqns if equation.primitive is kernel_p)
    function = equation.params["function"]
    program = unroll_jaxpr(function.jaxpr, function.shared_count, equation.params["result_indices"])
    return jaxpr, equation, program, jax.tree.structure(result)


def emulate_cuda(fused_function, *args):
    jaxpr, equation, program, structure = find_kernel(fused_function, *args)
    inputs = [*jaxpr.jaxpr.constvars, *jaxpr.jaxpr.invars]
    values = dict(zip(inputs, [*jaxpr.consts, *jax.tree.leaves(args)], strict=True))
    values |= {variable: np.full(variable.aval.shape, 77, variable.aval.dtype) for variable in equation.outvars}
    atoms = [*equation.invars, *equation.outvars]
    buffers = [np.asarray(x.val if isinstance(x, Literal) else values[x], x.aval.dtype, "C") for x in atoms]
    with np.errstate(all="ignore"):
        launch(program, buffers, len(buffers[-1]))
    return jax.tree.unflatten(structure, [values[variable] for variable in jaxpr.jaxpr.outvars])
