"""A stored job has all that it needs once the submitter's files are gone."""

import io
import os
import shutil
from unittest import mock

import numpy as np
import pytest
from starlette.datastructures import UploadFile

from mjx_gauge.client import RoboGaugeClient
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.composition import compute_policy_sha256
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.contract_resolver import find_contract
from mjx_gauge.policy.network.read import hash_policy_files
from mjx_gauge.serve.settings import RequestError, Settings
from mjx_gauge.serve.store import Store
from mjx_gauge.serve.submission import Submission, store_submission
from mjx_gauge.serve.uploads import save_policy_files


@pytest.fixture
def store(tmp_path):
    yield (store := Store(tmp_path / "jobs", max_queue=10))
    store.close()


def submit(store, model_path, task_name="", **fields):
    submission = Submission(model_path=str(model_path), task_name=str(task_name), **fields)
    return store.get(store_submission(submission, Settings(suite={}), store)["task_id"])


@pytest.fixture
def export(tmp_path):
    """An ONNX file with external data, beside a contract that extends another."""
    onnx = pytest.importorskip("onnx")
    (directory := tmp_path / "export").mkdir()
    ports = [[onnx.helper.make_tensor_value_info(name, 1, [1, width])] for name, width in (("x", 45), ("y", 12))]
    weights = onnx.numpy_helper.from_array(np.ones((45, 12), np.float32), "w")
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "linear", *ports, [weights])
    onnx.save(onnx.helper.make_model(graph), directory / "policy.onnx", save_as_external_data=True, location="w.data")
    (directory / "contract.yaml").write_text("{extends: stiff.yaml, kd: 0.7}")
    (directory / "stiff.yaml").write_text("{extends: go2, kp: 33}")
    return directory / "policy.onnx"


def test_external_data_and_inherited_contracts_are_stored(store, export):
    digest, contract = hash_policy_files(export), load_contract(export.parent)
    job = submit(store, export, experiment_name="../../elsewhere")
    shutil.rmtree(export.parent)
    assert hash_policy_files(store.get_job_directory(job) / job["inputs"]["policy"]) == digest
    assert load_contract(store.get_job_directory(job)) == contract
    assert not list(store.root.parent.rglob("*elsewhere*"))


def test_a_user_s_own_robot_is_stored(store, export):
    robot_directory = shutil.copytree(DATA_DIRECTORY / "resources/go1", export.with_name("dog"))
    export.with_name("contract.yaml").write_text("{extends: go2, robot: dog}")
    contract, first = load_contract(export.parent), submit(store, export)
    store.update(first, status="finished")
    (robot_directory / "robot.yaml").write_text("{model: go1.xml, standing_pose: 0}")
    assert not store.find_finished_duplicate(submit(store, export))
    (robot_directory / "go1.xml").write_text('<mujoco><include file="gone.xml"/></mujoco>')
    assert "gone.xml" in submit(store, export)["error"]
    shutil.rmtree(export.parent)
    stored = load_contract(store.get_job_directory(first))
    assert stored == contract and stored.robot.name == "dog"


@pytest.mark.parametrize("model", ["../outside.xml", "inside.xml"])
def test_a_robot_s_files_are_confined_too(store, export, model):
    shutil.copy(DATA_DIRECTORY / "resources/go1/go1.xml", export.parent.with_name("outside.xml"))
    export.with_name("inside.xml").write_text('<mujoco><include file="../outside.xml"/></mujoco>')
    export.with_name("dog.yaml").write_text(f"model: {model}")
    export.with_name("contract.yaml").write_text("{extends: go2, robot: dog.yaml}")
    with pytest.raises(RequestError, match=r"outside\.xml is outside"):
        store_submission(Submission(model_path=str(export)), Settings(suite={}, model_roots=[export.parent]), store)


@pytest.mark.parametrize("name", ["rlsar_go2_himloco", "mjlab_go2_onnx", "unitree_rl_lab_go2_onnx"])
def test_a_deploy_config_is_stored_as_the_same_contract(store, shared, name):
    pytest.importorskip("onnx")
    policy = next(path for path in (shared / "policies" / name).rglob("*") if path.suffix in (".pt", ".onnx"))
    assert load_contract(store.get_job_directory(submit(store, policy))) == load_contract(find_contract(policy))


