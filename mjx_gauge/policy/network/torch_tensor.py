"""Mutable tensors over immutable symbolic arrays.

A view is a function of its storage's current contents, so a write through any view is seen through every other, as in
`self.history[:, :-1] = self.history[:, 1:].clone()`.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network import indexing
from mjx_gauge.policy.network.limits import charge_array, charge_work, validate_depth
from mjx_gauge.policy.network.symbolic import SymbolicArray, make_constant, make_unsupported


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Storage:
    """The memory that a tensor and its views share. A write replaces `value` by an array of the same shape."""

    value: SymbolicArray
    depends_on_input: bool = False  # also known when the inputs are given as constants, unlike `value.is_constant`


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class View:
    """`transform` applied to the `parent` view, or to the storage. `result` is cached for the contents `source`."""

    parent: "View | None"
    transform: Callable[[SymbolicArray], SymbolicArray]
    source: SymbolicArray
    result: SymbolicArray


@dataclasses.dataclass(frozen=True)
class UnknownValue:
    """The result, of unknown type and shape, of an operation that has no conversion. It may be a view of `base`."""

    reason: str
    base: "Tensor | None" = None


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Tensor:
    storage: Storage
    view: View | None = None

    @property
    def value(self) -> SymbolicArray:
        """The current contents."""
        if self.view is None:
            return self.storage.value
        if self.view.source is not self.storage.value:
            self.view.source, self.view.result = self.storage.value, self._apply_views(self.storage.value)
        return self.view.result

    def create_view(
        self, transform: Callable[[SymbolicArray], SymbolicArray], result: SymbolicArray | None = None
    ) -> "Tensor":
        """Return a tensor that shares this one's storage. `result` is `transform(self.value)`, if already known."""
        result = transform(self.value) if result is None else result
        return Tensor(self.storage, View(self.view, transform, self.storage.value, result))

    def compute_indices(self) -> np.ndarray:
        """Return each element's flat index into the storage. The array has the strides that the tensor has in torch."""
        indices = self._apply_views(indexing.create_flat_indices(self.storage.value.shape))
        if not indices.is_constant:
            raise NotImplementedError("on a view at an index that depends on the observation")
        return indices.sample

    def write(self, value: SymbolicArray) -> None:
        """Overwrite the contents with `value`, broadcast and cast to this tensor's shape and type."""
        value, previous = value.cast(self.value.kind).broadcast(self.value.shape), self.storage.value
        if not value.size:
            return
        if self.view is not None and not np.array_equal(
            (indices := self.compute_indices()).ravel(), np.arange(previous.size)
        ):
            value = indexing.assign(previous.reshape(-1), indices, value)
        self.storage.value = value.reshape(*previous.shape)

    def invalidate(self, reason: str) -> None:
        """Record that an operation with no conversion wrote to the storage."""
        self.storage.value = make_unsupported(reason, self.storage.value.sample)

    def _apply_views(self, value: SymbolicArray) -> SymbolicArray:
        transforms, view = [], self.view
        while view is not None:
            charge_work()
            transforms.append(view.transform)
            view = view.parent
        for transform in reversed(transforms):
            value = transform(value)
        return value


def create_tensor(value: SymbolicArray) -> Tensor:
    """Return a tensor with its own storage."""
    return Tensor(Storage(value))


def create_strided_view(storage: Storage, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """Return the tensor of `shape` that starts `offset` elements into `storage` and steps by `strides`."""
    charge_array(shape)
    shape, strides = tuple(shape), tuple(strides[: len(shape)])
    if not all(isinstance(number, int) and 0 <= number < 2**63 for number in (offset, *strides)):
        raise ValueError("a tensor's strides and offset must be non-negative integers")
    if not math.prod(shape):
        return create_tensor(make_constant(np.zeros(shape, storage.value.sample.dtype)))
    if offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) >= storage.value.size:
        raise ValueError(f"a tensor of shape {list(shape)} exceeds its storage of {storage.value.size} elements")
    return Tensor(storage).create_view(lambda memory: indexing.as_strided(memory, shape, strides, offset))


def iterate_leaves(tree: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """(path, leaf) for each leaf of nested lists, tuples and dictionaries. A named tuple's keys are its fields."""
    charge_work()
    if not isinstance(tree, list | tuple | dict):
        yield path, tree
        return
    validate_depth(len(path))
    keys = tree if isinstance(tree, dict) else getattr(tree, "field_names", range(len(tree)))
    for key, child in zip(keys, tree.values() if isinstance(tree, dict) else tree, strict=True):
        yield from iterate_leaves(child, (*path, key))


def list_tensors(tree: Any) -> list[Tensor]:
    """Return the leaves of `tree` that are tensors."""
    return [leaf for _, leaf in iterate_leaves(tree) if isinstance(leaf, Tensor)]
