# legged_gym's stock observation, with the Go2 as unitree_rl_gym sets it up.
extends: go2
observations:
  - {term: base_lin_vel, scale: 2}
  - {term: base_ang_vel, scale: 0.25}
  - {term: projected_gravity}
  - {term: command, scale: [2, 2, 0.25]}
  - {term: joint_pos_rel}
  - {term: joint_vel, scale: 0.05}
  - {term: last_action}
observation_clip: 100
action_clip: 100
activation: elu
