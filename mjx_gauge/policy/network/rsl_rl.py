"""Reading rsl_rl's training checkpoints, which hold weights and no graph.

The actor is an optional normaliser, an optional LSTM or GRU, an MLP, and the mean of its action distribution.
"""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError, make_unknown_name_error, quote_value
from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import indexing, layers
from mjx_gauge.policy.network.agent_config import AGENT_CONFIG_FILES, AgentConfig, read_agent_config
from mjx_gauge.policy.network.graph import Graph, Weights
from mjx_gauge.policy.network.graph_builder import State, build_graph
from mjx_gauge.policy.network.inert_pickle import PickledObject
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.limits import charge_work, limit_forward_work, reject_malformed
from mjx_gauge.policy.network.symbolic import SymbolicArray, make_placeholder
from mjx_gauge.policy.network.torch_archive import TensorDecoder, is_pickled_tensor, load_checkpoint

NORMALIZER_EPS = 0.01  # rsl_rl's; it is not in the file

# By the names that training configs use. In rsl_rl, crelu is CELU, not the concatenated ReLU.
_ACTIVATIONS = f.ACTIVATIONS | {"crelu": f.celu, "lrelu": f.leaky_relu, "identity": lambda x: x}
_SECTIONS = ("actor_state_dict", "student_state_dict", "model_state_dict")
# The prefixes of the (MLP, recurrent layers, normaliser): from version 4, then PPO's and distillation's before it.
_LAYOUTS = (
    ("mlp.", "rnn.rnn.", "obs_normalizer."),
    ("actor.", "memory_a.rnn.", "actor_obs_normalizer."),
    ("student.", "memory_s.rnn.", "student_obs_normalizer."),
)
_GAUSSIAN, _HETEROSCEDASTIC = "GaussianDistribution", "HeteroscedasticGaussianDistribution"
_SQUASHED, _BETA = "SquashedGaussianDistribution", "BetaDistribution"
_NOISE = re.compile(r"(distribution\.)?(log_)?std(_param)?$")
_TRAINING_ONLY = re.compile(r"(critic|teacher|privileged_obs|value|reward|amp_|discriminator|memory_c\.|memory_t\.)")
_ACTOR_SIDE = re.compile("norm|estimator|encoder|adapt|vae")
_RECURRENT_PARTS = ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
_EXPORT = "Export the policy to TorchScript, torch.export or ONNX, which store the graph."


@dataclasses.dataclass(frozen=True)
class _Actor:
    normalizer: list[SymbolicArray]  # mean and standard deviation, or empty
    recurrent: list[list[SymbolicArray]]  # for each layer, _RECURRENT_PARTS
    dense: list[list[SymbolicArray]]  # for each layer, weight and bias
    output_range: list[SymbolicArray]  # the scale and offset of a squashed Gaussian, or empty
    has_std_parameter: bool
    has_distribution_module: bool  # as from version 4 on


def read_checkpoint(path: Path, options: ReadOptions) -> tuple[Graph, Weights]:
    """Convert the actor in the checkpoint at `path`, with the settings in `options` and in its agent config."""
    content = path.read_bytes()
    with reject_malformed("PyTorch checkpoint"), limit_forward_work(len(content)):
        actor = _find_actor(*load_checkpoint(content))
        config = _complete_config(read_agent_config(path), actor, options)
        first_weight = (actor.recurrent or actor.dense)[0][0]
        obs = make_placeholder(np.zeros(first_weight.shape[-1]))
        try:
            return build_graph([obs], *_build_actor(actor, config, obs))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"The actor's layers do not fit one another ({error}). {_EXPORT}") from error


def _complete_config(config: AgentConfig, actor: _Actor, options: ReadOptions) -> AgentConfig:
    """Return `config` with the contract's activations and a distribution. Raises if a required value is absent."""
    hidden_sizes = [bias.size for _, bias in actor.dense[:-1]]
    is_other_run = config.hidden_sizes and -1 not in config.hidden_sizes and config.hidden_sizes != hidden_sizes
    if is_other_run and (not options.activation or (config.output_activation and not options.output_activation)):
        raise InputError(
            f"{config.path} is from another run: its actor has the hidden sizes {quote_value(config.hidden_sizes)}, "
            f"but the checkpoint's has {hidden_sizes}. Give `activation` and `output_activation` in the contract."
        )
    config = dataclasses.replace(
        config,
        activation=options.select_activation(None if is_other_run else config.activation, config.path),
        output_activation=options.output_activation or config.output_activation or "identity",
        distribution=_find_distribution(actor, config, options.action_width),
    )
    if config.activation is None:
        raise InputError(
            "An rsl_rl checkpoint does not store its activation. Add the one it was trained with to the contract, as "
            f"in `activation: elu`, or keep the run's {AGENT_CONFIG_FILES[0]} beside the checkpoint."
        )
    for key, name in (("activation", config.activation), ("output_activation", config.output_activation)):
        if name not in _ACTIVATIONS:
            raise make_unknown_name_error(key, name, _ACTIVATIONS)
    return config


def _find_distribution(actor: _Actor, config: AgentConfig, action_width: int | None) -> str:
    if actor.output_range:
        return _SQUASHED
    if config.distribution not in (None, _GAUSSIAN, _HETEROSCEDASTIC, _BETA):
        raise InputError(f"{config.path} names the distribution {config.distribution}, which is not known. {_EXPORT}")
    if config.distribution and not actor.has_std_parameter:
        return config.distribution
    if actor.has_std_parameter or actor.dense[-1][1].size / 2 != action_width:
        return _GAUSSIAN
    if actor.has_distribution_module:
        raise InputError(
            "The actor gives two numbers for each joint, and the checkpoint does not say whether they describe a "
            f"Gaussian or a Beta distribution. Keep the run's {AGENT_CONFIG_FILES[0]} beside it. {_EXPORT}"
        )
    return _HETEROSCEDASTIC  # state_dependent_std, before version 4


