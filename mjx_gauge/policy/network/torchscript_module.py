"""A TorchScript module as inert objects: loading it, calling it, and recording and restoring its attributes."""

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.aten_dispatch import call_operator
from mjx_gauge.policy.network.aten_scalars import CPU_DEVICE
from mjx_gauge.policy.network.inert_pickle import PickledObject, is_simple_key
from mjx_gauge.policy.network.io_inference import is_state_name
from mjx_gauge.policy.network.limits import charge_work, limit_forward_work, validate_depth
from mjx_gauge.policy.network.torch_archive import Archive, TensorDecoder, is_pickled_tensor
from mjx_gauge.policy.network.torch_program import MAX_NAME_LENGTH, validate_inputs
from mjx_gauge.policy.network.torch_tensor import Tensor, UnknownValue
from mjx_gauge.policy.network.torchscript_interpreter import Interpreter
from mjx_gauge.policy.network.torchscript_source import (
    ScriptClass,
    ScriptObject,
    ScriptSource,
    create_named_tuple,
    split_annotation,
)

RESET_METHODS = ("reset", "reset_memory")

_TYPE_TAG_PREFIX = "torch.jit._pickle."  # functions that return their first argument, a list or a dictionary

Attributes = dict[tuple, Any]  # by the attribute names, keys and indices that lead to each


