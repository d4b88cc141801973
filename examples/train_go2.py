"""Train a blind Go2 with PPO on a terrain curriculum, and keep the checkpoints that score best on the benchmark.

    python examples/train_go2.py runs/go2

Run it again with the same directory to resume. Each new best, and the last, is saved as runs/go2/ITERATION.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import block_diag

from mjx_gauge import Suite, evaluate, load_policy
from mjx_gauge.envs import gait
from mjx_gauge.envs.curriculum import CROSSING_FRACTION, FIRST_LEVEL, Curriculum
from mjx_gauge.envs.export import mlp_policy
from mjx_gauge.envs.locomotion import Locomotion
from mjx_gauge.files import replace_atomically
from mjx_gauge.policy.load import save_policy
from mjx_gauge.world.terrain import LEVELS

ROBOT_COUNTS = {
    "flat": 32,
    "wave": 48,
    "slope_fd": 24,
    "slope_bd": 24,
    "stairs_fd": 128,
    "stairs_bd": 128,
    "obstacle": 128,
}
HORIZON, EPOCHS, MINIBATCHES = 32, 3, 8
DISCOUNT, GAE_LAMBDA, CLIP, TARGET_KL, ENTROPY_WEIGHT = 0.98, 0.92, 0.2, 0.02, 0.004
FINE_TUNING_START = 1250  # iterations: by then it climbs, and learns to do so smoothly and under any command
CRITIC_WARMUP = 25  # iterations in which an initial policy's actor is left unchanged
FRAMES = 5
ESTIMATE_WIDTH = 16  # the actor also learns to estimate this many values of `gait.truth`, as an auxiliary loss
HISTORY = {"history": {"frames": FRAMES, "stride": 2, "layout": "frame_major", "newest": "last", "fill": "first_frame"}}
CONTRACT = {
    "extends": "go2",
    "kp": 28,
    "kd": [0.7, 0.7, 1.3] * 4,  # a knee whose foot slips accelerates to its torque / kd
    "action_clip": 10,
    "command_ranges": {"vx": [-1, 1], "vy": [-1, 1], "yaw_rate": [-2, 2]},
    "observations": [
        {"term": "command"},
        {"term": "gait_clock", "frequency": gait.TROT_FREQUENCY, "idle_below": gait.MIN_COMMAND_NORM, "idle_value": 0},
        *(
            {"term": t} | HISTORY
            for t in ("base_ang_vel", "projected_gravity", "joint_pos_rel", "joint_vel", "last_action")
        ),
    ],
}

# Matrices that swap left and right. Networks that commute with them learn both sides from each sample.
VECTOR, PSEUDOVECTOR, COMMAND = np.diag([1, -1, 1]), np.diag([-1, 1, -1]), np.diag([1, -1, -1])
FEET = np.eye(4)[[1, 0, 3, 2]]
JOINTS = np.kron(FEET, np.diag([-1, 1, 1]))
OBS = block_diag(COMMAND, -np.eye(2), *[PSEUDOVECTOR, VECTOR, JOINTS, JOINTS, JOINTS] * FRAMES)
SCAN = np.kron(np.eye(len(gait.HEIGHT_SCAN_GRID[0])), np.eye(3)[::-1])
PRIVILEGED_OBS = block_diag(VECTOR, np.eye(1), *[FEET] * 5, PSEUDOVECTOR, VECTOR, COMMAND, *[JOINTS] * 3, SCAN)


class MirroredMlp(nn.Module):
    """f(x @ mirror_in) = f(x) @ mirror_out. Mirroring the input reverses the order of each hidden layer."""

    hidden: tuple[int, ...]
    mirror_in: Any
    mirror_out: Any

    @nn.compact
    def dense(self) -> list[tuple[jax.Array, jax.Array]]:
        """Return each layer's kernel and bias, averaged with their mirror images."""
        layers = []
        for i, shape in enumerate(itertools.pairwise([len(self.mirror_in), *self.hidden, len(self.mirror_out)])):
            last = i == len(self.hidden)
            init = nn.initializers.variance_scaling(0.01 if last else 2.0, "fan_in", "normal")
            kernel, bias = self.param(f"kernel{i}", init, shape), self.param(f"bias{i}", nn.zeros_init(), shape[1:])
            mirrored_kernel = kernel[::-1] if i else self.mirror_in @ kernel
            mirrored = [x @ self.mirror_out if last else x[..., ::-1] for x in (mirrored_kernel, bias)]
            layers.append(((kernel + mirrored[0]) / 2, (bias + mirrored[1]) / 2))
        return layers

    def __call__(self, x: jax.Array) -> jax.Array:
        for i, (kernel, bias) in enumerate(self.dense()):
            x = (jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1) if i else x) @ kernel + bias  # ELU
        return x


