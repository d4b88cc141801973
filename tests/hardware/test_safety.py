"""The safety state machine and the command loop, with an injected clock."""

import itertools

import numpy as np
import pytest

from mjx_gauge import InputError
from mjx_gauge.hardware import Fault, SafetyLimits
from mjx_gauge.hardware.command_loop import CommandLoop, Request
from mjx_gauge.hardware.go2_model import load_motor_limits
from mjx_gauge.hardware.low_level import BUTTONS, LYING_POSE, MotorCommand
from mjx_gauge.hardware.safety import Mode, SafetyController
from mjx_gauge.logs.unitree_messages import LOW_CMD, LOW_STATE

DT = 0.01  # [s] of a cycle; longer than on a robot, to keep the tests short
POSE = np.tile([0.0, 0.8, -1.5], 4)
TARGET = MotorCommand(POSE + 0.1, 20.0, 0.5)
POWERED_MODES = [Mode.STANDING_UP, Mode.STANDING, Mode.ACTIVE, Mode.LYING_DOWN]


class Harness:
    """A command loop on a robot whose joints follow their targets exactly."""

    def __init__(self, follows_tick=False, **limits):
        controller = SafetyController(SafetyLimits(**{"ramp_duration": 0.3} | limits), load_motor_limits())
        self.loop, self.controller = CommandLoop(controller, has_tick=True, follows_tick=follows_tick), controller
        self.now, self.commands, self.state = 100.0, [], make_state()
        self.run("wait")

    def run(self, kind=None, command=TARGET, cycles=1, *, has_state=True, tick_step=10):
        """Run cycles, each with a new request unless `kind` is None. Return the last motor commands."""
        for _ in range(cycles):
            self.now += DT
            self.state["tick"] += np.uint32(tick_step)
            states = [LOW_STATE.encode(self.state)] * has_state
            if cdr := self.loop.run_cycle(self.now, states, kind and Request(kind, self.loop.time, command)):
                message = LOW_CMD.decode(cdr)
                assert message["crc"] == LOW_CMD.compute_crc(message)
                self.commands.append(motors := message["motor_cmd"][:12])
                self.state["motor_state"]["q"][:12] = np.where(
                    motors["kp"], motors["q"], self.state["motor_state"]["q"][:12]
                )
            self.status = self.loop.pop_status(self.now)
        return self.commands[-1] if self.commands else None

    def enter(self, mode):
        self.run("stand_up", MotorCommand(POSE, 0, 0))
        while mode != Mode.STANDING_UP and self.controller.mode == Mode.STANDING_UP:
            self.run("wait")
        self.run({Mode.ACTIVE: "target", Mode.LYING_DOWN: "lie_down"}.get(mode, "wait"))
        assert self.controller.mode == mode
        return self

    def assert_damping(self, fault):
        assert (self.controller.mode, self.controller.fault) == (Mode.DAMPING, fault)
        last = self.commands[-1]
        assert not (last["kp"].any() or last["tau"].any() or last["dq"].any())
        assert (last["kd"] == 3).all()


def make_state():
    state = LOW_STATE.make_message()
    state["imu_state"]["quaternion"], state["motor_state"]["q"][:12] = (1, 0, 0, 0), LYING_POSE + 0.05
    state["motor_state"]["temperature"], state["bms_state"]["soc"], state["power_v"] = 30, 80, 29
    return state


def modify_state(state, path, index, value):
    for name in path.split("."):
        state = state[name]
    state[index] = value


def make_tilt(angle, axis):
    return [np.cos(angle / 2), *np.sin(angle / 2) * np.array(axis)]


STATE_FAULTS = [
    (Fault.TILT, "imu_state.quaternion", ..., make_tilt(1.01, [1, 0, 0])),
    (Fault.TILT, "imu_state.quaternion", ..., make_tilt(-1.01, [0, 1, 0])),
    (Fault.TILT, "imu_state.quaternion", ..., make_tilt(np.pi, [0.6, 0.8, 0])),
    (Fault.INVALID_STATE, "imu_state.quaternion", ..., 0),
    (Fault.INVALID_STATE, "imu_state.quaternion", 2, np.nan),
    (Fault.INVALID_STATE, "imu_state.gyroscope", 0, np.inf),
    (Fault.INVALID_STATE, "motor_state.dq", 11, np.nan),
    (Fault.HOT_MOTOR, "motor_state.temperature", 11, 76),
    (Fault.HOT_MOTOR, "motor_state.temperature", 0, 130 - 256),
    (Fault.LOW_BATTERY, "bms_state.soc", ..., 9),
    (Fault.LOW_BATTERY, "bms_state.soc", ..., 0),
    (Fault.STOP_BUTTON, "wireless_remote", 2, 0b1000),  # select
    (Fault.STOP_BUTTON, "wireless_remote", slice(2, 4), [0b100000, 0b10]),  # L2 and B
]


