import dataclasses
import json

import numpy as np
import pytest

from mjx_gauge.calibration.calibrate import calibrate
from mjx_gauge.calibration.description import write_description
from mjx_gauge.calibration.leg_simulation import LegSimulator
from mjx_gauge.calibration.parameters import Parameters
from mjx_gauge.calibration.signals import average_commands, prepare_log
from mjx_gauge.calibration.summary import summarize_calibration
from mjx_gauge.calibration.windows import Span, list_spans, make_windows
from mjx_gauge.cli.main import main
from mjx_gauge.compiler import fusion
from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.hardware.emulated_body import Scene
from mjx_gauge.hardware.emulated_robot import EmulatedRobot
from mjx_gauge.hardware.low_level import MotorCommand, make_command_message
from mjx_gauge.hardware.recorder import Recorder
from mjx_gauge.logs.mcap_writer import LOW_CMD_TOPIC, LOW_STATE_TOPIC
from mjx_gauge.logs.readers import read_log
from mjx_gauge.logs.robot_log import MotorCommands, RobotLog
from mjx_gauge.logs.unitree_messages import LOW_CMD
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import load_terrain
from tests.calibration.mujoco_logs import make_sweep, make_trot, simulate

ROBOT = load_robot("go2")
JOINT_VALUES = [0.4, 0.3, 0.9], [0.35, 0.05, 0.2], [0.02, 0.012, 0.035], [0.85, 1.0, 0.75]
PLANTED = Parameters(*(np.tile(values, 4) for values in JOINT_VALUES), np.array(0.012))
# Of each field of `Parameters`: a tenth or less of what a calibration calls determined, for data without noise.
TOLERANCES = 0.01, 0.01, 0.0005, 0.01, 1e-9


@pytest.fixture(scope="module")
def planted_robot(tmp_path_factory):
    return load_robot(write_description(tmp_path_factory.mktemp("planted"), ROBOT, PLANTED))


@pytest.fixture(scope="module")
def sweep_log(planted_robot):
    return simulate(planted_robot, make_sweep(ROBOT), 25, 0.6, 3, fixed_base=True)


@pytest.fixture(scope="module")
def trot_log(planted_robot):
    return simulate(planted_robot, make_trot(ROBOT), 45, 1.2, 6, fixed_base=False)


def assert_recovered(parameters, expected):
    for name, values, planted, tolerance in zip(Parameters._fields, parameters, expected, TOLERANCES, strict=True):
        np.testing.assert_allclose(values, planted, atol=tolerance, err_msg=name)


def test_a_kernel_steps_a_leg_as_c_mujoco_does(planted_robot, monkeypatch):
    built, get_target = [], fusion.get_ffi_target
    monkeypatch.setattr(fusion, "get_ffi_target", lambda *args: built.append(get_target(*args)) or built[-1])
    on_its_side = [0.8, 0.6, 0, 0]
    log = simulate(planted_robot, make_sweep(ROBOT), 25, 0.6, 1, fixed_base=True, quat=on_its_side)
    log = prepare_log(log.select_rows(slice(50, None, 3)), ROBOT, None, None, fixed_base=True)
    windows = make_windows(log, ROBOT, [Span(leg, leg, 140) for leg in range(4)], fixed_base=True)
    candidates = Parameters._make(map(np.stack, zip(PLANTED, Parameters.from_robot(ROBOT), strict=True)))
    planted_errors, nominal_errors = np.abs(LegSimulator(ROBOT).compute_errors(candidates, windows))
    # A welded base changes `dof_invweight0`, and so the friction's softness, by a few percent.
    assert planted_errors.max() < 1e-4 and nominal_errors.max() > 0.05
    assert built


