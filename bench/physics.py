"""Microseconds per physics step of one robot, for each stepping method. Part of bench.speed; prints JSON.

Every method replays the same control steps, recorded from the bundled policy walking at level 5.
"""

import importlib.util
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

if __name__ == "__main__" and hasattr(os, "sched_setaffinity") and not shutil.which("nvidia-smi"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # before XLA sizes its thread pool

import dataclasses

import jax
import mujoco
import numpy as np
from mujoco import mjx
from mujoco.batch import Batch

import mjx_gauge
from bench.capsule_robot import convert_to_capsules
from mjx_gauge.cli.session import load_named_policy
from mjx_gauge.gauge.episode import episode, table
from mjx_gauge.gauge.goals import make_protocol_goals
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.rollout import ENV_BLOCK_SIZE
from mjx_gauge.gauge.schedule import Plan, Recorder
from mjx_gauge.physics.actuator import ActuatorParams
from mjx_gauge.physics.mujoco_engine import MujocoEngine
from mjx_gauge.physics.scene import build_scene
from mjx_gauge.physics.types import ControlInput, DomainParams, PhysicsState
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams, load_terrain

TERRAIN_NAMES = ("flat", "slope_fd", "wave", "obstacle", "stairs_fd")
FIRST_STEP, STEP_COUNT, SUBSTEP_COUNT, FRICTION = 75, 40, 10, 0.8
PASS_COUNT = 8


@dataclasses.dataclass(frozen=True)
class StepRecorder(Recorder):
    """Records control steps FIRST_STEP onwards: the state that each ends in, and its targets."""

    def blank(self, plan: Plan, frame: Any) -> tuple:
        widths = (x.shape[-1] for x in (frame.trace.qpos, frame.trace.qvel, frame.trace.qvel, frame.decision.target))
        return tuple(jax.numpy.zeros((FIRST_STEP + STEP_COUNT + 1, plan.rows, width)) for width in widths)

    def record(self, plan: Plan, records: tuple, rows: jax.Array, frames: Any) -> tuple:
        qpos, qvel = frames.trace.qpos[:, :, -1], frames.trace.qvel[:, :, -1]
        values = qpos, qvel, (qvel - frames.trace.qvel[:, :, -2]) / PHYSICS_DT, frames.decision.target
        return tuple(old.at[frames.step, rows].set(new, mode="drop") for old, new in zip(records, values, strict=True))


class StepArguments(NamedTuple):
    """Those of `Engine.step`."""

    state: PhysicsState
    domain_params: DomainParams
    control: ControlInput


def record_control_steps(rig: Rig, params: Any, terrain_name: str) -> list[StepArguments]:
    """Return the arguments of STEP_COUNT control steps of ENV_BLOCK_SIZE robots, tiled to fill a GPU."""
    terrain = load_terrain(terrain_name)
    goals = [
        goal._replace(end=np.minimum(goal.end, 2.5)) for goal in make_protocol_goals("diagonal_velocity", terrain, 5)
    ]
    episodes = table(
        [episode((terrain_name, k), goals[k % 8], terrain, 5, friction=FRICTION) for k in range(ENV_BLOCK_SIZE)]
    )
    qpos, qvel, qacc, target = (
        np.asarray(x[FIRST_STEP:]) for x in rig.run(params, Plan(episodes), StepRecorder()).ledger.records
    )
    upright = np.flatnonzero(qpos[-1].any(axis=1))
    env_indices = np.resize(upright, ENV_BLOCK_SIZE if rig.on_cpu else 4096)
    powered, push = (
        np.ones((len(env_indices), SUBSTEP_COUNT), bool),
        np.zeros((len(env_indices), SUBSTEP_COUNT, 3), np.float32),
    )
    domain_params = jax.tree.map(lambda x: x[env_indices], episodes.domain_params)
    warmstart = jax.tree.map(lambda x: np.stack([x] * len(env_indices)), rig.stepper.engine.make_warmstart())
    return [
        StepArguments(
            PhysicsState(qpos[k, env_indices], qvel[k, env_indices], qacc[k, env_indices], warmstart),
            domain_params,
            ControlInput(
                np.repeat(target[k + 1, env_indices, None], SUBSTEP_COUNT, axis=1), powered, push, powered[:, 0]
            ),
        )
        for k in range(STEP_COUNT)
    ]


def measure_microseconds(workloads: dict[str, tuple[Callable, list[StepArguments]]]) -> dict[str, float]:
    """Return each workload's time per physics step in its fastest pass. The first pass also compiles."""
    best = dict.fromkeys(workloads, np.inf)
    for _ in range(PASS_COUNT):  # interleaved, so that a change of the machine's load affects all workloads
        for name, (step, calls) in workloads.items():
            start_time = time.perf_counter()
            jax.block_until_ready([step(*call) for call in calls])
            step_count = len(calls) * calls[0].control.powered.size
            best[name] = min(best[name], 1e6 * (time.perf_counter() - start_time) / step_count)
    return best


def make_servo_scene(robot: Robot, actuators: ActuatorParams, surface: TerrainParams) -> mujoco.MjSpec:
    """Return the scene of `robot` on `surface`, with `actuators` as plain position servos and no sensors."""
    spec = build_scene(robot, surface)
    spec.compiler.discardvisual = True
    for geom in spec.geoms:
        geom.friction[0] = FRICTION
    for joint, kp, kd, limit in zip(robot.joints, *actuators[:3], strict=True):
        spec.add_actuator(target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=[-limit, limit]).set_to_position(
            kp=kp, kv=kd
        )
    return spec


def make_c_step(spec: mujoco.MjSpec, num_envs: int) -> Callable:
    """Return a function of `StepArguments` that steps `num_envs` copies of `spec` in C MuJoCo on one thread."""
    batch = Batch(spec.compile(), num_envs, nthread=1)

    def step(state: PhysicsState, domain_params: Any, control: ControlInput) -> None:
        batch.qpos, batch.qvel, batch.qacc_warmstart, batch.ctrl = *state[:3], control.target[:, 0]
        batch.step(nstep=SUBSTEP_COUNT)

    return step


def make_stock_mjx_step(spec: mujoco.MjSpec, impl: str, num_envs: int) -> Callable:
    """Return `mjx.step` at its fastest: culled pairs, few iterations, no self-collision, no height-field margin."""
    for geom in spec.geoms:
        geom.condim, geom.margin = max(geom.condim, 3), 0 if spec.hfields else geom.margin
        if geom.parent.name != "world" and geom.contype:
            geom.contype, geom.conaffinity = 0, 1
    spec.option.iterations, spec.option.ls_iterations = 12, 5
    spec.add_numeric(name="max_geom_pairs", size=1, data=[24])
    spec.add_numeric(name="max_contact_points", size=1, data=[12])
    model = spec.compile()
    sizes = {"naconmax": 32 * num_envs, "njmax": 128} if impl == "warp" else {}
    initial_data, model = mjx.make_data(model, impl=impl, **sizes), mjx.put_model(model, impl=impl)

    @jax.vmap
    def step(state: PhysicsState, domain_params: Any, control: ControlInput) -> jax.Array:
        data = initial_data.replace(qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.qacc, ctrl=control.target[0])
        return jax.lax.fori_loop(0, SUBSTEP_COUNT, lambda _, data: mjx.step(model, data), data).qvel

    return jax.jit(step)


def main(stock_terrains: list[str]) -> None:
    policy, params = load_named_policy(None, None)
    rig = Rig(policy, mjx_gauge.Suite().rules)
    engine: Any = rig.stepper.engine
    step_kernel, step_reference = jax.jit(engine.step), jax.jit(MujocoEngine(engine.robot, engine.actuators).step)
    measurements = {}
    for terrain_name in TERRAIN_NAMES:
        calls, surface = record_control_steps(rig, params, terrain_name), load_terrain(terrain_name).course(5).surface
        on_device, cpu_calls = jax.device_put(calls), jax.tree.map(lambda x: x[:ENV_BLOCK_SIZE], calls[::2])
        servo_scene = make_servo_scene(engine.robot, engine.actuators, surface)
        workloads = {
            "mjx engine": (step_kernel, on_device),
            "C MuJoCo": (make_c_step(servo_scene, ENV_BLOCK_SIZE), cpu_calls),
            "mujoco engine": (step_reference, jax.device_put(cpu_calls, jax.devices("cpu")[0])),
        }
        for label, impl in [("mjx.step", "jax"), ("MuJoCo Warp", "warp")]:
            if terrain_name in stock_terrains and importlib.util.find_spec(impl):
                spec = make_servo_scene(convert_to_capsules(engine.robot), engine.actuators, surface)
                workloads[label] = make_stock_mjx_step(spec, impl, len(calls[0].state.qpos)), on_device[::20]
        measurements[terrain_name] = measure_microseconds(workloads)
    print(json.dumps({"us_per_step": measurements}))


if __name__ == "__main__":
    main(sys.argv[1:])
