"""The schema of the episodes that risks.json, envelope.json and worst_case.json store, so that they can be replayed."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import Field

from mjx_gauge.errors import quote_value
from mjx_gauge.results.command_ranges import get_training_ranges, is_outside_ranges
from mjx_gauge.results.io import write_results
from mjx_gauge.results.schema import Number, PolicyInfo, StoredContract, StoredModel, format_protocol

type Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
type Vector = Annotated[list[float], Field(min_length=3, max_length=3)]

MAX_DURATION = 1000.0  # [s] of a stored goal


class StoredPhase(StoredModel):
    """One phase of a `Goal`."""

    end: Annotated[float, Field(ge=0, le=MAX_DURATION)]  # from the goal's start [s]
    command: Vector
    target: Vector = Field(default_factory=lambda: [0.0, 0.0, 0.0])
    speed: float = 0.0


class StoredEpisode(StoredModel):
    """The inputs of an `Episode`, with its units, and how it ended."""

    terrain: str
    level: int | None
    key: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=2, max_length=2)]
    spawn: Vector
    phases: Annotated[list[StoredPhase], Field(min_length=1)]
    ends_on_arrival: bool
    friction: float
    payload: float
    solref: Pair
    strength: float
    latency: float
    push: Vector
    push_window: Pair
    status: str  # a lowercase `Status` name
    steps: int  # control steps
    position: Pair | None  # of the base after the last step [m]; world frame. None if it was not recorded.
    failure: str = ""  # such as `trunk contact at 2.3 s`, which `status` does not show

    @property
    def commands(self) -> list[list[float]]:
        """The command of each phase. Of a steering phase, only vx is known."""
        return [[phase.speed, 0.0, 0.0] if phase.speed else phase.command for phase in self.phases]


class RobotIdentity(StoredModel):
    sha256: str | None = None


class MeasuredPolicy(StoredModel):
    policy: PolicyInfo
    contract: StoredContract | None = None
    robot: RobotIdentity | None = None  # absent from earlier files


class StoredRun(MeasuredPolicy):
    """What the files besides results.json share: the setup of a run, and the episodes that it names."""

    protocol: str = "standard"
    protocol_version: int = 1
    engine: str = "mjx"
    timing: dict[str, Number] = Field(default_factory=dict)
    experiment: str | None = None
    step: int | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    episodes: dict[str, StoredEpisode] = Field(default_factory=dict)
    terrain_files: list[dict[str, Any]] = Field(default_factory=list)  # custom terrains, as in `Suite.to_dict`

    @property
    def protocol_label(self) -> str:
        return format_protocol(self.protocol, self.protocol_version)

    @property
    def measured_policies(self) -> list[MeasuredPolicy]:
        return [self]

    def is_outside_ranges(self, name: str | None) -> bool:
        """Test an episode's commands against the contract's training ranges.

        Args:
            name: A key of `episodes`.

        Returns:
            Whether a command is outside them; False for an unknown `name`.
        """
        episode = self.episodes.get(name or "")
        return episode is not None and is_outside_ranges(episode.commands, get_training_ranges(self.contract))

    @pydantic.model_validator(mode="after")
    def _validate_episodes(self) -> Self:
        if self.episodes and self.contract is None:
            raise ValueError("it has episodes but no contract.")
        for name in self.episodes:
            if not re.fullmatch(r"\w[\w.%-]*", name):  # it becomes a file name
                raise ValueError(f"the episode name {quote_value(name)} is invalid.")
        return self


class LimitsRun(StoredRun):
    """What envelope.json and worst_case.json share."""

    FILE_NAME: ClassVar[str]

    def save(self, directory: str | Path, *, overwrite: bool = False) -> Path:
        """Write envelope.json or worst_case.json atomically.

        Args:
            directory: The output directory.
            overwrite: Whether to replace an existing file instead of raising InputError.

        Returns:
            The path of the file.
        """
        return write_results(Path(directory), self.to_dict(), overwrite=overwrite, name=self.FILE_NAME)


def format_episode_name(*parts: Any) -> str:
    """Create an episode's name.

    Args:
        *parts: Strings to join with hyphens. Falsy ones are omitted.

    Returns:
        A name that is safe as a file name and in a shell.
    """
    # A terrain is named by its user's file. Escaping, unlike dropping, keeps distinct names distinct.
    return re.sub(r"^[.-]|[^\w.-]", lambda match: f"%{ord(match[0]):02X}", "-".join(filter(None, parts)))
