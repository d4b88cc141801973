"""The JAX settings that the simulation is written for."""

import contextlib
from collections.abc import Iterator

import jax

tuned_jit = jax.jit  # a documented name; the kernels need no compiler options


@contextlib.contextmanager
def use_default_numerics() -> Iterator[None]:
    """Use single precision and NumPy's broadcasting, whatever the calling program has configured.

    Yields:
        Nothing. It is also a decorator.
    """
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
