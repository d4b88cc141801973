"""The cache of compiled programs by their static arguments."""

import dataclasses
import functools
import os

import jax
import numpy as np
import pytest

from mjx_gauge import Policy, Suite, cache, evaluate, load_policy
from mjx_gauge.compiler import (
    cache_validation,
    call_on_host,
    host_call,
    jit_with_cache,
    kernel,
    program_cache,
    value_hash,
)
from mjx_gauge.compiler.value_hash import UnhashableValueError, hash_value
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.math import quat_to_mat
from mjx_gauge.results.io import read_results

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="The cache is for one CPU device.")
QUAT = np.float32([0.5, 0.5, -0.5, 0.5])


@pytest.fixture
def programs_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "is_program_cache_enabled", lambda: True)
    monkeypatch.setattr(kernel, "_builds", {})  # without the failures that other tests provoke
    program_cache._compile_function.cache_clear()
    return tmp_path / "programs"


def test_a_second_command_traces_no_rollout_and_gives_the_same_cells(command, bundled, tmp_path):
    flags = "run", "--frictions", 0.8, "--seeds", 0, "--goals", "max_velocity", "--overwrite", "--out", tmp_path
    assert command(*flags).returncode == 0
    process = command(*flags, env=os.environ | {"JAX_LOG_COMPILES": "1"})
    assert process.returncode == 0, process.stderr
    assert "rollout_chunk" not in process.stderr
    suite = Suite(terrains="flat", frictions=0.8, seeds=0, goals="max_velocity")
    assert read_results(tmp_path)["cells"] == evaluate(bundled[1], bundled[0], suite=suite).to_dict()["cells"]


def test_the_digest_follows_the_contract_the_protocol_and_the_robot_but_not_the_weights(bundled):
    policy, rules = bundled[0], Suite().rules

    def hash_stepper(protocol=rules, **changes):
        other = Policy(policy.apply, dataclasses.replace(policy.contract, **changes), carry=policy.carry)
        return hash_value(Rig(other, protocol).stepper)

    assert hash_stepper() == hash_stepper(name="renamed") == hash_value(Rig(load_policy()[0], rules).stepper)
    first_term, *other_terms = policy.contract.observations
    digests = [
        hash_stepper(),
        hash_stepper(Suite(protocol="robogauge").rules),
        hash_stepper(kd=0.123),
        hash_stepper(observations=[dataclasses.replace(first_term, scale=0.123), *other_terms]),
        hash_stepper(robot=dataclasses.replace(policy.contract.robot, digest="of another model")),
    ]
    assert len(set(digests)) == len(digests)


@pytest.mark.parametrize("network", [lambda weights, obs: obs @ weights, np.dot, jax.numpy.dot])
def test_a_users_network_has_no_digest(network):
    with pytest.raises(UnhashableValueError):
        hash_value(Policy(network))


def test_an_entry_is_reused_and_a_damaged_one_is_replaced(programs_directory):
    jit_with_cache(quat_to_mat)(QUAT)
    (path,) = programs_directory.iterdir()
    for is_damaged in (False, True):
        path.write_bytes(path.read_bytes()[: 1000 if is_damaged else None])
        inode = path.stat().st_ino
        program_cache._compile_function.cache_clear()
        np.testing.assert_allclose(jit_with_cache(quat_to_mat)(QUAT), quat_to_mat(QUAT))
        assert (path.stat().st_ino != inode) == is_damaged


def test_an_entry_whose_kernel_was_evicted_is_a_miss(programs_directory, monkeypatch):
    programs = jax.jit(quat_to_mat).lower(QUAT).compile()
    monkeypatch.setattr(kernel, "has_failed_build", lambda: False)
    for target, is_hit in [("not_called", True), ("quat_to_mat", False)]:
        monkeypatch.setattr(
            kernel, "list_kernels", lambda target=target: [kernel.KernelEntry(target, "cpu", "0", (1, 1))]
        )
        program_cache._write_programs("key", (), programs)
        assert (program_cache._read_programs("key", ()) is not None) == is_hit


@dataclasses.dataclass(frozen=True)
class Scaler:
    factor: int
    calls: list = dataclasses.field(default_factory=list, compare=False)

    def scale_on_host(self, values, mask):
        self.calls.append("host")
        if not self.factor:
            raise ValueError("factor is 0")
        return self.factor * values, ~mask

    def scale(self, values, mask):
        self.calls.append("trace")
        function = functools.partial(Scaler.scale_on_host, self)
        call = functools.partial(call_on_host, function, vmap_method="broadcast_all")
        return jax.vmap(lambda *row: call(jax.eval_shape(lambda: row), *row))(values, mask)


@pytest.fixture
def scale(programs_directory, monkeypatch):
    monkeypatch.setattr(host_call, "is_program_cache_enabled", lambda: True)
    monkeypatch.setattr(
        value_hash, "_VERSIONED_PACKAGES", (__name__.partition(".")[0], *value_hash._VERSIONED_PACKAGES)
    )
    return jit_with_cache(Scaler.scale, static_count=1)


def test_a_program_that_calls_the_host_is_loaded_without_tracing(scale, monkeypatch):
    values, mask, scaler = np.float32([[1, 2], [3, 4], [5, 6]]), np.array([True, False, True]), Scaler(3)
    for expected_calls in (["trace", "host"], ["host"]):
        scaled, inverted = jax.device_get(scale(scaler, values, mask))
        assert (scaled.tolist(), inverted.tolist()) == ((3 * values).tolist(), [False, True, False])
        assert scaler.calls == expected_calls
        scaler.calls.clear()
        program_cache._compile_function.cache_clear()
    monkeypatch.setattr(host_call, "register_host_function", (registered := []).append)
    scale(other_scaler := Scaler(3), values, mask)[0].block_until_ready()
    assert registered[0].args[0] is other_scaler


def test_an_error_on_the_host_fails_the_program(scale):
    with pytest.raises(jax.errors.JaxRuntimeError, match="ValueError: factor is 0"):
        jax.block_until_ready(scale(Scaler(0), QUAT, QUAT > 0))


def validate_width(scaler, values):
    scaler.calls.append(len(values))
    if len(values) != scaler.factor:
        raise ValueError("wrong width")


@pytest.mark.usefixtures("scale")
def test_only_a_passed_validation_is_skipped():
    scaler, validate = Scaler(4), cache_validation(validate_width)
    for _ in range(2):
        validate(scaler, QUAT)
        with pytest.raises(ValueError, match="wrong width"):
            validate(scaler, QUAT[:3])
    assert scaler.calls == [4, 3, 3]


def test_a_program_with_a_pure_callback_is_not_stored(programs_directory):
    program_cache._write_programs("key", (), jax.jit(lambda x: jax.pure_callback(np.sin, x, x)).lower(QUAT).compile())
    assert not programs_directory.exists()
