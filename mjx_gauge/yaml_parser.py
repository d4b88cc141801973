"""YAML as plain data, with YAML 1.2's numbers and with limits on size and nesting. No tag runs any code."""

import re
import struct
from typing import TYPE_CHECKING, Any, NamedTuple, override

import yaml

from mjx_gauge.errors import quote_value

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    from yaml import CSafeLoader as SafeLoader

# The size and the node count apply to the document with its aliases expanded.
MAX_YAML_BYTES = 8_000_000
MAX_NODE_COUNT = 250_000
MAX_DEPTH = 64
MAX_INTEGER_LENGTH = 100

_TAG = "tag:yaml.org,2002:"
_NUMBER_START = list("-+.0123456789")
# YAML 1.1 reads 020 as octal and 1:30 as base 60, and does not read 2e-2 as a number.
_NUMBER_PATTERNS = {
    f"{_TAG}int": re.compile(r"[-+]?(?:[0-9][0-9_]*|0x[0-9a-fA-F_]+|0o[0-7_]+|0b[01_]+)\Z"),
    f"{_TAG}float": re.compile(
        r"(?:[-+]?(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?"
        r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))\Z"
    ),
}
_SYNTAX_FIXES = {
    b"\t": "Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}".encode(): "Replace the non-breaking spaces with ordinary ones.",
    b"```": "Remove the Markdown code fence.",
}
_NUMPY_SCALAR_FORMATS = {"f4": "<f", "f8": "<d", "i4": "<i", "i8": "<q"}


class YamlLimitError(yaml.MarkedYAMLError):
    """The document may be valid, but it exceeds one of this module's limits."""


def parse_yaml(data: bytes) -> Any:
    """Parse one YAML document.

    Args:
        data: UTF-8 or UTF-16 text.

    Returns:
        The document as dicts, lists and scalars.

    Raises:
        yaml.YAMLError: If the document is invalid or exceeds a limit.
    """
    _validate_limits(data)
    return yaml.load(data, _Loader)


def suggest_fix(data: bytes, error: yaml.MarkedYAMLError) -> str:
    """Look for characters near a syntax error that the parser does not name, such as tabs.

    Args:
        data: The document.
        error: From `parse_yaml`.

    Returns:
        Advice with a leading space, or an empty string.
    """
    if not isinstance(error, yaml.scanner.ScannerError) or error.problem_mark is None:
        return ""
    line_index = error.problem_mark.line
    lines = data.splitlines()[max(line_index - 1, 0) : line_index + 1]
    return "".join(f" {advice}" for text, advice in _SYNTAX_FIXES.items() if any(text in line for line in lines))


class _Extent(NamedTuple):
    """The size of a node with its aliases expanded."""

    node_count: int = 1
    text_length: int = 0
    depth: int = 0


def _validate_limits(data: bytes) -> None:
    """Measure the event stream, which unlike composing the document neither recurses nor expands an alias."""
    extents: dict[str | None, _Extent] = {}  # by anchor
    stack: list[tuple[str | None, _Extent]] = []  # each open collection's anchor, and the three totals before it
    node_count = text_length = depth = 0  # `depth` is the greatest so far within the innermost open collection
    for event in yaml.parse(data, SafeLoader):
        problem = None
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, _Extent(node_count, text_length, depth)))
            node_count, depth = node_count + 1, len(stack)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = stack.pop()
            own_depth, depth = depth - len(stack), max(depth, start.depth)
            extents[anchor] = _Extent(node_count - start.node_count, text_length - start.text_length, own_depth)
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent):
                extents[event.anchor] = _Extent(text_length=len(event.value))
            elif any(event.anchor == open_anchor for open_anchor, _ in stack):
                problem = f"the alias {quote_value(event.anchor)} refers to a node that contains it"
            extent = extents.get(event.anchor, _Extent())
            node_count += extent.node_count
            text_length += extent.text_length
            depth = max(depth, len(stack) + extent.depth)
        if depth > MAX_DEPTH:
            problem = f"the nesting depth exceeds the limit of {MAX_DEPTH}"
        elif node_count > MAX_NODE_COUNT:
            problem = f"with aliases expanded, the number of values exceeds the limit of {MAX_NODE_COUNT:,}"
        elif text_length > MAX_YAML_BYTES:
            problem = f"with aliases expanded, the text exceeds the limit of {MAX_YAML_BYTES // 10**6} MB"
        if problem:
            raise YamlLimitError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


class _Loader(SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in _NUMBER_PATTERNS]
        for first, resolvers in SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError, OverflowError, struct.error) as error:  # such as `!!bool maybe`
            value = quote_value(node.value) if isinstance(node, yaml.ScalarNode) else "the value"
            problem = f"{value} is not a valid {node.tag.removeprefix(_TAG)}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        """Reject a duplicate key, of which PyYAML would keep the last."""
        keys = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in keys:
                    problem = f"{quote_value(key.value)} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                keys.add(key.value)
        return super().construct_mapping(node, deep)


class Dumper(yaml.SafeDumper):
    """Quotes a string that either YAML 1.1 or `_Loader` would read as a number."""

    @override
    def serialize(self, node: yaml.Node) -> None:
        """Write the root in block style, even if it holds only scalars, so that lines can be appended."""
        if isinstance(node, yaml.MappingNode):
            node.flow_style = False
        super().serialize(node)


def _construct_integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    text = loader.construct_scalar(node).replace("_", "")
    if len(text) > MAX_INTEGER_LENGTH:
        problem = f"the integer {quote_value(text)} exceeds the limit of {MAX_INTEGER_LENGTH} digits"
        raise YamlLimitError(problem=problem, problem_mark=node.start_mark)
    return int(text, 10 if text.lstrip("+-").isdecimal() else 0)


def _construct_python_tag(loader: _Loader, suffix: str, node: yaml.Node) -> Any:
    """Read what `yaml.dump` wrote for a Python object as plain data. Nothing is imported or called."""
    kind, _, name = suffix.partition(":")
    if kind == "name":
        return name
    if kind in ("tuple", "list") and isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    if kind in ("object", "dict") and isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if kind == "object/apply" and isinstance(node, yaml.SequenceNode):
        if name == "builtins.slice":
            bounds = loader.construct_sequence(node, deep=True)
            return None if set(bounds) == {None} else f"slice({','.join(map(str, bounds))})"
        if name == "collections.OrderedDict":
            return dict(*loader.construct_sequence(node, deep=True))
        if name in ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"):
            dtype_node, data_node = node.value
            dtype = loader.construct_mapping(dtype_node, deep=True)
            if dtype["args"][0] in _NUMPY_SCALAR_FORMATS and dtype["state"][1] == "<":
                return struct.unpack(_NUMPY_SCALAR_FORMATS[dtype["args"][0]], loader.construct_object(data_node))[0]
    # Any setting that uses this value rejects it as text.
    return f"!!python/{suffix}"


for _tag, _pattern in _NUMBER_PATTERNS.items():
    _Loader.add_implicit_resolver(_tag, _pattern, _NUMBER_START)
    Dumper.add_implicit_resolver(_tag, _pattern, _NUMBER_START)
_Loader.add_constructor(f"{_TAG}int", _construct_integer)
_Loader.add_multi_constructor(f"{_TAG}python/", _construct_python_tag)
# No setting is a date, and constructing an invalid one would raise.
_Loader.add_constructor(f"{_TAG}timestamp", SafeLoader.yaml_constructors[f"{_TAG}str"])
