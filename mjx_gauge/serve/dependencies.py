"""The FastAPI dependencies that give the routes the server's state, and the job that a request names."""

from typing import Annotated, Any

from fastapi import Depends, Request

from mjx_gauge.serve.artifacts import ArtifactRenderer
from mjx_gauge.serve.settings import RequestError
from mjx_gauge.serve.store import Job, Status
from mjx_gauge.serve.supervisor import JobSupervisor


def depend_on_state(name: str) -> Any:
    """Return a dependency on the attribute `name` of `app.state`. It is resolved on the event loop."""

    async def get_attribute(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(get_attribute)


SupervisorDependency = Annotated[JobSupervisor, depend_on_state("supervisor")]
RendererDependency = Annotated[ArtifactRenderer, depend_on_state("renderer")]


def require_job(task_id: str, supervisor: SupervisorDependency) -> Job:
    """Return the job `task_id`, or raise a 404 error."""
    if not (job := supervisor.store.get(task_id)):
        raise RequestError(404, "This job has been deleted, or its link is from another server.")
    return job


ExistingJob = Annotated[Job, Depends(require_job)]


def require_finished_job(job: ExistingJob) -> Job:
    """Return `job`, or raise a 409 error if it has no result."""
    if job["status"] != Status.FINISHED:
        raise RequestError(409, f"This job has no result: its status is {job['status']}.")
    return job


FinishedJob = Annotated[Job, Depends(require_finished_job)]
