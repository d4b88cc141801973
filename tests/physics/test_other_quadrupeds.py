"""Wheels, mesh colliders and a damped base joint in the kernel, against C MuJoCo."""

import itertools

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.gauge.episode import table
from mjx_gauge.physics.actuator import ActuatorParams
from mjx_gauge.physics.capsule_fit import fit_capsules, fit_wheel, quat_to_mat
from mjx_gauge.physics.mjx.engine import MjxEngine
from mjx_gauge.physics.mjx.io import put_model
from mjx_gauge.physics.mujoco_engine import MujocoEngine
from mjx_gauge.physics.registry import select_engine
from mjx_gauge.physics.scene import build_scene
from mjx_gauge.physics.types import ControlInput, DomainParams, PhysicsState
from mjx_gauge.world.robot import read_robot
from mjx_gauge.world.terrain import TerrainParams, load_terrain

GEOM = mujoco.mjtGeom
POSE = np.tile([0, 0.8, -1.5, 0], 4)
DISC_RADIUS, TYRE_RADIUS = 0.05, 0.02


def write_wheeled_go2(directory, **wheel_geom):
    """Write a Go2 with wheels for feet, whose base's joint has damping and armature."""
    spec = mujoco.MjSpec.from_file(str(DATA_DIRECTORY / "resources/go2/go2.xml"))
    spec.joints[0].armature, spec.joints[0].damping = 0.1, [1, 0, 0]
    for leg in ("FL", "FR", "RL", "RR"):
        spec.delete(spec.geom(f"{leg}_foot"))
        wheel = spec.body(f"{leg}_calf").add_body(pos=[0, 0, -0.23])
        wheel.add_joint(name=f"{leg}_wheel", axis=[0, 1, 0], armature=0.01, actfrcrange=[-15, 15])
        wheel.add_geom(mass=0.5, **wheel_geom)
    if "meshname" in wheel_geom:
        azimuth, elevation = np.meshgrid(np.linspace(0, 2 * np.pi, 120, False), np.linspace(-np.pi / 2, np.pi / 2, 21))
        radius = DISC_RADIUS + TYRE_RADIUS * np.cos(elevation)
        vertices = np.stack(
            [radius * np.cos(azimuth), TYRE_RADIUS * np.sin(elevation), radius * np.sin(azimuth)], axis=-1
        )
        spec.add_mesh(name=wheel_geom["meshname"], uservert=vertices.ravel())
    spec.add_key(qpos=[0, 0, 0.4, 1, 0, 0, 0, *POSE])
    (directory / "robot.xml").write_text(spec.to_xml())
    return read_robot(directory / "robot.xml")


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return write_wheeled_go2(tmp_path_factory.mktemp("wheeled"), type=GEOM.mjGEOM_MESH, meshname="tyre")


def test_a_wheel_is_fitted_to_its_mesh(robot):
    wheel = fit_wheel(robot.model, robot.model.joint("FL_wheel").bodyid[0])
    assert (wheel.disc_radius, wheel.tyre_radius) == pytest.approx((DISC_RADIUS, TYRE_RADIUS), abs=1e-4)


def test_a_fourth_joint_without_a_wheel_selects_another_engine(tmp_path):
    robot = write_wheeled_go2(tmp_path, type=GEOM.mjGEOM_BOX, size=[0.06, 0.02, 0.01])
    assert select_engine("mjx", robot, "cpu") == "mujoco"


def lower_into_contact(model, qpos, depth=0.002):
    data = mujoco.MjData(model)
    data.qpos = qpos
    while not data.ncon or data.contact.dist.min() > -depth:
        data.qpos[2] -= 0.0005
        mujoco.mj_fwdPosition(model, data)
    return data.qpos.copy()


def step_both_engines(robot):
    """Return the traces of the kernel and of C MuJoCo, from leaning on a plane and from standing on stairs."""
    rng, rows = np.random.default_rng(0), []
    stairs = load_terrain("stairs_fd").course(1).surface
    for surface, height, max_angle in [(TerrainParams(), 0.6, 0.5)] * 8 + [(stairs, 1.1, 0)] * 8:
        quat = Rotation.from_euler("xz", rng.uniform(-1, 1, 2) * [max_angle, 6 * max_angle]).as_quat(scalar_first=True)
        joints = POSE + rng.uniform(-0.1, 0.1, 16) * np.tile([max_angle, 1, 1, 30], 4)
        qpos = [rng.uniform(2, 2.3), 0, height, *quat, *joints]
        qpos = lower_into_contact(build_scene(robot, surface).compile(), qpos)
        state = PhysicsState(qpos, rng.normal(size=22) * 0.2, np.zeros(22), np.zeros((6, 3)))
        target = np.where(np.arange(16) % 4 == 3, rng.uniform(-10, 10, 16), joints)
        control = ControlInput(np.tile(target, (10, 1)), np.ones(10, bool), np.zeros((10, 3)), np.True_)
        rows.append((state, DomainParams(surface, 0.8, 0, np.zeros(2), 1), control))
    actuators = ActuatorParams.from_robot(robot, [20, 20, 20, 0] * 4, [0.5] * 16, is_velocity=[0, 0, 0, 1] * 4)
    actual = jax.jit(MjxEngine(robot, actuators).step)(*table(rows))[1]
    expected = MujocoEngine(robot, actuators).step_on_host(*table(rows))[1]
    return jax.device_get(actual), expected


