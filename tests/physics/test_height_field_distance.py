import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import trimesh

from mjx_gauge.compiler import fuse
from mjx_gauge.physics.mjx.height_field_distance import _FACE_TOLERANCE, find_field_features, search_capsules
from mjx_gauge.physics.scene import build_scene
from mjx_gauge.world.height_field import register_height_field
from mjx_gauge.world.height_table import HeightFieldSet, bind_height_table
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TerrainParams

SAMPLE_COUNT = 256
X, Y = (1.0, 1.5), (-0.3, 0.3)
STEP = np.where(np.arange(21) > 10, 1.0, 0)[:, None] * np.ones(16)  # it rises from x = 1.25 to 1.275
NOISE = np.random.default_rng(0).random((21, 16))
FIELDS = {"step": (STEP, 0.2), "noise": (NOISE, 0.03), "spikes": (NOISE**4, 0.3)}


def make_surface(name):
    values, scale = FIELDS[name]
    return TerrainParams(field_id=float(register_height_field(values, X, Y).id), field_scale=scale)


def make_triangles(name):
    values, scale = FIELDS[name]
    grid = np.stack([*np.meshgrid(np.linspace(*X, 21), np.linspace(*Y, 16), indexing="ij"), scale * values], axis=-1)
    halves = [[grid[:-1, :-1], corner, grid[1:, 1:]] for corner in (grid[1:, :-1], grid[:-1, 1:])]
    return np.concatenate([np.stack(corners, axis=2).reshape(-1, 3, 3) for corners in halves])


def compute_reference_distances(name, points):
    triangles = make_triangles(name)
    repeated = np.repeat(points, len(triangles), axis=0)
    nearest = trimesh.triangles.closest_point(1e3 * np.tile(triangles, (len(points), 1, 1)), 1e3 * repeated) / 1e3
    offsets = (repeated - nearest).reshape(len(points), -1, 3)
    distances = np.linalg.norm(offsets, axis=2)
    return distances.min(axis=1), offsets[np.arange(len(points)), distances.argmin(axis=1)]


@functools.cache
def compile_query(function, is_fused):
    def query(table, surface, *args):
        def query_one(surface, *args):
            return function(bind_height_table(surface, table).grid, *args)

        return (fuse(query_one, name="query") if is_fused else jax.vmap(query_one))(surface, *args)

    return jax.jit(query)


def run_query(function, name, *args, is_fused=False):
    table = HeightFieldSet.from_surfaces(*map(make_surface, FIELDS)).get_device_table()
    surface = TerrainParams(*(np.full(SAMPLE_COUNT, value, np.float32) for value in make_surface(name)))
    padded = [np.resize(np.float32(arg), (SAMPLE_COUNT, *np.shape(arg)[1:])) for arg in args]
    return jax.tree.map(
        lambda x: np.asarray(x)[: len(args[0])], compile_query(function, is_fused)(table, surface, *padded)
    )


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize("is_fused", [False, True])
def test_nearest_feature_matches_brute_force(name, is_fused):
    rng = np.random.default_rng(1)
    x, y = rng.uniform([1.1, -0.2], [1.4, 0.2], (SAMPLE_COUNT, 2)).T
    grid = bind_height_table(
        make_surface(name), HeightFieldSet.from_surfaces(make_surface(name)).get_device_table()
    ).grid
    clearance, radius = rng.uniform(-0.01, 0.08, SAMPLE_COUNT), rng.uniform(0.012, 0.09, SAMPLE_COUNT)
    z = np.asarray(grid.compute_height(jnp.float32(x), jnp.float32(y))) + clearance
    first, _ = run_query(find_field_features, name, x, y, z, radius, is_fused=is_fused)

    distance, offset = compute_reference_distances(name, np.stack([x, y, z], axis=1))
    expected, is_near = np.sign(clearance) * distance, distance < radius
    assert SAMPLE_COUNT / 3 < is_near.sum() < SAMPLE_COUNT
    np.testing.assert_allclose(first.dist[is_near], expected[is_near], atol=2e-5)
    assert (first.dist[~is_near] > radius[~is_near] - 2e-5).all()
    cosine = np.sum(np.stack(first.normal, axis=1) * offset, axis=1) / expected
    assert np.mean(cosine[is_near] > 0.999) > 0.98  # two features can be equally near


