"""Stored results are matched by the content of policy, contract and robot. The rollout is replaced by a closed form."""

import json
import shutil

import pytest
import yaml

import mjx_gauge
from mjx_gauge.cli import benchmark
from mjx_gauge.cli.main import main
from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.load import BUNDLED_POLICY
from mjx_gauge.replay.rerun import load_result_policy
from mjx_gauge.results.io import serialize_contract, write_results
from mjx_gauge.results.schema import parse_results
from tests.synthetic import make_results


def write_setup(directory, kp=28, torque_limit=20):
    shutil.copytree(DATA_DIRECTORY / "resources/go2", directory / "dog", dirs_exist_ok=True)
    description = yaml.safe_load((DATA_DIRECTORY / "resources/go2/robot.yaml").read_text()) | {
        "torque_limits": torque_limit
    }
    (directory / "dog/robot.yaml").write_text(yaml.safe_dump(description))
    contract = load_contract(BUNDLED_POLICY).to_dict() | {"robot": "dog/robot.yaml", "kp": kp}
    (directory / "contract.yaml").write_text(yaml.safe_dump(contract))
    return load_contract(directory / "contract.yaml")


def describe_setup(contract):
    robot = {"name": "dog", "sha256": contract.robot.sha256}
    values = {key: [1.0] for key in ("torque_limits", "armature", "joint_friction")}
    return {"contract": serialize_contract(contract), "robot": robot | values}


@pytest.fixture
def run_series(tmp_path, monkeypatch):
    """Runs `stress` on `directory`/checkpoints, with the score (kp + torque limit) / 100."""
    evaluated = []

    def compute_results(args, suite, policy, *_, **options):
        evaluated.append(policy.path.name)
        results = make_results(terrains="flat") | describe_setup(policy.contract)
        results["scores"]["benchmark"] = (policy.contract.kp[0] + policy.contract.robot.torque_limits[0]) / 100
        policy_entry = {"path": str(policy.path), "sha256": policy.sha256}
        results |= {
            "policy": policy_entry,
            "suite": suite.to_dict(),
            "versions": {"mjx-gauge": mjx_gauge.__version__},
        }
        return parse_results(results)

    def run(*flags, directory=tmp_path / "run"):
        evaluated.clear()
        inputs = ["--policy", directory / "checkpoints", "--contract", directory / "contract.yaml"]
        status = main(["stress", *map(str, [*inputs, "--terrains", "flat", "--out", tmp_path / "out", *flags])])
        rows = json.loads((tmp_path / "out/checkpoints.json").read_text())["checkpoints"]
        return status, {row["step"]: row["scores"]["benchmark"] for row in rows}, list(evaluated)

    monkeypatch.setattr(benchmark, "compute_results", compute_results)
    for name in ("save_worst_episodes", "refresh_report"):
        monkeypatch.setattr(benchmark, name, lambda *args, **options: None)
    write_setup(tmp_path / "run")
    shutil.copytree(BUNDLED_POLICY, tmp_path / "run/checkpoints/model_100")
    assert run() == (0, {100: 0.48}, ["model_100"])
    return run


def test_an_edited_robot_is_evaluated_again(run_series, tmp_path, capsys):
    write_setup(tmp_path / "run", torque_limit=3)
    assert run_series() == (2, {100: 0.48}, [])
    assert "differs in its robot." in capsys.readouterr().err
    assert run_series("--overwrite") == (0, {100: 0.31}, ["model_100"])


