"""Run one or more plans as one job, and collect its metadata, for `risks` and `amp`."""

import dataclasses
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.host_loop import Progress
from mjx_gauge.gauge.result import get_versions
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.rollout import RolloutResult
from mjx_gauge.gauge.schedule import Plan, Recorder
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.policy import Policy
from mjx_gauge.results.io import serialize_contract


@dataclasses.dataclass
class MultiPlanRunner:
    """One policy on a rig. `progress` goes from 0 to 1 in each call of `run`."""

    params: Any
    rig: Rig
    progress: Progress | None = None
    compile_s: float = 0.0  # like the next two, a total over the calls of `run`
    run_s: float = 0.0
    physics_steps: int = 0

    @classmethod
    def create(cls, params: Any, policy: Policy, suite: Suite, **rig_options: Any) -> "MultiPlanRunner":
        """Validate a policy, and create its rig.

        Args:
            params: The weights, which must fit `policy`.
            policy: The network and its contract.
            suite: Gives the protocol, and the payloads that the robot must be able to take.
            rig_options: Other arguments of `Rig`.

        Returns:
            A runner that has compiled nothing yet.
        """
        if not isinstance(policy, Policy):
            raise InputError("The arguments should be the weights and then a Policy, as in (params, policy).")
        rig = Rig(policy, suite.rules, **rig_options)
        policy.validate(params)
        policy.contract.robot.validate_payloads(suite.payloads)
        return cls(params, rig)

    def run(self, plan: Plan, recorder: Recorder) -> RolloutResult:
        """Run a plan, and add its timing to the totals.

        Args:
            plan: The episodes to run.
            recorder: Selects what to keep of them.

        Returns:
            As from `Rig.run`.
        """
        result = self.rig.run(self.params, plan, recorder, self.progress)
        self.compile_s += result.timing.compile_s
        self.run_s += result.timing.run_s
        self.physics_steps += sum(result.ledger.steps.tolist()) * self.rig.contract.substeps
        return result

    def get_metadata(self) -> dict[str, Any]:
        """Describe the runs so far.

        Returns:
            The JSON of the policy, contract, robot, protocol, engine and timing, under the keys of results.json.
        """
        policy = self.rig.stepper.policy
        return {
            "policy": dict(zip(("path", "sha256"), policy.get_provenance(self.params), strict=True)),
            "protocol": self.rig.stepper.protocol.name,
            "protocol_version": self.rig.stepper.protocol.version,
            "engine": self.rig.engine,
            "timing": {name: round(getattr(self, name), 3) for name in ("compile_s", "run_s", "physics_steps")},
            "contract": serialize_contract(policy.contract),
            "robot": {"name": policy.contract.robot.name, "sha256": policy.contract.robot.sha256},
            "device": self.rig.device_description,
            "versions": get_versions(),
        }
