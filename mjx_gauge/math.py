"""Rotations of one body. They are element-wise sums rather than matrix products, which a GPU would round to TF32."""

import jax
import jax.numpy as jnp


def quat_to_mat(quat: jax.Array) -> jax.Array:
    """Convert orientations, as `mju_quat2Mat` does.

    Args:
        quat: (4, ...) unit quaternions, as w, x, y, z.

    Returns:
        (3, 3, ...) rotation matrices from the body's frame to the world frame.
    """
    w, x, y, z = quat
    diagonal = 2 * w * w - 1
    return jnp.array(
        [
            [diagonal + 2 * x * x, 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), diagonal + 2 * y * y, 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), diagonal + 2 * z * z],
        ]
    )


def rotate_to_body(xmat: jax.Array, vector: jax.Array) -> jax.Array:
    """Multiply by the transpose of a rotation matrix.

    Args:
        xmat: (3, 3) a body's orientation.
        vector: (3,) world frame.

    Returns:
        (3,) the vector in the body's frame.
    """
    return xmat[0] * vector[0] + xmat[1] * vector[1] + xmat[2] * vector[2]
