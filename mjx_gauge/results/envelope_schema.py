"""The typed schema of envelope.json."""

from typing import Annotated, Literal, Self

import pydantic

from mjx_gauge.results.command_ranges import COMMAND_AXES
from mjx_gauge.results.io import ENVELOPE_FILE
from mjx_gauge.results.schema import NonEmpty, StoredModel, require_keys, with_keys
from mjx_gauge.results.stored_episodes import LimitsRun, Pair, Vector

type CommandLimits = Annotated[dict[str, Pair], with_keys(*COMMAND_AXES)]  # [low, high] by axis [m/s], [rad/s]


class FailedCommand(StoredModel):
    command: Vector  # vx, vy [m/s], yaw rate [rad/s]
    episode: str  # a key of `episodes`


class DirectionLimit(StoredModel):
    """The result of increasing a command in one direction."""

    direction: Vector  # the sign of each component
    command: Vector  # the largest that is tracked, with no fall at or below it
    velocity: Vector | None  # the mean that was measured for `command`; None if `command` is zero
    cause: Literal["fall", "tracking", "range"]  # why the next larger command is excluded; `range`: it was not run
    untracked: FailedCommand | None  # that command, if the cause is `tracking`
    fall: FailedCommand | None  # the smallest command with a fall

    @property
    def is_combined(self) -> bool:
        return sum(map(bool, self.direction)) > 1


class EnvelopeCell(StoredModel):
    terrain: str
    level: int | None  # None on a terrain without levels
    friction: float
    limits: CommandLimits  # for one axis at a time
    combined_limits: CommandLimits  # for all axes at once
    directions: NonEmpty[DirectionLimit]


class Envelope(LimitsRun):
    """The content of envelope.json, as docs/limits.md describes it."""

    FILE_NAME = ENVELOPE_FILE

    format: Literal[1]
    limits: dict[str, CommandLimits]  # by terrain; they hold at every friction
    combined_limits: dict[str, CommandLimits]
    cells: NonEmpty[EnvelopeCell]

    @pydantic.model_validator(mode="after")
    def _validate_references(self) -> Self:
        terrains = dict.fromkeys(cell.terrain for cell in self.cells)
        for name in ("limits", "combined_limits"):
            require_keys(getattr(self, name), terrains, name)
        require_keys(terrains, self.limits, "cells")
        limits = [limit for cell in self.cells for limit in cell.directions]
        names = (failure.episode for limit in limits for failure in (limit.untracked, limit.fall) if failure)
        require_keys(self.episodes, names, "episodes")
        return self
