"""The server's settings, and the paths and hosts that they allow a job to name."""

import contextlib
import dataclasses
import ipaddress
import os
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import DEFAULT_BATCH
from mjx_gauge.hardware.trial.setup import TrialSetup
from mjx_gauge.remote.url import parse_url
from mjx_gauge.validation import validate_int

TOKEN_VARIABLE = "MJX_GAUGE_TOKEN"
TOKEN_FILE = "token"  # in the server's directory; it holds the generated token
MIN_TOKEN_LENGTH = 16


class RequestError(Exception):
    """A rejected request, which creates no job."""

    def __init__(self, status: int, reason: str, field: str | None = None) -> None:
        super().__init__(reason)
        self.status = status  # the HTTP status code
        self.field = field  # the request's field that caused it, if one did


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields are the flags of `mjx-gauge serve`."""

    suite: dict[str, Any]  # from Suite.to_dict
    engine: str = "mjx"
    batch: int = DEFAULT_BATCH
    threads: int | None = None
    directory: Path = Path("results/server")
    host: str = "127.0.0.1"
    port: int = 9973
    token: str | None = dataclasses.field(default=None, repr=False)
    host_names: Sequence[str] = ()
    model_roots: Sequence[Path] = ()
    policy_hosts: Sequence[str] = ()
    max_queue: int = 1000
    max_upload_mb: int = 500
    stall_timeout: int = 1800  # [s]
    trial_setup: TrialSetup | None = None  # of the robot, if the server has one
    is_robot_confirmed: bool = False

    def __post_init__(self) -> None:
        validate_int(self.port, "--port", 0, 65535)
        if self.is_exposed and self.token is None:
            raise InputError(
                f"Other machines could reach this server, so it needs a token: set {TOKEN_VARIABLE} or give "
                "--token-file. To make one: python -c 'import secrets; print(secrets.token_urlsafe())'"
            )
        if self.trial_setup and self.token is None:
            raise InputError(f"A server with a robot needs a token: set {TOKEN_VARIABLE} or give --token-file.")
        if self.token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise InputError(f"The token must be at least {MIN_TOKEN_LENGTH} ASCII characters, with no spaces.")
        for root in self.model_roots:
            if not root.is_dir():
                raise InputError(f"--model-root {root} is not a directory.")
        for name in self.host_names:
            if not re.fullmatch(r"[\w.-]+", name):
                raise InputError(f"--allow-host takes a name alone, as in gauge.example.org, not {name!r}.")
        for entry in self.policy_hosts:
            _parse_host_and_port(entry)

    @property
    def is_exposed(self) -> bool:
        """A DNS name for a server on loopback means that it is behind a proxy."""
        return not _is_loopback(self.host) or bool(self.host_names)

    @property
    def confines_paths(self) -> bool:
        return self.is_exposed or bool(self.model_roots)

    def accepts_host(self, name: str) -> bool:
        """Whether a Host header may hold `name`. A web page can point its own DNS name here, but not an address."""
        host_names = [self.host, socket.gethostname(), *self.host_names] if self.is_exposed else []
        return (
            _is_loopback(name)
            or name in map(str.lower, host_names)
            or (self.is_exposed and _parse_ip_address(name) is not None)
        )

    def validate_path(self, path: Path, *extra_roots: Path) -> None:
        """Raise RequestError if a path leads out of the model roots.

        Args:
            path: It need not exist.
            extra_roots: Further directories that it may be in.
        """
        real_path, roots = Path(os.path.realpath(path)), (*self.model_roots, *extra_roots)
        if self.confines_paths and not any(real_path.is_relative_to(root.resolve()) for root in roots):
            raise RequestError(403, f"{path} is outside the directories that this server reads (--model-root).")

    def validate_policy_url(self, url: str) -> None:
        """Raise RequestError unless `policy_hosts` allows the host and port of `url`."""
        address = parse_url(url)
        if {(address.host, None), (address.host, address.port)}.isdisjoint(
            map(_parse_host_and_port, self.policy_hosts)
        ):
            raise RequestError(
                403, f"This server may not call {url}. Its operator allows that with --allow-policy-host.", "model_path"
            )


def _parse_host_and_port(entry: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"(?:https?://)?([\w.-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?/?", entry.lower())
    if not match:
        raise InputError(f"--allow-policy-host takes HOST or HOST:PORT, not {entry!r}.")
    return match[1].strip("[]"), int(match[2]) if match[2] else None


def _parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def _is_loopback(name: str) -> bool:
    return name == "localhost" or ((address := _parse_ip_address(name)) is not None and address.is_loopback)
