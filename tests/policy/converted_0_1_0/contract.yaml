robot: go2
joints: [FL_hip_joint, FL_thigh_joint, FL_calf_joint, FR_hip_joint, FR_thigh_joint, FR_calf_joint, RL_hip_joint, RL_thigh_joint,
  RL_calf_joint, RR_hip_joint, RR_thigh_joint, RR_calf_joint]
control_dt: 0.02
default_pose: [0.1, 0.8, -1.5, -0.1, 0.8, -1.5, 0.1, 1.0, -1.5, -0.1, 1.0, -1.5]
kp: 20.0
kd: 0.5
action_scale: 0.25
observations:
- term: command
  scale: [2.0, 2.0, 0.25]
- term: joint_vel
  scale: 0.5
  history: {lag: 1}
- {term: last_action}
history: {frames: 2, layout: frame_major, newest: first, fill: zeros, stride: 1, lag: 0}
