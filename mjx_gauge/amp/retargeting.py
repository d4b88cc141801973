"""Converts between a clip's columns and a robot's coordinates, and reports how well the clip fits the robot."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from mjx_gauge.amp.clip import ANGLES, FEET, LEG_ORDER, POSITION, XYZW, Clip
from mjx_gauge.amp.kinematics import BodyKinematics, compute_body_kinematics
from mjx_gauge.errors import InputError
from mjx_gauge.gauge.metrics import MetricScales
from mjx_gauge.world.robot import Robot

_JOINT_RANGE_MARGIN = 0.15  # [rad] exceeds the penetration of a soft joint limit
_MAX_SAME_ROBOT_ERROR, _MAX_SIMILAR_ROBOT_ERROR = 0.02, 0.2  # foot error over distance from the root


class ReferenceMotion(NamedTuple):
    """A clip on a robot."""

    kinematics: BodyKinematics  # of (frames, ...) arrays
    velocity: tuple[float, ...]  # mean vx, vy [m/s] and yaw rate [rad/s]; the heading's frame
    mapping: str  # describes the leg order and the fit, for the user


def validate_clip_robot(robot: Robot) -> None:
    """Reject a robot whose joints the columns of a clip cannot describe."""
    if not robot.has_quadruped_layout:
        raise InputError(
            f"A motion clip describes four legs of three joints, but {robot.name} has {robot.foot_count} legs and "
            f"{robot.nu} joints. Only the tasks without a motion can be scored."
        )


def retarget_clip(clip: Clip, robot: Robot) -> ReferenceMotion:
    """Apply a clip's root pose and joint angles to a robot.

    Args:
        clip: The motion.
        robot: The robot. InputError is raised if the clip's orientation, angles or feet do not fit it.

    Returns:
        The motion on that robot.
    """
    validate_clip_robot(robot)
    joint_qpos = clip.split_by_leg(ANGLES, robot.legs).reshape(-1, robot.nu)
    quat = np.roll(clip.frames[:, XYZW], 1, axis=1)
    kinematics = compute_body_kinematics(robot, np.hstack([clip.frames[:, POSITION], quat, joint_qpos]))

    def make_fit_error(cause: str) -> InputError:
        return InputError(f"{clip.name} does not fit the {robot.name}: {cause}. Retarget it to this robot first.")

    if (upright_cosine := kinematics.xmat[:, 2, 2].max()) < np.cos(np.pi / 4):
        tilt = np.degrees(np.arccos(np.clip(upright_cosine, -1, 1)))
        cause = "as in a Laikago clip, or with a quaternion that is not xyzw"
        raise make_fit_error(f"its root is never within {tilt:.0f} degrees of upright, {cause}")
    low, high = MetricScales.from_robot(robot, np.array(robot.standing_pose)).joint_range.T
    out_of_range_fraction = np.mean(
        (joint_qpos < low - _JOINT_RANGE_MARGIN) | (joint_qpos > high + _JOINT_RANGE_MARGIN), axis=0
    )
    if out_of_range_fraction.max() > 0.1:
        joint = robot.joints[out_of_range_fraction.argmax()]
        raise make_fit_error(f"{joint} is outside its range in {out_of_range_fraction.max():.0%} of the frames")

    fit_description = (
        f"It was recorded on the {clip.robot}." if clip.robot else "Its build and leg order cannot be checked."
    )
    if clip.frames.shape[1] > ANGLES.stop:
        _validate_leg_order(clip)
        foot_error = np.linalg.norm(kinematics.foot_positions - clip.split_by_leg(FEET, robot.legs), axis=-1).mean()
        relative_error = foot_error / np.linalg.norm(kinematics.foot_positions, axis=-1).mean()
        feet = f"feet lie {1000 * foot_error:.0f} mm from this robot's"
        if relative_error > _MAX_SIMILAR_ROBOT_ERROR:
            raise make_fit_error(f"at the same joint angles, its {feet}")
        build = "this build" if relative_error < _MAX_SAME_ROBOT_ERROR else "a robot of ANOTHER BUILD"
        fit_description = f"It is for {build}: its own {feet}."
    mapping = (
        f"The joint angles of {clip.name}, read in the leg order {' '.join(clip.leg_order)}, are played unchanged "
        f"on the {robot.name}'s skeleton. {fit_description}"
    )
    heading, displacements = np.unwrap(kinematics.heading), np.diff(clip.frames[:, 0] + 1j * clip.frames[:, 1])
    displacement = np.sum(displacements * np.exp(-0.5j * (heading[1:] + heading[:-1])))
    velocity = np.array([displacement.real, displacement.imag, heading[-1] - heading[0]]) / clip.duration
    return ReferenceMotion(kinematics, tuple((velocity.round(3) + 0.0).tolist()), mapping)


def _validate_leg_order(clip: Clip) -> None:
    feet = clip.split_by_leg(FEET, clip.leg_order).mean(axis=0)
    detected_order = tuple("RF"[int(x > 0)] + "RL"[int(y > 0)] for x, y, _ in feet - feet.mean(axis=0))
    if detected_order != clip.leg_order and detected_order in itertools.permutations(LEG_ORDER):
        raise InputError(
            f"The feet of {clip.name} are in the order {' '.join(detected_order)}, not {' '.join(clip.leg_order)}. "
            f"If its joints are too, give --leg-order {' '.join(detected_order)}."
        )


def poses_to_clip(robot: Robot, qpos: np.ndarray, dt: float, command: tuple[float, ...]) -> Clip:
    """Convert a trajectory to a 61-column clip.

    Args:
        robot: The robot that moved.
        qpos: (frames + 1, nq). The last entry serves only the velocities, which are forward differences.
        dt: The period of `qpos` [s].
        command: vx, vy [m/s] and yaw rate [rad/s], stored in the clip.

    Returns:
        The clip, with its legs in LEG_ORDER.
    """
    validate_clip_robot(robot)
    legs, qpos = [robot.legs.index(leg) for leg in LEG_ORDER], qpos.astype(np.float64)
    joint_qpos = qpos[:, 7:].reshape(len(qpos), robot.foot_count, -1)[:, legs].reshape(len(qpos), -1)
    feet = compute_body_kinematics(robot, qpos).foot_positions[:, legs].reshape(len(qpos), -1)
    xyzw = np.roll(qpos[:, 3:7], -1, axis=1)
    inverse_rotation, next_rotation = Rotation.from_quat(xyzw[:-1]).inv(), Rotation.from_quat(xyzw[1:])
    differences = [
        inverse_rotation.apply(np.diff(qpos[:, :3], axis=0)),
        (inverse_rotation * next_rotation).as_rotvec(),
        np.diff(np.c_[joint_qpos, feet], axis=0),
    ]
    frames = np.c_[np.c_[qpos[:, :3], xyzw, joint_qpos, feet][:-1], np.hstack(differences) / dt]
    return Clip(frames, dt, robot=robot.name, command=command)
