"""A link to an EmulatedRobot in this process, in simulated time: deterministic, and without DDS."""

from mjx_gauge.hardware.command_loop import CommandLoop, Request, Status
from mjx_gauge.hardware.emulated_robot import EmulatedRobot
from mjx_gauge.hardware.go2_model import load_motor_limits
from mjx_gauge.hardware.safety import SafetyController, SafetyLimits


class SimulatedLink:
    """Runs the command loop of a real connection, with its limits, against `robot`."""

    def __init__(self, robot: EmulatedRobot, limits: SafetyLimits) -> None:
        self.robot = robot
        robot.mode = ""
        self._loop = CommandLoop(SafetyController(limits, load_motor_limits()), has_tick=True, follows_tick=False)
        self._command: bytes | None = None

    def exchange(self, request: Request | None) -> Status:
        """See `Link.exchange`."""
        while True:
            states = self.robot.step([self._command] if self._command else [])
            self._command, request = self._loop.run_cycle(self.robot.time, states, request), None
            if status := self._loop.pop_status(self.robot.time):
                return status

    def close(self) -> None:
        """Simulated time stops with the last exchange."""
