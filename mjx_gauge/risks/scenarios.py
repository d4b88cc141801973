"""The episodes with fixed conditions: long runs, emergency stops, command flips and targets."""

import cmath
import itertools
import math
import re
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.gauge.goals import MAX_SPEED, Goal, Phase, make_protocol_goals, sequence
from mjx_gauge.gauge.planner import TARGET_GOAL
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.results.command_ranges import CommandRanges, is_outside_ranges
from mjx_gauge.world.terrain import Point, Terrain, load_terrain

LONG_RUN = 60.0  # [s]
# A stop or a flip has four phases: acceleration, top speed or the flip, braking, and standing.
MEASUREMENT_PHASE, STANDING_PHASE = 1, 3
# Anticlockwise from the robot's x axis.
DIRECTIONS = ("front", "front left", "left", "rear left", "rear", "rear right", "right", "front right")
# The scenario kinds that each check needs.
SCENARIO_KINDS = {
    "heat": ("long",),
    "loads": ("stop", "flip", "target"),
    "height": ("stop", "flip"),
    "stops": ("stop",),
    "targets": ("target",),
    "margins": ("long", "stop", "flip", "target"),  # on flat ground only
}


class Scenario(NamedTuple):
    kind: str
    name: str
    terrain: Terrain
    goal: Goal

    @property
    def terrain_kind(self) -> str:
        return "stairs" if self.terrain.has_levels else "flat"

    def is_outside(self, training_ranges: CommandRanges) -> bool:
        """Return whether any of its commands exceeds `training_ranges`."""
        return is_outside_ranges([*self.goal.command, *np.outer(self.goal.speed, [1, 0, 0])], training_ranges)


def list_scenarios(checks: tuple[str, ...], level: int | None) -> list[Scenario]:
    """List the scenarios of one seed. A scenario does not depend on which checks require it.

    Args:
        checks: Names from CHECKS.
        level: The level of the stairs.

    Returns:
        The scenarios that any of `checks` requires.
    """
    flat, stairs_up, stairs_down = map(load_terrain, ("flat", "stairs_fd", "stairs_bd"))
    speed = MAX_SPEED

    def make_stop(name: str, terrain: Terrain, command: Point) -> Scenario:
        return Scenario("stop", name, terrain, sequence(Phase(1.5, command), Phase(1.5, command), Phase(3), Phase(2)))

    scenarios = [
        Scenario("long", "walking at top speed", flat, sequence(Phase(LONG_RUN, (speed, 0, 0)))),
        Scenario("long", "standing", flat, sequence(Phase(LONG_RUN))),
        make_stop("forward run", flat, (speed, 0, 0)),
        make_stop("backward run", flat, (-speed, 0, 0)),
        make_stop("run to the left", flat, (0, speed, 0)),
        make_stop("run to the right", flat, (0, -speed, 0)),
        make_stop("run up the stairs", stairs_up, (speed, 0, 0)),
        make_stop("run down the stairs", stairs_down, (speed, 0, 0)),
    ]
    for vx, vy in itertools.product((speed, -speed), repeat=2):
        goal = sequence(Phase(3, (vx, vy, 0)), Phase(2, (-vx, -vy, 0)), Phase(2), Phase(1))
        scenarios.append(Scenario("flip", f"flip from ({vx:+g}, {vy:+g}) m/s", flat, goal))
    distance = math.hypot(*flat.course(None).target[:2])
    for index, direction in enumerate(DIRECTIONS):
        target = cmath.rect(distance, index * math.pi / 4)
        walk = Phase(flat.time_limit, target=(target.real, target.imag, 0), speed=flat.speed)
        scenarios.append(Scenario("target", f"target to the {direction}", flat, sequence(walk, ends_on_arrival=True)))
    for name, terrain in (("climb forwards", stairs_up), ("climb backwards", stairs_down)):
        scenarios.append(Scenario("target", name, terrain, *make_protocol_goals(TARGET_GOAL, terrain, level)))
    return [scenario for scenario in scenarios if any(_is_required(scenario, check) for check in checks)]


def _is_required(scenario: Scenario, check: str) -> bool:
    return scenario.kind in SCENARIO_KINDS.get(check, ()) and (check != "margins" or scenario.terrain_kind == "flat")


def name_episode(seed: int, *labels: str | None) -> str:
    """Return the name for `mjx-gauge replay` of the episode with `seed` and `labels`, such as a scenario's name."""
    parts = (re.sub(r"[^\w.-]+", "_", label) for label in labels if label)
    return "-".join(["risks", *parts, f"seed{seed}"])


def get_nominal_options(suite: Suite) -> dict[str, Any]:
    """Return the friction and payload of every episode that does not vary them."""
    return {"friction": suite.frictions[0], "payload": suite.payloads[0]}
