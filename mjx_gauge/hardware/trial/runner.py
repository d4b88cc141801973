"""The unattended loop: reset, run an episode, score it, and repeat."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mjx_gauge
from mjx_gauge.errors import InputError
from mjx_gauge.hardware.command_loop import Status
from mjx_gauge.hardware.command_process import ProcessSettings
from mjx_gauge.hardware.connection import RobotConnection, describe_fault
from mjx_gauge.hardware.contract_runner import ContractRunner
from mjx_gauge.hardware.go2_model import load_motor_limits
from mjx_gauge.hardware.link import Link, ProcessLink
from mjx_gauge.hardware.planar_pose import ORIGIN, PlanarPose
from mjx_gauge.hardware.session import ControlSession
from mjx_gauge.hardware.trial import reset
from mjx_gauge.hardware.trial.episode import Episode
from mjx_gauge.hardware.trial.notification import run_notify_command
from mjx_gauge.hardware.trial.plan import PATTERNS
from mjx_gauge.hardware.trial.prediction import predict_episode
from mjx_gauge.hardware.trial.record import RESET_DIRECTORY, TrialRecord
from mjx_gauge.hardware.trial.report import write_trial_report
from mjx_gauge.hardware.trial.setup import TrialSetup
from mjx_gauge.results.io import serialize_contract

MAX_RESET_ATTEMPTS = 3
MAX_SPOILED_ATTEMPTS = 5  # of one episode


class _TrialEndError(Exception):
    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status  # for `TrialRecord.set_status`


class Trial:
    """A trial that is prepared, by simulating its episodes, and has not touched the network.

    Args:
        runner: The policy.
        setup: The robot, the episodes and the safety thresholds.
        record: From `open_record`.
        report: Is given a line of text for each episode and event.

    Attributes:
        stage: What the robot is doing: predicting, connecting, resetting, resting, episode or lying_down.
    """

    def __init__(
        self, runner: ContractRunner, setup: TrialSetup, record: TrialRecord, report: Callable[[str], None]
    ) -> None:
        self._runner, self._setup, self.record, self._report = runner, setup, record, report
        self.stage = "predicting"
        predictions = record.content["predictions"]
        for pattern in list(PATTERNS)[: setup.plan.episodes]:
            if pattern not in predictions:
                predictions[pattern] = predict_episode(runner, setup, pattern)
        if (failures := self.describe_predicted_failures()) and not setup.allows_predicted_failures:
            raise InputError(
                f"{failures} Check the policy with `mjx-gauge check`, or lower --speed and --yaw-rate. To run it on "
                "the robot regardless, give --allow-predicted-failures."
            )

    @property
    def last_pose(self) -> PlanarPose:
        """Like `start_pose`, after `run` has returned."""
        return self._session.odometry.pose

    def describe_predicted_failures(self) -> str:
        """Name the simulated episodes that end early, for the person who confirms.

        Returns:
            A sentence; empty if every one lasts to its end.
        """
        statuses = {name: entry["status"] for name, entry in self.record.content["predictions"].items()}
        harmless = "finished", "stuck"
        failures = ", ".join(f"{name} ({status})" for name, status in statuses.items() if status not in harmless)
        return failures and f"In simulation, these episodes fail: {failures}."

    def run(
        self,
        on_step: Callable[[ControlSession], None] | None = None,
        link: Link | None = None,
        start_pose: PlanarPose = ORIGIN,
    ) -> None:
        """Take control of the robot, which needs a confirmation first, and run the remaining episodes.

        The record's status says how they ended, even after an exception.

        Args:
            on_step: Is called in every control step. An exception from it puts the robot in damping.
            link: Replaces the link to the setup's network.
            start_pose: The robot's pose relative to the center of the area.
        """
        record, setup, self.stage = self.record, self._setup, "connecting"
        settings = ProcessSettings(setup.network, setup.limits, load_motor_limits(), setup.connect_timeout)
        record.begin()
        status, message = "interrupted", ""
        try:
            with RobotConnection(link or ProcessLink(settings)) as connection:
                self._session = session = ControlSession(self._runner, connection)
                session.odometry.pose = start_pose
                connection.listeners.append(_require_not_stopped)
                if on_step:
                    connection.listeners.append(lambda _: on_step(session))
                while record.episode_count < setup.plan.episodes:
                    self._run_episode()
                self.stage = "lying_down"
            status = "finished"
        except _TrialEndError as end:
            status, message = end.status, str(end)
        except BaseException as error:
            status, message = ("interrupted", str(error)) if isinstance(error, Exception) else ("stopped", "")
            raise
        finally:
            if status in ("needs_person", "interrupted"):
                message += run_notify_command(
                    setup.notify_command, f"The trial in {record.directory} needs a person. {message}"
                )
            record.set_status(status, message)
            write_trial_report(record.directory, record.content)

    def _run_episode(self) -> None:
        session, record, index = self._session, self.record, self.record.episode_count
        connection, pattern = session.connection, self._setup.plan.get_pattern(index)
        for _ in range(MAX_SPOILED_ATTEMPTS):
            self._reset_robot()
            self.stage, episode = "episode", Episode(session, self._setup.plan, pattern)
            with session.record(record.get_log_path()):
                episode.run()
            self.stage, fault = "resetting", connection.status.fault
            if episode.status != "spoiled":
                return connection.run_while_waiting(functools.partial(self._add_episode, episode))
            assert fault is not None
            record.add_spoiled_attempt(fault)
            self._report(f"Episode {index} ({pattern}) is repeated: {describe_fault(fault)}.")
        raise _TrialEndError("needs_person", f"Episode {index} was spoiled {MAX_SPOILED_ATTEMPTS} times in a row.")

    def _add_episode(self, episode: Episode) -> None:
        index = self.record.episode_count
        self.record.add_episode(entry := episode.summarize())
        outcome = "success" if entry["success"] else f"no success ({entry['status']})"
        self._report(f"Episode {index} ({entry['pattern']}): {outcome}.")

    def _reset_robot(self) -> None:
        session = self._session

        def report_rest(text: str) -> None:
            self.stage = "resting"
            self._add_event("rest", text)

        for _ in range(MAX_RESET_ATTEMPTS):
            try:
                reset.rest_hot_motors(session, self._setup.limits, report_rest)
                self.stage = "resetting"
                reset.stand_up(session, self._setup.limits)
                if not reset.is_at_start(session):
                    self._return_to_start()
                return
            except reset.ResetError as error:
                session.connection.lie_down()
                self._add_event("reset_failure", message := f"The reset failed: {error}.")
        raise _TrialEndError(
            "needs_person", f"{message} That was attempt {MAX_RESET_ATTEMPTS} of {MAX_RESET_ATTEMPTS}."
        )

    def _return_to_start(self) -> None:
        failure = None
        with self._session.record(self.record.find_free_log_path(RESET_DIRECTORY)):
            try:
                reset.return_to_start(self._session, self._setup.plan)
            except reset.ResetError as error:  # `record` would end the connection
                failure = error
                self._session.connection.lie_down()
        if failure:
            raise failure

    def _add_event(self, kind: str, text: str) -> None:
        self.record.add_event(kind, text)
        self.record.save()
        self._report(text)


def open_record(directory: Path, runner: ContractRunner, setup: TrialSetup, *, overwrite: bool = False) -> TrialRecord:
    """Open the record of a new trial, or of the same trial if `directory` holds it.

    Args:
        directory: The trial's output directory.
        runner: Has the policy.
        setup: The robot, the episodes and the safety thresholds.
        overwrite: Whether to delete an earlier trial instead of resuming it.

    Returns:
        The record, which locks `directory` until its context exits.
    """
    policy, contract = runner.policy, runner.contract
    assert policy is not None
    content: dict[str, Any] = dataclasses.asdict(setup.plan) | {
        "friction": setup.friction,
        "network": str(setup.network),
        "limits": dataclasses.asdict(setup.limits),
        "policy": policy.path and str(policy.path),
        "policy_sha256": policy.sha256,
        "contract": serialize_contract(contract) | {"robot": contract.robot.name},  # its path may change
        "robot_sha256": contract.robot.sha256,
        "version": mjx_gauge.__version__,
    }
    return TrialRecord(directory, json.loads(json.dumps(content)), overwrite=overwrite)


def _require_not_stopped(status: Status) -> None:
    if status.fault and status.fault.is_permanent:
        raise _TrialEndError("stopped", f"The trial was stopped: {describe_fault(status.fault)}.")
