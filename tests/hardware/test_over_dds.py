"""Each safety part, from the policy's process through the command process to the emulator's."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from mjx_gauge import InputError
from mjx_gauge.envs import Go2Env
from mjx_gauge.hardware import Fault, RobotError, SafetyLimits, topics
from mjx_gauge.hardware.connection import RobotConnection
from mjx_gauge.hardware.go2_model import load_motor_limits
from mjx_gauge.hardware.link import ProcessLink
from mjx_gauge.hardware.low_level import LYING_POSE, MotorCommand
from tests.doc_examples import read_code_blocks
from tests.hardware.emulator_process import RELAXED_LIMITS, TIMEOUT, make_settings, reserve_network
from tests.processes import has_ended, wait_until

POSE = np.tile([0.0, 0.8, -1.5], 4)
HOLD = MotorCommand(POSE, 40, 1)
SHORT_TIMEOUT = 2.0  # [s] for the one timeout that a test lets expire


def connect(emulator, **options):
    return RobotConnection(ProcessLink(make_settings(emulator.network, **options)))


def hold_until_fault(connection):
    wait_until(lambda: connection.send_target(HOLD, 0.02) or connection.status.fault)
    return connection.status.fault


def test_faults_of_the_robot_and_of_the_action(emulator):
    def stand_up(*faults):
        emulator.inject(*faults)
        wait_until(lambda: connection.wait() or not connection.status.condition)
        connection.stand_up(POSE)
        emulator.wait_for_command(is_powered=True)

    with connect(emulator) as connection:
        stand_up()
        connection.send_target(HOLD._replace(target=POSE * np.nan), 0.02)
        assert connection.status.fault == Fault.NON_FINITE_ACTION
        emulator.wait_for_command(is_powered=False)
        for fault, cause, remedy in [
            (Fault.HOT_MOTOR, "hot-motor=80", ["hot-motor=0"]),
            (Fault.LOW_BATTERY, "low-battery=5", ["low-battery=100"]),
            (Fault.TILT, "push=900@0+0.1", ["upright@1"]),
            (Fault.STOP_BUTTON, "button=select", []),
        ]:
            stand_up()
            emulator.inject(cause)
            assert hold_until_fault(connection) == fault
            emulator.wait_for_command(is_powered=False)
            emulator.inject(*remedy)
            connection.wait(1.3 * (fault == Fault.TILT))
        wait_until(lambda: connection.wait() or not connection.status.condition)
        connection.stand_up(POSE)
        assert connection.status.fault == Fault.STOP_BUTTON


def test_limits_on_the_wire_and_stale_state(emulator):
    low, high, peak = load_motor_limits()
    with connect(emulator, state_timeout=SHORT_TIMEOUT, torque_fraction=0.4, max_tilt=1.5) as connection:
        connection.stand_up(POSE)
        emulator.take_commands()
        connection.send_target(MotorCommand(np.tile([100.0, 0.8, -100], 4), 40, 1), 0.02)
        first_command = wait_until(lambda: [row for row in emulator.take_commands() if row["kp"][0] == 40])[0]
        np.testing.assert_allclose(first_command["q"][0::3], high[0::3], atol=1e-6)
        np.testing.assert_allclose(first_command["q"][2::3], low[2::3], atol=1e-6)
        torque = first_command["tau"] + 40 * (first_command["q"] - POSE)  # it had been at rest near POSE
        np.testing.assert_allclose(np.abs(torque / peak).reshape(4, 3)[:, [0, 2]], 0.4, atol=0.25)
        emulator.inject("upright")
        connection.stand_up(POSE)
        emulator.inject("drop=1")
        assert hold_until_fault(connection) in (Fault.STALE_STATE, Fault.MISSED_DEADLINE)
        assert connection.status.condition == Fault.STALE_STATE
        emulator.wait_for_command(is_powered=False)
    emulator.inject("drop=0", "upright")


@pytest.mark.parametrize("name", ["SIGSTOP", "SIGKILL", "SIGINT", "SIGUSR1", "kill the command process"])
def test_the_robot_goes_to_damping_on_any_process_failure(emulator, name):
    timeout = SHORT_TIMEOUT if name == "SIGSTOP" else TIMEOUT
    argv = [sys.executable, "-m", "tests.hardware.policy_process", str(emulator.network.domain), str(timeout)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen(argv, text=True, start_new_session=True, **options) as policy:
        try:
            command_process = psutil.Process(int(policy.stdout.readline()))
            assert not any("jaxlib" in entry.path for entry in getattr(command_process, "memory_maps", list)())
            emulator.wait_for_command(is_powered=True)
            emulator.take_commands()
            os.killpg(policy.pid, getattr(signal, name)) if name.startswith("SIG") else command_process.kill()
            commands = []
            wait_until(lambda: commands.extend(emulator.take_commands()) or (commands and not commands[-1]["kp"].any()))
            assert {command["kp"][0] for command in commands} <= {40, 0}  # it did not lie down first
            policy.send_signal(signal.SIGCONT)
            assert policy.communicate(timeout=TIMEOUT)[0].strip() == ("missed_deadline" if name == "SIGSTOP" else "")
            wait_until(lambda: has_ended(command_process))
        finally:
            policy.kill()


def test_go2_env(emulator):
    options = {"robot_ip": "127.0.0.1", "domain": emulator.network.domain, "connect_timeout": TIMEOUT}
    emulator.take_commands()
    with Go2Env(sim=False, **options) as env:
        with pytest.raises(InputError, match="confirm=True"):
            env.reset()
        with pytest.raises(RobotError, match="not connected"):
            env.step(np.zeros(12))
    assert len(emulator.take_commands()) == 0

    action, simulated = (
        np.tile([0.1, -0.2, 0.4], 4) * np.linspace(0.5, 1, 12),
        Go2Env(sim_config={"engine": "mujoco"}, seed=0),
    )
    with Go2Env(sim=False, confirm=True, limits=SafetyLimits(**RELAXED_LIMITS), **options) as real:
        results = []
        for env in (simulated, real):
            env.set_commands(0.1, 0.2, 0.3)
            env.reset()
            results.append([env.step(action) for _ in range(60)][-1])
        (expected, expected_reward, _, expected_info), (observation, reward, done, info) = results
        np.testing.assert_allclose(observation[30:], expected[30:], atol=1e-5)  # command, action and clock
        np.testing.assert_allclose(observation[:12], expected[:12], atol=0.15)
        np.testing.assert_allclose(observation[27:30], expected[27:30], atol=0.1)
        assert reward == pytest.approx(expected_reward, abs=0.1)
        assert not done and info.keys() == expected_info.keys() | {"fault"}
        with pytest.raises(InputError, match="NaN"):
            real.step(action * np.nan)
        emulator.wait_for_command(is_powered=False)
        assert real.step(action)[2]
        real.reset()
        emulator.take_commands()
    commands = emulator.take_commands()
    np.testing.assert_allclose(commands[commands["kp"].any(axis=1)][-1]["q"], LYING_POSE, atol=0.5)
    assert not commands[-1]["kp"].any()


def test_the_examples_of_the_manual(emulator):
    options = f"domain={emulator.network.domain}, limits=limits, connect_timeout={TIMEOUT}"
    namespace = {"limits": SafetyLimits(**RELAXED_LIMITS)}
    for block in read_code_blocks("docs/hardware.md", "py"):
        assert block.count('robot_ip="127.0.0.1"') == block.count("robot_ip") == 1
        exec(block.replace("confirm=True", f"confirm=True, {options}"), namespace)
    assert namespace["info"]["step"] == namespace["driver"].runner.step_count == 25
    assert namespace["observation"][0] == pytest.approx(0.3)


def test_a_second_program_or_robot_is_rejected(emulator):
    from mjx_gauge.hardware.dds import Participant
    from mjx_gauge.hardware.takeover import Takeover

    with connect(emulator) as connection, Participant(emulator.network) as participant:
        connection.damp()
        takeover = Takeover(participant, emulator.network, 0.1, lambda: None)
        with pytest.raises(RobotError, match="Another program sends rt/lowcmd"):
            wait_until(takeover.require_exclusive_control)
        participant.create_writer(topics.STATE_TOPIC)
        with pytest.raises(RobotError, match="More than one robot"):
            wait_until(takeover.require_single_robot)


def test_no_robot():
    pytest.importorskip("cyclonedds")
    with reserve_network() as network, pytest.raises(RobotError, match=r"No robot publishes rt/lowstate on interface"):
        RobotConnection(ProcessLink(make_settings(network, connect_timeout=0.2)))
