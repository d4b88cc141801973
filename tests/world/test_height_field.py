import pickle
import struct
import subprocess
import sys
import zlib

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.physics.scene import build_scene
from mjx_gauge.world.height_field import get_height_field
from mjx_gauge.world.height_field_generators import generate_stepping_stones
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import BUILTIN_TERRAINS, TERRAINS, load_terrain
from mjx_gauge.world.terrain_height import compute_ground_height

EXTENT = "x: [0, 10], y: [-3, 3]"
VALUES = np.random.default_rng(0).random((21, 13))  # at a spacing of 0.5 m
RAMP = np.linspace(0, 1, 21)[:, None] * np.ones(13)


def load_field(directory, file="field.npy", options=EXTENT, other_keys=""):
    (directory / "site.yaml").write_text(f"heightfield: {{file: {file}, {options}}}\n{other_keys}")
    return load_terrain(directory / "site.yaml")


def load_array(directory, values, *args, **kwargs):
    np.save(directory / "field.npy", values)
    return load_field(directory, "field.npy", *args, **kwargs)


def get_samples(terrain):
    return get_height_field(terrain.course(1).surface.field_id).values


def cast_rays(surface, x, y):
    model = build_scene(load_robot("go2"), surface).compile()
    data = mujoco.MjData(model)
    data.qpos[2] = 100
    mujoco.mj_forward(model, data)
    points = zip(x, y, strict=True)
    return 20 - np.array([mujoco.mj_ray(model, data, [*xy, 20], [0, 0, -1.0], None, 1, -1, None) for xy in points])


