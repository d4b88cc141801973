"""The on-disk cache's location, and the digest of source code that goes into its keys."""

import functools
import hashlib
import os
import sys
import threading
from pathlib import Path

_program_cache_enabled = threading.Event()


def get_cache_directory() -> Path:
    """Locate the cache of compiled programs, kernels and converted networks. Deleting it loses only time.

    Returns:
        JAX_COMPILATION_CACHE_DIR if that is a local path, and otherwise `mjx-gauge` in the user's cache directory.
    """
    configured = os.environ.get("JAX_COMPILATION_CACHE_DIR", "")
    if configured and "://" not in configured:  # JAX also accepts a bucket's URL
        return Path(configured)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mjx-gauge"


def use_compilation_cache() -> None:
    """Enable JAX's persistent compilation cache for every program of this process and its children."""
    options = {"jax_compilation_cache_dir": str(get_cache_directory()), "jax_persistent_cache_min_compile_time_secs": 0}
    for name, value in options.items():
        os.environ[name.upper()] = str(value)
        if jax := sys.modules.get("jax"):  # it reads the environment once, when it is imported
            jax.config.update(name, value)


def enable_program_cache() -> None:
    """Let this process skip tracing, through `compiler.program_cache`.

    Only for a process that runs no one else's Python: a patched function or constant would not change an entry's key.
    """
    _program_cache_enabled.set()


def is_program_cache_enabled() -> bool:
    """Check whether this process may skip tracing.

    Returns:
        True after `enable_program_cache`.
    """
    return _program_cache_enabled.is_set()


@functools.cache
def hash_source(*patterns: str) -> str:
    """Hash source files, for a cache key.

    Args:
        patterns: Globs, relative to the package's directory.

    Returns:
        The hexadecimal SHA-256 of the files' contents.
    """
    paths = [path for pattern in patterns for path in sorted(Path(__file__).parent.glob(pattern))]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()
