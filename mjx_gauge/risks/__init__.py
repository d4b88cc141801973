"""Hardware risks, measured in physical units and separately from the benchmark score."""

from mjx_gauge.lazy_imports import make_lazy_getattr

CHECKS = ("heat", "loads", "height", "stops", "targets", "pushes", "margins")
STAIRS_LEVEL = 3
__all__ = ["CHECKS", "assess"]
__getattr__ = make_lazy_getattr(__name__, assess="assessment")
