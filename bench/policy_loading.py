"""Time the loading of a 2 MB TorchScript policy with an empty cache. Run as `python -m bench.policy_loading`.

Each run is a new process without torch. The time to import JAX and Flax, which every command pays once whatever its
policy, is reported apart.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.common import CTS_POLICY, format_markdown_table, get_reference_directory

TARGET_S = 1.0
RUN_COUNT = 5


def measure_load(policy_path: str, cache_directory: str) -> dict[str, float]:
    """The wall-clock seconds of each phase in this process, which must not have loaded a policy yet."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    start = time.perf_counter()
    import flax.linen  # noqa: F401
    import jax

    jax.devices()
    imported = time.perf_counter()
    from mjx_gauge import load_policy

    jax.block_until_ready(load_policy(policy_path, "go2", cache=Path(cache_directory))[1])
    return {"import_s": imported - start, "load_s": time.perf_counter() - imported}


def main() -> int:
    policy_path, runs = get_reference_directory() / CTS_POLICY, []
    for _ in range(RUN_COUNT):
        with tempfile.TemporaryDirectory() as cache_directory:
            command = [sys.executable, "-m", "bench.policy_loading", str(policy_path), cache_directory]
            runs.append(json.loads(subprocess.check_output(command)))
    import_s, load_s = (statistics.median(run[phase] for run in runs) for phase in ("import_s", "load_s"))
    row = [f"{policy_path.stat().st_size / 1e6:.1f}", f"{import_s:.2f}", f"{load_s:.2f}", f"{TARGET_S:.2f}"]
    print(format_markdown_table(["Policy [MB]", "Importing JAX and Flax [s]", "Loading [s]", "Target [s]"], [row]))
    return int(load_s >= TARGET_S)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure_load(*sys.argv[1:])))
    else:
        sys.exit(main())
