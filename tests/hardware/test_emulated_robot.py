"""The emulated robot, in simulated time."""

import json

import mujoco
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from mjx_gauge import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.hardware import topics
from mjx_gauge.hardware.emulated_robot import STANDING_POSE
from mjx_gauge.hardware.injected_faults import InjectedFault
from mjx_gauge.hardware.low_level import LYING_POSE, MotorCommand, list_pressed_buttons, make_command_message
from mjx_gauge.logs.unitree_messages import IDLE_POSITION, JOINTS, LOW_CMD, LOW_STATE
from mjx_gauge.world.terrain import BUILTIN_TERRAINS


def encode_command(*fields):
    return LOW_CMD.encode(make_command_message(MotorCommand(*fields)))


def run_steps(robot, count, command=None):
    """Return the states that are published while `command` is sent in every step."""
    return LOW_STATE.decode_all([cdr for _ in range(count) for cdr in robot.step([command] if command else [])])


def test_each_motor_drives_its_joint(make_robot):
    robot, targets = make_robot(fixed_base=True), STANDING_POSE + np.linspace(-0.3, 0.3, 12)
    state = run_steps(robot, 300, encode_command(targets, 100, 2))[-1]
    positions = [robot.body.data.joint(name).qpos[0] for name in JOINTS]
    np.testing.assert_allclose(positions, targets, atol=0.02)
    np.testing.assert_allclose(state["motor_state"]["q"][:12], positions, atol=1e-6)
    assert (state["tick"], state["crc"]) == (600, LOW_STATE.compute_crc(state))


def test_the_torque_law(make_robot):
    robot = make_robot(fixed_base=True)
    message = make_command_message(MotorCommand(LYING_POSE + 0.1, 30, 2, 1.5))
    motors = message["motor_cmd"]
    motors["dq"][0], motors["q"][1], motors["mode"][2], motors["tau"][3] = 0.5, IDLE_POSITION, 0, 1000
    message["crc"] = LOW_CMD.compute_crc(message)
    position, velocity = robot.body.joint_pos, robot.body.joint_vel
    expected = 1.5 + 30 * (LYING_POSE + 0.1 - position) - 2 * velocity
    expected[:3] = expected[0] + 1, 1.5 - 2 * velocity[1], 0
    torque = run_steps(robot, 1, LOW_CMD.encode(message))[0]["motor_state"]["tau_est"][:12]
    np.testing.assert_allclose(np.delete(torque, 3), np.delete(expected, 3), atol=1e-4)
    assert 20 < torque[3] <= 23.7


@pytest.mark.parametrize(("field", "counter"), [("crc", "bad_crc"), ("head", "invalid"), ("kp", "invalid")])
def test_a_bad_command_is_ignored(make_robot, field, counter):
    robot, message = make_robot(), make_command_message(MotorCommand(STANDING_POSE, np.nan if field == "kp" else 60, 5))
    message["head"][0] ^= field == "head"
    message["crc"] = LOW_CMD.compute_crc(message) ^ (field == "crc")
    state = run_steps(robot, 50, LOW_CMD.encode(message))[-1]
    assert (getattr(robot.counts, counter), robot.counts.applied, robot.mode) == (50, 0, "normal")
    np.testing.assert_allclose(state["motor_state"]["q"][:12], LYING_POSE, atol=0.1)


def test_the_imu_agrees_with_mujocos_sensor(make_robot):
    robot = make_robot("push=400", is_standing=True)
    run_steps(robot, 80)
    spec = robot.body.scene.robot.load_spec()
    spec.body("base").add_site(name="probe", pos=robot.body.scene.robot.imu)
    for kind in (mujoco.mjtSensor.mjSENS_ACCELEROMETER, mujoco.mjtSensor.mjSENS_GYRO):
        spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="probe")
    data = mujoco.MjData(model := spec.compile())
    data.qpos, data.qvel, data.qacc = robot.body.data.qpos, robot.body.data.qvel, robot.body.data.qacc
    mujoco.mj_inverse(model, data)
    imu = LOW_STATE.decode(robot.last_state)["imu_state"]
    assert np.linalg.norm(imu["gyroscope"]) > 0.5
    np.testing.assert_allclose([*imu["accelerometer"], *imu["gyroscope"]], data.sensordata, atol=1e-4)
    np.testing.assert_allclose(
        imu["rpy"], Rotation.from_quat(np.roll(imu["quaternion"], -1)).as_euler("xyz"), atol=1e-5
    )


def test_the_feet_carry_the_weight_in_unitrees_order(make_robot):
    robot = make_robot("push=30@0+9", is_standing=True, payload=2)
    front_right, front_left, rear_right, rear_left = run_steps(robot, 400, encode_command(STANDING_POSE, 60, 5))[-1][
        "foot_force"
    ]
    assert front_right + front_left + rear_right + rear_left == pytest.approx(
        9.81 * robot.body.model.body_mass.sum(), abs=6
    )
    assert front_left > front_right + 10 and rear_left > rear_right + 10


