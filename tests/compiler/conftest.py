import jax
import numpy as np
import pytest

from mjx_gauge.compiler import fuse
from mjx_gauge.compiler.reference import interpret_jaxpr
from tests.compiler.cuda_emulator import emulate_cuda, find_kernel


def run_on_device(fused_function, *args):
    lowered = jax.jit(fused_function).lower(*args)
    assert "custom_call @under_test_" in lowered.as_text(), "The function fell back to plain JAX."
    return jax.device_get(lowered.compile()(*args))


def interpret_reference(fused_function, *args):
    """The NumPy interpreter that new kernels are checked against has to pass the same tests."""
    jaxpr, equation, _, structure = find_kernel(fused_function, *args)
    values = dict(
        zip([*jaxpr.jaxpr.constvars, *jaxpr.jaxpr.invars], [*jaxpr.consts, *jax.tree.leaves(args)], strict=True)
    )
    function, operands = equation.params["function"], [np.asarray(values[x], x.aval.dtype) for x in equation.invars]
    results = interpret_jaxpr(function.jaxpr, function.shared_count, operands)
    values |= zip(equation.outvars, [results[index] for index in equation.params["result_indices"]], strict=True)
    return jax.tree.unflatten(structure, [values[variable] for variable in jaxpr.jaxpr.outvars])


@pytest.fixture(params=[run_on_device, emulate_cuda, interpret_reference], ids=["device", "emulated_cuda", "reference"])
def run_kernel(request):
    """Runs a function of one environment as a kernel over a batch."""
    return lambda function, *args: request.param(fuse(function, name="under_test"), *args)
