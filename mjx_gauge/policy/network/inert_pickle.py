"""Reading a pickle as inert data: no global that it names is imported or called.

`pickle.Unpickler` with a restricted `find_class` is not enough. A few bytes make it allocate gigabytes for its memo,
hash a tuple of exponential size, or set attributes on the globals that it allows.
"""

import dataclasses
import pickletools
import warnings
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from mjx_gauge.policy.network.limits import LimitError, charge_array, charge_work, reject_malformed

MAX_OPCODES = 2_000_000
MAX_KEY_LENGTH = 1000  # characters or bytes in a dictionary key

_MAX_NAME_LENGTH = 250  # of a global's module, and of its name
_LITERAL_OPCODES = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANT_OPCODES = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NUMERIC_DTYPES = {"b1", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class PickledGlobal:
    """The qualified name of a class or function."""

    name: str


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class PickledObject:
    """A call of the global `name` that was not made, and the state and items that its result would have been given."""

    name: str
    args: tuple
    state: Any = None
    items: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class PersistentId:
    """A reference to data that is stored outside the pickle."""

    value: Any


def load_pickle(stream: IO[bytes], persistent_ids: list[PersistentId] | None = None) -> Any:
    """Read one pickle.

    Args:
        stream: An in-memory stream, which is left after the pickle's last byte.
        persistent_ids: A list to which each `PersistentId` is appended.

    Returns:
        Numbers, strings, bytes, lists, tuples, dictionaries and this module's classes. Sets become lists.
    """
    machine = _PickleMachine([] if persistent_ids is None else persistent_ids)
    with reject_malformed("pickle"), warnings.catch_warnings(action="ignore"):  # about escape sequences
        for opcode_count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if opcode_count >= MAX_OPCODES:
                raise LimitError(f"The pickle exceeds the limit of {MAX_OPCODES:,} opcodes.")
            machine.execute(opcode.name, argument)
        return machine.stack.pop()


class _PickleMachine:
    def __init__(self, persistent_ids: list[PersistentId]) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._persistent_ids = persistent_ids

    def execute(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERAL_OPCODES:
                stack.append(argument)
            case _ if opcode in _CONSTANT_OPCODES:
                stack.append(_CONSTANT_OPCODES[opcode])
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument % 2**32] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_marked()
            case "DUP":
                stack.append(stack[-1])
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "LIST" | "FROZENSET":
                stack.append(self._pop_marked())
            case "TUPLE":
                stack.append(tuple(self._pop_marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop_items(int(opcode[-1]))))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop_items(1) if opcode == "APPEND" else self._pop_marked()
                if not isinstance(stack[-1], PickledObject):
                    stack[-1].extend(items)
            case "EMPTY_DICT":
                stack.append({})
            case "DICT" | "SETITEM" | "SETITEMS":
                items = self._pop_items(2) if opcode == "SETITEM" else self._pop_marked()
                if opcode == "DICT":
                    stack.append({})
                _set_items(stack[-1], zip(items[::2], items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                parts = argument.split(" ", 1) if opcode == "GLOBAL" else self._pop_items(2)
                stack.append(PickledGlobal(".".join(part[:_MAX_NAME_LENGTH] for part in parts)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, args, *_ = self._pop_items(3 if opcode == "NEWOBJ_EX" else 2)
                args = args if isinstance(args, tuple) else (args,)  # TorchScript gives an enum its bare value
                is_dict = function.name == "collections.OrderedDict" and not args
                stack.append({} if is_dict else PickledObject(function.name, args))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], PickledObject):
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(PersistentId(stack.pop()))
                self._persistent_ids.append(stack[-1])
            case _:
                raise ValueError(f"the opcode {opcode} is not supported")

    def _pop_items(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[Any]:
        return self._pop_items(len(self.stack) - self._marks.pop())


def _set_items(target: Any, pairs: Iterable[tuple[Any, Any]]) -> None:
    entries = target.items if isinstance(target, PickledObject) else target
    if not isinstance(entries, dict):
        raise TypeError("items are set on an object that is not a dictionary")
    # No reader needs another key, such as a tuple, and the time to hash one is unbounded.
    entries.update((key, value) for key, value in pairs if is_simple_key(key))


def is_simple_key(key: Any) -> bool:
    """Return whether `key` is a string or number that hashes and compares in constant time."""
    if isinstance(key, str | bytes):
        return len(key) <= MAX_KEY_LENGTH
    return key is None or isinstance(key, float) or (isinstance(key, int) and abs(key) < 2**63)


def is_numpy_array(pickled: PickledObject) -> bool:
    """Return whether `pickled` is a call that reconstructs an array."""
    return pickled.name.rpartition(".")[2] in ("_reconstruct", "_reconstruct_array", "_frombuffer")


def decode_numpy_array(pickled: PickledObject) -> np.ndarray:
    """Return the numeric NumPy or JAX array for an object that `is_numpy_array` accepts."""
    match pickled.name.rpartition(".")[2]:
        case "_reconstruct" | "_reconstruct_array" as function:  # NumPy's, and JAX's, which wraps NumPy's state
            _, shape, dtype, is_fortran, content = pickled.state if function == "_reconstruct" else pickled.args[2]
        case _:
            content, dtype, shape, order = pickled.args[:4]
            is_fortran = order == "F"
            if order not in ("C", "F"):
                raise ValueError("an array is in neither C nor Fortran order")
    type_code, byte_order = dtype.args[0], dtype.state[1]
    if not isinstance(type_code, str) or type_code not in _NUMERIC_DTYPES:
        raise TypeError("an array is not numeric")
    if isinstance(content, PickledObject) and content.name == "_codecs.encode":  # bytes, before protocol 3
        charge_work(len(content.args[0]) // 1024)
        content = content.args[0].encode("latin-1")
    charge_array(shape)
    array = np.frombuffer(content, (">" if byte_order == ">" else "<") + type_code)
    return array.reshape(shape, order="F" if is_fortran else "C")
