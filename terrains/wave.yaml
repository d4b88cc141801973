# z = amplitude (2 + sin(2 pi x / length_x) + cos(2 pi y / length_y))
wave: {amplitude: {per_level: 0.02}, length_x: 2.0, length_y: 2.6666666666666665}
fence: {x: [0, 10], y: [-5, 5]}
search_spawn: [1.5, 1.25, 0]
quality_spawn: [4.55, 0, {start: -0.1, per_level: 0.075}]
target: [6.5, -2.65, {per_level: 0.08}]
speed: 1.0
time_limit: 20
