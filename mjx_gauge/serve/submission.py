"""Stores a submission as a job that depends on none of the submitter's files. No policy is loaded here."""

import hashlib
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic

import mjx_gauge
from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract_export import write_contract
from mjx_gauge.policy.contract_resolver import find_contract, read_source
from mjx_gauge.policy.network.formats import make_file_change_check, validate_file_size
from mjx_gauge.policy.network.read import hash_policy_files, list_policy_files
from mjx_gauge.policy.network_spec import parse_wiring
from mjx_gauge.policy.robot_files import PathValidator
from mjx_gauge.remote import is_url
from mjx_gauge.results.provenance import hash_json
from mjx_gauge.serve.settings import Settings
from mjx_gauge.serve.store import Job, Status, Store

_MAX_INPUT_COUNT = 32  # of observation inputs in a contract
PathText = Annotated[str, pydantic.Field(max_length=4096, pattern=r"^[^\x00]*$")]


class Submission(pydantic.BaseModel):
    """The body of RoboGauge's submit."""

    model_config = pydantic.ConfigDict(protected_namespaces=())
    model_path: PathText
    step: Annotated[int, pydantic.Field(gt=-(2**53), lt=2**53)] = 0  # what JavaScript holds exactly
    task_name: PathText = ""  # a contract's name or file; if empty, the one beside the policy
    experiment_name: Annotated[str, pydantic.Field(max_length=500)] = ""


def store_submission(
    submission: Submission, settings: Settings, store: Store, upload_directory: Path | None = None
) -> Job:
    """Store a job with copies of its files. Bad input is stored as a failed job, where trainers look for the cause.

    Args:
        submission: The request's fields.
        settings: Decide which paths and hosts the job may name.
        store: The job store.
        upload_directory: Holds the files that came with the request, which `submission` names by absolute paths.

    Returns:
        The stored job.
    """

    def validate_path(path: Path) -> None:
        settings.validate_path(path, *([upload_directory] if upload_directory else []))
        if not (os.path.isfile(path) or os.path.isdir(path)):
            hint = "" if path.is_absolute() else f" A relative path starts from the server's directory, {Path.cwd()}."
            raise InputError(f"{path} does not exist on the server, or is not a file.{hint}")

    def strip_upload_directory(text: str) -> str:
        return text.replace(f"{upload_directory}{os.sep}", "") if upload_directory else text

    store.check_queue_capacity()
    job: Job = {"task_id": str(uuid.uuid4()), "setup": {"suite": settings.suite, "engine": settings.engine}}
    job |= submission.model_dump()
    job |= {name: strip_upload_directory(job[name]) for name in ("model_path", "task_name")}
    with tempfile.TemporaryDirectory(dir=store.staging_directory) as temporary_directory:
        (job_directory := Path(temporary_directory) / "job").mkdir()
        try:
            if is_url(submission.model_path):
                job["model_path"] = "a remote policy"  # until it is known to hold no password
                settings.validate_policy_url(submission.model_path)
                job["model_path"] = submission.model_path
            inputs = _copy_inputs(submission, job_directory, validate_path, upload_directory)
            if "contract_source" in inputs:
                inputs["contract_source"] = strip_upload_directory(inputs["contract_source"])
            fingerprint = inputs["policy"] and _compute_fingerprint(
                job, job_directory, job_directory / inputs["policy"]
            )
        except InputError as error:
            cause = strip_upload_directory(str(error))
            store.add(job := job | {"status": Status.ERROR, "ended": time.time(), "error": cause, "error_msg": cause})
        else:
            store.add(job := job | {"inputs": inputs, "fingerprint": fingerprint}, job_directory)
    return job


def _copy_inputs(
    submission: Submission, job_directory: Path, validate_path: PathValidator, upload_directory: Path | None
) -> dict[str, Any]:
    """Copy the policy, its encoders, the contract with all that it extends, and the robot. Return `inputs`."""
    if not submission.model_path:
        raise InputError("No policy was given.")
    inputs: dict[str, Any] = {"policy": None}
    path = None if is_url(submission.model_path) else Path(os.path.expanduser(submission.model_path))
    if path:
        source_directory, destination_directory = Path(os.path.abspath(path)).parent, job_directory / "policy"
        _copy_policy(path, source_directory, destination_directory, validate_path)
        inputs["policy"] = f"policy/{Path(os.path.abspath(path)).name}"
    if not (contract := submission.task_name or (path and find_contract(path))):
        return inputs
    content, name, origin = read_source(contract, Path(), validate_path=validate_path)
    if upload_directory and Path(str(content.get("robot"))).resolve().is_relative_to(upload_directory.resolve()):
        raise InputError("A robot cannot be uploaded. Have the contract give its full path on the server.")
    write_contract(job_directory, content, validate_path)
    if path:
        for file in list_encoder_files(content):
            _copy_policy(source_directory / file, source_directory, destination_directory, validate_path)
    return inputs | {"contract_name": name, "contract_source": origin}


def list_encoder_files(contract: Mapping[str, Any]) -> list[str]:
    """Return the `file` of each encoder in a contract's mapping, relative to the policy's directory."""
    # The worker validates the wiring against the true number of inputs, which is known once the robot is loaded.
    encoders, _ = parse_wiring(contract.get("encoders"), contract.get("policy_inputs"), _MAX_INPUT_COUNT)
    return [encoder.file for encoder in encoders or ()]


def _copy_policy(path: Path, source_directory: Path, destination_directory: Path, validate_path: PathValidator) -> None:
    """Copy all the files of one network, in their layout under `source_directory`."""
    validate_path(path)
    path, sources = list_policy_files(path)
    for source in sources:
        validate_path(source)
    require_unchanged = make_file_change_check(path, sources)
    validate_file_size(path, sum(source.stat().st_size for source in sources))
    for source in sources:
        copy = destination_directory / Path(os.path.abspath(source)).relative_to(source_directory)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(source, os.R_OK):
            raise InputError(f"The server may not read {source}.")
        shutil.copyfile(source, copy)
    require_unchanged()


def _compute_fingerprint(job: Job, job_directory: Path, policy_path: Path) -> str:
    """Hash the job's settings and the content of its policy, contract and robot, but no submitted path."""
    entries = [mjx_gauge.__version__, job["setup"], job["experiment_name"], job["step"], hash_policy_files(policy_path)]
    for path in sorted(filter(Path.is_file, job_directory.rglob("*"))):
        if not path.is_relative_to(policy_path):  # the others refer to each other by name, so their names are content
            with path.open("rb") as file:
                entries += [path.relative_to(job_directory).as_posix(), hashlib.file_digest(file, "sha256").hexdigest()]
    return hash_json(entries)
