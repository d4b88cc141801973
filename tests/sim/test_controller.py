"""The action delay queue, against a list of timestamped targets."""

import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest

from mjx_gauge.policy.contract import load_contract
from mjx_gauge.sim.controller import DELAY_SUBSTEPS, apply_action, make_controller_state
from mjx_gauge.world.model_settings import PHYSICS_DT


@pytest.mark.parametrize(("control_dt", "latency"), [(0.02, 0), (0.002, 0), (0.008, 0.1), (0.1, 0.034)])
def test_each_substep_gets_the_newest_target_whose_delay_has_elapsed(control_dt, latency):
    contract = dataclasses.replace(load_contract("go2"), control_dt=control_dt, default_pose=0, action_scale=1)
    step_count, substep_count = 80, contract.substeps
    delays = np.random.default_rng(0).integers(DELAY_SUBSTEPS, size=step_count) + round(latency / PHYSICS_DT)
    actions = np.tile(np.arange(1, step_count + 1, dtype=np.float32)[:, None] / 128, contract.robot.nu)

    def step(state, inputs):
        command, state = apply_action(contract, state, *inputs)
        return state, command

    _, commands = jax.lax.scan(step, make_controller_state(contract, latency), (actions, delays))
    arrivals = np.arange(step_count) * substep_count + delays
    expected = np.array([actions[arrivals <= k, 0].max(initial=0) for k in range(step_count * substep_count)])
    np.testing.assert_array_equal(commands.is_powered.ravel(), expected > 0)
    np.testing.assert_array_equal((commands.target[..., 0] * commands.is_powered).ravel(), expected)


def test_the_controller_imports_no_physics_engine():
    script = "import sys, mjx_gauge.sim.controller; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in modules if name.startswith(("mjx_gauge.physics", "mjx_gauge.compiler"))] == []
