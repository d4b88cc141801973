"""A disk cache of converted networks. Imports neither JAX nor Orbax, which take longer than a conversion.

An entry's payload is an uncompressed NPZ archive. Nothing is parsed before its checksum has been verified.
"""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mjx_gauge.files import read_cache_entry, write_cache_entry
from mjx_gauge.policy.network.graph import Graph, Weights
from mjx_gauge.policy.network.store import deserialize_graph, serialize_graph

MAX_ENTRIES = 32
_PREFIX = "network-"


def get_or_convert(directory: Path, key: str, convert: Callable[[], tuple[Graph, Weights]]) -> tuple[Graph, Weights]:
    """Read a conversion from the cache, or run it and store it. A damaged or read-only cache only costs time.

    Args:
        directory: The cache directory. It is created if needed.
        key: Identifies the input of `convert`. The converters' source code is added to it.
        convert: Called if there is no intact entry for `key`.

    Returns:
        The result of `convert`.
    """
    source_code = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py")))
    path = directory / f"{_PREFIX}{hashlib.sha256(source_code + key.encode()).hexdigest()}"
    if payload := read_cache_entry(path):
        with np.load(io.BytesIO(payload)) as archive:
            graph, _ = deserialize_graph(archive["graph"].tobytes())
            return graph, {name: archive[name] for name in graph.parameter_shapes}
    graph, weights = convert()
    buffer, graph_bytes = io.BytesIO(), np.frombuffer(serialize_graph(graph, {}).encode(), np.uint8)
    np.savez(buffer, allow_pickle=False, graph=graph_bytes, **weights)
    write_cache_entry(path, buffer.getvalue(), MAX_ENTRIES, f"{_PREFIX}*")
    return graph, weights
