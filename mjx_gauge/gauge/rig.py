"""The entry point of the rollout: a policy on an engine, which runs plans."""

import math
import os
from collections.abc import Sequence
from typing import Any

import jax

from mjx_gauge.gauge.host_loop import Progress, run_on_host
from mjx_gauge.gauge.rollout import ENV_BLOCK_SIZE, BatchLayout, RolloutResult, run_traced
from mjx_gauge.gauge.schedule import Plan, Recorder
from mjx_gauge.gauge.stepper import Stepper
from mjx_gauge.gauge.suite import DEFAULT_BATCH, Protocol
from mjx_gauge.numerics import use_default_numerics
from mjx_gauge.physics.registry import select_engine
from mjx_gauge.policy.policy import Policy
from mjx_gauge.sim.control_step import make_contract_engine
from mjx_gauge.validation import validate_int

MAX_BATCH = 2**20
MAX_THREADS = 1024


def count_cores() -> int:
    """Count the CPU cores.

    Returns:
        The number that this process's affinity mask allows.
    """
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Rig:
    """Validates its arguments, and compiles nothing until `run`.

    Args:
        policy: The network and its contract.
        protocol: The benchmark's rules, such as `suite.rules`.
        engine: As for `evaluate`. The attribute `engine` names the one that runs.
        batch: The maximum number of episodes that run at once. It never changes what is evaluated.
        threads: On a CPU; by default one per core.
        devices: To shard environments over; by default this host's. To span hosts, each passes `jax.devices()`.
        strikes: Whether the recorder reads `SubstepOutputs.strike`.
        env_block_size: The environments that are stepped together. Another value may change the network's rounding.
    """

    def __init__(
        self,
        policy: Policy,
        protocol: Protocol,
        *,
        engine: str = "mjx",
        batch: int = DEFAULT_BATCH,
        threads: int | None = None,
        devices: Sequence[Any] | None = None,
        strikes: bool = False,
        env_block_size: int | None = None,
    ) -> None:
        self.batch = validate_int(batch, "batch", 1, MAX_BATCH)
        self.threads = count_cores() if threads is None else validate_int(threads, "threads", 1, MAX_THREADS)
        self.engine = select_engine(engine, policy.contract.robot, devices[0].platform if devices else None)
        options = {"limits_torque": protocol.limits_torque, "models_hardware": protocol.models_hardware}
        physics = make_contract_engine(self.engine, policy.contract, strikes=strikes, **options)
        self.stepper, self.contract = Stepper(policy, physics, protocol), policy.contract
        self.devices = list(
            devices or (jax.local_devices(backend="cpu")[:1] if physics.runs_on_host else jax.local_devices())
        )
        self.device_description = f"{len(self.devices)} x {self.devices[0].device_kind}"
        self.on_cpu = self.devices[0].platform == "cpu"
        if env_block_size is None:
            env_block_size = 1 if self.on_cpu and not physics.batches_on_cpu else ENV_BLOCK_SIZE
        self.env_block_size = validate_int(env_block_size, "env_block_size", 1, MAX_BATCH)
        self._detect_policy_change = policy.make_change_detector()

    @use_default_numerics()
    def run(self, params: Any, plan: Plan, recorder: Recorder, progress: Progress | None = None) -> RolloutResult:
        """Run a plan from the host, on `threads` and `devices`.

        Args:
            params: The policy's weights.
            plan: The episodes to run.
            recorder: Selects what to keep of them.
            progress: Is called with the fraction done. It may raise to stop the run.

        Returns:
            The result, whose `ledger.records` are the recorder's.
        """

        def report_progress(fraction: float) -> None:
            self._detect_policy_change(force=False)
            if progress:
                progress(fraction)

        layout = self._make_layout(plan, self.threads, len(self.devices))
        result = run_on_host(self.stepper, params, plan, recorder, layout, self.devices, report_progress)
        self._detect_policy_change(force=True)
        return result

    def trace(self, params: Any, plan: Plan, recorder: Recorder) -> RolloutResult:
        """Run a plan as part of the program that is being traced.

        Args:
            params: The policy's weights, which may be tracers.
            plan: The episodes to run.
            recorder: Selects what to keep of them.

        Returns:
            As from `run`, with times of 0.
        """
        # On a CPU the kernel runs each block of environments on its own thread.
        block_count = min(self.threads, math.ceil(min(self.batch, plan.rows) / self.env_block_size))
        layout = self._make_layout(plan, threads=1, block_count=block_count if self.on_cpu else 1)
        return run_traced(self.stepper, params, plan, recorder, layout)

    def _make_layout(self, plan: Plan, threads: int, block_count: int) -> BatchLayout:
        speculative = not self.stepper.engine.skips_idle_envs
        return BatchLayout.for_plan(
            plan,
            self.batch,
            on_cpu=self.on_cpu,
            threads=threads,
            devices=block_count,
            speculative=speculative,
            block_size=self.env_block_size,
        )
