# mjx_gauge.envs.Go2Env, with its default control_dt and action_scale.
robot: go2
joints: [FR_hip_joint, FR_thigh_joint, FR_calf_joint, FL_hip_joint, FL_thigh_joint, FL_calf_joint,
         RR_hip_joint, RR_thigh_joint, RR_calf_joint, RL_hip_joint, RL_thigh_joint, RL_calf_joint]
control_dt: 0.02
default_pose: [0, 0.8, -1.5, 0, 0.8, -1.5, 0, 0.8, -1.5, 0, 0.8, -1.5]
kp: 20
kd: 0.5
action_scale: 0.5
action_clip: 1
target_clip:
  - [-0.863, -0.686, -2.818, -0.863, -0.686, -2.818, -0.863, -0.686, -2.818, -0.863, -0.686, -2.818]
  - [0.863, 2.818, -0.888, 0.863, 2.818, -0.888, 0.863, 2.818, -0.888, 0.863, 2.818, -0.888]
observations:
  - {term: joint_pos}
  - {term: joint_vel}
  - {term: base_ang_vel}
  - {term: projected_gravity}
  - {term: command}
  - {term: last_action}
  - {term: gait_clock, period: 0.5}
  - {term: gait_clock, period: 1, waves: [sin]}
