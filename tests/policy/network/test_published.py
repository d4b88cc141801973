"""Policies as people published them, against their own runtimes."""

import itertools

import jax
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.io import NetworkIO
from mjx_gauge.policy.network.read import read_network, read_onnx_metadata, source_runtime

FACET = "facet_go2_gru_onnx/robust.onnx"
WIDTHS = {
    "robogauge/go2_cts_max2_100k.pt": (45,),
    "robogauge/go2_moe_cts_8experts_2cmd_100k.pt": (45,),
    "leggedgym_go2_mlp/policy_1.pt": (45,),
    "leggedgym_go2_48/motion.pt": (48,),
    "rlsar_go2_himloco/himloco.pt": (270,),
    "g1_lstm/motion.pt": (47,),
    "dls_go2_rslrl2_ckpt/policy.pt": (260,),
    "dls_go2_rslrl2_ckpt/policy.onnx": (260,),
    "dls_go2_rslrl2_ckpt/model_7950.pt": (260,),
    "rslrl3_go2_lstm_ckpt/model_24600.pt": (50,),
    "unitree_rl_lab_go2_onnx/policy.onnx": (45,),
    "mjlab_go2_onnx/policy.onnx": (47,),
    "playground_go1_onnx/go1_policy.onnx": (48,),
    FACET: (117, 16),
}
TORCHSCRIPT_FILES = [name for name in WIDTHS if name.endswith(".pt") and "/model_" not in name]


@pytest.fixture
def policy(shared):
    def find(name):
        if name.endswith(".onnx"):
            pytest.importorskip("onnxruntime")
        return shared / "policies" / name

    return find


@pytest.mark.parametrize("name", WIDTHS)
def test_matches_its_source_runtime_over_100_steps_with_a_reset(name, policy, assert_agrees):
    options = {"activation": "elu", "io": NetworkIO((0, 3), 10, ((2, 4),)) if name == FACET else None}
    network, _ = assert_agrees(policy(name), source_runtime(policy(name), **options), steps=100, **options)
    assert (network.input_widths, network.action_width) == (WIDTHS[name], 12)


@pytest.mark.parametrize("name", [*TORCHSCRIPT_FILES, "../robots/b2/policy.pt", "../robots/go2w/policy.pt"])
def test_torchscript_matches_torch_over_100_steps_with_a_reset(name, policy, assert_agrees):
    from tests.torch_jit import TorchRuntime

    assert_agrees(policy(name), TorchRuntime(policy(name)), steps=100)


def test_three_forms_of_one_run_agree(policy, assert_agrees):
    forms = [policy(name) for name in WIDTHS if name.startswith("dls")]
    for form, other in itertools.pairwise([*forms, forms[0]]):
        assert_agrees(form, source_runtime(other, activation="elu"), steps=100, activation="elu")


def test_generated_port_names_require_explicit_roles(policy):
    with pytest.raises(InputError, match=r"(?s)2: l_kwargs_adapt_hx_ \[1, 128\].*network: \{observations"):
        read_network(policy(FACET))
    with pytest.raises(InputError, match="Cannot tell what the network's input"):
        read_network(policy(FACET), io=NetworkIO(action=10))


@pytest.mark.parametrize("name", [name for name in WIDTHS if name.startswith(("robogauge", "rlsar"))])
@pytest.mark.parametrize("hint", [(48,), (540,)])
def test_wrong_hint_gives_the_true_width(name, hint, policy):
    assert read_network(policy(name), input_widths=hint)[0].input_widths == WIDTHS[name]


@pytest.mark.parametrize(("name", "layers"), [("go2_cts_max2_100k.pt", 7), ("go2_moe_cts_8experts_2cmd_100k.pt", 11)])
def test_each_layer_is_one_precise_matmul_across_envs(name, layers, policy):
    network, params = read_network(policy(f"robogauge/{name}"))
    carry = jax.tree.map(lambda part: np.stack([part] * 32), network.initial_carry(params))
    text = jax.jit(jax.vmap(network.apply, (None, 0, 0))).lower(params, np.zeros((32, 45)), carry).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) == layers
    assert all("HIGHEST" in line and "batching_dims" not in line and "(tensor<32x" in line for line in products)
    assert "transpose" not in text
    assert "gather" not in text


def test_onnx_metadata_is_read(policy):
    assert read_onnx_metadata(policy("mjlab_go2_onnx/policy.onnx"))["joint_names"].startswith("FL_hip_joint")
    assert read_onnx_metadata(policy("g1_lstm/motion.pt")) == {}


@pytest.mark.parametrize(
    ("name", "message"),
    [("corrupt_zip_policy.pt", "corrupt zip archive"), ("git_lfs_pointer_policy.pt", "Git LFS pointer")],
)
def test_bad_files_are_named(name, message, shared):
    with pytest.raises(InputError, match=message):
        read_network(shared / "policies" / "bad_inputs" / name)
