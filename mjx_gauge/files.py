"""Finding the bundled data, reading and formatting YAML, and writing atomically."""

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from mjx_gauge.errors import InputError, reject_unreadable
from mjx_gauge.yaml_parser import MAX_YAML_BYTES, Dumper, YamlLimitError, parse_yaml, suggest_fix

_DIGEST_SIZE = hashlib.sha256().digest_size
_PACKAGE_DIRECTORY = Path(__file__).parent
# terrains/, policies/ and resources/ are inside an installed package, and next to it in a checkout.
DATA_DIRECTORY = _PACKAGE_DIRECTORY / "data" if (_PACKAGE_DIRECTORY / "data").is_dir() else _PACKAGE_DIRECTORY.parent


def read_bytes(path: Path, max_bytes: int, kind: str) -> bytes:
    """Read a whole file, or raise InputError.

    Args:
        path: A file, or a pipe.
        max_bytes: The limit on its size.
        kind: What the limit is for, such as `a clip`.

    Returns:
        The content.
    """
    with reject_unreadable(path), path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes // 10**6} MB, the limit for {kind}.")
    return data


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file as plain data, or raise InputError with the line and the cause.

    Args:
        path: UTF-8 or UTF-16 text, within the limits in `yaml_parser`.

    Returns:
        The mapping at the top level.
    """
    data = read_bytes(path, MAX_YAML_BYTES, "a YAML file")
    try:
        content = parse_yaml(data)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        diagnosis = "" if isinstance(error, YamlLimitError) else " is not valid YAML"
        raise InputError(f"{path}{line}{diagnosis}: {error.problem}.{suggest_fix(data, error)}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text: {str(error).splitlines()[0]}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold `key: value` lines.")
    return content


def format_yaml(content: Mapping[str, Any]) -> str:
    """Serialise a mapping, so that `read_yaml` restores it.

    Args:
        content: Dicts, lists and scalars.

    Returns:
        YAML with the keys in their order, and each list of scalars on one line.
    """
    return yaml.dump(content, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=116)


def reject_overwrite(path: Path, advice: str = "Choose another path, or ask to overwrite it (--overwrite).") -> None:
    """Raise InputError if a path exists.

    Args:
        path: The file that is about to be written.
        advice: The end of the message.
    """
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. {advice}")


def require_empty_directory(directory: Path) -> None:
    """Raise InputError unless a directory is empty or absent.

    Args:
        directory: The one that is about to be written.
    """
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        reject_overwrite(directory, "Remove it, or choose another directory (--out).")


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Write a file so that an error or a crash leaves the earlier one.

    Args:
        path: The file to create or replace. Its directory is created.

    Yields:
        A temporary path with the same suffix. It is renamed to `path` on success, and deleted on an error.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a text file with `replace_atomically`.

    Args:
        path: The file to create or replace.
        text: Is encoded as UTF-8.
    """
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_cache_entry(path: Path, payload: bytes, max_entries: int, pattern: str = "*") -> None:
    """Write a checksum and a payload atomically, and evict the oldest entries. An OSError is ignored.

    Args:
        path: Its name is part of the checksum. A new directory for it is private, as weights may be.
        payload: What `read_cache_entry` returns.
        max_entries: The number of entries that its directory keeps.
        pattern: A glob for the names of the entries.
    """
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines([_compute_checksum(path, payload), payload])
        for entry in sorted(path.parent.glob(pattern), key=lambda entry: entry.stat().st_mtime_ns)[:-max_entries]:
            (shutil.rmtree if entry.is_dir() else os.unlink)(entry)  # version 0.1.0 wrote entries as directories


def read_cache_entry(path: Path) -> bytes | None:
    """Read and verify a file from `write_cache_entry`.

    Args:
        path: The entry.

    Returns:
        The payload, or None if the file is absent, unreadable, damaged or renamed.
    """
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(_DIGEST_SIZE) == _compute_checksum(path, payload := file.read()):
            return payload
    return None


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    digest = hashlib.sha256(path.name.encode())
    digest.update(payload)
    return digest.digest()
