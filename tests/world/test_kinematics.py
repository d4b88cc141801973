import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_gauge.world.kinematics import compute_foot_positions, compute_kinematics
from mjx_gauge.world.robot import load_robot


@pytest.mark.parametrize("robot_name", ["go2", "go1"])
@pytest.mark.parametrize(("to_array", "tolerance"), [(np.asarray, 1e-12), (jnp.float32, 1e-6)])
def test_kinematics_match_c_mujoco(robot_name, to_array, tolerance):
    robot = load_robot(robot_name)
    joint_pos = np.random.default_rng(0).uniform(-2, 2, (2, 3, robot.nu))
    actual = compute_kinematics(robot, to_array(joint_pos))
    data = mujoco.MjData(robot.model)
    for index in np.ndindex(2, 3):
        data.qpos[:] = 0, 0, 0, 1, 0, 0, 0, *joint_pos[index]
        mujoco.mj_forward(robot.model, data)
        expected = data.xanchor[1:], [data.geom(foot).xpos for foot in robot.feet], data.body(robot.base).subtree_com
        for actual_values, expected_values in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_values[index], expected_values, rtol=0, atol=tolerance)


def test_foot_positions_trace_without_gather_or_matrix_product():
    robot = load_robot("go2")
    jaxpr = str(jax.make_jaxpr(lambda joint_pos: compute_foot_positions(robot, joint_pos))(jnp.zeros(robot.nu)))
    assert not any(primitive in jaxpr for primitive in ("gather", "dynamic_slice", "dot_general"))


def test_robot_dimensions_and_hip_indices():
    robot = load_robot("go2")
    assert (robot.nu, robot.nv, robot.nq, robot.foot_count, robot.joints_per_leg) == (12, 18, 19, 4, 3)
    assert robot.joints[robot.hip_indices] == tuple(f"{leg}_hip_joint" for leg in robot.legs)
