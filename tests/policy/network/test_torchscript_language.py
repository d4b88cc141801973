"""TorchScript's statements and types, against the saved file running in torch."""

import enum
from typing import NamedTuple

import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.read import read_network
from tests.torch_jit import TorchRuntime, freeze_module, save_module, script_module

torch = pytest.importorskip("torch")
nn, Tensor = torch.nn, torch.Tensor


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 12)


class Loops(Head):
    def __init__(self):
        super().__init__()
        self.sizes, self.scales = [1, 2, 3], {"low": 0.5, "high": 2.0}

    def forward(self, x):
        parts, start = [], 0
        for index, size in enumerate(self.sizes):
            parts.insert(0, x[:, start : start + size] * self.scales["high" if index % 2 else "low"])
            start += size
        y = self.head(torch.cat(parts, 1))
        while start > 0:
            start -= 1
            if start == 4:
                continue
            if start < 2:
                break
            y = y.sin() + start / max(self.sizes) ** 0.5
        named = {f"term_{index}": y * index for index in range(5, 0, -2)}
        return named["term_3"] + len(named.keys()) + sum(self.sizes)


class Mode(enum.Enum):
    PLAIN = 1
    SQUASHED = 2


class Outputs(NamedTuple):
    std: Tensor
    action: Tensor


class Scaler:
    def __init__(self, gain: float):
        self.gain = gain

    def apply(self, x: Tensor | list[Tensor]):
        return x * self.gain if isinstance(x, Tensor) else x[0]


class Types(Head):
    def __init__(self):
        super().__init__()
        self.mode, self.device = Mode.SQUASHED, torch.device("cpu")

    def forward(self, x, gain: float | None = None):
        with torch.no_grad():
            y = Scaler(2.0 if gain is None else gain).apply(self.head(x.to(self.device)))
        y = torch.jit._async.wait(torch.jit._async.fork(torch.tanh, y)) if self.mode == Mode.SQUASHED else y
        return Outputs(y.exp(), y * self.mode.value).action


class CustomState(Head):
    def __init__(self):
        super().__init__()
        self.head, self.weight = None, torch.randn(6, 12)

    @torch.jit.export
    def __getstate__(self):
        return self.weight.t(), self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.weight, self.training = state[0].t(), state[1]
        self.head, self._is_full_backward_hook = None, None

    def forward(self, x):
        return x @ self.weight


def double_input(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (2 * inputs[0],)


def square_output(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output * output


class Hooks(Head):
    def __init__(self):
        super().__init__()
        self.register_forward_pre_hook(double_input)
        self.register_forward_hook(square_output)
        self.head.register_forward_hook(square_output)

    def forward(self, x):
        return self.head(x)


class DataAssertion(Head):
    def forward(self, x):
        assert not torch.isnan(x).any(), "NaN in the observation"
        return self.head(x)


class TransformerStack(Head):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
        self.decoder, self.attention = (
            nn.TransformerDecoderLayer(4, 2, 8),
            nn.MultiheadAttention(4, 2, batch_first=True),
        )
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(3))

    def forward(self, x):
        tokens = self.encoder(self.head(x).view(1, 3, 4), self.mask)
        tokens, weights = self.attention(tokens, tokens, tokens)
        assert weights is not None
        tokens = (weights @ tokens).transpose(0, 1)
        return self.decoder(tokens, tokens, self.mask).view(1, 12)


class ListHistory(Head):
    def __init__(self):
        super().__init__()
        self.frames = [torch.zeros(1, 6)] * 3
        self.lstm = nn.LSTM(6, 8, proj_size=6, bias=False)

    def forward(self, x):
        self.frames.pop(0)
        self.frames.append(x)
        return self.head(self.lstm(torch.stack(self.frames))[0][-1])


class SharedBuffer(Head):
    def __init__(self):
        super().__init__()
        self.history = torch.zeros(3, 6)
        self.oldest = self.history[0]

    def forward(self, x):
        self.history.copy_(torch.cat([self.history[1:], x]))
        return self.head(self.oldest + x)


@pytest.mark.parametrize(
    "module", [Loops, Types, CustomState, Hooks, DataAssertion, TransformerStack, ListHistory, SharedBuffer]
)
def test_scripted_module_matches_torch(module, export, assert_agrees):
    torch.manual_seed(0)
    path = export(module())
    assert_agrees(path, TorchRuntime(path))


@pytest.mark.parametrize("module", [Loops, TransformerStack])
def test_frozen_module_matches_torch(module, tmp_path, assert_agrees):
    path = save_module(freeze_module(script_module(module())), tmp_path / "policy.pt")
    assert_agrees(path, TorchRuntime(path))


class RingBuffer(Head):
    def __init__(self):
        super().__init__()
        self.history, self.index = torch.zeros(4, 6), torch.zeros((), dtype=torch.long)

    def forward(self, x):
        start = int(self.index)
        self.history[start : start + 1] = x
        self.index = (self.index + 1) % 4
        return self.head(self.history.sum(0))


class UnsupportedInPlace(Head):
    def forward(self, x):
        y = self.head(x)
        y[:, :3].polygamma_(1)
        return y


class UnsupportedAction(Head):
    def forward(self, x):
        return self.head(x).cummax(1)[0], self.head(x).exp()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (RingBuffer, "aten::slice"),
        (UnsupportedInPlace, "aten::polygamma_"),
        (UnsupportedAction, "which of the network's"),
    ],
)
def test_unsupported_operation_never_gives_other_actions(module, message, export):
    with pytest.raises(InputError, match=message):
        read_network(export(module()))
