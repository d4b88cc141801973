"""ONNX's element types in a graph that has only bool, int32 and float32.

Narrow types are emulated with float32 and int32 arithmetic, since XLA may remove a pair of casts to and from them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network.symbolic import SymbolicArray, apply_elementwise, apply_primitive, as_symbolic, where

# (fraction bits, smallest exponent, largest exponent). bfloat16's range stops where its spacing would be subnormal.
HALF_FLOATS: dict[int, tuple[int, int, int]] = {
    TensorProto.FLOAT16: (10, -14, 15),
    TensorProto.BFLOAT16: (7, -119, 127),
}
_NARROW_INTEGERS = {TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16}
_KINDS: dict[int, str] = {
    TensorProto.BOOL: "b",
    **dict.fromkeys([*_NARROW_INTEGERS, TensorProto.INT32, TensorProto.INT64], "i"),
    **dict.fromkeys([*HALF_FLOATS, TensorProto.FLOAT, TensorProto.DOUBLE], "f"),
}


def get_kind(dtype: int) -> str:
    """Return the NumPy kind that holds the ONNX type `dtype`, or raise NotImplementedError."""
    if dtype not in _KINDS:
        raise NotImplementedError(f"with the type {TensorProto.DataType.Name(dtype).lower()}")
    return _KINDS[dtype]


def infer_dtypes(
    node: onnx.NodeProto, opset: int, input_dtypes: Sequence[int | None], attributes: Mapping[str, Any]
) -> list[int | None]:
    """Infer the types of a node's outputs from its operator's schema.

    Args:
        node: A node of the standard domain.
        opset: The model's opset version.
        input_dtypes: The ONNX type of each input, or None.
        attributes: The node's attributes, with tensors as arrays.

    Returns:
        The ONNX type of each output. None stands for the default of its kind: bool, int64 or float32.
    """
    if dtype := attributes.get("to") or attributes.get("dtype"):
        return [dtype]
    if isinstance(value := attributes.get("value"), np.ndarray):
        return [onnx.helper.np_dtype_to_tensor_dtype(value.dtype)]
    schema = onnx.defs.get_schema(node.op_type, opset)
    bindings = {port.type_str: dtype for port, dtype in zip(schema.inputs, input_dtypes, strict=False) if dtype}
    ports = [*schema.outputs, *[schema.outputs[-1]] * len(node.output)]  # the last may be variadic
    return [bindings.get(port.type_str) for port in ports[: len(node.output)]]


def cast(x: SymbolicArray, dtype: int) -> SymbolicArray:
    """Convert as ONNX's Cast does: a narrow integer wraps around, and a half float rounds to nearest even."""
    x = x.cast(get_kind(dtype))
    if dtype in HALF_FLOATS:
        return _round_to_half_float(x, *HALF_FLOATS[dtype])
    if dtype in _NARROW_INTEGERS:
        limits = np.iinfo(onnx.helper.tensor_dtype_to_np_dtype(dtype))
        return apply_elementwise("mod", x - limits.min, 2**limits.bits) + limits.min
    return x


def _round_to_half_float(x: SymbolicArray, fraction_bits: int, min_exponent: int, max_exponent: int) -> SymbolicArray:
    # The logarithm can be off by one only next to a power of 2, to which both exponents round.
    exponent = f.clip(apply_primitive("floor", f.log(f.absolute(x)) / math.log(2)), min_exponent, max_exponent)
    spacings = as_symbolic(2.0 ** (np.arange(min_exponent, max_exponent + 1) - fraction_bits))
    spacing = apply_primitive("take", spacings, (exponent - min_exponent).cast("i"), axis=0)
    rounded = apply_primitive("rint", x / spacing) * spacing
    return where(f.absolute(rounded) > (2 - 2.0**-fraction_bits) * 2.0**max_exponent, x * math.inf, rounded)
