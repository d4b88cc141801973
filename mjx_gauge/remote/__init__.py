"""Policies that the user hosts and the benchmark calls over HTTP. Imports JAX only after a successful pre-flight."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mjx_gauge.errors import InputError
from mjx_gauge.remote.errors import PolicyServerError, plain_errors
from mjx_gauge.remote.url import is_url

if TYPE_CHECKING:
    from mjx_gauge.policy.policy import Policy

__all__ = ["PolicyServerError", "is_url", "plain_errors", "remote_policy"]


def remote_policy(url: str, contract: Any, *, timeout: float | None = None) -> tuple[Policy, Any]:
    """Like `load_policy`, for a policy server. The server has to pass a pre-flight request first.

    Args:
        url: `http://HOST:PORT`, the base of `/act` and `/reset`.
        contract: A built-in name, a file, a mapping or a Contract. It makes the observations and applies the actions.
        timeout: For each request [s]; by default MJX_GAUGE_POLICY_TIMEOUT, or 10.

    Returns:
        The policy and its params, which identify the server.
    """
    from mjx_gauge.policy.contract import load_contract
    from mjx_gauge.remote.endpoint import Endpoint

    endpoint = Endpoint(url, timeout)
    if contract is None:
        raise InputError(f"{url} is a remote policy, so it has no contract file. Give one with --contract.")
    contract = load_contract(contract)
    endpoint.preflight(contract.observation_width, contract.action_width)
    from mjx_gauge.remote.policy import RemotePolicy

    policy = RemotePolicy(endpoint, contract)
    return policy, policy.params
