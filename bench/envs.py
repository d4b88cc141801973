"""VecEnv's batched step against a Python loop over C MuJoCo, on one thread each and in one run.

taskset -c 0 python bench/envs.py
"""

import argparse
import time
from collections.abc import Callable

import mujoco
import numpy as np

from mjx_gauge.envs import Go2Env, make_vec_env
from mjx_gauge.physics.scene import build_scene


def make_mujoco_loop(env: Go2Env, num_envs: int) -> Callable[[np.ndarray], object]:
    """Return the fastest such loop: the PD law runs inside MuJoCo, and it computes no observation, reward or reset."""
    contract, terrain_level = env.locomotion.contract, env.sim_config.terrain.course(env.sim_config.level)
    robot, spec = contract.robot, build_scene(contract.robot, terrain_level.surface)
    for joint, kp, kd in zip(contract.joints, contract.kp, contract.kd, strict=True):
        spec.add_actuator(target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_position(kp=kp, kv=kd)
    spec.memory = 2**21
    model = spec.compile()
    datas = [mujoco.MjData(model) for _ in range(num_envs)]
    position = np.add(terrain_level.search_spawn, [0, 0, robot.spawn_height])
    for data in datas:
        data.qpos[:] = [*position, 1, 0, 0, 0, *contract.robot_pose]

    def step(actions: np.ndarray) -> None:
        targets = np.clip(
            env.DEFAULT_STANDING + env.action_scale * actions, env.JOINT_LIMITS_LOW, env.JOINT_LIMITS_HIGH
        )
        for data, target in zip(datas, targets, strict=True):
            data.ctrl[:] = target
            mujoco.mj_step(model, data, contract.substeps)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--envs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--terrains", nargs="+", default=["flat", "stairs_fd"])
    args = parser.parse_args()
    warmup_steps = 25  # steps that are not timed: compiling, and the drop from the spawn
    actions = np.random.default_rng(0).uniform(-1, 1, (warmup_steps + args.steps, args.envs, 12))
    for terrain in args.terrains:
        vec = make_vec_env(num_envs=args.envs, sim_config={"terrain": terrain}, seed=0)
        steppers, seconds = (vec.step, make_mujoco_loop(vec.envs[0], args.envs)), np.zeros(2)
        for index, action in enumerate(actions):
            for stepper_index, step in enumerate(steppers):  # interleaved, so that both run under the same load
                start_time = time.process_time()
                step(action)
                seconds[stepper_index] += (time.process_time() - start_time) * (index >= warmup_steps)
        rate, c_rate = args.envs * args.steps / seconds
        print(f"{terrain}: VecEnv {rate:,.0f} and C MuJoCo {c_rate:,.0f} steps per CPU second: {rate / c_rate:.1f}x")


if __name__ == "__main__":
    main()
