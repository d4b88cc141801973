import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_gauge.envs.locomotion import Locomotion
from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY, format_yaml, read_yaml
from mjx_gauge.physics.registry import make_engine
from mjx_gauge.physics.types import DomainParams
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.sim.control_step import StepInput, spawn_robot, step_envs
from mjx_gauge.sim.controller import make_controller_state
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TerrainParams

GO2_DIRECTORY = DATA_DIRECTORY / "resources/go2"


def load_variant(tmp_path, **keys):
    description = read_yaml(GO2_DIRECTORY / "robot.yaml") | {"model": str(GO2_DIRECTORY / "go2.xml")} | keys
    (tmp_path / "robot.yaml").write_text(format_yaml(description))
    return load_robot(tmp_path)


def test_keys_replace_the_values_of_the_model(tmp_path):
    friction = np.linspace(0, 1.1, 12).tolist()
    model = load_variant(tmp_path, joint_friction=friction, joint_damping=0.5, armature=0.03).apply_joint_ranges().model
    np.testing.assert_allclose(model.dof_frictionloss, [0] * 6 + friction)
    np.testing.assert_allclose(model.dof_damping, [0] * 6 + [0.5] * 12)
    np.testing.assert_allclose(model.dof_armature, [0] * 6 + [0.03] * 12)


@pytest.mark.parametrize("key", ["joint_friction", "joint_damping", "armature", "motor_strength", "latency"])
def test_each_key_changes_the_identity_and_is_validated(tmp_path, key):
    nominal, variant = load_robot("go2"), load_variant(tmp_path, **{key: 0.05})
    assert variant != nominal and variant.sha256 != nominal.sha256 == load_variant(tmp_path).sha256
    with pytest.raises(InputError, match=f"{key} should be"):
        load_variant(tmp_path, **{key: -1})


def test_environments_with_other_motors_do_not_share_a_compiled_program(tmp_path):
    def make_env(driving_torque):
        motors = {"torque_speed_curve": {"value": {"driving_torque": driving_torque, "no_load_speed": 30}}}
        return Locomotion(load_contract("go2", robot=load_variant(tmp_path, motors=motors)), engine="mujoco")

    assert len({make_env(20), make_env(20), make_env(5)}) == 2  # `jit` looks up a static argument by equality


def test_control_step_applies_latency_and_strength(tmp_path):
    strength = np.linspace(0.5, 1.05, 12)
    robot = load_variant(tmp_path, latency=0.046, motor_strength=strength.tolist())
    contract = dataclasses.replace(load_contract("go2"), robot=robot)
    engine = make_engine("mujoco", robot, contract.robot_kp, contract.robot_kd)
    inputs = StepInput(
        make_controller_state(contract),
        spawn_robot(engine, contract, jnp.array([0, 0, 2.0]), 0.0),
        DomainParams(TerrainParams(), 1.0, 0.0, jnp.zeros(2), 1.0),
        action=jnp.ones(12),
        delay=jnp.int32(2),
        push=jnp.zeros((contract.substeps, 3)),
        is_live=True,
    )

    def step(inputs, _):
        output = step_envs(engine, contract, lambda inputs: inputs, lambda output, _: output, inputs, name="test")
        return inputs._replace(controller=output.controller, physics=output.physics), output.trace.torque[0]

    batch = jax.tree.map(lambda x: jnp.asarray(x)[None], inputs)
    torque = jax.lax.scan(step, batch, length=3)[1].reshape(-1, 12)
    assert not torque[:25].any()
    np.testing.assert_allclose(torque[25], strength * np.multiply(contract.kp, contract.action_scale), rtol=1e-4)
