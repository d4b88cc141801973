# The LSTM policy of SamS709/go2_isaaclab.
extends: isaac_lab_flat
observations:
  - {term: base_ang_vel}
  - {term: projected_gravity}
  - {term: command}
  - {term: constant, value: 0.3}  # the base height commanded [m]; trained from 0.2 to 0.4
  - {term: joint_pos_rel}
  - {term: joint_vel}
  - {term: last_action}
  - {term: foot_contact, threshold: 1}
