"""The commands on a result directory that version 0.1.0 wrote."""

import json
import shutil
from pathlib import Path

import pytest

from mjx_gauge.cli.main import main
from mjx_gauge.replay.episodes import select_worst_episodes
from mjx_gauge.replay.recording import load_stored_recording
from mjx_gauge.results.confidence_intervals import add_intervals
from mjx_gauge.results.schema import load_results

DIRECTORY = Path(__file__).parents[1] / "results/format_1"


def test_kept_episodes_still_match_their_result():
    results = load_results(DIRECTORY)
    for record in select_worst_episodes(results, 2):
        recording = load_stored_recording(DIRECTORY, results, record)
        assert (recording.status, recording.difference) == ("fell", "")
        assert recording.arrays["qpos"].shape == (record.steps, 19)


def test_the_stored_intervals_are_kept_and_one_seed_no_longer_gives_any():
    results = load_results(DIRECTORY)
    assert results.intervals.to_dict() == json.loads((DIRECTORY / "results.json").read_text())["intervals"]
    assert add_intervals(results).intervals.scores["flat"] is None


def test_report_compare_and_replay_read_it(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    directory = str(shutil.copytree(DIRECTORY, tmp_path / "result"))
    assert main(["report", directory]) == 0
    page = (tmp_path / "result/report.html").read_text(encoding="utf-8")
    assert "<b>0.772</b>" in page
    assert "Falls in 2 of 28 quality episodes" in page
    assert main(["compare", directory, directory, "--out", str(tmp_path)]) == 0
    (leaderboard,) = json.loads((tmp_path / "compare.json").read_text())["boards"]
    assert leaderboard["differences"][0]["scores"]["benchmark"]["value"] == 0
    assert main(["replay", directory, "--list"]) == 0
    assert capsys.readouterr().out.count("  fell  ") >= 2
