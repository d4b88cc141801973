"""Synthetic results with known level distributions, for testing the readers of results without simulation."""

import numpy as np

from mjx_gauge.gauge.suite import GOALS, Suite
from mjx_gauge.results.confidence_intervals import add_intervals
from mjx_gauge.results.schema import parse_results
from mjx_gauge.results.weighting import COLUMNS, METRICS, STATISTICS


def bisect_reference(draw_pace, seeds):
    """The level and paces of the protocol's bisection, as a plain loop. `draw_pace(level)` runs an episode."""
    low, high, paces = 0, 10, {}
    while low < high:
        level, passes, failures = (low + high + 1) // 2, 0, 0
        while passes < 0.8 * seeds and seeds - failures >= 0.8 * seeds:
            paces.setdefault(str(level), []).append(pace := float(draw_pace(level)))
            passes, failures = passes + (pace >= 1), failures + (pace < 1)
        low, high = (level, high) if passes >= 0.8 * seeds else (low, level - 1)
    return low, paces


def weight_reference(value, level):
    return value if level is None else 0.09 * (level - 1) + 0.19 * value if level else 0.0


def make_results(seed=0, *, skill=0.0, ramp=3.0, quality_loss=0.0, policy="walker.pt", **suite):
    """The success probability falls linearly over `ramp` levels, which differs from the intervals' model.

    Every metric falls by `quality_loss` for each level.
    """
    suite, rng = (
        Suite(**{"terrains": ["flat", "stairs_fd"], "frictions": [0.2, 0.6, 1.0]} | suite),
        np.random.default_rng(seed),
    )
    episodes, cells = len(suite.seeds) * sum(GOALS[goal] for goal in suite.goals), []
    for cell in suite.cells:
        level, paces = suite.level if cell.terrain.has_levels else None, {}
        if suite.has_search(cell.terrain):

            def draw_pace(tested_level, edge=9 * cell.friction - 2 + skill):
                margin = edge - tested_level + ramp * (0.5 - rng.random())  # [levels]
                return np.clip(1 + 0.3 * margin, 0, 2) ** 2  # the slope that policies show on stairs

            level, paces = bisect_reference(draw_pace, len(suite.search_seeds))
        probes = {key: ["reached" if pace >= 1 else "finished" for pace in values] for key, values in paces.items()}
        mean = 0.6 + 0.01 * skill - quality_loss * (level or 0)
        values = {name: rng.normal(mean, 0.01, len(suite.seeds)) for name in METRICS}
        falls = int(bool(level) and cell.friction < 0.7)
        measured = {
            "metrics": {name: dict.fromkeys(STATISTICS, samples.mean()) for name, samples in values.items()},
            "spreads": {name: dict.fromkeys(STATISTICS, samples.std()) for name, samples in values.items()},
            "seed_metrics": {name: samples.tolist() for name, samples in values.items()},
            "episodes": {
                "status": ["fell"] * falls + ["finished"] * (episodes - falls),
                "quality": rng.uniform(0.5, 0.7, episodes).tolist(),
                "steps": [300] * episodes,
            },
        }
        cells.append(
            {"terrain": cell.terrain.name, "friction": cell.friction, "payload": cell.payload, "level": level}
            | {"score": weight_reference(values["quality_score"].mean(), level), "falls": falls, "diverged": 0}
            | (dict.fromkeys(measured) if level == 0 else measured)
            | {"probes": probes, "probe_paces": paces}
            | ({"material": cell.material.name} if cell.material else {})
        )

    def compute_mean(names, group=cells):
        return np.mean(
            [
                weight_reference(cell["metrics"] and cell["metrics"][name]["mean@50"], cell["level"])
                for cell in group
                for name in names
            ]
        )

    levels = [cell["level"] for cell in cells if cell["level"] is not None]
    scores = {
        terrain.name: compute_mean(["quality_score"], [cell for cell in cells if cell["terrain"] == terrain.name])
        for terrain in suite.terrains
    }
    results = {
        "format": 1,
        "protocol": suite.protocol,
        "protocol_version": suite.protocol_version,
        "engine": "mjx",
        "scores": scores | {"benchmark": compute_mean(["quality_score"])},
        "columns": {name: compute_mean(metrics) for name, metrics in COLUMNS.items()}
        | {"level": np.mean(levels) if levels else None},
        "contract_suspect": False,
        "cells": cells,
        "timing": {"compile_s": 1.0, "run_s": 2.0, "physics_steps": 3_000_000},
        "policy": {"path": policy, "sha256": "ab" * 32},
        "contract": {"robot": "go2", "kp": 20.0},
        "contract_name": "go2",
        "contract_source": "the built-in contracts",
        "suite": suite.to_dict(),
        "batch": 4096,
        "device": "1 x cpu",
        "versions": {"mjx-gauge": "0"},
    }
    return add_intervals(parse_results(results)).to_dict()
