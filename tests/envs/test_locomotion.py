import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_gauge.envs import Locomotion, Start, gait
from mjx_gauge.envs.curriculum import EPISODE_DURATION, FIRST_LEVEL, PASS_DISTANCE, Curriculum
from mjx_gauge.envs.export import mlp_policy
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.load import load_policy, save_policy
from mjx_gauge.world.robot import load_robot

KEY = jax.random.key(0)


def test_the_bundled_policy_follows_commands(bundled):
    """It was trained on the mjx engine, so this holds only if both engines give it the same observations."""
    policy, params = bundled
    env, commands = Locomotion(policy.contract, engine="mujoco"), np.float32([[0.8, 0, 0], [-0.8, 0, 0], [0, 0, 0]])

    def step(state, _):
        actions = jax.vmap(lambda obs: policy.infer(params, obs, ())[0])(state.obs)
        return env.step(state, actions), None

    @jax.jit
    def walk():
        state = env.reset(jax.random.split(KEY, 3), Start.on("flat", 3, command=commands))
        return jax.lax.scan(step, state, length=150)[0]

    state = walk()
    assert not state.done.any() and (state.steps == 150).all()
    np.testing.assert_allclose(state.physics.qpos[:, 0] / 3, commands[:, 0], atol=0.3)


def test_the_action_delay_has_the_benchmarks_range_at_a_fast_control_rate():
    contract = dataclasses.replace(load_contract("go2"), control_dt=0.002)
    env, num_envs = Locomotion(contract, engine="mujoco"), 128

    def step(state, _):
        state = env.step(state, jnp.ones((num_envs, contract.robot.nu)))
        return state, state.loads.torque.any(axis=1)

    state = jax.jit(env.reset)(jax.random.split(KEY, num_envs), Start.on("flat", num_envs))
    _, is_powered = jax.lax.scan(step, state, length=10)
    # At step k, the target from step j has arrived with probability (k - j + 1) / 10.
    expected = 1 - np.cumprod(1 - np.arange(1, 11) / 10)
    np.testing.assert_allclose(is_powered.mean(axis=1), expected, atol=4 * 0.5 / num_envs**0.5)


def test_curriculum_moves_robots_by_their_outcome():
    curriculum = Curriculum(Locomotion("go2"), {"stairs_fd": 6})
    state, curriculum_state = jax.jit(curriculum.reset)(KEY, np.array([3, 3, 3, 3, FIRST_LEVEL, 3]))
    np.testing.assert_allclose(state.domain_params.surface.block_rise[np.array([0, 4])], [0.14, 0.008], rtol=1e-6)
    travelled = np.array([1, 0, 1, 0, 0, 1]) * (PASS_DISTANCE + 0.1)
    state = state._replace(
        physics=state.physics._replace(qpos=state.physics.qpos.at[:, 0].add(travelled)),
        done=jnp.arange(6) == 2,
        steps=jnp.int32(np.array([1, 1, 0.5, 1, 1, 0.5]) * EPISODE_DURATION / 0.02),
    )
    state, curriculum_state, ended = jax.jit(curriculum.reset_done_envs)(
        KEY, state, curriculum_state._replace(is_traversing=jnp.arange(6) != 3)
    )
    assert curriculum_state.level.tolist() == [4, 2, 2, 3, FIRST_LEVEL, 3]
    assert ended.tolist() == (state.steps == 0).tolist() == [True] * 5 + [False]


@pytest.mark.parametrize("name", ["go2", "go1"])
def test_foot_positions_agree_with_mujoco(name):
    robot = load_robot(name)
    data = mujoco.MjData(robot.model)
    data.qpos[:] = np.random.default_rng(0).uniform(-2, 2, 19)
    data.qpos[3:7] /= np.linalg.norm(data.qpos[3:7])
    mujoco.mj_kinematics(robot.model, data)
    actual = jax.jit(gait._compute_world_foot_positions, static_argnums=0)(robot, np.float32(data.qpos))
    np.testing.assert_allclose(actual, [data.geom(foot).xpos for foot in robot.feet], atol=1e-5)


def test_an_exported_mlp_computes_the_same_after_saving(tmp_path):
    rng = np.random.default_rng(0)
    (w0, b0), (w1, b1) = dense = [(rng.normal(size=s), rng.normal(size=s[1])) for s in [(45, 8), (8, 12)]]
    save_policy(tmp_path / "mlp", *mlp_policy("go2", dense))
    policy, params = load_policy(tmp_path / "mlp")
    hidden = (obs := rng.normal(size=45)) @ w0 + b0
    expected = np.where(hidden > 0, hidden, np.expm1(hidden)) @ w1 + b1
    np.testing.assert_allclose(policy.infer(params, obs, ())[0], expected, atol=1e-4)
