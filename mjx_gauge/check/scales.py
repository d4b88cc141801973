"""Contracts with other scales for the command, gravity and the gyro. Imports no JAX."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mjx_gauge.check.alternatives import Alternative
from mjx_gauge.gauge.faults import AXES, COMMAND_TERM, GRAVITY_TERM, GYRO_TERM, Fault
from mjx_gauge.policy.contract import Contract

# Those of Isaac Lab, legged_gym and unitree_rl_lab.
COMMON_SCALES = {
    COMMAND_TERM: ((1, 1, 1), (2, 2, 0.25)),
    GRAVITY_TERM: ((1, 1, 1),),
    GYRO_TERM: ((1, 1, 1), (0.25, 0.25, 0.25), (0.2, 0.2, 0.2)),
}


def list_scale_alternatives(contract: Contract, faults: Sequence[Fault]) -> list[Alternative]:
    """List the scales that may repair a contract.

    Args:
        contract: The contract that failed.
        faults: The axis faults that were found under it.

    Returns:
        The contract with every flipped axis negated, and then that one and `contract` with one term at a usual scale.
    """
    given = {term.name: np.array(term.scale) for term in contract.observations if term.name in AXES}
    negated = {name: scale.copy() for name, scale in given.items()}
    for fault in faults:
        if fault.kind == "flipped" and fault.term in negated:
            negated[fault.term][list(fault.axes)] *= -1
    common_changes = [{name: np.array(scale, float)} for name in given for scale in COMMON_SCALES[name]]
    alternatives = {}
    for scales in (negated, *(base | change for base in (negated, given) for change in common_changes)):
        changed = {name: (scale + 0.0).tolist() for name, scale in scales.items() if (scale != given[name]).any()}
        terms = [dataclasses.replace(term, scale=changed.get(term.name, term.scale)) for term in contract.observations]
        changes = tuple(f"{name} scale [{', '.join(f'{x:g}' for x in scale)}]" for name, scale in changed.items())
        if changes:
            alternatives[changes] = Alternative(changes, dataclasses.replace(contract, observations=tuple(terms)))
    return list(alternatives.values())