@pytest.mark.parametrize(("fault", "path", "index", "value"), STATE_FAULTS)
def test_a_bad_state_latches_damping_in_every_powered_mode(fault, path, index, value):
    for mode in POWERED_MODES:
        harness = Harness().enter(mode)
        modify_state(harness.state, path, index, value)
        harness.run("target")
        harness.assert_damping(fault)
        harness.run("stand_up")  # the cause persists
        harness.assert_damping(fault)
        harness.state = make_state()
        for kind in ("target", "lie_down", "wait"):
            harness.run(kind)
            harness.assert_damping(fault)
        harness.run("stand_up")
        assert harness.controller.mode == (Mode.DAMPING if fault == Fault.STOP_BUTTON else Mode.STANDING_UP)


@pytest.mark.parametrize(
    ("path", "index", "value"),
    [
        ("imu_state.quaternion", ..., make_tilt(0.99, [0.6, 0.8, 0])),
        ("imu_state.quaternion", ..., make_tilt(3, [0, 0, 1])),
        ("imu_state.quaternion", 0, -1),
        ("motor_state.temperature", 5, 75),
        ("motor_state.temperature", 5, -10),
        ("motor_state.temperature", 12, 100),  # not a motor of the Go2
        ("bms_state.soc", ..., 10),
        ("wireless_remote", 3, 1 << BUTTONS.index("A") - 8),
    ],
)
def test_a_state_within_the_limits_is_no_fault(path, index, value):
    harness = Harness().enter(Mode.ACTIVE)
    modify_state(harness.state, path, index, value)
    assert (harness.run("target")["kp"] == 20).all()


def test_nothing_is_sent_before_standing_up():
    harness = Harness()
    for kind in ("target", "lie_down", "wait", None):
        harness.run(kind, cycles=30, has_state=kind is not None)
    assert harness.commands == []


@pytest.mark.parametrize("mode", POWERED_MODES)
@pytest.mark.parametrize("options", [{"has_state": False}, {"tick_step": 0}], ids=["lost", "repeated"])
def test_stale_state(mode, options):
    harness, kind = Harness(state_timeout=0.095).enter(mode), "target" if mode == Mode.ACTIVE else "wait"
    assert harness.run(kind, cycles=9, **options)["kp"].all()
    harness.run(kind, **options)
    harness.assert_damping(Fault.STALE_STATE)


@pytest.mark.parametrize("mode", POWERED_MODES)
def test_missed_deadline(mode):
    harness = Harness(action_timeout=0.055, hold_timeout=0.155).enter(mode)
    assert harness.run(cycles=5 if mode == Mode.ACTIVE else 15)["kp"].all()
    harness.run("target")  # it comes too late
    harness.assert_damping(Fault.MISSED_DEADLINE)


def test_waiting_does_not_replace_a_target():
    harness = Harness().enter(Mode.ACTIVE)
    harness.run("wait", cycles=11)
    harness.assert_damping(Fault.MISSED_DEADLINE)


def test_a_late_cycle_is_a_missed_deadline():
    harness = Harness(action_timeout=10).enter(Mode.ACTIVE)
    harness.now += 0.2
    harness.run("target")
    harness.assert_damping(Fault.MISSED_DEADLINE)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("field", ["target", "kp", "kd"])
def test_non_finite_action(field, value):
    harness = Harness().enter(Mode.ACTIVE)
    harness.run("target", TARGET._replace(**{field: np.where(np.arange(12) == 7, value, getattr(TARGET, field))}))
    harness.assert_damping(Fault.NON_FINITE_ACTION)


