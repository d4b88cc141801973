"""A pytree as one float32 array, for where each array has a fixed cost: a host callback, or a scan's outputs."""

import itertools
from typing import Any

import jax
import numpy as np


def pack_tree(xp: Any, tree: Any) -> Any:
    """Concatenate the leaves of a pytree.

    Args:
        xp: `np` or `jnp`.
        tree: Its integers are exact up to 2^24.

    Returns:
        (total size,) float32.
    """
    return xp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)], dtype=np.float32)


def unpack_tree(packed: Any, shapes: Any) -> Any:
    """Invert `pack_tree`.

    Args:
        packed: (..., total size).
        shapes: The tree, with the shape and dtype of each leaf.

    Returns:
        The tree, with the leading axes of `packed` on every leaf.
    """
    leaves, structure = jax.tree.flatten(shapes)
    parts = [
        packed[..., end - leaf.size : end].reshape(packed.shape[:-1] + leaf.shape).astype(leaf.dtype)
        for leaf, end in zip(leaves, itertools.accumulate(leaf.size for leaf in leaves), strict=True)
    ]
    return jax.tree.unflatten(structure, parts)
