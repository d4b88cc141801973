"""torch.export archives, against the eager modules that they were exported from."""

import copy
import io
import json
import zipfile

import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.read import read_network, source_runtime

torch = pytest.importorskip("torch")
nn = torch.nn


class EagerRuntime:
    def __init__(self, module):
        self.module = module

    def reset(self):
        self.running, self.state = copy.deepcopy(self.module), torch.zeros(1, 1, 5)

    def step(self, obs):
        if isinstance(self.module, PassedState):
            outputs = self.running(torch.tensor(obs)[None], self.state)
            self.state = outputs["h_out"]
            return outputs["actions"][0].detach().numpy()
        return self.running(torch.tensor(obs)[None])[0].detach().numpy()


class BufferedState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head, self.gain = nn.LSTM(6, 5), nn.Linear(17, 12), torch.full((12,), 0.5)
        self.register_buffer("hidden", torch.zeros(1, 1, 5))
        self.register_buffer("cell", torch.ones(1, 1, 5), persistent=False)
        self.register_buffer("history", torch.zeros(1, 2, 6))

    def forward(self, x):
        y, (self.hidden[:], self.cell[:]) = self.lstm(x[None], (self.hidden.clone(), self.cell.clone()))
        with torch.no_grad():
            self.history.copy_(torch.cat([self.history[:, 1:], x[:, None]], 1))
        return self.head(torch.cat([y[0], self.history.flatten(1)], 1)).clamp(min=-float("inf")) * self.gain


@pytest.mark.parametrize("exporter", ["export", "decomposed"])
def test_overwritten_buffers_become_the_carry(exporter, export, assert_agrees):
    module = BufferedState()
    path = export(copy.deepcopy(module), exporter)
    network, _ = assert_agrees(path, EagerRuntime(module))
    assert sorted(network.graph.carry_shapes) == [(1, 1, 5), (1, 1, 5), (1, 2, 6)]
    assert_agrees(path, source_runtime(path))


class PassedState(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRUCell(6, 5), nn.Linear(5, 12)

    def forward(self, obs, h_in):
        hidden = self.gru(obs.view(obs.shape[0], -1), h_in[0])
        return {"std": self.head(hidden).exp(), "actions": self.head(hidden), "h_out": hidden[None]}


def test_dynamic_batch_and_named_outputs_are_read(export, assert_agrees):
    module, batch = PassedState(), torch.export.Dim("batch")
    path = export(module, "export", [(3, 6), (1, 3, 5)], dynamic_shapes=({0: batch}, {1: batch}))
    assert_agrees(path, EagerRuntime(module))


class Conditional(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 12)

    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.head(x),))


def test_cond_selects_a_branch_on_each_step(export, assert_agrees):
    module = Conditional()
    path = export(module, "export")
    module.forward = lambda x: module.head(x).sin() if x.sum() > 0 else module.head(x).cos()
    assert_agrees(path, EagerRuntime(module))


def test_fixed_batch_is_rejected(export):
    with pytest.raises(InputError, match=r"action has shape \[4, 12\]"):
        read_network(export(nn.Linear(6, 12), "export", [(4, 6)]))


@pytest.mark.parametrize(
    "names",
    [
        ("serialized_exported_program.json", "serialized_state_dict.pt", "serialized_constants.pt", "version"),
        ("m/models/model.json", "m/data/weights/model.pt", "m/data/constants/model.pt", "m/archive_format"),
    ],
    ids=["torch 2.7", "torch 2.8"],
)
def test_older_layouts_with_pickled_weights_are_read(names, export, tmp_path, assert_agrees):
    module = nn.Sequential(nn.Linear(6, 8), nn.ELU(), nn.Linear(8, 12))
    with zipfile.ZipFile(export(module, "export")) as archive:
        graph = archive.read(next(name for name in archive.namelist() if name.endswith("models/model.json")))
    graph = json.loads(graph, object_hook=lambda fields: {key: fields[key] for key in fields.keys() - {"kind"}})
    torch.save(dict(module.named_parameters()), weights := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "old.pt2", "w") as archive:
        for name, content in zip(names, (json.dumps(graph), weights.getvalue(), b"", b""), strict=True):
            archive.writestr(name, content)
    assert_agrees(tmp_path / "old.pt2", EagerRuntime(module))
