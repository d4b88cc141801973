"""Callbacks that connect `evaluate` to training loops."""

from typing import TYPE_CHECKING

from mjx_gauge.hooks.loggers import TensorBoardLogger, WandbLogger
from mjx_gauge.hooks.rsl_rl import RslRlHook
from mjx_gauge.lazy_imports import make_lazy_getattr

if TYPE_CHECKING:
    from mjx_gauge.hooks.brax import BraxCallback

__all__ = ["BraxCallback", "RslRlHook", "TensorBoardLogger", "WandbLogger"]
__getattr__ = make_lazy_getattr(__name__, BraxCallback="brax")  # so that a PyTorch trainer does not import JAX
