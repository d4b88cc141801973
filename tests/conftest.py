import gc
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

# Test processes, and the commands that they start, compile each program once between them.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Most programs here take longer to optimise than to run. The benchmark's rollout and the kernels ignore this flag.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# There is a worker for each core, so the idle threads of OpenBLAS and torch would spin on another worker's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# torch.export would import Triton, whose copy of LLVM crashes if a video test has already loaded OSMesa's.
sys.modules["triton"] = None
# A test process holds millions of objects, in libraries and JAX's caches, which every full collection traverses.
gc.set_threshold(100_000)


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would leave the files with a few long tests until the end


def pytest_collection_modifyitems(items):
    """Run the longest file first and the policy readers' short tests last, so that xdist's workers finish together.

    The second worker starts with tests on C MuJoCo, so that it does not build the kernels that the first is building.
    """
    priorities = {"test_docs.py": -2, "check": -1, "policy": 1}
    items.sort(key=lambda item: priorities.get(item.path.relative_to(Path(__file__).parent).parts[0], 0))


@pytest.fixture(scope="session", autouse=True)
def single_rollout_thread():
    """Default to `threads=1` in this process, since pytest has a worker for each core. Commands use every core."""
    with mock.patch("mjx_gauge.gauge.rig.count_cores", return_value=1):
        yield


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party reference models, policies and results, which the project does not ship."""
    directory = os.environ.get("MJX_GAUGE_SHARED")
    if not directory or not Path(directory).is_dir():
        pytest.skip("MJX_GAUGE_SHARED does not name the reference directory")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def bundled():
    """(policy, params) of a policy that walks."""
    from mjx_gauge import load_policy

    return load_policy()


@pytest.fixture(scope="session")
def command():
    """Runs `mjx-gauge ARGS` as a user would, in a process of its own."""

    def run_command(*args, **options):
        argv = [sys.executable, "-m", "mjx_gauge", *map(str, args)]
        return subprocess.run(argv, capture_output=True, text=True, timeout=900, check=False, **options)

    return run_command
