"""What the writers of all formats share."""

from collections.abc import Mapping, Sequence

from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.deploy_configs.fields import COMMAND_KEYS
from mjx_gauge.policy.deploy_configs.unitree import list_quadruped_sdk_joints

type CommandLimits = Mapping[str, Sequence[float]]  # [low, high] of vx, vy [m/s] and yaw_rate [rad/s]


def reject_common_features(contract: Contract) -> None:
    """Raise InputError for a feature of `contract` that no deploy program has."""
    if contract.encoders or contract.policy_inputs:
        raise InputError("it runs one network on the observation, and the contract has encoders or policy_inputs")
    if contract.network and (contract.network.state or contract.network.action):
        raise InputError("it reads the network's first output and feeds none back, unlike the contract's `network`")
    if contract.action_filter:
        raise InputError("it has no action_filter")
    if contract.held_joints:
        raise InputError("it drives every joint from the action, and the contract has held_joints")
    for term in contract.observations:
        if term.delay:
            raise InputError(f"it cannot delay one term, and {term.name} has delay {term.delay}")
        if (history := contract.get_history(term)).frames > 1 and history.layout == "value_major":
            raise InputError("it has no value_major history")


def get_sdk_joints(contract: Contract, advice: str = "") -> list[str]:
    """Return the joints in the order of Unitree's motors. If it is unknown, the error ends with `advice`."""
    if joints := list_quadruped_sdk_joints(contract.robot):
        return joints
    raise InputError(f"the motor order of {contract.robot.name} is unknown: its legs are not FR, FL, RR, RL{advice}")


def format_command_limits(limits: CommandLimits) -> dict[str, list[float]]:
    """Return `limits` under the keys of Isaac Lab's velocity command."""
    return {key: list(map(float, limits[axis])) for axis, key in COMMAND_KEYS.items()}
