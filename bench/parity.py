"""Compare both engines with RoboGauge's own results for its CTS policy. Exits with 1 if a tolerance is missed.

MJX_GAUGE_SHARED=... python -m bench.parity [--engines mjx] [--terrains flat slope_fd]
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import mjx_gauge
from bench.common import CTS_POLICY, format_markdown_table, get_reference_directory
from mjx_gauge.cache import use_compilation_cache
from mjx_gauge.results.schema import Results, parse_results
from mjx_gauge.results.weighting import METRICS
from mjx_gauge.world.terrain import TERRAINS

# Contact is chaotic, so these are a few times the spread between runs of an independent implementation. The wave's
# also covers a change in MuJoCo's height-field collider since the version that RoboGauge pins.
SCORE_TOLERANCES = {"benchmark": 0.015, "flat": 0.015, "slope_fd": 0.025, "slope_bd": 0.025, "wave": 0.07}
SCORE_TOLERANCES |= dict.fromkeys(("stairs_fd", "stairs_bd", "obstacle"), 0.05)
LEVEL_TOLERANCE = 0.7
METRIC_TOLERANCE = 0.015
ZMP_RANGE = (0.0, 0.06)  # RoboGauge pairs a wrench with the next step's contact points, which lowers its value


class Deviation(NamedTuple):
    reference: float | None  # RoboGauge's value
    difference: float  # the measured value minus `reference`
    low: float  # the allowed range of `difference`
    high: float

    @property
    def is_allowed(self) -> bool:
        return self.low <= self.difference <= self.high


def compute_deviations(results: Results, reference: dict[str, Any]) -> dict[str, Deviation]:
    """Return the deviation from RoboGauge's `reference` file of each measurement that `results` covers."""
    is_complete, deviations = len(results.cells) == len(reference["cells"]), {}
    for name, score in results.scores.items():
        if is_complete or name != "benchmark":
            expected, tolerance = reference["scores"][name], SCORE_TOLERANCES[name]
            deviations[name] = Deviation(expected, score - expected, -tolerance, tolerance)
    reference_cells = {(cell["terrain"], cell["friction"]): cell for cell in reference["cells"]}
    pairs = [(cell, reference_cells[cell.terrain, cell.friction]) for cell in results.cells]
    if is_complete:
        difference = fmean(abs(cell.level - other["level"]) for cell, other in pairs if cell.level is not None)
        deviations["mean absolute level difference"] = Deviation(None, difference, 0, LEVEL_TOLERANCE)
    flat_pairs = [(cell, other) for cell, other in pairs if cell.terrain == "flat"]
    for metric in METRICS if flat_pairs else ():
        actual = fmean(cell.metrics[metric]["mean@50"] for cell, _ in flat_pairs)
        expected = fmean(other["metrics"][metric]["mean@50"] for _, other in flat_pairs)
        low, high = ZMP_RANGE if metric == "zmp_margin" else (-METRIC_TOLERANCE, METRIC_TOLERANCE)
        deviations[f"flat `{metric}`"] = Deviation(expected, actual - expected, low, high)
    return deviations


def compare_with_reference(
    reference_directory: Path, engine: str, terrains: tuple[str, ...] = TERRAINS, output_directory: Path | None = None
) -> dict[str, Deviation]:
    """Evaluate RoboGauge's CTS policy on `engine`, and return its `compute_deviations`."""
    policy, params = mjx_gauge.load_policy(reference_directory / CTS_POLICY, "go2")
    suite = mjx_gauge.Suite(terrains=terrains, protocol="robogauge")
    result = mjx_gauge.evaluate(params, policy, suite=suite, engine=engine)
    if output_directory:
        result.save(output_directory / engine, overwrite=True)
    reference = json.loads((reference_directory / "reference/robogauge_cts.json").read_bytes())
    return compute_deviations(parse_results(result.to_dict()), reference)


def list_tolerance_violations(deviations: dict[str, Deviation]) -> list[str]:
    """Return the names of the `deviations` that are outside their allowed range."""
    return [name for name, deviation in deviations.items() if not deviation.is_allowed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", default=["mjx", "mujoco"])
    parser.add_argument("--terrains", nargs="+", default=TERRAINS)
    parser.add_argument("--out", type=Path, default=Path("results/parity"))
    args = parser.parse_args()
    use_compilation_cache()
    by_engine = {
        engine: compare_with_reference(get_reference_directory(), engine, args.terrains, args.out)
        for engine in args.engines
    }
    rows = []
    for name, first in by_engine[args.engines[0]].items():
        deviations = [by_engine[engine][name] for engine in by_engine]
        differences = [f"{item.difference:+.3f}" + " MISS" * (not item.is_allowed) for item in deviations]
        tolerance = f"±{first.high:g}" if first.low else f"0 to {first.high:g}"
        rows.append([name, "" if first.reference is None else f"{first.reference:.3f}", *differences, tolerance])
    print(
        format_markdown_table(["", "RoboGauge", *(f"`{engine}` minus it" for engine in by_engine), "Tolerance"], rows)
    )
    sys.exit(any(map(list_tolerance_violations, by_engine.values())))


if __name__ == "__main__":
    main()
