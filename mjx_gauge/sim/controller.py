"""From one robot's action to its motor commands, through the action delay queue. It needs no physics engine."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.control import PolicyState, actuate, initial_memory
from mjx_gauge.world.model_settings import PHYSICS_DT

DELAY_SUBSTEPS = 10  # the exclusive upper bound of the protocol's random action delay, at any control rate
_EMPTY_DELAY = 2**30  # of a queue entry that holds no target


class ControllerState(NamedTuple):
    """What persists between control steps. The queue holds the latest joint targets, newest first."""

    policy_state: PolicyState  # without the network's carry
    queued_targets: jax.Array  # (queue_length, nu) [rad]; the robot's order
    queued_delays: jax.Array  # (queue_length,) int32: substeps until each takes effect, from the next control step


class MotorCommand(NamedTuple):
    """The input of the PD law at each substep of one control step."""

    target: jax.Array  # (substeps, nu) [rad]; the robot's order
    is_powered: jax.Array  # (substeps,) bool: false until the first target takes effect


def make_controller_state(contract: Contract, max_latency: float = 0.0) -> ControllerState:
    """Create the state at the start of an episode.

    Args:
        contract: The policy's contract.
        max_latency: The largest delay on top of the robot's and the protocol's [s]. It sets the queue's length.

    Returns:
        A state with an empty queue.
    """
    max_delay = round(max_latency / PHYSICS_DT) + round(contract.robot.latency / PHYSICS_DT) + DELAY_SUBSTEPS
    queue_length = math.ceil(max_delay / contract.substeps) + 1
    return ControllerState(
        policy_state=initial_memory(contract),
        queued_targets=jnp.zeros((queue_length, contract.robot.nu), jnp.float32),
        queued_delays=jnp.full(queue_length, _EMPTY_DELAY, jnp.int32),
    )


def apply_action(
    contract: Contract, state: ControllerState, action: jax.Array, delay: jax.Array | int = 0
) -> tuple[MotorCommand, ControllerState]:
    """Queue the joint target of `action`, and select for each substep the newest target whose delay has elapsed.

    Args:
        contract: The policy's contract.
        state: The state before this control step.
        action: (nu,) in the network's order.
        delay: () the number of substeps until this action takes effect.

    Returns:
        This control step's motor command, and the state after it.
    """
    target, policy_state = actuate(contract, state.policy_state, action)
    targets = jnp.concatenate([target[None], state.queued_targets[:-1]])
    delays = jnp.append(jnp.int32(delay), state.queued_delays[:-1])
    has_elapsed = delays <= jnp.arange(contract.substeps, dtype=jnp.int32)[:, None]
    command = MotorCommand(targets[jnp.argmax(has_elapsed, axis=1)], has_elapsed.any(axis=1))
    return command, ControllerState(policy_state, targets, delays - contract.substeps)
