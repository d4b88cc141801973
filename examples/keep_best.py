"""Keep the checkpoint with the best benchmark score, with Orbax's CheckpointManager.

    python examples/keep_best.py checkpoints

Noisy copies of the bundled weights stand in for a training run, so that the example takes seconds.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

import mjx_gauge


def keep_best(
    directory: Path, checkpoints: Iterable[tuple[int, Any]], policy: mjx_gauge.Policy, suite: mjx_gauge.Suite
) -> int:
    """Evaluate each (step, params) of `checkpoints`, leave only the best in `directory`, and return its step."""
    preservation_policy = ocp.checkpoint_managers.BestN(get_metric_fn=lambda scores: scores["benchmark"], n=1)
    options = ocp.CheckpointManagerOptions(
        best_fn=lambda scores: scores["benchmark"], preservation_policy=preservation_policy
    )
    with ocp.CheckpointManager(directory.resolve(), options=options) as manager:
        for step, params in checkpoints:
            scores = mjx_gauge.evaluate(params, policy, suite=suite).to_floats()
            print(f"step {step}: benchmark {scores['benchmark']:.3f}")
            manager.save(step, args=ocp.args.StandardSave(params), metrics=scores)
        manager.wait_until_finished()
        return manager.best_step()


def generate_noisy_checkpoints(params: Any) -> Iterator[tuple[int, Any]]:
    """Yield (step, params) three times. The second has `params` without noise."""
    rng = np.random.default_rng(0)
    for step, noise in [(100, 1.0), (200, 0.0), (300, 0.7)]:
        yield step, jax.tree.map(lambda x, s=noise: (x * (1 + s * rng.normal(size=x.shape))).astype(x.dtype), params)


if __name__ == "__main__":
    policy, params = mjx_gauge.load_policy()
    print(
        "best step:", keep_best(Path(sys.argv[1]), generate_noisy_checkpoints(params), policy, mjx_gauge.Suite.quick())
    )