def test_a_duplicate_needs_the_same_weights_and_step(store, export):
    first = submit(store, export)
    store.update(first, status="finished")
    assert store.find_finished_duplicate(submit(store, export))["task_id"] == first["task_id"]
    assert not store.find_finished_duplicate(submit(store, export, step=1))
    assert not store.find_finished_duplicate(submit(store, export, "go2"))
    export.with_name("w.data").write_bytes(bytes(45 * 12 * 4))
    assert not store.find_finished_duplicate(submit(store, export))


def test_a_duplicate_is_matched_by_content_and_not_by_path(store, export, tmp_path):
    robot = shutil.copytree(DATA_DIRECTORY / "resources/go1", export.with_name("dog"))
    (robot / "go1.xml").rename(robot / "body.xml")
    (robot / "go1.xml").write_text('<mujoco><include file="body.xml"/></mujoco>')
    export.with_name("contract.yaml").write_text("{extends: stiff.yaml, robot: dog}")
    store.update(first := submit(store, export), status="finished")
    copy = shutil.copytree(export.parent, tmp_path / "copy")
    paths = copy / "policy.onnx", (copy / "contract.yaml").rename(copy / "other.yaml")
    assert store.find_finished_duplicate(submit(store, *paths))["task_id"] == first["task_id"]
    for name, old, new in [("stiff.yaml", "33", "34"), ("dog/body.xml", 'mass="', 'mass="1')]:
        text = (export.parent / name).read_text()
        (export.parent / name).write_text(text.replace(old, new))
        assert not store.find_finished_duplicate(submit(store, export))
        (export.parent / name).write_text(text)
    assert store.find_finished_duplicate(submit(store, export))


def test_encoders_are_stored_and_enter_the_fingerprint(store, export, tmp_path):
    shutil.copytree(export.parent, tmp_path / "encoder").rename(export.parent / "encoder")
    wiring = "{extends: go2, encoders: [{name: latent, file: %s}], policy_inputs: [observation, latent]}"
    export.with_name("contract.yaml").write_text(wiring % "encoder/policy.onnx")
    contract = load_contract(export.parent)
    digest = compute_policy_sha256(export, contract)
    store.update(job := submit(store, export), status="finished")
    (export.parent / "encoder/w.data").write_bytes(bytes(45 * 12 * 4))
    assert not store.find_finished_duplicate(submit(store, export))
    assert compute_policy_sha256(store.get_job_directory(job) / job["inputs"]["policy"], contract) == digest
    export.with_name("contract.yaml").write_text(wiring % "../export/policy.onnx")
    assert "relative path in the policy's directory" in submit(store, export)["error"]


def test_an_uploaded_encoder_is_not_selected_as_the_policy(tmp_path):
    contract = b"{encoders: [{name: latent, file: encoder.jit}], policy_inputs: [latent]}"
    contents = {"encoder.jit": b"", "body.jit": b"", "contract.yaml": contract}
    files = [UploadFile(io.BytesIO(content), filename=name) for name, content in contents.items()]
    assert save_policy_files(files, tmp_path) == tmp_path / "body.jit"


def test_bad_input_becomes_a_failed_job_with_no_files(store, export, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop.yaml").write_text("extends: loop.yaml")
    for arguments, message in [
        ([tmp_path / "absent.pt"], "does not exist"),
        ([""], "No policy was given"),
        (["x" * 300], "does not exist"),
        ([tmp_path / "pipe"], "not a file"),
        ([export.parent], "Name one of the files"),
        ([export, "go3"], "Unknown contract"),
        ([export, tmp_path / "pipe"], "not a file"),
        ([export, tmp_path / "loop.yaml"], "circular"),
        (["http://me:secret@host"], "no user, password"),
    ]:
        job = submit(store, *arguments)
        assert (job["status"], message in job["error"]) == ("error", True), job["error"]
        assert "secret" not in str(job)
    assert not [*(store.root / "jobs").iterdir(), *store.staging_directory.iterdir()]


def test_the_client_resolves_a_contract_file_in_its_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("contract.yaml", "go2"):
        (tmp_path / name).touch()
    client = RoboGaugeClient()
    client._request = request = mock.Mock(return_value=(200, {"task_id": "a"}))
    for name in ("contract.yaml", "go2"):
        client.submit_task("policy.pt", 0, name, "", wait_for_server=False)
    assert [call.args[1]["task_name"] for call in request.call_args_list] == [str(tmp_path / "contract.yaml"), "go2"]
