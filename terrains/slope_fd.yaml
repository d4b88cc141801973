# z = gradient (x - from_x) beyond from_x
ramp: {from_x: 0.8, gradient: {start: 0.1, per_level: 0.047}}
fence: {x: [0, 10], y: [-5, 5]}
search_spawn: [0.5, 0, 0]
quality_spawn: [5, 0, {start: 0.45, per_level: 0.1974}]  # 4.2 gradient + 0.03
target: [4.8, 0, {start: 0.5, per_level: 0.188}]  # 4 gradient + 0.1
speed: 1.0
time_limit: 20