class TrainState(NamedTuple):
    """The field names are keys in learner.msgpack."""

    params: Any
    optimiser: Any
    moments: Any  # running means of x and x squared, for the observation and for the privileged observation
    rate: Any
    iteration: Any
    best: Any


env = Locomotion(CONTRACT)
curriculum = Curriculum(env, ROBOT_COUNTS)
NU = env.contract.robot.nu
actor = MirroredMlp((256, 128, 64), OBS, block_diag(JOINTS, PRIVILEGED_OBS[:ESTIMATE_WIDTH, :ESTIMATE_WIDTH]))
critic = MirroredMlp((256, 128), PRIVILEGED_OBS, jnp.eye(1))
adam = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


def init_train_state(key: jax.Array) -> TrainState:
    """Return the state before the first iteration, with weights drawn from `key`."""
    params = {
        "actor": actor.init(key, OBS[0]),
        "critic": critic.init(key, PRIVILEGED_OBS[0]),
        "log_std": jnp.full((2, 3), -0.2, "f"),
    }
    moments = [jnp.stack([0 * mirror[0], 1 + 0 * mirror[0]]) for mirror in (OBS, PRIVILEGED_OBS)]
    return TrainState(
        params, adam.init(params), moments, *map(np.asarray, (np.float32(1e-3), np.int32(0), np.float32(0)))
    )


def standardise(moments: jax.Array, x: jax.Array) -> jax.Array:
    """Return `x` with zero mean and unit variance under `moments`, the means of x and x squared."""
    return (x - moments[0]) / jnp.sqrt(moments[1] - moments[0] ** 2 + 1e-4)


def get_network_inputs(state: Any) -> list[jax.Array]:
    """Return the actor's and the critic's observation of the environments' `state`."""
    return [state.obs, jnp.concatenate(jax.vmap(lambda env_state: gait.truth(env.contract, env_state))(state), axis=1)]


def apply_networks(params: Any, obs: jax.Array, privileged_obs: jax.Array) -> tuple[jax.Array, ...]:
    """Return the action's mean and standard deviation, the estimate of `privileged_obs`, and the value."""
    mean, estimate = jnp.split(jnp.asarray(actor.apply(params["actor"], obs)), [NU], axis=1)
    std = jnp.exp(jnp.repeat(params["log_std"], 2, axis=0)).reshape(1, NU)
    return mean, std, estimate, jnp.asarray(critic.apply(params["critic"], privileged_obs))[:, 0]


def compute_log_prob(action: jax.Array, mean: jax.Array, std: jax.Array) -> jax.Array:
    """Return (batch,) the log density of `action` under a diagonal Gaussian with `mean` and `std`."""
    return jax.scipy.stats.norm.logpdf(action, mean, std).sum(axis=1)


@jax.jit
def collect_rollout(
    train_state: TrainState, env_states: Any, key: jax.Array, care: float
) -> tuple[Any, dict[str, Any]]:
    """Take HORIZON steps in every environment, and compute their advantages."""

    def step(env_states: Any, key: jax.Array) -> tuple[Any, dict[str, Any]]:
        (state, curriculum_state), (action_key, reset_key) = env_states, jax.random.split(key)
        inputs = get_network_inputs(state)
        mean, std, _, value = apply_networks(train_state.params, *map(standardise, train_state.moments, inputs))
        action = mean + std * jax.random.normal(action_key, mean.shape)
        after = env.step(state, action, curriculum.compute_command(state, curriculum_state))
        reward = jax.vmap(lambda old, new: gait.trot_reward(env.contract, old, new, care))(state, after)
        state, curriculum_state, ended = curriculum.reset_done_envs(
            reset_key, after, curriculum_state, CROSSING_FRACTION - 0.2 * care
        )
        return (state, curriculum_state), {
            "inputs": inputs,
            "action": action,
            "log_prob": compute_log_prob(action, mean, std),
            "value": value,
            "reward": reward,
            "tracking": after.reward,
            "fell": after.done,
            "ended": ended,
        }

    def accumulate_advantage(carry: Any, transition: dict[str, Any]) -> tuple[Any, jax.Array]:
        next_value, next_advantage = carry
        # A truncated episode bootstraps from its last value.
        future = jnp.where(
            transition["ended"], ~transition["fell"] * transition["value"], next_value + GAE_LAMBDA * next_advantage
        )
        advantage = (1 - DISCOUNT) * transition["reward"] + DISCOUNT * future - transition["value"]
        return (transition["value"], advantage), advantage

    (state, curriculum_state), batch = jax.lax.scan(step, env_states, jax.random.split(key, HORIZON))
    value = apply_networks(train_state.params, *map(standardise, train_state.moments, get_network_inputs(state)))[-1]
    batch["advantage"] = jax.lax.scan(accumulate_advantage, (value, 0 * value), batch, reverse=True)[1]
    return (state, curriculum_state), jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch)


