"""A real Go2 behind the part of `Simulation`'s interface that `Go2Env` uses."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from mjx_gauge.envs.locomotion import compute_reward_and_done
from mjx_gauge.hardware.driver import Go2Driver
from mjx_gauge.physics.types import PhysicsState
from mjx_gauge.policy.contract import Contract

_compute_reward = jax.jit(
    lambda qpos, qvel, command: compute_reward_and_done(PhysicsState(qpos, qvel, qvel), command)[0]
)


class RealRobot:
    """One environment, with the index 0. Its reward, position and velocity come from leg odometry.

    Args:
        contract: The environment's.
        time_limit: Of an episode [s], or None.
        options: For `Go2Driver`.
    """

    def __init__(self, contract: Contract, time_limit: float | None, **options: Any) -> None:
        self.driver, self._max_steps = (
            Go2Driver(contract, **options),
            (time_limit or np.inf) / contract.control_dt - 1e-6,
        )
        self.commands = np.zeros((1, 3), np.float32)
        self.rngs: list[Any] = [None]  # nothing is random
        self._compute_reward(np.zeros(3), np.zeros(3))  # compiled before the robot moves

    def reset(self, env_indices: Iterable[int]) -> np.ndarray:
        """Stand in the default pose, wherever the robot is, and return the observation (1, width)."""
        self.driver.stand_up()
        return np.array([self.driver.session.observe(self.commands[0])])

    def step(self, env_indices: Iterable[int], actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, list]:
        """As `Simulation.step`. An episode is also done when the robot goes to damping."""
        session = self.driver.session
        session.apply(actions[0])
        observation = np.nan_to_num(session.observe(self.commands[0]), posinf=0, neginf=0)
        odometry, fault = session.odometry, session.connection.status.fault
        reward = (
            0.0
            if fault
            else self._compute_reward(odometry.velocity, session.connection.state["imu_state"]["gyroscope"])
        )
        info = {
            "step": session.runner.step_count,
            "fell": fault == "tilt",
            "truncated": not fault and session.runner.step_count >= self._max_steps,
            "position": np.float32([*odometry.position, odometry.height]),
            "velocity": np.float32(odometry.velocity),
            "fault": fault,
        }
        return observation[None], np.array([reward]), np.array([bool(fault) or info["truncated"]]), [info]

    def damp(self) -> None:
        """Go to damping at once, if connected."""
        if self.driver.is_connected:
            self.driver.session.connection.damp()

    def _compute_reward(self, lin_vel: np.ndarray, ang_vel: np.ndarray) -> float:
        """With the identity orientation, the world frame is the base frame of `lin_vel` and `ang_vel`."""
        qpos = np.array([0, 0, 0, 1, 0, 0, 0], np.float32)
        return float(_compute_reward(qpos, np.concatenate([lin_vel, ang_vel], dtype=np.float32), self.commands[0]))