def write_16_bit_png(path, channels):
    """Write (rows, columns, channels) integers, with the Up filter, which Pillow cannot write."""
    rows = channels.astype(">u2").reshape(len(channels), -1).view(np.uint8)
    scanlines = np.pad(np.diff(rows, axis=0, prepend=np.uint8(0)), [(0, 0), (1, 0)], constant_values=2)
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels.shape[2]]
    header = struct.pack(">IIBBBBB", channels.shape[1], len(channels), 16, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(scanlines.tobytes()), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def make_site_mesh():
    """A slab of 4 m by 3 m whose top is at z = 0.1, with a box of 1 m by 1 m whose top is at z = 0.4."""
    bounds = [[0, -1, 0], [4, 2, 0.1]], [[2, 0, 0], [3, 1, 0.4]]
    return trimesh.util.concatenate([trimesh.creation.box(bounds=corners) for corners in bounds])


def test_values_are_scaled_by_height_with_index_0_along_x(tmp_path):
    terrain = load_array(tmp_path, VALUES, EXTENT + ", height: {start: 0.1, per_level: 0.05}")
    x, y = np.meshgrid(np.linspace(0, 10, 21), np.linspace(-3, 3, 13), indexing="ij")
    for level, height in [(1, 0.15), (10, 0.6)]:
        np.testing.assert_allclose(
            compute_ground_height(terrain.course(level).surface, x, y), height * VALUES, atol=1e-5
        )
    x, y = np.random.default_rng(1).uniform([0, -3], [10, 3], (100, 2)).T
    surface = terrain.course(4).surface
    np.testing.assert_allclose(compute_ground_height(surface, x, y), cast_rays(surface, x, y), atol=1e-5)


@pytest.mark.parametrize("name", sorted({*BUILTIN_TERRAINS} - {*TERRAINS}))
def test_new_builtin_has_ten_levels_on_both_engines(name):
    terrain = load_terrain(name)
    x, y = np.random.default_rng(1).uniform([0.1, -4.9], [9.9, 4.9], (100, 2)).T
    reliefs = [np.ptp(compute_ground_height(level.surface, x, y)) for level in terrain.levels]
    assert len(reliefs) == 10 and (np.diff(reliefs) > 0).all()
    for level in terrain.levels[::9]:
        np.testing.assert_allclose(
            compute_ground_height(level.surface, x, y), cast_rays(level.surface, x, y), atol=1e-4
        )
        for spawn_x, spawn_y, spawn_z in (level.search_spawn, level.quality_spawn):
            ground = compute_ground_height(level.surface, spawn_x + np.linspace(-0.25, 0.25, 11), spawn_y)
            assert -0.06 < spawn_z - ground.max() < 0.25
    assert Suite.from_dict(Suite(terrains=[name]).to_dict()).terrains == (terrain,)


def test_stairs_down_descend_along_the_heading():
    terrain = load_terrain("stairs_down")
    level = terrain.course(5)
    assert np.cos(terrain.spawn_yaw) == np.sign(level.target[0] - level.search_spawn[0]) == -1
    assert level.search_spawn[2] - level.target[2] > 1.5


def test_stones_have_their_size_and_gap():
    values = generate_stepping_stones((0, 5), (0, 5), from_x=1, size=0.4, gap=0.1, depth=0.2, variation=0.05, seed=3)
    assert (values[:41] == 0.2).all() and (values[41:44] == 0).all() and (values[61:64] == 0).all()
    edges = np.flatnonzero(np.diff(values[44] > 0))
    assert set(np.diff(edges)) == {17, 3}  # samples on a stone, and between two
    assert 0.2 < values[44:][values[44:] > 0].min() < values.max() < 0.25


def test_absent_keys_are_derived(tmp_path):
    terrain = load_array(tmp_path, RAMP, EXTENT + ", height: {per_level: 0.1}")
    level = terrain.course(10)
    assert level.surface[11:15] == (0, 10, -3, 3)
    np.testing.assert_allclose(level[1:], [(1, 0, 0.15), (5, 0, 0.55), (9, 0, 1.2)], atol=1e-6)
    assert (terrain.speed, terrain.time_limit, terrain.spawn_yaw) == (0.8, 31, 0)
    assert not load_array(tmp_path, RAMP).has_levels


def test_given_points_get_a_height_and_a_heading(tmp_path):
    terrain = load_array(
        tmp_path, RAMP, other_keys="search_spawn: [8, -2, 0]\nquality_spawn: [2, 0, 1]\ntarget: [8, 2]"
    )
    np.testing.assert_allclose(terrain.course(1)[1:], [(8, -2, 0.85), (2, 0, 1), (8, 2, 1.1)], atol=1e-6)
    assert terrain.spawn_yaw == pytest.approx(np.pi / 2)


def test_derived_spawn_avoids_an_obstacle(tmp_path):
    values = np.zeros((201, 121))
    values[99:102, 59:62] = 1
    x, y, z = load_array(tmp_path, values).course(1).quality_spawn
    assert (z, np.hypot(x - 5, y)) == (0, 0.5)


@pytest.mark.parametrize("elevation", [-3, 412])
def test_negative_or_high_values_are_shifted_to_zero(elevation, tmp_path):
    terrain = load_array(tmp_path, RAMP + elevation, other_keys=f"target: [9, 0, {elevation + 1}]")
    np.testing.assert_allclose(get_samples(terrain), RAMP, atol=1e-6)
    assert terrain.course(1).target[2] == pytest.approx(1)


@pytest.mark.parametrize("height", [0, 0.4])
def test_constant_field_is_a_plane(height, tmp_path):
    surface = load_array(tmp_path, np.full((2, 2), height)).course(1).surface
    assert cast_rays(surface, [3], [1]) == pytest.approx(height)


def test_ground_beyond_the_field_is_at_zero(tmp_path):
    terrain = load_array(tmp_path, 0.2 + RAMP, other_keys="fence: {x: [-2, 10], y: [-5, 5]}")
    surface, x, y = terrain.course(1).surface, np.array([-1.0, 5, 5]), np.array([0.1, 4.1, 0.1])
    for heights in (compute_ground_height(surface, x, y), cast_rays(surface, x, y)):
        np.testing.assert_allclose(heights, [0, 0, 0.7], atol=1e-6)


def test_fine_grid_is_resampled(tmp_path):
    values = np.add.outer(np.linspace(0, 1, 801), np.linspace(0, 0.5, 21))
    samples = get_samples(load_array(tmp_path, values, "x: [0, 4], y: [0, 2]"))
    np.testing.assert_allclose(samples, np.add.outer(np.linspace(0, 1, 201), np.linspace(0, 0.5, 21)), atol=1e-6)


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x[..., None], lambda x: x.astype(np.int16)]
)
def test_array_layout_does_not_matter(convert, tmp_path):
    values = np.round(5 * VALUES)
    np.testing.assert_array_equal(get_samples(load_array(tmp_path, convert(values))), values)


