"""The classes, functions and objects of a TorchScript archive. Its source is parsed, never compiled or executed."""

import ast
import dataclasses
import re
import warnings
from collections.abc import Iterable
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.limits import LimitError
from mjx_gauge.policy.network.torch_archive import Archive

MAX_SOURCE_BYTES = 4_000_000
MAX_SOURCE_TOKENS = 1_000_000  # Python's parser takes up to 500 bytes for each


@dataclasses.dataclass(eq=False, repr=False)
class ScriptClass:
    """A class definition.

    Attributes:
        constants: The expression of each class attribute that has a value.
        field_names: The annotated attributes that have none, in order.
    """

    name: str
    base_names: list[str]
    methods: dict[str, ast.FunctionDef]
    constants: dict[str, ast.expr]
    field_names: list[str]


@dataclasses.dataclass(eq=False, repr=False)
class ScriptObject:
    script_class: ScriptClass
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)


class ScriptNamedTuple(tuple):
    field_names: list[str]


def create_named_tuple(field_names: list[str], items: Iterable[Any]) -> ScriptNamedTuple:
    """Return a tuple of `items` that also has them as the attributes `field_names`."""
    named_tuple = ScriptNamedTuple(items)
    named_tuple.field_names = field_names
    return named_tuple


class ScriptSource:
    """The definitions in an archive's `code` directory, each file of which is parsed on first use."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._modules: dict[str, dict[str, ScriptClass | ast.FunctionDef]] = {}
        self._parsed_size = self._token_count = 0

    def find_definition(self, qualified_name: str) -> ScriptClass | ast.FunctionDef | None:
        """Return the class or function named like `__torch__.torch.nn.functional.elu`, if the archive has it."""
        module_name, _, name = qualified_name.rpartition(".")
        if module_name not in self._modules:
            self._modules[module_name] = self._parse_module(module_name)
        return self._modules[module_name].get(name)

    def _parse_module(self, module_name: str) -> dict[str, ScriptClass | ast.FunctionDef]:
        member = f"code/{module_name.replace('.', '/')}.py"
        if member not in self._archive:
            return {}
        self._parsed_size += self._archive.get_size(member)
        if self._parsed_size > MAX_SOURCE_BYTES:
            raise LimitError(f"The TorchScript source exceeds the limit of {MAX_SOURCE_BYTES // 10**6} MB.")
        content = self._archive.read(member)
        self._token_count += sum(1 for _ in re.finditer(rb"\w+|\S", content))
        if self._token_count > MAX_SOURCE_TOKENS:
            raise LimitError(f"The TorchScript source exceeds the limit of {MAX_SOURCE_TOKENS:,} tokens.")
        try:
            with warnings.catch_warnings(action="ignore"):  # about escape sequences
                statements = ast.parse(content.decode()).body
        except SyntaxError as error:
            raise InputError(f"Cannot parse line {error.lineno} of {member!r:.200}: {error.msg}.") from error
        return {
            node.name: _parse_class(node) if isinstance(node, ast.ClassDef) else node
            for node in statements
            if isinstance(node, ast.ClassDef | ast.FunctionDef)
        }


def _parse_class(node: ast.ClassDef) -> ScriptClass:
    script_class = ScriptClass(node.name, [base.id for base in node.bases if isinstance(base, ast.Name)], {}, {}, [])
    for statement in node.body:
        match statement:
            case ast.FunctionDef(name=name):
                script_class.methods[name] = statement
            case ast.AnnAssign(target=ast.Name(id=name), value=None):
                script_class.field_names.append(name)
            case ast.AnnAssign(target=ast.Name(id=name), value=value) | ast.Assign([ast.Name(id=name)], value) if value:
                script_class.constants[name] = value
    return script_class


def get_dotted_name(node: ast.expr) -> str | None:
    """Return the text of an expression such as `ops.prim.dtype`, or None if it is not a chain of names."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None


def split_annotation(node: ast.expr | None) -> tuple[str | None, list[ast.expr]]:
    """Return the name and the parameters of a type such as `Tuple[Tensor, Tensor]`. The default type is Tensor."""
    if isinstance(node, ast.Subscript):
        return get_dotted_name(node.value), node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return "Tensor" if node is None else get_dotted_name(node), []
