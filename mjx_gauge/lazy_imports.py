"""A package's names that are imported on first use, so that `--help` and the command process do not import JAX."""

import importlib
from collections.abc import Callable
from typing import Any


def make_lazy_getattr(package: str, **module_by_name: str) -> Callable[[str], Any]:
    """Create the `__getattr__` of a package.

    Args:
        package: Its `__name__`.
        module_by_name: The module that defines each name, relative to `package`. A subpackage maps to its own name.

    Returns:
        A function that imports and returns one of those names.
    """

    def get_attribute(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{module_by_name[name]}")
        return module if name == module_by_name[name] else getattr(module, name)

    return get_attribute