def test_missing_samples_take_the_nearest_value(tmp_path):
    values = RAMP.copy()
    values[-3:] = np.nan
    np.testing.assert_allclose(get_samples(load_array(tmp_path, values)), np.minimum(RAMP, 0.85), atol=1e-6)
    pixels = np.dstack([np.round(200 * RAMP.T), 255 * np.isfinite(values.T)])
    Image.fromarray(np.uint8(pixels)).save(tmp_path / "field.png")
    samples = get_samples(load_field(tmp_path, "field.png"))
    np.testing.assert_allclose(samples, np.minimum(RAMP, 0.85) * 200 / 255, atol=1e-6)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_8_bit_png_is_a_top_view(mode, tmp_path):
    values = np.uint8(255 * VALUES)
    Image.fromarray(values.T[::-1]).convert(mode).save(tmp_path / "field.PNG")
    np.testing.assert_array_equal(get_samples(load_field(tmp_path, "field.PNG")), values / np.float32(255))


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_16_bit_png_keeps_its_precision(channel_count, tmp_path):
    values = np.uint16(65535 * VALUES)
    channels = np.repeat(values.T[::-1, :, None], channel_count, axis=2)
    if channel_count % 2 == 0:
        channels[..., -1] = 65535
    write_16_bit_png(tmp_path / "field.png", channels)
    np.testing.assert_array_equal(get_samples(load_field(tmp_path, "field.png")), values / np.float32(65535))


def test_colour_png_gives_its_luminance(tmp_path):
    image = Image.fromarray(np.random.default_rng(2).integers(256, size=(13, 21, 3), dtype=np.uint8))
    image.save(tmp_path / "field.png")
    expected = np.asarray(image.convert("L"))[::-1].T / 255
    np.testing.assert_allclose(get_samples(load_field(tmp_path, "field.png")), expected, atol=0.51 / 255)


@pytest.mark.parametrize(
    ("file", "file_type", "options"),
    [
        ("site.stl", "stl", ""),
        ("site.STL", "stl_ascii", ""),
        ("site.ply", "ply", "scale: 0.001"),
        ("site.obj", "obj", "up: y"),
    ],
)
def test_mesh_gives_its_top_surface(file, file_type, options, tmp_path):
    mesh = make_site_mesh()
    if "scale" in options:
        mesh.apply_scale(1000)
    if "up" in options:
        mesh.apply_transform(trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0]))
    mesh.export(tmp_path / file, file_type)
    if options:
        with pytest.raises(InputError, match=f"`{options.partition(':')[0]}"):
            load_field(tmp_path, file, "")
    surface = load_field(tmp_path, file, options).course(1).surface
    np.testing.assert_allclose(surface[11:15], [0, 4, -1, 2], atol=1e-6)
    x, y = np.array([[0.01, -0.99], [2.03, 0.03], [2.97, 0.97], [1.96, 0.5], [2.5, -0.5], [3.99, 1.99]]).T
    np.testing.assert_allclose(compute_ground_height(surface, x, y), [0.1, 0.4, 0.4, 0.1, 0.1, 0.1], atol=1e-5)


@pytest.mark.parametrize(("has_faces", "tolerance"), [(True, 1e-6), (False, 0.03)])
def test_irregular_scan_of_a_plane(has_faces, tolerance, tmp_path):
    from scipy.spatial import Delaunay

    xy = np.vstack([np.random.default_rng(0).uniform(0, 2, (5000, 2)), [[0, 0], [0, 2], [2, 0], [2, 2]]])
    vertices = np.column_stack([xy, xy @ [0.2, 0.1]])
    scan = trimesh.Trimesh(vertices, Delaunay(xy).simplices) if has_faces else trimesh.PointCloud(vertices)
    scan.export(tmp_path / "scan.ply")
    expected = np.add.outer(np.linspace(0, 0.4, 81), np.linspace(0, 0.2, 81))
    np.testing.assert_allclose(get_samples(load_field(tmp_path, "scan.ply", "")), expected, atol=tolerance)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig"])
