import re

import pytest
import yaml

from mjx_gauge.report import robogauge
from mjx_gauge.report.robogauge import to_robogauge
from tests.synthetic import make_results


def test_keys_and_strings():
    results = make_results(skill=-1, payloads=[0, 1.5])
    converted = to_robogauge(results)
    assert list(converted)[:5] == ["model_path", "summary", "robust_score", "benchmark_score", "scores"]
    assert converted["stairs_fd_0_baseMass1.5_friction0.2"] is None
    assert converted["flat_None_baseMass0_friction1.0"]["terrain_level"] == 0
    assert "quality_score" not in converted["summary"]
    assert re.fullmatch(r"0\.\d{4} ± 0\.\d{4}", converted["summary"]["zmp_margin"]["mean@25"])
    assert converted["robust_score"]["stairs_fd"]["mean@50"] == pytest.approx(results["scores"]["stairs_fd"])
    fallen_cell = next(
        entry for key, entry in converted.items() if re.fullmatch(r"stairs_fd_\d_baseMass0_friction0.6", key)
    )
    assert list(fallen_cell["success"].values()) == [False, True, True]


def test_a_terrain_with_no_level_passed_is_null():
    assert to_robogauge(make_results(skill=-20))["robust_score"]["stairs_fd"] is None


def test_the_reference_cells_reproduce_the_reference_summary(shared, monkeypatch):
    sample = yaml.safe_load((shared / "reference/robogauge_stress_results.yaml").read_bytes())
    monkeypatch.setattr(robogauge, "COMPONENTS", list(sample["summary"]))

    def parse_summary(summary, index):
        return {
            metric: {name: float(text.split(" ± ")[index]) for name, text in entry.items()}
            for metric, entry in summary.items()
        }

    results, cells = make_results(terrains="flat"), []
    template = results["cells"][0]  # supplies the fields and the two metrics that the sample lacks
    for key in list(sample)[5:]:
        terrain, level, friction = re.fullmatch(r"(.+)_(\w+)_baseMass0_friction(.+)", key).groups()
        cell = template | {"terrain": terrain, "friction": float(friction)}
        cell["level"] = None if level == "None" else int(level)
        for index, field in enumerate(("metrics", "spreads")):
            cell[field] = sample[key] and template[field] | parse_summary(sample[key]["summary"], index)
        cells.append(cell)
    results |= {"cells": cells, "scores": sample["scores"], "columns": results["columns"] | {"level": 5.0}}
    converted = to_robogauge(results)

    assert list(converted) == list(sample)
    tolerance = 2e-4  # the sample's cells have four decimals
    for terrain, expected in sample["robust_score"].items():
        assert converted["robust_score"][terrain] == pytest.approx(expected, abs=tolerance)
    for index in (0, 1):
        for metric, expected in parse_summary(sample["summary"], index).items():
            assert parse_summary(converted["summary"], index)[metric]["mean@50"] == pytest.approx(
                expected["mean@50"], abs=tolerance
            )
    key = "obstacle_5_baseMass0_friction0.2"
    assert converted[key]["success"] == sample[key]["success"]
    assert converted[key]["summary"]["dof_power"] == sample[key]["summary"]["dof_power"]
    assert converted[key]["summary"]["terrain_quality_score"]["mean@50"] == "0.3983 ± 0.0008"

    # Off flat ground, RoboGauge 1.1.3 weighs mean@50 under all three names. That alone explains the other two.
    for cell in cells:
        if cell["level"]:
            cell["metrics"] = {name: dict.fromkeys(entry, entry["mean@50"]) for name, entry in cell["metrics"].items()}
    for metric, entry in parse_summary(to_robogauge(results)["summary"], 0).items():
        assert entry == pytest.approx(parse_summary(sample["summary"], 0)[metric], abs=tolerance)
