"""Trees of NumPy arrays in Orbax's format."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from mjx_gauge.errors import InputError

_METADATA_BYTES = 1_000_000  # an upper bound on what a checkpoint holds beside its arrays


def save_tree(directory: Path, tree: Any) -> None:
    """Write a checkpoint. A failed write, as on a full disk, raises OSError."""
    # When a write fails inside Orbax, its threads print tracebacks, so test for the space first.
    with tempfile.TemporaryFile(dir=directory.parent) as test_file:
        test_file.write(bytes(sum(array.nbytes for array in jax.tree.leaves(tree)) + _METADATA_BYTES))
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(directory.resolve(), tree)
    except ValueError as error:  # TensorStore gives errno only in the text of a ValueError
        if match := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(match[1]), os.strerror(int(match[1])), str(directory)) from error
        raise


def restore_tree(directory: Path) -> Any:
    """Read a checkpoint with NumPy leaves, which do not depend on the devices that it was saved from."""
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            metadata = checkpointer.metadata(directory.resolve()).item_metadata
            restore_args = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), metadata)
            return checkpointer.restore(directory.resolve(), ocp.args.PyTreeRestore(restore_args=restore_args))
    except Exception as error:  # Orbax wraps a failed read in a bare Exception
        raise InputError(f"The Orbax checkpoint is incomplete or corrupt: {str(error)[:200]}") from error
