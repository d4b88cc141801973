"""The PD law, the torque-speed curve and the joint ranges that each protocol simulates."""

import jax
import numpy as np
import pytest
import yaml

from mjx_gauge import Suite, load_policy
from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.gauge.episode import table
from mjx_gauge.gauge.metrics import MetricScales
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.physics.actuator import ActuatorParams, compute_torque
from mjx_gauge.physics.types import ControlInput, DomainParams, make_state
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TerrainParams

GO2 = load_robot("go2")


@pytest.mark.parametrize(
    ("speed", "driving", "braking"), [(1, 20.2, 23.4), (13.5, 20.2, 23.4), (21.75, 10.1, 11.7), (30, 0, 0), (45, 0, 0)]
)
@pytest.mark.parametrize("direction", [1, -1])
def test_torque_follows_unitrees_curve(speed, driving, braking, direction):
    actuators = ActuatorParams.from_robot(GO2, [1000] * 12, [0] * 12).map_values()
    gear_ratio = np.tile([1, 1, 1.92], 4)
    for sign, expected in [(direction, driving), (-direction, braking)]:
        torque = compute_torque(np, actuators, np.full(12, sign), np.zeros(12), direction * speed / gear_ratio)
        np.testing.assert_allclose(torque, sign * expected * gear_ratio, atol=0.02)


def test_a_velocity_target_ignores_the_position():
    actuators = ActuatorParams.from_robot(GO2, [20] * 12, [0.5] * 12, is_velocity=[True] + [False] * 11).map_values()
    torque = compute_torque(np, actuators, np.full(12, 0.3), np.full(12, 0.1), np.full(12, -2.0))
    np.testing.assert_allclose(torque[:2], [0.5 * 2.3, 20 * 0.2 + 0.5 * 2])


def swing_legs_in_the_air(suite, target):
    """Return the trace of 0.2 s in which C MuJoCo drives every joint towards `target`."""
    engine = Rig(load_policy()[0], suite.rules, engine="mujoco").stepper.engine
    state = make_state(np.array([0, 0, 10, 1, 0, 0, 0, *GO2.standing_pose], np.float32))
    control = ControlInput(np.tile(target, (100, 1)), np.ones(100, bool), np.zeros((100, 3)), np.True_)
    inputs = table([(state, DomainParams(TerrainParams(), 1, 0, np.zeros(2), 1), control)])
    return jax.tree.map(lambda x: x[0], engine.step_on_host(*inputs)[1])


@pytest.mark.parametrize(
    ("options", "models_hardware"), [({}, True), ({"protocol_version": 1}, False), ({"protocol": "robogauge"}, False)]
)
def test_only_the_latest_standard_protocol_models_the_hardware(options, models_hardware):
    trace = swing_legs_in_the_air(Suite(**options), np.tile([0, 3, -2.7], 4))
    knee_speed, knee_torque = np.abs(trace.qvel[:-1, 8::3]), np.abs(trace.torque[1:, 2::3])
    assert knee_speed.max() > 15.7  # the thigh's acceleration carries the calf past its no-load speed
    assert (knee_torque[knee_speed > 15.7].max() == 0) == models_hardware
    assert (trace.qpos[-1, 8::3].min() > 2) == models_hardware


def test_dof_limits_keeps_the_models_ranges():
    assert MetricScales.from_robot(GO2, GO2.standing_pose).joint_range[1, 1] == pytest.approx(1.5708)
    np.testing.assert_allclose(GO2.apply_joint_ranges().model.joint("RL_thigh_joint").range, [-0.5236, 4.5379])


def test_a_suite_stored_without_a_version_is_version_1():
    stored = Suite().to_dict()
    assert stored.pop("protocol_version") == 2
    assert Suite.from_dict(stored) == Suite(protocol_version=1) != Suite()
    assert Suite(protocol_version=1).to_dict() == stored


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"motors": {"torque_speed_curve": {"value": {"driving_torque": 20}}}}, "no_load_speed"),
        (
            {"motors": {"torque_speed_curve": {"value": {"driving_torque": 9, "corner_speed": 8, "no_load_speed": 8}}}},
            "corner_speed 8 should be below",
        ),
        ({"joint_ranges": {"FL_thig_joint": [0, 1]}}, "FL_thigh_joint"),
        ({"joint_ranges": {"FL_thigh_joint": [1, 0]}}, "a lower and a higher angle"),
    ],
)
def test_invalid_hardware_limits_are_rejected(tmp_path, keys, message):
    model = str(DATA_DIRECTORY / "resources/go2/go2.xml")
    (tmp_path / "robot.yaml").write_text(yaml.safe_dump({"model": model, **keys}))
    with pytest.raises(InputError, match=message):
        load_robot(tmp_path)


def test_a_huge_finite_target_saturates_the_motors_and_does_not_diverge():
    huge, large = (swing_legs_in_the_air(Suite(), np.full(12, target)) for target in (1e20, 1e3))
    assert np.isfinite(huge.qpos).all()
    np.testing.assert_array_equal(huge.torque, large.torque)
