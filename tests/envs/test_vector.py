import numpy as np
import pytest

from mjx_gauge import InputError
from mjx_gauge.envs import BaseEnv, Box, Go2Env, VecEnv, make_vec_env

MUJOCO_CONFIG = {"engine": "mujoco"}  # compiles in a moment, for tests of bookkeeping


class Counter(BaseEnv):
    observation_space = action_space = Box(0, 9, (1,))

    def reset(self):
        self.total = np.zeros(1)
        return self.total

    def step(self, action):
        self.total = self.total + action
        return self.total, 1.0, bool(self.total[0] >= 3), {}


def test_a_batch_matches_its_environments_alone():
    """More than one block of environments, with a partial last block."""
    configs = [{"terrain": ("flat", "stairs_bd", "wave")[i % 3], "payload": i / 30} for i in range(66)]
    config_iterator = iter(configs)
    vec = VecEnv(lambda: Go2Env(sim_config=next(config_iterator)), 66)
    vec.set_commands(vx=np.arange(66) / 66)
    vec.action_space.seed(0)
    actions = 0.3 * np.array([vec.action_space.sample() for _ in range(15)])
    assert vec.batched and actions.shape == (15, 66, 12) and vec.reset(seed=5).shape == (66, 48)
    obs, rewards, _, infos = [vec.step(action) for action in actions][-1]
    for i in (0, 31, 65):
        single_env = Go2Env(sim_config=configs[i], seed=5 + i)
        single_env.set_commands(vx=i / 66)
        expected = [single_env.step(action[i]) for action in actions][-1]
        np.testing.assert_allclose(obs[i], expected[0], atol=0.01)  # rounding, grown by a landing
        np.testing.assert_allclose(
            [rewards[i], *infos[i]["position"]], [expected[1], *expected[3]["position"]], atol=1e-3
        )


def test_only_done_envs_are_reset():
    limits = iter([0.04, None, 0.06])
    vec = VecEnv(lambda: Go2Env(sim_config=MUJOCO_CONFIG | {"time_limit": next(limits)}), 3)
    vec.envs[0].set_commands(vy=0.5)
    first = vec.reset()
    vec.step(np.ones((3, 12)))
    obs, _, dones, infos = vec.step(np.ones((3, 12)))
    assert dones.tolist() == [True, False, False] and first[0, 31] == 0.5
    np.testing.assert_allclose(obs[0], first[0], atol=1e-6)
    np.testing.assert_allclose(infos[0]["final_observation"][:12], obs[1, :12], atol=1e-5)
    vec.envs[1].step(np.ones(12))
    assert [info["step"] for info in vec.step(np.ones((3, 12)))[3]] == [1, 4, 3]


def test_one_seed_gives_each_env_a_different_episode():
    def get_spawn_positions():
        return np.array(
            [i["position"] for i in make_vec_env(num_envs=3, sim_config=MUJOCO_CONFIG, seed=0).step([[0] * 12] * 3)[3]]
        )

    np.testing.assert_array_equal(get_spawn_positions(), get_spawn_positions())
    assert len(set(get_spawn_positions()[:, 0])) == 3


def test_any_environment_can_be_vectorised():
    vec = make_vec_env(Counter, 2)
    assert not vec.batched and vec.reset().tolist() == [[0], [0]]
    obs, _, dones, infos = vec.step(np.array([[1], [4]]))
    assert (obs.tolist(), dones.tolist(), infos[1]["final_observation"]) == ([[1], [0]], [False, True], [4])
    assert isinstance(make_vec_env(Counter), Counter)


def test_a_subclass_keeps_its_own_step():
    class ConstantRewardEnv(Go2Env):
        def step(self, action):
            obs, _, done, info = super().step(action)
            return obs, 7.0, done, info

    assert make_vec_env(ConstantRewardEnv, 2, sim_config=MUJOCO_CONFIG).step(np.zeros((2, 12)))[1].tolist() == [7, 7]


def test_bad_input_is_rejected():
    env, vec = Go2Env(), VecEnv(Go2Env, 2)
    for call, message in [
        (lambda: VecEnv(Go2Env, 0), "num_envs"),
        (lambda: VecEnv(env, 2), "takes a function"),
        (lambda: VecEnv(lambda: env, 2), "new environment"),
        (lambda: vec.step(np.zeros(12)), r"shape \(2, 12\)"),
        (lambda: vec.set_commands(vx=[1, 2, 3]), "2 of them"),
        (lambda: VecEnv(Counter, 2).step(np.zeros((3, 1))), "2 rows"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
