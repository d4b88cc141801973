# MuJoCo Playground's Go1 joystick tasks.
robot: go1
joints: [FR_hip_joint, FR_thigh_joint, FR_calf_joint, FL_hip_joint, FL_thigh_joint, FL_calf_joint,
         RR_hip_joint, RR_thigh_joint, RR_calf_joint, RL_hip_joint, RL_thigh_joint, RL_calf_joint]
control_dt: 0.02
default_pose: [0.1, 0.9, -1.8, -0.1, 0.9, -1.8, 0.1, 0.9, -1.8, -0.1, 0.9, -1.8]
kp: 35
kd: 0.5
action_scale: 0.5
target_clip: joint_range
observations:
  - {term: base_lin_vel, at: imu}
  - {term: base_ang_vel}
  - {term: projected_gravity}
  - {term: joint_pos_rel}
  - {term: joint_vel}
  - {term: last_action}
  - {term: command}
