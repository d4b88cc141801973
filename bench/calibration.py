"""Time `calibrate` on a real Go2's log, with an empty cache. Run as `python -m bench.calibration`."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.common import format_markdown_table, get_reference_directory

LOG = "real_logs/go2_suspended.csv"
MAX_SECONDS = 60
MIN_REDUCTION = 1 / 3


def main() -> None:
    arguments = ["--log", str(get_reference_directory() / LOG), "--fixed-base", "--kp", "20", "--kd", "1.5"]
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "mjx_gauge", "calibrate", *arguments, "--out", f"{directory}/out"],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{directory}/cache"},
            check=True,
        )
        seconds = time.perf_counter() - start
        error = json.loads(Path(directory, "out", "calibration.json").read_text())["rms_error"]
    usage, reduction = resource.getrusage(resource.RUSAGE_CHILDREN), 1 - error["after"] / error["before"]
    rows = [
        ["wall time", f"{seconds:.1f} s", f"under {MAX_SECONDS} s on two cores"],
        ["CPU time", f"{usage.ru_utime + usage.ru_stime:.1f} s", ""],
        ["held-out RMS error", f"{error['before']:.4f} to {error['after']:.4f} rad", ""],
        ["reduction", f"{reduction:.0%}", f"at least {MIN_REDUCTION:.0%}"],
    ]
    print(format_markdown_table(["measurement", "value", "target"], rows))
    if seconds >= MAX_SECONDS or reduction < MIN_REDUCTION:
        sys.exit("A target is missed.")


if __name__ == "__main__":
    main()
