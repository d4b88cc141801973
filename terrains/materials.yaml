# A rubber foot on each ground. Every constant has a `source`, or is `assumed` for the reason given.
# friction is the sliding (kinetic) coefficient: MuJoCo has no separate static one.
# time_constant [s] and damping_ratio are the contact's solref. Their product sets how far a foot sinks, and a ratio
# below 1 bounces. MuJoCo's default, which a run without materials uses, is 0.02 s and 1.
rubber:
  friction: {value: 0.9, assumed: "a dry rubber mat grips a little better than concrete"}
  time_constant: {value: 0.05, assumed: "a mat is softer than the foot alone"}
  damping_ratio: {value: 0.5, assumed: "rubber returns much of an impact"}
concrete:
  friction:
    value: 0.8
    source: "rubber on concrete, Serway and Beichner, as quoted at hypertextbook.com/facts/2006/MatthewMichaels.shtml"
  time_constant: &rigid {value: 0.01, assumed: "a rigid floor, on which only the foot gives"}
  damping_ratio: &dead {value: 1.0, assumed: "no bounce, as in MuJoCo's default"}
wood:
  friction:
    value: 0.7
    source: "shoes on wood, in Sam A. Hill's table at howwhy.nfshost.com/new/book1/motion/coefficients.html"
  time_constant: {value: 0.02, assumed: "boards give a little more than a rigid floor"}
  damping_ratio: {value: 0.7, assumed: "boards spring back a little"}
carpet:
  friction: {value: 0.6, assumed: "between wood and tile"}
  time_constant: {value: 0.04, assumed: "pile and underlay are softer than a rubber mat"}
  damping_ratio: *dead
tile:
  friction: {value: 0.5, assumed: "dry glazed tile is smoother than wood"}
  time_constant: *rigid
  damping_ratio: *dead
ice:
  friction:
    value: 0.05
    source: "shoes on ice, in Sam A. Hill's table at howwhy.nfshost.com/new/book1/motion/coefficients.html"
  time_constant: *rigid
  damping_ratio: *dead
