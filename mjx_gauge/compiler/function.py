"""A traced function of one environment, and the reference against which a new kernel is checked."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_gauge.compiler.reference import interpret_jaxpr
from mjx_gauge.compiler.xla_ffi import KernelUnavailableError
from mjx_gauge.numerics import use_default_numerics

SAMPLE_ENV_COUNT = 19  # not a multiple of any vector width, so that a partial block is checked too
# This check is for a miscompiled or miscalled kernel. Tests bound the rounding differences much more tightly.
_SAMPLE_TOLERANCE = 0.01  # as a fraction of a result's largest magnitude, or of 1 if that is smaller
_MAX_MISMATCHED_ENVS = 2  # rounding can put a sample on the other side of a discontinuity


@dataclasses.dataclass(frozen=True, repr=False)
class EnvFunction:
    """The parameter of the kernel primitive. Functions with equal digests are equal."""

    name: str
    digest: str  # of `jaxpr`
    shared_count: int  # the first inputs are shared by all environments; the others have a row for each
    jaxpr: Any = dataclasses.field(compare=False)
    make_samples: Callable[[], list[np.ndarray]] = dataclasses.field(compare=False)  # operands for SAMPLE_ENV_COUNT

    def __repr__(self) -> str:
        return self.name


class Reference(NamedTuple):
    """Sample operands, and the reference interpreter's results for them."""

    operands: list[np.ndarray]
    results: list[np.ndarray]

    def validate_results(self, actual_results: Sequence[np.ndarray], result_indices: Sequence[int]) -> None:
        """Raise KernelUnavailableError unless a kernel's results for `operands` match."""
        is_mismatched = np.zeros(SAMPLE_ENV_COUNT, bool)
        for index, actual in zip(result_indices, actual_results, strict=True):
            expected = self.results[index]
            scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=1)
            tolerance = _SAMPLE_TOLERANCE * scale if expected.dtype.kind == "f" else 0
            is_close = np.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
            is_mismatched |= ~is_close.all(axis=tuple(range(1, is_close.ndim)))
        if (count := is_mismatched.sum()) > _MAX_MISMATCHED_ENVS:
            raise KernelUnavailableError(f"it differs from the reference in {count} of {SAMPLE_ENV_COUNT} samples")


@functools.lru_cache(maxsize=32)
def compute_reference(function: EnvFunction) -> Reference:
    """Interpret `function` on samples. What NumPy has no rule for runs on the CPU if JAX has that backend."""
    operands = jax.device_get(function.make_samples())
    with jax.default_device(find_device("cpu")), use_default_numerics():
        return Reference(operands, interpret_jaxpr(function.jaxpr, function.shared_count, operands))


def find_device(platform: str) -> Any:
    """Return a local device, or None if this host does not have `platform`."""
    try:
        return jax.local_devices(backend=platform)[0]
    except RuntimeError:
        return None


def make_random_array(rng: np.random.Generator, shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Draw an array of `shape` and `dtype` from `rng`: floats from 0.25 to 1, integers from 0 to 3, or booleans."""
    if np.dtype(dtype).kind == "f":
        return rng.uniform(0.25, 1, shape).astype(dtype)
    return rng.integers(2 if np.dtype(dtype).kind == "b" else 4, size=shape).astype(dtype)
