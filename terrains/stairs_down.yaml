# The stairs rise along x to a landing. The robot walks down them, facing -x, to a target on the level ground below.
steps: {from_x: 2.2, run: 0.31, count: 16, rise: {start: 0.06, per_level: 0.03}}
fence: {x: [0, 10], y: [-5, 5]}
heading: 3.141592653589793
search_spawn: [7.6, 0, {start: 0.96, per_level: 0.48}]  # 16 rise
quality_spawn: [4.6, 0, {start: 0.49, per_level: 0.27}]  # 9 rise - 0.05
target: [1, 0, 0.3]
speed: 0.8
time_limit: 20
