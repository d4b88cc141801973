"""Leg odometry: the base's motion, from the IMU's orientation and the feet that are on the ground."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from mjx_gauge.hardware.go2_model import get_joint_indices, get_leg_indices
from mjx_gauge.hardware.low_level import CONTACT_THRESHOLD, get_motor_values
from mjx_gauge.hardware.planar_pose import PlanarPose
from mjx_gauge.physics.types import GRAVITY
from mjx_gauge.world.kinematics import compute_foot_positions
from mjx_gauge.world.robot import load_robot

MIN_WALKING_HEIGHT = 0.16  # [m] of the base; below it, the body may carry the weight while the feet slide
_TOUCHDOWN_DURATION = 0.03  # [s] a foot still slides and sinks for this long
_MAX_WALKING_TILT = 0.7  # [rad]
_REST_LIN_ACC, _REST_ANG_VEL = 1.0, 0.2  # [m/s^2], [rad/s] below which a body that is not walking does not move
_MAX_GRIP_ACC = 2 * GRAVITY  # [m/s^2] horizontal; more than the feet's friction gives, so they start to slide
_MIN_SLIP_SPEED, _MAX_SLIP_DURATION = 0.5, 0.5  # [m/s] between the legs' and the IMU's velocity, and [s], of a slide
_MAX_INTERVAL = 0.02  # [s] over which one acceleration is integrated
_DIFFERENCE_STEP = 1e-4  # [s]


class Odometry:
    """The odometry frame has z up, its origin where the robot first was, and x along its first heading.

    It assumes that a loaded foot rolls without slipping, so the position drifts. Without one, and while the feet slide
    after a hard push, it integrates the accelerometer.

    Attributes:
        position: (2,) of the base [m]; odometry frame.
        heading: [rad], not wrapped.
        velocity: (3,) the mean over the last update [m/s]; base frame.
        height: Of the base above the loaded feet's contact points [m]; 0 until a foot is loaded.
        has_contact: Whether a foot was loaded in the last update.
    """

    def __init__(self) -> None:
        self._robot = robot = load_robot("go2")
        self._motor_indices, self._leg_indices = np.argsort(get_joint_indices(robot)), get_leg_indices(robot)
        self._foot_radius = robot.model.geom(robot.feet[0]).size[0]
        self.position, self.heading, self.velocity = np.zeros(2), 0.0, np.zeros(3)
        self.height, self.has_contact = 0.0, False
        self._time: float | None = None
        self._yaw = self._first_yaw = 0.0
        self._slip_end_time = -math.inf
        self._world_velocity, self._air_times = np.zeros(3), np.full(len(self._leg_indices), -np.inf)

    @property
    def pose(self) -> PlanarPose:
        """Setting it, after the first update, moves the odometry frame."""
        return PlanarPose(float(self.position[0]), float(self.position[1]), self.heading)

    @pose.setter
    def pose(self, pose: PlanarPose) -> None:
        self.position, self.heading = np.array([pose.x, pose.y]), pose.heading
        self._first_yaw = self._yaw - pose.heading

    def update(self, times: np.ndarray, states: np.ndarray) -> None:
        """Integrate the base's motion.

        Args:
            times: (n,) when each state was received [s]; not decreasing.
            states: (n,) LowState records. Those that are not finite or have no orientation are skipped.
        """
        imu = states["imu_state"]
        quat, ang_vel = imu["quaternion"].astype(float), imu["gyroscope"].astype(float)
        specific_force = imu["accelerometer"].astype(float)
        joint_pos, joint_vel = (get_motor_values(states, field).astype(float) for field in ("q", "dq"))
        is_finite = np.isfinite(np.hstack([quat, ang_vel, specific_force, joint_pos, joint_vel])).all(axis=1)
        is_valid = is_finite & quat.any(axis=1)
        if not is_valid.all():
            return self.update(times[is_valid], states[is_valid])
        if not len(states):
            return
        xmat = Rotation.from_quat(quat, scalar_first=True).as_matrix()
        foot_heights, base_velocities = self._measure_feet(xmat, ang_vel, joint_pos, joint_vel)
        # The time at which each foot was last in the air.
        air_times = np.where(states["foot_force"] > CONTACT_THRESHOLD, self._air_times, times[:, None])
        air_times = np.maximum.accumulate(air_times)
        is_planted, self._air_times = times[:, None] - air_times > _TOUCHDOWN_DURATION, air_times[-1]
        yaw = math.atan2(xmat[-1, 1, 0], xmat[-1, 0, 0])
        if self._time is None:
            self._time, self._yaw, self._first_yaw = times[0], yaw, yaw
        velocities, intervals = np.empty((len(states), 3)), np.diff(times, prepend=self._time)
        lin_acc = np.einsum("nij,nj->ni", xmat, specific_force) - [0, 0, GRAVITY]
        is_at_rest = (np.abs(lin_acc).max(axis=1) < _REST_LIN_ACC) & (np.abs(ang_vel).max(axis=1) < _REST_ANG_VEL)
        is_pushed = np.hypot(lin_acc[:, 0], lin_acc[:, 1]) > _MAX_GRIP_ACC
        is_upright = xmat[:, 2, 2] > math.cos(_MAX_WALKING_TILT)
        for index, (feet, foot_count) in enumerate(zip(is_planted, is_planted.sum(axis=1), strict=True)):
            if foot_count:
                self.height = float(feet @ foot_heights[index] / foot_count)
            is_walking = foot_count and self.height > MIN_WALKING_HEIGHT
            leg_velocity = feet @ base_velocities[index] / max(foot_count, 1)
            inertial_velocity = self._world_velocity + lin_acc[index] * min(intervals[index], _MAX_INTERVAL)
            if is_pushed[index]:
                self._slip_end_time = times[index] + _MAX_SLIP_DURATION
            elif foot_count and math.dist(leg_velocity, inertial_velocity) < _MIN_SLIP_SPEED:
                self._slip_end_time = -math.inf
            if is_walking and is_upright[index] and times[index] > self._slip_end_time:
                self._world_velocity = leg_velocity
            else:  # in flight, sliding or in a fall
                self._world_velocity = np.zeros(3) if is_at_rest[index] else inertial_velocity
            velocities[index] = self._world_velocity
        displacement = intervals @ velocities[:, :2]
        self.position = self.position + rotate_vector(displacement, -self._first_yaw)
        self.heading += math.remainder(yaw - self._yaw, math.tau)
        self.velocity = np.einsum("nij,ni->j", xmat, velocities) / len(states)
        self._time, self._yaw, self.has_contact = times[-1], yaw, bool(is_planted.any())

    def _measure_feet(
        self, xmat: np.ndarray, ang_vel: np.ndarray, joint_pos: np.ndarray, joint_vel: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the base's height (n, 4) [m] and world velocity (n, 4, 3) [m/s] if each foot is on the ground."""
        poses = np.stack([joint_pos, joint_pos + _DIFFERENCE_STEP * joint_vel])[..., self._motor_indices]
        feet, next_feet = compute_foot_positions(self._robot, poses)[:, :, self._leg_indices]
        foot_vel = (next_feet - feet) / _DIFFERENCE_STEP + np.cross(ang_vel[:, None], feet)
        hip, pitch_rate = joint_pos[:, 0::3], joint_vel[:, 1::3] + joint_vel[:, 2::3]
        foot_spin = np.stack([joint_vel[:, 0::3], pitch_rate * np.cos(hip), pitch_rate * np.sin(hip)], axis=-1)
        feet, foot_vel, foot_spin = np.stack([feet, foot_vel, foot_spin + ang_vel[:, None]]) @ xmat.swapaxes(1, 2)
        return self._foot_radius - feet[..., 2], np.cross(foot_spin, [0, 0, self._foot_radius]) - foot_vel


def rotate_vector(vector: np.ndarray, angle: float) -> np.ndarray:
    """Rotate `vector` (2,) counterclockwise by `angle` [rad]."""
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([cos * vector[0] - sin * vector[1], sin * vector[0] + cos * vector[1]])
