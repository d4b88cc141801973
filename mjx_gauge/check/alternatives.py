"""The usual other joint orders and history layouts, as contracts. Imports no JAX."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.deploy_configs.isaac_joints import get_simulator_order
from mjx_gauge.policy.observation_terms import LAYOUTS
from mjx_gauge.world.robot import Robot

# Those of most URDFs, of Unitree's SDK, and of ANYmal.
LEG_ORDERS = (("FL", "FR", "RL", "RR"), ("FR", "FL", "RR", "RL"), ("FL", "RL", "FR", "RR"))
_MAX_POSE_DEVIATION = 0.7  # [rad] of any joint's default from the robot's standing pose


class Alternative(NamedTuple):
    changes: tuple[str, ...]  # descriptions for the user
    contract: Contract

    @property
    def description(self) -> str:
        return "; ".join(self.changes)


def list_joint_orders(robot: Robot, joints: Collection[str] | None = None) -> dict[str, tuple[str, ...]]:
    """Return the common orders of `joints`, which are by default all those of `robot`, by description."""
    legs = {leg: [robot.joints[i] for i in chain] for leg, chain in zip(robot.legs, robot.leg_joints, strict=True)}
    orders = {}
    for labels in LEG_ORDERS if set(legs) == set(LEG_ORDERS[0]) else (robot.legs, robot.legs[::-1]):
        by_leg = [joint for leg in labels for joint in legs[leg]]
        by_depth = [joint for joints in itertools.zip_longest(*map(legs.__getitem__, labels)) for joint in joints]
        orders[f"leg by leg ({' '.join(labels)})"] = by_leg
        orders[f"hips, thighs, calves ({' '.join(labels)})"] = by_depth
        orders[f"leg by leg, then wheels ({' '.join(labels)})"] = sorted(by_leg, key=robot.wheels.__contains__)
    orders["in the model's order"] = list(robot.joints)
    orders["in the order of the model's actuators"] = list(robot.actuator_joints)
    orders["breadth first, as in PhysX"] = get_simulator_order(robot, is_newton=False)
    names: dict[tuple[str, ...], str] = {}
    for name, order in orders.items():
        complete = dict.fromkeys([*order, *robot.joints])  # the joints outside the legs go last
        names.setdefault(tuple(joint for joint in complete if joint in (joints or robot.joints)), name)
    return {name: order for order, name in names.items()}


def generate_search_rounds(contract: Contract) -> list[list[Alternative]]:
    """List the contracts to try, without duplicates.

    Args:
        contract: The contract that failed.

    Returns:
        Two rounds: the most likely single changes, then the other single changes and pairs of an order and a history.
    """
    moved, renamed = [], []
    for name, joints in list_joint_orders(contract.robot, contract.joints).items():
        # Either the per-joint values match their names, or they are in the network's order and the names are wrong.
        moved.append(Alternative((f"joints {name}",), contract.reorder_joints(joints)))
        other = dataclasses.replace(contract, joints=joints, observation_joints=moved[-1].contract.observation_joints)
        if _compute_pose_deviation(other).max() < _MAX_POSE_DEVIATION:
            renamed.append(Alternative((f"joints {name}", "per-joint lists unmoved"), other))
    # Each of these costs a compile, so round one has only those that bring the default pose nearer to standing.
    orders = [
        candidate
        for candidate in renamed
        if _compute_pose_deviation(candidate.contract).sum() < _compute_pose_deviation(contract).sum() - 1e-6
    ] + moved
    pairs = [
        Alternative(order.changes + layout.changes, layout.contract)
        for order in orders
        for layout in _generate_history_layouts(order.contract, LAYOUTS[:2])
    ]
    candidates_by_round = (
        [*orders, *_generate_history_layouts(contract, LAYOUTS)],
        [*renamed, *_generate_split_orders(contract), *pairs],
    )
    seen = {contract}
    rounds: list[list[Alternative]] = [[], []]
    for alternatives, candidates in zip(rounds, candidates_by_round, strict=True):
        for candidate in candidates:
            if candidate.contract not in seen:
                seen.add(candidate.contract)
                alternatives.append(candidate)
    return rounds


def _compute_pose_deviation(contract: Contract) -> np.ndarray:
    """Return (nu,) the distance of the default pose from the robot's standing pose [rad]."""
    return np.abs(contract.robot_pose - contract.robot.standing_pose)


def _generate_split_orders(contract: Contract) -> Iterator[Alternative]:
    observed = contract.observation_joints or contract.joints
    for name, joints in list_joint_orders(contract.robot, observed).items():
        yield Alternative((f"observed joints {name}",), dataclasses.replace(contract, observation_joints=joints))
    for name, joints in list_joint_orders(contract.robot, contract.joints).items():
        reordered = dataclasses.replace(contract.reorder_joints(joints), observation_joints=observed)
        yield Alternative((f"action joints {name}",), reordered)


def _generate_history_layouts(contract: Contract, layouts: tuple[str, ...]) -> Iterator[Alternative]:
    if all(group.history.frames == 1 for group in contract.observation_groups):
        return
    terms = tuple(
        dataclasses.replace(
            term, history={key: value for key, value in term.history if key not in ("layout", "newest")}
        )
        for term in contract.observations
    )
    for layout, newest in itertools.product(layouts, ("first", "last")):
        history = dataclasses.replace(contract.history, layout=layout, newest=newest)  # type: ignore[arg-type]
        changed = dataclasses.replace(contract, history=history, observations=terms)
        yield Alternative((f"history {layout}, newest {newest}",), changed)
