"""The emulated Go2 as a function of simulated time: LowCmds and RPCs in, LowStates out. It does no I/O."""

import collections
import dataclasses
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.hardware import topics
from mjx_gauge.hardware.emulated_body import EmulatedBody, Scene
from mjx_gauge.hardware.injected_faults import FaultSchedule
from mjx_gauge.hardware.low_level import BUTTONS, LYING_POSE, MOTOR_COUNT, POSE_KD, POSE_KP
from mjx_gauge.logs.unitree_messages import IDLE_POSITION, IDLE_VELOCITY, LOW_CMD, LOW_STATE
from mjx_gauge.world.model_settings import PHYSICS_DT

STANDING_POSE = np.tile([0.0, 0.67, -1.3], 4)  # [rad] of the built-in controller
_BUILT_IN_SPEED = 1.5  # [rad/s] of its targets
_SETTLE_DURATION = 0.4  # [s] before time 0
_HOT_MOTOR = 1  # the front right thigh
_NOT_IMPLEMENTED = 3203  # an RPC status
_STICK_OFFSETS = {20: (0, 1), 4: (1, -1), 8: (2, -1)}  # ly, lx, rx in `wireless_remote`: the command's axis and sign


class _Delayed(NamedTuple):
    due_step: int
    content: Any


@dataclasses.dataclass
class CommandCounts:
    """The number of LowCmds with each outcome."""

    applied: int = 0
    dropped: int = 0  # by an injected fault
    bad_crc: int = 0
    invalid: int = 0  # a wrong `head`, or a value that is not finite
    takeovers: int = 0  # times that one arrived while the built-in controller was active


