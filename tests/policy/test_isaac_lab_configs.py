import copy
import dataclasses
import functools
import operator
import random

import numpy as np
import pytest
import yaml

from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import Contract, History, load_contract
from mjx_gauge.policy.contract_resolver import find_contract
from mjx_gauge.policy.deploy_configs import convert_config
from mjx_gauge.policy.deploy_configs.context import ConfigContext
from mjx_gauge.policy.load import locate_policy
from mjx_gauge.yaml_parser import parse_yaml

GO2, GO1 = load_contract("go2"), load_contract("playground_go1")
FLAT, ROUGH = (dataclasses.replace(load_contract(f"isaac_lab_{name}"), activation=None) for name in ("flat", "rough"))
FUNCTIONS = ["base_lin_vel", "base_ang_vel", "projected_gravity", "generated_commands"]
FUNCTIONS += ["joint_pos_rel", "joint_vel_rel", "last_action"]
POLICY, ACTION, ROBOT = "observations/policy", "actions/legs", "scene/robot"


def make_term(function, **params):
    entry = {"func": f"isaaclab.envs.mdp.observations:{function}", "params": params, "noise": {"n_max": 0.1}}
    return entry | {"modifiers": None, "clip": None, "scale": None, "history_length": 0, "flatten_history_dim": True}


ENV = {
    "sim": {"dt": 0.005},
    "decimation": 4,
    "scene": {
        "robot": {
            "spawn": {"usd_path": "Robots/Unitree/Go2/go2.usd"},
            "init_state": {
                "joint_pos": {".*L_hip_joint": 0.1, ".*R_hip_joint": -0.1, "F._thigh.*": 0.8, "R._thigh.*": 1.0}
                | {".*_calf_joint": -1.5},
                "joint_vel": {".*": 0.0},
            },
            "actuators": {"all": {"joint_names_expr": [".*"], "stiffness": 25.0, "damping": 0.5}},
        },
        "scanner": {
            "prim_path": "/World/envs/env_.*/Robot/base",
            "offset": {"pos": (0.0, 0.0, 20.0), "rot": (1.0, 0.0, 0.0, 0.0)},
            "ray_alignment": "yaw",
            "pattern_cfg": {"func": "isaaclab.sensors.patterns:grid_pattern", "resolution": 0.1, "size": [1.6, 1.0]},
        },
    },
    "observations": {
        "policy": {"concatenate_terms": True, "history_length": None}
        | {name: make_term(name) for name in FUNCTIONS}
        | {"generated_commands": make_term("generated_commands", command_name="twist")}
        | {"joint_pos_rel": make_term("joint_pos_rel", asset_cfg={"name": "robot", "joint_ids": slice(None)})}
        | {"scan": make_term("height_scan", sensor_cfg={"name": "scanner"}) | {"clip": (-1.0, 1.0)}},
        "critic": {"effort": make_term("joint_effort")},
    },
    "actions": {
        "legs": {"class_type": "isaaclab.envs.mdp.actions.joint_actions:JointPositionAction", "joint_names": [".*"]}
        | {"scale": 0.25, "offset": 0.0, "use_default_offset": True, "clip": None}
    },
    "commands": {"twist": {"ranges": {"lin_vel_x": (-1.0, 2.0), "lin_vel_y": (0, 0), "ang_vel_z": (-1, 1)}}},
}
DESCRIPTORS = {
    "actions": [
        {"full_path": "isaaclab.envs.mdp.actions.joint_actions.JointPositionAction", "name": "legs", "shape": [12]}
        | {"joint_names": list(FLAT.joints), "scale": 0.25, "offset": list(FLAT.default_pose), "clip": None}
    ],
    "articulations": {
        "robot": {"joint_names": list(FLAT.joints), "default_joint_pos": list(FLAT.default_pose)}
        | {"default_joint_stiffness": [25.0] * 12, "default_joint_damping": [0.5] * 12}
    },
    "observations": {
        "policy": [
            {"full_path": f"isaaclab.envs.mdp.observations.{name}", "name": name, "extras": {"modifiers": None}}
            | {"shape": (term.width,), "overloads": {"clip": None, "scale": None, "history_length": 0}}
            for name, term in zip(FUNCTIONS, FLAT.observations, strict=True)
        ]
    },
    "scene": {"decimation": 4, "dt": 0.02, "physics_dt": 0.005},
}


