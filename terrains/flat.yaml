# Level ground without walls. It has no levels, so it is not searched.
max_yaw_rate: 2.0
search_spawn: [0, 0, 0]
quality_spawn: [0, 0, 0]
target: [2, 2, 0]
speed: 1.0
time_limit: 10
