"""`load_policy` on live torch modules, against the modules themselves."""

import collections
import copy

import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.load import load_policy
from mjx_gauge.policy.network.reference_runtime import create_numpy_runtime
from mjx_gauge.policy.policy import Policy
from tests.torch_jit import script_module

torch = pytest.importorskip("torch")
nn = torch.nn

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (5, 1, 45)).astype(np.float32)


def make_mlp():
    return nn.Sequential(nn.Linear(45, 16), nn.BatchNorm1d(16), nn.ELU(), nn.Dropout(0.5), nn.Linear(16, 12))


class ExplicitLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTMCell(45, 8), nn.Linear(8, 12)

    def forward(self, obs, state):
        state = self.cell(obs, state)
        return self.head(state[0]), state


class ActorCritic(nn.Module):
    """As in rsl_rl 2, a state that starts as None. Its history is a deque, and its device is an attribute."""

    def __init__(self):
        super().__init__()
        self.rnn, self.head, self.device = nn.GRU(90, 8), nn.Linear(8, 12), "cpu"
        self.reset()

    def reset(self, dones=None):
        self.hidden, self.history = None, collections.deque([torch.ones(1, 45)] * 2, maxlen=2)

    def act_inference(self, obs):
        self.history.append(obs.to(self.device))
        output, self.hidden = self.rnn(torch.cat(list(self.history), 1)[None], self.hidden)
        return self.head(output[0])


class Memory(nn.Module):
    """As in rsl_rl 1, `reset` keeps the state's shape."""

    def __init__(self):
        super().__init__()
        self.rnn, self.hidden_states = nn.LSTM(45, 12), None

    def reset(self, dones=None):
        for tensor in self.hidden_states:
            tensor.zero_()

    def act_inference(self, obs):
        output, self.hidden_states = self.rnn(obs[None], self.hidden_states)
        return output[0]


class StepCounter(nn.Linear):
    step_count = 0

    def forward(self, obs):
        self.step_count += 1
        return super().forward(obs) * (self.step_count > 100)


class FirstFrame(nn.Linear):
    first = None

    def forward(self, obs):
        self.first = obs if self.first is None else self.first
        return super().forward(obs + self.first)


class Slicing(nn.Linear):
    def forward(self, obs):
        return super().forward(obs[:, :42])


def assert_same_actions(module, step):
    policy, params = load_policy(module, contract="go2")
    runtime = create_numpy_runtime(policy.network.graph, {k: np.asarray(v) for k, v in params["params"].items()})
    with torch.no_grad():
        expected = [step(obs)[0] for obs in torch.tensor(OBSERVATIONS)]
    np.testing.assert_allclose([runtime.step(obs[0]) for obs in OBSERVATIONS], expected, atol=1e-5)
    assert policy.get_provenance(params) == (None, None)


@pytest.mark.parametrize("convert", [nn.Module.double, script_module])
def test_module_in_training_mode_acts_as_in_evaluation_mode_and_is_unchanged(convert):
    reference = make_mlp()
    reference(torch.randn(8, 45))  # gives the batch norm statistics
    module, random_state = convert(copy.deepcopy(reference)), torch.get_rng_state()
    weights = copy.deepcopy(module.state_dict())
    assert_same_actions(module, reference.eval())
    assert module.training
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)


def test_modules_of_one_architecture_share_a_compiled_program():
    assert load_policy(make_mlp(), "go2")[0] == load_policy(make_mlp(), "go2")[0]


def test_state_argument_is_fed_back():
    module, states = ExplicitLstm(), [None]

    def step(obs):
        action, states[0] = module(obs, states[0])
        return action

    assert_same_actions(module, step)


def test_state_attributes_start_from_reset_and_stay_as_the_trainer_left_them():
    module = ActorCritic()
    reference = copy.deepcopy(module)
    module.act_inference(torch.ones(1, 45))
    hidden, module.device = module.hidden, "cuda:0"  # `hidden` is part of a backward graph
    assert_same_actions(module, reference.act_inference)
    assert module.hidden is hidden


def test_state_that_reset_leaves_at_the_batch_size_of_training_starts_from_zeros():
    module = Memory()
    reference = copy.deepcopy(module)
    module.act_inference(torch.ones(64, 45))
    assert_same_actions(module, reference.act_inference)


def test_rsl_rl_actor():
    models, tensordict = pytest.importorskip("rsl_rl.models"), pytest.importorskip("tensordict")

    def to_groups(obs):
        return tensordict.TensorDict({"policy": obs}, [len(obs)])

    batch = to_groups(torch.randn(3, 45))
    actor = models.RNNModel(batch, {"actor": ["policy"]}, "actor", 12, [8], rnn_type="lstm", rnn_hidden_dim=8)
    reference = copy.deepcopy(actor).eval()
    actor(batch)
    assert_same_actions(actor, lambda obs: reference(to_groups(obs)))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (StepCounter(45, 12), "StepCounter: Its attribute step_count changes"),
        (FirstFrame(45, 12), "other actions than its code"),
        (Slicing(42, 12), "observation of width 42"),
        (nn.Linear(48, 12), "observation of width 48"),
    ],
)
def test_module_that_would_act_otherwise_is_rejected(module, message):
    with pytest.raises(InputError, match=message):
        load_policy(module, contract="go2")


def test_module_is_directed_to_load_policy_with_a_contract():
    with pytest.raises(InputError, match="torch module, use load_policy"):
        Policy(make_mlp())
    with pytest.raises(InputError, match="needs a contract"):
        load_policy(make_mlp())
