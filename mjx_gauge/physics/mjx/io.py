"""Convert a compiled MuJoCo model to the engine's per-leg constants, as `mjx.put_model` does for MJX."""

import itertools

import mujoco
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.physics.capsule_fit import Capsule, fit_capsules, fit_wheel, quat_to_mat
from mjx_gauge.physics.mjx.solver import compute_tolerance
from mjx_gauge.physics.mjx.types import LINK_COUNT, Leg, Model, SolverParams, get_limb_links
from mjx_gauge.world.robot import Robot

_PADDING_RADIUS = -1e6  # [m]


def put_model(robot: Robot) -> Model:
    """Raises InputError for a robot that the engine cannot represent."""
    model = robot.model
    joint_count = _validate_model(model)
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    base = model.body(robot.base).id
    bodies = np.column_stack([np.full(4, base), model.jnt_bodyid[1:].reshape(4, -1)])  # (legs, links)
    frames = {base: _make_pose(data.xmat[base], data.xpos[base])}
    for joint in range(1, model.njnt):
        quat = np.empty(4)
        mujoco.mju_quatZ2Vec(quat, data.xaxis[joint])
        frames[model.jnt_bodyid[joint]] = _make_pose(quat_to_mat(quat), data.xanchor[joint])
    # Each body's frame in that of the link that it is welded to.
    in_link = {
        body: np.linalg.inv(frames[model.body_weldid[body]]) @ _make_pose(data.xmat[body], data.xpos[body])
        for body in range(1, model.nbody)
    }

    # A rotation about z, as the factors of 1, sin and cos of its angle.
    rotation_terms = np.array([np.diag([0, 0, 1, 1]), np.pad([[0, -1], [1, 0]], (0, 2)), np.diag([1, 1, 0, 0])])
    placement = [
        [np.linalg.inv(frames[parent]) @ frames[child] @ rotation_terms for parent, child in itertools.pairwise(leg)]
        for leg in bodies
    ]

    inertia = {link: np.zeros((4, 4)) for link in frames}
    for body, pose in in_link.items():
        moments = model.body_inertia[body]
        principal = pose @ _make_pose(quat_to_mat(model.body_iquat[body]), model.body_ipos[body])
        principal_moments = np.diag([*(moments.sum() / 2 - moments), model.body_mass[body]])
        inertia[model.body_weldid[body]] += principal @ principal_moments @ principal.T
    inertia[base] /= 4
    payload = np.zeros((joint_count + 1, 4, 4))
    payload[0] = np.outer([*model.body_ipos[base], 1], [*model.body_ipos[base], 1]) / 4

    shapes, feet, disc_radius = _fit_colliders(robot, list(bodies[:, -1]) if joint_count == 4 else [])
    others = [shape.geom for shape in shapes if shape.geom not in feet] or feet
    default = mujoco.MjSpec().default.geom
    narrowed = model.jnt_range + model.jnt_margin[:, None] * [1, -1]
    limits = np.where(model.jnt_limited[:, None], narrowed, [-1e6, 1e6])
    point_links, capsule_starts, points = _collect_points(model, shapes, feet, bodies, in_link)
    limb_ends, limb_radius, limb_invweight = _fit_limbs(point_links, points, _can_legs_collide(model, feet))
    limb_radius[:, 0] -= disc_radius
    # Without priority, a part's parameters are averaged with the terrain's.
    body_solref = (model.geom_solref[others] + default.solref) / 2
    body_solimp = (model.geom_solimp[others] + default.solimp) / 2
    leg = Leg(
        placement=np.array(placement)[..., :3, :],
        qpos0=model.qpos0[7:].reshape(4, -1),
        inertia=np.array([[inertia[link] for link in links] for links in bodies]),
        armature=_split_dofs(model.dof_armature),
        damping=_split_dofs(model.dof_damping),
        frictionloss=model.dof_frictionloss[6:].reshape(4, -1),
        dof_invweight=model.dof_invweight0[6:].reshape(4, -1),
        joint_range=limits[1:].reshape(4, -1, 2),
        point_pos=points[..., :3],
        point_radius=points[..., 3],
        point_invweight=points[..., 4],
        limb_ends=limb_ends,
        limb_radius=limb_radius,
        limb_invweight=limb_invweight,
    )
    return Model(
        leg=Leg._make(map(_to_float32, leg)),
        payload_inertia=_to_float32(payload),
        point_links=point_links,
        capsule_starts=capsule_starts,
        limit_params=_get_solver_params(model.jnt_solref[1:], model.jnt_solimp[1:], "joint limits"),
        frictionloss_params=_get_solver_params(model.dof_solref[6:], model.dof_solimp[6:], "joints' friction"),
        foot_params=_get_solver_params(model.geom_solref[feet], model.geom_solimp[feet], "feet"),
        body_params=_get_solver_params(body_solref, body_solimp, "parts"),
        impratio=model.opt.impratio,
        solver_tolerance=compute_tolerance(model.body_mass.sum()),
        foot_friction=model.geom_friction[feet[0], [1, 2, 2]].astype(np.float32),
        disc_radius=disc_radius,
    )


