"""The benchmark's rules around the control step: commands, noise, pushes, metric samples and termination."""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p

from mjx_gauge.gauge import goals
from mjx_gauge.gauge.episode import MAX_LATENCY, SETTLE_LIMIT, Episode, Status
from mjx_gauge.gauge.falls import detect_fall
from mjx_gauge.gauge.lane import Frame
from mjx_gauge.gauge.metrics import MetricScales, Sample, compute_metrics
from mjx_gauge.gauge.suite import Protocol
from mjx_gauge.math import quat_to_mat, rotate_to_body
from mjx_gauge.physics.types import Engine, PhysicsState, SubstepOutputs
from mjx_gauge.policy.control import observe
from mjx_gauge.policy.policy import Policy, PolicyOutput
from mjx_gauge.sim.control_step import StepInput, StepOutput, map_envs, spawn_robot, step_envs
from mjx_gauge.sim.controller import DELAY_SUBSTEPS, ControllerState, make_controller_state
from mjx_gauge.sim.sensors import count_noise_channels, read_sensors
from mjx_gauge.sim.spawn import compute_spawn_position
from mjx_gauge.world.height_table import bind_height_table
from mjx_gauge.world.model_settings import PHYSICS_DT

SAMPLE_SUBSTEPS = 50  # the interval between metric samples
_MAX_SETTLED_SPEED = 0.05  # [m/s]
_MIN_SETTLE_TIME = 0.1  # [s]
_UNREACHABLE_STEP = 2**30


class EpisodeState(NamedTuple):
    """The state of one environment's episode."""

    status: jax.Array  # () int32, a Status
    step: jax.Array  # () the number of control steps taken
    goal_start: jax.Array  # () the control step at which settling ended; _UNREACHABLE_STEP until then
    physics: PhysicsState
    foot_force: jax.Array  # (foot_count,) in the last substep [N]
    controller: ControllerState
    carry: Any  # the network's recurrent state
    sample_phase: jax.Array  # () the substep of the first sample
    sampled_torque: jax.Array  # (nu,) at the last sample [N m]


class _ObserveOutput(NamedTuple):
    """The part of a control step that is computed before the network runs."""

    observation: jax.Array  # (contract.observation_width,)
    command: jax.Array  # (3,) vx, vy [m/s], yaw rate [rad/s]; base frame
    delay: jax.Array  # () int32, the random delay of this step's action [substeps]


