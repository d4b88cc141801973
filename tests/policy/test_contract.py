import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.contract import ActionFilter, Contract, History, list_builtin_contracts, load_contract
from mjx_gauge.policy.observation_terms import TERM_KINDS

ROOT = Path(__file__).parents[2]
GO2_BENCH_CONTRACTS = sorted(path for path in ROOT.glob("bench/contracts/*.yaml") if path.stem != "lite3")
GO2 = load_contract("go2")
HISTORY = {"frames": 3, "layout": "frame_major", "newest": "last"}


@pytest.mark.parametrize("name", [*list_builtin_contracts(), *GO2_BENCH_CONTRACTS], ids=lambda n: Path(n).stem)
def test_contract_round_trips_through_json_and_yaml(name, tmp_path):
    contract = load_contract(name)
    (tmp_path / "saved.yaml").write_text(contract.to_yaml())
    for copy in (
        Contract.from_dict(json.loads(json.dumps(contract.to_dict()))),
        load_contract(tmp_path / "saved.yaml"),
    ):
        assert copy == contract == dataclasses.replace(contract) and hash(copy) == hash(contract)


def test_builtin_widths():
    widths = {name: load_contract(name).observation_width for name in list_builtin_contracts()}
    assert widths == {
        **dict.fromkeys(["go2", "go2_moe", "go2_lab"], 45),
        **dict.fromkeys(["legged_gym_flat", "isaac_lab_flat", "playground_go1", "go2_env"], 48),
        **dict.fromkeys(["legged_gym_rough", "isaac_lab_rough"], 235),
    }
    assert load_contract("go2_moe") == GO2 != load_contract("go2_lab")


def test_reading_a_contract_imports_no_jax():
    code = "import sys, mjx_gauge.policy.contract as c; c.load_contract('go2').table(); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"


def test_parameters_are_mapped_to_the_robot_by_name():
    contract = dataclasses.replace(load_contract("isaac_lab_flat"), kp=np.arange(12), control_dt=0.01)
    np.testing.assert_array_equal(contract.robot_pose, GO2.default_pose)
    np.testing.assert_array_equal(contract.robot_kp, [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11])
    assert (contract.substeps, GO2.substeps) == (5, 10)


def test_reorder_joints_keeps_per_joint_values():
    contract = dataclasses.replace(GO2, kd=np.arange(12), target_clip="joint_range")
    reordered = contract.reorder_joints(load_contract("isaac_lab_flat").joints)
    np.testing.assert_array_equal(reordered.robot_kd, contract.robot_kd)
    assert reordered.target_clip[0][:5] == (-1.0472,) * 4 + (-1.5708,)
    assert reordered != contract == reordered.reorder_joints(contract.joints)


def test_joint_range_is_the_hardwares():
    low, high = dataclasses.replace(GO2, target_clip="joint_range").target_clip
    limits = dict(zip(GO2.joints, zip(low, high, strict=True), strict=True))
    assert (limits["FL_thigh_joint"], limits["RR_thigh_joint"]) == ((-1.5708, 3.4907), (-0.5236, 4.5379))
    assert limits["FL_hip_joint"] == (-1.0472, 1.0472)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = (DATA_DIRECTORY / "policies/contracts/go2.yaml").read_text().replace("0.02", "2e-2").replace("\n", "\r\n")
    (tmp_path / "windows.yaml").write_bytes(text.encode(encoding))
    assert load_contract(tmp_path / "windows.yaml") == GO2


def test_paths_start_from_the_file_that_names_them(tmp_path):
    shutil.copytree(DATA_DIRECTORY / "resources/go2", tmp_path / "a/dog")
    (tmp_path / "a/first.yaml").write_text("extends: go2\nrobot: dog/robot.yaml")
    (tmp_path / "second.yaml").write_text("extends: a/first.yaml\nkp: 30")
    contract = load_contract(tmp_path / "second.yaml")
    assert contract == dataclasses.replace(GO2, kp=30)
    assert contract.to_dict()["robot"] == str(tmp_path / "a/dog/robot.yaml")


def test_circular_extends_is_rejected(tmp_path):
    (tmp_path / "loop.yaml").write_text("extends: loop.yaml")
    with pytest.raises(InputError, match="circular"):
        load_contract(tmp_path / "loop.yaml")


