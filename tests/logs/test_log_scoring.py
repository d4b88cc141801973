import dataclasses

import jax
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.metrics import WEIGHTS, MetricScales, Sample
from mjx_gauge.logs.robot_log import RobotLog
from mjx_gauge.logs.scoring import REQUIRED_CHANNELS, score_log
from mjx_gauge.world.robot import load_robot

ROBOT = load_robot("go2")
TIME = np.arange(200) * 0.01


def make_log(**changes):
    rows = {
        "joint_pos": ROBOT.model.jnt_range[1:].mean(axis=1),
        "joint_vel": [2.0] * 12,
        "quat": [np.cos(0.05), np.sin(0.05), 0, 0],
        "ang_vel": [0, 0, 0.6],
        "lin_vel": [0.7, 0, 0],
        "command": [1.0, 0, 1.0],
        "friction": 0.5,
        "foot_normal": [80.0, 0, 0, 80],
        "foot_slide": [10.0, 0, 0, 10],
        "force": [0, 0, 160.0],
        "moment": [0.0, 0, 0],
    }
    channels = {name: np.repeat([row], len(TIME), axis=0) for name, row in rows.items()}
    channels["torque"] = np.outer(6 * TIME, np.ones(12))
    return RobotLog(joints=ROBOT.joints, time=TIME, **channels | changes)


def test_metrics_equal_their_closed_forms():
    scores = score_log(make_log(), ROBOT)
    expected = {
        "lin_vel_err": 1 - 0.3 / 2**0.5,
        "ang_vel_err": 0.8,
        "dof_limits": 1,
        "dof_power": 1 - 12 * TIME.mean() / 100,
        "orientation_stability": 1 - np.sin(0.1),
        "torque_smoothness": 1 - 0.6 / 30,
        "zmp_margin": 1,
        "friction_margin": 0.75,
    }
    assert {name: scores.metrics[name]["mean"] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert scores.metrics["dof_power"]["mean@25"] == pytest.approx(1 - 12 * TIME[150:].mean() / 100)
    assert (scores.missing, scores.falls, scores.coverage["torque_smoothness"]) == ({}, 0, 0.95)


def test_absent_channels_give_missing_metrics_and_falls_count_as_zero():
    log = make_log(lin_vel=None, foot_slide=None)
    log.quat[100:150] = [0, 1, 0, 0]
    log.command[150:] = np.nan
    scores = score_log(dataclasses.replace(log, joint_vel=np.full((200, 12), np.nan)), ROBOT)
    assert [name for name, value in scores.metrics.items() if value is None] == list(scores.missing)
    assert scores.missing == {
        "lin_vel_err": "the log has no lin_vel",
        "dof_power": "the log has no joint_vel",
        "friction_margin": "the log has no foot_slide",
        "quality_score": "it combines all eight metrics",
    }
    assert scores.metrics["ang_vel_err"]["mean"] == pytest.approx(0.8 * 100 / 150)
    assert (scores.falls, scores.metrics["dof_limits"]["mean"]) == (1, 0.75)


def test_foot_forces_of_another_robot_are_rejected():
    with pytest.raises(InputError, match="foot_slide has 2 feet, and the go2 has 4"):
        score_log(make_log(foot_slide=np.ones((200, 2))), ROBOT)


@pytest.mark.parametrize("metric", WEIGHTS, ids=lambda metric: metric.__name__)
def test_required_channels_are_those_that_the_metric_reads(metric):
    log, scales = make_log(), MetricScales.from_robot(ROBOT, ROBOT.standing_pose)
    channels = {"gravity": "quat", "previous_torque": "torque", "max_yaw_rate": None}
    sample = Sample(*(getattr(log, channels.get(field, field) or "friction")[0] for field in Sample._fields))
    jaxpr = jax.make_jaxpr(lambda sample: metric(sample, scales))(sample._replace(gravity=np.zeros(3))).jaxpr
    used = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
    fields = [field for field, variable in zip(Sample._fields, jaxpr.invars, strict=True) if id(variable) in used]
    assert {channels.get(field, field) for field in fields} - {None} == set(REQUIRED_CHANNELS[metric.__name__])
