"""Plain-text formatting of tables, numbers and names."""

import itertools
from collections.abc import Sequence

import numpy as np


def align_columns(
    rows: Sequence[Sequence[str]], *, left_column_count: int | None = 1, notes: Sequence[str] = ()
) -> str:
    """Format a table with two spaces between its columns.

    Args:
        rows: The text of each cell. All rows have the same length.
        left_column_count: How many leading columns are left-aligned; the rest are right-aligned. None means all.
        notes: Free text after each of the first rows, outside the columns.

    Returns:
        One line per row, without trailing whitespace or a final newline.
    """
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        justify = str.ljust if left_column_count is None or index < left_column_count else str.rjust
        width = max(map(len, column))
        columns.append([justify(text, width) for text in column])
    lines = map("  ".join, zip(*columns, strict=True))
    return "\n".join(f"{line}  {note}".rstrip() for line, note in itertools.zip_longest(lines, notes, fillvalue=""))


def format_significant(value: float, digit_count: int = 3) -> str:
    """Format a number without an exponent or trailing zeros.

    Args:
        value: Of any magnitude.
        digit_count: The number of significant digits.

    Returns:
        Such as `0.00123` or `12300`.
    """
    return np.format_float_positional(value, digit_count, unique=False, fractional=False, trim="-")


def round_significant(value: float, digit_count: int = 3) -> float:
    """Round a number as `format_significant` does.

    Args:
        value: NaN and infinity are unchanged.
        digit_count: The number of significant digits.

    Returns:
        The float that is nearest to the printed value.
    """
    return float(f"{value:.{digit_count}g}")


def format_interval(interval: Sequence[float] | None, format_spec: str = ".3f") -> str:
    """Format a confidence interval.

    Args:
        interval: The low and the high bound, or None if it is unknown.
        format_spec: For both bounds.

    Returns:
        `LOW to HIGH`, or `-` for None.
    """
    return "-" if interval is None else f"{interval[0]:{format_spec}} to {interval[1]:{format_spec}}"


def escape_control_characters(text: str) -> str:
    """Make a user's text inert in a terminal or a file.

    Args:
        text: Such as a file name.

    Returns:
        The text with each non-printable character as a backslash escape.
    """
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
