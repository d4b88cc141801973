"""The measurements of each check, with their thresholds. A seed's value is that of its worst episode."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mjx_gauge.formatting import format_significant
from mjx_gauge.gauge.goals import ARRIVAL_RADIUS, MAX_SPEED
from mjx_gauge.physics.types import BODY_PARTS, GRAVITY
from mjx_gauge.results.command_ranges import CommandRanges
from mjx_gauge.results.findings import MAX_DIGITS, Measurement
from mjx_gauge.risks.episode_metrics import EpisodeMetrics
from mjx_gauge.risks.recorder import MIN_TRACKING_RATIO
from mjx_gauge.risks.scenarios import SCENARIO_KINDS, Scenario, name_episode
from mjx_gauge.risks.thresholds import Threshold, make_lower_threshold, make_upper_threshold
from mjx_gauge.world.robot import Robot


@dataclasses.dataclass(frozen=True)
class ScenarioAggregator:
    """Reduces (seeds, scenarios, ...) values to the measurements of one group."""

    scenarios: list[Scenario]
    seeds: tuple[int, ...]
    length_ratio: float = 1.0  # the factor on the Go2's thresholds of height
    training_ranges: CommandRanges = dataclasses.field(default_factory=dict)
    title: str = ""  # of the group
    is_selected: Sequence[bool] = ()  # for each of `scenarios`

    def select_kind(self, title: str, kinds: Sequence[str], terrain_kind: str = "flat") -> "ScenarioAggregator":
        """Return an aggregator for the group `title`, over the scenarios of `kinds` on `terrain_kind`."""
        is_selected = [scenario.kind in kinds and scenario.terrain_kind == terrain_kind for scenario in self.scenarios]
        return dataclasses.replace(self, title=title, is_selected=is_selected)

    def compute_worst(
        self, name: str, unit: str, values: np.ndarray, threshold: Threshold, column_names: Sequence[str] = ("",)
    ) -> Measurement:
        """Reduce `values` to each seed's worst.

        Args:
            name: The measurement's name.
            unit: The unit of `values`.
            values: (seeds, scenarios) or (seeds, scenarios, columns); NaN where not measured.
            threshold: Gives the direction of worse, and the verdict.
            column_names: Labels for the last axis of `values`.

        Returns:
            A measurement whose verdict is on the worst episode of all seeds.
        """
        values = values[:, self.is_selected].reshape(len(self.seeds), -1, len(column_names))
        signed_values = np.where(np.isnan(values), -np.inf, threshold.sign * values)
        index: Any = np.unravel_index(signed_values.argmax(), signed_values.shape)
        if not np.isfinite(values).any():
            index = np.unravel_index(np.isnan(values).argmax(), signed_values.shape)
        seed_index, scenario_index, column_index = index
        label, episode = self._describe_episode(seed_index, scenario_index)
        label = ", ".join(filter(None, [column_names[column_index], label]))
        worst = f"{format_significant(threshold.round_value(values[index]), MAX_DIGITS)}: {label}"
        if np.isnan(values[index]):
            worst = "not measured: an episode failed"
        elif np.isinf(values[index]):
            worst = "never"
        elif not np.nansum(np.abs(values)):
            worst = ""
        by_seed = threshold.sign * signed_values.max(axis=(1, 2))
        details = {"worst": worst or None, "episode": None if worst in ("", "never") else episode}
        verdict = threshold.get_verdict(values[index], unit)
        return Measurement.from_values(self.title, name, unit, by_seed, **details, **verdict)

    def compute_fraction(self, name: str, has_occurred: np.ndarray, threshold: Threshold) -> Measurement:
        """Measure how often an event occurs.

        Args:
            name: The measurement's.
            has_occurred: (seeds, scenarios) bool.
            threshold: On the percentage.

        Returns:
            The percentage. It names the first failure inside the training ranges, if there is one.
        """
        has_occurred = has_occurred[:, self.is_selected]
        by_seed, failures = 100 * has_occurred.mean(axis=1), np.argwhere(has_occurred == (threshold.sign > 0))
        verdict = threshold.get_verdict(threshold.sign * np.max(threshold.sign * by_seed), "%")
        if len(failures):
            is_outside = np.array([self.selected[index].is_outside(self.training_ranges) for _, index in failures])
            label, episode = self._describe_episode(*failures[is_outside.argmin()])
            note = f"; {is_outside.sum()} of {len(failures)} outside the training ranges" if is_outside.any() else ""
            verdict |= {"worst": label + note, "episode": episode}
        return Measurement.from_values(self.title, name, "%", by_seed, **verdict)

    @property
    def selected(self) -> list[Scenario]:
        return list(itertools.compress(self.scenarios, self.is_selected))

    def _describe_episode(self, seed_index: int, selected_index: int) -> tuple[str, str]:
        """Return an episode's label for a table, and its name for `replay`."""
        name, seed = self.selected[selected_index].name, self.seeds[seed_index]
        return f"{name}, seed {seed}", name_episode(seed, name)


