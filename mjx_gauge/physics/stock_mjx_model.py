"""The model that the stock_mjx engine steps: the robot as capsules, and a mocap sphere for each possible contact.

MJX fixes a model's geoms when it compiles, so the terrain is not in the model. Before each step, the engine moves each
mocap sphere to where it is tangent to the terrain, at the point nearest to the one robot geom that it is paired with.
"""

import contextlib
import functools
import io
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.physics.capsule_fit import Capsule, fit_capsules, fit_wheel
from mjx_gauge.physics.mujoco_model import get_body_part
from mjx_gauge.world.model_settings import CONTACT_MARGIN
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.topology import get_geom_links

# Of the mocap spheres [m]. One that touches the side of a capsule stands for an edge, so it is small.
FACE_RADIUS, EDGE_RADIUS = 1.0, 0.05
_MIN_CONTACT_SLOTS = 16
_SOLVER_ITERATIONS = 20
_SELF_FRICTION = 1e-3  # in place of `condim` 1, which MJX lacks with elliptic cones
_Geom = mujoco.mjtGeom


class StockModel(NamedTuple):
    """The candidate contacts are each point with the floor, each point with the sides, and each capsule with an edge.

    Each candidate has a mocap body, a contact pair, a force sensor and a torque sensor, in that order of candidates.
    """

    model: mujoco.MjModel
    point_geoms: np.ndarray  # (points,) ids of spheres: the robot's own, and one at each end of a capsule
    capsule_starts: np.ndarray  # (capsules,) the index of its first point; the next point is its other end
    feet: np.ndarray  # (candidates,) the index of its foot, or -1
    parts: np.ndarray  # (candidates,) its index into BODY_PARTS, or -1 for a foot
    contact_slot_count: int  # for each `condim`


@functools.cache
def import_mjx() -> Any:
    """Import `mujoco.mjx`, which is slow, and which prints to standard output if Warp is absent."""
    with contextlib.redirect_stdout(io.StringIO()):
        from mujoco import mjx
    return mjx


@functools.lru_cache(maxsize=8)
def build_stock_model(robot: Robot) -> StockModel:
    """Compile the model of `robot`. Raises InputError if MJX lacks one of its features."""
    spec, original = robot.load_spec(), robot.model
    spec.compile()
    geoms, shapes = {geom.id: geom for geom in spec.geoms}, _fit_shapes(robot)
    points: list[tuple[str, int]] = []  # the name of a new geom, and the id of the geom that it approximates
    capsules: list[tuple[str, int]] = []
    capsule_starts = []
    foot_by_geom = {original.geom(name).id: foot for foot, names in enumerate(robot.foot_geoms) for name in names}
    links = get_geom_links(original)
    for index, shape in enumerate(shapes):
        geom, name = geoms[shape.geom], f"gauge_shape_{index}"
        contact = {key: getattr(geom, key) for key in ("condim", "priority", "margin", "friction", "solref", "solimp")}
        if geom.condim == 1:
            contact |= {"condim": 3, "friction": np.full(3, _SELF_FRICTION)}
        add_geom = functools.partial(geom.parent.add_geom, mass=0, **contact)
        # A wheel's sphere is wider than the wheel, so it would touch parts that the wheel does not.
        is_wheel = links[shape.geom] >= 0 and robot.joint_parts[links[shape.geom]] == "wheel"
        masks = {key: 0 if is_wheel else getattr(geom, key) for key in ("contype", "conaffinity")}
        add_geom(name=name, **shape.get_geom_attributes(), **masks)
        if shape.is_sphere:
            points.append((name, shape.geom))
            continue
        capsules.append((name, shape.geom))
        capsule_starts.append(len(points))
        for end, position in enumerate(shape.ends):
            sphere = shape._replace(ends=np.array([position, position]))
            add_geom(name=f"{name}_{end}", **sphere.get_geom_attributes(), contype=0, conaffinity=0)
            points.append((f"{name}_{end}", shape.geom))
    for geom in geoms.values():
        geom.contype = geom.conaffinity = 0
    candidates = [*points, *points, *capsules]
    for index, (name, geom_id) in enumerate(candidates):
        radius = FACE_RADIUS if index < 2 * len(points) else EDGE_RADIUS
        _add_candidate(spec, f"gauge_terrain_{index}", radius, name, geoms[geom_id], geom_id in foot_by_geom)

    feet = np.array([foot_by_geom.get(geom_id, -1) for _, geom_id in candidates])
    slot_count = _MIN_CONTACT_SLOTS + int(np.sum(feet[: len(points)] >= 0))
    spec.add_numeric(name="max_contact_points", size=1, data=[slot_count])
    spec.option.iterations = spec.option.ls_iterations = _SOLVER_ITERATIONS
    spec.option.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    model = spec.compile()
    _validate_features(model, robot)
    return StockModel(
        model=model,
        point_geoms=np.array([model.geom(name).id for name, _ in points]),
        capsule_starts=np.array(capsule_starts, int),
        feet=feet,
        parts=np.where(feet < 0, [get_body_part(robot, links[geom_id]) for _, geom_id in candidates], -1),
        contact_slot_count=slot_count,
    )


def _fit_shapes(robot: Robot) -> list[Capsule]:
    """Return the robot's colliders as capsules and spheres. A wheel is a sphere of its radius."""
    model, hubs, wheel_bodies = robot.model, [], []
    for joints, foot in zip(robot.leg_joints, robot.feet, strict=True):
        body = model.jnt_bodyid[joints[-1] + 1]
        if robot.joint_parts[joints[-1]] == "wheel":
            hubs.append(fit_wheel(model, body).get_bounding_sphere(model, model.geom(foot).id))
            wheel_bodies.append(body)
    return [*hubs, *fit_capsules(model, excluded_links=wheel_bodies)]


def _add_candidate(spec: mujoco.MjSpec, name: str, radius: float, partner: str, geom: Any, is_foot: bool) -> None:
    """Pair a mocap sphere with the geom `partner`, with the parameters that `geom` has against the terrain."""
    body = spec.worldbody.add_body(mocap=True)
    body.add_geom(name=name, type=_Geom.mjGEOM_SPHERE, size=[radius, 0, 0], mass=0, contype=0, conaffinity=0)
    terrain, weight = mujoco.MjSpec().default.geom, 1 if is_foot else 0.5  # a foot has priority
    spec.add_pair(
        name=name,
        geomname1=name,
        geomname2=partner,
        condim=geom.condim if is_foot else terrain.condim,
        friction=np.array(geom.friction)[[0, 0, 1, 2, 2]],
        solref=weight * geom.solref + (1 - weight) * terrain.solref,
        solimp=weight * geom.solimp + (1 - weight) * terrain.solimp,
        margin=CONTACT_MARGIN,
        gap=0,
    )
    # These give the wrench on the robot, in world axes. A contact sensor overflows an int32 in MJX's Warp binding.
    body.add_site(name=name)
    for sensor_type in (mujoco.mjtSensor.mjSENS_FORCE, mujoco.mjtSensor.mjSENS_TORQUE):
        spec.add_sensor(type=sensor_type, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=name)


def _validate_features(model: mujoco.MjModel, robot: Robot) -> None:
    mjx = import_mjx()
    try:
        mjx.put_model(model, impl="jax")
        mjx.make_data(model, impl="jax")
    except NotImplementedError as error:
        raise InputError(f"MJX cannot simulate {robot.name}: {error} Use --engine mujoco.") from error
