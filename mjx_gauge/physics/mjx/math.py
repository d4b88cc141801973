"""Linear algebra for one leg. Constant zeros and unread elements cost nothing, since the compiler removes them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import dynamic_index_in_dim

from mjx_gauge.compiler import LANE_AXIS


def sum_legs(x: jax.Array) -> jax.Array:
    """Return the sum of `x` over the legs, in every lane."""
    return jax.lax.psum(x, LANE_AXIS)


def cross(a: Any, b: jax.Array) -> jax.Array:
    """Return the cross product along the last axis. It traces to a third of the equations of `jnp.cross`."""
    return _roll(a * _roll(b) - _roll(a) * b)


def _roll(x: jax.Array) -> jax.Array:
    return jnp.concatenate([x[..., 1:], x[..., :1]], axis=-1)


def get_row(arrays: Any, index: jax.Array) -> Any:
    """Return the row `index`, which is not negative, of each array of the pytree `arrays`."""
    return jax.tree.map(lambda x: dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False), arrays)


def symmetrize(matrix: jax.Array) -> jax.Array:
    """Mirror the lower triangle of (..., n, n), so that the upper one is never computed."""
    return jnp.where(np.tri(matrix.shape[-1], dtype=bool), matrix, matrix.swapaxes(-1, -2))


def add_diagonal(matrix: jax.Array, diagonal: jax.Array) -> jax.Array:
    """Return `matrix` (n, n) with `diagonal` (n,) added to its diagonal."""
    return matrix + np.eye(len(diagonal), dtype=np.float32) * diagonal


def transform_points(pose: jax.Array, points: jax.Array) -> jax.Array:
    """Apply poses (..., 3, 4) to points (..., 3)."""
    return jnp.einsum("...ij,...j->...i", pose[..., :3], points) + pose[..., 3]


def invert_3x3(matrix: jax.Array) -> jax.Array:
    """Invert a symmetric matrix by its cofactors."""
    cofactors = cross(_roll(matrix).T, _roll(_roll(matrix)).T)
    return symmetrize(cofactors / (cofactors[0] @ matrix[0]))


def solve_block_arrow(matrix: jax.Array, right_side: jax.Array) -> jax.Array:
    """Solve a positive definite system in which legs couple only through the base, by LDL factorisation.

    Args:
        matrix: (dofs, dofs) this leg's rows and columns, with its summand of the base's 6 x 6 block. Only the lower
            triangle is read.
        right_side: (dofs,) likewise.

    Returns:
        (dofs,) the base's unknowns, then this leg's.
    """
    rows, multipliers = jnp.concatenate([right_side[:, None], matrix], axis=1), []
    for size in range(len(right_side), 0, -1):
        rows = sum_legs(rows) if size == 6 else rows
        pivot_row = rows[-1]
        multipliers.append(pivot_row[:-1] / pivot_row[-1])
        rows = rows[:-1, :-1] - pivot_row[1:-1, None] * multipliers[-1]
    solution = multipliers.pop()
    for row in reversed(multipliers):
        solution = jnp.append(solution, row[0] - row[1:] @ solution)
    return solution
