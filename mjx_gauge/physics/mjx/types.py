"""The engine's model and state, for one leg.

In shapes, `joints` is 3, or 4 with a wheel; `links` is one more, for the base; and `dofs` is 6 + `joints`.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

LINK_COUNT = 4  # base, hip, thigh, calf; a wheel is a further link, with no collider but the foot
FOOT = 4  # a part index, after those four links
MAX_CONTACTS_PER_LEG = 4


def get_limb_links(joint_count: int) -> tuple[int, ...]:
    """Return the links of the foot, the shin and the thigh."""
    return joint_count, 3, 2


class SolverParams(NamedTuple):
    """MuJoCo's solref and solimp."""

    solref: Any  # (2,)
    solimp: np.ndarray  # (4,) without the power
    power: float


class Leg(NamedTuple):
    """One leg's constants. A link's frame has its origin on its joint and z along the joint's axis.

    Colliders are spheres and capsule ends ("points"): the foot first, then link by link, padded to equal counts.
    Limbs are the foot, the shin and the thigh as one capsule each, for contact between legs.
    """

    placement: Any  # (joints, 3, 3, 4) a link's pose in its parent, as the factors of 1, sin and cos of its angle
    qpos0: Any  # (joints,) the joint angles at which `placement` has angle 0 [rad]
    inertia: Any  # (links, 4, 4) the integral of [r 1]' [r 1] dm; link frame
    armature: Any  # (dofs,) [kg m^2], with this leg's summand of the base's
    damping: Any  # (dofs,) [N m s/rad], likewise
    frictionloss: Any  # (joints,) [N m]
    dof_invweight: Any  # (joints,) [1/(kg m^2)]
    joint_range: Any  # (joints, 2) [rad], narrowed by the joint's margin
    point_pos: Any  # (points, 3) [m]; link frame
    point_radius: Any  # (points,) [m]; hugely negative for padding, which then touches nothing
    point_invweight: Any  # (points,) [1/kg]
    limb_ends: Any  # (limbs, 2, 3) [m]; link frame
    limb_radius: Any  # (limbs,) [m]; hugely negative if the limb does not collide
    limb_invweight: Any  # (limbs,) [1/kg]


class Model(NamedTuple):
    leg: Leg  # as `put_model` returns it, every array has the four legs as a first axis
    payload_inertia: np.ndarray  # (links, 4, 4) `Leg.inertia` of one kilogram of payload
    point_links: tuple[int, ...]  # (points,) the link of each
    capsule_starts: tuple[int, ...]  # point p is here if points p and p + 1 are the ends of one capsule
    limit_params: SolverParams
    frictionloss_params: SolverParams
    foot_params: SolverParams
    body_params: SolverParams
    impratio: float
    solver_tolerance: float  # [W/s]
    foot_friction: np.ndarray  # (3,) torsional and two rolling [m]
    disc_radius: float  # of a wheel without its rounded tyre [m]; the foot's `point_radius` includes both

    @property
    def joint_count(self) -> int:
        """Of one leg. It is also the index of the link that carries the foot."""
        return len(self.payload_inertia) - 1

    @property
    def has_wheels(self) -> bool:
        return self.joint_count == 4


class Data(NamedTuple):
    """The state of the base and one leg."""

    base_pos: jax.Array  # (3,) [m]; world frame
    quat: jax.Array  # (4,) the base's orientation, as w, x, y, z
    joint_qpos: jax.Array  # (joints,) [rad]
    qvel: jax.Array  # (dofs,) the base's spatial velocity [rad/s, m/s], then the joints' [rad/s]
    qacc: jax.Array  # (dofs,) over the last step
    qacc_warmstart: jax.Array  # (dofs,) the solver's first iterate
    pair_force: jax.Array  # (2, 3) from the next leg and the one after it [N]; world frame; also a warm start
