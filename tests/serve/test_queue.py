"""The queue under load and under failures. No job here gets as far as compiling."""

import concurrent.futures
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from mjx_gauge import InputError
from mjx_gauge.client import RoboGaugeClient
from mjx_gauge.serve.store import DATABASE, Store
from mjx_gauge.serve.supervisor import MAX_ATTEMPTS
from tests.processes import wait_until
from tests.serve.server_process import Server


@pytest.fixture
def checkpoint(tmp_path):
    """An ONNX file that is accepted at submission and fails at conversion."""
    onnx = pytest.importorskip("onnx")
    graph = onnx.helper.make_graph([], "old", [], [onnx.helper.make_empty_tensor_value_info("actions")])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 6)]), tmp_path / "policy.onnx")
    return tmp_path / "policy.onnx"


def test_200_submits_from_8_clients_are_all_accounted_for(tmp_path, checkpoint):
    def submit_25(number):
        """Client 0 has no token."""
        client = RoboGaugeClient(server.url, request_timeout=60, token=server.read_generated_token() * (number > 0))
        return {client.submit_task(checkpoint, step, "go2", f"run {number}"): (number, step) for step in range(25)}

    with Server(tmp_path / "jobs", "--max-queue", 200) as server:
        blocking_id = server.block_queue()
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            submitted = {
                task_id: job for client_jobs in pool.map(submit_25, range(8)) for task_id, job in client_jobs.items()
            }
        assert server.post_submission(checkpoint)[0] == 429
        server.get_worker().resume()
        server.kill()
        server.start()
        server.get_worker().suspend()

        client = RoboGaugeClient(server.url)
        jobs = client.list_tasks(limit=1000)
        assert [job["task_id"] for job in jobs[:1]] == [blocking_id]
        assert {job["task_id"]: (int(job["experiment_name"][-1]), job["step"]) for job in jobs[1:]} == submitted
        assert len(submitted) == 200
        assert [job["step"] for job in client.list_tasks("run 3")] == list(range(25))

        assert client.cancel_task(blocking_id)  # its worker cannot answer, and is replaced
        wait_until(lambda: server.get("/jobs?limit=1")["counts"]["error"] == 200)
        assert server.wait_for_result(blocking_id)["error"] == "The job was cancelled."
        assert all("opset 6" in server.get(f"/get_result/{task_id}")["error"] for task_id in submitted)


def test_a_crashing_or_stalled_job_fails_and_the_queue_continues(tmp_path):
    with Server(tmp_path / "jobs", "--stall-timeout", 3) as server:
        crashing, killed = server.submit(), set()
        while len(killed) < MAX_ATTEMPTS:
            wait_until(lambda: server.get("/server")["worker_pid"] not in {None, *killed})
            killed.add((worker := server.get_worker()).pid)
            worker.kill()
        assert (
            "3 attempts. In the last, the worker process was ended by signal 9"
            in server.wait_for_result(crashing)["error"]
        )
        assert "no progress for 3 s" in server.wait_for_result(server.block_queue())["error"]


def test_a_stopped_server_keeps_each_jobs_protocol_and_counts_no_attempt(tmp_path):
    with Server(tmp_path / "jobs", "--protocol", "robogauge") as server:
        task_id = server.submit()
        server.get_worker()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log.read_text()
        server.start("--protocol", "standard")
        server.get_worker().suspend()
        job = server.get(f"/jobs/{task_id}")
        assert (job["status"], job["attempts"], job["protocol"]) == ("processing", 1, "robogauge")
        server.get_worker().resume()
        server.kill()


def test_a_second_server_cannot_share_the_directory_or_port(server, command, tmp_path):
    for flags, message in [
        (["--out", server.directory, "--port", 0], "Another server is using"),
        (["--out", tmp_path, "--port", server.port], "Cannot listen on"),
    ]:
        process = command("serve", *flags)
        assert process.returncode == 2
        assert message in process.stderr


def test_a_version_1_database_opens(tmp_path):
    with sqlite3.connect(tmp_path / DATABASE) as database:
        database.executescript((Path(__file__).parent / "schema_1.sql").read_text())
    database.close()
    store = Store(tmp_path, max_queue=10)
    pending, failed, finished = store.list_jobs(None, None, limit=10)
    assert store.get_next_open() == pending
    assert (pending["step"], pending["inputs"]["policy"]) == (1500, "policy/policy.pt")
    assert (failed["status"], failed["error"]) == ("error", "policy.pt is empty.")
    assert finished["summary"]["scores"] == {"flat": 0.5, "benchmark": 0.5}
    assert store.update(pending, status="cancelled")
    assert not store.update(finished, status="cancelled")
    store.close()


def test_a_newer_or_damaged_database_is_rejected_and_unchanged(tmp_path):
    for name in ("newer", "damaged"):
        (tmp_path / name).mkdir()
    sqlite3.connect(tmp_path / "newer" / DATABASE).execute("PRAGMA user_version = 3").connection.close()
    (tmp_path / "damaged" / DATABASE).write_text("something else" * 100)
    for name, message in [("newer", "schema version 3"), ("damaged", "not a database")]:
        before = (tmp_path / name / DATABASE).read_bytes()
        with pytest.raises(InputError, match=message):
            Store(tmp_path / name, max_queue=10)
        assert (tmp_path / name / DATABASE).read_bytes() == before


def test_the_client_imports_only_the_standard_library_and_the_server_no_jax():
    script = """
import sys
before = set(sys.modules)
import mjx_gauge.client
assert {name.partition(".")[0] for name in set(sys.modules) - before} <= {"mjx_gauge", *sys.stdlib_module_names}
import mjx_gauge.cli.serve, mjx_gauge.serve.server
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
