"""Runs the diagnostic episodes without the benchmark, as `check` does."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_gauge.gauge.diagnosis import VERDICTS, Diagnosis, describe_diagnosis, diagnose_contract, list_axis_faults
from mjx_gauge.gauge.diagnostic_episodes import COMMANDS, WARMUP_DURATION, Trajectory, make_diagnostic_episodes
from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.faults import COMMAND_TERM, get_label
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.suite import PROTOCOLS
from mjx_gauge.numerics import use_default_numerics
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.policy import Policy
from mjx_gauge.replay.recorder import EpisodeTrajectory, compute_max_steps, record_episodes

_ERROR_SCALES = (1.0, 1.0, 2.0)  # [m/s], [m/s] and [rad/s] that have equal weight in `error`


class DiagnosticEpisode(NamedTuple):
    name: str
    velocity: np.ndarray  # (3,) mean vx, vy [m/s], yaw rate [rad/s]; base frame. NaN if it ended early.
    height: float  # of the base, on average [m]
    error: float  # the RMS distance of the velocity from the command, over _ERROR_SCALES
    fault: str  # empty if it passed
    trajectory: EpisodeTrajectory


@dataclasses.dataclass(frozen=True)
class Gait:
    diagnostic_episodes: tuple[DiagnosticEpisode, ...]
    diagnosis: Diagnosis
    faults: list[dict[str, Any]]  # as `contract_faults` in results.json

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def error(self) -> float:
        """Lower for a gait that follows its commands more closely and more steadily."""
        return float(np.mean([episode.error for episode in self.diagnostic_episodes]))

    @property
    def summary(self) -> str:
        """Such as `stand: ok; walk: fell; ...; gravity y flipped`."""
        verdicts = [f"{episode.name}: {episode.fault or 'ok'}" for episode in self.diagnostic_episodes]
        sensor_faults = [fault for fault in list_axis_faults(self.diagnosis) if fault.term != COMMAND_TERM]
        return "; ".join([*verdicts, *map(get_label, sensor_faults)])


@use_default_numerics()
def preflight(policy: Policy, params: Any, *, protocol: str = "standard", contract: Contract | None = None) -> Gait:
    """Run the diagnostic episodes on the mujoco engine, which compiles fastest, and diagnose the contract.

    Args:
        policy: The policy to test.
        params: Its weights.
        protocol: `standard` or `robogauge`.
        contract: The contract under test, if `policy` comes from `permute_policy_io`.

    Returns:
        Each episode's outcome, and the faults found.
    """
    contract, episodes = contract or policy.contract, make_diagnostic_episodes()
    rig = Rig(policy, PROTOCOLS[protocol], engine="mujoco", threads=1, env_block_size=len(episodes))
    trajectories = record_episodes(rig, params, episodes, signals=True)
    max_steps = compute_max_steps(episodes, contract.control_dt)

    def stack_signal(name: str) -> np.ndarray:
        signals = (trajectory.arrays[name] for trajectory in trajectories)
        return np.stack([np.concatenate([x, np.zeros((max_steps - len(x), *x.shape[1:]), x.dtype)]) for x in signals])

    stacked = Trajectory(*map(stack_signal, Trajectory._fields))  # type: ignore[arg-type]
    status = np.array([Status[trajectory.status.upper()] for trajectory in trajectories], np.int32)
    step_count = np.array([len(trajectory.arrays["clock"]) for trajectory in trajectories], np.int32)
    diagnosis = jax.device_get(diagnose_contract(policy, params, stacked, status, step_count, contract))
    outcomes = tuple(_summarize_episode(index, trajectory, diagnosis) for index, trajectory in enumerate(trajectories))
    return Gait(outcomes, diagnosis, describe_diagnosis(diagnosis, contract))


def _summarize_episode(index: int, trajectory: EpisodeTrajectory, diagnosis: Diagnosis) -> DiagnosticEpisode:
    name, command = list(COMMANDS.items())[index]
    axis = (index - 1) // 2  # the one that it tests; -1 for standing
    labels = [get_label(x) for x in list_axis_faults(diagnosis) if x.term == COMMAND_TERM and axis in x.axes]
    verdict = int(diagnosis.verdicts[index])
    fault = ", ".join([VERDICTS[verdict]] * bool(verdict) + labels)
    if trajectory.status != "finished":
        return DiagnosticEpisode(name, np.full(3, np.nan), np.nan, np.inf if fault else 0.0, fault, trajectory)
    measured = {key: values[trajectory.arrays["clock"] >= WARMUP_DURATION] for key, values in trajectory.arrays.items()}
    error = (np.column_stack([measured["lin_vel"][:, :2], measured["qvel"][:, 5]]) - command) / _ERROR_SCALES
    height, rms_error = float(measured["qpos"][:, 2].mean()), float(np.sqrt(np.mean(error**2)))
    return DiagnosticEpisode(name, np.asarray(diagnosis.velocity[index]), height, rms_error, fault, trajectory)
