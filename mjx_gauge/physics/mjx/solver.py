"""Newton's method on MuJoCo's convex constraint problem (`mj_solNewton`), whose Hessian is block-arrow here."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.compiler import LANE_AXIS, break_unless
from mjx_gauge.physics.mjx.collision import scan_contacts
from mjx_gauge.physics.mjx.constraint import ContactEfc, JointEfc
from mjx_gauge.physics.mjx.math import add_diagonal, solve_block_arrow, sum_legs

# Two or three iterations solve most steps, and a hard landing takes ten or more. What is left after the last one
# carries over through the next step's warm start.
MAX_NEWTON_ITERATIONS = 20
MAX_LINE_SEARCH_ITERATIONS = 16
LINE_SEARCH_TOLERANCE = 0.1  # as a fraction of the derivative at step size 0; it sets the cost, not the accuracy
_MAX_STEP_SIZE = 4.0


class Problem(NamedTuple):
    mass_matrix: jax.Array  # (dofs, dofs)
    qfrc_smooth: jax.Array  # (dofs,) applied less bias forces
    joints: JointEfc
    contacts: ContactEfc  # with contact slots as a first axis
    contact_count: jax.Array  # () int32
    cone_slope: jax.Array  # ()


class SolverState(NamedTuple):
    """An iterate, or a search direction."""

    qacc: jax.Array  # (dofs,)
    Jaref: jax.Array  # (slots, 6) `efc_J @ qacc - efc_aref`
    qfrc_residual: jax.Array  # (dofs,) `mass_matrix @ qacc - qfrc_smooth`


class _ConeDerivatives(NamedTuple):
    """Of one contact's cost. Its Hessian is a multiple of the tangent rows' Gram matrix plus two terms of rank one."""

    normal_gradient: jax.Array  # by the normal row
    tangent_gain: jax.Array  # the gradient by a tangent row, over that row; also the factor of the Gram matrix
    surface_gain: jax.Array  # the factor of the rank-one term along the cone surface's normal
    surface_tilt: jax.Array  # that normal is the normal row less this multiple of the tangent residual
    slip_gain: jax.Array  # the factor of the rank-one term along the tangent residual


class _ConeAlongLine(NamedTuple):
    """One contact's residual as a function of the step size: `u + step_size * v` in the tangent rows."""

    efc_D: jax.Array
    normal: jax.Array
    normal_rate: jax.Array
    uu: jax.Array
    uv: jax.Array
    vv: jax.Array
    sticking_step: jax.Array  # the step size at which a sliding contact starts to stick, or -1


def compute_tolerance(mass: float) -> float:
    """Return the bound on the squared gradient over the mass matrix's diagonal [W/s], for a robot of `mass` [kg].

    In a Go2's joint it leaves at most 0.002 rad/s a step. It grows with the mass, as the gradient's rounding does.
    """
    return 1e-2 * 2.0 ** round(np.log2(mass / 16))


def solve(problem: Problem, qacc_warmstart: jax.Array, is_live: jax.Array, tolerance: float) -> SolverState:
    """Minimise the constraint cost by Newton's method, as `mj_solNewton` does.

    Args:
        problem: The mass matrix, the forces and the constraints.
        qacc_warmstart: The first iterate.
        is_live: () bool. If false, no iteration runs.
        tolerance: On the scaled gradient. An environment stops changing once it has converged.

    Returns:
        The last iterate.
    """
    diagonal = jnp.sum(problem.mass_matrix * np.eye(len(qacc_warmstart), dtype=np.float32), axis=1)
    inverse_mass = 1 / jnp.concatenate([sum_legs(diagonal[:6]), diagonal[6:]])

    def iterate(state: SolverState, _: None) -> tuple[SolverState, None]:
        gradient, cones = _compute_gradient(problem, state)
        error = sum_legs(gradient[:6]) ** 2 @ inverse_mass[:6] + sum_legs(gradient[6:] ** 2 @ inverse_mass[6:])
        # A NaN counts as unconverged, so that it reaches `qacc` and the divergence is seen.
        is_active = break_unless(is_live & ~(error <= tolerance))
        qacc = -solve_block_arrow(_compute_hessian(problem, state, cones), gradient)
        Jv = scan_contacts(lambda _, efc: (None, efc.efc_J @ qacc), None, problem.contact_count, problem.contacts)[1]
        direction = SolverState(qacc, Jv, problem.mass_matrix @ qacc)
        step_size = _search_line(problem, state, direction, gradient, is_active)
        return jax.tree.map(lambda x, dx: x + step_size * dx, state, direction), None

    def compute_residual(_: None, efc: ContactEfc) -> tuple[None, jax.Array]:
        return None, efc.efc_J @ qacc_warmstart - efc.efc_aref

    Jaref = scan_contacts(compute_residual, None, problem.contact_count, problem.contacts)[1]
    initial = SolverState(qacc_warmstart, Jaref, problem.mass_matrix @ qacc_warmstart - problem.qfrc_smooth)
    return jax.lax.scan(iterate, initial, length=MAX_NEWTON_ITERATIONS)[0]


