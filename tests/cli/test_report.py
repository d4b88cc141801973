import csv
import html
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from mjx_gauge.cli.main import main
from mjx_gauge.replay.episodes import select_worst_episodes
from mjx_gauge.report.page import write_report
from mjx_gauge.results.io import write_results
from mjx_gauge.world.material import list_builtin_materials
from tests.synthetic import make_results

pytest.importorskip("matplotlib")
pytest.importorskip("jinja2")

MARKUP = "<script>document.title='ran'</script><img src=x onerror=alert(1)>$\\frac{$"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def make_findings(text="Peak torque", sha256="ab" * 32):
    measurement = {"group": text, "name": text, "unit": "N m", "value": 31.25, "spread": 0.5, "threshold": "under 30"}
    figures = [
        measurement | {"verdict": "risk", "worst": text},
        dict.fromkeys(measurement) | {"group": "b", "name": "Unknown"},
    ]
    figures[1] |= {"verdict": None, "worst": None}
    return {"format": 1, "policy": {"path": "walker.pt", "sha256": sha256}, "notes": [text], "figures": figures}


def render_report(directory, *flags):
    assert main(["report", str(directory), *map(str, flags)]) == 0
    return html.unescape((directory / "report.html").read_text(encoding="utf-8"))


def test_the_page_opens_offline_in_chromium_and_names_are_escaped(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    results = json.loads(json.dumps(make_results(policy=MARKUP)))
    for cell in results["cells"]:
        cell["material"] = f"{cell['friction']}{MARKUP}"
    write_results(tmp_path, results)
    write_results(tmp_path, make_findings(MARKUP), name="risks.json")
    render_report(tmp_path)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=OFFLINE).new_page(offline=True)
        requests, console_messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.inner_text("h1") == MARKUP
        assert page.locator("script, [onerror]").count() == 0
        assert page.inner_text(".lead b") == f"{results['scores']['benchmark']:.3f}"
        assert page.locator(".tile h2").all_inner_texts()[1:] == ["Tracking", "Safety", "Quality", "Level"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        assert page.inner_text(".worst pre >> nth=0").endswith(f"--episode {select_worst_episodes(results)[0].name}")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        with page.expect_download() as download:
            page.click("text=cells.csv")
        assert len(download.value.path().read_text().splitlines()) == 1 + len(results["cells"])
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]
    assert not console_messages