def test_obj_with_materials_quads_and_a_non_ascii_comment(encoding, tmp_path):
    corners = "v 0 0 0\r\nv 2 0 0\r\nv 2 2 1\r\nv 0 2 1\r\nvt 0 0\r\n"
    text = f"{corners}# Gel\xe4nde\r\nmtllib absent.mtl\r\no ground\r\nusemtl soil\r\nf 1/1 2/1 3/1 4/1\r\n"
    (tmp_path / "site.obj").write_bytes(text.encode(encoding))
    np.testing.assert_allclose(get_samples(load_field(tmp_path, "site.obj", ""))[7], np.linspace(0, 1, 81), atol=1e-6)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.array([{}, {}], object), EXTENT, "not a .npy file of numbers"),
        (np.zeros(9), EXTENT, r"2-D grid .* shape is \(9,\)"),
        (np.zeros((4, 4, 3)), EXTENT, r"shape is \(4, 4, 3\)"),
        (np.zeros((4, 4), complex), EXTENT, "real numbers"),
        (np.full((4, 4), np.nan), EXTENT, "no height data"),
        (np.full((4, 4), np.inf), EXTENT, "infinity"),
        (np.where(RAMP > 0.5, -9999, 0), EXTENT, "spans 9999 m vertically"),
        (np.zeros((2100, 2100), bool), "x: [0, 50], y: [0, 50]", "limit is 4,194,304. Give a larger `resolution`"),
        (RAMP, "x: [0, 10]", "lacks y"),
        (RAMP, "x: [10, 0], y: [0, 5]", "x should increase"),
        (RAMP, EXTENT + ", up: y", "only to a mesh"),
        (RAMP, EXTENT + ", heigth: 1", "Did you mean 'height'"),
        (RAMP, EXTENT + ", height: -1", "height should be at least 0"),
    ],
)
def test_bad_array_names_the_cause(values, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_array(tmp_path, values, options)


@pytest.mark.parametrize("content", [b"", b"\x00\xff not a height field" * 9])
@pytest.mark.parametrize("file", ["a.npy", "a.png", "a.stl", "a.obj", "a.ply", "a.tif"])
def test_damaged_file_is_named(file, content, tmp_path):
    with pytest.raises(InputError, match=file):
        load_field(tmp_path, file)
    (tmp_path / file).write_bytes(content)
    with pytest.raises(InputError, match=file):
        load_field(tmp_path, file)


def test_array_given_as_a_terrain_is_explained():
    with pytest.raises(InputError, match=r"Name it in a \.yaml file"):
        load_terrain("rubble.npy")


def test_stored_suite_is_tied_to_the_files_content(tmp_path):
    terrain = load_array(tmp_path, RAMP)
    stored = Suite(terrains=[terrain]).to_dict()
    assert Suite.from_dict(stored).terrains == (terrain,)
    assert load_array(tmp_path, VALUES) != terrain
    with pytest.raises(InputError, match=r"field\.npy has changed"):
        Suite.from_dict(stored)


def test_pickled_terrain_carries_its_field_to_another_process(tmp_path):
    terrain = load_array(tmp_path, 2 * RAMP)
    code = (
        "import pickle, sys; from mjx_gauge.world.height_field import get_height_field;"
        "print(get_height_field(pickle.load(sys.stdin.buffer).levels[0].surface.field_id).values.max())"
    )
    process = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(terrain), capture_output=True, check=True)
    assert float(process.stdout) == 2


@pytest.mark.parametrize(("length", "width"), [(0.4, 10), (2, 100)])
def test_a_short_or_a_wide_wave_keeps_its_shape(tmp_path, length, width):
    (tmp_path / "ripples.yaml").write_text(
        f"like: wave\nwave: {{amplitude: 0.03, length_x: {length}, length_y: 3}}\n"
        f"fence: {{x: [0, {width}], y: [-5, 5]}}"
    )
    surface = load_terrain(tmp_path / "ripples.yaml").course(1).surface
    assert bool(surface.field_id) == (length < 1)
    x, y = np.random.default_rng(0).uniform(1, 4, (2, 50))
    expected = 0.03 * (2 + np.sin(2 * np.pi * x / length) + np.cos(2 * np.pi * y / 3))
    np.testing.assert_allclose(compute_ground_height(surface, x, y), expected, atol=5e-4)
    model = build_scene(load_robot("go2"), surface).compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    geom = np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD)[0]
    depths = [mujoco.mj_rayHfield(model, data, geom, [*xy, 1], [0, 0, -1]) for xy in zip(x, y, strict=True)]
    np.testing.assert_allclose(1 - np.array(depths), expected, atol=5e-4)


@pytest.mark.parametrize(("length", "width", "max_amplitude"), [(0.05, 10, 0.00063), (0.1, 100, 0.0025)])
def test_a_wave_that_no_grid_resolves_is_rejected_unless_it_is_low(tmp_path, length, width, max_amplitude):
    def load_wave(amplitude):
        (tmp_path / "ripples.yaml").write_text(
            f"like: wave\nwave: {{amplitude: {amplitude}, length_x: 3, length_y: {length}}}\n"
            f"fence: {{x: [0, {width}], y: [-50, 50]}}"
        )
        return load_terrain(tmp_path / "ripples.yaml").course(1).surface

    assert load_wave(max_amplitude).wave_amplitude == max_amplitude
    with pytest.raises(InputError, match=f"ripples.yaml: wave has a length of {length} m.* below {max_amplitude} m"):
        load_wave(1.1 * max_amplitude)
