"""Finds when each leg is in the air, from the joints and the IMU alone. Foot sensors are often uncalibrated."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy import ndimage

from mjx_gauge.calibration.signals import average_commands, compute_base_motion, compute_up_vectors
from mjx_gauge.calibration.windows import get_leg_columns
from mjx_gauge.logs.robot_log import RobotLog
from mjx_gauge.physics.types import GRAVITY
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.robot import Robot

_PERIOD = 0.01  # [s] between estimates
_MIN_CLEARANCE = 0.02  # [m] above the lowest foot; it covers soft feet and the IMU's tilt error
_LIMIT_MARGIN = 0.02  # [rad] a joint nearer to its limit may rest on the stop
# Fractions of the robot's weight. Errors in the parameters that are being fitted must stay below them.
_MAX_SWING_LOAD = 0.2
_MAX_SUSPENDED_LOAD = 0.25  # on all feet, on average over _SUPPORT_INTERVAL
_SUPPORT_INTERVAL = 1.0  # [s]


class ContactEstimate(NamedTuple):
    is_airborne: np.ndarray  # (rows, legs)
    is_suspended: np.ndarray  # (rows,) the feet do not carry the robot


def find_joints_at_limits(log: RobotLog, robot: Robot) -> np.ndarray:
    """Return (rows, nu) whether each joint of `robot` may rest on its stop in `log`."""
    model = robot.apply_joint_ranges().model
    low, high = model.jnt_range[1:].T
    return model.jnt_limited[1:] & (np.minimum(log.joint_pos - low, high - log.joint_pos) < _LIMIT_MARGIN)


def estimate_contacts(log: RobotLog, robot: Robot, fixed_base: bool) -> ContactEstimate:
    """A foot is in the air if it bears little load, and either it is raised or the robot is suspended.

    Args:
        log: From `prepare_log`.
        robot: The robot that it was recorded on.
        fixed_base: Whether to take the base as still.

    Returns:
        The estimate for each row.
    """
    _, rows, nearest = np.unique((log.time - log.time[0] + 1e-4) // _PERIOD, return_index=True, return_inverse=True)
    load, height = _estimate_feet(log.select_rows(rows), robot, fixed_base)
    if fixed_base:  # a stop's reaction would be taken for the ground's
        load[get_leg_columns(find_joints_at_limits(log, robot)[rows], robot).any(axis=-1)] = 0
    period = np.median(np.diff(log.time[rows]))
    load = ndimage.uniform_filter1d(load, 3, axis=0)
    is_suspended = ndimage.uniform_filter1d(load.sum(axis=1), round(_SUPPORT_INTERVAL / period)) < _MAX_SUSPENDED_LOAD
    is_raised = height - height.min(axis=1, keepdims=True) > _MIN_CLEARANCE
    is_airborne = (load < _MAX_SWING_LOAD) & (is_raised | is_suspended[:, None])
    following = np.minimum(nearest + 1, len(rows) - 1)
    return ContactEstimate(is_airborne[nearest] & is_airborne[following], is_suspended[nearest])


def _estimate_feet(log: RobotLog, robot: Robot, fixed_base: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, legs) twice: the upward force by inverse dynamics, over the weight; and the foot's height [m]."""
    model, row_count, leg_count = robot.model, len(log.time), len(robot.legs)
    joint_pos, joint_vel = np.asarray(log.joint_pos), np.asarray(log.joint_vel)
    edges = np.append(log.time[0] - _PERIOD, log.time)
    base_motion = compute_base_motion(log, robot, edges, fixed_base)
    # With the base at the world's origin and axes, the world's gravity is replaced by the accelerometer's reading.
    qpos = np.column_stack([np.tile([0, 0, 0, 1, 0, 0, 0], (row_count, 1)), joint_pos])
    qvel = np.column_stack([np.zeros((row_count, 3)), base_motion[:, :3], joint_vel])
    joint_acc = np.gradient(joint_vel, log.time, axis=0)
    qacc = np.column_stack([base_motion[:, 6:] + model.opt.gravity, base_motion[:, 3:6], joint_acc])

    data, feet = mujoco.MjData(model), [model.geom(name).id for name in robot.feet]
    qfrc, jacobian = np.zeros((row_count, model.nv)), np.zeros((leg_count, 3, model.nv))
    foot_pos = np.zeros((row_count, leg_count, 3))
    leg_jacobians = np.zeros((row_count, leg_count, 3, robot.joints_per_leg))
    leg_indices = np.arange(leg_count)
    for row in range(row_count):
        data.qpos, data.qvel, data.qacc = qpos[row], qvel[row], qacc[row]
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
            stage(model, data)
        mujoco.mj_rne(model, data, True, qfrc[row])
        for leg, foot in enumerate(feet):
            mujoco.mj_jacGeom(model, data, jacobian[leg], None, foot)
        leg_jacobians[row] = get_leg_columns(jacobian[..., 6:], robot)[leg_indices, :, leg_indices]
        foot_pos[row] = data.geom_xpos[feet]

    passive = model.dof_armature[6:] * joint_acc + model.dof_damping[6:] * joint_vel
    contact_torque = get_leg_columns(qfrc[:, 6:] + passive - _get_motor_torque(log), robot)
    gram = leg_jacobians @ leg_jacobians.swapaxes(-1, -2)
    gram += 1e-3 * np.trace(gram, axis1=-2, axis2=-1)[..., None, None] * np.eye(3)  # a straight leg is singular
    force = np.linalg.solve(gram, leg_jacobians @ contact_torque[..., None])[..., 0]
    up, weight = compute_up_vectors(log), robot.mass * GRAVITY
    return np.einsum("rli,ri->rl", force, up) / weight, np.einsum("rli,ri->rl", foot_pos, up)


def _get_motor_torque(log: RobotLog) -> np.ndarray:
    """Return (rows, nu) the measured torque, or else the commanded one [N m]."""
    if log.torque is not None:
        return log.torque
    offset, kp, kd = average_commands(log, np.append(log.time[0] - PHYSICS_DT, log.time)).swapaxes(0, 1)
    return offset - kp * log.joint_pos - kd * log.joint_vel
