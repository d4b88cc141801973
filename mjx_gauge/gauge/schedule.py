"""The inputs of a rollout: a plan of the episodes to run, and a recorder that selects what to keep of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import flax.struct
import jax
import numpy as np

from mjx_gauge.gauge.episode import Episode, Status, table
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.world.terrain import LEVELS, TerrainParams


class LevelTerrainTable(NamedTuple):
    """The terrain of the episodes that wait for a search, for each level that the search may find."""

    search: jax.Array  # (rows,) int32: the search that an episode waits for, or -1. It is not run at level 0.
    surface: TerrainParams  # of (searches, levels) arrays
    spawn: jax.Array  # (searches, levels, 3) [m]; world frame


class PlanLayout(NamedTuple):
    """The episode indices of each section of a plan."""

    search: slice  # run as bisection needs them; reshapes to `Plan.search_shape`
    quality: slice  # run once each
    diagnostic: slice  # run once each to test the contract, and not scored


@flax.struct.dataclass
class Plan:
    """A table of episodes, in the sections of `PlanLayout`.

    Attributes:
        episodes: From `table`, with an episode in each row.
        level_terrains: For quality episodes that run at the level that a search finds.
        unpadded_rows: () int32. Episodes from this index on are not run, unless they are in the search section.
        searches: The number of bisections.
        seeds: The number of episodes that decide each level of a bisection.
        diagnostic_episode_count: The length of the last section.
    """

    episodes: Episode
    level_terrains: LevelTerrainTable | None = None
    unpadded_rows: Any = None
    searches: int = flax.struct.field(pytree_node=False, default=0)
    seeds: int = flax.struct.field(pytree_node=False, default=1)
    diagnostic_episode_count: int = flax.struct.field(pytree_node=False, default=0)

    @property
    def rows(self) -> int:
        """The number of episodes."""
        return len(self.episodes.key)

    @property
    def search_shape(self) -> tuple[int, int, int]:
        return self.searches, LEVELS, self.seeds

    @property
    def search_episode_count(self) -> int:
        return self.searches * LEVELS * self.seeds

    @property
    def layout(self) -> PlanLayout:
        start, stop = self.search_episode_count, self.rows - self.diagnostic_episode_count
        return PlanLayout(search=slice(0, start), quality=slice(start, stop), diagnostic=slice(stop, self.rows))


class Recorder(Protocol):
    """Selects what to keep of each episode. It is hashable by value, and its methods are traced.

    With the attribute `reads_details = False`, its frames have no observation and only the last substep.
    """

    def blank(self, plan: Plan, frame: Frame) -> Any:
        """Create the records before any step.

        Args:
            plan: The plan that will run.
            frame: The shapes and dtypes of one environment's frame.

        Returns:
            Any pytree of arrays.
        """
        ...

    def record(self, plan: Plan, records: Any, rows: jax.Array, frames: Frame) -> Any:
        """Add one chunk of control steps to `records`.

        Args:
            plan: The plan that is running.
            records: The records so far.
            rows: (steps, num_envs) each frame's episode index; `plan.rows`, which is out of range, if it is not live.
            frames: With the leading axes (steps, num_envs).

        Returns:
            The updated records.
        """
        ...

    def passed(self, status: jax.Array, records: Any) -> jax.Array:
        """Decide which episodes count towards passing their level. Only a plan with searches uses this.

        Args:
            status: (rows,) each episode's Status.
            records: The records so far.

        Returns:
            (rows,) bool, which is read where an episode has ended. By default, whether it reached its target.
        """
        return status == Status.REACHED


def make_padded_plan(episodes: Sequence[Episode], row_count: int) -> Plan:
    """Create a plan without searches. Plans of one size share a compiled scheduler.

    Args:
        episodes: The episodes to run; at least one.
        row_count: The size to pad the table to, with rows that are not run.

    Returns:
        The plan, whose first rows are `episodes`.
    """
    indices = np.minimum(np.arange(max(row_count, len(episodes))), len(episodes) - 1)
    return Plan(jax.tree.map(lambda x: x[indices], table(episodes)), unpadded_rows=np.int32(len(episodes)))
