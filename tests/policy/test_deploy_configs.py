import argparse
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import yaml

from mjx_gauge.cli import flags
from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.contract import Contract, History, load_contract
from mjx_gauge.policy.contract_resolver import find_contract, read_source
from mjx_gauge.policy.deploy_configs import convert_metadata
from mjx_gauge.policy.deploy_configs.context import ConfigContext
from mjx_gauge.policy.load import locate_policy

BENCH = Path(__file__).parents[2] / "bench/contracts"
GO2, GO1, ISAAC = map(load_contract, ["go2", "playground_go1", "isaac_lab_flat"])
BASE = {"go2": {"dt": 0.005, "decimation": 2, "joint_names": list(GO1.joints)}}
RL_SAR = {
    "observations": ["ang_vel", "actions"],
    "ang_vel_scale": 0.25,
    "joint_mapping": [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8],
    "default_dof_pos": list(GO2.default_pose),
    "rl_kp": list(range(12)),
    "rl_kd": 1,
    "action_scale": 0.25,
}
OLD_RL_SAR = {key: value for key, value in RL_SAR.items() if key != "joint_mapping"} | {
    "dt": 0.005,
    "decimation": 4,
    "joint_controller_names": [joint.replace("_joint", "_controller") for joint in GO2.joints],
}
UNITREE = {
    "joint_ids_map": [3, 0, 9, 6, 4, 1, 10, 7, 5, 2, 11, 8],
    "step_dt": 0.02,
    "stiffness": list(range(12)),
    "damping": [1] * 12,
    "default_joint_pos": list(ISAAC.default_pose),
    "actions": {"JointPositionAction": {"scale": [0.25] * 12, "offset": [0] * 12, "clip": [[-1, 2]] * 12}},
    "observations": {"velocity_commands": {"history_length": 4}, "joint_pos_rel": {"history_length": 4}},
}
LEG_BY_LEG = [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]  # GO2.joints, as positions in ISAAC.joints
REORDERED = {"params": {"asset_cfg": {"joint_ids": LEG_BY_LEG}}}
MJLAB = {
    "joint_names": ",".join(GO1.joints),
    "default_joint_pos": ",".join(map(str, GO1.default_pose)),
    "joint_stiffness": ",".join(["35.000"] * 12),
    "joint_damping": ",".join(["0.500"] * 12),
    "action_scale": "0.5",
    "observation_names": "command,joint_pos",
}


