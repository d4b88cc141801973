import dataclasses
import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import yaml

from mjx_gauge import InputError, load_policy
from mjx_gauge.check import gait
from mjx_gauge.cli.main import main
from mjx_gauge.limits import envelope
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.control import actuate, initial_memory, observe
from mjx_gauge.policy.deploy_export import unitree
from mjx_gauge.policy.deploy_export.equivalence import find_difference
from mjx_gauge.policy.deploy_export.history_adapter import expand_history
from mjx_gauge.policy.deploy_export.writer import build_deploy_files
from mjx_gauge.policy.sensors import Sensors
from mjx_gauge.results.command_limits import read_command_limits
from mjx_gauge.results.io import serialize_contract
from tests.policy.deploy_programs import SDK_JOINTS, run_rl_sar, run_unitree

LIMITS = {"vx": [-1.2, 2.1], "vy": [-0.5, 0.6], "yaw_rate": [-1.5, 1.4]}
GO2 = load_contract("go2")
SHUFFLED = {  # no two joints share a value, and the permutation is not its own inverse
    "joints": [SDK_JOINTS[index] for index in (4, 9, 0, 7, 2, 11, 5, 1, 10, 3, 8, 6)],
    **{key: list(np.linspace(low, 2 * low, 12)) for key, low in {"kp": 20, "kd": 1, "action_scale": 0.1}.items()},
    "default_pose": list(np.linspace(-1, 1, 12)),
}
OLDEST_FIRST = {"frames": 3, "newest": "last", "fill": "first_frame"}
MEASURED = {"policy": {"path": None, "sha256": "a"}, "contract": serialize_contract(GO2), "protocol_version": 2}
TERMS = GO2.to_dict()["observations"]


def make_contract(changes):
    return load_contract({"extends": "go2", **changes})


def sample_robot_states(contract, step_count):
    """Yield each step's random state as `Sensors` and as a deploy program reads it, and a random action."""
    rng, to_robot = np.random.default_rng(0), [SDK_JOINTS.index(joint) for joint in contract.robot.joints]
    for step in range(step_count):
        (q, dq, action), (gyro, gravity) = rng.normal(size=(3, 12)), rng.normal(size=(2, 3))
        command, time = rng.uniform(-0.5, 0.5, 3), step * contract.control_dt
        readings = {"time": time, "command": command, "base_ang_vel": gyro, "projected_gravity": gravity}
        readings |= {"joint_pos": q[to_robot], "joint_vel": dq[to_robot]}
        robot_state = {"q": q, "dq": dq, "gyro": gyro, "gravity": gravity, "command": command, "time": time}
        yield Sensors(**dict.fromkeys(Sensors._fields) | readings), robot_state, action


def export_files(contract, format_name, directory):
    directory.mkdir(parents=True, exist_ok=True)
    files = build_deploy_files(contract, format_name, LIMITS, directory)
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory / next(iter(files))


@pytest.mark.parametrize(
    ("format_name", "changes"),
    [
        ("unitree_rl_lab", SHUFFLED | {"action_offset": 0.1, "target_clip": [-0.1, 0.2]}),
        ("unitree_rl_lab", {"action_clip": [-0.5, 1], "observation_clip": 0.7, "observation_joints": SDK_JOINTS}),
        ("unitree_rl_lab", {"history": OLDEST_FIRST | {"layout": "frame_major"}}),
        ("unitree_rl_lab", {"history": OLDEST_FIRST | {"layout": "term_major"}, "action_clip": 1}),
        (
            "unitree_rl_lab",
            {
                "observations": [
                    {"term": "joint_pos", "clip": 0.5, "scale": -2},
                    {"term": "gait_clock", "frequency": 3, "input": 1},
                ],
                "network": {"observations": ["body", "clock"]},
            },
        ),
        ("rl_sar", SHUFFLED | {"action_clip": [-0.5, 1], "observation_clip": 0.7, "control_dt": 0.014}),
        ("rl_sar", {"history": {"frames": 3, "layout": "frame_major", "newest": "first"}}),
        ("rl_sar", {"history": {"frames": 2, "layout": "term_major", "newest": "last", "stride": 2, "lag": 1}}),
    ],
)
def test_the_deploy_program_computes_the_contracts_observations_and_targets(tmp_path, format_name, changes):
    contract = make_contract(changes)
    config = yaml.safe_load(export_files(contract, format_name, tmp_path).read_text())
    program = run_rl_sar(config[f"go2/{tmp_path.name}"]) if format_name == "rl_sar" else run_unitree(config)
    next(program)
    state, to_robot = initial_memory(contract), [SDK_JOINTS.index(joint) for joint in contract.robot.joints]
    for sensors, robot_state, action in sample_robot_states(contract, 5):
        observation, state = observe(contract, state, sensors)
        target, state = actuate(contract, state, action)
        actual_observation, *motor_commands = program.send((robot_state, action))
        np.testing.assert_allclose(actual_observation, observation, atol=1e-5)
        expected = [target, contract.robot_kp, contract.robot_kd]
        np.testing.assert_allclose(np.array(motor_commands)[:, to_robot], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("format_name", "source"),
    [
        ("unitree_rl_lab", "unitree_rl_lab_go2_onnx/deploy.yaml"),
        ("unitree_rl_mjlab", "mjlab_go2_onnx/deploy.yaml"),
        ("rl_sar", "rlsar_go2_himloco/config.yaml"),
    ],
)
def test_a_published_config_reads_back_equal(tmp_path, shared, format_name, source):
    contract = load_contract(shared / "policies" / source)
    assert load_contract(export_files(contract, format_name, tmp_path)) == contract


