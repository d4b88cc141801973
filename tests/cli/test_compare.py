import json
import sys

import pytest
import yaml

from mjx_gauge.cli.main import main
from mjx_gauge.gauge.suite import FRICTIONS
from mjx_gauge.report.entries import read_entries
from mjx_gauge.report.leaderboard import build_leaderboards
from mjx_gauge.report.robogauge import to_robogauge
from mjx_gauge.results.io import write_results
from mjx_gauge.world.terrain import TERRAINS
from tests.synthetic import make_results


@pytest.fixture
def save_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, *seed, **suite: write_results(tmp_path / name, make_results(*seed, **suite)).parent


def test_it_prints_saves_and_plots_a_leaderboard(save_results, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    for seed, (name, skill) in enumerate({"old": 0, "$new^$": 4, "bad\x1b[2J": -4}.items()):
        save_results(name, seed, skill=skill)
    save_results("flat", terrains="flat")
    argv = ["compare", "old", "$new^$/results.json", "bad\x1b[2J", "flat", "--out", "out"]
    assert main(argv) == 0
    stdout = capsys.readouterr().out
    assert stdout.index("1. $new^$") < stdout.index("2. old") < stdout.index(r"3. bad\x1b[2J")
    leaderboard, separate_leaderboard = json.loads((tmp_path / "out/compare.json").read_text())["boards"]
    better, worse = (comparison["scores"]["stairs_fd"] for comparison in leaderboard["differences"])
    assert better["interval"][0] > 0 > worse["interval"][1]
    assert better["improvement"] > 0.975 > 0.025 > worse["improvement"]
    assert (better["cells_higher"], better["cells_lower"]) == (3, 0)
    assert "it lacks stairs_fd" in separate_leaderboard["apart_because"][0]
    assert (tmp_path / "out/leaderboard.png").read_bytes().startswith(b"\x89PNG")
    assert main(argv) == 2
    assert "already exists" in capsys.readouterr().err


def test_without_matplotlib_it_still_ranks(save_results, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert main(["compare", str(save_results("a/run")), str(save_results("b/run", 1))]) == 0
    stdout, stderr = capsys.readouterr()
    assert "b/run minus a/run (paired by cell and seed)" in stdout
    assert "'plot' extra" in stderr


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"protocol": "robogauge"}, "protocol robogauge, not standard v2"),
        ({"protocol_version": 1}, "protocol standard v1, not standard v2"),
        ({"frictions": [0.2, 0.6, 0.9]}, "other frictions: it lacks 1 and adds 0.9"),
        ({"payloads": [0, 1]}, "2 payloads, not 1: it adds 1"),
        ({"search_seeds": [0]}, "search seeds 1, not 5"),
        ({"time_limit": 12}, "time limit 12.0, not none"),
        ({"goals": ["max_velocity"]}, "1 goals, not 2: it lacks diagonal_velocity"),
        ({"level": 3}, "level 3, not none"),
    ],
)
def test_results_with_different_settings_are_not_ranked_together(save_results, change, reason):
    first, second = build_leaderboards(read_entries([save_results("a"), save_results("b", **change)]))
    assert not first.comparisons and not second.comparisons
    assert second.reasons[0] == reason


def test_other_seeds_and_another_order_are_comparable(save_results):
    other = save_results(
        "b", terrains=["stairs_fd", "flat"], frictions=[1, 0.6, 0.2], seeds=[5, 6], search_seeds=range(5, 10)
    )
    (leaderboard,) = build_leaderboards(read_entries([save_results("a"), other]))
    assert leaderboard.comparisons[0].method == "paired by cell alone"


def test_robogauges_eight_metric_file_is_ranked_without_intervals(save_results, tmp_path):
    reference = json.loads(json.dumps(make_results(1, skill=2, protocol="robogauge", payloads=[-1, 0.5])))
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/stress_benchmark_results.yaml").write_text(yaml.safe_dump(to_robogauge(reference)))
    (leaderboard,) = build_leaderboards(
        read_entries([save_results("ours", protocol="robogauge", payloads=[-1, 0.5]), tmp_path / "theirs"])
    )
    assert [entry.name for entry in leaderboard.ranked] == ["theirs", "ours"]
    assert leaderboard.ranked[0].columns == pytest.approx(reference["columns"], abs=1e-4)
    assert leaderboard.comparisons[0].differences["benchmark"].interval is None


def test_the_six_metric_sample_gets_a_separate_leaderboard(save_results, shared, capsys):
    local_entry = save_results("ours", protocol="robogauge", terrains=TERRAINS, frictions=FRICTIONS)
    assert main(["compare", str(local_entry), str(shared / "reference/robogauge_stress_results.yaml")]) == 0
    stdout = capsys.readouterr().out
    assert "not comparable with ours:\n  6 metrics, not 8: it lacks friction_margin, zmp_margin\nProtocol" in stdout
    assert "0.551" in stdout
    assert "minus" not in stdout


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.yaml", "kp: 20", "is not RoboGauge's"),
        ("x.yaml", "wave_0_baseMass0_friction0.2: null", "lacks scores"),
        ("x.json", "[1]", "is not a result of mjx-gauge"),
        ("x.json", "{", "is not valid JSON"),
    ],
)
def test_other_files_are_rejected(save_results, tmp_path, capsys, name, text, message):
    (tmp_path / name).write_text(text)
    assert main(["compare", str(save_results("a")), name]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results").exists()
