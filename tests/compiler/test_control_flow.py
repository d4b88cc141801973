"""Branches, loops and lanes against `vmap`, in seeded random programs."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from mjx_gauge.compiler import LANE_AXIS, break_unless, get_lane_value, map_lanes


def make_random_function(rng, depth, has_lanes):
    """Return a map from (3,) int32 to the same. Integer arithmetic is exact, so any difference is a fault."""
    constant = np.int32(rng.integers(-3, 4, 3))
    if not depth:
        leaves = [
            lambda x: x * 3 + constant,
            lambda x: jnp.roll(x, 1) ^ x,
            lambda x: x,
            lambda x: jnp.asarray(constant),
        ]
        if has_lanes:
            permutation = list(enumerate(rng.permutation(4).tolist()))
            leaves += [
                lambda x: x + lax.psum(x, LANE_AXIS),
                lambda x: lax.pmax(x, LANE_AXIS) - lax.pmin(x[::-1], LANE_AXIS) + x,
                lambda x: lax.ppermute(x + lax.axis_index(LANE_AXIS), LANE_AXIS, permutation),
                lambda x: x * get_lane_value(np.int32([1, -2, 3, 5])),
            ]
        return leaves[rng.integers(len(leaves))]
    f, g, h = (make_random_function(rng, depth - 1, has_lanes) for _ in range(3))
    is_reversed, min_steps = bool(rng.integers(2)), int(rng.integers(3))

    def run_while(x):
        return lax.while_loop(lambda c: c[0] < x[1] % 4, lambda c: (c[0] + 1, f(c[1]) + c[0]), (0, x))[1]

    def run_scans(x):
        carry, ys = lax.scan(lambda c, row: (f(c) + row, (c, constant)), x, x, reverse=is_reversed)
        return lax.scan(lambda c, row: (g(c) * 5 + row[0] - row[1], None), carry, ys)[0]

    def run_scan_with_break(x):
        def step(carry, index):
            is_active = break_unless(index < x[2] % 5, min_steps=min_steps)
            return jnp.where(is_active, f(carry) + index, carry), carry

        carry, ys = lax.scan(step, x, jnp.arange(4))
        return carry + jnp.where(jnp.arange(4)[:, None] < x[2] % 5, ys, 0).sum(axis=0)

    choices = [
        lambda x: lax.cond(x[0] % 3 == 0, f, g, x) + x,
        lambda x: lax.switch(x[1] % 5 - 1, [f, g, h], x) - x,
        lambda x: f(x) + g(h(x)),
        run_while,
        run_scans,
        run_scan_with_break,
    ]
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("has_lanes", [False, True])
def test_random_programs(run_kernel, seed, has_lanes):
    rng = np.random.default_rng(seed)
    inner = make_random_function(rng, 2, has_lanes)

    def function(x):
        if not has_lanes:
            return inner(inner(x[0]) + x[1])
        # Values cross the boundary twice, mixed between lanes in between.
        for index in range(2):
            key = f"random {seed} {index}"
            y = map_lanes(lambda row, shared: inner(row + shared), x, x[2], result_shapes=x[0], cache_key=key)
            x = jnp.where(y[1, 0] % 2 == 0, y, y[::-1] + x) + y[3]
        return x, y

    x = np.int32(rng.integers(-50, 50, (21, 4, 3)))
    chex.assert_trees_all_equal(run_kernel(function, x), jax.device_get(jax.jit(jax.vmap(function))(x)))


def test_a_float_sum_has_the_same_bits_in_every_lane(run_kernel):
    def function(x):
        return map_lanes(
            lambda row, _: lax.psum(row[0] * row[1], LANE_AXIS), x, (), result_shapes=x[0, 0], cache_key="sum"
        )

    x = np.float32(np.random.default_rng(0).normal(size=(50, 4, 2)))
    actual = run_kernel(function, x)
    np.testing.assert_array_equal(actual, np.repeat(actual[:, :1], 4, axis=1))
    np.testing.assert_allclose(actual[:, 0], x.prod(axis=2).sum(axis=1), atol=1e-6)
