import numpy as np
import pytest

from mjx_gauge.limits.command_scan import CommandResult, CommandScan

RESULTS = {"t": CommandResult(True, False), "u": CommandResult(False, False), "f": CommandResult(True, True)}


@pytest.mark.parametrize("batch_size", [1, 3, 100])
@pytest.mark.parametrize(
    ("outcomes", "limit", "tested_count"),  # t: tracked, u: untracked, f: a fall
    [
        ("tttftttt", 3, 4),  # commands above a fall do not count
        ("uuutttuuuuf", 6, 10),  # a dead band does not end the scan
        ("ttuutuf", 5, 7),
        ("uuuuuuut", 0, 6),
        ("tuuuuft", 1, 6),  # the required commands are tested for falls
        ("tttt", 4, 4),
        ("f", 0, 1),
    ],
)
def test_the_limit_is_the_largest_tracked_command_below_the_first_fall(outcomes, limit, tested_count, batch_size):
    scan = CommandScan(np.outer(np.arange(1, len(outcomes) + 1), [1, 0, 0]), required_count=6)
    while not scan.is_done:
        for vx, _, _ in scan.get_next_commands(batch_size):
            scan.add_result(RESULTS[outcomes[vx - 1]])
    assert (scan.limit[0], len(scan.results)) == (limit, tested_count)
