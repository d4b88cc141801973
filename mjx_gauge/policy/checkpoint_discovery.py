"""Finding the checkpoints of a training run in a directory, with their training steps and contracts."""

import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

from mjx_gauge.errors import InputError, reject_unreadable
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.contract_resolver import ContractSelection
from mjx_gauge.policy.load import locate_policy
from mjx_gauge.policy.network.formats import GRAPH_FILE, ORBAX_FILE, SUFFIXES

MAX_CHECKPOINTS = 10_000
_NUMBER = re.compile(r"(?<!go)(?<!\d)(\d+(?:\.\d+(?=[km]))?)([km](?![a-z]))?")  # does not match the 2 of go2
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}


class Checkpoint(NamedTuple):
    path: Path
    step: int | None  # the training step
    contract: Contract | None  # None if it cannot be loaded


def find_checkpoints(directory: Path, contract: Any = None) -> list[Checkpoint]:
    """List the checkpoints directly in a directory.

    Args:
        directory: Any path.
        contract: As for `load_policy`. Without it, each checkpoint has the contract beside it.

    Returns:
        The checkpoints, sorted by step, without the files that a contract names as encoders. Empty if `directory` is
        not a directory, or is itself one policy.

    Raises:
        InputError: If there are checkpoints and none has a valid contract.
    """
    paths = _list_policy_paths(directory.expanduser())
    contracts = _load_contracts(paths, contract)
    encoder_paths = {
        path.parent / encoder.file for path, loaded in contracts.items() for encoder in loaded.encoders or ()
    }
    paths = [path for path in paths if path not in encoder_paths]
    checkpoints = map(Checkpoint, paths, parse_training_steps([path.name for path in paths]), map(contracts.get, paths))
    return sorted(checkpoints, key=lambda checkpoint: (checkpoint.step is None, checkpoint.step))


def parse_training_steps(names: list[str]) -> list[int | None]:
    """Parse the training step from each checkpoint name.

    Args:
        names: The file names of one training run.

    Returns:
        A step or None for each name. If names have several numbers, the step is at the position that has the most
        distinct values, and then the widest range.
    """
    rows = [
        [round(float(digits) * _MULTIPLIERS[unit]) for digits, unit in _NUMBER.findall(name.lower())] for name in names
    ]
    columns = map(list, itertools.zip_longest(*rows))

    def rank_column(column: list[int | None]) -> tuple[int, int]:
        values = {value for value in column if value is not None}
        return len(values), max(values) - min(values) or max(values)

    return max(columns, key=rank_column, default=[None] * len(names))


def _list_policy_paths(directory: Path) -> list[Path]:
    def is_policy(path: Path) -> bool:
        if path.is_dir():
            return (path / GRAPH_FILE).is_file() or (path / ORBAX_FILE).is_file()
        return path.suffix.lower() in SUFFIXES

    with reject_unreadable(f"the policy {directory}"):
        if not directory.is_dir() or is_policy(directory):
            return []
        complete = (path for path in directory.iterdir() if not path.name.startswith(".") and "-tmp" not in path.suffix)
        paths = sorted(filter(is_policy, complete))
    if len(paths) > MAX_CHECKPOINTS:
        raise InputError(f"{directory} holds {len(paths):,} checkpoints, and the limit is {MAX_CHECKPOINTS:,}.")
    return paths


def _load_contracts(paths: list[Path], contract: Any) -> dict[Path, Contract]:
    if paths and (contract.contract if isinstance(contract, ContractSelection) else contract):
        return dict.fromkeys(paths, locate_policy(paths[0], contract)[1])
    contracts, errors = {}, []
    for path in paths:
        try:
            contracts[path] = locate_policy(path, contract)[1]
        except InputError as error:
            errors.append(error)
    if errors and not contracts:
        raise errors[0]
    return contracts
