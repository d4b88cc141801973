"""Score policies as AMP does, and record a policy's gait."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mjx_gauge.amp.clip import MAX_SECONDS, Clip, read_clip
from mjx_gauge.amp.imitation import WARMUP_DURATION, Imitation, make_gait_episode
from mjx_gauge.amp.kinematics import compute_body_kinematics
from mjx_gauge.amp.options import EPISODES, TASKS, validate_command, validate_job, validate_options
from mjx_gauge.amp.retargeting import poses_to_clip, validate_clip_robot
from mjx_gauge.amp.tasks import DURATION, SPEED, compute_task_returns, make_task_episode
from mjx_gauge.amp.trajectories import count_control_steps, run_trajectories
from mjx_gauge.errors import InputError
from mjx_gauge.formatting import format_significant
from mjx_gauge.gauge.episode import table
from mjx_gauge.gauge.host_loop import Progress
from mjx_gauge.gauge.multi_plan_runner import MultiPlanRunner
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.policy import Policy
from mjx_gauge.results.findings import Findings, Measurement
from mjx_gauge.validation import validate_float

_POSE, _FALLS = "pose error", "falls"


def score(
    params: Any,
    policy: Any,
    *,
    motion: Any = None,
    command: Sequence[float] | None = None,
    tasks: Sequence[str] = TASKS,
    seeds: Sequence[int] = (0, 1, 2),
    episodes: int = EPISODES,
    protocol: str = "standard",
    progress: Progress | None = None,
    **engine_options: Any,
) -> Findings:
    """Measure the normalised task returns and, with a motion, the average pose error.

    Args:
        params, policy: One policy's weights and the policy, or a list of each.
        motion: A Clip, or the path of one.
        command: For the comparison with `motion`: vx, vy [m/s], yaw rate [rad/s]. By default the clip's own.
        tasks: Which of TASKS to run.
        seeds: Each has its own episodes.
        episodes: The episode count of each task and seed.
        protocol: `standard` or `robogauge`.
        progress, engine_options: As for `evaluate`, with `engine`, `batch`, `threads` and `devices`.

    Returns:
        The measurements in the group `AMP`, and for several policies a group for each as well.
    """
    tasks, episodes, suite = validate_options(tasks, seeds, episodes, protocol)
    validate_job(tasks, motion, command)
    command = None if command is None else validate_command(command)
    if not isinstance(policy, list | tuple):
        params, policy = [params], [policy]
    if not isinstance(params, list | tuple) or not 0 < len(params) == len(policy):
        raise InputError("With a list of policies, give a list of weights of the same length.")
    clip = motion if motion is None or isinstance(motion, Clip) else read_clip(motion)
    runners = [MultiPlanRunner.create(*pair, suite, **engine_options) for pair in zip(params, policy, strict=True)]
    imitations = [Imitation.create(clip, member.contract.robot, command) if clip else None for member in policy]

    measurements, run_metadata, has_several_policies = [], [], len(runners) > 1
    for index, (runner, imitation) in enumerate(zip(runners, imitations, strict=True)):
        runner.progress = progress and (lambda fraction, index=index: progress((index + fraction) / len(runners)))  # type: ignore[misc]
        values_by_name = dict(_compute_episode_values(runner, tasks, imitation, suite.seeds, episodes))
        run_metadata.append(runner.get_metadata())
        path = run_metadata[-1]["policy"]["path"] or "from Python"
        group = f"Policy {index + 1}: {path}" if has_several_policies else "AMP"
        measurements += [_make_measurement(group, name, values, suite.seeds) for name, values in values_by_name.items()]
    notes = [
        f"A value is the mean of {len(suite.seeds)} seeds x {episodes} episodes, and its spread the standard deviation "
        "of the seeds' means."
    ]
    if has_several_policies:
        notes[0] += " Over policies, it is that of the policies' means."
        measurements = [*_aggregate_policies(measurements, len(runners)), *measurements]
    if "heading" in tasks:
        notes.append(f"A robot that stands still has a heading return of {math.exp(-0.25 * SPEED**2):.3f}.")
    notes += dict.fromkeys(imitation.note for imitation in imitations if imitation)

    setup = run_metadata[0] | {
        "policies": [{key: metadata[key] for key in ("policy", "contract", "robot")} for metadata in run_metadata],
        "timing": {key: sum(metadata["timing"][key] for metadata in run_metadata) for key in run_metadata[0]["timing"]},
        "options": {"tasks": list(tasks), "seeds": list(suite.seeds), "episodes": episodes, "command": command},
        "motion": clip and {"path": clip.name, "sha256": clip.sha256, "leg_order": list(clip.leg_order)},
    }
    return Findings("amp", tuple(measurements), tuple(notes), setup)


def record(
    params: Any,
    policy: Policy,
    *,
    command: Sequence[float] = (SPEED, 0, 0),
    seconds: float = 5.0,
    seed: int = 0,
    protocol: str = "standard",
    progress: Progress | None = None,
    **engine_options: Any,
) -> Clip:
    """Record a policy's gait on flat ground, after a warm-up.

    Args:
        params: The policy's weights.
        policy: The policy.
        command: vx, vy [m/s], yaw rate [rad/s].
        seconds: The clip's duration.
        seed: Selects the episode's noise.
        protocol, progress, engine_options: As for `score`.

    Returns:
        A 61-column clip.
    """
    command, seconds = validate_command(command), validate_float(seconds, "seconds", 0.1, MAX_SECONDS - 1)
    suite = Suite(terrains="flat", seeds=[seed], protocol=protocol)
    runner = MultiPlanRunner.create(params, policy, suite, **engine_options)
    validate_clip_robot(policy.contract.robot)
    runner.progress, dt = progress, policy.contract.control_dt
    trajectories = run_trajectories(runner, [make_gait_episode(command, seconds + dt, suite.seeds[0], 0)], dt)
    if trajectories.has_fallen[0]:
        fall_time = trajectories.step_count[0] * dt
        raise InputError(f"The policy fell after {fall_time:.1f} s at this command, so it has no gait to record.")
    qpos = trajectories.qpos[0, count_control_steps(WARMUP_DURATION, dt) :]
    return poses_to_clip(policy.contract.robot, qpos, dt, command)


def _compute_episode_values(
    runner: MultiPlanRunner, tasks: tuple[str, ...], imitation: Imitation | None, seeds: tuple[int, ...], episodes: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each measurement's name and its (seeds x episodes,) values."""
    contract = runner.rig.contract
    dt, ids = contract.control_dt, [(seed, index) for seed in seeds for index in range(episodes)]
    episodes_by_name = {task: [make_task_episode(task, *id_) for id_ in ids] for task in tasks}
    if imitation:
        episodes_by_name[_POSE] = [make_gait_episode(imitation.command, imitation.duration, *id_) for id_ in ids]
    trajectories = run_trajectories(runner, [episode for group in episodes_by_name.values() for episode in group], dt)
    for index, (name, group) in enumerate(episodes_by_name.items()):
        block = jax.tree.map(lambda x, index=index: x[index * len(ids) : (index + 1) * len(ids)], trajectories)
        if imitation and name == _POSE:
            yield name, imitation.compute_errors(block, dt)
        else:
            qpos = block.qpos[:, : count_control_steps(DURATION, dt) + 1]
            com = qpos[..., :3] + np.stack([compute_body_kinematics(contract.robot, path).com for path in qpos])
            goals = table(group).goal
            yield f"{name} return", compute_task_returns(name, dt, goals, qpos[..., :2], com[..., :2], block.step_count)
        yield f"{_FALLS}, {name.split()[0]}", 100.0 * block.has_fallen


