"""Falls, metric scales and whole evaluations of robots other than the Go2."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mjx_gauge
from mjx_gauge.gauge.falls import detect_fall
from mjx_gauge.gauge.metrics import MetricScales, Sample, compute_metrics
from mjx_gauge.physics.registry import make_engine
from mjx_gauge.physics.types import ControlInput, DomainParams, make_state
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.sim.spawn import compute_spawn_position
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TerrainParams, load_terrain
from tests import generated_robots as models
from tests.generated_robots import write_model


@pytest.fixture(scope="module")
def humanoid(tmp_path_factory):
    robot = load_robot(write_model(tmp_path_factory.mktemp("humanoid"), models.make_humanoid()))
    return load_contract({"extends": "go2", "joints": list(robot.joints), "default_pose": 0, "kp": 200}, robot=robot)


@pytest.mark.parametrize(
    ("height", "pitch", "hip_knee_ankle", "expected"),
    [
        (0.75, 0, (0, 0, 0), False),
        (0.15 + 0.6 * np.cos(0.9), 0, (-0.9, 1.8, -0.9), False),
        (0.43, 0, (0, 1.8, 0.9), True),
        (0.1, np.pi / 2, (0, 0, 0), True),
    ],
    ids=["standing", "squatting", "kneeling", "lying"],
)
def test_humanoid_has_fallen_when_it_kneels_or_lies(humanoid, height, pitch, hip_knee_ankle, expected):
    robot, angles = humanoid.robot, dict(zip(("hip", "knee", "ankle"), hip_knee_ankle, strict=True))
    pose = [angles.get(joint.rpartition("_")[2], 0) for joint in robot.joints]
    state = make_state(np.float32([[0, 0, height, np.cos(pitch / 2), 0, np.sin(pitch / 2), 0, *pose]]))
    domain_params = jax.tree.map(lambda x: np.float32([x]), DomainParams(TerrainParams(), 1, 0, np.zeros(2), 1))
    control = ControlInput(np.tile(pose, (1, 50, 1)), np.ones((1, 50), bool), np.zeros((1, 50, 3)), np.ones(1, bool))
    engine = make_engine("mujoco", robot, humanoid.robot_kp, humanoid.robot_kd)
    _, trace = engine.step_on_host(jax.device_get(state), domain_params, control)
    trace = jax.tree.map(lambda x: x[0, -10:], trace)
    assert detect_fall(humanoid, TerrainParams(), trace) == expected
    if not expected:
        np.testing.assert_allclose(trace.foot_normal.sum(axis=1), trace.force[:, 2], rtol=1e-4)


def test_derived_spawn_clears_the_highest_step_under_the_feet(humanoid):
    surface = load_terrain("stairs_fd").course(10).surface
    spawn = np.float32(
        [surface.block_start + 3 * surface.block_pitch - 0.05, 0, 99]
    )  # the toes are over the fourth step
    expected = surface.block_height + 3 * surface.block_rise + 0.75 + 0.02
    assert compute_spawn_position(humanoid.robot, surface, spawn, 0.0)[2] == pytest.approx(expected, abs=1e-3)


def test_metrics_do_not_change_with_the_unit_of_mass(tmp_path):
    go2, heavy = load_robot("go2"), load_robot(write_model(tmp_path, models.scale_go2_mass(5)))
    assert MetricScales.from_robot(go2, go2.standing_pose)[-3:] == (100, 30, 5)
    assert MetricScales.from_robot(heavy, go2.standing_pose, adapts_to_robot=False)[-3:] == (100, 30, 5)
    rng, forces = (
        np.random.default_rng(0),
        ("torque", "previous_torque", "foot_normal", "foot_slide", "force", "moment"),
    )
    shapes = dict(zip(Sample._fields, [3, (), 3, 3, 3, 12, 12, 12, 12, (), 4, 4, 3, 3], strict=True))
    sample = Sample(**{key: rng.uniform(0, 12 if key in forces else 1, shape) for key, shape in shapes.items()})
    scaled = sample._replace(**{key: 5 * getattr(sample, key) for key in forces})
    expected = compute_metrics(sample, MetricScales.from_robot(go2, go2.standing_pose))
    np.testing.assert_allclose(
        compute_metrics(scaled, MetricScales.from_robot(heavy, go2.standing_pose)), expected, 1e-5
    )


def test_cart_drives_at_the_commanded_speed_on_the_engine_that_the_result_names(tmp_path):
    wheels = ["rear_left_wheel", "rear_right_wheel"]
    content = {"extends": "go2", "joints": wheels, "velocity_joints": wheels, "default_pose": 0, "action_scale": 10}
    contract = load_contract(content | {"observations": ["command"]}, robot=write_model(tmp_path, models.make_cart()))
    policy = mjx_gauge.Policy(lambda params, command: jnp.full(2, command[0]), dataclasses.replace(contract, kd=0.5))
    (tmp_path / "straight.yaml").write_text("{like: flat, target: [2, 0, 0]}")
    suite = mjx_gauge.Suite(
        terrains=[tmp_path / "straight.yaml"], frictions=[1], seeds=[0], goals=["target_pos_velocity"], level=1
    )
    result = mjx_gauge.evaluate({}, policy, suite=suite, threads=1)
    content = result.to_dict()
    assert (content["engine"], content["cells"][0]["success"], content["cells"][0]["falls"]) == ("mujoco", 1, 0)
    assert content["cells"][0]["metrics"]["lin_vel_err"]["mean"] > 0.9
