"""Runs batches of short episodes of any size with one compiled program, and reports which of them fell."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.gauge.episode import Episode, Status
from mjx_gauge.gauge.episode_storage import serialize_episode
from mjx_gauge.gauge.falls import MIN_CONTACT_FORCE, STRICT_UPRIGHT_COSINE, compute_upright_cosine
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.gauge.schedule import Plan, Recorder, make_padded_plan
from mjx_gauge.gauge.suite import DEFAULT_BATCH
from mjx_gauge.world.terrain import Terrain

YAW_RADIUS = 0.5  # [m] converts a yaw rate to a speed, where the norm of a command is needed
COMMAND_WEIGHTS = np.array([1, 1, YAW_RADIUS])
_FENCE_MARGIN = 0.8  # [m] for the robot's length and its stopping distance


class MotionRecords(NamedTuple):
    """The first axis of each is the episodes."""

    velocity_sum: Any  # (3,) vx, vy [m/s], yaw rate [rad/s]; base frame; over the second half of the first phase
    sample_count: Any  # () the control steps in `velocity_sum`
    tilt_step: Any  # () the first control step with a tilt beyond STRICT_UPRIGHT_COSINE, or inf
    contact_step: Any  # () the first with the trunk on the terrain, or inf
    position: Any  # (2,) of the base after the last step [m]; world frame


@dataclasses.dataclass(frozen=True)
class MotionRecorder(Recorder):
    """Records `MotionRecords`. It excludes settling, since the drop from the spawn is not the policy's."""

    reads_details = False

    @override
    def blank(self, plan: Plan, frame: Frame) -> MotionRecords:
        velocity_sum, sample_count, position = (jnp.zeros((plan.rows, *shape)) for shape in [(3,), (), (2,)])
        return MotionRecords(velocity_sum, sample_count, *jnp.full((2, plan.rows), jnp.inf), position)  # type: ignore[call-arg]

    @override
    def record(self, plan: Plan, records: MotionRecords, rows: jax.Array, frames: Frame) -> MotionRecords:
        def select_rows(mask: jax.Array) -> jax.Array:
            return jnp.where(mask & (frames.status != Status.DIVERGED), rows, plan.rows)

        qpos, qvel, has_settled = frames.trace.qpos[:, :, -1], frames.trace.qvel[:, :, -1], frames.clock >= 0
        phase_end = jnp.asarray(plan.episodes.goal.end)[:, 0].at[rows].get(mode="clip")
        sampled_rows = select_rows((frames.clock >= phase_end / 2) & (frames.clock < phase_end - 1e-4))
        velocity = jnp.concatenate([frames.lin_vel[..., :2], qvel[..., 5:6]], axis=-1)
        is_tilted = compute_upright_cosine(qpos) < STRICT_UPRIGHT_COSINE
        has_contact = frames.trace.strike[:, :, -1, 0] > MIN_CONTACT_FORCE
        step = jnp.float32(frames.step)
        return MotionRecords(
            records.velocity_sum.at[sampled_rows].add(velocity, mode="drop"),
            records.sample_count.at[sampled_rows].add(1, mode="drop"),
            records.tilt_step.at[select_rows(has_settled & is_tilted)].min(step, mode="drop"),
            records.contact_step.at[select_rows(has_settled & has_contact)].min(step, mode="drop"),
            records.position.at[select_rows(frames.status != Status.RUNNING)].set(qpos[..., :2], mode="drop"),
        )


class Outcome(NamedTuple):
    """How one episode ended."""

    episode: Episode
    status: Status
    steps: int  # control steps
    position: np.ndarray  # (2,) as in MotionRecords
    velocity: np.ndarray  # (3,) the mean, as in MotionRecords; zeros if the episode ended earlier
    fall: str  # such as `trunk contact at 2.3 s`; empty if the robot did not fall

    def serialize(self, terrain: Terrain, level: int | None, failure: str = "") -> dict[str, Any]:
        """Return the `StoredEpisode` of this run on `terrain` at `level`. `failure` describes one other than a fall."""
        arguments = self.status, self.steps, self.position, self.fall or failure
        return serialize_episode(self.episode, terrain, level, *arguments)


def run_episodes(runner: MultiPlanRunner, episodes: Sequence[Episode]) -> list[Outcome]:
    """Run episodes.

    Args:
        runner: Its rig must have `strikes`.
        episodes: Any number. Plans are padded to one size, so that no call after the first compiles.

    Returns:
        An outcome for each of `episodes`.
    """
    control_dt, outcomes = runner.rig.contract.control_dt, []
    for batch in itertools.batched(episodes, DEFAULT_BATCH):
        state = jax.device_get(runner.run(make_padded_plan(batch, DEFAULT_BATCH), MotionRecorder()).ledger)
        reported_status = state.reported_status
        for index, row in enumerate(batch):
            records = MotionRecords._make(values[index] for values in state.records)
            status, steps = Status(reported_status[index]), int(state.steps[index])
            velocity = records.velocity_sum / max(records.sample_count, 1)
            fall = _describe_fall(status, steps, records, control_dt)
            outcomes.append(Outcome(row, status, steps, records.position, velocity, fall))
    return outcomes


def get_fence_clearance(terrain: Terrain, level: int | None, command: np.ndarray | None = None) -> float:
    """Return how far [m] a robot may walk from the quality spawn of a terrain.

    Args:
        terrain, level: The terrain and its level.
        command: (3,) If it is given and does not turn, only its direction counts, and otherwise every direction.

    Returns:
        The distance to the fence, less a margin.
    """
    terrain_level = terrain.course(level)
    surface, (x, y, _) = terrain_level.surface, terrain_level.quality_spawn
    distances = np.array([surface.x_max - x, surface.y_max - y, x - surface.x_min, y - surface.y_min]) - _FENCE_MARGIN
    if command is not None and not command[2]:
        cosines = np.cos(terrain.spawn_yaw + math.atan2(command[1], command[0]) - np.arange(4) * math.pi / 2)
        distances = distances[cosines > 1e-6] / cosines[cosines > 1e-6]
    return max(float(distances.min()), 0.0)


def _describe_fall(status: Status, steps: int, records: MotionRecords, control_dt: float) -> str:
    first_steps = {
        "tipped over": min(records.tilt_step + 1, steps if status == Status.FELL else math.inf),
        "trunk contact": records.contact_step + 1,
        "diverged": steps if status == Status.DIVERGED else math.inf,
    }
    cause = min(first_steps, key=first_steps.__getitem__)
    return f"{cause} at {first_steps[cause] * control_dt:.1f} s" if first_steps[cause] < math.inf else ""
