# RoboGauge's task go2_lab.
extends: go2
kp: 25
observations:
  - {term: base_ang_vel, scale: 0.25}
  - {term: projected_gravity}
  - {term: command}
  - {term: joint_pos_rel}
  - {term: joint_vel, scale: 0.05}
  - {term: last_action}
