"""The two halves of a control step around the network, for one robot: sensors to observation, action to target."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.policy.contract import Contract, ObservationGroup
from mjx_gauge.policy.observation_terms import Bounds
from mjx_gauge.policy.observations import compute_term, reorder_by_name
from mjx_gauge.policy.sensors import Sensors


class PolicyState(NamedTuple):
    """The state that a policy carries between control steps. Fields that its contract does not need are None."""

    history: tuple[jax.Array | None, ...]  # per observation group: (past frames, width), in observation order
    started: jax.Array | None  # () bool: whether a frame has been observed
    action: jax.Array  # (action_width,) the last action, clipped; the network's order
    filtered: jax.Array | None  # (action_width,) the same, after the filter
    carry: Any = None  # the network's recurrent state


def initial_memory(contract: Contract) -> PolicyState:
    """Create the state at the start of an episode.

    Args:
        contract: Gives the history and the action filter.

    Returns:
        The state, without the network's carry.
    """
    groups, zeros = contract.observation_groups, jnp.zeros(contract.action_width, jnp.float32)
    needs_first_frame = any(group.past_frame_count and group.history.fill == "first_frame" for group in groups)
    return PolicyState(
        history=tuple(
            jnp.zeros((group.past_frame_count, group.width), jnp.float32) if group.past_frame_count else None
            for group in groups
        ),
        started=jnp.zeros((), bool) if needs_first_frame else None,
        action=zeros,
        filtered=jnp.zeros_like(zeros) if contract.action_filter else None,
    )


def observe(contract: Contract, state: PolicyState, sensors: Sensors) -> tuple[jax.Array, PolicyState]:
    """Compute the observation of one robot.

    Args:
        contract: The contract, which is static under `jit`.
        state: The state after the previous control step.
        sensors: The current sensor values.

    Returns:
        The observation, (contract.observation_width,), and `state` with the current frame added to its history.
    """
    parts, history = [], []
    for group, past_frames in zip(contract.observation_groups, state.history, strict=True):
        part = _compute_frame(group, contract, state, sensors)
        if past_frames is not None:
            part, past_frames = _stack_frames(group, part, past_frames, state.started)
        parts.append(part)
        history.append(past_frames)
    started = None if state.started is None else jnp.ones_like(state.started)
    return jnp.concatenate(parts), state._replace(history=tuple(history), started=started)


def actuate(contract: Contract, state: PolicyState, action: jax.Array) -> tuple[jax.Array, PolicyState]:
    """Convert an action to joint targets.

    Args:
        contract: The contract, which is static under `jit`.
        state: The state from `observe`.
        action: (action_width,) the network's output, in the order of `contract.joints`.

    Returns:
        The joint targets, (nu,) in the robot's joint order, and `state` with the action recorded. A target is [rad/s]
        for `contract.velocity_joints` and otherwise [rad].
    """
    action = jnp.asarray(action, jnp.float32)
    applied = clipped = _clip_values(action, contract.action_clip)
    if action_filter := contract.action_filter:
        previous: Any = state.filtered if action_filter.recursive else state.action
        applied = action_filter.weight * clipped + (1 - action_filter.weight) * previous
    offset = np.array(contract.zero_action_target, np.float32)
    target = _clip_values(offset + np.array(contract.action_scale, np.float32) * applied, contract.target_clip)
    if contract.action_clip or contract.target_clip:  # a clip would hide that the network has diverged
        target = jnp.where(jnp.isfinite(action), target, jnp.nan)
    state = state._replace(action=clipped, filtered=applied if action_filter else None)
    joints = contract.robot.joints
    undriven = [index for index, joint in enumerate(joints) if joint not in contract.joints]
    if undriven:
        target = jnp.concatenate([target, contract.robot_pose[undriven].astype(np.float32)])
    return reorder_by_name(target, (*contract.joints, *(joints[index] for index in undriven)), joints), state


def _clip_values(values: Any, limits: Bounds | None) -> jax.Array:
    return values if limits is None else jnp.clip(values, *np.array(limits, np.float32))


def _compute_frame(group: ObservationGroup, contract: Contract, state: PolicyState, sensors: Sensors) -> jax.Array:
    values = [
        _clip_values(compute_term(term, contract, sensors, state.action, state.filtered), term.clip)
        for term in group.terms
    ]
    frame = jnp.concatenate(values, dtype=jnp.float32)
    scale = np.concatenate([term.scale for term in group.terms], dtype=np.float32)
    return _clip_values(frame if (scale == 1).all() else frame * scale, contract.observation_clip)


def _stack_frames(
    group: ObservationGroup, frame: jax.Array, past_frames: jax.Array, started: Any
) -> tuple[jax.Array, jax.Array]:
    """Return the group's part of the observation, and the frames to keep for the next step."""
    history = group.history
    if history.fill == "first_frame":
        past_frames = jnp.where(started, past_frames, frame[None])
    is_newest_first = history.newest == "first"
    frames = jnp.concatenate([frame[None], past_frames] if is_newest_first else [past_frames, frame[None]])
    parts, column = [], 0
    for delay, terms in itertools.groupby(group.terms, lambda term: term.delay):
        width = sum(term.width for term in terms)
        first_row = history.lag + delay if is_newest_first else len(past_frames) - history.max_age - delay
        last_row = first_row + history.max_age - history.lag
        parts.append(jax.lax.slice(frames, (first_row, column), (last_row + 1, column + width), (history.stride, 1)))
        column += width
    stacked = jnp.concatenate(parts, axis=1)
    next_past_frames = frames[:-1] if is_newest_first else frames[1:]
    return (stacked.T if history.layout == "value_major" else stacked).ravel(), next_past_frames
