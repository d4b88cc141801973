"""Checkpoints in each of rsl_rl's layouts, against the torch modules that they were saved from."""

import hashlib

import numpy as np
import pytest
import yaml

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.read import hash_policy_files, list_policy_files, read_network, source_runtime

torch = pytest.importorskip("torch")
nn = torch.nn


class Actor:
    def __init__(self, recurrent=None, normalised=True, activation=nn.ELU, outputs=12):
        torch.manual_seed(0)
        self.rnn = recurrent and recurrent(6, 6, 2)
        self.mlp = nn.Sequential(nn.Linear(6, 8), activation(), nn.Linear(8, 7), activation(), nn.Linear(7, outputs))
        std = torch.rand(1, 6) + 0.1
        self.statistics = {"_mean": torch.randn(1, 6), "_var": std**2, "_std": std, "count": torch.tensor(9)}
        self.statistics = self.statistics if normalised else {}

    def weights(self, mlp, rnn, normaliser=None):
        parts = {mlp: self.mlp.state_dict(), rnn: self.rnn and self.rnn.state_dict()}
        parts |= {normaliser: self.statistics} if normaliser else {}
        return {f"{prefix}.{key}": tensor for prefix, part in parts.items() for key, tensor in (part or {}).items()}

    def reset(self):
        self.memory = None

    def step(self, obs):
        x = torch.tensor(obs)[None]
        if self.statistics:
            x = (x - self.statistics["_mean"]) / (self.statistics["_std"] + 0.01)
        if self.rnn:
            x, self.memory = self.rnn(x, self.memory)
        return self.mlp(x)[0, :12].detach().numpy()


TRAINING = {"std": torch.ones(12), "critic.0.weight": torch.ones(1, 9), "memory_c.rnn.weight_ih_l0": torch.ones(4, 9)}
LAYOUTS = {
    "2": lambda actor: {
        "model_state_dict": actor.weights("actor", "memory_a.rnn") | TRAINING,
        "obs_norm_state_dict": actor.statistics,
        "privileged_obs_norm_state_dict": {"_mean": torch.ones(1, 9)},
    },
    "3": lambda actor: {"model_state_dict": actor.weights("actor", "memory_a.rnn", "actor_obs_normalizer") | TRAINING},
    "3 distilled": lambda actor: {
        "model_state_dict": actor.weights("student", "memory_s.rnn", "student_obs_normalizer")
        | {"teacher.0.weight": torch.ones(1, 9)}
    },
    "4": lambda actor: {
        "actor_state_dict": actor.weights("mlp", "rnn.rnn", "obs_normalizer")
        | {"distribution.log_std_param": torch.ones(12)},
        "critic_state_dict": {"mlp.0.weight": torch.ones(1, 9)},
    },
    "4 distilled": lambda actor: {
        "student_state_dict": actor.weights("mlp", "rnn.rnn", "obs_normalizer"),
        "teacher_state_dict": {"mlp.0.weight": torch.ones(1, 9)},
    },
    "bare": lambda actor: actor.weights("actor", "memory_a.rnn", "actor_obs_normalizer") | TRAINING,
}


@pytest.fixture
def save(tmp_path):
    def write(checkpoint, **options):
        torch.save(checkpoint, tmp_path / "model.pt", **options)
        return tmp_path / "model.pt"

    return write


@pytest.mark.parametrize(
    ("layout", "recurrent", "normalised"),
    [*((layout, nn.LSTM, True) for layout in LAYOUTS), ("2", None, False), ("3", None, True), ("4", nn.GRU, False)],
)
def test_each_checkpoint_layout_is_read(layout, recurrent, normalised, save, assert_agrees):
    actor = Actor(recurrent, normalised)
    assert_agrees(save(LAYOUTS[layout](actor)), actor, activation="elu")


@pytest.mark.parametrize(("name", "module"), [("lrelu", nn.LeakyReLU), ("swish", nn.SiLU), ("selu", nn.SELU)])
def test_contract_gives_the_activation(name, module, save, assert_agrees):
    actor = Actor(nn.GRU, activation=module)
    path = save(LAYOUTS["3"](actor), _use_new_zipfile_serialization=False)
    assert_agrees(path, actor, activation=name)
    assert_agrees(path, source_runtime(path, activation=name), activation=name)
    with pytest.raises(InputError, match="Add the one it was trained with to the contract"):
        read_network(path)
    with pytest.raises(InputError, match=r"Unknown activation 'tan'\. Did you mean 'tanh'"):
        read_network(path, activation="tan")


