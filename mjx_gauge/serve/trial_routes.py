"""The HTTP routes of a server that has a robot: trials, the live view, the confirmation and the stop button."""

import dataclasses
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import FileResponse

from mjx_gauge.serve import uploads
from mjx_gauge.serve.dependencies import depend_on_state
from mjx_gauge.serve.routes import REPORT_HEADERS
from mjx_gauge.serve.settings import RequestError
from mjx_gauge.serve.store import Job
from mjx_gauge.serve.trial_queue import TrialQueue

_PUBLIC_COLUMNS = ("task_id", "number", "status", "experiment_name", "model_path", "submitted", "ended", "error")
_MAX_LISTED_TRIALS = 200
router = APIRouter()
QueueDependency = Annotated[TrialQueue, depend_on_state("trial_queue")]


def _require_trial(task_id: str, queue: QueueDependency) -> Job:
    if not (job := queue.store.get(task_id)):
        raise RequestError(404, "There is no such trial.")
    return job


ExistingTrial = Annotated[Job, Depends(_require_trial)]


@router.get("/robot")
async def get_robot(request: Request, queue: QueueDependency) -> dict[str, Any]:
    """Return the robot's network settings and its state."""
    return {
        "network": str(queue.setup.network),
        "plan": dataclasses.asdict(queue.setup.plan),
        "max_temperature": queue.setup.limits.max_temperature,
        "warning": queue.setup.format_warning(),
        "pause_reason": queue.pause_reason,
        "trial": queue.running or None,
        "state": request.app.state.state_monitor.state,
    }


@router.post("/robot/stop")
async def stop_robot(queue: QueueDependency) -> dict[str, str]:
    """It runs on the event loop, so that it does not wait for a thread of a busy pool."""
    queue.stop_robot("The stop button was pressed.")
    return {"status": "stopped"}


@router.post("/robot/confirm")
def confirm_robot(queue: QueueDependency) -> dict[str, str]:
    """Confirm that the robot may move."""
    queue.confirm()
    return {"status": "confirmed"}


@router.post("/trials")
async def submit_trial(request: Request, queue: QueueDependency) -> dict[str, str]:
    """Queue the trial in the multipart form of `request`."""
    return await uploads.submit_form(request, queue)


@router.get("/trials")
def list_trials(queue: QueueDependency) -> list[dict[str, Any]]:
    """Return the open trials, then the most recent."""
    return [get_trial(job, queue) for job in queue.store.list_jobs(None, None, _MAX_LISTED_TRIALS)]


@router.get("/trials/{task_id}")
def get_trial(job: ExistingTrial, queue: QueueDependency) -> dict[str, Any]:
    """Return the public fields and the summary of the trial `job`."""
    has_report = (queue.store.get_result_directory(job) / "trial.html").exists()
    return {name: job[name] for name in (*_PUBLIC_COLUMNS, "summary")} | {"has_report": has_report}


@router.post("/trials/{task_id}/cancel")
def cancel_trial(job: ExistingTrial, queue: QueueDependency) -> dict[str, str]:
    """Cancel the trial `job`."""
    queue.cancel(job)
    return {"status": "cancelled"}


@router.get("/trials/{task_id}/{name:path}")
def get_trial_file(name: str, job: ExistingTrial, queue: QueueDependency) -> FileResponse:
    """Return the file `name` of the trial `job`: trial.json, trial.html or a log."""
    directory = queue.store.get_result_directory(job)
    if not (path := next((path for path in directory.rglob("[!.]*.*") if path == directory / name), None)):
        raise RequestError(404, "This trial has no such file.")
    return FileResponse(path, headers=REPORT_HEADERS)
