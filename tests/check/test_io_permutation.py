import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_gauge.check.alternatives import generate_search_rounds, list_joint_orders
from mjx_gauge.check.io_permutation import permute_policy_io
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.policy import Policy
from mjx_gauge.policy.sensors import Sensors

GO2 = load_contract("go2")
ORDERS = list_joint_orders(GO2.robot)
BY_JOINT = ORDERS["hips, thighs, calves (FL FR RL RR)"]
COMPLEX_CONTRACT = dataclasses.replace(
    GO2,
    action_scale=np.linspace(0.1, 0.3, 12).tolist(),
    action_clip=[-0.8, np.linspace(0.5, 0.9, 12).tolist()],
    history={"frames": 3, "layout": "frame_major", "newest": "first"},
    observations=[
        {"term": "command", "history": {"frames": 1}},
        {"term": "joint_pos_rel", "history": {"layout": "term_major"}},
        {"term": "joint_vel", "scale": 0.05},
        "foot_force",
        "foot_position",
        "last_action",
    ],
)


def apply_recurrent(weights, observation, carry):
    action = jnp.tanh(observation @ weights + carry)
    return action, action[::-1]


def compute_targets(policy, params):
    rng, state, targets = np.random.default_rng(0), policy.initial_state(params), []
    act = jax.jit(lambda state, readings: policy.act(params, state, Sensors(**readings)))
    for _ in range(4):
        readings = dict.fromkeys(Sensors._fields)
        for name, width in {"command": 3, "joint_pos": 12, "joint_vel": 12, "foot_force": 4}.items():
            readings[name] = np.float32(rng.normal(size=width))
        decision, state = act(state, readings)
        targets.append(decision.target)
    return np.array(targets)


@pytest.mark.parametrize("keyword", ["joints hips", "value_major", "unmoved", "observed", "action", "); history"])
def test_a_permuted_policy_acts_as_under_the_other_contract(keyword):
    candidates = [candidate for search_round in generate_search_rounds(COMPLEX_CONTRACT) for candidate in search_round]
    other = [candidate.contract for candidate in candidates if keyword in candidate.description][-1]
    weights = np.float32(np.random.default_rng(1).normal(0, 0.1, (COMPLEX_CONTRACT.observation_width, 12)))
    given, direct = (
        Policy(apply_recurrent, contract, carry=np.zeros(12, np.float32)) for contract in (COMPLEX_CONTRACT, other)
    )
    expected = compute_targets(direct, weights)
    np.testing.assert_allclose(compute_targets(*permute_policy_io(given, weights, other)), expected, atol=1e-5)
    assert np.abs(compute_targets(given, weights) - expected).max() > 0.01


def test_a_permuted_policy_acts_as_under_other_scales():
    def scale_command(scale):
        terms = [dataclasses.replace(COMPLEX_CONTRACT.observations[0], scale=scale), *COMPLEX_CONTRACT.observations[1:]]
        return Policy(
            apply_recurrent, dataclasses.replace(COMPLEX_CONTRACT, observations=terms), carry=np.zeros(12, np.float32)
        )

    weights = np.float32(np.random.default_rng(1).normal(0, 0.1, (COMPLEX_CONTRACT.observation_width, 12)))
    direct = scale_command([2, -2, 0.25])
    for given in (scale_command(0.5), scale_command([1, 0, 1])):
        np.testing.assert_allclose(
            compute_targets(*permute_policy_io(given, weights, direct.contract)),
            compute_targets(direct, weights),
            atol=1e-5,
        )


def test_the_first_round_shares_one_program():
    given = Policy(apply_recurrent, COMPLEX_CONTRACT, carry=np.zeros(12, np.float32))
    contracts = [COMPLEX_CONTRACT, *(candidate.contract for candidate in generate_search_rounds(COMPLEX_CONTRACT)[0])]
    assert len(contracts) > 10
    assert len({permute_policy_io(given, None, contract)[0] for contract in contracts}) == 1


@pytest.mark.parametrize("wrong", [joints for joints in ORDERS.values() if joints != BY_JOINT])
def test_the_first_round_corrects_a_joint_order_with_or_without_permuted_lists(wrong):
    expected = GO2.reorder_joints(BY_JOINT)
    for wrong_contract in (expected.reorder_joints(wrong), dataclasses.replace(expected, joints=wrong)):
        assert expected in [candidate.contract for candidate in generate_search_rounds(wrong_contract)[0]]


def test_the_second_round_corrects_two_faults():
    expected = dataclasses.replace(GO2, history={"frames": 5, "layout": "term_major", "newest": "last"})
    history = {"frames": 5, "layout": "frame_major", "newest": "first"}
    assert expected in [
        candidate.contract
        for candidate in generate_search_rounds(
            dataclasses.replace(expected.reorder_joints(BY_JOINT), history=history)
        )[1]
    ]
