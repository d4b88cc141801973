"""Evaluating an ONNX graph on symbolic arrays."""

import collections
import dataclasses
from collections.abc import Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network import onnx_dtypes
from mjx_gauge.policy.network.graph_builder import MAX_NODES
from mjx_gauge.policy.network.onnx_ops import BEFORE_OPSET_13, OPERATORS
from mjx_gauge.policy.network.symbolic import SymbolicArray, make_constant, make_unsupported

STANDARD_DOMAINS = ("", "ai.onnx")
_CONVERSION_ERRORS = (NotImplementedError, TypeError, ValueError, LookupError, ArithmeticError, onnx.defs.SchemaError)


class _Tensor(NamedTuple):
    value: SymbolicArray
    dtype: int | None = None  # an ONNX type; None for bool, int64 or float32


_Scope = MutableMapping[str, _Tensor]


def get_opset(model: onnx.ModelProto) -> int:
    """Return the model's opset version in the standard domain, or 0."""
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)


def evaluate_model(model: onnx.ModelProto, inputs: Mapping[str, SymbolicArray]) -> list[SymbolicArray]:
    """Evaluate a model symbolically.

    As in onnxruntime on a CPU, half floats are rounded at inputs, casts and outputs, and are float32 in between.

    Args:
        model: A model with its external data loaded and its functions inlined.
        inputs: A value for each graph input that has no initializer, by name.

    Returns:
        A value for each graph output. One that depends on a node with no conversion is "unsupported".
    """
    scope = {
        port.name: _narrow_at_boundary(_Tensor(inputs[port.name], port.type.tensor_type.elem_type))
        for port in model.graph.input
        if port.name in inputs
    }
    return [_narrow_at_boundary(tensor).value for tensor in _evaluate_graph(model.graph, scope, get_opset(model))]


def _narrow_at_boundary(tensor: _Tensor) -> _Tensor:
    if tensor.dtype is None or tensor.value.op == "unsupported":
        return tensor
    try:
        return tensor._replace(value=onnx_dtypes.cast(tensor.value, tensor.dtype))
    except _CONVERSION_ERRORS as error:
        return _Tensor(make_unsupported(f"an ONNX input or output ({error})", 0.0))


def _evaluate_graph(graph: onnx.GraphProto, scope: _Scope, opset: int) -> list[_Tensor]:
    if len(graph.node) > MAX_NODES:
        raise InputError(f"The network has {len(graph.node)} operations; the limit is {MAX_NODES}.")

    def get_tensor(name: str) -> _Tensor:
        if name not in scope:
            raise InputError(f"The ONNX graph is invalid: it reads {name!r:.200} before any node outputs it.")
        # Exporters merge equal tensors. One weight for each use keeps the graph independent of their values.
        value, dtype = scope[name]
        return _Tensor(dataclasses.replace(value) if value.op == "weight" else value, dtype)

    scope.update({tensor.name: _read_initializer(tensor) for tensor in graph.initializer})
    for node in graph.node:
        inputs = [get_tensor(name) if name else None for name in node.input]
        outputs = [tensor for tensor in inputs if tensor and tensor.value.op == "unsupported"][:1] * len(node.output)
        reason = f"ONNX {node.op_type}" if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        try:
            outputs = outputs or _evaluate_node(node, inputs, scope, opset)
        except _CONVERSION_ERRORS as error:
            reason += f" ({error})"
        scope.update(dict.fromkeys(node.output, _Tensor(make_unsupported(f"{reason:.300}", 0.0))))
        scope.update(zip(node.output, outputs, strict=False))
    return [get_tensor(port.name) for port in graph.output]


def _read_initializer(tensor: onnx.TensorProto) -> _Tensor:
    try:
        onnx_dtypes.get_kind(tensor.data_type)
        return _Tensor(make_constant(onnx.numpy_helper.to_array(tensor)), tensor.data_type)
    except NotImplementedError as error:
        return _Tensor(make_unsupported(f"an ONNX initializer ({error})", 0.0))
    except (ValueError, TypeError) as error:
        raise InputError(f"The ONNX graph is invalid: a weight does not match its shape ({error}).") from error


def _evaluate_node(node: onnx.NodeProto, inputs: list[_Tensor | None], scope: _Scope, opset: int) -> list[_Tensor]:
    """Return the leading outputs that have a conversion."""
    if node.domain not in STANDARD_DOMAINS:
        return []
    attributes = {entry.name: _decode_attribute(onnx.helper.get_attribute_value(entry)) for entry in node.attribute}
    values: list[Any] = [tensor and tensor.value for tensor in inputs]
    if node.op_type == "If":  # exporters branch on shapes, which are constant here
        branch = attributes["then_branch" if np.all(values[0].get_static()) else "else_branch"]
        return _evaluate_graph(branch, collections.ChainMap({}, scope), opset)
    if node.op_type == "Split":
        attributes["num_outputs"] = len(node.output)
    convert = (opset < 13 and BEFORE_OPSET_13.get(node.op_type)) or OPERATORS.get(node.op_type)
    if not convert:
        return []
    dtypes = onnx_dtypes.infer_dtypes(node, opset, [tensor and tensor.dtype for tensor in inputs], attributes)
    while values and values[-1] is None:
        values.pop()
    results = convert(*values, **attributes)
    outputs = []
    for value, dtype in zip([results] if isinstance(results, SymbolicArray) else results, dtypes, strict=False):
        changes_type = node.op_type.startswith("Cast") and inputs[0] and inputs[0].dtype != dtype
        keeps_float32 = dtype in onnx_dtypes.HALF_FLOATS and not changes_type
        outputs.append(_Tensor(onnx_dtypes.cast(value, dtype) if dtype and not keeps_float32 else value, dtype))
    return outputs


def _decode_attribute(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return [_decode_attribute(item) for item in attribute]
    if isinstance(attribute, onnx.TensorProto):
        return onnx.numpy_helper.to_array(attribute)
    return attribute.decode() if isinstance(attribute, bytes) else attribute
