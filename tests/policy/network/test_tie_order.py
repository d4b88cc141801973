import numpy as np
import pytest

from mjx_gauge.policy.network import tie_order

torch = pytest.importorskip("torch")

RANDOM = np.random.default_rng(0)
ROWS = {f"random_{length}": RANDOM.integers(0, 2 + length // 4, (20, length)) for length in (2, 5, 16, 17, 40, 300)}
# A median of three splits these so unevenly that the heap takes over.
ROWS["organ_pipe"] = [np.minimum(np.arange(length), np.arange(length)[::-1]) for length in range(100, 700, 37)]


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_order_of_equal_values_matches_torch(rows):
    for row in rows:
        keys, tensor = row.tolist(), torch.tensor(row).float()
        assert tie_order.sort_indices(keys) == tensor.argsort().tolist()
        for k in {1, 2, *np.linspace(1, len(keys), 8, dtype=int).tolist()}:
            assert tie_order.quickselect(keys, k - 1) == tensor.kthvalue(k).indices
            for is_sorted in (False, True):
                expected = tensor.topk(k, largest=False, sorted=is_sorted).indices.tolist()
                assert tie_order.select_smallest(keys, k, is_sorted) == expected
