"""Kinematics, the mass matrix and bias forces: MuJoCo's `mj_kinematics`, `mj_crb` and `mj_rne`."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.math import quat_to_mat
from mjx_gauge.physics.mjx.math import add_diagonal, cross, symmetrize
from mjx_gauge.physics.mjx.types import Data, Leg
from mjx_gauge.physics.types import GRAVITY

_EYE: Any = np.eye(3, dtype=np.float32)


class Smooth(NamedTuple):
    pose: jax.Array  # (links, 3, 4) rotation and translation of each link; world axes, from the base's origin
    cdof: jax.Array  # (joints, 6) the spatial motion of each joint
    mass_matrix: jax.Array  # (dofs, dofs) with this leg's summand of the base's block
    qfrc_bias: jax.Array  # (dofs,) gravity, Coriolis and centrifugal forces, with this leg's summand of the base's


def compute_smooth_dynamics(leg: Leg, data: Data) -> Smooth:
    """Return the poses, the mass matrix and the bias forces of `leg` and its part of the base in `data`."""
    pose = compute_link_poses(leg, data)
    axis, anchor = pose[1:, :, 2], pose[1:, :, 3]
    cdof = jnp.concatenate([axis, cross(anchor, axis)], axis=1)

    weighted = pose @ leg.inertia
    moments = symmetrize(weighted @ pose.swapaxes(1, 2)), weighted[..., 3], leg.inertia[:, 3, 3]
    composite = _to_spatial_inertia(*map(_sum_subtrees, moments))
    momentum = jnp.einsum("jab,jb->ja", composite[1:], cdof)  # of each joint's unit motion
    mass_matrix = jnp.block([[composite[0], momentum.T], [momentum, symmetrize(momentum @ cdof.T)]])
    mass_matrix = add_diagonal(mass_matrix, leg.armature)
    return Smooth(pose, cdof, mass_matrix, _compute_bias(cdof, _to_spatial_inertia(*moments), data.qvel))


def compute_link_poses(leg: Leg, data: Data) -> jax.Array:
    """Return (1 + joints, 3, 4) the rotation and the offset from the base [m] of the base and each link of `leg`."""
    angle = (data.joint_qpos - leg.qpos0)[:, None, None]
    local = leg.placement[:, 0] + leg.placement[:, 1] * jnp.sin(angle) + leg.placement[:, 2] * jnp.cos(angle)
    poses = [jnp.pad(quat_to_mat(data.quat), [(0, 0), (0, 1)])]
    for joint_pose in local:
        poses.append(poses[-1][:, :3] @ joint_pose + poses[-1] * np.float32([0, 0, 0, 1]))
    return jnp.stack(poses)


def _sum_subtrees(per_link: jax.Array) -> jax.Array:
    """Return, for each link, the sum over it and the links that it carries."""
    return _accumulate(per_link[::-1])[::-1]


def _accumulate(terms: jax.Array) -> jax.Array:
    return jnp.stack(list(itertools.accumulate(jnp.unstack(terms))))


def _to_spatial_inertia(second_moment: jax.Array, first_moment: jax.Array, mass: jax.Array) -> jax.Array:
    """Return (links, 6, 6) from the integrals of r r' dm, r dm and dm."""
    trace = jnp.sum(second_moment * _EYE, axis=(1, 2), keepdims=True)
    coupling = cross(_EYE, first_moment[:, None])
    return jnp.block([[_EYE * trace - second_moment, coupling], [-coupling, _EYE * mass[:, None, None]]])


def _compute_bias(cdof: jax.Array, inertia: jax.Array, qvel: jax.Array) -> jax.Array:
    def propagate(base: jax.Array, per_joint: jax.Array) -> jax.Array:
        """Return (links, 6): `base` plus the joint velocities times `per_joint` (joints, 6), along the chain."""
        return _accumulate(jnp.concatenate([base[None], per_joint * qvel[6:, None]]))

    velocity = propagate(qvel[:6], cdof)
    angular, linear = velocity[:, :3], velocity[:, 3:]
    axis, moment = cdof[:, :3], cdof[:, 3:]
    cdof_dot = jnp.concatenate([cross(angular[1:], axis), cross(angular[1:], moment) + cross(linear[1:], axis)], axis=1)
    base_acceleration = jnp.pad(cross(qvel[3:6], qvel[:3]) + np.float32([0, 0, GRAVITY]), (3, 0))
    acceleration = propagate(base_acceleration, cdof_dot)

    momentum = jnp.einsum("lab,lb->la", inertia, velocity)
    gyroscopic = [cross(angular, momentum[:, :3]) + cross(linear, momentum[:, 3:]), cross(angular, momentum[:, 3:])]
    force = _sum_subtrees(jnp.einsum("lab,lb->la", inertia, acceleration) + jnp.concatenate(gyroscopic, axis=1))
    return jnp.concatenate([force[0], jnp.sum(cdof * force[1:], axis=1)])
