"""`mjx-gauge trial` against `mjx-gauge emulate`. Walking depends on the machine's load, so the policy stands."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys

import pytest

from mjx_gauge import InputError
from mjx_gauge.cli.main import main
from mjx_gauge.hardware.connection import require_confirmation
from mjx_gauge.hardware.trial.plan import PATTERNS
from mjx_gauge.logs.readers import read_log
from tests.hardware.emulator_process import RELAXED_FLAGS
from tests.processes import wait_until


def test_nothing_is_sent_without_a_confirmation(emulator, tmp_path, capsys):
    assert main(["trial", *emulator.network_flags, "--out", str(tmp_path / "trial")]) == 2
    assert "3 m by 3 m" in (message := capsys.readouterr().err) and "Confirm with --yes" in message
    assert len(emulator.take_commands()) == 0 and not (tmp_path / "trial").exists()


@pytest.mark.parametrize("answer", ["yes\n", " Yes \n", "y\n", "\n", ""])
def test_only_yes_confirms_at_a_terminal(answer, monkeypatch):
    monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda self: True})(answer))
    with contextlib.nullcontext() if "es" in answer else pytest.raises(InputError, match="Not confirmed"):
        require_confirmation("It moves.", False, "--yes")


def test_a_killed_trial_resumes_with_no_episode_lost(emulator, standing_policy, command, tmp_path):
    def list_episodes():
        return json.loads(path.read_text())["episodes"] if (path := tmp_path / "trial.json").exists() else []

    def pause_in_later_episode():
        """Leave the process stopped if it is recording an episode after the first, so that it cannot finish that."""
        assert process.poll() is None
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        log = tmp_path / f"episode-{len(episodes := list_episodes()):04}.mcap"
        if episodes and log.exists() and log.stat().st_size > 20_000:
            return episodes
        process.send_signal(signal.SIGCONT)

    flags = ["trial", *emulator.network_flags, *RELAXED_FLAGS, "--speed=1", "--area", "2", "2", "--yes"]
    flags += ["--policy", standing_policy, "--out", tmp_path]
    with subprocess.Popen([sys.executable, "-m", "mjx_gauge", *flags, "--episodes=4"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or list_episodes())
            finished = wait_until(pause_in_later_episode)
        finally:
            process.kill()
    emulator.wait_for_command(is_powered=False)
    emulator.inject("upright")
    result = command(*flags, f"--episodes={len(finished) + 1}")
    assert result.returncode == 0, result.stderr
    assert "measured  predicted" in result.stdout
    content = json.loads((tmp_path / "trial.json").read_text())
    assert content["episodes"][:-1] == finished
    assert [episode["pattern"] for episode in content["episodes"]] == list(PATTERNS)[: len(finished) + 1]
    assert [(attempt["index"], attempt["cause"]) for attempt in content["spoiled"]] == [(len(finished), "interrupted")]
    for entry in [*content["episodes"], *content["spoiled"]]:
        assert len(read_log(tmp_path / entry["log"]).time) > 10
