"""Contacts of a wheel, as corrections to those of its bounding sphere.

A wheel is a disc with a rounded tyre. Towards a feature with the normal n, it reaches `disc_radius (1 - |n x axis|)`
less far than the sphere does. That is exact for a plane, and for an edge that is parallel to the axis.
"""

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.physics.mjx.collision import Candidates, Contact
from mjx_gauge.physics.mjx.terrain_distance import get_floor, get_nearer, get_side
from mjx_gauge.physics.mjx.types import FOOT, Model
from mjx_gauge.world.model_settings import CONTACT_MARGIN
from mjx_gauge.world.terrain import TerrainParams


def correct_candidates(
    model: Model, surface: TerrainParams, base_pos: jax.Array, axis: jax.Array, candidates: Candidates
) -> Candidates:
    """Replace the two distances of a wheel's bounding sphere by the wheel's.

    Args:
        model: With this leg's constants.
        surface: The terrain.
        base_pos: (3,) [m], in the world frame.
        axis: (3,) of the wheel's joint, in the world frame.
        candidates: From `find_candidates`.

    Returns:
        The candidates, with their contact count updated.
    """
    centre, dist, contact_count = candidates.sphere_pos[0] + base_pos, candidates.dist, candidates.contact_count
    for index, feature in ((0, get_floor(surface, *centre)), (len(model.point_links), get_side(surface, *centre))):
        if candidates.field is not None:
            feature = get_nearer(feature, jax.tree.map(lambda values, index=index: values[index], candidates.field))
        wheel_dist = dist[index] + _compute_offsets(model, axis, jnp.stack(feature.normal))[0]
        contact_count -= jnp.int32((dist[index] < CONTACT_MARGIN) & (wheel_dist >= CONTACT_MARGIN))
        dist = jnp.where(np.arange(len(dist)) == index, wheel_dist, dist)
    return candidates._replace(dist=dist, contact_count=contact_count)


def correct_contact(model: Model, axis: jax.Array, contact: Contact) -> Contact:
    """Move a `contact` of the sphere to the rim of the wheel of `model` on `axis`. Other contacts are unchanged."""
    dist_offset, pos_offset = _compute_offsets(model, axis, contact.normal)
    is_wheel = contact.part == FOOT
    return contact._replace(
        dist=contact.dist + jnp.where(is_wheel, dist_offset, 0), pos=contact.pos + jnp.where(is_wheel, pos_offset, 0)
    )


def _compute_offsets(model: Model, axis: jax.Array, normal: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return what to add to the sphere's distance () and contact position (3,) [m]."""
    radial = normal - (normal @ axis) * axis
    radial_norm = jnp.sqrt(radial @ radial + 1e-12)
    dist_offset = model.disc_radius * jnp.maximum(1 - radial_norm, 0)
    return dist_offset, model.disc_radius * (normal - radial / radial_norm) - normal * (dist_offset / 2)
