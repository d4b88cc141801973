"""The physical part of the emulated Go2: C MuJoCo, the motors' heat, the battery and the sensors."""

import dataclasses
import math
from typing import Any

import mujoco
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.hardware.go2_model import get_joint_indices, get_leg_indices, require_go2
from mjx_gauge.hardware.low_level import LYING_POSE, MOTOR_COUNT
from mjx_gauge.logs.unitree_messages import LOW_STATE
from mjx_gauge.physics.actuator import ActuatorParams, limit_torque
from mjx_gauge.physics.capsule_fit import quat_to_mat
from mjx_gauge.physics.mujoco_model import MAX_FOOT_CONTACTS, build_instrumented_model, parse_sensordata
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import Terrain

AMBIENT_TEMPERATURE, RATED_TEMPERATURE = 25.0, 80.0  # [°C] the second is reached under the continuous torque
# Assumed, from the nominal 8 Ah pack of 8 cells and its nominal endurance.
_BATTERY_VOLTAGE, _BATTERY_ENERGY, _IDLE_POWER = 29.6, 8 * 29.6 * 3600, 100.0  # [V], [J], [W]
_SUSPENSION_HEIGHT = 0.6  # [m] above the spawn point
_FIXED_BASE_ARMATURE = 1e8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scene:
    """What is emulated."""

    robot: Robot
    terrain: Terrain
    level: int | None = None
    friction: float = 1.0
    payload: float = 0.0  # [kg]
    fixed_base: bool = False  # the robot is suspended


