"""Environments for training, on the benchmark's engine, terrains and observation code."""

from mjx_gauge.envs.base import BaseEnv, Box
from mjx_gauge.envs.go2 import Go2Env
from mjx_gauge.envs.locomotion import EnvState, Locomotion, Start, restart
from mjx_gauge.envs.simulation import SimConfig
from mjx_gauge.envs.vector import VecEnv, make_vec_env

__all__ = [
    "BaseEnv",
    "Box",
    "EnvState",
    "Go2Env",
    "Locomotion",
    "SimConfig",
    "Start",
    "VecEnv",
    "make_vec_env",
    "restart",
]
