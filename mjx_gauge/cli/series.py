"""`stress` on a directory of checkpoints: a result for each, and their scores against the training step."""

import argparse
import functools
import hashlib
import json

import mjx_gauge
from mjx_gauge.cli import benchmark, output, session
from mjx_gauge.errors import InputError
from mjx_gauge.formatting import align_columns, escape_control_characters
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.checkpoint_discovery import Checkpoint
from mjx_gauge.policy.composition import compute_policy_sha256
from mjx_gauge.policy.contract import Contract
from mjx_gauge.report.tables import build_series_rows
from mjx_gauge.results.io import SERIES_FILE
from mjx_gauge.results.provenance import Setup, compute_run_setup, find_differences
from mjx_gauge.results.series import SeriesStore


def run_series(args: argparse.Namespace, suite: Suite, checkpoints: list[Checkpoint]) -> None:
    """Evaluate the checkpoints that have no stored result. One that cannot be loaded does not stop the others.

    Args:
        args: The command's flags.
        suite: What to evaluate.
        checkpoints: In the order to evaluate them.
    """
    store = _open_store(args, suite, checkpoints)
    done_count = len(store.entries)
    session.print_message(
        f"{len(checkpoints)} checkpoints, of which {done_count} are already done in {store.directory}."
    )
    errors = []
    for number, checkpoint in enumerate(checkpoints, 1):
        if checkpoint.path.name in store.entries:
            continue
        label = f"{escape_control_characters(checkpoint.path.name)} ({number} of {len(checkpoints)})"
        try:
            policy, params = session.load_named_policy(str(checkpoint.path), args.contract)
        except InputError as error:
            errors.append(error)
            session.print_message(f"Skipped {label}: {error}")
            continue
        if changed := find_differences(store.setup, _compute_setup(policy.contract, suite, args.engine)):
            raise InputError(
                f"The {' and '.join(changed)} changed before {label}. The finished results are in {store.directory}."
            )
        is_first = len(store.entries) == done_count
        results = benchmark.compute_results(args, suite, policy, params, label, announce=is_first)
        experiment = args.experiment_name or store.checkpoint_directory.name
        results = results.model_copy(update={"experiment": experiment, "step": checkpoint.step})
        directory = store.add_result(checkpoint.path.name, checkpoint.step, results)
        benchmark.refresh_report(directory, required=False)
        benchmark.save_worst_episodes(args, directory, results, policy, params)
    if store.entries:
        _output_series(store)
    if errors:
        raise InputError(f"{len(errors)} of {len(checkpoints)} checkpoints could not be loaded. The first: {errors[0]}")


def _open_store(args: argparse.Namespace, suite: Suite, checkpoints: list[Checkpoint]) -> SeriesStore:
    source = checkpoints[0].path.parent.resolve()
    # The default directory depends only on the arguments, so that the same command resumes.
    arguments = json.dumps([str(source), suite.to_dict(), args.engine, args.contract, mjx_gauge.__version__])
    request = hashlib.sha256(arguments.encode()).hexdigest()[:8]
    name = f"stress_{output.sanitize_label(args.experiment_name or source.name)}_{request}"
    directory = args.out or output.DEFAULT_DIRECTORY / name
    output.validate_directory(directory)
    if directory.resolve() == source:
        raise InputError(f"--out must not be the directory of the checkpoints. Try --out {source / 'gauge'}.")
    contract = _get_shared_contract(checkpoints, suite, args.engine)
    setup = _compute_setup(contract, suite, args.engine)
    store = SeriesStore(directory, source, suite.protocol, suite.protocol_version, request, setup, args.overwrite)
    for checkpoint in checkpoints:
        compute_sha256 = functools.partial(compute_policy_sha256, checkpoint.path, contract)
        store.restore_result(checkpoint.path.name, checkpoint.step, compute_sha256)
    store.restore_deleted_entries([checkpoint.path.name for checkpoint in checkpoints])
    return store


def _compute_setup(contract: Contract, suite: Suite, engine: str) -> Setup:
    """`compute_run_setup` with the engine that `engine` selects for the contract's robot."""
    from mjx_gauge.physics.registry import select_engine

    return compute_run_setup(contract, suite, select_engine(engine, contract.robot))


def _get_shared_contract(checkpoints: list[Checkpoint], suite: Suite, engine: str) -> Contract:
    contracts = {escape_control_characters(item.path.name): item.contract for item in checkpoints if item.contract}
    first_name, first_contract = next(iter(contracts.items()))
    setup = _compute_setup(first_contract, suite, engine)
    for name, contract in contracts.items():
        if contract is not first_contract and (
            changed := find_differences(setup, _compute_setup(contract, suite, engine))
        ):
            raise InputError(
                f"{first_name} and {name} differ in their {' and '.join(changed)}, so their scores do not form one "
                "curve. Give one --contract for all, or evaluate them one by one and `compare`."
            )
    return first_contract


def _output_series(store: SeriesStore) -> None:
    series = store.save()
    print(align_columns(build_series_rows(series)), end="\n\n")
    if suspect_names := [entry.name for entry in store.entries.values() if entry.contract_suspect]:
        print(f"contract suspect, or not walking yet: {', '.join(suspect_names)}. See `mjx-gauge check`.")
    best_entry = max(series.checkpoints, key=lambda entry: entry.scores["benchmark"])
    print(f"Highest score: {best_entry.name}. Wrote {store.directory / SERIES_FILE}")
    benchmark.refresh_report(store.directory, required=True, figure_name="checkpoints")
