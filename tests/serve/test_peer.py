"""Without a token, the server accepts only its owner's direct connections. Every socket here is the test's own."""

import contextlib
import json
import os
import socket
import stat
import subprocess
import sys
import types

import pytest

from mjx_gauge.client import RoboGaugeClient
from mjx_gauge.serve import peer
from mjx_gauge.serve.store import Store
from tests.serve.fake_server import FakeServer

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads a process's libraries")
root_only = pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="acts as another user")
# Prints the status of one request, after the statement in its second argument.
CLIENT = """
import encodings.idna, http.client, os, socket, sys
exec(sys.argv[2])
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
connection.request("GET", "/jobs")
print(connection.getresponse().status)
"""
# Forwards bytes unchanged, as `ssh -L` does.
TUNNEL = """
import select, socket, sys
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    with listener.accept()[0] as inbound, socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as outbound:
        while data := (source := select.select([inbound, outbound], [], [])[0][0]).recv(65536):
            (outbound if source is inbound else inbound).sendall(data)
"""


@pytest.fixture(scope="module")
def fake_server(tmp_path_factory):
    with FakeServer(tmp_path_factory.mktemp("peer") / "jobs") as running:
        yield running


@contextlib.contextmanager
def open_tunnel(server):
    """Yield the port of a process that forwards to `server`."""
    with subprocess.Popen([sys.executable, "-S", "-c", TUNNEL, str(server.port)], stdout=subprocess.PIPE) as tunnel:
        try:
            yield int(tunnel.stdout.readline())
        finally:
            tunnel.kill()


def request_from_new_process(server, statement):
    argv = [sys.executable, "-S", "-c", CLIENT, str(server.port), statement]
    return json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)


@pytest.mark.parametrize(
    ("server_host", "target_host"), [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")]
)
def test_only_an_open_socket_is_accepted(server_host, target_host):
    try:
        family = socket.AF_INET6 if ":" in server_host else socket.AF_INET
        listener = socket.create_server((server_host, 0), family=family)
        client = socket.create_connection((target_host, listener.getsockname()[1]))
    except OSError:
        pytest.skip("no IPv6 loopback")
    with listener, client, listener.accept()[0] as connection:
        client_address, server_address = connection.getpeername()[:2], connection.getsockname()[:2]
        assert peer.is_direct_connection(client_address, server_address)  # this process has JAX and listens
        client.close()
        assert not peer.is_direct_connection(client_address, server_address)


def test_a_script_of_the_owner_needs_no_token(fake_server):
    assert request_from_new_process(fake_server, "") == 200
    with socket.create_server(("127.0.0.1", 0)) as logging_service:
        statement = f"other = socket.create_connection({logging_service.getsockname()})"
        assert request_from_new_process(fake_server, statement) == 200


@root_only
def test_another_user_needs_the_token(fake_server):
    assert request_from_new_process(fake_server, "os.setuid(54321)") == 401


@root_only
@pytest.mark.parametrize(("statement", "expected"), [("", 200), ("os.setuid(54321)", 401)])
def test_a_trainer_relays_only_for_its_owner(fake_server, statement, expected, monkeypatch):
    monkeypatch.setattr(peer, "_is_trainer", lambda *_: True)
    with open_tunnel(fake_server) as port:
        assert request_from_new_process(types.SimpleNamespace(port=port), statement) == expected


@linux_only
def test_the_owners_tunnel_needs_the_generated_token(fake_server, capsys):
    with open_tunnel(fake_server) as port:
        client = RoboGaugeClient(f"http://127.0.0.1:{port}")
        assert client.submit_task("absent.pt", 0, "go2", "") is None
        assert "status 401" in capsys.readouterr().err
        client = RoboGaugeClient(client.base_url, token=(fake_server.directory / "token").read_text())
        assert client.list_tasks() == []


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"])
def test_a_proxy_header_needs_the_token(fake_server, header):
    assert fake_server.request("GET", "/jobs", headers={header: "192.0.2.1"})[0] == 401


@linux_only
@pytest.mark.parametrize(
    ("program", "remote_ports", "expected"),
    [
        ("curl", [], False),
        ("nc.openbsd", [], True),
        ("nginx", [None], True),
        ("ssh", [2222], True),
        ("cloudflared", [7844], True),
        ("firefox-esr", [443], False),
        ("python3.8", [443], False),
        ("python3.8", [22], True),
    ],
)
def test_relays_are_distinguished_from_clients(program, remote_ports, expected, monkeypatch):
    """A port of None is a listening socket."""
    monkeypatch.setattr(peer, "_is_trainer", lambda *_: False)
    sockets = [
        peer._Socket(("192.0.2.2", 80), ("192.0.2.1", port) if port else ("", 0), not port) for port in remote_ports
    ]
    assert peer._may_be_relay(types.SimpleNamespace(exe=lambda: f"/usr/bin/{program}"), sockets) is expected


@pytest.mark.skipif(os.name != "posix", reason="checks POSIX permissions")
def test_the_generated_token_lasts_while_it_is_private(tmp_path):
    from mjx_gauge.serve.server import _load_generated_token

    token = _load_generated_token(path := tmp_path / "token")
    assert _load_generated_token(path) == token
    path.chmod(0o644)
    assert _load_generated_token(path) != token
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.skipif(os.name != "posix", reason="checks POSIX permissions")
def test_jobs_are_private_in_a_public_directory(tmp_path):
    tmp_path.chmod(0o755)
    store = Store(tmp_path, max_queue=1)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir() if "lock" not in path.name}
    store.close()
    assert {"jobs", "jobs.sqlite"} <= modes.keys()
    assert not any(mode & 0o077 for mode in modes.values()), modes
