import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest

from mjx_gauge import load_policy
from mjx_gauge.check.alternatives import list_joint_orders
from mjx_gauge.check.gait import preflight
from mjx_gauge.check.io_permutation import permute_policy_io
from mjx_gauge.check.parity import compute_conversion_error
from mjx_gauge.cli.main import main
from mjx_gauge.policy.contract import load_contract


def run_cli(*args):
    try:
        return main([*map(str, args)])
    except SystemExit as exit:
        return exit.code


def repair_contract(tmp_path, wrong, *flags):
    (tmp_path / "wrong.yaml").write_text(wrong.to_yaml())
    flags = (*flags, "--contract", tmp_path / "wrong.yaml", "--save-contract", tmp_path / "found.yaml")
    assert run_cli("check", *flags) == 1
    return load_contract(tmp_path / "found.yaml")


def test_the_bundled_policy_passes_and_a_wrong_log_fails_it(bundled, tmp_path, capsys):
    policy, params = bundled
    steps = preflight(*permute_policy_io(policy, params, policy.contract)).diagnostic_episodes[1].trajectory.arrays
    for name, offset, status in [("right", 0, 0), ("wrong", 0.1, 1)]:
        np.savez(tmp_path / f"{name}.npz", observation=steps["observation"], action=steps["action"] + offset)
        assert run_cli("check", "--log", tmp_path / f"{name}.npz") == status
    output = capsys.readouterr().out
    assert policy.contract.table() in output
    assert "The check passed" in output
    assert "mean squared error 1.00e-02" in output


@pytest.mark.parametrize(("factor", "fault"), [(0, "walk: "), (np.nan, "stand: diverged")])
def test_a_network_that_does_nothing_or_diverges_fails(bundled, factor, fault):
    policy, params = bundled
    gait = preflight(*permute_policy_io(policy, jax.tree.map(lambda x: x * factor, params), policy.contract))
    assert not gait.passed
    assert fault in gait.summary
    assert "walk: ok" not in gait.summary


def test_check_finds_the_bundled_policys_joint_order(bundled, tmp_path):
    expected = bundled[0].contract
    wrong = expected.reorder_joints(list_joint_orders(expected.robot)["hips, thighs, calves (FR FL RR RL)"])
    assert repair_contract(tmp_path, wrong) == expected


def test_check_finds_a_published_policys_joint_names_when_its_per_joint_lists_are_right(shared, tmp_path):
    pytest.importorskip("onnxruntime")
    directory = shared / "policies" / "unitree_rl_lab_go2_onnx"
    expected = load_contract(directory / "contract.yaml")
    wrong = dataclasses.replace(expected, joints=expected.robot.joints)
    assert repair_contract(tmp_path, wrong, "--policy", directory / "policy.onnx") == expected


def test_check_finds_a_published_policys_history_order(shared, tmp_path):
    pytest.importorskip("torch")
    directory = shared / "policies" / "rlsar_go2_himloco"
    expected = load_contract(directory / "contract.yaml")
    wrong = dataclasses.replace(expected, history=dataclasses.replace(expected.history, newest="last"))
    assert repair_contract(tmp_path, wrong, "--policy", directory / "himloco.pt") == expected


def test_bad_input_is_rejected_and_nothing_is_overwritten(tmp_path, capsys):
    existing = tmp_path / "mine.yaml"
    existing.write_text("mine")
    np.savez(tmp_path / "narrow.npz", obs=np.zeros((2, 7)), action=np.zeros((2, 12)))
    for args, message in [
        (("check", "--save-contract", existing), "already exists"),
        (("check", "--log", tmp_path / "absent.csv"), "Cannot read"),
        (("check", "--log", tmp_path / "narrow.npz"), "have 7 values"),
        (("convert", "--out", tmp_path), "already exists"),
        (("convert", "--out", existing), "not a writable"),
    ]:
        assert run_cli(*args) == 2
        assert message in capsys.readouterr().err
    assert existing.read_text() == "mine"


@pytest.fixture
def torchscript_policy(tmp_path):
    torch = pytest.importorskip("torch")
    from tests.torch_jit import save_module

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(45, 8), torch.nn.ELU(), torch.nn.Linear(8, 12))
    save_module(network, tmp_path / "policy.pt")
    return tmp_path / "policy.pt", network(torch.ones(45)).detach().numpy()


def test_the_comparison_detects_changed_weights(torchscript_policy):
    policy, params = load_policy(torchscript_policy[0], "go2")
    episodes = [np.ones((3, 45), np.float32)] * 2
    comparison = compute_conversion_error(policy, params, episodes)
    assert comparison.passed and comparison.step_count == 6 and "not torch" in comparison.reference_name
    assert not compute_conversion_error(policy, jax.tree.map(lambda x: 1.01 * x, params), episodes).passed


def test_a_converted_directory_loads_without_torch_or_onnx(torchscript_policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_cli("convert", "--policy", torchscript_policy[0], "--contract", "go2") == 0
    monkeypatch.undo()
    script = (
        "import sys; sys.modules.update(torch=None, onnx=None, onnxruntime=None)\n"
        "import mjx_gauge, numpy\n"
        "policy, params = mjx_gauge.load_policy(sys.argv[1])\n"
        "print(*policy.infer(params, numpy.ones(45, 'f'), policy.initial_state(params).carry)[0].tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "policy_converted"], text=True)
    np.testing.assert_allclose(np.float32(output.split()), torchscript_policy[1], atol=1e-5)
