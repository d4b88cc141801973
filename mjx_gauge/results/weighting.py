"""The names of the metrics, statistics and published columns, and their weighting by level."""

from typing import Any

NO_LEVEL = -1
QUALITY = "quality_score"
COLUMNS = {
    "tracking": ("lin_vel_err", "ang_vel_err"),
    "safety": ("dof_limits", "dof_power"),
    "quality": ("orientation_stability", "torque_smoothness", "zmp_margin", "friction_margin"),
}
COMPONENTS = tuple(metric for metrics in COLUMNS.values() for metric in metrics)  # the eight that QUALITY combines
METRICS = (*COMPONENTS, QUALITY)  # in the order of every metric axis
STATISTICS = {"mean": 1, "mean@25": 4, "mean@50": 2}  # each is the mean of the lowest 1 / n of the samples


def count_required_passes(seed_count: int) -> int:
    """Count the episodes that must reach the target for a level to be passed.

    Args:
        seed_count: The number of search seeds.

    Returns:
        80 % of it, rounded up.
    """
    return -(-4 * seed_count // 5)


def weight_by_level(value: Any, level: Any) -> Any:
    """Weight a metric so that a higher level outweighs a large difference in quality.

    Args:
        value: A metric in [0, 1]: a number, or a NumPy or JAX array.
        level: An integer or an array that broadcasts with `value`.

    Returns:
        `value` at NO_LEVEL, 0 at level 0, and otherwise 0.09 (level - 1) + 0.19 value.
    """
    return (level == NO_LEVEL) * value + (level > 0) * (0.09 * (level - 1) + 0.19 * value)
