"""The typed schema of worst_case.json."""

from typing import Annotated, Literal, Self

import pydantic

from mjx_gauge.results.io import WORST_CASE_FILE
from mjx_gauge.results.schema import StoredModel, require_keys, with_keys
from mjx_gauge.results.stored_episodes import LimitsRun

FACTOR_UNITS = {
    "friction": "",
    "payload": "kg",
    "latency": "ms",
    "motor weakness": "%",
    "push": "N s",
    "command change": "m/s",
}


class FactorContribution(StoredModel):
    value: float  # in the unit of FACTOR_UNITS
    severity: float  # 0 is nominal, and 1 is the factor's reference value
    share: float  # of the failure's squared severity
    fall_rate_without: float | None  # `Failure.fall_rate` with this factor nominal; None if it is already


class Failure(StoredModel):
    """A combination of factors under which the robot fell."""

    episode: str  # a key of `episodes`
    severity: float  # the Euclidean norm of the factors' severities
    fall_rate: float  # the fraction of `repeat_count` episodes with other noise in which it falls too
    repeat_count: int
    factors: Annotated[dict[str, FactorContribution], with_keys(*FACTOR_UNITS)]

    @property
    def main_cause(self) -> str:
        """The factor with the largest share, of those without which the fall rate is at most half, if any are."""

        def rank_factor(name: str) -> tuple[bool, float]:
            rate = self.factors[name].fall_rate_without
            return rate is not None and 2 * rate <= self.fall_rate, self.factors[name].share

        return max(FACTOR_UNITS, key=rank_factor)


class WorstCase(LimitsRun):
    """The content of worst_case.json, as docs/limits.md describes it."""

    FILE_NAME = WORST_CASE_FILE

    format: Literal[1]
    failures: list[Failure]  # the mildest for each dominant factor, by ascending severity

    @pydantic.model_validator(mode="after")
    def _validate_references(self) -> Self:
        require_keys(self.episodes, (failure.episode for failure in self.failures), "episodes")
        return self
