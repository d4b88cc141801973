"""One episode: running its commands, deciding its outcome and scoring it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.gauge.stuck import MIN_PROGRESS_RATIO
from mjx_gauge.hardware.command_loop import Status
from mjx_gauge.hardware.go2_model import load_motor_limits
from mjx_gauge.hardware.low_level import COMMAND_PERIOD, get_motor_values, get_temperatures
from mjx_gauge.hardware.odometry import MIN_WALKING_HEIGHT
from mjx_gauge.hardware.safety import Fault
from mjx_gauge.hardware.session import ControlSession
from mjx_gauge.hardware.trial.plan import TrialPlan
from mjx_gauge.logs.robot_log import hold_values
from mjx_gauge.logs.scoring import score_log
from mjx_gauge.logs.unitree_log import convert_messages
from mjx_gauge.logs.unitree_messages import LOW_STATE
from mjx_gauge.results.trial_schema import TrialEpisode

MIN_PROGRESS = 0.5  # of the commanded distance or angle, each way, for a success
EFFORT_BIN_COUNT = 10
_STOP_DURATION = 0.3  # [s]
_COLLAPSE_DURATION = 0.5  # [s] below MIN_WALKING_HEIGHT that count as a fall
_POLICY_FAULTS = {Fault.TILT: "fell", Fault.NON_FINITE_ACTION: "non_finite_action"}


class Episode:
    """Runs one episode on a standing robot.

    Args:
        session: The robot and the policy.
        plan: The area and the speeds.
        pattern: A key of PATTERNS.
        read_ground_truth: Returns the channels of a RobotLog that LowState lacks; by default none.

    Attributes:
        status: After `run`: finished, fell, left_area, non_finite_action, or spoiled by the robot's fault.
            `summarize` reports one that finished without progress as stuck.
    """

    def __init__(
        self,
        session: ControlSession,
        plan: TrialPlan,
        pattern: str,
        read_ground_truth: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self._session, self._plan, self._pattern, self._read_ground_truth = session, plan, pattern, read_ground_truth
        self._schedule = plan.make_schedule(pattern, session.runner.contract.control_dt)
        self.status = "spoiled"
        self._states: list[tuple[float, bytes]] = []
        self._periods: list[float] = []
        self._step_times: list[float] = []
        self._signals: list[dict[str, Any]] = []  # at the end of each step
        self._yaw_rates: list[float] = []

    def run(self) -> None:
        """Run to the end or the first failure. The robot then holds its default pose, or is in damping."""
        session, connection = self._session, self._session.connection
        session.runner.reset()
        self._states += connection.status.states[-1:]
        self._step_times.append(connection.status.time)
        connection.listeners.append(self._collect_messages)
        self.status = self._run_steps()
        connection.listeners.remove(self._collect_messages)
        if self.status == "left_area":  # holding a pose in mid-stride could tip the robot over
            for _ in range(round(_STOP_DURATION / session.runner.contract.control_dt)):
                session.step(np.zeros(3))
        if not connection.status.fault:
            connection.damp() if self.status == "fell" else session.reset()

    def summarize(self) -> TrialEpisode:
        """Return the episode's entry in trial.json. It takes too long for a control step."""
        contract, (commands, return_step) = self._session.runner.contract, self._schedule
        times, states = np.array([time for time, _ in self._states]), [cdr for _, cdr in self._states]
        log, step_times = convert_messages(times, records := LOW_STATE.decode_all(states)), np.array(self._step_times)
        signals = {name: np.array([row[name] for row in self._signals]) for name in self._signals[0]}
        channels: dict[str, Any] = {name: hold_values(step_times[1:], rows, log.time) for name, rows in signals.items()}
        channels["command"] = hold_values(step_times[:-1], commands, log.time)
        scores = score_log(dataclasses.replace(log, **channels), contract.robot, pose=list(contract.robot_pose))

        velocities = np.column_stack([signals["lin_vel"][:, :2], self._yaw_rates]) * np.diff(step_times)[:, None]
        outward = commands[:return_step].sum(axis=0) * contract.control_dt
        progress = [
            float(np.nan_to_num(sign * part.sum(axis=0) @ outward / (outward @ outward)))
            for sign, part in ((1, velocities[:return_step]), (-1, velocities[return_step:]))
        ]
        effort = np.abs(get_motor_values(records, "tau_est")) / load_motor_limits().torque
        return {
            "pattern": self._pattern,
            # An episode is too short for the benchmark's STUCK_DISTANCE, so each segment is judged as a whole.
            "status": "stuck" if self.status == "finished" and min(progress) < MIN_PROGRESS_RATIO else self.status,
            "success": self.status == "finished" and min(progress) >= MIN_PROGRESS,
            "progress": progress,
            "duration": scores.duration,
            "metrics": scores.metrics,
            "missing": scores.missing,
            "effort_histogram": np.histogram(np.minimum(effort, 1), EFFORT_BIN_COUNT, (0, 1))[0].tolist(),
            "max_temperature": int(get_temperatures(records).max()),
            "jitter_p99": float(np.percentile(np.abs(np.subtract(self._periods, COMMAND_PERIOD)), 99)),
        }

    def _run_steps(self) -> str:
        session, connection, odometry = self._session, self._session.connection, self._session.odometry
        upright_time = connection.status.time
        for command in self._schedule.commands:
            heading = odometry.heading
            session.step(command)
            now = connection.status.time
            # A prediction uses odometry too, so that the estimate's bias is not taken for a difference from the robot.
            signals = self._read_ground_truth() | {"lin_vel": odometry.velocity}
            self._signals.append({name: value for name, value in signals.items() if name != "position"})
            self._yaw_rates.append((odometry.heading - heading) / max(now - self._step_times[-1], COMMAND_PERIOD))
            self._step_times.append(now)
            upright_time = now if odometry.height > MIN_WALKING_HEIGHT else upright_time
            if connection.status.fault:
                return _POLICY_FAULTS.get(connection.status.fault, "spoiled")
            if now - upright_time > _COLLAPSE_DURATION:
                return "fell"
            if not self._plan.contains(odometry.position):
                return "left_area"
        return "finished" if upright_time == now else "fell"

    def _collect_messages(self, status: Status) -> None:
        self._states += status.states
        self._periods += status.periods
