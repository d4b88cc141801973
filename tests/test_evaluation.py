import json
import runpy
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import mjx_gauge
from mjx_gauge import InputError, Policy, Suite, evaluate
from mjx_gauge.gauge import host_loop, rollout
from mjx_gauge.gauge.diagnostic_episodes import DIAGNOSTIC_EPISODE_COUNT
from mjx_gauge.gauge.planner import make_plan
from mjx_gauge.hooks import BraxCallback, TensorBoardLogger
from mjx_gauge.results.io import read_results
from tests.tensorboard_events import read_scalars

SMALL = Suite(terrains=["flat", "slope_fd"], frictions=[0.8], seeds=[0], search_seeds=[0, 1], time_limit=10)
TINY = Suite(terrains="flat", frictions=0.8, seeds=0, goals="max_velocity")
# Over one flat cell's 14 episodes, scores under other rounding differ by about 0.01.
CHAOS_TOL = 0.04


@pytest.fixture(scope="module")
def result(bundled):
    return evaluate(bundled[1], bundled[0], suite=SMALL)


def scale_params(params, factor):
    return jax.tree.map(lambda x: x * np.float32(factor), params)


def test_a_walking_policy(result, tmp_path):
    saved = read_results(result.save(tmp_path))
    flat, slope = saved["cells"]
    assert (flat["level"], flat["score"]) == (
        None,
        pytest.approx(flat["metrics"]["quality_score"]["mean@50"], abs=2e-6),
    )
    assert slope["level"] == result.levels["slope_fd"][0, 0] >= 1
    # At 1 m/s the route takes more than a third of the time limit.
    assert all(1 < pace < 3 for pace in slope["probe_paces"]["5"])
    for level, statuses in slope["probes"].items():
        assert [pace >= 1 for pace in slope["probe_paces"][level]] == [name == "reached" for name in statuses]
    quality = slope["metrics"]["quality_score"]["mean@50"]
    assert slope["score"] == pytest.approx(0.09 * (slope["level"] - 1) + 0.19 * quality, abs=2e-6)
    assert saved["scores"]["benchmark"] == pytest.approx((flat["score"] + slope["score"]) / 2, abs=2e-6)
    floats = result.to_floats("x/")
    assert (floats["x/benchmark"], floats["x/contract_suspect"]) == (float(result.benchmark), 0)
    expected = {
        f"x/metrics/{name}": (
            values["mean@50"] + 0.09 * (slope["level"] - 1) + 0.19 * slope["metrics"][name]["mean@50"]
        )
        / 2
        for name, values in flat["metrics"].items()
        if name != "quality_score"
    }
    assert {key: value for key, value in floats.items() if "/metrics/" in key} == pytest.approx(expected, abs=2e-6)
    assert flat["score"] > 0.4
    assert not saved["contract_suspect"]
    assert Suite.from_dict(saved["suite"]) == SMALL
    with pytest.raises(InputError, match="already exists"):
        result.save(tmp_path)


@pytest.mark.parametrize("options", [{"batch": 23}, {"threads": 3}])
def test_batch_and_threads_do_not_change_a_bit(bundled, result, options):
    chex.assert_trees_all_equal(evaluate(bundled[1], bundled[0], suite=SMALL, **options).cells, result.cells)


def test_a_cell_scores_the_same_by_itself_at_its_level(bundled, result):
    single_cell = Suite(terrains="slope_fd", frictions=0.8, seeds=0, level=int(result.cells.level[1]))
    assert evaluate(bundled[1], suite=single_cell).benchmark == result.scores["slope_fd"]


def test_a_result_names_the_file_only_of_its_own_weights(bundled):
    policy, params = bundled
    copy, other = (
        evaluate(scale_params(params, factor), policy, suite=TINY).to_dict()["policy"] for factor in (1, 0.9)
    )
    assert copy == {"path": str(policy.path), "sha256": policy.sha256}
    assert other == {"path": None, "sha256": None}


def test_every_episode_has_a_distinct_key():
    keys = make_plan(Suite()).episodes.key
    assert len(np.unique(keys, axis=0)) == len(keys) == Suite().episode_count + DIAGNOSTIC_EPISODE_COUNT


def test_any_grid_and_any_weights_compile_the_rollout_once(bundled, monkeypatch):
    policy, params = bundled
    chex.clear_trace_counter()
    monkeypatch.setattr(rollout, "rollout_chunk", chex.assert_max_traces(rollout.rollout_chunk, n=1))
    host_loop._compile_rollout_chunk.cache_clear()
    large_suite = Suite(
        frictions=[0.3, 1], payloads=[0, 3], seeds=0, search_seeds=0, goals="max_velocity", time_limit=0.5
    )
    first = evaluate(params, policy, suite=large_suite)
    second = evaluate(scale_params(params, 0.5), mjx_gauge.load_policy()[0], suite=TINY)
    assert host_loop._compile_rollout_chunk.cache_info().misses == 1
    assert len(set(first.cells.score[:4].tolist()) | {float(second.benchmark)}) == 5


