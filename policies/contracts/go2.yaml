# RoboGauge's task go2.
robot: go2
joints: [FL_hip_joint, FL_thigh_joint, FL_calf_joint, FR_hip_joint, FR_thigh_joint, FR_calf_joint,
         RL_hip_joint, RL_thigh_joint, RL_calf_joint, RR_hip_joint, RR_thigh_joint, RR_calf_joint]
control_dt: 0.02
default_pose: [0.1, 0.8, -1.5, -0.1, 0.8, -1.5, 0.1, 1.0, -1.5, -0.1, 1.0, -1.5]
kp: 20
kd: 0.5
action_scale: 0.25
observations:
  - {term: base_ang_vel, scale: 0.25}
  - {term: projected_gravity}
  - {term: command, scale: [2, 2, 0.25]}
  - {term: joint_pos_rel}
  - {term: joint_vel, scale: 0.05}
  - {term: last_action}
