"""Which columns of a log table hold the observation and the actions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.text_table import parse_number

_OBSERVATION_WORDS = {"obs", "observation", "observations", "input", "inputs"}
_ACTION_WORDS = {"a", "act", "action", "actions", "output", "outputs"}
_QUALIFIERS = {"policy", "raw", "network"}
# Unnamed columns are the row index that pandas writes.
_METADATA_WORDS = {"t", "time", "timestamp", "timestep", "date", "step", "index", "unnamed", "episode", "reset", "done"}


class Columns(NamedTuple):
    """Column indices from 0."""

    width: int  # the number of columns, unused ones included
    values: Sequence[int]  # the observation's, then the actions'
    reset: int | None = None  # true at the first step of an episode
    episode: int | None = None  # changes at the first step of an episode


def select_by_position(width: int, action_width: int) -> Columns:
    """Return the columns of a table with no header: the observation's, then the actions'."""
    return _validate_columns(Columns(width, range(width)), action_width)


def parse_header(cells: Sequence[str], action_width: int) -> Columns | None:
    """Interpret the first row of a table.

    Args:
        cells: The row, with whitespace stripped from each cell.
        action_width: The number of action columns.

    Returns:
        The columns that it names, or None if it is a row of data.
    """
    names = {index: cell for index, cell in enumerate(cells) if cell}
    numbers = {index: number for index, cell in names.items() if (number := parse_number(cell)) is not None}
    words = {index: _split_words(name) for index, name in names.items()}
    data_indices = [index for index in names if not _METADATA_WORDS.intersection(words[index][:1])]
    if all(index in numbers for index in data_indices):
        values = _order_numbered_columns({index: numbers[index] for index in data_indices}, action_width)
    elif 2 * len(numbers) > len(names) or len({names[index] for index in data_indices}) == 1:  # or #N/A throughout
        values = None
    else:
        values = _order_named_columns({index: words[index] for index in data_indices}, action_width)
    if values is None:
        return None
    reset, episode = (
        next((index for index in names if words[index] in spellings), None)
        for spellings in ([["reset"]], [["episode"], ["episode", "id"]])
    )
    return _validate_columns(Columns(max(names) + 1, values, reset, episode), action_width)


def _validate_columns(columns: Columns, action_width: int) -> Columns:
    if len(columns.values) <= action_width:
        raise InputError(f"{len(columns.values)} columns are too few for an observation and {action_width} actions")
    return columns


def _split_words(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]+|\d{1,9}", name.lower()) if word not in _QUALIFIERS]


def _order_numbered_columns(numbers: dict[int, float], action_width: int) -> list[int] | None:
    """Accept one numbering of all columns, or one for the observation and one for the actions, from 0 or 1."""
    indices, labels = list(numbers), list(numbers.values())
    for start in (0, 1):
        action_labels = list(range(start, start + action_width))
        observation_labels = list(range(start, start + len(labels) - action_width))
        if labels and sorted(labels) == list(range(start, start + len(labels))):
            return sorted(indices, key=numbers.__getitem__)
        if labels == observation_labels + action_labels:
            return indices
        if labels == action_labels + observation_labels:
            return indices[action_width:] + indices[:action_width]
    return None


def _order_named_columns(words: dict[int, list[str]], action_width: int) -> list[int]:
    observations = [index for index in words if _OBSERVATION_WORDS.intersection(words[index][:1])]
    actions = [index for index in words if _ACTION_WORDS.intersection(words[index][:1])]
    others = sorted(words.keys() - {*observations, *actions})
    if not actions and not observations:
        return _sort_by_suffix(others, words)
    if not actions and len(others) == action_width:
        actions = others
    elif not observations and len(actions) % action_width == 0 and actions[-1] == max(words):
        actions = actions[-action_width:]  # earlier ones are an observation term, which Isaac Lab names `actions`
    if len(actions) != action_width:
        raise InputError(
            f"the header names {len(actions)} action columns, and {action_width} are required. "
            f"Name them, and no other column, action_0 to action_{action_width - 1}"
        )
    observations = observations or sorted(words.keys() - set(actions))
    return _sort_by_suffix(observations, words) + _sort_by_suffix(actions, words)


def _sort_by_suffix(indices: list[int], words: dict[int, list[str]]) -> list[int]:
    """Sort names that differ only in a final number by that number. Other names keep the file's order."""
    stems = {tuple(words[index][:-1]) for index in indices}
    if len(stems) != 1 or not all(words[index] and words[index][-1].isdecimal() for index in indices):
        return indices
    indices = sorted(indices, key=lambda index: int(words[index][-1]))
    suffixes = [int(words[index][-1]) for index in indices]
    for expected, suffix in enumerate(suffixes, min(suffixes[0], 1)):
        if suffix != expected:
            problem, number = ("repeats", suffix) if suffix < expected else ("lacks", expected)
            raise InputError(f"the header {problem} the column {'_'.join([*stems.pop(), str(number)]):.40}")
    return indices
