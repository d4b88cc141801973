"""Each job depends only on its own files, and its reply and curve follow its contract."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import yaml

from mjx_gauge.client import RoboGaugeClient
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.load import BUNDLED_POLICY
from mjx_gauge.replay.episodes import select_worst_episodes
from mjx_gauge.replay.recording import KEPT_DIRECTORY, Recording, hash_result_origin, load_stored_recording
from mjx_gauge.replay.rerun import load_result_policy
from mjx_gauge.results.io import read_results
from mjx_gauge.results.schema import parse_results
from mjx_gauge.serve.store import DATABASE, Store
from tests.serve.server_process import CONTRACT


@pytest.fixture(scope="module")
def jobs(server, tmp_path_factory):
    """Two jobs with equal content at different paths, with a user's own robot. The first is then deleted."""
    root, task_ids = tmp_path_factory.mktemp("duplicates"), []
    for name in ("first", "second"):
        shutil.copytree(DATA_DIRECTORY / "resources/go2", root / name / "go2")
        (contract := root / name / f"{name}.yaml").write_text(f"{{extends: {CONTRACT}, robot: ./go2}}")
        task_ids.append(server.submit(shutil.copytree(BUNDLED_POLICY, root / name / name), 7, contract, "duplicates"))
        assert server.wait_for_result(task_ids[-1])["status"] == "finished"
    first, second = (server.directory / "jobs" / task_id for task_id in task_ids)
    first_results = read_results(first / "result")
    assert server.request("DELETE", f"/jobs/{task_ids[0]}")[0] == 200
    return first_results, second


def test_a_duplicate_persists_after_the_original_is_deleted(server, jobs):
    first_results, directory = jobs
    results = read_results(directory / "result")
    assert results["timing"] == first_results["timing"]  # it was not evaluated again
    assert results["contract_name"] == "second"
    policy, _ = load_result_policy(results)  # as a video does
    assert policy.path.is_relative_to(directory)
    assert directory.name in policy.contract.robot.source
    assert b"<html" in server.get(f"/jobs/{directory.name}/report")


def test_a_version_1_duplicate_is_migrated_to_its_own_files(server, jobs, tmp_path):
    first_results, directory = jobs
    copy = shutil.copytree(directory, tmp_path / "jobs" / directory.name)
    # Version 1 copied results.json and the kept episodes unchanged.
    (copy / "result/results.json").write_text(json.dumps(first_results))
    record = select_worst_episodes(first_results)[0]
    recording = Recording(record.name, record.status, "", hash_result_origin(parse_results(first_results), record), {})
    recording.save(copy / "result" / KEPT_DIRECTORY / f"{record.name}.npz")
    with contextlib.closing(sqlite3.connect(tmp_path / DATABASE, isolation_level=None)) as database:
        database.executescript((Path(__file__).parent / "schema_1.sql").read_text())
        inputs = json.dumps({"policy": "policy/second", "contract_name": "second", "contract_source": "second.yaml"})
        database.execute("UPDATE jobs SET task_id = ?, inputs = ? WHERE number = 1", (copy.name, inputs))

    with contextlib.closing(Store(tmp_path, max_queue=10)) as store:
        assert store.get(copy.name)["summary"]["content_hashes"] == server.get(f"/jobs/{copy.name}")["content_hashes"]
    results = read_results(copy / "result")
    assert results["cells"] == first_results["cells"]
    policy, _ = load_result_policy(results)
    assert policy.path.is_relative_to(copy)
    assert policy.contract.robot.source.startswith(str(copy))
    assert load_stored_recording(copy / "result", results, record).name == record.name


def test_a_wrong_contract_is_flagged_in_the_reply_and_has_its_own_curve(server, tmp_path, capsys):
    contract = yaml.safe_load(Path(CONTRACT).read_text())
    command = next(term for term in contract["observations"] if term["term"] == "command")
    command["scale"] = (np.array([1, -1, 1]) * command.get("scale", 1)).tolist()
    (tmp_path / "contract.yaml").write_text(yaml.safe_dump(contract))
    paths = [CONTRACT, tmp_path / "contract.yaml"]
    task_ids = [server.submit(BUNDLED_POLICY, step, path, "two contracts") for step, path in enumerate(paths)]
    for task_id, expected in zip(task_ids, [False, True], strict=True):
        reply, results = server.wait_for_result(task_id), server.get(f"/jobs/{task_id}/results.json")
        assert results["contract_suspect"] is expected
        diagnosis = {key: results[key] for key in ("contract_suspect", "contract_faults")}
        assert [(fault["kind"], fault["axes"]) for fault in results["contract_faults"]] == [
            ("flipped", ["vy"])
        ] * expected
        for content in (reply, reply["results"], server.get(f"/jobs/{task_id}")):
            assert {key: content[key] for key in diagnosis} == diagnosis
    (client := RoboGaugeClient(server.url)).processing_ids.append(task_ids[1])
    client.monitor_tasks()
    assert results["contract_faults"][0]["message"] in capsys.readouterr().err
    curves = [curve for curve in server.get("/experiments") if curve["experiment_name"] == "two contracts"]
    assert sorted([point["step"] for point in curve["points"]] for curve in curves) == [[0], [1]]
