"""Observations, actions and odometry from LowStates, in simulated time."""

import jax.numpy as jnp
import numpy as np
import pytest

from mjx_gauge import InputError
from mjx_gauge.hardware import SafetyLimits
from mjx_gauge.hardware.connection import RobotConnection
from mjx_gauge.hardware.contract_runner import ContractRunner
from mjx_gauge.hardware.injected_faults import InjectedFault
from mjx_gauge.hardware.session import ControlSession
from mjx_gauge.hardware.simulated_link import SimulatedLink
from mjx_gauge.logs.unitree_messages import JOINTS, LOW_STATE
from mjx_gauge.physics.types import PhysicsState
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.control import initial_memory, observe
from mjx_gauge.sim.sensors import count_noise_channels, read_sensors
from mjx_gauge.world.terrain import TerrainParams

ISAAC_JOINTS = [f"{leg}_{link}_joint" for link in ("hip", "thigh", "calf") for leg in ("FL", "FR", "RL", "RR")]


def make_contract(*terms, **overrides):
    content = {"robot": "go2", "joints": ISAAC_JOINTS, "control_dt": 0.02, "kp": np.arange(20, 32).tolist(), "kd": 0.5}
    content |= {"default_pose": [0.1] * 4 + [0.8] * 4 + [-1.5] * 4, "action_scale": 0.25}
    return load_contract(content | {"observations": list(terms or ["joint_pos"])} | overrides)


def test_the_observation_is_the_simulations(make_robot):
    terms = ["base_ang_vel", "base_lin_acc", "projected_gravity", "base_roll_pitch", "command", "joint_pos_rel"]
    contract = make_contract(*terms, "joint_vel", "foot_position", {"term": "foot_contact", "threshold": 30})
    robot = make_robot("push=150", is_standing=True)
    for _ in range(70):
        robot.step([])
    data, command = robot.body.data, np.array([0.3, -0.2, 0.5], np.float32)
    physics = PhysicsState(*(jnp.float32(values) for values in (data.qpos, data.qvel, data.qacc)))
    foot_force, noise = robot.body.read_ground_truth()["foot_normal"], np.zeros(count_noise_channels(contract.robot))
    sensors = read_sensors(physics, foot_force, TerrainParams(), 0.0, command, noise)
    expected, _ = observe(contract, initial_memory(contract), sensors)
    assert 0 < expected[-4:].sum() < 4
    np.testing.assert_allclose(
        ContractRunner(contract).observe(LOW_STATE.decode(robot.last_state), command), expected, atol=1e-4
    )


def test_targets_and_gains_reach_their_motors():
    contract, action = make_contract(), np.linspace(-1, 1, 12)
    command, indices = ContractRunner(contract).actuate(action), [ISAAC_JOINTS.index(name) for name in JOINTS]
    np.testing.assert_allclose(command.target, (contract.default_pose + 0.25 * action)[indices], atol=1e-6)
    assert command.kp.tolist() == [20 + index for index in indices]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("base_lin_vel", "linear velocity"),
        ("base_height", "position"),
        ({"term": "height_scan", "fastest": "x"}, "height_scan"),
        ("foot_force", "newtons"),
        ({"term": lambda sensors: sensors.base_lin_vel[:1] > 0, "width": 1}, "linear velocity"),
    ],
)
def test_a_missing_sensor_is_rejected(term, message):
    with pytest.raises(InputError, match=f"{message}.*Go2 does not measure"):
        ContractRunner(make_contract("joint_pos", term))


@pytest.mark.parametrize(
    ("overrides", "message"), [({"robot": "go1"}, "Only a Go2"), ({"kp": 500}, "kp may be at most")]
)
def test_an_unsafe_contract_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        ContractRunner(make_contract(**overrides))


def test_the_bundled_policy_walks_and_odometry_follows(bundled, make_robot):
    robot = make_robot()
    session = ControlSession(
        ContractRunner(*bundled), RobotConnection(SimulatedLink(robot, SafetyLimits(ramp_duration=0.5)))
    )
    session.reset()
    for _ in range(150):
        session.step((0.6, 0.2, 0.5))
    qpos, odometry = robot.body.data.qpos, session.odometry
    assert np.linalg.norm(qpos[:2]) > 1
    assert np.linalg.norm(odometry.position - qpos[:2]) < 0.1
    assert odometry.heading == pytest.approx(2 * np.arctan2(qpos[6], qpos[3]), abs=0.03)
    assert odometry.height == pytest.approx(qpos[2], abs=0.02)

    start = qpos[:2].copy()
    robot.faults.add(InjectedFault.parse("push=700@0+0.1"), robot.time)
    for _ in range(100):
        session.step((0, 0, 0))
    assert session.connection.status.fault == "tilt" and np.linalg.norm(qpos[:2] - start) > 0.7
    assert np.linalg.norm(odometry.position - qpos[:2]) < 0.25
