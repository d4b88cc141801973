import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from mjx_gauge.errors import InputError
from mjx_gauge.policy.policy import Policy
from mjx_gauge.policy.sensors import Sensors

FLOAT32 = 1e-5
KERNEL = np.random.default_rng(0).normal(size=(45, 12)).astype(np.float32)
READINGS = dict.fromkeys(Sensors._fields, np.ones(3)) | {"joint_pos": np.ones(12), "joint_vel": np.ones(12)}
SENSORS = Sensors(**READINGS | {"time": 0.0, "ground_height": None})


class Net(linen.Module):
    widths: list

    @linen.compact
    def __call__(self, x):
        return linen.Dense(self.widths[0], use_bias=False, name="out")(x)


def apply_linear(params, obs, gain=1):
    return gain * obs @ params


def count_steps(params, obs, carry):
    return jnp.full(12, carry["count"]), {"count": carry["count"] + 1}


BUILDERS = {
    "function": lambda: (Policy(apply_linear), KERNEL),
    "partial": lambda: (Policy(functools.partial(apply_linear, gain=1)), KERNEL),
    "linen apply": lambda: (Policy(Net([12]).apply), {"params": {"out": {"kernel": KERNEL}}}),
    "linen module": lambda: (Policy(Net([12]), "go2_moe"), {"out": {"kernel": KERNEL}}),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_each_kind_of_network_acts_and_compiles_once(build):
    assert_acts_and_compiles_once(build)


def test_nnx_module_or_graphdef_acts_and_compiles_once():
    def net():
        return nnx.Linear(45, 12, use_bias=False, kernel_init=lambda *_: jnp.array(KERNEL), rngs=nnx.Rngs(0))

    assert_acts_and_compiles_once(lambda: (Policy(net()), net()))
    assert_acts_and_compiles_once(lambda: (Policy(nnx.graphdef(net())), nnx.state(net())))


def assert_acts_and_compiles_once(build):
    traces = []

    @functools.partial(jax.jit, static_argnums=0)
    def act(policy, params):
        traces.append(policy)
        return policy.act(params, policy.initial_state(params), SENSORS)[0]

    for policy, params in (build(), build()):
        policy.validate(params)
        output = act(policy, params)
        np.testing.assert_allclose(output.action, np.asarray(output.observation) @ KERNEL, atol=FLOAT32)
        np.testing.assert_allclose(output.target, policy.contract.robot_pose + output.action / 4, atol=FLOAT32)
    assert len(traces) == 1


def test_policies_differ_when_a_part_does():
    policies = [
        Policy(apply_linear),
        Policy(apply_linear, "go2_lab"),
        Policy(functools.partial(apply_linear, gain=2)),
        Policy(functools.partial(apply_linear, gain=3)),
        Policy(Net([12]).apply),
        Policy(Net([13]).apply),
        Policy(count_steps, carry={"count": np.zeros(())}),
        Policy(count_steps, carry={"count": np.ones(())}),
    ]
    assert len(set(policies)) == len(policies)
    assert Policy(count_steps, carry={"count": jnp.ones(2)}) == Policy(count_steps, carry={"count": jnp.ones(2)})
    assert dataclasses.replace(policies[0], contract="go2_lab", sha256="other") == policies[1]


@pytest.mark.parametrize("carry", [{"count": 5.0}, lambda params: {"count": params}])
def test_carry_is_kept_for_each_env_and_reset_by_selection(carry):
    policy, params = Policy(count_steps, carry=carry), jnp.float32(5)
    policy.validate(params)

    def run_env(resets):
        def step(state, reset):
            state = jax.tree.map(lambda new, old: jnp.where(reset, new, old), policy.initial_state(params), state)
            output, state = policy.act(params, state, SENSORS)
            return state, (output.action[0], output.observation[-1])

        return jax.lax.scan(step, policy.initial_state(params), resets)[1]

    actions, last_actions = jax.vmap(run_env)(np.array([[0, 0, 0, 0], [0, 0, 1, 0]], bool))
    assert actions.tolist() == [[5, 6, 7, 8], [5, 6, 5, 6]]
    assert last_actions.tolist() == [[0, 5, 6, 7], [0, 5, 0, 5]]


SUM = r"base_ang_vel 3 \+ projected_gravity 3 \+ command 3 \+ joint_pos_rel 12 \+ joint_vel 12 \+ last_action 12 = 45"
FUNCTION_TERM = {"extends": "go2", "observations": [{"term": lambda sensors: sensors.command, "width": 2}]}


@pytest.mark.parametrize(
    ("policy", "params", "message"),
    [
        (Policy(apply_linear), KERNEL[:40], SUM),
        (Policy(Net([12])), {"out": {"kernel": KERNEL[:40]}}, SUM),
        (Policy(apply_linear), KERNEL[:, :8], r"gives shape \(8,\)"),
        (Policy(lambda params, obs: (obs[:12], obs)), None, "gives a tuple"),
        (Policy(lambda params, obs, carry: obs[:12], carry=0.0), None, r"return \(action, carry\)"),
        (Policy(lambda params, obs, carry: (obs[:12], obs), carry=0.0), None, r"float32\[\], not float32\[45\]"),
        (Policy(apply_linear, FUNCTION_TERM), KERNEL[:2], r"width 2, but its function gives shape \(3,\)"),
    ],
)
def test_network_with_mismatched_shapes_is_rejected(policy, params, message):
    with pytest.raises(InputError, match=message):
        policy.validate(params)


def test_path_is_not_a_network():
    with pytest.raises(InputError, match="use load_policy"):
        Policy("policy.pt")
