# Random bumps about 0.4 m apart, with smaller ones on them. `height` bounds the range of the ground.
rough: {x: [0, 10], y: [-5, 5], length: 0.4, height: {per_level: 0.06}}
search_spawn: [1, 0]
quality_spawn: [5, 0]
target: [6.5, 0]
speed: 0.8
time_limit: 20
