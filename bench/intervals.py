"""Measure the intervals' width and coverage against the exact variance of a score.

    MJX_GAUGE_SHARED=... python -m bench.intervals bundled robogauge_moe [--out DIR]

Repeated runs estimate a terrain's variance poorly, since a level may change once in twenty. So this measures many
episodes at each level, and simulates runs that draw from them with replacement. The variance of those runs is known
exactly. bench/coverage.py repeats real runs instead.
"""

import argparse
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import mjx_gauge
from bench.common import format_markdown_table
from bench.leaderboard import POLICIES, load_reference_policy
from mjx_gauge.cache import use_compilation_cache
from mjx_gauge.gauge.episode import Status, table
from mjx_gauge.gauge.pace import PaceRecords, compute_pace, record_pace
from mjx_gauge.gauge.planner import make_cell_episode
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.schedule import Plan, Recorder
from mjx_gauge.gauge.scores import score_goal
from mjx_gauge.gauge.suite import GOALS, TARGET_GOAL, QualityEpisode, Suite
from mjx_gauge.gauge.suite_recorder import SampleRecorder
from mjx_gauge.results.confidence_intervals import add_intervals
from mjx_gauge.results.level_distribution import compute_level_distribution
from mjx_gauge.results.schema import CellResult, Results
from mjx_gauge.results.weighting import COLUMNS, METRICS, count_required_passes, weight_by_level
from mjx_gauge.world.terrain import LEVELS

TERRAINS = [terrain.name for terrain in Suite().terrains if terrain.has_levels]
# Episodes at every level; at the levels that a search may test; and at those of them that it may pass.
SCREENING_SEEDS, EDGE_SEEDS, PASSABLE_SEEDS = 2, 20, 100
QUALITY_SEEDS, MIN_LEVEL_PROBABILITY = 10, 0.0005  # the quality is measured at the levels that are at least this likely
MIN_HALF_WIDTH = 0.0005  # below the printed precision, a ratio to the right half-width means nothing


class Population(NamedTuple):
    """The measured episodes of one policy."""

    paces: np.ndarray  # (cells, LEVELS, PASSABLE_SEEDS)
    quality: np.ndarray  # (cells, LEVELS, QUALITY_SEEDS) each seed's `mean@50`; NaN at unlikely levels


class WidthComparison(NamedTuple):
    """Each is (terrains + 1,), for each terrain's score and for their mean."""

    actual: np.ndarray  # the mean half-width
    expected: np.ndarray  # 1.96 standard deviations
    coverage: np.ndarray


class PaceRecorder(Recorder):
    """Records the pace of every episode of a plan."""

    reads_details = False
    record = staticmethod(record_pace)

    def blank(self, plan: Plan, frame: Any) -> PaceRecords:
        return PaceRecords(*jax.numpy.zeros((2, plan.rows)))


