"""Whether a loopback connection comes directly from a program of the user who runs the server.

The owner of the client's socket is not enough: a tunnel or a proxy that this user runs connects for anyone.
"""

import collections
import contextlib
import ipaddress
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

Address = tuple[str, int]  # (IP address, port)

_BROWSER_NAME = re.compile(r"chrom|headless.shell|firefox|msedge|brave|opera|vivaldi|webkit", re.IGNORECASE)
_PIPE_RELAY_NAME = re.compile(r"(nc|ncat|netcat|socat|telnet|busybox)\b")  # these relay with no second socket
_TRAINER_LIBRARY = re.compile(rb"libtorch|/jaxlib/|libtensorflow")
_SSH_PORT = 22
_SCAN_ATTEMPTS = 2  # the kernel's socket table is no snapshot: a read can miss a row while other sockets close
_recent_clients = collections.deque[psutil.Process](maxlen=8)  # searched first, since clients poll


def is_direct_connection(client: Address, server: Address) -> bool:
    """Find the process that holds the client's socket, and decide whether it could be relaying for someone else.

    Args:
        client: The client's end of an open TCP connection.
        server: The server's end.

    Returns:
        True if the process is this user's and is no relay. False also if the socket is closed or is not visible.
    """
    server = _normalize_address(server)
    with contextlib.suppress(psutil.Error, OSError):
        if found := _find_own_process(_normalize_address(client), server):
            process, sockets = found
            return not _may_be_relay(process, [entry for entry in sockets if server not in (entry.local, entry.remote)])
    return False


class _Socket(NamedTuple):
    local: Address
    remote: Address
    is_listening: bool


def _list_sockets(process: psutil.Process) -> list[_Socket]:
    """Return the process's TCP and UDP sockets."""
    return [
        _Socket(_normalize_address(entry.laddr), _normalize_address(entry.raddr), entry.status == psutil.CONN_LISTEN)
        for entry in process.net_connections("inet")
    ]


def _find_own_process(local: Address, remote: Address) -> tuple[psutil.Process, list[_Socket]] | None:
    """Return the process of this user that holds the socket from `local` to `remote`, and all its sockets."""
    username = psutil.Process().username()
    for process in _iterate_processes():
        with contextlib.suppress(psutil.Error, OSError):  # the process has exited, or may not be inspected
            if process.username() == username and _Socket(local, remote, False) in (sockets := _list_sockets(process)):
                if process not in _recent_clients.copy():
                    _recent_clients.appendleft(process)
                return process, sockets
    return None


def _iterate_processes() -> Iterator[psutil.Process]:
    yield from _recent_clients.copy()
    for _ in range(_SCAN_ATTEMPTS):
        yield from reversed(list(psutil.process_iter()))  # the newest first


def _may_be_relay(process: psutil.Process, sockets: list[_Socket]) -> bool:
    """`sockets` are the process's, without its connections to this server."""
    program = Path(process.exe()).name.lower()
    if not sockets:
        return bool(_PIPE_RELAY_NAME.match(program))
    if _BROWSER_NAME.search(program):
        return False
    if any(entry.remote[1] == _SSH_PORT for entry in sockets):
        return True
    listening_ports = {entry.local[1] for entry in sockets if entry.is_listening}
    # A script may be connected to a logging service or an object store, but only a trainer may listen.
    if not (_is_trainer(process, program) or (program.startswith("python") and not listening_ports)):
        return True
    foreign_connections = [
        entry
        for entry in sockets
        if entry.local[1] in listening_ports and entry.remote[0]
        if _Socket(entry.remote, entry.local, False) not in sockets and not _find_own_process(entry.remote, entry.local)
    ]
    # The other end is also not found if the connection has closed meanwhile.
    return any(entry in _list_sockets(process) for entry in foreign_connections)


def _is_trainer(process: psutil.Process, program: str) -> bool:
    """Return whether `process` may be a distributed trainer or a notebook's kernel, which listen on sockets."""
    if any("ipykernel" in argument for argument in process.cmdline()):
        return True
    if sys.platform != "linux":  # macOS does not list a process's libraries
        return program.startswith("python")
    return bool(_TRAINER_LIBRARY.search(Path(f"/proc/{process.pid}/maps").read_bytes()))


def _normalize_address(address: Address) -> Address:
    """An IPv6 socket that connects to an IPv4 server has IPv4-mapped addresses. A listener has no remote address."""
    if not address:
        return "", 0
    host = ipaddress.ip_address(address[0])
    return str(getattr(host, "ipv4_mapped", None) or host), address[1]
