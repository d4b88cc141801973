import copy
import dataclasses
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from mjx_gauge import Suite, evaluate, load_policy
from mjx_gauge.cli.main import main
from mjx_gauge.errors import InputError
from mjx_gauge.gauge.planner import make_plan
from mjx_gauge.gauge.rollout import BatchLayout
from mjx_gauge.gauge.schedule import Plan
from mjx_gauge.policy.load import BUNDLED_POLICY, save_policy
from mjx_gauge.replay.episodes import find_episode, list_episodes, select_worst_episodes
from mjx_gauge.replay.keep import keep_worst
from mjx_gauge.replay.recording import load_stored_recording, read_arrays
from mjx_gauge.replay.rerun import get_padded_episode_count, load_result_policy, rerun_episodes
from mjx_gauge.replay.video import save_video
from mjx_gauge.results.io import read_results, write_results
from mjx_gauge.results.schema import PolicyInfo, load_results
from mjx_gauge.world.material import list_builtin_materials

STAIRS = Suite(terrains="stairs_fd", level=10, frictions=0.6, seeds=0)
RUN = ["run", "--goals", "target_pos_velocity", "--time-limit", "0.2", "--frictions", "1", "--seeds", "0"]


def evaluate_and_store_worst(directory, policy, params, suite):
    evaluate(params, policy, suite=suite).save(directory)
    results = read_results(directory)
    return results, keep_worst(directory, results, policy, params)


@pytest.fixture(scope="module")
def random_policy(bundled):
    """The bundled network with random weights, so that it falls."""
    policy, params = bundled
    rng = np.random.default_rng(0)
    return policy, jax.tree.map(lambda x: np.float32(rng.normal(0, 2 / len(x) ** 0.5, x.shape)), params)


@pytest.fixture(scope="module")
def fall_result(random_policy, tmp_path_factory):
    directory = tmp_path_factory.mktemp("falls")
    return directory, *evaluate_and_store_worst(directory, *random_policy, STAIRS)


def read_frames(path):
    with Image.open(path) as video:
        return [np.asarray(video.seek(k) or video.convert("RGB")).astype(int) for k in range(video.n_frames)]


def has_alert(frame):
    return np.mean(frame[..., 0] > frame[..., 1] + 100) > 0.05


def test_every_reported_fall_is_kept_and_ends_on_its_back(fall_result):
    directory, results, kept = fall_result
    falls = [entry for entry in list_episodes(results) if entry.status == "fell"]
    assert len(falls) == results["cells"][0]["falls"] > 0
    assert len(kept) >= 8
    assert not any(entry.difference for entry in kept)
    for record in falls:
        qpos = load_stored_recording(directory, results, record).arrays["qpos"]
        assert len(qpos) == record.steps
        assert 1 - 2 * np.sum(qpos[-1, 4:6] ** 2) < np.cos(2.5)


def test_a_single_episode_reruns_bit_for_bit(fall_result, random_policy):
    _, results, kept = fall_result
    (recording,) = rerun_episodes(results, select_worst_episodes(results, 2)[1:], *random_policy, signals=True)
    np.testing.assert_array_equal(recording.arrays["qpos"], kept[1].arrays["qpos"])
    policy, params = random_policy
    first, _ = policy.infer(params, recording.arrays["observation"][0], policy.initial_state(params).carry)
    np.testing.assert_allclose(recording.arrays["action"][0], first, rtol=1e-4, atol=1e-4)


