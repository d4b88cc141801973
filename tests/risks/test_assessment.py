import dataclasses
import functools
import json
from unittest import mock

import mujoco
import numpy as np
import pytest

from mjx_gauge import InputError, Policy
from mjx_gauge.cli.main import main
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.replay.sources import find_source
from mjx_gauge.results.io import write_results
from mjx_gauge.risks import assess
from mjx_gauge.world.robot import load_robot

HOLDING_TOL = 0.25  # [N m] a joint's dry friction, 0.2, can carry that much of the load


def write_robot(directory, motors):
    lines = [
        f"model: {DATA_DIRECTORY / 'resources/go2/go2.xml'}",
        f"standing_pose: {list(load_robot('go2').standing_pose)}",
    ]
    (directory / "robot.yaml").write_text("\n".join([*lines, f"motors: {motors}"]))
    return load_robot(directory / "robot.yaml")


@pytest.fixture(scope="module")
def static_assessment(tmp_path_factory):
    """(findings, contract) of a policy that holds its pose, on C MuJoCo, with motors that overheat while standing."""
    robot = write_robot(tmp_path_factory.mktemp("low_rating"), "{continuous_torque: {value: 2, source: a datasheet}}")
    contract = dataclasses.replace(load_contract("go2"), robot=robot, kp=60, kd=2)
    policy = Policy(lambda action, observation: action, contract)
    # A minute of simulation would otherwise spend most of its time on idle environments.
    with mock.patch("mjx_gauge.gauge.multi_plan_runner.Rig", functools.partial(Rig, env_block_size=8)):
        findings = assess(np.zeros(12, np.float32), policy, checks=["heat", "stops"], seeds=[0], engine="mujoco")
    return findings, contract


def test_a_static_pose_heats_according_to_its_torque(static_assessment):
    findings, contract = static_assessment
    spec = contract.robot.load_spec()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos[7:] = contract.robot_pose
    pose, torques = contract.robot_pose, np.zeros((30_250, 12))  # the whole minute, since the feet creep
    for step in torques:
        data.qfrc_applied[6:] = step[:] = 60 * (pose - data.qpos[7:]) - 2 * data.qvel[6:]
        mujoco.mj_step(model, data)
    torque = np.array([findings["Motor heat", f"RMS torque, {joint}"].value for joint in contract.robot.joints])
    np.testing.assert_allclose(torque, np.sqrt(np.mean(torques[250:] ** 2, axis=0)), atol=HOLDING_TOL)

    time_to_overheat = findings["Motor heat", "time to overheat"]
    assert time_to_overheat.value == pytest.approx(-300 * np.log(1 - (2 / torque.max()) ** 2) / 60, rel=1e-4)
    assert time_to_overheat.verdict == "risk" and contract.robot.joints[torque.argmax()] in time_to_overheat.worst


def test_notes_distinguish_assumptions_from_sources(static_assessment):
    notes = "\n".join(static_assessment[0].notes)
    assert "continuous_torque (2 N m) comes from a datasheet" in notes
    assert "thermal_time_constant (300 s) is an ASSUMPTION" in notes


def test_a_stationary_robot_fails_the_speed_before_the_stop(static_assessment):
    stop = {
        measurement.name: measurement
        for measurement in static_assessment[0].figures
        if measurement.group == "Emergency stop on flat"
    }
    assert stop["stopping distance"].value < 0.01 and stop["joint jitter"].value < 0.01
    assert stop["speed before the stop"].verdict == "risk"


def test_bad_motor_constants_are_rejected(tmp_path):
    with pytest.raises(InputError, match="speed_limit should be one number or a list of 12"):
        write_robot(tmp_path, "{speed_limit: [30, 30, 15]}")


@pytest.fixture(scope="module")
def risks_json(tmp_path_factory):
    """The risks.json of the bundled policy."""
    directory = tmp_path_factory.mktemp("risks")
    (directory / "results.json").write_text("kept")
    assert main(["risks", "--seeds", "0", "--out", str(directory)]) == 0
    assert main(["risks", "--out", str(directory)]) == 2
    assert (directory / "results.json").read_text() == "kept"
    return json.loads((directory / "risks.json").read_text())


def get_group_values(risks_json, group):
    return {
        measurement["name"]: measurement["value"]
        for measurement in risks_json["figures"]
        if measurement["group"] == group
    }


def test_the_command_writes_every_measurement(risks_json, bundled):
    assert risks_json["format"] == 1 and risks_json["policy"]["sha256"] == bundled[0].sha256
    for measurement in risks_json["figures"]:
        assert {"group", "name", "unit", "value", "spread", "threshold", "verdict", "worst"} <= measurement.keys()
        assert (measurement["threshold"] is None) == (measurement["verdict"] is None)
    assert len(get_group_values(risks_json, "Pushes")) == 8 and min(get_group_values(risks_json, "Pushes").values()) > 0
    assert get_group_values(risks_json, "Margins")["most added latency"] > 0
    targets = get_group_values(risks_json, "Targets on flat")
    assert targets["success rate"] > 50 and targets["time to reach"] > 2  # the targets are 2.8 m off
    assert 0.15 < get_group_values(risks_json, "Base height")["standing"] < 0.445


def test_no_flat_episode_falls_under_the_payload_margin(risks_json, bundled):
    payload = get_group_values(risks_json, "Margins")["most added payload"]
    findings = assess(bundled[1], bundled[0], checks="loads", seeds=[0], payload=payload)
    assert payload > 0 and findings["Loads on flat", "falls or trunk strikes"].value == 0


def test_a_check_is_independent_of_other_checks(risks_json, bundled):
    findings = assess(bundled[1], bundled[0], checks="height", seeds=[0])
    assert {measurement.name: measurement.value for measurement in findings.figures} == get_group_values(
        risks_json, "Base height"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--checks hot", "invalid choice"),
        ("--level 11", "from 1 to 10"),
        ("--friction 0", "positive"),
        ("--seeds 1 1", "twice"),
    ],
)
def test_bad_flags_are_rejected(capsys, flags, message):
    assert main(["risks", *flags.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_episodes_that_measurements_name_repeat_exactly(risks_json, tmp_path):
    write_results(tmp_path, risks_json, name="risks.json")
    episodes = {(row["group"], row["name"]): row["episode"] for row in risks_json["figures"]}
    assert set(episodes.values()) - {None} == risks_json["episodes"].keys()
    for key in [("Pushes", "from the left"), ("Targets on stairs", "final position error")]:
        assert find_source(tmp_path, episodes[key]).simulate(None, signals=False).difference == ""
