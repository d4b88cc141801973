"""Emulates another joint order, history layout or scale without compiling again.

Such a contract holds the same values as the given one, at other indices. So the robot runs under the given contract,
and the network gets its observation, and gives its action, through two permutations and a factor in `params`.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.observation_terms import JOINT_TERMS, Term
from mjx_gauge.policy.policy import Policy


class ElementLabel(NamedTuple):
    term_index: int  # in `contract.observations`
    element: Any  # a joint's name, a (leg, index) pair or an index within the term
    age: int  # [control steps]


class _PermutedParams(NamedTuple):
    weights: Any
    observation_indices: np.ndarray  # (observation_width,)
    factors: np.ndarray  # (observation_width,)
    action_indices: np.ndarray  # (action_width,)


@dataclasses.dataclass(frozen=True)
class _PermutedNetwork:
    policy: Policy

    def apply(self, params: _PermutedParams, observation: Any, *carry: Any) -> Any:
        weights, observation_indices, factors, action_indices = params
        action, next_carry = self.policy.infer(weights, observation[observation_indices] * factors, *carry)
        return (action[action_indices], next_carry) if carry else action[action_indices]

    def make_carry(self, params: _PermutedParams) -> Any:
        return self.policy.initial_state(params.weights).carry


def permute_policy_io(policy: Policy, params: Any, other: Contract) -> tuple[Policy, Any]:
    """Wrap a policy so that it acts as its network would under another contract.

    Args:
        policy: The policy.
        params: Its weights.
        other: The contract to emulate.

    Returns:
        A policy and its params. The policies are equal, and so share a compiled program, for all contracts that give
        each joint the same pose, gains, scale and limits.
    """
    given, wrapper = policy.contract, _PermutedNetwork(policy)
    # No factor undoes a scale of zero, so such a term takes the other scale.
    terms = tuple(
        term if all(term.scale) else dataclasses.replace(term, scale=other_term.scale)
        for term, other_term in zip(given.observations, other.observations, strict=True)
    )
    layout = {name: getattr(given, name) for name in ("observation_joints", "history")}
    base_contract = dataclasses.replace(other.reorder_joints(given.joints), observations=terms, **layout)
    index_by_label = {label: index for index, label in enumerate(label_observation_elements(base_contract))}
    labels = label_observation_elements(other)
    observation_indices = np.array([index_by_label[label] for label in labels], np.int32)
    factors = np.array([_get_factor(base_contract, other, x.term_index, x.element) for x in labels], np.float32)
    action_indices = np.array([other.joints.index(joint) for joint in base_contract.joints], np.int32)
    carry = None if policy.carry is None else wrapper.make_carry
    return Policy(wrapper.apply, base_contract, carry=carry), _PermutedParams(
        params, observation_indices, factors, action_indices
    )


def _get_factor(base_contract: Contract, other: Contract, term_index: int, element: Any) -> float:
    """Return the ratio of an element's scale under `other` to its scale under `base_contract`."""
    scale, other_scale = (contract.observations[term_index].scale for contract in (base_contract, other))
    return 1.0 if scale == other_scale else other_scale[element] / scale[element]


def label_observation_elements(contract: Contract) -> list[ElementLabel]:
    """Return a label for each element of the observation of `contract`."""
    labels: list[ElementLabel] = []
    start = 0
    for group in contract.observation_groups:
        elements = [_list_elements(contract, term) for term in group.terms]
        labels += [ElementLabel(start + i, elements[i][j], age) for i, j, age in group.list_elements()]
        start += len(group.terms)
    return labels


def _list_elements(contract: Contract, term: Term) -> Any:
    if term.name in JOINT_TERMS:
        return contract.get_term_joints(term)
    if "legs" in dict(term.options):
        legs = contract.get_leg_order(term)
        return [(leg, index) for leg in legs for index in range(term.width // len(legs))]
    return contract.joints if term.name == "last_action" else range(term.width)
