import shutil

import chex
import jax
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.load import load_policy
from mjx_gauge.policy.network import read
from mjx_gauge.policy.network.io import NetworkIO
from mjx_gauge.policy.network.read import read_network, source_runtime
from tests.torch_jit import freeze_module, script_module

torch = pytest.importorskip("torch")
nn, Tensor = torch.nn, torch.Tensor

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Head(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.head = nn.Linear(width, 12)


class Normalised(Head):
    """Runs on a width of 1 too, by broadcasting; and no weight has its true width, 13."""

    def __init__(self):
        super().__init__(31)
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return self.head(torch.cat([x * self.gain, x, x[:, :5]], 1))


class Unbatched(Head):
    def forward(self, x):
        return self.head(torch.cat([x[:3], x], 0))


class Frames(Head):
    def __init__(self):
        super().__init__(8)
        self.encode = nn.Conv1d(7, 4, 4)

    def forward(self, x):
        return self.head(self.encode(x.transpose(1, 2)).flatten(1))


class TwoInputs(Head):
    def __init__(self):
        super().__init__(9)
        self.encode = nn.Linear(20, 4)

    def forward(self, obs, history, deterministic: bool = True):
        return self.head(torch.cat([obs, self.encode(history)], 1))


class Sliced(Head):
    def forward(self, x):
        return self.head(x[:, :6])


class SlicedFromBothEnds(Head):
    def forward(self, x):
        return self.head(x[:, :6] + x[:, -6:] + torch.randn(1, 6))


class SkipsItsMiddle(Head):
    def forward(self, x):
        return self.head(torch.cat([x[:, :3], x[:, 8:11]], 1))


class HandWritten(nn.Module):
    def forward(self, x):
        return 0.1 * x[:, 2:14]


class Untrained(Sliced):
    def __init__(self):
        super().__init__()
        nn.init.zeros_(self.head.weight)


@pytest.mark.parametrize(
    ("module", "hint", "widths"),
    [
        (Sliced, (9,), (6,)),
        (SlicedFromBothEnds, (15,), (12,)),
        (SlicedFromBothEnds, (12,), (12,)),
        (SkipsItsMiddle, (11,), (11,)),
        (SkipsItsMiddle, (14,), (11,)),
        (HandWritten, (20,), (20,)),
        (Untrained, (9,), (9,)),
        (Normalised, None, (13,)),
        (Normalised, (31,), (13,)),
        (Unbatched, None, (3,)),
        (Frames, (35,), (35,)),
        (Frames, None, (35,)),
        (TwoInputs, (5, 20), (5, 20)),
        (TwoInputs, (6, 20), (5, 20)),
        (TwoInputs, None, (5, 20)),
    ],
)
def test_input_widths_are_found(module, hint, widths, export):
    assert read_network(export(module()), input_widths=hint)[0].input_widths == widths


def test_network_unread_allows_unused_inputs(export):
    module, contract = Sliced(), load_contract({"extends": "go2", "network": {"unread": True}})
    with pytest.raises(InputError, match=r"width 6, but contract go2 gives .* = 45"):
        load_policy(export(module), "go2")
    policy, params = load_policy(export(module), load_contract(contract.to_dict()))
    action, _ = policy.infer(params, np.ones(45, np.float32), ())
    np.testing.assert_allclose(action, module(torch.ones(1, 45)).detach()[0], atol=1e-6)


class PassedState(Head):
    def __init__(self):
        super().__init__(5)
        self.lstm = nn.LSTM(6, 5, 2)

    def forward(self, obs, hidden: tuple[Tensor, Tensor]):
        y, hidden = self.lstm(obs[None], hidden)
        return self.head(y[0]), hidden


class Threaded:
    def __init__(self, module):
        self.module = module

    def reset(self):
        self.hidden = (torch.zeros(2, 1, 5), torch.zeros(2, 1, 5))

    def step(self, obs):
        action, self.hidden = self.module(torch.tensor(obs)[None], self.hidden)
        return action[0].detach().numpy()


def test_state_passed_as_arguments_is_fed_back(export, assert_agrees):
    module = PassedState()
    path = export(module)
    assert_agrees(path, Threaded(module))
    assert_agrees(path, Threaded(module), io=NetworkIO(("obs",), 0, (("hidden.0", 1), (2, "output_2"))))
    assert_agrees(path, source_runtime(path))


class SavedMidEpisode(Head):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((1, 6), 9.0))

    def forward(self, x):
        self.total += x
        return self.head(self.total)

    @torch.jit.export
    def reset(self):
        self.total.fill_(0.5)


