"""A policy server as a Policy: one callback per control step for a block of envs."""

import dataclasses
import itertools
import logging
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.compiler import call_on_host
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.policy import Policy
from mjx_gauge.remote.change_detector import ChangeDetector
from mjx_gauge.remote.endpoint import Endpoint
from mjx_gauge.remote.errors import PolicyServerError

_NEW, _IDLE = 0, -1  # the carry is one of these, or the episode's number
_endpoints: weakref.WeakValueDictionary[int, Endpoint] = weakref.WeakValueDictionary()
_handles = itertools.count()


class RemotePolicy(Policy):
    """Its params are a handle to the server, so that all the servers with one contract share a compiled program."""

    endpoint: Endpoint
    params: dict[str, Any]

    def __init__(self, endpoint: Endpoint, contract: Contract) -> None:
        network, carry = _RemoteNetwork(contract.action_width), np.array(_NEW, np.int32)
        super().__init__(network, contract, carry=carry, path=endpoint.url)  # type: ignore[arg-type]
        _endpoints[handle := next(_handles)] = endpoint
        vars(self).update(endpoint=endpoint, params={"endpoint": np.int32(handle)})
        logging.getLogger("jax._src.callback").addFilter(_should_log)

    def infer_live(self, params: Any, observation: jax.Array, carry: Any, is_live: Any) -> tuple[jax.Array, Any]:
        """As `infer`, but an environment where `is_live` is false is not sent to the server."""
        return self.infer(params, observation, jnp.where(is_live, carry, _IDLE))

    def make_change_detector(self) -> ChangeDetector:
        """Return a detector of a change in the server's weights."""
        return ChangeDetector(self.endpoint)


@dataclasses.dataclass(frozen=True)
class _RemoteNetwork:
    action_width: int

    def __call__(self, params: Any, observation: jax.Array, episode: jax.Array) -> tuple[jax.Array, jax.Array]:
        shapes = jax.ShapeDtypeStruct((self.action_width,), jnp.float32), jax.ShapeDtypeStruct((), jnp.int32)
        operands = params["endpoint"], observation, episode
        action, episode = call_on_host(_request_actions, shapes, *operands, vmap_method="broadcast_all")
        return action, episode


def _request_actions(handle: Any, observations: Any, episodes: Any) -> tuple[np.ndarray, np.ndarray]:
    """All arguments have the same leading axes, one for each `vmap`."""
    endpoint, episodes = _endpoints[int(np.asarray(handle).flat[0])], np.array(episodes)
    actions = np.zeros((*episodes.shape, endpoint.action_width), np.float32)
    is_new, is_live = episodes == _NEW, episodes != _IDLE
    if is_new.any():
        episodes[is_new] = endpoint.reset(int(is_new.sum()))
    if is_live.any():
        actions[is_live] = endpoint.act(episodes[is_live].tolist(), np.asarray(observations)[is_live])
    return actions, episodes


def _should_log(record: logging.LogRecord) -> bool:
    """Suppress the traceback that JAX logs when a callback raises PolicyServerError."""
    return not (record.exc_info and isinstance(record.exc_info[1], PolicyServerError))
