"""Loading a policy from its files, and saving it as a converted directory."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.composition import compute_policy_sha256, read_module_network, read_policy_network
from mjx_gauge.policy.contract import Contract, list_builtin_contracts, load_contract
from mjx_gauge.policy.contract_export import write_contract
from mjx_gauge.policy.contract_resolver import CONTRACT_FILE, ContractSelection, find_contract
from mjx_gauge.policy.network.formats import detect_format, is_torch_module
from mjx_gauge.policy.network.read import hash_policy_files, read_network, read_stored_widths
from mjx_gauge.policy.network.store import write_network

if TYPE_CHECKING:
    from mjx_gauge.policy.policy import Policy

BUNDLED_POLICY = DATA_DIRECTORY / "policies" / "go2"


def load_policy(
    path: Any = None, contract: Any = None, *, robot: Any = None, cache: Path | None = None
) -> tuple[Policy, Any]:
    """Read a policy and its weights.

    Args:
        path: A policy file, a checkpoint directory, a converted directory or a live `torch.nn.Module`, which is not
            modified and needs `contract`. Without it, the bundled policy.
        contract: A built-in name, a file, a mapping or a Contract. Without it, the first found beside the policy;
            `policy.contract.source` says which.
        robot: A built-in name or the path of a description or an MJCF, which replaces the contract's robot.
        cache: A directory in which to keep converted networks.

    Returns:
        The policy and its parameters, which include those of the contract's encoders.
    """
    if is_torch_module(path):
        if contract is None:
            raise InputError('A torch module needs a contract, as in load_policy(module, contract="go2").')
        contract = load_contract(contract, robot=robot)
        (network, params), path, digest = read_module_network(path, contract), None, None
    else:
        path, contract = locate_policy(path, contract, robot=robot)
        digest = compute_policy_sha256(path, contract)
        if not contract.policy_inputs and (widths := read_stored_widths(path)):
            contract.validate_input_widths(widths, path)
        network, params = read_policy_network(path, contract, cache)
    from mjx_gauge.policy.policy import Policy  # deferred, so that bad input is rejected before JAX loads

    provenance: dict[str, Any] = {"path": path, "sha256": digest, "network": network, "weights": params}
    policy = Policy(network.apply, contract, carry=network.initial_carry, **provenance)
    policy.validate(params)
    return policy, params


def find_bundled_policy(sha256: str | None) -> Path | None:
    """Find the bundled policy of this or an earlier release.

    Args:
        sha256: As from `hash_policy_files`.

    Returns:
        Its directory, or None.
    """
    directories = sorted(BUNDLED_POLICY.parent.glob(f"{BUNDLED_POLICY.name}*"))
    return next((directory for directory in directories if hash_policy_files(directory) == sha256), None)


def locate_policy(path: str | os.PathLike[str] | None, contract: Any, *, robot: Any = None) -> tuple[Path, Contract]:
    """Find a policy and its contract, without reading weights.

    Args:
        path, contract, robot: As for `load_policy`, except that `path` cannot be a module.

    Returns:
        The policy's path and its contract.
    """
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(f"load_policy takes a path or a torch module, not a {type(path).__name__}. See also Policy.")
    path = BUNDLED_POLICY if path is None else Path(path).expanduser()
    if not path.exists():
        raise InputError(f"The policy {path} does not exist.")
    if isinstance(contract, ContractSelection):
        contract, robot = contract.contract, robot or contract.robot
    if contract is None and (contract := find_contract(path)) is None:
        raise _make_missing_contract_error(path)
    return path, load_contract(contract, robot=robot)


def save_policy(folder: str | os.PathLike[str], policy: Policy, params: Any) -> None:
    """Write a converted directory, which `load_policy` reads with neither torch nor onnx.

    Args:
        folder: The output directory. It must be absent or empty.
        policy: A policy from `load_policy`.
        params: Its parameters.
    """
    if policy.network is None:
        raise InputError("Only a policy from load_policy can be saved: a Python function has no graph to write.")
    if function_terms := [term.name for term in policy.contract.observations if callable(term.term)]:
        raise InputError(f"The contract's term {function_terms[0]} is a Python function, which cannot be saved.")
    policy.validate(params)
    contract = policy.contract
    if contract.policy_inputs:  # the graph includes the encoders and their wiring
        contract = dataclasses.replace(contract, encoders=None, policy_inputs=None, network=None)
    write_network(Path(folder), policy.network, params, lambda directory: write_contract(directory, contract.to_dict()))


def _make_missing_contract_error(path: Path) -> InputError:
    """Equal widths do not imply equal terms or order, so the choice is left to the user."""
    detect_format(path)  # a file that is not a policy raises its own, more specific error
    problem = (
        f"No contract was found beside {path}: no {CONTRACT_FILE}, rl_sar, Unitree or Isaac Lab config, "
        "or mjlab metadata."
    )
    try:
        # Neither setting changes the width.
        widths = read_network(path, activation="relu", normalize_observations=False)[0].input_widths
    except InputError as error:
        return InputError(f"{problem} Give one with --contract. Reading the network without one fails too. {error}")
    matching_names = [name for name in list_builtin_contracts() if load_contract(name).input_widths == widths]
    advice = (
        f"These built-in contracts have that width: {', '.join(matching_names)}"
        if matching_names
        else "No built-in contract has it"
    )
    return InputError(
        f"{problem} The network takes an observation of width {' and '.join(map(str, widths))}. {advice}. "
        "Give the contract that it was trained with, by name or as a file, with --contract."
    )