def write_yaml(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return path


def read_rl_sar(directory, **changes):
    write_yaml(directory / "base.yaml", BASE)
    return load_contract(write_yaml(directory / "run/config.yaml", {"go2/run": RL_SAR | changes}))


def read_old_rl_sar(directory, title="go2_isaacgym", **changes):
    return load_contract(write_yaml(directory / "config.yaml", {title: OLD_RL_SAR | changes}))


def read_mjlab(**changes):
    return convert_metadata(MJLAB | changes, ConfigContext(Path("policy.onnx")))


def read_unitree(directory, **changes):
    return load_contract(write_yaml(directory / "deploy.yaml", UNITREE | changes))


def test_published_configs_match_their_contracts(shared):
    directory = shared / "policies/rlsar_go2_himloco"
    expected = dataclasses.replace(load_contract(directory / "contract.yaml"), observation_clip=100, action_clip=100)
    assert load_contract(directory / "config.yaml") == expected

    directory = shared / "policies/unitree_rl_lab_go2_onnx"
    expected = load_contract(directory / "contract.yaml")
    terms = [dataclasses.replace(term, clip=100) for term in expected.observations]
    assert load_contract(directory / "deploy.yaml") == dataclasses.replace(
        expected, observations=terms, target_clip=100
    )

    assert load_contract(shared / "policies/mjlab_go2_onnx/deploy.yaml") == load_contract(BENCH / "mjlab_go2_onnx.yaml")


def test_rl_sar_lists_are_in_the_network_s_order(tmp_path):
    contract = read_rl_sar(tmp_path, observations_history=[5, 3, 1], observations_history_priority="term")
    assert (contract.joints, contract.kp, contract.control_dt) == (GO2.joints, tuple(range(12)), 0.01)
    assert contract.history == History(3, "term_major", "last", "zeros", stride=2, lag=1)


def test_unitree_gains_are_in_the_sdk_s_order(tmp_path):
    contract = read_unitree(tmp_path)
    assert contract.joints == ISAAC.joints
    assert contract.robot_kp.tolist() == [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]
    assert (contract.action_clip, contract.target_clip) == (None, ((-1,) * 12, (2,) * 12))
    assert contract.action_offset == (0,) * 12
    assert contract.history == History(4, "term_major", "last", "first_frame")
    assert "assuming that the robot is go2" in contract.source


def test_unitree_groups_and_gym_history(tmp_path):
    groups = {"now": {"last_action": {"params": {}}}, "past": {"use_gym_history": True} | UNITREE["observations"]}
    contract = read_unitree(tmp_path, observations=groups)
    assert (contract.input_widths, contract.network.observations) == ((12, 60), ("now", "past"))
    assert contract.observation_groups[1][1:] == (History(4, "frame_major", "last", "first_frame"), 15)


def make_action_config(offset):
    return {"JointPositionAction": {"scale": list(range(12)), "offset": list(offset), "joint_ids": LEG_BY_LEG}}


def test_unitree_joint_ids_order_the_action_and_the_terms_apart(tmp_path):
    contract = read_unitree(tmp_path, actions=make_action_config(GO2.default_pose))
    assert (contract.joints, contract.observation_joints) == (GO2.joints, ISAAC.joints)
    assert (contract.default_pose, contract.action_offset) == (GO2.default_pose, None)
    assert (contract.kp, contract.action_scale) == ((3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8), tuple(range(12)))
    contract = read_unitree(tmp_path, observations={"joint_pos_rel": REORDERED, "joint_vel_rel": REORDERED})
    assert (contract.joints, contract.observation_joints) == (ISAAC.joints, GO2.joints)


def test_unitree_s_scale_first_holds_for_the_terms_after_it(tmp_path):
    entry = {"clip": [-1, 2], "scale": [4, -0.5, 0]}
    terms = {"base_ang_vel": entry, "scale_first": True, "velocity_commands": entry}
    before, after = read_unitree(tmp_path, observations=terms).observations
    assert before.clip == ((-1,) * 3, (2,) * 3)
    values = np.linspace(-8, 8, 65)[:, None]
    np.testing.assert_array_equal(np.clip(values, *after.clip) * after.scale, np.clip(values * entry["scale"], -1, 2))


def test_unitree_s_directory_names_the_robot(tmp_path):
    with pytest.raises(InputError, match="Unknown robot 'b2'"):
        read_unitree(tmp_path / "deploy/robots/b2/config/params")
    custom_contract = write_yaml(
        tmp_path / "own.yaml", {"extends": "deploy/robots/b2/config/params/deploy.yaml", "robot": "go1"}
    )
    assert load_contract(custom_contract).robot.name == "go1"


def test_mjlab_metadata():
    extra = {"scale": "2;2;0.25,1.000", "clip": "-inf;inf,-1;1", "history_length": "0.000,3.000"}
    content, source = read_mjlab(**{f"observation_terms_{key}": value for key, value in extra.items()})
    command = {"term": "command", "scale": [2, 2, 0.25], "history": {"frames": 1}}
    assert Contract.from_dict(content) == dataclasses.replace(
        GO1,
        observations=[command, {"term": "joint_pos_rel", "clip": 1}],
        history=History(3, "term_major", "last", "first_frame"),
        target_clip=None,
    )
    assert "the robot is go1" in source and "control_dt" in source


def test_metadata_without_the_clock_s_period_gives_a_contract_to_complete():
    message, draft = read_mjlab(observation_names="command,phase")[0]["observations"].message.split("\n", 1)
    assert "lacks the period of `phase`" in message
    with pytest.raises(InputError, match="period"):
        Contract.from_dict(yaml.safe_load(draft))
    assert Contract.from_dict(yaml.safe_load(draft.replace("period: null", "period: 0.6"))).observation_width == 5


@pytest.mark.parametrize(
    ("read", "changes", "message"),
    [
        (read_rl_sar, {"ang_vel_scale": None}, "lacks ang_vel_scale"),
        (read_rl_sar, {"observations": ["g1_phase"]}, "Unknown observation term 'g1_phase'"),
        (read_rl_sar, {"action_filter_alpha": 0.8}, "unsupported setting 'action_filter_alpha'"),
        (read_rl_sar, {"wheel_indices": [3]}, "FR_hip_joint is driven by velocity"),
        (read_old_rl_sar, {"command_mapping": LEG_BY_LEG}, "state_mapping differs"),
        (read_old_rl_sar, {"dt": None}, "lacks dt"),
        (
            read_unitree,
            {"actions": {"JointPositionAction": {"scale": 1, "offset": 0, "alpha": 0.5}}},
            "setting 'alpha'",
        ),
        (read_unitree, {"observations": {"base_ang_vel": {"params": {"frame": "world"}}}}, "setting 'frame'"),
        (read_unitree, {"observations": {"foot_height": {"params": {}}}}, "Unknown observation term 'foot_height'"),
        (
            read_unitree,
            {"observations": UNITREE["observations"] | {"use_gym_history": True, "actions": {}}},
            r"\[1, 4\]",
        ),
        (read_rl_sar, {"observations_history": [0, 1, 5], "observations_history_priority": "time"}, "evenly spaced"),
        (read_rl_sar, {"joint_mapping": [0] * 12}, "each of 0 to 11 once"),
        (read_unitree, {"actions": make_action_config(ISAAC.default_pose)}, "the action's order is unclear"),
        (read_unitree, {"step_dt": None}, "lacks step_dt"),
        (read_unitree, {"joint_ids_map": list(range(29))}, "12 joints of go2, not 29.*--robot"),
        (read_unitree, {"observations": {"gait_phase": {"params": {}}}}, "gait_phase lacks period"),
        (read_unitree, {"actions": {"JointVelocityAction": {}}}, "lacks JointPositionAction"),
    ],
)
def test_missing_config_key_is_named(tmp_path, read, changes, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **changes)


@pytest.mark.parametrize(("kp", "kd"), [(1, 0), (0, 0), (0, 1), ([1, 20, 20] * 4, [0, 1, 1] * 4)])
def test_placeholder_gains_are_rejected_until_a_contract_replaces_them(tmp_path, kp, kd):
    with pytest.raises(InputError, match=r"gains are placeholders.*extends.*kp.*kd"):
        read_unitree(tmp_path, stiffness=kp, damping=kd)
    with pytest.raises(InputError, match="gains are placeholders"):
        read_rl_sar(tmp_path, rl_kp=kp, rl_kd=kd)
    with pytest.raises(InputError, match="gains are placeholders"):
        load_contract({"extends": tmp_path / "deploy.yaml", "kp": 25})
    assert load_contract({"extends": tmp_path / "deploy.yaml", "kp": 25, "kd": 0.5}).kd == (0.5,) * 12


def test_mjlab_rejects_motor_gains_and_measures_velocity_at_the_imu():
    content, _ = read_mjlab(joint_stiffness="1.000", joint_damping="-0.000", observation_names="base_lin_vel")
    assert "stiffness (kp) 1 with damping (kd) 0" in content["kp"].message
    assert Contract.from_dict(content | {"kp": 35, "kd": 0.5}).observations == GO1.observations[:1]


def test_unitree_joint_order_selects_the_conventions_of_mjlab_or_isaac_lab(tmp_path):
    terms = {"base_lin_vel": {"params": {}}, "gait_phase": {"params": {"period": 0.6}}}
    mjlab = read_unitree(tmp_path, observations=terms, joint_ids_map=RL_SAR["joint_mapping"])
    assert mjlab.to_dict()["observations"] == [
        {"term": "base_lin_vel", "at": "imu"},
        {"term": "gait_clock", "period": 0.6, "idle_below": 0.1},
    ]
    isaac_lab = read_unitree(tmp_path, observations=terms)
    assert isaac_lab.to_dict()["observations"] == [{"term": "base_lin_vel"}, {"term": "gait_clock", "period": 0.6}]


@pytest.mark.parametrize(
    ("values", "layout"),
    [((True, None), "frame_major"), ((False, True), "frame_major"), ((True, False), "term_major")],
)
def test_last_use_gym_history_applies_to_all_groups(tmp_path, values, layout):
    groups = {
        f"group_{index}": UNITREE["observations"] | ({} if value is None else {"use_gym_history": value})
        for index, value in enumerate(values)
    }
    assert {group.history.layout for group in read_unitree(tmp_path, observations=groups).observation_groups} == {
        layout
    }


def test_unitree_slices_select_all_joints(tmp_path):
    config = UNITREE | {"actions": {"JointPositionAction": UNITREE["actions"]["JointPositionAction"].copy()}}
    config["actions"]["JointPositionAction"]["joint_ids"] = slice(None)
    config["observations"] = {"joint_pos_rel": {"params": {"asset_cfg": {"joint_ids": slice(0, 12)}}}}
    (tmp_path / "tags.yaml").write_text(yaml.dump(config, sort_keys=False))
    assert load_contract(tmp_path / "tags.yaml") == read_unitree(
        tmp_path, observations={"joint_pos_rel": {"params": {}}}
    )


def test_command_ranges_are_stored_but_do_not_affect_equality(tmp_path):
    ranges = {"lin_vel_x": [-0.5, 1], "lin_vel_y": [0, 0], "ang_vel_z": [-2, 2], "heading": None}
    contract = read_unitree(tmp_path, commands={"base_velocity": {"ranges": ranges}})
    stored = Contract.from_dict(contract.to_dict())
    assert dict(stored.command_ranges) == {"vx": (-0.5, 1), "vy": (0, 0), "yaw_rate": (-2, 2)}
    assert contract == read_unitree(tmp_path)


def test_robot_with_other_joint_names_replaces_the_assumed_one(tmp_path):
    (tmp_path / "dog.xml").write_text((DATA_DIRECTORY / "resources/go2/go2.xml").read_text().replace("_joint", "_axis"))
    write_yaml(tmp_path / "dog.yaml", {"model": "dog.xml", "standing_pose": 0})
    contract = load_contract(write_yaml(tmp_path / "deploy.yaml", UNITREE), robot=tmp_path / "dog.yaml")
    assert contract.joints == tuple(joint.replace("_joint", "_axis") for joint in ISAAC.joints)
    assert contract.robot.name == "dog" and "assuming" not in contract.source


@pytest.mark.parametrize("argv", ["--robot go1 --task go2.flat", "--task go2.flat --robot go1", "--robot go1"])
def test_robot_flag_replaces_the_robot(argv):
    flags.add_policy_flags(parser := argparse.ArgumentParser())
    args = parser.parse_args(argv.split())
    assert locate_policy(args.policy, args.contract)[1].robot.name == "go1"
    assert args.task_terrain == ("flat" if "--task" in argv else None)


def test_old_rl_sar_reduces_the_hip_scale(tmp_path):
    contract = read_old_rl_sar(tmp_path, hip_scale_reduction=0.5, hip_scale_reduction_indices=[0, 3, 6, 9])
    assert (contract.joints, contract.control_dt, contract.action_scale) == (GO2.joints, 0.02, (0.125, 0.25, 0.25) * 4)


def test_old_rl_sar_transposes_lists_for_isaac_sim(tmp_path):
    contract = read_old_rl_sar(tmp_path, "go2_isaacsim", framework="isaacsim", rows=4, cols=3)
    assert (contract.joints, contract.default_pose) == (ISAAC.joints, ISAAC.default_pose)
    assert contract.robot_kp.tolist() == list(range(12))
    mappings = dict.fromkeys(("command_mapping", "state_mapping"), RL_SAR["joint_mapping"])
    assert read_old_rl_sar(tmp_path, "go2/run", framework="isaacsim", **mappings).joints == GO2.joints


def test_direction_of_rl_sar_history_follows_its_version(tmp_path):
    history = {"observations_history": [2, 1, 0]}
    assert read_old_rl_sar(tmp_path, **history).history == History(3, newest="first")
    assert read_old_rl_sar(tmp_path, use_history=True).history == History(6, newest="last")
    assert read_old_rl_sar(tmp_path, "go2/run", **history).history == History(3, newest="last")
    assert read_rl_sar(tmp_path, **history).history == History(3, newest="last")
    with pytest.raises(InputError, match=r"ambiguous.*`history: \.\.\.`"):
        read_old_rl_sar(tmp_path, "go2/run", hip_scale_reduction=1, **history)
    path = tmp_path / "config.yaml"
    path.write_text(path.read_text() + "# 0 is the latest observation\n")
    assert load_contract(path).history == History(3, newest="last")


def test_oldest_rl_sar_layouts_are_named(tmp_path):
    with pytest.raises(InputError, match="rl_sar config without its section key"):
        load_contract(write_yaml(tmp_path / "config.yaml", OLD_RL_SAR))
    section = {key: value for key, value in OLD_RL_SAR.items() if key != "observations"}
    path = write_yaml(tmp_path / "config.yaml", {"go2": section, "go1": section | {"rl_kp": 30}})
    with pytest.raises(InputError, match="older rl_sar config with one section per robot"):
        load_contract(path)
    with pytest.raises(InputError, match="observation terms and history are in rl_sar's code"):
        load_contract(path, robot="go1")
    assert load_contract({"extends": path, "robot": "go1", "observations": ["command"]}).kp == (30,) * 12


def test_every_file_is_validated_before_it_is_read(tmp_path):
    read_rl_sar(tmp_path)
    paths = []
    read_source({"extends": "run/config.yaml"}, tmp_path, validate_path=paths.append)
    assert paths == [tmp_path / "run/config.yaml", tmp_path / "base.yaml"]


def test_incomplete_configs_are_rejected(tmp_path):
    with pytest.raises(InputError, match="lacks the control rate and the joint names"):
        load_contract(write_yaml(tmp_path / "run/config.yaml", {"go2/run": RL_SAR}))
    with pytest.raises(InputError, match="lacks the observation terms and the joint names"):
        load_contract(write_yaml(tmp_path / "go2.yaml", {"kps": [20] * 12}))


def test_first_config_beside_a_policy_is_found(tmp_path):
    policy = tmp_path / "exported/policy.pt"
    write_yaml(tmp_path / "exported/config.yaml", {"learning_rate": 0.001})
    assert find_contract(policy) is None
    for name, content in [
        ("params/deploy.yaml", UNITREE),
        ("exported/config.yaml", {"go2/run": RL_SAR}),
        ("exported/deploy.yaml", UNITREE),
        ("exported/contract.yaml", {"extends": "go2"}),
    ]:
        assert write_yaml(tmp_path / name, content) == find_contract(policy)
