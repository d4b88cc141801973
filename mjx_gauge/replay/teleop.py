"""Keyboard teleoperation of one robot."""

import functools
import queue
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_gauge.gauge.episode import Status, episode, table
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.suite import Protocol
from mjx_gauge.policy.policy import Policy
from mjx_gauge.world.height_table import HeightFieldSet
from mjx_gauge.world.terrain import Terrain

# GLFW's key codes. MuJoCo's viewer binds every letter and digit.
UP, DOWN, LEFT, RIGHT, COMMA, PERIOD, SPACE, ENTER = 265, 264, 263, 262, 44, 46, 32, 257
HELP = {
    "Up, Down": "forward, back",
    "Left, Right": "turn",
    "Comma, Period": "sideways",
    "Space": "stop",
    "Enter": "restart",
}
_COMMAND_INCREMENTS = {
    UP: (0, 0.25),
    DOWN: (0, -0.25),
    COMMA: (1, 0.25),
    PERIOD: (1, -0.25),
    LEFT: (2, 0.5),
    RIGHT: (2, -0.5),
}
_MAX_COMMAND = 3.0  # [m/s] or [rad/s]
_EPISODE_DURATION = 1e6  # [s]


class TeleopState(NamedTuple):
    qpos: np.ndarray  # (nq,)
    lin_vel: np.ndarray  # (3,) [m/s]; base frame
    yaw_rate: float  # [rad/s]


class KeyboardTeleop:
    """The benchmark's own control step, with its noise and delay, on the mujoco engine. A fall restarts it.

    Args:
        policy: The network and its contract.
        params: Its weights.
        protocol: The benchmark's rules, such as `suite.rules`.
        terrain: The terrain.
        level: Its level; None for a terrain without levels.
        episode_options: Arguments of `episode`: friction, payload and at_search_spawn.
    """

    def __init__(
        self,
        policy: Policy,
        params: Any,
        protocol: Protocol,
        terrain: Terrain,
        level: int | None,
        **episode_options: Any,
    ) -> None:
        rig = Rig(policy, protocol, engine="mujoco")
        self.control_dt = policy.contract.control_dt
        self.command = np.zeros(3, np.float32)  # vx, vy [m/s], yaw rate [rad/s]; base frame
        self.falls = 0
        self._keys: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._params = jax.device_put(params, rig.devices[0])
        self._episodes = table(
            [episode(("play",), sequence(Phase(_EPISODE_DURATION)), terrain, level, **episode_options)]
        )
        height_table = HeightFieldSet.from_surfaces(self._episodes.domain_params.surface).get_table()
        reset = functools.partial(rig.stepper.reset, height_table=height_table)
        initial_state = jax.jit(jax.vmap(reset, (None, 0)))(self._params, self._episodes)
        self._initial_state = self._state = jax.device_put(initial_state, rig.devices[0])
        # Ahead of time, so that nothing compiles once the window is open.
        step = jax.jit(functools.partial(rig.stepper.step, height_table=height_table))
        self._step = step.lower(self._params, self._episodes, self._initial_state).compile()

    def press_key(self, key: int) -> None:
        """Queue a key for the next step. Safe to call from the viewer's thread.

        Args:
            key: GLFW's code. One that HELP does not list is ignored.
        """
        self._keys.put(key)

    def step(self) -> TeleopState:
        """Apply the queued keys, and take one control step.

        Returns:
            The state to draw; after a fall, the initial one.
        """
        while not self._keys.empty():
            self._handle_key(self._keys.get())
        goal = self._episodes.goal._replace(command=np.tile(self.command, (*self._episodes.goal.command.shape[:2], 1)))
        self._state, frame = self._step(self._params, self._episodes._replace(goal=goal), self._state)
        status, velocity = jax.device_get((frame.status, frame.lin_vel))
        if status[0] != Status.RUNNING:  # return the initial state, since a diverged state cannot be rendered
            self.falls += 1
            self._handle_key(ENTER)
            velocity = np.zeros_like(velocity)
        physics = jax.device_get(self._state.physics)
        return TeleopState(physics.qpos[0], velocity[0], float(physics.qvel[0, 5]))

    def _handle_key(self, key: int) -> None:
        if key in _COMMAND_INCREMENTS:
            axis, increment = _COMMAND_INCREMENTS[key]
            self.command[axis] = np.clip(self.command[axis] + increment, -_MAX_COMMAND, _MAX_COMMAND)
        if key in (SPACE, ENTER):
            self.command[:] = 0
        if key == ENTER:
            self._state = self._initial_state
