"""Whole observation and target sequences, against NumPy written from each policy's own description."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.contract_migration import migrate_stored_contract
from mjx_gauge.policy.control import actuate, initial_memory, observe
from mjx_gauge.policy.observation_terms import TERM_KINDS
from mjx_gauge.policy.sensors import Sensors

FLOAT32 = {"atol": 2e-5, "rtol": 1e-6}  # a few roundings of values up to about 20
STEPS = 9
BENCH = Path(__file__).parents[2] / "bench/contracts"
ISAAC_JOINT_INDICES = [
    0,
    3,
    6,
    9,
    1,
    4,
    7,
    10,
    2,
    5,
    8,
    11,
]  # the index in the Go2's model of each of Isaac Lab's joints
POSE = np.array([0.1, 0.8, -1.5, -0.1, 0.8, -1.5, 0.1, 1.0, -1.5, -0.1, 1.0, -1.5])


def compute_ground_height(x, y):
    return 0.7 * x - 0.3 * y + 0.2 * x * y


def make_episode():
    rng = np.random.default_rng(0)
    widths = dict.fromkeys(["command", "base_pos", "base_lin_vel", "base_ang_vel", "base_lin_acc", "base_ang_acc"], 3)
    widths |= {"joint_pos": 12, "joint_vel": 12, "foot_force": 4, "action": 12}
    sequence = SimpleNamespace(**{name: rng.normal(size=(STEPS, width)) for name, width in widths.items()})
    sequence.euler = rng.uniform(-1, 1, (STEPS, 3)) * [0.6, 0.6, np.pi]
    sequence.base_rotation = Rotation.from_euler("xyz", sequence.euler).as_matrix()
    sequence.projected_gravity, sequence.time = -sequence.base_rotation[:, 2], 0.7 + 0.02 * np.arange(STEPS)
    sequence.foot_force, sequence.action = np.abs(sequence.foot_force) * 2, 3 * sequence.action
    sequence.command[3] = 0.001
    return sequence


EPISODE = make_episode()


def run_episode(contract, sequence=EPISODE, terrain=compute_ground_height):
    def step(state, inputs):
        sensor_values, action = inputs
        observation, state = observe(contract, state, Sensors(**sensor_values, ground_height=terrain))
        target, state = actuate(contract, state, action)
        return state, (observation, target)

    sensor_values = {name: getattr(sequence, name) for name in Sensors._fields if hasattr(EPISODE, name)}
    observations, targets = jax.lax.scan(step, initial_memory(contract), (sensor_values, sequence.action))[1]
    assert observations.shape == (STEPS, contract.observation_width)
    return np.asarray(observations), np.asarray(targets)


def make_go2_contract(**changes):
    return dataclasses.replace(load_contract("go2"), **changes)


def delay_values(values, age, first_frame=False):
    return np.array([values[t - age] if t >= age else values[0] * first_frame for t in range(STEPS)])


def assert_sequences(contract, observations, targets=None):
    actual_observations, actual_targets = run_episode(contract)
    np.testing.assert_allclose(actual_observations, np.hstack(observations), **FLOAT32)
    if targets is not None:
        np.testing.assert_allclose(actual_targets, targets, **FLOAT32)


def test_go2_observation_and_targets():
    body = [EPISODE.base_ang_vel / 4, EPISODE.projected_gravity, EPISODE.command * [2, 2, 0.25]]
    assert_sequences(
        make_go2_contract(),
        [*body, EPISODE.joint_pos - POSE, EPISODE.joint_vel / 20, delay_values(EPISODE.action, 1)],
        POSE + EPISODE.action / 4,
    )


@pytest.mark.parametrize("layout", ["frame_major", "term_major", "value_major"])
@pytest.mark.parametrize("newest", ["first", "last"])
@pytest.mark.parametrize(("fill", "stride", "lag"), [("zeros", 1, 0), ("first_frame", 2, 1)])
def test_every_history_layout(layout, newest, fill, stride, lag):
    history = {"frames": 3, "layout": layout, "newest": newest, "fill": fill, "stride": stride, "lag": lag}
    ages = [lag + stride * i for i in ([0, 1, 2] if newest == "first" else [2, 1, 0])]
    terms = [EPISODE.command, EPISODE.joint_vel]
    indices = {
        "frame_major": [(term, age) for age in ages for term in terms],
        "term_major": [(term, age) for term in terms for age in ages],
        "value_major": [(term[:, [i]], age) for term in terms for i in range(term.shape[1]) for age in ages],
    }[layout]
    expected = [delay_values(term, age, fill == "first_frame") for term, age in indices]
    assert_sequences(make_go2_contract(observations=["command", "joint_vel"], history=history), expected)


@pytest.mark.parametrize("newest", ["first", "last"])
@pytest.mark.parametrize(("fill", "stride", "lag"), [("zeros", 1, 0), ("first_frame", 2, 1)])
@pytest.mark.parametrize("key", ["delay", "lag"])
def test_delayed_terms_within_a_frame(newest, fill, stride, lag, key):
    history = {"frames": 3, "layout": "frame_major", "newest": newest, "fill": fill, "stride": stride, "lag": lag}
    older = [{"delay": age} if key == "delay" else {"history": {"lag": lag + age}} for age in (2, 1)]
    terms = [{"term": "joint_vel"} | older[0], "last_action", {"term": "last_action"} | older[1], "joint_vel"]
    frame = [
        (EPISODE.joint_vel, 2),
        (delay_values(EPISODE.action, 1), 0),
        (delay_values(EPISODE.action, 1), 1),
        (EPISODE.joint_vel, 0),
    ]
    ages = [lag + stride * i for i in ([0, 1, 2] if newest == "first" else [2, 1, 0])]
    expected = [delay_values(values, age + delay, fill == "first_frame") for age in ages for values, delay in frame]
    contract = make_go2_contract(observations=terms, history=history)
    assert_sequences(contract, expected)
    assert load_contract(migrate_stored_contract(contract.to_dict())) == contract


def test_delay_without_a_history():
    terms = ["last_action", {"term": "last_action", "delay": 1}]
    assert_sequences(
        make_go2_contract(observations=terms), [delay_values(EPISODE.action, 1), delay_values(EPISODE.action, 2)]
    )


def test_a_lagged_term_that_repeats_no_other_starts_a_block():
    stored = make_go2_contract().to_dict() | {"history": {"frames": 2, "layout": "frame_major", "newest": "first"}}
    stored["observations"] = [{"term": "command"}, {"term": "joint_vel", "history": {"lag": 1}}]
    assert migrate_stored_contract(stored) is stored
    contract = load_contract(stored)
    assert_sequences(
        contract,
        [
            EPISODE.command,
            delay_values(EPISODE.command, 1),
            delay_values(EPISODE.joint_vel, 1),
            delay_values(EPISODE.joint_vel, 2),
        ],
    )
    assert load_contract(contract.to_dict()) == contract


@pytest.mark.parametrize("robot_name", ["go2", "go1", "skewed"])
def test_foot_positions_match_mujoco(tmp_path, robot_name):
    if robot_name == "skewed":  # joints with offsets, oblique axes and reference angles
        spec = mujoco.MjSpec.from_file(str(DATA_DIRECTORY / "resources/go2/go2.xml"))
        rng = np.random.default_rng(0)
        for joint in spec.joints[1:]:
            joint.pos, joint.axis, joint.ref = rng.normal(0, 0.01, 3), rng.normal(size=3), rng.normal()
        (tmp_path / "skewed.xml").write_text(spec.to_xml())
        (robot_name := tmp_path / "robot.yaml").write_text("model: skewed.xml\nstanding_pose: 0")
    legs = ["RR", "FL", "FR", "RL"]
    contract = make_go2_contract(
        robot=robot_name, observations=["foot_position", {"term": "foot_position", "legs": legs}]
    )
    robot, expected = contract.robot, []
    data = mujoco.MjData(robot.model)
    for joint_pos in EPISODE.joint_pos:
        data.qpos[7:] = joint_pos
        mujoco.mj_kinematics(robot.model, data)
        feet = [robot.feet[robot.legs.index(leg)] for leg in ["FL", "FR", "RL", "RR", *legs]]
        expected.append(np.ravel([data.geom(foot).xpos - data.body(robot.base).xpos for foot in feet]))
    assert_sequences(contract, [np.array(expected)])


def test_leg_phases_clipping_and_a_filter_that_is_not_recursive():
    pose, action = np.repeat([0, 0.9, -1.8], 4), np.clip(EPISODE.action, -3, 3)
    phases = (1.4 * EPISODE.time[:, None] + [0, 0.5, 0.5, 0]) % 1
    phases[3] = -1
    body = [EPISODE.base_lin_vel, EPISODE.base_ang_vel, EPISODE.projected_gravity, EPISODE.command]
    frame = np.hstack(
        [
            *body,
            EPISODE.joint_pos[:, ISAAC_JOINT_INDICES] - pose,
            EPISODE.joint_vel[:, ISAAC_JOINT_INDICES],
            delay_values(action, 1),
            phases,
        ]
    )
    targets = pose + 0.5 * (0.8 * action + 0.2 * delay_values(action, 1))
    contract = load_contract(BENCH / "dls_go2_rslrl2_ckpt.yaml")
    assert_sequences(
        contract, [delay_values(frame, age) for age in (4, 3, 2, 1, 0)], targets[:, np.argsort(ISAAC_JOINT_INDICES)]
    )


def test_two_inputs_an_oscillator_and_a_recursive_filter():
    filtered = sum(0.8 * 0.2**age * delay_values(EPISODE.action, age) for age in range(STEPS))
    state = [
        EPISODE.projected_gravity,
        EPISODE.joint_pos[:, ISAAC_JOINT_INDICES],
        EPISODE.joint_vel[:, ISAAC_JOINT_INDICES],
    ]
    actions = np.stack([delay_values(filtered, age) for age in (1, 2, 3)], axis=2).reshape(STEPS, 36)
    angle = 4 * np.pi * EPISODE.time[:, None] + [np.pi, 0, 0, np.pi]
    command = [EPISODE.command, np.zeros((STEPS, 1)), np.sin(angle), np.cos(angle), np.full((STEPS, 4), 4 * np.pi)]
    targets = np.array([0.1, -0.1, 0.1, -0.1, 0.7, 0.7, 0.8, 0.8, -1.5, -1.5, -1.5, -1.5]) + 0.5 * filtered
    contract = load_contract(BENCH / "facet_go2_gru_onnx.yaml")
    assert contract.input_widths == (117, 16)
    history = [delay_values(term, age, True) for term in state for age in range(3)]
    assert_sequences(contract, [*history, actions, *command], targets[:, np.argsort(ISAAC_JOINT_INDICES)])


def test_contacts_and_a_constant():
    body = [EPISODE.base_ang_vel, EPISODE.projected_gravity, EPISODE.command, np.full((STEPS, 1), 0.3)]
    joints = [
        (EPISODE.joint_pos - POSE)[:, ISAAC_JOINT_INDICES],
        EPISODE.joint_vel[:, ISAAC_JOINT_INDICES],
        delay_values(EPISODE.action, 1),
    ]
    assert_sequences(load_contract(BENCH / "rslrl3_go2_lstm_ckpt.yaml"), [*body, *joints, EPISODE.foot_force > 1])


def test_clock_is_idle_below_the_command_threshold():
    angle = 2 * np.pi * EPISODE.time / 0.6
    clock = np.stack([np.sin(angle), np.cos(angle)], axis=1) * (np.arange(STEPS) != 3)[:, None]
    np.testing.assert_allclose(run_episode(load_contract(BENCH / "mjlab_go2_onnx.yaml"))[0][:, 9:11], clock, **FLOAT32)


def test_playground_measures_at_the_imu_and_keeps_targets_in_range():
    pose = np.array([0.1, 0.9, -1.8, -0.1, 0.9, -1.8] * 2)
    velocity = EPISODE.base_lin_vel + np.cross(EPISODE.base_ang_vel, [-0.01592, -0.06659, -0.00617])
    terms = [
        velocity,
        EPISODE.base_ang_vel,
        EPISODE.projected_gravity,
        EPISODE.joint_pos - pose,
        EPISODE.joint_vel,
        delay_values(EPISODE.action, 1),
        EPISODE.command,
    ]
    targets = np.clip(pose + EPISODE.action / 2, [-0.863, -0.686, -2.818] * 4, [0.863, 4.501, -0.888] * 4)
    assert_sequences(load_contract("playground_go1"), terms, targets)


@pytest.mark.parametrize("name", ["legged_gym_rough", "isaac_lab_rough"])
def test_height_scans(name):
    xs, ys = np.arange(-8, 9) / 10, np.arange(-5, 6) / 10
    if name == "legged_gym_rough":
        rotation = Rotation.from_quat(Rotation.from_matrix(EPISODE.base_rotation).as_quat() * [0, 0, 1, 1])
        grid, scale = [(x, y, 0) for x in xs for y in ys], 5
    else:
        rotation = Rotation.from_euler("z", EPISODE.euler[:, 2:])
        grid, scale = [(x, y, 0) for y in ys for x in xs], 1
    points = [EPISODE.base_pos + rotation.apply(point) for point in grid]
    heights = np.stack([EPISODE.base_pos[:, 2] - 0.5 - compute_ground_height(p[:, 0], p[:, 1]) for p in points], axis=1)
    np.testing.assert_allclose(run_episode(load_contract(name))[0][:, 48:], scale * np.clip(heights, -1, 1), **FLOAT32)


def test_remaining_terms_and_a_function_term():
    imu, ang_vel = np.array([-0.02557, 0, 0.04232]), EPISODE.base_ang_vel
    centripetal = ang_vel * (ang_vel @ imu)[:, None] - imu * (ang_vel**2).sum(axis=1, keepdims=True)
    function_term = {"term": lambda sensors: jnp.linalg.norm(sensors.command), "width": 1, "scale": 2}
    force = {"term": "foot_force", "legs": ["RR", "FL", "FR", "RL"]}
    assert_sequences(
        make_go2_contract(observations=["base_lin_acc", "base_roll_pitch", "base_height", force, function_term]),
        [
            EPISODE.base_lin_acc + np.cross(EPISODE.base_ang_acc, imu) + centripetal,
            EPISODE.euler[:, :2],
            EPISODE.base_pos[:, 2:] - compute_ground_height(EPISODE.base_pos[:, :1], EPISODE.base_pos[:, 1:2]),
            EPISODE.foot_force[:, [3, 0, 1, 2]],
            2 * np.linalg.norm(EPISODE.command, axis=1, keepdims=True),
        ],
    )


def test_observations_and_actions_in_different_orders():
    sdk = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]
    contract = dataclasses.replace(
        load_contract("isaac_lab_flat"),
        observation_joints=[make_go2_contract().joints[i] for i in sdk],
        observations=["joint_pos_rel", "last_action", "foot_contact"],
        action_offset=0.5,
    )
    terms = [
        (EPISODE.joint_pos - POSE)[:, sdk],
        delay_values(EPISODE.action, 1),
        EPISODE.foot_force[:, [1, 0, 3, 2]] > 1,
    ]
    assert_sequences(contract, terms, (0.5 + EPISODE.action / 4)[:, np.argsort(ISAAC_JOINT_INDICES)])


def test_term_is_clipped_before_its_scale_and_the_observation_after():
    contract = make_go2_contract(
        observations=[{"term": "joint_vel", "clip": [-0.1, 2], "scale": 3}], observation_clip=1
    )
    assert_sequences(contract, [np.clip(3 * EPISODE.joint_vel, -0.3, 1)])


def test_no_term_changes_with_the_heading_of_the_whole_scene():
    required_module = {"gait_clock": {"period": 1}, "leg_phase": {"period": 1, "offsets": 0}, "constant": {"value": 1}}
    terms = [{"term": term} | required_module.get(term, {}) for term in TERM_KINDS if term != "height_scan"]
    terms += [{"term": "height_scan", "fastest": "x", "heading": heading} for heading in ("euler", "twist")]
    contract = make_go2_contract(observations=terms)

    def rotate_vectors(yaw):
        cos, sin = jnp.cos(yaw), jnp.sin(yaw)
        rotation = jnp.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        sensor_values = {
            name: jnp.array(getattr(EPISODE, name)[0]) for name in Sensors._fields if hasattr(EPISODE, name)
        }
        sensor_values |= {name: rotation @ sensor_values[name] for name in ("base_pos", "base_rotation")}
        sensors = Sensors(
            **sensor_values, ground_height=lambda x, y: compute_ground_height(cos * x + sin * y, cos * y - sin * x)
        )
        return observe(contract, initial_memory(contract), sensors)[0]

    actual_observations = jax.jit(jax.vmap(rotate_vectors))(np.linspace(0, 2 * np.pi, 12))
    np.testing.assert_allclose(
        actual_observations, np.broadcast_to(actual_observations[0], actual_observations.shape), **FLOAT32
    )


def test_no_clip_hides_an_action_that_is_not_finite():
    contract = make_go2_contract(action_clip=1, target_clip="joint_range")
    action = np.array([np.nan, np.inf, -np.inf] + [5] * 9)
    target = jax.jit(lambda action: actuate(contract, initial_memory(contract), action)[0])(action)
    assert np.isnan(target).tolist() == [True] * 3 + [False] * 9
