"""Compare the velocities of the published robots' policies with the reference values in their notes."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bench.common import find_contract_file, format_markdown_table, get_reference_directory
from mjx_gauge import Policy, load_policy
from mjx_gauge.envs import Locomotion, Start
from mjx_gauge.math import quat_to_mat, rotate_to_body
from mjx_gauge.physics.registry import select_engine

ROBOTS = ("g1", "go2w", "b2", "lite3")
DURATION, WARMUP_DURATION = 8.0, 2.0  # [s]
_TABLE_ROW = re.compile(r"^\| (\S+), (\S+), (\S+) \| (\S+) \| (\S+) \| (\S+) \| (\S+) \|$", re.MULTILINE)


def load_published_policy(directory: Path) -> tuple[Policy, Any]:
    """Load the policy in `directory`, with its contract in bench/contracts or else its author's config."""
    (path,) = [path for path in directory.glob("policy.*") if path.suffix in (".pt", ".onnx")]
    return load_policy(path, find_contract_file(path), robot=directory / f"{directory.name}.xml")


def read_reference(directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the commands (rows, 3) and the reference values (rows, 4) in the NOTES.md of `directory`."""
    rows = np.array(_TABLE_ROW.findall((directory / "NOTES.md").read_text()), float)
    return rows[:, :3], rows[:, 3:]


def measure_motion(policy: Policy, params: Any, commands: np.ndarray, engine: str) -> np.ndarray:
    """Return (commands, 4) the mean vx, vy [m/s], yaw rate [rad/s] and base height [m], without noise or delay."""
    contract = policy.contract
    env = Locomotion(contract, noise=False, engine=engine)
    start = Start.on("flat", len(commands), command=commands, robot=contract.robot)

    carry = policy.initial_state(params).carry  # empty, since these networks are not recurrent

    def step(state: Any, _: None) -> tuple[Any, tuple]:
        state = env.step(state, jax.vmap(lambda obs: policy.infer(params, obs, carry)[0])(state.obs))
        qpos, qvel = state.physics.qpos, state.physics.qvel
        lin_vel = jax.vmap(lambda quat, vel: rotate_to_body(quat_to_mat(quat), vel))(qpos[:, 3:7], qvel[:, :3])
        return state, (lin_vel[:, 0], lin_vel[:, 1], qvel[:, 5], qpos[:, 2])

    def simulate(keys: jax.Array) -> tuple:
        return jax.lax.scan(step, env.reset(keys, start), length=round(DURATION / contract.control_dt))[1]

    signals = jax.jit(simulate)(jax.random.split(jax.random.key(0), len(commands)))
    return np.stack(signals, axis=-1)[round(WARMUP_DURATION / contract.control_dt) :].mean(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, default=ROBOTS)
    parser.add_argument("--engine", default="mjx")
    args, rows = parser.parse_args(), []
    for name in args.robots:
        directory = get_reference_directory() / "robots" / name
        (policy, params), (commands, expected) = load_published_policy(directory), read_reference(directory)
        actual = measure_motion(policy, params, commands, args.engine)
        for command, values, reference in zip(commands, actual, expected, strict=True):
            cells = [f"{value:.3f} ({other:.3f})" for value, other in zip(values, reference, strict=True)]
            engine = select_engine(args.engine, policy.contract.robot)
            rows.append([name, engine, ", ".join(f"{value:g}" for value in command), *cells])
        print(f"{name}: done", file=sys.stderr)
    print(format_markdown_table(["Robot", "Engine", "Command", "vx (reference)", "vy", "Yaw rate", "Height"], rows))


if __name__ == "__main__":
    main()
