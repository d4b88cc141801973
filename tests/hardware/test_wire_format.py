"""The wire format, against programs that use Cyclone DDS's own type support."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mjx_gauge.hardware.connection import RobotConnection
from mjx_gauge.hardware.link import ProcessLink
from mjx_gauge.logs.readers import read_log
from tests.hardware.emulator_process import TIMEOUT, EmulatorProcess, make_settings
from tests.processes import wait_until

pytest.importorskip("cyclonedds")
DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    """Debian 12 has Cyclone DDS 0.10.2, the version of Unitree's SDK."""
    directory = tmp_path_factory.mktemp("peer")
    compiler = shutil.which("idlc", path="/usr/bin:/usr/local/bin")  # the Python package's own makes no C
    if not compiler or not shutil.which("cc"):
        pytest.skip("needs a C compiler, and the packages cyclonedds-dev and cyclonedds-tools")
    subprocess.run([compiler, DIRECTORY / "unitree.idl"], cwd=directory, check=True)
    sources = ["unitree.c", DIRECTORY / "cyclone_peer.c"]
    subprocess.run(["cc", "-I.", *sources, "-lddsc", "-lm", "-o", "peer"], cwd=directory, check=True)
    return directory / "peer"


def run_program(*argv):
    return subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT, check=True).stdout.splitlines()


def test_a_c_program_drives_the_emulator_which_scores_it(peer, tmp_path):
    with EmulatorProcess(tmp_path, "--fixed-base", "--command", "0.5", "0", "0") as emulator:
        *replies, state = run_program(peer, str(emulator.network.domain), "deploy")
        python_state = run_program(sys.executable, DIRECTORY / "python_peer.py", str(emulator.network.domain))
        summary, output, messages = emulator.finish()
    assert replies == ['0 {"form": "0", "name": "normal"}', "0 ", '0 {"form": "0", "name": ""}']
    has_valid_crc, position, quat_w, acceleration, temperature, charge, voltage = map(float, state.split())
    assert (has_valid_crc, quat_w, temperature, charge) == (1, 1, 25, 100)
    np.testing.assert_allclose([position, acceleration, voltage], [-1.25, 9.81, 29.6], atol=0.06)
    assert python_state == ["25 100 1.0"]
    assert summary["commands"]["applied"] > 0 == summary["commands"]["bad_crc"] == summary["commands"]["takeovers"]
    # The base is fixed, so its error is the whole command.
    assert summary["scores"]["metrics"]["lin_vel_err"]["mean"] == pytest.approx(1 - 0.5 / 2**0.5, abs=1e-4)
    assert "lin_vel_err" in output and "CRC" not in messages
    log = read_log(tmp_path / "log.mcap")
    assert (log.motor_commands.target[:, log.joints.index("FL_thigh_joint")] == -1.25).all()


def test_a_c_program_reads_our_commands_which_follow_the_release(peer, tmp_path):
    with (
        EmulatorProcess(tmp_path, "--standing") as emulator,
        subprocess.Popen([peer, str(emulator.network.domain), "listen"], stdout=subprocess.PIPE, text=True) as listener,
    ):
        try:
            with RobotConnection(ProcessLink(make_settings(emulator.network))) as connection:
                assert connection.state["motor_state"]["q"][2] < -2.3  # the built-in controller lay down first
                assert len(emulator.take_commands()) == 0
                connection.damp()
                lines = [listener.stdout.readline()]
                connection.stand_up(np.tile([0, 0.8, -1.5], 4))
                lines.append(listener.stdout.readline())
                wait_until(lambda: emulator.read_state()["motor_state"]["q"][2] > -1.7)
        finally:
            listener.kill()
        counts = emulator.finish()[0]["commands"]
    assert lines == ["1 FEEFFF 1 0 3 2.146e+09 16000\n", "1 FEEFFF 1 60 5 2.146e+09 16000\n"]
    assert counts["applied"] > 0 == counts["takeovers"] == counts["bad_crc"] == counts["invalid"]