class ScriptModule:
    """The root module of an archive, in evaluation mode and at the start of an episode.

    Attributes:
        input_names: The name of each tensor that `forward` takes.
    """

    def __init__(self, archive: Archive) -> None:
        self._file_size = archive.size
        self._source = ScriptSource(archive)
        self._interpreter = Interpreter(self._source)
        with limit_forward_work(self._file_size):
            self._interpreter.constants += self._load_objects(*archive.load_pickle("constants"))
            self._root = self._load_objects(*archive.load_pickle("data"))
            if isinstance(self._root, UnknownValue):
                raise InputError(f"The archive has no code for {self._root.reason}.")
            methods = self._root.script_class.methods
            if "forward" not in methods:
                raise InputError("The TorchScript module has no forward method.")
            for name in RESET_METHODS:
                if name in methods and len(methods[name].args.args) == len(methods[name].args.defaults) + 1:
                    self._interpreter.call_method(self._root, name)
            self._parameters = _select_parameters(methods["forward"])
            self.input_names: list[str] = []
            self._build_arguments(self.input_names.append)
        validate_inputs([()] * len(self.input_names))

    def forward(self, inputs: Sequence[Tensor]) -> Any:
        """Call the module, with its hooks, on the tensors that `input_names` names."""
        remaining, interpreter = iter(inputs), self._interpreter
        with limit_forward_work(self._file_size):
            args = self._build_arguments(lambda _: next(remaining))
            for hook in self._list_hooks("__forward_pre_hooks__"):
                if (replaced := interpreter.call_method(self._root, hook, [args])) is not None:
                    args = replaced if isinstance(replaced, tuple) else (replaced,)
            result = interpreter.call_method(self._root, "forward", args)
            for hook in self._list_hooks("__forward_hooks__"):
                if (replaced := interpreter.call_method(self._root, hook, [args, result])) is not None:
                    result = replaced
            return result

    def list_attributes(self) -> Attributes:
        """Return every tensor and scalar that outlives a call. A traced module may keep state in its constants."""
        return {path: node for path, node in self._iterate_tree() if not isinstance(node, list | tuple | dict)}

    def set_attribute(self, path: tuple, value: Any) -> None:
        """Replace the attribute at `path`, a tuple of keys, by `value`."""

        def replace(node: Any, keys: tuple) -> Any:
            if not keys:
                return value
            if isinstance(node, tuple):
                charge_work(len(node) // 16)
                items = replace(list(node), keys)
                return create_named_tuple(node.field_names, items) if hasattr(node, "field_names") else tuple(items)
            container = node.attributes if isinstance(node, ScriptObject) else node
            container[keys[0]] = replace(container[keys[0]], keys[1:])
            return node

        replace([self._root, self._interpreter.constants], path)

    def save_state(self) -> Callable[[], None]:
        """Record all attributes and tensor contents. Returns the function that restores them."""
        nodes = [node for _, node in self._iterate_tree()]
        containers = [(node, node.copy()) for node in nodes if isinstance(node, list | dict)]
        tensors = [(node, node.view, node.storage.value) for node in nodes if isinstance(node, Tensor)]

        def restore_state() -> None:
            charge_work(len(nodes) // 8)
            for container, content in containers:
                container.clear()
                container.update(content) if isinstance(container, dict) else container.extend(content)
            for tensor, view, value in tensors:
                tensor.view, tensor.storage.value = view, value

        return restore_state

    def _iterate_tree(self) -> Iterator[tuple[tuple, Any]]:
        """Yield every container and leaf with its path. A shared mutable container is visited once."""
        visited: set[int] = set()

        def visit(path: tuple, node: Any) -> Iterator[tuple[tuple, Any]]:
            charge_work(1 + len(path) // 8)
            validate_depth(len(path))
            node = node.attributes if isinstance(node, ScriptObject) else node
            if isinstance(node, list | dict):
                if id(node) in visited:
                    return
                visited.add(id(node))
            yield path, node
            if isinstance(node, list | tuple | dict):
                for key, child in node.items() if isinstance(node, dict) else enumerate(node):
                    yield from visit((*path, key), child)

        return visit((), [self._root, self._interpreter.constants])

    def _list_hooks(self, name: str) -> list[str]:
        script_class = self._root.script_class
        return self._interpreter.get_class_constant(script_class, name) if name in script_class.constants else []

    def _build_arguments(self, get_tensor: Callable[[str], Any]) -> tuple:
        def build(name: str, annotation: ast.expr | None) -> Any:
            charge_work()
            match split_annotation(annotation):
                case "Tensor", _:
                    return get_tensor(name)
                case "Optional", [inner]:
                    return build(name, inner)
                case "Tuple", parts:
                    return tuple(build(f"{name}.{index}", part) for index, part in enumerate(parts))
                case str(class_name), _ if isinstance(named := self._source.find_definition(class_name), ScriptClass):
                    if "NamedTuple" in named.base_names:
                        return tuple(get_tensor(f"{name}.{index}") for index in range(len(named.field_names)))
            raise InputError(
                f"forward's argument {name} is a {split_annotation(annotation)[0]!s:.100}; only tensors and tuples "
                "of tensors can be given."
            )

        return tuple(build(parameter.arg[:MAX_NAME_LENGTH], parameter.annotation) for parameter in self._parameters)

    def _load_objects(self, pickled_root: Any, decoder: TensorDecoder) -> Any:
        loaded: dict[int, Any] = {}

        def load(pickled: Any, depth: int) -> Any:
            charge_work()
            validate_depth(depth)
            if id(pickled) not in loaded:
                loaded[id(pickled)] = convert(pickled, depth + 1)
            return loaded[id(pickled)]

        def convert(pickled: Any, depth: int) -> Any:
            match pickled:
                case dict():
                    return {key: load(value, depth) for key, value in pickled.items()}
                case list() | tuple():
                    return type(pickled)(load(item, depth) for item in pickled)
                case PickledObject() if is_pickled_tensor(pickled):
                    return decoder.decode(pickled)
                case PickledObject("torch._utils._rebuild_qtensor", (_, _, _, _, (_, *parameters), *_)):
                    operands = [decoder.decode_elements(pickled), *(load(item, depth) for item in parameters)]
                    return call_operator("_make_per_channel_quantized_tensor", operands, {})
                case PickledObject(name, args) if name.startswith(_TYPE_TAG_PREFIX):
                    return load(args[0], depth)
                case PickledObject("torch.device"):
                    return CPU_DEVICE
                case PickledObject(name, args, state):
                    script_class = self._source.find_definition(name)
                    if not isinstance(script_class, ScriptClass):
                        return UnknownValue(f"the class {name:.100}")
                    if "Enum" in script_class.base_names:
                        return self._interpreter.create_enum_member(script_class, load(args[0], depth))
                    return self._create_object(script_class, load(state, depth - 1))
            if isinstance(pickled, str) or is_simple_key(pickled) or pickled in (2**63 - 1, -(2**63)):
                return pickled
            raise TypeError(f"a module holds a {type(pickled).__name__}")

        return load(pickled_root, 0)

    def _create_object(self, script_class: ScriptClass, state: Any) -> ScriptObject:
        instance = ScriptObject(script_class)
        if "__setstate__" in script_class.methods:
            self._interpreter.call_method(instance, "__setstate__", [state])
        else:
            charge_work(len(state))
            instance.attributes.update(state.items())
        if "Module" in script_class.base_names:
            instance.attributes["training"] = False
        return instance


def _select_parameters(forward: ast.FunctionDef) -> list[ast.arg]:
    """forward's parameters, less the trailing ones that have defaults. Optional state is kept: it must be fed back."""
    parameters = forward.args.args[1:]
    required_count = max(1, len(parameters) - len(forward.args.defaults))
    while len(parameters) > required_count and not is_state_name(parameters[-1].arg):
        parameters.pop()
    return parameters
