import json

import numpy as np
import pytest
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from mjx_gauge.cli.main import main
from mjx_gauge.errors import InputError
from mjx_gauge.logs import bag_files
from mjx_gauge.logs.column_names import ColumnParser
from mjx_gauge.logs.mcap_writer import LOW_CMD_TOPIC, LOW_STATE_TOPIC, SIGNALS_TOPIC, McapWriter
from mjx_gauge.logs.readers import read_log
from mjx_gauge.logs.unitree_log import convert_messages
from mjx_gauge.logs.unitree_messages import IDLE_POSITION, JOINTS, LOW_CMD, LOW_STATE
from mjx_gauge.world.robot import load_robot

ROBOT = load_robot("go2")
TIME = np.arange(30) * 0.01
STAMPS = [1_800_000_000 * 10**9 + index * 10**7 for index in range(30)]
POSITION = ROBOT.standing_pose + np.random.default_rng(0).uniform(-0.3, 0.3, (30, 12)).round(4)
TARGET = POSITION + 0.125
TO_UNITREE = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]


def make_messages():
    states, commands = np.zeros(30, LOW_STATE.dtype), np.zeros(30, LOW_CMD.dtype)
    states["tick"] = (2**32 - 100 + np.arange(30) * 10) % 2**32
    states["motor_state"]["q"][:, :12] = POSITION[:, TO_UNITREE]
    states["imu_state"]["quaternion"], states["imu_state"]["gyroscope"] = [1, 0, 0, 0], [0, 0, 0.5]
    motors = commands["motor_cmd"][:, :12]
    motors["mode"], motors["q"], motors["kp"], motors["kd"] = 1, TARGET[:, TO_UNITREE], 20, 0.5
    return states, commands


def write_twist(writer, topic, stamp, vx, yaw_rate):
    data = b"\0\1\0\0" + np.array([vx, 0, 0, 0, 0, yaw_rate], "<f8").tobytes()
    writer._write(topic, "cdr", ("geometry_msgs/msg/Twist", "ros2msg", ""), stamp, data)


def write_mcap(path):
    with McapWriter(path) as writer:
        for stamp, state, command in zip(STAMPS, *make_messages(), strict=True):
            writer.write_message(LOW_STATE_TOPIC, stamp, LOW_STATE.encode(state))
            writer.write_message(LOW_CMD_TOPIC, stamp, LOW_CMD.encode(command))
            writer._writer.flush()  # ends a chunk
        write_twist(writer, "/cmd_vel", STAMPS[5], 1, 1)
        write_twist(writer, "/estimate", STAMPS[0], 0.5, 0)
        writer.write_message(SIGNALS_TOPIC, STAMPS[20], {"friction": 0.7, "foot_normal": np.arange(4.0)})
    return path


def write_bag(path, storage=StoragePlugin.SQLITE3, compression=None, state_topics=("/lowstate", "/lf/lowstate")):
    typestore, writer = get_typestore(Stores.EMPTY), Writer(path, version=9, storage_plugin=storage)
    if compression:
        writer.set_compression(compression, CompressionFormat.ZSTD)
    states, commands = make_messages()
    with writer:
        for topic in (*state_topics, "/lowcmd"):
            kind, messages = (LOW_CMD, commands) if topic == "/lowcmd" else (LOW_STATE, states)
            typestore.register(get_types_from_msg(kind.definition, kind.name))
            connection = writer.add_connection(topic, kind.name, typestore=typestore)
            for stamp, message in list(zip(STAMPS, messages, strict=True))[:: 5 if "lf" in topic else 1]:
                writer.write(connection, stamp, kind.encode(message))
    return path


def assert_log_is_complete(log):
    assert log.joints == ROBOT.joints
    np.testing.assert_allclose(log.time, TIME, atol=1e-6)
    np.testing.assert_allclose(log.joint_pos, POSITION, atol=1e-6)
    np.testing.assert_allclose(log.motor_commands.time, TIME, atol=1e-6)
    np.testing.assert_allclose(log.motor_commands.target, TARGET, atol=1e-6)


