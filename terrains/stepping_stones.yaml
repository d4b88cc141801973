stones:
  x: [0, 10]
  y: [-5, 5]
  from_x: 1.5
  size: 0.4
  gap: {start: 0.05, per_level: 0.025}
  depth: {per_level: 0.02}
  variation: {per_level: 0.005}
search_spawn: [0.8, 0]
quality_spawn: [5, 0]
target: [5.5, 0]
speed: 0.8
time_limit: 20
