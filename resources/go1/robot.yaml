# Unitree Go1. Legs: FR, FL, RR, RL. The torque limits are on the model's joints.
model: go1.xml
spawn_height: 0.445
standing_pose: [0, 0.9, -1.8, 0, 0.9, -1.8, 0, 0.9, -1.8, 0, 0.9, -1.8]
imu: [-0.01592, -0.06659, -0.00617]  # as in MuJoCo Playground's model
motors:  # at the joint
  torque_speed_curve:  # [N m] and [rad/s]
    value:
      driving_torque: [20.2, 20.2, 30.3, 20.2, 20.2, 30.3, 20.2, 20.2, 30.3, 20.2, 20.2, 30.3]
      braking_torque: [23.4, 23.4, 35.1, 23.4, 23.4, 35.1, 23.4, 23.4, 35.1, 23.4, 23.4, 35.1]
      corner_speed: [13.5, 13.5, 9.0, 13.5, 13.5, 9.0, 13.5, 13.5, 9.0, 13.5, 13.5, 9.0]
      no_load_speed: [30, 30, 20.0, 30, 30, 20.0, 30, 30, 20.0, 30, 30, 20.0]
    assumed: the curve of the Go2's motor, which has the same peak torque and speed, with the knee's further gear ratio of 1.5
  continuous_torque:  # [N m]
    value: [7.9, 7.9, 11.85, 7.9, 7.9, 11.85, 7.9, 7.9, 11.85, 7.9, 7.9, 11.85]
    assumed: a third of the peak torque, since no rating was found
  thermal_time_constant:  # [s]
    value: 300
    assumed: a guess for a small motor without a fan
  speed_limit:  # [rad/s]
    value: [30.1, 30.1, 20.06, 30.1, 30.1, 20.06, 30.1, 30.1, 20.06, 30.1, 30.1, 20.06]
    source: go1_constants.py in github.com/mujocolab/mjlab
