"""Reads a user's log of a network's observations and actions. Imports no JAX."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mjx_gauge.check.log_header import Columns, parse_header, select_by_position
from mjx_gauge.errors import InputError
from mjx_gauge.replay.recording import read_arrays
from mjx_gauge.text_table import parse_number, read_table
from mjx_gauge.validation import FLOAT32_MAX

_NPZ_KEYS = ("observation", "observations", "obs"), ("action", "actions")


class Log(NamedTuple):
    observations: np.ndarray  # (steps, width) the network's input
    actions: np.ndarray  # (steps, action_width) the network's output
    starts: np.ndarray  # (steps,) bool: an episode begins at this step

    def validate_width(self, width: int) -> None:
        """Raise InputError unless the observations fit a network.

        Args:
            width: The width of the network's input.
        """
        if self.observations.shape[1] != width:
            raise InputError(
                f"The log's observations have {self.observations.shape[1]} values, and the network takes {width}. "
                f"In a table, name the columns obs_0 to obs_{width - 1} and action_0 to "
                f"action_{self.actions.shape[1] - 1}; "
                "other columns are then ignored."
            )


def read_log(path: Path, action_width: int) -> Log:
    """Read a log.

    Args:
        path: An NPZ file with `observation`, `action` and optionally `reset`, or a text table with a row per step.
        action_width: That of the contract.

    Returns:
        At least one step of finite values.
    """
    return _read_npz(path, action_width) if path.suffix.lower() == ".npz" else _read_table(path, action_width)


def _read_npz(path: Path, action_width: int) -> Log:
    arrays = read_arrays(path)

    def get_matrix(keys: tuple[str, ...]) -> np.ndarray:
        key = next((key for key in keys if key in arrays), None)
        if key is None:
            raise InputError(f"{path} has no array named {' or '.join(keys)}. It has: {', '.join(arrays):.200}.")
        values = arrays[key][:, 0] if arrays[key].shape[1:-1] == (1,) else arrays[key]  # a batch of one robot
        if values.ndim != 2 or values.dtype.kind not in "fiu":
            raise InputError(
                f"{path}: {key} should be numbers of shape (steps, width), not {values.dtype}{values.shape}."
            )
        return values.astype(np.float32)

    observations, actions = map(get_matrix, _NPZ_KEYS)
    starts = arrays.get("reset", np.zeros(len(actions))).ravel() != 0
    if not len(actions) or actions.shape[1] != action_width or not len(observations) == len(actions) == len(starts):
        raise InputError(
            f"{path} should hold an observation and {action_width} actions for each step, "
            f"not arrays of shape {observations.shape}, {actions.shape} and, for resets, {starts.shape}."
        )
    if not (finite := np.isfinite(np.hstack([observations, actions])).all(axis=1)).all():
        raise InputError(f"{path}: step {np.argmin(finite) + 1} holds a value that is not finite.")
    return Log(observations, actions, starts)


def _read_table(path: Path, action_width: int) -> Log:
    read_table(path, table := _Table(action_width))
    if not table.rows:
        raise InputError(f"{path} holds no rows with an observation and {action_width} actions.")
    values = np.array(table.rows)
    return Log(values[:, :-action_width], values[:, -action_width:], np.array(table.starts))


class _Table:
    """A `TableConsumer` of observations and actions."""

    columns: Columns

    def __init__(self, action_width: int) -> None:
        self.action_width, self.min_width = action_width, action_width + 1
        self.rows: list[np.ndarray] = []
        self.starts: list[bool] = []
        self._previous_episode: str | None = None

    def set_header(self, cells: list[str]) -> int | None:
        if columns := parse_header(cells, self.action_width):
            self.columns = columns
        return columns.width if columns else None

    def set_headerless(self, width: int) -> None:
        self.columns = select_by_position(width, self.action_width)

    def set_units(self, cells: list[str]) -> None:
        """A network's inputs and outputs are compared as they are."""

    def add_row(self, cells: list[str]) -> None:
        columns = self.columns
        self.rows.append(np.array([_parse_cell(cells, index) for index in columns.values], np.float32))
        episode = None if columns.episode is None else cells[columns.episode]
        is_reset = columns.reset is not None and _parse_flag(cells, columns.reset)
        self.starts.append(is_reset or episode != self._previous_episode)
        self._previous_episode = episode


def _parse_cell(cells: list[str], index: int) -> float:
    value = parse_number(cells[index])
    if value is None or not abs(value) <= FLOAT32_MAX:
        raise InputError(f"{cells[index]!r:.40} in column {index + 1} is not a finite number")
    return value


def _parse_flag(cells: list[str], index: int) -> bool:
    text = cells[index].lower()
    return text == "true" or (text != "false" and _parse_cell(cells, index) != 0)
