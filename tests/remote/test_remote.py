import base64
import itertools
import json
import os
import socket
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_gauge import InputError
from mjx_gauge.compiler.value_hash import hash_value
from mjx_gauge.policy.policy import _make_dummy_sensors
from mjx_gauge.remote import PolicyServerError, plain_errors, remote_policy
from mjx_gauge.remote.change_detector import SAMPLE_COUNT, ChangeDetector, compute_significant_difference
from mjx_gauge.remote.endpoint import Endpoint
from tests.remote.policy_host import host_policy


def host_fixed_reply(body, status=200, reset_status=200, requests=None, missing_bytes=0):
    """A server with no /health, which gives /act one fixed answer."""

    def post(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if requests is not None:
            requests.append((self.path, request))
        is_act_request = self.path == "/act"
        content = (body if isinstance(body, bytes) else json.dumps(body).encode()) if is_act_request else b"{}"
        self.send_response_only(status if is_act_request else reset_status)
        self.send_header("Content-Length", str(len(content) + is_act_request * missing_bytes))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)
        self.close_connection = is_act_request and missing_bytes > 0

    return host_policy(do_POST=post, do_GET=lambda self: self.send_error(404))


def count_steps(observations, states):
    """Action 0 is the number of steps that the episode has had; action 1 is its observation's first value."""
    actions = np.zeros((len(observations), 12))
    for action, observation, episode_state in zip(actions, observations, states, strict=True):
        episode_state["steps"] = episode_state.get("steps", 0) + 1
        action[:2] = episode_state["steps"], observation[0]
    return actions


def make_step_function(policy):
    @jax.jit
    @jax.vmap
    def step(params, state, live):
        decision, state = policy.act(params, state, _make_dummy_sensors(policy.contract.robot)._replace(live=live))
        return decision.action, state

    def stack_three(tree):
        return jax.tree.map(lambda x: jnp.stack([x] * 3), tree)

    return lambda params, state, live: step(stack_three(params), state, np.array(live)), stack_three(
        policy.initial_state(None)
    )


def test_each_episode_has_its_own_history_and_idle_envs_are_not_sent():
    batches = []
    with host_policy(lambda rows, states: batches.append(len(rows)) or count_steps(rows, states)) as url:
        policy, params = remote_policy(url, "go2")
        step, initial_state = make_step_function(policy)
        _, state = step(params, initial_state, [True, True, False])
        _, state = step(params, state, [True, True, False])
        state = jax.tree.map(lambda old, new: old.at[1:].set(new[1:]), state, initial_state)  # two new episodes
        actions, state = step(params, state, [True, True, True])
        np.testing.assert_array_equal(actions[:, 0], [3, 1, 1])
        jax.block_until_ready(step(params, state, [False] * 3))
    assert batches == [3, 2, 2, 3]  # the pre-flight, then one request a step


def test_servers_with_one_contract_share_a_program_but_not_their_answers():
    with host_policy(count_steps) as first, host_policy(lambda rows, _: np.full((len(rows), 12), 7)) as second:
        (one, one_params), (other, other_params) = remote_policy(first, "go2"), remote_policy(second, "go2")
        step, initial_state = make_step_function(one)
        assert one == other
        assert hash_value(one) == hash_value(other)  # so a command finds the program on disk
        assert step(one_params, initial_state, [True] * 3)[0][0, 0] == 1
        assert step(other_params, initial_state, [True] * 3)[0][0, 0] == 7


def test_observations_arrive_exactly_even_from_several_threads():
    observations = np.random.default_rng(0).normal(size=(8, 20, 4, 45)).astype(np.float32)
    replies = {}

    def send_requests(thread):
        episodes = endpoint.reset(4)
        replies[thread] = np.array([endpoint.act(episodes, batch) for batch in observations[thread]])

    with host_policy(count_steps) as url:
        (endpoint := Endpoint(url)).preflight(45, 12)
        threads = [threading.Thread(target=send_requests, args=(k,)) for k in range(8)]
        for method in ("start", "join"):
            for thread in threads:
                getattr(thread, method)()
    actions = np.array([replies[k] for k in range(8)])
    np.testing.assert_array_equal(actions[..., 1], observations[..., 0])
    np.testing.assert_array_equal(actions[..., 0], np.broadcast_to(np.arange(1, 21)[:, None], (8, 20, 4)))


ACTIONS = np.arange(36.0).reshape(3, 12)
PACKED = {"__numpy__": base64.b64encode(ACTIONS.tobytes()).decode(), "dtype": "<f8", "shape": [3, 12]}


@pytest.mark.parametrize("body", [ACTIONS.tolist(), PACKED, json.dumps(PACKED)])
def test_a_plain_server_needs_neither_health_nor_reset(body):
    with host_fixed_reply(body, reset_status=404, requests=(requests := [])) as url:
        (endpoint := Endpoint(url)).preflight(2, 12)
        np.testing.assert_array_equal(endpoint.act(endpoint.reset(3), np.ones((3, 2))), ACTIONS)
    assert [path for path, _ in requests] == ["/reset", "/act", "/act"]
    assert requests[2][1]["observations"] == [[1, 1]] * 3
    assert len({*requests[1][1]["episode_ids"], *requests[2][1]["episode_ids"]}) == 6


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"body": [0] * 12}, r"shape \(12,\), not \(3, 12\)"),
        ({"body": [[0] * 7] * 3}, r"shape \(3, 7\)"),
        ({"body": [[0] * 12, [0]]}, "bare array"),
        ({"body": [[None] * 12] * 3}, "bare array"),
        ({"body": {"actions": [[0] * 12] * 3}}, "bare array"),
        ({"body": PACKED | {"dtype": "O"}}, "bare array"),
        ({"body": b"<html>"}, "bare array"),
        ({"body": [[float("nan")] * 12] * 3}, "not finite"),
        ({"body": "out of memory", "status": 500}, "status 500.*out of memory"),
        ({"body": "", "status": 307}, "status 307"),
        ({"body": "", "reset_status": 500}, "/reset with status 500"),
        ({"body": [[0] * 12] * 3, "missing_bytes": 5}, "dropped the connection"),
    ],
)
def test_a_bad_answer_fails_the_preflight(reply, message):
    with host_fixed_reply(**reply) as url, pytest.raises(PolicyServerError, match=message):
        remote_policy(url, "go2")


