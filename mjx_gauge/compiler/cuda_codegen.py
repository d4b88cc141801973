"""LLVM IR for a CUDA kernel: one thread for each lane of each environment, and one warp in each block."""

from typing import override

import numpy as np

from mjx_gauge.compiler.codegen import Emitter, format_float, get_memory_type
from mjx_gauge.compiler.ir import BOOL, FLOAT, INT, Location, Program
from mjx_gauge.compiler.primitives import LANE_COUNT

WARP_SIZE = 32
KERNEL_NAME = "fused_kernel"
_GLOBAL = "ptr addrspace(1)"
_FINITE_MATH = {
    "min": "minnum.f32",
    "max": "maxnum.f32",
    "reciprocal": "nvvm.rcp.approx.ftz.f",
    "rsqrt": "nvvm.rsqrt.approx.ftz.f",
    "fast_sqrt": "nvvm.sqrt.approx.ftz.f",
}


class CudaEmitter(Emitter):
    """Emits a kernel whose parameters are the buffers and then the number of environments.

    Threads past the last environment repeat it, so that every shuffle and vote has a whole warp.
    """

    predicate_type = "i1"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._constant_rows: dict[tuple[int, ...], int] = {}  # the per-lane constants' bits, and their row in a table

    def format_module(self) -> str:
        """Return the LLVM IR of the whole program."""
        self.emit_region(self.program.body)
        buffers, lane_count = self.program.buffers, self.program.lane_count
        words = [f"i32 {word}" for row in self._constant_rows for word in row] or ["i32 0"]
        parameters = "".join(f"{_GLOBAL} noalias %data{index}, " for index in range(len(buffers)))
        rows = [
            f"%row{index} = getelementptr [{buffer.size} x {get_memory_type(buffer.dtype)}], "
            f"{_GLOBAL} %data{index}, i64 %env"
            for index, buffer in enumerate(buffers)
        ]
        return f"""{"\n".join(sorted(self.declarations))}
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
@constants = private addrspace(1) constant [{len(words)} x i32] [{", ".join(words)}]
define ptx_kernel void @{KERNEL_NAME}({parameters}i64 %env_count) "nvvm.maxntid"="{WARP_SIZE}" {{
entry:
{"\n".join(self.allocas)}
%thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
%block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
%lane = urem i32 %thread, {lane_count}
%env_in_block = udiv i32 %thread, {lane_count}
%first_env = mul i32 %block, {WARP_SIZE // lane_count}
%thread_env = add i32 %first_env, %env_in_block
%wide_env = zext i32 %thread_env to i64
%last_env = sub i64 %env_count, 1
%is_valid = icmp ult i64 %wide_env, %env_count
%env = select i1 %is_valid, i64 %wide_env, i64 %last_env
%lane_constants = getelementptr i32, {_GLOBAL} @constants, i32 %lane
{"\n".join(rows + self.lines)}
ret void
}}"""

    @override
    def get_type(self, dtype: np.dtype) -> str:
        return "i1" if dtype == BOOL else get_memory_type(dtype)

    @override
    def emit_const(self, values: np.ndarray) -> str:
        if values.tobytes() == values[0].tobytes() * LANE_COUNT:
            return format_float(values[0].item()) if values.dtype == FLOAT else str(values[0].item()).lower()
        if values.dtype == BOOL:
            bits = self.emit(f"lshr i32 {sum(value << lane for lane, value in enumerate(values.tolist()))}, %lane")
            return self.emit(f"trunc i32 {bits} to i1")
        row = self._constant_rows.setdefault(tuple(values.view(INT).tolist()), len(self._constant_rows))
        address = self.emit(f"getelementptr i32, {_GLOBAL} %lane_constants, i32 {row * LANE_COUNT}")
        return self._emit_load(values.dtype, address)

    @override
    def emit_input(self, location: Location) -> str:
        return self._emit_load(self.program.buffers[location.buffer_index].dtype, self._emit_element_address(location))

    @override
    def emit_output(self, location: Location, value: str) -> None:
        dtype = self.program.buffers[location.buffer_index].dtype
        value = self.emit(f"zext i1 {value} to i8") if dtype == BOOL else value
        self.lines.append(f"store {get_memory_type(dtype)} {value}, {_GLOBAL} {self._emit_element_address(location)}")

    @override
    def emit_lookup(self, buffer_index: int, flat_index: str, offset: int, slice_size: int) -> str:
        dtype, index = self.program.buffers[buffer_index].dtype, self.emit(f"add nsw i32 {flat_index}, {offset}")
        address = self.emit(f"getelementptr {get_memory_type(dtype)}, {_GLOBAL} %data{buffer_index}, i32 {index}")
        return self._emit_load(dtype, address)

    @override
    def emit_any(self, predicate: str) -> str:
        return self.emit_call("llvm.nvvm.vote.any.sync", "i1", ("i32", "-1"), ("i1", predicate))

    @override
    def emit_shuffle(self, dtype: np.dtype, value: str, source_lanes: tuple[int, ...]) -> str:
        if dtype == BOOL:
            word = self.emit(f"zext i1 {value} to i32")
            return self.emit(f"icmp ne i32 {self.emit_shuffle(INT, word, source_lanes)}, 0")
        if all(source == lane ^ source_lanes[0] for lane, source in enumerate(source_lanes)):
            mode, source_lane = "bfly", str(source_lanes[0])
        else:
            mode, source_lane = "idx", self.emit_const(np.array(source_lanes, INT))
        value_type, segments = self.get_type(dtype), (WARP_SIZE - LANE_COUNT) << 8 | WARP_SIZE - 1
        args = ("i32", "-1"), (value_type, value), ("i32", source_lane), ("i32", str(segments))
        return self.emit_call(f"llvm.nvvm.shfl.sync.{mode}.{'f32' if dtype == FLOAT else 'i32'}", value_type, *args)

    @override
    def emit_finite_math(self, op: str, args: list[str]) -> str:
        return self.emit_call(f"llvm.{_FINITE_MATH[op]}", "float", *(("float", arg) for arg in args))

    def _emit_load(self, dtype: np.dtype, address: str) -> str:
        value = self.emit(f"load {get_memory_type(dtype)}, {_GLOBAL} {address}, !invariant.load !{{}}")
        return self.emit(f"icmp ne i8 {value}, 0") if dtype == BOOL else value

    def _emit_element_address(self, location: Location) -> str:
        """The first lane's offset is added last, so that it becomes the instruction's immediate operand."""
        element_type, first = get_memory_type(self.program.buffers[location.buffer_index].dtype), location.offsets[0]
        lane_offset = self.emit_const(np.array(location.offsets, INT) - first)
        address = self.emit(f"getelementptr {element_type}, {_GLOBAL} %row{location.buffer_index}, i32 {lane_offset}")
        return self.emit(f"getelementptr {element_type}, {_GLOBAL} {address}, i32 {first}")