def test_mcap_with_commands_velocities_and_signals(tmp_path):
    log = read_log(write_mcap(tmp_path / "log.mcap"))
    assert_log_is_complete(log)
    assert log.lin_vel is None and log.torque is None
    assert np.isnan(log.command[:5]).all() and (log.command[5:] == [1, 0, 1]).all()
    assert np.isnan(log.friction[:20]).all() and (log.foot_normal[20:] == np.arange(4)).all()
    velocity = read_log(tmp_path / "log.mcap", topics={"odom": "estimate"}).lin_vel[:, 0]
    assert (velocity[:20] == 0.5).all() and np.isnan(velocity[21:]).all()


@pytest.mark.parametrize("content", [{"friction": 10**400}, {"friction": {}}, {"lin_vel": [1, 2]}, 5])
def test_an_invalid_signal_is_rejected(tmp_path, content):
    with McapWriter(tmp_path / "log.mcap") as writer:
        writer.write_message(LOW_STATE_TOPIC, 0, LOW_STATE.encode(LOW_STATE.make_message()))
        writer.write_message(SIGNALS_TOPIC, 0, content)
    with pytest.raises(InputError, match=f"{SIGNALS_TOPIC} is not a JSON object of arrays"):
        read_log(tmp_path / "log.mcap")