def measure_paces(rig: Rig, params: Any, suite: Suite) -> np.ndarray:
    """Return `Population.paces`. A level with fewer than PASSABLE_SEEDS episodes has its paces repeated."""
    cells, paces = suite.cells, np.zeros((len(suite.cells), LEVELS, PASSABLE_SEEDS))

    def run_episodes(is_selected_level: np.ndarray, start: int, stop: int) -> None:
        is_selected = is_selected_level[..., None] & np.isin(range(PASSABLE_SEEDS), range(start, stop))
        if not is_selected.any():
            return
        episodes = [
            make_cell_episode(suite, cells[cell], index + 1, QualityEpisode(seed, TARGET_GOAL, 0))
            for cell, index, seed in np.argwhere(is_selected).tolist()
        ]
        state = rig.run(params, Plan(table(episodes)), PaceRecorder()).ledger
        measured = compute_pace(state.status, state.records)
        paces[is_selected] = np.where(state.status == Status.REACHED, measured, np.minimum(measured, 0.999))
        paces[:] = np.tile(paces[..., :stop], PASSABLE_SEEDS // stop)

    run_episodes(np.ones(paces.shape[:2], bool), 0, SCREENING_SEEDS)
    has_passed, indices = paces >= 1, np.arange(LEVELS)
    first_failure = np.where(has_passed.all(-1), LEVELS, indices).min(-1, keepdims=True)
    last_pass = np.where(has_passed.any(-1), indices, -1).max(-1, keepdims=True)
    # A rare failure at one of the bisection's first levels costs several levels, and can dominate the variance.
    is_relevant = (first_failure - 2 <= indices) | np.isin(indices + 1, (5, 8)) | (indices == 1) & (first_failure < 5)
    is_relevant &= indices <= last_pass + 1
    run_episodes(is_relevant, SCREENING_SEEDS, EDGE_SEEDS)
    # With a success rate under 15 %, a level passes less than once in 400 searches.
    run_episodes(is_relevant & (np.mean(paces >= 1, -1) >= 0.15), EDGE_SEEDS, PASSABLE_SEEDS)
    return paces


def measure_quality(rig: Rig, params: Any, suite: Suite, paces: np.ndarray) -> np.ndarray:
    """Return `Population.quality`."""
    cells, quality = suite.cells, np.zeros((len(paces), LEVELS, QUALITY_SEEDS))
    is_likely = compute_distributions(paces, suite)[:, 1:] > MIN_LEVEL_PROBABILITY
    if not is_likely.any():  # the policy passes no level
        return np.full_like(quality, np.nan)
    for goal in suite.goals:
        episodes = [
            make_cell_episode(suite, cells[cell], index + 1, QualityEpisode(seed, goal, number))
            for cell, index in np.argwhere(is_likely).tolist()
            for seed, number in np.ndindex(QUALITY_SEEDS, GOALS[goal])
        ]
        plan = Plan(table(episodes))
        state = rig.run(params, plan, SampleRecorder.for_plan(plan)).ledger
        arguments = state.records, state.status, plan.episodes.goal.end[:, -1]
        by_seed = jax.tree.map(lambda x, count=GOALS[goal]: x.reshape(-1, count, *x.shape[1:]), arguments)
        statistics = jax.jit(jax.vmap(functools.partial(score_goal, suite.rules.penalises_falls)))(*by_seed).statistics
        quality[is_likely] += np.reshape(statistics[:, -1, -1], (-1, QUALITY_SEEDS)) / len(suite.goals)
    return np.where(is_likely[..., None], quality, np.nan)


def compute_distributions(paces: np.ndarray, suite: Suite) -> np.ndarray:
    """Return (cells, LEVELS + 1) the exact distribution of each cell's level."""
    return np.array([compute_level_distribution(row, len(suite.search_seeds)) for row in np.mean(paces >= 1, -1)])


def fill_quality(quality: np.ndarray) -> np.ndarray:
    """Return (cells, LEVELS + 1, QUALITY_SEEDS) the samples of the nearest measured level, for each level from 0."""
    distances = np.abs(np.arange(LEVELS + 1)[:, None] - np.arange(1, LEVELS + 1))
    nearest = np.where(np.isnan(quality[:, None, :, 0]), np.inf, distances).argmin(-1)
    return np.nan_to_num(np.take_along_axis(quality, nearest[..., None], 1))


def simulate_search(paces: np.ndarray, seed_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return the fields of a `CellResult` for a bisection that draws from one cell's `paces` (LEVELS, episodes)."""
    low, high, search, required = 0, LEVELS, {}, count_required_passes(seed_count)
    while low < high:
        level = (low + high + 1) // 2
        draws = rng.choice(paces[level - 1], seed_count)
        is_decided = (np.cumsum(draws >= 1) >= required) | (np.cumsum(draws < 1) > seed_count - required)
        search[str(level)] = draws[: is_decided.argmax() + 1]
        low, high = (level, high) if np.sum(draws >= 1) >= required else (low, level - 1)
    statuses = {level: np.where(draws >= 1, "reached", "fell") for level, draws in search.items()}
    return {"level": low, "probes": statuses, "probe_paces": search}


def simulate_run(population: Population, suite: Suite, rng: np.random.Generator) -> Results:
    """Return a run of `suite` that draws from `population`, with only its intervals and the fields that they need."""
    cells = []
    for cell, paces, quality in zip(suite.cells, population.paces, fill_quality(population.quality), strict=True):
        fields = simulate_search(paces, len(suite.search_seeds), rng)
        samples = rng.choice(quality[fields["level"]], len(suite.seeds))
        fields["score"] = weight_by_level(samples.mean(), fields["level"])
        fields["seed_metrics"] = dict.fromkeys(METRICS, samples) if fields["level"] else None
        cells.append(CellResult.model_construct(terrain=cell.terrain.name, friction=cell.friction, payload=0, **fields))
    scores = dict(zip([*TERRAINS, "benchmark"], average_cells([cell.score for cell in cells]), strict=True))
    columns = dict.fromkeys([*COLUMNS, "level"], 0.0)
    return add_intervals(Results.model_construct(cells=cells, scores=scores, columns=columns, suite=suite))


def average_cells(values: Any, power: int = 1) -> np.ndarray:
    """Return the mean of `values` (cells,) for each terrain and for all; with `power` 2, the variance of that mean."""
    return np.array([np.sum(row) / len(row) ** power for row in [*np.reshape(values, (len(TERRAINS), -1)), values]])


def compare_widths(population: Population, suite: Suite, run_count: int) -> WidthComparison:
    """Compare the intervals of `run_count` simulated runs with the exact variance of their scores."""
    rng, probabilities = np.random.default_rng(0), compute_distributions(population.paces, suite)
    scores = weight_by_level(fill_quality(population.quality), np.arange(LEVELS + 1)[:, None])
    means = np.vecdot(probabilities, scores.mean(-1))
    variances = np.vecdot(probabilities, (scores.mean(-1) - means[:, None]) ** 2 + scores.var(-1) / len(suite.seeds))
    expected, means = 1.96 * np.sqrt(average_cells(variances, 2)), average_cells(means)

    runs = [simulate_run(population, suite, rng) for _ in range(run_count)]
    low, high = np.moveaxis([list(run.intervals.scores.values()) for run in runs], -1, 0)
    actual = np.mean(high - [list(run.scores.values()) for run in runs], axis=0)  # `low` may be clipped at 0
    return WidthComparison(actual, expected, np.mean((low <= means) & (means <= high), axis=0))


def format_entry(actual: float, expected: float, coverage: float) -> str:
    """Return the ratio of the half-widths and the coverage, or only `actual` if `expected` is about 0."""
    return f"{actual / expected:.2f} ({100 * coverage:.0f} %)" if expected >= MIN_HALF_WIDTH else f"±{actual:.4f}"


def load_or_measure(name: str, suite: Suite, directory: Path, threads: int | None) -> Population:
    """Return the population of the policy `name`, from `directory` if the weights, payload and frictions match."""
    policy, params = mjx_gauge.load_policy() if name == "bundled" else load_reference_policy(name)
    path = directory / f"{name}-{policy.sha256[:8]}-{'-'.join(map(str, [*suite.payloads, *suite.frictions]))}.npz"
    if not path.exists():
        rig = Rig(policy, suite.rules, threads=threads)
        paces = measure_paces(rig, params, suite)
        np.savez(path, paces=paces, quality=measure_quality(rig, params, suite, paces))
    return Population(**np.load(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("policies", nargs="+", choices=["bundled", *POLICIES])
    parser.add_argument("--out", type=Path, default=Path("results/intervals"), help="episodes here are reused")
    parser.add_argument("--frictions", type=float, nargs="+")
    parser.add_argument("--payload", type=float, default=0.0, help="kg")
    parser.add_argument("--search-seed-count", type=int, default=5)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--threads", type=int)
    args, rows = parser.parse_args(), []
    use_compilation_cache()
    args.out.mkdir(parents=True, exist_ok=True)
    search_seeds = range(args.search_seed_count)
    suite = Suite(terrains=TERRAINS, frictions=args.frictions, payloads=[args.payload], search_seeds=search_seeds)
    for name in args.policies:
        comparison = compare_widths(load_or_measure(name, suite, args.out, args.threads), suite, args.runs)
        rows.append([f"`{name}`", *map(format_entry, *comparison)])
    print(format_markdown_table(["Policy", *TERRAINS, "mean"], rows))


if __name__ == "__main__":
    main()
