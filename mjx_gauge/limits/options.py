"""The defaults and validation of both searches' options. Imports no JAX, so that bad input is rejected quickly."""

from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.validation import validate_float, validate_int

DEFAULT_LEVEL = 3
DEFAULT_FRICTIONS = (0.4, 0.7, 1.0)
DEFAULT_TOLERANCE = 0.4  # [m/s]
DEFAULT_BUDGET = 2560
MIN_BUDGET, MAX_BUDGET = 100, 300_000
MAX_SCAN_COUNT = 1000  # terrains x frictions x seeds


def validate_envelope_options(
    terrains: Any, frictions: Any, level: int, payload: float, seeds: Any, protocol: str, tolerance: float
) -> Suite:
    """Validate arguments of `measure_envelope`.

    Args:
        terrains, frictions, level, payload, seeds, protocol, tolerance: As for that function.

    Returns:
        A suite of all but `tolerance`.
    """
    validate_float(tolerance, "tolerance", 0.01, 10)
    suite = Suite(
        terrains=terrains, frictions=frictions, level=level, payloads=[payload], seeds=seeds, protocol=protocol
    )
    if (count := len(suite.cells) * len(suite.seeds)) > MAX_SCAN_COUNT:
        raise InputError(f"terrains x frictions x seeds is {count:,}, and the limit is {MAX_SCAN_COUNT:,}.")
    return suite


def validate_worst_case_options(
    terrain: Any, friction: float, level: int, payload: float, seed: int, protocol: str, budget: int
) -> Suite:
    """Validate arguments of `search_worst_case`.

    Args:
        terrain, friction, level, payload, seed, protocol, budget: As for that function.

    Returns:
        A suite of all but `budget`.
    """
    validate_int(budget, "budget", MIN_BUDGET, MAX_BUDGET)
    return Suite(
        terrains=[terrain], frictions=[friction], level=level, payloads=[payload], seeds=[seed], protocol=protocol
    )
