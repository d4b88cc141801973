"""Reading and writing the JSON files of a result directory. Imports neither JAX nor pydantic."""

import json
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.files import read_bytes, reject_overwrite, write_text

FORMAT = 1
RESULTS_FILE = "results.json"
SERIES_FILE = "checkpoints.json"
ENVELOPE_FILE = "envelope.json"
WORST_CASE_FILE = "worst_case.json"
REPORT_FILE = "report.html"
FINDINGS_FILES = {"risks.json": "Hardware risks", "amp.json": "AMP"}  # and their titles
MAX_BYTES = 500_000_000
FALL_STATUSES = frozenset({"fell", "diverged"})  # the statuses that score as a fall
_MULTILINE_KEYS = ("cells", "checkpoints")


def write_results(
    directory: Path, content: dict[str, Any], *, overwrite: bool = False, name: str = RESULTS_FILE
) -> Path:
    """Write a JSON file atomically, with one line for each top-level key, cell and checkpoint.

    Args:
        directory: Created if it does not exist.
        content: The JSON object.
        overwrite: Whether to replace an existing file instead of raising InputError.
        name: The file name.

    Returns:
        The path of the file.
    """
    encode = json.JSONEncoder(allow_nan=False).encode

    def format_item(key: str, value: Any) -> str:
        text = "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]" if key in _MULTILINE_KEYS else encode(value)
        return f"  {encode(key)}: {text}"

    path = directory / name
    if not overwrite:
        reject_overwrite(path)
    write_text(path, "{\n" + ",\n".join(format_item(key, value) for key, value in content.items()) + "\n}\n")
    return path


def read_results(path: str | Path) -> dict[str, Any]:
    """Read a results.json without validating its schema.

    Args:
        path: The file or its directory.

    Returns:
        Its content.
    """
    return read_json(Path(path) / RESULTS_FILE if Path(path).is_dir() else Path(path), "scores", "cells")


def read_json(path: Path, *required_keys: str) -> dict[str, Any]:
    """Read a file from `write_results`, and check its size and format.

    Args:
        path: The file.
        *required_keys: Top-level keys that it must have.

    Returns:
        Its content.
    """
    content = decode_json(path)
    if missing := [key for key in ("format", *required_keys) if not isinstance(content, dict) or key not in content]:
        raise InputError(f"{path} is not a result of mjx-gauge: it lacks {', '.join(missing)}.")
    if content["format"] != FORMAT:
        raise InputError(
            f"{path} has format {content['format']!r}, and this version reads {FORMAT}. Upgrade mjx-gauge."
        )
    return content


def decode_json(path: Path) -> Any:
    """Return the content of any JSON file of up to MAX_BYTES, or raise InputError."""
    data = read_bytes(path, MAX_BYTES, "a result")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def serialize_contract(contract: Any) -> dict[str, Any]:
    """Serialize a contract as results.json stores it.

    Args:
        contract: A `Contract`.

    Returns:
        JSON data, in which any Python function is replaced by its `repr`.
    """
    return json.loads(json.dumps(contract.to_dict(), default=repr))
