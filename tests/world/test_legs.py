import mujoco
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.world.geometry import compute_lowest_heights, list_colliders, make_upright_data
from mjx_gauge.world.kinematics import compute_kinematics
from mjx_gauge.world.robot import load_robot
from tests import generated_robots as models
from tests.generated_robots import write_model

HUMANOID_LEG = ("hip", "thigh", "shin", "foot", "foot")


@pytest.mark.parametrize(
    ("make_mjcf", "legs", "parts", "geom_count", "height"),
    [
        (models.make_humanoid, "L R", ("trunk",) * 3 + HUMANOID_LEG * 2, 2, 0.75),
        (models.make_wheeled_biped, "L R", ("thigh", "shin", "wheel") * 2, 1, 0.7),
        (models.make_cart, "FL FR RL RR", ("wheel",) * 4, 1, 0.1),
        (models.make_hexapod, "L1 R1 L2 R2 L3 R3", ("thigh", "shin") * 6, 1, 0.63),
        (models.make_go2_with_arm, "FL FR RL RR", ("trunk",) * 2 + ("hip", "thigh", "shin") * 4, 1, None),
    ],
)
def test_legs_feet_and_kinematics_of_other_topologies(tmp_path, make_mjcf, legs, parts, geom_count, height):
    robot = load_robot(write_model(tmp_path, make_mjcf()))
    assert (robot.legs, robot.joint_parts, robot.warnings) == (tuple(legs.split()), parts, ())
    assert set(map(len, robot.foot_geoms)) == {geom_count}
    assert height is None or robot.standing_height == pytest.approx(height)

    joint_pos = np.random.default_rng(0).uniform(-1, 1, robot.nu)
    data, actual = make_upright_data(robot.model, joint_pos), compute_kinematics(robot, joint_pos)
    expected = data.xanchor[1:], [data.geom(foot).xpos for foot in robot.feet], data.subtree_com[1]
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-9)


def test_lowest_point_of_each_shape_agrees_with_mujoco():
    shapes = ['type="sphere" size=".1"', 'size=".1 .2"', 'type="cylinder" size=".1 .2"', 'type="mesh" mesh="tetra"']
    shapes += [f'type="{shape}" size=".1 .2 .3"' for shape in ("box", "ellipsoid")]
    geoms = "".join(f'<geom {shape} euler=".3 .7 .2" pos="0 0 .1"/>' for shape in shapes)
    scene = """<asset><mesh name="tetra" vertex="0 0 0 .1 0 0 0 .2 0 0 0 .3"/></asset>
      <worldbody><geom name="plane" type="plane" size="0 0 1" pos="0 0 -1"/></worldbody>"""
    model = mujoco.MjModel.from_xml_string(models.make_model(geoms, scene))
    data, colliders = make_upright_data(model, []), list_colliders(model)
    expected = [mujoco.mj_geomDistance(model, data, model.geom("plane").id, geom, 9, None) - 1 for geom in colliders]
    assert len(colliders) == len(shapes)
    np.testing.assert_allclose(compute_lowest_heights(model, data, colliders), expected, atol=1e-6)


def test_feet_can_be_named_by_geom_or_body(tmp_path):
    write_model(
        tmp_path, models.make_humanoid().replace('<body pos=".06 0 -.04">', '<body name="toe" pos=".06 0 -.04">', 1)
    )
    (tmp_path / "robot.yaml").write_text("{model: model.xml, feet: [right_heel, right_toe, toe]}")
    assert list(map(set, load_robot(tmp_path).foot_geoms)) == [{"left_toe"}, {"right_heel", "right_toe"}]


def test_contact_pairs_give_the_feet_of_a_model_without_other_contacts(tmp_path):
    pairs = "".join(f'<pair geom1="floor" geom2="{side}_heel"/>' for side in models.SIDES)
    scene = f'<worldbody><geom name="floor" type="plane" size="0 0 1"/></worldbody><contact>{pairs}</contact></mujoco>'
    mjcf = models.make_humanoid().replace(
        '<geom type="capsule"/>', '<geom type="capsule" contype="0" conaffinity="0"/>'
    )
    assert load_robot(write_model(tmp_path, mjcf.replace("</mujoco>", scene))).feet == ("left_heel", "right_heel")


def test_hinge_outside_the_base_is_rejected(tmp_path):
    door = '<worldbody><body><joint name="door"/><geom size="1 1"/></body></worldbody></mujoco>'
    with pytest.raises(InputError, match="door is not attached to the base"):
        load_robot(write_model(tmp_path, models.make_cart().replace("</mujoco>", door)))


@pytest.mark.parametrize("base_z", [0, 1])
def test_spawn_height_follows_the_contract_and_not_the_model(tmp_path, base_z):
    folded = f'<keyframe><key qpos="0 0 .1 1 0 0 0 {"0 1.3 -2.8 " * 4}"/></keyframe></mujoco>'
    path = write_model(tmp_path, models.GO2.replace("0 0 0.445", f"0 0 {base_z}").replace("</mujoco>", folded))
    robot = load_contract({"extends": "go2", "default_pose": [0, 0.5, -1] * 4}, robot=path).robot
    assert robot.standing_pose == (0, 0.5, -1) * 4
    assert robot.spawn_height == pytest.approx(2 * 0.213 * np.cos(0.5) + 0.022 + 0.02, abs=2e-3)


@pytest.mark.parametrize("limit", [1000, 1])
def test_placeholder_torque_limit_is_reported(tmp_path, limit):
    mjcf = models.GO2.replace("-23.7 23.7", f"-{limit} {limit}").replace("-45.43 45.43", f"-{limit} {limit}")
    (warning,) = load_robot(write_model(tmp_path, mjcf)).warnings
    assert f"torque limit of {limit} N m at FL_hip_joint" in warning and "implausible" in warning
    assert load_robot(write_model(tmp_path, models.scale_go2_mass(30))).warnings == ()
