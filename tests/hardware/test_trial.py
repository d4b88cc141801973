"""The trial's loop, on an emulated robot in simulated time."""

import dataclasses
import json
import sys

import numpy as np
import pytest

from mjx_gauge import InputError, load_policy
from mjx_gauge.hardware import SafetyLimits
from mjx_gauge.hardware.contract_runner import ContractRunner
from mjx_gauge.hardware.injected_faults import InjectedFault
from mjx_gauge.hardware.network import Network
from mjx_gauge.hardware.recorder import POLICY_TOPIC
from mjx_gauge.hardware.simulated_link import SimulatedLink
from mjx_gauge.hardware.trial import reset
from mjx_gauge.hardware.trial.plan import EDGE_MARGIN, PATTERNS, START_RADIUS, Schedule, TrialPlan
from mjx_gauge.hardware.trial.prediction import predict_episode
from mjx_gauge.hardware.trial.runner import Trial, open_record
from mjx_gauge.hardware.trial.setup import TrialSetup
from mjx_gauge.logs.readers import read_log
from mjx_gauge.logs.unitree_messages import JOINTS

mcap_reader = pytest.importorskip("mcap.reader")
PLAN = TrialPlan(episodes=1, area=(2.4, 2.4))
SETUP = TrialSetup(network=Network("lo", "127.0.0.1", 1), plan=PLAN, limits=SafetyLimits(ramp_duration=0.5))


@pytest.fixture(scope="module")
def runner(bundled):
    return ContractRunner(*bundled)


@pytest.fixture(scope="module")
def prediction(runner):
    return predict_episode(runner, SETUP, "forward")


@pytest.fixture
def run_trial(runner, prediction, make_robot, tmp_path, monkeypatch):
    """Runs a trial, and returns its trial.json. `faults` start with the first episode, and an exception is raised."""
    monkeypatch.setattr(reset, "RECOVERY_TIMEOUT", 0.5)

    def run(*faults, episodes=1, robot=None, exception=None, **overrides):
        robot, pending = robot or make_robot(), list(faults)
        setup = dataclasses.replace(SETUP, plan=dataclasses.replace(PLAN, episodes=episodes), **overrides)

        def watch(session):
            while trial.stage == "episode" and pending:
                robot.faults.add(InjectedFault.parse(pending.pop()), robot.time)
            if exception and trial.record.episode_count == 1 and trial.stage == "episode":
                raise exception

        with open_record(tmp_path, runner, setup) as record:
            record.content["predictions"] = dict.fromkeys(PATTERNS, prediction)
            trial = Trial(runner, setup, record, print)
            trial.run(watch, SimulatedLink(robot, setup.limits))
        return json.loads((tmp_path / "trial.json").read_text())

    return run


@pytest.mark.parametrize("area", [(2, 2), (3, 2.5), (20, 4)])
@pytest.mark.parametrize("speed", [0.1, 1])
def test_commands_go_out_and_back_within_the_area(area, speed):
    plan = TrialPlan(area=area, speed=speed)
    for pattern, (axis, sign) in PATTERNS.items():
        path = np.cumsum(plan.make_schedule(pattern, 0.02).commands, axis=0) * 0.02
        assert (sign * path[:, axis]).max() > 0.15
        assert (np.abs(path[:, :2]) + START_RADIUS < np.divide(area, 2) - EDGE_MARGIN).all()
        np.testing.assert_allclose(path[-1], 0, atol=1e-9)


def test_measurements_agree_with_the_prediction_and_everything_is_logged(run_trial, runner, prediction, tmp_path):
    content = run_trial()
    (episode,) = content["episodes"]
    assert (content["status"], episode["status"], episode["success"]) == ("finished", "finished", True)
    np.testing.assert_allclose(episode["progress"], prediction["progress"], atol=0.1)
    for name, sides in content["summary"]["metrics"].items():
        if name in ("zmp_margin", "friction_margin", "quality_score"):
            assert sides["measured"] is None and 0 < sides["predicted"] < 1
        else:
            assert sides["measured"] == pytest.approx(sides["predicted"], abs=0.02)
    assert f"{content['summary']['metrics']['dof_power']['predicted']:.3f}" in (tmp_path / "trial.html").read_text()

    with (tmp_path / episode["log"]).open("rb") as file:
        steps = [json.loads(entry[2].data) for entry in mcap_reader.make_reader(file).iter_messages([POLICY_TOPIC])]
    commands = PLAN.make_schedule("forward", 0.02).commands
    assert len(steps) == len(commands)
    runner.reset()
    actions = np.array([runner.infer(np.float32(step["observation"])) for step in steps])
    np.testing.assert_allclose([step["action"] for step in steps], actions, atol=1e-5)
    log = read_log(tmp_path / episode["log"]).reorder_joints(JOINTS)
    assert np.nanmax(log.command[:, 0]) == 0.5 and len(log.time) >= 10 * len(steps)
    assert np.abs(log.motor_commands.target - runner.actuate(actions[40]).target).max(axis=1).min() < 1e-5


