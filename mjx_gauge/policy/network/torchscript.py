"""Reading TorchScript without torch. State that the module keeps in its attributes becomes the carry."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.graph import Shape
from mjx_gauge.policy.network.graph_builder import State, create_state
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.io_inference import Program, infer_io_roles, is_vector
from mjx_gauge.policy.network.symbolic import SymbolicArray, make_placeholder, make_unsupported
from mjx_gauge.policy.network.torch_archive import Archive
from mjx_gauge.policy.network.torch_inputs import create_zeros, find_input_shapes
from mjx_gauge.policy.network.torch_program import InterpretedReader
from mjx_gauge.policy.network.torch_tensor import Tensor, UnknownValue, create_tensor
from mjx_gauge.policy.network.torch_width import find_narrowest_shapes
from mjx_gauge.policy.network.torchscript_module import Attributes, ScriptModule


class TorchScriptReader(InterpretedReader):
    _format_name = "TorchScript file"
    _trace_failure = "The module cannot be converted"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._options = options
        with self._guard_interpreter():
            self._module = ScriptModule(Archive(path.read_bytes()))
            self._restore_module = self._module.save_state()
            self._input_names = self._module.input_names
            stored_shapes = [tensor.value.shape for tensor in _select_tensors(self._module.list_attributes()).values()]
            self._zeros = create_zeros(find_input_shapes(self._run_trial, self._input_names, stored_shapes, options))
            self._program = self._trace()
            self._roles = infer_io_roles(self._program, options)
            if not (options.io and options.io.unread):
                self._drop_unread()

    def _forward(self, inputs: Sequence[Tensor]) -> Any:
        return self._module.forward(inputs)

    def _restore_initial_state(self) -> None:
        self._restore_module()

    def _run_trial(self, shapes: Sequence[Shape]) -> list[Shape]:
        self._restore_initial_state()
        return [output.shape for output in self._run_on_arrays(create_zeros(shapes))]

    def _drop_unread(self) -> None:
        """Narrow the inputs to what is read. A hand-written controller has no trained width, and takes any."""
        if all(map(is_vector, self._program.build_graph(self._roles)[0].weight_shapes)):
            return
        shapes = [zeros.shape for zeros in self._zeros]
        narrowest_shapes = find_narrowest_shapes(
            shapes, self._roles.observations, lambda trial: self._create_runtime(create_zeros(trial))
        )
        if narrowest_shapes != shapes:
            self._zeros = create_zeros(narrowest_shapes)
            self._program = self._trace()

    def _trace(self) -> Program:
        """Run forward on placeholders, and again with placeholders for the state that the first run changed."""
        self._restore_initial_state()
        # Rebinding is found by identity, and a history list may start as one tensor repeated.
        for path, tensor in _select_tensors(self._module.list_attributes()).items():
            self._module.set_attribute(path, Tensor(tensor.storage, tensor.view))
        tensors = _select_tensors(initial := self._module.list_attributes())
        contents = {tensor.storage: tensor.storage.value for tensor in tensors.values()}
        initial_values = {path: tensor.value for path, tensor in tensors.items()}
        self._run_on_placeholders()
        replaced_paths = _find_replaced(initial, self._module.list_attributes(), initial_values)
        written = [storage for storage, value in contents.items() if storage.value is not value]

        self._restore_initial_state()
        # Each replaced attribute gets its own storage: `self.h = self.c = torch.zeros(...)` saves them as one.
        attribute_states = {path: make_placeholder(initial_values[path].sample) for path in replaced_paths}
        storage_states = {storage: make_placeholder(storage.value.sample) for storage in written}
        for path, value in attribute_states.items():
            self._module.set_attribute(path, create_tensor(value))
        for storage, value in storage_states.items():
            storage.value = value
        inputs, outputs = self._run_on_placeholders()
        final = self._module.list_attributes()
        states = [_create_attribute_state(before, final[path]) for path, before in attribute_states.items()]
        states += [State(before, storage.value) for storage, before in storage_states.items()]
        return Program(inputs, outputs, states)


def _select_tensors(attributes: Attributes) -> dict[tuple, Tensor]:
    return {path: value for path, value in attributes.items() if isinstance(value, Tensor)}


def _find_replaced(initial: Attributes, final: Attributes, initial_values: dict[tuple, SymbolicArray]) -> list[tuple]:
    """Return the paths of the tensor attributes that forward rebinds. Raises if any other attribute changes."""
    replaced_paths = []
    for path in initial | final:
        before, after = initial.get(path, ...), final.get(path, ...)
        if isinstance(before, Tensor) and (
            isinstance(after, UnknownValue)
            or (isinstance(after, Tensor) and after.value.shape == initial_values[path].shape)
        ):
            if after is not before:
                replaced_paths.append(path)
        elif isinstance(before, Tensor) or (before is not after and before != after):
            name = ".".join(map(str, path[1:]))
            raise InputError(
                f"The module cannot be converted: its attribute {name:.200} changes from step to step, and is "
                "not a tensor of one shape."
            )
    return replaced_paths


def _create_attribute_state(before: SymbolicArray, after: Tensor | UnknownValue) -> State:
    value = make_unsupported(after.reason, before.sample) if isinstance(after, UnknownValue) else after.value
    return create_state(before, value)
