"""Contact between legs.

It would couple two legs' blocks of the Hessian, so it stays out of Newton's method. Each pair of legs has one contact,
whose soft constraint is solved for the force, with all else accelerating as it did in the last physics step. The
constraint's time constant is ten steps, so the lag is small. As in MuJoCo, only a foot has friction against a leg.
A wheel counts as a level capsule along its diameter, without friction, so its own joint takes no part.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.compiler import LANE_AXIS, LANE_COUNT
from mjx_gauge.physics.mjx.constraint import compute_contact_kbi
from mjx_gauge.physics.mjx.math import cross, get_row, invert_3x3, transform_points
from mjx_gauge.physics.mjx.smooth import Smooth
from mjx_gauge.physics.mjx.types import Data, Model, get_limb_links
from mjx_gauge.world.model_settings import CONTACT_MARGIN

_ITERATION_COUNT = 8  # of projected gradient descent, from the last step's force
_PAIR_OFFSETS = (1, 2)
_EYE = np.eye(3, dtype=np.float32)


class _Side(NamedTuple):
    """What a pair's contact needs to know about one of its legs."""

    ends: jax.Array  # (limbs, 2, 3) [m]; world axes, from the base's origin
    radius: jax.Array  # (limbs,) [m]
    invweight: jax.Array  # (limbs,) [1/kg]
    cdof: jax.Array  # (3, 6)
    mass_matrix: jax.Array  # (3, 3) the joints' block
    joint_qvel: jax.Array  # (3,) [rad/s]
    joint_qacc: jax.Array  # (3,) in the last step [rad/s^2]


