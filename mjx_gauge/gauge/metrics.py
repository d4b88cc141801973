"""The eight metrics, as pure functions of one sample. Each lies in [0, 1], and higher is better."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.formatting import round_significant
from mjx_gauge.gauge.goals import MAX_SPEED
from mjx_gauge.results.weighting import COMPONENTS
from mjx_gauge.world.geometry import compute_support_points, make_upright_data
from mjx_gauge.world.kinematics import compute_foot_positions
from mjx_gauge.world.robot import Robot

# The Go2's scales. Another robot's follow from its mass [kg], leg length [m] and joint count, relative to these.
_POWER_SCALE, _TORQUE_SCALE, _MIN_FOOT_FORCE = 100.0, 30.0, 5.0  # [W], [N m] and [N]
_REFERENCE_MASS, _REFERENCE_LEG_LENGTH, _REFERENCE_JOINT_COUNT = 15.2064, 0.5215, 12


class Sample(NamedTuple):
    """One robot after one physics step, without noise."""

    command: jax.Array  # (3,) vx, vy [m/s], yaw rate [rad/s]; base frame
    max_yaw_rate: jax.Array  # () [rad/s]
    lin_vel: jax.Array  # (3,) [m/s]; base frame
    ang_vel: jax.Array  # (3,) [rad/s]; base frame
    gravity: jax.Array  # (3,) unit vector; base frame
    joint_pos: jax.Array  # (nu,) [rad]
    joint_vel: jax.Array  # (nu,) [rad/s]
    torque: jax.Array  # (nu,) [N m]
    previous_torque: jax.Array  # (nu,) at the last sample; equal to `torque` at the first
    friction: jax.Array  # ()
    foot_normal: jax.Array  # (foot_count,) [N]
    foot_slide: jax.Array  # (foot_count,) [N]
    force: jax.Array  # (3,) net contact force [N]; world frame
    moment: jax.Array  # (3,) net contact moment about the mean contact point [N m]; world frame


class SizeRatios(NamedTuple):
    """A robot's size relative to the Go2's, whose ratios are exactly 1. They do not depend on its torque limits."""

    mass: float
    length: float  # of the legs

    @classmethod
    def from_robot(cls, robot: Robot) -> "SizeRatios":
        """Compare a robot with the Go2.

        Args:
            robot: Gives the mass and the leg length.

        Returns:
            The ratios, to four significant digits.
        """
        mass, length = robot.mass / _REFERENCE_MASS, robot.leg_length / _REFERENCE_LEG_LENGTH
        return cls(round_significant(mass, 4), round_significant(length, 4))


class MetricScales(NamedTuple):
    """The robot's dimensions that the metrics are scaled by."""

    joint_range: np.ndarray  # (nu, 2) [rad]
    stance: float  # the largest horizontal distance between two feet in the default pose [m]
    centred_joints: tuple[int, ...]  # the indices of the joints that `dof_limits` measures
    power: float = _POWER_SCALE  # [W] RMS over the joints
    torque: float = _TORQUE_SCALE  # [N m] RMS over the joints
    min_foot_force: float = _MIN_FOOT_FORCE  # [N] a foot with less normal force counts as airborne

    @classmethod
    def from_robot(cls, robot: Robot, pose: Any, adapts_to_robot: bool = True) -> "MetricScales":
        """Compute the scales of a robot.

        Args:
            robot: The robot.
            pose: (nu,) its default joint positions [rad].
            adapts_to_robot: If false, the scales of power, torque and force are the Go2's.

        Returns:
            The scales.
        """
        model, parts = robot.model, robot.joint_parts
        # A joint without limits is never outside the middle of its range.
        joint_range = np.where(model.jnt_limited[1:, None], model.jnt_range[1:], [-1e3, 1e3])
        centred_joints = tuple(index for index, part in enumerate(parts) if part in ("hip", "thigh"))
        centred_joints = centred_joints or tuple(index for joints in robot.leg_joints for index in joints)
        scales = cls(joint_range.astype(np.float32), _compute_stance_width(robot, pose), centred_joints)
        if not adapts_to_robot:
            return scales
        # At a given speed, power is proportional to weight, and torque to weight times leg length. The last factor
        # keeps a joint at rest from lowering an RMS.
        size, dilution = SizeRatios.from_robot(robot), (_REFERENCE_JOINT_COUNT / robot.nu) ** 0.5
        return scales._replace(
            power=_POWER_SCALE * size.mass * dilution,
            torque=_TORQUE_SCALE * size.mass * size.length * dilution,
            min_foot_force=_MIN_FOOT_FORCE * size.mass,
        )


def _compute_stance_width(robot: Robot, pose: Any) -> float:
    """Return the largest horizontal distance [m] between the feet's centres, or for a biped between their edges."""
    points = compute_foot_positions(robot, np.asarray(pose, np.float64))[:, :2]
    if robot.foot_count < 3:
        geoms = [robot.model.geom(name).id for names in robot.foot_geoms for name in names]
        directions = np.array([[1.0, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]])
        points = compute_support_points(robot.model, make_upright_data(robot.model, pose), geoms, directions)
        points = points.reshape(-1, 3)[:, :2]
    return float(np.linalg.norm(points[:, None] - points, axis=-1).max())


