"""Print a Program as LLVM IR. Subclasses supply types, memory access and cross-lane operations for one target."""

import abc
import itertools
import struct

import numpy as np

from mjx_gauge.compiler.builder import COMPARISONS
from mjx_gauge.compiler.ir import BOOL, FLOAT, INT, UINT, Location, Node, Program, Region
from mjx_gauge.compiler.primitives import LANE_COUNT

# These are emitted at each use, where LLVM folds them into the instruction, rather than held in a register.
_REMATERIALIZED = ("const", "input", "element", "neg")
_DEFINED_BY_OWNER = ("carry", "if_result", "loop_result", "stack")
_FLOAT_INTRINSICS = {op: op for op in ("floor", "trunc", "round", "roundeven", "sqrt")}
_FLOAT_INTRINSICS |= {"abs": "fabs", "fma": "fmuladd"}


def format_float(value: float) -> str:
    """Return `value` as an LLVM constant, which is the hexadecimal form of a double."""
    return "0x" + struct.pack(">d", value).hex()


def get_memory_type(dtype: np.dtype) -> str:
    """Return the LLVM type of one element of a buffer of `dtype`."""
    return {BOOL: "i8", FLOAT: "float"}.get(dtype, "i32")


class Emitter(abc.ABC):
    """Emits arithmetic and control flow. Every `emit_*` method returns the operand that holds its result."""

    predicate_type: str  # of a comparison's result

    def __init__(self, program: Program) -> None:
        self.program = program
        self.lines: list[str] = []
        self.allocas: list[str] = []
        self.declarations: set[str] = set()
        self._names: dict[Node, str] = {}
        self._loop_indices: dict[Region, str] = {}
        self._loop_labels: dict[Region, str] = {}
        self._store_targets: dict[Node, str] = {}
        self._block = "entry"
        self._counter = itertools.count()

    @abc.abstractmethod
    def get_type(self, dtype: np.dtype) -> str:
        """Return the LLVM type that holds a node of `dtype`."""

    @abc.abstractmethod
    def emit_const(self, values: np.ndarray) -> str:
        """`values` is (LANE_COUNT,)."""

    @abc.abstractmethod
    def emit_input(self, location: Location) -> str:
        """Load the operand element at `location`."""

    @abc.abstractmethod
    def emit_output(self, location: Location, value: str) -> None:
        """Store `value` in the result element at `location`."""

    @abc.abstractmethod
    def emit_lookup(self, buffer_index: int, flat_index: str, offset: int, slice_size: int) -> str:
        """Load the element `flat_index + offset` of the shared buffer `buffer_index`. `flat_index` is not negative.

        The `slice_size` elements from `flat_index` on are in bounds.
        """

    @abc.abstractmethod
    def emit_shuffle(self, dtype: np.dtype, value: str, source_lanes: tuple[int, ...]) -> str:
        """Permute `value` of `dtype` within each environment, so that lane i gets lane `source_lanes[i]`."""

    @abc.abstractmethod
    def emit_any(self, predicate: str) -> str:
        """Return an `i1`: whether `predicate` holds in any lane of the vector or warp."""

    @abc.abstractmethod
    def emit_finite_math(self, op: str, args: list[str]) -> str:
        """Emit `min`, `max`, `reciprocal`, `rsqrt` or `fast_sqrt` of floats, in the target's fastest form."""

    def emit_to_predicate(self, value: str) -> str:
        """Convert a bool of `get_type(BOOL)` to `predicate_type`."""
        return value

    def emit_from_predicate(self, predicate: str) -> str:
        """Convert `predicate` to a bool of `get_type(BOOL)`."""
        return predicate

    def emit(self, instruction: str) -> str:
        """Append `instruction`, with a new name for its result."""
        name = f"%t{next(self._counter)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def emit_call(self, name: str, result_type: str, *typed_args: tuple[str, str]) -> str:
        """Declare and call the function `name` of `result_type`, with the (type, operand) pairs `typed_args`."""
        self.declarations.add(f"declare {result_type} @{name}({', '.join(arg_type for arg_type, _ in typed_args)})")
        return self.emit(f"call {result_type} @{name}({', '.join(map(' '.join, typed_args))})")

    def emit_intrinsic(self, name: str, dtype: np.dtype, *args: str) -> str:
        """Call an overloaded intrinsic whose operands and result have one type."""
        value_type = self.get_type(dtype)
        return self.emit_call(f"llvm.{name}.{_mangle(value_type)}", value_type, *((value_type, arg) for arg in args))

    def emit_select(self, dtype: np.dtype, predicate: str, on_true: str, on_false: str) -> str:
        """Select `on_true` or `on_false` of `dtype`, by a `predicate` of `predicate_type`."""
        value_type = self.get_type(dtype)
        return self.emit(f"select {self.predicate_type} {predicate}, {value_type} {on_true}, {value_type} {on_false}")

    def emit_bitcast(self, value: str, source: np.dtype, target: np.dtype) -> str:
        """Reinterpret the bits of `value`, of the dtype `source`, as `target`."""
        return self.emit(f"bitcast {self.get_type(source)} {value} to {self.get_type(target)}")

    def emit_region(self, region: Region) -> None:
        """Emit the statements of `region`, in order."""
        for node in region.statements:
            if node.op not in _REMATERIALIZED and node.op not in _DEFINED_BY_OWNER:
                self._names[node] = self._emit_node(node)

    def _get_operand(self, node: Node) -> str:
        if node.op == "loop_result":
            return self._names[node.args[1]]
        return self._emit_node(node) if node.op in _REMATERIALIZED else self._names[node]

    def _start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label

    def _emit_vote(self, predicate: Node) -> str:
        return self.emit_any(self.emit_to_predicate(self._get_operand(predicate)))

    def _emit_if(self, node: Node) -> str:
        region, label = node.attribute, f"if{node.index}"
        defaults = [self._get_operand(result.args[2]) for result in region.results]
        self.lines.append(f"br i1 {self._emit_vote(node.args[0])}, label %{label}, label %{label}.end")
        before = self._block
        self._start_block(label)
        self.emit_region(region)
        values = [self._get_operand(result.args[1]) for result in region.results]
        self.lines.append(f"br label %{label}.end")
        inside = self._block
        self._start_block(f"{label}.end")
        for result, value, default in zip(region.results, values, defaults, strict=True):
            phi = f"phi {self.get_type(result.dtype)} [{value}, %{inside}], [{default}, %{before}]"
            self._names[result] = self.emit(phi)
        return ""

    def _emit_loop(self, node: Node) -> str:
        region, label = node.attribute, f"loop{node.index}"
        carry = [result for result in region.results if result.op == "carry"]
        for result in region.results:
            if result.op == "stack":
                self._names[result] = self._store_targets[result.args[1]] = self._allocate(result, region.trip_count)
            else:
                self._names[result] = f"%carry{result.index}"
        initial = [self._get_operand(variable.args[0]) for variable in carry]
        self.lines.append(f"br label %{label}")
        before = self._block
        self._start_block(label)
        phi_position, counter = len(self.lines), f"%{label}.counter"
        self._loop_indices[region], self._loop_labels[region] = counter, label
        if region.trip_count is not None:
            self._emit_exit_unless(self.emit(f"icmp ult i64 {counter}, {region.trip_count}"), region)
            if region.is_reversed:
                self._loop_indices[region] = self.emit(f"sub i64 {region.trip_count - 1}, {counter}")
        self.emit_region(region)
        updated = [self._get_operand(variable.args[1]) for variable in carry]
        phis: list[tuple[str, ...]] = [(counter, "i64", "0", self.emit(f"add i64 {counter}, 1"))]
        for variable, first, later in zip(carry, initial, updated, strict=True):
            phis.append((self._names[variable], self.get_type(variable.dtype), first, later))
        self.lines[phi_position:phi_position] = [
            f"{name} = phi {phi_type} [{first}, %{before}], [{later}, %{self._block}]"
            for name, phi_type, first, later in phis
        ]
        self.lines.append(f"br label %{label}")
        self._start_block(f"{label}.end")
        return ""

    def _emit_exit_unless(self, condition: str, region: Region) -> None:
        label = f"continue{next(self._counter)}"
        self.lines.append(f"br i1 {condition}, label %{label}, label %{self._loop_labels[region]}.end")
        self._start_block(label)

    def _allocate(self, node: Node, length: int) -> str:
        self.allocas.append(f"%array{node.index} = alloca [{length} x {self.get_type(node.dtype)}]")
        return f"%array{node.index}"

    def _emit_address(self, dtype: np.dtype, array: str, index: int | Region) -> str:
        offset = self._loop_indices[index] if isinstance(index, Region) else index
        return self.emit(f"getelementptr inbounds {self.get_type(dtype)}, ptr {array}, i64 {offset}")

    def _emit_store(self, value: Node, array: str, index: int | Region) -> None:
        operand, address = self._get_operand(value), self._emit_address(value.dtype, array, index)
        self.lines.append(f"store {self.get_type(value.dtype)} {operand}, ptr {address}")

    def _emit_node(self, node: Node) -> str:
        match node.op:
            case "const":
                return self.emit_const(node.attribute)
            case "input":
                return self.emit_input(node.attribute)
            case "output":
                self.emit_output(node.attribute, self._get_operand(node.args[0]))
            case "lookup":
                buffer_index, offset, slice_size = node.attribute
                return self.emit_lookup(buffer_index, self._get_operand(node.args[0]), offset, slice_size)
            case "shuffle" | "lane":
                source_lanes = node.attribute if node.op == "shuffle" else (node.attribute,) * LANE_COUNT
                return self.emit_shuffle(node.dtype, self._get_operand(node.args[0]), source_lanes)
            case "if":
                return self._emit_if(node)
            case "loop":
                return self._emit_loop(node)
            case "break":
                self._emit_exit_unless(self._emit_vote(node.args[0]), node.region)
            case "array":
                array = self._allocate(node, len(node.args))
                for index, value in enumerate(node.args):
                    self._emit_store(value, array, index)
                return array
            case "store":
                self._emit_store(node.args[0], self._store_targets[node], node.attribute)
            case "element":
                address = self._emit_address(node.dtype, self._names[node.args[0]], node.attribute)
                return self.emit(f"load {self.get_type(node.dtype)}, ptr {address}")
            case _:
                return self._emit_elementwise(node, [self._get_operand(arg) for arg in node.args])
        return ""

    def _emit_elementwise(self, node: Node, args: list[str]) -> str:
        op, dtype = node.op, node.args[-1].dtype
        value_type, sign = self.get_type(dtype), "s" if dtype == INT else "u"
        match op:
            case "select":
                return self.emit_select(dtype, self.emit_to_predicate(args[0]), *args[1:])
            case _ if op in COMPARISONS:
                return self._emit_comparison(op, dtype, *args)
            case "convert":
                return self._emit_conversion(args[0], dtype, node.dtype)
            case "bitcast":
                return self.emit_bitcast(args[0], dtype, node.dtype)
            case "min" | "max" | "reciprocal" | "rsqrt" | "fast_sqrt" if dtype == FLOAT:
                return self.emit_finite_math(op, args)
            case _ if dtype == FLOAT and op in _FLOAT_INTRINSICS:
                return self.emit_intrinsic(_FLOAT_INTRINSICS[op], dtype, *args)
            case "add" | "mul" | "neg" if dtype == FLOAT:
                return self.emit(f"f{op} {value_type} {', '.join(args)}")
            case "neg" | "abs":
                negated = self.emit(f"sub {value_type} zeroinitializer, {args[0]}")
                return negated if op == "neg" else self.emit_intrinsic("smax", dtype, args[0], negated)
            case "min" | "max":
                return self.emit_intrinsic(sign + op, dtype, *args)
            case "div" | "rem":
                op = sign + op
        return self.emit(f"{op} {value_type} {args[0]}, {args[1]}")

    def _emit_comparison(self, op: str, dtype: np.dtype, x: str, y: str) -> str:
        if dtype == FLOAT:
            instruction = "fcmp une" if op == "ne" else f"fcmp o{op}"
        else:
            instruction = f"icmp {op}" if op in ("eq", "ne") else f"icmp {'s' if dtype == INT else 'u'}{op}"
        return self.emit_from_predicate(self.emit(f"{instruction} {self.get_type(dtype)} {x}, {y}"))

    def _emit_conversion(self, value: str, source: np.dtype, target: np.dtype) -> str:
        source_type, target_type = self.get_type(source), self.get_type(target)
        if target == BOOL:
            return self._emit_comparison("ne", source, value, "zeroinitializer")
        if source == BOOL:
            one = self.emit_const(np.ones(LANE_COUNT, target))
            return self.emit_select(target, self.emit_to_predicate(value), one, "zeroinitializer")
        if source == FLOAT:
            name = f"llvm.fpto{'u' if target == UINT else 's'}i.sat.{_mangle(target_type)}.{_mangle(source_type)}"
            return self.emit_call(name, target_type, (source_type, value))
        if target == FLOAT:
            return self.emit(f"{'u' if source == UINT else 's'}itofp {source_type} {value} to {target_type}")
        return value


def _mangle(llvm_type: str) -> str:
    """Return a type's suffix in the name of an overloaded intrinsic: `<8 x float>` gives `v8f32`."""
    return llvm_type.replace("<", "v").replace(" x ", "").replace(">", "").replace("float", "f32")
