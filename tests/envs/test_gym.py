import numpy as np
import pytest

gymnasium = pytest.importorskip("gymnasium")


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_gymnasium_accepts_it():
    from gymnasium.utils.env_checker import check_env

    check_env(gymnasium.make("mjx_gauge.envs.gym:Go2-v0").unwrapped)


def test_commands_and_truncation():
    env = gymnasium.make("mjx_gauge.envs.gym:Go2-v0", sim_config={"time_limit": 0.02})
    obs, _ = env.reset(seed=0, options={"command": (0.5, 0, -1)})
    assert obs[30:33].tolist() == [0.5, 0, -1]
    assert env.step(np.zeros(12, np.float32))[2:4] == (False, True)
