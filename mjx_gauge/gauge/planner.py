"""A suite as a plan: the search episodes, the quality episodes, and the diagnostic episodes that test the contract."""

import functools

import jax
import numpy as np

from mjx_gauge.gauge.diagnostic_episodes import make_diagnostic_episodes
from mjx_gauge.gauge.episode import Episode, episode, table
from mjx_gauge.gauge.goals import make_protocol_goals
from mjx_gauge.gauge.schedule import LevelTerrainTable, Plan
from mjx_gauge.gauge.suite import TARGET_GOAL, Cell, QualityEpisode, Suite, list_quality_episodes
from mjx_gauge.world.terrain import LEVELS

_get_goals = functools.lru_cache(maxsize=256)(make_protocol_goals)


def make_cell_episode(suite: Suite, cell: Cell, level: int | None, episode_id: QualityEpisode) -> Episode:
    """Create one episode. It does not depend on the suite's other cells, so it can be run again alone.

    Args:
        suite: Gives the spawn and the time limit.
        cell: The terrain, friction and payload.
        level: The terrain's level; None for a terrain without levels.
        episode_id: The seed, the goal and the episode's number.

    Returns:
        One row of a plan.
    """
    has_target = episode_id.goal == TARGET_GOAL
    # A quality episode gets its terrain only once the level is known, so its random key cannot depend on the level.
    key_level = level if has_target and cell.terrain.has_levels else 0
    return episode(
        (cell.terrain.name, cell.friction, cell.payload, *episode_id, key_level),
        _get_goals(episode_id.goal, cell.terrain, level, suite.time_limit)[episode_id.episode_number],
        cell.terrain,
        level,
        friction=cell.friction,
        payload=cell.payload,
        solref=cell.material.solref if cell.material else (0.0, 0.0),
        at_search_spawn=has_target or suite.spawn == "level_search",
    )


@functools.lru_cache(maxsize=4)
def make_plan(suite: Suite) -> Plan:
    """Lay out a suite's search, quality and diagnostic episodes.

    Args:
        suite: The grid, the seeds and the goals.

    Returns:
        A plan of NumPy arrays. It is cached, so callers must not modify them.
    """

    def make_block(cell: Cell, levels: range | list[int], episode_ids: list[QualityEpisode]) -> Episode:
        return table([make_cell_episode(suite, cell, level, id_) for level in levels for id_ in episode_ids])

    levels, searched_cells = range(1, LEVELS + 1), [cell for cell in suite.cells if suite.has_search(cell.terrain)]
    search_ids = [QualityEpisode(seed, TARGET_GOAL, 0) for seed in suite.search_seeds]
    quality_ids, diagnostic_episodes = list_quality_episodes(suite), make_diagnostic_episodes()
    blocks = [
        *(make_block(cell, levels, search_ids) for cell in searched_cells),
        *(make_block(cell, [suite.level or 1], quality_ids) for cell in suite.cells),
        table(diagnostic_episodes),
    ]
    plan = Plan(
        jax.tree.map(lambda *x: np.concatenate(x), *blocks),
        searches=len(searched_cells),
        seeds=len(search_ids),
        diagnostic_episode_count=len(diagnostic_episodes),
    )
    if not searched_cells:
        return plan
    search = np.full(plan.rows, -1, np.int32)
    search[plan.layout.quality] = np.repeat(get_search_indices(suite), len(quality_ids))
    by_level = table([make_block(cell, levels, quality_ids[:1]) for cell in searched_cells])
    return plan.replace(level_terrains=LevelTerrainTable(search, by_level.domain_params.surface, by_level.spawn))  # type: ignore[attr-defined, arg-type]


def get_search_indices(suite: Suite) -> np.ndarray:
    """Return (cells,) the index of each cell's search in the plan of `suite`, or -1 if it has none."""
    is_searched = np.array([suite.has_search(cell.terrain) for cell in suite.cells])
    return np.where(is_searched, np.cumsum(is_searched) - 1, -1)
