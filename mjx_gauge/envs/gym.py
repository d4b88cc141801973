"""Gymnasium's interface. Importing this registers `Go2-v0`: `gymnasium.make("mjx_gauge.envs.gym:Go2-v0")`."""

from typing import Any

import numpy as np

from mjx_gauge.envs.go2 import Go2Env
from mjx_gauge.errors import import_extra, make_unknown_name_error
from mjx_gauge.validation import validate_floats, validate_keys

gymnasium = import_extra("gymnasium", "train", "The Gymnasium wrapper")


class GymnasiumEnv(gymnasium.Env):  # type: ignore[name-defined]
    """A `Go2Env`, which takes `kwargs`. Set its command with `reset(options={"command": (vx, vy, yaw_rate)})`."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012 - Gymnasium reads it

    def __init__(self, render_mode: str | None = None, **kwargs: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise make_unknown_name_error("render_mode", render_mode, ["rgb_array"])
        self.go2, self.render_mode = Go2Env(**kwargs), render_mode
        self.set_commands = self.go2.set_commands
        self.metadata = self.metadata | {"render_fps": round(1 / self.go2.control_dt)}
        self.observation_space, self.action_space = (
            gymnasium.spaces.Box(space.low, space.high, dtype=space.dtype)
            for space in (self.go2.observation_space, self.go2.action_space)
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        """Begin an episode from `seed`, with the command in `options`, and return the observation and an empty dict."""
        validate_keys(options or {}, "options", (), ["command"])
        super().reset(seed=seed)
        if options:
            self.set_commands(*validate_floats(options["command"], "command", 3))
        return self.go2.reset(seed), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Apply `action`, and return the observation, the reward, terminated, truncated and an info dict."""
        obs, reward, done, info = self.go2.step(action)
        return obs, reward, done and not info["truncated"], info["truncated"], info

    def render(self) -> np.ndarray | None:
        """Return an RGB image, or None without a `render_mode`."""
        return self.go2.render() if self.render_mode else None

    def close(self) -> None:
        """Close the wrapped `Go2Env`."""
        self.go2.close()


gymnasium.register("Go2-v0", f"{__name__}:GymnasiumEnv", max_episode_steps=1000)
