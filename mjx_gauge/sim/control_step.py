"""The simulated control step: the controller and the physics, in one kernel where the engine allows it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mjx_gauge.compiler import fuse
from mjx_gauge.physics.registry import make_engine
from mjx_gauge.physics.types import (
    ControlInput,
    DomainParams,
    Engine,
    FusableEngine,
    JaxEngine,
    PhysicsState,
    SubstepOutputs,
    make_state,
)
from mjx_gauge.policy.contract import Contract
from mjx_gauge.sim.controller import ControllerState, apply_action
from mjx_gauge.world.height_table import bind_height_table
from mjx_gauge.world.model_settings import PHYSICS_DT


class StepInput(NamedTuple):
    """One environment before a control step."""

    controller: ControllerState
    physics: PhysicsState
    domain_params: DomainParams
    action: jax.Array  # (nu,) in the network's order
    delay: jax.Array  # () int32, of `action`, on top of the robot's latency [substeps]
    push: jax.Array  # (substeps, 3) force on the base [N]; world frame
    is_live: jax.Array  # () bool: if false, the engine may skip this environment


class StepOutput(NamedTuple):
    """One environment after a control step."""

    controller: ControllerState
    physics: PhysicsState
    trace: SubstepOutputs


def make_contract_engine(name: str, contract: Contract, **options: bool) -> Engine:
    """Create an engine for a policy.

    Args:
        name: A key of ENGINES.
        contract: Gives the robot, the gains and the joints with velocity targets.
        options: Keyword arguments of `make_engine`.

    Returns:
        The engine. Nothing is compiled yet.
    """
    kp, kd = contract.robot_kp, contract.robot_kd
    return make_engine(name, contract.robot, kp, kd, is_velocity=contract.robot_is_velocity, **options)


def spawn_robot(engine: Engine, contract: Contract, position: jax.Array, heading: jax.Array) -> PhysicsState:
    """Place one robot upright and at rest, in its contract's default pose.

    Args:
        engine: The engine that will step it.
        contract: Gives the pose.
        position: (3,) of the base [m]; world frame.
        heading: () the yaw angle [rad].

    Returns:
        The initial state.
    """
    quat = jnp.stack([jnp.cos(heading / 2), 0, 0, jnp.sin(heading / 2)])
    return make_state(jnp.concatenate([position, quat, jnp.float32(contract.robot_pose)]), engine.make_warmstart())


def map_envs(engine: Engine, function: Callable, *args: Any, name: str) -> Any:
    """Map a function over environments.

    Args:
        engine: Only a fusable one gets a kernel, so that the reference engine stays independent of the compiler.
        function: Of one environment.
        args: Pytrees with environments on the first axis of every array.
        name: The kernel's name.

    Returns:
        `jax.vmap(function)(*args)`.
    """
    return (fuse(function, name=name) if isinstance(engine, FusableEngine) else jax.vmap(function))(*args)


def step_envs(
    engine: Engine,
    contract: Contract,
    pre_step: Callable[..., StepInput],
    post_step: Callable,
    *args: Any,
    name: str,
    adjust_samples: Callable | None = None,
    height_table: jax.Array | None = None,
) -> Any:
    """Take one control step of a batch of environments.

    Args:
        engine: The physics engine.
        contract: Converts actions to joint targets.
        pre_step: Called as `pre_step(*args)` for one environment.
        post_step: Called as `post_step(output, *args)` for one environment, with a `StepOutput`.
        args: Pytrees with environments on the first axis of every array.
        name: The kernel's name.
        adjust_samples: As for `fuse`, for anything in `args` besides the physical state and `domain_params`.
        height_table: Required if an environment is on a height field; see `bind_height_table`.

    Returns:
        The results of `post_step`, with environments on the first axis.
    """

    def compute_control(*args: Any) -> tuple[StepInput, ControlInput]:
        inputs = pre_step(*args)
        delay = inputs.delay + round(contract.robot.latency / PHYSICS_DT)
        command, controller = apply_action(contract, inputs.controller, inputs.action, delay)
        control = ControlInput(command.target, command.is_powered, inputs.push, inputs.is_live)
        return inputs._replace(controller=controller), control

    if not isinstance(engine, JaxEngine):
        inputs, control = jax.vmap(compute_control)(*args)
        output = StepOutput(inputs.controller, *engine.step(inputs.physics, inputs.domain_params, control))
        return jax.vmap(post_step)(output, *args)

    def step_env(*args: Any) -> Any:
        inputs, control = compute_control(*args)
        domain_params = inputs.domain_params._replace(
            surface=bind_height_table(inputs.domain_params.surface, height_table)
        )
        output = StepOutput(inputs.controller, *engine.step_env(inputs.physics, domain_params, control))
        return post_step(output, *args)

    if not isinstance(engine, FusableEngine):
        return jax.vmap(step_env)(*args)

    def adjust_all_samples(*args: Any) -> tuple:
        return engine.adjust_samples(*(adjust_samples(*args) if adjust_samples else args))

    return fuse(step_env, name=name, adjust_samples=adjust_all_samples)(*args)