@pytest.mark.parametrize("has_setup", [True, False])
@pytest.mark.parametrize(
    ("change", "name", "score"), [({"kp": 10}, "contract", 0.3), ({"torque_limit": 3}, "robot", 0.31)]
)
def test_a_deleted_checkpoint_stays_only_on_a_curve_of_its_setup(
    run_series, tmp_path, capsys, has_setup, change, name, score
):
    (tmp_path / "run/checkpoints/model_100").rename(tmp_path / "run/checkpoints/model_200")
    if not has_setup:
        series = json.loads((tmp_path / "out/checkpoints.json").read_text())
        (tmp_path / "out/checkpoints.json").write_text(json.dumps({k: v for k, v in series.items() if k != "setup"}))
    shutil.copytree(tmp_path / "out", tmp_path / "backup")
    write_setup(tmp_path / "run", **change)
    assert run_series() == (2, {100: 0.48}, [])
    assert f"model_100 that differs in its {name}." in capsys.readouterr().err
    assert run_series("--overwrite") == (0, {200: score}, ["model_200"])

    shutil.rmtree(tmp_path / "out")
    (tmp_path / "backup").rename(tmp_path / "out")
    write_setup(tmp_path / "run")
    assert run_series() == (0, {100: 0.48, 200: 0.48}, ["model_200"])


def test_a_moved_run_resumes(run_series, tmp_path):
    shutil.copytree(BUNDLED_POLICY, tmp_path / "run/checkpoints/model_200")
    run_series()
    shutil.rmtree(tmp_path / "run/checkpoints/model_100")
    assert run_series(directory=(tmp_path / "run").rename(tmp_path / "moved")) == (0, {100: 0.48, 200: 0.48}, [])


def test_checkpoints_with_different_contracts_are_rejected(tmp_path, capsys):
    for step, kp in ((1, 28), (2, 10)):
        write_setup(shutil.copytree(BUNDLED_POLICY, tmp_path / f"run/model_{step}"), kp=kp)
    assert main(["stress", "--policy", str(tmp_path / "run"), "--out", str(tmp_path / "out")]) == 2
    assert "model_1 and model_2 differ in their contract," in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "has_robot_hash", "expected"),
    [
        ({}, True, "all 1 checks pass"),
        ({"kp": 10}, True, "Measured under another contract."),
        ({"torque_limit": 3}, True, "Measured under another robot."),
        ({}, False, "Perhaps measured on another robot"),
    ],
)
def test_a_report_marks_risks_of_another_setup(tmp_path, change, has_robot_hash, expected):
    pytest.importorskip("matplotlib")
    results = make_results(terrains="flat") | describe_setup(write_setup(tmp_path / "first"))
    measurement = dict.fromkeys(("value", "spread", "unit", "threshold", "worst")) | {"group": "Stops", "name": "falls"}
    risks = {"format": 1, "policy": results["policy"], "notes": [], "figures": [measurement | {"verdict": "ok"}]}
    risks |= describe_setup(write_setup(tmp_path / "second", **change))
    write_results(tmp_path, results)
    write_results(tmp_path, risks if has_robot_hash else risks | {"robot": None}, name="risks.json")
    assert main(["report", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text()
    assert expected in page
    assert ("checks pass" in page) == ("checks pass" in expected)


def test_compare_names_an_edited_robot_and_not_a_moved_one(tmp_path, capsys):
    for name, directory, torque_limit in (("base", "a", 20), ("moved", "b", 20), ("edited", "a", 3)):
        setup = describe_setup(write_setup(tmp_path / directory, torque_limit=torque_limit))
        write_results(tmp_path / name, make_results(terrains="flat") | setup)
    assert (
        main(
            ["compare", *(str(tmp_path / name) for name in ("base", "moved", "edited")), "--out", str(tmp_path / "out")]
        )
        == 0
    )
    moved, edited = (line for line in capsys.readouterr().out.splitlines() if " minus base" in line)
    assert "robot" not in moved.removeprefix("moved")
    assert "was edited between the runs" in edited


def test_replay_rejects_an_edited_robot(bundled, tmp_path):
    results = make_results() | describe_setup(write_setup(tmp_path))
    results = parse_results(results | {"policy": {"path": None, "sha256": bundled[0].sha256}})
    assert load_result_policy(results)[0].contract.robot.torque_limits[0] == 20
    write_setup(tmp_path, torque_limit=3)
    with pytest.raises(InputError, match="has changed since this result was scored"):
        load_result_policy(results)
