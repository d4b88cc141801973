"""The interface of a physics engine. Shapes are those of one environment; a batch adds a first axis to every array."""

from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from mjx_gauge.physics.actuator import ActuatorParams
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams

GRAVITY = 9.81  # [m/s^2]
BODY_PARTS = ("trunk", "hip", "thigh", "shin")  # the parts that can collide with the terrain, besides the feet


class DomainParams(NamedTuple):
    """The parameters that may differ between environments without recompiling."""

    surface: TerrainParams
    friction: jax.Array  # () sliding friction of every contact with the terrain
    payload: jax.Array  # () added to the base's mass [kg]
    solref: jax.Array  # (2,) time constant [s] and damping ratio of terrain contacts; zeros keep the robot's
    strength: jax.Array  # () factor on the actuators' torque, after clipping


class PhysicsState(NamedTuple):
    """MuJoCo's generalised coordinates: the base's free joint, then the actuated joints in the robot's order."""

    qpos: jax.Array  # (nq,) position [m] and wxyz quaternion in the world frame; joint angles [rad]
    qvel: jax.Array  # (nv,) linear [m/s] in the world frame, angular [rad/s] in the base frame; joints [rad/s]
    qacc: jax.Array  # (nv,) over the last substep; also `qacc_warmstart` of the next
    warmstart: Any = None  # a pytree that only the engine reads, from `Engine.make_warmstart`; None for a cold start


def make_state(qpos: jax.Array, warmstart: Any = None) -> PhysicsState:
    """Place a robot at rest.

    Args:
        qpos: (..., nq) as in `PhysicsState`.
        warmstart: From `Engine.make_warmstart`.

    Returns:
        A state with zero velocity and acceleration.
    """
    zeros = jnp.zeros_like(qpos[..., 1:])  # the free joint's quaternion has three degrees of freedom
    return PhysicsState(qpos, zeros, zeros, warmstart)


class ControlInput(NamedTuple):
    """The inputs for each substep of one control step."""

    target: jax.Array  # (substeps, nu) of `actuator.compute_torque`
    powered: jax.Array  # (substeps,) bool; no torque where false
    push: jax.Array  # (substeps, 3) force on the base's origin [N]; world frame
    live: jax.Array  # () bool; if false, the engine may skip this environment, and its results are undefined


class SubstepOutputs(NamedTuple):
    """Each substep's forces, and the state after it. Only contacts with the terrain count."""

    qpos: jax.Array  # (substeps, nq)
    qvel: jax.Array  # (substeps, nv)
    torque: jax.Array  # (substeps, nu) [N m]
    foot_normal: jax.Array  # (substeps, foot_count) normal force [N]
    foot_slide: jax.Array  # (substeps, foot_count) norm of the tangential force [N]
    force: jax.Array  # (substeps, 3) net contact force [N]; world frame
    moment: jax.Array  # (substeps, 3) net contact moment about the mean contact point [N m]; world frame
    strike: jax.Array  # (substeps, len(BODY_PARTS)) largest normal force at one contact of each part [N]
    dropped: jax.Array  # (substeps,) the number of contacts beyond the engine's capacity


type StepResult = tuple[PhysicsState, SubstepOutputs]  # the state after the last substep, and every substep's outputs


def get_output_shapes(leading_shape: tuple[int, ...], joint_count: int, foot_shape: tuple[int, ...]) -> SubstepOutputs:
    """Return the shapes and dtypes of SubstepOutputs, with `leading_shape` in place of the substeps."""
    joints = (7 + joint_count,), (6 + joint_count,), (joint_count,)
    shapes = *joints, foot_shape, foot_shape, (3,), (3,), (len(BODY_PARTS),)
    floats = [jax.ShapeDtypeStruct((*leading_shape, *shape), jnp.float32) for shape in shapes]
    return SubstepOutputs._make([*floats, jax.ShapeDtypeStruct(leading_shape, jnp.int32)])


class Engine(Protocol):
    """Hashable by value, so that equal engines share compiled programs."""

    runs_on_host: ClassVar[bool]  # through a callback, so that its arrays belong on one CPU device
    skips_idle_envs: ClassVar[bool]  # if false, an idle environment costs about as much time as a live one
    batches_on_cpu: ClassVar[bool]  # if false, a CPU steps a batch no faster than one environment at a time

    @property
    def robot(self) -> Robot:
        """The robot as it is simulated, with the protocol's joint ranges."""
        ...

    @property
    def actuators(self) -> ActuatorParams:
        """The gains, and the protocol's torque limits."""
        ...

    def make_warmstart(self) -> Any:
        """Start the solver cold.

        Returns:
            The initial `PhysicsState.warmstart` of one environment.
        """
        ...

    def step(self, state: PhysicsState, domain_params: DomainParams, control: ControlInput) -> StepResult:
        """Take one control step's substeps for a batch of environments. Traceable.

        Args:
            state: The state before the first substep.
            domain_params: Each environment's terrain and physical parameters.
            control: The inputs of each substep.

        Returns:
            The state after the last substep, and the outputs of every substep.
        """
        ...


@runtime_checkable
class JaxEngine(Engine, Protocol):
    """An engine that is written in JAX. A surface with a height field must come from `bind_height_table`."""

    def step_env(self, state: PhysicsState, domain_params: DomainParams, control: ControlInput) -> StepResult:
        """Take one control step of one environment.

        Args:
            state, domain_params, control: As for `step`, without the batch axis.

        Returns:
            The results of `step`, without the batch axis.
        """
        ...


@runtime_checkable
class FusableEngine(JaxEngine, Protocol):
    """An engine that can be compiled into one kernel with the rest of a control step."""

    def adjust_samples(self, *args: Any) -> tuple:
        """Make the random arguments of `compiler.fuse` physically valid.

        Args:
            args: Pytrees with environments on the first axis.

        Returns:
            `args` with every PhysicsState and DomainParams replaced.
        """
        ...
