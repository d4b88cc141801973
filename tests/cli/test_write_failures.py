"""A full disk or a closed pipe gives a message and no traceback."""

import contextlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from mjx_gauge.render import video_writer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full and RLIMIT_FSIZE")


def run_command(*args, stdout=subprocess.PIPE, stderr=subprocess.PIPE, max_file_blocks="unlimited"):
    argv = ["sh", "-c", f'ulimit -f {max_file_blocks}; exec "$@"', "sh", sys.executable, "-m", "mjx_gauge", *args]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.run(argv, stdout=stdout, stderr=stderr, env=environment, text=True, timeout=300, check=False)


@pytest.fixture
def closed_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    yield write_end
    os.close(write_end)


@pytest.mark.parametrize("args", [["--help"], ["check"]])
def test_stdout_is_a_closed_pipe(args, closed_pipe):
    process = run_command(*args, stdout=closed_pipe)
    assert (process.returncode, process.stderr) == (1, "error: Cannot write the output: the reader closed the pipe.\n")


@pytest.mark.parametrize(
    ("args", "file_name"),
    [
        (["risks", "--checks", "height"], "risks.json"),
        (["stress", "--terrains", "flat", "--frictions", "1"], "results.json"),
    ],
)
def test_a_result_is_saved_although_stdout_is_a_closed_pipe(args, file_name, closed_pipe, tmp_path):
    process = run_command(*args, "--seeds", "0", "--engine", "mujoco", "--out", tmp_path, stdout=closed_pipe)
    assert process.returncode == 1 and "the reader closed the pipe" in process.stderr
    assert json.loads((tmp_path / file_name).read_text())["format"] == 1


def test_stdout_is_on_a_full_disk():
    with open("/dev/full", "w") as full:
        process = run_command("--version", stdout=full)
    assert (process.returncode, process.stderr) == (1, "error: Cannot write the output: No space left on device.\n")


def test_a_command_starts_without_a_home_directory():
    code = "import pwd; pwd.getpwuid = {}.__getitem__; from mjx_gauge.cli.main import console; console(['--version'])"
    names = os.environ.keys() - {"HOME", "XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR"}
    output = subprocess.check_output([sys.executable, "-c", code], env={name: os.environ[name] for name in names})
    assert output.startswith(b"mjx-gauge ")


def test_a_closed_stderr_keeps_the_exit_status(closed_pipe):
    assert run_command("no-such-command", stderr=closed_pipe).returncode == 2


def test_a_failed_conversion_leaves_no_files(tmp_path):
    process = run_command("convert", "--out", tmp_path / "converted", max_file_blocks=40)
    assert process.returncode == 2
    assert process.stderr.endswith(f"error: Cannot write {tmp_path / 'converted'}: File too large.\n")
    assert "Traceback" not in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("frame_count", [1, 200])
def test_a_failed_video_names_the_cause(tmp_path, monkeypatch, frame_count):
    pytest.importorskip("imageio_ffmpeg")
    (tmp_path / "full.mp4").symlink_to("/dev/full")
    monkeypatch.setitem(video_writer._CODECS, ".mp4", "-y " + video_writer._CODECS[".mp4"])
    monkeypatch.setattr(video_writer, "replace_atomically", lambda _: contextlib.nullcontext(tmp_path / "full.mp4"))
    with pytest.raises(OSError, match=r"Cannot write .*video\.mp4.*No space left on device"):
        video_writer.write_video(tmp_path / "video.mp4", [np.zeros((64, 64, 3), np.uint8)] * frame_count, fps=25)
