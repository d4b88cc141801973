"""The base class of objects that hold a resource."""

from typing import Self


class Closable:
    """A context manager that calls `close` on exit."""

    def close(self) -> None:
        """Release the resources. By default there are none."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
