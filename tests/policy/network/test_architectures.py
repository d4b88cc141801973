"""Networks of each kind that locomotion uses, through each exporter, against the eager torch module."""

import copy
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mjx_gauge.policy.network.read import read_network, source_runtime
from tests.torch_jit import save_module

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

WIDTH = 24


class Eager:
    def __init__(self, module):
        self.module = module

    def reset(self):
        self.running = copy.deepcopy(self.module)

    def step(self, obs):
        return self.running(torch.tensor(obs)[None]).detach().numpy().ravel().copy()


def randomize_norm_layers(module):
    """Fresh norm layers are the identity, which would hide a lost weight."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else tensor.uniform_(-0.5, 0.5)
    return module.eval()


ACTIVATIONS = [
    *(nn.ELU(), nn.ELU(0.5), nn.SELU(), nn.CELU(0.7), nn.ReLU(inplace=True), nn.LeakyReLU(0.2), nn.PReLU()),
    *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Tanh(), nn.Sigmoid(), nn.Softplus(2.0), nn.Softsign()),
    *(nn.Hardtanh(), nn.ReLU6(), nn.Hardswish(), nn.Hardsigmoid(), nn.LogSigmoid(), nn.Softmax(-1), nn.LogSoftmax(-1)),
]


class Activations(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.activations = nn.Linear(WIDTH, 8), nn.ModuleList(copy.deepcopy(ACTIVATIONS))

    def forward(self, x):
        y = 4 * self.wide(x)
        return torch.cat([activation(y.clone()) for activation in self.activations] + [F.glu(y)], -1)


class Arithmetic(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(WIDTH, 6)

    def forward(self, obs):
        x = self.first(obs)
        a, b = x.chunk(2, -1)
        parts = [
            F.normalize(x, dim=-1),
            x.norm(p=1, dim=-1, keepdim=True),
            (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True),
            torch.where(a > b, a.sin(), b.cos()) * (a < 0).float(),
            torch.atan2(a, b),
            (1 - a).abs().sqrt() + b.pow(3) + torch.rsqrt(a * a + 1),
            torch.maximum(a, b).clamp(-0.2, 0.3) + x.max(-1, keepdim=True)[0],
            torch.nan_to_num(torch.log(x), 0.5),
            torch.remainder(x, 0.3),
            x.masked_fill(x > 0, 2.0).cumsum(-1),
            x.flip(-1) + x.roll(2, -1) + a.repeat(1, 2) + a.repeat_interleave(2, dim=1),
            F.pad(x, [1, 2], value=0.5),
            torch.stack([a, b], -1).flatten(1)[:, 1::2],
            obs[:, [3, 1, 20]],
            torch.cross(a, b, dim=-1) + x.logsumexp(-1, keepdim=True) + (a * a + 1).log2(),
            torch.einsum("bi,bj->bij", a, b).flatten(1),
        ]
        return torch.cat(parts, -1)


class Writes(nn.Module):
    """Assignments through views, as code that reorders joints has."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(WIDTH, 12)
        self.register_buffer("order", torch.tensor([3, 4, 5, 0, 1, 2]))

    def forward(self, obs):
        x = self.first(obs)
        out = torch.zeros(1, 16)
        out[:, 2:8] = x[:, self.order]
        out[:, 8:] = x[:, 4:]
        out[:, 1::3] *= 2
        out[:, self.order] = x[:, 6:]
        return out


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(
            nn.Conv1d(2, 6, 3, padding=2, dilation=2),
            nn.BatchNorm1d(6),
            nn.MaxPool1d(3, 1, 1),
            nn.Conv1d(6, 4, 4, stride=2, groups=2),
            nn.GroupNorm(2, 4),
            nn.AvgPool1d(2, 1, 1, count_include_pad=False),
            nn.Conv1d(4, 4, 3, padding=1, padding_mode="replicate", bias=False),
            nn.InstanceNorm1d(4, affine=True),
            nn.Flatten(),
        )
        self.map = nn.Sequential(nn.Conv2d(1, 3, (2, 3), (1, 2), (1, 0)), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))

    def forward(self, x):
        return torch.cat([self.time(x.view(1, 12, 2).permute(0, 2, 1)), self.map(x.view(1, 1, 4, 6)).flatten(1)], 1)


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(10, 4, batch_first=True)
        self.rnn = nn.RNN(4, 3, batch_first=True)

    def forward(self, x):
        y, (_, cell) = self.lstm(x.view(1, 4, 6))
        return torch.cat([self.rnn(self.gru(y)[0])[0][:, -1], cell.view(1, -1)], 1)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.MultiheadAttention(8, 2, batch_first=True)
        self.early = nn.TransformerEncoderLayer(8, 2, 6, batch_first=True, norm_first=True, activation="gelu")
        self.late = nn.TransformerEncoderLayer(8, 4, 6, batch_first=True)

    def forward(self, obs):
        x = obs.view(1, 3, 8)
        future = torch.ones(3, 3).triu(1) > 0
        x = self.attend(x, x, x, attn_mask=future, need_weights=False)[0] + x
        x = self.late(self.early(x, src_mask=future))
        heads = x.view(1, 3, 2, 4).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).flatten(1)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.hidden = nn.Linear(WIDTH, 4), nn.Linear(WIDTH, 20)
        self.grouped, self.codes = nn.Conv1d(20, 12, 1, groups=4), nn.Embedding(4, 3)
        self.stacked = nn.Parameter(torch.randn(4, 3, WIDTH))

    def forward(self, x):
        logits = self.gate(x)
        experts = self.grouped(self.hidden(x).unsqueeze(-1)).view(1, 4, 3)
        experts = experts + torch.einsum("eoi,bi->beo", self.stacked, x)
        top, chosen = logits.topk(2, -1)
        sparse = torch.zeros_like(logits).scatter(1, chosen, top.softmax(-1))
        selected = experts.gather(1, chosen.unsqueeze(-1).expand(1, 2, 3)).sum(1)
        best = logits.argmax(-1)
        hard = F.one_hot(best, 4).float()
        return torch.cat(
            [torch.bmm(sparse[:, None], experts)[:, 0], selected, self.codes(best), experts[0][best], hard], 1
        )