def _fit_colliders(robot: Robot, wheel_bodies: list[int]) -> tuple[list[Capsule], list[int], float]:
    """Return the robot's capsules, the geom of each foot, which is one of their spheres, and `Model.disc_radius`."""
    model, feet = robot.model, [robot.model.geom(name).id for name in robot.feet]
    _require(len(feet) == 4, "other than four feet")
    if not wheel_bodies:
        _require(all(len(geoms) == 1 for geoms in robot.foot_geoms), "feet of several geoms")
        return fit_capsules(model), feet, 0.0
    _require(len(robot.wheels) == 4, "a fourth joint on a leg that is not a wheel's")
    wheels = [fit_wheel(model, body) for body in wheel_bodies]
    radii = [wheel.disc_radius for wheel in wheels]
    _require(np.ptp(radii) < 1e-3, "wheels of unequal size")
    spheres = [wheel.get_bounding_sphere(model, foot) for wheel, foot in zip(wheels, feet, strict=True)]
    return [*fit_capsules(model, excluded_links=wheel_bodies), *spheres], feet, float(np.mean(radii))


def _split_dofs(values: np.ndarray) -> np.ndarray:
    """Convert (nv,) to (4 legs, dofs). A free joint has one value for all its axes, so their order does not matter."""
    return np.column_stack([np.tile(values[:6] / 4, (4, 1)), values[6:].reshape(4, -1)])


def _to_float32(values: np.ndarray) -> np.ndarray:
    """Also clear the float64 rounding error of a zero, so that the compiler removes its products."""
    return np.where(np.abs(values) < 1e-12, 0, values).astype(np.float32)


def _make_pose(matrix: np.ndarray, position: np.ndarray) -> np.ndarray:
    return np.block([[matrix.reshape(3, 3), position[:, None]], [np.zeros((1, 3)), np.ones((1, 1))]])


def _collect_points(
    model: mujoco.MjModel, shapes: list[Capsule], feet: list[int], bodies: np.ndarray, in_link: dict[int, np.ndarray]
) -> tuple[tuple[int, ...], tuple[int, ...], np.ndarray]:
    """Return `Model.point_links`, `Model.capsule_starts`, and (4 legs, points, 5) position, radius and invweight."""

    def list_shapes(link: int, is_sphere: bool) -> list[Capsule]:
        on_link = (shape for shape in shapes if model.body_weldid[model.geom_bodyid[shape.geom]] == link)
        return [shape for shape in on_link if shape.is_sphere == is_sphere and shape.geom not in feet]

    def make_row(shape: Capsule | None, end: int) -> list[float]:
        if shape is None:
            return [0, 0, 0, _PADDING_RADIUS, 1]
        body = model.geom_bodyid[shape.geom]
        return [*(in_link[body] @ [*shape.ends[end], 1])[:3], shape.radius, model.body_invweight0[body, 0]]

    foot_shapes = [[shape for shape in shapes if shape.geom == foot] for foot in feet]
    _require(all(len(parts) == 1 and parts[0].is_sphere for parts in foot_shapes), "feet that are not spheres")
    rows = [[make_row(sphere, 0) for (sphere,) in foot_shapes]]
    links, capsule_starts = [bodies.shape[1] - 1], []
    for link, is_sphere in itertools.product(reversed(range(LINK_COUNT)), (False, True)):
        by_leg = [list_shapes(body, is_sphere) for body in bodies[:, link]]
        if not link:  # the trunk's shapes are distributed over the legs, so that they share its slots
            by_leg = [trunk_shapes[leg::4] for leg, trunk_shapes in enumerate(by_leg)]
        for slot in itertools.zip_longest(*by_leg):
            capsule_starts += [] if is_sphere else [len(rows)]
            for end in range(1 if is_sphere else 2):
                rows.append([make_row(shape, end) for shape in slot])
                links.append(link)
    return tuple(links), tuple(capsule_starts), np.array(rows).swapaxes(0, 1)


