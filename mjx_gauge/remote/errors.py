"""The error of a policy server, and its recovery from the error that XLA raises in its place."""

import collections
import contextlib
from collections.abc import Iterator

from mjx_gauge.errors import InputError

_recent_failures: collections.deque[str] = collections.deque(maxlen=256)


class PolicyServerError(InputError):
    """A policy server failed, so the run has no score."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        _recent_failures.append(str(self))


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a policy server's failure as a PolicyServerError. XLA keeps only its text, inside an error of its own.

    Yields:
        None.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if cause := next((text for text in reversed(_recent_failures.copy()) if text in str(error)), None):
            raise PolicyServerError(cause) from None
        raise
