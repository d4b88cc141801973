"""The converted policy directory: the graph and checksums as JSON, and the weights as an Orbax checkpoint."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.files import require_empty_directory, write_text
from mjx_gauge.policy.network.formats import GRAPH_FILE
from mjx_gauge.policy.network.graph import Graph, Node, Weights

if TYPE_CHECKING:
    from mjx_gauge.policy.network.module import Network, Params

FORMAT = 2  # format 1 has no checksums
WEIGHTS_DIRECTORY = "weights"


def write_network(
    directory: str | os.PathLike[str],
    network: Network,
    params: Params,
    add_files: Callable[[Path], None] = lambda directory: None,
) -> None:
    """Write a new converted policy directory atomically.

    Args:
        directory: The output directory. It must be absent or empty.
        network: The network, from `read_network`.
        params: Its parameters.
        add_files: Called with the temporary directory before it is renamed, to write the other files.
    """
    from mjx_gauge.policy.network.orbax_tree import save_tree  # deferred, since Orbax is slow to import

    directory = Path(directory).resolve()
    weights = {name: np.asarray(array, np.float32) for name, array in params["params"].items()}
    _validate_weights(network.graph, weights)
    temporary_directory = directory.with_name(f".{uuid.uuid4().hex}")
    try:
        require_empty_directory(directory)
        temporary_directory.mkdir(parents=True)
        save_tree(temporary_directory / WEIGHTS_DIRECTORY, weights)
        # Orbax's marker file names the absolute path, which a shared policy should not reveal.
        write_text(temporary_directory / WEIGHTS_DIRECTORY / "commit_success.txt", "")
        checksums = _hash_files(temporary_directory / WEIGHTS_DIRECTORY)
        write_text(temporary_directory / GRAPH_FILE, serialize_graph(network.graph, checksums))
        add_files(temporary_directory)
        temporary_directory.replace(directory)
    except OSError as error:
        raise InputError(f"Cannot write {directory}: {error.strerror}.") from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def read_converted(directory: Path) -> tuple[Graph, Weights]:
    """Read a converted policy's `directory`. The weights are verified against their checksums."""
    graph, checksums = deserialize_graph((directory / GRAPH_FILE).read_bytes())
    if damaged := checksums.items() - _hash_files(directory / WEIGHTS_DIRECTORY).items():
        raise InputError(
            f"The weights are damaged: {WEIGHTS_DIRECTORY}/{min(damaged)[0]:.200} is missing or does not match "
            "its checksum. Copy or convert the policy again."
        )
    from mjx_gauge.policy.network.orbax_tree import restore_tree

    weights = restore_tree(directory / WEIGHTS_DIRECTORY)
    _validate_weights(graph, weights)
    _validate_step(graph, weights)
    return graph, weights


def serialize_graph(graph: Graph, weight_checksums: Mapping[str, str]) -> str:
    """Return the text of graph.json, with one node per line: [operation, inputs, attributes]."""
    fields = {field.name: getattr(graph, field.name) for field in dataclasses.fields(graph) if field.name != "nodes"}
    fields = {"format": FORMAT, **fields, "weight_checksums": weight_checksums}
    nodes = [[node.op, node.inputs, dict(node.attributes)] for node in graph.nodes]
    fields["sha256"] = _hash_json(fields | {"nodes": nodes})
    header = "".join(f'"{name}": {json.dumps(value)},\n' for name, value in fields.items())
    node_lines = ",\n".join(map(json.dumps, nodes))
    return f'{{\n{header}"nodes": [\n{node_lines}\n]}}\n'


def deserialize_graph(text: str | bytes) -> tuple[Graph, dict[str, str]]:
    """Parse and verify graph.json. Return the graph and the SHA-256 of each weight file; format 1 has none."""
    try:
        fields = json.loads(text)
        if (version := fields["format"]) <= FORMAT:
            if version != 1 and fields.pop("sha256") != _hash_json(fields):
                raise ValueError("its content does not match its checksum")
            checksums = {} if fields.pop("format") == 1 else fields.pop("weight_checksums")
            checksums = {name: str(digest) for name, digest in checksums.items()}
            nodes = tuple(
                Node(op, tuple(inputs), _freeze_lists(list(attributes.items())))
                for op, inputs, attributes in fields.pop("nodes")
            )
            return Graph(nodes=nodes, **{name: _freeze_lists(value) for name, value in fields.items()}), checksums
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _make_damage_error(error) from error
    raise InputError(f"It has format {version}, and this mjx-gauge reads up to format {FORMAT}. Upgrade mjx-gauge.")


def _hash_json(content: Any) -> str:
    """Hash the parsed content, so that converted line endings or indentation do not count as damage."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _hash_files(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each file that is not empty, by its path relative to `directory`."""
    return {
        path.relative_to(directory).as_posix(): hashlib.sha256(content).hexdigest()
        for path in sorted(directory.rglob("*"))
        if path.is_file() and (content := path.read_bytes())
    }


def _make_damage_error(cause: Exception) -> InputError:
    return InputError(
        f"{GRAPH_FILE} is damaged ({type(cause).__name__}: {cause!s:.200}). Copy or convert the policy again."
    )


def _freeze_lists(value: Any) -> Any:
    return tuple(map(_freeze_lists, value)) if isinstance(value, list | tuple) else value


def _validate_weights(graph: Graph, weights: Any) -> None:
    shapes = {name: np.shape(array) for name, array in weights.items()} if isinstance(weights, dict) else {}
    if mismatched := sorted({str(name) for name, _ in shapes.items() ^ graph.parameter_shapes.items()}):
        raise InputError(f"The weights do not belong to the graph: they differ in {', '.join(mismatched[:6])}.")


def _validate_step(graph: Graph, weights: Weights) -> None:
    """Run one step in NumPy, so that an invalid graph is reported at load and not from inside a compilation."""
    try:
        with np.errstate(all="ignore"):
            initial_carry = [weights[name] for name in graph.carry_names]
            action, carry = graph.step(np, weights, np.zeros(sum(graph.input_widths), np.float32), initial_carry)
        if action.shape != (graph.action_width,) or tuple(part.shape for part in carry) != graph.carry_shapes:
            raise ValueError("its results have the wrong shapes")
    except (ValueError, LookupError, TypeError) as error:
        raise _make_damage_error(error) from error
