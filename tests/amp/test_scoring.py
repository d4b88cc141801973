import html
import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from mjx_gauge import Policy, amp
from mjx_gauge.amp.tasks import compute_task_returns, make_task_episode
from mjx_gauge.cli.main import main
from mjx_gauge.gauge.episode import table
from mjx_gauge.policy.load import BUNDLED_POLICY
from mjx_gauge.report.page import write_report
from mjx_gauge.results.io import write_results
from tests.synthetic import make_results

STILL_TOL = 1e-3  # a robot that has just settled still sways by a centimetre or two
RESAMPLING_TOL = 0.002  # [m] straight lines between frames cut the corners of a foot's path


@pytest.fixture(scope="module")
def findings():
    """Of a robot that stands still, and of one that diverges, whose weights are not those that its policy read."""
    actions = [np.zeros(12, np.float32), np.full(12, np.nan, np.float32)]
    policy = Policy(
        lambda action, observation: action, "go2", path=Path("held.pt"), sha256="ab" * 32, weights=actions[0]
    )
    return amp.score(actions, [policy, policy], seeds=[0], episodes=2, engine="mujoco")


def test_a_report_shows_the_scores_and_their_policies(findings, tmp_path):
    pytest.importorskip("matplotlib")
    pytest.importorskip("jinja2")
    findings.save(tmp_path)
    page = html.unescape(write_report(tmp_path).read_text(encoding="utf-8"))
    assert "<h1>2 policies</h1>" in page and "<b>0.389</b> ± 0.55<" in page
    assert "Policy 1: held.pt" in page and "Policy 2: from Python" in page
    write_results(tmp_path, make_results(terrains="flat") | {"contract": findings.setup["contract"]})
    assert "Policy 1 has the weights of this report" in write_report(tmp_path).read_text(encoding="utf-8")


def test_an_unknown_measurement_suggests_the_closest_name(findings):
    with pytest.raises(KeyError, match=r"Did you mean .\(.{1,2}AMP.{1,2}, .{1,2}heading return"):
        findings["AMP", "heading retrun"]


def test_a_robot_that_stands_still_gets_the_closed_form_returns_and_one_that_diverges_gets_none(findings):
    heading, location = (findings["AMP", f"{task} return"] for task in ("heading", "location"))
    assert heading.values == pytest.approx((math.exp(-0.25), 0), abs=STILL_TOL)
    assert heading.spread == pytest.approx(math.exp(-0.25) / 2**0.5, abs=STILL_TOL)
    assert findings["AMP", "falls, heading"].values == (0, 100)

    goals = table([make_task_episode("location", 0, k) for k in range(2)]).goal
    rewards = 0.7 * np.exp(-0.5 * np.sum(goals.target**2, axis=-1)) + 0.3 * math.exp(-1)
    expected = np.sum(rewards * np.diff(goals.end, prepend=0), axis=1).mean() / 20
    assert location.values == pytest.approx((expected, 0), abs=0.01)  # it settles a few centimetres from the origin


@pytest.mark.parametrize(("speed", "step_count", "expected"), [(1, 1000, 1), (1, 250, 0.25), (-1, 1000, math.exp(-1))])
def test_the_heading_return_of_a_straight_walk(speed, step_count, expected):
    goals = table([make_task_episode("heading", 0, 0)]).goal
    direction = goals.target[0, 0, :2] / np.linalg.norm(goals.target[0, 0])
    path = np.outer(speed * np.arange(1001) * 0.02, direction)[None]
    assert compute_task_returns("heading", 0.02, goals, path, path, np.array([step_count]))[0] == pytest.approx(
        expected, abs=1e-4
    )


def test_a_new_target_comes_within_10_m_every_5_to_10_s():
    goals = table([make_task_episode("location", 0, k) for k in range(50)]).goal
    durations = np.diff(goals.end, prepend=0)[goals.end < 19.99]
    assert durations.min() > 4.999 and durations.max() < 10.001 and np.allclose(goals.end[:, -1], 20)
    assert 9 < np.linalg.norm(np.diff(goals.target, axis=1, prepend=0), axis=-1).max() <= 10


@pytest.fixture(scope="module")
def gait(tmp_path_factory):
    path = tmp_path_factory.mktemp("amp") / "gait.txt"
    assert main(["amp", "--record", str(path), "--seconds", "2"]) == 0
    assert main(["amp", "--record", str(path)]) == 2
    return amp.read_clip(path)


def transform_clip(clip, rate=75, slowdown=1.0):
    """Translate and rotate `clip`, and resample it to `rate` [Hz]."""
    times = np.linspace(0, clip.duration, round(clip.duration * rate) + 1)
    frames = make_interp_spline(np.arange(len(clip.frames)) * clip.frame_duration, clip.frames[:, :19], k=1)(times)
    rotation = Rotation.from_euler("z", 2.5)
    frames[:, :3] = rotation.apply(frames[:, :3]) + np.array([30, -7, 2])
    frames[:, 3:7] = (rotation * Rotation.from_quat(frames[:, 3:7])).as_quat()
    return amp.Clip(frames, slowdown / rate)


def test_pose_error_ignores_position_heading_and_tempo_but_not_gait(gait, bundled):
    other = amp.record(bundled[1], bundled[0], command=(0, 0.7, 0), seconds=2)
    same, slowed, different = (
        amp.pose_error(clip, gait) for clip in (transform_clip(gait), transform_clip(gait, slowdown=1.5), other)
    )
    assert same < RESAMPLING_TOL and different > 20 * same
    assert different > 5 * slowed  # warping pairs whole frames, so a change of tempo leaves part of a frame's motion


def test_the_command_scores_several_policies_against_a_clip(gait, tmp_path):
    transform_clip(gait).save(tmp_path / "moved.txt")
    flags = f"--motion {tmp_path}/moved.txt --command 1 0 0 --seeds 0 --episodes 1 --tasks heading --out {tmp_path}"
    assert main(["amp", "--policy", str(BUNDLED_POLICY), str(BUNDLED_POLICY), *flags.split()]) == 0
    amp_json = json.loads((tmp_path / "amp.json").read_text())
    measurements = {
        measurement["name"]: measurement for measurement in amp_json["figures"] if measurement["group"] == "AMP"
    }
    assert measurements["pose error"]["value"] < RESAMPLING_TOL  # this episode is the one that was recorded
    assert measurements["heading return"]["value"] > 0.9 and measurements["heading return"]["spread"] == 0
    assert amp_json["options"]["command"] == [1, 0, 0]
    assert any("leg order FR FL RR RL" in note for note in amp_json["notes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--motion nowhere.txt", "Cannot read"),
        ("--episodes 0", "episodes"),
        ("--episodes 1000", "limit"),
        ("--leg-order FL FR RL RR", "--motion"),
        ("--command 1 0 0", "motion"),
        ("--record a.txt --command 1 nan 0", "finite"),
    ],
)
def test_bad_flags_are_rejected(capsys, flags, message):
    assert main(["amp", *flags.split()]) == 2
    assert message in capsys.readouterr().err
