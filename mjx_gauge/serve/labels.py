"""The names of a job in reports, comparisons and downloads."""

from collections import Counter

from mjx_gauge.report import labels
from mjx_gauge.serve.store import Job


def get_experiment_label(job: Job) -> str:
    """Return the name of the job's experiment, or its number if it has none."""
    return job["experiment_name"] or f"job {job['number']}"


def format_unique_job_labels(jobs: list[Job]) -> list[str]:
    """Return each job's experiment and step, followed by its number if another job has the same."""
    job_labels = list(map(_format_job_label, jobs))
    counts = Counter(job_labels)
    return [
        label if counts[label] == 1 else f"{label} (job {job['number']})"
        for job, label in zip(jobs, job_labels, strict=True)
    ]


def format_download_name(job: Job, name: str) -> str:
    """Return the file name `name` prefixed with the job's experiment and step, as in trot-step-500-results.json."""
    return labels.format_download_name(_format_job_label(job), name)


def _format_job_label(job: Job) -> str:
    return labels.format_run_label(get_experiment_label(job), job["step"])
