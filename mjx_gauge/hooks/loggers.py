"""Loggers of results. A trainer on Python 3.10 imports this module, so it needs only the standard library."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mjx_gauge.errors import InputError, import_extra

if TYPE_CHECKING:
    from mjx_gauge.gauge.result import Result

DEFAULT_PREFIX = "gauge/"


class TensorBoardLogger:
    """`logger(step, result)` writes `result.to_floats()` as scalars, and flushes them.

    Args:
        folder: The log directory.
        prefix: Of each scalar's name.
    """

    def __init__(self, folder: str | os.PathLike[str], prefix: str = DEFAULT_PREFIX) -> None:
        self._directory, self._prefix = os.fspath(folder), prefix
        self._open_writer().close()  # so that a missing package or an unwritable directory fails before training

    def __call__(self, step: int, result: Result) -> None:
        """Write a result's floats as scalars.

        Args:
            step: The training step.
            result: From `evaluate`.
        """
        with self._open_writer() as writer:  # flush() does not wait for queued events, but closing does
            for name, value in result.to_floats(self._prefix).items():
                writer.add_scalar(name, value, int(step))

    def _open_writer(self) -> Any:
        # The default file name has the time in whole seconds, and an existing file of that name is truncated.
        tensorboard = import_extra("tensorboardX", "train", "TensorBoard logging")
        return tensorboard.SummaryWriter(self._directory, filename_suffix=f".{time.time_ns()}")


class WandbLogger:
    """`logger(step, result)` logs `result.to_floats()` to a Weights & Biases run, against `PREFIXstep`.

    W&B drops values whose step is behind the run's. So the logger has its own x-axis, which accepts a late result,
    and it adds to the run's current row without committing it, so that the trainer's values for that row are kept.

    Args:
        run: By default the run that `wandb.init` started.
        prefix: Of each metric's name.
    """

    def __init__(self, run: Any = None, prefix: str = DEFAULT_PREFIX) -> None:
        self._run = run or import_extra("wandb", "wandb", "Weights & Biases logging").run
        if self._run is None:
            raise InputError("No Weights & Biases run is active. Call wandb.init() first, or pass `run`.")
        self._prefix, self._step_key = prefix, f"{prefix}step"
        self._last_row: int | None = None
        self._defined_names: set[str] = set()

    def __call__(self, step: int, result: Result) -> None:
        """Log a result's floats.

        Args:
            step: The training step.
            result: From `evaluate`.
        """
        self.log_floats(step, result.to_floats())

    def log_floats(self, step: int, floats: Mapping[str, float]) -> None:
        """Log `floats`, whose keys have no prefix, for the training step `step`."""
        row = {self._prefix + name: value for name, value in floats.items()}
        for name in row.keys() - self._defined_names:  # a glob would match the trainer's metrics if `prefix` is empty
            self._run.define_metric(name, step_metric=self._step_key)
        self._defined_names.update(row)
        if self.has_uncommitted_result():  # it would be overwritten
            self._run.log({}, commit=True)
        self._run.log({**row, self._step_key: int(step)}, commit=False)
        self._last_row = self._run.step

    def has_uncommitted_result(self) -> bool:
        """Return whether the run's current row holds a result, so that another would advance the run's step."""
        return self._run.step == self._last_row