ARCHITECTURES = [Activations, Arithmetic, Writes, Convolutions, Sequences, Transformer, Experts]


@pytest.mark.parametrize("exporter", ["script", "trace", "export", "decomposed", "onnx", "dynamo"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture_matches_torch(architecture, exporter, export, assert_agrees):
    torch.manual_seed(0)
    module = randomize_norm_layers(architecture())
    assert_agrees(export(module, exporter, [(1, WIDTH)]), Eager(module), input_widths=(WIDTH,))


@pytest.mark.parametrize("architecture", [Activations, Convolutions])
def test_older_opset_with_a_dynamic_batch(architecture, export, assert_agrees):
    torch.manual_seed(1)
    module = randomize_norm_layers(architecture())
    options = {"opset_version": 12, "input_names": ["obs"], "dynamic_axes": {"obs": {0: "batch"}}}
    assert_agrees(export(module, "onnx", [(1, WIDTH)], **options), Eager(module))


@st.composite
def small_networks(draw):
    torch.manual_seed(draw(st.integers(0, 2**16)))
    first = width = draw(st.integers(2, 9))
    layers = []
    for _ in range(draw(st.integers(1, 3))):
        channels, length = draw(st.integers(1, 3)), draw(st.integers(3, 6))
        layers.append(nn.Linear(width, channels * length, bias=draw(st.booleans())))
        width = channels * length
        if draw(st.booleans()):
            kernel, stride, padding = draw(st.integers(1, 3)), draw(st.integers(1, 2)), draw(st.integers(0, 2))
            groups = draw(st.sampled_from([1, channels]))
            convolution = nn.Conv1d(channels, 3 * channels, kernel, stride, padding, groups=groups)
            layers += [nn.Unflatten(1, (channels, length)), convolution, nn.Flatten()]
            width = 3 * channels * ((length + 2 * padding - kernel) // stride + 1)
        layers.append(draw(st.sampled_from([nn.Identity, nn.LayerNorm, nn.BatchNorm1d]))(width))
        layers.append(copy.deepcopy(draw(st.sampled_from(ACTIVATIONS))))
    return first, randomize_norm_layers(nn.Sequential(*layers, nn.Linear(width, 12)))


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(small_networks())
def test_random_networks_match_torch_through_both_formats(assert_agrees, case):
    pytest.importorskip("onnx")
    width, module = case
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        scripted, exported = Path(directory, "policy.pt"), Path(directory, "policy.onnx")
        save_module(module, scripted)
        torch.onnx.export(module, (torch.zeros(1, width),), exported, dynamo=False)
        for path in (scripted, exported):
            network, _ = assert_agrees(path, Eager(module))
            assert network.input_widths == (width,)


class Codebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = nn.Parameter(torch.randn(30, 6))

    def forward(self, x):
        distances = torch.cdist(x, self.codes)
        return torch.cat([self.codes[distances.argmin(-1)], distances], 1)


def test_codebook_matches_torch(export, assert_agrees):
    torch.manual_seed(0)
    module = Codebook()
    assert_agrees(export(module), Eager(module))


class History(nn.Module):
    """State of every sort: a replaced attribute, a buffer shifted in place, a counter, and one that starts at 1."""

    def __init__(self):
        super().__init__()
        self.replaced = self.alias = torch.zeros(1, 2, 6)
        self.register_buffer("shifted", torch.zeros(1, 3, 6))
        self.register_buffer("steps", torch.zeros(1, dtype=torch.long))
        self.register_buffer("fresh", torch.ones(1, dtype=torch.bool))
        self.head = nn.Linear(42, 12)

    def forward(self, x):
        self.replaced = torch.cat([self.replaced[:, 1:], x[:, None]], 1)
        self.alias = 0.5 * self.alias + x
        self.shifted[:, :-1] = self.shifted[:, 1:].clone()
        self.shifted[:, -1] = x
        self.shifted.copy_(torch.where(self.fresh, x, self.shifted))
        self.fresh.fill_(False)
        self.steps += 1
        features = torch.cat([self.replaced, self.alias, self.shifted], 1).flatten(1)
        return self.head(features) + torch.sin(0.3 * self.steps)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(6, 5, 2), nn.GRUCell(5, 12)
        self.memory = (torch.zeros(2, 1, 5), torch.zeros(2, 1, 5))
        self.register_buffer("hidden", torch.full((1, 12), 0.25))

    def forward(self, x):
        y, self.memory = self.lstm(x[None], self.memory)
        self.hidden[:] = self.gru(y[0], self.hidden.clone())
        return self.hidden.clone()


@pytest.mark.parametrize("architecture", [History, Recurrent])
def test_state_inside_a_module_becomes_the_carry(architecture, export, assert_agrees):
    torch.manual_seed(0)
    module = architecture()
    network, params = assert_agrees(export(module), Eager(module))
    assert len(network.initial_carry(params)) == {History: 5, Recurrent: 3}[architecture]


class Variational(nn.Module):
    def __init__(self, noisy):
        super().__init__()
        torch.manual_seed(0)
        self.noisy, self.mean, self.log_variance = noisy, nn.Linear(6, 12), nn.Linear(6, 12)

    def forward(self, x):
        mean = self.mean(x)
        if self.noisy:
            return mean + torch.randn_like(mean) * torch.exp(0.5 * self.log_variance(x))
        return mean


@pytest.mark.parametrize("exporter", ["script", "trace", "export", "onnx"])
def test_network_that_samples_runs_at_its_mean(exporter, export, assert_agrees):
    path = export(Variational(noisy=True), exporter)
    assert_agrees(path, Eager(Variational(noisy=False)))
    assert_agrees(path, source_runtime(path))


def test_dropout_saved_in_training_mode_is_off(export, assert_agrees):
    module = nn.Sequential(nn.Linear(6, 12), nn.Dropout(0.3))
    for path in [export(module, exporter) for exporter in ("script", "trace")]:
        assert_agrees(path, Eager(module.eval()))


def test_nan_weights_give_nan_actions(export):
    module = nn.Sequential(nn.Linear(6, 4), nn.ELU(), nn.ReLU(), nn.Linear(4, 12))
    module[0].bias.data[0] = np.nan
    network, params = read_network(export(module))
    assert np.isnan(network.apply(params, np.zeros(6), ())[0]).all()
