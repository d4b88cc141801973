"""Logs of a robot in C MuJoCo. They share no dynamics or resampling code with the calibration."""

import mujoco
import numpy as np

from mjx_gauge.logs.robot_log import MotorCommands, RobotLog

DT = 0.002


def simulate(robot, get_target, kp, kd, duration, *, fixed_base, initial_pose=None, command_steps=10, quat=None):
    """`get_target(time, data)` gives the joint targets. Return a row for each step, with every sensor of a Go2."""
    spec = robot.apply_joint_ranges().load_spec()
    base = spec.body(robot.base)
    base.add_site(name="test_imu", pos=robot.imu)
    spec.add_sensor(type=mujoco.mjtSensor.mjSENS_ACCELEROMETER, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="test_imu")
    if fixed_base:
        spec.delete(base.joints[0])
        base.quat = [1, 0, 0, 0] if quat is None else quat
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    else:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    model = spec.compile()
    data, nu = mujoco.MjData(model), robot.nu
    data.qpos[-nu:] = robot.standing_pose if initial_pose is None else initial_pose
    if not fixed_base:
        data.qpos[2] = 0.35
    mujoco.mj_forward(model, data)
    delay, limit, rows, targets = round(robot.latency / DT), np.array(robot.torque_limits), [], []
    torque = np.zeros(nu)
    for step in range(round(duration / DT)):
        imu = np.append(np.zeros(3) if fixed_base else data.qvel[3:6], data.sensordata)
        rows.append([data.qpos[-nu:].copy(), data.qvel[-nu:].copy(), torque, imu])
        rows[-1].append(np.array(base.quat if fixed_base else data.qpos[3:7]))
        if step % command_steps == 0:
            targets.append(np.array(get_target(step * DT, data)))
        target = targets[max(step - delay, 0) // command_steps]
        torque = robot.motor_strength * np.clip(kp * (target - data.qpos[-nu:]) - kd * data.qvel[-nu:], -limit, limit)
        data.qfrc_applied[-nu:] = torque
        mujoco.mj_step(model, data)
    joint_pos, joint_vel, torque, imu, quat = map(np.array, zip(*rows, strict=True))
    time, targets = np.arange(len(rows)) * DT, np.array(targets)
    return RobotLog(
        joints=robot.joints,
        time=time,
        **{"joint_pos": joint_pos, "joint_vel": joint_vel, "torque": torque},
        **{"quat": quat, "ang_vel": imu[:, :3], "lin_acc": imu[:, 3:]},
        motor_commands=MotorCommands(time[::command_steps], targets, 0 * targets + kp, 0 * targets + kd),
    )


def make_sweep(robot, seed=0, max_frequency=4.0):
    """Return a `get_target` with three random sinusoids on each joint."""
    rng = np.random.default_rng(seed)
    frequency = max_frequency * rng.uniform(0.7, 1, (3, robot.nu)) * [[0.1], [0.4], [1]]
    phase = rng.uniform(0, 2 * np.pi, frequency.shape)
    return lambda time, data: robot.standing_pose + [0.2, 0.1, 0.08] @ np.sin(2 * np.pi * frequency * time + phase)


def make_trot(robot):
    """Return a `get_target` that trots on the spot, open loop."""

    def get_target(time, data):
        lift = np.maximum(np.sin(2 * np.pi * 2.2 * time + np.pi * np.array([0, 1, 1, 0])), 0) * (time > 0.3)
        sway = np.sin(2 * np.pi * 5.3 * time + np.arange(4))
        return np.tile([0, 0.8, -1.4], 4) + (lift[:, None] * np.c_[0.15 * sway, 0.4 + 0.15 * sway, [-0.8] * 4]).ravel()

    return get_target
