"""The jitter of the 500 Hz command loop, while the bundled policy walks on an emulator on the loopback interface.

Run `python -m bench.command_jitter` on a quiet machine. The target is a 99th percentile under 2 ms.
"""

import argparse
import subprocess
import sys
import tempfile

import numpy as np

import mjx_gauge
from bench.common import describe_machine, format_markdown_table
from mjx_gauge.hardware import Go2Driver, SafetyLimits
from mjx_gauge.hardware.low_level import COMMAND_PERIOD

TARGET_MS = 2.0


def measure_periods(domain: int, duration: float) -> np.ndarray:
    """Return the time [s] between each two cycles of the command loop, during `duration` [s] of walking."""
    policy, params = mjx_gauge.load_policy()
    limits = SafetyLimits(state_timeout=5, action_timeout=5, hold_timeout=5)  # a late cycle is measured, not a fault
    periods: list[float] = []
    with Go2Driver(policy, params, robot_ip="127.0.0.1", domain=domain, limits=limits, confirm=True) as driver:
        driver.stand_up()
        while sum(periods) < duration:
            driver.step(vx=0.5, yaw_rate=0.5)
            periods += driver.session.connection.status.periods
    return np.array(periods)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=30, help="seconds (default: 30)")
    parser.add_argument("--domain", type=int, choices=range(1, 101), default=17, metavar="1..100")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        argv = [sys.executable, "-m", "mjx_gauge", "emulate", "--domain", str(args.domain), "--out", directory]
        with subprocess.Popen(argv, stderr=subprocess.PIPE) as emulator:
            try:
                emulator.stderr.readline()
                periods = measure_periods(args.domain, args.duration)
            finally:
                emulator.kill()
    median, p99, maximum = np.percentile(1000 * np.abs(periods - COMMAND_PERIOD), [50, 99, 100])
    header = ["Cycles", "Rate [Hz]", "Median jitter [ms]", "99th percentile [ms]", "Maximum [ms]"]
    row = [len(periods), f"{1 / periods.mean():.1f}", *(f"{value:.3f}" for value in (median, p99, maximum))]
    print(describe_machine(), format_markdown_table(header, [row]), sep="\n\n")
    if p99 >= TARGET_MS:
        sys.exit(f"The 99th percentile is not under {TARGET_MS:g} ms.")


if __name__ == "__main__":
    main()
