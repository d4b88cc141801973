"""The order in which torch's unstable sorts leave equal values on a CPU: that of GCC's introsort and introselect.

Each function takes the sort keys of one row, and returns their indices after reordering.
"""

import dataclasses
import heapq
from collections.abc import Sequence

from mjx_gauge.policy.network.limits import charge_work

_MAX_INSERTION_SORT_LENGTH = 16
_MAX_INSERTION_SELECT_LENGTH = 3
_HEAP_SELECT_RATIO = 64  # of the row's length to k, from which topk uses a heap


@dataclasses.dataclass(order=True, slots=True)
class _HeapEntry:
    negated_key: int
    index: int = dataclasses.field(compare=False)


def sort_indices(keys: Sequence[int], indices: list[int] | None = None, depth: int | None = None) -> list[int]:
    """Sort `indices`, by default all, by their `keys`. After `depth` nested partitions a heap does the rest."""
    indices = list(range(len(keys))) if indices is None else indices
    depth = _get_max_depth(indices) if depth is None else depth
    if len(indices) <= _MAX_INSERTION_SORT_LENGTH:
        return sorted(indices, key=keys.__getitem__)
    if not depth:
        return _sort_by_heap(keys, indices, len(indices))
    return [index for part in _partition(keys, indices) for index in sort_indices(keys, part, depth - 1)]


def select_smallest(keys: Sequence[int], count: int, is_sorted: bool) -> list[int]:
    """Return the indices of the `count` smallest `keys`, in ascending order if `is_sorted`, as `torch.topk` does."""
    if count * _HEAP_SELECT_RATIO <= len(keys):
        return _sort_by_heap(keys, list(range(len(keys))), count)
    *smaller, last = _select_rank(keys, count - 1)
    return [*(sort_indices(keys, smaller) if is_sorted else smaller), last]


def _select_rank(keys: Sequence[int], rank: int) -> list[int]:
    """Return the indices of the `rank` smallest `keys` in partial order, followed by that of the next."""
    smaller, indices = list[int](), list(range(len(keys)))
    for _ in range(_get_max_depth(indices)):
        if len(indices) > _MAX_INSERTION_SELECT_LENGTH:
            left, right = _partition(keys, indices)
            smaller, indices = (smaller + left, right) if len(smaller + left) <= rank else (smaller, left)
    if len(indices) <= _MAX_INSERTION_SELECT_LENGTH:
        return (smaller + sorted(indices, key=keys.__getitem__))[: rank + 1]
    heap = _create_heap(keys, indices, rank + 1 - len(smaller))
    heap[0], heap[-1] = heap[-1], heap[0]
    return smaller + [entry.index for entry in heap]


def quickselect(keys: Sequence[int], rank: int) -> int:
    """Return the index of the key of `rank` among `keys`, as `torch.kthvalue` does with its own algorithm."""
    indices = list(range(len(keys)))
    while len(indices) > 2:
        middle = (len(indices) - 1) // 2
        indices[1], indices[middle] = indices[middle], indices[1]
        for first, second in ((1, -1), (0, -1), (1, 0)):  # leaves the median of the three at 0
            if keys[indices[first]] > keys[indices[second]]:
                indices[first], indices[second] = indices[second], indices[first]
        low, high = _exchange_around_first(keys, indices, 2, len(indices) - 2)
        if low == high:
            low, high = low + 1, high - 1
        indices[0], indices[high] = indices[high], indices[0]
        if high <= rank < low:
            return indices[rank]
        indices, rank = (indices[:high], rank) if rank < high else (indices[low:], rank - low)
    return sorted(indices, key=keys.__getitem__)[rank]


def _get_max_depth(indices: list[int]) -> int:
    return 2 * (len(indices).bit_length() - 1)


def _partition(keys: Sequence[int], indices: list[int]) -> tuple[list[int], list[int]]:
    """Split `indices` around the median of the second, the middle and the last key."""
    candidates = [1, len(indices) // 2, len(indices) - 1]
    a, b, c = (keys[indices[position]] for position in candidates)
    median = candidates[(1 if b < c else 2 if a < c else 0) if a < b else (0 if a < c else 2 if b < c else 1)]
    indices[0], indices[median] = indices[median], indices[0]
    split, _ = _exchange_around_first(keys, indices, 1, len(indices) - 1)
    return indices[:split], indices[split:]


def _exchange_around_first(keys: Sequence[int], indices: list[int], low: int, high: int) -> tuple[int, int]:
    """Apply Hoare's partition from `low` to `high`, and return the two positions once they have met or crossed."""
    charge_work(len(indices) // 8)
    pivot = keys[indices[0]]
    while True:
        while keys[indices[low]] < pivot:
            low += 1
        while keys[indices[high]] > pivot:
            high -= 1
        if low >= high:
            return low, high
        indices[low], indices[high] = indices[high], indices[low]
        low, high = low + 1, high - 1


def _create_heap(keys: Sequence[int], indices: list[int], count: int) -> list[_HeapEntry]:
    """Return a max-heap of the `count` smallest keys."""
    charge_work(len(indices) + count * count.bit_length())
    entries = [_HeapEntry(-keys[index], index) for index in indices]
    heapq.heapify(heap := entries[:count])
    for entry in entries[count:]:
        heapq.heappushpop(heap, entry)
    return heap


def _sort_by_heap(keys: Sequence[int], indices: list[int], count: int) -> list[int]:
    heap = _create_heap(keys, indices, count)
    return [heapq.heappop(heap).index for _ in range(count)][::-1]