@dataclasses.dataclass(frozen=True)
class Stepper:
    """The static configuration of a compiled rollout."""

    policy: Policy
    engine: Engine
    protocol: Protocol

    def reset(self, params: Any, episode: Episode, height_table: Any = None) -> EpisodeState:
        """Return the initial state of one `episode`, for the weights `params`. `height_table` is as for `step`."""
        contract, robot = self.policy.contract, self.policy.contract.robot
        if robot.model_height and not self.protocol.adapts_to_robot:
            robot = dataclasses.replace(robot, spawn_height=robot.model_height, spawn_pose=())
        surface = bind_height_table(episode.domain_params.surface, jax.tree.map(jnp.asarray, height_table))
        position = compute_spawn_position(robot, surface, episode.spawn, episode.heading)
        return EpisodeState(
            status=jnp.int32(Status.RUNNING),
            step=jnp.int32(0),
            goal_start=jnp.int32(_UNREACHABLE_STEP),
            physics=spawn_robot(self.engine, contract, position, episode.heading),
            foot_force=jnp.zeros(robot.foot_count, jnp.float32),
            controller=make_controller_state(contract, MAX_LATENCY),
            carry=self.policy.initial_state(params).carry,
            sample_phase=jnp.int32(_draw_uniform(episode, _UNREACHABLE_STEP, 1)[0] * SAMPLE_SUBSTEPS),
            sampled_torque=jnp.zeros(robot.nu, jnp.float32),
        )

    def step(
        self, params: Any, episodes: Episode, states: EpisodeState, has_details: bool = True, height_table: Any = None
    ) -> tuple[EpisodeState, Frame]:
        """Take one control step of a batch: the observation kernel, the network and the physics kernel.

        Args:
            params: The policy's weights.
            episodes: Each environment's episode, with environments on the first axis.
            states: Their states, likewise.
            has_details: If false, a frame has no observation, and its trace has only the last substep.
            height_table: From `HeightFieldSet.get_table`; required if an episode is on a height field.

        Returns:
            The states after the step, and its frames.
        """
        contract = self.policy.contract
        chex.assert_shape(states.physics.qpos, (len(episodes.key), contract.robot.nq))
        carry, states = states.carry, states._replace(carry=None)  # the kernels take only 32-bit arrays
        height_table = jax.tree.map(jnp.asarray, height_table)
        observe_env = functools.partial(self._observe, height_table=height_table)
        controller, observed = map_envs(self.engine, observe_env, episodes, states, name="observe")
        infer = jax.vmap(functools.partial(self.policy.infer_live, params))
        action, carry = infer(observed.observation, carry, states.status == Status.RUNNING)
        states, frames = step_envs(
            self.engine,
            contract,
            self._pre_physics_step,
            functools.partial(self._post_physics_step, has_details=has_details, height_table=height_table),
            *(episodes, states._replace(controller=controller), observed, action),
            name="control_step",
            adjust_samples=_adjust_samples,
            height_table=height_table,
        )
        return states._replace(carry=carry), frames

    def _get_goal_time(self, state: EpisodeState) -> jax.Array:
        return jnp.float32(state.step - state.goal_start) * self.policy.contract.control_dt

    def _observe(
        self, episode: Episode, state: EpisodeState, height_table: Any
    ) -> tuple[ControllerState, _ObserveOutput]:
        contract, physics, goal_time = self.policy.contract, state.physics, self._get_goal_time(state)
        command, _ = goals.compute_command(episode.goal, goal_time, physics.qpos[:3], quat_to_mat(physics.qpos[3:7]))
        command = jnp.where(goal_time < 0, 0, command)
        draws = _draw_uniform(episode, state.step, 1 + count_noise_channels(contract.robot))
        time = jnp.float32(state.step) * contract.control_dt
        surface = bind_height_table(episode.domain_params.surface, height_table)
        sensors = read_sensors(physics, state.foot_force, surface, time, command, 2 * draws[1:] - 1)
        observation, policy_state = observe(contract, state.controller.policy_state, sensors)
        output = _ObserveOutput(observation, command, jnp.int32(draws[0] * DELAY_SUBSTEPS))
        return state.controller._replace(policy_state=policy_state), output

    def _pre_physics_step(
        self, episode: Episode, state: EpisodeState, observed: _ObserveOutput, action: jax.Array
    ) -> StepInput:
        substeps = jnp.arange(self.policy.contract.substeps, dtype=jnp.float32)
        midpoints = self._get_goal_time(state) + (substeps + 0.5) * PHYSICS_DT
        is_pushed = (episode.push_window[0] <= midpoints) & (midpoints < episode.push_window[1])
        return StepInput(
            controller=state.controller,
            physics=state.physics,
            domain_params=episode.domain_params,
            action=action,
            delay=observed.delay + jnp.int32(jnp.round(episode.latency / PHYSICS_DT)),
            push=jnp.where(is_pushed[:, None], episode.push, 0),
            is_live=state.status == Status.RUNNING,
        )

    def _post_physics_step(
        self,
        output: StepOutput,
        episode: Episode,
        state: EpisodeState,
        observed: _ObserveOutput,
        action: jax.Array,
        has_details: bool,
        height_table: Any,
    ) -> tuple[EpisodeState, Frame]:
        physics, trace, is_live = output.physics, output.trace, state.status == Status.RUNNING
        is_finite = jnp.isfinite(jnp.concatenate([action, physics.qpos, physics.qvel])).all()
        sample_index, sample = self._take_sample(episode, state, observed.command, trace)
        sample_index = jnp.where(is_live & is_finite, sample_index, -1)

        next_state = self._advance_clock(state, physics)
        has_fallen = detect_fall(
            self.policy.contract, bind_height_table(episode.domain_params.surface, height_table), trace
        )
        status = self._compute_status(episode.goal, self._get_goal_time(next_state), physics, is_finite, has_fallen)
        next_state = next_state._replace(
            status=jnp.where(is_live, status, state.status),
            # An idle environment keeps its last finite state.
            physics=jax.tree.map(functools.partial(jnp.where, is_live & is_finite), physics, state.physics),
            foot_force=trace.foot_normal[-1],
            controller=output.controller,
            sampled_torque=jnp.where(sample_index >= 0, sample.torque, state.sampled_torque),
        )
        contract, observation = self.policy.contract, observed.observation if has_details else None
        scales = MetricScales.from_robot(contract.robot, contract.robot_pose, self.protocol.adapts_to_robot)
        metrics = compute_metrics(sample, scales)
        return (
            next_state,
            Frame(
                live=is_live,
                step=state.step,
                clock=self._get_goal_time(state),
                status=next_state.status,
                command=observed.command,
                lin_vel=rotate_to_body(quat_to_mat(physics.qpos[3:7]), physics.qvel[:3]),
                decision=PolicyOutput(output.controller.queued_targets[0], observation, action),  # type: ignore[arg-type]
                trace=trace if has_details else jax.tree.map(lambda x: x[-1:], trace),
                sample=sample_index,
                metrics=jnp.nan_to_num(metrics),  # a finite state can still be large enough to overflow a metric
                dropped=trace.dropped.sum(),
            ),
        )

    def _compute_status(
        self, goal: goals.Goal, goal_time: jax.Array, physics: PhysicsState, is_finite: jax.Array, has_fallen: jax.Array
    ) -> jax.Array:
        """Return the Status of the first termination condition that holds, or RUNNING."""
        xmat = quat_to_mat(physics.qpos[3:7])
        _, has_arrived = goals.compute_command(
            goal, goal_time, physics.qpos[:3], xmat, self.protocol.max_arrival_distance
        )
        terminations = {
            Status.DIVERGED: ~is_finite,
            Status.FELL: has_fallen,
            Status.REACHED: has_arrived & goal.ends_on_arrival & (goal_time >= 0),
            Status.FINISHED: goal_time >= goal.end[-1] - 1e-4,
        }
        return jnp.select(list(terminations.values()), list(map(jnp.int32, terminations)), jnp.int32(Status.RUNNING))

    def _advance_clock(self, state: EpisodeState, physics: PhysicsState) -> EpisodeState:
        """Count one control step, and start the goal if the robot has settled or SETTLE_LIMIT has passed."""
        step = state.step + 1
        time = (step + 0.01) * self.policy.contract.control_dt  # the margin keeps rounding from moving a limit
        is_settled = (time >= _MIN_SETTLE_TIME) & (jnp.linalg.norm(physics.qvel[:3]) < _MAX_SETTLED_SPEED)
        may_start = is_settled | (time >= SETTLE_LIMIT)
        goal_start = jnp.where(may_start, jnp.minimum(state.goal_start, step), state.goal_start)
        return state._replace(step=step, goal_start=goal_start)

    def _take_sample(
        self, episode: Episode, state: EpisodeState, command: jax.Array, trace: SubstepOutputs
    ) -> tuple[jax.Array, Sample]:
        """Return the index of the sample that is due in this control step, or -1 if none is, and the sample."""
        substep_count = self.policy.contract.substeps
        elapsed_substeps = state.step * substep_count - state.sample_phase
        substep = -elapsed_substeps % SAMPLE_SUBSTEPS
        index = (elapsed_substeps + substep) // SAMPLE_SUBSTEPS
        outputs = jax.tree.map(
            lambda x: jax.lax.dynamic_index_in_dim(x, substep, 0, False, allow_negative_indices=False), trace
        )
        xmat, ang_vel = quat_to_mat(outputs.qpos[3:7]), outputs.qvel[3:6]
        return jnp.where(substep < substep_count, index, -1), Sample(
            command=command,
            max_yaw_rate=episode.max_yaw_rate,
            lin_vel=rotate_to_body(xmat, outputs.qvel[:3]),
            ang_vel=rotate_to_body(xmat, ang_vel) if self.protocol.rotates_gyro_twice else ang_vel,
            gravity=-xmat[2],
            joint_pos=outputs.qpos[7:],
            joint_vel=outputs.qvel[6:],
            torque=outputs.torque,
            previous_torque=jnp.where(index == 0, outputs.torque, state.sampled_torque),
            friction=episode.domain_params.friction,
            foot_normal=outputs.foot_normal,
            foot_slide=outputs.foot_slide,
            force=outputs.force,
            moment=outputs.moment,
        )


def _adjust_samples(episodes: Episode, states: EpisodeState, *others: Any) -> tuple:
    """Make all but one of the random samples live, for `compiler.fuse`."""
    status: Any = np.where(np.arange(len(states.status)) == 1, Status.WAITING, Status.RUNNING)
    return episodes._replace(latency=0 * episodes.latency), states._replace(status=status), *others


def _draw_uniform(episode: Episode, step: jax.Array | int, count: int) -> jax.Array:
    """Return (count,) uniform in [0, 1), from the episode's identity and the step alone.

    These are the values of `jax.random.uniform(jax.random.fold_in(key, step))`, whatever JAX's random settings are.
    """
    key = threefry2x32_p.bind(episode.key[0], episode.key[1], np.uint32(0), jnp.uint32(step))
    counters = np.arange(count, dtype=np.uint32)
    first, second = threefry2x32_p.bind(*(jnp.full(count, word) for word in key), 0 * counters, counters)
    return jax.lax.bitcast_convert_type((first ^ second) >> 9 | np.float32(1).view(np.uint32), jnp.float32) - 1
