"""Saving a live torch module in a form that the readers convert. It is the only module that imports torch."""

import contextlib
import copy
import functools
import inspect
import io
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.aten_dispatch import ExecutionError
from mjx_gauge.policy.network.graph import Shape
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.io_inference import IORoles, is_state_name, is_vector
from mjx_gauge.policy.network.reference_runtime import FLOAT32_TOLERANCE, Forward, SourceRuntime
from mjx_gauge.policy.network.torch_inputs import create_zeros, find_input_shapes, find_observation_indices
from mjx_gauge.policy.network.torch_width import find_narrowest_shapes
from mjx_gauge.policy.network.torchscript_module import RESET_METHODS

_Attributes = dict[tuple[str, str], Any]  # by the name of the submodule that owns each, and its own
_MODULE_FIELDS = {*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"}  # torch's own, and its RNNs'
_VERIFICATION_STEP_COUNT = 16


def save_module(module: Any, path: Path, options: ReadOptions) -> None:
    """Write a module as TorchScript if it is scripted, and otherwise as a `torch.export` archive.

    Args:
        module: A `torch.nn.Module`, on any device and in either mode. It is not modified.
        path: The file to write.
        options: The expected widths and the roles of its inputs.
    """
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), torch.random.fork_rng(devices=[]):
        if hasattr(module, "save_to_buffer"):
            path.write_bytes(module.save_to_buffer())
            return
        try:
            # A failed export prints its graph, and a compiled module would be compiled again for each trial.
            with contextlib.redirect_stderr(io.StringIO()), torch.compiler.set_stance("force_eager"):
                torch.export.save(_export_module(_copy_for_inference(module), options), path)
        except InputError:
            raise
        except Exception as error:  # the module's own code, and the exporter, may raise anything
            raise InputError(f"torch.export fails on it ({_describe_error(error)}).") from error


class _CopyToCpu(torch.overrides.TorchFunctionMode):
    """Makes `copy.deepcopy` detach each tensor: it rejects one from a backward graph, such as a trainer's RNN state."""

    def __torch_function__(self, function: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        if function is not torch.Tensor.__deepcopy__:
            return function(*args, **(kwargs or {}))
        return args[0].detach().to("cpu", torch.float32 if args[0].is_floating_point() else None, copy=True)


def _copy_for_inference(module: Any) -> Any:
    """Return a copy on the CPU, in float32 and evaluation mode, at the start of an episode."""
    is_parallel = isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel)
    with _CopyToCpu():
        module = copy.deepcopy(module.module if is_parallel else module)
    module.cpu().float().eval()
    for (owner, name), value in _list_attributes(module).items():
        if isinstance(value, torch.device) or (name.endswith("device") and isinstance(value, str)):
            setattr(module.get_submodule(owner), name, "cpu")
    if hasattr(module, "as_jit"):  # an actor of rsl_rl 4 or later, whose own `forward` takes a dictionary
        module = module.as_jit()
    elif hasattr(module, "get_actor_obs"):  # rsl_rl 3 concatenates a dictionary there
        module.get_actor_obs = torch.clone
    # The `reset` of rsl_rl 1 zeroes each state tensor, at the trainer's batch size, and fails on None.
    memories = [part for part in module.modules() if type(part).__name__ == "Memory" and hasattr(part, "hidden_states")]
    for memory in memories:
        memory.hidden_states = ()
    for name in RESET_METHODS:
        if callable(method := getattr(module, name, None)) and not _list_required_parameters(method):
            method()
    for memory in memories:
        memory.hidden_states = None
    return module


def _export_module(module: Any, options: ReadOptions) -> Any:
    """Return the exported program, after comparing it with `module`."""
    method = getattr(module, "act_inference", module.forward)  # the deterministic action, in rsl_rl 1 to 3
    observation_count = len(options.input_widths or [0])
    names = _list_required_parameters(method) or ["obs"]
    names += [name for name in inspect.signature(method).parameters if name not in names and is_state_name(name)]
    if not options.io:  # the inputs beyond the contract's are recurrent state
        names[observation_count:] = [f"{name}_hidden" for name in names[observation_count:]]
    has_lstm = any(isinstance(part, torch.nn.LSTM | torch.nn.LSTMCell) for part in module.modules())
    is_paired = has_lstm and len(names) == observation_count + 1  # the last argument is (h, c)
    input_names = [*names[:-1], f"{names[-1]}_0", f"{names[-1]}_1"] if is_paired else names

    def call(network: Any, *inputs: Any) -> Any:
        arguments = (*inputs[:-2], inputs[-2:]) if is_paired else inputs
        return getattr(network, "act_inference", network)(*_clone_tensors(arguments))

    shapes = _find_shapes(copy.deepcopy(module), call, input_names, options)
    generator = torch.Generator().manual_seed(0)
    steps = [[torch.randn(shape, generator=generator) for shape in shapes] for _ in range(_VERIFICATION_STEP_COUNT)]
    reference = copy.deepcopy(module)
    before = _list_attributes(reference)
    versions = {id(tensor): tensor._version for tensor in _list_tensors(before)}
    expected = _run_steps(functools.partial(call, reference), steps)
    state = _find_state(module, before, versions, _list_attributes(reference))

    wrapper = _wrap_state(module, call, state, input_names)
    program = torch.export.export(wrapper, tuple(steps[0]))
    actual = _run_steps(copy.deepcopy(program.module()), steps)
    if not torch.allclose(actual, expected, FLOAT32_TOLERANCE, FLOAT32_TOLERANCE, equal_nan=True):
        raise InputError(
            "Its exported graph gives other actions than its code. Keep its state in tensor attributes of modules, "
            "which start at their saved values, or as zeros if they are None."
        )
    return program


