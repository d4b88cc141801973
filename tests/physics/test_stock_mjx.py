"""The stock_mjx engine against C MuJoCo, and the choice of an engine."""

import jax
import mujoco
import numpy as np
import pytest

from mjx_gauge.gauge.episode import episode, table
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.physics.registry import make_engine, select_engine
from mjx_gauge.physics.scene import build_scene
from mjx_gauge.physics.stock_mjx_engine import find_terrain_candidates
from mjx_gauge.physics.stock_mjx_model import build_stock_model
from mjx_gauge.physics.types import ControlInput, make_state
from mjx_gauge.sim.spawn import compute_spawn_position
from mjx_gauge.world.height_table import HeightFieldSet, bind_height_table
from mjx_gauge.world.robot import SPAWN_CLEARANCE, load_robot
from mjx_gauge.world.terrain import load_terrain
from tests import generated_robots as models

SUBSTEP_COUNT = 20
# A capsule biped has the same shapes in both engines, so only float32 and the solver's iteration limit differ.
QVEL_TOLERANCE, FORCE_TOLERANCE = 0.02, 0.02  # [m/s, rad/s], and a fraction of the largest force
SOLE = """<body pos="0 0 -.3"><joint name="{0}_ankle" range="-1 1"/>
  <geom size=".02" fromto="-.06 0 -.03 .1 0 -.03"/></body>"""


@pytest.fixture(scope="module")
def biped(tmp_path_factory):
    legs = (models.make_leg(side, f"0 {0.1 * sign} 0", SOLE.format(side)) for side, sign in models.SIDES.items())
    mjcf = models.make_model('<geom type="sphere" size=".1"/>' + "".join(legs))
    return load_robot(models.write_model(tmp_path_factory.mktemp("biped"), mjcf))


def test_engine_is_selected_by_robot_and_platform(biped):
    go2 = load_robot("go2")
    assert [select_engine("mjx", go2, platform) for platform in ("cpu", "gpu")] == ["mjx", "mjx"]
    assert [select_engine("mjx", biped, platform) for platform in ("cpu", "gpu")] == ["mujoco", "stock_mjx"]
    assert (select_engine("stock_mjx", go2, "cpu"), select_engine("mujoco", biped, "gpu")) == ("stock_mjx", "mujoco")


def test_wheel_is_a_sphere_of_its_radius(tmp_path):
    scene = build_stock_model(load_robot(models.write_model(tmp_path, models.make_wheeled_biped())))
    wheels = scene.point_geoms[scene.feet[: len(scene.point_geoms)] >= 0]
    np.testing.assert_allclose(scene.model.geom_size[wheels, 0], [0.1, 0.1], atol=1e-3)


def test_one_program_agrees_with_c_mujoco_on_different_terrains(biped):
    cases = [
        ("flat", None, {"payload": 3.0}),
        ("flat", None, {"friction": 0.2, "strength": 0.5, "solref": (0.05, 0.8)}),
        ("slope_fd", 5, {}),
        ("stairs_fd", 5, {}),
        ("flat", None, {}),
    ]
    rows = [episode((), sequence(Phase(1)), load_terrain(name), level, **options) for name, level, options in cases]
    positions = [compute_spawn_position(biped, row.domain_params.surface, row.spawn, 0.0) for row in rows]
    qpos = np.float32([[x, y, z - SPAWN_CLEARANCE - 0.001, 1, 0, 0, 0, *[0] * biped.nu] for x, y, z in positions])
    qpos[-1, 2:7] = 0.099, 0.5**0.5, 0, 0.5**0.5, 0  # lying on the trunk
    domain_params, shape = table(rows).domain_params, (len(rows), SUBSTEP_COUNT)
    target = np.float32(np.random.default_rng(0).uniform(0, 0.2, (len(rows), 1, biped.nu))).repeat(SUBSTEP_COUNT, 1)
    push = np.full((*shape, 3), 10, np.float32)
    inputs = make_state(qpos), domain_params, ControlInput(target, np.ones(shape, bool), push, np.ones(len(rows), bool))
    stock, reference = (make_engine(name, biped, [40] * 6, [1] * 6, strikes=True) for name in ("stock_mjx", "mujoco"))
    _, actual = jax.jit(stock.step, compiler_options={"xla_backend_optimization_level": 0})(*inputs)
    _, expected = reference.step_on_host(*jax.device_get(inputs))
    assert expected.foot_normal[:-1].max(axis=(1, 2)).min() > 10 and expected.strike[-1, :, 0].max() > 10
    np.testing.assert_allclose(actual.qvel, expected.qvel, atol=QVEL_TOLERANCE)
    # The sole on a stair's edge has two contacts 2 cm apart, whose opposed tangential forces are indeterminate.
    is_on_plane = np.array([name != "stairs_fd" for name, _, _ in cases])
    for name in ("torque", "foot_normal", "foot_slide", "force", "moment", "strike"):
        selected = is_on_plane if name == "foot_slide" else slice(None)
        values, reference_values = (getattr(trace, name)[selected] for trace in (actual, expected))
        np.testing.assert_allclose(
            values, reference_values, atol=FORCE_TOLERANCE * abs(reference_values).max(), err_msg=name
        )
    assert not actual.dropped.any()


def test_gap_to_a_height_field_agrees_with_c_mujoco(biped):
    terrain_level, scene = load_terrain("rough").course(5), build_stock_model(biped)
    surface = terrain_level.surface
    position = compute_spawn_position(biped, surface, np.float32(terrain_level.quality_spawn), 0.0)
    qpos = [*position[:2], position[2] - SPAWN_CLEARANCE - 0.004, 1, 0, 0, 0, *[0] * biped.nu]
    models_and_data = [(model, mujoco.MjData(model)) for model in (scene.model, build_scene(biped, surface).compile())]
    for model, data in models_and_data:
        data.qpos = qpos
        mujoco.mj_fwdPosition(model, data)
    (model, data), (_, reference) = models_and_data
    surface = bind_height_table(surface, HeightFieldSet.from_surfaces(surface).get_device_table())
    point_pos = np.float32(data.geom_xpos[scene.point_geoms])
    data.mocap_pos = jax.jit(lambda point_pos: find_terrain_candidates(scene, surface, point_pos).mocap_pos)(point_pos)
    mujoco.mj_fwdPosition(model, data)
    assert data.contact.dist.min() == pytest.approx(reference.contact.dist.min(), abs=1e-3)  # C's is iterative
    assert data.contact.dist.min() < -0.003
