import contextlib
import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network import layers, store
from mjx_gauge.policy.network.graph_builder import build_graph
from mjx_gauge.policy.network.module import Network
from mjx_gauge.policy.network.read import read_network
from mjx_gauge.policy.network.store import write_network
from mjx_gauge.policy.network.symbolic import make_constant, make_placeholder

# total += obs; action = elu(total @ [[1, -1], [0, -2], [0.5, 0]] + [0.25, 0]); total starts as [1, 0, 0].
FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parent / "format_2"  # the same network


def test_format_1_directory_still_opens():
    network, params = read_network(FORMAT_1)
    action, carry = network.apply(params, np.array([0, 0.5, 2]), network.initial_carry(params))
    np.testing.assert_allclose(action, [2.25, np.expm1(-2)], atol=1e-6)
    np.testing.assert_allclose(network.apply(params, np.zeros(3), carry)[0], action)


def test_converted_directory_opens_without_torch_or_onnx():
    code = (
        "import sys; sys.modules.update(torch=None, onnx=None, onnxruntime=None);"
        "from mjx_gauge.policy.network.read import read_network; print(read_network(sys.argv[1])[0].input_widths)"
    )
    root = Path(store.__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", code, FORMAT_1], text=True, cwd=root).strip() == "(3,)"


def test_round_trip(tmp_path):
    x = make_placeholder(np.zeros((1, 2, 3)))
    features = layers.convolution(
        x, make_constant(np.linspace(-1, 1, 16).reshape(4, 2, 2)), None, layers.Window([2], [1], [(0, 0)], [1]), 1
    )
    graph, weights = build_graph(
        [x], layers.pool("max", features, layers.Window([2], [1], [(1, 1)], [1]))
    )  # pads with -inf
    network, params = Network(graph), {"params": weights}
    write_network(tmp_path / "out", network, params, lambda out: (out / "contract.yaml").write_text("robot: go2\n"))
    reloaded, restored = read_network(tmp_path / "out")
    assert (reloaded, hash(reloaded)) == (network, hash(network))
    chex.assert_trees_all_equal(restored, params)
    assert (tmp_path / "out" / "contract.yaml").read_text() == "robot: go2\n"


def test_interrupted_write_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(store, "write_text", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_network(tmp_path / "out", *read_network(FORMAT_1))
    assert not list(tmp_path.iterdir())


def test_existing_directory_is_kept(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_network(tmp_path, *read_network(FORMAT_1))
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "nodes": "another form"}, "format 3, and this mjx-gauge reads up to format 2"),
        ({"nodes": [["system", [0], {}]]}, r"graph\.json is damaged"),
        ({"action_width": 3}, r"graph\.json is damaged"),
        ({"weight_shapes": [[3, 3], [2]]}, "weights do not belong to the graph"),
    ],
)
def test_changed_graph_is_rejected(change, message, tmp_path):
    graph = shutil.copytree(FORMAT_1, tmp_path / "copy") / "graph.json"
    graph.write_text(json.dumps(json.loads(graph.read_text()) | change))
    with pytest.raises(InputError, match=message):
        read_network(graph.parent)


def test_missing_weights_are_rejected(tmp_path):
    directory = shutil.copytree(FORMAT_1, tmp_path / "copy", ignore=shutil.ignore_patterns("d"))
    with pytest.raises(InputError, match="incomplete or corrupt"):
        read_network(directory)


def test_format_2_directory_opens_with_any_line_endings(tmp_path):
    graph_path = shutil.copytree(FORMAT_2, tmp_path / "copy") / "graph.json"
    graph_path.write_text(json.dumps(json.loads(graph_path.read_text()), indent=2), newline="\r\n")
    for directory in (FORMAT_2, graph_path.parent):
        network, params = read_network(directory)
        assert network == read_network(FORMAT_1)[0]
        chex.assert_trees_all_equal(params, read_network(FORMAT_1)[1])


def test_no_flipped_bit_changes_the_graph():
    content = (FORMAT_2 / "graph.json").read_bytes()
    expected = store.deserialize_graph(content)
    for index, bit in itertools.product(range(len(content)), range(8)):
        damaged = bytearray(content)
        damaged[index] ^= 1 << bit
        with contextlib.suppress(InputError):
            assert store.deserialize_graph(bytes(damaged)) == expected


def test_flipped_bit_in_any_weight_file_is_rejected(tmp_path):
    write_network(tmp_path / "out", *read_network(FORMAT_1))
    paths = [path for path in (tmp_path / "out" / "weights").rglob("*") if path.is_file() and path.stat().st_size]
    assert len(paths) > 3
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(InputError, match=f"weights are damaged: .*{path.name}"):
            read_network(tmp_path / "out")
        path.write_bytes(content)
    assert read_network(tmp_path / "out")[0].input_widths == (3,)
