"""Policies made of several files, against the same arithmetic in NumPy."""

import shutil

import numpy as np
import pytest

from mjx_gauge.cli.main import main
from mjx_gauge.errors import InputError
from mjx_gauge.files import format_yaml
from mjx_gauge.policy.composition import open_source_runtime
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.load import load_policy, save_policy

onnx = pytest.importorskip("onnx")

FLOAT32 = {"atol": 1e-5, "rtol": 0}  # a few roundings of values under 1
OBSERVATIONS = np.random.default_rng(0).normal(size=(4, 45)).astype(np.float32)
CONTRACT = {
    "extends": "go2",
    "encoders": [{"name": "latent", "file": "encoder.onnx"}],
    "policy_inputs": ["observation", "latent"],
}


def write_layer(path, input_widths, output_width, *, is_recurrent=False, seed=0):
    """Write tanh(inputs @ kernel), which if recurrent adds its previous output before the tanh. Return the kernel."""
    helper = onnx.helper
    kernel = np.random.default_rng(seed).normal(0, 0.2, (sum(input_widths), output_width)).astype(np.float32)
    inputs, outputs = {f"x{i}": width for i, width in enumerate(input_widths)}, {"y": output_width}
    nodes = [helper.make_node("Concat", list(inputs), ["x"], axis=1), helper.make_node("MatMul", ["x", "k"], ["z"])]
    if is_recurrent:
        inputs["h_in"] = outputs["h_out"] = output_width
        nodes += [helper.make_node("Add", ["z", "h_in"], ["sum"]), helper.make_node("Tanh", ["sum"], ["h_out"])]
    nodes.append(helper.make_node("Tanh", [nodes[-1].input[0] if is_recurrent else "z"], ["y"]))
    ports = [[helper.make_tensor_value_info(name, 1, [1, n]) for name, n in side.items()] for side in (inputs, outputs)]
    graph = helper.make_graph(nodes, "layer", *ports, [onnx.numpy_helper.from_array(kernel, "k")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return kernel


def compute_actions(policy, params):
    carry, actions = policy.initial_state(params).carry, []
    for observation in OBSERVATIONS:
        action, carry = policy.infer(params, observation, carry)
        actions.append(action)
    return np.array(actions)


@pytest.fixture
def body_path(tmp_path):
    write_layer(tmp_path / "encoder.onnx", [45], 2)
    write_layer(tmp_path / "body.onnx", [47], 12)
    return tmp_path / "body.onnx"


def test_slices_several_inputs_and_state_in_every_runtime(tmp_path):
    first = write_layer(tmp_path / "first.onnx", [36], 5, is_recurrent=True, seed=1)
    second = write_layer(tmp_path / "second.onnx", [3 + 2], 4, seed=2)
    body = write_layer(tmp_path / "body.onnx", [9, 4 + 5], 12, is_recurrent=True, seed=3)
    expected, latent, action = [], np.zeros(5), np.zeros(12)
    for observation in OBSERVATIONS:
        latent = np.tanh(observation[9:] @ first + latent)
        code = np.tanh(np.concatenate([latent[-3:], observation[10:12]]) @ second)
        action = np.tanh(np.concatenate([observation[:9], code, latent]) @ body + action)
        expected.append(action)

    terms = [term.to_dict() | {"input": int(i > 2)} for i, term in enumerate(load_contract("go2").observations)]
    slices = [{"source": "latent", "start": -3}, {"source": "observation_1", "start": 1, "stop": 3}]
    encoders = [
        {"name": "latent", "file": "first.onnx", "inputs": ["observation_1"]},
        {"name": "code", "file": "second.onnx", "inputs": slices},
    ]
    wiring = {"observations": terms, "encoders": encoders, "policy_inputs": ["observation_0", ["code", "latent"]]}
    policy, params = load_policy(tmp_path / "body.onnx", CONTRACT | wiring | {"network": {"observations": [0, 1]}})
    np.testing.assert_allclose(compute_actions(policy, params), expected, **FLOAT32)
    assert load_contract(policy.contract.to_dict()) == policy.contract

    save_policy(tmp_path / "converted", policy, params)
    np.testing.assert_allclose(compute_actions(*load_policy(tmp_path / "converted")), expected, **FLOAT32)

    pytest.importorskip("onnxruntime")
    runtime = open_source_runtime(policy.path, policy.contract)
    for _ in range(2):
        np.testing.assert_allclose(list(map(runtime.step, OBSERVATIONS)), expected, **FLOAT32)
        runtime.reset()


def test_two_torchscript_files_give_the_actions_of_torch(tmp_path):
    torch = pytest.importorskip("torch")
    from tests.torch_jit import save_module

    torch.manual_seed(0)
    encoder, body = (
        torch.nn.Sequential(torch.nn.Linear(width, 8), torch.nn.ELU(), torch.nn.Linear(8, output_width))
        for width, output_width in ((45, 2), (47, 12))
    )
    save_module(encoder, tmp_path / "encoder.jit")
    contract = CONTRACT | {"encoders": [{"name": "latent", "file": "encoder.jit"}]}
    actions = compute_actions(*load_policy(save_module(body, tmp_path / "body.jit"), contract))
    observations = torch.from_numpy(OBSERVATIONS)
    np.testing.assert_allclose(actions, body(torch.cat([observations, encoder(observations)], 1)).detach(), **FLOAT32)


def test_output_activation_reaches_the_checkpoint_reader(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    actor = torch.nn.Sequential(torch.nn.Linear(45, 8), torch.nn.ELU(), torch.nn.Linear(8, 12), torch.nn.Tanh())
    torch.save({"model_state_dict": actor.state_dict(prefix="actor.") | {"std": torch.ones(12)}}, tmp_path / "model.pt")
    contract = {"extends": "go2", "activation": "elu", "output_activation": "tanh"}
    actions = compute_actions(*load_policy(tmp_path / "model.pt", contract))
    np.testing.assert_allclose(actions, actor(torch.from_numpy(OBSERVATIONS)).detach(), **FLOAT32)


def test_convert_compares_all_files_with_their_source_runtime(body_path, capsys):
    pytest.importorskip("onnxruntime")
    body_path.with_name("contract.yaml").write_text(format_yaml(CONTRACT))
    assert main(["convert", "--policy", str(body_path), "--out", str(body_path.with_name("converted"))]) == 0
    assert "over 100 steps" in capsys.readouterr().out


def test_sha256_covers_every_file_and_no_path(body_path, tmp_path_factory):
    policy, _ = load_policy(body_path, CONTRACT)
    directory = shutil.copytree(body_path.parent, tmp_path_factory.mktemp("moved") / "policy")
    copy_path = (directory / "body.onnx").rename(directory / "renamed.onnx")
    assert load_policy(copy_path, policy.contract.to_dict())[0].sha256 == policy.sha256
    write_layer(directory / "encoder.onnx", [45], 2, seed=1)
    write_layer(body_path, [47], 12, seed=1)
    assert len({policy.sha256, *(load_policy(path, CONTRACT)[0].sha256 for path in (copy_path, body_path))}) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoders": None, "policy_inputs": None}, "width 47.*list it under `encoders`"),
        ({"encoders": [{"name": "latent", "file": "absent.onnx"}]}, "absent.onnx does not exist"),
        ({"policy_inputs": ["latent", "latent"]}, r"body.onnx takes an input of width 47.*latent 2 \+ latent 2"),
        ({"policy_inputs": ["observation", {"source": "latent", "stop": 3}]}, r"latent\[:3\] is empty or out of range"),
    ],
)
def test_invalid_input_mapping_is_rejected(body_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_policy(body_path, CONTRACT | changes)


def test_slices_do_not_hide_an_observation_that_is_too_wide(body_path):
    head = {"source": "observation", "stop": 45}
    contract = {"extends": "isaac_lab_flat", "encoders": [CONTRACT["encoders"][0] | {"inputs": [head]}]}
    with pytest.raises(InputError, match="3 values of the observation, from index 45"):
        load_policy(body_path, contract | {"policy_inputs": [head, "latent"]})
