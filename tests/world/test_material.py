import dataclasses
import json

import jax
import mujoco
import numpy as np
import pytest

from mjx_gauge import InputError, Suite
from mjx_gauge.cli.main import main
from mjx_gauge.gauge.episode import table
from mjx_gauge.gauge.planner import make_cell_episode
from mjx_gauge.gauge.suite import list_quality_episodes
from mjx_gauge.physics.registry import make_engine
from mjx_gauge.physics.types import ControlInput, make_state
from mjx_gauge.world.material import Material, list_builtin_materials, load_material
from mjx_gauge.world.robot import load_robot

NAMES = list(list_builtin_materials())
KP, KD, STEPS, SUBSTEPS = 40.0, 1.0, 250, 10
DROP_TOL = (
    5e-4  # [m] over half a second: float32 and the solver's tolerance, well under the difference between materials
)


def make_first_episodes(suite):
    return table([make_cell_episode(suite, cell, None, list_quality_episodes(suite)[0]) for cell in suite.cells])


def make_initial_state(robot):
    """From the spawn height, sideways and forwards, so that the feet slide as well as bounce."""
    return np.array([0, 0, 0.445, 1, 0, 0, 0, *robot.standing_pose]), np.array([0.8, 0.4, *[0] * 16])


def simulate_drop_in_c_mujoco(material):
    """(STEPS, 3) the base's path, from MuJoCo alone. The material goes on the robot, since its feet have priority."""
    robot = load_robot("go2")
    spec = robot.load_spec()
    for geom in spec.geoms:
        geom.friction[0], geom.solref = material.friction.value, material.solref
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    model = spec.compile()
    data, path, limit = mujoco.MjData(model), [], np.array(robot.torque_limits)
    data.qpos[:], data.qvel[:] = make_initial_state(robot)
    for _ in range(STEPS):
        data.qfrc_applied[6:] = np.clip(KP * (robot.standing_pose - data.qpos[7:]) - KD * data.qvel[6:], -limit, limit)
        mujoco.mj_step(model, data)
        path.append(data.qpos[:3].copy())
    return np.array(path)


@pytest.mark.parametrize("engine", ["mjx", "mujoco"])
def test_drop_on_each_material_agrees_with_c_mujoco(engine):
    robot, num_envs = load_robot("go2"), len(NAMES)
    qpos, qvel = (np.tile(np.float32(x), (num_envs, 1)) for x in make_initial_state(robot))
    target = np.broadcast_to(qpos[:, None, 7:], (num_envs, SUBSTEPS, 12))
    control = ControlInput(
        target,
        np.ones((num_envs, SUBSTEPS), bool),
        np.zeros((num_envs, SUBSTEPS, 3), np.float32),
        np.ones(num_envs, bool),
    )
    domain_params = make_first_episodes(Suite(terrains="flat", materials=NAMES)).domain_params
    physics = make_engine(engine, robot, [KP] * 12, [KD] * 12)
    state = jax.vmap(lambda qpos: make_state(qpos, physics.make_warmstart()))(qpos)._replace(qvel=qvel)
    step, positions = jax.jit(physics.step), []
    for _ in range(STEPS // SUBSTEPS):
        state, outputs = step(state, domain_params, control)
        positions.append(outputs.qpos[..., :3])
    paths = np.concatenate(positions, axis=1)

    expected = np.array([simulate_drop_in_c_mujoco(load_material(name)) for name in NAMES])
    max_errors = np.abs(paths[:, None] - expected).max(axis=(2, 3))
    assert max_errors.diagonal().max() < DROP_TOL
    assert max_errors[~np.eye(num_envs, dtype=bool)].min() > 4 * DROP_TOL


def simulate_ball_drop(name):
    """Return the penetration at rest [m] and the coefficient of restitution of a ball dropped 10 cm."""
    solref = " ".join(map(str, load_material(name).solref))
    ball = f'<body pos="0 0 0.2"><freejoint/><geom size="0.1" priority="1" solref="{solref}"/></body>'
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><geom type="plane" size="0 0 1"/>{ball}</worldbody></mujoco>'
    )
    data, speeds = mujoco.MjData(model), []
    for _ in range(1500):
        mujoco.mj_step(model, data)
        speeds.append(data.qvel[2])
    return 0.1 - data.qpos[2], -max(speeds) / min(speeds)


def test_rubber_has_more_penetration_and_restitution_than_tile():
    (rubber_depth, rubber_restitution), (tile_depth, tile_restitution) = (
        simulate_ball_drop("rubber"),
        simulate_ball_drop("tile"),
    )
    assert rubber_depth > 2 * tile_depth and rubber_restitution > 1.5 * tile_restitution


def test_materials_replace_frictions():
    suite = Suite(terrains="flat", materials=["rubber", "wood", "tile"], payloads=[0, 1])
    assert suite.frictions == (0.9, 0.7, 0.5)
    assert [(cell.material.name, cell.friction, cell.payload) for cell in suite.cells[1:3]] == [
        ("rubber", 0.9, 1),
        ("wood", 0.7, 0),
    ]
    assert suite.to_dict()["materials"] == ["rubber", "wood", "tile"]
    assert Suite.quick(materials="ice").frictions == (0.05,)
    assert dataclasses.replace(suite, seeds=[4]).materials == suite.materials
    assert Suite().to_dict()["materials"] is None


@pytest.mark.parametrize("name", NAMES)
def test_builtin_material_passes_validation(name):
    assert Material.from_description(name, load_material(name).description) == load_material(name)


def test_material_changes_only_the_contact():
    wood, plain = (
        make_first_episodes(Suite(terrains="flat", **axis)) for axis in ({"materials": "wood"}, {"frictions": 0.7})
    )
    np.testing.assert_allclose(wood.domain_params.solref, [[0.02, 0.7]])
    assert not plain.domain_params.solref.any()
    jax.tree.map(np.testing.assert_array_equal, wood._replace(domain_params=None), plain._replace(domain_params=None))


def test_stored_suite_keeps_a_users_material_without_its_file(tmp_path):
    path = tmp_path / "lab.yaml"
    path.write_text("friction: {value: 0.7, source: our sled}\ntime_constant: 3e-2\ndamping_ratio: 0.8\n")
    suite = Suite(materials=["wood", path])
    path.unlink()
    assert Suite.from_dict(json.loads(json.dumps(suite.to_dict()))) == suite
    assert str(suite.materials[1]) == "lab: friction 0.7, time constant 0.03 (assumed), damping ratio 0.8 (assumed)"


def test_every_builtin_constant_has_a_source_or_a_reason():
    constants = [entry for name in NAMES for entry in load_material(name).description.values()]
    assert not any(entry.get("assumed") == "no source is given" for entry in constants)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("friction: 0.5", "lacks time_constant, damping_ratio"),
        ("{friction: 0, time_constant: 0.02, damping_ratio: 1}", "friction should be from 0.001"),
        ("{friction: 1, time_constant: 0.01, damping_ratio: 0.1}", "too stiff"),
        ("{friction: {value: 1, source: a, assumed: b}, time_constant: 0.02, damping_ratio: 1}", "both"),
    ],
)
def test_bad_material_file_is_rejected(tmp_path, text, message):
    (tmp_path / "lab.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_material(tmp_path / "lab.yaml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [("ruber", "Did you mean 'rubber'"), ("wood wood", "twice"), ("wood --frictions 0.5", "not both")],
)
def test_bad_flags_are_rejected(capsys, flags, message):
    assert main(["stress", "--materials", *flags.split()]) == 2
    assert message in capsys.readouterr().err
