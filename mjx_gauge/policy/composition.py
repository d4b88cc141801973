"""Reading the networks that a contract names as one: the policy's own file, and its encoders if it has any."""

from __future__ import annotations

import hashlib
import itertools
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.network.graph import Graph, Node
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.io_inference import IORoles
from mjx_gauge.policy.network.read import hash_policy_files, read_network, source_runtime
from mjx_gauge.policy.network.reference_runtime import Forward, SourceRuntime
from mjx_gauge.policy.network_spec import (
    CHECKPOINT_SETTINGS,
    OBSERVATION,
    Inputs,
    NetworkSettings,
    Segment,
    list_observation_sources,
)

if TYPE_CHECKING:
    from mjx_gauge.policy.network.module import Network, Params


class _Stage(NamedTuple):
    """One file of a policy."""

    name: str  # of its output; empty for the policy's own file
    path: Path
    options: dict[str, Any]  # keyword arguments of `read_network`
    segments: list[Segment]  # its inputs end to end, with absolute bounds in the observation or an encoder's output
    graph: Graph
    weights: Mapping[str, Any]


def get_encoder_path(policy_path: Path, file: str) -> Path:
    """Return the path of an encoder, whose `file` is relative to the directory that contains the policy."""
    path = Path(os.path.abspath(policy_path)).parent / file
    if not os.path.exists(path):
        raise InputError(f"The encoder {path} does not exist. Its `file` is relative to the policy's directory.")
    return path


def compute_policy_sha256(path: Path, contract: Contract) -> str:
    """Compute the SHA-256 that identifies a policy's weights.

    Args:
        path: The policy's own file or directory.
        contract: Its contract, which names any other files.

    Returns:
        `hash_policy_files(path)` without encoders. With them, the SHA-256 of one line for each file's SHA-256: the
        policy's own, then the encoders' in order.
    """
    if not contract.encoders:
        return hash_policy_files(path)
    paths = [path, *(get_encoder_path(path, encoder.file) for encoder in contract.encoders)]
    return hashlib.sha256("".join(f"{hash_policy_files(file)}\n" for file in paths).encode()).hexdigest()


def read_policy_network(path: Path, contract: Contract, cache: Path | None = None) -> tuple[Network, Params]:
    """Convert all the files of a policy to one network.

    Args:
        path: The policy's own file or directory.
        contract: Its contract.
        cache: As for `read_network`.

    Returns:
        The network from the contract's observation to the action, and its parameters.
    """
    if not contract.policy_inputs:
        return read_network(path, **_get_options(contract, contract.input_widths), cache=cache)
    stages = _read_stages(path, contract, cache)
    graph = _merge_graphs(stages, contract.input_widths)
    arrays = [stage.weights[name] for stage in stages for name in stage.graph.carry_names]
    arrays += [stage.weights[name] for stage in stages for name in stage.graph.weight_names]

    from mjx_gauge.policy.network.module import Network

    return Network(graph), {"params": dict(zip(graph.parameter_shapes, arrays, strict=True))}


def read_module_network(module: Any, contract: Contract) -> tuple[Network, Params]:
    """As `read_policy_network`, for a live torch `module` and its `contract`."""
    from mjx_gauge.policy.network.live_module import save_module

    if contract.policy_inputs:
        raise InputError("encoders and policy_inputs connect files. Give a torch module that calls its own encoders.")
    with tempfile.TemporaryDirectory() as directory:
        path, name = Path(directory, "policy.pt2"), f"The torch module {type(module).__name__}"
        try:
            save_module(module, path, ReadOptions(**_get_options(contract, contract.input_widths)))
            return read_policy_network(path, contract)
        except InputError as error:
            raise InputError(f"{name}: {str(error).removeprefix(f'{path}: ')}") from error


def open_source_runtime(path: Path, contract: Contract) -> SourceRuntime | None:
    """Open all the files of a policy in their source runtimes, as the reference for `read_policy_network`.

    Args:
        path: The policy's own file or directory.
        contract: Its contract.

    Returns:
        The runtime, or None if one of the files has none.
    """
    if not contract.policy_inputs:
        return source_runtime(path, **_get_options(contract, contract.input_widths))
    stages, runtimes = _read_stages(path, contract, None), []
    for stage in stages:
        if (runtime := source_runtime(stage.path, **stage.options)) is None:
            return None
        runtimes.append(runtime)

    def forward(inputs: list[np.ndarray]) -> list[np.ndarray]:
        values = {OBSERVATION: inputs[0]}
        for stage, runtime in zip(stages, runtimes, strict=True):
            parts = [values[segment.source][segment.start : segment.stop] for segment in stage.segments]
            values[stage.name] = runtime.step(np.concatenate(parts))
        return [values[""]]

    def start_episode() -> Forward:
        for runtime in runtimes:
            runtime.reset()
        return forward

    name, tolerance = " and ".join(dict.fromkeys(x.name for x in runtimes)), max(x.tolerance for x in runtimes)
    zeros = np.zeros(contract.observation_width, np.float32)
    return SourceRuntime(start_episode, [zeros], IORoles((0,), 0, ()), name, tolerance)


def _get_options(spec: NetworkSettings, input_widths: tuple[int, ...]) -> dict[str, Any]:
    options = {key: getattr(spec, key) for key in CHECKPOINT_SETTINGS}
    action_width = spec.action_width if isinstance(spec, Contract) else None
    return options | {"io": spec.network, "input_widths": input_widths, "action_width": action_width}


