"""Runs a policy on a real Go2."""

import sys
from typing import Any

import numpy as np

from mjx_gauge.closable import Closable
from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.hardware.command_process import ProcessSettings
from mjx_gauge.hardware.connection import RobotConnection, require_confirmation
from mjx_gauge.hardware.contract_runner import ContractRunner
from mjx_gauge.hardware.dds import require_dds
from mjx_gauge.hardware.go2_model import load_motor_limits
from mjx_gauge.hardware.link import ProcessLink
from mjx_gauge.hardware.network import CONNECT_TIMEOUT, resolve_network
from mjx_gauge.hardware.safety import RobotError, SafetyLimits
from mjx_gauge.hardware.session import ControlSession
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.policy import Policy
from mjx_gauge.validation import validate_bool, validate_float, validate_floats


class Go2Driver(Closable):
    """Validates and compiles `policy`. It opens no socket until `stand_up`, after a confirmation.

    As a context manager, it lies down at a normal exit, and goes to damping on an exception or Ctrl-C.

    Args:
        policy: From `load_policy`; or only a contract, for a caller that computes actions and uses `session`.
        params: The policy's parameters.
        robot_ip: The robot's address, which selects the network interface.
        interface: The interface's name, instead of or as well as `robot_ip`.
        domain: The DDS domain; by default 0, or 1 on loopback.
        limits: The safety thresholds.
        confirm: True states that the robot may move. Otherwise `stand_up` asks at the terminal.
        connect_timeout: For each step of finding the robot and releasing its built-in controller [s]; by default 10.
    """

    def __init__(
        self,
        policy: Policy | Contract,
        params: Any = None,
        *,
        robot_ip: str | None = None,
        interface: str | None = None,
        domain: int | None = None,
        limits: SafetyLimits | None = None,
        confirm: bool = False,
        connect_timeout: float | None = None,
    ) -> None:
        require_dds()
        if not isinstance(limits := SafetyLimits() if limits is None else limits, SafetyLimits):
            raise InputError(f"limits should be a SafetyLimits, not {quote_value(limits)}.")
        timeout = validate_float(
            CONNECT_TIMEOUT if connect_timeout is None else connect_timeout, "connect_timeout", 0.1, 3600
        )
        self.settings = ProcessSettings(
            resolve_network(robot_ip, interface, domain), limits, load_motor_limits(), timeout
        )
        self._is_confirmed = validate_bool(confirm, "confirm")
        self.runner = ContractRunner(policy, params)
        self._session: ControlSession | None = None

    @property
    def is_connected(self) -> bool:
        return self._session is not None and not self._session.connection.is_closed

    @property
    def session(self) -> ControlSession:
        """The connected robot, with its latest state and odometry."""
        if self._session is None:
            raise RobotError("The robot is not connected. Call stand_up, or an environment's reset, first.")
        return self._session

    def stand_up(self) -> None:
        """Connect if this is the first call, move to the default pose, and begin an episode.

        Raises:
            RobotError: The robot cannot be reached, or a fault keeps it in damping.
        """
        if self._session is None:
            warning = f"The Go2 on {self.settings.network} will stand up and move."
            require_confirmation(warning, self._is_confirmed, "confirm=True")
            self._session = ControlSession(self.runner, RobotConnection(ProcessLink(self.settings)))
        self._session.reset()
        self._session.connection.require_no_fault()

    def step(self, vx: float = 0.0, vy: float = 0.0, yaw_rate: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Run the policy for one control step, and wait for the next.

        Args:
            vx, vy: The command, forwards and to the left [m/s].
            yaw_rate: The command, anticlockwise [rad/s].

        Returns:
            The observation (observation_width,) and the action (action_width,).

        Raises:
            RobotError: The robot has gone to damping. `session.connection.status.fault` says why.
        """
        session = self.session
        try:
            session.step(validate_floats([vx, vy, yaw_rate], "The command", 3))
        except BaseException:
            self.close()
            raise
        session.connection.require_no_fault()
        return session.observation, session.action

    def close(self) -> None:
        """Disconnect permanently, after lying down gradually, or damping at once if an exception is being handled."""
        if self._session:
            self._session.connection.close(lie_down=sys.exception() is None)
