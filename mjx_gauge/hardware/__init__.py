"""Driving a Unitree Go2 over DDS, an emulated Go2, and unattended trials on either."""

from typing import TYPE_CHECKING

from mjx_gauge.lazy_imports import make_lazy_getattr

if TYPE_CHECKING:
    from mjx_gauge.hardware.driver import Go2Driver
    from mjx_gauge.hardware.safety import Fault, RobotError, SafetyLimits

__all__ = ["Fault", "Go2Driver", "RobotError", "SafetyLimits"]
__getattr__ = make_lazy_getattr(
    __name__, Go2Driver="driver", Fault="safety", RobotError="safety", SafetyLimits="safety"
)
