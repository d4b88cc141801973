"""Forward kinematics in the base frame, for NumPy and JAX arrays. It corresponds to `mj_kinematics` and `mj_comPos`.

The arithmetic is element-wise with static indices, so it can be traced into a kernel. The result has the array
namespace and the floating-point dtype of `joint_pos`.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.world import topology
from mjx_gauge.world.geometry import make_upright_data
from mjx_gauge.world.robot import Robot


class Kinematics(NamedTuple):
    """Positions [m] in the base frame."""

    joint_anchors: Any  # (..., nu, 3) in the order of `robot.joints`
    foot_positions: Any  # (..., foot_count, 3) the centres of `robot.feet`, in the order of `robot.legs`
    com: Any  # (..., 3) the centre of mass of the whole robot


class _PointSet(NamedTuple):
    """Points that are fixed to links, with the joints that move them, at the model's `qpos0` in the base frame.

    The depth axis runs from the base outwards. A shorter chain is padded with joints whose axis is zero.
    """

    joint_indices: np.ndarray  # (depth, points)
    joint_pos: np.ndarray  # (depth, points) [rad]
    xanchor: np.ndarray  # (depth, 3, points) [m]
    xaxis: np.ndarray  # (depth, 3, points) unit vectors
    xpos: np.ndarray  # (3, points) [m]


class _ReferencePose(NamedTuple):
    anchors: _PointSet
    feet: _PointSet
    body_coms: _PointSet
    mass_fraction: np.ndarray  # (bodies, 1) of the robot's mass


def compute_foot_positions(robot: Robot, joint_pos: Any) -> Any:
    """Compute the centre of each foot geom.

    Args:
        robot: The robot, whose model gives the geometry.
        joint_pos: (..., nu) [rad] a NumPy or JAX array in the robot's joint order.

    Returns:
        (..., foot_count, 3) [m] in the order of `robot.legs`; base frame.
    """
    return _transform_points(_compute_reference_pose(robot, joint_pos.dtype).feet, joint_pos)


def compute_kinematics(robot: Robot, joint_pos: Any) -> Kinematics:
    """Compute the positions of the joints, the feet and the centre of mass.

    Args:
        robot: The robot, whose model gives the geometry and the masses.
        joint_pos: (..., nu) [rad] a NumPy or JAX array in the robot's joint order.

    Returns:
        Positions [m] in the base frame, with the leading axes of `joint_pos`.
    """
    reference = _compute_reference_pose(robot, joint_pos.dtype)
    anchors, feet, body_coms = (
        _transform_points(points, joint_pos) for points in (reference.anchors, reference.feet, reference.body_coms)
    )
    return Kinematics(anchors, feet, (body_coms * reference.mass_fraction).sum(axis=-2))


def _transform_points(points: _PointSet, joint_pos: Any) -> Any:
    """Return the positions (..., points, 3) [m] of `points` at `joint_pos`.

    The rotations run from each link up to the base, so that each axis is still in its reference pose when applied.
    """
    xp, position = joint_pos.__array_namespace__(), list(points.xpos)
    for depth in reversed(range(len(points.joint_indices))):
        anchor, axis = points.xanchor[depth], list(points.xaxis[depth])
        angle = xp.stack([joint_pos[..., index] for index in points.joint_indices[depth].tolist()], axis=-1)
        angle = angle - points.joint_pos[depth]
        sin, versine = xp.sin(angle), 1 - xp.cos(angle)
        tangent = _compute_cross_product(axis, [position[i] - anchor[i] for i in range(3)])
        inward = _compute_cross_product(axis, tangent)
        position = [position[i] + sin * tangent[i] + versine * inward[i] for i in range(3)]  # Rodrigues' formula
    return xp.stack(position, axis=-1)


def _compute_cross_product(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    return [a[j] * b[k] - a[k] * b[j] for j, k in ((1, 2), (2, 0), (0, 1))]


@functools.lru_cache(maxsize=32)
def _compute_reference_pose(robot: Robot, dtype: np.dtype) -> _ReferencePose:
    model, data = robot.model, make_upright_data(robot.model)
    dtype, body_chains = np.promote_types(dtype, np.float32), topology.list_body_chains(model)

    def make_point_set(xpos: np.ndarray, chains: Sequence[tuple[int, ...]]) -> _PointSet:
        indices = np.array(list(itertools.zip_longest(*chains, fillvalue=-1)))
        xanchor, xaxis = (x[1:][indices].swapaxes(1, 2) for x in (data.xanchor, data.xaxis))
        values = model.qpos0[7:][indices], xanchor, xaxis * (indices[:, None] >= 0), xpos.T
        return _PointSet(np.maximum(indices, 0), *(x.astype(dtype) for x in values))

    feet = [model.geom(foot).id for foot in robot.feet]
    return _ReferencePose(
        anchors=make_point_set(data.xanchor[1:], topology.list_joint_chains(model)),
        feet=make_point_set(data.geom_xpos[feet], [body_chains[body] for body in model.geom_bodyid[feet]]),
        body_coms=make_point_set(data.xipos[1:], body_chains[1:]),
        mass_fraction=(model.body_mass[1:, None] / model.body_mass[1:].sum()).astype(dtype),
    )