def measure_check(
    check: str, aggregator: ScenarioAggregator, metrics: EpisodeMetrics, robot: Robot
) -> Iterator[Measurement]:
    """Yield the measurements of `check`, a key of SCENARIO_CHECKS, for each of its terrain kinds."""
    title, terrain_kinds, measure_group = SCENARIO_CHECKS[check]
    for terrain_kind in terrain_kinds:
        group = aggregator.select_kind(title.format(terrain_kind), SCENARIO_KINDS[check], terrain_kind)
        if check != "targets":  # its success rate includes the falls
            yield group.compute_fraction("falls or trunk strikes", metrics.has_fallen, make_upper_threshold(0))
        yield from measure_group(group, metrics, robot)


def _measure_heat(group: ScenarioAggregator, metrics: EpisodeMetrics, robot: Robot) -> Iterator[Measurement]:
    minutes = metrics.time_to_overheat / 60
    yield group.compute_worst("time to overheat", "min", minutes, make_lower_threshold(30), robot.joints)
    for index, (joint, rating) in enumerate(zip(robot.joints, robot.motors.continuous_torque.value, strict=True)):
        torque = metrics.rms_torque[..., index]
        yield group.compute_worst(f"RMS torque, {joint}", "N m", torque, make_upper_threshold(rating))


def _measure_loads(group: ScenarioAggregator, metrics: EpisodeMetrics, robot: Robot) -> Iterator[Measurement]:
    compute_worst_joint = functools.partial(group.compute_worst, column_names=robot.joints)
    yield compute_worst_joint(
        "time at the torque limit", "%", 100 * metrics.saturated_fraction, make_upper_threshold(1)
    )
    yield compute_worst_joint("peak joint speed", "rad/s", metrics.joint_speed, make_upper_threshold(None))
    if robot.motors.speed_limit:
        percentage = 100 * metrics.joint_speed / robot.motors.speed_limit.value
        yield compute_worst_joint("peak joint speed, of its limit", "%", percentage, make_upper_threshold(100))
    yield compute_worst_joint("joint-limit hits", "per episode", metrics.limit_hits, make_upper_threshold(0))
    for index, part in enumerate(BODY_PARTS):
        is_critical_part = part in ("trunk", "hip")  # they hold the sensors and the motors
        max_strikes = 0 if is_critical_part or group.selected[0].terrain_kind == "flat" else None
        strikes, force = metrics.strikes[..., index], metrics.strike_force[..., index]
        yield group.compute_worst(f"{part} strikes", "per episode", strikes, make_upper_threshold(max_strikes))
        yield group.compute_worst(f"{part} peak force", "N", force, make_upper_threshold(GRAVITY * robot.mass))


def _measure_height(group: ScenarioAggregator, metrics: EpisodeMetrics, robot: Robot) -> Iterator[Measurement]:
    deviation, crouch, flip = (make_upper_threshold(group.length_ratio * x) for x in (0.015, 0.05, 0.08))
    runs, flips = group.select_kind(group.title, ["stop"]), group.select_kind(group.title, ["flip"])
    yield runs.compute_worst("standing", "m", metrics.standing_height, make_lower_threshold(None))
    yield runs.compute_worst("crouch at top speed", "m", metrics.crouch, crouch)
    yield runs.compute_worst("variation at top speed", "m", metrics.height_deviation, deviation)
    yield flips.compute_worst("crouch in a diagonal flip", "m", metrics.max_crouch, flip)
    yield flips.compute_worst("variation in a diagonal flip", "m", metrics.height_range, flip)


def _measure_stops(group: ScenarioAggregator, metrics: EpisodeMetrics, robot: Robot) -> Iterator[Measurement]:
    # A robot that never accelerates would otherwise pass every stop threshold.
    min_speed = make_lower_threshold(MIN_TRACKING_RATIO * MAX_SPEED)
    yield group.compute_worst("speed before the stop", "m/s", metrics.tracking_ratio * MAX_SPEED, min_speed)
    yield group.compute_worst("stopping distance", "m", metrics.stopping_distance, make_upper_threshold(0.5))
    yield group.compute_worst("time to settle", "s", metrics.settling_time, make_upper_threshold(1.5))
    yield group.compute_worst("joint jitter", "rad/s", metrics.jitter, make_upper_threshold(0.5))


def _measure_targets(group: ScenarioAggregator, metrics: EpisodeMetrics, robot: Robot) -> Iterator[Measurement]:
    time_limit = group.selected[0].terrain.time_limit
    yield group.compute_fraction("success rate", metrics.reached, make_lower_threshold(100))
    yield group.compute_worst("time to reach", "s", metrics.time_to_target, make_upper_threshold(0.75 * time_limit))
    # Arrival is judged in the base's frame, so a robot that is pitched on stairs arrives further out.
    max_error = make_upper_threshold(3 * ARRIVAL_RADIUS)
    yield group.compute_worst("final position error", "m", metrics.position_error, max_error)


# The title of each check's groups, their terrain kinds, and the function that measures one group.
SCENARIO_CHECKS = {
    "heat": ("Motor heat", ["flat"], _measure_heat),
    "loads": ("Loads on {}", ["flat", "stairs"], _measure_loads),
    "height": ("Base height", ["flat"], _measure_height),
    "stops": ("Emergency stop on {}", ["flat", "stairs"], _measure_stops),
    "targets": ("Targets on {}", ["flat", "stairs"], _measure_targets),
}
