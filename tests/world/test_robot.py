import dataclasses
import os
import pickle
import re
import shutil

import mujoco
import numpy as np
import pytest
import yaml

from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.world.robot import load_robot

REFERENCES = {"go2": "go2_robogauge.xml", "go1": "go1_menagerie.xml"}
SIX_DIGITS = 2e-6  # the reference models print their quaternions to six digits
GO2 = (DATA_DIRECTORY / "resources/go2/go2.xml").read_text()
JOINTS = [f"{leg}_{part}_joint" for leg in ("FL", "FR", "RL", "RR") for part in ("hip", "thigh", "calf")]


def write_description(directory, mjcf=GO2, **description):
    (directory / "model.xml").write_text(mjcf)
    (directory / "mine.yaml").write_text(yaml.safe_dump({"model": "model.xml", "standing_pose": 0} | description))
    return directory / "mine.yaml"


def make_mjcf_with_actuators(attributes, kind):
    actuators = "".join(f'<{kind} joint="{joint}" {attributes}/>' for joint in JOINTS)
    bare = re.sub(r' actuatorfrcrange="[^"]*"', "", GO2)
    return bare.replace("</mujoco>", f"<actuator>{actuators}</actuator></mujoco>")


@pytest.mark.parametrize("name", REFERENCES)
def test_dynamics_and_colliders_agree_with_the_reference_model(shared, name):
    actual_model, reference_model = (
        load_robot(name).model,
        mujoco.MjModel.from_xml_path(str(shared / "reference" / REFERENCES[name])),
    )
    for field in ("jnt_range", "jnt_axis", "dof_damping", "dof_armature", "dof_frictionloss", "dof_invweight0"):
        np.testing.assert_allclose(
            getattr(actual_model, field), getattr(reference_model, field), rtol=1e-9, err_msg=field
        )
    rng = np.random.default_rng(0)
    qpos, qvel = rng.normal(size=19), rng.normal(size=18)
    qpos[3:7] /= np.linalg.norm(qpos[3:7])

    def compute_quantities(model):
        data = mujoco.MjData(model)
        data.qpos, data.qvel = qpos, qvel
        mujoco.mj_forward(model, data)
        momentum = np.zeros(18)
        mujoco.mj_mulM(model, data, momentum, qvel)
        is_collider = model.geom_contype != 0
        axes, size = data.geom_xmat.reshape(-1, 3, 3)[is_collider], model.geom_size[is_collider].copy()
        is_round = model.geom_type[is_collider] != mujoco.mjtGeom.mjGEOM_BOX
        size[is_round] = size[is_round][:, [0, 0, 1]]
        shape = np.einsum("gij,gj,gkj->gik", axes, size, axes)  # the same for all ways of writing one solid
        contact = [
            getattr(model, f"geom_{x}")[is_collider]
            for x in ("type", "condim", "priority", "margin", "solimp", "solref")
        ]
        return [momentum, data.qfrc_bias, data.geom_xpos[is_collider], shape, *contact]

    for actual, reference in zip(compute_quantities(actual_model), compute_quantities(reference_model), strict=True):
        np.testing.assert_allclose(actual, reference, atol=SIX_DIGITS)


def test_builtin_robots():
    go2, go1 = load_robot("go2"), load_robot("go1")
    assert go2.joints == tuple(JOINTS)
    assert (go2.legs, go1.legs) == (("FL", "FR", "RL", "RR"), ("FR", "FL", "RR", "RL"))
    assert go1.feet == ("FR_foot", "FL_foot", "RR_foot", "RL_foot")
    assert (go2.torque_limits, go1.torque_limits) == ((23.7, 23.7, 45.43) * 4, (23.7, 23.7, 35.55) * 4)
    assert go2.model.body_mass.sum() == pytest.approx(15.206, abs=1e-3)
    assert set(go2.model.geom_group[go2.model.geom_contype != 0]) == {3}
    assert set(go2.model.geom_group[go2.model.geom_contype == 0]) == {2}


def test_load_spec_returns_a_copy():
    load_robot("go2").load_spec().worldbody.add_geom(size=[1, 0, 0])
    assert load_robot("go2").load_spec().compile().ngeom == load_robot("go2").model.ngeom


