"""A contract on a connected robot: control steps, odometry and logging."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.hardware.command_loop import Status
from mjx_gauge.hardware.connection import RobotConnection
from mjx_gauge.hardware.contract_runner import ContractRunner
from mjx_gauge.hardware.odometry import Odometry
from mjx_gauge.hardware.recorder import POLICY_TOPIC, Recorder
from mjx_gauge.logs.mcap_writer import LOW_CMD_TOPIC, LOW_STATE_TOPIC


class ControlSession:
    """Joins `runner` to `connection`. After a fault, which `connection.status` has, steps have no effect.

    Args:
        runner: The contract, and any policy.
        connection: Its states update `odometry`.

    Attributes:
        observation: (observation_width,) that of the latest control step.
        action: (action_width,) likewise.
    """

    def __init__(self, runner: ContractRunner, connection: RobotConnection) -> None:
        self.runner, self.connection, self.odometry = runner, connection, Odometry()
        self.observation = self.action = np.zeros(0, np.float32)
        self._recorder: Recorder | None = None
        connection.listeners.append(self._process_status)
        self._process_status(connection.status)

    def reset(self) -> None:
        """Move to the contract's default pose, and begin an episode."""
        self.connection.stand_up(self.runner.pose)
        self.runner.reset()

    def observe(self, command: Any) -> np.ndarray:
        """Observe the latest state. Call it once a step.

        Args:
            command: (3,) vx, vy [m/s], yaw rate [rad/s]; base frame.

        Returns:
            (observation_width,) the network's input.
        """
        self.observation = self.runner.observe(self.connection.state, command)
        if self._recorder:
            self._recorder.record_signals(self.connection.status.time, command=np.array(command))
        return self.observation

    def apply(self, action: np.ndarray) -> None:
        """Send joint targets, and wait for the next control step.

        Args:
            action: (action_width,) in the order of the contract's joints.
        """
        self.action = action
        if self._recorder:
            content = {"observation": self.observation, "action": action}
            self._recorder.record_message(POLICY_TOPIC, self.connection.status.time, content)
        self.connection.send_target(self.runner.actuate(action), self.runner.contract.control_dt)

    def step(self, command: Any) -> None:
        """Run the policy for one control step, and wait for the next.

        Args:
            command: (3,) vx, vy [m/s], yaw rate [rad/s]; base frame.
        """
        self.apply(self.runner.infer(self.observe(command)))

    @contextlib.contextmanager
    def record(self, path: Path) -> Iterator[Recorder]:
        """Log every message, observation and action. An exception first ends the connection.

        Args:
            path: The MCAP file to create.

        Yields:
            The recorder, which is closed on exit.
        """
        connection = self.connection
        recorder = connection.run_while_waiting(lambda: Recorder(path, connection.status.time))
        self._recorder = recorder
        try:
            yield recorder
        except BaseException:
            connection.close(lie_down=False)
            raise
        finally:
            self._recorder = None
            recorder.close() if connection.is_closed else connection.run_while_waiting(recorder.close)

    def _process_status(self, status: Status) -> None:
        self.odometry.update(np.array([time for time, _ in status.states]), self.connection.states)
        if recorder := self._recorder:
            for entry in status.states:
                recorder.record_message(LOW_STATE_TOPIC, *entry)
            for entry in status.commands:
                recorder.record_message(LOW_CMD_TOPIC, *entry)
