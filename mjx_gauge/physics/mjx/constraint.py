"""Soft constraints for contacts, joint limits and joint friction: MuJoCo's `mj_makeConstraint`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.physics.mjx.collision import Contact
from mjx_gauge.physics.mjx.math import cross
from mjx_gauge.physics.mjx.types import FOOT, Data, Model, SolverParams
from mjx_gauge.physics.types import DomainParams
from mjx_gauge.world.model_settings import CONTACT_MARGIN, PHYSICS_DT


class ContactEfc(NamedTuple):
    """An elliptic cone. Rows are normal, two sliding, torsional and two rolling, scaled to make the cone circular."""

    efc_J: jax.Array  # (6, dofs)
    efc_aref: jax.Array  # (6,) the reference acceleration
    efc_D: jax.Array  # () the weight of the squared residual while sticking; 0 in an empty slot
    tangent_gram: jax.Array  # (dofs, dofs) `efc_J[1:].T @ efc_J[1:]`


class JointEfc(NamedTuple):
    """The limit and friction rows of a leg's joints. Each field is (joints,)."""

    limit_sign: jax.Array  # +1 nearer the lower limit, -1 nearer the upper
    limit_aref: jax.Array  # [rad/s^2]
    limit_D: jax.Array  # 0 inside the range
    friction_aref: jax.Array  # [rad/s^2]
    friction_D: jax.Array
    frictionloss: jax.Array  # [N m]


def make_joint_efc(model: Model, data: Data) -> JointEfc:
    """Return the limit and friction constraints of this leg's joints in `data`, as `mj_makeConstraint` does."""
    leg, joint_qvel = model.leg, data.qvel[6:]
    from_lower, from_upper = data.joint_qpos - leg.joint_range[:, 0], leg.joint_range[:, 1] - data.joint_qpos
    sign, dist = jnp.where(from_lower < from_upper, 1.0, -1.0), jnp.minimum(from_lower, from_upper)
    stiffness, damping, impedance = compute_kbi(model.limit_params, dist)
    _, friction_damping, friction_impedance = compute_kbi(model.frictionloss_params, 0.0)
    return JointEfc(
        limit_sign=sign,
        limit_aref=-damping * joint_qvel - sign * stiffness * impedance * dist,
        limit_D=jnp.where(dist < 0, impedance / ((1 - impedance) * leg.dof_invweight), 0),
        friction_aref=-friction_damping * joint_qvel,
        friction_D=friction_impedance / ((1 - friction_impedance) * leg.dof_invweight),
        frictionloss=leg.frictionloss,
    )


def get_cone_slope(model: Model, domain_params: DomainParams) -> jax.Array:
    """Return MuJoCo's regularised friction coefficient, `mu`: the slope of every cone after its rows are scaled."""
    return domain_params.friction * model.impratio**-0.5


def make_contact_efc(
    model: Model, domain_params: DomainParams, data: Data, cdof: jax.Array, contact: Contact
) -> ContactEfc:
    """Create the constraint rows of one contact, as `mj_makeConstraint` does.

    Args:
        model: With this leg's constants.
        domain_params: Gives the friction and `solref`.
        data: The state before the step.
        cdof: (joints, 6) the motion axes of this leg's joints.
        contact: The contact.

    Returns:
        The rows of its elliptic cone.
    """
    is_foot, cone_slope = contact.part == FOOT, get_cone_slope(model, domain_params)
    frame = _make_frame(contact.normal)
    linear = frame * jnp.stack([cone_slope, domain_params.friction, domain_params.friction])[:, None]
    angular = frame * jnp.where(is_foot, model.foot_friction[:, None], 0)
    base_columns = jnp.block([[cross(contact.pos, linear), linear], [angular, jnp.zeros((3, 3))]])
    joint_columns = (base_columns @ cdof.T) * (np.arange(len(cdof)) < contact.part)
    efc_J = jnp.concatenate([base_columns, joint_columns], axis=1)

    dist = contact.dist - CONTACT_MARGIN
    stiffness, damping, impedance = compute_contact_kbi(model, is_foot, dist, domain_params.solref)
    efc_aref = -damping * (efc_J @ data.qvel) - jnp.pad((stiffness * impedance * dist * cone_slope)[None], (0, 5))
    efc_D = jnp.where(contact.is_active, impedance / ((1 - impedance) * contact.invweight * cone_slope**2), 0)
    return ContactEfc(efc_J, efc_aref, efc_D, efc_J[1:].T @ efc_J[1:])


def compute_contact_kbi(model: Model, is_foot: jax.Array, dist: jax.Array, solref: Any = (0, 0)) -> list[jax.Array]:
    """Call `compute_kbi` with a contact's solver parameters.

    Args:
        model: Gives those of a foot and of the other parts.
        is_foot: () bool.
        dist: () the contact's distance, less the margin [m].
        solref: (2,) replaces the robot's if it is positive.

    Returns:
        The stiffness, the damping and the impedance.
    """
    foot, body = (
        compute_kbi(params._replace(solref=jnp.where(solref[0] > 0, jnp.asarray(solref), params.solref)), dist)
        for params in (model.foot_params, model.body_params)
    )
    return [jnp.where(is_foot, *pair) for pair in zip(foot, body, strict=True)]


def compute_kbi(params: SolverParams, dist: Any) -> tuple[Any, Any, Any]:
    """Return the stiffness [1/s^2], damping [1/s] and impedance of a constraint that is violated by `dist`."""
    time_constant, damping_ratio = jnp.maximum(params.solref[0], 2 * PHYSICS_DT), params.solref[1]
    low, high, width, midpoint = params.solimp
    power = int(params.power) if params.power.is_integer() else params.power
    x = jnp.minimum(jnp.abs(dist) / width, 1)
    y = jnp.where(
        x < midpoint, x**power / midpoint ** (power - 1), 1 - (1 - x) ** power / (1 - midpoint) ** (power - 1)
    )
    return 1 / (high * time_constant * damping_ratio) ** 2, 2 / (high * time_constant), low + (high - low) * y


def _make_frame(normal: jax.Array) -> jax.Array:
    """Return (3, 3) rows of the normal and two tangents, by a Householder reflection of the world's axes."""
    sign = jnp.where(normal[2] < 0, -1.0, 1.0)
    mirror = normal + sign * np.float32([0, 0, 1])
    tangents = np.eye(2, 3, dtype=np.float32) - (mirror[:2, None] * (sign / mirror[2])) * mirror
    return jnp.concatenate([normal[None], tangents])
