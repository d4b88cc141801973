"""One physics step of one leg: MuJoCo's `mj_forward` and `mj_Euler`."""

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.compiler import LANE_AXIS, LANE_COUNT
from mjx_gauge.physics.mjx import collision, constraint, solver, wheel
from mjx_gauge.physics.mjx.collision import Contact, scan_contacts
from mjx_gauge.physics.mjx.math import add_diagonal, cross, solve_block_arrow, sum_legs
from mjx_gauge.physics.mjx.self_collision import compute_pair_forces
from mjx_gauge.physics.mjx.smooth import compute_smooth_dynamics
from mjx_gauge.physics.mjx.types import FOOT, LINK_COUNT, MAX_CONTACTS_PER_LEG, Data, Model
from mjx_gauge.physics.types import DomainParams
from mjx_gauge.world.model_settings import PHYSICS_DT


def step(
    model: Model, domain_params: DomainParams, data: Data, torque: jax.Array, push: jax.Array, is_live: jax.Array
) -> tuple[Data, dict[str, jax.Array]]:
    """Advance by PHYSICS_DT.

    Args:
        model: With this leg's constants, and the payload in its inertia.
        domain_params: Of this environment.
        data: The state before the step.
        torque: (joints,) of this leg's motors [N m].
        push: (3,) the force on the base's origin [N]; world frame.
        is_live: () bool. If false the solver is skipped, and the results mean nothing.

    Returns:
        The state after the step, and the contact fields of `SubstepOutputs` by name. The foot's are this leg's, and
        the others are equal in all legs.
    """
    smooth = compute_smooth_dynamics(model.leg, data)
    pair_force, pair_torque = compute_pair_forces(model, smooth, data, domain_params.friction)
    qfrc_applied = jnp.concatenate([jnp.zeros(3), push / LANE_COUNT, torque + pair_torque])
    qfrc_smooth = qfrc_applied - model.leg.damping * data.qvel - smooth.qfrc_bias

    candidates = collision.find_candidates(model, domain_params.surface, data.base_pos, smooth.pose)
    wheel_axis = smooth.cdof[-1, :3]
    if model.has_wheels:
        candidates = wheel.correct_candidates(model, domain_params.surface, data.base_pos, wheel_axis, candidates)

    def make_contact(rank: jax.Array) -> tuple[jax.Array, tuple]:
        rank, contact = collision.select_next_contact(model, domain_params.surface, data.base_pos, candidates, rank)
        contact = wheel.correct_contact(model, wheel_axis, contact) if model.has_wheels else contact
        return rank, (contact, constraint.make_contact_efc(model, domain_params, data, smooth.cdof, contact))

    contacts, contact_efc = scan_contacts(make_contact, np.uint32(0), candidates.contact_count)[1]
    problem = solver.Problem(
        mass_matrix=smooth.mass_matrix,
        qfrc_smooth=qfrc_smooth,
        joints=constraint.make_joint_efc(model, data),
        contacts=contact_efc,
        contact_count=candidates.contact_count,
        cone_slope=constraint.get_cone_slope(model, domain_params),
    )
    solution = solver.solve(problem, data.qacc_warmstart, is_live, model.solver_tolerance)
    # Extrapolating the warm start saves one Newton iteration in seven.
    data = data._replace(qacc=solution.qacc, qacc_warmstart=2 * solution.qacc - data.qacc, pair_force=pair_force)
    data = _integrate(model, smooth.mass_matrix, data)
    return data, _sum_contact_loads(problem, contacts, solution.Jaref, domain_params.friction)


def _integrate(model: Model, mass_matrix: jax.Array, data: Data) -> Data:
    """Semi-implicit Euler with implicit joint damping: (M + h B) (qacc - correction) = M qacc."""
    damping = PHYSICS_DT * model.leg.damping
    correction = solve_block_arrow(add_diagonal(mass_matrix, damping), damping * data.qacc)
    qvel = data.qvel + PHYSICS_DT * (data.qacc - correction)

    half_angle = qvel[:3] * (PHYSICS_DT / 2)
    tangent = half_angle * (1 + half_angle @ half_angle / 3)  # so that normalising gives the exact rotation
    w, v = data.quat[0], data.quat[1:]
    quat = jnp.append(w - tangent @ v, v + w * tangent + cross(tangent, v))
    return data._replace(
        base_pos=data.base_pos + PHYSICS_DT * qvel[3:6],
        quat=quat / jnp.sqrt(quat @ quat),
        joint_qpos=data.joint_qpos + PHYSICS_DT * qvel[6:],
        qvel=qvel,
    )


def _sum_contact_loads(
    problem: solver.Problem, contacts: Contact, Jaref: jax.Array, friction: jax.Array
) -> dict[str, jax.Array]:
    def add_contact(totals: tuple, contact: Contact, efc: constraint.ContactEfc, Jaref: jax.Array) -> tuple:
        foot_force, wrench, pos_sum, strike = totals
        efc_force = solver.compute_efc_force(efc.efc_D, problem.cone_slope, Jaref)
        normal, slide = efc_force[0] * problem.cone_slope, jnp.linalg.norm(efc_force[1:3]) * friction
        return (
            foot_force + jnp.where(contact.part == FOOT, jnp.stack([normal, slide]), 0),
            wrench + efc_force @ efc.efc_J[:, :6],
            pos_sum + jnp.where(contact.is_active, contact.pos, 0),
            jnp.maximum(strike, jnp.where(contact.part == np.arange(LINK_COUNT), normal, 0)),
        ), None

    count = problem.contact_count
    zeros = tuple(jnp.zeros(size) for size in (2, 6, 3, LINK_COUNT))
    foot_force, wrench, pos_sum, strike = scan_contacts(add_contact, zeros, count, contacts, problem.contacts, Jaref)[0]
    kept_count, wrench = jnp.minimum(count, MAX_CONTACTS_PER_LEG), sum_legs(wrench)
    mean_pos = sum_legs(pos_sum) / jnp.maximum(sum_legs(kept_count), 1)
    return {
        "foot_normal": foot_force[0],
        "foot_slide": foot_force[1],
        "force": wrench[3:],
        "moment": wrench[:3] - cross(mean_pos, wrench[3:]),
        "strike": jax.lax.pmax(strike, LANE_AXIS),
        "dropped": sum_legs(count - kept_count),
    }