def test_output_activation_follows_the_last_layer(save, assert_agrees):
    actor = Actor(activation=nn.CELU)
    actor.mlp.append(nn.Tanh())
    assert_agrees(save(LAYOUTS["3"](actor)), actor, activation="crelu", output_activation="tanh")


def write_agent_config(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.dump(content))  # with Python's tuple tags, as Isaac Lab writes it
    return path


@pytest.mark.parametrize(
    ("layout", "name", "config"),
    [
        ("3", "params/agent.yaml", {"policy": {"activation": "crelu", "last_activation": "tanh"}}),
        (
            "2",
            "agent.yaml",
            {"policy": {"activation": "crelu", "output_activation": "Tanh", "actor_hidden_dims": (8, 7)}},
        ),
        (
            "4",
            "agent.yaml",
            {"policy": {}, "actor": {"activation": "celu", "network_cfg": {"last_activation": "tanh"}}},
        ),
        (
            "4 distilled",
            "agent.yaml",
            {"student": {"activation": "celu", "last_activation": "tanh"}, "teacher": {"activation": "relu"}},
        ),
    ],
)
def test_agent_config_gives_both_activations(layout, name, config, save, tmp_path, assert_agrees):
    actor = Actor(activation=nn.CELU)
    path, config_path = save(LAYOUTS[layout](actor)), write_agent_config(tmp_path / name, config)
    assert_agrees(path, actor, output_activation="identity")
    actor.mlp.append(nn.Tanh())
    assert_agrees(path, actor)
    assert_agrees(path, actor, activation="celu")
    assert list_policy_files(path) == (path, [path, config_path])


def test_agent_config_of_the_same_run_replaces_the_elu_of_built_in_contracts(save, tmp_path, assert_agrees, caplog):
    actor = Actor(activation=nn.Tanh)
    path = save(LAYOUTS["3"](actor))
    write_agent_config(tmp_path / "agent.yaml", {"policy": {"activation": "tanh"}})
    assert_agrees(path, actor, activation="elu", cache=tmp_path / "cache")
    read_network(path, activation="elu", cache=tmp_path / "cache")
    assert caplog.text.count("tanh from") == 2
    write_agent_config(tmp_path / "agent.yaml", {"policy": {"activation": "tanh", "actor_hidden_dims": [3]}})
    assert_agrees(save(LAYOUTS["3"](actor := Actor())), actor, activation="elu")


def test_the_contracts_action_width_tells_a_mean_from_a_mean_and_a_deviation(save):
    weights = {"actor.0.weight": torch.ones(24, 6), "actor.0.bias": torch.ones(24)}
    path = save({"model_state_dict": weights})
    assert [read_network(path, activation="elu", action_width=n)[0].action_width for n in (12, 24)] == [12, 24]


def test_edited_agent_config_changes_the_digest_and_the_cached_network(save, tmp_path, assert_agrees):
    actor, config_path = Actor(), tmp_path / "agent.yaml"
    path = save(LAYOUTS["3"](actor))
    write_agent_config(config_path, {"policy": {"activation": "elu", "last_activation": None}})
    assert_agrees(path, actor, cache=tmp_path / "cache")
    file_digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert hash_policy_files(path) == file_digest
    write_agent_config(config_path, {"policy": {"activation": "elu", "last_activation": "sigmoid"}})
    actor.mlp.append(nn.Sigmoid())
    assert_agrees(path, actor, cache=tmp_path / "cache")
    assert hash_policy_files(path) != file_digest


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"activation": "elu", "actor_hidden_dims": [512, 256]}, r"another run.*\[512, 256\].*\[8, 7\]"),
        ({"activation": "elu", "last_activation": "tan"}, "Unknown output_activation 'tan'"),
        ({"activation": "elu", "last_activation": True}, "last_activation must be the name of an activation"),
        ({"activation": "elu", "distribution_cfg": {"class_name": "my.Flow"}}, "distribution Flow"),
    ],
)
def test_unusable_agent_config_is_rejected(section, message, save, tmp_path):
    write_agent_config(tmp_path / "agent.yaml", {"policy": section})
    with pytest.raises(InputError, match=message):
        read_network(save(LAYOUTS["3"](Actor())))


