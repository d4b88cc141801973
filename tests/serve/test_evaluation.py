"""Whole jobs, against the real server process."""

import ctypes.util
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

from mjx_gauge.client import RoboGaugeClient
from mjx_gauge.policy.load import BUNDLED_POLICY, save_policy
from tests.processes import wait_until
from tests.remote.policy_host import host_policy
from tests.serve.server_process import CONTRACT

REMOTE_TOLERANCE = 0.02  # another program rounds the network differently, and contact is chaotic


def test_a_job_persists_after_a_killed_server_and_a_replaced_export(server, scores, tmp_path):
    export = shutil.copytree(BUNDLED_POLICY, tmp_path / "export")
    first = server.submit(export, 500, export / "contract.yaml", "killed")
    duplicate = server.submit(export, 500, export / "contract.yaml", "killed")  # as after a client's time-out
    shutil.rmtree(export)
    assert server.get(f"/get_result/{duplicate}") == {"status": "pending"}
    server.wait_for_stage(first, "running")
    assert server.get("/health") == {"status": "ok"}
    server.kill()
    server.start()
    assert server.wait_for_result(first)["results"]["scores"] == scores
    assert server.get(f"/jobs/{first}")["attempts"] == 2

    assert duplicate != first
    assert server.wait_for_result(duplicate) == server.wait_for_result(first)
    timings = [server.get(f"/jobs/{task_id}/results.json")["timing"] for task_id in (first, duplicate)]
    assert timings[0] == timings[1]  # it ran once


def test_robogauges_http_protocol_gives_the_commands_scores(server, scores):
    assert "Protocol standard" in server.log.read_text()
    assert server.get("/get_result/no-such-task") == {"status": "not_found"}
    status, submit_reply = server.post_submission(step=1500)
    assert (status, submit_reply.keys()) == (200, {"task_id", "message"})
    reply = server.wait_for_result(submit_reply["task_id"])
    results = yaml.safe_load(yaml.safe_dump(reply["results"], allow_unicode=True))
    assert (reply["status"], reply["step"], results["scores"]) == ("finished", 1500, scores)
    assert (results["model_path"], results["protocol"]) == (str(BUNDLED_POLICY), "standard")
    assert results["benchmark_score"] == scores["benchmark"]
    assert results["robust_score"]["flat"].keys() == {"mean", "mean@25", "mean@50"}
    assert re.fullmatch(r"\d\.\d{4} ± \d\.\d{4}", results["summary"]["lin_vel_err"]["mean@50"])
    assert results["flat_None_baseMass0_friction1.0"]["terrain_name"] == "flat"
    assert server.get(f"/get_result/{submit_reply['task_id']}") == reply


def test_an_uploaded_policy_gets_the_commands_scores_and_its_name(server, scores):
    paths = filter(Path.is_file, BUNDLED_POLICY.rglob("*"))
    parts = [("policy", path.relative_to(BUNDLED_POLICY.parent).as_posix(), path.read_bytes()) for path in paths]
    task_id = server.upload(*parts, ("experiment_name", None, b"uploaded"), ("step", None, b"2500"))[1]["task_id"]
    assert server.wait_for_result(task_id)["results"]["scores"] == scores
    assert "12 finite actions" in server.get(f"/jobs/{task_id}")["preflight"][-1]["text"]
    results = server.get(f"/jobs/{task_id}/results.json")
    assert (results["experiment"], results["step"]) == ("uploaded", 2500)


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="a video needs OpenGL")
def test_the_worst_episode_is_rendered_from_the_stored_policy(server, bundled, tmp_path):
    save_policy(tmp_path / "falling", bundled[0], jax.tree.map(lambda x: 10 * x, bundled[1]))  # so the video is short
    server.wait_for_result(task_id := server.submit(tmp_path / "falling"))
    assert server.get(f"/jobs/{task_id}/videos/0")[4:8] == b"ftyp"


def test_invalid_policies_fail_between_two_valid_ones_that_share_a_compile(server, scores, bundled, tmp_path):
    policy, params = bundled
    save_policy(tmp_path / "later", policy, jax.tree.map(lambda x: x * 0.99, params))
    save_policy(tmp_path / "nan", policy, jax.tree.map(lambda x: x * np.nan, params))
    (shutil.copytree(BUNDLED_POLICY, tmp_path / "truncated") / "graph.json").write_text('{"format": 1, "no')
    (tmp_path / "corrupt.pt").write_bytes(b"PK\x03\x04" + bytes(500))

    client = RoboGaugeClient(server.url)
    paths = [BUNDLED_POLICY, *(tmp_path / name for name in ("corrupt.pt", "truncated", "nan", "later"))]
    good, corrupt, truncated, nan, later = (
        client.submit_task(path, k, CONTRACT, "mixed") for k, path in enumerate(paths)
    )
    wait_until(lambda: client.monitor_tasks() or not client.processing_ids)

    assert client.response_data.keys() == {good, later}
    assert client.response_data[good]["results"]["scores"] == scores
    assert client.response_data[later]["results"]["scores"] != scores
    assert "corrupt zip archive" in client.errors[corrupt]
    assert client.errors[truncated].startswith(str(tmp_path / "truncated"))
    assert "not finite" in client.errors[nan]
    assert server.wait_for_result(truncated).keys() == {"status", "error", "error_msg"}
    assert [check["passed"] for check in server.get(f"/jobs/{nan}")["preflight"]] == [True, True, False]

    before, after = server.log.read_text().split("'mixed', step 0: benchmark")
    assert "Compiling" in before
    assert "Compiling" not in after
    curve = next(curve for curve in server.get("/experiments") if curve["experiment_name"] == "mixed")
    assert [point["task_id"] for point in curve["points"]] == [good, later]


def test_a_running_job_is_cancelled_and_the_worker_is_kept(server):
    client, task_id = RoboGaugeClient(server.url), server.submit()
    server.wait_for_stage(task_id, "running")
    worker = server.get_worker()
    assert client.cancel_task(task_id)
    assert not client.cancel_task(task_id)
    wait_until(lambda: server.request("DELETE", f"/jobs/{task_id}")[0] == 200)  # once it has stopped
    assert not (server.directory / "jobs" / task_id).exists()
    assert worker.is_running()


def test_a_remote_copy_scores_as_the_local_policy_and_a_failing_one_gets_no_score(server, scores, bundled):
    policy, params = bundled
    carry = policy.initial_state(params).carry
    assert not jax.tree.leaves(carry), "the copy below keeps no state"
    network = jax.jit(jax.vmap(lambda observation: policy.infer(params, observation, carry)[0]))

    def act_like_bundled(observations, states):
        return np.asarray(network(np.resize(observations, (64, observations.shape[1]))))[: len(observations)]

    def act_with_wrong_width(observations, states):
        states[0]["steps"] = states[0].get("steps", 0) + 1
        return np.zeros((len(observations), 12 if states[0]["steps"] < 20 else 11))

    network(np.zeros((64, policy.contract.observation_width), np.float32))
    with host_policy(act_with_wrong_width) as bad, host_policy(act_like_bundled) as good:
        failed, finished = [server.wait_for_result(server.submit(url)) for url in (bad, good)]
    assert failed["status"] == "error"
    assert failed["error_msg"].startswith(f"The policy server at {bad} gave actions of shape")
    assert finished["results"]["scores"]["flat"] == pytest.approx(scores["flat"], abs=REMOTE_TOLERANCE)
