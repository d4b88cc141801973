"""The recorder and its reductions, on a scripted episode whose metrics are known."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from mjx_gauge.gauge.episode import Status, episode, table
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.schedule import Plan
from mjx_gauge.physics.registry import make_engine
from mjx_gauge.physics.types import SubstepOutputs
from mjx_gauge.risks.episode_metrics import compute_episode_metrics
from mjx_gauge.risks.recorder import StatisticsRecorder
from mjx_gauge.risks.thermal_model import compute_time_to_overheat
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import load_terrain

ROBOT = load_robot("go2")
RATING, TIME_CONSTANT = 8.0, 300.0
PLAN = Plan(table([episode((), sequence(Phase(1.5), Phase(1.5), Phase(3), Phase(2)), load_terrain("flat"))]))


@functools.cache
def make_recorder(motor_strength=1.0):
    """Return a recorder for the standard protocol, and its jitted `record`."""
    robot = dataclasses.replace(ROBOT, motor_strength=(motor_strength,) * 12)
    engine = make_engine("mujoco", robot, [20] * 12, [0.5] * 12)
    recorder = StatisticsRecorder(engine.robot, engine.actuators)
    return recorder, jax.jit(recorder.record)


def make_trajectory():
    """1 s of settling, 3 s at 1 m/s, then braking at 1 m/s^2; one entry a physics step."""
    time = np.arange(-499, 4001) * 0.002
    braking = np.clip(time - 3, 0, 1)
    qpos, qvel = np.tile([0, 0, 0, 1, 0, 0, 0, *ROBOT.standing_pose], (len(time), 1)), np.zeros((len(time), 18))
    qpos[:, 0] = np.clip(time, 0, 3) + braking - braking**2 / 2
    qpos[:, 2] = np.where(time < 3.001, 0.27 + 0.02 * np.sin(4 * np.pi * time), 0.3)
    qvel[:, 6:] = 0.3 * np.sin(10 * np.pi * time)[:, None]
    torque, strike = np.full((len(time), 12), -12.0), np.zeros((len(time), 4))
    torque[:, 1] = np.where((time > 1.001) & (time < 1.401), -23.7, 0)
    qvel[1000, 8] = -21  # beyond the knee's no-load speed, so the next substep has no torque available
    qpos[895:1005, 9] = qpos[2000:2002, 9] = -0.83  # past the knee's limit; the first spans control steps and chunks
    strike[995:1003, 3], strike[3000, 3], strike[100, 0] = 80, 200, 900  # the trunk's is while settling
    return qpos, qvel, torque, strike


def compute_metrics(qpos, qvel, torque, strike, status=Status.FINISHED, speed=0.8, motor_strength=1.0):
    recorder, record_chunk = make_recorder(motor_strength)
    clock = np.arange(-50, 400) * 0.02
    trace = SubstepOutputs(*[None] * len(SubstepOutputs._fields))._replace(
        qpos=qpos, qvel=qvel, torque=torque, strike=strike
    )
    command = np.outer(clock < 2.999, [1, 0, 0])
    frames = Frame(*[None] * len(Frame._fields))._replace(
        clock=clock,
        status=np.full(450, Status.RUNNING),
        command=command,
        lin_vel=speed * command,
        trace=jax.tree.map(lambda x: x.reshape(450, 10, -1), trace),
    )
    statistics, status = recorder.blank(PLAN, None), np.array([status])
    for start in range(0, 450, 50):
        statistics = record_chunk(
            PLAN,
            statistics,
            np.zeros((50, 1), int),
            jax.tree.map(lambda x, start=start: x[start : start + 50, None], frames),
        )
    metrics = compute_episode_metrics(PLAN.episodes.goal, status, statistics, RATING, TIME_CONSTANT)
    return jax.tree.map(lambda x: np.asarray(x[0]), metrics), bool(recorder.passed(status, statistics)[0])


def test_constant_torque_matches_the_closed_form():
    metrics, _ = compute_metrics(*make_trajectory())
    np.testing.assert_allclose(metrics.rms_torque[0], 12, rtol=1e-5)
    np.testing.assert_allclose(metrics.time_to_overheat[0], -TIME_CONSTANT * np.log(1 - (RATING / 12) ** 2), rtol=1e-4)
    assert metrics.time_to_overheat[1] == np.inf


def test_rms_torque_matches_the_integrated_thermal_model():
    def compute_heat_rate(time, heat):
        return ((30 * np.sin(4 * np.pi * time) / RATING) ** 2 - heat) / TIME_CONSTANT

    solved = solve_ivp(compute_heat_rate, (0, 50), [0], events=lambda time, heat: heat[0] - 1, max_step=0.05)
    assert compute_time_to_overheat(30 / 2**0.5, RATING, TIME_CONSTANT) == pytest.approx(solved.t_events[0][0], abs=0.1)


def test_joint_and_contact_loads_are_recorded():
    metrics, _ = compute_metrics(*make_trajectory())
    np.testing.assert_allclose(metrics.saturated_fraction, np.array([0, 0.4, 0.002, *[0] * 9]) / 8, atol=1e-5)
    assert metrics.joint_speed[2] == 21
    assert metrics.limit_hits.tolist() == [0, 0, 2, *[0] * 9]
    assert metrics.strikes.tolist() == [0, 0, 0, 2]
    assert metrics.strike_force.tolist() == [0, 0, 0, 200]


@pytest.mark.parametrize("motor_strength", [1.0, 0.8])
def test_saturation_follows_the_torque_speed_curve(motor_strength):
    qpos, qvel, torque, strike = make_trajectory()
    qvel[:, 6:], torque[:] = 0, 0
    # The Go2's hip drives with 20.2 N m and brakes with 23.4 N m up to 13.5 rad/s, and with half at 21.75 rad/s.
    for joint, speed, limit in [(0, 1, 20.2), (3, 1, -23.4), (6, 21.75, 10.1)]:
        qvel[999:1499, 6 + joint] = speed  # a substep's torque depends on the previous substep's velocity
        torque[:, joint], torque[1000:1500, joint] = 0.99 * limit * motor_strength, limit * motor_strength
    metrics, _ = compute_metrics(qpos, qvel, torque, strike, motor_strength=motor_strength)
    np.testing.assert_allclose(metrics.saturated_fraction, np.array([1, 0, 0] * 3 + [0] * 3) / 8, atol=1e-5)


def test_limit_hits_use_the_simulated_joint_ranges():
    qpos, qvel, torque, strike = make_trajectory()
    front_thigh, rear_thigh = (ROBOT.joints.index(f"{leg}_thigh_joint") for leg in ("FL", "RL"))
    qpos[1000:1010, 7 + front_thigh], qpos[1000:1010, 7 + rear_thigh] = 2.0, 4.6  # they end at 3.49 and 4.54 rad
    qpos[2000:2010, 7 + rear_thigh] = 2.0
    limit_hits = compute_metrics(qpos, qvel, torque, strike)[0].limit_hits
    assert (limit_hits[front_thigh], limit_hits[rear_thigh]) == (0, 1)


def test_height_and_stop():
    metrics, _ = compute_metrics(*make_trajectory())
    heights = (
        metrics.standing_height,
        metrics.crouch,
        metrics.max_crouch,
        metrics.height_deviation,
        metrics.height_range,
    )
    np.testing.assert_allclose(heights, [0.3, 0.03, 0.05, 0.02 / 2**0.5, 0.04], atol=5e-5)
    np.testing.assert_allclose(
        [metrics.tracking_ratio, metrics.stopping_distance, metrics.jitter], [0.8, 0.5, 0.3 / 2**0.5], 1e-4
    )
    assert metrics.settling_time == pytest.approx(0.7, abs=1e-5)  # 5 cm are left after 1 - sqrt(0.1) = 0.68 s
    assert metrics.position_error == pytest.approx(3.5)


@pytest.mark.parametrize("posture", ["on its back", "on its side", "on its belly"])
def test_a_fallen_robot_has_no_stopping_distance_and_fails(posture):
    qpos, qvel, torque, strike = make_trajectory()
    if posture == "on its side":
        qpos[-100:, 3:5] = 0.5**0.5
    if posture == "on its belly":
        strike[3000, 0] = 50
    metrics, passed = compute_metrics(
        qpos, qvel, torque, strike, Status.FELL if posture == "on its back" else Status.FINISHED
    )
    assert metrics.has_fallen and not passed and np.isnan(metrics.stopping_distance)


def test_a_margin_is_passed_only_by_following_the_command():
    assert [compute_metrics(*make_trajectory(), speed=speed)[1] for speed in (0.45, 0.55)] == [False, True]
