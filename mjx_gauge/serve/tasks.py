"""Functions that run in worker processes. They import JAX lazily, since the server imports this module too."""

import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mjx_gauge.errors import InputError
from mjx_gauge.files import write_text
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.contract_resolver import CONTRACT_FILE
from mjx_gauge.policy.load import load_policy
from mjx_gauge.remote import plain_errors, remote_policy
from mjx_gauge.results.io import write_results
from mjx_gauge.results.schema import parse_results
from mjx_gauge.serve.job_results import RESULT_DIRECTORY, summarize_results
from mjx_gauge.serve.store import Job
from mjx_gauge.serve.worker import StatusCallback

if TYPE_CHECKING:
    from mjx_gauge.policy.policy import Policy


def evaluate_job(job: Job, directory: Path, options: dict[str, Any], report_status: StatusCallback) -> dict[str, Any]:
    """Evaluate a job and write its result.

    Args:
        job: The job's row.
        directory: Holds the job's files. Its RESULT_DIRECTORY receives the result.
        options: `batch` and `threads`, as for `evaluate`.
        report_status: Receives the stage, the progress and the pre-flight checks.

    Returns:
        The summary for the job database.
    """
    import jax

    from mjx_gauge.evaluation import evaluate
    from mjx_gauge.replay.keep import keep_worst

    def report_progress(fraction: float) -> None:
        report_status(stage="running", progress=round(fraction, 4))

    report_status(stage="pre-flight")
    policy, params = run_preflight(job, directory, report_status)
    report_status(stage="compiling")
    suite, engine = Suite.from_dict(job["setup"]["suite"]), job["setup"]["engine"]
    with plain_errors():
        content = evaluate(params, policy, suite=suite, engine=engine, progress=report_progress, **options).to_dict()
    content |= {"step": job["step"]} | ({"experiment": job["experiment_name"]} if job["experiment_name"] else {})
    result_directory = write_results(directory / RESULT_DIRECTORY, content).parent
    results = parse_results(content)
    # Otherwise the stored policy repeats any episode bit for bit, when its video is requested.
    if not job["inputs"]["policy"] or jax.default_backend() != "cpu":
        report_status(stage="keeping the worst episodes")
        try:
            with plain_errors():
                keep_worst(result_directory, results, policy, params, **options)
        except InputError as error:  # the scores are still valid
            logging.getLogger(__name__).warning("Job %d has no episodes for video: %s", job["number"], error)
    return summarize_results(results)


def run_preflight(job: Job, directory: Path, report_status: StatusCallback) -> tuple["Policy", Any]:
    """Load a job's policy, and run it on one observation.

    Args:
        job: The job.
        directory: The job's directory.
        report_status: Is called with the checks so far.

    Returns:
        The policy and its weights.
    """
    import jax
    import numpy as np

    inputs, checks, contract = job["inputs"], [], None
    path = directory / inputs["policy"] if inputs["policy"] else None

    def record_check(passed: bool, text: str) -> None:
        checks.append({"passed": passed, "text": text})
        report_status(preflight=list(checks))

    try:
        if "contract_name" in inputs:
            contract = load_contract(directory / CONTRACT_FILE)
            contract = dataclasses.replace(contract, name=inputs["contract_name"], source=inputs["contract_source"])
        # Without the cache of networks, which would keep the weights after the job is deleted.
        policy, params = load_policy(path, contract) if path else remote_policy(job["model_path"], contract)
        contract = policy.contract
        record_check(
            True, f"Contract {contract.name}: robot {contract.robot.name} at {1 / contract.control_dt:.4g} Hz."
        )
        record_check(True, f"The policy takes its observation: {contract.format_width_sum()}.")
        if path:  # `remote_policy` has already tested this
            zeros = np.zeros(contract.observation_width, np.float32)
            action, _ = jax.jit(_infer_first_step, static_argnums=0)(policy, params, zeros)
            if not np.isfinite(action).all():
                raise InputError(f"{path} gives an action that is not finite for an observation of zeros.")
        record_check(True, f"It gives {contract.action_width} finite actions for an observation of zeros.")
    except InputError as error:
        # Submitters know their own files, not the copies.
        cause = str(error).replace(str(path or job["model_path"]), job["model_path"])
        cause = cause.replace(str(directory / CONTRACT_FILE), inputs.get("contract_source", ""))
        record_check(False, cause := cause.replace("with --contract", "in task_name"))
        raise InputError(cause) from error
    return policy, params


def _infer_first_step(policy: "Policy", params: Any, observation: Any) -> Any:
    return policy.infer(params, observation, policy.initial_state(params).carry)


def make_report(directory: Path, experiment: str, step: int, report_status: StatusCallback) -> None:
    """Write the report of the result in `directory`, titled with `experiment` and `step`."""
    use_cpu_only()
    from mjx_gauge.report.page import write_report

    write_report(directory, experiment=experiment, step=step)


def make_comparison(directories: list[Path], labels: list[str], path: Path, report_status: StatusCallback) -> None:
    """Write the comparison of the results in `directories`, which have `labels`, to `path`."""
    use_cpu_only()
    from mjx_gauge.report.comparison_page import Comparison

    write_text(path, Comparison(directories, labels).render_html())


def make_video(directory: Path, episode: str, path: Path, report_status: StatusCallback) -> None:
    """Write the video of `episode` of the result in `directory` to `path`."""
    use_cpu_only()
    from mjx_gauge.replay.video import save_video

    save_video(directory, episode, path)


def use_cpu_only() -> None:
    """Avoid the accelerator, whose memory the evaluation worker holds."""
    import jax

    jax.config.update("jax_platforms", "cpu")