def test_a_stalled_motor_heats_as_the_thermal_model_says(make_robot):
    robot = make_robot(fixed_base=True)
    start = robot.body.temperatures[2]
    states = run_steps(robot, 500, encode_command(0, 0, 0, np.eye(12)[2] * -30))
    steady_temperature = 25 + 55 * (states["motor_state"]["tau_est"][:, 2] ** 2).mean() / 15.14**2
    assert robot.body.temperatures[2] - start == pytest.approx(
        (steady_temperature - start) * -np.expm1(-1 / 300), rel=0.01
    )
    assert states[-1]["motor_state"]["temperature"][:3].tolist() == [25, 25, 26]


def test_dropped_and_late_packets(make_robot):
    robot, command = make_robot("drop=0.3"), encode_command(LYING_POSE, 60, 5)
    assert 310 < len(run_steps(robot, 500, command)) < 390
    assert 110 < robot.counts.dropped == 500 - robot.counts.applied < 190
    robot = make_robot("delay=0.04")
    assert run_steps(robot, 50, command)["tick"].tolist() == list(range(2, 62, 2))
    assert robot.counts.applied == 30


def test_a_fault_starts_after_the_first_command_and_ends(make_robot):
    robot = make_robot("hot-motor=88@0.02+0.02", "low-battery=7@0.04", "button=start@0+0.01")
    assert run_steps(robot, 50)["motor_state"]["temperature"].max() == 25
    states = run_steps(robot, 40, encode_command(LYING_POSE, 60, 5))
    assert states["motor_state"]["temperature"].max(axis=1).tolist() == [25] * 10 + [88] * 10 + [25] * 20
    assert states["bms_state"]["soc"].tolist() == [100] * 20 + [7] * 20
    assert [list_pressed_buttons(state) for state in states[4:8]] == [["start"], ["start"], [], []]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("psuh=3", "Did you mean 'push'"),
        ("drop=2", "drop"),
        ("drop=nan", "finite"),
        ("push=x", "number"),
        ("push@", "KIND"),
    ],
)
def test_invalid_faults(text, message):
    with pytest.raises(InputError, match=message):
        InjectedFault.parse(text)


def test_the_built_in_controller(make_robot):
    def call(service, api_id):
        return robot.handle_request(service, topics.RpcRequest(5, api_id))

    robot = make_robot(is_standing=True)
    assert json.loads(call(topics.MOTION_SWITCHER, topics.CHECK_MODE).data)["name"] == "normal"
    assert robot.body.data.qpos[2] > 0.3
    assert call(topics.SPORT, topics.STAND_DOWN) == (5, topics.STAND_DOWN, 0, "")
    run_steps(robot, 500)
    assert robot.body.data.qpos[2] < 0.12
    call(topics.MOTION_SWITCHER, topics.RELEASE_MODE)
    assert json.loads(call(topics.MOTION_SWITCHER, topics.CHECK_MODE).data)["name"] == ""
    assert call(topics.SPORT, topics.STAND_UP) is None


@pytest.mark.parametrize("terrain", BUILTIN_TERRAINS)
def test_it_starts_at_rest_on_every_terrain(make_robot, terrain):
    body = make_robot(terrain=terrain, level=3).body
    np.testing.assert_allclose(body.data.qpos[:2], body.scene.terrain.course(3).search_spawn[:2], atol=0.1)
    assert body.data.ncon and np.abs(body.data.qvel[:3]).max() < 0.3


@pytest.mark.parametrize(("keys", "yaw"), [({"heading": 1.2}, 1.2), ({"heading": 1.2, "backward": True}, 1.2 - np.pi)])
def test_it_starts_with_the_heading_of_the_terrain(make_robot, tmp_path, keys, yaw):
    (tmp_path / "site.yaml").write_text(yaml.safe_dump({"like": "flat"} | keys))
    state = make_robot(terrain=tmp_path / "site.yaml").body.read_state()
    assert state["imu_state"]["rpy"][2] == pytest.approx(yaw, abs=0.01)


def test_a_description_sets_the_latency_and_other_robots_are_rejected(make_robot, tmp_path):
    description = yaml.safe_load((DATA_DIRECTORY / "resources/go2/robot.yaml").read_text())
    description |= {"model": str(DATA_DIRECTORY / "resources/go2/go2.xml"), "latency": 0.01, "motor_strength": 0.5}
    (tmp_path / "robot.yaml").write_text(yaml.safe_dump(description))
    states = run_steps(make_robot(robot=tmp_path, fixed_base=True), 7, encode_command(0, 0, 0, 2.0))
    assert states["motor_state"]["tau_est"][:, 0].tolist() == [0] * 5 + [1] * 2
    with pytest.raises(InputError, match="Only a Go2"):
        make_robot(robot="go1")