def test_the_stop_button_counts_while_the_robot_lies_and_in_any_state_of_a_cycle():
    harness, pressed = Harness(), make_state()
    pressed["wireless_remote"][3] = 0b10
    harness.loop.run_cycle(harness.now, [LOW_STATE.encode(pressed), LOW_STATE.encode(harness.state)])
    harness.run("stand_up")
    harness.assert_damping(Fault.STOP_BUTTON)


def test_standing_up_and_lying_down_are_gradual():
    harness = Harness(ramp_duration=1.5)
    harness.state["motor_state"]["q"][:12] = start = LYING_POSE + np.tile([0.6, -0.5, 0.9], 4)
    harness.enter(Mode.STANDING)
    np.testing.assert_allclose(harness.commands[-1]["q"], POSE, atol=1e-6)
    harness.run("lie_down", cycles=152)
    harness.assert_damping(None)
    targets = np.array([start, *(command["q"] for command in harness.commands if command["kp"].all())])
    assert np.abs(np.diff(targets, axis=0)).max() / DT < 2.4  # [rad/s]
    np.testing.assert_allclose(targets[-1], LYING_POSE, atol=1e-3)
    assert np.abs(targets[: len(targets) // 2] - LYING_POSE).max(axis=1).min() < 1e-3  # it crouches first


def test_random_requests_and_states_never_exceed_the_limits():
    rng, harness = np.random.default_rng(0), Harness(torque_fraction=0.5)
    low, high, peak = load_motor_limits()
    modes = set()
    for _ in range(3000):
        joints = harness.state["motor_state"][:12]
        joints["q"], joints["dq"] = position, velocity = np.float32([rng.uniform(low, high), rng.normal(0, 10, 12)])
        kind = rng.choice(["target", "stand_up", "lie_down", "damp"], p=[0.975, 0.015, 0.005, 0.005])
        command = MotorCommand(rng.normal(0, 10 ** rng.uniform(0, 6), 12), *rng.uniform(-50, 500, (2, 12)))
        if (sent := harness.run(kind, command)) is not None and harness.controller.mode != Mode.DAMPING:
            modes.add(harness.controller.mode)
            torque = sent["tau"] + sent["kp"] * (sent["q"] - position) - sent["kd"] * velocity
            assert (np.abs(torque) <= 0.5 * peak + 1e-3).all()
            assert ((low - 1e-6 <= sent["q"]) & (sent["q"] <= high + 1e-6)).all()
            assert ((sent["kp"] >= 0) & (sent["kp"] <= 200) & (sent["kd"] >= 0) & (sent["kd"] <= 10)).all()
    assert modes == set(POWERED_MODES)


def test_a_command_within_the_limits_is_unchanged():
    sent = Harness().enter(Mode.ACTIVE).run("target")
    for field, expected in zip(("q", "kp", "kd", "tau"), TARGET, strict=True):
        np.testing.assert_allclose(sent[field], expected, atol=1e-6)


def test_the_robot_time_follows_a_slow_simulator_across_the_wrap_of_its_tick():
    for follows_tick, expected in ((True, 0.04), (False, 0.2)):
        harness = Harness(follows_tick)
        harness.state["tick"] = 2**32 - 20
        harness.run("wait")
        start = harness.loop.time
        with np.errstate(over="ignore"):
            harness.run("wait", cycles=20, tick_step=2)
        assert harness.loop.time - start == pytest.approx(expected)


def test_a_status_is_due_at_its_reply_time_and_has_every_message():
    harness = Harness(action_timeout=0.025).enter(Mode.ACTIVE)
    harness.loop.run_cycle(harness.now, [], Request("target", harness.loop.time + 5 * DT, TARGET))
    statuses = [(harness.run(), harness.status)[1] for _ in range(5)]
    assert statuses[:4] == [None] * 4
    assert statuses[4].fault is None  # the policy is not late while it waits
    assert (len(statuses[4].states), len(statuses[4].commands)) == (5, 6)
    assert all(a < b for (a, _), (b, _) in itertools.pairwise(statuses[4].states))


@pytest.mark.parametrize("limits", [{"state_timeout": 0}, {"max_tilt": np.nan}, {"torque_fraction": 1.1}])
def test_invalid_limits(limits):
    with pytest.raises(InputError, match=next(iter(limits))):
        SafetyLimits(**limits)