def test_figures_and_cells_are_saved_and_formulas_are_escaped(tmp_path):
    results = make_results(policy="=1+1", skill=-1, payloads=[-1])
    write_results(tmp_path, results)
    render_report(tmp_path, "--csv", "--figures", "png", "svg")
    for name in ("levels", "curves", "falls", "radar"):
        assert (tmp_path / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert ElementTree.parse(tmp_path / f"figures/{name}.svg").getroot().tag.endswith("svg")
    rows = list(csv.DictReader((tmp_path / "cells.csv").read_text().splitlines()))
    assert {(row["policy"], row["payload"]) for row in rows} == {("'=1+1", "-1.0")}
    assert [float(row["score"]) for row in rows] == [cell["score"] for cell in results["cells"]]
    assert [row["quality_score mean@50"] == "" for row in rows] == [cell["level"] == 0 for cell in results["cells"]]


@pytest.mark.parametrize(
    ("suite", "expected"),
    [
        ({"terrains": "wave", "skill": -20}, "Passes no level in 3 of 3 cells"),
        ({"terrains": "flat", "frictions": 1, "seeds": 0, "goals": "target_pos_velocity"}, "at least 2 --seeds"),
        ({"frictions": None, "materials": list(list_builtin_materials())}, "Level against material"),
        ({"terrains": "wave", "level": 2}, "mjx-gauge run --policy walker.pt --contract go2 --terrains wave"),
        ({"terrains": "wave", "frictions": [k / 20 for k in range(1, 21)], "payloads": [0, 1]}, "40 cells"),
    ],
)
def test_every_kind_of_run_has_a_page(tmp_path, suite, expected):
    write_results(tmp_path, make_results(**suite))
    assert expected in render_report(tmp_path)


def test_the_title_names_the_experiment_and_step(tmp_path):
    write_results(tmp_path, make_findings(), name="risks.json")
    page = write_report(tmp_path, experiment="<rough>", step=1500).read_text(encoding="utf-8")
    assert "<h1>&lt;rough&gt;, step 1,500</h1>" in page


def test_a_report_needs_only_risks_json(tmp_path):
    write_results(tmp_path, make_findings(), name="risks.json")
    write_results(tmp_path, make_findings("Pose error", sha256="cd" * 32), name="amp.json")
    page = render_report(tmp_path)
    assert "1 of 1 checks flagged.</b> Peak torque (1)" in page
    assert "<b>31.2</b> ± 0.5 N m" in page
    assert "AMP: 1 of 1" not in page
    assert page.count("Measured on other weights") == 1


@pytest.mark.parametrize(
    ("scored", "measured", "expected"),
    [
        ("ab", "ab", "all 1 checks pass"),
        ("ab", "cd", "Measured on other weights"),
        ("ab", None, "Perhaps measured on other weights"),
        (None, "ab", "Perhaps measured on other weights"),
        (None, None, "Perhaps measured on other weights"),
    ],
)
def test_only_risks_of_the_same_weights_count_as_passed(tmp_path, scored, measured, expected):
    risks = make_findings(sha256=measured)
    risks["figures"][0]["verdict"] = "ok"
    write_results(tmp_path, risks, name="risks.json")
    write_results(tmp_path, make_results(terrains="flat") | {"policy": {"path": scored and "a.pt", "sha256": scored}})
    page = render_report(tmp_path)
    messages = ("all 1 checks pass", "Measured on other weights", "Perhaps measured on other weights")
    assert [text for text in messages if text in page] == [expected]
    assert ("--policy POLICY" in page) == ("came from Python" in page) == (scored is None)


def test_against_reports_the_verdict(tmp_path):
    write_results(tmp_path / "old", make_results(0, terrains="flat"))
    write_results(tmp_path / "new", make_results(1, terrains="flat", skill=5))
    write_results(tmp_path / "other", make_results(terrains="flat", protocol="robogauge"))
    assert "Better than old:" in render_report(tmp_path / "new", "--against", tmp_path / "old")
    assert "protocol standard v2, not robogauge" in render_report(tmp_path / "new", "--against", tmp_path / "other")


def test_a_corrupt_series_is_rejected_by_name(tmp_path, capsys):
    row = {"name": "a", "step": 1, "scores": {"flat": 0.5, "benchmark": 0.5}, "intervals": {"benchmark": None}}
    series = {"format": 1, "policy": {"path": "run", "sha256": None}, "protocol": "standard", "request": "0"}
    rows = [row, row | {"scores": {"benchmark": 0.5}}]
    write_results(tmp_path, series | {"checkpoints": rows}, name="checkpoints.json")
    assert main(["report", str(tmp_path)]) == 2
    assert "checkpoints[1].scores lacks flat" in capsys.readouterr().err


def test_a_directory_without_results_is_rejected(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == main(["report", str(tmp_path / "absent")]) == 2
    assert "holds none of results.json" in capsys.readouterr().err


def test_without_matplotlib_the_verdict_is_still_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    write_results(tmp_path, make_results(terrains="stairs_fd"))
    assert main(["report", str(tmp_path)]) == 2
    stdout, stderr = capsys.readouterr()
    assert "Not measured: risks" in stdout
    assert "'plot' extra" in stderr


def test_report_and_compare_do_not_import_jax(tmp_path):
    write_results(tmp_path, make_results(terrains="flat"))
    script = (
        "import sys; from mjx_gauge.cli.main import main;"
        "assert main(['report', '.']) == main(['compare', '.', '.']) == 0; assert 'jax' not in sys.modules"
    )
    root = __file__.rsplit("tests", 1)[0]
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.insert(0, {root!r}); {script}"], cwd=tmp_path, check=True
    )