@pytest.mark.parametrize("engine", ["mjx", "mujoco"])
def test_a_policy_that_gives_nan_diverges(bundled, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = evaluate(scale_params(bundled[1], np.nan), bundled[0], suite=SMALL, engine=engine).save(tmp_path).read_text()
    saved = json.loads(text, parse_constant=pytest.fail)
    assert [(cell["diverged"], cell["falls"], cell["score"]) for cell in saved["cells"]] == [(14, 0, 0), (3, 0, 0)]
    assert saved["cells"][1]["metrics"] is None
    assert saved["contract_suspect"]
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


def test_the_engines_agree(bundled, result):
    reference = evaluate(bundled[1], bundled[0], suite=Suite(terrains="flat", frictions=0.8, seeds=0), engine="mujoco")
    assert float(reference.benchmark) == pytest.approx(float(result.scores["flat"]), abs=CHAOS_TOL)


def test_inside_jit_scan_cond_and_vmap(bundled, result):
    policy, params = bundled

    def evaluate_stack(stack):
        scored = jax.vmap(lambda params: evaluate(params, policy, suite=SMALL))(stack)
        return scored.scores["flat"], scored.cells.level[:, 1]

    def update(stack, step):
        return stack, jax.lax.cond(step == 1, evaluate_stack, lambda _: (jnp.full(2, -1.0), jnp.full(2, -1)), stack)

    traces = []

    @jax.jit
    def train(stack):
        traces.append(stack)
        return jax.lax.scan(update, stack, jnp.arange(2))[1]

    for nan_index in (0, 1):
        factors = [np.nan if k == nan_index else 1 for k in (0, 1)]
        flat, level = train(
            jax.tree.map(lambda x, factors=factors: np.float32([x * value for value in factors]), params)
        )
        assert flat[0].tolist() == [-1, -1]
        assert (flat[1, nan_index], level[1, nan_index]) == (0, 0)
        assert float(flat[1, 1 - nan_index]) == pytest.approx(float(result.scores["flat"]), abs=CHAOS_TOL)
        assert abs(level[1, 1 - nan_index] - result.cells.level[1]) <= 1
    assert len(traces) == 1


def test_under_jit_with_constant_weights_nothing_runs_while_tracing(bundled):
    jaxpr = jax.make_jaxpr(lambda: evaluate(bundled[1], suite=TINY).benchmark)()
    assert "while" in str(jaxpr.pretty_print(source_info=False))


def test_linen_nnx_plain_and_recurrent_networks_with_one_set_of_weights_agree():
    kernel = np.float32(np.random.default_rng(0).normal(size=(45, 12)) / 10)
    linear = nnx.Linear(45, 12, use_bias=False, rngs=nnx.Rngs(0))
    linear.kernel[...] = kernel
    policies = [
        (Policy(lambda weights, obs: obs @ weights), kernel),
        (Policy(nn.Dense(12, use_bias=False).apply), {"params": {"kernel": kernel}}),
        (Policy(linear), nnx.state(linear)),
        (Policy(lambda weights, obs, count: (obs @ weights, count + 1), carry=np.float32(0)), kernel),
    ]
    scores = [float(evaluate(params, policy, suite=TINY, engine="mujoco").benchmark) for policy, params in policies]
    assert scores[0] > 0.05
    assert scores == pytest.approx([scores[0]] * 4, abs=1e-3)


def test_global_jax_settings_do_not_change_scores(bundled, result):
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        host_loop._compile_rollout_chunk.cache_clear()
        chex.assert_trees_all_equal(evaluate(bundled[1], bundled[0], suite=SMALL).cells, result.cells)


def test_importing_changes_no_setting():
    script = """
import os, jax, mujoco
before = dict(jax.config.values), dict(os.environ)
from mjx_gauge import *
import mjx_gauge.envs, mjx_gauge.hooks
assert (dict(jax.config.values), dict(os.environ)) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Normaliser(NamedTuple):
    mean: dict


def test_the_brax_callback_logs_to_tensorboard(tmp_path):
    pytest.importorskip("tensorboardX")

    def make_policy(params, deterministic=False):
        assert deterministic
        return lambda obs, key: ((obs["state"] - params[0].mean["state"]) @ params[1], {})

    callback = BraxCallback("go2", suite=TINY, on_result=TensorBoardLogger(tmp_path), engine="mujoco")
    compiles = host_loop._compile_rollout_chunk.cache_info().misses
    for step, gain in [(0, 0.0), (500, 0.3)]:
        callback(step, make_policy, (Normaliser({"state": np.zeros(45, "f")}), np.full((45, 12), gain, "f"), None))
    assert host_loop._compile_rollout_chunk.cache_info().misses == compiles + 1

    logged = read_scalars(tmp_path, "gauge/benchmark")
    assert logged == {step: float(value.benchmark) for step, value in callback.results.items()}
    assert logged[0] != logged[500]


def test_the_example_keeps_the_best_checkpoint(bundled, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/keep_best.py"))
    assert example["keep_best"](tmp_path, example["generate_noisy_checkpoints"](bundled[1]), bundled[0], TINY) == 200
    assert [path.name for path in tmp_path.iterdir()] == ["200"]
