"""The simulation's prediction of an episode: the same commands, contract code and safety limits, on C MuJoCo."""

from mjx_gauge.hardware.connection import RobotConnection
from mjx_gauge.hardware.contract_runner import ContractRunner
from mjx_gauge.hardware.emulated_body import Scene
from mjx_gauge.hardware.emulated_robot import EmulatedRobot
from mjx_gauge.hardware.safety import SafetyLimits
from mjx_gauge.hardware.session import ControlSession
from mjx_gauge.hardware.simulated_link import SimulatedLink
from mjx_gauge.hardware.trial.episode import Episode
from mjx_gauge.hardware.trial.setup import TrialSetup
from mjx_gauge.results.trial_schema import TrialEpisode
from mjx_gauge.world.terrain import load_terrain

_SIMULATED_LIMITS = ("max_tilt", "torque_fraction", "ramp_duration")


def predict_episode(runner: ContractRunner, setup: TrialSetup, pattern: str) -> TrialEpisode:
    """Simulate one episode with the contract's robot on flat ground.

    Args:
        runner: The policy and its contract.
        setup: Gives the plan and the ground's friction. Of its limits, those on tilt, torque and the ramp apply.
        pattern: A key of PATTERNS.

    Returns:
        An entry like a measured episode's.
    """
    robot = EmulatedRobot(Scene(robot=runner.contract.robot, terrain=load_terrain("flat"), friction=setup.friction))
    limits = SafetyLimits(**{name: getattr(setup.limits, name) for name in _SIMULATED_LIMITS})
    session = ControlSession(runner, RobotConnection(SimulatedLink(robot, limits)))
    session.reset()
    episode = Episode(session, setup.plan, pattern, robot.body.read_ground_truth)
    episode.run()
    entry = episode.summarize()
    del entry["max_temperature"], entry["jitter_p99"]
    return entry