def write_config(path, config, changes=None):
    """Write `config` as Isaac Lab does. The keys of `changes` are paths such as `sim/dt`."""
    config = copy.deepcopy(config)
    for key_path, value in (changes or {}).items():
        *parents, key = (int(key) if key.isdecimal() else key for key in key_path.split("/"))
        functools.reduce(operator.getitem, parents, config)[key] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump(config, sort_keys=False))
    return path


@pytest.fixture
def read_env(tmp_path):
    return lambda changes=None, **options: load_contract(
        write_config(tmp_path / "params/env.yaml", ENV, changes), **options
    )


@pytest.fixture
def read_descriptors(tmp_path):
    path = tmp_path / "io_descriptors/IO_descriptors.yaml"
    return lambda changes=None: load_contract(write_config(path, DESCRIPTORS, changes))


def test_published_run_is_found_and_matches_its_contract(shared):
    pytest.importorskip("onnx")
    directory = shared / "policies/isaaclab_go2_env_yaml"
    contract = locate_policy(directory / "exported/policy.onnx", None)[1]
    assert contract == load_contract(directory / "expected_contract.yaml")
    assert dict(contract.command_ranges) == {"vx": (-1, 1), "vy": (-0.4, 0.4), "yaw_rate": (-1, 1)}


def test_stock_tasks_give_the_builtin_contracts(read_env, read_descriptors):
    assert read_env() == ROUGH
    assert read_env({f"{POLICY}/scan": None}) == FLAT == read_descriptors()
    assert dict(read_env().command_ranges)["vx"] == (-1, 2)


def test_values_are_resolved_by_pattern(read_env):
    actuators = {
        "upper": {"joint_names_expr": [".*_(hip|thigh)_joint"], "stiffness": {".*hip.*": 20, ".*thigh.*": 30}},
        "lower": {"joint_names_expr": [".*_calf_joint"], "stiffness": 40},
    }
    changes = {f"{ROBOT}/actuators": {name: actuator | {"damping": 1} for name, actuator in actuators.items()}}
    changes |= {f"{ACTION}/scale": {".*_hip_joint": 0.125, "^(?!.*_hip_joint).*": 0.25}}
    changes |= {f"{ACTION}/clip": {".*_calf_joint": (-2, -1)}, f"{ACTION}/use_default_offset": False}
    contract = read_env(changes | {f"{ACTION}/offset": {".*_thigh_joint": 0.7}})
    assert contract.robot_kp.tolist() == [20, 30, 40] * 4
    assert contract.to_robot_order(contract.action_scale).tolist() == [0.125, 0.25, 0.25] * 4
    assert contract.to_robot_order(contract.action_offset).tolist() == [0, 0.7, 0] * 4
    assert np.clip(np.full(12, 1e9), *contract.target_clip).tolist() == [1e9] * 8 + [-1] * 4


def test_preserve_order_applies_to_the_action_and_the_terms_separately(read_env):
    selection = {"joint_names": list(GO1.joints), "preserve_order": True}
    contract = read_env({f"{ACTION}/{key}": value for key, value in selection.items()})
    assert (contract.joints, contract.observation_joints) == (GO1.joints, FLAT.joints)
    np.testing.assert_array_equal(contract.robot_pose, FLAT.robot_pose)
    contract = read_env({f"{POLICY}/{name}/params": {"asset_cfg": selection} for name in FUNCTIONS[4:6]})
    assert (contract.joints, contract.observation_joints) == (FLAT.joints, GO1.joints)
    assert read_env({f"{ACTION}/joint_names": list(GO1.joints)}) == ROUGH