def test_table_shows_joints_and_index_ranges():
    rows = [" ".join(line.split()) for line in load_contract("isaac_lab_rough").table().splitlines()]
    assert "FL_calf_joint 8 8 -1.5 25 0.5 0.25 45.43" in rows
    assert any(row.startswith("48:235 height_scan 1 none fastest x") for row in rows)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_scales": 1}, "Did you mean 'action_scale'"),
        ({"torque_limits": 99}, "Unknown key 'torque_limits'"),
        ({"robot": "go3"}, "Unknown robot 'go3'"),
        ({"control_dt": 0.005}, "nearest are 0.004 and 0.006"),
        ({"control_dt": 50}, "from 0.002 to 0.1"),
        ({"kp": [20, 20, 40]}, "list of 12, but it has 3"),
        ({"kp": -1}, "at least 0"),
        ({"kd": "0,5"}, "finite number, not the text '0,5'"),
        ({"kd": float("nan")}, "finite number"),
        ({"kd": None}, "finite number"),
        ({"observation_joints": ["FL_hip", *GO2.joints[1:]]}, "Did you mean 'FL_hip_joint'"),
        ({"observation_joints": [GO2.joints[1], *GO2.joints[1:]]}, "has FL_thigh_joint more than once"),
        ({"observation_joints": [GO2.joints[1], *GO2.joints]}, "FL_thigh_joint more than once"),
        ({"joints": list(GO2.joints[::-1])}, "has to give default_pose in that order"),
        ({"observations": []}, "list of terms"),
        ({"observations": [{"scale": 1}]}, "lacks `term`"),
        ({"observations": ["joint_velocity"]}, "Did you mean 'joint_vel'"),
        ({"observations": [{"term": "command", "scales": 1}]}, "Did you mean 'scale'"),
        ({"observations": [{"term": "command", "scale": [2, 2]}]}, "Term command: scale .* list of 3"),
        ({"observations": [{"term": "command", "input": 1}]}, "input 0 first"),
        ({"observations": [{"term": "command", "history": 3}]}, "its history should be a mapping"),
        ({"observations": ["gait_clock"]}, "either its period"),
        ({"observations": ["height_scan"]}, "lacks fastest"),
        ({"observations": [{"term": "height_scan", "fastest": "x", "spacing": 0.001}]}, "from 1 to 20,000"),
        ({"observations": [{"term": "last_action", "filtered": True}]}, "no action_filter"),
        ({"observations": [{"term": "python:speed", "width": 1}]}, "Pass the function from Python"),
        ({"history": {"frames": 3}}, "lacks layout, newest"),
        ({"history": HISTORY | {"frames": 0}}, "from 1 to 1,000"),
        ({"history": HISTORY | {"frames": 999}}, "limit is 20000"),
        ({"history": HISTORY | {"layout": "time"}}, "history: Unknown layout 'time'"),
        ({"history": HISTORY | {"newest": [1]}}, "history: newest should be 'first' or 'last'"),
        ({"action_clip": [1, -1]}, "empty interval"),
        ({"action_filter": {"weight": 0.8}}, "lacks recursive"),
        ({"command_ranges": {"vx": [1, -1]}}, r"vx should be \[low, high\]"),
        ({"output_activation": 1}, "output_activation should be a name"),
        ({"encoders": [{"name": "z", "file": "z.pt"}]}, "needs policy_inputs"),
        ({"encoders": [{"name": "z", "file": "z.pt"}], "policy_inputs": ["observation"]}, "encoder z is in neither"),
        ({"encoders": [{"name": "z", "file": "../z.pt"}]}, "relative path in the policy's directory"),
        ({"encoders": [{"name": "z", "file": "z.pt", "inputs": ["z"]}]}, "Unknown source in inputs: 'z'"),
        ({"network": {"state": [2, 4]}}, "pairs"),
        ({"network": {"observations": [0, 3]}}, "2 observation inputs, but the terms fill 1"),
    ],
)
def test_bad_contract_is_rejected_with_the_cause(tmp_path, changes, message):
    (tmp_path / "bad.yaml").write_text(yaml.safe_dump({"extends": "go2"} | changes))
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        load_contract(tmp_path / "bad.yaml")


def test_unknown_name_suggests_the_nearest_builtin():
    with pytest.raises(InputError, match="Did you mean 'go2_lab'"):
        load_contract("go2lab")


def test_the_docs_name_every_term_and_their_yaml_examples_load():
    page = (ROOT / "docs/contracts.md").read_text("utf-8")
    files = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    widths = [load_contract(yaml.safe_load(text)).input_widths for text in files]
    assert widths == [(270,), (123,), (1080,), (15, 5), (1350,)]
    assert [name for name in [*TERM_KINDS, *list_builtin_contracts()] if f"`{name}`" not in page] == []


def test_term_history_has_no_default_order():
    term = {"extends": "go2", "observations": [{"term": "command", "history": {"frames": 3}}]}
    for shared in ({}, {"history": {"frames": 1}}):
        with pytest.raises(InputError, match="history of command lacks layout, newest"):
            load_contract(term | shared)
    contract = load_contract(term | {"history": HISTORY | {"frames": 1}})
    assert contract.observation_width == 9 and Contract.from_dict(contract.to_dict()) == contract


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"history": History(frames=0)}, "history: frames should be an integer from 1"),
        ({"action_filter": ActionFilter(2, True)}, "action_filter: weight should be from 0.001 to 1"),
    ],
)
def test_settings_given_as_instances_are_validated(changes, message):
    with pytest.raises(InputError, match=message):
        dataclasses.replace(GO2, **changes)
