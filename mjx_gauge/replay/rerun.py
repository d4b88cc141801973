"""Reruns a result's episodes, and compares each with its record."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.diagnostic_episodes import DIAGNOSTIC_EPISODE_COUNT
from mjx_gauge.gauge.episode_storage import restore_episode
from mjx_gauge.gauge.planner import make_cell_episode
from mjx_gauge.gauge.result import get_versions
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.suite import QualityEpisode, Suite
from mjx_gauge.policy.contract_migration import migrate_stored_contract
from mjx_gauge.policy.load import BUNDLED_POLICY, find_bundled_policy, load_policy
from mjx_gauge.policy.policy import Policy
from mjx_gauge.remote import is_url, remote_policy
from mjx_gauge.replay import recorder
from mjx_gauge.replay.episodes import EpisodeRecord
from mjx_gauge.replay.recording import Recording, hash_result_origin
from mjx_gauge.results.provenance import hash_json
from mjx_gauge.results.schema import Results, parse_results
from mjx_gauge.results.stored_episodes import StoredRun
from mjx_gauge.world.terrain import Terrain

QUALITY_TOLERANCE = 1e-5  # a result has six decimals, of a float32 sum over a table of another length
POSITION_TOLERANCE = 1e-3  # [m]
_MAX_BATCH_BYTES = 500_000_000  # [bytes] for the steps of the episodes that run together
_EPISODE_COUNT_MULTIPLE = 16  # on a CPU, so that plans of similar size share a compiled scheduler


def rerun_episodes(
    results: Results | dict[str, Any],
    records: Sequence[EpisodeRecord],
    policy: Policy,
    params: Any,
    *,
    signals: bool,
    **engine_options: Any,
) -> Iterator[Recording]:
    """Simulate episodes of a result again.

    Args:
        results: The content of results.json.
        records: The episodes to rerun.
        policy: The policy that was evaluated.
        params: Its weights.
        signals: Whether to record observations, actions, targets, torques and foot forces too.
        engine_options: Arguments of Rig. `engine` and `batch` default to the result's.

    Returns:
        A recording of each of `records`, in order.
    """
    if not records:
        return
    results = parse_results(results)
    suite, control_dt = Suite.from_dict(results.suite.to_dict()), policy.contract.control_dt
    rig_options: dict[str, Any] = {"engine": results.engine, "batch": results.batch, **engine_options}
    rig = Rig(policy, suite.rules, **rig_options)
    cells, warning = suite.cells, _get_reproducibility_warning(results, policy, params, rig)
    episodes = [
        make_cell_episode(
            suite,
            cells[record.cell_index],
            record.level,
            QualityEpisode(record.seed, record.goal, record.episode_number),
        )
        for record in records
    ]
    step_bytes = 4 * (128 + signals * policy.contract.observation_width)
    batch_size = max(1, _MAX_BATCH_BYTES // (step_bytes * recorder.compute_max_steps(episodes, control_dt)))
    for start in range(0, len(records), batch_size):
        batch = episodes[start : start + batch_size]
        trajectories = recorder.record_episodes(
            rig, params, batch, signals=signals, episode_count=get_padded_episode_count(rig, suite, len(batch))
        )
        for record, trajectory in zip(records[start : start + batch_size], trajectories, strict=True):
            time = control_dt * np.arange(1, len(trajectory.arrays["qpos"]) + 1)
            difference = _describe_difference(record, trajectory, control_dt)
            origin = hash_result_origin(results, record)
            if not difference and record.steps is None:
                difference = warning
            arrays = {"time": time, **trajectory.arrays}
            yield Recording(record.name, trajectory.reported_status, difference, origin, arrays)


def rerun_stored_episode(
    run: StoredRun, name: str, terrain: Terrain, policy: Policy, params: Any, *, signals: bool
) -> Recording:
    """Simulate an episode of risks.json, envelope.json or worst_case.json again.

    Args:
        run: The content of the file.
        name: A key of its `episodes`.
        terrain: The terrain that the episode names.
        policy, params, signals: As for `rerun_episodes`.

    Returns:
        The recording. It has a `difference` unless it ends at the stored time and position, with the stored status.
    """
    stored, control_dt = run.episodes[name], policy.contract.control_dt
    rig = Rig(policy, Suite(protocol=run.protocol, protocol_version=run.protocol_version).rules, engine=run.engine)
    (trajectory,) = recorder.record_episodes(rig, params, [restore_episode(stored, terrain)], signals=signals)
    steps, position = len(trajectory.arrays["qpos"]), trajectory.arrays["qpos"][-1, :2]
    distance, difference = 0.0 if stored.position is None else math.dist(position, stored.position), ""
    if not (_has_status(trajectory, stored.status) and steps == stored.steps and distance <= POSITION_TOLERANCE):
        actual = _format_ending(trajectory.reported_status, steps, control_dt)
        expected = _format_ending(stored.status, stored.steps, control_dt)
        difference = f"This is not the run that was measured: it {actual}, {distance:.3f} m from where that one "
        difference += f"{expected}."
    arrays = {"time": control_dt * np.arange(1, steps + 1), **trajectory.arrays}
    return Recording(
        name, trajectory.reported_status, difference, hash_json([run.policy.sha256, stored.to_dict()]), arrays
    )


def get_padded_episode_count(rig: Rig, suite: Suite, episode_count: int) -> int:
    """Choose the size to pad a plan to. On an accelerator it determines `num_envs`, which affects the rounding.

    Args:
        rig: Runs the plan.
        suite: That of the scored run.
        episode_count: The size without padding.

    Returns:
        The number of episodes with padding.
    """
    if rig.on_cpu:
        return _EPISODE_COUNT_MULTIPLE * math.ceil(episode_count / _EPISODE_COUNT_MULTIPLE)
    return min(rig.batch, suite.episode_count + DIAGNOSTIC_EPISODE_COUNT)  # as many as the scored run had


def load_result_policy(
    results: Results | StoredRun | dict[str, Any], path: str | Path | None = None
) -> tuple[Policy, Any]:
    """Load the policy of a result, and verify its SHA-256 and its robot's.

    Args:
        results: The content of results.json, or of another file that names episodes.
        path: Overrides the stored path. A policy server is called only if its URL is given here.

    Returns:
        The policy and its weights.
    """
    results = results if isinstance(results, StoredRun) else parse_results(results)
    stored_path, digest = results.policy.path, results.policy.sha256
    if path is None:
        is_user_file = stored_path and Path(stored_path).exists() and Path(stored_path) != BUNDLED_POLICY
        path = stored_path if is_user_file else find_bundled_policy(digest) or stored_path  # an upgrade may replace it
        if not (path and Path(path).exists()):
            raise InputError(f"This episode has to be simulated again, and {_describe_missing_policy(stored_path)}")
    contract = migrate_stored_contract(results.contract or {})
    load = remote_policy if is_url(path) else load_policy
    policy, params = load(str(path), contract)
    if digest not in (None, policy.sha256):
        raise InputError(f"{path} is not the policy that was scored, whose SHA-256 is {digest}. Give it with --policy.")
    if results.robot and results.robot.sha256 not in (None, policy.contract.robot.sha256):
        raise InputError(
            f"The robot {policy.contract.robot.source} has changed since this result was scored, so its episodes "
            "cannot be simulated again. Restore its files, or evaluate the policy again."
        )
    return policy, params


def _describe_missing_policy(stored_path: str | None) -> str:
    if stored_path is None:
        return "its weights came from Python and not from a file. Save them, and give the file with --policy."
    state = "was the server at" if is_url(stored_path) else "is no longer at"
    return f"its policy {state} {stored_path}. Give it with --policy."


def _get_reproducibility_warning(results: Results, policy: Policy, params: Any, rig: Rig) -> str:
    """Return the warning for a search episode with the recorded status; empty if the rerun must be identical."""
    _, digest = policy.get_provenance(params)
    if digest is None or digest != results.policy.sha256:
        reason = "no SHA-256 shows that these are its weights"
    elif not results.device.endswith(f" x {rig.devices[0].device_kind}") or results.versions != get_versions():
        reason = "it was made on another device or with other versions"
    else:
        return ""
    return (
        "This may not be the run that was scored: it ends the same way, but the result says no more of a search's "
        f"episode, and {reason}."
    )


def _has_status(trajectory: recorder.EpisodeTrajectory, stored_status: str) -> bool:
    """An earlier version stored a stuck episode as finished."""
    return stored_status in (trajectory.reported_status, trajectory.status)


def _format_ending(status: str, steps: int | None, control_dt: float, quality: float | None = None) -> str:
    text = "was stuck" if status == "stuck" else status
    if steps is None:
        return text
    return f"{text} at {steps * control_dt:.2f} s" + ("" if quality is None else f" with quality {quality:.5f}")


def _describe_difference(record: EpisodeRecord, trajectory: recorder.EpisodeTrajectory, control_dt: float) -> str:
    steps = len(trajectory.arrays["qpos"])
    has_same_quality = record.quality is None or abs(trajectory.quality - record.quality) <= QUALITY_TOLERANCE
    if _has_status(trajectory, record.status) and record.steps in (None, steps) and has_same_quality:
        return ""
    actual = _format_ending(trajectory.reported_status, steps, control_dt, trajectory.quality)
    expected = _format_ending(record.status, record.steps, control_dt, record.quality)
    return f"This is not the run that was scored: it {actual}, and the scored one {expected}."
