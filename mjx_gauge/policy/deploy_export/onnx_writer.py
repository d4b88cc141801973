"""Writing a feed-forward network as ONNX, behind a selection from its observation."""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError, import_extra
from mjx_gauge.policy.network.graph import Graph, Node, Weights
from mjx_gauge.policy.network.read import read_network
from mjx_gauge.policy.network.reference_runtime import FLOAT32_TOLERANCE, create_numpy_runtime

_OPSET, _IR_VERSION = 18, 8  # ONNX Runtime reads these from 1.14 on
_SAME_OPERATORS = {
    **{name: name.title() for name in ("abs", "add", "cos", "equal", "erf", "exp", "greater", "less", "log", "sign")},
    **{name: name.title() for name in ("sin", "sqrt", "tanh", "where")},
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg", "matmul": "MatMul"},
    **{"maximum": "Max", "minimum": "Min", "greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual"},
    **{"logical_and": "And", "logical_or": "Or", "logical_not": "Not"},
}
_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin"}


def build_onnx_model(graph: Graph, weights: Mapping[str, Any], input_width: int, indices: np.ndarray) -> bytes:
    """Convert a network, and check the result against it by reading it back.

    Args:
        graph: A network without recurrent state.
        weights: Its weights, by name.
        input_width: The width of the model's one input, `obs`.
        indices: (sum(graph.input_widths),) the index in `obs` of each value that `graph` takes.

    Returns:
        The content of an ONNX file from `obs` (1, input_width) to `actions` (1, graph.action_width).

    Raises:
        InputError: If the network has an operation that is not converted, or the `onnx` extra is missing.
    """
    onnx, weights = import_extra("onnx", "onnx", "Adapting the network"), {k: np.asarray(v) for k, v in weights.items()}
    builder = _ModelBuilder(onnx)
    observation = builder.add_node("Reshape", ["obs", builder.add_constant([input_width])])
    input_indices = np.split(indices, list(itertools.accumulate(graph.input_widths[:-1])))
    values = [builder.add_node("Gather", [observation, builder.add_constant(part)]) for part in input_indices]
    values += [builder.add_constant(weights[name]) for name in graph.weight_names]
    for node in graph.nodes:
        values.append(builder.convert_node(node, [values[index] for index in node.inputs]))
    builder.add_node("Reshape", [values[graph.action], builder.add_constant([1, graph.action_width])], "actions")

    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width])]
        for name, width in (("obs", input_width), ("actions", graph.action_width))
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph(builder.nodes, "policy", inputs, outputs, builder.constants),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="mjx-gauge",
    )
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InputError(f"The adapted network is not valid ONNX: {error}") from error
    content = model.SerializeToString()
    _verify_model(content, graph, weights, indices)
    return content


class _ModelBuilder:
    """Collects ONNX nodes and constants. Each method returns the name of its value."""

    def __init__(self, onnx: Any) -> None:
        self.onnx, self.nodes, self.constants = onnx, list[Any](), list[Any]()

    def add_constant(self, value: Any) -> str:
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def add_node(self, operator: str, inputs: Sequence[str], name: str = "", **attributes: Any) -> str:
        name = name or f"value_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def convert_node(self, node: Node, inputs: list[str]) -> str:
        options = dict(node.attributes)

        def add_with_integers(operator: str, *operands: Any, **attributes: Any) -> str:
            constants = [self.add_constant(np.array(operand, np.int64).ravel()) for operand in operands]
            return self.add_node(operator, [*inputs, *constants], **attributes)

        match node.op:
            case name if name in _SAME_OPERATORS:
                return self.add_node(_SAME_OPERATORS[name], inputs)
            case name if name in _REDUCTIONS:
                return add_with_integers(_REDUCTIONS[name], options["axis"], keepdims=int(options["keepdims"]))
            case "literal":
                return self.add_constant(np.array(options["values"], options["dtype"]).reshape(options["shape"]))
            case "reshape" | "broadcast_to":
                return add_with_integers("Reshape" if node.op == "reshape" else "Expand", options["shape"])
            case "slice":
                starts, stops, steps = zip(*options["bounds"], strict=True)
                return add_with_integers("Slice", starts, stops, range(len(starts)), steps)
            case "concatenate" | "take":
                return self.add_node("Concat" if node.op == "concatenate" else "Gather", inputs, axis=options["axis"])
            case "transpose":
                return self.add_node("Transpose", inputs, perm=options["axes"])
            case "cast":
                return self.add_node(
                    "Cast", inputs, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(options["dtype"]))
                )
            case "expm1":
                return self.add_node("Sub", [self.add_node("Exp", inputs), self.add_constant(np.float32(1))])
            case "logaddexp":
                return self.add_node("Add", [inputs[1], self.add_node("Softplus", [self.add_node("Sub", inputs)])])
        raise InputError(f"The network has the operation {node.op}, which cannot be written as ONNX")


def _verify_model(content: bytes, graph: Graph, weights: Weights, indices: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "policy.onnx").write_bytes(content)
        restored, params = read_network(Path(directory, "policy.onnx"))
    observations = np.random.default_rng(0).normal(size=(8, *restored.input_widths))
    restored_weights = {name: np.asarray(value) for name, value in params["params"].items()}
    actual = create_numpy_runtime(restored.graph, restored_weights).run_episode(observations)
    expected = create_numpy_runtime(graph, weights).run_episode(observations[:, indices])
    if not np.allclose(actual, expected, rtol=FLOAT32_TOLERANCE, atol=FLOAT32_TOLERANCE):
        raise InputError(f"The adapted network's action would differ by {np.abs(actual - expected).max():.2g}")
