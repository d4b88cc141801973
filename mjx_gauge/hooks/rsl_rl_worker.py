"""The process of `RslRlHook`. It answers each line of JSON on standard input with one on standard output."""

import dataclasses
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import yaml

from mjx_gauge.cache import use_compilation_cache
from mjx_gauge.errors import InputError
from mjx_gauge.evaluation import evaluate
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.load import load_policy, locate_policy
from mjx_gauge.policy.network.agent_config import AGENT_CONFIG_FILES, find_agent_config, read_agent_config
from mjx_gauge.results.provenance import compute_run_setup
from mjx_gauge.results.schema import parse_results
from mjx_gauge.results.series import SeriesStore

OUTPUT_DIRECTORY_NAME = "gauge"  # beside the checkpoints
_NICENESS = 10


def evaluate_checkpoint(request: dict[str, Any]) -> dict[str, float]:
    """Evaluate the checkpoint of `request`, add its result to the series beside it, and return `Result.to_floats()`."""
    checkpoint, engine = Path(request["checkpoint"]), request["engine"]
    suite = Suite.from_dict(request["suite"]) if "suite" in request else Suite.quick(**request["quick_suite"])
    if not find_agent_config(checkpoint):  # a checkpoint does not store its activation
        (checkpoint.parent / AGENT_CONFIG_FILES[-1]).write_text(yaml.safe_dump(request["agent_config"]), "utf-8")
    _, contract = locate_policy(checkpoint, request["contract"])
    if contract.activation and (activation := read_agent_config(checkpoint).activation):
        contract = dataclasses.replace(contract, activation=activation)  # a built-in contract assumes ELU
    policy, params = load_policy(checkpoint, contract)
    result = evaluate(params, policy, suite=suite, engine=engine, threads=request["threads"])

    directory, setup = checkpoint.parent.resolve(), compute_run_setup(policy.contract, suite, result.setup.engine)
    store = SeriesStore(
        directory / OUTPUT_DIRECTORY_NAME,
        directory,
        suite.protocol,
        suite.protocol_version,
        "rsl_rl",
        setup,
        overwrite=True,
    )
    store.restore_deleted_entries([checkpoint.name])
    results = parse_results(result.to_dict() | {"experiment": directory.name, "step": request["iteration"]})
    store.add_result(checkpoint.name, request["iteration"], results)
    return result.to_floats()


def serve_requests() -> None:
    """Answer requests until standard input is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the trainer too, which kills this process
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    use_compilation_cache()
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's output must not reach `replies`
        for line in sys.stdin:
            try:
                reply: dict[str, Any] = {"floats": evaluate_checkpoint(json.loads(line))}
            except Exception as error:
                reply = {"error": str(error) if isinstance(error, InputError) else traceback.format_exc()}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve_requests()
