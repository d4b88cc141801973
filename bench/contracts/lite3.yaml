# The policy of github.com/DeepRoboticsLab/Lite3_rl_deploy. Give its model with --robot.
joints: [FL_HipX_joint, FL_HipY_joint, FL_Knee_joint, FR_HipX_joint, FR_HipY_joint, FR_Knee_joint,
         HL_HipX_joint, HL_HipY_joint, HL_Knee_joint, HR_HipX_joint, HR_HipY_joint, HR_Knee_joint]
control_dt: 0.012
default_pose: [0, -0.65, 1.3, 0, -0.65, 1.3, 0, -0.65, 1.3, 0, -0.65, 1.3]
kp: 30
kd: 1
action_scale: [0.125, 0.25, 0.25, 0.125, 0.25, 0.25, 0.125, 0.25, 0.25, 0.125, 0.25, 0.25]
observations:
  - {term: base_ang_vel, scale: 0.25}
  - {term: projected_gravity}
  - {term: command}
  - {term: joint_pos_rel}
  - {term: joint_vel, scale: 0.05}
  - {term: last_action}
