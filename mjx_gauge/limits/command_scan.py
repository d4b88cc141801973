"""The rule that turns the outcomes of increasing commands in one direction into a limit. Imports no JAX."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

MAX_UNTRACKED_COUNT = 4  # consecutive commands that end a scan


class CommandResult(NamedTuple):
    """The episodes of all seeds for one command."""

    is_tracked: bool  # on average
    has_fall: bool  # in any seed
    velocity: Any = None  # (3,) the mean over the seeds; as in `Outcome`
    worst_seed: int = 0
    worst_outcome: Any = None  # an `Outcome`


@dataclasses.dataclass
class CommandScan:
    """Tests `commands` in order. Results past the one that ends the scan are ignored, so batching changes nothing."""

    commands: np.ndarray  # (count, 3) of increasing size
    required_count: int  # how many are tested for falls, whether or not they are tracked
    results: list[CommandResult] = dataclasses.field(default_factory=list)
    tracked_count: int = 0  # one more than the index of the last tracked command; 0 if there is none

    @property
    def is_done(self) -> bool:
        stop = min(max(self.required_count, self.tracked_count + MAX_UNTRACKED_COUNT), len(self.commands))
        return len(self.results) >= stop or self.has_fall

    @property
    def has_fall(self) -> bool:
        """Whether the last of `results` is a fall. No other can be."""
        return bool(self.results) and self.results[-1].has_fall

    @property
    def limit(self) -> np.ndarray:
        """(3,) the largest tracked command below the first fall. Smaller ones may be untracked, as in a dead band."""
        return self.commands[self.tracked_count - 1] if self.tracked_count else np.zeros(3)

    def get_next_commands(self, count: int) -> np.ndarray:
        """Return up to `count` commands that follow those of `results`."""
        return self.commands[len(self.results) : len(self.results) + count]

    def add_result(self, result: CommandResult) -> None:
        """Append the `result` of the next command, unless the scan is done."""
        if not self.is_done:
            self.results.append(result)
            if result.is_tracked and not result.has_fall:
                self.tracked_count = len(self.results)
