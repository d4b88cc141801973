# Trenches across the course, every 1.5 m. Spawns and the target are in the middle of a platform.
blocks:
  from_x: 0
  length: {start: 1.47, per_level: -0.03}
  gap: {start: 0.03, per_level: 0.03}
  height: {start: 0.05, per_level: 0.025}
  count: 7
fence: {x: [0, 10], y: [-5, 5]}
search_spawn: [0.6, 0, {start: 0.05, per_level: 0.025}]
quality_spawn: [5.1, 0, {start: 0.05, per_level: 0.025}]
target: [5.2, 0, {start: 0.35, per_level: 0.025}]
speed: 0.8
time_limit: 20
