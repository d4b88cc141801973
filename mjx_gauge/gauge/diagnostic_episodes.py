"""The unscored episodes that test a contract: standing, and each command axis in both directions on flat ground."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.gauge.episode import Episode, count_max_steps, episode
from mjx_gauge.gauge.falls import compute_upright_cosine
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.schedule import Plan
from mjx_gauge.world.terrain import load_terrain

# vx, vy [m/s], yaw rate [rad/s]: the zero command, then a positive and a negative command for each axis. The vy and
# yaw rate commands are given while walking, since some policies do not start to step for either alone.
COMMANDS = {
    "stand": (0.0, 0.0, 0.0),
    "walk": (0.6, 0.0, 0.0),
    "backward": (-0.6, 0.0, 0.0),
    "left": (0.5, 0.4, 0.0),
    "right": (0.5, -0.4, 0.0),
    "turn left": (0.5, 0.0, 0.8),
    "turn right": (0.5, 0.0, -0.8),
}
DIAGNOSTIC_EPISODE_COUNT = len(COMMANDS)
# Every second episode starts facing the world's -x, where x and y of a world-frame reading have the wrong sign.
IS_REVERSED = np.arange(DIAGNOSTIC_EPISODE_COUNT) % 2 == 1
DURATION, WARMUP_DURATION = 3.0, 1.0  # [s] of each command, and of its start that is not measured


class Trajectory(NamedTuple):
    """The diagnostic episodes' steps, as (episodes, steps, ...) arrays that are zero after an episode's end."""

    clock: jax.Array  # () the goal's, at the step's start [s]; negative while settling
    command: jax.Array  # (3,) vx, vy [m/s], yaw rate [rad/s]; base frame
    action: jax.Array  # (nu,) as the network gave it
    qpos: jax.Array  # (nq,) after the step
    qvel: jax.Array  # (nv,) after the step
    lin_vel: jax.Array  # (3,) after the step [m/s]; base frame
    foot_force: jax.Array  # (foot_count,) after the step [N]

    @property
    def upright_cosine(self) -> jax.Array:
        """(episodes, steps) the cosine of the base's tilt."""
        return compute_upright_cosine(self.qpos)


class Motion(NamedTuple):
    """How the base moved in each episode, after the warm-up. The means are 0 if the episode ended before that."""

    status: jax.Array  # (episodes,) a Status
    velocity: jax.Array  # (episodes, 3) mean vx, vy [m/s], yaw rate [rad/s]; base frame
    height: jax.Array  # (episodes,) mean [m]
    min_upright_cosine: jax.Array  # (episodes,) at the largest tilt


def make_diagnostic_episodes() -> list[Episode]:
    """Create the episodes that test a contract, on flat ground at friction 1.

    Returns:
        One for each of COMMANDS, in that order.
    """
    flat = load_terrain("flat")
    return [
        episode(("check", name), sequence(Phase(DURATION, command)), flat)._replace(heading=np.pi * is_reversed)
        for (name, command), is_reversed in zip(COMMANDS.items(), IS_REVERSED, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class TrajectoryRecorder:
    """The part of a recorder that keeps every control step of a plan's diagnostic episodes."""

    control_dt: float  # [s]

    def blank(self, frame: Frame) -> Trajectory:
        """Return zeros for every step of the diagnostic episodes, with the shapes of `frame`."""
        step_count = count_max_steps(DURATION, self.control_dt)
        shapes = jax.eval_shape(_select_signals, frame)
        return jax.tree.map(lambda x: jnp.zeros((DIAGNOSTIC_EPISODE_COUNT, step_count, *x.shape), x.dtype), shapes)

    def record(self, plan: Plan, records: Trajectory, rows: jax.Array, frames: Frame) -> Trajectory:
        """As `Recorder.record`, for the diagnostic section of `plan`."""
        index = rows - plan.layout.diagnostic.start
        index = jnp.where(index < 0, DIAGNOSTIC_EPISODE_COUNT, index)
        return jax.tree.map(
            lambda x, new: x.at[index, frames.step].set(new, mode="drop"), records, _select_signals(frames)
        )


def _select_signals(frames: Frame) -> Trajectory:
    trace = frames.trace
    qpos, qvel, foot_force = (x[..., -1, :] for x in (trace.qpos, trace.qvel, trace.foot_normal))
    action = jnp.float32(frames.decision.action)
    return Trajectory(frames.clock, frames.command, action, qpos, qvel, frames.lin_vel, foot_force)


def measure_motion(trajectory: Trajectory, status: jax.Array) -> Motion:
    """Reduce the diagnostic episodes' steps to their means.

    Args:
        trajectory: The recorded steps.
        status: (episodes,) how each episode ended.

    Returns:
        Finite values, also for an episode that diverged.
    """
    signals = jnp.concatenate([trajectory.lin_vel[..., :2], trajectory.qvel[..., 5:6], trajectory.qpos[..., 2:3]], -1)
    is_measured = (trajectory.clock >= WARMUP_DURATION) & jnp.isfinite(signals).all(axis=-1)
    means = jnp.where(is_measured[..., None], signals, 0).sum(axis=1) / jnp.maximum(is_measured.sum(axis=1), 1)[:, None]
    return Motion(status, means[:, :3], means[:, 3], jnp.where(is_measured, trajectory.upright_cosine, 1).min(axis=1))
