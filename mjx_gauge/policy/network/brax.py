"""Reading Brax's checkpoints and parameter pickles, which MuJoCo Playground also writes, without Brax."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError, make_unknown_name_error
from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import layers
from mjx_gauge.policy.network.formats import BRAX_CONFIG_FILE
from mjx_gauge.policy.network.graph import Graph, Weights
from mjx_gauge.policy.network.graph_builder import build_graph
from mjx_gauge.policy.network.inert_pickle import PickledObject, decode_numpy_array, is_numpy_array, load_pickle
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.limits import (
    charge_array,
    charge_work,
    limit_forward_work,
    reject_malformed,
    validate_depth,
)
from mjx_gauge.policy.network.orbax_tree import restore_tree
from mjx_gauge.policy.network.symbolic import SymbolicArray, make_constant, make_placeholder

# By the names of Flax's functions, whose gelu is the approximate one.
_ACTIVATIONS: dict[str, Callable[[SymbolicArray], SymbolicArray]] = {
    **f.ACTIVATIONS,
    "gelu": lambda x: f.gelu(x, "tanh"),
    "hard_sigmoid": f.hard_sigmoid,
    **dict.fromkeys(("hard_silu", "hard_swish"), f.hard_swish),
    "hard_tanh": lambda x: f.clip(x, -1, 1),
    "relu6": lambda x: f.clip(x, 0, 6),
    "soft_sign": f.softsign,
}
_STD_PARAMETER_NAMES = {"std_param", "std_logparam", "Dense_1"}


def read_checkpoint(directory: Path) -> tuple[Graph, Weights]:
    """Convert the Orbax checkpoint in `directory`."""
    if (config := _read_config(directory)) is None:
        raise InputError(
            f"It is an Orbax checkpoint without Brax's {BRAX_CONFIG_FILE}, so its activation and normalising are "
            'unknown. For a PPO policy, add that file, as in {"normalize_observations": true, '
            '"network_factory_kwargs": {"activation": "swish", "policy_obs_key": "state"}}.'
        )
    tree = restore_tree(directory)
    with reject_malformed("checkpoint of Brax's standard PPO network"):
        return _build_policy_graph(config, normalizer=tree[0], policy=dict(tree[1]["params"]))


def read_pickle(path: Path, options: ReadOptions) -> tuple[Graph, Weights]:
    """Convert the parameters that `brax.io.model.save_params` wrote to `path`, with the settings in `options`."""
    content = path.read_bytes()
    with reject_malformed("pickle of Brax's standard network"), limit_forward_work(len(content)):
        normalizer, policy = _find_parameters(_decode_tree(load_pickle(io.BytesIO(content))))
        return _build_policy_graph(_complete_config(path, options, normalizer, policy), normalizer, policy)


def _complete_config(
    path: Path, options: ReadOptions, normalizer: dict[str, Any], policy: dict[str, Any]
) -> dict[str, Any]:
    """Return the network config, with the contract's settings. Raises if neither gives a required one."""
    config = _read_config(path.parent) or {}
    factory_options = config.get("network_factory_kwargs", {})
    saved_activation = _parse_activation(factory_options) if "network_factory_kwargs" in config else None
    activation = options.select_activation(saved_activation, path.with_name(BRAX_CONFIG_FILE))
    is_normalized = options.normalize_observations
    if is_normalized is None:
        is_normalized = config.get("normalize_observations", False if _is_identity(normalizer) else None)
    missing_lines = ["`activation: swish` (PPO's default)"] * (activation is None)
    missing_lines += ["`normalize_observations: true` (as in Playground) or `false`"] * (is_normalized is None)
    if missing_lines:
        raise InputError(
            "A Brax parameter pickle does not store its activation, nor whether training applied its normaliser, "
            "whose statistics Brax updates either way. Add the values from training to the contract, such as "
            f"{' and '.join(missing_lines)}, or keep {BRAX_CONFIG_FILE} beside it."
        )
    overrides = {"activation": activation, "distribution_type": "normal" if "MLP_0" in policy else "tanh_normal"}
    return {"normalize_observations": is_normalized, "network_factory_kwargs": factory_options | overrides}


