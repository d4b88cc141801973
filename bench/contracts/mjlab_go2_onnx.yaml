# The Go2 policy of felipeosmar/unitree_rl_mjlab.
extends: go2
default_pose: [-0.1, 0.9, -1.8, 0.1, 0.9, -1.8, -0.1, 0.9, -1.8, 0.1, 0.9, -1.8]
kp: [20, 20, 40, 20, 20, 40, 20, 20, 40, 20, 20, 40]
kd: [1, 1, 2, 1, 1, 2, 1, 1, 2, 1, 1, 2]
observations:
  - {term: base_ang_vel}
  - {term: projected_gravity}
  - {term: command}
  - {term: gait_clock, period: 0.6, idle_below: 0.1}
  - {term: joint_pos_rel}
  - {term: joint_vel}
  - {term: last_action}
