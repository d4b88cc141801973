"""The typed schema of trial.json, as docs/hardware.md describes it. A running trial updates these dicts in place."""

from typing import Any, NotRequired, TypedDict


class TrialEpisode(TypedDict):
    """A predicted episode, or a measured one with the optional keys."""

    index: NotRequired[int]
    log: NotRequired[str]  # a path relative to the trial's directory
    pattern: str
    status: str
    success: bool
    progress: list[float]  # the fraction of the commanded motion, out and back
    duration: float  # [s]
    metrics: dict[str, dict[str, float] | None]
    missing: dict[str, str]  # the reason for each None in `metrics`
    effort_histogram: list[int]  # of each motor's torque over its limit, in equal bins from 0 to 1
    max_temperature: NotRequired[int]  # [°C]
    jitter_p99: NotRequired[float]  # [s]


class SpoiledAttempt(TypedDict):
    index: int  # of the episode
    cause: str  # a Fault, or `interrupted`
    log: str


class TrialEvent(TypedDict):
    time: float  # [s] since the Unix epoch
    episode: int  # the index of the next one
    kind: str  # rest, reset_failure, intervention or resume
    text: str


class TrialContent(TypedDict):
    format: int
    status: str  # running, finished, needs_person, stopped or interrupted
    message: str
    setup: dict[str, Any]
    summary: dict[str, Any]  # derived from the other keys
    predictions: dict[str, TrialEpisode]  # by pattern
    episodes: list[TrialEpisode]
    spoiled: list[SpoiledAttempt]
    events: list[TrialEvent]
