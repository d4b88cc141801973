"""Expressing any history in the one layout of Unitree's deploy programs, for a network that selects its inputs."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.observation_terms import History, Term


class ExpandedContract(NamedTuple):
    """A contract whose observation has every value of another one's."""

    contract: Contract
    indices: np.ndarray  # (the original width,) the index of each original value in the observation of `contract`


def expand_history(contract: Contract) -> ExpandedContract:
    """Replace each term's stride, lag, delay and layout by all its frames, oldest first, in one input.

    Args:
        contract: The contract of a network.

    Returns:
        The new contract, and the selection from its observation that the network has to apply first.
    """

    def get_source(term: Term) -> Term:
        return dataclasses.replace(term, input=0, history=(), delay=0, new_block=False)

    histories: dict[Term, History] = {}
    for term in contract.observations:
        history, known = contract.get_history(term), histories.get(get_source(term), History())
        frame_count = max(history.max_age + term.delay + 1, known.frames)
        # If two uses of a term differ in their fill, the result has zeros, which the Unitree formats reject.
        fills = [history.fill] * bool(history.max_age + term.delay) + [known.fill] * bool(known.max_age)
        histories[get_source(term)] = History(frame_count, "term_major", fill=max(fills, default="first_frame"))
    ends = dict(zip(histories, np.cumsum([term.width * h.frames for term, h in histories.items()]), strict=True))

    indices = []
    for group in contract.observation_groups:
        term_ends = [ends[get_source(term)] for term in group.terms]
        indices += [term_ends[i] - (age + 1) * group.terms[i].width + j for i, j, age in group.list_elements()]

    terms = tuple(dataclasses.replace(term, history=vars(history)) for term, history in histories.items())
    changes = {"history": History(), "network": None, "encoders": None, "policy_inputs": None}
    return ExpandedContract(dataclasses.replace(contract, observations=terms, **changes), np.array(indices))  # type: ignore[arg-type]
