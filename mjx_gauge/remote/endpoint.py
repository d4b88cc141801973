"""The HTTP client of a policy server. Imports no JAX."""

import base64
import contextlib
import functools
import http.client
import json
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.remote.deadline import DeadlineResponse, apply_deadline
from mjx_gauge.remote.errors import PolicyServerError
from mjx_gauge.remote.url import parse_url

DEFAULT_TIMEOUT = 10.0  # [s]
MAX_REPLY_BYTES = 64_000_000
# Servers close idle connections after a few seconds, and /act cannot be sent twice, since it advances their history.
_IDLE_TIMEOUT = 1.0  # [s]
PROBE_EPISODE_COUNT = 3  # more than one, to catch a server that does not batch


class Endpoint:
    """Sends one request at a time, whatever the number of threads, so that the user's side needs no locks.

    It follows no redirect and uses no proxy: only the host that was named is ever called.
    """

    def __init__(self, url: str, timeout: float | None = None) -> None:
        self.url, self._address, self._timeout = url, parse_url(url), _resolve_timeout(timeout)
        connection_class = http.client.HTTPSConnection if self._address.is_secure else http.client.HTTPConnection
        self._connection = connection_class(self._address.host, self._address.port, timeout=self._timeout)
        self._lock, self._last_used = threading.Lock(), -math.inf
        self._run_id = uuid.uuid4().hex[:8]  # distinguishes the episodes of evaluations that share a server
        self._episode_count, self._supports_reset, self._uses_json_numpy = 0, True, False

    def preflight(self, observation_width: int, action_width: int) -> None:
        """Request actions for observations of zeros. Every reply must then have `action_width` columns."""
        self.observation_width, self.action_width = observation_width, action_width
        _, health = self._request("/health")
        with contextlib.suppress(ValueError, TypeError, KeyError):  # the route is optional
            self._uses_json_numpy = json.loads(health)["arrays"] == "json-numpy"
        actions = self.act(
            self.reset(PROBE_EPISODE_COUNT), np.zeros((PROBE_EPISODE_COUNT, observation_width), np.float32)
        )
        if not np.isfinite(actions).all():
            raise self.make_error("gave an action that is not finite for an observation of zeros")

    def reset(self, count: int) -> range:
        """Announce new episodes, and return their numbers, which start from 1."""
        with self._lock:
            episodes = range(self._episode_count + 1, self._episode_count + 1 + count)
            self._episode_count += count
            if self._supports_reset:
                status, body = self._request("/reset", {"episode_ids": self._format_episode_ids(episodes)})
                self._supports_reset = status != 404
                if self._supports_reset:
                    self._expect_success("/reset", status, body)
        return episodes

    def act(self, episodes: Sequence[int], observations: np.ndarray) -> np.ndarray:
        """Return (episodes, action_width) actions for (episodes, width) observations. Call `preflight` first."""
        encoded = _encode_json_numpy(observations) if self._uses_json_numpy else observations.tolist()
        with self._lock:
            status, body = self._request(
                "/act", {"observations": encoded, "episode_ids": self._format_episode_ids(episodes)}
            )
        self._expect_success("/act", status, body)
        try:
            actions = _decode_array(json.loads(body))
        except (ValueError, TypeError, KeyError, RecursionError):
            raise self.make_error(
                f"should answer /act with a bare array of numbers, not {_format_excerpt(body)}"
            ) from None
        if actions.shape != (expected := (len(episodes), self.action_width)):
            raise self.make_error(f"gave actions of shape {actions.shape}, not {expected}: a row for each observation")
        return actions

    def _format_episode_ids(self, episodes: Sequence[int]) -> list[str]:
        return [f"{self._run_id}-{episode}" for episode in episodes]

    def _request(self, route: str, content: Any = None) -> tuple[int, bytes]:
        connection, body = self._connection, None if content is None else json.dumps(content).encode()
        if time.monotonic() - self._last_used > _IDLE_TIMEOUT:
            connection.close()
        self._last_used = -math.inf
        deadline = time.monotonic() + self._timeout
        connection.response_class = functools.partial(DeadlineResponse, deadline=deadline)  # type: ignore[assignment]
        try:
            if connection.sock is None:
                connection.connect()
            apply_deadline(connection.sock, deadline)
            method = "POST" if body else "GET"
            connection.request(method, self._address.prefix + route, body, {"Content-Type": "application/json"})
            if hasattr(socket, "TCP_QUICKACK"):  # avoids a 40 ms delayed ACK if headers and body are separate writes
                connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            with connection.getresponse() as response:
                reply = response.read(MAX_REPLY_BYTES + 1)
                if len(reply) <= MAX_REPLY_BYTES and response.length:
                    raise http.client.IncompleteRead(reply, response.length)
        except TimeoutError:
            advice = "Set MJX_GAUGE_POLICY_TIMEOUT to allow more"
            raise self.make_error(f"did not answer {route} within {self._timeout:g} s. {advice}") from None
        except (ConnectionResetError, BrokenPipeError, http.client.IncompleteRead):
            raise self.make_error(f"dropped the connection during {route}") from None
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            raise self.make_error(f"cannot be reached for {route}: {error!r:.200}") from None
        if len(reply) > MAX_REPLY_BYTES:
            raise self.make_error(f"answered {route} with more than {MAX_REPLY_BYTES // 10**6} MB")
        self._last_used = time.monotonic() if response.status < 300 else -math.inf
        return response.status, reply

    def _expect_success(self, route: str, status: int, body: bytes) -> None:
        if not 200 <= status < 300:
            raise self.make_error(f"answered {route} with status {status}: {_format_excerpt(body)}")

    def make_error(self, problem: str) -> PolicyServerError:
        """Return the error for a `problem`, which is a predicate of the server, such as "gave no answer"."""
        return PolicyServerError(f"The policy server at {self.url} {problem}.")


def _resolve_timeout(timeout: float | None) -> float:
    value: Any = (os.environ.get("MJX_GAUGE_POLICY_TIMEOUT") or DEFAULT_TIMEOUT) if timeout is None else timeout
    with contextlib.suppress(ValueError, TypeError):
        if 0 < float(value) <= 86_400:
            return float(value)
    raise InputError(f"A policy server's timeout must be above 0 and at most 86,400 seconds, not {value!r}.")


def _encode_json_numpy(array: np.ndarray) -> dict[str, Any]:
    return {"__numpy__": base64.b64encode(array.astype("<f4").tobytes()).decode(), "dtype": "<f4", "shape": array.shape}


def _decode_array(content: Any) -> np.ndarray:
    """Decode lists or json-numpy, also inside a JSON string, which a web framework makes of `json_numpy.dumps`."""
    content = json.loads(content) if isinstance(content, str) else content
    if isinstance(content, dict):
        array = np.frombuffer(base64.b64decode(content["__numpy__"]), content["dtype"]).reshape(content["shape"])
    else:
        array = np.array(content)
    if array.dtype.kind not in "fiu":
        raise TypeError(array.dtype)
    return array.astype(np.float32)


def _format_excerpt(body: bytes) -> str:
    return ascii(body[:200].decode(errors="replace"))