def test_command_recovers_each_joint_from_a_suspended_robot(tmp_path, capsys):
    planted = Parameters(*(values * np.repeat([1, 0.8, 1.2, 1.1], 3) for values in PLANTED[:-1]), np.array(0.046))
    robot = load_robot(write_description(tmp_path / "planted", ROBOT, planted))
    for seed, name in enumerate(("log", "test")):
        log = simulate(robot, make_sweep(ROBOT, seed), np.tile([20, 25, 30], 4), 0.6, 2, fixed_base=True)
        arrays = {"q": log.joint_pos, "dq": log.joint_vel, "target": np.repeat(log.motor_commands.target, 10, axis=0)}
        np.savez(tmp_path / f"{name}.npz", time=log.time, joint_names=log.joints, **arrays)
    arguments = ["calibrate", "--log", f"{tmp_path}/log.npz", "--test-log", f"{tmp_path}/test.npz"]
    arguments += ["--out", f"{tmp_path}/out", "--fixed-base", "--kp", "20", "25", "30", "--kd", "0.6"]
    assert main([*arguments, "--candidates", "256"]) == 0
    summary = json.loads((tmp_path / "out/calibration.json").read_text())
    assert summary["rms_error"]["after"] < 1e-4 < 0.05 < summary["rms_error"]["before"]
    assert summary["undetermined"] == [] and len(summary["parameters"]) == 49
    assert (tmp_path / "out/calibration.png").read_bytes().startswith(b"\x89PNG")
    assert main(arguments) == 2
    assert "already exists" in capsys.readouterr().err

    fitted = load_robot((tmp_path / "out").rename(tmp_path / "moved"))
    assert_recovered(Parameters.from_robot(fitted), planted)
    assert (fitted.name, fitted.motors, fitted.joint_ranges) == ("go2_calibrated", ROBOT.motors, ROBOT.joint_ranges)


def test_swing_phases_recover_the_values_although_some_are_disturbed(trot_log):
    joint_pos = trot_log.joint_pos.copy()
    joint_pos[1000:1600, 2] += 0.03 * np.sin(np.arange(600) / 7)  # as if the leg touched something
    calibration = calibrate(dataclasses.replace(trot_log, joint_pos=joint_pos), ROBOT, candidate_count=256)
    assert_recovered(calibration.parameters, PLANTED)
    fitted, held_out = (
        {(leg, row) for leg, rows in zip(windows.leg, windows.sample_row, strict=True) for row in rows if row >= 0}
        for windows in (calibration.training.windows, calibration.test.windows)
    )
    assert len(fitted) > len(held_out) > 50 and not fitted & held_out


def test_values_planted_in_the_emulator_are_recovered_from_its_log(planted_robot, tmp_path):
    emulated, get_target = (
        EmulatedRobot(Scene(robot=planted_robot, terrain=load_terrain("flat")), is_standing=True),
        make_trot(ROBOT),
    )
    with Recorder(tmp_path / "log.mcap") as recorder:
        for step in range(3000):
            if step % 10 == 0:
                command = LOW_CMD.encode(make_command_message(MotorCommand(get_target(emulated.time, None), 45, 1.2)))
            recorder.record_message(LOW_CMD_TOPIC, emulated.time, command)
            emulated.step([command])
            recorder.record_message(LOW_STATE_TOPIC, emulated.time, emulated.last_state)
    assert_recovered(calibrate(read_log(tmp_path / "log.mcap"), ROBOT, candidate_count=256).parameters, PLANTED)


def test_a_joint_that_stays_still_is_undetermined_and_ranges_hold_the_planted_values(planted_robot):
    sweep, is_calf = make_sweep(ROBOT, max_frequency=2), np.arange(12) % 3 == 2
    pose = np.tile([0, 0.3, -1.4], 4)
    log = simulate(
        planted_robot,
        lambda time, data: np.where(is_calf, sweep(time, data), pose),
        *(25, 0.6, 3),
        fixed_base=True,
        initial_pose=pose,
    ).select_interval(0.5)
    noise = np.random.default_rng(0).normal(0, 0.002, log.joint_pos.shape)
    log = dataclasses.replace(log, joint_pos=log.joint_pos + noise)
    summary = summarize_calibration(calibrate(log, ROBOT, fixed_base=True, candidate_count=256))
    assert len(summary["parameters"]) == 13
    assert {"armature of hip_joint", "joint_damping of hip_joint"} <= set(summary["undetermined"])
    assert "armature of calf_joint" not in summary["undetermined"]
    for parameter, planted in zip(summary["parameters"], [*np.ravel(JOINT_VALUES), 0.012], strict=True):
        assert parameter["range"][0] <= planted <= parameter["range"][1], parameter


def test_real_log_is_fitted_and_c_mujoco_confirms_the_written_robot(shared, tmp_path):
    log = read_log(shared / "real_logs/go2_suspended.csv")
    calibration = calibrate(log, ROBOT, kp=20, kd=1.5, fixed_base=True, candidate_count=256)
    before, after = calibration.test.compute_rms()
    assert after < before * 2 / 3
    undetermined = summarize_calibration(calibration)["undetermined"]
    assert {"latency", "armature of FL_hip_joint", "armature of RR_calf_joint"} <= set(undetermined)
    assert calibration.fit.ranges[calibration.layout.labels.index(("joint_friction", "RL_calf_joint")), 0] > 0.4

    def replay(robot):
        def get_target(time, data):
            return log.motor_commands.target[int(time / 0.005 + 1e-6)]

        options = {"fixed_base": True, "initial_pose": log.joint_pos[0], "command_steps": 1}
        simulated = simulate(robot, get_target, 20, 1.5, log.time[-1], **options).joint_pos[::5]
        return np.sqrt(np.mean((simulated - log.joint_pos[::2][: len(simulated)]) ** 2))

    assert replay(ROBOT) == pytest.approx(before, rel=0.1)
    assert replay(load_robot(write_description(tmp_path, ROBOT, calibration.parameters))) == pytest.approx(
        after, rel=0.1
    )