def test_a_slow_or_absent_server_is_named():
    with host_policy(lambda *_: time.sleep(2)) as url, pytest.raises(PolicyServerError, match=r"within 0\.5 s"):
        remote_policy(url, "go2", timeout=0.5)
    with socket.socket() as closed_port:  # holds the port, and does not listen
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(PolicyServerError, match=r"cannot be reached.*refused"):
            remote_policy(f"http://127.0.0.1:{closed_port.getsockname()[1]}", "go2")


@pytest.mark.parametrize(
    "prefix",
    [b"HTTP/1.1 200 OK\r\nX-Padding: ", b"HTTP/1.1 200 OK\r\nContent-Length: 40\r\n\r\n", b"HTTP/1.0 200 OK\r\n\r\n"],
    ids=["headers", "body", "body until close"],
)
def test_the_timeout_covers_the_whole_reply(prefix):
    def send_slowly(self):
        self.close_connection = True
        self.connection.sendall(prefix)
        for _ in range(40):  # each byte arrives well within the timeout
            time.sleep(0.05)
            self.connection.sendall(b" ")

    with host_policy(do_GET=send_slowly) as url, pytest.raises(PolicyServerError, match=r"/health within 0\.5 s"):
        Endpoint(url, timeout=0.5).preflight(45, 12)


def test_a_connection_that_the_server_closed_while_idle_is_not_used():
    with host_policy(count_steps, timeout=0.5) as url:
        (endpoint := Endpoint(url)).preflight(45, 12)
        time.sleep(1.2)
        assert endpoint.act(endpoint.reset(1), np.zeros((1, 45)))[0, 0] == 1


@pytest.mark.parametrize("url", ["http://", "http://h:x", "http://h:0", "http://me:secret@h", "http://h/?a", "h:80"])
def test_a_malformed_url_is_rejected(url):
    with pytest.raises(InputError, match="http://HOST:PORT") as rejection:
        Endpoint(url)
    assert "secret" not in str(rejection.value)


@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_new_weights_are_detected_but_noise_and_recurrent_state_are_not(noise_std):
    random = np.random.default_rng(0)
    weights = random.normal(size=(45, 12))

    def act(observations, states):
        return count_steps(observations, states) + observations @ weights + random.normal(0, noise_std, 12)

    with host_policy(act) as url:
        policy, _ = remote_policy(url, "go2")
        detect_change = ChangeDetector(policy.endpoint)
        for _ in range(3):
            detect_change(force=True)
        weights += random.normal(0, 0.3, weights.shape)
        detect_change(force=False)  # no probe is due yet
        with pytest.raises(PolicyServerError, match="changed during the job"):
            detect_change(force=True)
        ChangeDetector(policy.endpoint)(force=True)  # the next job may have other weights


@pytest.mark.parametrize(
    "sample",
    [
        lambda random, shape: random.normal(size=shape),
        lambda random, shape: random.standard_cauchy(shape),
        lambda random, shape: random.random(shape) < 0.1,
        lambda random, shape: np.full(shape, 1 + random.uniform(0, 2**-8)),
        lambda random, shape: np.full(shape, random.choice([np.nan, np.inf])),
    ],
    ids=["gaussian", "heavy tails", "epsilon-greedy", "bfloat16 rounding", "not finite"],
)
def test_an_unchanged_policy_has_no_significant_difference(sample):
    random = np.random.default_rng(0)
    for _ in range(200):
        assert not compute_significant_difference(*(1.0 * sample(random, (SAMPLE_COUNT, 3, 12)) for _ in range(2)))


def test_a_contract_is_needed():
    with host_policy() as url, pytest.raises(InputError, match="--contract"):
        remote_policy(url, None)


def test_other_errors_pass_through():
    with pytest.raises(KeyError), plain_errors():
        raise KeyError


def test_a_failure_in_mid_run_gives_no_score_and_the_next_command_traces_no_rollout(command, tmp_path):
    def run_command(late_actions):
        def act(observations, states):
            return np.zeros((len(observations), 12)) + (late_actions if next(calls) > SAMPLE_COUNT + 10 else 0)

        calls = itertools.count()
        flags = ["--contract", "go2", "--engine", "mujoco", "--frictions", 1, "--seeds", 0, "--out", tmp_path / "out"]
        with host_policy(act) as url:
            process = command("run", "--policy", url, *flags, env=os.environ | {"JAX_LOG_COMPILES": "1"})
        assert (process.returncode, process.stdout) == (2, "")
        assert "Traceback" not in process.stderr
        assert not (tmp_path / "out").exists()
        return process.stderr.replace(url, "URL")

    stderr = run_command(None)  # raises a TypeError in the server
    assert stderr.endswith("error: The policy server at URL dropped the connection during /act.\n")
    stderr = run_command(100)  # the robot falls, which ends the run early
    assert stderr.splitlines()[-1].startswith("error: The policy server at URL changed during the job")
    assert "rollout_chunk" not in stderr or jax.default_backend() != "cpu"
