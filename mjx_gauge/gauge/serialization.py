"""Conversion of a run's arrays to the models of results.json."""

from typing import Any

import numpy as np

from mjx_gauge.gauge.episode import Status, get_status_name
from mjx_gauge.gauge.scores import CellScores
from mjx_gauge.gauge.suite import TARGET_GOAL, Cell, Suite, list_quality_episodes
from mjx_gauge.results.schema import CellResult, QualityEpisodes, RobotInfo
from mjx_gauge.results.weighting import METRICS, NO_LEVEL, STATISTICS
from mjx_gauge.world.robot import Robot


def round_values(values: Any, decimals: int = 6) -> Any:
    """Return a number or an array as Python floats with that many `decimals`."""
    return np.round(np.asarray(values, np.float64), decimals).tolist()


def serialize_robot(robot: Robot) -> RobotInfo:
    """Return the robot's identity, and the parameters that most often differ in a policy's training simulator."""
    return RobotInfo(
        name=robot.name,
        sha256=robot.sha256,
        torque_limits=round_values(robot.torque_limits),
        armature=round_values(robot.model.dof_armature[6:]),
        joint_friction=round_values(robot.model.dof_frictionloss[6:]),
        has_torque_speed_curve=robot.motors.torque_speed_curve is not None,
        **{"warnings": list(robot.warnings)} if robot.warnings else {},
    )


def serialize_cell(suite: Suite, cell: Cell, scores: CellScores) -> CellResult:
    """Convert one cell.

    Args:
        suite: The suite that was run.
        cell: One of its cells.
        scores: That cell's scores, on the host and without the cell axis.

    Returns:
        An entry of `cells` in results.json.
    """
    level, status, search_status = int(scores.level), scores.episode_status, scores.search_status
    fields: dict[str, Any] = {
        "metrics": _label_statistics(scores.seed_metrics.mean(axis=0)),
        "spreads": _label_statistics(scores.seed_metrics.std(axis=0)),
        "seed_metrics": dict(zip(METRICS, round_values(scores.seed_metrics[..., -1].T), strict=True)),
        "episodes": QualityEpisodes(
            status=list(map(get_status_name, status)),
            quality=round_values(scores.episode_quality),
            steps=scores.episode_steps.tolist(),
        ),
    }
    if level == 0:
        fields = dict.fromkeys(fields)
    tested_levels = {str(index + 1): (index, row > 0) for index, row in enumerate(search_status) if row.any()}
    if tested_levels:
        fields["probe_paces"] = {key: round_values(scores.search_pace[at], 3) for key, at in tested_levels.items()}
    if cell.material:
        fields["material"] = cell.material.name
    if TARGET_GOAL in suite.goals:
        has_target = np.array([episode_id.goal == TARGET_GOAL for episode_id in list_quality_episodes(suite)])
        fields["success"] = round_values(np.mean(status[has_target] == Status.REACHED))
    return CellResult(
        terrain=cell.terrain.name,
        friction=cell.friction,
        payload=cell.payload,
        level=None if level == NO_LEVEL else level,
        score=round_values(scores.score),
        falls=int(np.sum(status == Status.FELL)),
        stuck=int(np.sum(status == Status.STUCK)),
        diverged=int(np.sum(status == Status.DIVERGED) + np.sum(search_status == Status.DIVERGED)),
        dropped_contacts=int(scores.dropped),
        probes={key: list(map(get_status_name, search_status[at])) for key, at in tested_levels.items()},
        **fields,
    )


def _label_statistics(values: Any) -> dict[str, dict[str, float]]:
    rows = zip(METRICS, round_values(values), strict=True)
    return {metric: dict(zip(STATISTICS, row, strict=True)) for metric, row in rows}