def _read_stages(policy_path: Path, contract: Contract, cache: Path | None) -> list[_Stage]:
    """Read the encoders in order and then the policy's own file, and validate the widths between them."""
    edges = [0, *itertools.accumulate(contract.input_widths)]
    spans = [(0, edges[-1]), *itertools.pairwise(edges)]
    names = list_observation_sources(len(contract.input_widths))
    sources = {name: (OBSERVATION, range(*span)) for name, span in zip(names, spans, strict=True)}
    stages: list[_Stage] = []

    def read_stage(name: str, path: Path, spec: NetworkSettings, inputs: Inputs) -> None:
        groups = [[_resolve_segment(segment, *sources[segment.source]) for segment in group] for group in inputs]
        widths = tuple(sum(len(indices) for _, indices in group) for group in groups)
        options = _get_options(spec, widths)
        network, params = read_network(path, **options, cache=cache)
        if network.input_widths != widths:
            sums = [
                " + ".join(f"{segment.source} {len(span)}" for segment, (_, span) in zip(*pair, strict=True))
                for pair in zip(inputs, groups, strict=True)
            ]
            hint = " Give one list for each input." * (len(network.input_widths) != len(widths))
            raise InputError(
                f"{path} takes an input of width {' and '.join(map(str, network.input_widths))}, but contract "
                f"{contract.name} gives it {'; '.join(sums)}.{hint} The observation is {contract.format_width_sum()}."
            )
        segments = [Segment(source, span.start, span.stop) for group in groups for source, span in group]
        stages.append(_Stage(name, path, options, segments, network.graph, params["params"]))
        sources[name] = name, range(network.action_width)

    for encoder in contract.encoders or ():
        read_stage(encoder.name, get_encoder_path(policy_path, encoder.file), encoder, encoder.inputs)
    read_stage("", policy_path, contract, contract.policy_inputs or ())
    _validate_coverage(stages, contract)
    return stages


def _resolve_segment(segment: Segment, base_source: str, indices: range) -> tuple[str, range]:
    """Return the segment's indices in `base_source`, in which its own source has `indices`."""
    selected = indices[segment.start : segment.stop]
    if not selected or max(abs(segment.start or 0), abs(segment.stop or 0)) > len(indices):
        bounds = ":".join("" if bound is None else str(bound) for bound in (segment.start, segment.stop))
        raise InputError(f"{segment.source}[{bounds}] is empty or out of range: its width is {len(indices)}.")
    return base_source, selected


def _validate_coverage(stages: Sequence[_Stage], contract: Contract) -> None:
    """Slices would otherwise hide an observation that is wider than the one that the policy was trained with."""
    is_read = np.zeros(contract.observation_width, bool)
    for segment in (segment for stage in stages for segment in stage.segments if segment.source == OBSERVATION):
        is_read[segment.start : segment.stop] = True
    if not is_read.all() and not (contract.network and contract.network.unread):
        raise InputError(
            f"{np.sum(~is_read)} values of the observation, from index {np.argmin(is_read)}, are in neither "
            "policy_inputs nor an encoder's inputs. If that is intended, give `network: {unread: true}`."
        )


def _merge_graphs(stages: Sequence[_Stage], input_widths: tuple[int, ...]) -> Graph:
    """Concatenate the stages' nodes, renumbering their values. Carries and weights keep the order of the stages."""
    carry_shapes = tuple(shape for stage in stages for shape in stage.graph.carry_shapes)
    weight_shapes = tuple(shape for stage in stages for shape in stage.graph.weight_shapes)
    carry_indices = itertools.count(len(input_widths))
    weight_indices = itertools.count(len(input_widths) + len(carry_shapes))
    first_node_index = len(input_widths) + len(carry_shapes) + len(weight_shapes)
    nodes: list[Node] = []

    def add_node(op: str, inputs: Sequence[int], attributes: tuple) -> int:
        nodes.append(Node(op, tuple(inputs), attributes))
        return first_node_index + len(nodes) - 1

    def add_concatenation(inputs: Sequence[int]) -> int:
        return inputs[0] if len(inputs) == 1 else add_node("concatenate", inputs, (("axis", 0),))

    def add_slice(source: int, start: int | None, stop: int | None) -> int:
        return add_node("slice", [source], (("bounds", ((start, stop, 1),)),))

    outputs = {OBSERVATION: add_concatenation(range(len(input_widths)))}
    next_carry: list[int] = []
    for stage in stages:
        graph = stage.graph
        flat_input = add_concatenation([add_slice(outputs[s.source], s.start, s.stop) for s in stage.segments])
        edges = [0, *itertools.accumulate(graph.input_widths)]
        indices = [add_slice(flat_input, start, stop) for start, stop in itertools.pairwise(edges)]
        indices += itertools.islice(carry_indices, len(graph.carry_shapes))
        indices += itertools.islice(weight_indices, len(graph.weight_shapes))
        for node in graph.nodes:
            indices.append(add_node(node.op, [indices[index] for index in node.inputs], node.attributes))
        outputs[stage.name] = indices[graph.action]
        next_carry += [indices[index] for index in graph.next_carry]
    return Graph(
        input_widths=input_widths,
        action_width=stages[-1].graph.action_width,
        carry_shapes=carry_shapes,
        weight_shapes=weight_shapes,
        nodes=tuple(nodes),
        action=outputs[""],
        next_carry=tuple(next_carry),
    )