@pytest.mark.parametrize(
    ("format_name", "changes", "reason"),
    [
        ("unitree_rl_lab", {"history": {"frames": 2, "layout": "frame_major", "newest": "first"}}, "newest: last"),
        ("unitree_rl_lab", {"history": {"frames": 2, "layout": "term_major", "newest": "last"}}, "fill: first_frame"),
        ("unitree_rl_lab", {"observations": ["base_lin_vel"]}, "no observation term base_lin_vel"),
        ("unitree_rl_lab", {"observations": ["command", "command"]}, "command twice"),
        ("unitree_rl_lab", {"observations": [{"term": "gait_clock", "period": 1, "idle_below": 0.1}]}, "idle_below"),
        ("unitree_rl_lab", {"action_clip": [-1, list(range(1, 13))]}, "last_action have different bounds"),
        ("unitree_rl_lab", {"action_filter": {"weight": 0.5, "recursive": True}}, "action_filter"),
        ("rl_sar", {"observations": ["base_lin_vel"]}, "no observation term base_lin_vel on a robot"),
        ("rl_sar", {"target_clip": "joint_range"}, "target_clip"),
        ("rl_sar", {"observation_joints": SDK_JOINTS}, "one joint order"),
        ("rl_sar", {"history": OLDEST_FIRST | {"layout": "frame_major"}}, "fill: zeros"),
        ("rl_sar", {"observations": [{"term": "projected_gravity", "scale": 2}]}, "cannot scale projected_gravity"),
        ("rl_sar", {"observations": [{"term": "joint_vel", "scale": 2}, "joint_vel"]}, "read back with joint_vel"),
    ],
)
def test_a_contract_that_the_format_cannot_express_is_rejected(tmp_path, format_name, changes, reason):
    with pytest.raises(InputError, match=f"{format_name} cannot express this contract: .*{reason}"):
        build_deploy_files(make_contract(changes), format_name, LIMITS, tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"kd": 0.6},
        {"action_clip": 50},
        {"observation_clip": 50},
        {"observation_joints": SDK_JOINTS},
        {"observations": TERMS[::-1]},
        {"observations": TERMS[:-1]},
        {"history": {"frames": 1, "lag": 1}},
    ],
)
def test_any_change_in_behaviour_is_a_difference(changes):
    assert find_difference(GO2, make_contract(changes)) and find_difference(make_contract(changes), GO2)


def test_a_faulty_writer_is_caught_by_reading_back(tmp_path, monkeypatch):
    build_config = unitree.build_config
    monkeypatch.setattr(
        unitree, "build_config", lambda *args, **kwargs: build_config(*args, **kwargs) | {"joint_ids_map": [*range(12)]}
    )
    with pytest.raises(InputError, match="read back with joints"):
        build_deploy_files(GO2, "unitree_rl_lab", LIMITS, tmp_path)


