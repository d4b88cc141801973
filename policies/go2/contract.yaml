robot: go2
joints: [FL_hip_joint, FL_thigh_joint, FL_calf_joint, FR_hip_joint, FR_thigh_joint, FR_calf_joint, RL_hip_joint, RL_thigh_joint,
  RL_calf_joint, RR_hip_joint, RR_thigh_joint, RR_calf_joint]
control_dt: 0.02
default_pose: [0.1, 0.8, -1.5, -0.1, 0.8, -1.5, 0.1, 1.0, -1.5, -0.1, 1.0, -1.5]
kp: 28.0
kd: [0.7, 0.7, 1.3, 0.7, 0.7, 1.3, 0.7, 0.7, 1.3, 0.7, 0.7, 1.3]
action_scale: 0.25
observations:
- {term: command}
- {term: gait_clock, frequency: 2.0, idle_below: 0.1}
- term: base_ang_vel
  history: {fill: first_frame, frames: 5, layout: frame_major, newest: last, stride: 2}
- term: projected_gravity
  history: {fill: first_frame, frames: 5, layout: frame_major, newest: last, stride: 2}
- term: joint_pos_rel
  history: {fill: first_frame, frames: 5, layout: frame_major, newest: last, stride: 2}
- term: joint_vel
  history: {fill: first_frame, frames: 5, layout: frame_major, newest: last, stride: 2}
- term: last_action
  history: {fill: first_frame, frames: 5, layout: frame_major, newest: last, stride: 2}
history: {frames: 1, layout: frame_major, newest: last, fill: zeros, stride: 1, lag: 0}
action_clip: [-10.0, 10.0]
command_ranges:
  vx: [-1.0, 1.0]
  vy: [-1.0, 1.0]
  yaw_rate: [-2.0, 2.0]
