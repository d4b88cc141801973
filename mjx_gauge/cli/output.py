"""Choosing a command's output directory, and validating it before the run."""

import argparse
import contextlib
import datetime
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mjx_gauge.errors import InputError
from mjx_gauge.files import reject_overwrite

DEFAULT_DIRECTORY = Path("results")
MAX_NAME_BYTES = 255


def validate_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is writable or can be created."""
    existing = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {directory}: {existing} is not a writable directory.")
    if max(len(os.fsencode(part)) for part in directory.absolute().parts) > MAX_NAME_BYTES:
        raise InputError(f"Cannot write to {directory}: a directory name may have at most {MAX_NAME_BYTES} bytes.")


def validate_output_file(path: Path, *, overwrite: bool) -> None:
    """Raise InputError if the file `path` cannot be written, or exists and may not be overwritten."""
    validate_directory(path.parent)
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the name of the file to write.")
    if not overwrite:
        reject_overwrite(path)


def validate_output_flags(args: argparse.Namespace, *names: str) -> None:
    """Raise InputError if `--out` and `--overwrite` would not allow writing the files `names` after the run."""
    validate_directory(args.out or DEFAULT_DIRECTORY)
    if args.out and not args.overwrite:
        for name in names:
            reject_overwrite(args.out / name)


def resolve_directory(args: argparse.Namespace, subject: str | Path | None) -> Path:
    """Return `--out`, or else create a directory that is named after `subject`, by default the bundled policy."""
    if args.out:
        return args.out
    label = sanitize_label(args.experiment_name or Path(subject or "bundled").stem)
    stem = f"{datetime.datetime.now():%Y%m%d-%H%M%S}_{args.command}_{label}"
    for attempt in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (directory := DEFAULT_DIRECTORY / (stem if attempt == 1 else f"{stem}_{attempt}")).mkdir(parents=True)
            break
    return directory


def get_experiment(args: argparse.Namespace) -> dict[str, str]:
    """Return the `experiment` key of a stored file, or nothing without `--experiment-name`."""
    return {"experiment": args.experiment_name} if args.experiment_name else {}


def sanitize_label(label: str) -> str:
    """Return `label` in a form that is safe as part of a file name."""
    return re.sub(r"[^0-9A-Za-z.-]+", "_", label)[:60]


@contextlib.contextmanager
def print_on_exit(summary: str) -> Iterator[None]:
    """Print a summary after the block that saves its result, so that a failure of either does not lose the other.

    Args:
        summary: For standard output, which may be a closed pipe.
    """
    try:
        yield
    finally:
        print(summary, flush=True)
