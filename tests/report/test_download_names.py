import pytest

from mjx_gauge.report.labels import format_download_name, format_run_label


def test_a_download_name_has_the_whole_experiment_and_step():
    experiment = "a_long_experiment_name_2026-10-01_12-30-00_rough_terrain_seed42"
    name = format_download_name(format_run_label(experiment, 1_500_000_000), "results.json")
    assert name == f"{experiment}-step-1500000000-results.json"


@pytest.mark.parametrize("character", ["x", "走", "𠮷"])
def test_a_download_name_too_long_for_a_file_system_keeps_its_start_and_step(character):
    name = format_download_name(format_run_label("trot" + character * 496, 1500), "results.json")
    assert name.startswith("trot") and name.endswith("-step-1500-results.json") and len(name.encode()) <= 255