def lin_vel_err(sample: Sample, scales: MetricScales) -> jax.Array:
    """Score the tracking of the linear velocity. The commanded vz is 0.

    Args:
        sample: Its `command` and `lin_vel` are read.
        scales: Unused.

    Returns:
        () 1 minus the error's norm over that of the largest command.
    """
    commanded = sample.command * np.array([1, 1, 0], np.float32)
    return 1 - jnp.linalg.norm(sample.lin_vel - commanded) / (MAX_SPEED * 2**0.5)


def ang_vel_err(sample: Sample, scales: MetricScales) -> jax.Array:
    """Score the tracking of the angular velocity. The commanded roll and pitch rates are 0.

    Args:
        sample: Its `command`, `ang_vel` and `max_yaw_rate` are read.
        scales: Unused.

    Returns:
        () 1 minus the error's norm over `max_yaw_rate`.
    """
    commanded = sample.command * np.array([0, 0, 1], np.float32)
    return 1 - jnp.linalg.norm(sample.ang_vel - commanded) / sample.max_yaw_rate


def dof_limits(sample: Sample, scales: MetricScales) -> jax.Array:
    """Score how near the joints stay to the middle 40 % of their ranges.

    Args:
        sample: Its `joint_pos` is read.
        scales: Gives the ranges, and the joints that count.

    Returns:
        () 1 minus the RMS distance from that band, as a fraction of each range.
    """
    middle, span = scales.joint_range.mean(axis=1), np.ptp(scales.joint_range, axis=1)
    excess = jnp.maximum(jnp.abs(sample.joint_pos - middle) / span - 0.2, 0)
    return 1 - _compute_rms(jnp.stack([excess[index] for index in scales.centred_joints]))


def dof_power(sample: Sample, scales: MetricScales) -> jax.Array:
    """Score the joints' mechanical power.

    Args:
        sample: Its `torque` and `joint_vel` are read.
        scales: Its `power` scores 0.

    Returns:
        () 1 minus the RMS power over that scale.
    """
    return 1 - _compute_rms(sample.torque * sample.joint_vel) / scales.power


def orientation_stability(sample: Sample, scales: MetricScales) -> jax.Array:
    """Score the base's roll.

    Args:
        sample: Its `gravity` is read.
        scales: Unused.

    Returns:
        () 1 minus the magnitude of gravity's y component in the base frame.
    """
    return 1 - jnp.abs(sample.gravity[1])


def torque_smoothness(sample: Sample, scales: MetricScales) -> jax.Array:
    """Score the change in torque since the last sample.

    Args:
        sample: Its `torque` and `previous_torque` are read.
        scales: Its `torque` scores 0.

    Returns:
        () 1 minus the RMS change over that scale.
    """
    return 1 - _compute_rms(sample.torque - sample.previous_torque) / scales.torque


def zmp_margin(sample: Sample, scales: MetricScales) -> jax.Array:
    """Score the zero moment point's distance from the mean contact point.

    Args:
        sample: Its `force` and `moment` are read.
        scales: Its `stance` scores 0.

    Returns:
        () 1 minus the distance over that scale.
    """
    # Without contact the moment is zero too, which gives 1.
    return 1 - jnp.linalg.norm(sample.moment[:2]) / jnp.maximum(jnp.abs(sample.force[2]), 1e-6) / scales.stance


def friction_margin(sample: Sample, scales: MetricScales) -> jax.Array:
    """Score how far the feet are from slipping.

    Args:
        sample: Its `friction`, `foot_normal` and `foot_slide` are read.
        scales: A foot with less than its `min_foot_force` is ignored.

    Returns:
        () the unused fraction of each foot's friction cone, weighted by its normal force; 1 in flight.
    """
    max_friction_force, min_force = sample.friction * sample.foot_normal, scales.min_foot_force
    margin = jnp.where(
        max_friction_force > min_force,
        jnp.maximum(1 - sample.foot_slide / jnp.maximum(max_friction_force, min_force), 0),
        0,
    )
    load = jnp.where(sample.foot_normal > min_force, sample.foot_normal, 0)
    return jnp.where(load.sum() > 0, jnp.sum(load * margin) / jnp.maximum(load.sum(), min_force), 1)


# Each metric and its weight in `quality_score`. A function's name is its key in results.json.
WEIGHTS: dict[Callable[[Sample, MetricScales], jax.Array], int] = {
    lin_vel_err: 2,
    ang_vel_err: 2,
    dof_limits: 1,
    dof_power: 1,
    orientation_stability: 1,
    torque_smoothness: 1,
    zmp_margin: 1,
    friction_margin: 1,
}


def compute_metrics(sample: Sample, scales: MetricScales) -> jax.Array:
    """Evaluate every metric.

    Args:
        sample: One robot after one substep.
        scales: That robot's scales.

    Returns:
        (len(METRICS),) the metrics in COMPONENTS, then the weighted geometric mean of all in WEIGHTS.
    """
    by_name = {metric.__name__: jnp.clip(metric(sample, scales), 0, 1) for metric in WEIGHTS}
    weights = np.array(list(WEIGHTS.values()), np.float32)
    logs = jnp.log(jnp.maximum(jnp.stack(list(by_name.values())), 1e-9))
    return jnp.stack([*(by_name[name] for name in COMPONENTS), jnp.exp(jnp.sum(weights / weights.sum() * logs))])


def _compute_rms(values: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.mean(values**2))
