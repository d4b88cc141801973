"""Reading `torch.export` archives (.pt2) without torch. Buffers that the graph overwrites become the carry."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.exported_graph import ELEMENT_TYPES, get_size, run_graph
from mjx_gauge.policy.network.formats import LEGACY_EXPORT_MEMBER
from mjx_gauge.policy.network.graph_builder import State
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.io_inference import Program, infer_io_roles
from mjx_gauge.policy.network.limits import LimitError, charge_array, charge_work, limit_forward_work, validate_depth
from mjx_gauge.policy.network.symbolic import make_placeholder
from mjx_gauge.policy.network.torch_archive import Archive, TensorDecoder, is_pickled_tensor, load_checkpoint
from mjx_gauge.policy.network.torch_program import MAX_NAME_LENGTH, InterpretedReader, validate_inputs
from mjx_gauge.policy.network.torch_tensor import Tensor, UnknownValue, create_tensor

MAX_JSON_BYTES = 32_000_000
SCHEMA_VERSION = 8  # the major version, which torch 2.6 and later write


class ExportedProgramReader(InterpretedReader):
    _format_name = "torch.export archive"
    _trace_failure = "The exported graph fails on the input shapes that it declares"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._options = options
        with self._guard_interpreter():
            archive = Archive(path.read_bytes())
            self._file_size = archive.size
            with limit_forward_work(self._file_size):
                self._module, stored = _load_program(archive)
                self._arguments = [_bind_argument(spec, stored) for spec in self._module["signature"]["input_specs"]]
                zeros = self._create_zero_inputs()
            self._input_names, self._zeros = [name[:MAX_NAME_LENGTH] for name in zeros], list(zeros.values())
            self._stored = stored
            self._initial_contents = {tensor.storage: tensor.storage.value for tensor in stored.values()}
            self._program = self._trace()
            self._roles = infer_io_roles(self._program, options)

    def _restore_initial_state(self) -> None:
        for storage, value in self._initial_contents.items():
            storage.value = value

    def _create_zero_inputs(self) -> dict[str, np.ndarray]:
        """Zeros for each user input, by name. A dynamic batch axis has length 1; any other has its example's length."""
        names = [argument.name for argument in self._arguments if isinstance(argument, _UserInput)]
        metadata = {name: self._module["graph"]["tensor_values"][name] for name in names}
        first_sizes = metadata[names[0]]["sizes"]
        batch_size = first_sizes[0] if len(first_sizes) > 1 and "as_expr" in first_sizes[0] else None
        zeros: dict[str, np.ndarray] = {}
        for name, tensor in metadata.items():
            shape = [1 if size == batch_size else get_size(size) for size in tensor["sizes"]]
            charge_array(shape)
            kind = ELEMENT_TYPES[tensor["dtype"]].kind
            zeros[name] = np.zeros(shape, {"f": np.float32, "i": np.int64, "b": bool}[kind])
        validate_inputs([array.shape for array in zeros.values()])
        return zeros

    def _forward(self, inputs: Sequence[Tensor]) -> Any:
        remaining = iter(inputs)
        with limit_forward_work(self._file_size):
            arguments = [next(remaining) if isinstance(value, _UserInput) else value for value in self._arguments]
            results = run_graph(self._module["graph"], arguments)
            outputs, updates = [], []
            for spec, result in zip(self._module["signature"]["output_specs"], results, strict=True):
                match spec:
                    case {"user_output": _}:
                        outputs.append(result)
                    case {"buffer_mutation": {"buffer_name": name}} | {"parameter_mutation": {"parameter_name": name}}:
                        updates.append((self._stored[name], _copy_tensor(result)))
            # An output may be a view of a buffer's previous contents, so all are read before any buffer is written.
            outputs = list(map(_copy_tensor, outputs))
            for buffer, update in updates:
                buffer.invalidate(update.reason) if isinstance(update, UnknownValue) else buffer.write(update.value)
            output_spec = self._module["module_call_graph"][0]["signature"]["out_spec"]
            charge_work(len(output_spec) // 16)
            return _unflatten_outputs(json.loads(output_spec)[1], iter(outputs))

    def _trace(self) -> Program:
        """Run the graph on placeholders, and again with placeholders for the buffers that the first run wrote."""
        self._run_on_placeholders()
        written = {s: make_placeholder(v.sample) for s, v in self._initial_contents.items() if s.value is not v}
        for storage, value in written.items():
            storage.value = value
        inputs, outputs = self._run_on_placeholders()
        return Program(inputs, outputs, [State(before, storage.value) for storage, before in written.items()])


class _UserInput(NamedTuple):
    name: str


def _copy_tensor(result: Any) -> Any:
    return create_tensor(result.value) if isinstance(result, Tensor) else result


def _read_json(archive: Archive, member: str) -> Any:
    if archive.get_size(member) > MAX_JSON_BYTES:
        raise LimitError(f"The archive's {member} exceeds the limit of {MAX_JSON_BYTES // 10**6} MB.")
    return json.loads(archive.read(member))


def _load_program(archive: Archive) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the graph module, and the parameters, buffers and constants by name."""
    if LEGACY_EXPORT_MEMBER in archive:  # torch 2.7 and earlier
        graph_member, stems = LEGACY_EXPORT_MEMBER, {"serialized_state_dict": "", "serialized_constants": ""}
    else:
        members = [name for name in archive.list_members() if name.startswith("models/") and name.endswith(".json")]
        if len(members) != 1:
            raise InputError(
                f"The archive holds {len(members)} exported graphs; expected 1. Save the policy with "
                "torch.export.save. A package that AOTInductor compiled holds machine code, which is never run."
            )
        graph_member = members[0]
        stems = {f"data/{kind}/{Path(graph_member).stem}": f"_{kind}_config.json" for kind in ("weights", "constants")}
    program = _read_json(archive, graph_member)
    if (version := program["schema_version"]["major"]) != SCHEMA_VERSION:
        raise InputError(
            f"Its torch.export schema has version {version}; version {SCHEMA_VERSION} is supported. Export the policy "
            "again with torch 2.6 or later, or to ONNX."
        )
    stored: dict[str, Tensor] = {}
    for stem, config_suffix in stems.items():
        if stem + config_suffix in archive:
            stored |= _load_raw_tensors(archive, stem.rpartition("/")[0], _read_json(archive, stem + config_suffix))
        elif content := archive.read(f"{stem}.pt"):  # torch 2.8 and earlier
            pickled, decoder = load_checkpoint(content)
            stored |= {name: decoder.decode(value) for name, value in pickled.items() if is_pickled_tensor(value)}
    return program["graph_module"], stored


def _load_raw_tensors(archive: Archive, directory: str, config: dict[str, Any]) -> dict[str, Tensor]:
    decoder, tensors = TensorDecoder(lambda key: archive.read(f"{directory}/{key}")), {}
    for name, entry in config["config"].items():
        if entry["use_pickle"]:
            raise InputError(f"Its weight {name} is a tensor subclass or a custom object, which is not supported.")
        metadata = entry["tensor_meta"]
        shape, strides = ([get_size(size) for size in metadata[key]] for key in ("sizes", "strides"))
        type_name, offset = ELEMENT_TYPES[metadata["dtype"]].name, get_size(metadata["storage_offset"])
        tensors[name] = decoder.create_tensor(entry["path_name"], type_name, shape, strides, offset)
    return tensors


def _bind_argument(spec: dict[str, Any], stored: dict[str, Tensor]) -> Any:
    """Return the value of one input of the graph. A constant input has none: the nodes hold its value."""
    ((kind, fields),) = spec.items()
    if kind in ("parameter", "buffer", "tensor_constant"):
        return stored[fields[f"{kind}_name"]]
    if kind == "user_input" and "as_tensor" in fields["arg"]:
        return _UserInput(str(fields["arg"]["as_tensor"]["name"]))
    return UnknownValue(f"an input of the kind {kind} that is not a tensor")


def _unflatten_outputs(spec: dict[str, Any], outputs: Iterator[Any], depth: int = 0) -> Any:
    """Return the outputs in the containers that forward returned them in, so that they have their dictionary keys."""
    validate_depth(depth)
    if spec["type"] is None:
        return next(outputs, None)
    children = [_unflatten_outputs(child, outputs, depth + 1) for child in spec["children_spec"]]
    if spec["type"] in ("builtins.dict", "collections.OrderedDict"):
        keys = json.loads(spec["context"]) if isinstance(spec["context"], str) else spec["context"]
        return dict(zip(keys, children, strict=True))
    return children
