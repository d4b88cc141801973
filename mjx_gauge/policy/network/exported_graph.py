"""Evaluating the JSON form of a `torch.export` graph over symbolic tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mjx_gauge.policy.network.aten_dispatch import call_operator
from mjx_gauge.policy.network.aten_scalars import CPU_DEVICE
from mjx_gauge.policy.network.limits import charge_work, validate_depth
from mjx_gauge.policy.network.torch_tensor import UnknownValue


class ElementType(NamedTuple):
    """An element type: the prefix of its storage class, its NumPy kind and its code in ATen."""

    name: str
    kind: str
    aten_code: int


# By their codes in the export schema.
ELEMENT_TYPES = {
    **{code + 1: ElementType(name, "i", code) for code, name in enumerate(("Byte", "Char", "Short", "Int", "Long"))},
    **{code + 1: ElementType(name, "f", code) for code, name in enumerate(("Half", "Float", "Double"), 5)},
    12: ElementType("Bool", "b", 11),
    13: ElementType("BFloat16", "f", 15),
}

_KEYWORD_KIND = 2
# torch 2.6 does not record which arguments are keywords.
_USUAL_KEYWORDS = {"dtype", "layout", "device", "pin_memory", "memory_format", "correction", "rounding_mode", "scale"}
_CONTEXT_WRAPPERS = ("torch.ops.higher_order.wrap_with_set_grad_enabled", "torch.ops.higher_order.wrap_with_autocast")
_OPERATOR_PREFIXES = ("torch.ops.aten.", "_operator.", "math.", "torch.")


class _Subgraph(NamedTuple):
    graph: dict[str, Any]


def get_size(size: dict[str, Any]) -> int:
    """Return a size, stride or offset. A symbolic one has the value that it had in the example input."""
    return size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"]


def run_graph(graph: dict[str, Any], inputs: Sequence[Any], depth: int = 0) -> list[Any]:
    """Return the graph's outputs for `inputs`. `depth` counts the graphs that enclose it."""
    validate_depth(depth)
    scope: dict[str, Any] = {}
    for port, value in zip(graph["inputs"], inputs, strict=True):
        _bind_result(port, value, scope)
    for node in graph["nodes"]:
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for argument in node["inputs"]:
            value, name, kind = _decode_argument(argument["arg"], scope), argument["name"], argument.get("kind")
            if kind == _KEYWORD_KIND or (kind is None and (kwargs or name in _USUAL_KEYWORDS)):
                kwargs[name] = value
            else:
                args.append(value)
        result, ports = _call_target(node["target"], args, kwargs, depth), node["outputs"]
        if isinstance(result, UnknownValue):
            result = [result] * len(ports)
        elif len(ports) == 1 and (not isinstance(result, list | tuple) or "as_tensors" in ports[0]):
            result = [result]
        for port, value in zip(ports, result if ports else (), strict=True):
            _bind_result(port, value, scope)
    return [_decode_argument(port, scope) for port in graph["outputs"]]


def _call_target(target: str, args: list[Any], kwargs: dict[str, Any], depth: int) -> Any:
    charge_work(1 + len(target) // 16)
    if target in _CONTEXT_WRAPPERS:
        index = [isinstance(argument, _Subgraph) for argument in args].index(True)
        return run_graph(args[index].graph, args[index + 1 :], depth + 1)
    if target == "torch.ops.higher_order.cond":
        condition, *branches, operands = args
        if isinstance(condition, bool):
            return run_graph(branches[not condition].graph, operands, depth + 1)
        condition = call_operator("reshape", [condition, []], {})
        results = [run_graph(branch.graph, operands, depth + 1) for branch in branches]
        return [call_operator("where", [condition, *pair], {}) for pair in zip(*results, strict=True)]
    if target.startswith("torch.ops.") and not target.startswith(_OPERATOR_PREFIXES[0]):
        return call_operator(target.removeprefix("torch.ops."), args, kwargs)
    prefix = next((prefix for prefix in _OPERATOR_PREFIXES if target.startswith(prefix)), "")
    return call_operator(target.removeprefix(prefix).partition(".")[0], args, kwargs)


def _bind_result(port: dict[str, Any], value: Any, scope: dict[str, Any]) -> None:
    charge_work()
    match port:
        case {"as_tensor": {"name": name}}:
            scope[name] = value
        case {"as_tensors": tensors}:
            charge_work(len(tensors))
            values = [value] * len(tensors) if isinstance(value, UnknownValue) else value
            scope.update(zip((tensor["name"] for tensor in tensors), values, strict=True))
        case (
            {"as_sym_int": {"as_name": name}} | {"as_sym_bool": {"as_name": name}} | {"as_sym_float": {"as_name": name}}
        ):
            scope[name] = value


def _decode_argument(argument: dict[str, Any], scope: dict[str, Any]) -> Any:
    charge_work()
    ((tag, content),) = argument.items()
    match tag:
        case "as_none" | "as_layout" | "as_memory_format":
            return None
        case "as_tensor":
            return scope[content["name"]]
        case "as_name":
            return scope[content]
        case "as_int" | "as_float" | "as_bool":  # infinities and NaN are strings
            return {"as_int": int, "as_float": float, "as_bool": bool}[tag](content)
        case "as_string":
            return content
        case "as_ints" | "as_floats" | "as_bools" | "as_strings" | "as_tensors":
            return [_decode_argument({tag[:-1]: item}, scope) for item in content]
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _decode_argument(content, scope)
        case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
            return [_decode_argument(item, scope) for item in content]
        case "as_scalar_type" if content in ELEMENT_TYPES:
            return ELEMENT_TYPES[content].aten_code
        case "as_device":
            return CPU_DEVICE
        case "as_graph":
            return _Subgraph(content["graph"])
    return UnknownValue(f"an argument of the kind {tag:.100}")
