import mujoco
import numpy as np
import pytest

from mjx_gauge import InputError
from mjx_gauge.envs import Go2Env, SimConfig
from mjx_gauge.physics.scene import build_scene
from mjx_gauge.policy.contract import load_contract

STAND = np.zeros(12)
JOINTS = [f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf")]
ANGLE_TOL = 0.005  # [rad] after a landing, in float32 against float64


def run_steps(env, action, steps):
    return [env.step(action) for _ in range(steps)][-1]


def test_the_documented_contracts_are_those_of_the_environment():
    assert Go2Env().locomotion.contract == load_contract("go2_env")
    expected = load_contract({"extends": "go2_env", "control_dt": 0.01, "action_scale": 0.25})
    assert Go2Env(control_dt=0.01, action_scale=0.25).locomotion.contract == expected


def test_observation_layout():
    env = Go2Env(sim=True)
    env.set_commands(vx=0.5, vy=-0.25, yaw_rate=1)
    first = env.reset()
    assert first.dtype == np.float32 and env.observation_space.contains(first)
    initial_obs = [*Go2Env.DEFAULT_STANDING, *[0] * 15, 0, 0, -1, 0.5, -0.25, 1, *[0] * 12, 0, 1, 0]
    np.testing.assert_allclose(first, initial_obs, atol=1e-6)

    action = np.linspace(-2, 2, 12)
    obs, reward, done, info = run_steps(env, action, 7)
    phase = 2 * np.pi * 7 * 0.02 / 0.5
    np.testing.assert_allclose(
        obs[33:], [*action.clip(-1, 1), np.sin(phase), np.cos(phase), np.sin(phase / 2)], atol=1e-5
    )
    assert (type(reward), done, info["step"]) == (float, False, 7)
    np.testing.assert_allclose(env.reset(), initial_obs, atol=1e-6)


def test_it_moves_as_c_mujoco_does():
    env = Go2Env(sim_config={"payload": 2.0})
    robot = env.locomotion.contract.robot
    model = build_scene(robot, env.sim_config.terrain.course(1).surface).compile()
    model.body(robot.base).mass += 2
    data, joints = mujoco.MjData(model), [model.joint(name) for name in JOINTS]
    qpos_indices, dof_indices = [j.qposadr[0] for j in joints], [j.dofadr[0] for j in joints]
    data.qpos[2], data.qpos[qpos_indices] = 0.445, Go2Env.DEFAULT_STANDING
    action = np.linspace(-0.3, 0.3, 12)
    for _ in range(300):
        data.qfrc_applied[dof_indices] = (
            20 * (env.DEFAULT_STANDING + 0.5 * action - data.qpos[qpos_indices]) - 0.5 * data.qvel[dof_indices]
        )
        mujoco.mj_step(model, data)
    env.reset(seed=0)
    obs, _, _, info = run_steps(env, action, 30)
    np.testing.assert_allclose(obs[:12], data.qpos[qpos_indices], atol=ANGLE_TOL)
    assert info["position"][2] == pytest.approx(data.qpos[2], abs=0.002)


def test_reward_tracks_the_command():
    env = Go2Env(seed=0)
    assert run_steps(env, STAND, 150)[1] == pytest.approx(1, abs=0.01)
    env.set_commands(vx=0.5, yaw_rate=1)
    assert env.step(STAND)[1] == pytest.approx((2 * np.exp(-1) + np.exp(-4)) / 3, abs=0.02)


def test_a_fall_ends_the_episode(tmp_path):
    cliff = tmp_path / "cliff.yaml"
    cliff.write_text("like: slope_fd\nsearch_spawn: [5, 0, 8.8]\nramp: {from_x: 0.8, gradient: 2}\n")
    env = Go2Env(seed=0, sim_config={"terrain": cliff})
    obs, reward, _, info = next(result for result in (env.step(STAND) for _ in range(150)) if result[2])
    assert reward == 0 and info["fell"] and not info["truncated"] and obs[29] > -np.cos(1.3)


def test_time_limit_truncates():
    env = Go2Env(sim_config=SimConfig(time_limit=0.06))
    assert [env.step(STAND)[2] for _ in range(3)] == [False, False, True]


def test_friction_holds_a_robot_on_a_slope(tmp_path):
    ramp = tmp_path / "ramp.yaml"
    ramp.write_text("like: slope_fd\nsearch_spawn: [5, 0, 1.1]\nramp: {from_x: 0.8, gradient: 0.25}\n")
    infos = [run_steps(Go2Env(sim_config={"terrain": ramp, "friction": mu}), STAND, 100)[3] for mu in (1.0, 0.1)]
    assert infos[0]["position"][0] > 4.5 and infos[1]["position"][0] < 3.5


def test_seeds_repeat_and_differ():
    def run_episode(seed):
        env = Go2Env(sim_config={"noise": True, "engine": "mujoco"}, seed=seed)
        return np.array([env.reset(), run_steps(env, STAND, 3)[0], env.reset()])

    np.testing.assert_array_equal(run_episode(1), run_episode(1))
    assert (run_episode(1)[:, :27] != run_episode(2)[:, :27]).all()


def test_render_follows_the_robot():
    with Go2Env(seed=0) as env:
        try:
            before = env.render()
        except InputError as error:
            pytest.skip(f"no OpenGL: {error}")
        run_steps(env, STAND, 25)
        assert before.shape == (480, 640, 3) and before.dtype == np.uint8
        assert (env.render() != before).mean() > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sim": False, "robot_ip": "robot"}, "IPv4 address"),
        ({"sim_config": {"fricton": 1}}, "Did you mean 'friction'"),
        ({"sim_config": {"terrain": "stairs"}}, "Unknown terrain"),
        ({"sim_config": {"friction": 0}}, "friction"),
        ({"sim_config": {"level": 11}}, "level"),
        ({"sim_config": {"payload": -7}}, "leaves no mass"),
        ({"control_dt": 0.015}, "integer multiple"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        Go2Env(**options)


@pytest.mark.parametrize("action", [np.zeros(11), np.zeros((1, 12)), [np.nan] * 12, "forwards"])
def test_bad_actions_are_rejected(action):
    with pytest.raises(InputError, match="The action"):
        Go2Env().step(action)
