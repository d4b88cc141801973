import json
from pathlib import Path

import pytest

from mjx_gauge.cli.main import main
from mjx_gauge.replay.sources import find_source

SMALL_FENCE = "like: flat\nfence: {x: [-2, 2], y: [-0.7, 0.7]}\ntarget: [1, 0, 0]\n"


def test_both_commands_share_a_report_and_their_episodes_replay(tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    Path("pen.yaml").write_text(SMALL_FENCE)
    flags = ["--terrain", "pen.yaml", "--friction", "1", "--seed", "0", "--out", "out", "--experiment-name", "run7"]
    assert main(["envelope", *flags]) == main(["worst-case", "--budget", "100", *flags]) == 0
    Path("pen.yaml").unlink()
    envelope = json.loads(Path("out/envelope.json").read_text())
    assert 0.5 < envelope["limits"]["pen"]["vx"][1] <= 0.8  # the fence leaves 1.2 m for 1.5 s
    assert envelope["limits"]["pen"]["vy"] == [0, 0]
    assert Path("out/envelope.png").read_bytes().startswith(b"\x89PNG")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ["<h1>run7</h1>", "Joystick limits on pen", "--episode worst-case-1"])
    capsys.readouterr()

    assert main(["replay", "out", "--list"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert set(names) > set(envelope["episodes"])
    for name in (names[0], names[-1]):
        assert find_source(Path("out"), name).simulate(None, signals=False).difference == ""
    assert main(["replay", "out", "--out", "fall.gif", "--size", "32x24"]) == 0
    assert capsys.readouterr().out == "Wrote fall.gif\n"
    assert main(["replay", "out", "--episode", "worst-case1"]) == main(["envelope", "--out", "out"]) == 2
    assert "Did you mean worst-case-1?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["envelope", "--terrains", "stair"], "stairs_"),
        (["envelope", "--frictions", "0"], "friction must be positive"),
        (["envelope", "--level", "11"], "level"),
        (["envelope", "--tolerance", "nan"], "tolerance"),
        (["envelope", "--seeds", *map(str, range(400))], "the limit is 1,000"),
        (["worst-case", "--budget", "5"], "budget"),
        (["worst-case", "--seed", "-1"], "seed"),
    ],
)
def test_bad_options_are_rejected_before_anything_is_written(tmp_path, capsys, argv, message):
    assert main([*argv, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
