import json

import pytest

from tests.serve.server_process import TINY_SUITE, Server

pytest.importorskip("fastapi")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, since its worker takes seconds to trace the rollout. Each test leaves its queue empty."""
    flags = "--allow-policy-host", "127.0.0.1"
    with Server(tmp_path_factory.mktemp("serve") / "jobs", *flags, env={"JAX_LOG_COMPILES": "1"}) as running:
        yield running


@pytest.fixture(scope="session")
def scores(command, tmp_path_factory):
    """What the command gives the bundled policy."""
    directory = tmp_path_factory.mktemp("command")
    process = command("stress", *TINY_SUITE, "--out", directory)
    assert process.returncode == 0, process.stderr
    return json.loads((directory / "results.json").read_text())["scores"]