@pytest.mark.parametrize("name", FIELDS)
def test_second_feature_matches_brute_force(name):
    rng, radius = np.random.default_rng(3), 0.03
    x, y = rng.uniform([1.2, -0.2], [1.3, 0.2], (SAMPLE_COUNT, 2)).T
    table = HeightFieldSet.from_surfaces(make_surface(name)).get_device_table()
    ground = bind_height_table(make_surface(name), table).grid.compute_height(jnp.float32(x), jnp.float32(y))
    points = np.stack([x, y, ground + rng.uniform(0.002, radius, SAMPLE_COUNT)], axis=1)
    first, second = run_query(find_field_features, name, *points.T, np.full(SAMPLE_COUNT, radius), is_fused=True)

    triangles = make_triangles(name)
    normals = trimesh.triangles.normals(triangles)[0]
    normals *= np.sign(normals[:, 2:])
    expected = []
    for point, first_normal in zip(points, np.stack(first.normal, axis=1), strict=True):
        distances = np.sum((point - triangles[:, 0]) * normals, axis=1)
        weights = trimesh.triangles.points_to_barycentric(triangles, point - distances[:, None] * normals)
        is_corner = (weights.min(axis=1) >= -_FACE_TOLERANCE) & (distances > 0) & (normals @ first_normal < 0.99)
        expected.append(distances[is_corner].min(initial=radius))
    assert np.sum(np.less(expected, radius)) > 10
    np.testing.assert_allclose(np.minimum(second.dist, radius), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("centre", "contact_count"),
    [
        ((1.14, 0.007, 0.012), 1),  # on level ground, over several cells
        ((1.245, 0.007, 0.1), 1),  # against the steep face
        ((1.235, 0.007, 0.015), 2),  # in the corner
        ((1.265, 0.007, 0.215), 1),  # on the top edge
        ((1.285, 0.007, 0.215), 1),  # just behind the top edge
    ],
)
def test_contacts_at_a_steep_edge_match_c_mujoco(centre, contact_count):
    spec = build_scene(load_robot("go2"), make_surface("step"))
    spec.worldbody.add_body(pos=centre, mocap=False).add_geom(name="probe", size=[0.022, 0, 0]).parent.add_freejoint()
    for key in spec.keys:
        spec.delete(key)
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos[2] = 10
    mujoco.mj_forward(model, data)
    expected = sorted((c for c in data.contact if model.geom("probe").id in c.geom), key=lambda c: c.dist)

    features = run_query(find_field_features, "step", *np.transpose([[*centre, 0.022]]))
    contacts = [feature for feature in features if feature.dist[0] < 0.022]
    assert len(contacts) == len(expected) == contact_count
    for feature, contact in zip(contacts, expected, strict=True):
        assert feature.dist[0] - 0.022 == pytest.approx(contact.dist, abs=1e-5)
        np.testing.assert_allclose(np.ravel(feature.normal), contact.frame[:3], atol=1e-3)


def test_capsule_side_finds_the_edge_between_its_ends():
    rng, radius = np.random.default_rng(2), 0.013
    angle, true_fraction = rng.uniform(0.3, 1.2, 32), rng.uniform(0.2, 0.8, 32)
    direction = np.stack([np.cos(angle), 0 * angle, np.sin(angle)], axis=1)
    edge = np.stack([np.full(32, 1.275), -0.3 + 0.04 * rng.integers(3, 12, 32), np.full(32, 0.2)], axis=1)
    nearest = edge + 0.01 * direction[:, ::-1] * [-1, 0, 1]
    start = nearest - 0.2 * true_fraction[:, None] * direction
    search = run_query(search_capsules, "step", start, start + 0.2 * direction, np.full(32, radius))
    assert (search.side_clearance == 0).all()
    np.testing.assert_allclose(search.fraction, true_fraction, atol=1e-3)
    start[:, 2] += 0.3
    search = run_query(search_capsules, "step", start, start + 0.2 * direction, np.full(32, radius))
    assert np.min([search.side_clearance, search.start_clearance, search.end_clearance]) > radius


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_diverged_position_terminates(value):
    first, _ = run_query(find_field_features, "noise", [value, 1.2], [0, 0], [0, 1], [0.02, 0.02], is_fused=True)
    assert first.dist[1] > 0.02