def _can_legs_collide(model: mujoco.MjModel, feet: list[int]) -> bool:
    return bool(model.geom_contype[feet[0]] & model.geom_conaffinity[feet[1]])


def _fit_limbs(point_links: tuple[int, ...], points: np.ndarray, collide: bool) -> tuple[np.ndarray, ...]:
    """Return each limb's ends, radius and invweight. Its capsule joins the two points that are farthest apart."""
    limb_links = get_limb_links(point_links[0])
    shape = 4, len(limb_links)
    ends, radius, invweight = np.zeros((*shape, 2, 3)), np.full(shape, _PADDING_RADIUS), np.ones(shape)
    for leg, limb in np.ndindex(shape):
        indices = np.flatnonzero((np.array(point_links) == limb_links[limb]) & (points[leg, :, 3] > 0))
        members = points[leg, indices[indices > 0] if limb else [0]]
        if collide and len(members):
            pairs = itertools.product(members[:, :3], repeat=2)
            ends[leg, limb] = max(pairs, key=lambda pair: float(np.linalg.norm(pair[0] - pair[1])))
            radius[leg, limb], invweight[leg, limb] = members[:, 3].mean(), members[0, 4]
    return ends, radius, invweight


def _get_solver_params(solref: np.ndarray, solimp: np.ndarray, owner: str) -> SolverParams:
    _require(np.ptp(solref, axis=0).max() == np.ptp(solimp, axis=0).max() == 0, f"{owner} of unequal solref or solimp")
    _require(solref.min() > 0, f"a negative solref on the {owner}")
    low, high, width, midpoint, power = solimp[0]
    low, high, midpoint = np.clip([low, high, midpoint], mujoco.mjMINIMP, mujoco.mjMAXIMP)
    curve = np.array([low, high, max(width, mujoco.mjMINVAL), midpoint], np.float32)
    return SolverParams(solref[0].astype(np.float32), curve, max(float(power), 1.0))


def _validate_model(model: mujoco.MjModel) -> int:
    """Return the number of joints of each leg."""
    joint_count = (model.njnt - 1) // 4
    _require(len(set(model.jnt_bodyid)) == model.njnt, "several joints on one body")
    parents = model.body_jntadr[model.body_weldid[model.body_parentid[model.jnt_bodyid[1:]]]].tolist()
    is_quadruped = joint_count in (3, 4) and parents == [k if k % joint_count else 0 for k in range(4 * joint_count)]
    _require(is_quadruped, "other than four legs of three joints, or of three joints and a wheel")
    _require(not (model.neq or model.ntendon or model.nflex), "equality constraints, tendons or flexes")
    _require(not model.jnt_stiffness.any() and not model.body_gravcomp.any(), "joint springs or gravity compensation")
    _require(not model.dof_frictionloss[:6].any(), "friction on the base's joint")
    return joint_count


def _require(condition: object, feature: str) -> None:
    if not condition:
        raise InputError(f"The mjx engine cannot simulate a robot with {feature}. Use --engine mujoco.")
