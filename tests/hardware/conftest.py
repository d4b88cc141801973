import numpy as np
import pytest

from mjx_gauge.envs.export import mlp_policy
from mjx_gauge.hardware.emulated_body import Scene
from mjx_gauge.hardware.emulated_robot import EmulatedRobot
from mjx_gauge.hardware.injected_faults import InjectedFault
from mjx_gauge.policy.load import save_policy
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import load_terrain
from tests.hardware.emulator_process import EmulatorProcess


@pytest.fixture
def make_robot():
    """Creates an emulated robot that runs in this process, in simulated time."""

    def make(*faults, robot="go2", terrain="flat", is_standing=False, **scene_options):
        scene = Scene(robot=load_robot(robot), terrain=load_terrain(terrain), **scene_options)
        emulated = EmulatedRobot(scene, is_standing=is_standing)
        for fault in faults:
            emulated.faults.add(InjectedFault.parse(fault))
        return emulated

    return make


@pytest.fixture(scope="session")
def standing_policy(bundled, tmp_path_factory):
    """The path of a policy whose action is zero. It stays upright however late the operating system runs it."""
    contract, directory = bundled[0].contract, tmp_path_factory.mktemp("standing") / "policy"
    layer = np.zeros((contract.observation_width, contract.action_width)), np.zeros(contract.action_width)
    save_policy(directory, *mlp_policy(contract, [layer]))
    return directory


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    pytest.importorskip("cyclonedds")
    with EmulatorProcess(tmp_path_factory.mktemp("emulator")) as process:
        yield process
