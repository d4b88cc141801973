"""Compile a JAX function of one environment into one CPU or CUDA kernel over a batch."""

from mjx_gauge.compiler.fusion import KernelFallbackWarning, fuse
from mjx_gauge.compiler.host_call import call_on_host
from mjx_gauge.compiler.primitives import LANE_AXIS, LANE_COUNT, break_unless, get_lane_value, map_lanes
from mjx_gauge.compiler.program_cache import cache_on_disk, cache_validation, jit_with_cache

__all__ = [
    "LANE_AXIS",
    "LANE_COUNT",
    "KernelFallbackWarning",
    "break_unless",
    "cache_on_disk",
    "cache_validation",
    "call_on_host",
    "fuse",
    "get_lane_value",
    "jit_with_cache",
    "map_lanes",
]