def compute_loss(params: Any, batch: dict[str, Any]) -> tuple[jax.Array, jax.Array]:
    """Return the PPO loss of `params` on `batch`, and an estimate of the KL divergence from the old policy."""
    mean, std, estimate, value = apply_networks(params, *batch["inputs"])
    log_ratio = compute_log_prob(batch["action"], mean, std) - batch["log_prob"]
    ratio, advantage = jnp.exp(log_ratio), jax.nn.standardize(batch["advantage"])
    surrogate = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage).mean()
    value_error = jnp.mean((value - batch["value"] - batch["advantage"]) ** 2)
    estimate_error = jnp.mean((estimate - batch["inputs"][1][:, :ESTIMATE_WIDTH]) ** 2)
    loss = 2 * value_error + 0.5 * estimate_error - surrogate - ENTROPY_WEIGHT * jnp.log(std).sum()
    return loss, jnp.mean(ratio - 1 - log_ratio)


@jax.jit
def update_networks(train_state: TrainState, batch: dict[str, Any], key: jax.Array, target_kl: float) -> TrainState:
    """EPOCHS of PPO, then a learning rate that moves the policy by about `target_kl` next time."""
    inputs = batch | {"inputs": list(map(standardise, train_state.moments, batch["inputs"]))}

    def apply_gradient(carry: Any, rows: jax.Array) -> tuple[Any, jax.Array]:
        params, optimiser = carry
        gradient, kl = jax.grad(compute_loss, has_aux=True)(params, jax.tree.map(lambda x: x[rows], inputs))
        direction, optimiser = adam.update(gradient, optimiser)
        return (jax.tree.map(lambda x, dx: x - train_state.rate * dx, params, direction), optimiser), kl

    def update_moments(moments: jax.Array, x: jax.Array, mirror: jax.Array) -> jax.Array:
        mean, square = x.mean(axis=0), jnp.mean(x**2, axis=0)
        symmetric_moments = jnp.stack([mean + mean @ mirror, square + square @ abs(mirror)]) / 2
        return moments + (symmetric_moments - moments) / (train_state.iteration + 1)

    order = jnp.stack([jax.random.permutation(k, len(batch["value"])) for k in jax.random.split(key, EPOCHS)])
    (params, optimiser), kl = jax.lax.scan(
        apply_gradient, (train_state.params, train_state.optimiser), order.reshape(EPOCHS * MINIBATCHES, -1)
    )
    rate = jnp.clip(train_state.rate * jnp.clip(target_kl / kl[-MINIBATCHES:].mean(), 0.5, 1.5) ** 0.3, 2e-5, 3e-3)
    moments = list(map(update_moments, train_state.moments, batch["inputs"], (OBS, PRIVILEGED_OBS)))
    return TrainState(params, optimiser, moments, rate, train_state.iteration + 1, train_state.best)


def export_policy(train_state: TrainState) -> tuple[Any, Any]:
    """The actor's mean action as a plain MLP, with the standardising folded into its first layer."""
    layers: Any = actor.apply(train_state.params["actor"], method="dense")
    (kernel, bias), *middle, last = layers
    moments = train_state.moments[0]
    shift = standardise(moments, 0 * moments[0])
    first = (standardise(moments, moments[0] + 1)[:, None] * kernel, bias + shift @ kernel)
    return mlp_policy(env.contract, [first, *middle, (last[0][:, :NU], last[1][:NU])])


