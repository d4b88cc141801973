"""One Go2, simulated or real, behind rfx's Gym-style interface."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mjx_gauge.envs.base import BaseEnv, Box
from mjx_gauge.envs.locomotion import Locomotion
from mjx_gauge.envs.simulation import SimConfig, Simulation, validate_actions
from mjx_gauge.errors import InputError
from mjx_gauge.validation import validate_float, validate_int, validate_keys

MAX_SEED = 2**53


class Go2Env(BaseEnv):
    """A Go2 that is rewarded for following a velocity command, until it falls.

    Joints are in the order FR, FL, RR, RL, each hip, thigh, calf. The action is 12 values from -1 to 1, and the joint
    targets are `DEFAULT_STANDING + action_scale * action`, within the limits. The observation is unscaled: joint
    positions 12, joint velocities 12, base angular velocity 3, projected gravity 3, command 3, last action 12, clock 3.

    Args:
        sim: False drives a real or emulated Go2, which the first `reset` connects to. See docs/hardware.md.
        sim_config: A SimConfig, or a mapping of its fields. A real robot uses only `time_limit`.
        robot_ip: The real robot's address.
        control_dt: [s] a multiple of the 2 ms physics step.
        action_scale: [rad]
        seed: Of the spawn and the noise. By default every run differs.
        interface, domain, limits, confirm, connect_timeout: For a real robot, as in `hardware.Go2Driver`.
    """

    JOINT_LIMITS_LOW = np.tile([-0.863, -0.686, -2.818], 4)
    JOINT_LIMITS_HIGH = np.tile([0.863, 2.818, -0.888], 4)
    DEFAULT_STANDING = np.tile([0.0, 0.8, -1.5], 4)

    def __init__(
        self,
        sim: bool = True,
        sim_config: Any = None,
        robot_ip: str | None = None,
        control_dt: float = 0.02,
        action_scale: float = 0.5,
        *,
        seed: int | None = None,
        interface: str | None = None,
        domain: int | None = None,
        limits: Any = None,
        confirm: bool = False,
        connect_timeout: float | None = None,
    ) -> None:
        if not isinstance(sim_config, SimConfig):
            sim_config = {} if sim_config is None else sim_config
            validate_keys(sim_config, "sim_config", (), [field.name for field in dataclasses.fields(SimConfig)])
            sim_config = SimConfig(**sim_config)
        angles = map(tuple, (self.DEFAULT_STANDING, self.JOINT_LIMITS_LOW, self.JOINT_LIMITS_HIGH))
        control = validate_float(control_dt, "control_dt [s]"), validate_float(action_scale, "action_scale")
        self.locomotion = _make_locomotion(sim_config.noise, sim_config.engine, *control, *angles)
        self.locomotion.contract.robot.validate_payloads((sim_config.payload,))
        self.sim, self._config, self._camera = bool(sim), sim_config, None
        self.observation_space = Box(-np.inf, np.inf, self.locomotion.contract.observation_width)
        self.action_space = Box(-1.0, 1.0, self.locomotion.contract.robot.nu)
        self._simulation: Any
        if sim:
            self._simulation = Simulation(self.locomotion, [sim_config])
        else:
            from mjx_gauge.envs.real_robot import RealRobot

            options = {"robot_ip": robot_ip, "interface": interface, "domain": domain, "limits": limits}
            options |= {"confirm": confirm, "connect_timeout": connect_timeout}
            self._simulation = RealRobot(self.locomotion.contract, sim_config.time_limit, **options)
        self._env_index = 0
        self.seed(seed)

    @property
    def sim_config(self) -> SimConfig:
        return self._config

    @property
    def control_dt(self) -> float:
        return self.locomotion.contract.control_dt

    @property
    def action_scale(self) -> float:
        return self.locomotion.contract.action_scale[0]

    @property
    def initial_seed(self) -> int | None:
        """The last seed given; None if the generator is seeded from entropy."""
        return self._seed

    @staticmethod
    def share_simulation(envs: Sequence["Go2Env"]) -> Simulation | None:
        """Move environments into one batched simulation. Each keeps its command and its generator.

        Args:
            envs: Environments of any class.

        Returns:
            The simulation, or None if they differ in `locomotion` or one is real or overrides `step` or `reset`.
        """
        if not all(_has_default_methods(env) and env.sim and env.locomotion == envs[0].locomotion for env in envs):
            return None
        simulation = Simulation(envs[0].locomotion, [env.sim_config for env in envs])
        for index, env in enumerate(envs):
            simulation.commands[index] = env._simulation.commands[env._env_index]
            simulation.rngs[index] = env._simulation.rngs[env._env_index]
            env._simulation, env._env_index = simulation, index
        return simulation

    def seed(self, seed: int | None = None) -> None:
        """Seed the generator that `reset` draws the spawn and the noise from.

        Args:
            seed: From 0 to MAX_SEED. By default it is seeded from entropy.
        """
        self._seed = None if seed is None else validate_int(seed, "seed", 0, MAX_SEED)
        self._simulation.rngs[self._env_index] = np.random.default_rng(self._seed)

    def set_commands(self, vx: float = 0.0, vy: float = 0.0, yaw_rate: float = 0.0) -> None:
        """Set the velocity command, in the base frame. It persists across resets.

        Args:
            vx, vy: Forwards and to the left [m/s].
            yaw_rate: Anticlockwise [rad/s].
        """
        self._simulation.commands[self._env_index] = (
            validate_float(vx, "vx"),
            validate_float(vy, "vy"),
            validate_float(yaw_rate, "yaw_rate"),
        )

    def reset(self, seed: int | None = None) -> np.ndarray:
        """Begin an episode. A real robot stands up where it is.

        Args:
            seed: If given, it is first passed to `seed`.

        Returns:
            (48,) the first observation.
        """
        if seed is not None:
            self.seed(seed)
        return self._simulation.reset([self._env_index])[0]

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        """Take one control step.

        Args:
            action: (12,) from -1 to 1. An invalid one also sends a real robot to damping.

        Returns:
            The observation, the reward, whether the episode has ended, and an info dict.
        """
        try:
            action = validate_actions(action, (self.locomotion.contract.robot.nu,))
        except InputError:
            if not self.sim:
                self._simulation.damp()
            raise
        obs, reward, done, info = self._ensure_reset().step([self._env_index], action[None])
        return obs[0], float(reward[0]), bool(done[0]), info[0]

    def render(self) -> np.ndarray:
        """Return a (480, 640, 3) uint8 RGB image, from a camera that follows the robot."""
        if not self.sim:
            raise InputError("A real robot cannot be rendered.")
        from mjx_gauge.render.camera import Camera  # imported lazily, so that training needs no OpenGL

        simulation, config = self._ensure_reset(), self._config
        camera: Any = self._camera or Camera(
            self.locomotion.contract.robot, config.terrain.course(config.level).surface
        )
        self._camera = camera
        return camera.shot(
            np.asarray(simulation.state.physics.qpos)[self._env_index], simulation.commands[self._env_index]
        )

    def close(self) -> None:
        """A real robot lies down, or goes to damping if an exception is being handled."""
        if not self.sim:
            self._simulation.driver.close()
        if self._camera is not None:
            self._camera.close()
            self._camera = None

    def _ensure_reset(self) -> Simulation:
        if self.sim and self._simulation.state is None:
            Go2Env.reset(self)
        return self._simulation


def _has_default_methods(env: Any) -> bool:
    """A batched step would bypass a subclass's own `step` or `reset`."""
    return all(getattr(getattr(env, name), "__func__", None) is getattr(Go2Env, name) for name in ("step", "reset"))


@functools.lru_cache(maxsize=16)
def _make_locomotion(
    noise: bool, engine: str, control_dt: float, scale: float, pose: tuple, *limits: tuple
) -> Locomotion:
    overrides = {"control_dt": control_dt, "action_scale": scale, "default_pose": pose, "target_clip": limits}
    contract: Any = {"extends": "go2_env", **overrides}
    return Locomotion(contract, noise, engine)
