"""`cond`, `while` and `scan`, with the results that they have under `vmap`.

A branch is taken and a loop continues while any lane of the vector or warp needs it. The other lanes are masked, so a
result never depends on neighbouring environments.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from mjx_gauge.compiler.arithmetic import map_nodes, map_rows, select_arrays
from mjx_gauge.compiler.builder import Builder
from mjx_gauge.compiler.ir import BOOL, Node, Region

Arrays = list[np.ndarray]
_MAX_SPECULATED_NODES = 16  # a first branch this small is evaluated unconditionally


def build_switch(builder: Builder, index: Node, branches: Sequence[Callable[[], Arrays]]) -> Arrays:
    """Return the results of `branches[index]`, for an index in range. Each branch is a region of `builder`."""
    results: Arrays = []
    for branch_index, branch in enumerate(branches):
        is_other = builder.apply("ne", index, builder.make_const(index.dtype, branch_index))
        if len(branches) == 2 and branch_index:
            is_taken = builder.apply("ne", index, builder.make_const(index.dtype, 0))
        else:
            is_taken = builder.apply("xor", is_other, builder.make_const(BOOL, True))
        node_count = builder.node_count
        with builder.enter_region() as region:
            values = branch()
            if branch_index:
                values = [select_arrays(builder, is_taken, *pair) for pair in zip(values, results, strict=True)]
        if not branch_index:
            if builder.node_count - node_count <= _MAX_SPECULATED_NODES:
                break_count = len(builder.region.breaks)
                results = branch()
                del builder.region.breaks[break_count:]  # a break within a branch is ignored
                continue
            results = [map_nodes(lambda node: builder.make_const(node.dtype, 0), value) for value in values]
        merge = functools.partial(_merge, builder, builder.create("if", BOOL, (is_taken,), region), {})
        results = [map_nodes(merge, value, other) for value, other in zip(values, results, strict=True)]
    return results


def build_while(
    builder: Builder, initial: Arrays, condition: Callable[[Arrays], Node], body: Callable[[Arrays], Arrays]
) -> Arrays:
    """Build a `while_loop`. A lane whose condition is false keeps its carry.

    Args:
        builder: Creates the nodes.
        initial: The first carry.
        condition: Maps a carry to whether to continue.
        body: Maps a carry to the next.

    Returns:
        The final carry.
    """
    with builder.enter_region() as region:
        carry = _create_carry(builder, initial)
        predicate = condition(carry)
        add_break(builder, predicate)
        updated = [select_arrays(builder, predicate, new, old) for new, old in zip(body(carry), carry, strict=True)]
    return _close_loop(builder, region, carry, updated)[1]


def build_scan(
    builder: Builder,
    initial: Arrays,
    inputs: Arrays,
    body: Callable[[Arrays, Arrays, Region], Arrays],
    length: int,
    is_reversed: bool,
) -> Arrays:
    """Build a `scan`.

    Args:
        builder: Creates the nodes.
        initial: The first carry.
        inputs: Arrays with a row for each iteration.
        body: Maps a carry, one row of `inputs` and the loop's region to the next carry and then the outputs.
        length: The number of iterations.
        is_reversed: Whether to start at the last row.

    Returns:
        The final carry, and then the stacked outputs.
    """
    arrays = [map_rows(functools.partial(_create_array, builder), stacked, 0) for stacked in inputs]
    with builder.enter_region(length, is_reversed) as region:
        carry = _create_carry(builder, initial)

        def load_current(array: Node) -> Node:
            return array if array.op == "const" else builder.intern("element", array.dtype, (array,), region)

        def store_current(node: Node) -> Node:
            return node if node.op == "const" else builder.intern("store", node.dtype, (node,), region)

        results = body(carry, [map_nodes(load_current, array) for array in arrays], region)
        stores = [map_nodes(store_current, y) for y in results[len(carry) :]]
    loop, final = _close_loop(builder, region, carry, results[: len(carry)])

    def load_element(store: Node, index: int) -> Node:
        if store.op == "const":
            return store
        return builder.intern("element", store.dtype, (builder.intern("stack", store.dtype, (loop, store)),), index)

    return final + [map_nodes(load_element, y, np.arange(length).reshape(-1, *[1] * y.ndim)) for y in stores]


def add_break(builder: Builder, predicate: Node) -> None:
    """Leave the current loop unless `predicate` holds in some lane."""
    builder.region.breaks.append(builder.create("break", BOOL, (predicate,)))


def _merge(builder: Builder, branch: Node, merged: dict, value: Node, default: Node) -> Node:
    if value is not default and (value, default) not in merged:
        merged[value, default] = builder.create("if_result", value.dtype, (branch, value, default))
    return merged.get((value, default), default)


def _create_carry(builder: Builder, initial: Arrays) -> Arrays:
    return [map_nodes(lambda node: builder.create("carry", node.dtype, (node,)), array) for array in initial]


def _close_loop(builder: Builder, region: Region, carry: Arrays, updated: Arrays) -> tuple[Node, Arrays]:
    """Return the loop's node and the final carry."""
    loop = builder.create("loop", BOOL, region.breaks, region)

    def get_final(variable: Node, next_value: Node) -> Node:
        variable.args += (next_value,)
        return builder.create("loop_result", variable.dtype, (loop, variable))

    return loop, [map_nodes(get_final, old, new) for old, new in zip(carry, updated, strict=True)]


def _create_array(builder: Builder, column: list[Node]) -> Node:
    """Return a stack array that holds `column`, or its one constant value."""
    first = column[0]
    if first.op == "const" and all(node is first for node in column):
        return first
    if all(node.op == "element" and node.args == first.args and node.attribute == k for k, node in enumerate(column)):
        return first.args[0]  # the output of another scan is read where it is
    return builder.intern("array", first.dtype, column)
