"""`stress`, `level` and `run`, as a user runs them."""

import signal
import subprocess
import sys
import time

import pytest

from mjx_gauge.cli.main import COMMANDS, main
from mjx_gauge.results.io import read_results

ONE_CELL = ["--frictions", "0.8", "--seeds", "0"]


def test_stress_with_robogauges_spellings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = "--stress-terrain-names flat slope_fd --friction 0.8 --base-masses 0 2 --seed 0 --search-seeds 0"
    flags += " --headless --compress-logs --num-processes 2 --experiment-name"
    assert main(["stress", *flags.split(), "../a b"]) == 0
    stdout, stderr = capsys.readouterr()
    (directory,) = (tmp_path / "results").iterdir()
    assert directory.name.endswith("_stress_.._a_b")
    saved = read_results(directory)
    assert [(cell["terrain"], cell["payload"]) for cell in saved["cells"]] == [
        ("flat", 0),
        ("flat", 2),
        ("slope_fd", 0),
        ("slope_fd", 2),
    ]
    assert f"{saved['scores']['benchmark']:.3f}" in stdout
    assert "left" in stderr
    assert saved["timing"]["physics_steps"] > 4 * 14 * 3000
    assert len(saved["policy"]["sha256"]) == 64


def test_level_and_run_agree(tmp_path):
    assert main(["level", "--terrain", "slope_fd", *ONE_CELL, "--search-seeds", "0", "--out", str(tmp_path / "a")]) == 0
    (searched,) = read_results(tmp_path / "a")["cells"]
    run = ["run", "--terrain", "slope_fd", "--level", str(searched["level"]), *ONE_CELL]
    assert main([*run, "--out", str(tmp_path / "b")]) == 0
    assert read_results(tmp_path / "b")["cells"][0]["metrics"] == searched["metrics"]

    (videos := tmp_path / "b/videos").mkdir()
    (videos / f"{next((tmp_path / 'b/kept').iterdir()).stem}.mp4").touch()
    (videos / "mine.mp4").touch()
    assert main([*run, "--goals", "target_pos_velocity", "--out", str(tmp_path / "b"), "--overwrite"]) == 0
    assert read_results(tmp_path / "b")["cells"][0]["success"] == 1
    assert [video.name for video in videos.iterdir()] == ["mine.mp4"]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("stress --policy nowhere.pt --contract go2", "does not exist"),
        ("stress --policy junk.pt --contract go2", "junk.pt"),
        ("stress --contract legged_gym_rough", "base_lin_vel 3 +"),
        ("stress --terrains stair", "Did you mean 'stairs_"),
        ("run --task go2_moe.stair --level 1", "Unknown terrain 'stair'"),
        ("run --terrain wave --level 11", "from 1 to 10"),
        ("run --terrain wave --level 0", "from 1 to 10"),
        ("run --terrain wave", "needs a level"),
        ("level --terrain flat", "no levels to search. Use `run`."),
        ("level", "takes one terrain"),
        ("stress --frictions 0.5 0", "must be positive"),
        ("stress --frictions -1", "must be positive"),
        ("stress --frictions nan", "must be positive"),
        ("stress --frictions 0.5 0.50", "twice"),
        ("stress --payloads -6.921", "leaves no mass"),
        ("stress --batch 0", "at least 1"),
        ("stress --seeds -1", "A seed should be"),
        ("stress --seeds " + " ".join(map(str, range(2000))), "the limit is 300,000"),
        ("stress --out junk.pt/deeper", "not a writable directory"),
        ("stress --out dangling", "not a writable directory"),
        ("stress --out " + "x" * 256, "at most 255 bytes"),
        ("stress --out earlier", "already exists"),
        ("stress --hosts 2", "--coordinator"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_gets_one_message_before_anything_compiles(argv, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mjx_gauge.gauge.rig.run_on_host", pytest.fail)
    (tmp_path / "junk.pt").write_bytes(b"PK\x03\x04 and no more")
    (tmp_path / "dangling").symlink_to("gone")
    (tmp_path / "earlier").mkdir()
    (tmp_path / "earlier/results.json").write_text("earlier content")
    assert main(argv.split()) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error
    assert (tmp_path / "earlier/results.json").read_text() == "earlier content"
    assert not (tmp_path / "results").exists()


def test_help_imports_neither_jax_nor_pydantic_and_bad_input_imports_no_jax():
    script = f"""
import contextlib, sys
from mjx_gauge.cli.main import main
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
    assert not {{"jax", "pydantic"}} & sys.modules.keys(), name
for flags in (["--payloads", "-20"], ["--contract", "legged_gym_rough"]):
    assert main(["stress", *flags]) == 2
    assert "jax" not in sys.modules, flags
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout.count("usage: mjx-gauge") == len(COMMANDS)


@pytest.mark.parametrize("during", ["Compiling", "elapsed"])
def test_ctrl_c_writes_no_output(during, tmp_path, monkeypatch):
    if during == "Compiling":
        monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "empty cache"))
    argv = [sys.executable, "-m", "mjx_gauge.stress", "--out", tmp_path / "out"]
    restore_sigint = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(argv, stderr=subprocess.PIPE, preexec_fn=restore_sigint) as process:
        stderr = b""
        while during.encode() not in stderr:
            stderr += process.stderr.read1()
            assert process.poll() is None, stderr
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        stderr += process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert stderr.endswith(b"Interrupted.\n")
    assert not (tmp_path / "out").exists()
