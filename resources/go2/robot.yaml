# Unitree Go2. Legs: FL, FR, RL, RR. The torque limits are on the model's joints.
model: go2.xml
spawn_height: 0.445
standing_pose: [0.1, 0.8, -1.5, -0.1, 0.8, -1.5, 0.1, 1.0, -1.5, -0.1, 1.0, -1.5]
imu: [-0.02557, 0, 0.04232]
joint_ranges:  # [rad] of go2_description.urdf; RoboGauge's model stops the thighs at 1.5708
  FL_thigh_joint: [-1.5708, 3.4907]
  FR_thigh_joint: [-1.5708, 3.4907]
  RL_thigh_joint: [-0.5236, 4.5379]
  RR_thigh_joint: [-0.5236, 4.5379]
motors:  # at the joint
  torque_speed_curve:  # [N m] and [rad/s]
    value:
      driving_torque: [20.2, 20.2, 38.78, 20.2, 20.2, 38.78, 20.2, 20.2, 38.78, 20.2, 20.2, 38.78]
      braking_torque: [23.4, 23.4, 44.93, 23.4, 23.4, 44.93, 23.4, 23.4, 44.93, 23.4, 23.4, 44.93]
      corner_speed: [13.5, 13.5, 7.03, 13.5, 13.5, 7.03, 13.5, 13.5, 7.03, 13.5, 13.5, 7.03]
      no_load_speed: [30, 30, 15.62, 30, 30, 15.62, 30, 30, 15.62, 30, 30, 15.62]
    source: UnitreeActuatorCfg_Go2HV in github.com/unitreerobotics/unitree_rl_lab, with the knee's further gear ratio of 1.92
  continuous_torque:  # [N m]
    value: [7.9, 7.9, 15.14, 7.9, 7.9, 15.14, 7.9, 7.9, 15.14, 7.9, 7.9, 15.14]
    assumed: a third of the peak torque, since no rating was found
  thermal_time_constant:  # [s]
    value: 300
    assumed: a guess for a small motor without a fan
  speed_limit:  # [rad/s]
    value: [30.1, 30.1, 15.7, 30.1, 30.1, 15.7, 30.1, 30.1, 15.7, 30.1, 30.1, 15.7]
    source: go2_description.urdf in github.com/unitreerobotics/unitree_ros
