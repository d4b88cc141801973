"""Submitting a job from a form, with its uploaded files."""

import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile

from mjx_gauge.errors import InputError, make_unknown_name_error
from mjx_gauge.files import read_yaml
from mjx_gauge.policy.contract_resolver import CONTRACT_FILE
from mjx_gauge.policy.network.formats import SUFFIXES
from mjx_gauge.serve.job_queue import JobQueue
from mjx_gauge.serve.settings import RequestError
from mjx_gauge.serve.submission import Submission, list_encoder_files


async def submit_form(request: Request, queue: JobQueue) -> dict[str, str]:
    """Add the policy and the contract in the multipart form of `request` to `queue`, and return the reply's body."""
    async with request.form() as form:
        return await run_in_threadpool(_store_form, form, queue)


def _store_form(form: FormData, queue: JobQueue) -> dict[str, str]:
    policy_files, contract_files = (
        [file for file in form.getlist(field) if isinstance(file, UploadFile) and file.filename]
        for field in ("policy", "contract")
    )
    if unknown_fields := form.keys() - (known := [*Submission.model_fields, "policy", "contract"]):
        raise RequestError(422, str(make_unknown_name_error("field", min(unknown_fields), known)))
    fields = {name: value for name, value in form.items() if value and name in Submission.model_fields}
    if bool(policy_files) == ("model_path" in fields):
        raise RequestError(422, "Give either a policy file or a model_path.")
    if form.get("contract") and isinstance(form["contract"], str):
        raise RequestError(422, "contract takes a file. A built-in contract's name goes in task_name.")
    if contract_files and "task_name" in fields:
        raise RequestError(422, "Give either a contract file or a task_name.")
    with tempfile.TemporaryDirectory(dir=queue.store.staging_directory) as temporary_directory:
        directory = Path(temporary_directory) / "upload"
        contract_path = save_contract_files(contract_files, directory) if contract_files else None
        if contract_path:
            fields["task_name"] = str(contract_path)
        if policy_files:
            fields["model_path"] = str(save_policy_files(policy_files, directory, contract_path))
        return queue.submit(Submission.model_validate(fields), directory)


def save_policy_files(files: Sequence[UploadFile], directory: Path, contract_path: Path | None = None) -> Path:
    """Save an uploaded policy.

    Args:
        files: A policy file with whatever belongs beside it, or a directory's files.
        directory: The destination.
        contract_path: An uploaded contract, which may name some of `files` as encoders.

    Returns:
        The policy's path.
    """
    paths = _save_files(files, directory, "policy")
    candidates = paths if len(paths) == 1 else [path for path in paths if path.suffix.lower() in SUFFIXES]
    if len(candidates) > 1:  # all but one may be encoders
        contract_path = contract_path or directory / CONTRACT_FILE
        with contextlib.suppress(InputError):
            encoder_paths = [directory / file for file in list_encoder_files(read_yaml(contract_path))]
            candidates = [path for path in candidates if path not in encoder_paths] or candidates
    if len(candidates) > 1:
        names = ", ".join(path.name for path in candidates[:10])
        raise RequestError(422, f"A job takes one policy, not {names}.", "policy")
    if candidates:
        return candidates[0]
    return next((child for child in directory.iterdir() if child in _find_common_parents(paths)), directory)


def save_contract_files(files: Sequence[UploadFile], directory: Path) -> Path:
    """Save a contract or a deploy config, and for rl_sar its base.yaml. Return the contract's path."""
    paths = _save_files(files, directory, "contract")
    candidates = paths if len(paths) == 1 else [path for path in paths if path.name != "base.yaml"]
    if len(candidates) != 1:
        raise RequestError(422, "A job takes one contract file, and with it at most a base.yaml.", "contract")
    return candidates[0]


def _find_common_parents(paths: list[Path]) -> set[Path]:
    return set.intersection(*(set(path.parents) for path in paths))


def _save_files(files: Sequence[UploadFile], directory: Path, field: str) -> list[Path]:
    paths = []
    for file in files:
        parts = (file.filename or "").replace("\\", "/").split("/")
        invalid_name_error = RequestError(422, f"An upload cannot be named {file.filename!r:.200}.", field)
        if len(parts) > 32 or any(part in ("", ".", "..") or len(part.encode()) > 200 for part in parts):
            raise invalid_name_error
        if not (path := directory.joinpath(*parts)).is_relative_to(directory):  # as with a drive letter
            raise invalid_name_error
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as copy:
                shutil.copyfileobj(file.file, copy)
        except (FileExistsError, NotADirectoryError, ValueError):
            raise invalid_name_error from None
        paths.append(path)
    return paths
