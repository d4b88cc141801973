"""Reads a text table as people and spreadsheets save one: any delimiter, titles, comments and a row of units."""

import csv
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from mjx_gauge.errors import InputError, reject_unreadable

MAX_TEXT_BYTES = 500_000_000
_SAMPLE_LINE_COUNT = 1000  # the delimiter is taken from this many lines
# A cell of a row of units under the header.
_UNIT = re.compile(r"-?|\[[^\d]*2?\]|\([^\d]*2?\)|(rad|deg|°|m|[muµn]?s|N[ .·*]?m?)(/s(\^?2|²)?)?")
# Such as #N/A, #DIV/0! and #NAME?, and their translations, such as #NV and #WERT!.
_SPREADSHEET_ERROR = re.compile(r"#(\w/\w|NV|GETTING_DATA|[^\sa-z#]+[!?])")


class TableConsumer(Protocol):
    """Interprets the rows of one kind of table. An InputError from it gets the file's name and the line number."""

    min_width: int  # a table has at least this many columns; a narrower line of text above it is a title

    def set_header(self, cells: list[str]) -> int | None:
        """Return the number of columns, or None if `cells` is not a header."""
        ...

    def set_headerless(self, width: int) -> None:
        """Accept or reject a table of `width` columns that has no header."""
        ...

    def set_units(self, cells: list[str]) -> None:
        """Take the row of units under the header."""
        ...

    def add_row(self, cells: list[str]) -> None:
        """Take a row of data, which has a cell for each column."""
        ...


def read_table(path: Path, consumer: TableConsumer) -> None:
    """Parse a table, or raise InputError with the line and the cause.

    Args:
        path: UTF-8 text of at most MAX_TEXT_BYTES, delimited by semicolons, tabs, commas or spaces.
        consumer: Gets the header, any row of units, and then each row of data.
    """
    try:
        with reject_unreadable(path), path.open(encoding="utf-8-sig") as file:
            if path.stat().st_size > MAX_TEXT_BYTES:
                raise InputError(f"{path} is larger than {MAX_TEXT_BYTES // 10**6} MB, the limit. Save it as NPZ.")
            sample = list(itertools.islice(file, _SAMPLE_LINE_COUNT))
            marks = (mark for mark in ";\t," if any(line.count(mark) + 1 >= consumer.min_width for line in sample))
            _parse_lines(path, itertools.chain(sample, file), next(marks, " "), consumer)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is neither an .npz file nor UTF-8 text.") from error


def parse_number(text: str) -> float | None:
    """Parse a cell of a table.

    Args:
        text: A comma in it is a decimal separator.

    Returns:
        The number, which may be NaN or infinite; or None for other text.
    """
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _parse_lines(path: Path, lines: Iterable[str], delimiter: str, consumer: TableConsumer) -> None:
    min_width = consumer.min_width
    width: int | None = None
    commented_header: list[str] = []
    has_title = may_skip_units = False
    # The line number and cause of the first skipped line that is a bad row if data follows it with no header between.
    deferred_error: tuple[int, str] | None = None
    for line_number, raw_line in enumerate(lines, 1):
        line = raw_line.strip(" \n")
        if not re.search(r'[^\s,;"]', line):
            is_blank = not line.strip() and raw_line.count(delimiter) + 1 < min_width
            if not is_blank and (width or not has_title):  # a spreadsheet pads the blank line under a title
                deferred_error = deferred_error or (line_number, "the row has no values")
            continue
        try:
            cells = _split_cells(line, delimiter)
            if _is_comment(line, cells, min_width):
                if len(cells) >= min_width:  # np.savetxt writes its header as a comment
                    commented_header = _split_cells(line.lstrip("# "), delimiter)
                continue
            if width is None:
                if _is_title(cells, min_width):
                    has_title = True
                    if _is_truncated_row(cells):
                        cause = f"{line!r:.40} is an incomplete row. If it is a title, start it with '# '"
                        deferred_error = deferred_error or (line_number, cause)
                    continue
                may_skip_units = True
                if width := consumer.set_header(cells):
                    deferred_error = None
                    continue
                width = max(index + 1 for index, cell in enumerate(cells) if cell)
                if len(commented_header) != width or not consumer.set_header(commented_header):
                    consumer.set_headerless(width)
            is_unit_row, may_skip_units = may_skip_units and _is_unit_row(cells, min_width), False
            if is_unit_row:
                consumer.set_units(cells)
                continue
            if deferred_error:
                line_number, cause = deferred_error
                raise InputError(cause)
            if len(cells) < width or any(cells[width:]):
                raise InputError(f"the row has {len(cells)} values, and the table has {width} columns")
            consumer.add_row(cells)
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}, line {line_number}: {error}.") from error


def _split_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _is_comment(line: str, cells: list[str], min_width: int) -> bool:
    """A row that starts with a spreadsheet error, such as #DIV/0! or #####, is a bad row and no comment."""
    if not line.startswith("#"):
        return False
    if len(cells) >= min_width and re.fullmatch(r"#[A-Z/0_]+|#{3,}", cells[0]):
        return False
    return not _SPREADSHEET_ERROR.fullmatch(cells[0])


def _is_title(cells: list[str], min_width: int) -> bool:
    """Whether a line above the table starts with text and is too short for a header or a row."""
    filled = [cell for cell in cells if cell]
    return len(filled) < min_width and parse_number(filled[0]) is None


def _is_truncated_row(cells: list[str]) -> bool:
    """Whether most of the filled cells are numbers or spreadsheet errors."""
    filled = [cell for cell in cells if cell]
    value_count = sum(parse_number(cell) is not None or bool(_SPREADSHEET_ERROR.fullmatch(cell)) for cell in filled)
    return 2 * value_count > len(filled)


def _is_unit_row(cells: list[str], min_width: int) -> bool:
    """A row of only hyphens and empty cells names no unit: it is a row of missing values."""
    return len(cells) >= min_width and all(map(_UNIT.fullmatch, cells)) and not set(cells) <= {"", "-"}
