"""The value of each observation term for one robot, before clipping and scaling."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.contract import Contract
from mjx_gauge.policy.observation_terms import Term, get_scan_shape
from mjx_gauge.policy.sensors import Sensors
from mjx_gauge.world.kinematics import compute_foot_positions


def reorder_by_name(values: jax.Array, source_order: Sequence[str], target_order: Sequence[str]) -> jax.Array:
    """Select `target_order` from `values`, which are in `source_order`. Slices fuse better than a gather."""
    if tuple(source_order) == tuple(target_order):
        return values
    runs: list[list[int]] = []
    for index in map(list(source_order).index, target_order):
        if runs and runs[-1][1] == index:
            runs[-1][1] += 1
        else:
            runs.append([index, index + 1])
    return jnp.concatenate([values[start:stop] for start, stop in runs])


def compute_term(
    term: Term, contract: Contract, sensors: Sensors, action: jax.Array, filtered: jax.Array | None
) -> jax.Array:
    """Compute one frame of an observation term.

    Args:
        term: One of `contract.observations`.
        contract: The contract, which gives the robot and the joint order.
        sensors: The current sensor values.
        action: (action_width,) the previous step's action, in the network's order.
        filtered: (action_width,) the same after the action filter, or None if there is no filter.

    Returns:
        (term.width,) in SI units, before clipping and scaling.
    """
    robot, options = contract.robot, dict(term.options)
    match term.term:
        case "base_ang_vel" | "projected_gravity" | "command":
            return getattr(sensors, term.name)
        case "base_lin_vel":
            offset = _get_sensor_offset(contract, options["at"])
            return (
                sensors.base_lin_vel + jnp.cross(sensors.base_ang_vel, offset) if offset.any() else sensors.base_lin_vel
            )
        case "base_lin_acc":
            offset, ang_vel = _get_sensor_offset(contract, options["at"]), sensors.base_ang_vel
            return (
                sensors.base_lin_acc
                + jnp.cross(sensors.base_ang_acc, offset)
                + jnp.cross(ang_vel, jnp.cross(ang_vel, offset))
            )
        case "base_roll_pitch":
            x, y, z = sensors.projected_gravity
            return jnp.stack([jnp.arctan2(-y, -z), jnp.arctan2(x, jnp.hypot(y, z))])
        case "base_height":
            return sensors.base_pos[2:] - sensors.ground_height(sensors.base_pos[:1], sensors.base_pos[1:2])
        case "joint_vel":
            return reorder_by_name(sensors.joint_vel, robot.joints, contract.get_term_joints(term))
        case "joint_pos" | "joint_pos_rel":
            angles = sensors.joint_pos
            if term.term == "joint_pos_rel":
                angles = angles - contract.robot_pose.astype(np.float32)
            if contract.velocity_joints and options["zero_velocity_joints"]:
                angles = jnp.where(contract.robot_is_velocity, 0, angles)
            return reorder_by_name(angles, robot.joints, contract.get_term_joints(term))
        case "last_action":
            return filtered if options["filtered"] and filtered is not None else action
        case "foot_contact" | "foot_force":
            force = reorder_by_name(sensors.foot_force, robot.legs, contract.get_leg_order(term))
            return force if term.term == "foot_force" else (force > options["threshold"]).astype(force.dtype)
        case "foot_position":
            return reorder_by_name(
                compute_foot_positions(robot, sensors.joint_pos), robot.legs, contract.get_leg_order(term)
            ).ravel()
        case "gait_clock" | "leg_phase":
            return _compute_clock(options, sensors)
        case "constant":
            return jnp.array(options["value"], jnp.float32)
        case "height_scan":
            return _compute_height_scan(options, sensors)
    assert callable(term.term), f"{term.name} is not implemented"
    value = jnp.atleast_1d(term.term(sensors))
    if value.shape != (term.width,):
        raise InputError(f"Term {term.name} has width {term.width}, but its function gives shape {value.shape}.")
    return value


def _get_sensor_offset(contract: Contract, point: Any) -> np.ndarray:
    """Return (3,) the position of `point` [m]; base frame."""
    return np.array({"base": (0, 0, 0), "imu": contract.robot.imu}.get(point, point), np.float32)


def _compute_clock(options: dict[str, Any], sensors: Sensors) -> jax.Array:
    frequency = options["frequency"] or 1 / options["period"]
    value = (sensors.time * frequency + np.array(options["offsets"], np.float32)) % 1  # [cycles]
    if "waves" in options:
        value = jnp.concatenate([getattr(jnp, wave)(2 * np.pi * value) for wave in options["waves"]])
    if options["idle_below"]:
        value = jnp.where(jnp.sum(sensors.command**2) < options["idle_below"] ** 2, options["idle_value"], value)
    return value


def _compute_height_scan(options: dict[str, Any], sensors: Sensors) -> jax.Array:
    """Return the base's height above the ground, minus `offset` [m], on a horizontal grid that follows its yaw."""
    axes = [
        np.linspace(-side / 2, side / 2, n) for side, n in zip(options["size"], get_scan_shape(options), strict=True)
    ]
    grid = np.meshgrid(*axes, indexing="xy" if options["fastest"] == "x" else "ij")
    grid_x, grid_y = (points.ravel().astype(np.float32) for points in grid)
    xmat = sensors.base_rotation
    if options["heading"] == "euler":
        yaw = jnp.arctan2(xmat[1, 0], xmat[0, 0])
    else:  # the angle of the quaternion (w, 0, 0, z)
        yaw = jnp.arctan2(xmat[1, 0] - xmat[0, 1], xmat[0, 0] + xmat[1, 1])
    cos, sin = jnp.cos(yaw), jnp.sin(yaw)
    x, y, z = sensors.base_pos
    return (
        z - options["offset"] - sensors.ground_height(x + cos * grid_x - sin * grid_y, y + sin * grid_x + cos * grid_y)
    )
