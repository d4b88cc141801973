"""A server that is started with a robot."""

import shutil

import pytest

from mjx_gauge.cli.main import main
from mjx_gauge.policy.load import BUNDLED_POLICY
from tests.hardware.emulator_process import RELAXED_FLAGS, EmulatorProcess
from tests.processes import wait_until

pytest.importorskip("fastapi")
TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    """Its states stop soon after the first command, which halts a trial's clock until the test injects `drop=0`."""
    pytest.importorskip("cyclonedds")
    with EmulatorProcess(tmp_path_factory.mktemp("emulator"), "--fault", "drop=1@0.1") as process:
        yield process


def test_a_robot_needs_a_token(emulator, monkeypatch, capsys, tmp_path):
    monkeypatch.delenv("MJX_GAUGE_TOKEN", raising=False)
    assert main(["serve", *emulator.network_flags, "--out", str(tmp_path), "--port", "0"]) == 2
    assert "needs a token" in capsys.readouterr().err


def test_trials_are_queued_confirmed_stopped_and_resumed(emulator, standing_policy, tmp_path):
    from tests.serve.server_process import Server

    def submit(policy):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return server.request("POST", "/trials", f"model_path={policy}", headers)[1]["task_id"]

    def post(route):
        return server.request("POST", route)[0]

    unsupported_policy = shutil.copytree(BUNDLED_POLICY, tmp_path / "blind")
    (unsupported_policy / "contract.yaml").write_text(
        (unsupported_policy / "contract.yaml").read_text().replace("base_ang_vel", "base_lin_vel")
    )
    flags = [*emulator.network_flags, *RELAXED_FLAGS, "--episodes=1", "--speed=1", "--area", "2", "2"]
    with Server(tmp_path / "server", *flags, token=TOKEN) as server:
        for method, route in [
            ("POST", "/trials"),
            ("POST", "/robot/confirm"),
            ("POST", "/robot/stop"),
            ("GET", "/robot"),
        ]:
            assert server.request(method, route, headers={"Authorization": ""})[0] == 401
        rejected_id, cancelled_id, task_id = map(submit, (unsupported_policy, standing_policy, standing_policy))
        assert post(f"/trials/{cancelled_id}/cancel") == 200
        state = wait_until(lambda: server.get("/robot")["state"])
        calf = state["motors"][2]
        assert (state["battery"], calf["joint"]) == (100, "FR_calf_joint") and calf["position"] < -2.5
        assert server.get("/robot")["pause_reason"] and server.get("/robot")["trial"] is None
        assert len(emulator.take_commands()) == 0

        assert post("/robot/confirm") == 200
        emulator.wait_for_command(is_powered=True)
        wait_until(lambda: server.get("/robot")["trial"].get("mode") == "standing_up")
        assert "linear velocity" in server.get(f"/trials/{rejected_id}")["error"]
        assert post("/robot/stop") == 200
        emulator.wait_for_command(is_powered=False)
        wait_until(lambda: server.get("/robot")["trial"] is None)
        assert server.get("/robot")["pause_reason"] == "The stop button was pressed."
        assert server.get(f"/trials/{task_id}")["status"] == "pending"
        assert server.get(f"/trials/{task_id}/trial.json")["status"] == "stopped"

        emulator.inject("drop=0", "upright")
        assert post("/robot/confirm") == 200
        wait_until(lambda: server.get(f"/trials/{task_id}")["ended"] or server.get("/robot")["pause_reason"])
        assert [trial["status"] for trial in server.get("/trials")] == ["finished", "cancelled", "error"]
        (episode,) = server.get(f"/trials/{task_id}/trial.json")["episodes"]
        assert server.get(f"/trials/{task_id}/{episode['log']}").startswith(b"\x89MCAP")
        assert b"Measured and predicted" in server.get(f"/trials/{task_id}/trial.html")
        assert server.request("GET", f"/trials/{task_id}/%2e%2e/contract.yaml")[0] == 404
