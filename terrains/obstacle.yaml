blocks: {from_x: 1, length: 1, gap: 1, count: 5, height: {start: 0.05, per_level: 0.023}}
fence: {x: [0, 10], y: [-5, 5]}
search_spawn: [0.5, 2, 0]
quality_spawn: [5, 0, {start: -0.03, per_level: 0.023}]
target: [6.5, -2, 0.3]
speed: 0.8
time_limit: 30
