"""Running an ONNX model in onnxruntime, or else in `onnx.reference`, and comparing its conversion with that."""

import importlib.util
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx.version_converter import convert_version

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.graph import Graph, Weights
from mjx_gauge.policy.network.io_inference import IORoles
from mjx_gauge.policy.network.onnx_dtypes import HALF_FLOATS
from mjx_gauge.policy.network.onnx_graph import get_opset
from mjx_gauge.policy.network.reference_runtime import (
    FLOAT32_TOLERANCE,
    RuntimeFailureError,
    SourceRuntime,
    create_numpy_runtime,
)

_STEP_COUNT = 4  # enough for an error in the carry to reach the action
_ROUNDING_ULPS = 8  # how far two correct implementations may differ, in units of the last place


def walk_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield `graph` and all its nested subgraphs."""
    yield graph
    for node in graph.node:
        for subgraph in _get_subgraphs(node):
            yield from walk_graphs(subgraph)


def _get_runtime_name() -> str:
    """Return the module that runs ONNX files. onnxruntime has no build for the newest Python."""
    return "onnxruntime" if importlib.util.find_spec("onnxruntime") else "onnx.reference"


def _create_session(model: onnx.ModelProto) -> Any:
    runtime = importlib.import_module(_get_runtime_name())
    if runtime.__name__ == "onnx.reference":
        # It gives Softmax and its relatives the meaning that they have from opset 13 on, whatever the model's.
        return runtime.ReferenceEvaluator(convert_version(model, 13) if get_opset(model) < 13 else model)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def create_runtime(model: onnx.ModelProto, zeros: Mapping[str, np.ndarray], roles: IORoles) -> SourceRuntime:
    """Load a model, with its noise at the mean and without the outputs that have no role.

    Args:
        model: The model, which is not modified.
        zeros: An array of each input's shape and type, by name.
        roles: What the inputs and outputs are for.

    Returns:
        The policy. Errors of the runtime, here or in a step, are raised as RuntimeFailureError.
    """
    all_names = [port.name for port in model.graph.output]
    names = sorted({all_names[index] for index in (roles.action, *(output for _, output in roles.state))})
    pruned = onnx.ModelProto()
    pruned.CopyFrom(model)
    _prune_graph(pruned.graph, names)
    _remove_noise(pruned.graph)
    try:
        session = _create_session(pruned)
    except Exception as error:  # the runtimes' errors share no narrower base class
        raise RuntimeFailureError(f"{_get_runtime_name()} cannot load this file: {error!s:.400}") from error

    def run_session(inputs: list[np.ndarray]) -> list:
        try:
            with np.errstate(all="ignore"):
                outputs = dict(zip(names, session.run(names, dict(zip(zeros, inputs, strict=True))), strict=True))
        except Exception as error:
            raise RuntimeFailureError(f"{_get_runtime_name()} cannot run this file: {error!s:.400}") from error
        return [outputs.get(name) for name in all_names]

    return SourceRuntime(lambda: run_session, list(zeros.values()), roles, _get_runtime_name(), _get_tolerance(model))


def verify_conversion(
    model: onnx.ModelProto, zeros: Mapping[str, np.ndarray], roles: IORoles, graph: Graph, weights: Weights
) -> None:
    """Raise InputError if `graph` and the runtime give different actions for seeded random observations.

    Nothing is compared if the runtime cannot run the model. The graph runs in NumPy, so that nothing is compiled.
    The first three arguments are those of `create_runtime`.
    """
    name = _get_runtime_name()
    random = np.random.default_rng(0)
    observations = random.uniform(-1, 1, (_STEP_COUNT, sum(graph.input_widths))).astype(np.float32)
    signs = random.choice(np.array([-1, 1], np.float32), observations.shape)
    try:
        runtime = create_runtime(model, zeros, roles)
        expected = runtime.run_episode(observations)
        perturbed = runtime.run_episode(observations + signs * _ROUNDING_ULPS * np.spacing(observations))
    except RuntimeFailureError as error:
        logging.getLogger(__name__).warning("The ONNX conversion was not compared with %s: %s", name, error)
        return
    actions = create_numpy_runtime(graph, weights).run_episode(observations)
    for action, expected_action, perturbed_action in zip(actions, expected, perturbed, strict=True):
        if action.shape != expected_action.shape:
            raise InputError(f"The conversion gives {action.size} actions, and {name} {expected_action.size}.")
        finite = np.isfinite(expected_action) & np.isfinite(perturbed_action)
        # An ill-conditioned network amplifies rounding errors as much as it amplifies the perturbation.
        sensitivity = np.abs(perturbed_action[finite] - expected_action[finite]).max(initial=0)
        tolerance = runtime.tolerance * np.abs(expected_action[finite]).max(initial=1) + sensitivity
        if not (difference := np.abs(action[finite] - expected_action[finite]).max(initial=0)) <= tolerance:
            raise InputError(
                f"The conversion's actions differ from {name}'s by {difference:.3g}, and the tolerance is "
                f"{tolerance:.3g}, so its scores would not be this network's. The conversion computes in float32 "
                "and int32: export the policy in those types, or run it as a remote policy."
            )


def _get_tolerance(model: onnx.ModelProto) -> float:
    """Return the relative tolerance for the narrowest float type in the model."""
    dtypes = {port.type.tensor_type.elem_type for port in model.graph.input}
    for graph in walk_graphs(model.graph):
        dtypes.update(tensor.data_type for tensor in graph.initializer)
        dtypes.update(entry.i for node in graph.node for entry in node.attribute if entry.name == "to")
    half_tolerances = [_ROUNDING_ULPS * 2.0 ** -HALF_FLOATS[dtype][0] for dtype in dtypes & HALF_FLOATS.keys()]
    return max([FLOAT32_TOLERANCE, *half_tolerances])


def _get_subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _prune_graph(graph: onnx.GraphProto, output_names: list[str]) -> None:
    """Keep only what `output_names` depend on. The rest may hold custom operators or unbounded loops."""
    required = set(output_names)
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if required.isdisjoint(node.output):
            del graph.node[index]
            continue
        required.update(filter(None, node.input))
        for subgraph in (nested for branch in _get_subgraphs(node) for nested in walk_graphs(branch)):
            required.update(name for inner in subgraph.node for name in inner.input if name)
            required.update(port.name for port in subgraph.output)
    for index in reversed(range(len(graph.output))):
        if graph.output[index].name not in output_names:
            del graph.output[index]


def _remove_noise(graph: onnx.GraphProto) -> None:
    for node in (node for subgraph in walk_graphs(graph) for node in subgraph.node):
        if node.op_type == "Dropout":
            del node.input[2:]  # training_mode
        if not node.op_type.startswith(("RandomNormal", "RandomUniform")):
            continue
        attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
        if node.op_type.startswith("RandomNormal"):
            attributes["scale"] = 1e-30  # C++ requires a positive standard deviation
        else:
            attributes["low"] = attributes["high"] = (attributes.get("low", 0.0) + attributes.get("high", 1.0)) / 2
        del node.attribute[:]
        node.attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
