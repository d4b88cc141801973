"""The joint tree and the motors of a compiled MuJoCo model. A joint index is its id less one, as in `qpos[7:]`."""

import mujoco
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.world.geometry import make_upright_data

# The quadruped layout: four legs of three joints, listed leg by leg. Code that has a `Robot` uses its dimensions.
LEGS = ("FL", "FR", "RL", "RR")
JOINTS_PER_LEG = 3
JOINT_COUNT = len(LEGS) * JOINTS_PER_LEG
QUADRUPED_LAST_LINKS = range(JOINTS_PER_LEG - 1, JOINT_COUNT, JOINTS_PER_LEG)
MAX_JOINT_COUNT = 256
_REQUIREMENT = f"A robot must be a free base with 1 to {MAX_JOINT_COUNT} hinge joints"


def find_base(model: mujoco.MjModel) -> int:
    """Validate that joint 0 is free and that all others are named hinges in its tree, and return the base's body id."""
    joint_types = model.jnt_type.tolist()
    free, hinge = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_HINGE)
    hinge_count = joint_types.count(hinge)
    if sorted(joint_types) != [free] + [hinge] * hinge_count or not 0 < hinge_count <= MAX_JOINT_COUNT:
        other_count = len(joint_types) - joint_types.count(free) - hinge_count
        raise InputError(
            f"{_REQUIREMENT}, but this model's joints are {joint_types.count(free)} free, "
            f"{hinge_count} hinge and {other_count} slide or ball."
        )
    if model.nflex:
        raise InputError(f"{_REQUIREMENT}, without flexes. This model has {model.nflex}.")
    base = int(model.jnt_bodyid[joint_types.index(free)])
    for joint in np.flatnonzero(model.jnt_type == hinge).tolist():
        if not model.joint(joint).name:
            raise InputError(f"Hinge {joint} has no name. Contracts refer to joints by name.")
        if model.body_rootid[model.jnt_bodyid[joint]] != base:
            raise InputError(f"{_REQUIREMENT}, but {model.joint(joint).name} is not attached to the base.")
    return base


def _get_body_links(model: mujoco.MjModel) -> np.ndarray:
    """Return (nbody,) the index of the last joint that moves each body; negative for the base and the scene."""
    return (model.body_jntadr + model.body_jntnum - 2)[model.body_weldid]


def get_geom_links(model: mujoco.MjModel) -> np.ndarray:
    """Assign each geom to a link.

    Args:
        model: A robot, with or without a scene.

    Returns:
        (ngeom,) the index of the last joint that moves it; negative for the base and the scene.
    """
    return _get_body_links(model)[model.geom_bodyid]


def list_joint_chains(model: mujoco.MjModel) -> list[tuple[int, ...]]:
    """Trace each joint back to the base.

    Args:
        model: A robot's model.

    Returns:
        For each joint, the indices of the joints from the base up to and including it.
    """
    chains: list[tuple[int, ...]] = []
    for index, parent in enumerate(model.dof_parentid[6:] - 6):
        chains.append((*(chains[parent] if parent >= 0 else ()), index))
    return chains


def list_body_chains(model: mujoco.MjModel) -> list[tuple[int, ...]]:
    """Return for each body the indices of the joints that move it, from the base outwards."""
    chains = list_joint_chains(model)
    return [chains[link] if link >= 0 else () for link in _get_body_links(model)]


def has_quadruped_layout(model: mujoco.MjModel) -> bool:
    """Return whether the joints are four chains of three, each on its own body, with a hip at each corner."""
    chains = [tuple(range(index - index % JOINTS_PER_LEG, index + 1)) for index in range(JOINT_COUNT)]
    if list_joint_chains(model) != chains or len(set(model.jnt_bodyid)) != model.njnt:
        return False
    length, _, height = np.ptp(_locate_hips(model), axis=0)  # two legs and two arms span more height than length
    return length > height and set(label_quadruped_legs(model)) == set(LEGS)


def label_quadruped_legs(model: mujoco.MjModel) -> tuple[str, ...]:
    """Return FL, FR, RL or RR for each leg, from the position of its hip in the base frame (x forward, y left)."""
    hips = _locate_hips(model)
    return tuple(("F" if x > 0 else "R") + ("L" if y > 0 else "R") for x, y, _ in hips - hips.mean(axis=0))


def _locate_hips(model: mujoco.MjModel) -> np.ndarray:
    return make_upright_data(model).xanchor[1::JOINTS_PER_LEG].copy()


def list_actuated_joints(model: mujoco.MjModel) -> list[int]:
    """Return the indices of the joints that have an actuator, in the order of the actuators."""
    return list(dict.fromkeys(joint - 1 for joint in _get_actuator_joints(model).tolist() if joint > 0))


def _get_actuator_joints(model: mujoco.MjModel) -> np.ndarray:
    """Return (nu,) the id of the joint that each actuator drives, or -1 for another transmission."""
    on_joint = np.isin(model.actuator_trntype, [mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT])
    return np.where(on_joint, model.actuator_trnid[:, 0], -1)


def get_torque_limit(model: mujoco.MjModel, joint: int) -> float:
    """Return the maximum torque [N m] that the model allows both ways at the joint with id `joint`, or inf."""
    total_torque = 0.0
    for actuator in np.flatnonzero(_get_actuator_joints(model) == joint):
        view = model.actuator(actuator)
        force = np.abs(view.forcerange).min() if view.forcelimited[0] else np.inf
        # A motor's control is its force. A position actuator's is an angle, which does not limit the torque.
        is_motor = view.biastype[0] == mujoco.mjtBias.mjBIAS_NONE and view.gaintype[0] == mujoco.mjtGain.mjGAIN_FIXED
        if is_motor and view.ctrllimited[0]:
            force = min(force, np.abs(view.ctrlrange * view.gainprm[0]).min())
        total_torque += force * abs(view.gear[0])
    joint_limit = np.abs(model.jnt_actfrcrange[joint]).min() if model.jnt_actfrclimited[joint] else np.inf
    return float(min(total_torque or np.inf, joint_limit)) or np.inf
