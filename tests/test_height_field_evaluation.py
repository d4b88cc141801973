import dataclasses
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_gauge import Policy, Suite, evaluate
from mjx_gauge.cli.table import format_summary
from mjx_gauge.envs import Locomotion, Start
from mjx_gauge.envs.curriculum import Curriculum
from mjx_gauge.gauge import host_loop
from mjx_gauge.gauge.episode import episode
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.replay.episodes import list_episodes
from mjx_gauge.replay.recorder import record_episodes
from mjx_gauge.replay.rerun import rerun_episodes
from mjx_gauge.results.provenance import compute_run_setup
from mjx_gauge.results.schema import parse_results
from mjx_gauge.world.terrain import load_terrain
from mjx_gauge.world.terrain_height import compute_ground_height

FLOOR_HEIGHT, WALL_X = 0.5, 2.5  # [m]


def write_ledge(directory, ledge_x=WALL_X):
    """A raised floor with a ledge that is 2 cm high up to level 4, and 40 cm high from level 5."""
    np.save(directory / "ledge.npy", np.where(np.linspace(0, 5, 201) < ledge_x, 1, 1.8)[:, None] * np.ones(41))
    heights = [0.025] * 4 + [FLOOR_HEIGHT] * 6
    path = directory / "ledge.yaml"
    path.write_text(f"heightfield: {{file: ledge.npy, x: [0, 5], y: [-2, 2], height: {heights}}}\ntime_limit: 7\n")
    return path


def make_suite(terrain):
    return Suite(terrains=[terrain], frictions=0.8, seeds=0, search_seeds=0, goals="max_velocity")


@pytest.fixture(scope="module")
def terrain_path(tmp_path_factory):
    return write_ledge(tmp_path_factory.mktemp("ledge"))


@pytest.fixture(scope="module")
def results(bundled, terrain_path):
    return parse_results(evaluate(bundled[1], bundled[0], suite=make_suite(terrain_path)).to_dict())


def test_search_stops_at_the_high_ledge_and_reports_stuck(results):
    (cell,) = results.cells
    assert (cell.level, cell.probes["4"], cell.probes["5"]) == (4, ["reached"], ["stuck"])


def test_stuck_episode_replays_against_the_ledge(bundled, results):
    (record,) = [record for record in list_episodes(results) if record.level == 5]
    (recording,) = rerun_episodes(results, [record], *bundled, signals=False)
    assert (record.status, recording.status, recording.difference) == ("stuck", "stuck", "")
    x, _, z = recording.arrays["qpos"][-1, :3]
    assert WALL_X - 0.6 < x < WALL_X and FLOOR_HEIGHT + 0.15 < z < FLOOR_HEIGHT + 0.55
    # A result from before this status existed calls the same episode finished.
    (recording,) = rerun_episodes(results, [dataclasses.replace(record, status="finished")], *bundled, signals=False)
    assert recording.difference == ""


def test_other_content_does_not_recompile(bundled, results, tmp_path):
    compile_count = host_loop._compile_rollout_chunk.cache_info().misses
    suite = dataclasses.replace(make_suite(write_ledge(tmp_path, ledge_x=1.9)), level=10, spawn="level_search")
    stored = evaluate(bundled[1], bundled[0], suite=suite).to_dict()
    assert host_loop._compile_rollout_chunk.cache_info().misses == compile_count
    (cell,) = stored["cells"]
    assert cell["episodes"]["status"][1] == "stuck" and cell["episodes"]["status"][4:] == ["finished"] * 2
    assert cell["stuck"] == cell["episodes"]["status"].count("stuck")
    assert "stuck" in format_summary(stored)


def test_traced_evaluation_finds_the_same_level(bundled, results, terrain_path):
    result = jax.jit(lambda params: evaluate(params, bundled[0], suite=make_suite(terrain_path)))(bundled[1])
    assert result.levels["ledge"].item() == 4
    assert float(result.benchmark) == pytest.approx(results.scores["benchmark"], abs=0.01)


def test_run_is_identified_by_the_content_of_its_height_field(bundled, terrain_path, tmp_path):
    def get_setup(path):
        return compute_run_setup(bundled[0].contract, make_suite(path), "mjx")

    shutil.copytree(terrain_path.parent, tmp_path, dirs_exist_ok=True)
    assert get_setup(tmp_path / "ledge.yaml") == get_setup(terrain_path)
    assert get_setup(write_ledge(tmp_path, ledge_x=3)) != get_setup(terrain_path)


def test_height_scan_sees_the_ledge_on_the_mujoco_engine(terrain_path):
    scan = {"term": "height_scan", "fastest": "x", "size": [4, 0], "spacing": 1, "offset": 0}
    contract = load_contract(load_contract("go2").to_dict() | {"observations": [scan]})
    rig = Rig(Policy(lambda params, observation: jnp.zeros(12), contract), Suite().rules, engine="mujoco")
    standing = episode((), sequence(Phase(0.2)), load_terrain(terrain_path), 10, at_search_spawn=True)
    (trajectory,) = record_episodes(rig, np.float32(0), [standing], signals=True)
    base_z = trajectory.arrays["qpos"][-2, 2]
    assert FLOOR_HEIGHT + 0.15 < base_z < FLOOR_HEIGHT + 0.4
    np.testing.assert_allclose(base_z - trajectory.arrays["observation"][-1], [0.5, 0.5, 0.5, 0.5, 0.9], atol=1e-4)


def test_environments_on_different_height_fields_share_a_batch(terrain_path):
    contract = load_contract(load_contract("go2").to_dict() | {"observations": [{"term": "base_height"}]})
    env = Locomotion(contract, noise=False, engine="mujoco")
    start = Start.concatenate([Start.on(terrain, 1, level=10) for terrain in ("flat", terrain_path, "stepping_stones")])
    state = jax.jit(env.reset)(jax.random.split(jax.random.key(0), 3), start)
    step = jax.jit(env.step)
    for _ in range(20):
        state = step(state, jnp.zeros((3, 12)))
    np.testing.assert_allclose(state.physics.qpos[:, 2] - state.obs[:, 0], [0, FLOOR_HEIGHT, 0.2], atol=1e-5)
    np.testing.assert_allclose(state.obs[:, 0], state.obs[0, 0], atol=0.005)


def test_curriculum_spawns_within_the_fence_and_along_the_heading(terrain_path):
    curriculum = Curriculum(Locomotion("go2", engine="mujoco"), {terrain_path: 16, "stairs_down": 16})
    state, episodes = jax.jit(curriculum.reset)(jax.random.key(0), 10, 1.0)
    x, y, z = np.asarray(state.physics.qpos[:, :3]).T
    assert (x[:16] > 0.4).all() and (np.abs(y[:16]) < 1.6).all()
    assert (z - compute_ground_height(state.domain_params.surface, x, y) > 0.33).all()
    assert np.sign(episodes.direction[:, 0]).tolist() == [1] * 16 + [-1] * 16
