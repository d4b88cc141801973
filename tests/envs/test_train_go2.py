import runpy
import types
from pathlib import Path

import jax
import numpy as np
import pytest

pytest.importorskip("optax")


@pytest.fixture(scope="module")
def script():
    return types.SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_go2.py")))


@pytest.fixture(scope="module")
def train_state(script):
    return jax.jit(script.init_train_state)(jax.random.key(0))


def test_it_trains_the_bundled_policys_network(script, train_state, bundled):
    assert script.export_policy(train_state)[0] == bundled[0]


def test_the_exported_policy_is_the_actors_mean(script, train_state):
    mean, variance, obs = np.random.default_rng(0).uniform(0.5, 2, (3, len(script.OBS))).astype(np.float32)
    moments = np.stack([mean, mean**2 + variance])
    policy, params = script.export_policy(train_state._replace(moments=[moments, train_state.moments[1]]))
    expected = script.actor.apply(train_state.params["actor"], (obs - mean) / np.sqrt(variance + 1e-4))[:12]
    np.testing.assert_allclose(policy.infer(params, obs, ())[0], expected, atol=1e-5)


def test_the_mirrors_are_those_of_the_robot(script):
    """Reflect robots on stairs in the plane y = 0, half a stride later: their observations are the mirror image."""
    rng, swap = np.random.default_rng(0), np.asarray(script.JOINTS, np.float32)
    start = script.curriculum.reset

    @jax.jit
    def observe(qpos, qvel, command, action, time):
        state = jax.tree.map(lambda x: x[200], start(jax.random.key(0), 5)[0])
        policy_state = state.controller.policy_state._replace(action=action, started=False)
        state = state._replace(
            physics=state.physics._replace(qpos=qpos, qvel=qvel),
            command=command,
            controller=state.controller._replace(policy_state=policy_state),
            steps=time / 0.02,
        )
        state = script.env._observe(state, np.zeros(4), np.zeros(30))
        return script.get_network_inputs(jax.tree.map(lambda x: x[None], state))

    qpos, qvel, command, action = (rng.normal(size=n) for n in (19, 18, 3, 12))
    qpos[:7] = [3, 0.5, 2, *qpos[3:7] / np.linalg.norm(qpos[3:7])]
    obs, privileged_obs = observe(qpos, qvel, command, action, 0.1)
    mirrored = observe(
        np.append(qpos[:7] * [1, -1, 1, 1, -1, 1, -1], qpos[7:] @ swap),
        np.append(qvel[:6] * [1, -1, 1, -1, 1, -1], qvel[6:] @ swap),
        *(command * [1, -1, -1], action @ swap, 0.35),
    )
    np.testing.assert_allclose(mirrored[0], obs @ script.OBS, atol=1e-4)
    np.testing.assert_allclose(mirrored[1], privileged_obs @ script.PRIVILEGED_OBS, atol=1e-4)


def test_the_bundled_policy_is_symmetric(script, bundled):
    policy, params = bundled
    obs = np.random.default_rng(0).normal(size=len(script.OBS)).astype(np.float32)
    action, mirrored = (policy.infer(params, x, ())[0] for x in (obs, obs @ script.OBS))
    np.testing.assert_allclose(mirrored, action @ script.JOINTS, atol=1e-3)
