# legged_gym with measure_heights: 17 x 11 points.
extends: legged_gym_flat
observations:
  - {term: base_lin_vel, scale: 2}
  - {term: base_ang_vel, scale: 0.25}
  - {term: projected_gravity}
  - {term: command, scale: [2, 2, 0.25]}
  - {term: joint_pos_rel}
  - {term: joint_vel, scale: 0.05}
  - {term: last_action}
  - {term: height_scan, fastest: y, heading: twist, clip: 1, scale: 5}
