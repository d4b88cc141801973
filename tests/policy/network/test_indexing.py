import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mjx_gauge.policy.network import indexing
from mjx_gauge.policy.network.graph_builder import build_graph
from mjx_gauge.policy.network.symbolic import make_placeholder

MEMORY = np.arange(360, dtype=np.float32)
AXES = st.lists(st.tuples(st.integers(1, 4), st.sampled_from([0, 1, 2, 3, 5, 6, 12, 24])), max_size=4)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(AXES, st.integers(0, 70))
def test_any_strided_view_matches_numpy(axes, offset):
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    expected = np.lib.stride_tricks.as_strided(MEMORY[offset:], shape, [MEMORY.itemsize * s for s in strides])
    memory = make_placeholder(np.zeros_like(MEMORY))
    view = indexing.as_strided(memory, shape, strides, offset)
    graph, weights = build_graph([memory], view)
    assert view.shape == expected.shape
    np.testing.assert_array_equal(graph.step(np, weights, MEMORY, ())[0], expected.ravel())
