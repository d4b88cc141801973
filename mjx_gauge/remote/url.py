"""The URL of a policy server."""

import contextlib
import re
import urllib.parse
from typing import NamedTuple

from mjx_gauge.errors import InputError


class Address(NamedTuple):
    is_secure: bool
    host: str
    port: int
    prefix: str


def is_url(policy: object) -> bool:
    """Distinguish a policy server from a file.

    Args:
        policy: The value of `--policy`, or any other object.

    Returns:
        Whether it is an HTTP or HTTPS URL.
    """
    return isinstance(policy, str) and policy.lower().startswith(("http://", "https://"))


def parse_url(url: str) -> Address:
    """Validate a policy server's URL.

    Args:
        url: `http[s]://HOST[:PORT][/PREFIX]`.

    Returns:
        Its parts.
    """
    parts, port = None, None
    if is_url(url) and re.fullmatch(r"[\w.:/~%\[\]-]+", url, re.ASCII):
        with contextlib.suppress(ValueError):
            parts, port = (split := urllib.parse.urlsplit(url)), split.port
    if not parts or not parts.hostname or port == 0:  # the message omits the URL, which may contain a password
        raise InputError("A remote policy's URL must be http://HOST:PORT, with no user, password or query.")
    is_secure = parts.scheme == "https"
    return Address(
        is_secure, parts.hostname, port or (443 if is_secure else 80), parts.path.rstrip("/").removesuffix("/act")
    )
