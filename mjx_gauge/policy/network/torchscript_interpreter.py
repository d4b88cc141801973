"""Evaluating TorchScript's syntax trees over symbolic tensors.

The code can reach only its own variables and the table of operations: no name in it resolves to a Python object.
"""

import ast
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.aten_dispatch import (
    ExecutionError,
    call_operator,
    convert_to_scalar,
    create_unsupported_error,
)
from mjx_gauge.policy.network.aten_scalars import format_value, validate_key
from mjx_gauge.policy.network.limits import charge_work, validate_depth
from mjx_gauge.policy.network.torch_tensor import Tensor, UnknownValue
from mjx_gauge.policy.network.torchscript_source import (
    ScriptClass,
    ScriptNamedTuple,
    ScriptObject,
    ScriptSource,
    create_named_tuple,
    get_dotted_name,
    split_annotation,
)

Scope = dict[str, Any]

_NAMED_CONSTANTS = {"inf": math.inf, "nan": math.nan}
_SCALAR_TYPES: dict[str, tuple[type, str]] = {"int": (int, "i"), "float": (float, "f"), "bool": (bool, "b")}
_PYTHON_TYPES = {"Tensor": Tensor, "str": str, "NoneType": type(None), "List": list, "Tuple": tuple, "Dict": dict}


@dataclasses.dataclass(frozen=True, repr=False)
class _Closure:
    """A function that `fork` runs in the scope that defines it."""

    function: ast.FunctionDef