def test_truncated_mcap_is_read_and_damaged_mcap_is_rejected(tmp_path):
    path = write_mcap(tmp_path / "log.mcap")
    content = path.read_bytes()
    for size in range(len(content) // 2, len(content) // 2 + 600, 37):
        path.write_bytes(content[:size])
        log = read_log(path)
        assert len(log.time) > 10 and "not closed" in log.notes[0]
        np.testing.assert_allclose(log.joint_pos, POSITION[: len(log.time)], atol=1e-6)
    for damaged in (b"", b"time,q\n" * 9, content[:30], content[:5000] + bytes(300) + content[5300:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"Cannot read .* as MCAP"):
            read_log(path)


@pytest.mark.parametrize("storage", StoragePlugin)
def test_ros2_bags(tmp_path, storage):
    assert_log_is_complete(read_log(write_bag(tmp_path / "zstd", storage, CompressionMode.FILE)))
    path = write_bag(tmp_path / "bag", storage)
    for entry in (path, *path.iterdir()):
        assert_log_is_complete(read_log(entry))
    (path / "metadata.yaml").unlink()
    assert_log_is_complete(read_log(path))


def test_bag_errors_name_the_cause(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no unitree_go/msg/LowState messages. Its topics: /lowcmd"):
        read_log(write_bag(tmp_path / "none", state_topics=()))
    with pytest.raises(InputError, match="--topics lowstate=/a/lowstate"):
        read_log(write_bag(tmp_path / "two", state_topics=("/a/lowstate", "/b/lowstate")))
    assert_log_is_complete(read_log(tmp_path / "two", topics={"lowstate": "/b/lowstate"}))
    with pytest.raises(InputError, match="not a ROS 2 bag"):
        read_log(tmp_path)
    monkeypatch.setattr(bag_files, "MAX_MESSAGE_BYTES", 5000)
    with pytest.raises(InputError, match="the limit"):
        read_log(tmp_path / "two")


def test_a_go2w_has_its_wheels_in_motors_12_to_15(shared, tmp_path):
    robot, (states, _) = load_robot(shared / "robots/go2w/go2w.xml"), make_messages()
    states["motor_state"]["dq"][:, 12:16] = [1, 2, 3, 4]
    with McapWriter(tmp_path / "go2w.mcap") as writer:
        for stamp, state in zip(STAMPS, states, strict=True):
            writer.write_message(LOW_STATE_TOPIC, stamp, LOW_STATE.encode(state))
    header = ["time", *(f"motor_state[{index}].dq" for index in range(20))]
    write_table(tmp_path / "go2w.csv", header, np.column_stack([TIME, states["motor_state"]["dq"]]))
    for name in ("go2w.mcap", "go2w.csv"):
        velocities = dict(zip(robot.joints, read_log(tmp_path / name, robot).joint_vel[0], strict=True))
        assert [velocities[joint] for joint in robot.actuator_joints] == [0] * 12 + [1, 2, 3, 4]
    with pytest.raises(InputError, match="as a Go2W's wheels do"):
        read_log(tmp_path / "go2w.mcap")
    with pytest.raises(InputError, match="always zero"):
        read_log(write_mcap(tmp_path / "go2.mcap"), robot)


def test_ticks_replace_jittered_arrival_times_and_idle_motors_have_no_gain():
    states, commands = make_messages()
    commands["motor_cmd"]["q"][:, 0], commands["motor_cmd"]["mode"][:, 1] = IDLE_POSITION, 0
    log = convert_messages(TIME + np.resize([0.003, -0.003, 0], 30), states, TIME, commands)
    np.testing.assert_allclose(log.time, TIME, atol=5e-4)
    assert log.motor_commands.kp[0, :3].tolist() == [0, 0, 20] and log.motor_commands.kd[0, :3].tolist() == [
        0.5,
        0,
        0.5,
    ]
    np.testing.assert_array_equal(convert_messages(2 * TIME, states).time, 2 * TIME)


def write_table(path, header, values, units=None, delimiter=","):
    rows = [header, *([units] if units else []), *([repr(value) for value in row] for row in values.tolist())]
    text = "\r\n".join(map(delimiter.join, rows))
    path.write_text(text if delimiter == "," else "Run 7\r\n\r\n" + text.replace(".", ","), encoding="utf-8-sig")
    return path


NAMES = ["time", *(f"{joint}.{quantity}" for quantity in ("position", "target") for joint in ROBOT.joints)]
VALUES = np.column_stack([TIME, POSITION, TARGET])
UNITREE_VALUES = np.column_stack([TIME, POSITION[:, TO_UNITREE], TARGET[:, TO_UNITREE]])
SCALED_VALUES = np.column_stack([TIME * 1000 + 1.8e12, np.degrees(VALUES[:, 1:])])


@pytest.mark.parametrize(
    ("header", "values", "options"),
    [
        (NAMES[::-1], VALUES[:, ::-1], {"delimiter": ";"}),
        (NAMES, SCALED_VALUES, {"units": ["ms", *["deg"] * 24], "delimiter": "\t"}),
        (["Timestamp_ms", *(f"{name} [deg]" for name in NAMES[1:])], SCALED_VALUES, {}),
        (["t", *(f"{q}_{joint[:-6].lower()}" for q in ("q", "q_des") for joint in JOINTS)], UNITREE_VALUES, {}),
        (["t", *(f"/low{m}/motor_{m}[{i}]/q" for m in ("state", "cmd") for i in range(12))], UNITREE_VALUES, {}),
    ],
)
def test_table_layouts_give_the_same_log(tmp_path, header, values, options):
    assert_log_is_complete(read_log(write_table(tmp_path / "log.csv", header, values, **options)))


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_joints_need_an_order(tmp_path, first):
    header = ["time", *(f"{name}{index + first}" for name in ("joint_pos_", "target") for index in range(12))]
    path = write_table(tmp_path / "log.csv", header, UNITREE_VALUES)
    with pytest.raises(InputError, match="--joint-order"):
        read_log(path)
    assert_log_is_complete(read_log(path, joint_order="unitree"))
    assert_log_is_complete(read_log(path, joint_order=JOINTS))


@pytest.mark.parametrize(
    ("header", "values", "message"),
    [
        (NAMES, SCALED_VALUES, "time advances by 10 s a row"),
        (["time_ms", *NAMES[1:]], SCALED_VALUES, "For degrees"),
        (["time [min]", *NAMES[1:]], VALUES, "the unit 'min' of time is unknown"),
        (["clock", *NAMES[1:]], VALUES, "no column named time. Not recognised: clock"),
        (NAMES, np.vstack([VALUES, VALUES]), "time falls from 0.29 to 0 in row 31"),
        (NAMES, VALUES.round(1), "more decimals"),
        (NAMES, np.where(np.arange(25) == 1, np.nan, VALUES), "joint_pos, but no value for FL_hip_joint"),
        (NAMES[:-1], VALUES[:, :-1], "has target, but not for RR_calf_joint"),
        ([*NAMES[:-1], NAMES[1]], VALUES, "joint_pos FL_hip_joint twice"),
        ([*NAMES[:-1], "quat_0"], VALUES, "wxyz or in xyzw"),
        (["0.5"] * 25, VALUES, "line 1: the table has no header"),
        (NAMES, VALUES + np.inf, "line 2: 'inf' in column 1"),
    ],
)
def test_table_errors_name_the_cause(tmp_path, header, values, message):
    with pytest.raises(InputError, match=message):
        read_log(write_table(tmp_path / "log.csv", header, values))


def test_column_names():
    expected = {
        "FL_hip_joint.velocity": ("joint_vel", "FL_hip_joint"),
        "tau_est_RR_calf": ("torque", "RR_calf_joint"),
        "motor_cmd.0.dq": ("target_velocity", "FR_hip_joint"),
        "imu_state.quaternion[0]": ("quat", 0),
        "quat_x": ("quat", 1),
        "base_lin_vel_y": ("lin_vel", 1),
        "gyro_z_rad_s": ("ang_vel", 2),
        "cmd_vx": ("command", 0),
        "command_yaw_rate": ("command", 2),
        "cmd_vel_2": ("command", 2),
        "Pitch (deg)": ("rpy", 1),
        "q[FL_hip] (deg)": ("joint_pos", "FL_hip_joint"),
        "quat[w]": ("quat", 0),
        "gyro_wy": ("ang_vel", 1),
        "FL_hip_torque_Nm": ("torque", "FL_hip_joint"),
        "/cmd_vel/linear/y": ("command", 1),
        "/cmd_vel/angular/z": ("command", 2),
        **dict.fromkeys(["/cmd_vel/linear/z", "/cmd_vel/angular/x", "cmd_roll", "cmd_pitch", "lin_vel_yaw"]),
        **dict.fromkeys(["yaw_rate", "pos_x", "base_pos", "base_vel", "foot_force_0", "motor_state[15].q", "action_3"]),
    }
    parser = ColumnParser(ROBOT.joints)
    assert {name: (column := parser.parse(name)) and column[:2] for name in expected} == expected


def test_npz_arrays_are_read_by_name(tmp_path):
    path, arrays = tmp_path / "log.npz", {"q": UNITREE_VALUES[:, 1:13], "q_des": UNITREE_VALUES[:, None, 13:]}
    np.savez(path, time=TIME, joint_names=JOINTS, kp=20, rpy=np.tile([0.2, 0, 0], (30, 1)), **arrays)
    assert_log_is_complete(log := read_log(path))
    np.testing.assert_allclose(log.quat[0], [np.cos(0.1), np.sin(0.1), 0, 0])
    np.testing.assert_array_equal(log.motor_commands.kp, np.full((30, 12), 20))
    np.savez(path, time=TIME, qpos=np.pad(POSITION, [(0, 0), (7, 0)]), qvel=np.ones((30, 18)), target=TARGET)
    assert_log_is_complete(log := read_log(path))
    assert log.ang_vel.shape == (30, 3) and log.joint_vel.shape == (30, 12)
    np.savez(path, time=TIME[1:], **arrays)
    with pytest.raises(InputError, match=r"joint_pos has shape \(30, 12\), and \(29, 12\) is expected"):
        read_log(path, joint_order="model")


def test_score_log_command(tmp_path, capsys):
    arguments = ["score-log", str(write_mcap(tmp_path / "log.mcap")), "--out", str(tmp_path), "--start", "0.1"]
    assert main([*arguments, "--command", "0", "0", "1.5"]) == 0
    assert "missing: the log has no lin_vel" in capsys.readouterr().out
    scores = json.loads((tmp_path / "log_scores.json").read_text())
    assert scores["metrics"]["ang_vel_err"]["mean"] == 0.5 and scores["metrics"]["dof_power"] is None
    assert scores["duration"] == pytest.approx(0.19)
    assert main(arguments) == 2
    assert "already exists" in capsys.readouterr().err
