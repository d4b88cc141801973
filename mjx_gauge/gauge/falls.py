"""When a robot has fallen."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.math import quat_to_mat
from mjx_gauge.physics.types import GRAVITY, SubstepOutputs
from mjx_gauge.policy.contract import Contract
from mjx_gauge.world.geometry import make_upright_data
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams
from mjx_gauge.world.terrain_height import compute_ground_height

FALL_TILT = 2.5  # [rad] for a robot with at least MIN_STABLE_FOOT_COUNT feet, which can get up from less
MIN_STABLE_FOOT_COUNT = 3
# For a robot with fewer feet. Heights are fractions of the standing one; the load is a fraction of the weight.
BIPED_FALL_TILT, BIPED_FALL_HEIGHT = math.radians(60), 0.4
LEANING_TILT, KNEELING_HEIGHT, MAX_BODY_LOAD = math.radians(35), 0.75, 0.2
# `limits` and `risks` are stricter: a tilt beyond 60 degrees fails, and so does a larger force [N] on the trunk.
STRICT_UPRIGHT_COSINE, MIN_CONTACT_FORCE = 0.5, 1.0


def compute_upright_cosine(qpos: jax.Array) -> jax.Array:
    """Measure the base's tilt.

    Args:
        qpos: (..., nq) with a unit quaternion.

    Returns:
        (...) the cosine of the angle between the base's z axis and the vertical.
    """
    return 1 - 2 * jnp.sum(qpos[..., 4:6] ** 2, axis=-1)


def get_fall_tilt(robot: Robot) -> float:
    """Look up the tilt beyond which a robot has fallen, whatever it touches.

    Args:
        robot: Its number of feet decides.

    Returns:
        The angle between the base's z axis and the vertical [rad].
    """
    return FALL_TILT if robot.foot_count >= MIN_STABLE_FOOT_COUNT else BIPED_FALL_TILT


def detect_fall(contract: Contract, surface: TerrainParams, trace: SubstepOutputs) -> jax.Array:
    """Decide whether one robot has fallen by the end of a control step.

    Args:
        contract: Gives the robot and its standing pose.
        surface: The terrain under it.
        trace: The substeps of the control step.

    Returns:
        () bool. A biped has also fallen if it is low or leans, and rests on something other than its feet.
    """
    robot, qpos = contract.robot, trace.qpos[-1]
    xmat = quat_to_mat(qpos[3:7])
    if robot.foot_count >= MIN_STABLE_FOOT_COUNT:
        return xmat[2, 2] < math.cos(FALL_TILT)

    # The base's origin may be anywhere, so the height is that of the standing centre of mass, fixed to the base.
    com = make_upright_data(robot.model, contract.robot_pose).subtree_com[1].astype(np.float32)
    x, y, z = qpos[:3] + jnp.sum(xmat * com, axis=1)
    standing_height = max(robot.compute_base_height(contract.robot_pose) + float(com[2]), 1e-3)
    height = (z - compute_ground_height(surface, x, y)) / standing_height
    foot_load = jnp.sqrt(trace.foot_normal**2 + trace.foot_slide**2).sum(axis=1)
    body_load = jnp.min(jnp.linalg.norm(trace.force, axis=1) - foot_load) / (robot.mass * GRAVITY)
    is_down = (height < KNEELING_HEIGHT) | (xmat[2, 2] < math.cos(LEANING_TILT))
    is_lying = (height < BIPED_FALL_HEIGHT) | (xmat[2, 2] < math.cos(BIPED_FALL_TILT))
    return is_lying | (is_down & (body_load > MAX_BODY_LOAD))