def test_joint_order_follows_the_physics_engine_or_the_descriptors(read_env, tmp_path):
    newton = {"sim/physics": {"class_type": "isaaclab_newton.physics.mjwarp_manager:NewtonMJWarpManager"}}
    assert read_env(newton).joints == read_env({"sim/newton_cfg": {"num_substeps": 1}}).joints == GO2.joints
    assert read_env(newton | {f"{ROBOT}/joint_ordering": "physx"}).joints == FLAT.joints
    path = tmp_path / "io_descriptors/IO_descriptors.yaml"
    write_config(path, DESCRIPTORS, {"articulations/robot/joint_names": list(GO1.joints)})
    assert read_env().joints == GO1.joints


def test_history_settings(read_env):
    assert read_env({f"{POLICY}/history_length": 3}).history == History(3, "term_major", "last", "first_frame")
    for key, value in (("flatten_history_dim", False), ("history_order", "time")):
        contract = read_env({f"{POLICY}/history_length": 3, f"{POLICY}/{key}": value})
        assert [group[1:] for group in contract.observation_groups] == [
            (History(3, "frame_major", "last", "first_frame"), 235)
        ]
    assert read_env({f"{POLICY}/last_action/history_length": 3}).observation_width == 235 + 24
    delayed = read_env({f"{POLICY}/base_lin_vel/delay_{bound}_lag": 2 for bound in ("min", "max")})
    assert (delayed.observations[0].delay, delayed.history.fill) == (2, "first_frame")


def test_agent_config_selects_groups_and_clips_actions(read_env, tmp_path):
    agent = {"clip_actions": 3.0, "obs_groups": {"policy": ["first", "second"], "critic": ["critic"]}}
    write_config(tmp_path / "params/agent.yaml", agent)
    group = {"history_length": 2, "flatten_history_dim": False, "gyro": make_term("base_ang_vel")}
    contract = read_env({"observations/first": group, "observations/second": group | {"a": make_term("last_action")}})
    assert ([group.width for group in contract.observation_groups], contract.input_widths) == ([3, 15], (36,))
    assert contract.action_clip == ((-3,) * 12, (3,) * 12)


def test_robot_comes_from_the_asset_or_the_joint_limits(read_env, read_descriptors):
    assert read_env({f"{ROBOT}/spawn": {"asset_path": "urdf/go1_description.urdf"}}).robot.name == "go1"
    assert read_env({f"{ROBOT}/spawn/usd_path": "dog.usd"}, robot="go1").robot.name == "go1"
    limits = [GO1.robot.model.joint(joint).range.tolist() for joint in FLAT.joints]
    assert read_descriptors({"articulations/robot/default_joint_pos_limits": limits}).robot.name == "go1"


