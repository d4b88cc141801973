"""The benchmark's changes to a robot's MJCF: physics options, contact parameters, and removing its scene."""

from typing import Any

import mujoco
import numpy as np

from mjx_gauge.world.geometry import get_mesh_vertices, list_colliders, make_upright_data

PHYSICS_DT = 0.002  # [s]
CONTACT_MARGIN = 0.001  # [m]
FOOT_FRICTION = (1.0, 0.02, 0.01)  # RoboGauge's: sliding, which each episode replaces; torsional [m]; rolling [m]
_NEGLIGIBLE_FRICTION = 1e-4  # [m] torsional or rolling, for a foot whose `condim` has none
_FOOT_CLEARANCE = 0.005  # [m] more than a foot sinks into the ground under load
_FOOT_REACH = 1.5  # in radii of a spherical foot; the rim of a cylinder around it is at 1.41
_CONTACT_ATTRIBUTES = ("contype", "conaffinity", "condim", "margin", "friction", "solref", "solimp", "group")
_Geom = mujoco.mjtGeom


def enable_paired_geoms(spec: mujoco.MjSpec) -> None:
    """Let the geoms of contact pairs collide with the terrain, for a model that has no other contacts."""
    for pair in spec.pairs:
        for name in (pair.geomname1, pair.geomname2):
            spec.geom(name).conaffinity = 1


def compute_foot_friction(model: mujoco.MjModel, geoms: list[int]) -> tuple[float, ...]:
    """Return FOOT_FRICTION with the mean torsional and rolling friction [m] that are in effect on `geoms`."""
    is_active = model.geom_condim[geoms, None] >= [4, 6]
    means = np.maximum(np.mean(model.geom_friction[geoms, 1:] * is_active, axis=0), _NEGLIGIBLE_FRICTION)
    return (FOOT_FRICTION[0], *means.round(9).tolist())


def set_contact_parameters(geom: mujoco.MjsGeom, foot_part: str | None, friction: tuple[float, ...]) -> None:
    """A foot has priority over the terrain. Other geoms take its condim, and have no friction with each other.

    `foot_part` is the last of the leg's parts for a foot geom. A sole gets its torsion from having several contacts.
    """
    geom.priority, geom.condim = (0, 1) if foot_part is None else (1, 3 if foot_part == "foot" else 6)
    geom.friction = friction
    geom.margin, geom.gap = CONTACT_MARGIN, 0
    if not (geom.contype | geom.conaffinity) & 1:  # terrain has MuJoCo's default masks
        geom.conaffinity |= 1


def retract_meshes_into_feet(spec: mujoco.MjSpec, model: mujoco.MjModel, feet: list[int]) -> None:
    """Move the vertices of a shin's mesh that are near a spherical foot inside it.

    The mesh often includes the foot's own shape, and would then take part of the foot's load.

    Args:
        spec: Gets a new collider for each such geom, which keeps its mass and its appearance.
        model: Compiled from `spec`, which has had no element added or removed since.
        feet: The id of each foot's geom.
    """
    data, geoms = make_upright_data(model), {geom.id: geom for geom in spec.geoms}
    links = model.body_weldid[model.geom_bodyid]
    spheres = {links[foot]: foot for foot in feet if model.geom_type[foot] == _Geom.mjGEOM_SPHERE}
    for geom in list_colliders(model):
        if links[geom] not in spheres or model.geom_type[geom] != _Geom.mjGEOM_MESH:
            continue
        centre, radius = data.geom_xpos[spheres[links[geom]]], model.geom_size[spheres[links[geom]], 0]
        vertices = get_mesh_vertices(model, geom) @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]
        dist = np.linalg.norm(vertices - centre, axis=1, keepdims=True)
        max_dist = max(radius - _FOOT_CLEARANCE, radius / 2)
        if (is_near := (dist > max_dist) & (dist < _FOOT_REACH * radius)).any():
            vertices -= is_near * (vertices - centre) * (1 - max_dist / np.maximum(dist, max_dist))
            body, name = data.body(model.geom_bodyid[geom]), f"gauge_shin_{geom}"
            in_body = (vertices - body.xpos) @ body.xmat.reshape(3, 3)
            spec.add_mesh(name=name, uservert=in_body.ravel(), scale=[1, 1, 1], refpos=[0, 0, 0], refquat=[1, 0, 0, 0])
            replace_collider(geoms[geom], [{"type": _Geom.mjGEOM_MESH, "meshname": name}])


def replace_collider(geom: mujoco.MjsGeom, shapes: list[dict[str, Any]]) -> None:
    """Move a geom's contacts to new, massless geoms on its body.

    Args:
        geom: Keeps its mass and appearance.
        shapes: For each new geom, arguments of `MjsBody.add_geom`.
    """
    # A new geom inherits from its body's default class, so that class's pose is overridden.
    attributes = {key: getattr(geom, key) for key in _CONTACT_ATTRIBUTES} | {"pos": [0, 0, 0], "quat": [1, 0, 0, 0]}
    for shape in shapes:
        geom.parent.add_geom(mass=0, **attributes | shape)
    geom.contype = geom.conaffinity = 0


def remove_scene(spec: mujoco.MjSpec, base: str) -> None:
    """Remove the sensors, actuators, keyframes and contact pairs, and everything outside the tree of `base`."""
    world = spec.worldbody
    other_bodies = [body for body in world.bodies if body.name != base]
    scene = [*world.geoms, *world.sites, *world.lights, *world.cameras, *other_bodies]
    for element in [*spec.sensors, *spec.actuators, *spec.keys, *spec.pairs, *scene]:
        spec.delete(element)
    spec.nkey = 0
    for joint in spec.joints:
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE  # the protocol decides whether torque is limited


def set_options(spec: mujoco.MjSpec) -> None:
    """Replace the model's own options by the benchmark's."""
    spec.option = mujoco.MjSpec().option
    spec.option.timestep = PHYSICS_DT
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
    spec.option.solver = mujoco.mjtSolver.mjSOL_NEWTON
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 100
