"""Each metric against a hand-computed value."""

import numpy as np
import pytest

from mjx_gauge.gauge.metrics import MetricScales, Sample, compute_metrics
from mjx_gauge.results.weighting import METRICS
from mjx_gauge.world.robot import load_robot

GO2 = load_robot("go2")
SCALES = MetricScales.from_robot(GO2, np.array(GO2.standing_pose))
MIDDLE = SCALES.joint_range.mean(axis=1)
PERFECT = Sample(
    command=[0.5, -0.2, 1.0],
    max_yaw_rate=2.0,
    lin_vel=[0.5, -0.2, 0],
    ang_vel=[0, 0, 1.0],
    gravity=[0, 0, -1],
    joint_pos=MIDDLE,
    joint_vel=np.zeros(12),
    torque=np.full(12, 5),
    previous_torque=np.full(12, 5),
    friction=0.5,
    foot_normal=[40, 40, 40, 40],
    foot_slide=np.zeros(4),
    force=[0, 0, 160],
    moment=np.zeros(3),
)


def compute_metrics_with(**changes):
    sample = Sample(*(np.float32(value) for value in PERFECT._replace(**changes)))
    return dict(zip(METRICS, compute_metrics(sample, SCALES).tolist(), strict=True))


def test_the_go2s_stance_is_the_protocols():
    assert SCALES.stance == pytest.approx(0.5653, abs=2e-3)


@pytest.mark.parametrize(
    ("metric", "changes", "expected"),
    [
        ("lin_vel_err", {"lin_vel": [0.8, -0.2, 0.4]}, 1 - 0.5 / 2**0.5),
        ("lin_vel_err", {"lin_vel": [5, 0, 0]}, 0),
        ("ang_vel_err", {"ang_vel": [0.3, 0, 0.6]}, 0.75),
        ("ang_vel_err", {"ang_vel": [0.3, 0, 0.6], "max_yaw_rate": 1.5}, 2 / 3),
        ("dof_limits", {"joint_pos": MIDDLE + np.eye(12)[0] * 1.0472}, 1 - 0.3 / 8**0.5),
        ("dof_limits", {"joint_pos": MIDDLE + np.tile([0.41, -0.41, 0.9], 4)}, 1),  # calves do not count
        ("dof_power", {"joint_vel": np.repeat([-8, 0, 0, 0], 3)}, 0.8),
        ("orientation_stability", {"gravity": [0.6, -0.48, -0.64]}, 0.52),
        ("torque_smoothness", {"previous_torque": np.full(12, -1)}, 0.8),
        ("zmp_margin", {"moment": [9.6, -12.8, 50]}, 1 - 0.1 / SCALES.stance),
        ("zmp_margin", {"force": [0, 0, 0]}, 1),
        ("friction_margin", {"foot_normal": [100, 40, 8, 4], "foot_slide": [25, 30, 0, 0]}, 50 / 148),
        ("friction_margin", {"foot_normal": [5, 0, 0, 0]}, 1),
    ],
)
def test_metric_has_its_closed_form_value(metric, changes, expected):
    weight = 2 if metric.endswith("vel_err") else 1
    quality = max(expected, 1e-9) ** (weight / 10)
    expected_metrics = dict.fromkeys(METRICS, 1) | {metric: expected, "quality_score": quality}
    assert compute_metrics_with(**changes) == pytest.approx(expected_metrics, abs=1e-6)
