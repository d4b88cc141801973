"""Run the commands of docs/getting-started.md as typed, with an empty cache, and time them.

    MJX_GAUGE_SHARED=... python -m bench.getting_started

It exits with 1 if a command fails or if all of them take more than five minutes. Run it on a quiet machine.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.common import CTS_POLICY, get_reference_directory

TIME_LIMIT = 300.0  # [s]
PAGE = Path(__file__).parents[1] / "docs/getting-started.md"


def main() -> None:
    total_duration = 0.0
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(get_reference_directory() / CTS_POLICY, Path(directory, "policy.pt"))
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(directory, "cache"))}
        for line in re.findall(r"^mjx-gauge (.+)", PAGE.read_text(encoding="utf-8"), re.M):
            start_time = time.monotonic()
            argv = [sys.executable, "-m", "mjx_gauge", *shlex.split(line)]
            subprocess.run(argv, cwd=directory, env=env, stdout=subprocess.DEVNULL, check=True)
            total_duration += (duration := time.monotonic() - start_time)
            print(f"{duration:6.1f} s  {line}", flush=True)
    print(f"{total_duration:6.1f} s  in all; the limit is {TIME_LIMIT:g} s")
    sys.exit(total_duration > TIME_LIMIT)


if __name__ == "__main__":
    main()
