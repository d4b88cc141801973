"""The pushes and margins that are searched: the value at each severity level, and the episode that tests it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.formatting import round_significant
from mjx_gauge.gauge.episode import MAX_LATENCY, Episode, episode
from mjx_gauge.gauge.goals import MAX_SPEED, Goal, Phase, sequence
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.results.command_ranges import CommandRanges, get_command_bounds
from mjx_gauge.risks.scenarios import DIRECTIONS, Scenario, get_nominal_options, name_episode
from mjx_gauge.risks.thresholds import Threshold, make_lower_threshold, make_upper_threshold
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.terrain import load_terrain

PUSH_DURATION = 0.1  # [s]
_MAX_PUSH_SPEED = 6.0  # [m/s] impulse over the robot's mass
_PUSH_LEVELS, _MARGIN_LEVELS = 120, 100
_PUSH_PHASES = (Phase(4.5, (MAX_SPEED / 2, 0, 0)),)
_MARGIN_PHASES = Phase(3, (MAX_SPEED, 0, 0)), Phase(2, (0.5, 0.5, 1)), Phase(2, (-MAX_SPEED, 0, 0)), Phase(1)


class RobustnessLimit(NamedTuple):
    """One disturbance, whose greatest tolerated value is searched."""

    group: str
    name: str
    unit: str
    threshold: Threshold
    goal: Goal
    values: tuple[float, ...]  # in `unit`, for each severity level; level 0 is nominal
    make_episode_options: Callable[[float, int], dict[str, Any]]  # from a value and a seed to arguments of `episode`

    @property
    def is_margin(self) -> bool:
        """Whether it lasts the whole episode, so that the other checks' scenarios can run under it."""
        return self.group == "Margins"


class Probe(NamedTuple):
    """Identifies one episode of an assessment."""

    limit: str  # the name of a RobustnessLimit; empty for an undisturbed scenario
    level: int
    seed: int
    scenario: str | None = None  # the name of a Scenario; None for the limit's own goal

    @property
    def episode_name(self) -> str:
        """Its name for `mjx-gauge replay`."""
        return name_episode(self.seed, self.limit, self.limit and f"step{self.level}", self.scenario)


def list_robustness_limits(
    checks: tuple[str, ...], suite: Suite, mass: float, training_ranges: CommandRanges
) -> list[RobustnessLimit]:
    """List the limits to search.

    Args:
        checks: Names from CHECKS.
        suite: Gives the nominal friction and payload.
        mass: The robot's mass [kg].
        training_ranges: The commands of each limit's own goal are clipped to them.

    Returns:
        The limits of `checks`, with the pushes first.
    """
    friction, payload = get_nominal_options(suite).values()
    push_goal, margin_goal = (_make_goal(phases, training_ranges) for phases in (_PUSH_PHASES, _MARGIN_PHASES))

    def make_push_limit(direction_index: int) -> RobustnessLimit:
        def make_episode_options(impulse: float, seed: int) -> dict[str, Any]:
            start = 1 + int(np.random.default_rng([seed, direction_index]).integers(25)) * 0.02  # a random gait phase
            angle = direction_index * math.pi / 4
            force = -impulse / PUSH_DURATION * np.array([math.cos(angle), math.sin(angle), 0])
            return {"push": force, "push_window": (start, start + PUSH_DURATION)}

        name, threshold = f"from the {DIRECTIONS[direction_index]}", make_lower_threshold(round_significant(mass * 1.0))
        impulses = _list_values(0, _MAX_PUSH_SPEED * mass, _PUSH_LEVELS)
        return RobustnessLimit("Pushes", name, "N s", threshold, push_goal, impulses, make_episode_options)

    def make_margin_limit(
        name: str, unit: str, threshold: Threshold, values: tuple[float, ...], **convert: Callable
    ) -> RobustnessLimit:
        def make_episode_options(value: float, seed: int) -> dict[str, Any]:
            return {key: function(value) for key, function in convert.items()}

        return RobustnessLimit("Margins", name, unit, threshold, margin_goal, values, make_episode_options)

    latencies = _list_values(0, 1000 * MAX_LATENCY, round(MAX_LATENCY / PHYSICS_DT))
    payloads, min_payload = _list_values(0, 2 * mass, _MARGIN_LEVELS), round_significant(mass / 5)
    losses = _list_values(0, 100, _MARGIN_LEVELS)
    frictions = friction, *_list_values(friction, friction / 100, _MARGIN_LEVELS, np.geomspace)[1:]
    at_least, at_most = make_lower_threshold, make_upper_threshold
    margins = [
        make_margin_limit("most added latency", "ms", at_least(20), latencies, latency=lambda ms: ms / 1000),
        make_margin_limit("most added payload", "kg", at_least(min_payload), payloads, payload=lambda kg: payload + kg),
        make_margin_limit("most motor weakening", "%", at_least(20), losses, strength=lambda loss: 1 - loss / 100),
        make_margin_limit("least friction", "", at_most(0.3), frictions, friction=float),
    ]
    pushes = [make_push_limit(direction_index) for direction_index in range(len(DIRECTIONS))]
    return pushes * ("pushes" in checks) + margins * ("margins" in checks)


def make_probe_episode(limit: RobustnessLimit | None, probe: Probe, suite: Suite, scenario: Scenario | None) -> Episode:
    """Create the episode of a probe. Its random draws are the same at every level, and for each limit of a group.

    Args:
        limit: The limit that `probe` names, if any.
        probe: Gives the level and the seed.
        suite: Gives the nominal friction and payload, and the level of the stairs.
        scenario: The scenario that `probe` names, if any.

    Returns:
        One row of a plan. That of a scenario is the one that its own check runs under the same conditions.
    """
    options = get_nominal_options(suite)
    if limit:
        options |= limit.make_episode_options(limit.values[probe.level], probe.seed)
    if scenario:
        options["at_search_spawn"] = scenario.kind == "target"
        return episode(("risks", scenario.name, probe.seed), scenario.goal, scenario.terrain, suite.level, **options)
    assert limit
    return episode(("risks", limit.group, probe.seed), limit.goal, load_terrain("flat"), **options)


def _make_goal(phases: Sequence[Phase], training_ranges: CommandRanges) -> Goal:
    low, high = np.transpose(get_command_bounds(training_ranges))
    return sequence(*(phase._replace(command=tuple(np.clip(phase.command, low, high))) for phase in phases))


def _list_values(start: float, stop: float, level_count: int, spacing: Callable = np.linspace) -> tuple[float, ...]:
    """Each value is rounded to the digits that are printed, so that a printed value is the simulated one."""
    return tuple(map(round_significant, spacing(start, stop, level_count + 1)))