def test_a_kept_episode_renders_without_jax_or_the_policy(fall_result, tmp_path):
    directory, results, _ = fall_result
    script = "import sys; sys.modules['jax'] = None; from mjx_gauge.cli.main import console; console()"
    record = min(select_worst_episodes(results), key=lambda entry: entry.steps)
    flags = ["--episode", record.name, "--size", "160x120", "--out", tmp_path / "fall.gif"]
    subprocess.run([sys.executable, "-c", script, "replay", directory, *flags], check=True)
    frames = read_frames(tmp_path / "fall.gif")
    assert len(frames) == -(-record.steps // 2) + 20  # 25 a second, and the last one held
    assert np.abs(frames[0] - frames[-1]).mean() > 2
    assert not any(map(has_alert, frames))


def test_a_rerun_that_differs_from_its_record_has_an_alert_in_every_frame(fall_result, random_policy, tmp_path):
    results = copy.deepcopy(fall_result[1])
    episodes = results["cells"][0]["episodes"]
    shortest = int(np.argmin(episodes["steps"]))
    episodes["quality"][shortest], episodes["status"][shortest] = -1e-4, "diverged"
    write_results(tmp_path, results)
    kept = keep_worst(tmp_path, results, *random_policy)
    assert [bool(entry.difference) for entry in kept] == [True] + [False] * (len(kept) - 1)
    recording = save_video(tmp_path, None, tmp_path / "other.gif", width=160, height=120)
    assert "the scored one diverged" in recording.difference
    assert all(map(has_alert, read_frames(tmp_path / "other.gif")))


def test_states_of_a_replaced_result_are_not_shown(fall_result):
    directory, results, _ = fall_result
    assert (
        load_stored_recording(
            directory, results | {"policy": {"path": None, "sha256": "0" * 64}}, find_episode(results)
        )
        is None
    )


def test_the_scored_policy_is_loaded_and_another_is_rejected(fall_result, bundled):
    def replace_policy(path, sha256=None):
        return fall_result[1] | {"policy": {"path": path, "sha256": sha256}}

    for path in (str(BUNDLED_POLICY), "on/another/machine"):
        assert (
            load_result_policy(replace_policy(path, bundled[0].sha256))[0] == bundled[0]
        )  # so it compiles nothing new
    with pytest.raises(InputError, match=r"no longer at gone\.pt"):
        load_result_policy(replace_policy("gone.pt", "0" * 64))
    with pytest.raises(InputError, match="not the policy that was scored"):
        load_result_policy(replace_policy("gone.pt", "0" * 64), BUNDLED_POLICY)


def test_weights_from_python_do_not_fall_back_to_the_bundled_policy(fall_result, random_policy, tmp_path, capsys):
    directory, results, kept = fall_result
    assert results["policy"] == {"path": None, "sha256": None}
    argv = ["replay", str(directory), "--npz", str(tmp_path / "signals.npz")]
    assert main(argv) == 2
    assert "came from Python" in capsys.readouterr().err
    save_policy(tmp_path / "saved", *random_policy)
    assert main([*argv, "--policy", str(tmp_path / "saved")]) == 0
    np.testing.assert_array_equal(read_arrays(tmp_path / "signals.npz")["qpos"], kept[0].arrays["qpos"])


def test_a_server_is_called_only_when_it_is_given(fall_result, monkeypatch):
    monkeypatch.setattr("mjx_gauge.replay.rerun.remote_policy", lambda url, contract: (served, url))
    served, url = types.SimpleNamespace(sha256=None), "http://policy.invalid"
    results = fall_result[1] | {"policy": {"path": url, "sha256": None}, "robot": None}
    with pytest.raises(InputError, match=f"was the server at {url}"):
        load_result_policy(results)
    assert load_result_policy(results, url) == (served, url)


def test_a_search_episode_is_uncertain_unless_the_weights_are_known(fall_result, random_policy):
    _, results, _ = fall_result
    search_record = dataclasses.replace(find_episode(results), quality=None, steps=None)
    (recording,) = rerun_episodes(results, [search_record], *random_policy, signals=False)
    assert recording.status == search_record.status
    assert "no SHA-256 shows that these are its weights" in recording.difference


def test_a_damaged_result_is_rejected_with_the_missing_key(fall_result, tmp_path, capsys):
    write_results(tmp_path, {key: value for key, value in fall_result[1].items() if key != "contract"})
    assert main(["replay", str(tmp_path)]) == 2
    assert "lacks contract" in capsys.readouterr().err


def test_a_diverged_episode_renders(bundled, tmp_path):
    evaluate_and_store_worst(tmp_path, bundled[0], jax.tree.map(lambda x: x * np.nan, bundled[1]), STAIRS)
    recording = save_video(tmp_path, None, tmp_path / "nan.gif", width=64, height=48)
    assert (recording.status, recording.difference) == ("diverged", "")
    assert len(read_frames(tmp_path / "nan.gif")) == 21


def test_quality_and_search_episodes_rerun_identically(bundled):
    suite = Suite(terrains="slope_fd", frictions=0.9, payloads=1, seeds=3, search_seeds=[5, 2], goals="max_velocity")
    results = evaluate(bundled[1], bundled[0], suite=suite).to_dict()
    records = list_episodes(results)
    assert {entry.quality is None for entry in records} == {True, False}
    recordings = list(rerun_episodes(results, records, *bundled, signals=False))
    assert [(entry.status, entry.difference) for entry in recordings] == [(entry.status, "") for entry in records]


@pytest.mark.parametrize("batch", [100, 4096, 10_000])
@pytest.mark.parametrize("suite", [STAIRS, Suite.quick()])
def test_an_accelerator_rerun_has_the_num_envs_of_the_scored_run(suite, batch):
    episode_count = get_padded_episode_count(types.SimpleNamespace(on_cpu=False, batch=batch), suite, 8)
    plans = make_plan(suite), Plan(types.SimpleNamespace(key=range(episode_count)))
    layouts = [
        BatchLayout.for_plan(plan, batch, on_cpu=False, threads=1, devices=1, speculative=True) for plan in plans
    ]
    assert layouts[0].num_envs == layouts[1].num_envs


def test_run_writes_recordings_and_videos_and_replay_plots(tmp_path, capsys):
    imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
    assert main([*RUN, "--record", "--save-video", "--out", str(tmp_path)]) == 0
    (record,) = list_episodes(read_results(tmp_path))
    with np.load(tmp_path / "episodes" / f"{record.name}.npz") as saved:
        assert (saved["format"], saved["difference"], saved["action"].shape) == (1, "", (record.steps, 12))
        seconds = saved["time"][-1]
    _, duration = imageio_ffmpeg.count_frames_and_secs(tmp_path / "videos" / f"{record.name}.mp4")
    assert duration == pytest.approx(seconds + 0.8, abs=0.15)
    assert main(["replay", str(tmp_path), "--plot", str(tmp_path / "signals.svg")]) == 0
    assert "thigh torque" in (tmp_path / "signals.svg").read_text()
    capsys.readouterr()
    assert main(["replay", str(tmp_path), "--list"]) == 0
    assert record.name in capsys.readouterr().out
    for flags, message in [([], "already exists"), (["--out", "a.avi"], ".mp4 or .gif"), (["--size", "9"], "640x480")]:
        assert main(["replay", str(tmp_path), *flags]) == 2
        assert message in capsys.readouterr().err


def test_an_episode_on_a_material_reruns_identically(bundled, tmp_path):
    softest = max(list_builtin_materials().values(), key=lambda material: material.solref[0]).name
    _, kept = evaluate_and_store_worst(
        tmp_path, *bundled, Suite(terrains="stairs_fd", level=1, materials=softest, seeds=0)
    )
    assert kept
    assert all(softest in entry.name and not entry.difference for entry in kept)


def test_a_result_of_the_earlier_bundled_policy_finds_its_weights():
    earlier = load_policy(BUNDLED_POLICY.with_name("go2_0.1.0"))[0]
    results = load_results(Path(__file__).parents[1] / "results/format_1")
    stored = {"policy": PolicyInfo(path=str(BUNDLED_POLICY), sha256=earlier.sha256)}
    results = results.model_copy(update=stored | {"contract": earlier.contract.to_dict()})
    assert load_result_policy(results)[0].sha256 == earlier.sha256 != load_policy()[0].sha256