def compute_efc_force(efc_D: jax.Array, cone_slope: jax.Array, Jaref: jax.Array) -> jax.Array:
    """Return (6,) one contact's force along its scaled rows, for its `efc_D`, `cone_slope` and `Jaref`."""
    cone = _differentiate_cone(efc_D, cone_slope, Jaref)
    return -jnp.append(cone.normal_gradient, cone.tangent_gain * Jaref[1:])


def _get_zone_weights(
    efc_D: jax.Array, cone_slope: jax.Array, normal: jax.Array, tangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the weights of the sliding and the sticking cost. At most one is positive, and neither when separating."""
    is_sticking = cone_slope * normal + tangent <= 0
    weight = jnp.where(normal < cone_slope * tangent, efc_D, 0)
    return jnp.where(is_sticking, 0, weight / (1 + cone_slope**2)), jnp.where(is_sticking, weight, 0)


def _differentiate_cone(efc_D: jax.Array, cone_slope: jax.Array, Jaref: jax.Array) -> _ConeDerivatives:
    normal, square = Jaref[0], Jaref[1:] @ Jaref[1:] + 1e-20
    inverse = jax.lax.rsqrt(square)
    tangent = square * inverse
    sliding, sticking = _get_zone_weights(efc_D, cone_slope, normal, tangent)
    sliding_gradient, tilt = sliding * (normal - cone_slope * tangent), cone_slope * inverse
    return _ConeDerivatives(
        normal_gradient=sticking * normal + sliding_gradient,
        tangent_gain=sticking - sliding_gradient * tilt,
        surface_gain=sticking + sliding,
        surface_tilt=jnp.where(sliding > 0, tilt, 0),
        slip_gain=sliding_gradient * tilt * inverse * inverse,
    )


def _differentiate_joint_cost(efc: JointEfc, joint_qacc: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the first and second derivatives (joints,) of the limits' and the friction's cost."""
    friction = efc.friction_D * (joint_qacc - efc.friction_aref)
    limit_residual = joint_qacc - efc.limit_aref
    limit_D = jnp.where(efc.limit_sign * limit_residual < 0, efc.limit_D, 0)
    first = jnp.clip(friction, -efc.frictionloss, efc.frictionloss) + limit_D * limit_residual
    return first, jnp.where(jnp.abs(friction) < efc.frictionloss, efc.friction_D, 0) + limit_D


def _compute_gradient(problem: Problem, state: SolverState) -> tuple[jax.Array, tuple]:
    """Return the gradient (dofs,), and for each contact its derivatives and its Jacobian along the tangent residual."""

    def add_contact(gradient: jax.Array, efc: ContactEfc, Jaref: jax.Array) -> tuple[jax.Array, tuple]:
        cone, slip_row = _differentiate_cone(efc.efc_D, problem.cone_slope, Jaref), Jaref[1:] @ efc.efc_J[1:]
        return gradient + cone.normal_gradient * efc.efc_J[0] + cone.tangent_gain * slip_row, (cone, slip_row)

    gradient = state.qfrc_residual + jnp.pad(_differentiate_joint_cost(problem.joints, state.qacc[6:])[0], (6, 0))
    return scan_contacts(add_contact, gradient, problem.contact_count, problem.contacts, state.Jaref)


def _compute_hessian(problem: Problem, state: SolverState, cones: tuple) -> jax.Array:
    def add_contact(hessian: jax.Array, efc: ContactEfc, derivatives: tuple) -> tuple[jax.Array, None]:
        cone, slip_row = derivatives
        hessian += cone.tangent_gain * efc.tangent_gram
        for gain, row in ((cone.surface_gain, efc.efc_J[0] - cone.surface_tilt * slip_row), (cone.slip_gain, slip_row)):
            hessian += (gain * row[:, None]) * row
        return hessian, None

    curvature = jnp.pad(_differentiate_joint_cost(problem.joints, state.qacc[6:])[1], (6, 0))
    hessian = add_diagonal(problem.mass_matrix, curvature)
    return scan_contacts(add_contact, hessian, problem.contact_count, problem.contacts, cones)[0]


def _search_line(
    problem: Problem, state: SolverState, direction: SolverState, gradient: jax.Array, is_active: jax.Array
) -> jax.Array:
    """Return the best step size along `direction`, by Newton's method in a bracket; 0 unless `is_active`."""
    cone_slope, joint_direction = problem.cone_slope, direction.qacc[6:]
    smooth_first, smooth_second = direction.qacc @ state.qfrc_residual, direction.qacc @ direction.qfrc_residual
    tolerance = -LINE_SEARCH_TOLERANCE * sum_legs(direction.qacc @ gradient)

    def restrict_to_line(_: None, efc: ContactEfc, Jaref: jax.Array, Jv: jax.Array) -> tuple[None, _ConeAlongLine]:
        u, v = Jaref[1:], Jv[1:]
        uu, uv, vv = u @ u, u @ v, v @ v
        # The cost has a narrow high-curvature interval at the step size where a sliding contact starts to stick.
        # A Newton update can overshoot it, so the update is clamped to that step size.
        step_size = -uv / (vv + 1e-20)
        min_slip = jnp.sqrt(jnp.maximum(uu + step_size * uv, 0))
        sticking = _get_zone_weights(efc.efc_D, cone_slope, Jaref[0] + step_size * Jv[0], min_slip)[1]
        return None, _ConeAlongLine(efc.efc_D, Jaref[0], Jv[0], uu, uv, vv, jnp.where(sticking > 0, step_size, -1))

    cones = scan_contacts(
        restrict_to_line, None, problem.contact_count, problem.contacts, state.Jaref, direction.Jaref
    )[1]

    def refine(bracket: jax.Array, _: None) -> tuple[jax.Array, None]:
        step_size, low, high = bracket
        is_open = break_unless(low < high)

        def add_contact(totals: tuple, cone: _ConeAlongLine) -> tuple[tuple, None]:
            first, second, floor, ceiling = totals
            normal, half_rate = cone.normal + step_size * cone.normal_rate, cone.uv + step_size * cone.vv
            square = jnp.maximum(cone.uu + step_size * (cone.uv + half_rate), 1e-20)
            inverse = jax.lax.rsqrt(square)
            tangent, tangent_rate = square * inverse, half_rate * inverse
            sliding, sticking = _get_zone_weights(cone.efc_D, cone_slope, normal, tangent)
            gap, gap_rate = normal - cone_slope * tangent, cone.normal_rate - cone_slope * tangent_rate
            tangent_curvature = jnp.maximum(cone.vv - tangent_rate**2, 0) * inverse
            first += sticking * (normal * cone.normal_rate + half_rate) + sliding * gap * gap_rate
            second += sticking * (cone.normal_rate**2 + cone.vv)
            second += sliding * (gap_rate**2 - gap * cone_slope * tangent_curvature)
            floor = jnp.where(cone.sticking_step < step_size, jnp.maximum(floor, cone.sticking_step), floor)
            ceiling = jnp.where(cone.sticking_step > step_size, jnp.minimum(ceiling, cone.sticking_step), ceiling)
            return (first, second, floor, ceiling), None

        joint_first, joint_second = _differentiate_joint_cost(
            problem.joints, state.qacc[6:] + step_size * joint_direction
        )
        first = smooth_first + step_size * smooth_second + joint_first @ joint_direction
        totals = first, smooth_second + joint_second @ joint_direction**2, np.float32(0), np.float32(_MAX_STEP_SIZE)
        first, second, floor, ceiling = scan_contacts(add_contact, totals, problem.contact_count, cones)[0]
        first, second = sum_legs(first), sum_legs(second)

        low, high = jnp.where(first < 0, step_size, low), jnp.where(first < 0, high, step_size)
        proposal = step_size - first / (second + 1e-20)
        is_bracketed = (proposal == step_size) | ((proposal > low) & (proposal < high))
        proposal = jnp.clip(proposal, low, high)
        clamped = jnp.clip(proposal, jax.lax.pmax(floor, LANE_AXIS), jax.lax.pmin(ceiling, LANE_AXIS))
        proposal = jnp.where(is_bracketed | (clamped != proposal), clamped, (low + high) / 2)
        is_continuing = is_open & (jnp.abs(first) > tolerance)
        return jnp.where(is_continuing, jnp.stack([proposal, low, high]), step_size), None

    initial = jnp.where(is_active, np.float32([1, 0, _MAX_STEP_SIZE]), 0)
    return jax.lax.scan(refine, initial, length=MAX_LINE_SEARCH_ITERATIONS)[0][0]
