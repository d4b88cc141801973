"""Inject command, gravity and gyro faults into the published policies, and count those that are detected.

    MJX_GAUGE_SHARED=... python -m bench.contract_faults

The faults are applied to the network's input, so the contract's scales give no hint of them. Each miss is listed with
its tracking gains, and run again as a wrong scale in the contract. The exit status is 1 if a policy is flagged without
a fault.
"""

import argparse
import dataclasses
import sys
from typing import Any

import numpy as np

from bench import leaderboard
from bench.common import format_markdown_table
from mjx_gauge.cache import use_compilation_cache
from mjx_gauge.check.gait import Gait, preflight
from mjx_gauge.check.io_permutation import label_observation_elements
from mjx_gauge.check.search import run_diagnostic_episodes
from mjx_gauge.gauge.faults import COMMAND_TERM, GRAVITY_TERM, GYRO_TERM
from mjx_gauge.policy.policy import Policy
from mjx_gauge.policy.sensors import Sensors

_KEYWORDS = {COMMAND_TERM: "command", GRAVITY_TERM: "gravity", GYRO_TERM: "gyro"}
_SWAP_XY, _SWAP_XZ, _SWAP_YZ = (np.eye(3)[order] for order in ([1, 0, 2], [2, 1, 0], [0, 2, 1]))
# The keyword arguments of `run_with_fault`, and the label that names each fault.
FAULTS: dict[str, tuple[dict[str, Any], str]] = {
    "yaw rate negated": ({"command": np.diag([1, 1, -1])}, "command yaw rate flipped"),
    "vx and vy swapped": ({"command": _SWAP_XY}, "command vx and vy swapped"),
    "vy and yaw rate swapped": ({"command": _SWAP_YZ}, "command vy and yaw rate swapped"),
    "vx and vy times 2": ({"command": np.diag([2, 2, 1])}, "command vx mis-scaled"),
    "vx and vy times 0.5": ({"command": np.diag([0.5, 0.5, 1])}, "command vx mis-scaled"),
    **{
        f"yaw rate times {factor}": ({"command": np.diag([1, 1, factor])}, "command yaw rate mis-scaled")
        for factor in (4, 2, 0.5, 0.25)
    },
    "gravity x negated": ({"gravity": np.diag([-1, 1, 1])}, "gravity x flipped"),
    "gravity y negated": ({"gravity": np.diag([1, -1, 1])}, "gravity y flipped"),
    "gravity x and y swapped": ({"gravity": _SWAP_XY}, "gravity x and y swapped"),
    **{
        f"gyro {axis} negated": ({"gyro": np.diag(1 - 2 * np.eye(3)[index])}, f"gyro {axis} flipped")
        for index, axis in enumerate("xyz")
    },
    "gyro x and y swapped": ({"gyro": _SWAP_XY}, "gyro x and y swapped"),
    "gyro x and z swapped": ({"gyro": _SWAP_XZ}, "gyro x and z swapped"),
    **{f"gyro times {factor}": ({"gyro": factor * np.eye(3)}, "mis-scaled gyro") for factor in (4, 0.25)},
    "gyro in the world frame": ({"is_world_frame": True}, "gyro in the world frame"),
}


@dataclasses.dataclass(frozen=True)
class _FaultyNetwork:
    """Its params are a policy's weights and a matrix for the observation, so all faults share one compiled program."""

    policy: Policy

    def apply(self, params: tuple, observation: Any, *carry: Any) -> Any:
        weights, matrix = params
        action, next_carry = self.policy.infer(weights, matrix @ observation, *carry)
        return (action, next_carry) if carry else action

    def make_carry(self, params: tuple) -> Any:
        return self.policy.initial_state(params[0]).carry


def compute_world_ang_vel(sensors: Sensors) -> Any:
    """Return (3,) the base's angular velocity [rad/s]; world frame."""
    return sensors.base_rotation @ sensors.base_ang_vel


def run_with_fault(policy: Policy, params: Any, *, is_world_frame: bool = False, **matrices: Any) -> Gait:
    """Run the diagnostic episodes with the `command`, `gravity` or `gyro` reading multiplied by a (3, 3) matrix."""
    contract, network = policy.contract, _FaultyNetwork(policy)
    indices = {label: index for index, label in enumerate(label_observation_elements(contract))}
    matrix = np.eye(contract.observation_width)
    for (term_index, axis, age), index in indices.items():
        term = contract.observations[term_index]
        if (fault := matrices.get(_KEYWORDS.get(term.name, ""))) is not None:
            columns = [indices[term_index, column, age] for column in range(3)]
            matrix[index, columns] = term.scale[axis] * fault[axis] / term.scale
    if is_world_frame:
        world_frame = {"term": compute_world_ang_vel, "options": {"width": 3}}
        terms = [dataclasses.replace(x, **world_frame) if x.name == GYRO_TERM else x for x in contract.observations]  # type: ignore[arg-type]
        contract = dataclasses.replace(contract, observations=tuple(terms))
    faulty = Policy(network.apply, contract, carry=None if policy.carry is None else network.make_carry)
    return preflight(faulty, (params, matrix.astype(np.float32)))


def is_named(gait: Gait, label: str) -> bool:
    """Whether a fault's message contains `label`."""
    return any(label in fault["message"] for fault in gait.faults)


def describe_miss(policy: Policy, params: Any, fault: dict[str, Any], gait: Gait, baseline: Gait) -> list[str]:
    """Return the tracking gains with and without `fault`, and the verdict when it is a scale in the contract."""
    gains = [" ".join(f"{gain:.2f}" for gain in x.diagnosis.tracking_gain) for x in (gait, baseline)]
    ((keyword, matrix),) = fault.items()
    if not np.ndim(matrix) or not np.diag(matrix).all():
        return [*gains, "not a scale"]
    terms = [
        dataclasses.replace(x, scale=np.diag(matrix) * x.scale) if _KEYWORDS.get(x.name) == keyword else x
        for x in policy.contract.observations
    ]
    contract = dataclasses.replace(policy.contract, observations=tuple(terms))
    return [*gains, "missed" if run_diagnostic_episodes(policy, params, contract, "standard").passed else "flagged"]


def main() -> None:
    default_policies = [name for name in leaderboard.POLICIES if name != "mjlab_go2_onnx"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", nargs="+", choices=leaderboard.POLICIES, default=default_policies)
    args = parser.parse_args()
    use_compilation_cache()
    counts, false_positives, misses = {name: np.zeros(3, int) for name in FAULTS}, [], []
    for policy_name in args.policies:
        policy, params = leaderboard.load_reference_policy(policy_name)
        if not (baseline := run_with_fault(policy, params)).passed:
            false_positives.append(f"{policy_name}: {baseline.summary}")
        has_gyro = any(term.name == GYRO_TERM for term in policy.contract.observations)
        for name, (fault, label) in FAULTS.items():
            if has_gyro or not name.startswith("gyro"):
                gait = run_with_fault(policy, params, **fault)
                counts[name] += 1, not gait.passed, is_named(gait, label)
                if gait.passed:
                    misses.append([policy_name, name, *describe_miss(policy, params, fault, gait, baseline)])
    print(
        format_markdown_table(
            ["Fault", "policies", "flagged", "named"], [[name, *map(str, row)] for name, row in counts.items()]
        )
    )
    print(f"\n{format_markdown_table(['Policy', 'Miss', 'tracking gains', 'without it', 'as a scale'], misses)}")
    print(f"\nFlagged without a fault: {len(false_positives)} of {len(args.policies)}", *false_positives, sep="\n")
    sys.exit(bool(false_positives))


if __name__ == "__main__":
    main()
