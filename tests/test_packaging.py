import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path


def test_the_wheel_runs_outside_the_checkout_without_torch_or_onnx(tmp_path):
    checkout, site = Path(__file__).parents[1], tmp_path / "site"
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, checkout]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"mjx_gauge"}

    script = f"""
import sys
sys.modules["torch"] = sys.modules["onnx"] = None
import mjx_gauge.files
from mjx_gauge.cli.main import main
assert str(mjx_gauge.files.DATA_DIRECTORY).startswith({str(site)!r})
sys.exit(main("stress --terrains flat --frictions 0.8 --seeds 0 --out out".split()))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert json.loads((tmp_path / "out/results.json").read_text())["scores"]["flat"] > 0.4
    assert (tmp_path / "out/report.html").exists()
