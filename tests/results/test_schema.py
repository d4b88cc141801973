import json
import subprocess
import sys
from pathlib import Path

import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.results.io import write_results
from mjx_gauge.results.schema import load_results
from tests.synthetic import make_results

FORMAT_1_DIRECTORY = Path(__file__).parent / "format_1"  # written by version 0.1.0, with two of its kept episodes


def test_a_released_result_is_rewritten_byte_for_byte(tmp_path):
    path = write_results(tmp_path, load_results(FORMAT_1_DIRECTORY).to_dict())
    assert path.read_bytes() == (FORMAT_1_DIRECTORY / "results.json").read_bytes()


@pytest.mark.parametrize("options", [{"skill": -20}, {"frictions": None, "materials": ["ice"]}, {"level": 3}])
def test_optional_and_unknown_keys_are_preserved(tmp_path, options):
    path = write_results(tmp_path, make_results(**options) | {"added_by_user": {"run": 3}})
    assert write_results(tmp_path / "copy", load_results(path).to_dict()).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda results: results.update(format=2), "has format 2"),
        (lambda results: results.update(cells=[]), "cells has 0 items, and needs at least 1."),
        (lambda results: results["cells"][1].pop("score"), "cells[1] lacks score."),
        (lambda results: results["cells"][1].update(falls="0"), "cells[1].falls should be a valid integer"),
        (lambda results: results["cells"][4].update(level=11), "cells[4].level should be less than or equal to 10"),
        (lambda results: results["cells"][4].update(probes={"x": ["fell"]}), "cells[4].probes.x: Unknown level 'x'"),
        (lambda results: results["cells"][0].update(episodes=None), "cells[0]: episodes is null"),
        (lambda results: results["cells"][0]["spreads"].pop("dof_power"), "cells[0].spreads: it lacks dof_power"),
        (lambda results: results["scores"].update(flat=float("nan")), "scores.flat should be a finite number"),
        (lambda results: results["scores"].pop("flat"), "scores lacks flat"),
        (lambda results: results["columns"].update(level=None), "columns.level should be a valid number"),
        (lambda results: results["intervals"]["scores"].update(flat=[0, "1"]), "intervals.scores.flat[1] should be"),
        (lambda results: results.update(robot={"name": "go2"}), "robot lacks torque_limits, armature"),
        (lambda results: results.update(policy="walker.pt"), "policy should be a mapping with the keys path, sha256,"),
        (lambda results: results["contract"].pop("robot"), "contract: robot should be a string"),
        (lambda results: results["suite"].update(terrains=[None]), "suite.terrains[0]: it should be a terrain name"),
    ],
)
def test_the_error_for_a_corrupt_result_names_the_key(tmp_path, corrupt, message):
    corrupt(results := make_results())
    (tmp_path / "results.json").write_text(json.dumps(results))
    with pytest.raises(InputError) as error:
        load_results(tmp_path)
    assert message in str(error.value)


def test_the_schema_does_not_import_jax():
    script = "import sys, mjx_gauge.results.confidence_intervals; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