def test_unusable_logs_are_rejected_with_the_reason(sweep_log, trot_log):
    standing_log = simulate(ROBOT, lambda time, data: ROBOT.standing_pose, 45, 1.2, 2, fixed_base=False)
    sweep, knee_offset = make_sweep(ROBOT), np.tile([0, 0, 1.2], 4)  # beyond the knees' range
    pressing_log = simulate(ROBOT, lambda time, data: sweep(time, data) + knee_offset, 25, 0.6, 2, fixed_base=True)
    commands = sweep_log.motor_commands
    pd_torque = 25 * (commands.target - sweep_log.joint_pos[::10]) - 0.6 * sweep_log.joint_vel[::10]
    cases = [
        (sweep_log, {"motor_commands": None}, True, "no joint targets"),
        (sweep_log, {"motor_commands": commands._replace(kd=None)}, True, "Give --kp and --kd"),
        (sweep_log, {"motor_commands": commands._replace(time=commands.time + 60)}, True, "do not overlap"),
        (sweep_log, {"lin_acc": None}, False, "no lin_acc.* give --fixed-base"),
        (sweep_log, {"joint_pos": sweep_log.joint_pos[:1].repeat(1500, axis=0)}, True, "No joint in the log moves"),
        (sweep_log.select_rows(slice(None, None, 50)), {}, True, "10 states a second"),
        (standing_log.select_interval(0.5), {}, False, "0.00 s of legs in the air"),
        (trot_log, {}, True, "the feet carry the robot"),
        (pressing_log, {}, True, "on their stops in most of the log: FL_calf_joint, FR_calf_joint, RL_calf"),
        (pressing_log, {}, False, "on their stops"),
        (trot_log, {"lin_acc": trot_log.lin_acc / 9.81}, False, "a mean of 1.00 upwards"),
        (trot_log, {"lin_acc": trot_log.lin_acc - [0, 0, 9.81]}, False, "with gravity"),
        (sweep_log, {"motor_commands": commands._replace(feedforward=pd_torque)}, True, "whole commanded torque"),
    ]
    for log, changes, fixed_base, message in cases:
        with pytest.raises(InputError, match=message):
            calibrate(dataclasses.replace(log, **changes), ROBOT, fixed_base=fixed_base)


def test_description_of_an_mjcf_loads_and_can_be_rewritten_in_its_directory(tmp_path):
    directory = tmp_path / "out"
    robot = load_robot(write_description(directory, load_robot(DATA_DIRECTORY / "resources/go2/go2.xml"), PLANTED))
    assert_recovered(Parameters.from_robot(robot), PLANTED)
    paths, refitted = set(directory.rglob("*")), PLANTED._replace(latency=np.array(0.004))
    for source in (robot, load_robot(directory / "robot/go2/go2.xml")):
        assert_recovered(Parameters.from_robot(load_robot(write_description(directory, source, refitted))), refitted)
        assert set(directory.rglob("*")) == paths


def test_commands_are_averaged_over_each_step():
    target, ones = np.array([[1.0], [3.0], [7.0]]), np.ones((3, 1))
    commands = MotorCommands(np.array([1, 2.25, 3]), target, 2 * ones, ones, 5 * ones, 0.5 * ones)
    log = RobotLog(joints=("joint",), time=commands.time, motor_commands=commands)
    offset, kp, kd = average_commands(log, np.arange(6.0))[..., 0].T
    np.testing.assert_allclose(offset, 2 * np.array([1, 1, 2.5, 7, 7]) + 5.5)
    np.testing.assert_allclose([kp, kd], [[2] * 5, [1] * 5])


def test_spans_stop_at_unusable_rows_and_at_gaps():
    is_usable = ~np.isin(np.arange(100), [20, 23])[:, None]
    spans = list_spans(np.arange(100) * 0.01, is_usable, np.arange(100) == 39, max_duration=0.3)
    assert [span[1:] for span in spans] == [(0, 19), (24, 38), (39, 69), (69, 99)]