def test_an_existing_base_gives_the_motor_order_and_has_to_have_the_control_rate(tmp_path):
    base = {"dt": 0.005, "decimation": 4, "fixed_kp": 50, "fixed_kd": 2, "joint_names": SDK_JOINTS[::-1]}
    (tmp_path / "go2").mkdir()
    (tmp_path / "go2/base.yaml").write_text(yaml.safe_dump({"go2": base}))
    path = export_files(GO2, "rl_sar", tmp_path / "go2/trot")
    config = yaml.safe_load(path.read_text())["go2/trot"]
    assert [base["joint_names"][index] for index in config["joint_mapping"]] == list(GO2.joints)
    assert config["fixed_kp"] == [50] * 12 and list(path.parent.iterdir()) == [path]
    with pytest.raises(InputError, match=r"control_dt 0\.02 in place of 0\.01"):
        export_files(dataclasses.replace(GO2, control_dt=0.01), "rl_sar", tmp_path / "go2/trot")


def write_envelope(directory, **content):
    (directory / "envelope.json").write_text(json.dumps({"limits": {"flat": LIMITS}} | content))
    return directory


def test_an_envelope_of_the_same_policy_and_setup_is_accepted(tmp_path):
    write_envelope(tmp_path, **MEASURED, robot={"sha256": GO2.robot.sha256})
    assert read_command_limits(tmp_path, None, GO2, "a", 2) == LIMITS


def test_limits_are_those_for_all_axes_at_once_on_every_terrain(tmp_path):
    write_envelope(tmp_path, combined_limits={"flat": LIMITS | {"vx": [-1, 2]}, "wave": LIMITS | {"vx": [-1.1, 1]}})
    assert read_command_limits(tmp_path, None, GO2, None, 2) == LIMITS | {"vx": [-1, 1]}
    assert read_command_limits(tmp_path, ["flat"], GO2, None, 2)["vx"] == [-1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"policy": {"path": None, "sha256": "b"}}, "other weights"),
        (
            {"policy": {"path": None, "sha256": "a"}, "contract": serialize_contract(load_contract("go2_lab"))},
            "another",
        ),
        (MEASURED | {"robot": {"sha256": "c"}}, "another robot"),
        (MEASURED | {"protocol_version": 1}, "protocol standard v1, and the latest version is 2"),
        ({"limits": {"flat": LIMITS | {"vy": [0.2, 1]}}}, "must include 0"),
        ({"limits": {"flat": {"vx": [0, 1]}}}, "vy"),
        ({"limits": {}}, "no terrain"),
        ({"protocol": "robogauge"}, "no torque limits"),
    ],
)
def test_a_bad_envelope_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_command_limits(write_envelope(tmp_path, **content), None, GO2, "a", 2)


def test_the_command_writes_both_formats_and_never_overwrites(tmp_path, capsys):
    argv = ["export", "--contract", "go2", "--out", str(tmp_path / "trot")]
    assert main(argv) == 2 and "--envelope" in capsys.readouterr().err and not (tmp_path / "trot").exists()
    argv += ["--envelope", str(write_envelope(tmp_path))]
    assert [main(argv), main(argv), main([*argv, "--overwrite"])] == [0, 2, 0]
    for name in ("deploy.yaml", "config.yaml"):
        restored = load_contract(tmp_path / "trot" / name)
        assert restored == GO2 and restored.to_dict()["command_ranges"] == LIMITS


def test_limits_that_are_all_zero_are_rejected(tmp_path, capsys):
    write_envelope(tmp_path, limits={"flat": LIMITS, "stairs_fd": dict.fromkeys(LIMITS, (0, 0))})
    argv = ["export", "--contract", "go2", "--envelope", str(tmp_path), "--out", str(tmp_path / "out")]
    assert main(argv) == 2 and "Every command limit is 0" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert main([*argv, "--terrains", "flat"]) == 0


