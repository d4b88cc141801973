# The FACET Go2 policy in ttktjmt/muwanx. Input 0 is the robot's state; input 1 is the command and an oscillator.
extends: isaac_lab_flat
default_pose: [0.1, -0.1, 0.1, -0.1, 0.7, 0.7, 0.8, 0.8, -1.5, -1.5, -1.5, -1.5]
action_scale: 0.5
action_filter: {weight: 0.8, recursive: true}
observations:
  - {term: projected_gravity}
  - {term: joint_pos}
  - {term: joint_vel}
  - {term: last_action, filtered: true, history: {layout: value_major}}
  - {term: command, input: 1, history: {frames: 1}}
  - {term: constant, value: 0, input: 1, history: {frames: 1}}
  - {term: gait_clock, frequency: 2, offsets: [0.5, 0, 0, 0.5], input: 1, history: {frames: 1}}
  - {term: constant, value: [4, 4, 4, 4], scale: 3.141592653589793, input: 1, history: {frames: 1}}
history: {frames: 3, layout: term_major, newest: first, fill: first_frame}  # the training fill is not published
activation: null
network: {observations: [0, 3], action: 10, state: [[2, 4]]}
