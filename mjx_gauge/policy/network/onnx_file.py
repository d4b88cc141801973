"""Reading ONNX. Recurrent state, which ONNX passes in and out, becomes the carry."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.formats import validate_file_size
from mjx_gauge.policy.network.graph import Graph, Weights
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.io_inference import NamedValue, Program, infer_io_roles, is_state_name
from mjx_gauge.policy.network.onnx_graph import evaluate_model, get_opset
from mjx_gauge.policy.network.onnx_runtime import create_runtime, verify_conversion, walk_graphs
from mjx_gauge.policy.network.reference_runtime import SourceRuntime
from mjx_gauge.policy.network.symbolic import MAX_ELEMENTS, make_placeholder

MIN_OPSET = 7  # before it, broadcasting had other rules


def parse_model(path: Path) -> onnx.ModelProto:
    """Return the model without the weights that it keeps in other files."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError("It starts like an ONNX file, but is corrupt or cut short. Export it again.") from error
    if not model.graph.output:
        raise InputError("It starts like an ONNX file, but holds no graph with outputs.")
    return model


class OnnxReader:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._model = _load_model(path)
        if (opset := get_opset(self._model)) < MIN_OPSET:
            raise InputError(f"The file uses ONNX opset {opset}; export it with opset {MIN_OPSET} or later.")
        graph = self._model.graph
        stored = {tensor.name for tensor in graph.initializer}
        declared = [port for port in graph.input if port.name not in stored]
        hints = [options.input_widths or ()]
        if len(declared) == 1 and _get_dynamic_axes(declared[0]):  # also try the weights' sizes as the width
            hints += dict.fromkeys((size,) for tensor in graph.initializer for size in tensor.dims if size > 1)
        fitting = (trial for trial in (self._trace(declared, hint) for hint in hints) if _is_fully_supported(trial[1]))
        self._zeros, self._program = next(fitting, None) or self._trace(declared, hints[0])
        self._roles = infer_io_roles(self._program, options)

    def convert(self) -> tuple[Graph, Weights]:
        """Return the graph and its weights, verified against the model."""
        graph, weights = self._program.build_graph(self._roles)
        verify_conversion(self._model, self._zeros, self._roles, graph, weights)
        return graph, weights

    def open_runtime(self) -> SourceRuntime:
        """Return the reference for the conversion."""
        return create_runtime(self._model, self._zeros, self._roles)

    def _trace(self, declared: Sequence[onnx.ValueInfoProto], widths: Sequence[int]) -> tuple[dict, Program]:
        """Return an array of zeros for each input, by name, and the network on inputs of those shapes."""
        graph = self._model.graph
        observation_names = [port.name for i, port in enumerate(declared) if i == 0 or not is_state_name(port.name)]
        hinted = dict(zip(observation_names, widths, strict=False))
        zeros = {port.name: _make_zeros(port, hinted.get(port.name, 0)) for port in declared}
        inputs = {name: make_placeholder(array) for name, array in zeros.items()}
        outputs = []
        for port, value in zip(graph.output, evaluate_model(self._model, inputs), strict=True):
            if value.op == "unsupported":  # its declared shape still helps to find the roles
                value = dataclasses.replace(value, sample=make_placeholder(_make_zeros(port)).sample)
            outputs.append(NamedValue(port.name, value))
        return zeros, Program([NamedValue(*item) for item in inputs.items()], outputs)


def list_weight_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    """Return the files in which a model read from `path` keeps its weights, apart from itself."""
    graphs = list(walk_graphs(model.graph))
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for graph in graphs for node in graph.node for attribute in node.attribute]
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (path.parent / name).is_file():
            raise InputError(f"The weights are in {name:.200}, which is missing from its directory.")
    files = [path.parent / name for name in sorted(names)]
    validate_file_size(path, sum(file.stat().st_size for file in files))
    return files


def _load_model(path: Path) -> onnx.ModelProto:
    model = parse_model(path)
    names = [file.name for file in list_weight_files(model, path)]
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(f"Cannot read the weights in {', '.join(names)}: {error}") from error
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _is_fully_supported(program: Program) -> bool:
    return all(value.op != "unsupported" for _, value in program.outputs)


def _get_dynamic_axes(port: onnx.ValueInfoProto) -> list[int]:
    """Return the axes after the batch whose size the file leaves open."""
    return [i for i, dimension in enumerate(port.type.tensor_type.shape.dim) if i and dimension.dim_value <= 0]


def _make_zeros(port: onnx.ValueInfoProto, width: int = 0) -> np.ndarray:
    """Return an array for one robot. Dynamic axes have size 1, except that the last non-batch one fits `width`."""
    tensor = port.type.tensor_type
    if not tensor.elem_type:
        raise InputError(f"The network's {port.name} is not a tensor.")
    shape = [max(dimension.dim_value, 1) for dimension in tensor.shape.dim]
    if math.prod(shape) > MAX_ELEMENTS:
        raise InputError(f"The network's {port.name} has shape {shape}; the limit is {MAX_ELEMENTS} numbers.")
    if (dynamic_axes := _get_dynamic_axes(port)) and width and width % math.prod(shape) == 0:
        shape[dynamic_axes[-1]] = width // math.prod(shape)
    return np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
