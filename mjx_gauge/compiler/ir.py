"""The compiler's intermediate representation: scalar operations in nested regions.

Every value is implicitly a vector over environments and, within an environment, over LANE_COUNT lanes.

| `op`        | `args`             | `attribute`     | Meaning
| const       |                    | value per lane  |
| input       |                    | Location        | an element of this environment's row of an operand
| lookup      | flat index         | buffer, offset, | an element of an operand that all environments share
|             |                    | slice size      |
| output      | value              | Location        | stores to this environment's row of a result
| shuffle     | value              | source per lane |
| lane        | value              | source lane     | outside `map_lanes`: one lane of a value, in every lane
| if          | predicate          | Region          | runs the region if the predicate holds in any lane
| if_result   | if, value, default |                 | `value` if the region ran
| loop        | its `break` nodes  | Region          | runs the region up to `Region.trip_count` times
| break       | predicate          |                 | leaves the loop unless the predicate holds in some lane
| carry       | initial, next      |                 | a loop variable
| loop_result | loop, carry        |                 | its final value
| array       | elements           |                 | a stack array
| stack       | loop, store        |                 | a stack array with one element from each iteration
| store       | value              | Region          | writes this iteration's element of a `stack`
| element     | array or stack     | index or Region | with a Region, the element at that loop's index

Any other `op` is element-wise.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

FLOAT, INT, UINT, BOOL = DTYPES = tuple(map(np.dtype, ("float32", "int32", "uint32", "bool")))


class UnsupportedOperationError(Exception):
    """The function uses an operation, a dtype or a size that the compiler does not support."""


@dataclasses.dataclass(eq=False, slots=True)
class Region:
    """The kernel's body, a conditional block or a loop body."""

    trip_count: int | None = None  # of a scan
    is_reversed: bool = False  # whether a scan indexes its arrays from the end
    breaks: list["Node"] = dataclasses.field(default_factory=list)
    # Filled by `schedule_program`:
    results: list["Node"] = dataclasses.field(default_factory=list)  # live if_result, carry and stack nodes
    statements: list["Node"] = dataclasses.field(default_factory=list)  # live nodes in execution order


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Node:
    op: str
    dtype: np.dtype
    args: tuple["Node", ...]
    attribute: Any
    region: Region
    index: int  # in order of creation
    scalar: Any = None  # the value of a constant that is equal in all lanes


class Location(NamedTuple):
    buffer_index: int  # operands first, then results
    offsets: tuple[int, ...]  # (LANE_COUNT,) within an environment's row, in elements


class Buffer(NamedTuple):
    """A row-major operand or result of a kernel."""

    dtype: np.dtype
    size: int  # elements per environment, or in total if `is_shared`; 0 if the function does not read it
    is_shared: bool = False


class Program(NamedTuple):
    """A scheduled kernel."""

    body: Region
    buffers: tuple[Buffer, ...]  # operands, then results
    operand_count: int
    lane_count: int  # lanes per environment: LANE_COUNT if the function calls `map_lanes`, otherwise 1
