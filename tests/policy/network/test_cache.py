import subprocess
import sys
from unittest import mock

import chex
import numpy as np
import pytest

from mjx_gauge.policy.network import cache
from mjx_gauge.policy.network.graph import Graph, Node

GRAPH = Graph((3,), 3, (), ((3,),), (Node("multiply", (0, 1), ()),), 2, ())
WEIGHTS = {"weight_000": np.array([1.5, -2, 0.25], np.float32)}


@pytest.fixture
def convert():
    return mock.Mock(return_value=(GRAPH, WEIGHTS))


def assert_loads(directory, key, convert):
    graph, weights = cache.get_or_convert(directory, key, convert)
    assert graph == GRAPH
    chex.assert_trees_all_equal(weights, WEIGHTS)


def test_each_key_is_converted_once(tmp_path, convert):
    for key in "abab":
        assert_loads(tmp_path, key, convert)
    assert convert.call_count == 2


def test_damaged_entry_is_rebuilt(tmp_path, convert):
    assert_loads(tmp_path, "key", convert)
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    indices = [0, content.index(b"multiply"), content.index(WEIGHTS["weight_000"].tobytes()), len(content) - 1]
    flipped = [content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :] for index in indices]
    for call_count, damaged in enumerate([*flipped, content[:-1], b""], 2):
        path.write_bytes(damaged)
        assert_loads(tmp_path, "key", convert)
        assert_loads(tmp_path, "key", convert)
        assert convert.call_count == call_count


def test_entry_count_is_limited(tmp_path, convert, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    for key in "abcd":
        assert_loads(tmp_path, key, convert)
    assert len(list(tmp_path.iterdir())) == 2


def test_unwritable_cache_is_skipped(tmp_path, convert):
    (tmp_path / "file").touch()
    assert_loads(tmp_path / "file" / "cache", "key", convert)


def test_cache_imports_neither_jax_nor_orbax():
    code = "import sys, mjx_gauge.policy.network.cache; assert not {'jax', 'orbax'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
