"""Small stand-ins for the files that the manual's command lines name."""

import json
import shutil

import numpy as np

from mjx_gauge.logs.unitree_messages import JOINTS, LOW_CMD, LOW_STATE
from mjx_gauge.policy.load import BUNDLED_POLICY
from mjx_gauge.world.robot import load_robot
from tests.calibration.mujoco_logs import make_sweep, make_trot, simulate

# Formats are detected from the content, so any policy can have these names.
POLICY_NAMES = ("policy.pt", "policy.onnx", "model_7950.pt", "run1.pt", "run2.pt", "run3.pt", "logs/run1/model_100.pt")


def write_bundled_policies(directory):
    """Give every policy's name to the bundled policy, which walks, and write its contract.yaml."""
    for name in POLICY_NAMES:
        shutil.copytree(BUNDLED_POLICY, directory / name)
    shutil.copy(BUNDLED_POLICY / "contract.yaml", directory)
    pose = [0, 0.8, -1.5] * 4
    clip = {"FrameDuration": 0.02, "Frames": [[0.01 * index, 0, 0.3, 0, 0, 0, 1, *pose] for index in range(50)]}
    (directory / "trot.txt").write_text(json.dumps(clip))


def write_linear_policies(directory, width):
    """Give every policy's name to a linear ONNX network with `width` inputs, which stands still."""
    from onnx import TensorProto, helper, numpy_helper

    weights = numpy_helper.from_array(np.full((width, 12), 1e-4, np.float32), "weights")
    obs, action = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])
        for name, size in [("obs", width), ("action", 12)]
    )
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["obs", "weights"], ["action"])], "", [obs], [action], [weights]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    for name in POLICY_NAMES[:3]:
        (directory / name).write_bytes(model.SerializeToString())
    (directory / "contract.yaml").write_text("extends: go2")
    limits = {"flat": {axis: [-1, 1] for axis in ("vx", "vy", "yaw_rate")}}
    (directory / "my_result").mkdir()
    (directory / "my_result/envelope.json").write_text(json.dumps({"limits": limits}))


def write_logs(directory):
    """Write logs of a Go2 in C MuJoCo: suspended as CSV, and trotting as MCAP and as a bag."""
    robot = load_robot("go2")
    log = simulate(robot, make_sweep(robot), 20, 1.5, 4.5, fixed_base=True)
    header = ",".join(["time", *(f"{channel}_{joint}" for channel in ("q", "target") for joint in log.joints)])
    rows = np.c_[log.time[::10], log.joint_pos[::10], log.motor_commands.target]
    for name in ("walk.csv", "hanging.csv"):
        np.savetxt(directory / name, rows, delimiter=",", header=header, comments="")
    (directory / "walk").mkdir()
    _write_mcap(directory / "walk.mcap", simulate(robot, make_trot(robot), 45, 1.2, 5.5, fixed_base=False))
    for name in ("walk/walk_0.mcap", "another_walk.mcap"):
        shutil.copy(directory / "walk.mcap", directory / name)


def _write_mcap(path, log):
    from mjx_gauge.logs.mcap_writer import LOW_CMD_TOPIC, LOW_STATE_TOPIC, McapWriter

    order, sent = [log.joints.index(joint) for joint in JOINTS], log.motor_commands
    states, commands = np.zeros(len(log.time), LOW_STATE.dtype), np.zeros(len(sent.time), LOW_CMD.dtype)
    motors, imu = states["motor_state"][:, :12], states["imu_state"]
    motors["q"], motors["dq"], motors["tau_est"] = (x[:, order] for x in (log.joint_pos, log.joint_vel, log.torque))
    imu["quaternion"], imu["gyroscope"], imu["accelerometer"] = log.quat, log.ang_vel, log.lin_acc
    motors = commands["motor_cmd"][:, :12]
    motors["mode"], motors["q"], motors["kp"], motors["kd"] = 1, sent.target[:, order], sent.kp, sent.kd
    with McapWriter(path) as writer:
        for time, state in zip(log.time, states, strict=True):
            writer.write_message(LOW_STATE_TOPIC, round(time * 1e9), LOW_STATE.encode(state))
        for time, command in zip(sent.time, commands, strict=True):
            writer.write_message(LOW_CMD_TOPIC, round(time * 1e9), LOW_CMD.encode(command))
