# Isaac Lab's Isaac-Velocity-Flat-Unitree-Go2-v0, with the joint order of PhysX.
robot: go2
joints: [FL_hip_joint, FR_hip_joint, RL_hip_joint, RR_hip_joint,
         FL_thigh_joint, FR_thigh_joint, RL_thigh_joint, RR_thigh_joint,
         FL_calf_joint, FR_calf_joint, RL_calf_joint, RR_calf_joint]
control_dt: 0.02
default_pose: [0.1, -0.1, 0.1, -0.1, 0.8, 0.8, 1.0, 1.0, -1.5, -1.5, -1.5, -1.5]
kp: 25
kd: 0.5
action_scale: 0.25
observations:
  - {term: base_lin_vel}
  - {term: base_ang_vel}
  - {term: projected_gravity}
  - {term: command}
  - {term: joint_pos_rel}
  - {term: joint_vel}
  - {term: last_action}
activation: elu
