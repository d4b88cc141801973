"""`fuse` under JAX's transformations, its cache, its targets and its fallback."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_gauge.compiler import KernelFallbackWarning, cpu_backend, fuse, kernel, llvm, map_lanes, xla_ffi
from mjx_gauge.compiler.cpu_codegen import CpuEmitter
from tests.compiler.cuda_emulator import find_kernel

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="It patches the CPU back end.")


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))


def make_function(offset):
    """Each `offset` gives a kernel that no other test has built."""

    def function(x):
        y = map_lanes(lambda row, _: jnp.sin(row) / 3, x, (), result_shapes=x[0], cache_key="sine")
        return y * x + offset, x.sum()

    return function


def make_input(*shape):
    return np.float32(np.random.default_rng(0).normal(size=(*shape, 4, 2)))


def assert_right(actual, x, offset):
    np.testing.assert_allclose(actual[0], np.sin(x) / 3 * x + offset, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(actual[1], x.sum(axis=(-1, -2)), atol=1e-5)


@pytest.mark.parametrize("env_count", [0, 1, 7, 64, 129, 5003])
def test_any_batch_size_eagerly_and_under_jit(env_count):
    fused, x = fuse(make_function(1), name="sized"), make_input(env_count)
    assert_right(fused(x), x, 1)
    assert_right(jax.jit(fused)(x), x, 1)


def test_vmap_takes_one_launch():
    batched, x = jax.jit(jax.vmap(fuse(make_function(1), name="batched"), 1, 1)), make_input(5, 3)
    assert batched.lower(x).as_text().count("custom_call @batched") == 1
    assert_right(batched(x), x, 1)


def test_a_traced_table_is_shared_and_may_be_vmapped():
    def look_up(table, indices):
        return fuse(lambda index: table[index] * 2, name="lookup")(indices)

    tables, indices = np.float32(np.arange(3000).reshape(3, 1000)), np.int32([5, 999, 0])
    np.testing.assert_array_equal(jax.jit(look_up)(tables[1], indices), tables[1, indices] * 2)
    np.testing.assert_array_equal(jax.jit(jax.vmap(look_up, (0, None)))(tables, indices), tables[:, indices] * 2)


def test_unused_results_are_not_written():
    lowered = jax.jit(lambda x: fuse(make_function(1), name="partial")(x)[1]).lower(make_input(5))
    (line,) = (line for line in lowered.as_text().splitlines() if "custom_call @partial" in line)
    assert line.endswith("-> tensor<5xf32>")


def test_functions_that_differ_in_one_element_of_a_constant_do_not_share_a_kernel():
    for last in (1, 2):
        constant = np.float32([*range(199), last])
        assert fuse(lambda x, constant=constant: x * constant, name="scaled")(np.ones((1, 200), "f"))[0, -1] == last


def test_a_second_process_loads_the_kernel_and_rebuilds_a_damaged_one(tmp_path):
    script = """
import numpy as np
from mjx_gauge.compiler import fuse, map_lanes
traces = []
def function(x):
    return map_lanes(lambda row, _: traces.append(1) or row * 2, x, (), result_shapes=x[0], cache_key="double")
print(fuse(function, name="cached")(np.ones((3, 4), "f")).sum(), bool(traces))
"""

    def run():
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    assert [run(), run()] == [["24.0", "True"], ["24.0", "False"]]
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    assert run() == ["24.0", "True"]


@on_cpu
def test_every_vector_width_gives_the_same_bits(monkeypatch):
    x, results = make_input(35), []
    for width in (4, 8, 16):
        monkeypatch.setattr(cpu_backend, "get_vector_width", lambda _, width=width: width)
        monkeypatch.setattr(cpu_backend, "describe_target", lambda width=width: str(width))
        results.append(fuse(make_function(2), name=f"width{width}")(x)[0])
    np.testing.assert_array_equal(results[:2], results[1:])


@pytest.mark.parametrize(
    ("target", "register"),
    [
        (llvm.Target("x86_64-unknown-linux-gnu", "znver3", "+avx2,+fma"), "%ymm"),
        (llvm.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+avx512f"), "%zmm"),
        (llvm.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), ".4s"),
    ],
)
def test_each_processor_gets_its_own_vectors(target, register):
    program = find_kernel(fuse(make_function(1), name="portable"), make_input(1))[2]
    assembly = llvm.compile_assembly(CpuEmitter(program, cpu_backend.get_vector_width(target)).format_module(), target)
    multiplications = [line for line in assembly.splitlines() if "fmul" in line or "vmulps" in line]
    assert multiplications
    assert all(register in line for line in multiplications)


@on_cpu
def test_a_miscompiled_kernel_is_neither_used_nor_cached(monkeypatch, tmp_path):
    monkeypatch.setattr(CpuEmitter, "emit_const", lambda self, values: "zeroinitializer")
    with pytest.warns(KernelFallbackWarning, match="differs from the reference"):
        assert_right(fuse(make_function(3), name="wrong")(make_input(9)), make_input(9), 3)
    assert not list(tmp_path.rglob("kernels/*"))


def test_a_changed_ffi_header_falls_back(monkeypatch):
    header = xla_ffi._read_header().replace("XLA_FFI_Rets rets;", "XLA_FFI_Rets results;")
    monkeypatch.setattr(xla_ffi, "_read_header", lambda: header)
    xla_ffi._get_ctype.cache_clear()
    try:
        with pytest.warns(KernelFallbackWarning, match=r"does not define CallFrame\.rets"):
            assert_right(fuse(make_function(4), name="changed")(make_input(9)), make_input(9), 4)
    finally:
        xla_ffi._get_ctype.cache_clear()


def test_a_platform_without_a_code_generator_falls_back(monkeypatch):
    monkeypatch.setattr(kernel, "BACKENDS", {})
    with pytest.warns(KernelFallbackWarning, match="no code generator"):
        assert_right(fuse(make_function(5), name="elsewhere")(make_input(9)), make_input(9), 5)


def test_an_unsupported_primitive_runs_as_plain_jax():
    x = make_input(9)
    np.testing.assert_array_equal(fuse(jnp.sort, name="sorted")(x), np.sort(x))


def test_an_exported_program_needs_no_kernel():
    x = make_input(9)
    exported = jax.export.export(jax.jit(fuse(make_function(1), name="exported")))(x)
    assert_right(exported.call(x), x, 1)


def test_a_large_operand_that_is_only_passed_on_does_not_prevent_a_kernel():
    x, history = make_input(3), np.ones((3, 50_000), np.float32)
    actual, passed_on = fuse(lambda x, history: (make_function(6)(x), history), name="passing")(x, history)
    assert_right(actual, x, 6)
    np.testing.assert_array_equal(passed_on, history)
