"""LLVM IR that transposes between row-major buffers and a CPU kernel's staging array.

The staging array has a column for each element: a vector of i32 with that element of every environment of a block.
"""

from collections.abc import Callable, Iterable

RUN_LENGTH = 4  # elements of a row that one vector instruction moves


def format_permutation(vector_type: str, first: str, second: str, indices: Iterable[int]) -> str:
    """Return the `shufflevector` that selects `indices` of `first` and `second`, which have `vector_type`."""
    mask = [f"i32 {index}" for index in indices]
    return f"shufflevector {vector_type} {first}, {vector_type} {second}, <{len(mask)} x i32> <{', '.join(mask)}>"


def emit_concatenation(emit: Callable[[str], str], parts: list[str], part_size: int) -> str:
    """Join the i32 vectors `parts` of `part_size`, whose count is a power of two. `emit` appends an instruction."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [emit(format_permutation(f"<{part_size} x i32>", *pair, range(2 * part_size))) for pair in pairs]
        part_size *= 2
    return parts[0]


def emit_run_element(emit: Callable[[str], str], addresses: list[str], position: int) -> str:
    """Load RUN_LENGTH i32s from each of `addresses`, and return the vector of those at `position`.

    This is one row of a 4 x 4 transposition in every 128 bits. LLVM shares the loads and the interleaving between rows.
    """
    width, vector_type = len(addresses), f"<{len(addresses)} x i32>"
    runs = [emit(f"load <{RUN_LENGTH} x i32>, ptr {address}, align 4") for address in addresses]
    rows = [emit_concatenation(emit, runs[first::RUN_LENGTH], RUN_LENGTH) for first in range(RUN_LENGTH)]

    def interleave(first: str, second: str, pattern: list[int]) -> str:
        indices = (start + index for start in range(0, width, RUN_LENGTH) for index in pattern)
        return emit(format_permutation(vector_type, first, second, indices))

    half, pair = position & 2, 2 * (position & 1)
    low, high = (interleave(rows[k], rows[k + 1], [half, width + half, half + 1, width + half + 1]) for k in (0, 2))
    return interleave(low, high, [pair, pair + 1, width + pair, width + pair + 1])


def format_transposition(direction: str, bits: int, block_size: int) -> str:
    """Return `@<direction>_rows<bits>(columns, rows, row_size, first_env, env_count)`.

    Args:
        direction: `load` copies from the rows, and `store` to them. Environments past the last repeat its row.
        bits: 32, or 8 for booleans.
        block_size: The environments of a block, a power of two.
    """
    rows = "\n".join(
        f"""%env{env} = add i64 %first_env, {env}
%is_valid{env} = icmp ult i64 %env{env}, %env_count
%valid_env{env} = select i1 %is_valid{env}, i64 %env{env}, i64 %last_env
%start{env} = mul i64 %valid_env{env}, %row_size
%row{env} = getelementptr i{bits}, ptr %rows, i64 %start{env}"""
        for env in range(block_size)
    )
    return f"""
define internal void @{direction}_rows{bits}(ptr noalias %columns, ptr noalias %rows, i64 %row_size, i64 %first_env,
    i64 %env_count) noinline nounwind {{
entry:
%last_env = sub i64 %env_count, 1
{rows}
br label %runs
{_format_loop("runs", "[0, %entry]", "tail", RUN_LENGTH, direction, bits, block_size)}
{_format_loop("tail", "[%runs.offset, %runs]", "exit", 1, direction, bits, block_size)}
exit:
ret void
}}"""


def _format_loop(
    name: str, start: str, exit_label: str, length: int, direction: str, bits: int, block_size: int
) -> str:
    """Return a loop that moves `length` elements of every row in each iteration."""
    lines: list[str] = []

    def emit(instruction: str) -> str:
        lines.append(f"%{name}.{len(lines)} = {instruction}")
        return f"%{name}.{len(lines) - 1}"

    def convert(value: str, source_bits: int, extension: str, target_bits: int) -> str:
        if bits == 32:
            return value
        flags = emit(f"icmp ne <{length} x i{source_bits}> {value}, zeroinitializer")
        return emit(f"{extension} <{length} x i1> {flags} to <{length} x i{target_bits}>")

    size, run_type = length * block_size, f"<{length} x i{bits}>"
    columns = emit(f"getelementptr [{block_size} x i32], ptr %columns, i64 %{name}.offset")
    runs = [emit(f"getelementptr i{bits}, ptr %row{env}, i64 %{name}.offset") for env in range(block_size)]
    if direction == "load":
        parts = [convert(emit(f"load {run_type}, ptr {run}, align 1"), bits, "sext", 32) for run in runs]
        indices = [env * length + element for element in range(length) for env in range(block_size)]
        staged = emit(format_permutation(f"<{size} x i32>", emit_concatenation(emit, parts, length), "poison", indices))
        lines.append(f"store <{size} x i32> {staged}, ptr {columns}, align 4")
    else:
        staged = emit(f"load <{size} x i32>, ptr {columns}, align 4")
        for env, run in enumerate(runs):
            value = emit(format_permutation(f"<{size} x i32>", staged, "poison", range(env, size, block_size)))
            lines.append(f"store {run_type} {convert(value, 32, 'zext', bits)}, ptr {run}, align 1")
    body = "\n".join(lines)
    return f"""{name}:
%{name}.offset = phi i64 {start}, [%{name}.end, %{name}.body]
%{name}.end = add i64 %{name}.offset, {length}
%{name}.fits = icmp ule i64 %{name}.end, %row_size
br i1 %{name}.fits, label %{name}.body, label %{exit_label}
{name}.body:
{body}
br label %{name}"""