def _build_actor(actor: _Actor, config: AgentConfig, x: SymbolicArray) -> tuple[SymbolicArray, list[State]]:
    states: list[State] = []
    if actor.normalizer:
        mean, std = (statistic.reshape(x.size) for statistic in actor.normalizer)
        x = (x - mean) / (std + NORMALIZER_EPS)
    for input_weight, input_bias, weight, bias in actor.recurrent:
        is_lstm = weight.shape[0] == 4 * weight.shape[1]
        before = [make_placeholder(np.zeros(weight.shape[1])) for _ in range(1 + is_lstm)]
        cell = layers.RecurrentCell("lstm" if is_lstm else "gru", input_weight, weight, input_bias, bias)
        after = cell.step(x, before)
        x, states = after[0], [*states, *map(State, before[::-1], after[::-1])]
    for index, layer in enumerate(actor.dense):
        x = layers.linear(_ACTIVATIONS[str(config.activation)](x) if index else x, *layer)
    x = _ACTIVATIONS[str(config.output_activation)](x)
    if config.distribution == _GAUSSIAN:
        return x, states
    first, second = indexing.split(x.reshape(2, -1), [1, 1], 0)
    if config.distribution == _SQUASHED:
        return layers.affine(f.tanh(first), *actor.output_range), states
    if config.distribution == _BETA:
        low, high = map(float, config.action_range or (-1, 1))
        alpha, beta = f.softplus(first) + 1, f.softplus(second) + 1
        return alpha / (alpha + beta) * (high - low) + low, states
    return first, states


def _get_entries(section: Any) -> Mapping[Any, Any]:
    """Return the items of a dictionary or of a subclass of it; none for any other object."""
    return section.items if isinstance(section, PickledObject) else section if isinstance(section, dict) else {}


def _list_tensors(section: Any) -> dict[str, Any]:
    charge_work(16 * len(entries := _get_entries(section)))
    return {str(key): value for key, value in entries.items() if is_pickled_tensor(value)}


def _is_blank(entry: Any) -> bool:
    return entry is None or entry is False or (isinstance(entry, dict) and not entry)


def _find_actor(content: Any, decoder: TensorDecoder) -> _Actor:
    if isinstance(content, PickledObject) and isinstance(content.state, dict) and "_modules" in content.state:
        raise InputError(f"It is a pickle of a whole nn.Module, whose code is not in the file. {_EXPORT}")
    if not (checkpoint := _get_entries(content)):
        raise InputError(f"It holds one pickled object or tensor, not an rsl_rl checkpoint. {_EXPORT}")
    section = next((name for name in _SECTIONS if name in checkpoint), None)
    weights = _list_tensors(checkpoint[section] if section else checkpoint)
    layout = next((layout for layout in _LAYOUTS if f"{layout[0]}0.weight" in weights), None)
    if layout is None:
        keys = ", ".join(map(str, list(weights or checkpoint)[:8]))
        raise InputError(f"It is a PyTorch file with no rsl_rl actor in it; it holds {keys}. {_EXPORT}")

    def pop_weights(*names: str) -> list[SymbolicArray]:
        """Remove and return the named tensors, if all are there."""
        if not all(name in weights for name in names):
            return []
        return [decoder.decode(weights.pop(name)).value.cast("f") for name in names]

    mlp, rnn, prefix = layout
    # Version 2 keeps the normaliser outside the model, and forks keep estimators and encoders there.
    for name, other in checkpoint.items() if section else ():
        if _ACTOR_SIDE.search(str(name)) and "optim" not in name and not _is_blank(other):
            weights |= {f"{name}.{key}": tensor for key, tensor in _list_tensors(other).items()} or {name: None}
    prefix = prefix if f"{prefix}_mean" in weights else "obs_norm_state_dict."
    if normalizer := pop_weights(f"{prefix}_mean", f"{prefix}_std"):
        weights.pop(f"{prefix}_var", None)
        weights.pop(f"{prefix}count", None)
    recurrent: list[list[SymbolicArray]] = []
    while layer := pop_weights(*(f"{rnn}{part}_l{len(recurrent)}" for part in _RECURRENT_PARTS)):
        recurrent.append(layer)
    dense: list[list[SymbolicArray]] = []
    while layer := pop_weights(f"{mlp}{2 * len(dense)}.weight", f"{mlp}{2 * len(dense)}.bias"):
        dense.append(layer)
    output_range = pop_weights("distribution.range_scale", "distribution.range_offset")
    if unused := [key for key in weights if not _NOISE.match(key) and not _TRAINING_ONLY.match(key)]:
        raise InputError(
            f"The checkpoint has weights that a plain rsl_rl actor would leave unused: {', '.join(unused[:6])}"
            f"{', ...' if len(unused) > 6 else ''}. {_EXPORT}"
        )
    if not dense or any(weight.ndim != 2 for weight, _ in dense):
        raise InputError(f"The actor has layers other than linear ones. {_EXPORT}")
    return _Actor(normalizer, recurrent, dense, output_range, any(map(_NOISE.match, weights)), mlp == "mlp.")
