"""Velocity-driven, held and passive joints, in contracts and in deploy configs."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import yaml

from mjx_gauge.check.alternatives import generate_search_rounds
from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.control import actuate, initial_memory, observe
from mjx_gauge.policy.sensors import Sensors
from tests import generated_robots as models
from tests.generated_robots import write_model

JOINTS = [f"{side}_{joint}" for side in models.SIDES for joint in ("hip", "knee", "wheel")]
CONTRACT = {
    "joints": ["right_wheel", "left_wheel", "left_knee", "right_knee"],
    "velocity_joints": ["right_wheel", "left_wheel"],
    "held_joints": {"joints": ["right_hip", "left_hip"], "pose": [-0.3, -0.2], "kp": 50, "kd": [3, 4]},
    "control_dt": 0.02,
    "default_pose": [9, 9, 0.4, 0.6],
    "kp": 20,
    "kd": 1,
    "action_scale": [5, 5, 0.25, 0.25],
    "observations": ["joint_pos_rel", {"term": "joint_vel", "joints": JOINTS[:3]}, "last_action", "foot_force"],
}


@pytest.fixture(scope="module")
def robot_path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("robot"), models.make_wheeled_biped())


def test_targets_gains_and_observation(robot_path):
    contract = load_contract(CONTRACT, robot=robot_path)
    assert (contract.robot_kp.tolist(), contract.robot_kd.tolist()) == ([50, 20, 0] * 2, [4, 1, 1, 3, 1, 1])
    target, state = actuate(contract, initial_memory(contract), jnp.array([1.0, 2, 4, 8]))
    np.testing.assert_allclose(target, [-0.2, 1.4, 10, -0.3, 2.6, 5], rtol=1e-6)

    values = {"joint_pos": jnp.arange(6.0), "joint_vel": -jnp.arange(6.0), "foot_force": jnp.array([30.0, 40])}
    observation, _ = observe(contract, state, Sensors(**dict.fromkeys(Sensors._fields) | values))
    np.testing.assert_allclose(observation, [0, 0, 0.6, 3.4, 0, -1, -2, 1, 2, 4, 8, 40, 30], rtol=1e-6)
    assert load_contract(yaml.safe_load(contract.to_yaml())) == contract
    assert "held_joints: joints [right_hip, left_hip]" in contract.table()
    for alternative in generate_search_rounds(contract)[0]:
        assert alternative.contract.robot_is_velocity.tolist() == [False, False, True] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"held_joints": None}, "joints lacks left_hip, right_hip.*held_joints"),
        ({"velocity_joints": ["left_hip"]}, "left_hip, which is not in joints"),
        ({"joints": ["right_wheel", "left_wheel", "left_knee", "left_hip"]}, "left_hip is in both"),
        ({"held_joints": {"joints": ["left_hip", "right_hip"], "pose": 0}}, "held_joints lacks kp, kd"),
        ({"observations": [{"term": "joint_vel", "scale": [1] * 6}]}, "list of 4, but it has 6"),
        ({"observations": [{"term": "joint_vel", "joints": ["left_nee"]}]}, "Did you mean 'left_knee'"),
        ({"observations": [{"term": "foot_force", "legs": ["FL", "FR"]}]}, "each of L, R once"),
    ],
)
def test_bad_joint_role_is_rejected(robot_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_contract(CONTRACT | changes, robot=robot_path)


def test_passive_joint_gets_no_torque_and_cannot_be_driven(tmp_path):
    wheels = ["rear_left_wheel", "rear_right_wheel"]
    content = {"extends": "go2", "joints": wheels, "velocity_joints": wheels, "default_pose": 0}
    contract = load_contract(content, robot=write_model(tmp_path, models.make_cart()))
    assert (contract.robot_kd != 0).tolist() == [False, False, True, True] and contract.observation_width == 15
    with pytest.raises(InputError, match="no torque limit for front_left_wheel"):
        dataclasses.replace(contract, joints=[*wheels, "front_left_wheel"])


def test_unitree_config_with_a_velocity_action_and_undriven_joints(tmp_path, robot_path):
    config = {
        "joint_ids_map": [0, 6, 1, 7, 2, 8],  # breadth first; the SDK's indices 3 to 5 are absent motors
        "step_dt": 0.02,
        "stiffness": [50, 20, 0, 99, 99, 99, 51, 21, 0],
        "damping": 1,
        "default_joint_pos": [-0.2, -0.3, 0.4, 0.6, 0, 0],
        "actions": {
            "JointPositionAction": {"scale": 0.25, "offset": [0.4, 0.6], "joint_ids": [2, 3]},
            "JointVelocityAction": {"scale": 5, "offset": 0, "joint_ids": [4, 5]},
        },
        "observations": {"joint_pos_rel": {"params": {"asset_cfg": {"joint_ids": [0, 1]}}}, "joint_vel_rel": {}},
    }
    (tmp_path / "deploy.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    contract = load_contract(tmp_path / "deploy.yaml", robot=robot_path)
    assert contract.joints == ("left_knee", "right_knee", "left_wheel", "right_wheel")
    assert contract.robot_kp.tolist() == [50, 20, 0, 51, 21, 0]
    assert contract.robot_pose.tolist() == [-0.2, 0.4, 0, -0.3, 0.6, 0]
    assert (contract.velocity_joints, contract.observation_width) == (("left_wheel", "right_wheel"), 8)


def test_isaac_lab_config_with_a_velocity_action_and_undriven_joints(tmp_path, robot_path):
    def make_action(kind, pattern):
        return {"class_type": f"isaaclab.envs.mdp.actions:Joint{kind}Action", "joint_names": [pattern], "scale": 2}

    actuator = {"joint_names_expr": [".*"], "stiffness": {".*hip": 50, ".*knee": 20}, "damping": 1}
    config = {
        "sim": {"dt": 0.005},
        "decimation": 4,
        "scene": {"robot": {"init_state": {"joint_pos": {".*hip": -0.2, ".*knee": 0.4}}, "actuators": {"a": actuator}}},
        "actions": {"legs": make_action("Position", ".*knee"), "wheels": make_action("Velocity", ".*wheel")},
        "observations": {"policy": {"joint_pos": {"func": "isaaclab.envs.mdp:joint_pos_rel"}}},
    }
    (tmp_path / "env.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    contract = load_contract(tmp_path / "env.yaml", robot=robot_path)
    assert contract.observation_joints == tuple(JOINTS[index] for index in (0, 3, 1, 4, 2, 5))
    assert dict(contract.observations[0].options)["zero_velocity_joints"] is False
    assert contract.robot_kp.tolist() == [50, 20, 0] * 2
    np.testing.assert_allclose(actuate(contract, initial_memory(contract), jnp.ones(4))[0], [-0.2, 2.4, 2] * 2)


def test_rl_sar_wheels_are_matched_by_actuator_index(shared, tmp_path):
    directory = shared / "robots/go2w"
    contract = load_contract(directory / "config.yaml", robot=directory / "go2w.xml")
    assert contract.joints[12:] == tuple(f"{leg}_wheel_joint" for leg in ("FR", "FL", "RR", "RL"))
    assert contract.velocity_joints == contract.robot.wheels and contract.observation_width == 57

    swapped = (directory / "go2w.xml").read_text().replace('joint="FR_hip', 'joint="TEMPORARY')
    swapped = swapped.replace('joint="FL_hip', 'joint="FR_hip').replace('joint="TEMPORARY', 'joint="FL_hip')
    with pytest.raises(InputError, match=r"no joint FR_foot_joint.*cannot be matched by index"):
        load_contract(directory / "config.yaml", robot=write_model(tmp_path, swapped))