def test_equality_follows_content(tmp_path):
    go2 = load_robot("go2")
    copy = load_robot(shutil.copytree(DATA_DIRECTORY / "resources/go2", tmp_path / "copy"))
    assert copy == go2 == pickle.loads(pickle.dumps(go2)) and hash(copy) == hash(go2) and copy.name == "copy"
    assert dataclasses.replace(go2, spawn_height=0.5) != go2
    (tmp_path / "copy/go2.xml").write_text(GO2.replace('mass="6.921"', 'mass="7"'))
    assert load_robot(tmp_path / "copy") != go2


def test_menagerie_style_model_loads_unmodified(tmp_path):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets/shell.obj").write_text(
        "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    )
    scene = f"""<compiler meshdir="assets"/><asset><mesh file="shell.obj"/></asset>
      <option timestep="0.004" integrator="implicitfast" iterations="1"><flag eulerdamp="disable"/></option>
      <worldbody><geom type="plane" size="0 0 1"/><body pos="3 0 0"><geom size="1"/></body></worldbody>
      <sensor><gyro site="imu"/></sensor>
      <keyframe><key name="home" qpos="0 0 .3 1 0 0 0 {"0 .9 -1.8 " * 4}"/></keyframe>"""
    mjcf = make_mjcf_with_actuators('kp="50" ctrlrange="-1 1" forcerange="-30 30"', "position")
    mjcf = re.sub(r'name="(.._foot|base)" ', "", mjcf).replace("</mujoco>", scene + "</mujoco>")
    mjcf = mjcf.replace(
        "<freejoint/>", '<freejoint/><site name="imu" pos=".1 0 0"/><geom class="look" type="mesh" mesh="shell"/>'
    )
    (tmp_path / "model.xml").write_text(
        mjcf.replace('<geom type="sphere" size', '<geom solimp=".015 1 .02" type="sphere" size')
    )
    (tmp_path / "robot.yaml").write_text("model: model.xml")

    robot = load_robot(tmp_path / "robot.yaml")
    model = robot.load_spec().compile()
    assert (robot.torque_limits, robot.standing_pose) == ((30,) * 12, (0, 0.9, -1.8) * 4)
    assert (robot.imu, robot.model_height, model.body(robot.base).id) == ((0.1, 0, 0), 0.445, 1)
    assert (model.nu, model.nsensor, model.nkey, model.body_geomnum[0], model.nbody, model.nmesh) == (0, 0, 0, 0, 14, 1)
    assert model.opt == load_robot("go2").model.opt and model.opt.impratio == 100
    for name in robot.feet:
        foot = model.geom(name)
        assert (foot.priority, foot.condim, foot.pos[2], foot.solimp[0]) == (1, 6, -0.213, 0.015)
        assert tuple(foot.friction[1:]) == (0.02, 0.01)


def test_feet_keep_their_own_rolling_friction_except_under_robogauge(tmp_path):
    robot = load_robot(
        write_description(tmp_path, GO2.replace('condim="6" friction="1 0.02', 'condim="4" friction="1 0.03'))
    )
    assert robot.model.geom("FL_foot").friction.tolist() == [1, 0.03, 1e-4]
    assert robot.apply_robogauge_feet().digest == load_robot("go2").digest


def test_motor_is_limited_by_its_control_range_and_gear(tmp_path):
    assert (
        load_robot(
            write_description(tmp_path, make_mjcf_with_actuators('ctrlrange="-2 2" gear="9"', "motor"))
        ).torque_limits
        == (18,) * 12
    )


def test_description_overrides_the_model(tmp_path):
    robot = load_robot(write_description(tmp_path, torque_limits=5, feet=["RR_foot", "RL_foot", "FR_foot", "FL_foot"]))
    assert (robot.torque_limits, robot.feet) == ((5,) * 12, load_robot("go2").feet)


