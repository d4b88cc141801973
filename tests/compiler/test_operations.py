"""Each supported primitive against JAX, on seeded random values and on the special ones."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.random import threefry2x32_p

SPECIAL = {
    "float32": [0.0, -0.0, 1, -1, 0.5, 1.5, -2.5, 3e9, -3e9, 1e30, np.inf, -np.inf, np.nan],
    "int32": [0, 1, -1, 2, 31, 32, 33, 2**24 + 1, 2**31 - 1, -(2**31)],
    "uint32": [0, 1, 2, 31, 32, 2**24 + 1, 2**31, 2**32 - 1],
    "bool": [False, True],
}
COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]
BITWISE = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
SHIFTS = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
ARITHMETIC = [lax.add, lax.sub, lax.mul, lax.div, lax.min, lax.max, *COMPARISONS]
BINARY = {
    "float32": [
        *ARITHMETIC,
        lambda x, _: jnp.remainder(x, 1),
        lambda x, _: lax.rem(x, -4.0),
        lambda x, y: lax.clamp(x, y, 2.0),
    ],
    "int32": [*ARITHMETIC, *BITWISE, *SHIFTS, lax.rem, jnp.floor_divide, lambda x, _: -x % 50],
    "uint32": [*ARITHMETIC, *BITWISE, *SHIFTS, lax.rem],
    "bool": [*BITWISE, lax.eq, lax.ne, lax.min, lax.max],
}
ROUNDING = [lax.floor, lax.ceil, lax.round, jnp.rint]
UNARY = {
    "float32": [
        lax.neg,
        lax.abs,
        lax.sign,
        lax.sqrt,
        lax.square,
        lax.is_finite,
        jnp.nan_to_num,
        lambda x: 0 * x,
        *ROUNDING,
    ],
    "int32": [lax.neg, lax.abs, lax.sign, lax.bitwise_not, lambda x: x**3],
    "uint32": [lax.sign, lax.bitwise_not],
    "bool": [lax.bitwise_not],
}


def make_pairs(dtype):
    """Return (2, n): all pairs of special values, then random ones."""
    random = np.random.default_rng(0).normal(size=(2, 200)) * 40
    random = random > 0 if dtype == "bool" else np.abs(random) if dtype == "uint32" else random
    special = np.array(list(itertools.product(SPECIAL[dtype], repeat=2)), dtype).T
    return np.concatenate([special, random.astype(dtype)], axis=1)


def assert_equal(actual, expected):
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    for index, pair in enumerate(zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)):
        np.testing.assert_array_equal(*pair, err_msg=f"result {index}")


@pytest.mark.parametrize("dtype", SPECIAL)
def test_elementwise_operations_and_conversions_are_exact(run_kernel, dtype):
    def function(x, y):
        casts = [x.astype(other) for other in SPECIAL if other != dtype]
        casts += [] if dtype == "bool" else [lax.bitcast_convert_type(x, other) for other in ("int32", "uint32")]
        return [op(x, y) for op in BINARY[dtype]], [op(x) for op in UNARY[dtype]], casts

    args = make_pairs(dtype)
    assert_equal(run_kernel(function, *args), jax.jit(jax.vmap(function))(*args))


@pytest.mark.parametrize("dtype", SPECIAL)
def test_constant_operands_give_the_same_results(run_kernel, dtype):
    """It covers constant folding, and the simplifications for 0, 1 and -1."""
    constants = np.array(SPECIAL[dtype], dtype)

    def function(x):
        return [
            (op(jnp.full_like(constants, x), constants), op(constants[::-1], constants)) for op in BINARY[dtype][:14]
        ]

    def expected_function(x, constants):
        return [
            (op(jnp.full_like(constants, x), constants), op(constants[::-1], constants)) for op in BINARY[dtype][:14]
        ]

    assert_equal(run_kernel(function, constants), jax.jit(jax.vmap(expected_function, (0, None)))(constants, constants))


@pytest.mark.parametrize(
    ("function", "oracle", "scale", "tolerance"),
    [
        (jnp.sin, np.sin, 3, {"atol": 3e-7}),
        (jnp.cos, np.cos, 3, {"atol": 3e-7}),
        (jnp.sin, np.sin, 3000, {"atol": 4e-7}),
        (jnp.exp, np.exp, 20, {"rtol": 3e-7}),
        (jnp.log, np.log, 100, {"rtol": 3e-7}),
        (lax.rsqrt, lambda x: x**-0.5, 100, {"rtol": 2e-7}),
        (lambda x: x**-3, lambda x: x**-3, 5, {"rtol": 3e-7}),
    ],
)
def test_elementary_functions_match_float64(run_kernel, function, oracle, scale, tolerance):
    x = np.float32([*np.random.default_rng(0).normal(size=2000) * scale, 0, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            run_kernel(function, x), np.float32(oracle(np.float64(x))), **{"rtol": 0, **tolerance}
        )


def test_atan2_and_pow_match_float64(run_kernel):
    y, x = make_pairs("float32")
    angle, power = run_kernel(lambda y, x: (jnp.arctan2(y, x), jnp.power(x, y / 40)), y, x)
    np.testing.assert_allclose(angle, np.arctan2(np.float64(y), x), rtol=4e-7, atol=1e-37)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(power[-200:], np.power(np.float64(x), y / np.float32(40))[-200:], rtol=4e-6)


def test_threefry_is_that_of_jax(run_kernel):
    args = np.random.default_rng(0).integers(2**32, size=(4, 50), dtype=np.uint32)
    assert_equal(run_kernel(threefry2x32_p.bind, *args), threefry2x32_p.bind(*args))


def test_rearrangements_reductions_and_products(run_kernel):
    def function(x, flags):
        x = x + 0
        return [
            *(x.T, x[::-1, 1::2], x.reshape(2, 6), jnp.tile(x, (2, 1)), jnp.stack([x, x], 1), *jnp.split(x, [1], 1)),
            *(jnp.concatenate([x, x[:1]]), *jnp.unstack(x), x[:, None] * jnp.arange(4), x[:0], jnp.roll(x, 1, 1)),
            lax.pad(x, 7.0, [(1, -1, 1), (0, 2, 0)]),
            *(x.sum(0), x.prod(1), x.min(), x.max(1), flags.any(), flags.all(), flags.sum(), x.argmax(0), x.argmin(1)),
            *(flags.argmax(), x @ x.T, jnp.einsum("ij,ik->ikj", x, x), jnp.einsum("ij,ij->j", x, x), jax.nn.relu(x)),
            lax.select_n(jnp.int32(flags.sum()), *x.T),
        ]

    rng = np.random.default_rng(0)
    x, flags = np.float32(rng.integers(-9, 9, (37, 3, 4))), rng.random((37, 3)) < 0.5  # integers sum exactly
    x[:4, 1, 2] = np.nan
    assert_equal(run_kernel(function, x, flags), jax.jit(jax.vmap(function))(x, flags))


@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int32", "bool"])
def test_dynamic_indexing_in_and_out_of_bounds(run_kernel, is_table, dtype):
    rng = np.random.default_rng(0)
    table = rng.integers(2 if dtype == "bool" else 2**30, size=(300, 200) if is_table else (5, 7)).astype(dtype)

    def function(indices, x):
        row, column, values = indices[0], indices[1], jnp.asarray(table)
        return [
            lax.dynamic_slice(values, (row, column), (2, 3)),
            lax.dynamic_slice(values, (row, column), (1, 4)),  # one vector load for each lane
            values.at[indices, indices[::-1]].get(mode="clip"),
            values.at[indices, 1].get(mode="fill", fill_value=1),
            jnp.take_along_axis(x, indices[:, None] % 4, axis=1),
            lax.dynamic_update_slice(x, x[:2, :1] + 1, (row, column)),
        ]

    args = np.int32(rng.integers(-3, len(table) + 3, (45, 3))), np.float32(rng.normal(size=(45, 3, 4)))
    assert_equal(run_kernel(function, *args), jax.jit(jax.vmap(function))(*args))
