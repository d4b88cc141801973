"""The HTTP routes of the dashboard: uploads, jobs, reports, videos and curves."""

import json
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse

import mjx_gauge
from mjx_gauge.policy.contract_resolver import list_builtin_contracts
from mjx_gauge.report.entries import MAX_ENTRIES
from mjx_gauge.results.io import REPORT_FILE, RESULTS_FILE, read_results
from mjx_gauge.serve import uploads
from mjx_gauge.serve.dependencies import (
    ExistingJob,
    FinishedJob,
    RendererDependency,
    SupervisorDependency,
    require_finished_job,
    require_job,
)
from mjx_gauge.serve.labels import format_download_name
from mjx_gauge.serve.settings import RequestError
from mjx_gauge.serve.store import Status

# A report contains submitted text, so it is sandboxed outside the dashboard's origin and can load nothing.
_REPORT_CSP = "sandbox allow-scripts allow-downloads; default-src data: blob: 'unsafe-inline'; frame-ancestors 'none'"
REPORT_HEADERS = {"Content-Security-Policy": _REPORT_CSP}
router = APIRouter()


@router.get("/server")
def get_server_info(supervisor: SupervisorDependency) -> dict[str, Any]:
    """Return the server's version and settings."""
    settings = supervisor.settings
    return {
        "version": mjx_gauge.__version__,
        "engine": settings.engine,
        "suite": settings.suite,
        "contracts": list_builtin_contracts(),
        "max_upload_mb": settings.max_upload_mb,
        "worker_pid": supervisor.worker.pid,
        "has_robot": settings.trial_setup is not None,
    }


@router.post("/jobs")
async def submit_form(request: Request, supervisor: SupervisorDependency) -> dict[str, str]:
    """Queue the job in the multipart form of `request`, and return its task id."""
    return await uploads.submit_form(request, supervisor)


@router.get("/jobs")
def list_jobs(
    supervisor: SupervisorDependency,
    experiment_name: str | None = None,
    status: Status | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
    offset: Annotated[int, Query(ge=0, lt=2**53)] = 0,
) -> JSONResponse:
    """Return a page of jobs, as in `Store.list_jobs`, with the number in each status."""
    jobs = supervisor.store.list_jobs(experiment_name, status, limit, offset)
    totals = {"counts": supervisor.store.count_by_status(), "results_revision": supervisor.store.get_results_revision()}
    return JSONResponse(totals | {"jobs": list(map(supervisor.describe_job, jobs))})


@router.get("/jobs/{task_id}")
def get_job(job: ExistingJob, supervisor: SupervisorDependency) -> dict[str, Any]:
    """Return the description of `job`."""
    return supervisor.describe_job(job)


@router.post("/jobs/{task_id}/cancel")
def cancel_job(job: ExistingJob, supervisor: SupervisorDependency) -> dict[str, str]:
    """Cancel `job`, which must not have ended."""
    supervisor.cancel(job)
    return {"status": Status.CANCELLED}


@router.post("/jobs/{task_id}/restore")
def restore_job(job: ExistingJob, supervisor: SupervisorDependency) -> dict[str, str]:
    """Queue the cancelled `job` again."""
    if not supervisor.store.restore(job):
        raise RequestError(409, "Only a cancelled job can be restored.")
    supervisor.notify(job)
    return {"status": Status.PENDING}


@router.delete("/jobs/{task_id}")
def delete_job(job: ExistingJob, supervisor: SupervisorDependency, renderer: RendererDependency) -> dict[str, str]:
    """Delete `job`, which must have stopped, and its files."""
    if not job["ended"] or job["task_id"] == supervisor.running.get("task_id"):
        raise RequestError(409, "Only a job that has stopped can be deleted. Cancel it first.")
    supervisor.store.delete(job)
    renderer.discard_comparisons(job["task_id"])
    return {"status": "deleted"}


@router.get("/jobs/{task_id}/results.json")
def get_results_file(job: FinishedJob, supervisor: SupervisorDependency) -> FileResponse:
    """Return the results.json of `job`, as a download."""
    directory = supervisor.store.get_result_directory(job)
    read_results(directory)  # so that a missing or damaged file gets its message
    return _make_file_response(directory / RESULTS_FILE, format_download_name(job, RESULTS_FILE))


@router.get("/jobs/{task_id}/report")
async def get_report(job: FinishedJob, renderer: RendererDependency) -> FileResponse:
    """Return the HTML report of `job`, rendered on first use."""
    return _make_file_response(await renderer.get_report(job), format_download_name(job, REPORT_FILE), REPORT_HEADERS)


@router.get("/compare")
async def get_comparison(
    task_ids: Annotated[list[str], Query(alias="job")], supervisor: SupervisorDependency, renderer: RendererDependency
) -> FileResponse:
    """The page of `mjx-gauge compare` for finished jobs. The first is the baseline."""
    if not 2 <= len(task_ids) <= MAX_ENTRIES or len(set(task_ids)) < len(task_ids):
        raise RequestError(422, f"A comparison takes 2 to {MAX_ENTRIES} different jobs.", "job")
    jobs = [require_finished_job(await run_in_threadpool(require_job, task_id, supervisor)) for task_id in task_ids]
    filename = format_download_name(jobs[0], "comparison.html")
    return _make_file_response(await renderer.get_comparison(jobs), filename, REPORT_HEADERS)


@router.get("/jobs/{task_id}/videos/{index}")
async def get_video(index: int, job: FinishedJob, renderer: RendererDependency) -> FileResponse:
    """Return the video of the stored episode `index` of `job`, rendered on first use."""
    if index not in range(len(episodes := job["summary"]["episodes"])):
        raise RequestError(404, f"This job kept {len(episodes)} episodes, numbered from 0.")
    episode = episodes[index]["name"]
    path = await renderer.get_video(job, episode, index)
    return _make_file_response(path, format_download_name(job, f"{episode}.mp4"))


def _make_file_response(path: Path, filename: str, headers: dict[str, str] | None = None) -> FileResponse:
    """A browser displays the file, and uses `filename` if it is saved."""
    return FileResponse(path, headers=headers, filename=filename, content_disposition_type="inline")


@router.get("/experiments")
def list_experiments(supervisor: SupervisorDependency) -> JSONResponse:
    """Scores by step. Jobs with different contracts, robots, suites, protocols or engines never share a curve."""
    curves: dict[str, dict[str, Any]] = {}
    for job in supervisor.store.list_jobs(None, Status.FINISHED, limit=-1):
        identity: dict[str, Any] = {"experiment_name": job["experiment_name"], **job["setup"]}
        identity["content_hashes"] = job["summary"].get("content_hashes")
        empty_curve: dict[str, Any] = identity | {"contract_name": job["summary"].get("contract_name"), "points": []}
        curve = curves.setdefault(json.dumps(identity, sort_keys=True), empty_curve)
        point = {name: job[name] for name in ("step", "task_id", "number")}
        curve["points"].append(point | {"scores": job["summary"]["scores"]})
    for curve in curves.values():
        curve["points"].sort(key=lambda point: (point["step"], point["number"]))
    return JSONResponse(list(curves.values()))