def compute_pair_forces(model: Model, smooth: Smooth, data: Data, friction: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Solve this leg's contact with the next leg. The first two also solve theirs with the leg after that.

    Args:
        model: With this leg's constants.
        smooth: From `compute_smooth_dynamics`.
        data: The state before the step.
        friction: () the sliding friction.

    Returns:
        The next `Data.pair_force` (2, 3) [N], and the torque on this leg's joints (joints,) [N m].
    """
    leg = model.leg
    ends = transform_points(smooth.pose[np.array(get_limb_links(model.joint_count)), None], leg.limb_ends)
    if model.has_wheels:
        diameter = cross(smooth.pose[-1, :, 2], smooth.pose[0, :, 2])
        half_span = diameter * (model.disc_radius * jax.lax.rsqrt(diameter @ diameter + 1e-12))
        ends = jnp.concatenate([ends[:1] + jnp.stack([half_span, -half_span]), ends[1:]])
        friction = jnp.float32(0)
    joints = smooth.cdof[:3], smooth.mass_matrix[6:9, 6:9], data.qvel[6:9], data.qacc[6:9]
    this_side = _Side(ends, leg.limb_radius, leg.limb_invweight, *joints)
    # Broad phase: the leg's bounding rectangle in the base's x-y plane.
    projected, padding = ends @ smooth.pose[0, :, :2], leg.limb_radius[:, None] + CONTACT_MARGIN
    lower, upper = jnp.min(projected.min(axis=1) - padding, axis=0), jnp.max(projected.max(axis=1) + padding, axis=0)

    is_near = jnp.stack([jnp.all((lower < _shift(upper, k)) & (_shift(lower, k) < upper)) for k in _PAIR_OFFSETS])
    is_near &= jnp.stack([True, jax.lax.axis_index(LANE_AXIS) < 2])

    def collide_if_near(pair: tuple) -> jax.Array:
        is_near, other, warmstart = pair
        return jax.lax.cond(is_near, lambda: _collide(model, this_side, other, friction, warmstart), _get_no_contact)

    def collide_pairs() -> tuple[jax.Array, jax.Array]:
        others = jax.tree.map(lambda x: jnp.stack([_shift(x, offset) for offset in _PAIR_OFFSETS]), this_side)
        results = jax.lax.map(collide_if_near, (is_near, others, data.pair_force))
        force, this_torque, other_torque = results.swapaxes(0, 1)
        return force, this_torque.sum(axis=0) + sum(map(_shift, other_torque, [-offset for offset in _PAIR_OFFSETS]))

    has_near_pair = jax.lax.pmax(is_near.any().astype(jnp.int32), LANE_AXIS) > 0
    force, torque = jax.lax.cond(has_near_pair, collide_pairs, lambda: (jnp.zeros((2, 3)), jnp.zeros(3)))
    return force, jnp.pad(torque, (0, model.joint_count - 3))


def _shift(x: jax.Array, offset: int) -> jax.Array:
    """Return the values of the leg that is `offset` after this one, cyclically."""
    return jax.lax.ppermute(x, LANE_AXIS, [((lane + offset) % LANE_COUNT, lane) for lane in range(LANE_COUNT)])


def _get_no_contact() -> jax.Array:
    return jnp.zeros((3, 3), jnp.float32)


def _collide(model: Model, this_side: _Side, other: _Side, friction: jax.Array, warmstart: jax.Array) -> jax.Array:
    """Return (3, 3): the force on this leg, and the torques on its joints and on the other's."""
    this_pos, other_pos = _find_closest_points(this_side.ends[:, None], other.ends[None])
    separation = this_pos - other_pos  # (this limb, other limb, 3)
    centre_dist = jnp.sqrt(jnp.sum(separation**2, axis=-1) + 1e-12)
    dists = centre_dist - (this_side.radius[:, None] + other.radius + 2 * CONTACT_MARGIN)
    dist = dists.min()

    def respond() -> jax.Array:
        def get_deepest(values: Any) -> jax.Array:
            shape = np.shape(values)[2:]
            return get_row(jnp.broadcast_to(values, (*dists.shape, *shape)).reshape(dists.size, *shape), deepest)

        links = np.array(get_limb_links(model.joint_count), np.int32)
        deepest, is_foot = jnp.argmin(dists), np.arange(len(links)) == 0
        normal = get_deepest(separation) / get_deepest(centre_dist)
        pos = get_deepest(this_pos) - get_deepest(this_side.radius[:, None]) * normal
        has_foot = get_deepest(is_foot[:, None] | is_foot)
        stiffness, damping, impedance = compute_contact_kbi(model, has_foot, dist)

        # The legs move alike with the base, so only their own six joints change the distance.
        jacobians, mobility, aref = [], jnp.zeros((3, 3)), -stiffness * impedance * dist * normal
        for side, sign, link in ((this_side, 1, get_deepest(links[:, None])), (other, -1, get_deepest(links[None]))):
            motion = side.cdof[:, 3:] + cross(side.cdof[:, :3], pos)
            jacobian = motion * jnp.where(np.arange(3) < link, sign, 0.0)[:, None]
            mobility += jacobian.T @ invert_3x3(side.mass_matrix) @ jacobian  # (3, 3) [1/kg]
            aref -= (damping * side.joint_qvel + side.joint_qacc) @ jacobian
            jacobians.append(jacobian)
        along_normal = normal[:, None] * normal
        compliance = (1 - impedance) / impedance * get_deepest(this_side.invweight[:, None] + other.invweight)
        matrix = mobility + compliance * (along_normal + (_EYE - along_normal) / model.impratio)
        force = _solve_in_cone(matrix, aref + mobility @ warmstart, normal, friction * has_foot, warmstart)
        return jnp.stack([force, *(jacobian @ force for jacobian in jacobians)])

    return jax.lax.cond(dist < 0, respond, _get_no_contact)


def _solve_in_cone(
    matrix: jax.Array, right_side: jax.Array, normal: jax.Array, friction: jax.Array, warmstart: jax.Array
) -> jax.Array:
    """Return the force (3,) in the friction cone that minimises `force @ matrix @ force / 2 - right_side @ force`."""
    step_size = jax.lax.rsqrt(jnp.sum(matrix**2))  # at most 1 over the largest eigenvalue

    def descend(_: int, force: jax.Array) -> jax.Array:
        trial = force + step_size * (right_side - matrix @ force)
        pressure = trial @ normal
        shear = jnp.sqrt(jnp.maximum(trial @ trial - pressure**2, 1e-12))
        projected = jnp.maximum(jnp.maximum(pressure, (pressure + friction * shear) / (1 + friction**2)), 0)
        return projected * normal + (trial - pressure * normal) * jnp.minimum(friction * projected / shear, 1)

    return jax.lax.fori_loop(0, _ITERATION_COUNT, descend, warmstart)


def _find_closest_points(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the closest points (..., 3) of two segments (..., 2 ends, 3)."""
    start_a, start_b = a[..., 0, :], b[..., 0, :]
    span_a, span_b, offset = a[..., 1, :] - start_a, b[..., 1, :] - start_b, start_a - start_b

    def dot(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.sum(x * y, axis=-1, keepdims=True)

    aa, bb = dot(span_a, span_a) + 1e-10, dot(span_b, span_b) + 1e-10
    ab, ao, bo = dot(span_a, span_b), dot(span_a, offset), dot(span_b, offset)
    fraction_a = jnp.clip((ab * bo - ao * bb) / jnp.maximum(aa * bb - ab * ab, 1e-12), 0, 1)
    fraction_b = jnp.clip((ab * fraction_a + bo) / bb, 0, 1)
    return start_a + jnp.clip((ab * fraction_b - ao) / aa, 0, 1) * span_a, start_b + fraction_b * span_b
