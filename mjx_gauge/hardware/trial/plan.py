"""The floor area of a trial, and the commands of its episodes. Imports no JAX."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mjx_gauge.validation import validate_float, validate_int

# The command's axis (vx, vy, yaw rate) and its sign in the outbound segment. Episodes cycle through these.
PATTERNS = {
    "forward": (0, 1),
    "left": (1, 1),
    "turn_left": (2, 1),
    "backward": (0, -1),
    "right": (1, -1),
    "turn_right": (2, -1),
}
MAX_EPISODES = 10_000
EDGE_MARGIN = 0.5  # [m] from the base to the area's edge: half the robot's length, and the distance to stop
START_RADIUS, START_HEADING = 0.15, 0.3  # [m], [rad] from the center, within which an episode may start
_PAUSE_DURATION = 0.5  # [s] before, between and after the outbound and return segments
_MAX_SEGMENT_DURATION = 2.0  # [s]
_REACH_FRACTION = 0.7  # of the free distance, so that a policy may overshoot


class Schedule(NamedTuple):
    commands: np.ndarray  # (steps, 3) vx, vy [m/s], yaw rate [rad/s]; base frame
    return_step: int  # the first step of the return segment


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrialPlan:
    """The robot starts at the center of the area, facing along its length."""

    episodes: int = 12
    area: tuple[float, float] = (3.0, 3.0)  # length and width [m]
    speed: float = 0.5  # [m/s]
    yaw_rate: float = 1.0  # [rad/s]

    def __post_init__(self) -> None:
        vars(self).update(
            episodes=validate_int(self.episodes, "episodes", 1, MAX_EPISODES),
            area=tuple(validate_float(side, "Each side of the area [m]", 2, 1000) for side in self.area),
            speed=validate_float(self.speed, "speed [m/s]", 0.1, 1),
            yaw_rate=validate_float(self.yaw_rate, "yaw_rate [rad/s]", 0.1, 2),
        )

    def get_pattern(self, episode_index: int) -> str:
        """Return the key of PATTERNS that the episode `episode_index` runs."""
        return list(PATTERNS)[episode_index % len(PATTERNS)]

    def contains(self, position: np.ndarray, margin: float = EDGE_MARGIN) -> bool:
        """Test a position against the area.

        Args:
            position: (2,) relative to the area's centre [m].
            margin: The least distance to every edge [m].

        Returns:
            Whether it is that far inside.
        """
        return bool((np.abs(position) <= np.divide(self.area, 2) - margin).all())

    def make_schedule(self, pattern: str, control_dt: float) -> Schedule:
        """Return the commands of an episode: a pause, the outbound segment, a pause, the return segment and a pause."""
        axis, sign = PATTERNS[pattern]
        command, duration = np.zeros(3), _MAX_SEGMENT_DURATION
        command[axis] = sign * (self.yaw_rate if axis == 2 else self.speed)
        if axis < 2:
            reach = _REACH_FRACTION * (self.area[axis] / 2 - EDGE_MARGIN - START_RADIUS)
            duration = min(duration, reach / self.speed)
        pause_steps, segment_steps = round(_PAUSE_DURATION / control_dt), max(1, int(duration / control_dt + 1e-9))
        signs = np.repeat([0, 1, 0, -1, 0], [pause_steps, segment_steps] * 2 + [pause_steps])
        return Schedule(signs[:, None] * command + 0.0, 2 * pause_steps + segment_steps)  # adding 0 turns -0 into 0