def import_actor(train_state: TrainState, weights: list[np.ndarray]) -> TrainState:
    """The inverse of `export_policy`. `weights` are each layer's kernel and bias."""
    kernel, bias, *middle, last_kernel, last_bias = weights
    moments, old = train_state.moments[0], train_state.params["actor"]["params"]
    first = [kernel / standardise(moments, moments[0] + 1)[:, None], bias + moments[0] @ kernel]
    last = [
        old[f"{name}{len(actor.hidden)}"].at[..., :NU].set(x)
        for name, x in [("kernel", last_kernel), ("bias", last_bias)]
    ]
    names = (f"{name}{index}" for index in range(len(actor.hidden) + 1) for name in ("kernel", "bias"))
    params = {"actor": {"params": dict(zip(names, [*first, *middle, *last], strict=True))}}
    return train_state._replace(params=train_state.params | params | {"log_std": jnp.full((2, 3), -0.9, "f")})


def warm_start(train_state: TrainState, env_states: Any, key: jax.Array, path: Path) -> tuple[TrainState, Any]:
    """Continue from a policy that this script saved: fit the input statistics and a new critic to its rollouts."""
    weights = jax.tree.leaves(load_policy(path)[1])
    for iteration_key in jax.random.split(key, CRITIC_WARMUP):
        train_state = import_actor(train_state, weights)._replace(rate=np.asarray(1e-3, "f"))
        env_states, batch = collect_rollout(train_state, env_states, iteration_key, 1.0)
        train_state = update_networks(train_state, batch, iteration_key, TARGET_KL)
    schedule = {"rate": np.asarray(1e-4, "f"), "iteration": np.asarray(FINE_TUNING_START, "i")}
    return import_actor(train_state, weights)._replace(**schedule), env_states


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_directory", type=Path, help="for the checkpoints")
    parser.add_argument("--iterations", type=int, default=2400, help="in all; steps shrink over the last quarter")
    parser.add_argument("--evaluate-every", type=int, default=150, help="iterations")
    parser.add_argument("--initial-policy", type=Path, help=f"fine-tune it, as from iteration {FINE_TUNING_START}")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)

    key, state_path = jax.random.key(args.seed), args.output_directory / "learner.msgpack"
    train_state, level = init_train_state(key), np.full(len(curriculum.terrain), FIRST_LEVEL, np.int32)
    is_fine_tuning = args.initial_policy and not state_path.exists()
    if is_fine_tuning:
        level[:] = LEVELS // 2
    elif state_path.exists():
        train_state, level = flax.serialization.from_bytes((train_state, level), state_path.read_bytes())
    state, curriculum_state = jax.jit(curriculum.reset)(key, level)
    staggered_steps = jax.random.randint(key, level.shape, 0, 400)  # so that resets are spread out
    env_states = state._replace(steps=staggered_steps), curriculum_state
    if is_fine_tuning:
        train_state, env_states = warm_start(train_state, env_states, key, args.initial_policy)

    for iteration in range(int(train_state.iteration) + 1, args.iterations + 1):
        collect_key, update_key = jax.random.split(jax.random.fold_in(key, iteration))
        env_states, batch = collect_rollout(train_state, env_states, collect_key, float(iteration > FINE_TUNING_START))
        train_state = update_networks(
            train_state, batch, update_key, TARGET_KL * min(1, 0.1 + 3.6 * (1 - iteration / args.iterations))
        )
        level, last = np.asarray(env_states[1].level), iteration == args.iterations
        if iteration % args.evaluate_every == 0 or last:
            policy, params = export_policy(train_state)
            result = evaluate(params, policy, suite=Suite.quick())
            print("quick suite:", *(f"{name} {score:.3f}" for name, score in result.scores.items()))
            if result.benchmark > train_state.best or last:
                train_state = train_state._replace(best=np.float32(max(result.benchmark, train_state.best)))
                save_policy(args.output_directory / f"{iteration:05}", policy, params)
        if iteration % 10 == 0 or last:
            means = (f"{name} {np.mean(batch[name]):.4f}" for name in ("reward", "tracking", "fell"))
            levels = (f"{name} {level[curriculum.terrain == k].mean():.1f}" for k, name in enumerate(ROBOT_COUNTS) if k)
            std = np.exp(train_state.params["log_std"]).mean()
            print(iteration, *means, f"std {std:.2f} rate {train_state.rate:.1e} levels:", *levels, flush=True)
            with replace_atomically(state_path) as temporary_path:
                temporary_path.write_bytes(flax.serialization.to_bytes((train_state, level)))


if __name__ == "__main__":
    main()
