"""Episodes at one fixed command: the gait that is recorded, or compared with a clip."""

import math
from typing import NamedTuple

import numpy as np

from mjx_gauge.amp.clip import Clip
from mjx_gauge.amp.kinematics import compute_body_kinematics
from mjx_gauge.amp.options import validate_command
from mjx_gauge.amp.pose import POSE_DT, compute_dtw_error, resample_poses
from mjx_gauge.amp.retargeting import retarget_clip
from mjx_gauge.amp.trajectories import Trajectories, count_control_steps
from mjx_gauge.gauge.episode import Episode, episode
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import load_terrain

WARMUP_DURATION = 2.0  # [s]
_MIN_LOOP_DURATION = 3.0  # [s] a shorter loop is repeated, so that the score covers several strides
_DURATION_FACTOR = 2.0  # an episode's duration over the reference's, which allows for a slower tempo


def make_gait_episode(command: tuple[float, ...], seconds: float, seed: int, episode_number: int) -> Episode:
    """Create an episode on flat ground at one command.

    Args:
        command: vx, vy [m/s], yaw rate [rad/s].
        seconds: Its duration after the warm-up.
        seed: With `episode_number`, determines the noise.
        episode_number: Within the seed, from 0.

    Returns:
        One row of a plan.
    """
    goal = sequence(Phase(WARMUP_DURATION + seconds, command))  # type: ignore[arg-type]
    return episode(("amp", "gait", seed, episode_number), goal, load_terrain("flat"))


class Imitation(NamedTuple):
    """A clip's poses on one robot, and the command under which a policy is compared with them."""

    robot: Robot
    poses: np.ndarray  # (frames, nu + foot_count, 3) POSE_DT apart [m]
    command: tuple[float, ...]
    note: str

    @classmethod
    def create(cls, clip: Clip, robot: Robot, command: tuple[float, ...] | None) -> "Imitation":
        """Retarget `clip` to `robot`. `command` defaults to the clip's recorded one, or else its mean velocity."""
        reference = retarget_clip(clip, robot)
        choices = {"as given": command, "as in the recording": clip.command, "the clip's mean": reference.velocity}
        source, chosen = next((source, value) for source, value in choices.items() if value is not None)
        command = validate_command(chosen, f"The command for {clip.name} ({source})")
        repeat_count = math.ceil(_MIN_LOOP_DURATION / clip.duration) if clip.loops else 1
        vx, vy, yaw_rate = command
        note = f"{reference.mapping} The command is vx {vx:g}, vy {vy:g}, yaw rate {yaw_rate:g}, {source}."
        poses = resample_poses(reference.kinematics.relative_pose, clip.frame_duration, repeat_count)
        return cls(robot, poses, command, note)

    @property
    def duration(self) -> float:
        """[s] of an episode, after the warm-up."""
        return max(_DURATION_FACTOR * len(self.poses) * POSE_DT, 1.0)

    def compute_errors(self, trajectories: Trajectories, dt: float) -> np.ndarray:
        """Return the pose error [m] of each trajectory, or NaN if it fell. `dt` is the control period [s]."""
        steps = slice(
            count_control_steps(WARMUP_DURATION, dt), count_control_steps(WARMUP_DURATION + self.duration, dt) + 1
        )
        errors = np.full(len(trajectories.has_fallen), np.nan)
        for index in np.flatnonzero(~trajectories.has_fallen):
            kinematics = compute_body_kinematics(self.robot, trajectories.qpos[index, steps])
            poses = resample_poses(kinematics.relative_pose, dt)
            errors[index] = compute_dtw_error(poses, self.poses, open_ended=True)
        return errors