@pytest.mark.parametrize(
    ("fault", "cause", "rest_count"), [("drop@0.1+0.3", "stale_state", 0), ("hot-motor=80@0.1+1", "hot_motor", 1)]
)
def test_an_episode_spoiled_by_the_robot_is_repeated(run_trial, tmp_path, fault, cause, rest_count):
    content = run_trial(fault)
    assert [(entry["index"], entry["cause"]) for entry in content["spoiled"]] == [(0, cause)]
    assert [episode["success"] for episode in content["episodes"]] == [True]
    assert (content["status"], content["summary"]["rests"]) == ("finished", rest_count)
    assert read_log(tmp_path / content["spoiled"][0]["log"]).time[-1] < 0.5


def test_a_fall_is_counted_and_a_failed_reset_requires_the_operator(run_trial, tmp_path):
    script = f"import sys; open({str(tmp_path / 'message')!r}, 'a').write(sys.argv[1])"
    content = run_trial("push=900@0.1+0.1", episodes=2, notify_command=(sys.executable, "-c", script))
    assert [(episode["status"], episode["success"]) for episode in content["episodes"]] == [("fell", False)]
    assert (content["status"], content["summary"]["reset_failures"]) == ("needs_person", 3)
    assert (tmp_path / "message").read_text().count("needs a person. The reset failed") == 1
    content = run_trial("button=B@0.1", episodes=2)
    assert (content["status"], content["summary"]["interventions"]) == ("stopped", 1)


def test_an_episode_ends_at_the_margin_and_the_robot_walks_back(run_trial, make_robot, tmp_path, monkeypatch):
    def make_schedule(plan, pattern, control_dt):
        """The first episode's way out does not end."""
        return Schedule(np.tile([0.4, 0, 0], (300 if pattern == "forward" else 2, 1)), 1)

    monkeypatch.setattr(TrialPlan, "make_schedule", make_schedule)
    content = run_trial(episodes=2, robot=(robot := make_robot()))
    assert [episode["status"] for episode in content["episodes"]] == ["left_area", "stuck"]
    assert content["episodes"][0]["duration"] < 3
    assert np.linalg.norm(robot.body.data.qpos[:2]) < 0.25
    assert len(list(tmp_path.glob("resets/*.mcap"))) == 1


def test_a_robot_that_stands_still_is_stuck_and_may_run(standing_policy, tmp_path):
    runner = ContractRunner(*load_policy(standing_policy))
    with open_record(tmp_path, runner, SETUP) as record:
        assert not Trial(runner, SETUP, record, print).describe_predicted_failures()
    prediction = record.content["predictions"]["forward"]
    assert (prediction["status"], prediction["success"]) == ("stuck", False)
    np.testing.assert_allclose(prediction["progress"], 0, atol=0.05)


def test_a_low_battery_requires_the_operator_before_any_motion(run_trial, make_robot):
    content = run_trial(robot=(robot := make_robot("low-battery=12")))
    assert (content["status"], robot.counts.applied) == ("needs_person", 0)
    assert "battery is at 12 %" in content["message"]


def test_only_the_same_trial_resumes(run_trial, runner, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_trial(episodes=2, exception=KeyboardInterrupt)
    stored = (tmp_path / "trial.json").read_text()
    assert json.loads(stored)["status"] == "stopped"
    with pytest.raises(InputError, match="another friction"):
        open_record(tmp_path, runner, dataclasses.replace(SETUP, friction=0.5))
    with open_record(tmp_path, runner, SETUP, overwrite=True), pytest.raises(InputError, match="Another trial"):
        open_record(tmp_path, runner, SETUP)
    assert (tmp_path / "trial.json").read_text() == stored
    content = run_trial()
    assert content["episodes"] == json.loads(stored)["episodes"]
    with pytest.raises(InputError, match="finished trial"):
        run_trial()
    (tmp_path / "trial.json").write_text(stored.replace('"pattern"', '"name"'))
    with pytest.raises(InputError, match=r"trial.json: predictions.forward lacks pattern"):
        open_record(tmp_path, runner, SETUP)


def test_a_policy_that_falls_in_simulation_is_rejected_before_the_robot_moves(runner, prediction, tmp_path):
    def prepare_trial(setup):
        with open_record(tmp_path, runner, setup) as record:
            record.content["predictions"] = {"forward": prediction | {"status": "fell"}}
            return Trial(runner, setup, record, print)

    with pytest.raises(InputError, match=r"forward \(fell\).*--allow-predicted-failures"):
        prepare_trial(SETUP)
    assert prepare_trial(dataclasses.replace(SETUP, allows_predicted_failures=True)).stage == "predicting"
