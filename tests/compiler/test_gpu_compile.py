"""The rollout's CUDA form, through ptxas and XLA's GPU compiler, on a machine with no GPU."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PLUGIN_DIRECTORY = Path(sys.prefix, "cuda-plugin")  # `make test` installs it


@pytest.mark.skipif(
    not (PLUGIN_DIRECTORY.is_dir() and shutil.which("ptxas")), reason="It needs XLA's CUDA plugin and ptxas."
)
def test_a_control_step_is_two_kernels_and_the_network_on_an_h100():
    paths = [str(PLUGIN_DIRECTORY), *filter(None, [os.environ.get("PYTHONPATH")])]
    output = subprocess.check_output(
        [sys.executable, "-m", "bench.gpu_compile"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
    )
    measurements = json.loads(output)
    assert 6 <= measurements["launches_per_control_step"] <= 20  # the bundled network has four layers
    assert len(measurements["kernels"]) == 2
