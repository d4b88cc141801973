"""Detecting a policy's format from its content, without slow imports and without unpickling."""

import contextlib
import enum
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from mjx_gauge.errors import InputError, prefix_errors

MAX_POLICY_BYTES = 500_000_000
MAX_ARCHIVE_MEMBERS = 100_000
MAX_COMPRESSION_RATIO = 100  # of an archive that expands to more than _SMALL_ARCHIVE_BYTES
GRAPH_FILE = "graph.json"
ORBAX_FILE = "_METADATA"
BRAX_CONFIG_FILE = "ppo_network_config.json"
# For selecting policies among other files. `detect_format` ignores the suffix.
SUFFIXES = (".pt", ".pth", ".pt2", ".jit", ".onnx")
LEGACY_EXPORT_MEMBER = "serialized_exported_program.json"  # torch.export's graph, up to torch 2.7

_SUPPORTED_FORMATS = "TorchScript, torch.export, ONNX, an rsl_rl checkpoint, Brax parameters or a converted directory"
LEGACY_TORCH_MAGIC = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # how torch.save began its files before 1.6
_SMALL_ARCHIVE_BYTES = 20_000_000
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer, not the weights. Run `git lfs pull` in its repository",
    b"\x89HDF": "an HDF5 file. Export the policy to ONNX",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"<": "a web page or other markup, not the weights. Download the raw file",
}


class Format(enum.Enum):
    TORCHSCRIPT = "TorchScript"
    EXPORTED_PROGRAM = "torch.export archive"
    ONNX = "ONNX"
    RSL_RL = "rsl_rl checkpoint"
    BRAX = "Brax checkpoint"
    BRAX_PICKLE = "Brax parameter pickle"
    CONVERTED = "converted directory"


def detect_format(path: Path) -> tuple[Format, Path]:
    """Return the format of `path` and the policy's own path, which for a directory of checkpoints is the latest."""
    try:
        if path.is_dir():
            policy_format, path = _detect_directory(path)
            validate_file_size(path, sum(file.stat().st_size for file in path.rglob("*") if file.is_file()))
            return policy_format, path
        return _detect_file(path), path
    except FileNotFoundError as error:
        raise InputError(f"The policy {path} does not exist.") from error
    except OSError as error:
        raise InputError(f"Cannot read the policy {path}: {error.strerror}.") from error


def is_torch_module(value: object) -> bool:
    """Return whether `value` is a live torch module. It does not import torch, without which none can exist."""
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.nn.Module)


def validate_file_size(path: Path, size: int) -> None:
    """Reject a policy that exceeds MAX_POLICY_BYTES.

    Args:
        path: Names it in the message.
        size: Of all its files [bytes].
    """
    if size > MAX_POLICY_BYTES:
        raise InputError(f"{path} holds {size / 1e6:.0f} MB; the limit for a policy is {MAX_POLICY_BYTES // 10**6} MB.")


def make_file_change_check(path: Path, files: Sequence[Path]) -> Callable[[], None]:
    """Record the versions of a policy's files, since trainers overwrite their exports.

    Args:
        path: Names the policy in the message.
        files: Its files.

    Returns:
        A function that raises InputError if one of them has changed since this call.
    """

    def get_versions() -> list[tuple[int, int, int]]:
        return [(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]

    def require_unchanged() -> None:
        if not all(map(Path.exists, files)) or get_versions() != initial_versions:
            raise InputError(f"{path} changed while it was being read. Try again once it has been written.")

    initial_versions = get_versions()
    return require_unchanged


def _detect_directory(directory: Path) -> tuple[Format, Path]:
    if (directory / GRAPH_FILE).is_file():
        return Format.CONVERTED, directory
    if (directory / ORBAX_FILE).is_file():
        return Format.BRAX, directory
    if steps := [step for step in directory.iterdir() if step.name.isdecimal() and (step / ORBAX_FILE).is_file()]:
        return Format.BRAX, max(steps, key=lambda step: int(step.name))
    files = sorted(file.name for file in directory.iterdir() if file.suffix.lower() in SUFFIXES)
    hint = f" Name one of the files in it: {', '.join(files[:10])}." if files else ""
    raise InputError(f"{directory} is a directory, but not a Brax checkpoint or a converted policy.{hint}")


def _detect_file(path: Path) -> Format:
    size = path.stat().st_size
    if not size:
        raise InputError(f"{path} is empty.")
    validate_file_size(path, size)
    with path.open("rb") as file:
        header = file.read(64)
    if header.startswith(b"PK"):
        return _detect_archive(path)
    if header.startswith(LEGACY_TORCH_MAGIC):
        return Format.RSL_RL
    if header.startswith(b"\x80"):  # the opcode that starts a pickle
        return Format.BRAX_PICKLE
    if header.startswith(b"\x08"):  # a ModelProto begins with its first field, ir_version
        return Format.ONNX
    for magic, description in _OTHER_FILES.items():
        if header.lstrip().startswith(magic):
            raise InputError(f"{path} is {description}.")
    raise InputError(f"{path} is not a policy. Give {_SUPPORTED_FORMATS}.")


def _detect_archive(path: Path) -> Format:
    with prefix_errors(path), path.open("rb") as file:
        members = {name.split("/", 1)[-1] for name in open_archive(file).namelist()}
    if "constants.pkl" in members:
        return Format.TORCHSCRIPT
    if "archive_format" in members or LEGACY_EXPORT_MEMBER in members:
        return Format.EXPORTED_PROGRAM
    if "data.pkl" in members:
        return Format.RSL_RL
    raise InputError(f"{path} is a zip archive, but not a PyTorch file. Give {_SUPPORTED_FORMATS}.")


def open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip archive, after checking its sizes against the limits and its members against their checksums."""
    file_size = file.seek(0, 2)
    with _reject_corrupt_archive():
        archive = zipfile.ZipFile(file)
    members = archive.infolist()
    expanded_size = sum(member.file_size for member in members)
    if len(members) > MAX_ARCHIVE_MEMBERS:
        raise InputError(f"The archive has {len(members)} members; the limit is {MAX_ARCHIVE_MEMBERS}.")
    if expanded_size > min(MAX_POLICY_BYTES, max(_SMALL_ARCHIVE_BYTES, MAX_COMPRESSION_RATIO * file_size)):
        raise InputError(
            f"The archive expands from {file_size / 1e6:.1f} MB to {expanded_size / 1e6:.0f} MB; the limit for a "
            f"policy is {MAX_POLICY_BYTES // 10**6} MB, and {MAX_COMPRESSION_RATIO} times its compressed size."
        )
    with _reject_corrupt_archive():
        if sum(member.compress_size for member in members) > file_size:
            raise zipfile.BadZipFile("its members overlap")
        # Python does not bound the output of its other decompressors.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise zipfile.BadZipFile("it uses a compression method that PyTorch does not")
        if damaged := archive.testzip():  # torch itself loads damaged weights without an error
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    return archive


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Return the content of `member`. `ZipFile.read` would decompress up to 2 GB regardless of the declared size."""
    with _reject_corrupt_archive(), archive.open(member) as file:
        return file.read(member.file_size)


@contextlib.contextmanager
def _reject_corrupt_archive() -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise InputError(
            f"It is a corrupt zip archive ({error!s:.200}). It starts like a PyTorch file, but was truncated or "
            "altered, as by a transfer in text mode. Copy or export it again."
        ) from error
