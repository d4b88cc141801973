"""The six factors of the worst-case search, from a point of severities to an episode."""

import dataclasses
import math

import numpy as np

from mjx_gauge.gauge.episode import MAX_LATENCY, Episode, episode
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.limits.batch_runner import COMMAND_WEIGHTS, get_fence_clearance
from mjx_gauge.limits.optimizer import Points, SearchSpace
from mjx_gauge.policy.contract import Contract
from mjx_gauge.results.command_ranges import get_command_bounds
from mjx_gauge.results.worst_case_schema import FACTOR_UNITS
from mjx_gauge.world.material import FRICTION_RANGE
from mjx_gauge.world.model_settings import PHYSICS_DT

# Each factor at severity 1.
REFERENCE_FRICTION_RATIO = 0.3  # of the nominal friction
REFERENCE_PAYLOAD_RATIO = 0.2  # of the robot's mass
REFERENCE_LATENCY = 0.02  # [s]
REFERENCE_WEAKNESS = 0.2  # the fraction of the torque that is lost
REFERENCE_PUSH_SPEED = 1.0  # [m/s] the impulse over the robot's mass
REFERENCE_COMMAND_CHANGE = 2.0  # [m/s]

CHANGE_TIME, RECOVERY_TIME = 2.0, 2.5  # [s] before and after the command changes
PUSH_DURATION, PUSH_START_RANGE = 0.1, (1.5, 2.5)  # [s]
_LATENCY_INDEX, _COMMAND_INDEX = map(list(FACTOR_UNITS).index, ("latency", "command change"))
_MAX_SEVERITY = min(MAX_LATENCY / REFERENCE_LATENCY, 1 / REFERENCE_WEAKNESS)
_NUISANCE_COUNT = 4  # the push's direction and start; the command's direction and its ratio of turning


@dataclasses.dataclass(frozen=True)
class DisturbanceModel:
    """Severities are in the order of FACTOR_UNITS."""

    contract: Contract
    suite: Suite  # one cell and one seed: the nominal conditions

    @property
    def space(self) -> SearchSpace:
        return SearchSpace(len(FACTOR_UNITS), _NUISANCE_COUNT, self._project_points)

    def compute_values(self, severities: np.ndarray) -> dict[str, float]:
        """Return each factor's value, in FACTOR_UNITS, for `severities` (factors,)."""
        friction, payload, latency, weakness, push, change = severities.tolist()
        mass = self.contract.robot.mass
        values = (
            max(self.suite.frictions[0] * REFERENCE_FRICTION_RATIO**friction, FRICTION_RANGE[0]),
            self.suite.payloads[0] + payload * REFERENCE_PAYLOAD_RATIO * mass,
            latency * REFERENCE_LATENCY * 1000,
            weakness * REFERENCE_WEAKNESS * 100,
            push * REFERENCE_PUSH_SPEED * mass,
            change * REFERENCE_COMMAND_CHANGE,
        )
        return dict(zip(FACTOR_UNITS, values, strict=True))

    def make_episode(self, severities: np.ndarray, nuisances: np.ndarray, repeat: int = 0) -> Episode:
        """Create the episode of one projected point.

        Args:
            severities: (factors,) of the point.
            nuisances: Its nuisance parameters, such as the push's direction and time.
            repeat: Selects the sensor noise and the action delays.

        Returns:
            One row of a plan.
        """
        values, (before, after) = self.compute_values(severities), self._compute_commands(severities, nuisances)
        push_angle = math.tau * nuisances[0]
        push_start = np.interp(_fold_period(nuisances[1]), (0, 1), PUSH_START_RANGE)
        return episode(
            ("worst case", self.suite.seeds[0], repeat),
            sequence(Phase(CHANGE_TIME, tuple(before)), Phase(RECOVERY_TIME, tuple(after))),
            self.suite.terrains[0],
            self.suite.level,
            friction=values["friction"],
            payload=values["payload"],
            latency=values["latency"] / 1000,
            strength=1 - values["motor weakness"] / 100,
            push=values["push"] / PUSH_DURATION * np.array([math.cos(push_angle), math.sin(push_angle), 0]),  # type: ignore[arg-type]
            push_window=(push_start, push_start + PUSH_DURATION),
        )

    def _project_points(self, points: Points) -> Points:
        severities = np.minimum(points.severities, _MAX_SEVERITY)
        latency_increment = PHYSICS_DT / REFERENCE_LATENCY
        severities[:, _LATENCY_INDEX] = np.round(severities[:, _LATENCY_INDEX] / latency_increment) * latency_increment
        for row, nuisances in zip(severities, points.nuisances, strict=True):
            max_change = self._get_max_speeds(_compute_direction(nuisances)).sum()
            row[_COMMAND_INDEX] = min(row[_COMMAND_INDEX], max_change / REFERENCE_COMMAND_CHANGE)
        return Points(severities, points.nuisances)

    def _compute_commands(self, severities: np.ndarray, nuisances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A reversal along one direction. It is symmetric, unless the training ranges are not."""
        direction = _compute_direction(nuisances)
        max_speeds = self._get_max_speeds(direction)
        speeds = max_speeds * severities[_COMMAND_INDEX] * REFERENCE_COMMAND_CHANGE / max(max_speeds.sum(), 1e-9)
        direction = self._mask_untrained_axes(direction)
        return -speeds[0] * direction, speeds[1] * direction

    def _get_max_speeds(self, direction: np.ndarray) -> np.ndarray:
        """(2,) the largest multiples of minus and plus `direction` within the training ranges and the fence."""
        direction, (low, high) = self._mask_untrained_axes(direction), self._get_command_bounds().T
        if not direction.any():
            return np.zeros(2)
        clearance = get_fence_clearance(self.suite.terrains[0], self.suite.level)
        fence_limit = clearance / RECOVERY_TIME / max(math.hypot(*direction[:2]), 1e-9)
        is_used = direction != 0
        limits = [np.where(signed > 0, high, low)[is_used] / signed[is_used] for signed in (-direction, direction)]
        return np.minimum(np.min(limits, axis=1), fence_limit)

    def _mask_untrained_axes(self, direction: np.ndarray) -> np.ndarray:
        """Zero the axes whose range is [0, 0], and restore the weighted norm of 1."""
        direction = direction * self._get_command_bounds().any(axis=1)
        return direction / max(float(np.linalg.norm(direction * COMMAND_WEIGHTS)), 1e-9)

    def _get_command_bounds(self) -> np.ndarray:
        return np.array(get_command_bounds(self.contract.training_ranges))


def _compute_direction(nuisances: np.ndarray) -> np.ndarray:
    """(3,) a command whose weighted norm is 1."""
    azimuth, elevation = math.tau * nuisances[2], math.asin(2 * _fold_period(nuisances[3]) - 1)
    horizontal = math.cos(elevation)
    return (
        np.array([horizontal * math.cos(azimuth), horizontal * math.sin(azimuth), math.sin(elevation)])
        / COMMAND_WEIGHTS
    )


def _fold_period(value: float) -> float:
    """Map [0, 1] onto [0, 1] and back, so that the result is continuous where `value` wraps around."""
    return 1 - abs(2 * value - 1)
