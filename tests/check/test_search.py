import dataclasses
from types import SimpleNamespace

import pytest

from mjx_gauge.check import search
from mjx_gauge.check.alternatives import Alternative, list_joint_orders
from mjx_gauge.gauge.faults import AXIS_FAULTS, COMMAND_TERM, GRAVITY_TERM, GYRO_TERM, Fault
from mjx_gauge.policy.contract import load_contract


@pytest.mark.parametrize("name", [GRAVITY_TERM, GYRO_TERM, COMMAND_TERM])
def test_the_smallest_change_ranks_above_a_lower_tracking_error(monkeypatch, name):
    expected = load_contract("go2")
    terms = [
        dataclasses.replace(term, scale=[-term.scale[0], *term.scale[1:]]) if term.name == name else term
        for term in expected.observations
    ]
    policy = SimpleNamespace(contract=dataclasses.replace(expected, observations=tuple(terms)))
    diagnosis = SimpleNamespace(axis_faults=[fault == Fault(name, "flipped", (0,)) for fault in AXIS_FAULTS])

    def run_diagnostic_episodes(policy, params, contract, protocol):
        passed = all(min(term.scale) > 0 for term in contract.observations)
        return SimpleNamespace(diagnosis=diagnosis, passed=passed, error=0.2 if contract == expected else 0.1)

    monkeypatch.setattr(search, "run_diagnostic_episodes", run_diagnostic_episodes)
    attempts = search.try_alternatives(policy, None)
    assert len(attempts) > 1
    assert attempts[0].alternative.contract == expected


def test_a_joint_order_ranks_above_a_pair_and_ties_are_sorted_by_tracking_error(bundled):
    original = load_contract("go2")
    original = dataclasses.replace(original, history=bundled[0].contract.observation_groups[-1].history)
    first, second = map(original.reorder_joints, list(list_joint_orders(original.robot).values())[-2:])
    pair = dataclasses.replace(first, history=dataclasses.replace(first.history, newest="first"))
    attempts = [
        search.Attempt(Alternative((), contract), SimpleNamespace(error=error))
        for contract, error in [(pair, 0.1), (second, 0.3), (first, 0.2)]
    ]
    assert [attempt.gait.error for attempt in search.rank_attempts(attempts, original)] == [0.2, 0.3, 0.1]
