"""The episode's rules, on a stub engine."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mjx_gauge import Policy
from mjx_gauge.gauge.episode import Status, episode, table
from mjx_gauge.gauge.goals import Phase, sequence
from mjx_gauge.gauge.stepper import Stepper
from mjx_gauge.gauge.suite import PROTOCOLS
from mjx_gauge.physics.types import SubstepOutputs
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.world.terrain import load_terrain

FLAT = load_terrain("flat")
WALK = sequence(Phase(1, (0.5, 0, 0)))


@dataclasses.dataclass(frozen=True)
class StubEngine:
    """The state never changes. The trace holds the targets as torques, and the push as the force."""

    def make_warmstart(self):
        return None

    def step(self, state, domain_params, control):
        qpos, qvel = (jnp.repeat(x[:, None], control.powered.shape[1], axis=1) for x in (state.qpos, state.qvel))
        torque, zeros = jnp.where(control.powered[..., None], control.target, 0), jnp.zeros((*control.powered.shape, 4))
        return state, SubstepOutputs(
            qpos, qvel, torque, zeros, zeros, control.push, 0 * control.push, zeros, jnp.int32(zeros[..., 0])
        )


def count_steps(gain, observation, count):
    return jnp.full(12, gain * (count + 1)), count + 1


@functools.cache
def make_rollout(steps, protocol, control_dt):
    contract = dataclasses.replace(load_contract("go2"), control_dt=control_dt, default_pose=0, action_scale=1)
    stepper = Stepper(Policy(count_steps, contract, carry=np.float32(0)), StubEngine(), PROTOCOLS[protocol])

    @jax.jit
    def run(gain, episodes, quat, qvel):
        states = jax.vmap(stepper.reset, (None, 0))(gain, episodes)
        physics = states.physics._replace(
            qpos=states.physics.qpos.at[:, 3:7].set(quat), qvel=states.physics.qvel + qvel
        )
        step = lambda states, _: stepper.step(gain, episodes, states)  # noqa: E731
        return jax.lax.scan(step, states._replace(physics=physics), length=steps)[1]

    return run


def run_episodes(goal=WALK, gain=0.01, rotvec=(0, 0, 0), qvel=(0,), protocol="standard", control_dt=0.02, **options):
    """Return (steps, 256 envs) frames."""
    episodes = table([episode((k,), goal, FLAT, **options) for k in range(256)])
    quat = np.float32(Rotation.from_rotvec(rotvec).as_quat(scalar_first=True))
    qvel = np.float32(np.pad(qvel, (0, 18 - len(qvel))))
    return jax.device_get(make_rollout(220, protocol, control_dt)(np.float32(gain), episodes, quat, qvel))


def get_arrival_substep(frames, step_index):
    """Return (num_envs,) the substep at which the target of control step `step_index` takes effect."""
    counts = np.round(frames.trace.torque[..., 0].swapaxes(0, 1).reshape(256, -1) / 0.01)
    return np.argmax(counts >= step_index + 1, axis=1)


@pytest.mark.parametrize("latency", [0, 0.034, 0.1])
def test_a_target_is_delayed_by_0_to_9_substeps(latency):
    frames = run_episodes(latency=latency)
    delays = np.array([get_arrival_substep(frames, k) - 10 * k - round(latency / 0.002) for k in range(40)])
    np.testing.assert_allclose(np.bincount(delays.ravel()), 1024, rtol=0.12)  # 4 standard deviations
    assert delays.max() == 9
    assert abs(np.corrcoef(delays[:-1].ravel(), delays[1:].ravel())[0, 1]) < 0.04


def test_noise_is_uniform_with_the_protocols_widths():
    observed = run_episodes().decision.observation[10:50].reshape(-1, 45)
    widths = np.repeat([0.8 * 0.25, 0, 0, 0.01, 3 * 0.05], [3, 3, 3, 12, 12])
    np.testing.assert_allclose(np.ptp(observed[:, :33], axis=0) / 2, widths, rtol=0.002)
    np.testing.assert_allclose(observed[:, :33].astype(float).std(axis=0), widths / 3**0.5, rtol=0.02, atol=1e-9)
    noisy = observed[:, :33][:, widths > 0]
    assert np.abs(np.corrcoef(noisy.T) - np.eye(27)).max() < 0.05


@pytest.mark.parametrize(("speed", "settle_steps"), [(0.049, 5), (0.051, 150)])
def test_the_goal_starts_after_settling(speed, settle_steps):
    frames = run_episodes(qvel=(0, 0, speed))
    assert frames.command[frames.live[:, 0], 0, 0].tolist() == [0] * settle_steps + [0.5] * 50
    assert frames.status[-1, 0] == Status.FINISHED


@pytest.mark.parametrize("control_dt", [0.02, 0.008, 0.1])
def test_samples_come_every_tenth_of_a_second_at_any_phase(control_dt):
    frames = run_episodes(control_dt=control_dt)
    steps, env_indices = np.nonzero(frames.sample >= 0)
    lag = (steps + 0.5) * control_dt - 0.1 * frames.sample[steps, env_indices]
    assert -control_dt / 2 < lag.min() <= lag.max() < 0.1 + control_dt / 2
    assert lag.mean() == pytest.approx(0.05, abs=0.007)
    for env_index in range(8):
        assert frames.sample[steps[env_indices == env_index], env_index].tolist() in (list(range(11)), list(range(12)))
    assert np.all(frames.metrics[frames.sample == 0][:, 5] == 1)  # torque_smoothness


@pytest.mark.parametrize(
    ("options", "status", "steps"),
    [
        ({"rotvec": (2.49, 0, 0)}, Status.FINISHED, 55),
        ({"rotvec": (0, 2.51, 0)}, Status.FELL, 1),
        ({"gain": np.nan}, Status.DIVERGED, 1),
        ({"qvel": (0, 0, 0, np.inf)}, Status.DIVERGED, 1),
        ({"goal": sequence(Phase(1, target=(0.07, 0.07, 3), speed=1), ends_on_arrival=True)}, Status.REACHED, 5),
        ({"goal": sequence(Phase(1, target=(0.08, 0.07, 0), speed=1), ends_on_arrival=True)}, Status.FINISHED, 55),
    ],
)
def test_each_termination_condition_sets_its_status(options, status, steps):
    frames = run_episodes(**options)
    assert np.all(frames.status[-1] == status)
    assert np.all(frames.live.sum(axis=0) == steps)
    assert status != Status.DIVERGED or np.all(frames.sample < 0)


@pytest.mark.parametrize("pitch", [1.0, -2.0])
@pytest.mark.parametrize(
    ("protocol", "distance", "status"),
    [("standard", 4.0, Status.FINISHED), ("standard", 0.4, Status.REACHED), ("robogauge", 4.0, Status.REACHED)],
)
def test_a_distant_target_on_the_z_axis_of_a_toppling_robot_is_reached_only_under_robogauge(
    pitch, protocol, distance, status
):
    height = run_episodes().trace.qpos[0, 0, 0, 2]
    goal = sequence(Phase(1, target=(distance, 0, height + distance / np.tan(pitch)), speed=1), ends_on_arrival=True)
    assert np.all(run_episodes(goal, rotvec=(0, pitch, 0), protocol=protocol).status[-1] == status)


def test_a_push_delivers_its_impulse():
    impulse = run_episodes(push=(0, 100, 0), push_window=(0.25, 0.35)).trace.force.sum(axis=(0, 2)) * 0.002
    np.testing.assert_allclose(impulse, np.tile([0, 10, 0], (256, 1)), rtol=1e-5)


@pytest.mark.parametrize(("protocol", "error"), [("standard", 0), ("robogauge", 2**0.5)])
def test_only_robogauge_rotates_the_gyro_twice(protocol, error):
    frames = run_episodes(
        sequence(Phase(1, (0, 0, 1))), rotvec=(np.pi / 2, 0, 0), qvel=(0, 0, 0, 0, 0, 1), protocol=protocol
    )
    np.testing.assert_allclose(frames.metrics[frames.sample == 5][:, 1], 1 - error / 2, atol=1e-6)


@pytest.mark.parametrize("yaw", [1.0, np.pi, -2.5])
def test_observations_do_not_depend_on_heading(yaw):
    heading = Rotation.from_rotvec([0, 0, yaw])
    reference = run_episodes(rotvec=(0.3, 0.2, 0), qvel=(0.01, 0.02, 0, 1, 2, 3))
    rotated = run_episodes(
        rotvec=(heading * Rotation.from_rotvec([0.3, 0.2, 0])).as_rotvec(),
        qvel=(*heading.apply([0.01, 0.02, 0]), 1, 2, 3),
    )
    np.testing.assert_allclose(rotated.decision.observation, reference.decision.observation, atol=1e-6)
    np.testing.assert_allclose(rotated.metrics, reference.metrics, atol=1e-5)
