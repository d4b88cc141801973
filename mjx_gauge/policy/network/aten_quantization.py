"""ATen's affine quantization, simulated in floats or stored as integers. Each takes its arguments in order."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network.symbolic import SymbolicArray, as_symbolic, normalize_axis

# By torch's ScalarType code. The last maximum is the largest float32 that an int32 holds.
_RANGES = {12: (-(2**7), 2**7 - 1), 13: (0, 2**8 - 1), 14: (-(2**31), 2**31 - 2**7)}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class QuantizedTensor:
    """It is not a `Tensor`, so only this module's operations accept it. The three arrays broadcast together."""

    integers: SymbolicArray
    scale: SymbolicArray
    zero_point: SymbolicArray

    def dequantize(self) -> SymbolicArray:
        """Return the floats that the integers stand for."""
        return (self.integers - self.zero_point) * self.scale


def _create_quantized(integers: SymbolicArray, scale: Any, zero_point: Any, axis: int | None = None) -> Any:
    """`scale` and `zero_point` are numbers, or have one for each index along `axis`."""
    shape = () if axis is None else (-1, *(1,) * (integers.ndim - 1 - normalize_axis(axis, integers.ndim)))
    return QuantizedTensor(integers, as_symbolic(scale).reshape(*shape), as_symbolic(zero_point).reshape(*shape))


def _quantize(x: SymbolicArray, scale: Any, zero_point: Any, axis: int | None, bounds: Sequence[int]) -> Any:
    grid = _create_quantized(x, scale, zero_point, axis)
    integers = f.clip(f.unary("rint")(x * (1 / grid.scale)) + grid.zero_point, *bounds)
    return dataclasses.replace(grid, integers=f.unary("rint")(integers).cast("i"))


QUANTIZATION_OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"_make_per_{name}_quantized_tensor": _create_quantized for name in ("tensor", "channel")},
    "quantize_per_tensor": lambda x, scale, zero_point, code: _quantize(x, scale, zero_point, None, _RANGES[code]),
    "quantize_per_channel": lambda x, scale, zero, axis, code: _quantize(x, scale, zero, axis, _RANGES[code]),
    "fake_quantize_per_tensor_affine": lambda x, scale, zero, *bounds: _quantize(
        x, scale, zero, None, bounds
    ).dequantize(),
    "fake_quantize_per_channel_affine": lambda x, scale, zero, axis, *bounds: _quantize(
        x, scale, zero, axis, bounds
    ).dequantize(),
    "dequantize": lambda x: x.dequantize() if isinstance(x, QuantizedTensor) else x.cast("f"),
    "int_repr": lambda x: x.integers,
    "q_scale": lambda x: x.scale.get_static(),
    "q_zero_point": lambda x: x.zero_point.get_static(),
    "q_per_channel_scales": lambda x: x.scale.reshape(-1),
    "q_per_channel_zero_points": lambda x: x.zero_point.reshape(-1),
}
