"""A trial has the CPU to itself, and may pause its queue. The worker is a fake, so nothing connects to a robot."""

import threading
from unittest import mock

import pytest

from mjx_gauge.hardware.network import Network
from mjx_gauge.hardware.trial.setup import TrialSetup
from mjx_gauge.policy.load import BUNDLED_POLICY
from mjx_gauge.serve.trial_task import run_trial_job
from mjx_gauge.serve.worker import CallError
from tests.processes import wait_until
from tests.serve.fake_server import FakeServer

TOKEN = "a-token-for-this-test"


def test_a_trial_preempts_jobs_and_rendering(tmp_path, monkeypatch):
    monkeypatch.setattr("mjx_gauge.serve.server.StateMonitor", mock.Mock())
    setup = TrialSetup(network=Network("lo", "127.0.0.1", 20))
    server = FakeServer(tmp_path / "jobs", token=TOKEN, trial_setup=setup, is_robot_confirmed=True)
    server.token, call_worker = TOKEN, server.worker.call
    statuses_at_trial_start, trial_end = [], threading.Event()

    def call(function, *args, **callbacks):
        if function is not run_trial_job:
            return call_worker(function, *args, **callbacks)
        statuses_at_trial_start.append(server.get_job_status(task_id))
        trial_end.wait(60)
        return {"status": "finished", "summary": {}}, (0, 0, 0)

    server.worker.call = call
    with server:
        finished_id, task_id = server.add_finished_job(0.3), server.submit()
        server.wait_for_stage(task_id, "running")
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        server.request("POST", "/trials", f"model_path={BUNDLED_POLICY}", headers)
        assert wait_until(lambda: statuses_at_trial_start, 60) == ["pending"]
        server.worker.outcomes[task_id] = 0.5
        assert server.request("GET", f"/jobs/{finished_id}/videos/0")[0] == 503
        assert server.get_job_status(task_id) == "pending"
        trial_end.set()
        assert server.wait_for_result(task_id)["status"] == "finished"
        assert server.get(f"/jobs/{task_id}")["attempts"] == 1
        assert server.request("GET", f"/jobs/{finished_id}/videos/0")[0] == 200


@pytest.mark.parametrize(
    ("stages", "expected_status"),
    [([], "error"), (["predicting"], "error"), (["connecting"], "pending"), (["connecting", "episode"], "pending")],
)
def test_a_failure_pauses_the_queue_only_after_connecting(stages, expected_status, tmp_path, monkeypatch):
    monkeypatch.setattr("mjx_gauge.serve.server.StateMonitor", mock.Mock(**{"return_value.state": None}))
    setup = TrialSetup(network=Network("lo", "127.0.0.1", 20))
    server = FakeServer(tmp_path / "jobs", token=TOKEN, trial_setup=setup, is_robot_confirmed=True)
    has_started = threading.Event()

    def call(function, *args, on_update, is_cancelled):
        has_started.set()
        for stage in stages:
            on_update({"stage": stage})
        raise CallError("A failure.")

    server.token, server.worker.call = TOKEN, call
    with server:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        task_id = server.request("POST", "/trials", f"model_path={BUNDLED_POLICY}", headers)[1]["task_id"]
        wait_until(lambda: has_started.is_set() and server.get("/robot")["trial"] is None, 60)
        assert server.get(f"/trials/{task_id}")["status"] == expected_status
        expected_reason = "The trial ended early: A failure." if expected_status == "pending" else ""
        assert server.get("/robot")["pause_reason"] == expected_reason
