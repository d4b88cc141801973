"""A server directory that version 0.1.0 wrote, with a finished job, its duplicate, a failed and a pending job.

Only the path of the server's working directory was edited afterwards. The replies are those that version gave.
"""

import json
import shutil
from pathlib import Path

import pytest

from mjx_gauge.files import format_yaml, read_yaml
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.replay.rerun import load_result_policy
from mjx_gauge.results.schema import load_results
from mjx_gauge.serve.store import Store
from tests.serve.server_process import Server

FIXTURE = Path(__file__).parent / "schema_1"


def test_a_released_server_directory_opens_and_its_pending_job_runs(tmp_path):
    pytest.importorskip("onnx")
    directory = shutil.copytree(FIXTURE, tmp_path / "server")
    expected_replies = json.loads(FIXTURE.with_name("schema_1_replies.json").read_text())
    original_id, duplicate_id, _ = expected_replies
    with Server(directory) as server:
        for task_id, expected in expected_replies.items():
            reply = server.get(f"/get_result/{task_id}")
            if "results" in expected:
                reply["results"] = {key: reply["results"][key] for key in expected["results"]}
            assert {key: reply[key] for key in expected} == expected

        assert server.request("DELETE", f"/jobs/{original_id}")[0] == 200
        policy, _ = load_result_policy(load_results(directory / "jobs" / duplicate_id / "result"))
        assert policy.path.is_relative_to(directory / "jobs" / duplicate_id)

        (pending_id,) = (job["task_id"] for job in server.get("/jobs")["jobs"] if job["step"] == 1500)
        scores = server.wait_for_result(pending_id)["results"]["scores"]
        assert scores == pytest.approx(expected_replies[original_id]["results"]["scores"], abs=0.01)
        (curve,) = server.get("/experiments")
        assert [point["task_id"] for point in curve["points"]] == [duplicate_id, pending_id]


def test_a_pending_job_keeps_one_block_per_lag(tmp_path):
    directory = shutil.copytree(FIXTURE, tmp_path / "server")
    (path,) = (path for path in directory.glob("jobs/*/contract.yaml") if not path.with_name("result").exists())
    observations = [{"term": "last_action"}, {"term": "last_action", "history": {"lag": 1}}]
    history = {"frames": 2, "layout": "frame_major", "newest": "first"}
    path.write_text(format_yaml(read_yaml(path) | {"observations": observations, "history": history}))
    Store(directory, max_queue=10).close()
    assert [(group.width, group.history.lag) for group in load_contract(path).observation_groups] == [(12, 0), (12, 1)]
