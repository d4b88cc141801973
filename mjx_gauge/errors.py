"""The error for bad input, and helpers that build its messages."""

import contextlib
import difflib
import importlib
import re
import reprlib
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

MAX_VALUE_LENGTH = 80
MAX_WORD_LENGTH = 400  # above the length of real paths
MAX_MESSAGE_LENGTH = 6000

_PYTHON_3_14_MODULES = ("cyclonedds",)  # pyproject.toml leaves them out on later versions
_VALUE_REPR = reprlib.Repr(maxlevel=2, maxstring=MAX_VALUE_LENGTH, maxother=MAX_VALUE_LENGTH)


class InputError(ValueError):
    """An argument or an input file is invalid. The commands print the message alone and exit with status 2.

    Args:
        message: Names the argument or the file, and the cause. It is shortened to MAX_MESSAGE_LENGTH.
    """

    def __init__(self, message: str) -> None:
        # Paths and other libraries' messages do not pass through `quote_value`, and can be of any length.
        message = re.sub(r"\S+", lambda word: shorten_text(word[0], MAX_WORD_LENGTH), message)
        super().__init__(shorten_text(message, MAX_MESSAGE_LENGTH))


def shorten_text(text: str, max_length: int) -> str:
    """Replace the middle of `text` with an ellipsis if it has more than `max_length` characters."""
    half_length = (max_length - 3) // 2
    return text if len(text) <= max_length else f"{text[:half_length]}...{text[-half_length:]}"


def quote_value(value: object) -> str:
    """Format a user's value for an error message.

    Args:
        value: Of any size or depth.

    Returns:
        Its `repr`, in at most MAX_VALUE_LENGTH characters.
    """
    if isinstance(value, int) and abs(value) >= 10**MAX_VALUE_LENGTH:  # `repr` raises for the largest
        return f"an integer of more than {MAX_VALUE_LENGTH} digits"
    return shorten_text(_VALUE_REPR.repr(value), MAX_VALUE_LENGTH)


def make_unknown_name_error(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Create the error for a misspelt name.

    Args:
        kind: What is named, such as `terrain`.
        name: As the user gave it.
        known: The valid names.

    Returns:
        An error that lists `known`, and suggests the nearest.
    """
    known = list(known)
    text = name[:MAX_VALUE_LENGTH] if isinstance(name, str) else quote_value(name)
    nearest = difflib.get_close_matches(text, known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {quote_value(name)}.{hint} Known: {', '.join(known)}.")


@contextlib.contextmanager
def reject_unreadable(name: object) -> Iterator[None]:
    """Turn an OSError into an InputError.

    Args:
        name: What the message says cannot be read, such as a path.

    Yields:
        Nothing.
    """
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error


@contextlib.contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Start the message of an InputError with `location` and a colon. A subclass keeps its type.

    Args:
        location: Where the invalid value is, such as a path.

    Yields:
        Nothing.
    """
    try:
        yield
    except InputError as error:
        raise type(error)(f"{location}: {error}") from error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise InputError with the command that installs it.

    Args:
        module: Its dotted name.
        extra: The extra of mjx-gauge that has it.
        purpose: The subject of the message, such as `Writing a video`.

    Returns:
        The module.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name in _PYTHON_3_14_MODULES and sys.version_info >= (3, 15):
            advice = "It has no build for this version of Python. Install that extra under Python 3.14."
        else:
            advice = format_install_advice(extra)
        raise InputError(f"{purpose} needs {error.name}, from the '{extra}' extra. {advice}") from error


def format_install_advice(extra: str) -> str:
    """Tell the user how to add an extra to the running installation, without changing its version.

    Args:
        extra: Such as `plot`.

    Returns:
        A sentence with the pip command.
    """
    root = Path(__file__).parents[1]
    is_checkout = (root / "pyproject.toml").is_file() and (root / "policies").is_dir()
    requirement = ["--editable", f"{root}[{extra}]"] if is_checkout else [f"mjx-gauge[{extra}]"]
    return f"Run: {shlex.join([sys.executable, '-m', 'pip', 'install', *requirement])}"
