"""A robot's collision shapes as capsules and wheels, the shapes that the mjx engine collides."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mjx_gauge.physics.support_fit import DIRECTIONS, compute_support, fit_capsules_to_support
from mjx_gauge.world.geometry import list_colliders, make_upright_data

_Geom = mujoco.mjtGeom
_MAX_SINGLE_CAPSULE_HALF_WIDTH = 0.025  # [m] a wider box becomes four capsules, along its edges
_EDGE_RADIUS = 0.02  # [m] about the depth that a hard landing reaches, so that an edge stays outside the axis


class Capsule(NamedTuple):
    """A sphere when its ends coincide."""

    geom: int  # the geom that it approximates
    ends: np.ndarray  # (2, 3) [m]; the frame of the geom's body
    radius: float  # [m]

    @property
    def is_sphere(self) -> bool:
        return bool(np.array_equal(self.ends[0], self.ends[1]))

    def get_geom_attributes(self) -> dict[str, Any]:
        """Return the arguments of `MjsBody.add_geom` that give this shape."""
        if self.is_sphere:
            return {"type": _Geom.mjGEOM_SPHERE, "size": [self.radius, 0, 0], "pos": self.ends[0]}
        return {"type": _Geom.mjGEOM_CAPSULE, "size": [self.radius, 0, 0], "fromto": self.ends.ravel()}


class Wheel(NamedTuple):
    """The points within `tyre_radius` of a disc that is centred on a joint's axis and normal to it."""

    centre: np.ndarray  # (3,) [m]; base frame, at the model's `qpos0`
    disc_radius: float  # [m]
    tyre_radius: float  # [m]

    def get_bounding_sphere(self, model: mujoco.MjModel, geom: int) -> Capsule:
        """Return the sphere with the wheel's centre and radius, as an approximation of `geom`."""
        body = make_upright_data(model).body(model.geom_bodyid[geom])
        centre = (self.centre - body.xpos) @ body.xmat.reshape(3, 3)
        return Capsule(geom, np.array([centre, centre]), self.disc_radius + self.tyre_radius)


def quat_to_mat(quat: np.ndarray) -> np.ndarray:
    """Convert a rotation with C MuJoCo.

    Args:
        quat: (4,) w, x, y, z.

    Returns:
        (3, 3) float64.
    """
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)


def fit_capsules(model: mujoco.MjModel, excluded_links: Iterable[int] = ()) -> list[Capsule]:
    """Approximate each colliding geom by capsules that span its extent along its long axis.

    Args:
        model: A robot's model. Geoms of the world body are ignored.
        excluded_links: Bodies whose geoms, and those of the bodies welded to them, are ignored too.

    Returns:
        One capsule for each geom, or up to four for a thick box, a mesh or an ellipsoid.
    """
    return [
        Capsule(geom, model.geom_pos[geom] + ends @ quat_to_mat(model.geom_quat[geom]).T, radius)
        for geom in _list_colliders(model, np.setdiff1d(model.body_weldid, [0, *excluded_links]))
        for ends, radius in _fit_geom(model, geom)
    ]


def fit_wheel(model: mujoco.MjModel, link: int) -> Wheel:
    """Fit a wheel to the colliders of the body `link`, which one of `Robot.wheels` turns."""
    data = make_upright_data(model)
    geoms, joint = _list_colliders(model, [link]), model.body_jntadr[link]

    def compute_extent(directions: np.ndarray) -> np.ndarray:
        supports = [
            compute_support(model, geom, directions @ data.geom_xmat[geom].reshape(3, 3))
            + directions @ (data.geom_xpos[geom] - data.xanchor[joint])
            for geom in geoms
        ]
        return np.max(supports, axis=0)

    axis = data.xaxis[joint]
    radial = np.cross(axis, DIRECTIONS)
    radii = compute_extent(radial / np.linalg.norm(radial, axis=1, keepdims=True))
    outer, inner = compute_extent(np.array([axis, -axis]))
    tyre_radius = min((outer + inner) / 2, radii.mean())
    return Wheel(data.xanchor[joint] + axis * (outer - inner) / 2, radii.mean() - tyre_radius, tyre_radius)


def _list_colliders(model: mujoco.MjModel, links: Iterable[int]) -> list[int]:
    return [geom for geom in list_colliders(model) if model.body_weldid[model.geom_bodyid[geom]] in list(links)]


def _fit_geom(model: mujoco.MjModel, geom: int) -> list[tuple[np.ndarray, float]]:
    """Return the ends (2, 3), in the geom's frame, and the radius of each capsule."""
    geom_type, size = _Geom(model.geom_type[geom]), model.geom_size[geom]
    axes = np.eye(3)
    signs = np.array([[-1.0], [1.0]])
    if geom_type == _Geom.mjGEOM_SPHERE:
        return [(np.zeros((2, 3)), size[0])]
    if geom_type == _Geom.mjGEOM_CAPSULE:
        return [(signs * size[1] * axes[2], size[0])]
    if geom_type == _Geom.mjGEOM_CYLINDER:
        # A hemispherical cap extends half a radius beyond its centre on average, so the axis is shortened by that.
        half_length = size[1] - size[0] / 2 if size[1] > size[0] else 0.0
        return [(signs * half_length * axes[2], size[0])]
    if geom_type == _Geom.mjGEOM_BOX:
        thin, wide, long = np.argsort(size)
        if size[wide] <= _MAX_SINGLE_CAPSULE_HALF_WIDTH:
            radius = (size[thin] + size[wide]) / 2
            return [(signs * (size[long] - radius / 2) * axes[long], radius)]
        radius = min(size[thin], _EDGE_RADIUS)
        core = size - radius
        offsets = itertools.product({-core[thin], core[thin]}, {-core[wide], core[wide]})
        return [(signs * core[long] * axes[long] + a * axes[thin] + b * axes[wide], radius) for a, b in offsets]
    return fit_capsules_to_support(compute_support(model, geom, DIRECTIONS), _EDGE_RADIUS)
