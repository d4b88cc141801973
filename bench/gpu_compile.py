"""Compile the rollout for an H100 without a GPU. Count its kernel launches, and report ptxas's resource use.

    pip install --no-deps jax-cuda13-pjrt jax-cuda13-plugin    # and put ptxas on PATH
    python -m bench.gpu_compile

It prints JSON, and exits with 1 if a control step takes more than MAX_LAUNCHES.
"""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

if __name__ == "__main__":
    os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")

import jax
from jax.experimental import topologies

import mjx_gauge
from mjx_gauge.compiler import cuda_backend
from mjx_gauge.gauge import rollout
from mjx_gauge.gauge.planner import make_plan
from mjx_gauge.gauge.rig import Rig

MAX_LAUNCHES = 20
H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98 device_memory_size: 84978434048
  registers_per_core_limit: 65536 registers_per_block_limit: 65536 cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } device_description_str: "NVIDIA H100 80GB HBM3"
"""


def count_launches(hlo: str) -> int:
    """Return the launches of the entry computation, with each loop body multiplied by its trip count."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", hlo, re.M | re.S))

    def count_body(name: str) -> int:
        count = len(re.findall(r" (?:fusion|custom-call|copy)\(", bodies[name]))
        loops = re.findall(r' while\(.*?body=%([\w.-]+)(?:.*?"known_trip_count":\{"n":"(\d+)")?', bodies[name])
        calls = re.findall(r" call\(.*?to_apply=%([\w.-]+)", bodies[name])
        return count + sum(int(trips or 1) * count_body(body) for body, trips in loops) + sum(map(count_body, calls))

    return count_body(re.findall(r"^ENTRY %(\S+)", hlo, re.M)[0])


def assemble_ptx(ptx: bytes) -> dict[str, int]:
    """Assemble for an H100, and return the registers and the bytes of stack and spills of one thread."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.ptx").write_bytes(ptx)
        argv = ["ptxas", "--gpu-name=sm_90", "--verbose", "kernel.ptx"]
        log = subprocess.run(argv, cwd=directory, capture_output=True, text=True, check=True).stderr
    names = "registers", "bytes stack frame", "bytes spill stores", "bytes spill loads"
    return {name: int(re.findall(rf"(\d+) {name}", log)[0]) for name in names}


def compile_for_h100(num_envs: int = 4096) -> dict[str, Any]:
    """Return the launches per control step and each kernel's resource use, for `num_envs` environments."""
    (device,) = topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=H100).devices
    policy, params = mjx_gauge.load_policy()
    stepper = Rig(policy, mjx_gauge.Suite().rules).stepper
    assignments = rollout.get_assignment_shapes(make_plan(mjx_gauge.Suite()), num_envs)
    sharding = jax.sharding.make_single_device_sharding(device)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        (params, rollout.get_env_shapes(stepper, params, assignments), assignments),
    )
    with mock.patch.object(cuda_backend, "link_placeholder", wraps=cuda_backend.link_placeholder) as link:
        lowered = jax.jit(functools.partial(rollout.rollout_chunk, stepper, False), donate_argnums=1).lower(*shapes)
    hlo = lowered.compile({"xla_gpu_autotune_level": 0}).as_text()
    return {
        "launches_per_control_step": count_launches(hlo) / rollout.count_chunk_steps(stepper),
        "kernels": [assemble_ptx(call.args[0]) for call in link.call_args_list],
    }


if __name__ == "__main__":
    measurements = compile_for_h100()
    print(json.dumps(measurements))
    sys.exit(measurements["launches_per_control_step"] > MAX_LAUNCHES)
