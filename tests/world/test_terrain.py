import mujoco
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.physics.scene import build_scene
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TERRAINS, Terrain, load_terrain
from mjx_gauge.world.terrain_height import compute_ground_height

RISES = [0.08, 0.11, 0.14, 0.17, 0.18, 0.19, 0.20, 0.21, 0.22, 0.23]


def compute_reference_height(name, level, x, y):
    return {
        "flat": 0 * x,
        "slope": (0.1 + 0.047 * level) * np.maximum(x - 0.8, 0),
        "stairs": (np.floor((x + 0.031) / 0.31) + 1) * RISES[level - 1],
        "obstacle": (np.floor(x) % 2) * (0.05 + 0.023 * level),
        "wave": 0.02 * level * (2 + np.sin(np.pi * x) + np.cos(0.75 * np.pi * y)),
    }[name.partition("_")[0]]


@pytest.mark.parametrize("level", [1, 4, 10])
@pytest.mark.parametrize("name", TERRAINS)
def test_both_engines_match_the_reference_height(name, level):
    x, y = np.random.default_rng(level).uniform([0.5, -4.9], [9.9, 4.9], (200, 2)).T
    surface, expected = load_terrain(name).course(level).surface, compute_reference_height(name, level, x, y)
    np.testing.assert_allclose(compute_ground_height(surface, x, y), expected, atol=1e-5)

    model = build_scene(load_robot("go2"), surface).compile()
    data = mujoco.MjData(model)
    data.qpos[2] = 100
    mujoco.mj_forward(model, data)
    drops = [
        mujoco.mj_ray(model, data, [*point, 20], [0, 0, -1.0], None, 1, -1, None) for point in zip(x, y, strict=True)
    ]
    np.testing.assert_allclose(20 - np.array(drops), expected, atol=0.003 if name == "wave" else 1e-6)  # its facets


@pytest.mark.parametrize("level", range(1, 11))
def test_spawns_and_targets(level):
    g, h = 0.1 + 0.047 * level, RISES[level - 1]
    z = [1.40, 1.85, 2.33, 2.83, 3.00, 3.17, 3.34, 3.51, 3.68, 3.85][level - 1]
    expected = {
        "slope_bd": [(0.5, 0, 0), (5, 0, 4.2 * g + 0.03), (4.8, 0, 4 * g + 0.1)],
        "wave": [(1.5, 1.25, 0), (4.55, 0, 0.075 * level - 0.1), (6.5, -2.65, 0.08 * level)],
        "stairs_bd": [(1.15, 0, 5 * h - 0.05), (4.85, 0, z), (4.5, 0, 15 * h + 0.15)],
        "obstacle": [(0.5, 2, 0), (5, 0, 0.023 * level - 0.03), (6.5, -2, 0.3)],
    }
    for name, points in expected.items():
        np.testing.assert_allclose(load_terrain(name).course(level)[1:], points, atol=1e-9)


def test_steps_beyond_the_fence_are_omitted():
    steps = {"from_x": 0, "run": 0.5, "count": 200, "rise": 0.1}
    surface = Terrain.from_description("long", {"like": "stairs_fd", "steps": steps}).course(1).surface
    model = build_scene(load_robot("go2"), surface).compile()
    assert np.sum(model.geom_bodyid == 0) == 1 + np.ceil(surface.x_max / 0.5) + 4  # the ground, steps and walls


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sped": 1}, "Did you mean 'speed'"),
        ({"ramp": {"from_x": 1, "gradient": 0.1}}, "one shape"),
        ({"steps": {"from_x": 0, "run": 0.3, "count": 30, "rise": [0.1, 0.2]}}, "each of the 10 levels"),
        ({"steps": {"from_x": 0, "run": 0.01, "count": 30, "rise": 0.1}}, "steps.run should be at least"),
        ({"target": [20, 0, 0]}, "outside the fence"),
        ({"fence": {"x": [0, 2000], "y": [-5, 5]}}, r"fence.x\[1\] should be from -100 to 100"),
        ({"speed": "fast"}, "speed should be a finite number"),
    ],
)
def test_bad_description_names_the_cause(change, message):
    with pytest.raises(InputError, match=message):
        Terrain.from_description("mine", {"like": "stairs_fd", **change})


@pytest.mark.parametrize("date", ["2020-01-01", "2020-13-45"])
def test_date_is_read_as_text(date, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"like: stairs_fd\nspeed: {date}\n")
    with pytest.raises(InputError, match=f"speed should be a finite number, not the text '{date}'"):
        load_terrain(tmp_path / "mine.yaml")


def test_terrain_is_a_name_or_a_path():
    with pytest.raises(InputError, match="a name or the path of a terrain file, not None"):
        load_terrain(None)
