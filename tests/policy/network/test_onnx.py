"""ONNX's conventions, and the operators that exporters other than torch's emit, against onnxruntime."""

import sys

import jax
import numpy as np
import pytest

from mjx_gauge import load_policy
from mjx_gauge.check.parity import compute_conversion_error
from mjx_gauge.errors import InputError
from mjx_gauge.policy.network import functions
from mjx_gauge.policy.network.graph_builder import build_graph
from mjx_gauge.policy.network.io import NetworkIO
from mjx_gauge.policy.network.read import hash_policy_files, read_network, source_runtime
from mjx_gauge.policy.network.symbolic import make_placeholder

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
parser = pytest.importorskip("onnx.parser")

from mjx_gauge.policy.network import onnx_dtypes, onnx_ops  # noqa: E402


@pytest.fixture
def model(tmp_path):
    """Write a model from ONNX's text syntax. Keywords are its weights, a tuple standing for random ones."""

    def write(body, ports="(float[1,2,6] x) => (float y)", opset=18, seed=0, **weights):
        proto = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {ports} {{ {body} }}')
        if ports.endswith("(float y)"):
            proto.graph.node.append(onnx.helper.make_node("Flatten", ["y"], ["flat"], axis=0))
            proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("flat", onnx.TensorProto.FLOAT, None))
        rng = np.random.default_rng(seed)
        for name, value in weights.items():
            array = rng.uniform(-1, 1, value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        path = tmp_path / f"policy_{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(proto, path)
        return path

    return write


OPERATORS = [
    ("y = Softmax(x)", {"opset": 11}),
    ("y = Softmax<axis=1>(x)", {"opset": 13}),
    ("a = Slice<starts=[1], ends=[5], axes=[2]>(x) y = Clip<min=-0.2, max=0.4>(a)", {"opset": 9}),
    ("y = Slice(x, s, e, a, t)", {"s": [-1], "e": [-(2**63) + 1], "a": [2], "t": [-2]}),
    ("z = Pad(x, p) a, b, y = Split<axis=2, num_outputs=3>(z)", {"p": [0, 0, 1, 0, 0, 0]}),
    ('y = Pad<mode="reflect">(x, p)', {"p": [0, 0, 2, 0, 0, 1]}),
    ("y = Pad(x, p, v, a)", {"p": [-1, 2], "v": np.float32(3), "a": [-1]}),
    ('y = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w, b)', {"w": (3, 2, 3), "b": (3,)}),
    ('y = Conv<auto_pad="SAME_LOWER">(x, w)', {"w": (3, 2, 4)}),
    ("y = AveragePool<kernel_shape=[3], pads=[1, 0]>(x)", {}),
    ("a = GlobalMaxPool(x) b = GlobalAveragePool(x) y = Sum(a, b, x)", {}),
    ("a = Flatten<axis=2>(x) y = Gemm<alpha=0.5, beta=2.0, transA=1>(a, w, b)", {"w": (2, 3), "b": (3,)}),
    ("y = MatMul(w, x)", {"w": (4, 3, 2)}),
    ('y = Einsum<equation="...i,oi">(x, w)', {"w": (3, 6)}),
    ('y = Einsum<equation="...i,oi,o->...o">(x, w, v)', {"w": (3, 6), "v": (3,)}),
    ("a = ReduceSumSquare<axes=[1]>(x) b = ReduceL1<keepdims=0>(x) y = Mean(a, b)", {"opset": 11}),
    ("a = HardSigmoid(x) b = Selu(x) c = ThresholdedRelu<alpha=0.1>(x) y = Concat<axis=0>(a, b, c)", {}),
    ("y = CumSum<exclusive=1, reverse=1>(x, a)", {"a": 2}),
    ("y = LpNormalization<axis=1, p=1>(x)", {}),
    ("y = GatherND(x, i)", {"i": [[0, 1], [0, -2]]}),
    ("i = ArgMin<axis=2, keepdims=0>(x) y = OneHot<axis=1>(i, d, v)", {"d": 6, "v": (2,)}),
    ("y = RMSNormalization<axis=1>(x, s)", {"opset": 23, "s": (2, 6)}),
    ("y = GroupNormalization<num_groups=1>(x, s, b)", {"opset": 21, "s": (2,), "b": (2,)}),
    ("y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x)", {"opset": 23}),
    ("y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x, m)", {"opset": 23, "m": [[False, False], [True, True]]}),
    *(
        (f"a = Mul(x, k) b = Cast<to=6>(a) c = Cast<to={dtype}>(b) y = Cast<to=1>(c)", {"k": np.float32(1e5)})
        for dtype in (2, 3, 4, 5)  # uint8, int8, uint16, int16
    ),
    ("a = Mul(x, k) b = Cast<to=3>(a) c = Mul(b, b) y = Cast<to=1>(c)", {"k": np.float32(100)}),
    ("a = Cast<to=10>(x) b = CastLike(x, a) c = Cast<to=1>(b) d = Sub(x, c) y = Mul(d, k)", {"k": np.float32(1e3)}),
    ("a = RandomNormalLike<mean=0.5>(x) b = RandomUniformLike<high=3.0>(x) y = Sum(a, b, x)", {}),
    ("a = RandomNormal<shape=[6]>() b = RandomUniform<shape=[6]>() y = Sum(a, b, x)", {}),
    ("y = Dropout(x, r, t)", {"r": np.float32(0.5), "t": True}),
    (
        'a = Transpose<perm=[1,0,2]>(x) y = GRU<hidden_size=3, direction="reverse">(a, w, r, b)',
        {"w": (1, 9, 6), "r": (1, 9, 3), "b": (1, 18)},
    ),
]


@pytest.mark.parametrize(("body", "weights"), OPERATORS)
def test_operator_matches_onnxruntime(body, weights, model, assert_agrees):
    path = model(body, **weights)
    assert_agrees(path, source_runtime(path))


@pytest.mark.parametrize("dtype", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_half_float_rounding_is_exact(dtype):
    numpy_dtype = onnx.helper.tensor_dtype_to_np_dtype(dtype)
    with np.errstate(all="ignore"):
        grid = np.arange(2**16, dtype=np.uint16).view(numpy_dtype).astype(np.float32)
        ties = grid[:-1] / 2 + grid[1:] / 2
        values = np.concatenate([grid, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65520, 1e30]])
        values = values[~(np.abs(values) < 2.0**-119)].astype(np.float32)  # XLA flushes subnormal spacings
        expected = values.astype(numpy_dtype).astype(np.float32)
    x = make_placeholder(values)
    graph, weights = build_graph([x], onnx_dtypes.cast(x, dtype))
    np.testing.assert_array_equal(jax.jit(lambda x: graph.step(jax.numpy, weights, x, ())[0])(values), expected)


def test_float16_model_matches_onnxruntime(model, assert_agrees):
    weight = np.random.default_rng(0).uniform(-1, 1, (6, 12)).astype(np.float16)
    path = model("a = MatMul(x, w) actions = Elu(a)", "(float16[1,6] x) => (float16[1,12] actions)", w=weight)
    assert source_runtime(path).tolerance == 8 * np.finfo(np.float16).eps
    assert_agrees(path, source_runtime(path))


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("a = Cast<to=11>(x) b = Add(a, k) c = Sub(b, k) y = Cast<to=1>(c)", {"k": 1e9}),
        ("a = Mul(x, k) b = Cast<to=7>(a) c = Mul(b, b) y = Cast<to=1>(c)", {"k": np.float32(1e6)}),
    ],
    ids=["float64", "int64"],
)
def test_model_that_needs_64_bits_is_rejected_at_load(body, weights, model):
    with pytest.raises(InputError, match="differ from onnxruntime's"):
        read_network(model(body, **weights))


