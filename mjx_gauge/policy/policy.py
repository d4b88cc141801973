"""A network and its contract, as pure functions that drive one robot."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen

from mjx_gauge.compiler import cache_validation
from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import Contract, load_contract
from mjx_gauge.policy.control import PolicyState, actuate, initial_memory, observe
from mjx_gauge.policy.network.formats import is_torch_module
from mjx_gauge.policy.sensors import Sensors
from mjx_gauge.world.robot import Robot

__all__ = ["Policy", "PolicyOutput", "PolicyState"]


class PolicyOutput(NamedTuple):
    """One control step of one robot."""

    target: jax.Array  # (nu,) joint targets [rad]; the robot's order
    observation: jax.Array  # (contract.observation_width,)
    action: jax.Array  # (nu,) the network's output, in its order


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """A network without its weights, and the contract that connects it to a robot.

    Policies are equal when their parts are, so building the same one twice does not compile twice.

    Args:
        apply: `apply(params, obs) -> action` for one robot's flat observation; or a Linen module; or an NNX module
            or graphdef, whose params are then the module or its state.
        contract: A built-in name, a file, a mapping or a Contract.
        carry: For a recurrent network, its state at reset, or a function from params to that. The network is then
            `apply(params, obs, carry) -> (action, carry)`.
        path, sha256, network, weights: What `load_policy` read.
    """

    apply: Any
    contract: Contract = "go2"  # type: ignore[assignment]
    _: dataclasses.KW_ONLY
    carry: Any = None
    path: Path | None = None
    sha256: str | None = None
    network: Any = dataclasses.field(default=None, repr=False)
    weights: Any = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        apply = self.apply
        if (nnx := _get_nnx_module()) and isinstance(apply, nnx.Module):
            apply = nnx.graphdef(apply)
        if is_torch_module(apply) or not (callable(apply) or isinstance(apply, linen.Module) or _is_graphdef(apply)):
            raise InputError(
                f"A Policy needs apply(params, obs) or a Flax module, not a {type(apply).__name__}. "
                "For a file or a torch module, use load_policy."
            )
        vars(self).update(apply=apply, contract=load_contract(self.contract))

    @functools.cached_property
    def equality_key(self) -> Hashable:
        """What determines a compiled program: the network, the contract and the carry, by value."""
        return _make_value_key(self.apply), self.contract, _make_value_key(self.carry)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Policy) and self.equality_key == other.equality_key)

    def __hash__(self) -> int:
        return hash(self.equality_key)

    def get_provenance(self, params: Any) -> tuple[str | None, str | None]:
        """Identify the file that some weights come from.

        Args:
            params: The weights.

        Returns:
            The path and SHA-256 of the policy's file, or None twice if `params` differ from its weights.
        """
        if self.weights is not None:
            current, loaded = jax.tree.leaves(params), jax.tree.leaves(self.weights)
            if len(current) != len(loaded) or not all(map(_are_weights_equal, current, loaded)):
                return None, None
        return None if self.path is None else str(self.path), self.sha256

    def initial_state(self, params: Any) -> PolicyState:
        """Create the state at the start of an episode.

        Args:
            params: The weights, on which the network's initial carry can depend.

        Returns:
            The state for `act`.
        """
        carry = self.carry(params) if callable(self.carry) else self.carry
        return initial_memory(self.contract)._replace(carry=jax.tree.map(jnp.asarray, carry))

    def act(self, params: Any, state: PolicyState, sensors: Sensors) -> tuple[PolicyOutput, PolicyState]:
        """Run one control step for one robot.

        Args:
            params: The network's parameters.
            state: From `initial_state` or the previous step.
            sensors: The current sensor values.

        Returns:
            The joint targets with the observation and the action, and the next state.
        """
        observation, state = observe(self.contract, state, sensors)
        action, carry = self.infer_live(params, observation, state.carry, sensors.live)
        target, state = actuate(self.contract, state, action)
        return PolicyOutput(target, observation, action), state._replace(carry=carry)

    def infer_live(self, params: Any, observation: jax.Array, carry: Any, is_live: Any) -> tuple[jax.Array, Any]:
        """Run only the network, within a batch.

        Args:
            params, observation, carry: As for `infer`.
            is_live: () bool. A subclass may skip an environment where it is false.

        Returns:
            As for `infer`.
        """
        return self.infer(params, observation, carry)

    def infer(self, params: Any, observation: jax.Array, carry: Any = None) -> tuple[jax.Array, Any]:
        """Run only the network.

        Args:
            params: Its weights.
            observation: (contract.observation_width,).
            carry: Its recurrent state, if it has one.

        Returns:
            The action and the next carry, which is None if the network is stateless.
        """
        forward = self.apply
        if isinstance(forward, linen.Module):
            lacks_collection = isinstance(params, Mapping) and params and "params" not in params
            forward = functools.partial(forward.apply, {"params": params} if lacks_collection else params)
        elif _is_graphdef(forward):
            nnx = _get_nnx_module()
            forward = nnx.merge(forward, nnx.state(params) if isinstance(params, nnx.Module) else params, copy=True)
        else:
            forward = functools.partial(forward, params)
        with jax.default_matmul_precision("highest"):  # TF32 changes how a policy walks
            return (forward(observation), None) if self.carry is None else forward(observation, carry)

    def validate(self, params: Any) -> None:
        """Reject a network whose shapes do not match the contract. This traces it, but compiles and runs nothing.

        Args:
            params: The network's parameters.
        """
        if self.network is not None:
            self.contract.validate_input_widths(self.network.input_widths, self.path or "The network")
        self._validate_shapes(params)

    def make_change_detector(self) -> Callable[..., None]:
        """Start watching weights that are outside `params`, for one job.

        Returns:
            `detect(force=...)`, which raises if they have changed since this call.
        """
        return lambda force: None

    @cache_validation
    def _validate_shapes(self, params: Any) -> None:
        contract = self.contract
        state = jax.eval_shape(self.initial_state, params)
        observation, _ = jax.eval_shape(
            lambda state: observe(contract, state, _make_dummy_sensors(contract.robot)), state
        )
        try:
            result = jax.eval_shape(self.infer, params, observation, state.carry)
        except Exception as error:  # each library has its own type for a shape mismatch
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            widths = f"contract {contract.name} gives {contract.format_width_sum()}"
            raise InputError(f"The network fails on its observation ({reason}). The {widths}.") from error
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError("A policy with a carry should return (action, carry).")
        action, carry = result
        if getattr(action, "shape", None) != (contract.action_width,):
            actual = f"shape {action.shape}" if hasattr(action, "shape") else f"a {type(action).__name__}"
            raise InputError(
                f"The action should be one array of shape ({contract.action_width},), but the network gives {actual}."
            )
        before, after = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree) for tree in (state.carry, carry))
        if before != after:
            raise InputError(f"The network should return a carry like the one it gets, {before}, not {after}.")


def _are_weights_equal(current: Any, loaded: Any) -> bool:
    return current is loaded or (not isinstance(current, jax.core.Tracer) and np.array_equal(current, loaded))


def _make_dummy_sensors(robot: Robot) -> Sensors:
    vectors = ("command", "base_pos", "base_lin_vel", "base_ang_vel", "base_lin_acc", "base_ang_acc")
    return Sensors(
        time=jnp.zeros(()),
        base_rotation=jnp.eye(3),
        foot_force=jnp.zeros(robot.foot_count),
        ground_height=lambda x, y: jnp.zeros_like(x),
        **dict.fromkeys((*vectors, "projected_gravity"), jnp.zeros(3)),
        **dict.fromkeys(("joint_pos", "joint_vel"), jnp.zeros(robot.nu)),
    )


def _get_nnx_module() -> Any:
    """Return `flax.nnx` if it is imported. The import is slow, and an NNX object cannot exist without it."""
    return sys.modules.get("flax.nnx")


def _is_graphdef(value: Any) -> bool:
    return (nnx := _get_nnx_module()) is not None and isinstance(value, nnx.GraphDef)


def _make_value_key(value: Any) -> Any:
    """Return a hashable key that compares by value. Python compares bound methods and partials by identity."""
    if inspect.ismethod(value):
        return value.__func__, _make_value_key(value.__self__)
    if isinstance(value, functools.partial):
        return functools.partial, _make_value_key((value.func, value.args, value.keywords))
    if isinstance(value, linen.Module) and value.scope is None:  # its own hash fails on a list of layer sizes
        names = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
        return type(value), tuple(_make_value_key(getattr(value, name, None)) for name in names)
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        if not jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            return value.shape, str(value.dtype), np.asarray(value).tobytes()
    elif not jax.tree_util.all_leaves([value]) and not _is_graphdef(value):
        leaves, structure = jax.tree.flatten(value, is_leaf=lambda node: isinstance(node, functools.partial))
        return structure, tuple(map(_make_value_key, leaves))
    try:
        hash(value)
    except TypeError:
        return id(value)  # safe, since the policy keeps the value alive
    return type(value), value