def _is_identity(normalizer: dict[str, Any]) -> bool:
    """Return whether the statistics have their initial values, so that applying them changes nothing."""
    means, stds = (x.values() if isinstance(x, dict) else [x] for x in (normalizer["mean"], normalizer["std"]))
    return all(np.all(mean == 0) for mean in means) and all(np.all(std == 1) for std in stds)


def _parse_activation(factory_options: dict[str, Any]) -> str:
    """Older versions of Brax wrote the function's repr, or left the default out."""
    name = factory_options.get("activation", "swish")
    return next((word for word in name.replace("<", " ").split() if word in _ACTIVATIONS), name)


def _read_config(directory: Path) -> dict[str, Any] | None:
    try:
        return json.loads((directory / BRAX_CONFIG_FILE).read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {BRAX_CONFIG_FILE}: {error}.") from error


def _decode_tree(pickled: Any, depth: int = 0) -> Any:
    """Nested dictionaries and lists of arrays. A dataclass becomes the dictionary of its fields."""
    charge_work()
    validate_depth(depth)
    match pickled:
        case PickledObject() if is_numpy_array(pickled):
            return decode_numpy_array(pickled)
        case PickledObject(name, (dict() as entries,)) if name.endswith(".FrozenDict"):
            return _decode_tree(entries, depth + 1)
        case PickledObject(state=dict() as fields):
            return _decode_tree(fields, depth + 1)
        case dict():
            return {key: _decode_tree(value, depth + 1) for key, value in pickled.items()}
        case list() | tuple():
            return [_decode_tree(value, depth + 1) for value in pickled]
    return None


def _find_parameters(tree: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the normaliser's statistics and the policy's layers from any layout of Brax or Playground."""
    match tree:
        case [
            {"mean": _} as normalizer,
            {"params": dict() as policy} | {"policy": {"params": dict() as policy}},
            *_,
        ] | {"normalizer_params": {"mean": _} as normalizer, "policy_params": {"params": dict() as policy}}:
            return normalizer, policy
    raise InputError(
        "It is a Python pickle, but not of Brax's (normalizer, policy) parameters. No code in a pickle is run, so "
        "export the policy to ONNX."
    )


def _build_policy_graph(
    config: dict[str, Any], normalizer: dict[str, Any], policy: dict[str, Any]
) -> tuple[Graph, Weights]:
    options = config["network_factory_kwargs"]
    if (name := _parse_activation(options)) not in _ACTIVATIONS:
        raise make_unknown_name_error("activation", name, _ACTIVATIONS)
    has_tanh_output = {"tanh_normal": True, "normal": False}[options.get("distribution_type", "tanh_normal")]

    hidden = policy if has_tanh_output else dict(policy.pop("MLP_0"))
    dense_layers = [hidden.pop("hidden_0")]
    while f"hidden_{len(dense_layers)}" in hidden:
        dense_layers.append(hidden.pop(f"hidden_{len(dense_layers)}"))
    if not has_tanh_output:
        dense_layers.append(policy.pop("Dense_0"))
    if unused := sorted({*hidden, *policy} - (set() if has_tanh_output else _STD_PARAMETER_NAMES)):
        raise InputError(
            f"The policy has weights that Brax's standard network would leave unused: {', '.join(unused[:6])}."
        )

    charge_array(input_shape := dense_layers[0]["kernel"].shape[:1])
    x = obs = make_placeholder(np.zeros(input_shape))
    if config["normalize_observations"]:  # the statistics are saved either way
        mean, std = normalizer["mean"], normalizer["std"]
        if isinstance(mean, dict):
            key = options.get("policy_obs_key", next(iter(mean)) if len(mean) == 1 else "state")
            mean, std = mean[key], std[key]
        x = (x - make_constant(mean)) / make_constant(std)
    for i, layer in enumerate(dense_layers):
        x = _ACTIVATIONS[name](x) if i else x
        x = layers.matmul(x, make_constant(layer["kernel"])) + make_constant(layer["bias"])
    if has_tanh_output:
        x = f.tanh(x[: x.size // 2])
    elif options.get("mean_clip_scale") is not None:
        x = f.softsign(x) * options["mean_clip_scale"]
    return build_graph([obs], x)
