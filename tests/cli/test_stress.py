import json
import shutil

import jax
import pytest

from mjx_gauge.cli import benchmark, table
from mjx_gauge.cli.main import main
from mjx_gauge.formatting import format_interval
from mjx_gauge.policy.load import save_policy
from mjx_gauge.report import page
from mjx_gauge.report.robogauge import to_robogauge
from mjx_gauge.results.schema import load_results, parse_results
from tests.synthetic import make_results

SMALL_RUN = ["stress", "--terrains", "flat", "--frictions", "0.8", "--seeds", "0", "1"]


def test_stress_saves_prints_and_reports(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    assert main([*SMALL_RUN, "--out", str(tmp_path)]) == 0
    stdout, stderr = capsys.readouterr()
    results = load_results(tmp_path).to_dict()
    low, high = results["intervals"]["scores"]["benchmark"]
    assert low < results["scores"]["benchmark"] < high
    assert format_interval([low, high]) in stdout
    assert "could not" not in stderr
    assert "mjx-gauge stress --terrains flat --frictions 0.8 --seeds 0 1<" in (tmp_path / "report.html").read_text()
    assert list(tmp_path.glob("*/*.npz"))
    a, b = results["cells"][0]["seed_metrics"]["dof_power"]
    mean, spread = to_robogauge(results)["flat_None_baseMass0_friction0.8"]["summary"]["dof_power"]["mean@50"].split(
        "±"
    )
    assert (float(mean), float(spread)) == pytest.approx(((a + b) / 2, abs(a - b) / 2), abs=1e-4)


def test_results_are_saved_if_an_optional_output_fails(tmp_path, monkeypatch, capsys):
    def fail(*args, **options):
        raise OSError("no space left")

    monkeypatch.setattr(benchmark, "compute_results", lambda *args, **options: parse_results(make_results()))
    monkeypatch.setattr(page, "Report", fail)
    monkeypatch.setattr("mjx_gauge.replay.keep.keep_worst", fail)
    (tmp_path / "report.html").write_text("of an earlier run")
    assert main([*SMALL_RUN, "--out", str(tmp_path)]) == 0
    assert "could not keep the worst episodes: OSError: no space left" in capsys.readouterr().err
    assert load_results(tmp_path).scores == make_results()["scores"]
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("payloads", [[0], [0, 2]])
def test_the_table_gives_each_terrain_its_interval(payloads):
    results = make_results(payloads=payloads)
    lines = [" ".join(line.split()) for line in table.format_summary(results).splitlines()]
    for name, score in results["scores"].items():
        expected = f"{name} {score:.3f} {format_interval(results['intervals']['scores'][name])}"
        assert any(line.startswith(expected) for line in lines)


def test_checkpoints_share_one_compile_and_resume(bundled, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    policy, params = bundled
    save_policy("run/step_1000", policy, params)
    save_policy("run/step_200", policy, jax.tree.map(lambda x: 0.7 * x, params))
    (tmp_path / "run/model_500.pt").write_text("truncated")
    compute_results, compiles, calls = benchmark.compute_results, [], []

    def record_compilation(event, *args, **details):
        compiles.extend([event] if event.endswith("backend_compile_duration") else [])

    def record_call(args, suite, policy, *others, **options):
        calls.append(policy.path.name)
        if len(calls) == 2:
            raise KeyboardInterrupt
        compiles.clear()
        return compute_results(args, suite, policy, *others, **options)

    monkeypatch.setattr(benchmark, "compute_results", record_call)
    monkeypatch.setattr(benchmark, "save_worst_episodes", lambda *args: None)
    argv = [*SMALL_RUN, "--policy", "run"]
    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        assert main(argv) == 1
        assert main(argv) == 2
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)
    assert "1 of 3 checkpoints could not be loaded" in capsys.readouterr().err
    assert calls == ["step_200", "step_1000", "step_1000"]
    assert not compiles

    (tmp_path / "run/model_500.pt").unlink()
    shutil.rmtree("run/step_200")
    assert main(argv) == 0
    assert len(calls) == 3
    (out,) = (tmp_path / "results").iterdir()
    early, late = json.loads((out / "checkpoints.json").read_text())["checkpoints"]
    assert (early["step"], late["step"]) == (200, 1000)
    assert early["scores"] == load_results(out / "step_200").scores != late["scores"]
    assert (out / "checkpoints.png").read_bytes().startswith(b"\x89PNG")
    assert "Score against step" in (out / "report.html").read_text()

    assert main([*argv, "--out", str(out), "--payloads", "1"]) == 2
    assert "differs in its suite" in capsys.readouterr().err
    shutil.rmtree("run/step_1000")
    save_policy("run/step_1000", policy, jax.tree.map(lambda x: 0.9 * x, params))
    assert main(argv) == 2
    assert "differs in its weights" in capsys.readouterr().err
    assert len(calls) == 3
