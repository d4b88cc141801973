"""The onnx package's node tests: a deterministic case of supported operators must pass or be rejected."""

import warnings

import jax
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.graph_builder import build_graph
from mjx_gauge.policy.network.symbolic import make_constant, make_placeholder

onnx = pytest.importorskip("onnx")

from onnx.backend.test.loader import load_model_tests  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

from mjx_gauge.policy.network.onnx_graph import evaluate_model  # noqa: E402
from mjx_gauge.policy.network.onnx_ops import OPERATORS  # noqa: E402

# Noise is replaced by its mean, so these have no expected values. test_onnx.py covers them.
RANDOM_OPERATORS = {name for name in OPERATORS if name.startswith("Random")}
BFLOAT16_RTOL = 2**-6  # two ULPs, as in the onnx package's own test runner
SUPPORTED_OPERATORS = {*OPERATORS, "If"} - RANDOM_OPERATORS


def get_operators(case):
    return {node.op_type for node in case.model.graph.node}


def to_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        all_cases = load_model_tests(kind="node")
    return [
        case
        for case in all_cases
        if get_operators(case) <= SUPPORTED_OPERATORS
        and "training_dropout" not in case.name
        and all(port.type.HasField("tensor_type") for port in [*case.model.graph.input, *case.model.graph.output])
    ]


def compute_outputs(case, is_variable, use_jax):
    """Yield (actual, expected) for each output that converts. The other inputs are constants, as weights are."""
    arrays, expected_outputs = ([to_array(data) for data in group] for group in case.data_sets[0])
    if any(array.dtype.kind in "OU" for array in arrays):
        return
    inputs, variables, observation = {}, [], [np.zeros(0, np.float32)]
    for index, (port, array) in enumerate(zip(case.model.graph.input, arrays, strict=True)):
        inputs[port.name] = make_constant(array)
        if is_variable(index):
            variables.append(make_placeholder(np.zeros(array.shape)))
            observation.append(array.astype(np.float32).ravel())
            inputs[port.name] = variables[-1].cast(inputs[port.name].kind)
    for value, expected in zip(evaluate_model(case.model, inputs), expected_outputs, strict=True):
        try:
            graph, weights = build_graph(variables, value)
        except InputError:
            continue

        def step(weights, observation, graph=graph):
            return graph.step(jax.numpy if use_jax else np, weights, observation, ())[0]

        with np.errstate(all="ignore"):
            actual = (jax.jit(step) if use_jax else step)(weights, np.concatenate(observation))
        yield np.reshape(actual, value.shape), expected


def is_close(case, actual, expected):
    rtol = BFLOAT16_RTOL if expected.dtype.name == "bfloat16" else case.rtol
    with np.errstate(over="ignore"):
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol, case.atol, equal_nan=True)


def is_satisfiable(case):
    """Some expanded LogSoftmax cases expect more precision than their graph has, even in onnx's own evaluator."""
    arrays, expected_outputs = ([to_array(data) for data in group] for group in case.data_sets[0])
    inputs = {port.name: array for port, array in zip(case.model.graph.input, arrays, strict=True)}
    outputs = ReferenceEvaluator(case.model).run(None, inputs)
    return all(is_close(case, *pair) for pair in zip(outputs, expected_outputs, strict=True))


def run_case(case, is_variable, use_jax=False):
    """Return "passed", "rejected" or "failed"."""
    matches = [is_close(case, *pair) for pair in compute_outputs(case, is_variable, use_jax)]
    return "rejected" if not matches else "passed" if all(matches) else "failed"


def test_each_case_passes_or_is_rejected(cases):
    passed_operators, failed_names = set(), []
    for case in cases:
        outcomes = {run_case(case, is_variable) for is_variable in (lambda _: True, lambda i: i == 0, lambda _: False)}
        if "failed" in outcomes and is_satisfiable(case):
            failed_names.append(case.name)
        if "passed" in outcomes:
            passed_operators |= get_operators(case)
    assert not failed_names
    assert passed_operators == SUPPORTED_OPERATORS


def test_one_case_of_each_operator_passes_in_jax(cases):
    passed_operators = set()
    for case in sorted(cases, key=lambda case: len(case.model.graph.node)):
        if not get_operators(case) <= passed_operators:
            outcome = run_case(case, lambda index: index == 0, use_jax=True)
            assert outcome != "failed", case.name
            passed_operators |= get_operators(case) if outcome == "passed" else set()
    assert SUPPORTED_OPERATORS - passed_operators <= {"ConstantOfShape", "NonZero", "Range"}  # need constant inputs
