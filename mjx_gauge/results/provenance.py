"""Matching stored results by the content of their weights, contract and robot, never by a path."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mjx_gauge
from mjx_gauge.results.io import RESULTS_FILE, serialize_contract
from mjx_gauge.results.schema import Results, load_results
from mjx_gauge.results.stored_episodes import MeasuredPolicy
from mjx_gauge.world.robot import list_builtin_robots, load_robot
from mjx_gauge.world.terrain import remove_file_path

type Setup = dict[str, str | None]  # what decides a score, by name; None is an unknown value


def hash_json(value: Any) -> str:
    """Hash JSON data, independently of the order of its keys.

    Args:
        value: The data.

    Returns:
        Its SHA-256, in hexadecimal.
    """
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def get_content_hashes(stored: Results | MeasuredPolicy) -> Setup:
    """Identify the contract and the robot of a stored run.

    Args:
        stored: A result, or a policy of risks.json or amp.json.

    Returns:
        The SHA-256 of its `contract`, without the robot's path or the command ranges, and of its `robot`. The latter
        is None if the file predates that hash and names its robot by a path, since the files there may have changed.
        Empty if the file has no contract.
    """
    return _hash_content(stored.contract, stored.robot.sha256 if stored.robot else None) if stored.contract else {}


def compute_content_hashes(contract: Any) -> Setup:
    """Return the `get_content_hashes` of a run under a `Contract`."""
    return _hash_content(serialize_contract(contract), contract.robot.sha256)


def get_run_setup(results: Results) -> Setup:
    """Return everything besides the weights that decided the scores of `results`."""
    run = {"suite": _hash_suite(results.suite.to_dict()), "engine": results.engine}
    return get_content_hashes(results) | run | {"version": results.versions.get("mjx-gauge")}


def compute_run_setup(contract: Any, suite: Any, engine: str) -> Setup:
    """Identify a planned run.

    Args:
        contract: A `Contract`.
        suite: A `Suite`.
        engine: The name of the engine that will run.

    Returns:
        The `get_run_setup` of the result that this version would write.
    """
    run = {"suite": _hash_suite(suite.to_dict()), "engine": engine, "version": mjx_gauge.__version__}
    return compute_content_hashes(contract) | run


def find_differences(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> list[str]:
    """Compare two setups.

    Args:
        expected, actual: Values by name. None is unknown.

    Returns:
        The keys of `expected` whose values are not known to be equal in `actual`.
    """
    return [key for key, value in expected.items() if value is None or value != actual.get(key)]


def find_run_differences(results: Results, policy_sha256: str | None, setup: Setup) -> list[str]:
    """Check whether a stored result can be reused for a planned run.

    Args:
        results: The stored result.
        policy_sha256: The hash of the planned run's weights.
        setup: Its `compute_run_setup`.

    Returns:
        `weights` and the keys of `setup`, as far as they differ.
    """
    actual = {"weights": results.policy.sha256} | get_run_setup(results)
    return find_differences({"weights": policy_sha256} | setup, actual)


def load_reusable_results(directory: Path, policy_sha256: str | None, setup: Setup) -> Results | None:
    """Return the result in `directory`, unless it is absent or differs from `policy_sha256` or `setup`."""
    results = load_results(directory) if (directory / RESULTS_FILE).exists() else None
    return results if results and not find_run_differences(results, policy_sha256, setup) else None


def _hash_suite(stored: dict[str, Any]) -> str:
    return hash_json(stored | {"terrains": [remove_file_path(entry) for entry in stored["terrains"]]})


def _hash_content(contract: dict[str, Any], robot_sha256: str | None) -> Setup:
    if robot_sha256 is None and contract["robot"] in list_builtin_robots():
        robot_sha256 = load_robot(contract["robot"]).sha256
    scored = {key: value for key, value in contract.items() if key not in ("robot", "command_ranges")}
    return {"contract": hash_json(scored), "robot": robot_sha256}
