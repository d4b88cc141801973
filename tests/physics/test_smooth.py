import jax
import mujoco
import numpy as np
import pytest
from mujoco import mjx

from mjx_gauge.compiler import LANE_AXIS
from mjx_gauge.errors import InputError
from mjx_gauge.physics.capsule_fit import fit_capsules, quat_to_mat
from mjx_gauge.physics.mjx.io import put_model
from mjx_gauge.physics.mjx.math import solve_block_arrow
from mjx_gauge.physics.mjx.smooth import compute_smooth_dynamics
from mjx_gauge.physics.mjx.types import Data
from mjx_gauge.world.robot import load_robot


def load_edited_robot(tmp_path, edit):
    spec = load_robot("go2").load_spec()
    edit(spec)
    spec.compile()
    (tmp_path / "dog.xml").write_text(spec.to_xml())
    (tmp_path / "dog.yaml").write_text("model: dog.xml\nstanding_pose: 0\ntorque_limits: 20\n")
    return load_robot(tmp_path / "dog.yaml")


def perturb_joints_and_masses(spec):
    """Tilted axes, joints away from their bodies' origins, reference angles and welded masses."""
    rng = np.random.default_rng(0)
    for joint in spec.joints[1:]:
        joint.axis, joint.pos, joint.ref = (
            joint.axis + rng.normal(size=3) / 4,
            rng.normal(size=3) / 100,
            rng.normal() / 5,
        )
    for body in spec.bodies[1:5]:
        body.add_body(pos=rng.normal(size=3) / 20).add_geom(size=[0.02, 0, 0], mass=0.3, contype=0, conaffinity=0)


def test_inertia_and_bias_are_those_of_mjx(tmp_path):
    robot, rng = load_edited_robot(tmp_path, perturb_joints_and_masses), np.random.default_rng(1)
    qpos, qvel = rng.normal(size=19), rng.normal(size=18) * 3
    qpos[3:7] /= np.linalg.norm(qpos[3:7])

    spec = robot.load_spec()
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    spec.option.cone, spec.option.jacobian = mujoco.mjtCone.mjCONE_PYRAMIDAL, mujoco.mjtJacobian.mjJAC_DENSE
    model = mjx.put_model(spec.compile())

    @jax.jit
    def oracle(data):
        for stage in (mjx.kinematics, mjx.com_pos, mjx.crb, mjx.com_vel, mjx.rne):
            data = stage(model, data)
        return mjx.full_m(model, data), data.qfrc_bias

    inertia, bias = oracle(mjx.make_data(model).replace(qpos=np.float32(qpos), qvel=np.float32(qvel)))
    change = np.eye(18)  # from our velocities to MuJoCo's
    change[:6, :6] = np.block([[np.zeros((3, 3)), np.eye(3)], [quat_to_mat(qpos[3:7]).T, np.zeros((3, 3))]])
    inertia, bias = change.T @ inertia @ change, change.T @ bias

    leg_qvel = np.column_stack([np.tile((change.T @ qvel)[:6], (4, 1)), qvel[6:].reshape(4, 3)])
    data = Data(np.tile(qpos[:3], (4, 1)), np.tile(qpos[3:7], (4, 1)), qpos[7:].reshape(4, 3), leg_qvel, *[None] * 3)
    actual = jax.device_get(jax.jit(jax.vmap(compute_smooth_dynamics))(put_model(robot).leg, data))
    np.testing.assert_allclose(actual.mass_matrix[:, :6, :6].sum(0), inertia[:6, :6], atol=1e-5)
    np.testing.assert_allclose([*actual.qfrc_bias[:, :6].sum(0), *actual.qfrc_bias[:, 6:].ravel()], bias, atol=5e-4)
    for leg in range(4):
        dofs = [6 + 3 * leg + k for k in range(3)]
        np.testing.assert_allclose(actual.mass_matrix[leg, 6:], inertia[np.ix_(dofs, [*range(6), *dofs])], atol=1e-6)


def test_the_arrow_solve_is_a_dense_solve():
    rng = np.random.default_rng(2)
    factors, sides = rng.normal(size=(4, 9, 20)), rng.normal(size=(4, 9))
    blocks, dense, side = factors @ factors.swapaxes(1, 2), np.zeros((18, 18)), np.zeros(18)
    for leg in range(4):
        dofs = [*range(6), *range(6 + 3 * leg, 9 + 3 * leg)]
        dense[np.ix_(dofs, dofs)] += blocks[leg]
        side[dofs] += sides[leg]
    solution = jax.jit(jax.vmap(solve_block_arrow, axis_name=LANE_AXIS))(blocks, sides)
    np.testing.assert_allclose([*solution[0, :6], *solution[:, 6:].ravel()], np.linalg.solve(dense, side), atol=1e-6)


@pytest.mark.parametrize("name", ["go2", "go1"])
def test_every_collider_has_capsules(name):
    model = load_robot(name).model
    assert {capsule.geom for capsule in fit_capsules(model)} == set(np.flatnonzero(model.geom_contype))


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda spec: setattr(spec.joints[0], "frictionloss", 0.1), "friction on the base"),
        (lambda spec: setattr(spec.joints[3], "stiffness", [2, 0, 0]), "joint springs"),
        (lambda spec: setattr(spec.geom("FL_foot"), "solref", [0.01, 1]), "feet of unequal solref"),
    ],
)
def test_the_error_for_an_unsupported_robot_names_the_mujoco_engine(tmp_path, edit, reason):
    with pytest.raises(InputError, match=f"{reason}.*--engine mujoco"):
        put_model(load_edited_robot(tmp_path, edit))
