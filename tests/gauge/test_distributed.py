"""Environments sharded over several devices and hosts."""

import json
import os
import socket
import subprocess
import sys

import jax
import pytest

from mjx_gauge import Suite, evaluate

SUITE_FLAGS = ["--terrains", "flat", "slope_fd", "--frictions", "0.4", "0.8", "--time-limit", "10"]


def start_stress(output_directory, *flags, devices=1):
    argv = [sys.executable, "-m", "mjx_gauge.stress", *SUITE_FLAGS, "--out", str(output_directory), *flags]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(argv, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_results(output_directory, *processes):
    try:
        for process in processes:
            output = process.communicate(timeout=600)[0]
            assert process.returncode == 0, output
            assert "KernelFallbackWarning" not in output
    finally:
        for process in processes:
            process.kill()
    return json.loads((output_directory / "results.json").read_text())


@pytest.fixture(scope="module")
def single_device_results(bundled):
    suite = Suite(terrains=["flat", "slope_fd"], frictions=[0.4, 0.8], time_limit=10)
    return evaluate(bundled[1], bundled[0], suite=suite, devices=jax.local_devices(backend="cpu")[:1]).to_dict()


def assert_same_benchmark(sharded_results, single_device_results):
    assert sharded_results["device"].startswith("2 x")
    assert sharded_results["scores"]["flat"] == pytest.approx(single_device_results["scores"]["flat"], abs=0.015)
    assert sharded_results["scores"]["slope_fd"] == pytest.approx(
        single_device_results["scores"]["slope_fd"], abs=0.025
    )
    for cell in sharded_results["cells"]:
        # Steps add up over environments, so an episode that ran twice would have too many, and one left out none.
        for status, steps, goal in zip(
            *map(cell["episodes"].get, ("status", "steps")), ([350] * 6 + [300] * 8) * 3, strict=True
        ):
            has_timed_out = status in ("finished", "stuck")
            assert (has_timed_out and goal + 5 <= steps <= goal + 150) or (status == "fell" and steps > 0)


def test_two_devices(single_device_results, tmp_path):
    assert_same_benchmark(wait_for_results(tmp_path, start_stress(tmp_path, devices=2)), single_device_results)


def test_two_hosts_on_loopback(single_device_results, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    hosts = [start_stress(tmp_path, "--coordinator", address, "--hosts", "2", "--host-id", str(k)) for k in (0, 1)]
    assert_same_benchmark(wait_for_results(tmp_path, *hosts), single_device_results)