def test_initial_carry_is_what_reset_gives(export):
    network, params = read_network(export(SavedMidEpisode()))
    np.testing.assert_array_equal(network.initial_carry(params), np.full((1, 1, 6), 0.5))


class OnGpu(Head):
    def forward(self, x):
        return self.head(x + torch.ones(1, 6, device="cuda:0"))


def test_recorded_gpu_device_is_ignored(export):
    module = OnGpu()
    network, params = read_network(export(module))
    expected = module.head(torch.ones(6)).detach()
    np.testing.assert_allclose(network.apply(params, np.zeros(6), ())[0], expected, atol=1e-6)


def test_frozen_module_converts(tmp_path, assert_agrees):
    scripted = script_module(nn.Sequential(nn.Linear(7, 5), nn.ELU(), nn.Linear(5, 12)).eval())
    scripted.save(str(tmp_path / "plain.pt"))
    freeze_module(scripted).save(str(tmp_path / "frozen.pt"))
    assert_agrees(tmp_path / "frozen.pt", source_runtime(tmp_path / "plain.pt"))


def test_checkpoints_of_one_architecture_share_a_compile(export):
    chex.clear_trace_counter()

    @jax.jit(static_argnums=0)
    @chex.assert_max_traces(n=1)
    def act(network, params):
        return network.apply(params, np.ones(6), ())[0]

    def build(activation):
        return nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 4), activation, nn.Linear(4, 12)).eval()

    first, second = build(nn.ELU()), build(nn.ELU())
    second[0].running_mean += 1
    actions = [act(*read_network(export(module))) for module in (first, second)]
    np.testing.assert_allclose(actions[1], second(torch.ones(1, 6)).detach()[0], atol=1e-6)
    assert read_network(export(build(nn.Tanh())))[0] != read_network(export(first))[0]


def test_export_that_is_overwritten_meanwhile_is_not_cached_as_the_old_one(export, tmp_path, monkeypatch):
    old, new = nn.Linear(6, 12), nn.Linear(6, 12)
    first, second = export(old), export(new)
    path, real = shutil.copy(first, tmp_path / "exported.pt"), read._open_program

    def open_late(*arguments):  # importing torch takes seconds
        shutil.copy(second, tmp_path / "next.pt").replace(path)
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="changed while it was being read"):
        patch.setattr(read, "_open_program", open_late)
        read_network(path, cache=tmp_path / "cache")
    network, params = read_network(first, cache=tmp_path / "cache")
    np.testing.assert_allclose(network.apply(params, np.ones(6), ())[0], old(torch.ones(6)).detach(), atol=1e-6)


class WithDiagnostics(Head):
    def __init__(self):
        super().__init__()
        self.critic = nn.Linear(6, 1)

    def forward(self, x):
        return torch.lgamma(self.critic(x)), self.head(x)


def test_dead_nodes_are_removed(export):
    _, params = read_network(export(WithDiagnostics()))
    assert sorted(leaf.size for leaf in jax.tree.leaves(params)) == [12, 72]


class Exotic(Head):
    def forward(self, x):
        return torch.lgamma(self.head(x))


class Branching(Head):
    def forward(self, x):
        return self.head(x) if x.max() < 100 else -self.head(x)


class Counting(Head):
    def __init__(self):
        super().__init__()
        self.steps = 0

    def forward(self, x):
        self.steps += 1
        return self.head(x) * self.steps


class Listing(Head):
    def forward(self, x):
        numbers: list[list[float]] = x.tolist()
        return self.head(x) * numbers[0][0]


class MeanAndDeviation(Head):
    def forward(self, x):
        return self.head(x), self.head(x).exp()


class Failing(Head):
    def forward(self, x):
        assert x.dim() == 7, "needs an image"
        return self.head(x)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Exotic, "cannot be converted: aten::lgamma"),
        (Branching, "into a Python value"),
        (Counting, "attribute steps changes"),
        (Listing, "aten::tolist"),
        (MeanAndDeviation, "which of the network's outputs is the action"),
        (Failing, "Found no input shapes.*needs an image"),
    ],
)
def test_unsupported_model_is_rejected(module, message, export):
    with pytest.raises(InputError, match=message):
        read_network(export(module()))