def test_descriptors_are_matched_by_joint_name(read_descriptors):
    changes = {"actions/0/joint_names": list(GO2.joints), "actions/0/offset": list(GO2.default_pose)}
    changes |= {
        "actions/0/scale": [list(range(12))] * 2,
        "articulations/robot/default_joint_stiffness": [*range(1, 13)],
    }
    overloads = {"clip": (-5, 5), "scale": 0.25, "history_length": 2}
    contract = read_descriptors(changes | {"observations/policy/1/overloads": overloads})
    assert (contract.joints, contract.observation_joints, contract.action_offset) == (GO2.joints, FLAT.joints, None)
    assert (contract.kp[:4], contract.action_scale) == ((1, 5, 9, 2), tuple(range(12)))
    gyro = contract.observations[1]
    assert (gyro.scale, gyro.clip[1], contract.observation_width) == ((0.25,) * 3, (5,) * 3, 51)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({f"{POLICY}/torque": make_term("joint_effort")}, "'torque' uses the unsupported function .*joint_effort"),
        ({f"{POLICY}/base_ang_vel/func": "my_task.mdp:base_ang_vel"}, "unsupported function my_task"),
        ({f"{POLICY}/base_ang_vel/modifiers": [{"func": "bias"}]}, "base_ang_vel has .* 'modifiers'"),
        ({f"{POLICY}/concatenate_terms": False}, "concatenate_terms"),
        ({f"{POLICY}/joint_pos_rel/params/asset_cfg/name": "ball"}, "asset 'ball'"),
        ({"commands/twist/ranges": {"pos_x": (0, 1)}}, "not a velocity command"),
        ({"scene/scanner/offset/pos": (0.3, 0, 20)}, "offset.pos"),
        ({"scene/scanner/ray_alignment": "base"}, "ray_alignment"),
        ({f"{ACTION}/class_type": "isaaclab.envs.mdp.actions:RelativeJointPositionAction"}, "RelativeJointPosition"),
        ({f"{ACTION}/chunk_length": 2}, "chunk_length"),
        ({f"{ACTION}/joint_names": ["((.*)*)*x"]}, "too complex"),
        ({f"{ROBOT}/init_state/joint_pos": {".*_foot_joint": 0}}, "matches none of the joints"),
        ({f"{ROBOT}/actuators/all/stiffness": None}, "stiffness from the USD file"),
        ({f"{ROBOT}/actuators/all/class_type": "isaaclab.actuators:ActuatorNetMLP"}, "actuator network"),
        ({f"{ROBOT}/spawn/usd_path": "go2w.usd"}, "--robot"),
        ({"observations": None}, "direct task"),
    ],
)
def test_unsupported_setting_is_rejected_by_name(read_env, changes, message):
    with pytest.raises(InputError, match=message):
        read_env(changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations/policy/3/shape": [7]}, r"generated_commands has shape \[7\]"),
        ({"observations/policy/0/full_path": "isaaclab.envs.mdp.observations.root_quat_w"}, "root_quat_w"),
        ({"observations/policy/0/extras/modifiers": ["bias"]}, "modifiers"),
        ({"articulations/robot/default_joint_stiffness": [0] * 12}, "gains are placeholders"),
    ],
)
def test_unsupported_descriptor_is_rejected_by_name(read_descriptors, changes, message):
    with pytest.raises(InputError, match=message):
        read_descriptors(changes)


def test_sorted_keys_are_rejected(tmp_path):
    (tmp_path / "env.yaml").write_text(yaml.dump(ENV, sort_keys=True))
    with pytest.raises(InputError, match="order of the observation terms is lost"):
        load_contract(tmp_path / "env.yaml")


def test_only_isaac_lab_configs_are_found(tmp_path):
    policy = tmp_path / "exported/policy.pt"
    write_config(tmp_path / "params/env.yaml", {"sim": {}, "scene": {"entities": {}}})
    assert find_contract(policy) is None
    for name, config in (("io_descriptors/IO_descriptors.yaml", DESCRIPTORS), ("params/env.yaml", ENV)):
        assert write_config(tmp_path / name, config) == find_contract(policy) == find_contract(tmp_path / "model.pt")


def list_entries(node):
    """Return a (container, key) pair for every value in a config."""
    keys = list(node) if isinstance(node, dict) else range(min(len(node), 2)) if isinstance(node, list) else ()
    return [entry for key in keys for entry in [(node, key), *list_entries(node[key])]]


@pytest.mark.parametrize("template", [ENV, DESCRIPTORS], ids=["env", "descriptors"])
def test_value_of_the_wrong_type_raises_only_input_error(tmp_path, template):
    config, rng, error_count = parse_yaml(yaml.dump(template, sort_keys=False).encode()), random.Random(0), 0
    for container, key in list_entries(config):
        original = container[key]
        container[key] = rng.choice([None, "text", -1.5, [], [[1]], {"key": [1]}, True])
        try:
            Contract.from_dict(convert_config(config, ConfigContext(tmp_path / "config.yaml"))[0])
        except InputError:
            error_count += 1
        container[key] = original
    assert error_count > 20
