"""A trial in a worker process. JAX is imported lazily, since the server imports this module too."""

import math
import signal
from pathlib import Path

from mjx_gauge.hardware.planar_pose import PlanarPose
from mjx_gauge.hardware.trial.setup import TrialSetup
from mjx_gauge.results.trial_schema import TrialContent
from mjx_gauge.serve.job_results import RESULT_DIRECTORY
from mjx_gauge.serve.store import Job
from mjx_gauge.serve.tasks import run_preflight, use_cpu_only
from mjx_gauge.serve.worker import CancelledError, StatusCallback

_UPDATE_INTERVAL = 0.2  # [s]


def run_trial_job(
    job: Job, directory: Path, setup: TrialSetup, start_pose: PlanarPose, report_status: StatusCallback
) -> tuple[TrialContent, PlanarPose]:
    """Run or resume a trial. SIGTERM puts the robot in damping.

    Args:
        job: The trial's row.
        directory: Holds its policy and contract. Its RESULT_DIRECTORY receives trial.json, the report and the logs.
        setup: The server's robot.
        start_pose: As for `Trial.run`.
        report_status: Receives the pre-flight checks, the stage and the robot's position.

    Returns:
        The content of trial.json, and the robot's last pose.
    """
    use_cpu_only()
    from mjx_gauge.hardware.contract_runner import ContractRunner
    from mjx_gauge.hardware.session import ControlSession
    from mjx_gauge.hardware.trial.record import read_finished_trial
    from mjx_gauge.hardware.trial.runner import Trial, open_record

    result_directory = directory / RESULT_DIRECTORY
    if content := read_finished_trial(result_directory):  # the server ended before it could store that
        return content, start_pose
    report_status(stage="predicting")
    runner = ContractRunner(*run_preflight(job, directory, report_status))
    update_time = -math.inf

    def report_step(session: ControlSession) -> None:
        nonlocal update_time
        if (status := session.connection.status).time - update_time >= _UPDATE_INTERVAL:
            update_time = status.time
            progress = {"stage": trial.stage, "episode": record.episode_count, "time": status.time}
            report_status(**progress, mode=status.mode, pose=session.odometry.pose)

    with open_record(result_directory, runner, setup) as record:
        trial = Trial(runner, setup, record, lambda text: None)
        signal.signal(signal.SIGTERM, _cancel_once)
        report_status(stage="connecting")
        trial.run(report_step, start_pose=start_pose)
    return record.content, trial.last_pose


def _cancel_once(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise CancelledError
