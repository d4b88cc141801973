"""Validates the options of `assess`. Imports no JAX, so that bad input is rejected quickly."""

from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.risks import CHECKS
from mjx_gauge.validation import validate_choice

MAX_SEEDS = 256


def validate_risk_options(
    checks: Any, seeds: Any, protocol: str, level: int, friction: float, payload: float
) -> tuple[tuple[str, ...], Suite]:
    """Validate the options of an assessment.

    Args:
        checks, seeds, protocol, level, friction, payload: As for `assess`.

    Returns:
        The checks in the order of CHECKS, and a suite of one cell that holds the other options.
    """
    requested = [validate_choice(check, "check", CHECKS) for check in ([checks] if isinstance(checks, str) else checks)]
    if not requested:
        raise InputError("checks is empty.")
    cell = {"terrains": "stairs_fd", "level": level, "frictions": [friction], "payloads": [payload]}
    suite = Suite(seeds=seeds, protocol=protocol, **cell)  # type: ignore[arg-type]
    if len(suite.seeds) > MAX_SEEDS:
        raise InputError(f"{len(suite.seeds)} seeds were given, and the limit is {MAX_SEEDS}.")
    return tuple(check for check in CHECKS if check in requested), suite
