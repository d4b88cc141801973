"""A finished job's result directory, which must refer to no other job's files."""

import dataclasses
import re
import shutil
from pathlib import Path
from typing import Any

from mjx_gauge.replay.episodes import find_episode, select_worst_episodes
from mjx_gauge.replay.recording import KEPT_DIRECTORY, hash_result_origin, load_stored_recording
from mjx_gauge.results.io import REPORT_FILE, RESULTS_FILE, write_results
from mjx_gauge.results.provenance import get_content_hashes
from mjx_gauge.results.schema import Results, load_results

RESULT_DIRECTORY = "result"
_JOB_DIRECTORY_PREFIX = re.compile(r"^.*[/\\]jobs[/\\][0-9a-f-]{36}(?=[/\\])")


def get_contract_diagnosis(results: Results) -> dict[str, Any]:
    """Return the contract-suspect flag of a results.json and its causes."""
    return {
        "contract_suspect": results.contract_suspect,
        "contract_faults": [fault.to_dict() for fault in results.contract_faults],
    }


def summarize_results(results: Results) -> dict[str, Any]:
    """Return the part of a results.json that the job database keeps."""
    episodes = [
        {"name": record.name, "status": record.status, "quality": record.quality}
        for record in select_worst_episodes(results)
    ]
    return {
        "scores": results.scores,
        **get_contract_diagnosis(results),
        "contract_name": results.contract_name,
        "engine": results.engine,  # the one that ran, which the server's `--engine` selected for the robot
        "content_hashes": get_content_hashes(results),
        "episodes": episodes,
    }


def copy_results(source_directory: Path, job_directory: Path, inputs: dict[str, Any]) -> Results:
    """Give a job the result of another with the same content.

    Args:
        source_directory: The other job's.
        job_directory, inputs: As for `rebase_results`.

    Returns:
        The copied result.
    """
    source, destination = source_directory / RESULT_DIRECTORY, job_directory / RESULT_DIRECTORY
    destination.mkdir()
    if (source / KEPT_DIRECTORY).exists():
        shutil.copytree(source / KEPT_DIRECTORY, destination / KEPT_DIRECTORY)
    # Last, so that it fails if the source was deleted in the meantime.
    shutil.copyfile(source / RESULTS_FILE, destination / RESULTS_FILE)
    return rebase_results(job_directory, inputs)


def rebase_results(job_directory: Path, inputs: dict[str, Any]) -> Results:
    """Make a job's result refer to the job's own policy and robot. It can be repeated after an interruption.

    Args:
        job_directory: The job's directory, as an absolute path.
        inputs: The job's `inputs` column.

    Returns:
        The new content of results.json.
    """

    def rebase_paths(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: rebase_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(rebase_paths, value))
        return _JOB_DIRECTORY_PREFIX.sub(lambda _: str(job_directory), value) if isinstance(value, str) else value

    directory = job_directory / RESULT_DIRECTORY
    original = load_results(directory)
    if not inputs["policy"]:  # a remote policy is never a duplicate
        return original
    policy_path = str(job_directory / inputs["policy"])
    contract_source = original.contract_source.replace(original.policy.path or policy_path, policy_path)
    results = original.model_copy(
        update={
            "policy": original.policy.model_copy(update={"path": policy_path}),
            "contract": rebase_paths(original.contract),
            "contract_name": inputs.get("contract_name", original.contract_name),
            "contract_source": inputs.get("contract_source") or contract_source,
        }
    )
    if results != original:
        # A recording's origin covers the robot's path.
        for path in sorted((directory / KEPT_DIRECTORY).glob("[!.]*.npz")):
            if recording := load_stored_recording(directory, original, record := find_episode(original, path.stem)):
                dataclasses.replace(recording, origin=hash_result_origin(results, record)).save(path)
        (directory / REPORT_FILE).unlink(missing_ok=True)
        write_results(directory, results.to_dict(), overwrite=True)
    return results
