"""A physical constant together with its source, or with the reason for assuming it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.validation import validate_keys


class SourcedValue(NamedTuple):
    value: Any
    basis: str  # the source, or the reason for the assumption
    assumed: bool

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> "SourcedValue":
        """The inverse of `to_dict`, without validation."""
        basis = entry.get("source") or entry.get("assumed")
        return cls(entry["value"], basis if isinstance(basis, str) else "no source is given", not entry.get("source"))

    def to_dict(self) -> dict[str, Any]:
        """Return the entry in a YAML file."""
        return {"value": self.value, "assumed" if self.assumed else "source": self.basis}


def parse_sourced_value(entry: Any, name: str, validate_value: Callable[..., Any], *args: Any) -> SourcedValue:
    """Validate an entry of a YAML file.

    Args:
        entry: `{value, source}`, `{value, assumed}`, or the value alone.
        name: The entry's key, for messages.
        validate_value: Called as `validate_value(value, name, *args)`.

    Returns:
        The converted value with its source.
    """
    if not isinstance(entry, dict):
        entry = {"value": entry}
    validate_keys(entry, name, ["value"], ["source", "assumed"])
    if "source" in entry and "assumed" in entry:
        raise InputError(f"{name} has both source and assumed. Remove one of them.")
    return SourcedValue.from_dict(entry | {"value": validate_value(entry["value"], name, *args)})