class Interpreter:
    """Runs the functions of one archive.

    Attributes:
        constants: The values of `CONSTANTS.c0`, `CONSTANTS.c1` and so on.
    """

    def __init__(self, source: ScriptSource) -> None:
        self.constants: list[Any] = []
        self._source = source
        self._call_depth = 0

    def call_method(self, instance: ScriptObject, name: str, args: Sequence[Any] = ()) -> Any:
        """Return the result of the method `name` of `instance` for `args`."""
        if name not in instance.script_class.methods:
            raise InputError(f"The TorchScript class {instance.script_class.name:.100} has no {name:.100} method.")
        return self._call_function(instance.script_class.methods[name], [instance, *args], {})

    def get_class_constant(self, script_class: ScriptClass, name: str) -> Any:
        """Return the value of the constant `name` of `script_class`."""
        return self._evaluate(script_class.constants[name], {})

    def create_enum_member(self, enum_class: ScriptClass, value: Any) -> ScriptNamedTuple:
        """Return the member of `enum_class` that has `value`, as a (name, value) tuple."""
        names = [name for name in enum_class.constants if self.get_class_constant(enum_class, name) == value]
        return create_named_tuple(["name", "value"], (names[0], value))

    def _call_function(self, function: ast.FunctionDef, args: Sequence[Any], scope: Scope) -> Any:
        parameters, defaults = function.args.args, function.args.defaults
        missing_count = len(parameters) - len(args)
        if not 0 <= missing_count <= len(defaults):
            raise TypeError(f"{function.name} takes {len(parameters)} arguments, got {len(args)}")
        args = [*args, *(self._evaluate(default, {}) for default in defaults[len(defaults) - missing_count :])]
        scope.update(zip((parameter.arg for parameter in parameters), args, strict=True))
        # The serializer turns early returns into branches, so only the last statement returns.
        *statements, last = function.body
        self._call_depth += 1
        try:
            validate_depth(self._call_depth)
            self._execute_block(statements if isinstance(last, ast.Return) else function.body, scope)
            return self._evaluate(last.value, scope) if isinstance(last, ast.Return) and last.value else None
        finally:
            self._call_depth -= 1

    def _execute_block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        charge_work(1 + len(statements))
        for statement in statements:
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                    self._assign(target, self._evaluate(value, scope), scope)
                case ast.Expr(value):
                    self._evaluate(value, scope)
                case ast.If():
                    self._execute_block(self._select_branch(statement, scope), scope)
                case ast.For(target, ast.Call(ast.Name("range"), [count]), body):
                    for index in range(_require_static(self._evaluate(count, scope))):
                        self._assign(target, index, scope)
                        self._execute_block(body, scope)
                case ast.While(test, body):
                    while _require_static(self._evaluate(test, scope)):
                        self._execute_block(body, scope)
                case ast.With([ast.withitem(expression, target)], body):
                    manager = self._evaluate(expression, scope)
                    entered = self.call_method(manager, "__enter__")
                    if target:
                        self._assign(target, entered, scope)
                    self._execute_block(body, scope)
                    self.call_method(manager, "__exit__", [None] * 3)
                case ast.FunctionDef(name):
                    scope[name] = _Closure(statement)
                case ast.Pass():
                    pass
                case _:
                    raise _create_syntax_error(statement)

    def _select_branch(self, statement: ast.If, scope: Scope) -> list[ast.stmt]:
        condition = self._evaluate(statement.test, scope)
        if isinstance(condition, Tensor | UnknownValue):
            # An assertion on data is taken to hold.
            for branch, other in ((statement.body, statement.orelse), (statement.orelse, statement.body)):
                if any(map(_is_raise, branch)):
                    return other
        return statement.body if _require_static(condition) else statement.orelse

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        charge_work()
        match target:
            case ast.Name(name):
                scope[name] = value
            case ast.Tuple(targets):
                values = [value] * len(targets) if isinstance(value, UnknownValue) else value
                if len(values) != len(targets):
                    raise ExecutionError(f"expected {len(targets)} values to unpack, got {len(values)}")
                for part, item in zip(targets, values, strict=True):
                    self._assign(part, item, scope)
            case ast.Attribute(owner, name):
                self._evaluate(owner, scope).attributes[name] = value
            case _:
                raise _create_syntax_error(target)

    def _evaluate(self, node: ast.expr, scope: Scope) -> Any:
        charge_work()
        match node:
            case ast.Name(name):
                return scope[name] if name in scope else _NAMED_CONSTANTS[name]
            case ast.Call():
                return self._evaluate_call(node, scope)
            case ast.Constant(value) if isinstance(value, float | str | None) or _is_int64_magnitude(value):
                return value
            case ast.BinOp(right=ast.Constant(complex())):  # a complex number, as in `0. + 1.j`
                return ast.literal_eval(node)
            case ast.Attribute(ast.Name("CONSTANTS"), name):
                return self.constants[int(name[1:])]
            case ast.Attribute(owner, name):
                return self._find_global(node) or self._get_attribute(self._evaluate(owner, scope), name)
            case ast.List(items):
                return [self._evaluate(item, scope) for item in items]
            case ast.Tuple(items):
                return tuple(self._evaluate(item, scope) for item in items)
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return {validate_key(self._evaluate(k, scope)): self._evaluate(v, scope) for k, v in pairs if k}
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand, scope)
            case ast.Subscript(container, ast.Slice(lower, upper, None)):
                bounds = [bound and self._evaluate(bound, scope) for bound in (lower, upper)]
                return call_operator("slice", [self._evaluate(container, scope), *bounds], {})
            case ast.Subscript(container, key):
                return self._get_item(self._evaluate(container, scope), _require_static(self._evaluate(key, scope)))
        raise _create_syntax_error(node)

    def _find_global(self, node: ast.expr) -> Any:
        """Return the class or function that `node` names, if it starts with `__torch__`."""
        name = get_dotted_name(node)
        if name is None:
            return None
        charge_work(len(name) // 16)
        return self._source.find_definition(name) if name.startswith("__torch__.") else None

    def _get_attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case ScriptObject(attributes=attributes) if name in attributes:
                return attributes[name]
            case ScriptObject(script_class=script_class) if name in script_class.constants:
                return self.get_class_constant(script_class, name)
            case ScriptClass() if "Enum" in owner.base_names:
                return self.create_enum_member(owner, self.get_class_constant(owner, name))
            case ScriptNamedTuple() if name in owner.field_names:
                return owner[owner.field_names.index(name)]
            case UnknownValue():
                return owner
        raise AttributeError(f"there is no attribute {name}")

    def _get_item(self, container: Any, key: Any) -> Any:
        if isinstance(container, UnknownValue):
            return container
        if isinstance(container, ScriptObject):  # a ModuleList or ModuleDict
            if isinstance(key, int) and key < 0:
                key += self.call_method(container, "__len__")
            return container.attributes[str(validate_key(key))]
        try:
            return container[validate_key(key)]
        except LookupError as error:
            raise ExecutionError(f"the index or key {format_value(key)} is out of range") from error

    def _evaluate_call(self, node: ast.Call, scope: Scope) -> Any:
        match node.func, node.args:
            case ast.Name("annotate" | "unchecked_cast" as builtin), [annotation, operand]:
                value, type_name = self._evaluate(operand, scope), split_annotation(annotation)[0]
                if builtin == "annotate" and isinstance(value, Tensor) and type_name in ("int", "float", "number"):
                    return convert_to_scalar(value, {"int": "i", "float": "f"}.get(type_name))
                return value
            case ast.Name("uninitialized"), _:
                return None
            case ast.Name("isinstance"), [operand, annotation]:
                return self._is_instance(self._evaluate(operand, scope), annotation)
        name = get_dotted_name(node.func) or ""
        charge_work(len(name) // 16)
        if name.startswith(("torch.", "ops.")) and name.partition(".")[0] not in scope:
            args = [self._evaluate(argument, scope) for argument in node.args]
            kwargs = {str(keyword.arg): self._evaluate(keyword.value, scope) for keyword in node.keywords}
            if name == "ops.prim.RaiseException":
                raise ExecutionError(format_value(args[0]))
            for namespace in ("torch.", "ops.prim.", "ops.aten."):
                name = name.removeprefix(namespace)
            return call_operator(name, args, kwargs)
        if node.keywords:
            raise _create_syntax_error(node)
        definition = scope.get(name) or self._find_global(node.func)
        is_method = isinstance(node.func, ast.Attribute) and not isinstance(definition, ast.FunctionDef | ScriptClass)
        owner = self._evaluate(node.func.value, scope) if is_method else None  # type: ignore[attr-defined]
        args = [self._evaluate(argument, scope) for argument in node.args]
        match definition, node.func:
            case ast.FunctionDef(), _:
                return self._call_function(definition, args, {})
            case ScriptClass(), _:
                return create_named_tuple(definition.field_names, args)
            case _, ast.Attribute(attr="__new__") if isinstance(owner, ScriptClass):
                return ScriptObject(owner)
            case _, ast.Attribute(attr=method) if isinstance(owner, ScriptObject):
                return self.call_method(owner, method, args)
            case _, ast.Attribute(attr=method) if isinstance(owner, Tensor | UnknownValue):
                return call_operator(method, [owner, *args], {})
        return self._call_builtin(name, args, scope)

    def _call_builtin(self, name: str, args: list[Any], scope: Scope) -> Any:
        match name, args:
            case "print", _:
                return None
            case "getattr", [owner, str(attribute)]:
                return self._get_attribute(owner, attribute)
            case "fork", [_Closure(function)]:
                charge_work(len(scope))
                return self._call_function(function, [], dict(scope))
            case _, [UnknownValue() as unknown]:
                return unknown
            case "int" | "float" | "bool", [value]:
                python_type, kind = _SCALAR_TYPES[name]
                if isinstance(value, Tensor):
                    return convert_to_scalar(value, kind)
                number = python_type(validate_key(value))
                if name == "int" and not _is_int64_magnitude(number):
                    raise OverflowError("an integer exceeds 64 bits")
                return number
            case "str", [value]:
                return format_value(value)
            case "sorted", _:
                return call_operator(name, args, {})
        raise create_unsupported_error(f"the function {name:.100}")

    def _is_instance(self, value: Any, annotation: ast.expr) -> bool:
        charge_work()
        if isinstance(value, UnknownValue):
            raise create_unsupported_error(value.reason)
        if isinstance(annotation, ast.Tuple):
            return any(self._is_instance(value, option) for option in annotation.elts)
        name, parameters = split_annotation(annotation)
        if name in ("Optional", "Union"):
            return (name == "Optional" and value is None) or any(self._is_instance(value, p) for p in parameters)
        if name in _SCALAR_TYPES:
            return type(value) is _SCALAR_TYPES[name][0]
        if name not in _PYTHON_TYPES:
            return isinstance(value, ScriptObject) and value.script_class is self._find_global(annotation)
        if not isinstance(value, _PYTHON_TYPES[name]) or (name == "Tuple" and len(value) != len(parameters)):  # type: ignore[arg-type]
            return False
        if isinstance(value, tuple):
            return all(map(self._is_instance, value, parameters))
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return all(self._is_instance(item, parameters[-1]) for item in items)


def _is_int64_magnitude(value: Any) -> bool:
    return isinstance(value, int) and abs(value) <= 2**63


def _is_raise(statement: ast.stmt) -> bool:
    charge_work()
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr="RaiseException"))):
            return True
    return False


def _require_static(value: Any) -> Any:
    """Return `value`, which decides a branch, a loop or a list index, and so must be the same on every step."""
    if isinstance(value, UnknownValue):
        raise create_unsupported_error(value.reason)
    if isinstance(value, Tensor):
        raise InputError(
            "The module cannot be converted: it turns a tensor that changes from step to step into a Python "
            "value, as a branch or an index does. Use torch.where or tensor indexing instead."
        )
    return value


def _create_syntax_error(node: ast.expr | ast.stmt) -> InputError:
    return InputError(f"Line {node.lineno} of its code has syntax that TorchScript never saves: {type(node).__name__}.")