def test_a_policy_is_checked_and_its_envelope_measured(tmp_path, shared, capsys, monkeypatch):
    monkeypatch.setattr(gait, "preflight", lambda *args: SimpleNamespace(passed=False, summary="walk: fell"))
    monkeypatch.setattr(envelope, "measure_envelope", lambda *args, **kwargs: SimpleNamespace(combined_limits=measured))
    policy, measured = shared / "policies/robogauge/go2_cts_max2_100k.pt", {"flat": LIMITS}
    argv = ["export", "--policy", str(policy), "--contract", "go2", "--out", str(tmp_path / "out")]
    with pytest.raises(SystemExit, match="1"):
        main(argv)
    assert not (tmp_path / "out").exists()
    assert main([*argv, "--skip-check"]) == 0
    assert "unitree_rl_lab cannot run this policy" in capsys.readouterr().err  # this network keeps its own history
    assert yaml.safe_load((tmp_path / "out/config.yaml").read_text())["go2/out"]["model_name"] == policy.name
    assert load_contract(tmp_path / "out/config.yaml").to_dict()["command_ranges"] == LIMITS


def test_failure_in_the_second_format_leaves_no_file_of_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr("mjx_gauge.policy.deploy_export.rl_sar.scale_commands", mock.Mock(side_effect=InputError("x")))
    argv = ["export", "--contract", "go2", "--envelope", str(write_envelope(tmp_path)), "--scale-joystick"]
    assert main([*argv, "--out", str(tmp_path / "out")]) == 2
    assert not list(tmp_path.glob("out/*"))


def test_limits_stay_within_the_training_ranges_and_a_scaled_joystick_within_the_limits(tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("extends: go2\ncommand_ranges: {vx: [-2, 1.5], yaw_rate: [-0.8, 3]}")
    argv = ["export", "--contract", str(tmp_path / "c.yaml"), "--envelope", str(write_envelope(tmp_path))]
    assert main([*argv, "--out", str(tmp_path / "a")]) == 0
    assert "EXCEEDS the limits: --scale-joystick multiplies vy by 0.5, yaw rate by 0.8" in capsys.readouterr().out
    expected = {"vx": [-1.2, 1.5], "vy": [-0.5, 0.6], "yaw_rate": [-0.8, 1.4]}
    assert load_contract(tmp_path / "a/deploy.yaml").to_dict()["command_ranges"] == expected
    assert main([*argv, "--out", str(tmp_path / "b"), "--scale-joystick"]) == 0
    original, scaled = (yaml.safe_load((tmp_path / n / "config.yaml").read_text())[f"go2/{n}"] for n in "ab")
    np.testing.assert_allclose(np.divide(scaled["commands_scale"], original["commands_scale"]), [1, 0.5, 0.8])
    assert load_contract(tmp_path / "b/deploy.yaml") == GO2
    (tmp_path / "c.yaml").write_text("extends: go2\ncommand_ranges: {vx: [0, 1]}")
    assert main([*argv, "--out", str(tmp_path / "c"), "--scale-joystick"]) == 2
    assert "would disable vx" in capsys.readouterr().err and not list(tmp_path.glob("c/*"))


@pytest.mark.parametrize(
    "changes",
    [
        {"history": OLDEST_FIRST | {"layout": "value_major", "newest": "first", "stride": 2, "lag": 1}},
        {
            "history": OLDEST_FIRST | {"layout": "frame_major"},
            "observations": ["joint_vel", {"term": "joint_vel", "delay": 2}, {"term": "command", "input": 1}],
        },
    ],
)
def test_an_expanded_history_contains_the_original_observation(changes):
    contract = make_contract(changes)
    expanded, indices = expand_history(contract)
    states = [initial_memory(contract), initial_memory(expanded)]
    for sensors, _, _ in sample_robot_states(contract, 7):
        (expected, states[0]), (actual, states[1]) = map(observe, (contract, expanded), states, [sensors] * 2)
        np.testing.assert_array_equal(actual[indices], expected)


def test_the_bundled_policy_gives_the_same_actions_in_the_deploy_program(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", "--skip-check", "--envelope", str(write_envelope(tmp_path)), "--out", str(tmp_path)]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "adapted_policy.onnx")
    program = run_unitree(yaml.safe_load((tmp_path / "deploy.yaml").read_text()))
    next(program)
    policy, params = load_policy()
    state = initial_memory(policy.contract)
    for sensors, robot_state, action in sample_robot_states(policy.contract, 11):
        observation, state = observe(policy.contract, state, sensors)
        _, state = actuate(policy.contract, state, action)
        (actual,) = session.run(None, {"obs": np.float32([program.send((robot_state, action))[0]])})
        expected, _ = policy.network.graph.step(np, params["params"], observation, ())
        np.testing.assert_allclose(actual[0], expected, atol=1e-4)