class DistributionMean(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x):
        first, second = x.unflatten(-1, (2, 12)).unbind(-2)
        if self.name == "BetaDistribution":
            return 5 * torch.distributions.Beta(*(nn.functional.softplus(y) + 1 for y in (first, second))).mean - 2
        return 2.5 * first.tanh() + 0.5 if self.name == "SquashedGaussianDistribution" else first


@pytest.mark.parametrize(
    "name", ["BetaDistribution", "SquashedGaussianDistribution", "HeteroscedasticGaussianDistribution"]
)
def test_action_is_the_mean_of_the_configured_distribution(name, save, tmp_path, assert_agrees):
    actor = Actor(outputs=24)
    weights = actor.weights("mlp", "rnn.rnn", "obs_normalizer")
    if name == "SquashedGaussianDistribution":
        weights |= {"distribution.range_scale": torch.tensor(2.5), "distribution.range_offset": torch.tensor(0.5)}
    distribution = {"class_name": name, "action_range": (-2.0, 3.0)}
    write_agent_config(tmp_path / "agent.yaml", {"actor": {"activation": "elu", "distribution_cfg": distribution}})
    actor.mlp.append(DistributionMean(name))
    assert_agrees(save({"actor_state_dict": weights}), actor)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_weights_of_any_float_type_and_layout_are_read(dtype, save, assert_agrees):
    actor = Actor(normalised=False)
    actor.mlp.to(dtype).float()
    weights = {
        key: nn.Parameter(tensor.to(dtype).t().contiguous().t()) for key, tensor in actor.mlp.state_dict().items()
    }
    assert_agrees(save({f"actor.{key}": tensor for key, tensor in weights.items()}), actor, activation="elu")


def test_state_dependent_std_is_omitted(save, assert_agrees):
    actor = Actor(outputs=24)
    assert_agrees(save(LAYOUTS["3 distilled"](actor)), actor, activation="elu")
    with pytest.raises(InputError, match="Gaussian or a Beta"):
        read_network(save(LAYOUTS["4 distilled"](actor)), activation="elu")


class FileCreatingPickle:
    """Unpickling this would create a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return np.save, (str(self.path), [1])


def test_pickled_objects_beside_the_weights_are_not_run(save, tmp_path, assert_agrees):
    actor = Actor()
    extras = {
        "amp_normalizer": FileCreatingPickle(tmp_path / "ran.npy"),
        "infos": {"reward": np.float32(1), "all": np.ones(3)},
    }
    assert_agrees(save(LAYOUTS["3"](actor) | extras), actor, activation="elu")
    assert not (tmp_path / "ran.npy").exists()


@pytest.mark.parametrize(
    ("inside", "sibling_entries", "message"),
    [
        ({"estimator.0.weight": torch.ones(3, 6)}, {}, r"unused: estimator\.0\.weight"),
        ({"actor.1.weight": torch.ones(8)}, {}, r"unused: actor\.1\.weight"),
        ({}, {"obs_norm_state_dict": {"_mean": torch.ones(1, 6)}}, r"unused: obs_norm_state_dict\._mean"),
        ({}, {"obs_normalizer": np.ones(6)}, "unused: obs_normalizer"),
        ({"actor.2.weight": torch.ones(7, 5)}, {}, "do not fit one another"),
    ],
)
def test_weights_that_the_actor_would_not_use_are_rejected(inside, sibling_entries, message, save):
    checkpoint = LAYOUTS["3"](Actor()) | sibling_entries
    checkpoint["model_state_dict"] |= inside
    with pytest.raises(InputError, match=message):
        read_network(save(checkpoint), activation="elu")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (nn.Sequential(nn.Linear(2, 2)), r"pickle of a whole nn\.Module"),
        ({"fc1.weight": torch.ones(2, 2)}, r"no rsl_rl actor in it; it holds fc1\.weight"),
        (torch.ones(3), "not an rsl_rl checkpoint"),
    ],
)
def test_other_torch_files_are_named(content, message, save):
    with pytest.raises(InputError, match=message):
        read_network(save(content), activation="elu")
