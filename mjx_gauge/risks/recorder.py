"""Records sums and maxima over every physics step, for each phase of an episode's goal."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.falls import MIN_CONTACT_FORCE, STRICT_UPRIGHT_COSINE, compute_upright_cosine
from mjx_gauge.gauge.goals import MAX_PHASES, get_phase_index
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.metrics import MetricScales
from mjx_gauge.gauge.schedule import Plan
from mjx_gauge.physics.actuator import ActuatorParams, compute_torque_limit
from mjx_gauge.physics.types import BODY_PARTS
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.robot import Robot

PATH_DT = 0.1  # [s] between two points of the recorded path; no control period is longer
PATH_LENGTH = 80  # points; covers a stop scenario
MIN_TRACKING_RATIO = 0.5  # the fraction of the commanded velocity that passes a margin search
_SATURATION_FRACTION = 0.999  # of the torque limit


class PhaseSums(NamedTuple):
    """Each is (episodes, MAX_PHASES, ...). All but the counts are integrals over time."""

    time: Any  # () [s]
    torque_squared: Any  # (nu,) [N^2 m^2 s]
    saturated_time: Any  # (nu,) [s]
    joint_speed_squared: Any  # () the mean over joints [rad^2/s]
    height: Any  # () of the base above z = 0 [m s]
    height_squared: Any  # () [m^2 s]
    velocity_along_command: Any  # () velocity . command, over vx and vy [m^2/s]
    command_squared: Any  # () command . command, likewise
    contact_count: Any  # (nu + len(BODY_PARTS),) how often each joint hit a limit, and each part the terrain


class PhaseMaxima(NamedTuple):
    """Each is (episodes, MAX_PHASES, ...), and -inf for a phase that never began."""

    joint_speed: Any  # (nu,) [rad/s]
    strike: Any  # (len(BODY_PARTS),) [N]
    height: Any  # () [m]
    negated_height: Any  # () [m] its maximum gives the minimum height


class EpisodeStatistics(NamedTuple):
    sums: PhaseSums
    maxima: PhaseMaxima
    path: Any  # (episodes, PATH_LENGTH, 2) the base after each PATH_DT of the goal [m]; world frame
    position: Any  # (episodes, 2) the base at the last step [m]; world frame
    joint_vel: Any  # (episodes, nu) at the last step [rad/s]
    is_upright: Any  # (episodes,) bool, at the last step
    is_in_contact: Any  # (episodes, nu + len(BODY_PARTS)) bool, at the last step, to count rising edges


def has_survived(status: jax.Array, statistics: EpisodeStatistics) -> jax.Array:
    """Return (episodes,) bool. Besides a fall, a final tilt over 60 degrees or a trunk contact fails."""
    has_completed = (status == Status.FINISHED) | (status == Status.REACHED)
    return has_completed & statistics.is_upright & (statistics.maxima.strike[..., 0].max(axis=1) <= MIN_CONTACT_FORCE)


@dataclasses.dataclass(frozen=True)
class StatisticsRecorder:
    """Records EpisodeStatistics. It excludes settling, since the drop from the spawn does not depend on the policy."""

    robot: Robot  # the engine's, which has the simulated joint ranges
    actuators: ActuatorParams  # the engine's

    def blank(self, plan: Plan, frame: Frame) -> EpisodeStatistics:
        """As `Recorder.blank`."""
        nu, part_count = self.robot.nu, len(BODY_PARTS)
        shapes = dict.fromkeys(("torque_squared", "saturated_time", "joint_speed"), (nu,))
        shapes |= {"strike": (part_count,), "contact_count": (nu + part_count,)}

        def make_phase_array(name: str, value: float) -> jax.Array:
            return jnp.full((plan.rows, MAX_PHASES, *shapes.get(name, ())), value, jnp.float32)

        return EpisodeStatistics(
            sums=PhaseSums._make(make_phase_array(name, 0) for name in PhaseSums._fields),
            maxima=PhaseMaxima._make(make_phase_array(name, -jnp.inf) for name in PhaseMaxima._fields),
            path=jnp.zeros((plan.rows, PATH_LENGTH, 2), jnp.float32),
            position=jnp.zeros((plan.rows, 2), jnp.float32),
            joint_vel=jnp.zeros((plan.rows, nu), jnp.float32),
            is_upright=jnp.zeros(plan.rows, bool),
            is_in_contact=jnp.zeros((plan.rows, nu + part_count), bool),
        )

    def record(self, plan: Plan, records: EpisodeStatistics, rows: jax.Array, frames: Frame) -> EpisodeStatistics:
        """As `Recorder.record`."""

        def record_step(statistics: EpisodeStatistics, inputs: tuple) -> tuple[EpisodeStatistics, None]:
            return self._record_step(plan, statistics, *inputs), None

        return jax.lax.scan(record_step, records, (rows, frames))[0]

    def passed(self, status: jax.Array, records: EpisodeStatistics) -> jax.Array:
        """Return (rows,) whether each episode survived and followed its commands."""
        sums = records.sums
        tracks_command = sums.velocity_along_command.sum(1) >= MIN_TRACKING_RATIO * sums.command_squared.sum(1)
        return has_survived(status, records) & tracks_command

    def _is_saturated(self, torque: jax.Array, joint_vel: jax.Array) -> jax.Array:
        """Return whether `torque` (..., nu) [N m] is all that a motor gives at `joint_vel` [rad/s], before its substep.

        Under a protocol without torque limits, a torque beyond the robot's limit counts too.
        """
        actuators = self.actuators._replace(limit=self.robot.torque_limits).map_values(np.float32)
        limit = compute_torque_limit(jnp, actuators, torque, joint_vel) * np.float32(self.robot.motor_strength)
        return jnp.abs(torque) >= _SATURATION_FRACTION * limit

    def _record_step(
        self, plan: Plan, statistics: EpisodeStatistics, episode_index: jax.Array, frame: Frame
    ) -> EpisodeStatistics:
        """Add one control step. Arrays are (num_envs, ...) and, in the trace, (num_envs, substeps, ...)."""
        trace = frame.trace
        episode_index = jnp.where((frame.clock >= 0) & (frame.status != Status.DIVERGED), episode_index, plan.rows)
        phase_ends = jnp.asarray(plan.episodes.goal.end).at[episode_index].get(mode="clip")
        phase = get_phase_index(phase_ends, frame.clock)
        position, height, joint_qpos = trace.qpos[:, -1, :2], trace.qpos[..., 2], trace.qpos[..., 7:]
        low, high = MetricScales.from_robot(self.robot, self.robot.standing_pose).joint_range.T  # type: ignore[arg-type]
        is_at_limit, joint_vel = (joint_qpos < low) | (joint_qpos > high), trace.qvel[..., 6:]
        is_in_contact = jnp.concatenate([is_at_limit, trace.strike > MIN_CONTACT_FORCE], axis=-1)

        def delay_by_substep(values: jax.Array, last_recorded: jax.Array) -> jax.Array:
            return jnp.concatenate([last_recorded.at[episode_index].get(mode="clip")[:, None], values[:, :-1]], axis=1)

        was_in_contact = delay_by_substep(is_in_contact, statistics.is_in_contact)
        command, ones = frame.command[:, None, :2], jnp.ones_like(height)
        rates = PhaseSums(
            time=ones,
            torque_squared=trace.torque**2,
            saturated_time=self._is_saturated(trace.torque, delay_by_substep(joint_vel, statistics.joint_vel)),
            joint_speed_squared=jnp.mean(joint_vel**2, axis=-1),
            height=height,
            height_squared=height**2,
            velocity_along_command=ones * jnp.sum(frame.lin_vel[:, None, :2] * command, axis=-1),
            command_squared=ones * jnp.sum(command**2, axis=-1),
            contact_count=0 * ones,
        )
        sums = jax.tree.map(lambda x: x.sum(axis=1, dtype=jnp.float32) * PHYSICS_DT, rates)
        sums = sums._replace(contact_count=jnp.sum(is_in_contact & ~was_in_contact, axis=1, dtype=jnp.float32))
        maxima = PhaseMaxima(joint_speed=jnp.abs(joint_vel), strike=trace.strike, height=height, negated_height=-height)
        is_upright = compute_upright_cosine(trace.qpos[:, -1]) > STRICT_UPRIGHT_COSINE
        index = episode_index, phase
        return EpisodeStatistics(
            jax.tree.map(lambda total, new: total.at[index].add(new, mode="drop"), statistics.sums, sums),
            jax.tree.map(lambda peak, new: peak.at[index].max(new.max(axis=1), mode="drop"), statistics.maxima, maxima),
            statistics.path.at[episode_index, jnp.int32((frame.clock + 1e-4) / PATH_DT)].set(position, mode="drop"),
            statistics.position.at[episode_index].set(position, mode="drop"),
            statistics.joint_vel.at[episode_index].set(joint_vel[:, -1], mode="drop"),
            statistics.is_upright.at[episode_index].set(is_upright, mode="drop"),
            statistics.is_in_contact.at[episode_index].set(is_in_contact[:, -1], mode="drop"),
        )