def _run_steps(step: Callable[..., Any], steps: Sequence[Sequence[Any]]) -> Any:
    """Return all the outputs as one vector. The seed makes any noise repeat."""
    torch.default_generator.manual_seed(0)
    return torch.cat([output.flatten().float().clone() for inputs in steps for output in _list_tensors(step(*inputs))])


def _find_shapes(module: Any, call: Callable[..., Any], names: Sequence[str], options: ReadOptions) -> list[Shape]:
    """Find the input shapes by trial, as for a TorchScript file."""
    initial_attributes = _clone_tensors(_list_attributes(module))

    def run_step(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            return [output.numpy() for output in _list_tensors(call(module, *map(torch.tensor, inputs)))]
        except Exception as error:
            raise ExecutionError(_describe_error(error)) from error

    def start_episode() -> Forward:
        torch.default_generator.manual_seed(0)
        _set_attributes(module, _clone_tensors(initial_attributes))
        return run_step

    def run_trial(shapes: Sequence[Shape]) -> list[Shape]:
        return [output.shape for output in start_episode()(create_zeros(shapes))]

    stored_shapes = [tuple(tensor.shape) for tensor in (*module.parameters(), *_list_tensors(initial_attributes))]
    shapes = find_input_shapes(run_trial, names, stored_shapes, options)
    if (options.io and options.io.unread) or all(map(is_vector, stored_shapes)):
        return shapes
    roles = IORoles(find_observation_indices(names, options.io), action=0, state=())
    return find_narrowest_shapes(
        shapes, roles.observations, lambda trial: SourceRuntime(start_episode, create_zeros(trial), roles)
    )


def _find_state(module: Any, before: _Attributes, versions: dict[int, int], after: _Attributes) -> _Attributes:
    """Return the initial value in `module` of each attribute that changed between `before` and `after` in its copy."""
    initial_attributes, state = _list_attributes(module), {}
    for key, value in after.items():
        old_leaves, leaves = pytree.tree_leaves(before.get(key)), pytree.tree_leaves(value)
        if _list_tensors(value):
            if list(map(id, old_leaves)) != list(map(id, leaves)) or any(
                tensor._version != versions[id(tensor)] for tensor in _list_tensors(value)
            ):
                shapes, initial_shapes = ([x.shape for x in _list_tensors(y)] for y in (value, before.get(key)))
                zeros = pytree.tree_map_only(torch.Tensor, torch.zeros_like, value)
                state[key] = initial_attributes[key] if shapes == initial_shapes else zeros
        elif isinstance(value, int | float) and value != getattr(module.get_submodule(key[0]), key[1], value):
            raise InputError(f"Its attribute {key[1]} changes from step to step, and is not a tensor.")
    return state


def _wrap_state(module: Any, call: Callable[..., Any], state: _Attributes, input_names: Sequence[str]) -> Any:
    """Return a module that keeps `state` in its own buffers, since an exported graph can update only those."""
    wrapper = torch.nn.Module()
    wrapper.network = module
    for index, tensor in enumerate(_list_tensors(state)):
        wrapper.register_buffer(f"state_{index}", tensor.clone())

    def forward(*inputs: Any) -> Any:
        attributes, buffers = _list_attributes(module), list(wrapper._buffers.values())
        copies = map(torch.clone, buffers)
        _set_attributes(module, attributes | pytree.tree_map_only(torch.Tensor, lambda _: next(copies), state))
        outputs, updated = call(module, *inputs), _list_attributes(module)
        _set_attributes(module, attributes)
        for buffer, value in zip(buffers, _list_tensors([updated[key] for key in state]), strict=True):
            buffer.copy_(value)
        return outputs

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in input_names]
    forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.forward = forward
    return wrapper


def _list_attributes(module: Any) -> _Attributes:
    """Return the buffers and plain attributes. Each container is a copy, which a later `append` does not change."""
    return {
        (owner, name): pytree.tree_map(lambda leaf: leaf, value)
        for owner, submodule in module.named_modules()
        for name, value in (vars(submodule) | submodule._buffers).items()
        if name not in _MODULE_FIELDS
    }


def _set_attributes(module: Any, attributes: _Attributes) -> None:
    """Make `attributes` the only ones that `_list_attributes` finds."""
    submodules = dict(module.named_modules())
    for owner, name in _list_attributes(module).keys() - attributes.keys():
        delattr(submodules[owner], name)
    for (owner, name), value in attributes.items():
        (submodules[owner]._buffers if name in submodules[owner]._buffers else vars(submodules[owner]))[name] = value


def _clone_tensors(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.clone, tree)


def _list_tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _list_required_parameters(method: Any) -> list[str]:
    parameters = inspect.signature(method).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.300}"
