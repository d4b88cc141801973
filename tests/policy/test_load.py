import pickle
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.load import load_policy, save_policy
from mjx_gauge.policy.policy import Policy
from mjx_gauge.policy.sensors import Sensors

BENCH = Path(__file__).parents[2] / "bench/contracts"
KERNEL = np.random.default_rng(0).normal(size=(45, 12)).astype(np.float32)
GO2 = load_contract("go2")


def export_onnx(path, **metadata):
    onnx = pytest.importorskip("onnx")
    ports = [[onnx.helper.make_tensor_value_info(name, 1, [1, width])] for name, width in (("obs", 45), ("act", 12))]
    node = onnx.helper.make_node("MatMul", ["obs", "kernel"], ["act"])
    graph = onnx.helper.make_graph([node], "policy", *ports, [onnx.numpy_helper.from_array(KERNEL, "kernel")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def test_missing_contract_error_lists_builtins_of_equal_width(tmp_path):
    with pytest.raises(InputError, match=r"width 45.*: go2, go2_lab, go2_moe\."):
        load_policy(export_onnx(tmp_path / "policy.onnx"))


def test_wrong_width_is_shown_term_by_term(tmp_path):
    with pytest.raises(InputError, match=r"width 45, but .* base_lin_vel 3 \+ .* \+ last_action 12 = 48"):
        load_policy(export_onnx(tmp_path / "policy.onnx"), "isaac_lab_flat")


def test_missing_policy_is_rejected(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_policy(tmp_path / "gone.pt", "go2")


def test_contract_file_takes_precedence_over_metadata(tmp_path):
    path = export_onnx(
        tmp_path / "policy.onnx",
        joint_names=",".join(GO2.joints),
        observation_names="base_ang_vel,projected_gravity,command,joint_pos,joint_vel,actions",
        **dict.fromkeys(["default_joint_pos", "joint_stiffness", "joint_damping", "action_scale"], "0.5"),
    )
    assert "mjlab metadata" in load_policy(path)[0].contract.source
    (tmp_path / "contract.yaml").write_text("extends: go2")
    assert load_policy(path)[0] == load_policy(shutil.copy(path, tmp_path / "copy.onnx"), "go2")[0]


def test_saved_policy_includes_a_custom_robot(tmp_path, monkeypatch):
    shutil.copytree(DATA_DIRECTORY / "resources/go1", tmp_path / "dog")
    # A scene that includes the robot, and meshes outside its directory.
    (tmp_path / "meshes").mkdir()
    (tmp_path / "meshes/shell.obj").write_text(
        "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    )
    assets = '<compiler meshdir="../meshes"/><asset><mesh file="shell.obj"/></asset>'
    (tmp_path / "dog/scene.xml").write_text(f'<mujoco><include file="go1.xml"/>{assets}</mujoco>')
    (tmp_path / "dog/robot.yaml").write_text(f"model: {tmp_path}/dog/scene.xml\nstanding_pose: 0\nspawn_height: 0.5")
    monkeypatch.chdir(tmp_path)
    policy, params = load_policy(export_onnx(Path("policy.onnx")), {"extends": "go2", "robot": "dog/robot.yaml"})
    save_policy("converted", policy, params)
    shutil.rmtree("dog")
    shutil.rmtree("meshes")
    monkeypatch.chdir(tmp_path.parent)
    copy, params = load_policy(shutil.move(tmp_path / "converted", tmp_path / "moved"))
    robot = copy.contract.robot
    assert (robot.name, robot.spawn_height, robot.model.nmeshvert, len(copy.sha256)) == ("dog", 0.5, 4, 64)
    np.testing.assert_array_equal(robot.model.body_mass, policy.contract.robot.model.body_mass)
    assert copy.contract.to_dict() == policy.contract.to_dict() | {"robot": robot.source}
    action, _ = copy.infer(params, np.eye(45, dtype=np.float32)[7], copy.initial_state(params).carry)
    np.testing.assert_array_equal(action, KERNEL[7])


def test_policy_converted_by_version_0_1_0_gives_the_same_targets():
    """Version 0.1.0 wrote the directory, a recurrent network with a lagged term, and computed the expected values."""
    policy, params = load_policy(Path(__file__).parent / "converted_0_1_0")
    state, unused_sensors = policy.initial_state(params), dict.fromkeys(Sensors._fields)
    for step in range(4):
        sensors = {"command": jnp.cos(step + jnp.arange(3.0)), "joint_vel": jnp.sin(step + jnp.arange(12.0))}
        output, state = policy.act(params, state, Sensors(**unused_sensors | sensors))
    front_targets = [0.087409, 0.826626, -1.506452, -0.134075, 0.795541, -1.516325]
    rear_targets = [0.074412, 0.995582, -1.493827, -0.115314, 0.986043, -1.476591]
    np.testing.assert_allclose(output.target, front_targets + rear_targets, rtol=0, atol=2e-6)  # six decimals
    assert policy.sha256 == "ce5f96bb1ac18d122f8c9213198bb571664d7b2a4a0460260f03060585f08d47"


def test_mjcf_without_a_keyframe_takes_the_standing_pose_from_the_contract(tmp_path):
    model_path = shutil.copy(DATA_DIRECTORY / "resources/go2/go2.xml", tmp_path / "dog.xml")
    policy, params = load_policy(export_onnx(tmp_path / "policy.onnx"), "go2", robot=model_path)
    robot = policy.contract.robot
    assert robot.standing_pose == GO2.default_pose
    assert pickle.loads(pickle.dumps(robot)) == robot
    other_robot = load_contract("isaac_lab_flat", robot=model_path).robot  # another joint order and default pose
    assert other_robot.standing_pose == tuple(load_contract("isaac_lab_flat").robot_pose)
    assert load_contract({"extends": "go2", "default_pose": 0}, robot=model_path).robot.sha256 == robot.sha256

    save_policy(tmp_path / "converted", policy, params)
    model_path.unlink()
    saved_robot = load_policy(tmp_path / "converted")[0].contract.robot
    assert (saved_robot, saved_robot.name, saved_robot.sha256) == (robot, "dog", robot.sha256)


def test_python_functions_cannot_be_saved(tmp_path):
    with pytest.raises(InputError, match="no graph"):
        save_policy(tmp_path / "out", Policy(lambda params, obs: obs[:12]), None)
    contract = {"extends": "go2", "observations": [{"term": lambda sensors: np.zeros(45), "width": 45}]}
    with pytest.raises(InputError, match="cannot be saved"):
        save_policy(tmp_path / "out", *load_policy(export_onnx(tmp_path / "policy.onnx"), contract))


@pytest.mark.parametrize(
    ("file", "required_module", "config_name", "width"),
    [
        ("dls_go2_rslrl2_ckpt/model_7950.pt", "torch", None, 260),
        ("facet_go2_gru_onnx/robust.onnx", "onnx", None, 133),
        ("leggedgym_go2_48/motion.pt", "torch", None, 48),
        ("rslrl3_go2_lstm_ckpt/model_24600.pt", "torch", None, 50),
        ("mjlab_go2_onnx/policy.onnx", "onnx", "deploy.yaml", 47),
        ("playground_go1_onnx/go1_policy.onnx", "onnx", "contract.yaml", 48),
    ],
)
def test_published_policies_fit_their_contracts(shared, file, required_module, config_name, width):
    pytest.importorskip(required_module)
    path = shared / "policies" / file
    contract = BENCH / f"{path.parent.name}.yaml"
    policy, _ = load_policy(path, None if config_name else contract)
    assert sum(policy.network.input_widths) == width
    assert policy.contract.source.startswith(str(path.with_name(config_name) if config_name else contract))


def test_missing_contract_is_reported_before_ambiguous_io_roles(shared):
    pytest.importorskip("onnx")
    with pytest.raises(InputError, match=r"No contract was found.*which of the network's outputs"):
        load_policy(shared / "policies/facet_go2_gru_onnx/robust.onnx")
