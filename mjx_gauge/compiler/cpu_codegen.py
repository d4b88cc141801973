"""LLVM IR for a CPU kernel. A vector holds the lanes of one or more environments, environment by environment."""

import itertools
from collections.abc import Iterable
from typing import override

import numpy as np

from mjx_gauge.compiler.codegen import Emitter, format_float, get_memory_type
from mjx_gauge.compiler.cpu_transposition import (
    RUN_LENGTH,
    emit_concatenation,
    emit_run_element,
    format_permutation,
    format_transposition,
)
from mjx_gauge.compiler.ir import BOOL, FLOAT, INT, Location, Program


class CpuEmitter(Emitter):
    """Emits `@run_block(buffers, first_env, env_count)`, which computes the environments of one vector.

    It transposes their rows into a staging array on the stack, computes, and transposes the results back. A bool is an
    all-ones or all-zeros i32, which is the form that AVX2 and NEON compare and select with.
    """

    def __init__(self, program: Program, width: int) -> None:
        super().__init__(program)
        self.width, self.block_size = width, width // program.lane_count
        self.predicate_type = f"<{width} x i1>"
        self._column_type = f"<{self.block_size} x i32>"  # one element of every environment of the block
        sizes = [0 if buffer.is_shared else buffer.size for buffer in program.buffers]
        self._first_columns = [0, *itertools.accumulate(sizes)]
        self._read_buffers: set[int] = set()

    def format_module(self) -> str:
        """Return the LLVM IR of the whole program."""
        self.emit_region(self.program.body)
        buffers = self.program.buffers
        loads = [self._format_copy("load", index) for index in sorted(self._read_buffers)]
        stores = [self._format_copy("store", index) for index in range(self.program.operand_count, len(buffers))]
        pointers = [
            f"%entry{index} = getelementptr ptr, ptr %buffers, i64 {index}\n%data{index} = load ptr, ptr %entry{index}"
            for index in range(len(buffers))
        ]
        copies = [format_transposition(name, bits, self.block_size) for name in ("load", "store") for bits in (8, 32)]
        return f"""{"\n".join(sorted(self.declarations))}
{"\n".join(copies)}
define internal void @run_block(ptr %buffers, i64 %first_env, i64 %env_count) noinline nounwind
    "min-legal-vector-width"="{32 * self.width}" {{
entry:
%staging = alloca [{self._first_columns[-1]} x {self._column_type}], align 64
{"\n".join([*self.allocas, *pointers, *loads, *self.lines, *stores])}
ret void
}}"""

    @override
    def get_type(self, dtype: np.dtype) -> str:
        return f"<{self.width} x {'float' if dtype == FLOAT else 'i32'}>"

    @override
    def emit_const(self, values: np.ndarray) -> str:
        if values.dtype == FLOAT:
            lanes = [f"float {format_float(value)}" for value in values.tolist()]
        else:
            lanes = [f"i32 {value}" for value in (-values.astype(INT) if values.dtype == BOOL else values).tolist()]
        return f"splat ({lanes[0]})" if len(set(lanes)) == 1 else f"<{', '.join(lanes * self.block_size)}>"

    @override
    def emit_to_predicate(self, value: str) -> str:
        return self.emit(f"icmp slt {self.get_type(BOOL)} {value}, zeroinitializer")

    @override
    def emit_from_predicate(self, predicate: str) -> str:
        return self.emit(f"sext {self.predicate_type} {predicate} to {self.get_type(BOOL)}")

    @override
    def emit_any(self, predicate: str) -> str:
        bits = self.emit(f"bitcast {self.predicate_type} {predicate} to i{self.width}")
        return self.emit(f"icmp ne i{self.width} {bits}, 0")

    @override
    def emit_shuffle(self, dtype: np.dtype, value: str, source_lanes: tuple[int, ...]) -> str:
        indices = [env * len(source_lanes) + lane for env in range(self.block_size) for lane in source_lanes]
        return self._emit_permutation(self.get_type(dtype), value, indices)

    @override
    def emit_finite_math(self, op: str, args: list[str]) -> str:
        vector = self.get_type(FLOAT)
        if op in ("min", "max"):
            is_first = self.emit(f"fcmp {'olt' if op == 'min' else 'ogt'} {vector} {args[0]}, {args[1]}")
            return self.emit_select(FLOAT, is_first, *args)
        value = args[0] if op == "reciprocal" else self.emit_intrinsic("sqrt", FLOAT, args[0])
        return value if op == "fast_sqrt" else self.emit(f"fdiv {vector} splat (float 1.0), {value}")

    @override
    def emit_input(self, location: Location) -> str:
        self._read_buffers.add(location.buffer_index)
        offsets = location.offsets if len(set(location.offsets)) > 1 else location.offsets[:1]
        parts = [
            self.emit(f"load {self._column_type}, ptr {self._emit_column(location, offset)}") for offset in offsets
        ]
        size, columns = len(parts) * self.block_size, emit_concatenation(self.emit, parts, self.block_size)
        envs_and_lanes = np.ndindex(self.block_size, self.program.lane_count)
        indices = [(lane * self.block_size + env) % size for env, lane in envs_and_lanes]
        bits = self._emit_permutation(f"<{size} x i32>", columns, indices)
        return self.emit_bitcast(bits, INT, self.program.buffers[location.buffer_index].dtype)

    @override
    def emit_output(self, location: Location, value: str) -> None:
        bits = self.emit_bitcast(value, self.program.buffers[location.buffer_index].dtype, INT)
        for offset in dict.fromkeys(location.offsets):
            indices = range(location.offsets.index(offset), self.width, self.program.lane_count)
            column = self._emit_permutation(self.get_type(INT), bits, indices)
            self.lines.append(f"store {self._column_type} {column}, ptr {self._emit_column(location, offset)}")

    @override
    def emit_lookup(self, buffer_index: int, flat_index: str, offset: int, slice_size: int) -> str:
        dtype, vector = self.program.buffers[buffer_index].dtype, "poison"
        scalar = get_memory_type(dtype)
        is_run = slice_size == RUN_LENGTH and dtype == FLOAT
        first = self.emit(f"getelementptr {scalar}, ptr %data{buffer_index}, i64 {0 if is_run else offset}")
        pair_type = f"<{self.width // 2} x i64>"  # extracting from a vector costs more than splitting a scalar
        pairs, addresses = self.emit(f"bitcast {self.get_type(INT)} {flat_index} to {pair_type}"), []
        for lane in range(self.width):
            pair = self.emit(f"extractelement {pair_type} {pairs}, i32 {lane // 2}")
            index = self.emit(f"lshr i64 {pair}, 32" if lane % 2 else f"and i64 {pair}, {2**32 - 1}")
            addresses.append(self.emit(f"getelementptr {scalar}, ptr {first}, i64 {index}"))
        if is_run:
            return self.emit_bitcast(emit_run_element(self.emit, addresses, offset), INT, dtype)
        for lane, address in enumerate(addresses):
            value = self.emit(f"load {scalar}, ptr {address}")
            vector = self.emit(f"insertelement <{self.width} x {scalar}> {vector}, {scalar} {value}, i32 {lane}")
        if dtype == BOOL:
            return self.emit_from_predicate(self.emit(f"icmp ne <{self.width} x i8> {vector}, zeroinitializer"))
        return vector

    def _emit_conversion(self, value: str, source: np.dtype, target: np.dtype) -> str:
        """Saturate a float to an int32 with selects, since LLVM expands `fptosi.sat` lane by lane on x86."""
        if (source, target) != (FLOAT, INT):
            return super()._emit_conversion(value, source, target)
        floats, limits = self.get_type(FLOAT), np.iinfo(INT)
        result = self.emit(f"fptosi {floats} {value} to {self.get_type(INT)}")  # poison where it is replaced below
        special_cases = ("olt", -(2.0**31), limits.min), ("oge", 2.0**31, limits.max), ("uno", 0.0, 0)
        for comparison, bound, replacement in special_cases:
            mask = self.emit(f"fcmp {comparison} {floats} {value}, splat (float {format_float(bound)})")
            result = self.emit_select(INT, mask, f"splat (i32 {replacement})", result)
        return result

    def _emit_permutation(self, vector_type: str, value: str, indices: Iterable[int]) -> str:
        return self.emit(format_permutation(vector_type, value, "poison", indices))

    def _emit_column(self, location: Location, offset: int) -> str:
        column = self._first_columns[location.buffer_index] + offset
        return self.emit(f"getelementptr inbounds {self._column_type}, ptr %staging, i64 {column}")

    def _format_copy(self, name: str, buffer_index: int) -> str:
        buffer = self.program.buffers[buffer_index]
        columns, first = f"%columns{buffer_index}", self._first_columns[buffer_index]
        return (
            f"{columns} = getelementptr {self._column_type}, ptr %staging, i64 {first}\n"
            f"call void @{name}_rows{8 * buffer.dtype.itemsize}(ptr {columns}, ptr %data{buffer_index}, "
            f"i64 {buffer.size}, i64 %first_env, i64 %env_count)"
        )
