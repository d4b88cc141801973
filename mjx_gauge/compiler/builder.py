"""Build IR nodes with constant folding, algebraic simplification and common subexpression elimination.

No rewrite depends on how a value is used later, and LLVM receives no fast-math flags. A value therefore has the same
bits whichever other results a kernel computes, at any vector width.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mjx_gauge.compiler.ir import BOOL, FLOAT, INT, UINT, Location, Node, Region, UnsupportedOperationError
from mjx_gauge.compiler.primitives import LANE_COUNT

MAX_NODE_COUNT = 400_000
LANES = tuple(range(LANE_COUNT))
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")}
_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne"}
_FOLDERS: dict[str, Callable] = {
    **COMPARISONS,
    **{"add": np.add, "mul": np.multiply, "neg": np.negative, "abs": np.abs, "min": np.minimum, "max": np.maximum},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "select": np.where},
    **{"floor": np.floor, "trunc": np.trunc, "roundeven": np.rint, "sqrt": np.sqrt, "fast_sqrt": np.sqrt},
    **{"fdiv": np.divide, "reciprocal": np.reciprocal, "rsqrt": lambda x: 1 / np.sqrt(x)},
    "shl": lambda x, count: x.view(UINT) << count.view(UINT),
    "lshr": lambda x, count: x.view(UINT) >> count.view(UINT),
}


class Builder:
    def __init__(self) -> None:
        self.root = self.region = Region()
        self.node_count = 0
        self.assumes_finite = False  # true within `map_lanes`
        self._nodes_by_key: dict[tuple, Node] = {}
        self._keys_by_region: dict[Region, list[tuple]] = {self.root: []}

    @contextlib.contextmanager
    def enter_region(self, trip_count: int | None = None, is_reversed: bool = False) -> Iterator[Region]:
        """Yield a new current region. A scan has a `trip_count`, and runs backwards if `is_reversed`."""
        parent = self.region
        self.region = region = Region(trip_count, is_reversed)
        self._keys_by_region[region] = []
        yield region
        for key in self._keys_by_region.pop(region):
            del self._nodes_by_key[key]
        self.region = parent

    def create(self, op: str, dtype: np.dtype, args: Sequence[Node] = (), attribute: Any = None) -> Node:
        """Create a node in the current region, without simplification or reuse.

        Args:
            op: The operation.
            dtype: Of its result.
            args: Its operands.
            attribute: Its static argument, such as a constant's value.

        Returns:
            The node.
        """
        self.node_count += 1
        if self.node_count > MAX_NODE_COUNT:
            raise UnsupportedOperationError(f"the function unrolls to more than {MAX_NODE_COUNT:,} operations")
        return Node(op, dtype, tuple(args), attribute, self.region, self.node_count)

    def intern(self, op: str, dtype: np.dtype, args: Sequence[Node] = (), attribute: Any = None) -> Node:
        """As `create` for a pure node, but reuse an equal one. One that depends on no region goes in the root."""
        operands = frozenset(args) if op in _COMMUTATIVE else tuple(args)
        key = op, dtype.char, operands, attribute.tobytes() if op == "const" else attribute
        if (node := self._nodes_by_key.get(key)) is None:
            node = self._nodes_by_key[key] = self.create(op, dtype, args, attribute)
            if not isinstance(attribute, Region) and all(arg.region is self.root for arg in args):
                node.region = self.root
            self._keys_by_region[node.region].append(key)
        return node

    def make_const(self, dtype: np.dtype, value: Any) -> Node:
        """`value` is a scalar, or has one entry per lane."""
        values = np.empty(LANE_COUNT, dtype)
        values[:] = value
        node = self.intern("const", dtype, (), values)
        if node.scalar is None and values.tobytes() == values[0].tobytes() * LANE_COUNT:
            node.scalar = values[0].item()
        return node

    def apply(self, op: str, *args: Node, dtype: np.dtype | None = None) -> Node:
        """Return an element-wise operation. `dtype` is needed only for `convert` and `bitcast`."""
        if dtype is None:
            dtype = BOOL if op in COMPARISONS else args[-1].dtype
        source_lanes = {arg.attribute for arg in args if arg.op == "lane"}
        if len(source_lanes) == 1:  # compute in every lane, so that the same operation on the other lanes is shared
            result = self.apply(op, *(arg.args[0] if arg.op == "lane" else arg for arg in args), dtype=dtype)
            return self.extract_lane(result, source_lanes.pop())
        if all(arg.op == "const" for arg in args) and (folded := self._fold(op, args, dtype)):
            return folded
        if (rule := getattr(self, f"_simplify_{op}", None)) and (simplified := rule(*args)):
            return simplified
        if op in ("convert", "bitcast") and args[0].dtype == dtype:
            return args[0]
        return self.intern(op, dtype, args)

    def shuffle(self, node: Node, source_lanes: tuple[int, ...]) -> Node:
        """Return the node whose lane i holds lane `source_lanes[i]` of `node`."""
        if node.op == "const":
            return self.make_const(node.dtype, node.attribute[list(source_lanes)])
        return node if source_lanes == LANES else self.intern("shuffle", node.dtype, (node,), source_lanes)

    def extract_lane(self, node: Node, lane: int) -> Node:
        """Return the node that holds the value of `node` in `lane`."""
        if node.op == "const":
            return self.make_const(node.dtype, node.attribute[lane])
        return self.intern("lane", node.dtype, (node,), lane)

    def pack_lanes(self, *nodes: Node) -> Node:
        """Return the value that has `nodes[k]` in lane k. Each of `nodes` is equal in all lanes."""
        first = nodes[0]
        if len(set(nodes)) == 1:
            return self.share_with_lanes(first)
        if all(node.op == "const" for node in nodes):
            return self.make_const(first.dtype, [node.scalar for node in nodes])
        if all(node.op == "input" and node.attribute.buffer_index == first.attribute.buffer_index for node in nodes):
            offsets = tuple(node.attribute.offsets[0] for node in nodes)
            return self.intern("input", first.dtype, (), Location(first.attribute.buffer_index, offsets))
        if all(node.op == "select" and node.args[0] is first.args[0] for node in nodes):
            columns = zip(*(node.args for node in nodes), strict=True)
            return self.apply("select", *(self.pack_lanes(*column) for column in columns))
        sources = [
            node.args[0] if node.op == "lane" and node.attribute == lane else self.share_with_lanes(node)
            for lane, node in enumerate(nodes)
        ]
        packed = sources[0]
        for source in dict.fromkeys(sources):
            packed = self.apply("select", self.make_const(BOOL, [other is source for other in sources]), source, packed)
        return packed

    def share_with_lanes(self, node: Node) -> Node:
        """Return `node`, which is equal in all lanes, in a form that may be combined with per-lane values."""
        return self.shuffle(node.args[0], (node.attribute,) * LANE_COUNT) if node.op == "lane" else node

    def _fold(self, op: str, args: Sequence[Node], dtype: np.dtype) -> Node | None:
        values = [arg.attribute for arg in args]
        if op == "bitcast":
            return self.make_const(dtype, values[0].view(dtype))
        if op == "convert" and not (args[0].dtype == FLOAT and dtype in (INT, UINT)):  # NumPy does not saturate
            return self.make_const(dtype, values[0].astype(dtype))
        if op not in _FOLDERS:
            return None
        with np.errstate(all="ignore"):
            return self.make_const(dtype, _FOLDERS[op](*values).astype(dtype))

    def _simplify_neg(self, x: Node) -> Node | None:
        return x.args[0] if x.op == "neg" else None

    def _simplify_mul(self, x: Node, y: Node) -> Node | None:
        for factor, other in ((x, y), (y, x)):
            if factor.scalar == 1:
                return other
            if factor.scalar == 0 and (self.assumes_finite or x.dtype != FLOAT):
                return factor
            if factor.scalar == -1:
                return self.apply("neg", other)
            if factor.op == "neg":
                return self.apply("neg", self.apply("mul", factor.args[0], other))
        return None

    def _simplify_add(self, x: Node, y: Node) -> Node | None:
        if (self.assumes_finite or x.dtype != FLOAT) and 0 in (x.scalar, y.scalar):
            return y if x.scalar == 0 else x
        for term, other in ((y, x), (x, y)) if x.dtype == FLOAT else ():
            product = term.args[0] if term.op == "neg" else term
            if product.op == "mul" and product.region is self.region:
                left, right = product.args
                return self.intern("fma", FLOAT, (left if product is term else self.apply("neg", left), right, other))
        return None

    def _simplify_select(self, predicate: Node, on_true: Node, on_false: Node) -> Node | None:
        if predicate.scalar is not None or on_true is on_false:
            return on_true if predicate.scalar else on_false
        if predicate.op == "xor" and predicate.args[1].scalar:
            return self.apply("select", predicate.args[0], on_false, on_true)
        return None

    def _simplify_and(self, x: Node, y: Node) -> Node | None:
        return _simplify_logical(x, y, identity=True)

    def _simplify_or(self, x: Node, y: Node) -> Node | None:
        return _simplify_logical(x, y, identity=False)

    def _simplify_ne(self, x: Node, y: Node) -> Node | None:
        return x.args[0] if x.op == "convert" and x.args[0].dtype == BOOL and y.scalar == 0 else None


def _simplify_logical(x: Node, y: Node, identity: bool) -> Node | None:
    for operand, other in ((x, y), (y, x)):
        if operand.dtype == BOOL and operand.scalar is not None:
            return other if operand.scalar == identity else operand
    return None
