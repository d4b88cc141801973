"""Limits on the time and memory that reading a policy file may take."""

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Iterator, Sequence

from mjx_gauge.errors import InputError

MAX_ELEMENTS = 2**27  # in one array
MAX_DEPTH = 64  # of nested modules, containers and calls
MAX_FORWARD_STEPS = 2_000_000  # in one call of a network; a step takes 1 to 3 microseconds
MAX_TOTAL_STEPS = 10_000_000  # in all the calls of one conversion
MAX_FORWARD_ELEMENTS = 2**26  # computed in one call, in addition to ELEMENTS_PER_FILE_BYTE
ELEMENTS_PER_FILE_BYTE = 2  # a float32 weight may be reshaped or transposed 8 times


class LimitError(InputError):
    """A policy file exceeds a limit on steps, depth or memory."""


@dataclasses.dataclass(slots=True)
class _Budget:
    max_steps: int
    max_elements: float
    step_count: int = 0
    element_count: int = 0


_ACTIVE_BUDGETS: contextvars.ContextVar[tuple[_Budget, ...]] = contextvars.ContextVar("budgets", default=())


@contextlib.contextmanager
def limit_work(max_steps: int, max_elements: float = math.inf) -> Iterator[None]:
    """Make `charge_work` raise past these limits. Enclosing limits still apply."""
    token = _ACTIVE_BUDGETS.set((*_ACTIVE_BUDGETS.get(), _Budget(max_steps, max_elements)))
    try:
        yield
    finally:
        _ACTIVE_BUDGETS.reset(token)


def limit_forward_work(file_size: int) -> contextlib.AbstractContextManager[None]:
    """Limit one call of a network whose file holds `file_size` bytes."""
    return limit_work(MAX_FORWARD_STEPS, MAX_FORWARD_ELEMENTS + ELEMENTS_PER_FILE_BYTE * file_size)


def charge_work(step_count: int = 1, element_count: int = 0) -> None:
    """Count work against the active limits, before it is done."""
    for budget in _ACTIVE_BUDGETS.get():
        budget.step_count += max(step_count, 1)
        budget.element_count += element_count
        if budget.element_count > budget.max_elements:
            raise LimitError(f"One call of the network exceeds the limit of {budget.max_elements:,} array elements.")
        if budget.step_count > budget.max_steps:
            raise LimitError(f"Reading the network exceeds the limit of {budget.max_steps:,} interpreter steps.")


def charge_array(shape: Sequence[int]) -> None:
    """Count an array of `shape` against the limits, before it is allocated."""
    if len(shape) > MAX_DEPTH or not all(isinstance(size, int) and size >= 0 for size in shape):
        raise ValueError(f"a shape must have at most {MAX_DEPTH} non-negative integers")
    # An axis of length 0 does not excuse the others: a reduction over it allocates them.
    element_count = math.prod(size or 1 for size in shape)
    if element_count > MAX_ELEMENTS:
        raise LimitError(f"An array of shape {tuple(shape)} exceeds the limit of {MAX_ELEMENTS} numbers.")
    charge_work(1, element_count)


def validate_depth(depth: int) -> None:
    """Reject a nesting `depth` beyond MAX_DEPTH."""
    if depth > MAX_DEPTH:
        raise LimitError(f"The nesting of modules, containers or calls exceeds the limit of {MAX_DEPTH} levels.")


@contextlib.contextmanager
def reject_malformed(format_name: str) -> Iterator[None]:
    """Report the exceptions that wrongly typed or truncated file content causes as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"It is not a valid {format_name} ({type(error).__name__}: {error!s:.200}).") from error
