"""Opening a policy of any format. Each format's libraries are imported only when a file needs them."""

from __future__ import annotations

import hashlib
import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mjx_gauge.errors import import_extra, prefix_errors
from mjx_gauge.policy.network.agent_config import find_agent_config, read_agent_config
from mjx_gauge.policy.network.formats import BRAX_CONFIG_FILE, GRAPH_FILE, Format, detect_format, make_file_change_check
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.reference_runtime import SourceRuntime, create_numpy_runtime
from mjx_gauge.policy.network.store import deserialize_graph, read_converted

if TYPE_CHECKING:
    from mjx_gauge.policy.network.graph import Graph, Weights
    from mjx_gauge.policy.network.module import Network, Params

PathLike = str | os.PathLike[str]


# These formats hold a program, which is the reference for its conversion: the module and the class of their readers.
_PROGRAM_READERS = {
    Format.TORCHSCRIPT: ("torchscript", "TorchScriptReader"),
    Format.EXPORTED_PROGRAM: ("exported_program", "ExportedProgramReader"),
    Format.ONNX: ("onnx_file", "OnnxReader"),
}
# The other formats convert about as fast as they are hashed, and may log a warning about their settings each time.
_CACHED_FORMATS = (Format.TORCHSCRIPT, Format.EXPORTED_PROGRAM, Format.BRAX, Format.CONVERTED)


def read_network(path: PathLike, *, cache: Path | None = None, **options: Any) -> tuple[Network, Params]:
    """Convert a policy file or directory to a Flax module and its parameters.

    Args:
        path: TorchScript, torch.export, ONNX, an rsl_rl checkpoint, Brax's parameters or a converted directory.
        cache: A directory in which to keep conversions, so that a second read needs no conversion and no Orbax.
        **options: The fields of `ReadOptions`, such as `activation`.

    Returns:
        The module and its parameters.
    """
    read_options = ReadOptions(**options)
    policy_format, path = detect_format(Path(path))
    require_unchanged = make_file_change_check(*list_policy_files(path))

    def convert() -> tuple[Graph, Weights]:
        with prefix_errors(path):
            converted = _convert(policy_format, path, read_options)
        require_unchanged()  # or new weights would be cached, and scored, under the old ones' SHA-256
        return converted

    if cache and policy_format in _CACHED_FORMATS:
        from mjx_gauge.policy.network.cache import get_or_convert

        graph, weights = get_or_convert(cache, repr((hash_policy_files(path), read_options)), convert)
    else:
        graph, weights = convert()

    import jax

    from mjx_gauge.policy.network.module import Network

    return Network(graph), {"params": jax.device_put(weights)}


def read_stored_widths(path: PathLike) -> tuple[int, ...] | None:
    """Return a converted directory's input widths without importing Orbax, which is slow. None for other formats."""
    policy_format, path = detect_format(Path(path))
    if policy_format is not Format.CONVERTED:
        return None
    with prefix_errors(path):
        return deserialize_graph((path / GRAPH_FILE).read_bytes())[0].input_widths


def source_runtime(path: PathLike, **options: Any) -> SourceRuntime | None:
    """Open a policy outside JAX: ONNX in onnxruntime or `onnx.reference`, and a torch file in the NumPy interpreter.

    Args:
        path: As for `read_network`.
        **options: The fields of `ReadOptions`.

    Returns:
        The runtime, or None for the other formats.
    """
    (policy_format, path), read_options = detect_format(Path(path)), ReadOptions(**options)
    with prefix_errors(path):
        if policy_format in _PROGRAM_READERS:
            return _open_program(policy_format, path, read_options).open_runtime()
        is_checkpoint = policy_format is Format.RSL_RL
        return create_numpy_runtime(*_convert(policy_format, path, read_options)) if is_checkpoint else None


def read_onnx_metadata(path: PathLike) -> dict[str, str]:
    """Return the metadata of the ONNX file at `path`; empty for other formats."""
    policy_format, path = detect_format(Path(path))
    if policy_format is not Format.ONNX:
        return {}
    with prefix_errors(path):
        return {entry.key: entry.value for entry in _import_reader("onnx_file").parse_model(path).metadata_props}


def list_policy_files(path: PathLike) -> tuple[Path, list[Path]]:
    """List the files that a policy consists of.

    Args:
        path: As for `read_network`.

    Returns:
        The policy's own file or directory, and all its files.
    """
    policy_format, path = detect_format(Path(path))
    if path.is_dir():
        return path, [file for file in path.rglob("*") if file.is_file()]
    if policy_format is Format.RSL_RL and (agent_config := find_agent_config(path)):
        return path, [path, agent_config]
    if policy_format is Format.BRAX_PICKLE and (network_config := path.with_name(BRAX_CONFIG_FILE)).is_file():
        return path, [path, network_config]
    if policy_format is not Format.ONNX:
        return path, [path]
    with prefix_errors(path):
        onnx_file = _import_reader("onnx_file")
        return path, [path, *onnx_file.list_weight_files(onnx_file.parse_model(path), path)]


def hash_policy_files(path: PathLike) -> str:
    """Hash a policy's files. An agent config is one of them only if its actor is not rsl_rl's default.

    Args:
        path: As for `read_network`.

    Returns:
        The file's SHA-256, or for several files that of a `sha256sum` listing of them.
    """
    path, files = list_policy_files(path)
    if path.is_file() and files[1:] == [find_agent_config(path)] and read_agent_config(path).is_default:
        files = [path]
    root = path if path.is_dir() else path.parent
    digests = {file.relative_to(root).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    if files == [path]:
        return digests[path.name]
    return hashlib.sha256("".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode()).hexdigest()


def _import_reader(module_name: str) -> ModuleType:
    if module_name == "onnx_file":
        import_extra("onnx", "onnx", "Reading ONNX")
    return importlib.import_module(f"{__package__}.{module_name}")


def _open_program(policy_format: Format, path: Path, options: ReadOptions) -> Any:
    """Return a reader with the methods `convert` and `open_runtime`."""
    module_name, class_name = _PROGRAM_READERS[policy_format]
    return getattr(_import_reader(module_name), class_name)(path, options)


def _convert(policy_format: Format, path: Path, options: ReadOptions) -> tuple[Graph, Weights]:
    match policy_format:
        case Format.RSL_RL:
            return _import_reader("rsl_rl").read_checkpoint(path, options)
        case Format.BRAX:
            return _import_reader("brax").read_checkpoint(path)
        case Format.BRAX_PICKLE:
            return _import_reader("brax").read_pickle(path, options)
        case Format.CONVERTED:
            return read_converted(path)
    return _open_program(policy_format, path, options).convert()
