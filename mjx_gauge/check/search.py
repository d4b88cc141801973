"""Searches for a contract under which a policy passes the diagnostic episodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mjx_gauge.check.alternatives import Alternative, generate_search_rounds
from mjx_gauge.check.gait import Gait, preflight
from mjx_gauge.check.io_permutation import permute_policy_io
from mjx_gauge.check.scales import list_scale_alternatives
from mjx_gauge.gauge.diagnosis import list_axis_faults
from mjx_gauge.gauge.faults import AXES
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.policy import Policy


class Attempt(NamedTuple):
    alternative: Alternative
    gait: Gait


def run_diagnostic_episodes(policy: Policy, params: Any, contract: Contract, protocol: str) -> Gait:
    """Run `preflight` under another contract, sharing a compiled program if `permute_policy_io` can.

    Args:
        policy: Gives the network.
        params: Its weights.
        contract: The contract to test.
        protocol: `standard` or `robogauge`.

    Returns:
        The result of `preflight`.
    """
    return preflight(*permute_policy_io(policy, params, contract), protocol=protocol, contract=contract)


def try_alternatives(
    policy: Policy,
    params: Any,
    *,
    protocol: str = "standard",
    tell: Callable[[Attempt], None] = lambda attempt: None,
    gait: Gait | None = None,
) -> list[Attempt]:
    """Try other scales, then other joint orders and histories. Two of the latter only if no single change passes.

    Args:
        policy: The policy, with the contract that failed.
        params: Its weights.
        protocol: `standard` or `robogauge`.
        tell: Is called with each attempt as it ends.
        gait: The outcome under the policy's own contract, if it is already known.

    Returns:
        The alternatives that pass, of the first round in which any does, in the order of `rank_attempts`.
    """
    gait = gait or run_diagnostic_episodes(policy, params, policy.contract, protocol)
    scales = list_scale_alternatives(policy.contract, list_axis_faults(gait.diagnosis))
    for alternatives in (scales, *generate_search_rounds(policy.contract)):
        attempts = []
        for alternative in alternatives:
            outcome = run_diagnostic_episodes(policy, params, alternative.contract, protocol)
            attempts.append(Attempt(alternative, outcome))
            tell(attempts[-1])
        if passed := [attempt for attempt in attempts if attempt.gait.passed]:
            return rank_attempts(passed, policy.contract)
    return []


def rank_attempts(attempts: list[Attempt], original: Contract) -> list[Attempt]:
    """Sort by the number of changes, then by tracking error: a wrong value can also lower the error.

    Args:
        attempts: The attempts that passed.
        original: The contract that failed.

    Returns:
        `attempts`, with the smallest change first.
    """
    return sorted(attempts, key=lambda x: (_count_changes(original, x.alternative.contract), x.gait.error))


def _count_changes(original: Contract, changed: Contract) -> int:
    """Count one for each axis of a command, gravity or gyro scale, one for the joint orders and one for the history."""
    axis_count = sum(
        old_scale != new_scale
        for old, new in zip(original.observations, changed.observations, strict=True)
        if old.name in AXES
        for old_scale, new_scale in zip(old.scale, new.scale, strict=True)
    )
    old_orders, new_orders = ((x.joints, x.observation_joints or x.joints) for x in (original, changed))
    old_histories, new_histories = ([group.history for group in x.observation_groups] for x in (original, changed))
    return axis_count + (old_orders != new_orders) + (old_histories != new_histories)
