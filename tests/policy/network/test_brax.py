"""Checkpoints laid out as Brax's PPO saves them, against the Flax modules that they were saved from."""

import json
import pickle

import flax
import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from mjx_gauge import load_policy
from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.read import hash_policy_files, read_network, source_runtime


class MLP(nn.Module):
    sizes: tuple
    activation: str

    @nn.compact
    def __call__(self, x):
        for i, size in enumerate(self.sizes):
            x = nn.Dense(size, name=f"hidden_{i}")(getattr(nn, self.activation)(x) if i else x)
        return x


class WithDeviation(nn.Module):
    activation: str

    @nn.compact
    def __call__(self, x):
        self.param("std_param", nn.initializers.ones, 12)
        return nn.Dense(12)(getattr(nn, self.activation)(MLP((5, 5), self.activation)(x)))


class Trained:
    def __init__(self, seed=0, normalised=True, keyed=True, activation="silu", **options):
        rng = np.random.default_rng(seed)
        self.normalised, self.keyed, self.options = normalised, keyed, {"activation": activation, **options}
        self.squashed = options.get("distribution_type") != "normal"
        self.module = MLP((5,) * 11 + (24,), activation) if self.squashed else WithDeviation(activation)
        shapes = jax.eval_shape(self.module.init, jax.random.key(0), np.zeros(6, np.float32))
        self.policy = jax.tree.map(lambda leaf: rng.uniform(-1, 1, leaf.shape).astype(np.float32), shapes)
        self.mean, self.std = rng.uniform(0.5, 2, (2, 6)).astype(np.float32)

    def save(self, directory):
        def statistic(array):
            return {"privileged_state": np.ones(9), "state": array} if self.keyed else array

        normaliser = {"mean": statistic(self.mean), "std": statistic(self.std), "count": {"hi": 0, "lo": 5}}
        ocp.PyTreeCheckpointer().save(directory, (normaliser, jax.device_put(self.policy), {"params": np.ones(1)}))
        config = {"normalize_observations": self.normalised, "network_factory_kwargs": self.options}
        (directory / "ppo_network_config.json").write_text(json.dumps(config))
        return directory

    def reset(self):
        pass

    def step(self, obs):
        y = self.module.apply(self.policy, (obs - self.mean) / self.std if self.normalised else obs)
        if limit := self.options.get("mean_clip_scale"):
            return limit * y / (1 + abs(y))
        return np.tanh(y[:12]) if self.squashed else y


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalised": False, "activation": "gelu"},
        {"keyed": False, "distribution_type": "normal", "activation": "elu"},
        {"distribution_type": "normal", "mean_clip_scale": 3.0},
    ],
)
def test_matches_flax(options, tmp_path, assert_agrees):
    trained = Trained(**options)
    assert_agrees(trained.save(tmp_path / "000000000100"), trained)
    assert source_runtime(tmp_path) is None


def test_directory_of_checkpoints_gives_the_latest(tmp_path, assert_agrees):
    first_checkpoint, last_checkpoint = Trained(seed=1), Trained(seed=2)
    first_checkpoint.save(tmp_path / "900")
    last_checkpoint.save(tmp_path / "1000")
    assert_agrees(tmp_path, last_checkpoint)
    assert hash_policy_files(tmp_path) == hash_policy_files(tmp_path / "1000") != hash_policy_files(tmp_path / "900")


def test_unknown_weights_and_a_missing_config_are_rejected(tmp_path):
    trained = Trained()
    trained.policy["params"]["LayerNorm_0"] = {"scale": np.ones(5)}
    directory = trained.save(tmp_path / "1")
    with pytest.raises(InputError, match="unused: LayerNorm_0"):
        read_network(directory)
    (directory / "ppo_network_config.json").unlink()
    with pytest.raises(InputError, match=r"without Brax's ppo_network_config\.json"):
        read_network(directory)


@flax.struct.dataclass
class RunningStatisticsState:
    mean: object
    std: object
    count: object


@flax.struct.dataclass
class NetworkParams:
    policy: object
    value: object


PICKLE_LAYOUTS = {
    "tuple": lambda normaliser, policy: (normaliser, policy, {"params": np.ones(1)}),
    "frozen": lambda normaliser, policy: (normaliser, flax.core.freeze(policy)),
    "dataclass": lambda normaliser, policy: (normaliser, NetworkParams(policy, None)),
    "dictionary": lambda normaliser, policy: {"normalizer_params": normaliser, "policy_params": policy},
}


def save_pickle(trained, path, layout="tuple", protocol=4, convert_array=jax.device_put):
    mean, std = (
        {"state": x, "privileged_state": np.ones(9)} if trained.keyed else x for x in (trained.mean, trained.std)
    )
    trees = jax.tree.map(convert_array, (RunningStatisticsState(mean, std, np.float32(5)), trained.policy))
    path.write_bytes(pickle.dumps(PICKLE_LAYOUTS[layout](*trees), protocol))
    return path


@pytest.mark.parametrize(
    ("layout", "protocol", "convert_array", "options"),
    [
        ("tuple", 4, jax.device_put, {}),
        ("tuple", 5, np.asfortranarray, {"distribution_type": "normal", "activation": "elu"}),
        ("frozen", 2, np.asfortranarray, {"keyed": False}),
        ("dataclass", 5, jax.device_put, {}),
        ("dictionary", 3, np.float64, {"activation": "relu"}),
    ],
)
def test_parameter_pickle_matches_flax(layout, protocol, convert_array, options, tmp_path, assert_agrees):
    trained = Trained(**options)
    path = save_pickle(trained, tmp_path / "params", layout, protocol, convert_array)
    assert_agrees(path, trained, activation=trained.options["activation"], normalize_observations=True)


def test_pickle_takes_its_settings_from_the_network_config(tmp_path, assert_agrees):
    trained = Trained(normalised=False, activation="tanh")
    path = save_pickle(trained, tmp_path / "params.pkl")
    with pytest.raises(InputError, match="does not store its activation"):
        read_network(path)
    digest = hash_policy_files(path)
    config = {"normalize_observations": False, "network_factory_kwargs": {"activation": "tanh"}}
    (tmp_path / "ppo_network_config.json").write_text(json.dumps(config))
    assert_agrees(path, trained)
    assert_agrees(path, trained, activation="elu")  # as in a built-in contract
    assert hash_policy_files(path) != digest


def test_pickle_is_not_assumed_to_be_normalised(tmp_path, assert_agrees):
    trained = Trained(normalised=False)
    path = save_pickle(trained, tmp_path / "params.pkl")
    contract = {"extends": "go2", "observations": ["command", "base_ang_vel"], "activation": "swish"}
    with pytest.raises(InputError, match="such as `normalize_observations: true`"):
        load_policy(path, contract)
    policy, params = load_policy(path, contract | {"normalize_observations": False})
    obs = np.linspace(-1, 1, 6, dtype=np.float32)
    np.testing.assert_allclose(policy.infer(params, obs, ())[0], trained.step(obs), atol=1e-5)
    assert policy.contract.to_dict()["normalize_observations"] is False

    trained.mean, trained.std, trained.keyed = np.zeros(6), np.ones(6), False
    assert_agrees(save_pickle(trained, path), trained, activation="swish")