def _make_measurement(group: str, name: str, values: np.ndarray, seeds: tuple[int, ...]) -> Measurement:
    by_seed = np.ma.masked_invalid(np.float64(values).reshape(len(seeds), -1))
    unit = "m" if name == _POSE else "%" if name.startswith(_FALLS) else ""

    def format_episode(flat_index: Any) -> str:
        seed, index = np.unravel_index(flat_index, by_seed.shape)
        prefix = format_significant(round(float(by_seed[seed, index]), 5)) + ": " if unit != "%" else ""
        return f"{prefix}seed {seeds[seed]}, episode {index}"

    worst: str | None = "not measured: every episode fell"
    if unit == "%":
        worst = format_episode(by_seed.argmax()) if by_seed.any() else None
    elif not unit:
        worst = format_episode(by_seed.argmin())
    elif by_seed.count():
        worst = f"{format_episode(by_seed.argmax())} (best {format_episode(by_seed.argmin())})"
    return Measurement.from_values(group, name, unit, by_seed.mean(axis=1).filled(np.nan), worst=worst)


def _aggregate_policies(measurements: list[Measurement], policy_count: int) -> Iterator[Measurement]:
    for first in measurements[: len(measurements) // policy_count]:
        values = [other.value for other in measurements if other.name == first.name]
        worst = f"excludes {values.count(None)} that always fell" if None in values else None
        yield Measurement.from_values("AMP", first.name, first.unit, np.array(values, float), worst=worst)
