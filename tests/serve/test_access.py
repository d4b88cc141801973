"""Access control. Every request goes to the test's own server on loopback."""

import base64
import shutil
import socket

import pytest

from mjx_gauge import InputError
from mjx_gauge.client import RoboGaugeClient
from mjx_gauge.policy.load import BUNDLED_POLICY
from mjx_gauge.serve.settings import RequestError, Settings
from tests.remote.policy_host import host_policy
from tests.serve.server_process import Server

TOKEN = "a-token-for-this-test"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("access") / "runs"
    shutil.copytree(BUNDLED_POLICY, directory / "policy")
    return directory


@pytest.fixture(scope="module")
def exposed_server(root):
    """Has a DNS name, as behind a proxy, so the rules are those for any address but loopback."""
    flags = "--allow-host", "gauge.test", "--model-root", root, "--max-upload-mb", 1
    with Server(root.parent / "jobs", *flags, token=TOKEN) as running:
        yield running


@pytest.mark.parametrize("address", [{"host": "0.0.0.0"}, {"host": "::"}, {"host": ""}, {"host_names": ["gauge.test"]}])
def test_any_address_but_loopback_needs_a_token_and_confines_paths(address, tmp_path):
    with pytest.raises(InputError, match="needs a token"):
        Settings(suite={}, **address)
    with pytest.raises(InputError, match="at least 16"):
        Settings(suite={}, token="short", **address)
    with pytest.raises(RequestError, match="--model-root"):
        Settings(suite={}, token=TOKEN, **address).validate_path(tmp_path)


def test_the_defaults():
    settings = Settings(suite={})
    assert (settings.host, settings.port, settings.confines_paths) == ("127.0.0.1", 9973, False)
    assert all(map(settings.accepts_host, ["localhost", "127.0.0.1", "::1"]))
    assert not any(map(settings.accepts_host, ["localhost.test", "127.0.0.1.test", "192.0.2.1"]))


def test_the_token_is_needed_everywhere_but_health(exposed_server):
    for route in ("/", "/jobs", "/get_result/x", "/main.js"):
        for authorization in ("", f"Bearer {TOKEN}x", "Basic !", "Bearer é"):
            assert exposed_server.request("GET", route, headers={"Authorization": authorization})[0] == 401
        basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
        assert exposed_server.request("GET", route, headers={"Authorization": f"Basic {basic}"})[0] == 200
    assert RoboGaugeClient(exposed_server.url, token="wrong").submit_task("policy.pt", 0, "go2", "") is None
    assert RoboGaugeClient(exposed_server.url.replace("//", f"//:{TOKEN}@")).list_tasks("none") == []
    assert TOKEN not in f"{exposed_server.log.read_text()} {exposed_server.get('/server')}"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.test"}, 400),
        ({"Host": "other.test@localhost"}, 400),
        ({"Host": "gauge.test:443", "Origin": "https://gauge.test:443"}, 200),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_other_hosts_and_origins_are_rejected(exposed_server, root, headers, status):
    assert exposed_server.post_submission(root / "absent.pt", headers=headers)[0] == status


def test_a_server_without_a_token_rejects_other_hosts_and_origins(server):
    assert server.request("GET", "/jobs", headers={"Host": "other.test"})[0] == 400
    assert server.post_submission(headers={"Origin": "http://other.test"})[0] == 403
    assert server.request("GET", "/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})[0] == 200


def test_paths_stay_inside_the_model_roots(exposed_server, root):
    outside, policy = root.with_name("runs-private"), root / "policy"
    shutil.copytree(BUNDLED_POLICY, outside)
    (root / "link").symlink_to(outside)
    (shutil.copytree(BUNDLED_POLICY, root / "leaky") / "notes").symlink_to(outside / "contract.yaml")
    (root / "extends.yaml").write_text(f"extends: {outside / 'contract.yaml'}")
    (root / "nested.yaml").write_text("extends: {extends: ../runs-private}")
    (root / "robot.yaml").write_text("{extends: go2, robot: ../runs-private/robot.yaml}")
    before = exposed_server.get("/jobs")["counts"]
    for path in (outside, outside / "absent.pt", root / ".." / outside.name, root / "link", root / "leaky"):
        assert exposed_server.post_submission(path, task_name="go2")[0] == 403
    for contract in (outside / "contract.yaml", root / "extends.yaml", root / "nested.yaml", root / "robot.yaml"):
        assert exposed_server.post_submission(policy, task_name=contract)[0] == 403
    contract = ("contract", "c.yaml", (root / "extends.yaml").read_bytes())
    assert exposed_server.upload(("model_path", None, bytes(policy)), contract)[0] == 403
    assert exposed_server.get("/jobs")["counts"] == before
    assert not any((exposed_server.directory / ".incoming").iterdir())
    assert "Did you mean 'go2_moe'" in exposed_server.post_submission(policy, task_name="go2_mo")[1]["message"]


def test_only_allowed_policy_hosts_are_called(exposed_server):
    calls = []
    with host_policy(handle=lambda self: calls.append(self)) as url:
        status, reply = exposed_server.post_submission(url, task_name="go2")
    assert (status, calls) == (403, [])
    assert "--allow-policy-host" in reply["detail"]

    settings = Settings(suite={}, policy_hosts=["One.test:8000", "two.test", "[::1]:80"])
    for url in ("http://one.test:8000", "https://TWO.test:9/v1", "http://[::1]"):
        settings.validate_policy_url(url)
    for url in ("http://one.test", "http://one.test:8001", "http://two.test.other.test", "http://other.test/two.test"):
        with pytest.raises(RequestError):
            settings.validate_policy_url(url)


def test_sizes_are_limited(exposed_server):
    assert exposed_server.request("POST", "/jobs", headers={"Content-Length": "1000001"})[0] == 413
    assert exposed_server.request("POST", "/submit_eval", iter([b" " * 1_000_001]))[0] == 413
    assert exposed_server.post_submission(experiment_name="x" * 501)[0] == 422


@pytest.mark.parametrize("name", ["../out.pt", "/out.pt", "a/../../out.pt", "a//b", "x" * 300])
def test_an_uploads_name_cannot_leave_its_directory(exposed_server, name):
    assert exposed_server.upload(("policy", name, b"x"))[0] == 422


@pytest.mark.parametrize(
    "fields", [{"step": "soon"}, {"step": 2**70}, {"experiment_name": "\ud800"}, {"model_path": "\0"}]
)
def test_a_malformed_submit_names_its_field(exposed_server, fields):
    status, reply = exposed_server.post_submission(**fields)
    assert status == 422
    assert reply["detail"].startswith(*fields)


def test_a_client_that_does_not_wait_reports_a_server_that_is_down():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        client = RoboGaugeClient(f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        assert not client.is_server_available()
        assert client.submit_task("policy.pt", 0, "go2", "", wait_for_server=False) is None
        client.processing_ids.append("earlier")
        with pytest.raises(ConnectionError):
            client.monitor_tasks(wait_for_server=False)
        assert client.processing_ids == ["earlier"]
