# The Go2 policy of iit-DLSLab/basic-locomotion-dls-isaaclab. The true linear velocity stands in for its estimator.
extends: isaac_lab_flat
default_pose: [0, 0, 0, 0, 0.9, 0.9, 0.9, 0.9, -1.8, -1.8, -1.8, -1.8]
kp: 25
kd: 2
action_scale: 0.5
action_clip: 3
action_filter: {weight: 0.8, recursive: false}
observations:
  - {term: base_lin_vel}
  - {term: base_ang_vel}
  - {term: projected_gravity}
  - {term: command}
  - {term: joint_pos_rel}
  - {term: joint_vel}
  - {term: last_action}
  - {term: leg_phase, frequency: 1.4, offsets: [0, 0.5, 0.5, 0], idle_below: 0.01, idle_value: -1}
history: {frames: 5, layout: frame_major, newest: last, fill: zeros}