def test_spherical_wheels_match_c_mujoco(tmp_path):
    actual, expected = step_both_engines(write_wheeled_go2(tmp_path, type=GEOM.mjGEOM_SPHERE, size=[0.07, 0, 0]))
    np.testing.assert_allclose(actual.qvel[:, 0], expected.qvel[:, 0], atol=3e-3)
    np.testing.assert_allclose(actual.qvel[:, -1], expected.qvel[:, -1], atol=2e-2)


def test_narrow_wheels_touch_where_their_mesh_does(robot):
    # C MuJoCo gives a mesh several contacts, at its vertices, which together are a little stiffer than one.
    actual, expected = step_both_engines(robot)
    assert (expected.foot_normal[:, 0].max(axis=1) > 0).all()
    np.testing.assert_allclose(actual.foot_normal[:, 0], expected.foot_normal[:, 0], rtol=0.1, atol=0.5)
    np.testing.assert_allclose(actual.qpos[:, -1], expected.qpos[:, -1], atol=5e-3)


@pytest.mark.parametrize("name", ["b2", "lite3", "go2w"])
def test_the_kernel_supports_published_quadrupeds(shared, name):
    assert select_engine("mjx", read_robot(shared / "robots" / name / f"{name}.xml"), "cpu") == "mjx"


def test_capsules_reach_as_far_as_the_meshes_that_they_replace(shared):
    model = read_robot(shared / "robots/lite3/lite3.xml").model
    directions, capsules = Rotation.random(200, rng=0).apply([1, 0, 0]), fit_capsules(model)
    meshes = np.flatnonzero((model.geom_type == GEOM.mjGEOM_MESH) & (model.geom_conaffinity > 0))
    assert len(meshes) == 13
    for geom in meshes:
        mesh = model.mesh(model.geom_dataid[geom])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        expected = (directions @ (model.geom_pos[geom] + vertices @ quat_to_mat(model.geom_quat[geom]).T).T).max(axis=1)
        actual = np.max([(directions @ c.ends.T).max(axis=1) + c.radius for c in capsules if c.geom == geom], axis=0)
        assert np.sqrt(np.mean((actual - expected) ** 2)) < 0.01


def test_a_shin_mesh_that_includes_the_foot_does_not_touch_before_it(shared):
    model = put_model(read_robot(shared / "robots/lite3/lite3.xml"))
    pos, radius = (x[:, np.array(model.point_links) == 3] for x in (model.leg.point_pos, model.leg.point_radius))
    dist = np.linalg.norm(pos[:, 1:] - pos[:, :1], axis=-1)
    is_near = dist < 0.05
    assert is_near.any()
    assert (dist + radius[:, 1:] < radius[:, :1])[is_near].all()


def test_the_feet_carry_the_weight_of_a_robot_whose_shin_meshes_include_them(shared):
    robot, pose = read_robot(shared / "robots/lite3/lite3.xml"), np.tile([0, -0.65, 1.3], 4)
    engine = MujocoEngine(robot, ActuatorParams.from_robot(robot, [60] * 12, [2] * 12), strikes=True)
    state = PhysicsState(np.r_[0, 0, robot.compute_base_height(pose), 1, 0, 0, 0, pose], np.zeros(18), np.zeros(18))
    control = ControlInput(np.tile(pose, (500, 1)), np.ones(500, bool), np.zeros((500, 3)), np.True_)
    trace = engine.step_on_host(*table([(state, DomainParams(TerrainParams(), 0.8, 0, np.zeros(2), 1), control)]))[1]
    assert not trace.strike.any()
    assert trace.foot_normal[0, -1].sum() == pytest.approx(9.81 * robot.mass, rel=0.01)


def test_a_retracted_shin_ignores_the_default_mesh_scale(tmp_path):
    spec = mujoco.MjSpec.from_file(str(DATA_DIRECTORY / "resources/go2/go2.xml"))
    spec.default.mesh.scale = [0.001] * 3
    corners = np.array(list(itertools.product([-15, 15], [-15, 15], [-225, 0])))  # [mm]
    spec.add_mesh(name="shin", uservert=corners.ravel(), scale=[0.001] * 3)
    spec.body("FL_calf").add_geom(type=GEOM.mjGEOM_MESH, meshname="shin", mass=0)
    (tmp_path / "robot.xml").write_text(spec.to_xml())
    model = read_robot(tmp_path / "robot.xml").model
    original, retracted = np.flatnonzero(model.geom_type == GEOM.mjGEOM_MESH)
    assert (model.geom_contype[original], model.geom_contype[retracted]) == (0, 1)
    assert model.geom_rbound[retracted] == pytest.approx(model.geom_rbound[original], rel=0.15)