class EmulatedRobot:
    """The motors keep the last valid command indefinitely, which is the least safe behaviour that a robot could have.

    Args:
        scene: What is emulated.
        is_standing: Whether the built-in controller stands at the start, instead of lying.
        seed: Of the dropped packets.

    Attributes:
        mode: The name of the built-in controller; empty once it is released.
        sticks: (3,) a velocity command for the remote's sticks, each of which ends at 1.
        last_state: The CDR of the latest LowState, before any injected packet fault.
        last_commands: The CDR of each valid LowCmd that arrived in the latest step.
    """

    def __init__(self, scene: Scene, *, is_standing: bool = False, seed: int = 0) -> None:
        self.body, self.faults, self.counts = EmulatedBody(scene), FaultSchedule(), CommandCounts()
        self.mode, self.sticks, self.step_count = "normal", np.zeros(3), 0
        self.first_command_time: float | None = None
        self.last_state, self.last_commands = b"", list[bytes]()
        self._rng = np.random.default_rng(seed)
        self._inbound, self._outbound, self._motor_queue = (collections.deque[_Delayed]() for _ in range(3))
        self._built_in_goal = self._built_in_target = STANDING_POSE if is_standing else LYING_POSE
        self._motor_command = np.zeros((5, MOTOR_COUNT))  # target, velocity, kp, kd, feedforward
        self.body.reset_pose(self._built_in_goal)
        for _ in range(round(_SETTLE_DURATION / PHYSICS_DT)):
            self.body.step(self._compute_torque())

    @property
    def time(self) -> float:
        """The simulated time [s]."""
        return self.step_count * PHYSICS_DT

    def step(self, commands: Iterable[bytes]) -> list[bytes]:
        """Advance by PHYSICS_DT.

        Args:
            commands: The CDR of each LowCmd that was sent since the last step.

        Returns:
            The CDR of each LowState that is due: one, unless a fault drops or delays it.
        """
        faults = self.faults.advance(self.time, self.first_command_time)
        if "upright" in faults:
            self.body.reset_pose(LYING_POSE)
        self.last_commands = []
        for cdr in commands:
            self.counts.dropped += not self._transmit(self._inbound, cdr, faults)
        for cdr in self._pop_due(self._inbound):
            self._receive_command(cdr)
        if due_commands := self._pop_due(self._motor_queue):
            self._motor_command = due_commands[-1]
        self.body.step(self._compute_torque(), faults.get("push", 0.0))
        self.step_count += 1
        self.last_state = self._encode_state(faults)
        self._transmit(self._outbound, self.last_state, faults)
        return self._pop_due(self._outbound)

    def handle_request(self, service: topics.Service, request: topics.RpcRequest) -> topics.RpcResponse | None:
        """Answer an RPC. The sport service is part of the built-in controller, and is silent once that is released."""
        response = topics.RpcResponse(request.request_id, request.api_id)
        match service, request.api_id:
            case topics.MOTION_SWITCHER, topics.CHECK_MODE:
                return response._replace(data=json.dumps({"form": "0", "name": self.mode}))
            case topics.MOTION_SWITCHER, topics.RELEASE_MODE:
                self.mode = ""
            case topics.MOTION_SWITCHER, topics.SELECT_MODE:
                self.mode, self._built_in_target, self._built_in_goal = "normal", self.body.joint_pos, LYING_POSE
                self._motor_command = np.zeros_like(self._motor_command)
            case topics.SPORT, _ if not self.mode:
                return None
            case topics.SPORT, topics.STAND_UP | topics.STAND_DOWN:
                self._built_in_goal = STANDING_POSE if request.api_id == topics.STAND_UP else LYING_POSE
            case _:
                return response._replace(status=_NOT_IMPLEMENTED)
        return response

    def _transmit(self, queue: collections.deque, cdr: bytes, faults: dict[str, Any]) -> bool:
        """Queue a packet unless it is dropped. The queue keeps the packets' order."""
        if is_kept := not faults.get("drop") or self._rng.random() >= faults["drop"]:
            queue.append(_Delayed(self.step_count + round(faults.get("delay", 0) / PHYSICS_DT), cdr))
        return is_kept

    def _pop_due(self, queue: collections.deque) -> list[Any]:
        due = []
        while queue and queue[0].due_step <= self.step_count:
            due.append(queue.popleft().content)
        return due

    def _receive_command(self, cdr: bytes) -> None:
        message = LOW_CMD.decode(cdr)
        if message["crc"] != LOW_CMD.compute_crc(message):
            self.counts.bad_crc += 1
            return
        motors = message["motor_cmd"][:MOTOR_COUNT]
        command = np.array([motors[field] for field in ("q", "dq", "kp", "kd", "tau")], float)
        if message["head"].tobytes() != b"\xfe\xef" or not np.isfinite(command).all():
            self.counts.invalid += 1
            return
        command[2, motors["q"] == np.float32(IDLE_POSITION)] = 0
        command[3, motors["dq"] == np.float32(IDLE_VELOCITY)] = 0
        command[:, motors["mode"] == 0] = 0
        self.counts.applied += 1
        self.counts.takeovers += bool(self.mode)
        self.mode = ""
        self.first_command_time = self.time if self.first_command_time is None else self.first_command_time
        self.last_commands.append(cdr)
        latency_steps = round(self.body.scene.robot.latency / PHYSICS_DT)
        self._motor_queue.append(_Delayed(self.step_count + latency_steps, command))

    def _compute_torque(self) -> np.ndarray:
        if self.mode:
            max_change = _BUILT_IN_SPEED * PHYSICS_DT
            target = np.clip(
                self._built_in_goal, self._built_in_target - max_change, self._built_in_target + max_change
            )
            self._built_in_target = target
            return POSE_KP * (target - self.body.joint_pos) - POSE_KD * self.body.joint_vel
        target, velocity, kp, kd, feedforward = self._motor_command
        return feedforward + kp * (target - self.body.joint_pos) + kd * (velocity - self.body.joint_vel)

    def _encode_state(self, faults: dict[str, Any]) -> bytes:
        state = self.body.read_state()
        state["tick"] = round(self.time * 1000) % 2**32
        if "hot-motor" in faults:
            temperatures = state["motor_state"]["temperature"]
            temperatures[_HOT_MOTOR] = max(temperatures[_HOT_MOTOR], faults["hot-motor"])
        if "low-battery" in faults:
            state["bms_state"]["soc"] = min(state["bms_state"]["soc"], faults["low-battery"])
        remote = state["wireless_remote"]
        if "button" in faults:
            remote[2:4].view("<u2")[0] = 1 << BUTTONS.index(faults["button"])
        for offset, (axis, sign) in _STICK_OFFSETS.items() if self.sticks.any() else ():
            remote[offset : offset + 4].view("<f4")[0] = max(-1.0, min(1.0, sign * self.sticks[axis]))
        state["crc"] = LOW_STATE.compute_crc(state)
        return LOW_STATE.encode(state)