class EmulatedBody:
    """Per-motor arrays are in Unitree's order."""

    def __init__(self, scene: Scene) -> None:
        require_go2(robot := scene.robot)
        robot.validate_payloads((scene.payload,))
        self.scene, self._terrain_level = scene, scene.terrain.course(scene.level)
        self._instrumented = build_instrumented_model(
            robot.apply_joint_ranges(), self._terrain_level.surface, strikes=False
        )
        self.model = model = self._instrumented.model
        self.data = mujoco.MjData(model)
        model.geom_friction[:, 0] = scene.friction
        model.body(robot.base).mass += scene.payload
        if scene.fixed_base:
            model.dof_armature[:6] = _FIXED_BASE_ARMATURE
            mujoco.mj_setConst(model, self.data)
        indices = get_joint_indices(robot)
        self._qpos_indices, self._dof_indices = indices + 7, indices + 6
        contact_counts = [MAX_FOOT_CONTACTS * len(geoms) for geoms in robot.foot_geoms]
        self._is_on_foot = np.eye(robot.foot_count).repeat(contact_counts, axis=0)[:, get_leg_indices(robot)]

        def to_motor_order(values: Any) -> np.ndarray:
            return np.array(values)[indices]

        self._actuators = ActuatorParams.from_robot(robot, [0] * robot.nu, [0] * robot.nu).map_values(to_motor_order)
        self._continuous_torque = to_motor_order(robot.motors.continuous_torque.value)
        self._thermal_rate = PHYSICS_DT / to_motor_order(robot.motors.thermal_time_constant.value)
        self._imu = np.array(robot.imu)
        self.temperatures = np.full(MOTOR_COUNT, AMBIENT_TEMPERATURE)  # [°C]
        self.charge, self._power = 100.0, _IDLE_POWER  # [%], [W]
        self.torque = np.zeros(MOTOR_COUNT)  # [N m] in the last step
        self.reset_pose(LYING_POSE)

    @property
    def joint_pos(self) -> np.ndarray:
        return self.data.qpos[self._qpos_indices]

    @property
    def joint_vel(self) -> np.ndarray:
        return self.data.qvel[self._dof_indices]

    def reset_pose(self, pose: np.ndarray) -> None:
        """Put the robot at rest in `pose` (MOTOR_COUNT,) [rad], just above the ground at the spawn point."""
        data = self.data
        data.qvel[:], data.qpos[self._qpos_indices] = 0, pose
        data.qpos[:3] = np.add(self._terrain_level.search_spawn, [0, 0, _SUSPENSION_HEIGHT * self.scene.fixed_base])
        mujoco.mju_axisAngle2Quat(data.qpos[3:7], np.array([0.0, 0, 1]), self.scene.terrain.spawn_yaw)
        data.qpos[2] += 1.0  # it is lowered from here, since a body deep inside a height field has no contact
        for _ in range(1 if self.scene.fixed_base else 2000):
            data.qpos[2] -= 1.0 if self.scene.fixed_base else 0.005
            mujoco.mj_fwdPosition(self.model, data)
            if (self.model.geom_bodyid[data.contact.geom] == 0).any():
                break
        mujoco.mj_forward(self.model, data)
        self._base_pose = data.qpos[:7].copy()

    def step(self, torque: np.ndarray, push: float = 0.0) -> None:
        """Advance by PHYSICS_DT under the commanded `torque` (MOTOR_COUNT,) [N m] and a `push` along world y [N]."""
        data, joint_vel = self.data, self.joint_vel
        self.torque = torque = limit_torque(np, self._actuators, torque, joint_vel)
        data.qfrc_applied[self._dof_indices], data.qfrc_applied[1] = torque, push
        mujoco.mj_step(self.model, data)
        if self.scene.fixed_base:
            data.qpos[:7], data.qvel[:6] = self._base_pose, 0
        if not np.abs(data.qvel).max() < 1e6:
            raise InputError(f"The simulation of the robot {self.scene.robot.name} diverged.")
        # The model of risks.thermal_model: one thermal mass, heated by the square of the torque.
        rise = (RATED_TEMPERATURE - AMBIENT_TEMPERATURE) * (torque / self._continuous_torque) ** 2
        self.temperatures += self._thermal_rate * (AMBIENT_TEMPERATURE + rise - self.temperatures)
        self._power = _IDLE_POWER + float(np.maximum(torque * joint_vel, 0).sum())
        self.charge = max(0.0, self.charge - 100 * self._power * PHYSICS_DT / _BATTERY_ENERGY)

    def read_state(self) -> np.ndarray:
        """Return a LowState record of the sensors, without noise. The tick, the remote and the CRC are zero."""
        data, state = self.data, LOW_STATE.make_message()
        state["head"] = 0xFE, 0xEF
        motors = state["motor_state"][:MOTOR_COUNT]
        motors["mode"], motors["q"], motors["dq"], motors["tau_est"] = 1, self.joint_pos, self.joint_vel, self.torque
        motors["ddq"], motors["temperature"] = data.qacc[self._dof_indices], np.minimum(self.temperatures + 0.5, 127)
        xmat, ang_vel, offset, imu = quat_to_mat(data.qpos[3:7]), data.qvel[3:6], self._imu, state["imu_state"]
        tangential = np.empty(3)
        mujoco.mju_cross(tangential, data.qacc[3:6], offset)
        centripetal = ang_vel * (ang_vel @ offset) - offset * (ang_vel @ ang_vel)
        imu["accelerometer"] = (data.qacc[:3] - self.model.opt.gravity) @ xmat + tangential + centripetal
        imu["quaternion"], imu["gyroscope"], imu["temperature"] = data.qpos[3:7], ang_vel, AMBIENT_TEMPERATURE
        pitch = math.atan2(-xmat[2, 0], math.hypot(xmat[2, 1], xmat[2, 2]))
        imu["rpy"] = math.atan2(xmat[2, 1], xmat[2, 2]), pitch, math.atan2(xmat[1, 0], xmat[0, 0])
        normals = data.sensordata[: 3 * len(self._is_on_foot) : 3]  # `parse_sensordata` takes too long for 500 Hz
        state["foot_force"] = np.minimum(normals @ self._is_on_foot, 2**15 - 1)
        state["bms_state"]["soc"] = math.ceil(self.charge)
        state["power_v"], state["power_a"] = _BATTERY_VOLTAGE, self._power / _BATTERY_VOLTAGE
        return state

    def read_ground_truth(self) -> dict[str, Any]:
        """Return the channels of a RobotLog that LowState lacks, and the base's `position` [m] in the world frame."""
        sensordata, instrumented = self.data.sensordata[None, None], self._instrumented
        contacts = parse_sensordata(sensordata, self.scene.robot, instrumented.strike_parts)
        return {name: contacts[name][0, 0] for name in ("foot_normal", "foot_slide", "force", "moment")} | {
            "friction": self.scene.friction,
            "lin_vel": self.data.qvel[:3] @ quat_to_mat(self.data.qpos[3:7]),
            "position": self.data.qpos[:3].copy(),
        }
