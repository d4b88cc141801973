"""Choosing the deploy programs that can run a policy, and adapting its network where that is needed."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.policy.command_ranges import COMMAND_AXES
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.deploy_export.history_adapter import expand_history
from mjx_gauge.policy.deploy_export.onnx_writer import build_onnx_model
from mjx_gauge.policy.deploy_export.writer import build_deploy_files
from mjx_gauge.policy.network.formats import Format, detect_format

if TYPE_CHECKING:
    from mjx_gauge.policy.policy import Policy

ADAPTED_MODEL_FILE = "adapted_policy.onnx"
_ZERO_LIMITS = dict.fromkeys(COMMAND_AXES, (0, 0))


class DeployTarget(NamedTuple):
    """A format, and what to write in it."""

    format_name: str
    contract: Contract
    file_names: list[str]
    adapted_model: bytes | None = None  # the content of ADAPTED_MODEL_FILE, whose observation is that of `contract`


def get_model_name(policy: "Policy | None") -> str:
    """Choose the `model_name` of an rl_sar config.

    Args:
        policy: The policy, if there is one.

    Returns:
        Its file's name if rl_sar can load that format, and otherwise `policy.pt`.
    """
    path = Path(policy.path) if policy and policy.network and policy.path else None
    return path.name if path and detect_format(path)[0] in (Format.TORCHSCRIPT, Format.ONNX) else "policy.pt"


def find_target(
    format_names: Sequence[str], contract: Contract, policy: "Policy | None", params: Any, directory: Path
) -> DeployTarget:
    """Find the first format that can run a policy, if possible with its network as it is.

    Args:
        format_names: The candidates: either `rl_sar`, or Unitree formats.
        contract: The policy's contract.
        policy: The policy, or None to export only the contract.
        params: Its parameters.
        directory: Where the files will be.

    Returns:
        The target. Nothing is written.

    Raises:
        InputError: With the reason why the first of `format_names` cannot run it.
    """
    network, is_unitree = policy.network if policy else None, format_names[0] != "rl_sar"
    # TorchScript keeps a recurrent state in the module, while ONNX needs the caller to feed it back.
    if network and network.graph.carry_names and (is_unitree or get_model_name(policy).endswith(".onnx")):
        raise InputError(
            f"{format_names[0]} cannot run this policy: it does not feed back the recurrent state of an ONNX network."
        )
    try:
        return _find_format(format_names, contract, directory)
    except InputError:
        if not (network and is_unitree):
            raise
    expanded = expand_history(contract)
    target = _find_format(format_names, expanded.contract, directory)
    try:
        model = build_onnx_model(network.graph, params["params"], expanded.contract.input_widths[0], expanded.indices)
    except InputError as error:
        reason = str(error).removesuffix(".")
        raise InputError(f"{target.format_name} needs another history than the contract's. {reason}.") from error
    return target._replace(file_names=[*target.file_names, ADAPTED_MODEL_FILE], adapted_model=model)


def _find_format(format_names: Sequence[str], contract: Contract, directory: Path) -> DeployTarget:
    errors = []
    for name in format_names:
        try:
            return DeployTarget(name, contract, list(build_deploy_files(contract, name, _ZERO_LIMITS, directory)))
        except InputError as error:
            errors.append(error)
    raise errors[0]
