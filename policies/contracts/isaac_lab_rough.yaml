# Isaac Lab's Isaac-Velocity-Rough-Unitree-Go2-v0. Unlike legged_gym's, its scan is unscaled and x varies fastest.
extends: isaac_lab_flat
observations:
  - {term: base_lin_vel}
  - {term: base_ang_vel}
  - {term: projected_gravity}
  - {term: command}
  - {term: joint_pos_rel}
  - {term: joint_vel}
  - {term: last_action}
  - {term: height_scan, fastest: x, clip: 1}