@pytest.mark.parametrize(
    ("mjcf", "description", "message"),
    [
        (GO2.replace("<freejoint/>", ""), {}, "0 free, 12 hinge"),
        (GO2.replace('class="knee"/>', 'class="knee" type="slide"/>'), {}, "8 hinge and 4 slide"),
        (GO2.replace('group="3"', 'contype="0" conaffinity="0"'), {}, "no colliding geom"),
        (make_mjcf_with_actuators('kp="5" ctrlrange="-1 1"', "position"), {}, "no torque limit for FL_hip_joint"),
        ("<mujoco><oops/></mujoco>", {}, "MuJoCo cannot load"),
        (GO2, {"model": "gone.xml"}, "does not exist"),
        (GO2, {"spawn_hieght": 1}, "Did you mean 'spawn_height'"),
        (GO2, {"torque_limits": [1, 2, 3]}, "list of 12, but it has 3"),
        (GO2, {"feet": ["FL_foot", "FR_foot", "RL_foot", "head"]}, "last link of each leg"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)  # fmt: skip
def test_bad_robot_is_rejected_with_the_reason(tmp_path, mjcf, description, message):
    with pytest.raises(InputError, match=message):
        load_robot(write_description(tmp_path, mjcf, **description))


def test_bare_mjcf_supplies_every_default(tmp_path):
    keyframe = f'<keyframe><key qpos="0 0 .3 1 0 0 0 {"0 .9 -1.8 " * 4}"/></keyframe></mujoco>'
    (tmp_path / "dog.xml").write_text(GO2.replace("</mujoco>", keyframe))
    robot = load_robot(tmp_path / "dog.xml")
    assert robot.name == "dog"
    assert (robot.standing_pose, robot.imu) == ((0, 0.9, -1.8) * 4, (0, 0, 0))
    assert robot.standing_height == pytest.approx(2 * 0.213 * np.cos(0.9) + 0.022, abs=2e-3)
    assert robot.spawn_height == pytest.approx(robot.standing_height + 0.02)


def test_bare_mjcf_error_names_the_missing_key(tmp_path):
    (tmp_path / "dog.xml").write_text(make_mjcf_with_actuators('kp="5"', "position"))
    with pytest.raises(InputError, match=r"dog\.xml.*torque_limits"):
        load_robot(tmp_path / "dog.xml")


def test_unknown_name_lists_the_builtin_ones():
    with pytest.raises(InputError, match="go1, go2"):
        load_robot("spot")


def test_edit_to_a_nested_include_is_loaded(tmp_path):
    path = write_description(tmp_path, '<mujoco><include file="scene.xml"/></mujoco>')
    (tmp_path / "scene.xml").write_text('<mujoco><include file="go2.xml"/></mujoco>')
    (tmp_path / "go2.xml").write_text(GO2)
    before = load_robot(path)
    (tmp_path / "go2.xml").write_text(GO2.replace("-23.7 23.7", "-10.0 10.0"))
    after = load_robot(path)
    assert (before.torque_limits[0], after.torque_limits[0]) == (23.7, 10)
    assert before.sha256 != after.sha256


def test_edit_to_a_mesh_is_loaded_even_with_its_old_modification_time(tmp_path):
    mjcf = GO2.replace("</mujoco>", '<asset><mesh name="part" file="part.obj"/></asset></mujoco>')
    path, mesh_path, robots = write_description(tmp_path, mjcf), tmp_path / "part.obj", []
    for size in (1, 2):
        mesh_path.write_text(f"v 0 0 0\nv {size} 0 0\nv 0 {size} 0\nv 0 0 {size}\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
        os.utime(mesh_path, ns=(0, 0))
        robots.append(load_robot(path))
    small, large = (np.linalg.norm(robot.model.mesh_vert) for robot in robots)
    assert large == pytest.approx(2 * small)
    assert robots[0].sha256 != robots[1].sha256


def test_sha256_follows_the_content_and_not_the_path(tmp_path):
    shutil.copytree(DATA_DIRECTORY / "resources/go2", tmp_path / "renamed")
    go2 = load_robot("go2")
    assert load_robot(tmp_path / "renamed").sha256 == go2.sha256
    changes = [{}, {"torque_limits": 3}, {"spawn_height": 0.5}, {"imu": 0.1}, {"motors": {"speed_limit": 9}}]
    assert len({load_robot(write_description(tmp_path, **change)).sha256 for change in changes}) == len(changes)


def test_a_long_value_is_shortened_in_the_error():
    with pytest.raises(InputError, match=r"not \[1, 1, 1, 1, 1, 1, \.\.\.\]\.$"):
        load_robot([1] * 50_000)
