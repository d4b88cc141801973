import argparse
import shlex

import pytest

from mjx_gauge.cli import flags, run, stress
from mjx_gauge.files import DATA_DIRECTORY, read_yaml
from mjx_gauge.gauge.suite import FRICTIONS, Suite
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.contract_migration import migrate_stored_contract
from mjx_gauge.policy.network.read import hash_policy_files
from mjx_gauge.report.reproduce import build_reproduction_command
from mjx_gauge.results.schema import parse_results
from mjx_gauge.world.material import list_builtin_materials
from mjx_gauge.world.terrain import TERRAINS
from tests.synthetic import make_results


def parse_command(command):
    _, name, *argv = shlex.split(command)
    parser = argparse.ArgumentParser()
    {"run": run, "stress": stress}[name].configure_parser(parser)
    args = parser.parse_args(argv)
    overrides = {"level": args.level, "goals": args.goals, "spawn": args.spawn_type} if name == "run" else {}
    return args, flags.build_suite(args, **overrides)


@pytest.mark.parametrize(
    "suite",
    [
        {"protocol": "robogauge", "payloads": [-1, 2.5], "seeds": [4], "search_seeds": [0], "time_limit": 12},
        {"frictions": None, "materials": list(list_builtin_materials())[:2]},
        {"terrains": "wave", "level": 3, "goals": ["max_velocity"], "spawn": "level_search"},
    ],
)
def test_the_command_specifies_the_same_run(suite):
    results = make_results(policy="my dir/$(x); y.pt", **suite)
    args, parsed_suite = parse_command(build_reproduction_command(parse_results(results)).command)
    assert parsed_suite == Suite.from_dict(results["suite"])
    assert (args.policy, args.contract) == ("my dir/$(x); y.pt", "go2")


def test_the_default_run_needs_no_flags():
    results = make_results(policy=str(DATA_DIRECTORY / "policies/go2"), terrains=TERRAINS, frictions=FRICTIONS)
    results["contract_source"] = str(DATA_DIRECTORY / "policies/go2/contract.yaml")
    assert build_reproduction_command(parse_results(results)) == ("mjx-gauge stress", {})


def test_a_result_of_an_earlier_bundled_policy_names_its_weights():
    path, earlier_path = DATA_DIRECTORY / "policies/go2", DATA_DIRECTORY / "policies/go2_0.1.0"
    results = make_results() | {"policy": {"path": str(path), "sha256": hash_policy_files(earlier_path)}}
    results["contract_source"] = str(path / "contract.yaml")
    args, _ = parse_command(build_reproduction_command(parse_results(results)).command)
    assert (args.policy, args.contract) == (str(earlier_path), "contract.yaml")


def test_custom_terrain_and_contract_files_are_included(tmp_path, monkeypatch):
    (tmp_path / "kerbs.yaml").write_bytes((DATA_DIRECTORY / "terrains/obstacle.yaml").read_bytes())
    results = make_results(terrains=str(tmp_path / "kerbs.yaml")) | {"contract_source": "mine.yaml"}
    command, files = build_reproduction_command(parse_results(results))
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    args, parsed_suite = parse_command(command)
    assert set(files) == {"kerbs.yaml", "contract.yaml"}
    assert parsed_suite.to_dict() == results["suite"]
    assert read_yaml(tmp_path / args.contract) == results["contract"]


def test_a_format_1_contract_with_lags_is_migrated(tmp_path):
    history = {"frames": 3, "layout": "frame_major", "newest": "last"}
    terms = [{"term": "joint_pos", "history": history}, {"term": "joint_pos", "history": history | {"lag": 1}}]
    stored = load_contract("go2").to_dict() | {"observations": terms}
    results = parse_results(make_results() | {"contract": stored, "contract_source": "mine.yaml"})
    (tmp_path / "contract.yaml").write_text(build_reproduction_command(results).files["contract.yaml"])
    observations = load_contract(tmp_path / "contract.yaml").observations
    assert observations == load_contract(migrate_stored_contract(stored)).observations
    assert observations != load_contract(stored).observations


def test_a_contract_with_a_python_term_is_written_as_stored():
    stored = {"robot": "go2", "observations": [{"term": "<function phase at 0x1>"}]}
    results = parse_results(make_results() | {"contract": stored, "contract_source": "a mapping"})
    assert "<function phase at 0x1>" in build_reproduction_command(results).files["contract.yaml"]


def test_the_bundled_policy_on_another_robot_needs_its_contract():
    results = make_results(policy=str(DATA_DIRECTORY / "policies/go2"))
    results["contract_source"] = f"{DATA_DIRECTORY / 'policies/go2/contract.yaml'}, with robot go1"
    assert "--contract contract.yaml" in build_reproduction_command(parse_results(results)).command