def test_error_in_the_carry_alone_is_rejected_at_load(model, monkeypatch):
    ports = "(float[1,12] x, float[1,12] h_in) => (float[1,12] actions, float[1,12] h_out)"
    path = model("actions = Add(x, h_in) h_out = Relu(x)", ports)
    monkeypatch.setitem(onnx_ops.OPERATORS, "Relu", functions.tanh)
    with pytest.raises(InputError, match="differ from onnxruntime's"):
        read_network(path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"differ from onnx\.reference's"):
        read_network(path)


def test_softmax_of_an_older_opset_loads_without_onnxruntime(model, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert read_network(model("y = Softmax(x)", opset=11))[0].action_width == 12
    assert not caplog.records


def test_action_is_the_output_of_the_contracts_width(model, monkeypatch, assert_agrees):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    ports = "(float[1,6] x) => (float[1,12] a, float[1,16] b)"
    path = model("a = MatMul(x, v) b = MatMul(x, w)", ports, v=(6, 12), w=(6, 16))
    assert assert_agrees(path, source_runtime(path, action_width=16), action_width=16)[0].action_width == 16


def test_ill_conditioned_model_is_accepted(model):
    path = model("a = MatMul(x, w) b = Mul(a, k) y = Sin(b)", w=(6, 40), k=np.float32(1e5))
    assert read_network(path)[0].action_width == 80


def test_unused_output_does_not_prevent_the_comparison(model, caplog):
    path = model(
        "actions = Relu(x) value = custom.Critic(x)", "(float[1,12] x) => (float[1,12] actions, float[1] value)"
    )
    assert read_network(path)[0].action_width == 12
    assert not caplog.records


def test_model_that_onnxruntime_cannot_load_gives_a_warning(model, caplog):
    policy, params = load_policy(model("y = Relu(x)", opset=999), {"extends": "go2", "observations": ["joint_vel"]})
    assert compute_conversion_error(policy, params, [np.zeros((1, 12))]) is None
    assert "not compared with onnxruntime" in caplog.text


LSTM = """
    x = Unsqueeze(obs, first)
    all, {h_out}, {c_out} = LSTM<hidden_size=4>(x, w, r, , , {h_in}, {c_in})
    hidden = Squeeze({h_out}, first)
    actions = MatMul(hidden, head)
"""


def write_lstm(model, h_in, c_in, h_out, c_out):
    """The state's outputs are declared in the opposite order to its inputs."""
    state = "float[1,N,4]"
    ports = (
        f"(float[N,6] obs, {state} {h_in}, {state} {c_in}) => ({state} {c_out}, {state} {h_out}, float[N,12] actions)"
    )
    body = LSTM.format(h_in=h_in, c_in=c_in, h_out=h_out, c_out=c_out)
    return model(body, ports, first=[0], w=(1, 16, 6), r=(1, 16, 4), head=(4, 12))


def test_state_is_paired_by_name(model, assert_agrees):
    path = write_lstm(model, "h_in", "c_in", "h_out", "c_out")
    network, _ = assert_agrees(path, source_runtime(path, io=NetworkIO((0,), 2, ((1, 1), (2, 0)))))
    assert network.input_widths == (6,)


@pytest.mark.parametrize(
    ("io", "message"),
    [
        (None, "Cannot tell what the network's input 1"),
        (NetworkIO(observations=("obs",)), "Cannot tell what the network's input 1"),
        (NetworkIO(action="act"), "no output 'act'"),
        (NetworkIO(observations=(3,)), "no input 3"),
        (NetworkIO(state=((1, 2),)), "sizes differ"),
        (NetworkIO(observations=(0, 1), state=((1, 1),)), "two roles"),
    ],
)
def test_ambiguous_io_roles_are_rejected(io, message, model):
    with pytest.raises(InputError, match=message):
        read_network(write_lstm(model, "a", "b", "p", "q"), io=io)


def test_observation_inputs_follow_the_given_order(model):
    path = model(
        "actions = Concat<axis=1>(a, b)", "(float[1,2] a, bool[1] unused, float[1,3] b) => (float[1,5] actions)"
    )
    assert read_network(path)[0].input_widths == (2, 3)
    network, params = read_network(path, io=NetworkIO(observations=("b", "a")))
    np.testing.assert_array_equal(network.apply(params, np.arange(5.0), ())[0], [3, 4, 0, 1, 2])


@pytest.mark.parametrize("hint", [None, (6,), (9,)])
def test_dynamic_width_is_inferred(hint, model):
    path = model("actions = MatMul(x, w)", "(float[N,W] x) => (float[N,12] actions)", w=(6, 12))
    assert read_network(path, input_widths=hint)[0].input_widths == (6,)


def test_external_data(model, tmp_path, assert_agrees):
    whole = model("y = MatMul(x, w)", w=(6, 300))
    onnx.save(onnx.load(whole), tmp_path / "split.onnx", save_as_external_data=True, location="split.onnx.data")
    assert_agrees(tmp_path / "split.onnx", source_runtime(whole))
    digest = hash_policy_files(tmp_path / "split.onnx")
    (tmp_path / "split.onnx.data").write_bytes(b"short")
    assert hash_policy_files(tmp_path / "split.onnx") != digest
    with pytest.raises(InputError, match=r"Cannot read the weights in split\.onnx\.data"):
        read_network(tmp_path / "split.onnx")
    (tmp_path / "split.onnx.data").unlink()
    with pytest.raises(InputError, match=r"weights are in split\.onnx\.data"):
        read_network(tmp_path / "split.onnx")


def test_graph_does_not_depend_on_merged_weights(model):
    merged = model("a = Add(x, p) y = Mul(a, p)", p=(6,))
    separate_network = model("a = Add(x, p) y = Mul(a, q)", q=(6,), p=(6,), seed=1)
    assert read_network(merged)[0] == read_network(separate_network)[0]


@pytest.mark.parametrize(
    ("body", "ports", "message"),
    [
        ("a = Det(x) y = Relu(a)", "(float[2,2] x) => (float[1] y)", "cannot be converted: ONNX Det"),
        ("y = MaxPool<kernel_shape=[2], ceil_mode=1>(x)", "(float[1,1,5] x) => (float[1,1,4] y)", "MaxPool.*ceil_mode"),
        ("y = Relu(x)", "(float[64,12] x) => (float[64,12] y)", r"shape \[64, 12\]. Export it for one robot"),
        ("a = Cast<to=17>(x) y = Cast<to=1>(a)", "(float[1,12] x) => (float[1,12] y)", "Cast.*type float8e4m3fn"),
        ("y = Relu(z)", "(float[1,12] x) => (float[1,12] y)", "reads 'z' before"),
        ("y = Relu(x)", "(float[99999,99999] x) => (float[1,12] y)", "the limit is"),
    ],
)
def test_unsupported_model_is_rejected(body, ports, message, model):
    with pytest.raises(InputError, match=message):
        read_network(model(body, ports))


def test_truncated_file_is_named(model):
    path = model("y = MatMul(x, w)", w=(6, 30))
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="corrupt or cut short"):
        read_network(path)
