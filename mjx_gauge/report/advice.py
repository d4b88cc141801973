"""The topics of a verdict's findings, each with the training change that addresses it."""

from typing import NamedTuple

# A verdict lists findings by descending priority.
CRITICAL_PRIORITY, SERIOUS_PRIORITY = 80, 50


class Topic(NamedTuple):
    priority: int
    title: str
    change: str


TOPICS = {
    "contract": Topic(
        100,
        "It cannot walk yet, or its contract is wrong",
        "First rule out a wrong joint order, history or scale with mjx-gauge check. Otherwise train for longer.",
    ),
    "divergence": Topic(
        95,
        "The policy gives actions that are not finite",
        "Clip observations and actions, and check the observation normaliser for a variance of zero.",
    ),
    "flat falls": Topic(
        90,
        "It falls on flat ground",
        "Resample commands within episodes, with full stops and reversals, and penalise termination by base contact.",
    ),
    "latency": Topic(82, "Latency makes it fall", "Randomise the action delay, from 0 to 40 ms."),
    "heat": Topic(70, "Its motors overheat", "Raise the penalty on squared torque, and reward a taller stance."),
    "low friction": Topic(
        68, "Low friction makes it fall", "Extend the friction randomisation down to 0.2, and penalise foot slip."
    ),
    "push": Topic(66, "A push makes it fall", "Push the base from all directions, by up to 1.5 m/s."),
    "payload": Topic(64, "A payload makes it fall", "Widen the randomisation of the base's mass and centre of mass."),
    "motor weakness": Topic(
        63, "Weak motors make it fall", "Randomise motor strength and PD gains by at least 20 % either way."
    ),
    "command change": Topic(
        62, "A sudden change of command makes it fall", "Resample commands within episodes, with full reversals."
    ),
    "outside ranges": Topic(
        60,
        "It falls at commands outside its training ranges",
        "Widen the command ranges, or keep the joystick within them.",
    ),
    "terrain falls": Topic(
        58,
        "It falls on rough terrain",
        "Add this terrain to the curriculum, with sideways and turning commands as well as forward ones.",
    ),
    "strikes": Topic(54, "Its body strikes the ground", "Penalise contacts of the trunk, hips, thighs and shins."),
    "joint limits": Topic(52, "Its joints reach their limits", "Penalise joint positions beyond 90 % of their range."),
    "saturation": Topic(
        51,
        "Its motors saturate",
        "Train with the motors' torque-speed curve, and penalise torque and joint speed near their limits.",
    ),
    "fast commands": Topic(
        49,
        "It falls at large commands",
        "Widen the command ranges with a curriculum, or keep the joystick within the envelope.",
    ),
    "tracking": Topic(
        48,
        "It does not follow its commands",
        "Raise the weight of the tracking rewards or narrow their kernel, and sample large commands on every axis.",
    ),
    "stuck": Topic(47, "It gets stuck", "Reward foot clearance and air time, and penalise stumbles against edges."),
    "stops": Topic(
        46, "It stops badly", "Give more episodes a zero command, and penalise joint motion while it lasts."
    ),
    "levels": Topic(
        45,
        "Rough terrain stops it",
        "Add this terrain to the curriculum at a greater difficulty, and reward foot clearance.",
    ),
    "height": Topic(35, "Its base height varies", "Penalise the error in base height, and vertical velocity."),
    "dof_power": Topic(30, "It uses much power", "Penalise the product of torque and joint speed."),
    "orientation_stability": Topic(30, "Its base rolls", "Penalise roll and roll rate."),
    "torque_smoothness": Topic(30, "Its torques are not smooth", "Raise the penalty on the action rate."),
    "zmp_margin": Topic(30, "Its balance margin is small", "Penalise base acceleration, and reward a wider stance."),
    "friction_margin": Topic(30, "Its feet are close to slipping", "Penalise foot slip, and train at lower frictions."),
}
METRIC_TOPICS = {
    "lin_vel_err": "tracking",
    "ang_vel_err": "tracking",
    "dof_limits": "joint limits",
}  # else its own name
FACTOR_TOPICS = {"friction": "low friction"}  # likewise
# The first keyword that occurs in `GROUP: NAME` of a measurement of risks.json gives its topic.
RISK_TOPICS = {
    "stairs: falls": "terrain falls",
    "falls": "flat falls",
    "Motor heat": "heat",
    "Pushes": "push",
    "latency": "latency",
    "payload": "payload",
    "weakening": "motor weakness",
    "friction": "low friction",
    "joint-limit": "joint limits",
    "torque limit": "saturation",
    "joint speed": "saturation",
    "Loads": "strikes",
    "speed before": "tracking",
    "Emergency stop": "stops",
    "Targets on stairs": "levels",
    "Targets": "tracking",
    "Base height": "height",
}
