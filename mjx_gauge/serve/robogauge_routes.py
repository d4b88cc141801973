"""The three HTTP routes of RoboGauge's protocol."""

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from mjx_gauge.errors import InputError
from mjx_gauge.report.robogauge import to_robogauge
from mjx_gauge.results.schema import load_results
from mjx_gauge.serve.dependencies import SupervisorDependency
from mjx_gauge.serve.job_results import get_contract_diagnosis
from mjx_gauge.serve.store import Status
from mjx_gauge.serve.submission import Submission

router = APIRouter()


@router.get("/health")
async def get_health() -> dict[str, str]:
    """On the event loop, so that it waits for no thread and no lock."""
    return {"status": "ok"}


@router.post("/submit_eval")
def submit_eval(submission: Submission, supervisor: SupervisorDependency) -> dict[str, str]:
    """Queue `submission`, and return its task id."""
    return supervisor.submit(submission)


@router.get("/get_result/{task_id:path}")
def get_result(task_id: str, supervisor: SupervisorDependency) -> JSONResponse:
    """Return the status of the job `task_id`, with its results or its error, always with HTTP status 200."""
    job = supervisor.store.get(task_id)
    reply = {"status": job["status"] if job else "not_found"}
    if job and job["status"] == Status.FINISHED:
        try:
            stored = load_results(supervisor.store.get_result_directory(job))
            # These are inside `results` too, which is all that trainers keep.
            protocol = {"protocol": stored.protocol, "protocol_version": stored.protocol_version}
            context = protocol | get_contract_diagnosis(stored)
            results = to_robogauge(stored) | {"model_path": job["model_path"]} | context
            reply |= {"step": job["step"], "results": results} | context
        except InputError as error:  # someone removed the job's directory
            reply = {"status": Status.ERROR, "error": str(error), "error_msg": str(error)}
    elif job and job["status"] in (Status.ERROR, Status.CANCELLED):  # RoboGauge has no status for the second
        reply = {"status": Status.ERROR, "error": job["error"], "error_msg": job["error_msg"]}
    return JSONResponse(reply)
